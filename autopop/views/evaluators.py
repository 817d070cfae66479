"""Listing and editing evaluators, and trying a form's unsaved settings on rows."""

from collections import Counter, defaultdict
from inspect import getdoc
from typing import Any, NamedTuple

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef
from django.http import Http404, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from autopop.evaluation import trial
from autopop.evaluation.evaluators import delete_evaluator, warnings_of
from autopop.evaluators import KINDS, Check
from autopop.evaluators.judge_presets import PRESETS
from autopop.form_parts.fields import as_shown, free_name
from autopop.form_parts.input_paths import TRIED, InputPaths, ReplayPaths, all_tried, mapping_of, tried_on
from autopop.form_parts.mapping_editor import MappedPath
from autopop.forms import EvaluatorForm
from autopop.models import (
    ConfigEvaluator,
    Dataset,
    EvaluationResult,
    Evaluator,
    EvaluatorVersion,
    Review,
    Role,
)
from autopop.reviews import drafts
from autopop.reviews.scopes import ReviewScope
from autopop.runs import judge_examples, queueing
from autopop.runs.scoring import build, check_of
from autopop.tables.evaluation import EvaluatorTable
from autopop.teams.flags import EVALUATIONS
from autopop.text import jsontext, mapping
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, invalid_as_message, page_of, paged_table, posted

JUDGE = "llm_judge"
FIRST_CHOICES = {"No refusal", "No tool errors", "Number in range"}


class KindChoice(NamedTuple):
    kind: str
    title: str
    description: str
    prompt: str | None = None


def find_evaluator(request: TeamRequest, name: str) -> Evaluator:
    return get_object_or_404(request.team.evaluators.select_related("current"), name=name)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest) -> HttpResponse:
    context = paged_table(request, EvaluatorTable, request.team.evaluators.select_related("current"))
    return render(request, "evaluators/index.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, evaluator: str) -> HttpResponse:
    found = find_evaluator(request, evaluator)
    page = page_of(request, found.versions.all(), "-number")
    earlier = found.versions.filter(number__in=[version.number - 1 for version in page.items])
    before = {version.number + 1: version for version in earlier}
    uses = found.uses.with_versions().select_related("config__dataset__team")
    outdated = Counter(queueing.outdated_runs(*(use.config for use in uses)).values())
    ids = {pk for version in page.items for pk in judge_examples.ids_of(version)}
    examples = judge_examples.stored(ids, team_id=request.team.pk).in_bulk()
    versions = [
        (
            each,
            _as_texts(each),
            _changes(before.get(each.number), each),
            [examples.get(pk) for pk in judge_examples.ids_of(each)],
        )
        for each in page.items
    ]
    context = {
        "evaluator": found,
        "inputs": check_of(found.version).inputs,
        "page": page,
        "versions": versions,
        "uses": [(use, outdated[use.config_id]) for use in uses],
    }
    return render(request, "evaluators/detail.html", context)


def _as_texts(version: EvaluatorVersion) -> list[tuple[str, str]]:
    given = {name: value for name, value in version.settings.items() if value not in (None, "", [])}
    given.pop("examples", None)  # The page shows their text.
    return [(name, jsontext.as_text(value)) for name, value in given.items()]


def _changes(old: EvaluatorVersion | None, new: EvaluatorVersion) -> list[str]:
    if old is None:
        return []
    changed = [
        name for name in new.settings | old.settings if old.settings.get(name) != new.settings.get(name)
    ]
    return changed if old.kind == new.kind else ["kind"]


@team_view(Role.EDITOR, flag=EVALUATIONS)
def choose_kind(request: TeamRequest) -> HttpResponse:
    groups: dict[str, list[KindChoice]] = defaultdict(list)
    for kind, check in KINDS.items():
        groups[check.group].append(KindChoice(kind, check.title, (getdoc(check) or "").partition("\n\n")[0]))
    for name, ready in PRESETS.items():
        groups[KINDS[JUDGE].group].append(KindChoice(JUDGE, ready.title, ready.description, name))
    context = {
        "groups": list(groups.items()),
        "first_choices": [card for cards in groups.values() for card in cards if card.title in FIRST_CHOICES],
    }
    return render(request, "evaluators/kinds.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def create(request: TeamRequest, kind: str) -> HttpResponse:
    if kind not in KINDS:
        raise Http404
    prompt = request.GET.get("prompt", "")
    ready = PRESETS.get(prompt) if kind == JUDGE else None
    name = free_name(prompt if ready else kind.replace("_", "-"), request.team.evaluators)
    evaluator = Evaluator(team=request.team, name=name)
    examples = {name: each.examples[0] for name, each in KINDS[kind].model_fields.items() if each.examples}
    form = EvaluatorForm(
        posted(request), evaluator, kind=kind, settings=ready.settings if ready else examples
    )
    return _save_or_try(request, form, ready_made=ready)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, evaluator: str) -> HttpResponse:
    found = find_evaluator(request, evaluator)
    start = _version_asked_for(request, found)
    form = EvaluatorForm(posted(request), found, kind=start.kind, settings=start.settings)
    reviews = Review.objects.filter(evaluator=found, dataset=OuterRef("config__dataset"))
    uses = found.uses.filter(Exists(reviews)).select_related("config__dataset").order_by("pk")
    if "test" in request.POST:
        use = next((each for each in uses if str(each.config_id) == request.POST["test"]), None)
        if use is None:
            raise Http404
        scope = ReviewScope(use.config, use.version, use.column_mapping)
        return render(request, "evaluators/draft.html", {"trial": ReviewedTrial(form, scope)})
    back = request.GET.get("next", "")
    reviewed = sorted(uses, key=lambda use: f"/{use.config.dataset}/configs/{use.config}/" not in back)
    response = _save_or_try(
        request, form, evaluator=found, start=start, reviewed=reviewed, test_calls=drafts.SLOW_ROWS
    )
    if isinstance(response, HttpResponseRedirect):
        for warning in warnings_of(form.instance):
            messages.warning(request, warning)
    return response


def _version_asked_for(request: TeamRequest, evaluator: Evaluator) -> EvaluatorVersion:
    if "version" not in request.GET:
        return evaluator.version
    try:
        return get_object_or_404(evaluator.versions, number=request.GET["version"])
    except ValueError:
        raise Http404 from None


def _save_or_try(request: TeamRequest, form: EvaluatorForm, **context: Any) -> HttpResponse:
    datasets = request.team.datasets
    if "try" in request.POST:
        dataset = get_object_or_404(datasets, name=as_shown(request.POST["try"]))
        if "paths" in request.POST:
            return render(request, "evaluators/paths.html", {"trial": offered_paths(form, dataset)})
        return render(request, "evaluators/tried.html", {"trial": RowTrial(form, dataset)})
    if names := _datasets_to_try(request, form.instance):
        context.update(datasets=names, trial=offered_paths(form, datasets.get(name=names[0])))
    tried = all_tried(request.POST)
    return form_page(
        request, form, "evaluators/form.html", passing_on=tried, trial_rows=trial.ROWS, **context
    )


def _datasets_to_try(request: TeamRequest, evaluator: Evaluator) -> list[str]:
    """The last chosen dataset comes first, then the one the reader came from, then those already scored."""
    names = request.team.datasets.filter(row_count__gt=0).order_by("name").values_list("name", flat=True)
    chosen, back = request.POST.get("chosen_dataset"), request.GET.get("next", "")
    scored = set(evaluator.uses.values_list("config__dataset__name", flat=True) if evaluator.pk else [])
    return sorted(
        names, key=lambda name: (name != chosen, f"/datasets/{name}/" not in back, name not in scored)
    )


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, evaluator: str) -> HttpResponse:
    found = find_evaluator(request, evaluator)
    with invalid_as_message(request):
        return delete_page(
            request,
            found,
            delete=delete_evaluator,
            effect="It is taken out of every config. Its results stay in their runs.",
            then=reverse("evaluators", args=[request.team.name]),
        )
    return redirect(found)


