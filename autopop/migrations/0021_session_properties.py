from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("autopop", "0020_monitor_help")]

    operations = [
        migrations.RenameField("session", "labels_revision", "properties_revision"),
        migrations.RenameField("session", "gapped", "trimmed_transcripts"),
        migrations.RenameField("session", "receipts", "sent_properties"),
    ]
