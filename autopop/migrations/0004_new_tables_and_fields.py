"""Adds messages' usage, whole histories, leases, the state of erasure and masking, and imports' outcomes."""

import uuid
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import migrations, models
from django.db.models import CASCADE, DO_NOTHING, BigIntegerField, BooleanField, F, Index, Q, TextField
from django.db.models.functions import Lower, Now

from autopop.migrations._operations import Batch, SetFieldOption, add_fields, link, primary_key
from autopop.models.base import ExactJSONField, validate_name

OPTIONAL: dict[str, Any] = {"null": True, "blank": True}
IMPORT_COUNTS = ("changed", "deleted", "erased", "joined", "kept_apart", "restored", "skipped", "updated")
# The exact time of arrival was not kept. A message came no later than its session's last change.
FILL_IN_MESSAGES = """
DELETE FROM autopop_message WHERE NOT EXISTS (SELECT FROM autopop_session WHERE id = session_id);
UPDATE autopop_message SET source_id = session.source_id, received_at = session.messages_changed_at
FROM autopop_session AS session WHERE session.id = session_id
"""
FILL_IN_SKIPPED_ITEMS = """
UPDATE autopop_skippeditem SET dataset_id = rule.dataset_id
FROM autopop_datasetautopopulationrule AS rule WHERE rule.id = rule_id;
DELETE FROM autopop_skippeditem WHERE dataset_id IS NULL;
UPDATE autopop_dataset SET has_skipped_items = true
WHERE id IN (SELECT dataset_id FROM autopop_skippeditem WHERE duplicate_of_id IS NOT NULL);
SET CONSTRAINTS ALL IMMEDIATE
"""


def lease(*present: str) -> dict[str, Any]:
    """The fields of a lease, without those that the model has already."""
    fields: dict[str, Any] = {
        "lease": models.UUIDField(editable=False, null=True),
        "leased_until": models.DateTimeField(editable=False, null=True),
        "crashes": models.IntegerField(default=0, editable=False),
    }
    return {name: field for name, field in fields.items() if name not in present}


def count(**options: Any) -> Any:
    return BigIntegerField(db_default=0, default=0, **options)


def one() -> Any:
    return models.SmallIntegerField(db_default=1, default=1)


def digests() -> Any:
    return ArrayField(BigIntegerField(), db_default=[], blank=True)


def texts() -> Any:
    return ArrayField(TextField(), db_default=[], blank=True)


def table(model: str, /, *indexes: Index, **fields: Any) -> migrations.CreateModel:
    return migrations.CreateModel(model, [primary_key(), *fields.items()], {"indexes": list(indexes)})


def label_counts(model: str, index: Index, **fields: Any) -> migrations.CreateModel:
    evaluator = link("evaluator", DO_NOTHING)
    return table(model, index, label=TextField(), count=BigIntegerField(), evaluator=evaluator, **fields)


