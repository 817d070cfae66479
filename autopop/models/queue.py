"""The queue of background tasks."""

from django.db import models

from autopop.models.base import RecordModel


class Wakeup(RecordModel):
    """A call of a task that is yet to happen. Waking the same task again can only make it earlier."""

    task = models.CharField(max_length=100)
    target = models.BigIntegerField(help_text="The id that the task is given, or 0 for none.")
    cluster = models.CharField(max_length=20)
    team = models.BigIntegerField(db_default=0, help_text="The id of the team that it is for, or 0.")
    is_background = models.BooleanField(db_default=False, help_text="It gives way to live work.")
    due_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "target"], name="wakeup_once")]
        indexes = [models.Index(fields=["cluster", "due_at"], name="wakeup_by_due")]
