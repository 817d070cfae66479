from typing import Any

from django.http import StreamingHttpResponse
from ninja import Query

from autopop.api.base import Request, Router, find, find_dataset
from autopop.api.rows import SEARCH
from autopop.datasets.exports import contents
from autopop.datasets.exports.download import CONTENT_TYPES, ExportOptions, download
from autopop.datasets.search import RowSearch
from autopop.runs.results import ResultSearch
from autopop.teams import flags

router = Router("Exports", flag=flags.EVALUATIONS)

FILE: dict[str, Any] = {"responses": {200: {"content": {kind: {} for kind in CONTENT_TYPES.values()}}}}


@router.get("/datasets/{dataset}/export", response=None, openapi_extra=SEARCH | FILE)
def export_rows(request: Request, dataset: str, options: Query[ExportOptions]) -> StreamingHttpResponse:
    """The rows that match the search, with their latest scores. The oldest comes first."""
    found = find_dataset(request, dataset)
    return download(
        contents.of_rows(found, RowSearch(found, request.GET, besides=ExportOptions.model_fields)), options
    )


@router.get("/runs/{int:run}/export", response=None, openapi_extra=FILE)
def export_results(
    request: Request,
    run: int,
    options: Query[ExportOptions],
    outcome: str = "",
    evaluator: str = "",
    sort: str = "",
) -> StreamingHttpResponse:
    """Each result with the cells that it was given. It takes the filter of the list of results."""
    found = find(request.auth.runs.select_related("dataset"), "run", pk=run)
    return download(contents.of_results(found, ResultSearch(outcome, evaluator, sort)), options)
