"""A team's daily budget for judges and embeddings: what it has spent, what is left, and the alert."""

from collections.abc import Sequence

from django.conf import settings
from django.db import transaction

from autopop.alerts import incidents
from autopop.db import bulk, clock, counters
from autopop.models import AlertKind, DailyUsage, Metric, Provider, Team
from autopop.runs.commits import CallDetails


def spent_today(team: Team) -> DailyUsage:
    today = clock.start_of_day(clock.now())
    return team.usage.filter(day=today).first() or DailyUsage(team=team, day=today)


def calls_left(team: Team, *, reserved: int = 0) -> tuple[int, str]:
    """How many more calls the team may make today, and the sentence to show when they run out."""
    usage = spent_today(team)
    left, limit = team.daily_call_budget - usage.calls - reserved, f"{team.daily_call_budget:,} judge calls"
    if team.daily_cost_budget is not None and usage.cost >= team.daily_cost_budget:
        left, limit = 0, f"{team.daily_cost_budget:,.2f} {settings.CURRENCY}"
    return max(0, left), f"The team has used its daily budget of {limit}."


def record_spending(provider: Provider, calls: Sequence[CallDetails]) -> None:
    if not calls or not provider.is_billed:
        return
    input_tokens = sum(call["input_tokens"] for call in calls)
    output_tokens = sum(call["output_tokens"] for call in calls)
    usage = {
        "team_id": provider.team_id,
        "day": clock.start_of_day(clock.now()),
        "calls": len(calls),
        "tokens": input_tokens + output_tokens,
        "cost": sum(call["cost"] or 0 for call in calls),
    }
    tokens = {Metric.INPUT_TOKENS: input_tokens, Metric.OUTPUT_TOKENS: output_tokens}
    with transaction.atomic():
        bulk.add(DailyUsage, [usage], key=["team_id", "day"])
        counters.add(provider.team_id, {Metric.JUDGE_CALLS: len(calls), **tokens})


def alert_if_spent(team: Team) -> None:
    """A job also waits when others have only reserved the rest of the budget, and that raises no alert."""
    left, reason = calls_left(team)
    if not left:
        message = f"{reason} Runs wait until it is raised, or 00:00 UTC."
        incidents.open_alert(team_id=team.pk, kind=AlertKind.BUDGET_SPENT, subject="budget", message=message)


def resolve_if_renewed(team: Team) -> None:
    left, _ = calls_left(team)
    if left:
        incidents.resolve(team.alerts.filter(kind=AlertKind.BUDGET_SPENT))


def sweep() -> None:
    for team in Team.objects.filter(alerts__kind=AlertKind.BUDGET_SPENT, alerts__resolved_at=None):
        resolve_if_renewed(team)