NEW_TABLES = [
    table(
        "Topic",
        name=models.CharField(max_length=100),
        is_named_by_person=BooleanField(default=False),
        is_named_by_provider=BooleanField(default=False),
        is_retired=BooleanField(default=False),
        created_at=models.DateTimeField(db_default=Now(), editable=False),
        centre=models.BinaryField(null=True),
        min_similarity=models.FloatField(default=1, editable=False),
        source=models.ForeignKey("autopop.source", CASCADE, related_name="topic_set"),
        parent=models.ForeignKey("autopop.topic", CASCADE, related_name="children", **OPTIONAL),
        merged_into=models.ForeignKey("autopop.topic", CASCADE, related_name="merged", **OPTIONAL),
    ),
    table(
        "SessionVector",
        Index(fields=["source", "session"], name="vector_by_source"),
        Index(
            fields=["found_topic", "-similarity"],
            condition=Q(found_topic__isnull=False),
            name="vector_by_topic",
        ),
        digest=BigIntegerField(),
        vector=models.BinaryField(null=True),
        similarity=models.FloatField(default=0),
        session=models.OneToOneField("autopop.session", CASCADE, related_name="vector", db_constraint=False),
        source=link("source", DO_NOTHING, "vectors"),
        found_topic=link("topic", DO_NOTHING, **OPTIONAL),
    ),
    table(
        "RowVector",
        Index(fields=["dataset"], name="vector_by_dataset"),
        method=models.UUIDField(),
        words=BigIntegerField(),
        shape=BigIntegerField(),
        passages=models.IntegerField(),
        vectors=models.BinaryField(),
        dataset=link("dataset", DO_NOTHING, "vectors"),
        row=link("row", DO_NOTHING),
    ),
    table(
        "TopicJob",
        **lease(),
        **{name: TextField(blank=True) for name in ("progress", "error", "model", "naming_error")},
        **{name: models.DateTimeField(**OPTIONAL) for name in ("retry_at", "first_grouped_at", "grouped_at")},
        **{
            name: BigIntegerField(default=0)
            for name in ("cursor_revision", "cursor_session", "grouped_count", "changed_count")
        },
        caught_up_revision=BigIntegerField(default=-1),
        mean=models.BinaryField(null=True),
        is_grouping_due=BooleanField(default=True),
        naming_at=models.DateTimeField(**OPTIONAL),
        reassigned_to=BigIntegerField(**OPTIONAL),
        source=models.OneToOneField("autopop.source", CASCADE, related_name="topic_job"),
    ),
    label_counts(
        "ConfigLabelCount",
        Index(
            "config", "evaluator", "settings_digest", F("count") * -1, "label", name="config_label_by_count"
        ),
        settings_digest=models.UUIDField(),
        config=link("evaluationconfig", CASCADE, "label_counts", db_constraint=True),
    ),
    label_counts(
        "HourlyLabelCount",
        Index(fields=["config", "evaluator", "hour"], name="hourly_label_by_hour"),
        hour=models.DateTimeField(),
        config=link("evaluationconfig", CASCADE, "hourly_label_counts", db_constraint=True),
    ),
    label_counts(
        "RunLabelCount",
        Index("run", "evaluator", F("count") * -1, "label", name="run_label_by_count"),
        run=link("evaluationrun", CASCADE, "label_counts", db_constraint=True),
    ),
    table(
        "Baseline",
        name=models.CharField(max_length=100, validators=[validate_name]),
        created_at=models.DateTimeField(db_default=Now(), editable=False),
        updated_at=models.DateTimeField(),
        dataset=models.ForeignKey("autopop.dataset", CASCADE, related_name="baselines", db_index=False),
        run=models.ForeignKey("autopop.evaluationrun", CASCADE, related_name="baselines"),
    ),
    table(
        "ConflictingLine",
        Index(fields=["file", "is_deleted", "number"], name="conflicting_line_by_number"),
        Index(fields=["row"], name="conflicting_line_by_row"),
        number=BigIntegerField(),
        is_deleted=BooleanField(),
        size=BigIntegerField(),
        data=models.BinaryField(),
        file=link("import", CASCADE, "conflicting_lines"),
        row=link("row", DO_NOTHING),
    ),
    table(
        "FailureMode",
        name=models.CharField(max_length=100),
        description=TextField(blank=True),
        created_at=models.DateTimeField(db_default=Now(), editable=False),
        team=models.ForeignKey("autopop.team", CASCADE, related_name="failure_modes", db_index=False),
        judge_configs=models.ManyToManyField("autopop.evaluationconfig", related_name="+", blank=True),
    ),
    table(
        "Note",
        Index(fields=["team", "id"], name="note_by_team"),
        position=models.IntegerField(**OPTIONAL),
        turn=models.IntegerField(**OPTIONAL),
        author=TextField(blank=True),
        text=TextField(),
        created_at=models.DateTimeField(db_default=Now(), editable=False),
        team=models.ForeignKey("autopop.team", CASCADE, related_name="notes", db_index=False),
        source=models.ForeignKey("autopop.source", CASCADE, related_name="notes", **OPTIONAL),
        session=link("session", CASCADE, "notes", db_index=True, **OPTIONAL),
        dataset=models.ForeignKey("autopop.dataset", CASCADE, related_name="notes", **OPTIONAL),
        row=link("row", DO_NOTHING, "notes", db_index=True, **OPTIONAL),
        review=link("review", DO_NOTHING, db_index=True, **OPTIONAL),
        failure_modes=models.ManyToManyField("autopop.failuremode", related_name="notes", blank=True),
    ),
    table(
        "FormerFilter",
        filter=TextField(blank=True),
        sample_rate=models.FloatField(),
        last_message_id=BigIntegerField(),
        rule=models.ForeignKey("autopop.datasetautopopulationrule", CASCADE, related_name="former_filters"),
        source=models.ForeignKey("autopop.source", CASCADE, related_name="+"),
    ),
    table(
        "HistoryTurn",
        Index(fields=["dataset", "session_pk", "next_message_pk"], name="history_by_session"),
        messages=ExactJSONField(),
        masks=ArrayField(models.CharField(max_length=20), blank=True, db_default=[]),
        total_size=BigIntegerField(),
        session_pk=BigIntegerField(),
        next_message_pk=BigIntegerField(),
        dataset=link("dataset", DO_NOTHING, "history_turns"),
        previous=link("historyturn", DO_NOTHING, **OPTIONAL),
    ),
    table(
        "JudgeDraft",
        **lease(),
        column_mapping=ExactJSONField(),
        candidate=ExactJSONField(**OPTIONAL),
        example_ids=ArrayField(BigIntegerField()),
        duplicates=BigIntegerField(),
        created_at=models.DateTimeField(db_default=Now()),
        config=models.ForeignKey("autopop.evaluationconfig", CASCADE, related_name="drafts"),
        version=models.ForeignKey("autopop.evaluatorversion", CASCADE, related_name="+"),
    ),
    table(
        "HeldOutRow",
        tested=ExactJSONField(**OPTIONAL),
        outcomes=ExactJSONField(**OPTIONAL),
        has_error=BooleanField(default=False),
        draft=models.ForeignKey("autopop.judgedraft", CASCADE, related_name="rows"),
        row=link("row", DO_NOTHING, db_index=True),
    ),
    table(
        "JudgeExample",
        row_ids=ArrayField(BigIntegerField()),
        inputs=ExactJSONField(),
        passed=BooleanField(**OPTIONAL),
        score=models.FloatField(**OPTIONAL),
        label=TextField(blank=True),
        note=TextField(blank=True),
        is_withdrawn=BooleanField(default=False),
        dataset=models.ForeignKey("autopop.dataset", CASCADE, related_name="examples"),
        draft=models.ForeignKey("autopop.judgedraft", CASCADE, related_name="new_examples", **OPTIONAL),
        row=link("row", DO_NOTHING),
    ),
    table(
        "SampleJob",
        **lease(),
        **{name: TextField(blank=True) for name in ("search", "error")},
        columns=ArrayField(TextField()),
        rows=models.IntegerField(),
        **{name: BigIntegerField() for name in ("last_number", "total")},
        **{name: BigIntegerField(default=0) for name in ("read", "row_cursor")},
        chosen=ArrayField(BigIntegerField(), **OPTIONAL),
        **{name: models.IntegerField(default=0) for name in ("added", "left_out")},
        finished_at=models.DateTimeField(**OPTIONAL),
        to=models.OneToOneField("autopop.dataset", CASCADE, related_name="sample_job"),
        dataset=models.ForeignKey("autopop.dataset", models.SET_NULL, related_name="+", **OPTIONAL),
    ),
    table(
        "MaskJob",
        **lease(),
        last_row=BigIntegerField(),
        row_cursor=BigIntegerField(default=0),
        turn_cursor=BigIntegerField(default=0),
        total=BigIntegerField(),
        read=BigIntegerField(default=0),
        changed=BigIntegerField(default=0),
        error=TextField(blank=True),
        finished_at=models.DateTimeField(**OPTIONAL),
        dataset=models.OneToOneField("autopop.dataset", CASCADE, related_name="mask_job"),
    ),
    table(
        "ReviewDraw",
        column_mapping=ExactJSONField(blank=True),
        drawn_from=models.CharField(max_length=10),
        last_number=BigIntegerField(),
        row_count=BigIntegerField(),
        created_at=models.DateTimeField(),
        dataset=models.ForeignKey("autopop.dataset", CASCADE, related_name="draws"),
        version=models.ForeignKey("autopop.evaluatorversion", CASCADE, related_name="+"),
        run=models.ForeignKey("autopop.evaluationrun", CASCADE, related_name="+", **OPTIONAL),
        replay=models.ForeignKey("autopop.evaluationrun", CASCADE, related_name="+", **OPTIONAL),
    ),
    table(
        "Snapshot",
        name=models.CharField(max_length=100, validators=[validate_name]),
        created_at=models.DateTimeField(db_default=Now(), editable=False),
        last_number=BigIntegerField(editable=False),
        last_removal=BigIntegerField(editable=False),
        last_row=BigIntegerField(editable=False),
        columns=ArrayField(TextField(), blank=True, editable=False),
        row_count=BigIntegerField(editable=False),
        erased_count=BigIntegerField(default=0, editable=False),
        deleted_at=models.DateTimeField(editable=False, **OPTIONAL),
        dataset=models.ForeignKey("autopop.dataset", CASCADE, related_name="snapshots"),
    ),
    table(
        "SourceName",
        Index(fields=["team", "name"], name="source_name_by_team"),
        name=models.CharField(max_length=100),
        source_pk=BigIntegerField(),
        team=models.ForeignKey("autopop.team", CASCADE, related_name="source_names", db_index=False),
    ),
    table(
        "TeamSalt",
        secret=models.UUIDField(default=uuid.uuid4),
        tombstone_scope=BigIntegerField(**OPTIONAL),
        team=models.OneToOneField("autopop.team", CASCADE, related_name="salt"),
    ),
]
NEW_FIELDS = add_fields(
    alert={
        "cause": TextField(**OPTIONAL, db_default=""),
        "is_closed": BooleanField(db_default=False, default=False),
        "resolution": TextField(blank=True, db_default=""),
    },
    backfill={
        "sample_rate": models.FloatField(**OPTIONAL),
        "mapping": ExactJSONField(**OPTIONAL),
        "last_turn": models.IntegerField(**OPTIONAL),
        "similar": count(),
        "in_full_group": count(),
        **lease("crashes"),
    },
    call={"is_list_price": BooleanField(db_default=False, default=False)},
    configevaluator={
        "unused_mapping": ExactJSONField(blank=True, default=dict),
        "pinned_version": models.ForeignKey(
            "autopop.evaluatorversion", CASCADE, related_name="+", **OPTIONAL
        ),
    },
    dataset={
        "removed_columns": models.JSONField(blank=True, db_default=[], editable=False),
        "last_removal": count(editable=False),
        "has_skipped_items": BooleanField(db_default=False, default=False, editable=False),
    },
    datasetautopopulationrule={
        "skip_ahead_revision": count(editable=False),
        "skip_similar": ExactJSONField(**OPTIONAL),
        "max_per_group": ExactJSONField(**OPTIONAL),
        **lease("crashes"),
    },
    delivery={
        "sent_to": ArrayField(models.EmailField(), blank=True, default=list),
        **lease(),
    },
    evaluationresult={"trial": one()},
    evaluationrun={
        "snapshot": models.ForeignKey("autopop.snapshot", CASCADE, related_name="runs", **OPTIONAL),
        "name": models.CharField(max_length=200, blank=True, db_default="", default=""),
        "metadata": ExactJSONField(blank=True, default=dict),
        "is_experiment": BooleanField(db_default=False, default=False),
        "trials": one(),
        "answered_at": models.DateTimeField(**OPTIONAL),
    },
    evaluator={"lower_is_better": BooleanField(**OPTIONAL)},
    hourlyrollup={"settings_digest": models.UUIDField()},
    labelimport={
        "error": TextField(blank=True),
        "draw": models.ForeignKey("autopop.reviewdraw", models.SET_NULL, related_name="+", **OPTIONAL),
        **lease(),
    },
    message={
        "source": link("source", DO_NOTHING, "messages", null=True),
        "received_at": models.DateTimeField(null=True),
        "rule_tags": models.JSONField(**OPTIONAL),
        "input_tokens": BigIntegerField(**OPTIONAL),
        "output_tokens": BigIntegerField(**OPTIONAL),
        "cost": models.FloatField(**OPTIONAL),
        "has_sent_time": BooleanField(db_default=False),
        "is_open": BooleanField(db_default=False),
    },
    pendingsession={"first_filter_id": BigIntegerField(**OPTIONAL)},
    provider={
        "is_builtin": BooleanField(default=False, editable=False),
        "api": models.CharField("API", max_length=10, default="chat", db_default="chat"),
        "encrypted_headers": TextField(blank=True, editable=False, default="", db_default=""),
    },
    purge=lease(),
    replay={
        "trial": one(),
        "messages": ExactJSONField(**OPTIONAL),
        "ending": models.CharField(max_length=20, blank=True, default="", db_default=""),
    },
    report={
        "source": models.ForeignKey("autopop.source", CASCADE, related_name="reports", **OPTIONAL),
        "team": models.ForeignKey("autopop.team", CASCADE, related_name="reports", **OPTIONAL),
        **lease(),
    },
    review={
        "draw": link("reviewdraw", DO_NOTHING, **OPTIONAL),
        "earlier_draws": ArrayField(
            BigIntegerField(), db_default=[], blank=True, help_text="Those of the reviews that it replaced."
        ),
    },
    row={
        "redacted_at": models.DateTimeField(null=True),
        "copied_from": ArrayField(BigIntegerField(), **OPTIONAL),
        "former_session": TextField(db_default="", blank=True),
        "feedback_keys": ArrayField(models.UUIDField(), **OPTIONAL),
    },
    rowversion={
        "removal": BigIntegerField(**OPTIONAL),
        "edited": BooleanField(db_default=False),
        "history_columns": ExactJSONField(**OPTIONAL),
        "history": link("historyturn", DO_NOTHING, **OPTIONAL),
    },
    ruleactivity={"similar": count(), "in_full_group": count()},
    session={
        "resends_history": BooleanField(**OPTIONAL),
        "awaited_turns": digests(),
        "rule_tags": models.JSONField(**OPTIONAL),
        "topic": link("topic", DO_NOTHING, "sessions", **OPTIONAL),
    },
    source={
        "topics": BooleanField("find topics", default=False, db_default=False),
        "naming_provider": models.CharField(max_length=100, blank=True, default="", db_default=""),
        "naming_model": models.CharField(max_length=200, blank=True, default="", db_default=""),
    },
    skippeditem={
        "dataset": link("dataset", CASCADE, "skipped_items", null=True),
        "state": models.CharField(max_length=10, db_default="standing"),
        "similarity": models.FloatField(**OPTIONAL),
        "full_group": TextField(**OPTIONAL),
    },
    sourcediagnostic={
        "sender": models.CharField(max_length=200, db_default="", blank=True),
        "attribute_names": texts(),
    },
    **{"import": {name: count() for name in IMPORT_COUNTS} | lease("crashes", "leased_until")},
    wakeup={"team": BigIntegerField(db_default=0), "is_background": BooleanField(db_default=False)},
)
NEW_INDEXES = [
    (
        "session",
        Index(fields=["topic", "started_at"], condition=Q(topic__isnull=False), name="session_by_topic"),
    ),
    (
        "evaluationresult",
        Index(
            fields=["run", "evaluator", "label", "row_version"],
            condition=~Q(label=""),
            name="result_by_label",
        ),
    ),
    ("message", Index(fields=["session"], condition=Q(is_open=True, retired=False), name="message_open")),
    (
        "pendingsession",
        Index(
            fields=["rule", "first_filter_id"],
            condition=Q(first_filter_id__isnull=False),
            name="pending_kept",
        ),
    ),
    ("replay", Index(fields=["run", "id"], name="replay_by_arrival")),
    ("row", Index(fields=["identity"], condition=Q(orphan_digests__isnull=False), name="row_orphan")),
    ("row", GinIndex(fields=["copied_from"], condition=Q(copied_from__isnull=False), name="row_copy")),
    ("rowversion", Index(fields=["history"], condition=Q(history__isnull=False), name="version_by_history")),
    (
        "rowversion",
        Index(fields=["dataset", "removal"], condition=Q(removal__isnull=False), name="version_removed"),
    ),
    ("skippeditem", Index(fields=["rule"], condition=Q(state="outdated"), name="skipped_item_outdated")),
    ("skippeditem", Index(fields=["dataset", "rule"], name="skipped_item_by_dataset")),
]
NEW_CONSTRAINTS = {
    "baseline": models.UniqueConstraint(fields=("dataset", "name"), name="baseline_name"),
    "configlabelcount": models.UniqueConstraint(
        fields=("config", "evaluator", "settings_digest", "label"), name="config_label_once"
    ),
    "failuremode": models.UniqueConstraint(F("team"), Lower("name"), name="failure_mode_name"),
    "hourlylabelcount": models.UniqueConstraint(
        fields=("config", "evaluator", "label", "hour"), name="hourly_label_once"
    ),
    "rowvector": models.UniqueConstraint(fields=("row", "method"), name="row_vector_once"),
    "runlabelcount": models.UniqueConstraint(fields=("run", "evaluator", "label"), name="run_label_once"),
    "hourlyrollup": models.UniqueConstraint(
        fields=("config", "evaluator", "hour", "settings_digest"), name="rollup_once"
    ),
    "evaluationresult": models.UniqueConstraint(
        fields=("run", "row_version", "evaluator", "trial"), name="result_once"
    ),
    "replay": models.UniqueConstraint(fields=("run", "row_version", "trial"), name="replay_once"),
    "report": models.CheckConstraint(
        condition=Q(team=None) & (Q(dataset=None) ^ Q(source=None))
        | Q(team__isnull=False, dataset=None, source=None),
        name="report_of_one_thing",
    ),
    "snapshot": models.UniqueConstraint(
        fields=("dataset", "name"), condition=Q(deleted_at__isnull=True), name="snapshot_name"
    ),
    "sourcediagnostic": models.UniqueConstraint(
        fields=("source", "kind", "text", "sender"), name="diagnostic_once"
    ),
}
RELATED_NAMES = {
    "hourlyrollup": {"config": "rollups"},
    "reservation": {"team": "reservations"},
    "scoredrowcount": {"config": "scored_row_counts"},
    "scoremonitor": {"config": "monitors"},
    "sourcediagnostic": {"source": "diagnostics"},
    "tokenbucket": {"team": "token_bucket"},
    "trafficbaseline": {"source": "traffic_baseline"},
}
NOT_EDITABLE = {
    "import": {"crashes": False, "leased_until": False},
    "runjob": {"crashes": False, "lease": False, "leased_until": False},
}


