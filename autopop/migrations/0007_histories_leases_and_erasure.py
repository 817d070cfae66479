"""Adds whole histories, leases, the state of erasure and masking, and imports' outcomes."""

import uuid

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models
from django.db.migrations.state import ProjectState

import autopop.models.base

HELP_TEXTS = {
    "alert": {
        "message": "It never holds conversation text, since erasure does not look here.",
        "resolved_at": "When it ended.",
        "row_search": "The search for the affected rows.",
    },
    "apikey": {"form_token": "Keeps a resent form from making a second key."},
    "auditentry": {"kind": "The kind of subject, such as rule."},
    "backfill": {
        "crashes": "Attempts in a row that never ended.",
        "read": "Sessions that were read.",
        "skipped": "Items that could not be read.",
        "waiting_ids": "",
    },
    "backlog": {"first_seen": "The Unix time when each position was first seen."},
    "call": {
        "cost": "Empty if the model has no price.",
        "digest": "A hash of the evaluator's version and its inputs.",
    },
    "dataset": {
        "last_number": "The number of its newest row version.",
        "review_revision": "It goes up whenever one of its reviews changes.",
    },
    "datasetautopopulationrule": {"crashes": "Attempts in a row that never ended."},
    "delivery": {"due_at": "When the next attempt may start."},
    "evaluationconfig": {
        "candidate": "The model or bot that its runs replay rows against.",
        "cursor": "The number of the last row version that an automatic run took.",
    },
    "evaluationresult": {
        "is_latest": "It is the newest result on the row's present inputs. Only these are summarised."
    },
    "evaluationrun": {
        "calls": "Outside calls, not counting reused verdicts.",
        "candidate": "The config's candidate when the run was queued.",
        "is_fresh": "It does not reuse earlier runs' verdicts.",
        "replayed": "How many rows the candidate has finished.",
    },
    "hourlycount": {"hour": "Hours since 1970, by the conversation's own time."},
    "import": {
        "duplicates": "Rows or sessions that were there already.",
        "next_line": "The number of the next line to read.",
        "size": "The stored file's size in bytes.",
    },
    "importline": {
        "number": "Its line number in the file.",
        "place": "Its position among the file's good lines.",
    },
    "invitation": {"email": "Whom it is meant for. The link works for anyone who has it."},
    "labelimport": {
        "slot": "The slot of the reviews that it makes.",
        "unreadable_rows": "The first few of them.",
    },
    "message": {
        "created_at": "The time by the sender's clock.",
        "digest": "A hash of the role, content and tool calls.",
        "has_sent_time": "Whether the sender gave its time.",
        "is_open": "An agent is still working on its turn.",
        "trace_id": "The trace that it was derived from.",
        "turn": "Counted from 1. Messages before the first question have 0.",
    },
    "metricincrement": {"hour": "Hours since 1970, if a chart shows it."},
    "pendingsession": {"since_revision": "Changes after this revision are unread."},
    "replay": {"size": "Its rough size in bytes, used to limit batches."},
    "reservation": {
        "reserved": "Calls set aside from the day's budget.",
        "slots": "How many calls the job may have in flight.",
    },
    "review": {"slot": "A hash of the reviewer, mapping and replay. A row has one review for each."},
    "row": {
        "edited": "A person has edited it, so rules no longer refresh it.",
        "source_revision": "The source revision that its cells were made from.",
    },
    "rowversion": {
        "digest": "A hash of the cells.",
        "number": "Versions are numbered across the dataset, in commit order.",
        "size": "The size of the cells in bytes.",
    },
    "ruleactivity": {
        "duration_ms": "The total of all its runs.",
        "read": "Sessions that were read.",
        "skipped": "Items that could not be read.",
    },
    "scopedrow": {"evaluator_ids": "The evaluators that are to score it."},
    "scoremonitor": {
        "baseline": "The level from which scores last dropped.",
        "comparable_since": "Earlier rows were scored with other settings.",
        "drop_started_at": "The time of that drop's first row.",
        "last_checked_run": "The newest run at the last check, or 0 if any run was still active.",
        "last_low_at": "The last check that found low scores.",
        "scoring_settings": "The evaluator version, mapping and candidate at the last check.",
    },
    "session": {
        "awaited_turns": "",
        "feedback": "Thumbs, ratings and comments from end users.",
        "former_users": "",
        "resends_history": "",
        "sent_properties": "",
        "trimmed_transcripts": "",
    },
    "skippeditem": {
        "revision": "The session's revision when it was read.",
        "since_revision": "Reading from this revision finds it again.",
    },
    "sourcediagnostic": {"attribute_names": "From one recent span."},
    "team": {"daily_cost_budget": "In the installation's currency."},
    "text": {"refs": ""},
    "trace": {
        "position": "The position of its first message.",
        "received_at": "When its latest span arrived.",
        "summary": "A `StoredSummary` of its turns, in MessagePack.",
        "turns_before": "How many turns precede that message.",
    },
    "trafficbaseline": {
        "checked_hour": "The hour of the last check for silence.",
        "hours": "Hours since 1970, in order.",
        "last_hour": "The start of the last of those hours.",
    },
}


class SetHelpTexts(migrations.SeparateDatabaseAndState):
    """Django tracks help texts, which are not in the database. This keeps them apart from real changes."""

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        for model, texts in HELP_TEXTS.items():
            fields = state.models[app_label, model].fields
            for name, text in texts.items():
                fields[name] = fields[name].clone()
                fields[name].help_text = text


class Migration(migrations.Migration):
    dependencies = [("autopop", "0006_plain_names")]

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
            name="skip_ahead_revision",
            field=models.BigIntegerField(db_default=0, default=0, editable=False),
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
            name="error",
            field=models.TextField(blank=True, help_text="Why it failed."),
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
            model_name="row",
            name="redacted_at",
            field=models.DateTimeField(help_text="When an erasure last took text out of it.", null=True),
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
            name="leased_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="reservation",
            name="team",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="reservations", to="autopop.team"
            ),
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
            model_name="tokenbucket",
            name="team",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="token_bucket", to="autopop.team"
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
        *(
            migrations.AddField(
                model,
                "lease",
                models.UUIDField(
                    editable=False, help_text="Identifies the attempt that has not ended.", null=True
                ),
            )
            for model in [
                "backfill",
                "datasetautopopulationrule",
                "delivery",
                "import",
                "labelimport",
                "purge",
                "report",
            ]
        ),
        *(
            migrations.AddField(model, "leased_until", models.DateTimeField(editable=False, null=True))
            for model in [
                "backfill",
                "datasetautopopulationrule",
                "delivery",
                "labelimport",
                "purge",
                "report",
            ]
        ),
        *(
            migrations.AddField(
                model,
                "crashes",
                models.IntegerField(
                    default=0, editable=False, help_text="Attempts in a row that never ended."
                ),
            )
            for model in ["delivery", "labelimport", "purge", "report"]
        ),
        SetHelpTexts(),
    ]
