from django.db import models

from autopop.models.base import ExactJSONField
from autopop.models.datasets import Dataset


class Report(models.Model):
    """Figures over a large dataset, kept because they take too long to work out for a page."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="reports")
    key = models.UUIDField(unique=True, help_text="A hash of the function and its arguments.")
    function = models.CharField(max_length=200)
    arguments = ExactJSONField()
    figures = ExactJSONField(null=True, blank=True)
    error = models.TextField(blank=True)
    wanted_stamp = models.TextField(help_text="The state of the data when the report was last asked for.")
    stamp = models.TextField(blank=True, help_text="The figures are at least as new as this state.")
    made_at = models.DateTimeField(null=True, blank=True)
    not_before = models.DateTimeField(help_text="When a worker may next start on it.")

    def __str__(self) -> str:
        return f"Report {self.pk}"