class Migration(migrations.Migration):
    dependencies = [("autopop", "0003_plain_names")]

    operations = [
        Batch(
            migrations.RemoveConstraint("evaluationresult", "result_once"),
            migrations.RemoveConstraint("replay", "replay_once"),
            migrations.RemoveConstraint("hourlyrollup", "tally_once"),
            migrations.RemoveConstraint("sourcediagnostic", "note_once"),
            migrations.RemoveField("message", "derivation"),
            migrations.RemoveField("reservation", "digests"),
            migrations.RemoveField("runjob", "awaited"),
            *NEW_TABLES,
            *NEW_FIELDS,
        ),
        migrations.RunSQL([FILL_IN_MESSAGES, FILL_IN_SKIPPED_ITEMS]),
        Batch(
            migrations.AlterField("skippeditem", "dataset", link("dataset", CASCADE, "skipped_items")),
            migrations.AlterField(
                "skippeditem",
                "rule",
                link("datasetautopopulationrule", CASCADE, "skipped_items", db_index=True, **OPTIONAL),
            ),
            migrations.AlterField("message", "source", link("source", DO_NOTHING, "messages")),
            migrations.AlterField("message", "received_at", models.DateTimeField()),
            migrations.AlterField("message", "tags", texts()),
            migrations.AlterField("message", "tools", texts()),
            migrations.AlterField(
                "report",
                "dataset",
                models.ForeignKey("autopop.dataset", CASCADE, related_name="reports", **OPTIONAL),
            ),
            *(migrations.AlterField("session", name, texts()) for name in ("former_users", "tags")),
            *(
                migrations.AlterField("session", name, digests())
                for name in ("sent_properties", "trimmed_transcripts")
            ),
            *(migrations.AddIndex(model, index) for model, index in NEW_INDEXES),
            *(migrations.AddConstraint(model, constraint) for model, constraint in NEW_CONSTRAINTS.items()),
            migrations.AlterModelOptions("dailyusage", {"verbose_name_plural": "daily usage"}),
            *(
                migrations.AlterModelOptions(model, {})
                for model in ("hourlyrollup", "scoredrowcount", "scoremonitor")
            ),
            SetFieldOption("related_name", **RELATED_NAMES),
            SetFieldOption("editable", **NOT_EDITABLE),
            SetFieldOption("blank", **NOT_EDITABLE),
        ),
    ]
