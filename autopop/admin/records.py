"""Read-only admin pages for the records that autopop writes itself, since an edit could break them."""

from typing import Any

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest

from autopop import models
from autopop.admin.base import ReadOnlyAdmin, site
from autopop.models.traffic import message_content
from autopop.templatetags.ui import figure, percent

_COUNTS = ["scored", "passed", "failed", "errors", "skipped"]

# The columns of each list. A foreign key to a large table is shown as its id, which needs no join.
COLUMNS: dict[type[Model], list[str]] = {
    models.Row: ["dataset", "state", "origin", "rule", "session_id", "turn", "occurred_at"],
    models.RowVersion: ["dataset", "row_id", "number", "size", "created_at"],
    models.RowVector: ["dataset", "row_id", "passages"],
    models.Snapshot: ["dataset", "name", "row_count", "created_at"],
    models.HistoryTurn: ["dataset", "session_pk", "previous_id", "total_size"],
    models.FormerFilter: ["rule", "source", "filter", "sample_rate"],
    models.PendingSession: ["rule", "session_id", "due_at"],
    models.DatasetIngestionEntry: ["rule", "row_id", "source_session_id", "source_message_id", "created_at"],
    models.SkippedItem: [
        "dataset",
        "rule",
        "session_id",
        "turn",
        "duplicate_of_id",
        "similarity",
        "full_group",
        "reason",
    ],
    models.RuleActivity: ["rule", "status", "started_at", "read", "matched", "added", "error"],
    models.Backfill: ["dataset", "source", "rule", "status", "read", "total", "added", "created_at"],
    models.Import: ["team", "source", "dataset", "file_name", "status", "imported", "created_at"],
    models.ImportChunk: ["file_id", "number"],
    models.ImportLine: ["file_id", "number", "rank", "size"],
    models.ConflictingLine: ["file_id", "number", "row_id", "is_deleted"],
    models.AuditEntry: ["created_at", "team", "actor", "action", "subject"],
    models.Alert: ["team", "kind", "message", "opened_at", "resolved_at"],
    models.ScoreMonitor: ["config", "evaluator", "mode", "threshold", "min_rows"],
    models.TrafficBaseline: ["source", "last_hour"],
    models.Backlog: ["team"],
    models.Delivery: ["channel_id", "alert_id", "event", "status", "attempts", "created_at"],
    models.EvaluatorVersion: ["evaluator", "number", "kind", "created_at"],
    models.ConfigEvaluator: ["config", "evaluator", "pinned_version_id", "column_mapping"],
    models.ScopedRow: ["run_id", "row_version_id", "evaluator_ids"],
    models.Baseline: ["dataset", "name", "run_id", "updated_at"],
    models.RunJob: ["run_id", "cursor", "leased_until", "crashes"],
    models.RunEvaluator: ["run_id", "version_id", *_COUNTS],
    models.EvaluationResult: ["run_id", "row_id", "evaluator", "status", "passed", "score", "is_latest"],
    models.Replay: ["run_id", "row_id", "status", "latency_ms", "tokens"],
    models.HourlyRollup: ["config", "evaluator", "hour", *_COUNTS],
    models.ScoredRowCount: ["config", "evaluator_ids", "row_count"],
    models.RunLabelCount: ["run_id", "evaluator", "count"],
    models.ConfigLabelCount: ["config", "evaluator", "count"],
    models.HourlyLabelCount: ["config", "evaluator", "hour", "count"],
    models.Report: ["dataset", "source", "team", "function", "made_at", "error"],
    models.Review: ["row_id", "evaluator", "origin", "reviewer", "passed", "score", "created_at"],
    models.Note: ["team", "session_id", "position", "row_id", "author", "created_at"],
    models.FailureMode: ["team", "name", "created_at"],
    models.ReviewDraw: ["dataset", "version_id", "drawn_from", "row_count", "created_at"],
    models.LabelImport: ["dataset", "evaluator", "path", "reviewed", "unreadable", "finished_at"],
    models.JudgeExample: ["dataset", "row_id", "draft_id", "passed", "score"],
    models.JudgeDraft: ["config", "version_id", "created_at"],
    models.HeldOutRow: ["draft_id", "row_id", "has_error"],
    models.Call: ["run_id", "version_id", "input_tokens", "output_tokens", "cost", "attempts", "created_at"],
    models.Outage: ["provider", "version_id", "reason", "failures", "retry_at"],
    models.Reservation: ["team", "config_id", "slots", "until"],
    models.DailyUsage: ["team", "day", "calls", "tokens", "cost"],
    models.TokenBucket: ["team", "full_at"],
    models.Topic: ["source", "name", "parent_id", "merged_into_id", "is_retired"],
    models.SessionVector: ["session_id", "found_topic_id", "similarity"],
    models.TopicJob: ["source", "progress", "error", "grouped_at"],
    models.Trace: ["source", "trace_id", "session_id", "received_at", "due_at"],
    models.Span: ["source", "trace_id"],
    models.Text: ["source", "digest"],
    models.SourceDiagnostic: ["source", "kind", "text", "count", "last_seen_at"],
    models.Invitation: ["team", "email", "role", "invited_by", "expires_at"],
    models.TeamSalt: ["team"],
    models.Purge: ["model"],
    models.Tombstone: ["team", "erased_at"],
    models.SourceName: ["team", "name", "source_pk"],
    models.SampleJob: ["dataset", "to", "rows", "read", "total", "added", "finished_at"],
    models.MaskJob: ["dataset", "read", "total", "changed", "finished_at"],
    models.MetricIncrement: ["team_id", "metric", "hour", "amount"],
    models.HourlyCount: ["team_id", "metric", "hour", "amount"],
    models.MetricTotal: ["metric", "amount"],
    models.Heartbeat: ["machine", "cluster", "workers", "busy", "seen_at"],
    models.Wakeup: ["task", "target", "cluster", "team", "is_background", "due_at"],
}

for model, columns in COLUMNS.items():
    site.register(model, ReadOnlyAdmin, list_display=["id", *columns])
site.register(models.FirstAdmin, ReadOnlyAdmin)
site.register(models.Channel, ReadOnlyAdmin, list_display=["name", "team", "type", "host"])


@admin.register(models.EvaluationRun, site=site)
class RunAdmin(ReadOnlyAdmin):
    list_display = ["id", "team", "dataset", "config", "type", "status", "row_count", "scores", "created_at"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related("evaluators__version__evaluator")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["scores", *super().get_fields(request, obj)]

    def scores(self, run: models.EvaluationRun) -> str:
        return "; ".join(
            f"{each.version}: "
            + (f"mean {figure(each.mean)}" if each.pass_rate is None else f"{percent(each.pass_rate)} pass")
            for each in run.evaluators.all()
        )


@admin.register(models.Session, site=site)
class SessionAdmin(ReadOnlyAdmin):
    list_display = ["external_id", "source", "user", "tags", "message_count", "ended", "started_at"]
    search_fields = ["external_id"]
    search_help_text = "A session's whole id, as its app sent it."

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        if search_term:
            queryset = queryset.filter(external_id=search_term.strip())
        return queryset, False


@admin.register(models.Message, site=site)
class MessageAdmin(ReadOnlyAdmin):
    list_display = ["id", "session_id", "position", "role", "text", "model", "retired", "created_at"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        messages: QuerySet[Any] = super().get_queryset(request).annotate(opening=Left(message_content(), 80))
        return messages

    def text(self, message: Any) -> Any:
        return message.opening
