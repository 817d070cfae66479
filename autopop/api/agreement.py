from dataclasses import dataclass
from typing import Annotated, Any

from django.core.exceptions import ValidationError
from pydantic import Field

from autopop.api.base import OPTIONAL, Body, Request, Router, fill
from autopop.api.configs import find_config
from autopop.reviews import agreement, drafts, scopes
from autopop.reviews.agreement import VersionAgreement
from autopop.teams import flags

router = Router("Reviews", flag=flags.EVALUATIONS)


class Draft(Body):
    evaluator: str
    settings: dict[str, Any] = Field(description="Those that differ from the current version's.")
    column_mapping: dict[str, str] = OPTIONAL


@dataclass
class EvaluatorAgreementOut(VersionAgreement):
    outdated: Annotated[int, Field(description="Reviewed rows whose inputs have changed since.")]
    earlier_versions: list[VersionAgreement]


@dataclass
class AgreementOut:
    evaluators: dict[str, EvaluatorAgreementOut]


@dataclass
class DifferenceOut:
    row_id: int
    people: dict[str, Any]
    current: dict[str, Any]
    draft: dict[str, Any]
    reason: str
    change: Annotated[int, Field(description="1 where the draft is nearer to people, -1 where further.")]


@dataclass
class DraftTestOut:
    current: VersionAgreement
    draft: VersionAgreement
    tried: int
    has_more: bool
    fixed: int
    broken: int
    chance: Annotated[float, Field(description="The p-value of the exact sign test on fixed and broken.")]
    differences: list[DifferenceOut]
    problems: list[str]


@router.get("/datasets/{dataset}/configs/{config}/agreement", response=AgreementOut)
def read_agreement(request: Request, dataset: str, config: str) -> AgreementOut:
    """Each evaluator's current version against people. A figure that is not defined is null."""
    found, evaluators = find_config(request, dataset, config), {}
    for name, each in agreement.query(agreement.of_config, found).answer().items():
        current, *earlier = each.versions
        evaluators[name] = fill(
            EvaluatorAgreementOut, current, outdated=each.outdated, earlier_versions=earlier
        )
    return AgreementOut(evaluators)


@router.post("/datasets/{dataset}/configs/{config}/agreement/trials", response=DraftTestOut)
def try_on_reviewed_rows(request: Request, dataset: str, config: str, body: Draft) -> DraftTestOut:
    """Tests unsaved settings against the current version. Calls count towards the budget."""
    scope = scopes.of_config(find_config(request, dataset, config)).get(body.evaluator)
    if scope is None:
        raise ValidationError({"evaluator": f"This config does not use “{body.evaluator[:100]}”."})
    settings = scope.version.settings | body.settings
    test = drafts.try_draft(
        scope, kind=scope.version.kind, settings=settings, column_mapping=body.column_mapping
    )
    differences = [
        DifferenceOut(
            d.row_id, d.people._asdict(), d.current._asdict(), d.draft._asdict(), d.reason, d.change
        )
        for d in test.differences
    ]
    return fill(DraftTestOut, test, differences=differences)
