"""Choosing what to review, and stepping through a round of rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from autopop.datasets.search import RowSearch
from autopop.form_parts.review_forms import SIZES, ReviewForm, RoundForm, expected_in, own_review
from autopop.models import EvaluationConfig, EvaluationResult, Review, ReviewDraw, ReviewOrigin, Role, Row
from autopop.reviews import draws, queues, scopes
from autopop.reviews.agreement import agrees, consensus, paired
from autopop.reviews.matching import InputSource, ReviewedRow, cells_of, current_versions, match_rows
from autopop.reviews.scopes import ReviewScope
from autopop.runs.scoring import SCORED
from autopop.teams.flags import EVALUATIONS
from autopop.text import mapping
from autopop.views.access import TeamRequest, team_view
from autopop.views.configs import find_config
from autopop.views.datasets import find_dataset

DEFAULT_SIZE = 20
LISTED_REVIEWS = 20
CONVERSATION = ["system", "history", "messages", "input", "tool_calls", "context", "output"]
_MOVES = {"next": 1, "previous": -1}


class ReviewCell(NamedTuple):
    path: str
    value: Any
    read_as: list[str]  # the evaluator's inputs
    is_open: bool


def find_scope(config: EvaluationConfig, evaluator: str, run: int | None = None) -> ReviewScope:
    offered = scopes.of_run(get_object_or_404(config.runs, pk=run)) if run else scopes.of_config(config)
    if evaluator not in offered:
        raise Http404
    return offered[evaluator]


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found, run = find_dataset(request, dataset), None
    if run_id := _address(request)["run"]:
        run = get_object_or_404(found.runs.filter(config__deleted_at=None), pk=run_id)
        groups = [(run.config, scopes.of_run(run))]
    else:
        groups = list(scopes.of_configs(found.configs.order_by("name")).items())
    context = {"dataset": found, "run": run, "groups": groups, "sizes": SIZES, "usual_size": DEFAULT_SIZE}
    return render(request, "reviews/index.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def step(request: TeamRequest, dataset: str, config: str, evaluator: str) -> HttpResponse:
    address, username = _address(request), request.user.get_username()
    scope = find_scope(find_config(request, dataset, config), evaluator, address["run"])
    draw = _draw(request, scope, address)
    if draw and "count_reviewed" in request.POST:
        draws.save(draw)
        return redirect("agreement", request.team.name, dataset, config)
    drawn = draws.to_address(scope, draw) if draw else None
    if drawn and drawn != address["draw"]:
        address["after"] = None  # A new draw starts at the top of its queue.
    row_ids, then = _round(request, scope, address)
    at = min(address["at"] or 1, len(row_ids) + 1)

    def url(**changes: object) -> str:
        query = request.GET.copy()
        state = {"draw": drawn, "rows": "-".join(map(str, row_ids)), "then": then, "at": at}
        for name, value in (state | changes).items():
            query.setlist(name, [] if value in (None, "") else [str(value)])
        return f"{request.path}?{query.urlencode()}"

    def copy_url(picked: Iterable[int]) -> str:
        query = urlencode({"pick": sorted(picked), "back": url()}, doseq=True)
        return f"{reverse('copy_rows', args=[request.team.name, dataset])}?{query}"

    rows = scope.config.dataset.rows.select_related("version")
    row = rows.filter(pk__in=row_ids[at - 1 : at], is_erased=False).first()
    form = None
    if request.method == "POST":
        if not address["rows"]:
            raise BadRequest("The address does not say which row this is about. Open the page again.")
        if row and "version" in request.POST:
            form = ReviewForm(request.POST, scope, row, username, draw)
        if form is None or (seen := form.submit()):
            if form and seen and row:
                _warn_if_changed(request, scope, row, seen)
            if row and request.POST.get("go") == "copy":
                return redirect(copy_url([row.pk]))
            return redirect(url(at=max(1, at + _MOVES.get(request.POST.get("go", ""), 0))))

    cases = {case.row_id: case for case in match_rows(scope, current_versions(scope, row_ids))}
    by = ReviewOrigin.PAGE, username
    own = {pk: each.opinion for pk, case in cases.items() for each in case.reviews if each.by == by}
    failed = [pk for pk, opinion in own.items() if opinion.passed is False]
    context = {
        "scope": scope,
        "config": scope.config,
        "dataset": scope.config.dataset,
        "queue": address["queue"],
        "title": "Rows of an alert or search" if _is_narrowed(request) else queues.QUEUES[address["queue"]],
        "is_chosen_by_verdict": _is_narrowed(request) or address["queue"] != queues.RANDOM,
        "places": [(url(at=number), pk in own) for number, pk in enumerate(row_ids, 1)],
        "at": at,
        "done": len(own),
        "here": url(),
        "to_copy": failed or own,
        "has_failed": bool(failed),
        "copy_url": copy_url(failed or own),
        "can_count_reviewed": draw and not row_ids and scope.reviews.exists(),
        "next_round": then is not None and url(rows=None, at=None, then=None, after=then),
        "form": form,
        "is_unanswered": row and row.pk in cases and not cases[row.pk].seen,
    }
    if row and (case := cases.get(row.pk)) and case.seen:
        context |= _row_context(scope, row, case, case.seen, form, username)
    return render(request, "reviews/step.html", context, status=422 if form else 200)


def _address(request: TeamRequest) -> dict[str, Any]:
    form = RoundForm(request.GET)
    if not form.is_valid():
        raise BadRequest(f"In the address, “{next(iter(form.errors))}” is not valid. Start the review again.")
    return form.cleaned_data | {"queue": form.cleaned_data["queue"] or queues.RANDOM}


def _is_narrowed(request: TeamRequest) -> bool:
    return bool(request.GET.keys() - RoundForm.base_fields.keys())


def _draw(request: TeamRequest, scope: ReviewScope, address: dict[str, Any]) -> ReviewDraw | None:
    """The random draw that the round belongs to. Opening a random queue begins one."""
    if address["queue"] not in queues.VERDICTS or _is_narrowed(request):
        return None
    draw = draws.from_address(scope, address["queue"], address["draw"])
    # A draw ends when the evaluator, mapping or candidate changes. The rest of its round is only picked.
    return draw if draw or address["rows"] else draws.begin(scope, address["queue"])


def _round(request: TeamRequest, scope: ReviewScope, address: dict[str, Any]) -> tuple[list[int], int | None]:
    if address["rows"]:
        return list(dict.fromkeys(map(int, address["rows"].split("-")))), address["then"]
    narrow = None
    if _is_narrowed(request):
        search = RowSearch(scope.config.dataset, request.GET, besides=RoundForm.base_fields)
        if search.errors or scope.run:
            problems = [problem for found in search.errors.values() for problem in found]
            raise BadRequest(" ".join(problems) or "A run's rows cannot be searched here.")
        narrow = search.filter_queryset
    return queues.pick_round(
        scope,
        address["queue"],
        size=address["size"] or DEFAULT_SIZE,
        after=address["after"],
        only_by=request.user.get_username() if address["again"] else "",
        narrow=narrow,
    )


def _warn_if_changed(request: TeamRequest, scope: ReviewScope, row: Row, seen: InputSource) -> None:
    username = request.user.get_username()
    now = next(iter(match_rows(scope, current_versions(scope, [row.pk]))), None)
    if not now or not now.seen or now.seen == seen or own_review(scope, row, now.seen.version_id, username):
        return
    if own_review(scope, row, seen.version_id, username, replay_id=seen.replay_id):
        messages.error(request, f"{row} changed while you read it. Your verdict is on what it said before.")


def _row_context(
    scope: ReviewScope, row: Row, case: ReviewedRow, seen: InputSource, form: ReviewForm | None, username: str
) -> dict[str, Any]:
    reviews = Review.objects.filter(pk__among=[each.id for each in case.reviews])
    own = reviews.filter(origin=ReviewOrigin.PAGE, reviewer=username).first() if case.reviews else None
    initial = {"version": seen.version_id, "replay": seen.replay_id, "base": row.version_id}
    context: dict[str, Any] = {"row": row, "own": own, "cells": _shown(scope, seen)}
    typed = {"score": own.score, "label": own.label, "note": own.note} if own else {}
    typed["expected"] = expected_in(row.version.cells)
    context["form"] = form or ReviewForm(None, scope, row, username, initial=initial | typed)
    if own is None:
        # Other verdicts are not loaded until the reader has given one, so they cannot bias it.
        return context
    context["others"] = reviews.exclude(pk=own.pk).order_by("-created_at")[:LISTED_REVIEWS]
    opinion = next(each.opinion for each in case.reviews if each.id == own.pk)
    context["is_contradictory"] = not opinion.is_given
    for judged, holding in case.results.values():
        if any(each.id == own.pk for each in holding):
            pairs = paired(consensus([opinion], scope.scale), judged.opinion)
            context["result"] = EvaluationResult.objects.get(pk=judged.id)
            context["agrees"] = agrees(pairs) if judged.status == SCORED else None
            break
    return context


def _shown(scope: ReviewScope, seen: InputSource) -> list[ReviewCell]:
    """The conversation in its order, then the other cells. Those that the evaluator reads are open."""
    cells = cells_of([seen.version_id], seen.replay_id)[seen.version_id]
    new_transcript = ["candidate.messages"] if "user" in ((scope.run or scope.config).candidate or {}) else []
    recorded = [name for name in CONVERSATION if name in cells]
    paths = dict.fromkeys([*recorded, *new_transcript, *cells, *scope.mapping.values()])
    shown = []
    for path in paths:
        value, read_as = mapping.resolve(path, cells), [n for n, p in scope.mapping.items() if p == path]
        is_replaced = scope.is_replay and path in ("output", "tool_calls", "messages")
        is_aside = is_replaced or path in ("system", "context") or isinstance(value, dict)
        if (read_as and value is not None) or value not in (None, "", [], {}):
            shown.append(ReviewCell(path, value, read_as, bool(read_as) or not is_aside))
    return sorted(shown, key=lambda each: not each.is_open)
