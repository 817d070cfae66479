from django.db import migrations

MODELS = {
    "Coverage": "ScoredRowCount",
    "HeldLine": "ConflictingLine",
    "Hold": "Reservation",
    "Increment": "MetricIncrement",
    "Omission": "SkippedItem",
    "Rhythm": "TrafficBaseline",
    "RunAllowance": "TokenBucket",
    "ScoreWatch": "ScoreMonitor",
    "SourceNote": "SourceDiagnostic",
    "Tally": "HourlyRollup",
    "Total": "MetricTotal",
    "Usage": "DailyUsage",
}
# Django renames a model's content type, but not its permissions, which groups may hold.
RENAME_PERMISSIONS = "UPDATE auth_permission SET codename = regexp_replace(codename, %s, %s)"


class Migration(migrations.Migration):
    dependencies = [("autopop", "0015_lower_is_better")]

    operations = [
        *(migrations.RenameModel(old, new) for old, new in MODELS.items()),
        migrations.RunSQL(
            [(RENAME_PERMISSIONS, [f"_{old.lower()}$", f"_{new.lower()}"]) for old, new in MODELS.items()]
        ),
        # A report is a cache, and names its function by a path that may have changed.
        migrations.RunSQL("DELETE FROM autopop_report"),
    ]
