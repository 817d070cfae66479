"""Renames models and fields."""

from django.db import migrations

from autopop.migrations._operations import Batch

MODELS = {
    "Coverage": "ScoredRowCount",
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
FIELDS = [
    ("backfill", "attempts", "crashes"),
    ("datasetautopopulationrule", "attempts", "crashes"),
    ("datasetautopopulationrule", "changed_revision", "criteria_revision"),
    ("import", "attempts", "crashes"),
    ("import", "busy_until", "leased_until"),
    ("row", "outlived_digests", "orphan_digests"),
    ("runjob", "attempts", "crashes"),
    ("runjob", "busy_until", "leased_until"),
    ("scoremonitor", "basis", "scoring_settings"),
    ("scoremonitor", "basis_since", "comparable_since"),
    ("scoremonitor", "fell_at", "drop_started_at"),
    ("scoremonitor", "low_at", "last_low_at"),
    ("scoremonitor", "seen_run", "last_checked_run"),
    ("session", "gapped", "trimmed_transcripts"),
    ("session", "labels_revision", "properties_revision"),
    ("session", "receipts", "sent_properties"),
    ("trafficbaseline", "judged_hour", "checked_hour"),
    ("trafficbaseline", "noted_hour", "last_hour"),
]
# Groups may hold a model's permissions, so these and its content type must follow its name.
RENAME_CONTENT_TYPE = "UPDATE django_content_type SET model = %s WHERE app_label = 'autopop' AND model = %s"
RENAME_PERMISSIONS = "UPDATE auth_permission SET codename = regexp_replace(codename, %s, %s)"


class Migration(migrations.Migration):
    dependencies = [("autopop", "0002_defaults")]

    operations = [
        migrations.RemoveIndex("row", "row_outlived"),
        Batch(*(migrations.RenameModel(old, new) for old, new in MODELS.items())),
        Batch(*(migrations.RenameField(*names) for names in FIELDS)),
        migrations.RunSQL([(RENAME_CONTENT_TYPE, [new.lower(), old.lower()]) for old, new in MODELS.items()]),
        migrations.RunSQL(
            [(RENAME_PERMISSIONS, [f"_{old.lower()}$", f"_{new.lower()}"]) for old, new in MODELS.items()]
        ),
        # Reports are caches that name their functions by path. Rollups are counted again by migration 0006.
        migrations.RunSQL("DELETE FROM autopop_report; DELETE FROM autopop_hourlyrollup"),
    ]
