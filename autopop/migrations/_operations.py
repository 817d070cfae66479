"""Operations that make many changes at once, and fields that migrations share.

Django rebuilds its models after each operation, so a hundred `AddField`s would add seconds to the first start.
Released migrations use this module, so what it does must never change.
"""

from typing import Any

from django.db import models
from django.db.migrations import AddField
from django.db.migrations.operations.base import Operation


class Batch(Operation):
    """Applies operations in order, and has Django rebuild its models only once, at the end.

    Each operation sees the models as they are before and after the whole batch. So none may depend on a model
    or field that another adds or renames, except that a foreign key may point to a new table.
    """

    def __init__(self, *operations: Operation) -> None:
        self.operations = operations

    def state_forwards(self, app_label: str, state: Any) -> None:
        # The models are a cached property. While they are not cached, no operation rebuilds them.
        vars(state).pop("apps", None)
        for operation in self.operations:
            operation.state_forwards(app_label, state)

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        for operation in self.operations:
            operation.database_forwards(app_label, schema_editor, from_state, to_state)


class SetFieldOption(Operation):
    """Sets an option that Django tracks but the database does not hold, such as `related_name`."""

    def __init__(self, option: str, **values: dict[str, Any]) -> None:
        self.option, self.values = option, values

    def state_forwards(self, app_label: str, state: Any) -> None:
        for model, values in self.values.items():
            fields = state.models[app_label, model].fields
            for name, value in values.items():
                _, _, args, options = fields[name].deconstruct()
                fields[name] = type(fields[name])(*args, **options | {self.option: value})

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        pass


def add_fields(**fields: dict[str, Any]) -> list[Operation]:
    """Takes a dictionary of new fields for each model."""
    return [AddField(model, name, field) for model, new in fields.items() for name, field in new.items()]


def primary_key() -> tuple[str, Any]:
    return "id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


def link(model: str, on_delete: Any, related_name: str = "+", **options: Any) -> Any:
    """A foreign key with neither a constraint nor an index, as the big tables have."""
    options = {"db_constraint": False, "db_index": False} | options
    return models.ForeignKey(f"autopop.{model}", on_delete, related_name=related_name, **options)
