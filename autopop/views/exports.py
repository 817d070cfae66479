"""Downloading the rows or results that a page lists."""

from collections.abc import Callable

import pydantic
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpResponseBase
from django.shortcuts import get_object_or_404, render

from autopop.datasets.exports import contents
from autopop.datasets.exports.download import CONTENT_TYPES, ExportOptions, download
from autopop.datasets.search import RowSearch
from autopop.errors import RETRY_SECONDS, Throttled, Unavailable
from autopop.models import Dataset, EvaluationRun, Role
from autopop.runs import export
from autopop.runs.result_search import ResultSearch
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.datasets import find_dataset
from autopop.views.rows import PAGE_STATE, snapshot_in


@team_view(Role.VIEWER, flag=EVALUATIONS)
def of_rows(request: TeamRequest, dataset: str) -> HttpResponseBase:
    found = find_dataset(request, dataset)
    besides = [*PAGE_STATE, *ExportOptions.model_fields, "snapshot"]
    search = RowSearch(found, request.GET, besides=besides, snapshot=snapshot_in(request, found))
    return _download(request, found, lambda: contents.of_rows(found, search))


@team_view(Role.VIEWER, flag=EVALUATIONS)
def of_results(request: TeamRequest, run: int) -> HttpResponseBase:
    found = get_object_or_404(request.team.runs.select_related("dataset"), pk=run)
    search = ResultSearch(*(request.GET.get(name, "") for name in ("outcome", "evaluator", "sort", "label")))
    return _download(request, found, lambda: export.of_results(found, search))


def _download(
    request: TeamRequest, origin: Dataset | EvaluationRun, choose: Callable[[], contents.Export]
) -> HttpResponseBase:
    try:
        return download(choose(), ExportOptions.model_validate(request.GET.dict()), team_id=request.team.pk)
    except pydantic.ValidationError:
        formats = ", ".join(CONTENT_TYPES)
        raise BadRequest(f"“format” takes one of {formats}, and the other options true or false.") from None
    except ValidationError as error:
        return render(request, "exports/refused.html", {"origin": origin, "error": error}, status=400)
    except (Throttled, Unavailable) as error:
        context = {"origin": origin, "error": ValidationError(str(error))}
        status = 429 if isinstance(error, Throttled) else 503
        response = render(request, "exports/refused.html", context, status=status)
        response["Retry-After"] = RETRY_SECONDS
        return response
