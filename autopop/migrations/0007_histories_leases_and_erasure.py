"""Adds whole histories, leases, the state of erasure and masking, and imports' outcomes."""

import uuid

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import autopop.models.base


class Migration(migrations.Migration):
    dependencies = [
        ("autopop", "0006_plain_names"),
    ]

    operations = [
        migrations.CreateModel(
            name="ConflictingLine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.BigIntegerField(help_text="Its line number in the file.")),
                ("is_deleted", models.BooleanField()),
                ("size", models.BigIntegerField()),
                (
                    "data",
                    models.BinaryField(
                        help_text="Only the cells that differ, masked as the dataset would mask them."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="FormerFilter",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("filter", models.TextField(blank=True)),
                ("sample_rate", models.FloatField()),
                (
                    "last_message_id",
                    models.BigIntegerField(help_text="The newest message at the time of the edit."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="HistoryTurn",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("messages", autopop.models.base.ExactJSONField()),
                (
                    "masks",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=20), blank=True, db_default=[], size=None
                    ),
                ),
                (
                    "total_size",
                    models.BigIntegerField(
                        help_text="An estimate of its whole chain's size in memory, in bytes."
                    ),
                ),
                ("session_pk", models.BigIntegerField()),
                (
                    "next_message_pk",
                    models.BigIntegerField(help_text="The id of the message that starts the next turn."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MaskJob",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "lease",
                    models.UUIDField(
                        editable=False, help_text="Identifies the attempt that has not ended.", null=True
                    ),
                ),
                ("leased_until", models.DateTimeField(editable=False, null=True)),
                (
                    "crashes",
                    models.IntegerField(
                        default=0, editable=False, help_text="Attempts in a row that never ended."
                    ),
                ),
                ("last_row", models.BigIntegerField(help_text="Later rows were masked as they came.")),
                ("row_cursor", models.BigIntegerField(default=0, help_text="Rows up to this id are done.")),
                (
                    "turn_cursor",
                    models.BigIntegerField(default=0, help_text="History turns up to this id are done."),
                ),
                ("total", models.BigIntegerField(help_text="Rows to read, deleted ones included.")),
                ("read", models.BigIntegerField(default=0)),
                (
                    "changed",
                    models.BigIntegerField(
                        default=0, help_text="Rows whose cells or key held something to mask."
                    ),
                ),
                (
                    "error",
                    models.TextField(blank=True, help_text="Why it failed. A failed job stays unfinished."),
                ),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="SourceName",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("source_pk", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="TeamSalt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "secret",
                    models.UUIDField(
                        default=uuid.uuid4, help_text="The key of the hashes that stand for masked keys."
                    ),
                ),
                (
                    "tombstone_scope",
                    models.BigIntegerField(
                        blank=True,
                        help_text="Version 0.1.0 hashed erased users with each source's id. This is the oldest of those.",
                        null=True,
                    ),
                ),
            ],
        ),
        migrations.AlterModelOptions(
            name="dailyusage",
            options={"verbose_name_plural": "daily usage"},
        ),
        migrations.AlterModelOptions(
            name="hourlyrollup",
            options={},
        ),
        migrations.AlterModelOptions(
            name="scoredrowcount",
            options={},
        ),
        migrations.AlterModelOptions(
            name="scoremonitor",
            options={},
        ),
        migrations.RemoveConstraint(
            model_name="hourlyrollup",
            name="tally_once",
        ),
        migrations.RemoveConstraint(
            model_name="sourcediagnostic",
            name="note_once",
        ),
        migrations.RemoveField(
            model_name="reservation",
            name="digests",
        ),
        migrations.RemoveField(
            model_name="runjob",
            name="awaited",
        ),
        migrations.AddField(
            model_name="alert",
            name="is_closed",
            field=models.BooleanField(
                db_default=False, default=False, help_text="It ended without recovery."
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="resolution",
            field=models.TextField(blank=True, db_default="", help_text="How or why it ended."),
        ),
        migrations.AddField(
            model_name="backfill",
            name="lease",
            field=models.UUIDField(
                editable=False, help_text="Identifies the attempt that has not ended.", null=True
            ),
        ),
        migrations.AddField(
            model_name="backfill",
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="backfill",
            name="sample_rate",
            field=models.FloatField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="configevaluator",
            name="unused_mapping",
            field=autopop.models.base.ExactJSONField(
                blank=True,
                default=dict,
                help_text="Paths of inputs that the evaluator had, in case they come back.",
            ),
        ),
        migrations.AddField(
            model_name="dataset",
            name="removed_columns",
            field=models.JSONField(
                blank=True,
                db_default=[],
                editable=False,
                help_text="The name, position and time of removal of each.",
            ),
        ),
        migrations.AddField(
            model_name="datasetautopopulationrule",
            name="lease",
            field=models.UUIDField(
                editable=False, help_text="Identifies the attempt that has not ended.", null=True
            ),
        ),
        migrations.AddField(
            model_name="datasetautopopulationrule",
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="datasetautopopulationrule",
            name="skip_ahead_revision",
            field=models.BigIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="delivery",
            name="crashes",
            field=models.IntegerField(
                default=0, editable=False, help_text="Attempts in a row that never ended."
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="lease",
            field=models.UUIDField(
                editable=False, help_text="Identifies the attempt that has not ended.", null=True
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="delivery",
            name="sent_to",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.EmailField(max_length=254),
                blank=True,
                default=list,
                help_text="The recipients that an e-mail has gone to.",
                size=None,
            ),
        ),
        migrations.AddField(
            model_name="evaluator",
            name="lower_is_better",
            field=models.BooleanField(
                blank=True, help_text="If unknown, it follows from what the evaluator measures.", null=True
            ),
        ),
        migrations.AddField(
            model_name="hourlyrollup",
            name="settings_digest",
            field=models.UUIDField(
                help_text="Identifies the evaluator version and mapping that made the results."
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="changed",
            field=models.BigIntegerField(
                db_default=0,
                default=0,
                help_text="Lines that were left out although they differ from their rows.",
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="deleted",
            field=models.BigIntegerField(
                db_default=0, default=0, help_text="Lines that were left out because their rows are deleted."
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="erased",
            field=models.BigIntegerField(
                db_default=0,
                default=0,
                help_text="Rows or sessions that were left out because they are erased.",
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="joined",
            field=models.BigIntegerField(
                db_default=0, default=0, help_text="Known sessions to which it gave new messages."
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="kept_apart",
            field=models.BigIntegerField(
                db_default=0,
                default=0,
                help_text="Sessions that got a new id, because another conversation has theirs.",
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="lease",
            field=models.UUIDField(
                editable=False, help_text="Identifies the attempt that has not ended.", null=True
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="restored",
            field=models.BigIntegerField(
                db_default=0, default=0, help_text="Deleted rows that it brought back."
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="updated",
            field=models.BigIntegerField(db_default=0, default=0, help_text="Rows that it gave other cells."),
        ),
        migrations.AddField(
            model_name="labelimport",
            name="crashes",
            field=models.IntegerField(
                default=0, editable=False, help_text="Attempts in a row that never ended."
            ),
        ),
        migrations.AddField(
            model_name="labelimport",
            name="error",
            field=models.TextField(blank=True, help_text="Why it failed."),
        ),
        migrations.AddField(
            model_name="labelimport",
            name="lease",
            field=models.UUIDField(
                editable=False, help_text="Identifies the attempt that has not ended.", null=True
            ),
        ),
        migrations.AddField(
            model_name="labelimport",
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="pendingsession",
            name="first_filter_id",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="provider",
            name="is_builtin",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.AddField(
            model_name="purge",
            name="crashes",
            field=models.IntegerField(
                default=0, editable=False, help_text="Attempts in a row that never ended."
            ),
        ),
        migrations.AddField(
            model_name="purge",
            name="lease",
            field=models.UUIDField(
                editable=False, help_text="Identifies the attempt that has not ended.", null=True
            ),
        ),
        migrations.AddField(
            model_name="purge",
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="report",
            name="crashes",
            field=models.IntegerField(
                default=0, editable=False, help_text="Attempts in a row that never ended."
            ),
        ),
        migrations.AddField(
            model_name="report",
            name="lease",
            field=models.UUIDField(
                editable=False, help_text="Identifies the attempt that has not ended.", null=True
            ),
        ),
        migrations.AddField(
            model_name="report",
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="row",
            name="feedback_keys",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.UUIDField(), blank=True, null=True, size=None
            ),
        ),
        migrations.AddField(
            model_name="rowversion",
            name="history_columns",
            field=autopop.models.base.ExactJSONField(
                blank=True,
                help_text="The columns that hold only the end of its history, and the paths that fill them.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="session",
            name="rule_tags",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="skippeditem",
            name="state",
            field=models.CharField(
                choices=[("standing", "Standing"), ("outdated", "Outdated"), ("reopened", "Reopened")],
                db_default="standing",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="alert",
            name="message",
            field=models.TextField(
                help_text="It never holds conversation text, since erasure does not look here."
            ),
        ),
        migrations.AlterField(
            model_name="alert",
            name="resolved_at",
            field=models.DateTimeField(blank=True, db_index=True, help_text="When it ended.", null=True),
        ),
        migrations.AlterField(
            model_name="alert",
            name="row_search",
            field=models.JSONField(blank=True, default=dict, help_text="The search for the affected rows."),
        ),
        migrations.AlterField(
            model_name="apikey",
            name="form_token",
            field=models.UUIDField(
                blank=True,
                editable=False,
                help_text="Keeps a resent form from making a second key.",
                null=True,
                unique=True,
            ),
        ),
        migrations.AlterField(
            model_name="auditentry",
            name="kind",
            field=models.CharField(help_text="The kind of subject, such as rule.", max_length=40),
        ),
        migrations.AlterField(
            model_name="backfill",
            name="crashes",
            field=models.IntegerField(
                default=0, editable=False, help_text="Attempts in a row that never ended."
            ),
        ),
        migrations.AlterField(
            model_name="backfill",
            name="read",
            field=models.BigIntegerField(default=0, help_text="Sessions that were read."),
        ),
        migrations.AlterField(
            model_name="backfill",
            name="skipped",
            field=models.BigIntegerField(default=0, help_text="Items that could not be read."),
        ),
        migrations.AlterField(
            model_name="backfill",
            name="waiting_ids",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), blank=True, default=list, size=None
            ),
        ),
        migrations.AlterField(
            model_name="backlog",
            name="first_seen",
            field=models.JSONField(
                default=dict, help_text="The Unix time when each position was first seen."
            ),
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
            model_name="dataset",
            name="last_number",
            field=models.BigIntegerField(
                default=0, editable=False, help_text="The number of its newest row version."
            ),
        ),
        migrations.AlterField(
            model_name="dataset",
            name="review_revision",
            field=models.BigIntegerField(
                db_default=0, editable=False, help_text="It goes up whenever one of its reviews changes."
            ),
        ),
        migrations.AlterField(
            model_name="datasetautopopulationrule",
            name="crashes",
            field=models.IntegerField(
                default=0, editable=False, help_text="Attempts in a row that never ended."
            ),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="due_at",
            field=models.DateTimeField(help_text="When the next attempt may start."),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="event",
            field=models.CharField(
                choices=[
                    ("alert.opened", "Opened"),
                    ("alert.resolved", "Resolved"),
                    ("alert.closed", "Closed"),
                    ("test", "Test"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="evaluationconfig",
            name="candidate",
            field=autopop.models.base.ExactJSONField(
                blank=True,
                editable=False,
                help_text="The model or bot that its runs replay rows against.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="evaluationconfig",
            name="cursor",
            field=models.BigIntegerField(
                default=0,
                editable=False,
                help_text="The number of the last row version that an automatic run took.",
            ),
        ),
        migrations.AlterField(
            model_name="evaluationresult",
            name="is_latest",
            field=models.BooleanField(
                help_text="It is the newest result on the row's present inputs. Only these are summarised."
            ),
        ),
        migrations.AlterField(
            model_name="evaluationrun",
            name="calls",
            field=models.BigIntegerField(default=0, help_text="Outside calls, not counting reused verdicts."),
        ),
        migrations.AlterField(
            model_name="evaluationrun",
            name="candidate",
            field=autopop.models.base.ExactJSONField(
                blank=True, help_text="The config's candidate when the run was queued.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="evaluationrun",
            name="is_fresh",
            field=models.BooleanField(default=False, help_text="It does not reuse earlier runs' verdicts."),
        ),
        migrations.AlterField(
            model_name="evaluationrun",
            name="replayed",
            field=models.BigIntegerField(default=0, help_text="How many rows the candidate has finished."),
        ),
        migrations.AlterField(
            model_name="evaluationrun",
            name="trigger",
            field=models.CharField(
                choices=[
                    ("auto", "New rows"),
                    ("manual", "By hand"),
                    ("api", "API"),
                    ("retry", "Retry"),
                    ("rescore", "Re-score"),
                ],
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="hourlycount",
            name="hour",
            field=models.IntegerField(help_text="Hours since 1970, by the conversation's own time."),
        ),
        migrations.AlterField(
            model_name="hourlyrollup",
            name="config",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="rollups",
                to="autopop.evaluationconfig",
            ),
        ),
        migrations.AlterField(
            model_name="import",
            name="crashes",
            field=models.IntegerField(
                default=0, editable=False, help_text="Attempts in a row that never ended."
            ),
        ),
        migrations.AlterField(
            model_name="import",
            name="duplicates",
            field=models.BigIntegerField(default=0, help_text="Rows or sessions that were there already."),
        ),
        migrations.AlterField(
            model_name="import",
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="import",
            name="next_line",
            field=models.BigIntegerField(default=1, help_text="The number of the next line to read."),
        ),
        migrations.AlterField(
            model_name="import",
            name="size",
            field=models.BigIntegerField(default=0, help_text="The stored file's size in bytes."),
        ),
        migrations.AlterField(
            model_name="importline",
            name="number",
            field=models.BigIntegerField(help_text="Its line number in the file."),
        ),
        migrations.AlterField(
            model_name="importline",
            name="place",
            field=models.BigIntegerField(help_text="Its position among the file's good lines."),
        ),
        migrations.AlterField(
            model_name="invitation",
            name="email",
            field=models.EmailField(
                blank=True,
                help_text="Whom it is meant for. The link works for anyone who has it.",
                max_length=254,
            ),
        ),
        migrations.AlterField(
            model_name="labelimport",
            name="slot",
            field=models.UUIDField(help_text="The slot of the reviews that it makes."),
        ),
        migrations.AlterField(
            model_name="labelimport",
            name="unreadable_rows",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(),
                blank=True,
                default=list,
                help_text="The first few of them.",
                size=None,
            ),
        ),
        migrations.AlterField(
            model_name="message",
            name="created_at",
            field=models.DateTimeField(help_text="The time by the sender's clock."),
        ),
        migrations.AlterField(
            model_name="message",
            name="digest",
            field=models.BigIntegerField(help_text="A hash of the role, content and tool calls."),
        ),
        migrations.AlterField(
            model_name="message",
            name="has_sent_time",
            field=models.BooleanField(db_default=False, help_text="Whether the sender gave its time."),
        ),
        migrations.AlterField(
            model_name="message",
            name="is_open",
            field=models.BooleanField(db_default=False, help_text="An agent is still working on its turn."),
        ),
        migrations.AlterField(
            model_name="message",
            name="trace_id",
            field=models.UUIDField(blank=True, help_text="The trace that it was derived from.", null=True),
        ),
        migrations.AlterField(
            model_name="message",
            name="turn",
            field=models.IntegerField(help_text="Counted from 1. Messages before the first question have 0."),
        ),
        migrations.AlterField(
            model_name="metricincrement",
            name="hour",
            field=models.IntegerField(
                blank=True, help_text="Hours since 1970, if a chart shows it.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="pendingsession",
            name="since_revision",
            field=models.BigIntegerField(help_text="Changes after this revision are unread."),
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
            model_name="reservation",
            name="team",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="reservations", to="autopop.team"
            ),
        ),
        migrations.AlterField(
            model_name="review",
            name="slot",
            field=models.UUIDField(
                help_text="A hash of the reviewer, mapping and replay. A row has one review for each."
            ),
        ),
        migrations.AlterField(
            model_name="row",
            name="edited",
            field=models.BooleanField(help_text="A person has edited it, so rules no longer refresh it."),
        ),
        migrations.AlterField(
            model_name="row",
            name="source_revision",
            field=models.BigIntegerField(help_text="The source revision that its cells were made from."),
        ),
        migrations.AlterField(
            model_name="rowversion",
            name="digest",
            field=models.UUIDField(help_text="A hash of the cells."),
        ),
        migrations.AlterField(
            model_name="rowversion",
            name="number",
            field=models.BigIntegerField(
                help_text="Versions are numbered across the dataset, in commit order."
            ),
        ),
        migrations.AlterField(
            model_name="rowversion",
            name="size",
            field=models.BigIntegerField(help_text="The size of the cells in bytes."),
        ),
        migrations.AlterField(
            model_name="ruleactivity",
            name="duration_ms",
            field=models.FloatField(default=0, help_text="The total of all its runs."),
        ),
        migrations.AlterField(
            model_name="ruleactivity",
            name="read",
            field=models.BigIntegerField(default=0, help_text="Sessions that were read."),
        ),
        migrations.AlterField(
            model_name="ruleactivity",
            name="skipped",
            field=models.BigIntegerField(default=0, help_text="Items that could not be read."),
        ),
        migrations.AlterField(
            model_name="runjob",
            name="crashes",
            field=models.IntegerField(
                default=0, editable=False, help_text="Attempts in a row that never ended."
            ),
        ),
        migrations.AlterField(
            model_name="runjob",
            name="lease",
            field=models.UUIDField(
                editable=False, help_text="Identifies the attempt that has not ended.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="runjob",
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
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
        migrations.AlterField(
            model_name="scopedrow",
            name="evaluator_ids",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(),
                help_text="The evaluators that are to score it.",
                size=None,
            ),
        ),
        migrations.AlterField(
            model_name="scoredrowcount",
            name="config",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="scored_row_counts",
                to="autopop.evaluationconfig",
            ),
        ),
        migrations.AlterField(
            model_name="scoremonitor",
            name="baseline",
            field=models.FloatField(
                blank=True, help_text="The level from which scores last dropped.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="scoremonitor",
            name="comparable_since",
            field=models.DateTimeField(
                blank=True, help_text="Earlier rows were scored with other settings.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="scoremonitor",
            name="config",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="monitors",
                to="autopop.evaluationconfig",
            ),
        ),
        migrations.AlterField(
            model_name="scoremonitor",
            name="drop_started_at",
            field=models.DateTimeField(blank=True, help_text="The time of that drop's first row.", null=True),
        ),
        migrations.AlterField(
            model_name="scoremonitor",
            name="last_checked_run",
            field=models.BigIntegerField(
                default=0, help_text="The newest run at the last check, or 0 if any run was still active."
            ),
        ),
        migrations.AlterField(
            model_name="scoremonitor",
            name="last_low_at",
            field=models.DateTimeField(
                blank=True, help_text="The last check that found low scores.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="scoremonitor",
            name="mode",
            field=models.CharField(
                choices=[
                    ("baseline", "A worsening that chance cannot explain"),
                    ("threshold", "Worse than a fixed threshold"),
                    ("off", "Off"),
                ],
                default="baseline",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="scoremonitor",
            name="scoring_settings",
            field=models.JSONField(
                blank=True,
                default=dict,
                help_text="The evaluator version, mapping and candidate at the last check.",
            ),
        ),
        migrations.AlterField(
            model_name="session",
            name="awaited_turns",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), blank=True, db_default=[], size=None
            ),
        ),
        migrations.AlterField(
            model_name="session",
            name="feedback",
            field=models.JSONField(
                blank=True, db_default=[], help_text="Thumbs, ratings and comments from end users."
            ),
        ),
        migrations.AlterField(
            model_name="session",
            name="former_users",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), blank=True, db_default=[], size=None
            ),
        ),
        migrations.AlterField(
            model_name="session",
            name="resends_history",
            field=models.BooleanField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="session",
            name="sent_properties",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), blank=True, db_default=[], size=None
            ),
        ),
        migrations.AlterField(
            model_name="session",
            name="trimmed_transcripts",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), blank=True, db_default=[], size=None
            ),
        ),
        migrations.AlterField(
            model_name="skippeditem",
            name="revision",
            field=models.BigIntegerField(help_text="The session's revision when it was read."),
        ),
        migrations.AlterField(
            model_name="skippeditem",
            name="rule",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="skipped_items",
                to="autopop.datasetautopopulationrule",
            ),
        ),
        migrations.AlterField(
            model_name="skippeditem",
            name="since_revision",
            field=models.BigIntegerField(default=0, help_text="Reading from this revision finds it again."),
        ),
        migrations.AlterField(
            model_name="sourcediagnostic",
            name="attribute_names",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                blank=True,
                db_default=[],
                help_text="From one recent span.",
                size=None,
            ),
        ),
        migrations.AlterField(
            model_name="sourcediagnostic",
            name="source",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="diagnostics",
                to="autopop.source",
            ),
        ),
        migrations.AlterField(
            model_name="team",
            name="daily_cost_budget",
            field=models.FloatField(
                blank=True,
                help_text="In the installation's currency.",
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
            ),
        ),
        migrations.AlterField(
            model_name="text",
            name="refs",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), blank=True, null=True, size=None
            ),
        ),
        migrations.AlterField(
            model_name="tokenbucket",
            name="team",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="token_bucket", to="autopop.team"
            ),
        ),
        migrations.AlterField(
            model_name="trace",
            name="position",
            field=models.IntegerField(db_default=0, help_text="The position of its first message."),
        ),
        migrations.AlterField(
            model_name="trace",
            name="received_at",
            field=models.DateTimeField(help_text="When its latest span arrived."),
        ),
        migrations.AlterField(
            model_name="trace",
            name="summary",
            field=models.BinaryField(help_text="A `StoredSummary` of its turns, in MessagePack.", null=True),
        ),
        migrations.AlterField(
            model_name="trace",
            name="turns_before",
            field=models.IntegerField(db_default=0, help_text="How many turns precede that message."),
        ),
        migrations.AlterField(
            model_name="trafficbaseline",
            name="checked_hour",
            field=models.IntegerField(default=0, help_text="The hour of the last check for silence."),
        ),
        migrations.AlterField(
            model_name="trafficbaseline",
            name="hours",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.IntegerField(),
                default=list,
                help_text="Hours since 1970, in order.",
                size=None,
            ),
        ),
        migrations.AlterField(
            model_name="trafficbaseline",
            name="last_hour",
            field=models.DateTimeField(
                blank=True, help_text="The start of the last of those hours.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="trafficbaseline",
            name="source",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="traffic_baseline",
                to="autopop.source",
            ),
        ),
        migrations.AddIndex(
            model_name="pendingsession",
            index=models.Index(
                condition=models.Q(("first_filter_id__isnull", False)),
                fields=["rule", "first_filter_id"],
                name="pending_kept",
            ),
        ),
        migrations.AddIndex(
            model_name="row",
            index=models.Index(
                condition=models.Q(("orphan_digests__isnull", False)), fields=["identity"], name="row_orphan"
            ),
        ),
        migrations.AddIndex(
            model_name="skippeditem",
            index=models.Index(
                condition=models.Q(("state", "outdated")), fields=["rule"], name="skipped_item_outdated"
            ),
        ),
        migrations.AddConstraint(
            model_name="hourlyrollup",
            constraint=models.UniqueConstraint(
                fields=("config", "evaluator", "hour", "settings_digest"), name="rollup_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="sourcediagnostic",
            constraint=models.UniqueConstraint(
                fields=("source", "kind", "text", "sender"), name="diagnostic_once"
            ),
        ),
        migrations.AddField(
            model_name="conflictingline",
            name="file",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="conflicting_lines",
                to="autopop.import",
            ),
        ),
        migrations.AddField(
            model_name="conflictingline",
            name="row",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="autopop.row",
            ),
        ),
        migrations.AddField(
            model_name="formerfilter",
            name="rule",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="former_filters",
                to="autopop.datasetautopopulationrule",
            ),
        ),
        migrations.AddField(
            model_name="formerfilter",
            name="source",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="autopop.source"
            ),
        ),
        migrations.AddField(
            model_name="historyturn",
            name="dataset",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="history_turns",
                to="autopop.dataset",
            ),
        ),
        migrations.AddField(
            model_name="historyturn",
            name="previous",
            field=models.ForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="autopop.historyturn",
            ),
        ),
        migrations.AddField(
            model_name="rowversion",
            name="history",
            field=models.ForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                help_text="The last turn of its whole history, if that is longer than its cells hold.",
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="autopop.historyturn",
            ),
        ),
        migrations.AddIndex(
            model_name="rowversion",
            index=models.Index(
                condition=models.Q(("history__isnull", False)), fields=["history"], name="version_by_history"
            ),
        ),
        migrations.AddField(
            model_name="maskjob",
            name="dataset",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="mask_job", to="autopop.dataset"
            ),
        ),
        migrations.AddField(
            model_name="sourcename",
            name="team",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="source_names",
                to="autopop.team",
            ),
        ),
        migrations.AddField(
            model_name="teamsalt",
            name="team",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="salt", to="autopop.team"
            ),
        ),
        migrations.AddIndex(
            model_name="conflictingline",
            index=models.Index(fields=["file", "is_deleted", "number"], name="conflicting_line_by_number"),
        ),
        migrations.AddIndex(
            model_name="conflictingline",
            index=models.Index(fields=["row"], name="conflicting_line_by_row"),
        ),
        migrations.AddIndex(
            model_name="historyturn",
            index=models.Index(
                fields=["dataset", "session_pk", "next_message_pk"], name="history_by_session"
            ),
        ),
        migrations.AddIndex(
            model_name="sourcename",
            index=models.Index(fields=["team", "name"], name="source_name_by_team"),
        ),
    ]
