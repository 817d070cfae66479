"""What a review from a script or a label column is about, since neither was shown a page."""

from collections.abc import Collection

from django.core.exceptions import ValidationError

from autopop.models import ConfigEvaluator, Dataset, EvaluationRun, Evaluator
from autopop.reviews import scopes
from autopop.reviews.cases import Seen, cases_of, current_versions
from autopop.reviews.scales import Scale
from autopop.runs.checks import check_of


class Subject:
    """With neither a config nor a run it is the recorded row, as the dataset's configs read it."""

    def __init__(self, dataset: Dataset, evaluator: str, *, config: str = "", run: int | None = None) -> None:
        found = dataset.team.evaluators.filter(name=evaluator).first()
        if found is None:
            raise ValidationError({"evaluator": f"There is no evaluator “{evaluator[:100]}”."})
        self.dataset, self.evaluator = dataset, found
        self.scope = self._scope(config, run)
        self.scale = self.scope.scale if self.scope else Scale.of(check_of(found.version))
        self.mapping = self.scope.mapping if self.scope else _only_mapping(dataset, found)

    def seen(self, row_ids: Collection[int]) -> dict[int, Seen]:
        if self.scope is None:
            rows = self.dataset.current_rows().filter(pk__among=row_ids).values_list("pk", "version")
            return {pk: Seen(version_id, None, self.mapping) for pk, version_id in rows}
        cases = cases_of(self.scope, current_versions(self.scope, row_ids))
        return {case.row_id: case.seen for case in cases if case.seen}

    def _scope(self, config: str, run_id: int | None) -> scopes.Scope | None:
        if run_id:
            run = EvaluationRun.objects.filter(dataset=self.dataset, pk=run_id).first()
            if run is None or config not in ("", run.config.name):
                raise ValidationError(
                    {"run": f"This {'config' if config else 'dataset'} has no run {run_id}."}
                )
            field, offered = "run", scopes.of_run(run)
        elif config:
            found = self.dataset.configs.filter(name=config).first()
            if found is None:
                raise ValidationError({"config": f"This dataset has no config “{config[:100]}”."})
            field, offered = "config", scopes.of_config(found)
        else:
            return None
        if self.evaluator.name not in offered:
            raise ValidationError({field: f"This {field} does not use “{self.evaluator}”."})
        return offered[self.evaluator.name]


def _only_mapping(dataset: Dataset, evaluator: Evaluator) -> dict[str, str]:
    uses = ConfigEvaluator.objects.filter(config__dataset=dataset, evaluator=evaluator).select_related(
        "config"
    )
    found = [scopes.Scope(use.config, evaluator.version, use.column_mapping) for use in uses]
    mappings = [scope.mapping for scope in found if not scope.is_replay]
    return mappings[0] if mappings and all(each == mappings[0] for each in mappings) else {}
