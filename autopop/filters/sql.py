"""Turns a valid condition into an ORM expression over sessions, or over the messages that start turns."""

import re
from typing import Any

from django.db.models import BooleanField, F, Func, OuterRef, Q, Subquery
from django.db.models.expressions import RawSQL

from autopop.filters import syntax
from autopop.filters.syntax import Condition
from autopop.filters.vocabulary import FIELDS, IN_SESSION, IN_TURN
from autopop.models import Mode, Session

_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?")


class TemplateSql(Func):
    """A piece of SQL, by default true or false, in which each `{name}` stands for an expression."""

    def __init__(self, template: str, parts: dict[str, Any], output_field: Any = None) -> None:
        super().__init__(*parts.values(), output_field=output_field or BooleanField())
        self.template, self.names = template, list(parts)

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, list[Any]]:
        params: list[Any] = []

        def fill(placeholder: re.Match[str]) -> str:
            sql, more = compiler.compile(self.source_expressions[self.names.index(placeholder[1])])
            params.extend(more)
            return str(sql)

        return f"({_PLACEHOLDER.sub(fill, self.template)})", params


def holds(condition: Condition, value: Any, mode: str) -> Q:
    """Return the expression that is true where the condition holds. `value` is its validated value."""
    if syntax.ERASED in (value if isinstance(value, list) else [condition.value]):
        if condition.operator != "any":
            return Q(TemplateSql("false", {}))
        value = [item for item in value if item != syntax.ERASED]
    if condition.operator == "all":
        return Q(*(_some_value_passes(condition, [item], mode) for item in value))
    passes = Q(_some_value_passes(condition, value, mode))
    is_negative = FIELDS[condition.field].operators[condition.operator].is_negative or value is False
    return ~passes if is_negative else passes


def _some_value_passes(condition: Condition, value: Any, mode: str) -> TemplateSql:
    field = FIELDS[condition.field]
    test = field.operators[condition.operator].test
    params = {"given": value, "key": condition.key, "keys": condition.key.split(".")}
    if condition.key and condition.operator in ("eq", "ne", "any", "all", "none"):
        # The JSON numbers 1 and 1.0 are equal, though their text is not.
        items = value if isinstance(value, list) else [value]
        params["numbers"] = [item for item in items if _JSON_NUMBER.fullmatch(item)]
        test += " OR item = ANY({numbers}::text[]::jsonb[])"
    hashes = syntax.ERASED_HASH.findall(condition.value)
    if hashes and condition.operator in syntax.EXCLUDING_OPERATORS:
        params["hashes"] = hashes
        test += f" OR {syntax.hash_sql('value')} = ANY({{hashes}}::text[])"

    is_turn = mode == Mode.MESSAGE
    sources = []
    if own_values := (is_turn and field.of_turn) or field.of_session:
        sources.append(f"({own_values}) AS found WHERE")
    if field.of_message:
        scope = IN_TURN if is_turn else IN_SESSION
        sources.append(f"autopop_message m, LATERAL ({field.of_message}) AS found WHERE {scope} AND")
    # OFFSET 0 makes Postgres run the subquery for each candidate. It might otherwise scan every message.
    template = " OR ".join(f"EXISTS (SELECT FROM {source} ({test}) OFFSET 0)" for source in sources)

    def part(name: str) -> Any:
        if name in params:
            return RawSQL("%s", [params[name]])
        if not is_turn or name == "turn":
            return F(name)
        # This is a subquery because for a join Postgres might scan every session.
        session = Session.objects.filter(pk=OuterRef("session"))
        return F("session") if name == "id" else Subquery(session.values(name))

    return TemplateSql(template, {name: part(name) for name in _PLACEHOLDER.findall(template)})
