from typing import Any

from django.core.management import call_command
from django.db import migrations


def add_defaults(apps: Any, schema_editor: Any) -> None:
    call_command("createcachetable", verbosity=0)
    for name in ("flag_evaluations", "flag_auto_populate_eval_datasets"):
        apps.get_model("autopop", "Flag").objects.create(name=name, everyone=True, superusers=False)
    apps.get_model("django_q", "Schedule").objects.create(
        name="sweep", func="autopop.tasks.sweep", schedule_type="I", minutes=1
    )


class Migration(migrations.Migration):
    dependencies = [
        ("autopop", "0001_initial"),
        ("django_q", "0018_task_success_index"),
        ("waffle", "0004_update_everyone_nullbooleanfield"),
    ]

    operations = [
        # waffle makes the tables of its own flag model even though ours replaces it.
        migrations.RunSQL("DROP TABLE IF EXISTS waffle_flag_groups, waffle_flag_users, waffle_flag"),
        migrations.RunPython(add_defaults),
        # One row at most. It has no model, because it is read before the models can be trusted.
        migrations.RunSQL(
            "CREATE TABLE autopop_key_digest (id bool PRIMARY KEY DEFAULT true CHECK (id), digest text NOT NULL)"
        ),
    ]
