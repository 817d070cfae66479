from typing import Any

from django.db import migrations, models
from django.db.migrations.operations.base import Operation

COUNTED_ATTEMPTS = ["runjob", "import", "datasetautopopulationrule", "backfill"]
HAD_EXPIRY = ["runjob", "import"]
LEASED = [*COUNTED_ATTEMPTS, "delivery", "report", "labelimport", "maskjob", "purge"]


def _operation(model: str, name: str, field: Any, *, exists: bool) -> Operation:
    return (migrations.AlterField if exists else migrations.AddField)(model, name, field)


class Migration(migrations.Migration):
    dependencies = [
        ("autopop", "0023_no_calls_in_flight"),
    ]

    operations = [
        *(migrations.RenameField(model, "attempts", "crashes") for model in COUNTED_ATTEMPTS),
        *(migrations.RenameField(model, "busy_until", "leased_until") for model in HAD_EXPIRY),
        *(
            _operation(
                model,
                "lease",
                models.UUIDField(
                    null=True, editable=False, help_text="Identifies the attempt that has not ended."
                ),
                exists=model == "runjob",
            )
            for model in LEASED
        ),
        *(
            _operation(
                model,
                "leased_until",
                models.DateTimeField(null=True, editable=False),
                exists=model in HAD_EXPIRY,
            )
            for model in LEASED
        ),
        *(
            _operation(
                model,
                "crashes",
                models.IntegerField(
                    default=0, editable=False, help_text="Attempts in a row that never ended."
                ),
                exists=model in COUNTED_ATTEMPTS,
            )
            for model in LEASED
        ),
        migrations.AlterField(
            "delivery", "due_at", models.DateTimeField(help_text="When the next attempt may start.")
        ),
        migrations.AddField("labelimport", "error", models.TextField(blank=True, help_text="Why it failed.")),
        migrations.AddField(
            "maskjob",
            "error",
            models.TextField(blank=True, help_text="Why it failed. A failed job stays unfinished."),
        ),
        # A job's attempts included the one that holds its lease, which the next claim now counts.
        migrations.RunSQL(
            "UPDATE autopop_runjob SET crashes = crashes - 1 WHERE lease IS NOT NULL AND crashes > 0",
            migrations.RunSQL.noop,
        ),
    ]
