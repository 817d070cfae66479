import uuid

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.comparison
import django.db.models.functions.datetime
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import autopop.models.base
import autopop.models.channels


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("auth", "__first__"),
    ]

    operations = [
        migrations.CreateModel(
            name="Team",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
                            )
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("is_demo", models.BooleanField(default=False)),
                (
                    "daily_call_budget",
                    models.PositiveIntegerField(default=10000, help_text="Judge and embedding calls."),
                ),
                (
                    "daily_cost_budget",
                    models.FloatField(
                        blank=True,
                        help_text="In the currency of its prices.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
                "constraints": [models.UniqueConstraint(fields=("name",), name="team_name")],
            },
        ),
        migrations.CreateModel(
            name="Source",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
                            )
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                (
                    "retention_days",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="From their last message. Empty keeps them for good. Dataset rows always stay.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(36500),
                        ],
                        verbose_name="keep sessions for, in days",
                    ),
                ),
                ("has_tombstones", models.BooleanField(default=False, editable=False)),
                ("revision", models.BigIntegerField(default=0, editable=False)),
                ("revised_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("session_count", models.BigIntegerField(default=0, editable=False)),
                ("message_count", models.BigIntegerField(default=0, editable=False)),
                ("last_received_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="sources", to="autopop.team"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("team", "name"), name="source_name")],
            },
        ),
        migrations.CreateModel(
            name="Session",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("external_id", models.TextField()),
                ("user", models.TextField(blank=True)),
                (
                    "former_users",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        blank=True,
                        help_text="Kept so that erasure finds it.",
                        size=None,
                    ),
                ),
                (
                    "tags",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, size=None
                    ),
                ),
                ("metadata", models.JSONField(blank=True)),
                ("feedback", models.JSONField(blank=True, db_default=[], help_text="From end users.")),
                ("started_at", models.DateTimeField()),
                ("ended", models.BooleanField()),
                ("message_count", models.IntegerField()),
                ("turn_count", models.IntegerField()),
                ("size", models.BigIntegerField()),
                ("revision", models.BigIntegerField()),
                ("messages_revision", models.BigIntegerField()),
                ("labels_revision", models.BigIntegerField()),
                ("messages_changed_at", models.DateTimeField()),
                (
                    "gapped",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        blank=True,
                        help_text="Digests of transcripts with a trimmed middle.",
                        size=None,
                    ),
                ),
                (
                    "receipts",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        blank=True,
                        help_text="Digests of the labels sent with the present transcript.",
                        size=None,
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="sessions",
                        to="autopop.source",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["source", "revision", "id"], name="session_by_revision"),
                    models.Index(fields=["source", "started_at", "id"], name="session_by_start"),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("external_id", "source"), name="session_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.IntegerField()),
                (
                    "turn",
                    models.IntegerField(help_text="From 1. Messages before the first user message have 0."),
                ),
                ("starts_turn", models.BooleanField()),
                ("retired", models.BooleanField()),
                (
                    "revision",
                    models.BigIntegerField(help_text="The source's revision when it was stored or retired."),
                ),
                ("digest", models.BigIntegerField(help_text="Of the role, content and tool calls.")),
                ("size", models.IntegerField()),
                ("external_id", models.TextField(blank=True)),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("system", "System"),
                            ("user", "User"),
                            ("assistant", "Assistant"),
                            ("tool", "Tool"),
                        ],
                        max_length=10,
                    ),
                ),
                ("content", models.TextField(blank=True)),
                (
                    "tool_calls",
                    autopop.models.base.ExactJSONField(
                        blank=True, help_text="In OpenAI's chat form.", null=True
                    ),
                ),
                ("tool_call_id", models.TextField(blank=True)),
                (
                    "tools",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        blank=True,
                        help_text="The names in tool_calls.",
                        size=None,
                    ),
                ),
                ("name", models.TextField(blank=True)),
                ("created_at", models.DateTimeField()),
                ("model", models.TextField(blank=True)),
                ("tokens", models.BigIntegerField(blank=True, null=True)),
                ("latency_ms", models.FloatField(blank=True, null=True)),
                ("error", models.TextField(blank=True)),
                (
                    "tags",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, size=None
                    ),
                ),
                ("metadata", models.JSONField(blank=True, null=True)),
                ("context", autopop.models.base.ExactJSONField(blank=True, null=True)),
                (
                    "trace_id",
                    models.UUIDField(
                        blank=True, help_text="Of the trace that it was derived from.", null=True
                    ),
                ),
                (
                    "derivation",
                    models.BigIntegerField(
                        blank=True, help_text="A digest of all that was derived.", null=True
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="messages",
                        to="autopop.session",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["session", "turn", "revision"], name="message_by_turn"),
                    models.Index(
                        condition=models.Q(("role", "system")),
                        fields=["session", "turn"],
                        name="message_system",
                    ),
                    models.Index(
                        condition=models.Q(("external_id", ""), _negated=True),
                        fields=["session", "external_id"],
                        name="message_by_id",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Dataset",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
                            )
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("message", "A row for each turn"),
                            ("session", "A row for each conversation"),
                        ],
                        default="message",
                        max_length=10,
                    ),
                ),
                (
                    "masks",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(
                            choices=[
                                ("api_key", "API keys"),
                                ("email", "E-mail addresses"),
                                ("card", "Card numbers"),
                                ("phone", "Phone numbers"),
                            ],
                            max_length=20,
                        ),
                        blank=True,
                        default=list,
                        help_text="What is masked in each row that is added or changed.",
                        size=None,
                    ),
                ),
                (
                    "columns",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, default=list, editable=False, size=None
                    ),
                ),
                ("row_count", models.BigIntegerField(default=0, editable=False)),
                (
                    "last_number",
                    models.BigIntegerField(default=0, editable=False, help_text="Of its row versions."),
                ),
                (
                    "review_revision",
                    models.BigIntegerField(db_default=0, editable=False, help_text="Of its reviews."),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="datasets",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("team", "name"), name="dataset_name")],
            },
        ),
        migrations.CreateModel(
            name="DatasetAutoPopulationRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
                            )
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("message", "A row for each turn"),
                            ("session", "A row for each conversation"),
                        ],
                        max_length=10,
                    ),
                ),
                ("filter", models.TextField(blank=True)),
                (
                    "mapping",
                    autopop.models.base.ExactJSONField(
                        blank=True, default=dict, help_text="Empty means the default cells."
                    ),
                ),
                ("is_enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "quiet_seconds",
                    models.PositiveIntegerField(
                        blank=True, validators=[django.core.validators.MaxValueValidator(604800)]
                    ),
                ),
                (
                    "sample_rate",
                    models.FloatField(
                        default=1.0,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1),
                        ],
                    ),
                ),
                (
                    "daily_cap",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="The rest wait for the next day.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                ("skip_duplicates", models.BooleanField(default=False)),
                ("start_revision", models.BigIntegerField(default=0, editable=False)),
                ("changed_revision", models.BigIntegerField(default=0, editable=False)),
                ("cursor_revision", models.BigIntegerField(default=0, editable=False)),
                ("cursor_session", models.BigIntegerField(default=0, editable=False)),
                ("caught_up_revision", models.BigIntegerField(default=0, editable=False)),
                ("last_ingested_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("last_run_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "last_run_status",
                    models.CharField(
                        blank=True,
                        choices=[("success", "Success"), ("no_op", "Nothing new"), ("error", "Error")],
                        editable=False,
                        max_length=10,
                    ),
                ),
                ("last_error", models.TextField(blank=True, editable=False)),
                ("consecutive_failure_count", models.IntegerField(default=0, editable=False)),
                (
                    "attempts",
                    models.IntegerField(default=0, editable=False, help_text="Begun since one last ended."),
                ),
                ("retry_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("cap_day", models.DateTimeField(blank=True, editable=False, null=True)),
                ("cap_used", models.BigIntegerField(default=0, editable=False)),
                ("rows_added", models.BigIntegerField(default=0, editable=False)),
                (
                    "dataset",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rules",
                        to="autopop.dataset",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="rules", to="autopop.source"
                    ),
                ),
            ],
            options={
                "verbose_name": "rule",
                "constraints": [models.UniqueConstraint(fields=("dataset", "name"), name="rule_name")],
            },
        ),
        migrations.CreateModel(
            name="Row",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "identity",
                    models.UUIDField(blank=True, help_text="A hash of its source or key.", null=True),
                ),
                ("key", models.TextField(blank=True)),
                (
                    "state",
                    models.CharField(
                        choices=[("current", "Current"), ("retired", "Retired"), ("deleted", "Deleted")],
                        max_length=10,
                    ),
                ),
                (
                    "edited",
                    models.BooleanField(help_text="By a person, so its conversation no longer refreshes it."),
                ),
                (
                    "occurred_at",
                    models.DateTimeField(help_text="The conversation's own time, else when it was added."),
                ),
                (
                    "origin",
                    models.CharField(
                        choices=[
                            ("rule", "Rule"),
                            ("api", "API"),
                            ("picked", "Picked from sessions"),
                            ("manual", "Added by hand"),
                            ("file", "Imported from a file"),
                        ],
                        max_length=10,
                    ),
                ),
                ("turn", models.IntegerField(blank=True, null=True)),
                ("session_key", models.UUIDField(blank=True, null=True)),
                (
                    "user_keys",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), blank=True, null=True, size=None
                    ),
                ),
                (
                    "outlived_digests",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), blank=True, null=True, size=None
                    ),
                ),
                ("is_erased", models.BooleanField(db_default=False)),
                (
                    "source_revision",
                    models.BigIntegerField(help_text="Of the messages that its cells were made from."),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="rows",
                        to="autopop.dataset",
                    ),
                ),
                (
                    "rule",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="rows",
                        to="autopop.datasetautopopulationrule",
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="rows",
                        to="autopop.session",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["dataset", "id"], name="row_by_dataset"),
                    models.Index(
                        condition=models.Q(("session_key__isnull", False)),
                        fields=["session_key"],
                        name="row_by_subject",
                    ),
                    models.Index(
                        condition=models.Q(("outlived_digests__isnull", False)),
                        fields=["identity"],
                        name="row_outlived",
                    ),
                    models.Index(
                        condition=models.Q(("session__isnull", False)),
                        fields=["session", "turn"],
                        name="row_by_turn",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("identity__isnull", False)),
                        fields=("identity", "dataset"),
                        name="row_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="RowVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.BigIntegerField(help_text="In the dataset, in the order of commits.")),
                ("cells", autopop.models.base.ExactJSONField()),
                ("digest", models.UUIDField(help_text="Of the cells.")),
                ("size", models.BigIntegerField(help_text="Of the cells, in bytes.")),
                ("created_at", models.DateTimeField()),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="versions",
                        to="autopop.dataset",
                    ),
                ),
                (
                    "row",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="versions",
                        to="autopop.row",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["row"], name="version_by_row"),
                    models.Index(fields=["digest"], name="version_by_digest"),
                ],
                "constraints": [models.UniqueConstraint(fields=("dataset", "number"), name="version_number")],
            },
        ),
        migrations.CreateModel(
            name="Evaluator",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
                            )
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("deleted_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evaluators",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("deleted_at__isnull", True)),
                        fields=("team", "name"),
                        name="evaluator_name",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="EvaluatorVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.IntegerField()),
                ("kind", models.CharField(max_length=40)),
                ("settings", autopop.models.base.ExactJSONField()),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "evaluator",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="autopop.evaluator",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("evaluator", "number"), name="evaluator_version")
                ],
            },
        ),
        migrations.CreateModel(
            name="EvaluationConfig",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
                            )
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("auto_run_on_append", models.BooleanField(default=False)),
                (
                    "debounce_seconds",
                    models.PositiveIntegerField(
                        default=30, validators=[django.core.validators.MaxValueValidator(86400)]
                    ),
                ),
                (
                    "max_concurrent",
                    models.PositiveIntegerField(
                        default=5,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(256),
                        ],
                    ),
                ),
                (
                    "candidate",
                    autopop.models.base.ExactJSONField(
                        blank=True,
                        editable=False,
                        help_text="Whom its runs ask for a fresh answer to each row.",
                        null=True,
                    ),
                ),
                (
                    "cursor",
                    models.BigIntegerField(
                        default=0,
                        editable=False,
                        help_text="The last row version's number that an automatic run took.",
                    ),
                ),
                ("consecutive_failure_count", models.IntegerField(default=0, editable=False)),
                ("deleted_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "dataset",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="configs",
                        to="autopop.dataset",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("deleted_at__isnull", True)),
                        fields=("dataset", "name"),
                        name="config_name",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="EvaluationRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scored", models.BigIntegerField(default=0)),
                ("passed", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                ("errors", models.BigIntegerField(default=0)),
                ("skipped", models.BigIntegerField(default=0)),
                ("score_count", models.BigIntegerField(default=0)),
                ("score_sum", models.FloatField(default=0)),
                (
                    "type",
                    models.CharField(
                        choices=[("full", "Full"), ("delta", "Delta"), ("preview", "Preview")], max_length=10
                    ),
                ),
                (
                    "trigger",
                    models.CharField(
                        choices=[
                            ("auto", "New rows"),
                            ("manual", "By hand"),
                            ("api", "API"),
                            ("retry", "Retry of errors"),
                            ("rescore", "Re-score"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("completed", "Completed"),
                            ("partial", "Partial"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=10,
                    ),
                ),
                ("error", models.TextField(blank=True, help_text="Why it could not be carried out.")),
                ("row_count", models.BigIntegerField(default=0)),
                ("total", models.BigIntegerField(default=0, help_text="How many results it will have.")),
                (
                    "is_fresh",
                    models.BooleanField(
                        default=False, help_text="It asks judges again, whatever they said before."
                    ),
                ),
                (
                    "candidate",
                    autopop.models.base.ExactJSONField(
                        blank=True, help_text="The config's, when the run was queued.", null=True
                    ),
                ),
                (
                    "replayed",
                    models.BigIntegerField(default=0, help_text="Rows that its candidate is done with."),
                ),
                (
                    "calls",
                    models.BigIntegerField(
                        default=0, help_text="Answers from outside, without those that were reused."
                    ),
                ),
                ("tokens", models.BigIntegerField(default=0)),
                ("cost", models.FloatField(blank=True, null=True)),
                (
                    "covers_from",
                    models.BigIntegerField(
                        blank=True,
                        help_text="Rows numbered past this were waiting for an automatic run.",
                        null=True,
                    ),
                ),
                ("created_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                (
                    "config",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="autopop.evaluationconfig",
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="autopop.dataset",
                    ),
                ),
                (
                    "repeats",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="autopop.evaluationrun",
                    ),
                ),
                (
                    "started_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["team", "id"], name="run_by_team"),
                    models.Index(fields=["dataset", "id"], name="run_by_dataset"),
                    models.Index(fields=["config", "id"], name="run_by_config"),
                    models.Index(
                        condition=models.Q(("status__in", ("queued", "running"))),
                        fields=["config"],
                        name="run_active",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Call",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "digest",
                    models.UUIDField(db_index=True, help_text="Of the evaluator's version and its inputs."),
                ),
                ("verdict", autopop.models.base.ExactJSONField(blank=True, null=True)),
                ("prompt", models.TextField(blank=True)),
                ("reply", models.TextField(blank=True)),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                (
                    "cost",
                    models.FloatField(
                        blank=True, help_text="Unknown without a price for the model.", null=True
                    ),
                ),
                ("duration_ms", models.FloatField()),
                ("attempts", models.IntegerField()),
                ("created_at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.evaluationrun",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="calls",
                        to="autopop.evaluatorversion",
                    ),
                ),
                (
                    "row",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.row",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="EvaluationResult",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[("scored", "Scored"), ("error", "Error"), ("skipped", "Skipped")],
                        max_length=10,
                    ),
                ),
                ("score", models.FloatField(blank=True, null=True)),
                ("passed", models.BooleanField(blank=True, null=True)),
                ("label", models.TextField(blank=True)),
                ("reason", models.TextField(blank=True)),
                (
                    "is_latest",
                    models.BooleanField(
                        help_text="Of this config and evaluator, on the row as it now stands. Only these are summarised."
                    ),
                ),
                (
                    "call",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.call",
                    ),
                ),
                (
                    "config",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.evaluationconfig",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="results",
                        to="autopop.evaluationrun",
                    ),
                ),
                (
                    "evaluator",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.evaluator",
                    ),
                ),
                (
                    "row",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="results",
                        to="autopop.row",
                    ),
                ),
                (
                    "row_version",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.rowversion",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["row"], name="result_by_row"),
                    models.Index(
                        models.F("run"),
                        models.F("evaluator"),
                        django.db.models.functions.comparison.Coalesce("score", 1.7976931348623157e308),
                        models.F("row_version"),
                        name="result_by_score",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("status__in", ["error", "skipped"]), ("passed", False), _connector="OR"
                        ),
                        fields=["run", "status", "row_version", "evaluator"],
                        name="result_in_trouble",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("run", "row_version", "evaluator"), name="result_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Provider",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
                            )
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("openai", "OpenAI or compatible"),
                            ("anthropic", "Anthropic"),
                            ("http", "Your own service"),
                        ],
                        max_length=10,
                    ),
                ),
                ("base_url", models.CharField(blank=True, max_length=1000, verbose_name="address")),
                ("encrypted_key", models.TextField(blank=True, editable=False)),
                (
                    "prices",
                    autopop.models.base.ExactJSONField(
                        blank=True,
                        default=dict,
                        help_text="By model: the `input` and `output` price of a million tokens.",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="providers",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("team", "name"), name="provider_name")],
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("rule_disabled", "Rule disabled"),
                            ("config_failing", "Runs failing"),
                            ("provider_down", "Provider down"),
                            ("budget_spent", "Budget spent"),
                            ("source_silent", "Source silent"),
                            ("work_overdue", "Work overdue"),
                            ("score_drop", "Score drop"),
                        ],
                        max_length=30,
                    ),
                ),
                ("subject", models.CharField(help_text="What it is about, such as rule/7.", max_length=100)),
                (
                    "message",
                    models.TextField(help_text="Never conversation text, which erasure would not find here."),
                ),
                (
                    "row_search",
                    models.JSONField(
                        blank=True, default=dict, help_text="Finds the config's rows that show it."
                    ),
                ),
                ("opened_at", models.DateTimeField()),
                ("resolved_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                (
                    "rule",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="alerts",
                        to="autopop.datasetautopopulationrule",
                    ),
                ),
                (
                    "config",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="alerts",
                        to="autopop.evaluationconfig",
                    ),
                ),
                (
                    "evaluator",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="autopop.evaluator",
                    ),
                ),
                (
                    "provider",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="alerts",
                        to="autopop.provider",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="alerts",
                        to="autopop.source",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="alerts", to="autopop.team"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("resolved_at__isnull", True)),
                        fields=("team", "kind", "subject"),
                        name="alert_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ApiKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                (
                    "scope",
                    models.CharField(
                        choices=[
                            ("ingest", "Ingest: sends conversations and feedback, and reads nothing"),
                            ("read", "Read: reads and exports, and changes nothing"),
                            ("full", "Full: does all that the API can"),
                        ],
                        default="full",
                        max_length=10,
                    ),
                ),
                (
                    "form_token",
                    models.UUIDField(
                        blank=True,
                        editable=False,
                        help_text="So that one form makes one key.",
                        null=True,
                        unique=True,
                    ),
                ),
                ("prefix", models.CharField(editable=False, max_length=12)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                (
                    "created_by",
                    models.TextField(blank=True, editable=False, help_text="Empty for the command line."),
                ),
                (
                    "last_used_at",
                    models.DateTimeField(blank=True, editable=False, help_text="To the minute.", null=True),
                ),
                ("revoked_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="api_keys",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "verbose_name": "API key",
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "actor_kind",
                    models.CharField(
                        choices=[("user", "A person"), ("key", "An API key"), ("system", "The system")],
                        max_length=10,
                    ),
                ),
                ("actor", models.TextField(blank=True)),
                (
                    "kind",
                    models.CharField(help_text="Of the subject: the action up to its dot.", max_length=40),
                ),
                ("action", models.CharField(max_length=80)),
                ("subject", models.TextField()),
                ("before", autopop.models.base.ExactJSONField(blank=True, default=dict)),
                ("after", autopop.models.base.ExactJSONField(blank=True, default=dict)),
                (
                    "team",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        help_text="Empty for a change to the whole installation.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="audit_entries",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "audit entries",
                "indexes": [
                    models.Index(fields=["team", "id"], name="audit_by_team"),
                    models.Index(fields=["team", "kind", "id"], name="audit_by_kind"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Backfill",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("read", models.BigIntegerField(default=0, help_text="Sessions.")),
                (
                    "matched",
                    models.BigIntegerField(default=0, help_text="Sessions or, in message mode, turns."),
                ),
                ("added", models.BigIntegerField(default=0)),
                (
                    "refreshed",
                    models.BigIntegerField(
                        default=0, help_text="Rows that got a new version, or were retired."
                    ),
                ),
                ("duplicates", models.BigIntegerField(default=0)),
                ("skipped", models.BigIntegerField(default=0, help_text="Those that could not be read.")),
                ("error", models.TextField(blank=True)),
                ("since", models.DateTimeField(blank=True, null=True)),
                ("until", models.DateTimeField(blank=True, null=True)),
                (
                    "session_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), blank=True, null=True, size=None
                    ),
                ),
                ("filter", models.TextField(blank=True)),
                (
                    "filter_mode",
                    models.CharField(
                        choices=[
                            ("message", "A row for each turn"),
                            ("session", "A row for each conversation"),
                        ],
                        default="session",
                        max_length=10,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="running",
                        max_length=10,
                    ),
                ),
                ("total", models.BigIntegerField(default=0, help_text="Sessions to read.")),
                ("cursor_time", models.DateTimeField(blank=True, null=True)),
                ("cursor_session", models.BigIntegerField(default=0)),
                (
                    "waiting_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        blank=True,
                        default=list,
                        help_text="Sessions that were not yet quiet.",
                        size=None,
                    ),
                ),
                (
                    "attempts",
                    models.IntegerField(default=0, editable=False, help_text="Begun since one last ended."),
                ),
                ("created_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                (
                    "started_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="backfills",
                        to="autopop.dataset",
                    ),
                ),
                (
                    "rule",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="backfills",
                        to="autopop.datasetautopopulationrule",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="backfills",
                        to="autopop.source",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Backlog",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "first_seen",
                    models.JSONField(default=dict, help_text="In Unix time, by each piece and its position."),
                ),
                (
                    "team",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="backlog", to="autopop.team"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Channel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9][A-Za-z0-9_-]*\\Z",
                                "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
                            )
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                (
                    "type",
                    models.CharField(
                        choices=[("slack", "Slack"), ("webhook", "Signed webhook"), ("email", "E-mail")],
                        max_length=10,
                    ),
                ),
                (
                    "kinds",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(
                            choices=[
                                ("rule_disabled", "Rule disabled"),
                                ("config_failing", "Runs failing"),
                                ("provider_down", "Provider down"),
                                ("budget_spent", "Budget spent"),
                                ("source_silent", "Source silent"),
                                ("work_overdue", "Work overdue"),
                                ("score_drop", "Score drop"),
                            ],
                            max_length=30,
                        ),
                        blank=True,
                        default=autopop.models.channels.every_kind,
                        size=None,
                    ),
                ),
                (
                    "recipients",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.EmailField(max_length=254), blank=True, default=list, size=None
                    ),
                ),
                (
                    "host",
                    models.TextField(
                        blank=True, editable=False, help_text="All that is shown of the address."
                    ),
                ),
                ("encrypted_url", models.TextField(blank=True, editable=False)),
                ("encrypted_secret", models.TextField(blank=True, editable=False)),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="channels",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("team", "name"), name="channel_name")],
            },
        ),
        migrations.CreateModel(
            name="ConfigEvaluator",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("column_mapping", autopop.models.base.ExactJSONField()),
                (
                    "tag_rules",
                    autopop.models.base.ExactJSONField(
                        blank=True, default=list, help_text="Which results tag the row's session."
                    ),
                ),
                (
                    "config",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evaluators",
                        to="autopop.evaluationconfig",
                    ),
                ),
                (
                    "evaluator",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="uses",
                        to="autopop.evaluator",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "constraints": [
                    models.UniqueConstraint(fields=("config", "evaluator"), name="config_evaluator")
                ],
            },
        ),
        migrations.CreateModel(
            name="Coverage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "evaluator_ids",
                    django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None),
                ),
                ("row_count", models.BigIntegerField()),
                (
                    "config",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="coverage",
                        to="autopop.evaluationconfig",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "coverage",
                "constraints": [
                    models.UniqueConstraint(fields=("config", "evaluator_ids"), name="coverage_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="DatasetIngestionEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField()),
                (
                    "rule",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="entries",
                        to="autopop.datasetautopopulationrule",
                    ),
                ),
                (
                    "source_message",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.message",
                    ),
                ),
                (
                    "row",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="entries",
                        to="autopop.row",
                    ),
                ),
                (
                    "source_session",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.session",
                    ),
                ),
            ],
            options={
                "verbose_name": "ingestion entry",
                "verbose_name_plural": "ingestion entries",
                "indexes": [models.Index(fields=["row"], name="entry_by_row")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("source_message__isnull", False)),
                        fields=("rule", "source_message"),
                        name="entry_message_once",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("source_message__isnull", True)),
                        fields=("rule", "source_session"),
                        name="entry_session_once",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "event",
                    models.CharField(
                        choices=[
                            ("alert.opened", "Opened"),
                            ("alert.resolved", "Resolved"),
                            ("test", "Test"),
                        ],
                        max_length=20,
                    ),
                ),
                ("message_id", models.UUIDField(default=uuid.uuid4, help_text="The same at each attempt.")),
                (
                    "status",
                    models.CharField(
                        choices=[("pending", "Pending"), ("sent", "Sent"), ("failed", "Failed")],
                        default="pending",
                        max_length=10,
                    ),
                ),
                ("attempts", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True, help_text="Of the last attempt.")),
                ("created_at", models.DateTimeField(db_index=True)),
                (
                    "due_at",
                    models.DateTimeField(help_text="Of the next attempt, or the end of this one's lease."),
                ),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                (
                    "alert",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="autopop.alert",
                    ),
                ),
                (
                    "channel",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="autopop.channel",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "indexes": [
                    models.Index(fields=["channel", "id"], name="delivery_by_channel"),
                    models.Index(
                        condition=models.Q(("status", "pending")), fields=["due_at"], name="delivery_pending"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="FirstAdmin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Flag",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        help_text="The human/computer readable name.",
                        max_length=100,
                        unique=True,
                        verbose_name="Name",
                    ),
                ),
                (
                    "everyone",
                    models.BooleanField(
                        blank=True,
                        help_text="Flip this flag on (Yes) or off (No) for everyone, overriding all other settings. Leave as Unknown to use normally.",
                        null=True,
                        verbose_name="Everyone",
                    ),
                ),
                (
                    "percent",
                    models.DecimalField(
                        blank=True,
                        decimal_places=1,
                        help_text="A number between 0.0 and 99.9 to indicate a percentage of users for whom this flag will be active.",
                        max_digits=3,
                        null=True,
                        verbose_name="Percent",
                    ),
                ),
                (
                    "testing",
                    models.BooleanField(
                        default=False,
                        help_text="Allow this flag to be set for a session for user testing",
                        verbose_name="Testing",
                    ),
                ),
                (
                    "superusers",
                    models.BooleanField(
                        default=True,
                        help_text="Flag always active for superusers?",
                        verbose_name="Superusers",
                    ),
                ),
                (
                    "staff",
                    models.BooleanField(
                        default=False, help_text="Flag always active for staff?", verbose_name="Staff"
                    ),
                ),
                (
                    "authenticated",
                    models.BooleanField(
                        default=False,
                        help_text="Flag always active for authenticated users?",
                        verbose_name="Authenticated",
                    ),
                ),
                (
                    "languages",
                    models.TextField(
                        blank=True,
                        default="",
                        help_text="Activate this flag for users with one of these languages (comma-separated list)",
                        verbose_name="Languages",
                    ),
                ),
                (
                    "rollout",
                    models.BooleanField(
                        default=False, help_text="Activate roll-out mode?", verbose_name="Rollout"
                    ),
                ),
                (
                    "note",
                    models.TextField(
                        blank=True, help_text="Note where this Flag is used.", verbose_name="Note"
                    ),
                ),
                (
                    "created",
                    models.DateTimeField(
                        db_index=True,
                        default=django.utils.timezone.now,
                        help_text="Date when this Flag was created.",
                        verbose_name="Created",
                    ),
                ),
                (
                    "modified",
                    models.DateTimeField(
                        default=django.utils.timezone.now,
                        help_text="Date when this Flag was last modified.",
                        verbose_name="Modified",
                    ),
                ),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Activate this flag for these user groups.",
                        to="auth.group",
                        verbose_name="Groups",
                    ),
                ),
                (
                    "users",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Activate this flag for these users.",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="Users",
                    ),
                ),
                ("teams", models.ManyToManyField(blank=True, related_name="flags", to="autopop.team")),
            ],
            options={
                "verbose_name": "Flag",
                "verbose_name_plural": "Flags",
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("machine", models.CharField(max_length=255)),
                ("cluster", models.CharField(max_length=20)),
                ("pid", models.IntegerField()),
                ("workers", models.IntegerField()),
                ("busy", models.IntegerField()),
                ("seen_at", models.DateTimeField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("machine", "cluster", "pid"), name="heartbeat_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Hold",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("slots", models.IntegerField(default=0)),
                ("reserved", models.IntegerField(default=0, help_text="Calls of the day's budget.")),
                (
                    "digests",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(),
                        default=list,
                        help_text="The inputs that it is paying for.",
                        size=None,
                    ),
                ),
                ("until", models.DateTimeField()),
                (
                    "config",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.evaluationconfig",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="holds", to="autopop.team"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="HourlyCount",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "metric",
                    models.CharField(
                        choices=[
                            ("sessions", "Sessions"),
                            ("messages", "Messages"),
                            ("rows_added", "Rows Added"),
                            ("triggers", "Triggers"),
                            ("rows_evaluated", "Rows Evaluated"),
                            ("failed_ticks", "Failed Ticks"),
                            ("failed_results", "Failed Results"),
                            ("failed_calls", "Failed Calls"),
                            ("lost_leases", "Lost Leases"),
                            ("judge_calls", "Judge Calls"),
                            ("input_tokens", "Input Tokens"),
                            ("output_tokens", "Output Tokens"),
                        ],
                        max_length=20,
                    ),
                ),
                ("amount", models.BigIntegerField()),
                ("team_id", models.BigIntegerField()),
                ("hour", models.IntegerField(help_text="Since 1970, by the conversation's own time.")),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("team_id", "hour", "metric"), name="hourly_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Import",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("file_name", models.CharField(max_length=255)),
                ("size", models.BigIntegerField(default=0, help_text="In bytes, as stored.")),
                ("options", autopop.models.base.ExactJSONField(default=dict)),
                (
                    "layout",
                    autopop.models.base.ExactJSONField(
                        default=dict, help_text="The format, and where the header and the data are."
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("draft", "Not started"),
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="draft",
                        max_length=10,
                    ),
                ),
                ("read_bytes", models.BigIntegerField(default=0)),
                (
                    "next_line",
                    models.BigIntegerField(
                        default=1, help_text="The number of the file's line at that byte."
                    ),
                ),
                ("is_read", models.BooleanField(default=False)),
                ("lines_read", models.BigIntegerField(default=0)),
                ("lines_stored", models.BigIntegerField(default=0)),
                (
                    "cursor",
                    models.BigIntegerField(
                        default=0, help_text="The place of the last line that was stored."
                    ),
                ),
                ("busy_until", models.DateTimeField(blank=True, null=True)),
                ("attempts", models.IntegerField(default=0, help_text="Since it last made progress.")),
                (
                    "imported",
                    models.BigIntegerField(default=0, help_text="Rows added, or sessions added or changed."),
                ),
                ("duplicates", models.BigIntegerField(default=0, help_text="Those that were there already.")),
                (
                    "errors",
                    autopop.models.base.ExactJSONField(default=list, help_text="The first bad lines."),
                ),
                ("error_count", models.BigIntegerField(default=0)),
                ("error", models.TextField(blank=True, help_text="Why it failed.")),
                ("created_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                (
                    "dataset",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="imports",
                        to="autopop.dataset",
                    ),
                ),
                (
                    "started_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="imports",
                        to="autopop.source",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="imports", to="autopop.team"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("source", None), ("dataset", None), _connector="XOR"),
                        name="import_has_one_target",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ImportChunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.IntegerField()),
                ("data", models.BinaryField()),
                (
                    "file",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="chunks",
                        to="autopop.import",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("file", "number"), name="chunk_number")],
            },
        ),
        migrations.CreateModel(
            name="ImportLine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("place", models.BigIntegerField(help_text="Among the file's good lines.")),
                ("number", models.BigIntegerField(help_text="As an editor shows it.")),
                (
                    "group",
                    models.UUIDField(
                        help_text="A hash of the import and the line's id, or else its content."
                    ),
                ),
                ("rank", models.BigIntegerField(help_text="How many of its group came before it.")),
                ("is_part", models.BooleanField(help_text="The lines of its group make up one session.")),
                ("size", models.BigIntegerField()),
                ("data", models.BinaryField()),
                (
                    "file",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="lines",
                        to="autopop.import",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["file", "place"], name="line_by_place"),
                    models.Index(fields=["group", "rank"], name="line_by_group"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Increment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "metric",
                    models.CharField(
                        choices=[
                            ("sessions", "Sessions"),
                            ("messages", "Messages"),
                            ("rows_added", "Rows Added"),
                            ("triggers", "Triggers"),
                            ("rows_evaluated", "Rows Evaluated"),
                            ("failed_ticks", "Failed Ticks"),
                            ("failed_results", "Failed Results"),
                            ("failed_calls", "Failed Calls"),
                            ("lost_leases", "Lost Leases"),
                            ("judge_calls", "Judge Calls"),
                            ("input_tokens", "Input Tokens"),
                            ("output_tokens", "Output Tokens"),
                        ],
                        max_length=20,
                    ),
                ),
                ("amount", models.BigIntegerField()),
                ("team_id", models.BigIntegerField()),
                (
                    "hour",
                    models.IntegerField(blank=True, help_text="Since 1970, if a chart shows it.", null=True),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Invitation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "email",
                    models.EmailField(
                        blank=True,
                        help_text="Whom it is meant for. The link works for its holder.",
                        max_length=254,
                    ),
                ),
                (
                    "role",
                    models.CharField(
                        choices=[("viewer", "Viewer"), ("editor", "Editor"), ("admin", "Admin")],
                        default="editor",
                        max_length=10,
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("expires_at", models.DateTimeField()),
                (
                    "invited_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="invitations",
                        to="autopop.team",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="LabelImport",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                (
                    "reads_as",
                    models.CharField(
                        choices=[("passed", "Pass or fail"), ("score", "A score"), ("label", "A label")],
                        max_length=10,
                    ),
                ),
                ("column_mapping", autopop.models.base.ExactJSONField(blank=True)),
                ("slot", models.UUIDField(help_text="Of its reviews.")),
                ("cursor", models.BigIntegerField(default=0, help_text="Rows up to this id are read.")),
                ("total", models.BigIntegerField(default=0)),
                ("reviewed", models.BigIntegerField(default=0)),
                ("empty", models.BigIntegerField(default=0)),
                ("unreadable", models.BigIntegerField(default=0)),
                (
                    "unreadable_rows",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        blank=True,
                        default=list,
                        help_text="The first.",
                        size=None,
                    ),
                ),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                (
                    "dataset",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="label_imports",
                        to="autopop.dataset",
                    ),
                ),
                (
                    "evaluator",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="autopop.evaluator"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("dataset", "evaluator", "slot"), name="label_import_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "role",
                    models.CharField(
                        choices=[("viewer", "Viewer"), ("editor", "Editor"), ("admin", "Admin")],
                        default="editor",
                        max_length=10,
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("team", "user"), name="membership_once")],
            },
        ),
        migrations.CreateModel(
            name="Omission",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("turn", models.IntegerField(blank=True, null=True)),
                ("revision", models.BigIntegerField(help_text="The session's, when it was read.")),
                (
                    "since_revision",
                    models.BigIntegerField(default=0, help_text="Reading from here brings it in again."),
                ),
                (
                    "reason",
                    models.TextField(
                        blank=True, help_text="Why it could not be read, if it is no duplicate."
                    ),
                ),
                (
                    "rule",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="omissions",
                        to="autopop.datasetautopopulationrule",
                    ),
                ),
                (
                    "duplicate_of",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.row",
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="autopop.session",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Outage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("reason", models.TextField()),
                ("failures", models.IntegerField(default=0)),
                ("retry_at", models.DateTimeField()),
                (
                    "run",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="autopop.evaluationrun",
                    ),
                ),
                (
                    "version",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outage",
                        to="autopop.evaluatorversion",
                    ),
                ),
                (
                    "provider",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outages",
                        to="autopop.provider",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PendingSession",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("since_revision", models.BigIntegerField(help_text="Its changes after this are unread.")),
                ("due_at", models.DateTimeField()),
                (
                    "is_capped",
                    models.BooleanField(help_text="It waits for the daily cap, and not for quiet."),
                ),
                (
                    "rule",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="pending",
                        to="autopop.datasetautopopulationrule",
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="autopop.session",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["rule", "due_at"], name="pending_by_due")],
                "constraints": [models.UniqueConstraint(fields=("session", "rule"), name="pending_once")],
            },
        ),
        migrations.CreateModel(
            name="Purge",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.CharField(max_length=50)),
                ("lookups", autopop.models.base.ExactJSONField()),
            ],
        ),
        migrations.CreateModel(
            name="Replay",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[("answered", "Answered"), ("error", "Error"), ("skipped", "Skipped")],
                        default="answered",
                        max_length=10,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("output", models.TextField(blank=True)),
                ("tool_calls", autopop.models.base.ExactJSONField(blank=True, default=list)),
                ("context", autopop.models.base.ExactJSONField(blank=True, null=True)),
                ("latency_ms", models.FloatField(blank=True, null=True)),
                ("tokens", models.BigIntegerField(blank=True, null=True)),
                (
                    "size",
                    models.IntegerField(
                        default=0, help_text="About its length in bytes, which bounds batches."
                    ),
                ),
                (
                    "call",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.call",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="replays",
                        to="autopop.evaluationrun",
                    ),
                ),
                (
                    "row",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.row",
                    ),
                ),
                (
                    "row_version",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.rowversion",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("run", "row_version"), name="replay_once")],
            },
        ),
        migrations.CreateModel(
            name="Report",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.UUIDField(help_text="A hash of the function and its arguments.", unique=True)),
                ("function", models.CharField(max_length=200)),
                ("arguments", autopop.models.base.ExactJSONField()),
                ("figures", autopop.models.base.ExactJSONField(blank=True, null=True)),
                ("error", models.TextField(blank=True)),
                (
                    "wanted_stamp",
                    models.TextField(help_text="The state of the data when the report was last asked for."),
                ),
                (
                    "stamp",
                    models.TextField(blank=True, help_text="The figures are at least as new as this state."),
                ),
                ("made_at", models.DateTimeField(blank=True, null=True)),
                ("not_before", models.DateTimeField(help_text="When a worker may next start on it.")),
                (
                    "dataset",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="reports",
                        to="autopop.dataset",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "origin",
                    models.CharField(
                        choices=[("page", "Review page"), ("api", "API"), ("column", "Label column")],
                        max_length=10,
                    ),
                ),
                ("reviewer", models.TextField(help_text="A user's name, a key's, or a label column's path.")),
                ("slot", models.UUIDField(help_text="A hash of the reviewer, mapping and replay.")),
                (
                    "column_mapping",
                    autopop.models.base.ExactJSONField(blank=True, help_text="Empty for the row as a whole."),
                ),
                ("passed", models.BooleanField(blank=True, null=True)),
                ("score", models.FloatField(blank=True, null=True)),
                ("label", models.TextField(blank=True)),
                ("note", models.TextField(blank=True)),
                ("created_at", models.DateTimeField()),
                (
                    "dataset",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="reviews",
                        to="autopop.dataset",
                    ),
                ),
                (
                    "evaluator",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.evaluator",
                    ),
                ),
                (
                    "replay",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.evaluationrun",
                    ),
                ),
                (
                    "row",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="reviews",
                        to="autopop.row",
                    ),
                ),
                (
                    "row_version",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.rowversion",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["dataset", "evaluator", "row"], name="review_by_dataset")],
                "constraints": [
                    models.UniqueConstraint(fields=("row", "evaluator", "slot"), name="review_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Rhythm",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "hours",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(),
                        default=list,
                        help_text="Since 1970, in order.",
                        size=None,
                    ),
                ),
                ("noted_hour", models.DateTimeField(blank=True, help_text="The last of them.", null=True)),
                (
                    "judged_hour",
                    models.IntegerField(default=0, help_text="When its silence was last judged."),
                ),
                (
                    "source",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rhythm",
                        to="autopop.source",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RuleActivity",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("read", models.BigIntegerField(default=0, help_text="Sessions.")),
                (
                    "matched",
                    models.BigIntegerField(default=0, help_text="Sessions or, in message mode, turns."),
                ),
                ("added", models.BigIntegerField(default=0)),
                (
                    "refreshed",
                    models.BigIntegerField(
                        default=0, help_text="Rows that got a new version, or were retired."
                    ),
                ),
                ("duplicates", models.BigIntegerField(default=0)),
                ("skipped", models.BigIntegerField(default=0, help_text="Those that could not be read.")),
                ("error", models.TextField(blank=True)),
                (
                    "status",
                    models.CharField(
                        choices=[("success", "Success"), ("no_op", "Nothing new"), ("error", "Error")],
                        max_length=10,
                    ),
                ),
                ("is_backfill", models.BooleanField(default=False)),
                ("ticks", models.BigIntegerField(default=0)),
                ("duration_ms", models.FloatField(default=0, help_text="Of all its ticks.")),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True)),
                (
                    "rule",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="history",
                        to="autopop.datasetautopopulationrule",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "rule activities",
                "indexes": [models.Index(fields=["rule", "id"], name="activity_by_rule")],
            },
        ),
        migrations.CreateModel(
            name="RunAllowance",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("full_at", models.DateTimeField()),
                (
                    "team",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="run_allowance",
                        to="autopop.team",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RunJob",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "lane",
                    models.CharField(
                        choices=[("quick", "quick"), ("heavy", "heavy"), ("remote", "remote")], max_length=10
                    ),
                ),
                (
                    "is_replay",
                    models.BooleanField(
                        default=False, help_text="It asks the candidate, and has no evaluator."
                    ),
                ),
                (
                    "cursor",
                    models.BigIntegerField(default=0, help_text="Row versions up to this id are done."),
                ),
                ("lease", models.UUIDField(blank=True, null=True)),
                ("busy_until", models.DateTimeField(blank=True, help_text="When the lease ends.", null=True)),
                (
                    "attempts",
                    models.IntegerField(default=0, help_text="Leases taken since it last made progress."),
                ),
                (
                    "waits_for",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("slots", "Waiting for a turn"),
                            ("provider", "Waiting for the provider"),
                            ("budget", "Budget spent"),
                            ("answers", "Waiting for another run"),
                        ],
                        max_length=10,
                    ),
                ),
                ("wait_reason", models.TextField(blank=True)),
                ("waits_until", models.DateTimeField(blank=True, null=True)),
                (
                    "awaited",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(),
                        default=list,
                        help_text="Inputs that others were paying for.",
                        size=None,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="jobs",
                        to="autopop.evaluationrun",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RunEvaluator",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scored", models.BigIntegerField(default=0)),
                ("passed", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                ("errors", models.BigIntegerField(default=0)),
                ("skipped", models.BigIntegerField(default=0)),
                ("score_count", models.BigIntegerField(default=0)),
                ("score_sum", models.FloatField(default=0)),
                ("column_mapping", autopop.models.base.ExactJSONField()),
                ("tag_rules", autopop.models.base.ExactJSONField(blank=True, default=list)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evaluators",
                        to="autopop.evaluationrun",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="autopop.evaluatorversion",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="evaluators",
                        to="autopop.runjob",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="ScopedRow",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "evaluator_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        help_text="Those that are to score it.",
                        size=None,
                    ),
                ),
                (
                    "row_version",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="autopop.rowversion",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="scope",
                        to="autopop.evaluationrun",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("run", "row_version"), name="scoped_once")],
            },
        ),
        migrations.CreateModel(
            name="ScoreWatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("baseline", "A fall that chance cannot explain"),
                            ("threshold", "Below a fixed threshold"),
                            ("off", "Off"),
                        ],
                        default="baseline",
                        max_length=10,
                    ),
                ),
                ("threshold", models.FloatField(blank=True, null=True)),
                (
                    "min_rows",
                    models.PositiveIntegerField(
                        default=30,
                        validators=[
                            django.core.validators.MinValueValidator(10),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "seen_run",
                    models.BigIntegerField(
                        default=0, help_text="The newest run, if all had ended at the last look."
                    ),
                ),
                (
                    "basis",
                    models.JSONField(
                        blank=True, default=dict, help_text="The version and mapping that score rows."
                    ),
                ),
                (
                    "basis_since",
                    models.DateTimeField(blank=True, help_text="Earlier rows had another.", null=True),
                ),
                (
                    "baseline",
                    models.FloatField(blank=True, help_text="What the latest fall was from.", null=True),
                ),
                (
                    "fell_at",
                    models.DateTimeField(
                        blank=True, help_text="The time of that fall's first row.", null=True
                    ),
                ),
                (
                    "low_at",
                    models.DateTimeField(
                        blank=True, help_text="The last look before it was over.", null=True
                    ),
                ),
                (
                    "config",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="watches",
                        to="autopop.evaluationconfig",
                    ),
                ),
                (
                    "evaluator",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="autopop.evaluator"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "score watches",
                "constraints": [models.UniqueConstraint(fields=("config", "evaluator"), name="watch_once")],
            },
        ),
        migrations.CreateModel(
            name="SourceNote",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("convention", "Convention"), ("problem", "Problem")], max_length=10
                    ),
                ),
                ("text", models.CharField(max_length=500)),
                ("count", models.BigIntegerField()),
                ("last_seen_at", models.DateTimeField()),
                (
                    "source",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="autopop.source",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("source", "kind", "text"), name="note_once")],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scored", models.BigIntegerField(default=0)),
                ("passed", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                ("errors", models.BigIntegerField(default=0)),
                ("skipped", models.BigIntegerField(default=0)),
                ("score_count", models.BigIntegerField(default=0)),
                ("score_sum", models.FloatField(default=0)),
                ("hour", models.DateTimeField()),
                (
                    "config",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tallies",
                        to="autopop.evaluationconfig",
                    ),
                ),
                (
                    "evaluator",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="autopop.evaluator"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "tallies",
                "constraints": [
                    models.UniqueConstraint(fields=("config", "evaluator", "hour"), name="tally_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Tombstone",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.UUIDField(unique=True)),
                ("erased_at", models.DateTimeField()),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tombstones",
                        to="autopop.team",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Total",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "metric",
                    models.CharField(
                        choices=[
                            ("sessions", "Sessions"),
                            ("messages", "Messages"),
                            ("rows_added", "Rows Added"),
                            ("triggers", "Triggers"),
                            ("rows_evaluated", "Rows Evaluated"),
                            ("failed_ticks", "Failed Ticks"),
                            ("failed_results", "Failed Results"),
                            ("failed_calls", "Failed Calls"),
                            ("lost_leases", "Lost Leases"),
                            ("judge_calls", "Judge Calls"),
                            ("input_tokens", "Input Tokens"),
                            ("output_tokens", "Output Tokens"),
                        ],
                        max_length=20,
                    ),
                ),
                ("amount", models.BigIntegerField()),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("metric",), name="total_once")],
            },
        ),
        migrations.CreateModel(
            name="Trace",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("trace_id", models.UUIDField()),
                ("spans", autopop.models.base.ExactJSONField()),
                (
                    "summary",
                    autopop.models.base.ExactJSONField(
                        help_text="Its turns and labels, as last derived from its spans."
                    ),
                ),
                (
                    "texts",
                    autopop.models.base.ExactJSONField(
                        help_text="By digest, the texts that no message of its session holds."
                    ),
                ),
                ("received_at", models.DateTimeField()),
                (
                    "due_at",
                    models.DateTimeField(
                        blank=True, help_text="When it stops waiting for its root.", null=True
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="traces",
                        to="autopop.session",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="traces",
                        to="autopop.source",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("session__isnull", False)),
                        fields=["session"],
                        name="trace_by_session",
                    ),
                    models.Index(
                        condition=models.Q(("session__isnull", True)),
                        fields=["received_at"],
                        name="trace_unplaced",
                    ),
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["source", "due_at"],
                        name="trace_waiting",
                    ),
                ],
                "constraints": [models.UniqueConstraint(fields=("trace_id", "source"), name="trace_once")],
            },
        ),
        migrations.CreateModel(
            name="Usage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateTimeField()),
                ("calls", models.BigIntegerField(default=0)),
                ("tokens", models.BigIntegerField(default=0)),
                ("cost", models.FloatField(default=0)),
                (
                    "team",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="usage",
                        to="autopop.team",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "usage",
                "constraints": [models.UniqueConstraint(fields=("team", "day"), name="usage_once")],
            },
        ),
        migrations.CreateModel(
            name="Wakeup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task", models.CharField(max_length=100)),
                ("target", models.BigIntegerField(help_text="The id that the task is given, or 0 for none.")),
                ("cluster", models.CharField(max_length=20)),
                ("due_at", models.DateTimeField()),
            ],
            options={
                "indexes": [models.Index(fields=["cluster", "due_at"], name="wakeup_by_due")],
                "constraints": [models.UniqueConstraint(fields=("task", "target"), name="wakeup_once")],
            },
        ),
        migrations.AddField(
            model_name="evaluator",
            name="current",
            field=models.ForeignKey(
                blank=True,
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="autopop.evaluatorversion",
            ),
        ),
        migrations.AddField(
            model_name="row",
            name="version",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="autopop.rowversion",
            ),
        ),
        migrations.AddField(
            model_name="evaluationrun",
            name="scoped_rows",
            field=models.ManyToManyField(
                related_name="+", through="autopop.ScopedRow", to="autopop.rowversion"
            ),
        ),
    ]
