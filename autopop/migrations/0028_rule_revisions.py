from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("autopop", "0027_builtin_providers")]

    operations = [
        migrations.RenameField("datasetautopopulationrule", "changed_revision", "criteria_revision"),
        migrations.RenameField("datasetautopopulationrule", "skipped_revision", "skip_ahead_revision"),
    ]
