"""Every model and its choices, so that the rest of the code imports them from one place."""

from autopop.models.alerts import Alert, AlertKind, Backlog, MonitorMode, ScoreMonitor, TrafficBaseline
from autopop.models.audit import ActorKind, AuditEntry
from autopop.models.baselines import Baseline
from autopop.models.calls import Call, DailyUsage, Outage, Provider, ProviderApi, ProviderKind, Reservation
from autopop.models.channels import Channel, ChannelType, Delivery, DeliveryEvent, DeliveryStatus
from autopop.models.datasets import (
    Dataset,
    HistoryTurn,
    Mode,
    Row,
    RowOrigin,
    RowState,
    RowVector,
    RowVersion,
)
from autopop.models.evaluation import ConfigEvaluator, EvaluationConfig, Evaluator, EvaluatorVersion
from autopop.models.examples import HeldOutRow, JudgeDraft, JudgeExample
from autopop.models.imports import ConflictingLine, Import, ImportChunk, ImportLine, ImportStatus
from autopop.models.labels import ConfigLabelCount, HourlyLabelCount, RunLabelCount
from autopop.models.maintenance import MaskJob, Purge, SourceName, TeamSalt, Tombstone
from autopop.models.monitoring import (
    Heartbeat,
    HourlyCount,
    Metric,
    MetricAmount,
    MetricIncrement,
    MetricTotal,
)
from autopop.models.notes import FailureMode, Note
from autopop.models.queue import Wakeup
from autopop.models.replays import Ending, Replay, ReplayStatus
from autopop.models.reports import Report
from autopop.models.results import EvaluationResult, HourlyRollup, ResultStatus, ScoredRowCount
from autopop.models.reviews import DrawnFrom, LabelImport, Review, ReviewDraw, ReviewOrigin, VerdictType
from autopop.models.rules import (
    Backfill,
    BackfillStatus,
    DatasetAutoPopulationRule,
    DatasetIngestionEntry,
    FormerFilter,
    IngestionCounts,
    IngestionStatus,
    PendingSession,
    Rule,
    RuleActivity,
    SkippedItem,
    SkippedItemState,
)
from autopop.models.runs import (
    ACTIVE_STATUSES,
    AWAITING_CLIENT,
    COUNT_FIELDS,
    SUMMARISED,
    EvaluationRun,
    ResultCounts,
    RunEvaluator,
    RunJob,
    RunStatus,
    RunType,
    ScopedRow,
    TokenBucket,
    Trigger,
    WaitCause,
)
from autopop.models.samples import SampleJob
from autopop.models.snapshots import Snapshot
from autopop.models.teams import ApiKey, FirstAdmin, Flag, Invitation, KeyScope, Membership, Role, Team
from autopop.models.topics import SessionVector, Topic, TopicJob, TopicStatus
from autopop.models.traces import DiagnosticKind, SourceDiagnostic, Span, Trace
from autopop.models.traffic import Message, MessageRole, Session, Source, Text
