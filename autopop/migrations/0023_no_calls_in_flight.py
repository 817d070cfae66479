from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("autopop", "0022_team_help"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="reservation",
            name="digests",
        ),
        migrations.RemoveField(
            model_name="runjob",
            name="awaited",
        ),
        migrations.AlterField(
            model_name="call",
            name="cost",
            field=models.FloatField(blank=True, help_text="Empty if the model has no price.", null=True),
        ),
        migrations.AlterField(
            model_name="call",
            name="digest",
            field=models.UUIDField(
                db_index=True, help_text="A hash of the evaluator's version and its inputs."
            ),
        ),
        migrations.AlterField(
            model_name="replay",
            name="size",
            field=models.IntegerField(default=0, help_text="Its rough size in bytes, used to limit batches."),
        ),
        migrations.AlterField(
            model_name="reservation",
            name="reserved",
            field=models.IntegerField(default=0, help_text="Calls set aside from the day's budget."),
        ),
        migrations.AlterField(
            model_name="reservation",
            name="slots",
            field=models.IntegerField(default=0, help_text="How many calls the job may have in flight."),
        ),
        migrations.AlterField(
            model_name="runjob",
            name="waits_for",
            field=models.CharField(
                blank=True,
                choices=[
                    ("slots", "Waiting for a turn"),
                    ("provider", "Waiting for the provider"),
                    ("budget", "Budget spent"),
                ],
                max_length=10,
            ),
        ),
        # Jobs no longer wait for each other's answers. The sweep wakes those that were waiting.
        migrations.RunSQL(
            "UPDATE autopop_runjob SET waits_for = '', wait_reason = '' WHERE waits_for = 'answers'",
            migrations.RunSQL.noop,
        ),
    ]
