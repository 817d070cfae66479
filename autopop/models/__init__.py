from autopop.models.accounts import FirstAdmin, Invitation
from autopop.models.alerts import Alert, AlertKind, Backlog, Rhythm, ScoreWatch, WatchMode
from autopop.models.audit import ActorKind, AuditEntry
from autopop.models.calls import Call, Hold, Outage, Provider, ProviderKind, Usage
from autopop.models.channels import Channel, ChannelType, Delivery, DeliveryEvent, DeliveryStatus
from autopop.models.datasets import Dataset, Mode, Origin, Row, RowState, RowVersion
from autopop.models.evaluation import ConfigEvaluator, EvaluationConfig, Evaluator, EvaluatorVersion
from autopop.models.imports import Import, ImportChunk, ImportLine, ImportStatus
from autopop.models.ingestion import Backfill, BackfillStatus, Omission, Progress, RuleActivity
from autopop.models.monitoring import Amount, Heartbeat, HourlyCount, Increment, Metric, Total
from autopop.models.queue import Wakeup
from autopop.models.replays import Replay, ReplayStatus
from autopop.models.reports import Report
from autopop.models.results import Coverage, EvaluationResult, ResultStatus, Tally
from autopop.models.reviews import Aspect, LabelImport, Review, ReviewOrigin
from autopop.models.rules import (
    DatasetAutoPopulationRule,
    DatasetIngestionEntry,
    PendingSession,
    Rule,
    TickStatus,
)
from autopop.models.runs import (
    ACTIVE_STATUSES,
    COUNT_FIELDS,
    Counts,
    EvaluationRun,
    RunAllowance,
    RunEvaluator,
    RunJob,
    RunStatus,
    RunType,
    ScopedRow,
    Trigger,
    Wait,
)
from autopop.models.teams import ApiKey, Flag, KeyScope, Membership, Role, Team
from autopop.models.traces import NoteKind, SourceNote, Trace
from autopop.models.traffic import Message, Session, Source, Speaker
from autopop.models.upkeep import Purge, Tombstone

__all__ = [
    "ACTIVE_STATUSES",
    "COUNT_FIELDS",
    "ActorKind",
    "Alert",
    "AlertKind",
    "Amount",
    "ApiKey",
    "Aspect",
    "AuditEntry",
    "Backfill",
    "BackfillStatus",
    "Backlog",
    "Call",
    "Channel",
    "ChannelType",
    "ConfigEvaluator",
    "Counts",
    "Coverage",
    "Dataset",
    "DatasetAutoPopulationRule",
    "DatasetIngestionEntry",
    "Delivery",
    "DeliveryEvent",
    "DeliveryStatus",
    "EvaluationConfig",
    "EvaluationResult",
    "EvaluationRun",
    "Evaluator",
    "EvaluatorVersion",
    "FirstAdmin",
    "Flag",
    "Heartbeat",
    "Hold",
    "HourlyCount",
    "Import",
    "ImportChunk",
    "ImportLine",
    "ImportStatus",
    "Increment",
    "Invitation",
    "KeyScope",
    "LabelImport",
    "Membership",
    "Message",
    "Metric",
    "Mode",
    "NoteKind",
    "Omission",
    "Origin",
    "Outage",
    "PendingSession",
    "Progress",
    "Provider",
    "ProviderKind",
    "Purge",
    "Replay",
    "ReplayStatus",
    "Report",
    "ResultStatus",
    "Review",
    "ReviewOrigin",
    "Rhythm",
    "Role",
    "Row",
    "RowState",
    "RowVersion",
    "Rule",
    "RuleActivity",
    "RunAllowance",
    "RunEvaluator",
    "RunJob",
    "RunStatus",
    "RunType",
    "ScopedRow",
    "ScoreWatch",
    "Session",
    "Source",
    "SourceNote",
    "Speaker",
    "Tally",
    "Team",
    "TickStatus",
    "Tombstone",
    "Total",
    "Trace",
    "Trigger",
    "Usage",
    "Wait",
    "Wakeup",
    "WatchMode",
]
