"""Fields and behaviour that the models share."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Self, TypeVar
from uuid import UUID

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.db.backends.signals import connection_created
from django.db.models.functions import Now
from django.dispatch import receiver
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types import json

from autopop.db import bulk, prepared
from autopop.text import jsontext

json.set_json_dumps(jsontext.encode)
json.set_json_loads(jsontext.decode)

M = TypeVar("M", bound=models.Model)

# Options for foreign keys in tables that are written by the thousand. A constraint check on each record would
# halve the speed of a batch, and the writer's lock on the parent already keeps that from being deleted.
# Where such a key is DO_NOTHING, deleting the parent creates a `Purge`, and a worker deletes the children.
UNCHECKED: dict[str, Any] = {"db_constraint": False, "db_index": False}

NAME_TAKEN = "name_taken"
validate_name = RegexValidator(
    r"\A[A-Za-z0-9][A-Za-z0-9_-]*\Z",
    "Use letters, digits, hyphens and underscores, starting with a letter or digit, such as refund-chats.",
)


class TimeLoader(Loader):
    """Reads a time several times as fast as Django's loader, which parses it in Python."""

    timezone = UTC  # the connection's; Django replaces a loader that names another

    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(str(data, "ascii"))


@receiver(connection_created)
def _tune_connection(**sent: Any) -> None:
    sent["connection"].connection.adapters.register_loader("timestamptz", TimeLoader)


class ExactJSONField(models.JSONField):
    """Postgres's `json`. Unlike `jsonb` it keeps the order of keys, and it is quicker to write and read."""

    def db_type(self, connection: Any) -> str:
        return "json"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return json.Json(value)

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return value


class ArrayLookup(models.Lookup):  # type: ignore[type-arg]
    """`field__among=values` is `in` with one array parameter, and quick for thousands. Not for subqueries."""

    lookup_name = "among"
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, list[Any]]:
        column, params = self.process_lhs(compiler, connection)
        kind = self.lhs.output_field.cast_db_type(connection)
        values = list(self.rhs)
        array = bulk.array(values) if set(map(type, values)) <= {int, UUID} else values
        return f"{column} = ANY(%s::{kind}[])", [*params, array]


class UnindexedLookup(models.Lookup):  # type: ignore[type-arg]
    """`parent_id__unindexed=id` is `exact`, but leaves the choice of index to the other conditions.

    Until the next ANALYZE, Postgres assumes that a new source or dataset has no records. It would choose the
    index on the parent, and so read all of the parent's records.
    """

    lookup_name = "unindexed"

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, list[Any]]:
        column, params = self.process_lhs(compiler, connection)
        return f"{column} + 0 = %s", [*params, self.rhs]


models.ForeignKey.register_lookup(UnindexedLookup)
models.Field.register_lookup(ArrayLookup)
models.ForeignKey.register_lookup(ArrayLookup)


def prefer_indexes() -> None:
    """Turn off sequential scans for the rest of a transaction that looks up keys in fast-growing tables.

    Until the next ANALYZE, Postgres takes a thousand keys to match most of a table, and would read all of
    it for each batch.
    """
    prepared.rows("SET LOCAL enable_seqscan = off")


class RowChildQuerySet(models.QuerySet[M]):
    """For the big tables whose records each belong to a row, such as results and reviews."""

    def of_rows(self, row_ids: Iterable[int], **parent_ids: int) -> Self:
        """Find the records by the index on their rows, and only then narrow them, as by `config_id`."""
        narrowed = {f"{name}__unindexed": pk for name, pk in parent_ids.items()}
        return self.filter(row_id__among=row_ids, **narrowed)


class LockingQuerySet(models.QuerySet[M]):
    def locked(self, *, skip_locked: bool = False) -> Self:
        """Lock until the transaction ends. Take locks in the order team, source, rule, dataset, config, run.

        It uses FOR NO KEY UPDATE, because plain FOR UPDATE would deadlock against deferred foreign-key
        checks.
        """
        return self.select_for_update(no_key=True, of=("self",), skip_locked=skip_locked).order_by("pk")

    def lock(self, pk: int) -> None:
        """Hold the record's lock until the transaction ends. Raises DoesNotExist if it has been deleted."""
        self.locked().values("pk").get(pk=pk)

    def lock_all(self) -> None:
        """Wait for every transaction that has locked one of these records, and then hold their locks."""
        list(self.locked().values("pk"))


class RecordModel(models.Model):
    """A model with no name of its own. Its records are shown by their ids, such as "Row 14"."""

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} {self.pk}".capitalize()


class LeasedModel(RecordModel):
    """Background work that one worker at a time claims. `db/leases.py` explains how."""

    LEASE_TIME: ClassVar[timedelta]  # Work that is one transaction needs none.
    MAX_CRASHES: ClassVar[int] = 5

    lease = models.UUIDField(
        null=True, editable=False, help_text="Identifies the attempt that has not ended."
    )
    leased_until = models.DateTimeField(null=True, editable=False)
    crashes = models.IntegerField(default=0, editable=False, help_text="Attempts in a row that never ended.")

    class Meta:
        abstract = True

    @property
    def keeps_crashing(self) -> bool:
        return self.crashes >= self.MAX_CRASHES

    def crash_message(self, activity: str) -> str:
        return (
            f"Workers stopped {self.MAX_CRASHES} times in a row while {activity}. "
            "They may be out of memory or time: see the server's log."
        )


class NamedModel(models.Model):
    """A model that URLs and the API refer to by name."""

    name = models.CharField(max_length=100, validators=[validate_name])
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name

    def validate(self, *, among: models.QuerySet[Any] | models.Manager[Any]) -> None:
        """Check the fields, and that the name is free. The caller holds a lock on the parent."""
        self.clean_fields(exclude={"created_at"})
        if among.filter(name=self.name).exclude(pk=self.pk).exists():
            message = f"The name “{self.name}” is taken. Choose another."
            raise ValidationError({"name": ValidationError(message, code=NAME_TAKEN)})


def as_tuple(*parts: Any) -> models.Func:
    """For comparisons such as (revision, id) > (7, 42), which an index on both columns answers directly."""
    return models.Func(*parts, function="ROW", output_field=models.Field())
