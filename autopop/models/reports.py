from datetime import timedelta

from django.db import models
from django.db.models import Q

from autopop.models.base import ExactJSONField, LeasedModel
from autopop.models.datasets import Dataset
from autopop.models.teams import Team
from autopop.models.traffic import Source


class Report(LeasedModel):
    """Figures about a dataset, source or team, kept because they take too long to work out for a page."""

    LEASE_TIME = timedelta(seconds=100)
    MAX_CRASHES = 3

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="reports", null=True, blank=True)
    source = models.ForeignKey(Source, models.CASCADE, related_name="reports", null=True, blank=True)
    team = models.ForeignKey(Team, models.CASCADE, related_name="reports", null=True, blank=True)
    key = models.UUIDField(unique=True, help_text="A hash of the function and its arguments.")
    function = models.CharField(max_length=200)
    arguments = ExactJSONField()
    figures = ExactJSONField(null=True, blank=True)
    error = models.TextField(blank=True)
    wanted_stamp = models.TextField(help_text="The state of the data when the report was last asked for.")
    stamp = models.TextField(blank=True, help_text="The figures are at least as new as this state.")
    made_at = models.DateTimeField(null=True, blank=True)
    not_before = models.DateTimeField(help_text="When a worker may next start on it.")

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(team=None) & (Q(dataset=None) ^ Q(source=None))
                | Q(team__isnull=False, dataset=None, source=None),
                name="report_of_one_thing",
            )
        ]
