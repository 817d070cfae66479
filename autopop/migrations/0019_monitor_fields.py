from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("autopop", "0018_source_diagnostics")]

    operations = [
        migrations.RenameField("scoremonitor", "basis", "scoring_settings"),
        migrations.RenameField("scoremonitor", "basis_since", "comparable_since"),
        migrations.RenameField("scoremonitor", "seen_run", "last_checked_run"),
        migrations.RenameField("scoremonitor", "fell_at", "drop_started_at"),
        migrations.RenameField("scoremonitor", "low_at", "last_low_at"),
        migrations.RenameField("trafficbaseline", "noted_hour", "last_hour"),
        migrations.RenameField("trafficbaseline", "judged_hour", "checked_hour"),
    ]
