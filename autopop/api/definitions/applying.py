"""Makes a team's definitions those of a document, in one transaction.

Each definition that differs from the stored one is saved, kind by kind. The changes are then what differs
between the team before and after, so they show what was really stored. A dry run does all this, and rolls
it back.
"""

import difflib
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import transaction
from pydantic import Field

from autopop import limits
from autopop.api.alerts import ScoreAlertChange
from autopop.api.base import Body, Out
from autopop.api.definitions import export, pruning, saving
from autopop.api.definitions.export import Inventory, Stored
from autopop.api.definitions.schemas import Definitions
from autopop.errors import OverLimit
from autopop.models import Dataset, EvaluationConfig, Rule, Team
from autopop.teams import audit, flags
from autopop.text import jsontext, yamltext

# These parts of a body are definitions of their own.
_NESTED: dict[str, Any] = {
    "dataset": {"rules": True, "configs": True},
    "config": {"evaluators": {"__all__": {"score_alert"}}},
}


class DefinitionName(Out):
    kind: Annotated[str, Field(json_schema_extra={"enum": list(export.KINDS_OF_DEFINITION)})]
    name: Annotated[str, Field(description="With its dataset and config, if any, as in `refunds/checks`.")]


class DefinitionChange(DefinitionName):
    action: Literal["create", "update", "delete"]
    diff: Annotated[str, Field(description="Lines of its YAML, each after a plus, a minus or a space.")]
    note: Annotated[str, Field(description="What else follows from the change, or is left to do.")]


class AppliedOut(Out):
    changes: list[DefinitionChange]
    kept: Annotated[list[DefinitionName], Field(description="What the team has and the document lacks.")]


class Wanted(NamedTuple):
    path: str  # Its place in the document, such as `datasets.0.rules.2`.
    body: Body
    values: export.Values

    def differs_from(self, stored: Stored | None) -> bool:
        """A difference may vanish on saving, as a slash at the end of an address does."""
        if stored is None or jsontext.are_equal(stored.values, self.values):
            return stored is None
        filled = partial(export.with_defaults, instance=stored.instance, body=type(self.body))
        return not jsontext.are_equal(filled(stored.values), filled(self.values))


@transaction.atomic
def apply(team: Team, document: Definitions, *, dry_run: bool = False, prune: bool = False) -> AppliedOut:
    wanted = _by_name(document)
    for kind, (_, flag) in export.KINDS_OF_DEFINITION.items():
        if flag and wanted[kind]:
            flags.require(flag, team.pk)
    Team.objects.lock(team.pk)
    before = export.inventory(team)
    if prune:
        _require_sections(document, before)
    extra = {
        kind: [name for name in before.get(kind, {}) if name not in wanted[kind]] for kind in pruning.ORDER
    }
    touched = {
        kind: [name for name, each in wanted[kind].items() if each.differs_from(before[kind].get(name))]
        + (extra.get(kind, []) if prune else [])
        for kind in before
    }
    changes = []
    if any(touched.values()):
        _lock(team, sources=touched["source"])
        saved = 0
        for kind in before:
            saved += _save_all(team, kind, wanted[kind], allowed=limits.MAX_DEFINITION_CHANGES - saved)
        if prune:
            _prune(team, extra)
        changes = list(_changes(before, export.inventory(team)))
    if changes:
        _record(team, changes)
    transaction.set_rollback(dry_run)
    kept = [] if prune else [DefinitionName(kind, name) for kind in before for name in extra.get(kind, [])]
    return AppliedOut(changes, kept)


def _by_name(document: Definitions) -> dict[str, dict[str, Wanted]]:
    found: dict[str, dict[str, Wanted]] = {kind: {} for kind in export.KINDS_OF_DEFINITION}

    def add(kind: str, name: str, path: str, body: Body) -> None:
        if name in found[kind]:
            raise ValidationError({path: f"“{name}” is in this list twice. Keep one."})
        values = body.model_dump(mode="json", exclude_unset=True, exclude=_NESTED.get(kind))
        found[kind][name] = Wanted(path, body, values)

    for section, bodies in document:
        for number, body in enumerate(bodies):
            add(section.removesuffix("s"), body.name, f"{section}.{number}", body)
    for number, dataset in enumerate(document.datasets):
        for position, rule in enumerate(dataset.rules):
            add("rule", f"{dataset.name}/{rule.name}", f"datasets.{number}.rules.{position}", rule)
        for position, config in enumerate(dataset.configs):
            name, path = f"{dataset.name}/{config.name}", f"datasets.{number}.configs.{position}"
            add("config", name, path, config)
            for place, use in enumerate(config.evaluators):
                alert = use.score_alert or ScoreAlertChange()
                add("score_alert", f"{name}/{use.evaluator}", f"{path}.evaluators.{place}.score_alert", alert)
    return found