def offered_paths(form: EvaluatorForm, dataset: Dataset) -> dict[str, Any]:
    """The context of evaluators/paths.html. It has no lines until the settings determine the inputs."""
    paths = InputPaths(dataset, form.data)  # type: ignore[arg-type]
    try:
        lines = _lines(paths, form, _draft(form))
    except ValidationError:
        lines = []
    # Typed paths are kept while their inputs are hidden, as when another dataset is chosen.
    kept = all_tried(form.data) | {f"{TRIED}{dataset.name}.{line.name}": line.path for line in lines}
    return {"paths": paths, "lines": lines, "kept": kept}


def _draft(form: EvaluatorForm) -> Check:
    kind = KINDS[form.kind]
    if kind.inputs is Check.inputs:
        return kind.model_construct()
    # The provider and model do not affect the inputs, and are often filled in last.
    stand_ins = {name: "any" for name in ("provider", "model") if name in form.schemas}
    return build(form.kind, form.settings | stand_ins)


def _lines(paths: InputPaths, form: EvaluatorForm, check: Check) -> list[MappedPath]:
    uses = ConfigEvaluator.objects.filter(evaluator=form.instance.pk, config__dataset=paths.dataset)
    recorded = (use for use in uses.select_related("config").order_by("pk") if not use.config.candidate)
    in_use: dict[str, str] = next((use.column_mapping for use in recorded), {})
    return paths.lines(check, f"try.{paths.dataset.name}", known=in_use | tried_on(paths.dataset, form.data))


class RowTrial:
    """Scores a dataset's newest rows with the form's settings. The evaluator needs no name for this."""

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
