from autopop.models.alerts import Alert, AlertKind
from autopop.models.datasets import Dataset, Mode, Origin, Row, RowState, RowVersion
from autopop.models.evaluation import ConfigEvaluator, EvaluationConfig, Evaluator, EvaluatorVersion
from autopop.models.ingestion import Backfill, BackfillStatus, Omission, Progress, RuleActivity
from autopop.models.queue import Wakeup
from autopop.models.results import Coverage, EvaluationResult, ResultStatus, Tally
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
    RunEvaluator,
    RunJob,
    RunStatus,
    RunType,
    ScopedRow,
    Trigger,
)
from autopop.models.teams import ApiKey, Flag, Membership, Role, Team
from autopop.models.traffic import Message, Session, Source, Speaker

__all__ = [
    "ACTIVE_STATUSES",
    "COUNT_FIELDS",
    "Alert",
    "AlertKind",
    "ApiKey",
    "Backfill",
    "BackfillStatus",
    "ConfigEvaluator",
    "Counts",
    "Coverage",
    "Dataset",
    "DatasetAutoPopulationRule",
    "DatasetIngestionEntry",
    "EvaluationConfig",
    "EvaluationResult",
    "EvaluationRun",
    "Evaluator",
    "EvaluatorVersion",
    "Flag",
    "Membership",
    "Message",
    "Mode",
    "Omission",
    "Origin",
    "PendingSession",
    "Progress",
    "ResultStatus",
    "Role",
    "Row",
    "RowState",
    "RowVersion",
    "Rule",
    "RuleActivity",
    "RunEvaluator",
    "RunJob",
    "RunStatus",
    "RunType",
    "ScopedRow",
    "Session",
    "Source",
    "Speaker",
    "Tally",
    "Team",
    "TickStatus",
    "Trigger",
    "Wakeup",
]