def _require_sections(document: Definitions, stored: Inventory) -> None:
    """A document that is empty, cut short or only a part of the whole must not delete the rest."""
    lacking = Definitions.model_fields.keys() - document.model_fields_set
    problem = "To prune, give this list too. If the team should have none, write []."
    if problems := {name: problem for name in sorted(lacking) if stored.get(name.removesuffix("s"))}:
        raise ValidationError(problems)


def _lock(team: Team, *, sources: list[str]) -> None:
    """The saves would take these out of order, and could deadlock. Other sources go on taking traffic."""
    team.sources.filter(name__in=sources).lock_all()
    Rule.objects.filter(dataset__team=team).lock_all()
    Dataset.objects.filter(team=team).lock_all()
    EvaluationConfig.with_deleted.filter(dataset__team=team).lock_all()


def _save_all(team: Team, kind: str, wanted: dict[str, Wanted], *, allowed: int) -> int:
    """Returns how many changed. It raises the errors of all of this kind, on which later kinds depend."""
    problems: dict[str, list[str]] = {}
    changed = 0
    present = export.stored(team, kind)  # Saving an evaluator can have changed a config.
    for name, each in wanted.items():
        if not each.differs_from(stored := present.get(name)):
            continue
        try:
            with transaction.atomic():
                saved = saving.save(team, name, each.body, stored and stored.instance)
                # If it only spelt out a default, the save's wake-ups and fresh starts must not happen.
                is_same = stored is not None and stored.is_like(export.read_again(team, kind, saved))
                transaction.set_rollback(is_same)
                changed += not is_same
        except ValidationError as error:
            for field, messages in ValidationError(error.update_error_dict({})).message_dict.items():
                problems[each.path if field == NON_FIELD_ERRORS else f"{each.path}.{field}"] = messages
        if changed + len(problems) > allowed:
            problem = f"That is over {limits.MAX_DEFINITION_CHANGES:,} changes. Apply it in parts."
            raise OverLimit(problem, limit="MAX_DEFINITION_CHANGES")
    if problems:
        raise ValidationError(problems)
    return changed


def _prune(team: Team, extra: dict[str, list[str]]) -> None:
    problems = []
    for kind in pruning.ORDER:
        present = export.stored(team, kind) if extra[kind] else {}
        for name in filter(present.__contains__, extra[kind]):
            try:
                pruning.delete(present[name].instance)
            except ValidationError as error:
                problems.append(f"The {kind} “{name}” cannot be pruned. {' '.join(error.messages)}")
    if problems:
        raise ValidationError({"prune": problems})


def _changes(before: Inventory, after: Inventory) -> Iterator[DefinitionChange]:
    for kind in before:
        for name in sorted(before[kind].keys() | after[kind].keys()):
            old, new = before[kind].get(name), after[kind].get(name)
            # Each of a config's evaluators has a score alert, which starts with the defaults.
            if kind == "score_alert":
                if new is None:
                    continue
                old = old or new._replace(values={})
            if old is None or new is None or not old.is_like(new):
                action: Any = "create" if old is None else "delete" if new is None else "update"
                yield DefinitionChange(kind, name, action, _diff(old, new), _note(kind, old, new))


def _diff(old: Stored | None, new: Stored | None) -> str:
    lines = [yamltext.encode(each.values).splitlines() if each and each.values else [] for each in (old, new)]
    hunks = list(difflib.unified_diff(lines[0], lines[1]))[3:]
    return "".join(" …\n" if line.startswith("@@") else f"{line}\n" for line in hunks)


def _note(kind: str, old: Stored | None, new: Stored | None) -> str:
    if new is None:
        return pruning.EFFECTS.get(kind, "")
    if kind == "provider" and old is None:
        return "It has no key or headers. If it needs them, set them on its page."
    if old and kind == "rule" and new.instance.is_enabled and not old.instance.is_enabled:
        return "It resumes, and catches up on the traffic that came meanwhile."
    if old and old.examples != new.examples:
        return "A judge's examples change."
    if old and kind == "dataset":
        had, has = (set(each.instance.masks) for each in (old, new))
        if had - has:
            return f"New rows are no longer masked for: {', '.join(sorted(had - has))}."
        return "Rows that it already has stay as they are. Mask them on its page." if has - had else ""
    days = new.values.get("retention_days")
    if days and old and days < old.values.get("retention_days", days + 1):
        return f"Sessions older than {days:,} days will be deleted."
    return ""


def _record(team: Team, changes: list[DefinitionChange]) -> None:
    """Each save has made an entry of its own. This one says that they came together, from a document."""
    done: dict[str, list[str]] = {}
    for change in changes:
        done.setdefault(f"{change.action}d", []).append(f"{change.kind} {change.name}")
    audit.record(team, "definitions.applied", team, after=done)
