from datetime import timedelta

from django.contrib.postgres.fields import ArrayField
from django.db import models

from autopop.models.base import LeasedModel
from autopop.models.datasets import Dataset


class SampleJob(LeasedModel):
    """The progress of the latest diverse sample that was taken into a dataset."""

    LEASE_TIME = timedelta(minutes=2)

    to = models.OneToOneField(Dataset, models.CASCADE, related_name="sample_job")
    dataset = models.ForeignKey(Dataset, models.SET_NULL, null=True, blank=True, related_name="+")
    search = models.TextField(blank=True, help_text="A query string. It is cleared when the job ends.")
    columns = ArrayField(models.TextField())
    rows = models.IntegerField(help_text="How many rows were asked for.")
    last_number = models.BigIntegerField(help_text="Rows added or changed after this version are left out.")
    total = models.BigIntegerField(help_text="Rows to read, whether or not they match the search.")
    read = models.BigIntegerField(default=0)
    row_cursor = models.BigIntegerField(default=0, help_text="Rows up to this id have been read.")
    chosen = ArrayField(models.BigIntegerField(), null=True, blank=True, help_text="Rows yet to be copied.")
    added = models.IntegerField(default=0)
    left_out = models.IntegerField(default=0, help_text="Chosen rows that the other dataset has, or had.")
    error = models.TextField(blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)
