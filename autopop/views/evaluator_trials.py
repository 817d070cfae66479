"""Trying what is typed in an evaluator's form on rows."""

from typing import Any

from django.core.exceptions import ValidationError

from autopop.evaluation import trial
from autopop.evaluators import KINDS, Check
from autopop.form_parts.input_paths import TRIED, InputPaths, ReplayPaths, all_tried, mapping_of, tried_on
from autopop.form_parts.mapping_editor import MappedPath
from autopop.forms import EvaluatorForm
from autopop.models import ConfigEvaluator, Dataset, EvaluationResult
from autopop.reviews import drafts
from autopop.reviews.scopes import ReviewScope
from autopop.runs.scoring import build
from autopop.text import mapping

LISTED_DIFFERENCES = 50


def offered_paths(form: EvaluatorForm, dataset: Dataset) -> dict[str, Any]:
    """Paths for the settings so far. There are no lines while these are too unfinished to name inputs."""
    paths = InputPaths(dataset, form.data)  # type: ignore[arg-type]
    try:
        lines = _lines(paths, form, _draft(form))
    except ValidationError:
        lines = []
    # Paths are kept while their lines are away, as when code is half typed or another dataset is chosen.
    kept = all_tried(form.data) | {f"{TRIED}{dataset.name}.{line.name}": line.path for line in lines}
    return {"paths": paths, "lines": lines, "kept": kept}


def _draft(form: EvaluatorForm) -> Check:
    kind = KINDS[form.kind]
    if kind.inputs is Check.inputs:
        return kind.model_construct()
    # Whom it asks has no bearing on its inputs, and is often filled in last.
    stand_ins = {name: "any" for name in ("provider", "model") if name in form.schemas}
    return build(form.kind, form.settings | stand_ins)


def _lines(paths: InputPaths, form: EvaluatorForm, check: Check) -> list[MappedPath]:
    uses = ConfigEvaluator.objects.filter(evaluator=form.instance.pk, config__dataset=paths.dataset)
    recorded = (use for use in uses.select_related("config").order_by("pk") if not use.config.candidate)
    in_use: dict[str, str] = next((use.column_mapping for use in recorded), {})
    return paths.lines(check, f"try.{paths.dataset.name}", known=in_use | tried_on(paths.dataset, form.data))


class RowTrial:
    """What the form's settings make of a dataset's newest rows. The evaluator needs no name for this."""

    def __init__(self, form: EvaluatorForm, dataset: Dataset) -> None:
        self.paths = InputPaths(dataset, form.data)  # type: ignore[arg-type]
        self.lines: list[MappedPath] = []
        self.rows: list[Any] = []
        form.errors.pop("name", None)
        try:
            if not form.errors:
                self._run(form, dataset)
        except ValidationError as error:
            form.add_save_errors(error)
        self.problems = [
            f"{form[name].label}: {problem}" if name in form.fields else str(problem)
            for name, problems in form.errors.items()
            for problem in problems
        ]

    def _run(self, form: EvaluatorForm, dataset: Dataset) -> None:
        self.lines = _lines(self.paths, form, build(form.kind, form.settings))
        if any(line.is_required and not line.path for line in self.lines):
            return
        columns = mapping_of(self.lines)
        tried = trial.try_on_rows(
            dataset=dataset, kind=form.kind, settings=form.settings, column_mapping=columns
        )
        for row in tried:
            inputs = {name: mapping.resolve(path, row.cells) for name, path in columns.items()}
            self.rows.append((row, EvaluationResult(**row.result), inputs))


class ReviewedTrial(RowTrial):
    """The form's settings against the current version, on rows that people have reviewed."""

    def __init__(self, form: EvaluatorForm, scope: ReviewScope) -> None:
        self.scope = scope
        self.test: drafts.DraftTest | None = None
        super().__init__(form, scope.config.dataset)

    def _run(self, form: EvaluatorForm, dataset: Dataset) -> None:
        if self.scope.is_replay:
            self.paths = ReplayPaths(dataset, self.paths.data, has_switched=False)
        lines = self.paths.lines(build(form.kind, form.settings), f"test.{self.scope.config.pk}")
        self.lines = [line for line in lines if line.name not in self.scope.mapping]
        self.test = drafts.try_draft(
            self.scope, kind=form.kind, settings=form.settings, column_mapping=mapping_of(self.lines)
        )
        self.rows = self.test.differences[:LISTED_DIFFERENCES]
