"""Gives messages their source, time of arrival, and tokens and cost in detail."""

from typing import Any

import django.db.models.deletion
from django.db import migrations, models

# The exact time of arrival was not kept. A message came no later than its session's last change.
FILL_IN = """
DELETE FROM autopop_message WHERE NOT EXISTS (SELECT FROM autopop_session WHERE id = session_id);
UPDATE autopop_message SET source_id = session.source_id, received_at = session.messages_changed_at
FROM autopop_session AS session WHERE session.id = session_id
"""


def source(*, null: bool = False) -> Any:
    return models.ForeignKey(
        "autopop.source",
        django.db.models.deletion.DO_NOTHING,
        related_name="messages",
        db_constraint=False,
        db_index=False,
        null=null,
    )


class Migration(migrations.Migration):
    dependencies = [("autopop", "0002_defaults")]

    operations = [
        migrations.AddField("message", "source", source(null=True)),
        migrations.AddField("message", "received_at", models.DateTimeField(null=True)),
        migrations.RunSQL(FILL_IN),
        migrations.AlterField("message", "source", source()),
        migrations.AlterField("message", "received_at", models.DateTimeField()),
        migrations.AlterField(
            "message", "created_at", models.DateTimeField(help_text="By the sender's clock.")
        ),
        migrations.AlterField(
            "message",
            "tokens",
            models.BigIntegerField(blank=True, help_text="Input and output together.", null=True),
        ),
        migrations.AddField("message", "input_tokens", models.BigIntegerField(blank=True, null=True)),
        migrations.AddField("message", "output_tokens", models.BigIntegerField(blank=True, null=True)),
        migrations.AddField(
            "message",
            "cost",
            models.FloatField(blank=True, help_text="In the installation's currency.", null=True),
        ),
    ]
