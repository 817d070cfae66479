"""What a team has spent today, and the alert that its runs wait for tomorrow's budget."""

from django.conf import settings

from autopop.alerts import incidents
from autopop.db import clock
from autopop.models import AlertKind, DailyUsage, Team


def spent_today(team: Team) -> DailyUsage:
    today = clock.start_of_day(clock.now())
    return team.usage.filter(day=today).first() or DailyUsage(team=team, day=today)


def note_pause(team_id: int) -> None:
    """A job also pauses while others have only reserved the rest of the budget, which is no incident."""
    if limit := _limit_reached(Team.objects.locked().get(pk=team_id)):
        message = (
            f"The team has used its daily budget of {limit}. Runs wait until it is raised, or 00:00 UTC."
        )
        incidents.open_alert(team_id=team_id, kind=AlertKind.BUDGET_SPENT, subject="budget", message=message)


def resolve_if_renewed(team: Team) -> None:
    if not _limit_reached(team):
        incidents.resolve(team.alerts.filter(kind=AlertKind.BUDGET_SPENT))


def sweep() -> None:
    is_open = {"alerts__kind": AlertKind.BUDGET_SPENT, "alerts__resolved_at": None}
    for team in Team.objects.filter(**is_open):
        resolve_if_renewed(team)


def _limit_reached(team: Team) -> str:
    usage = spent_today(team)
    if team.daily_cost_budget is not None and usage.cost >= team.daily_cost_budget:
        return f"{team.daily_cost_budget:,.2f} {settings.CURRENCY}"
    return f"{team.daily_call_budget:,} judge calls" if usage.calls >= team.daily_call_budget else ""
