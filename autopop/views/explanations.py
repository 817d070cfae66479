"""Why a session is or is not in each rule's dataset. Its page loads this after the transcript."""

from dataclasses import dataclass
from itertools import groupby

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from autopop.analysis.summaries import scores_by_row
from autopop.errors import describe
from autopop.filters import unparse
from autopop.models import Role
from autopop.rules import backfills
from autopop.rules.explain import Explanation, ItemState, ItemStatus, explain
from autopop.teams.flags import AUTO_POPULATE
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import page_of
from autopop.views.sessions import find_session

RULES_AT_ONCE = 10
ROWS_SHOWN = 10
RANGES_SHOWN = 8
FOR_BACKFILL = {ItemState.BEFORE_RULE, ItemState.PASSED_OVER, ItemState.MISSING}
LEFT_OUT = {ItemState.DUPLICATE, ItemState.SIMILAR, ItemState.GROUP_FULL}
TONES = {
    ItemState.IN_ROW: "good",
    ItemState.WAITING: "busy",
    ItemState.MISSING: "bad",
    **dict.fromkeys([ItemState.CAPPED, ItemState.HELD, ItemState.SKIPPED], "warn"),
}


@dataclass
class TurnGroup:
    """A session, or those of its turns that have the same status and the same verdicts."""

    members: list[Explanation]

    @property
    def status(self) -> ItemStatus:
        return self.members[0].status

    @property
    def tone(self) -> str:
        return TONES.get(self.status.state, "none")

    @property
    def needs_backfill(self) -> bool:
        return self.status.state in FOR_BACKFILL

    @property
    def is_left_out(self) -> bool:
        return self.status.state in LEFT_OUT

    @property
    def groups(self) -> list[list[tuple[str, bool]]]:
        """Each condition, as a filter of its own, with its verdict."""
        verdicts = sorted(self.members[0].verdicts, key=lambda verdict: verdict[0].group)
        groups = groupby(verdicts, lambda verdict: verdict[0].group)
        return [[(unparse([condition]), holds) for condition, holds in group] for _, group in groups]

    @property
    def turns(self) -> str:
        """The group's turns as ranges, such as "Turns 1-3, 7"."""
        turns = [member.turn for member in self.members if member.turn]
        spans = [[turn for _, turn in run] for _, run in groupby(enumerate(turns), lambda at: at[1] - at[0])]
        shown = [f"{span[0]}\N{EN DASH}{span[-1]}" if span[1:] else str(span[0]) for span in spans]
        rest = sum(map(len, spans[RANGES_SHOWN:]))
        words = ", ".join(shown[:RANGES_SHOWN]) + (f" and {rest:,} more" if rest else "")
        return words and f"Turn{'s' if turns[1:] else ''} {words}"

    @property
    def with_rows(self) -> list[Explanation]:
        """The members that get a line each. Every one that was left out does, so that it can be added."""
        if self.is_left_out:
            return self.members
        return self.members[:ROWS_SHOWN] if self.status.row_id else []

    @property
    def rows_not_shown(self) -> int:
        return len(self.members) - len(self.with_rows) if self.status.row_id else 0


def group_turns(explanations: list[Explanation]) -> list[TurnGroup]:
    outcomes: dict[object, TurnGroup] = {}
    for each in explanations:
        alike = each.status._replace(row_id=None, similarity=None), tuple(each.verdicts)
        outcomes.setdefault(alike, TurnGroup([])).members.append(each)
    return list(outcomes.values())


@team_view(Role.VIEWER, flag=AUTO_POPULATE)
def of_session(request: TeamRequest, source: str, session: int) -> HttpResponse:
    found = find_session(request, source, session)
    page = page_of(request, found.source.rules.select_related("dataset__team"), "id", limit=RULES_AT_ONCE)
    explained = [(rule, group_turns(explain(rule, found))) for rule in page.items]
    shown = [each for _, outcomes in explained for outcome in outcomes for each in outcome.with_rows]
    scores = scores_by_row(filter(None, (each.status.row_id for each in shown)))
    context = {"session": found, "page": page, "explained": explained, "scores": scores}
    return render(request, "explanations/rules.html", context)


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
@require_POST
def add(request: TeamRequest, source: str, session: int, dataset: str, rule: str) -> HttpResponse:
    found = find_session(request, source, session)
    chosen = get_object_or_404(found.source.rules, dataset__name=dataset, name=rule)
    if "skipped" in request.POST:
        try:
            turn = forms.IntegerField(required=False).clean(request.POST["skipped"])
            backfills.add_skipped(chosen, found, turn=turn)
            messages.success(request, f"Added it to {chosen.dataset}.")
        except ValidationError as error:
            messages.error(request, describe(error))
    else:
        backfills.start(chosen, session_ids=[found.pk], by=request.user)
        messages.success(request, f"Adding it to {chosen.dataset}.")
    return redirect(found)
