"""Whether a team has a feature. Pages, the API and workers all ask here."""

from django.core.exceptions import PermissionDenied

from autopop.models import Flag, Trigger

EVALUATIONS = "flag_evaluations"
AUTO_POPULATE = "flag_auto_populate_eval_datasets"

NEEDS = {EVALUATIONS: [EVALUATIONS], AUTO_POPULATE: [EVALUATIONS, AUTO_POPULATE]}


class FeatureOff(PermissionDenied):
    def __init__(self, flag: str) -> None:
        super().__init__(f"The flag {flag} is off for this team. An operator can switch it on.")


def active(team_id: int) -> set[str]:
    """The flags that are on for the team, and whose prerequisites are too."""
    on = {flag.name for flag in Flag.objects.filter(name__in=NEEDS) if flag.is_active_for_team(team_id)}
    return {name for name, needed in NEEDS.items() if on.issuperset(needed)}


def of_run(trigger: str) -> str:
    """The flag that a run with this trigger needs."""
    return AUTO_POPULATE if trigger == Trigger.AUTO else EVALUATIONS


def is_on(flag: str, team_id: int) -> bool:
    return flag in active(team_id)


def require(flag: str, team_id: int) -> None:
    on = active(team_id)
    for needed in NEEDS[flag]:
        if needed not in on:
            raise FeatureOff(needed)
