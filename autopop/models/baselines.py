"""The runs that a dataset's later runs are measured against."""

from django.db import models

from autopop.models.base import NamedModel
from autopop.models.datasets import Dataset
from autopop.models.runs import EvaluationRun


class Baseline(NamedModel):
    """A name, such as "main", for the run that was last accepted."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="baselines", db_index=False)
    run = models.ForeignKey(EvaluationRun, models.CASCADE, related_name="baselines")
    updated_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["dataset", "name"], name="baseline_name")]

    def get_absolute_url(self) -> str:
        return self.run.get_absolute_url()
