"""Sets up the chain that collects a config's failures in a dataset.

    config "checks" fails a turn -> its tag rule tags the turn "failure-for-regressions"
                                 -> the rule "failures" on the dataset "regressions" takes it, if it is new

The parts are an ordinary tag rule and rule. The tag is the target's, so several configs can share the rule.
"""

import time
from collections.abc import Collection, Iterator
from itertools import chain, count, groupby
from math import inf
from operator import attrgetter
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet

from autopop import filters
from autopop.datasets import copies
from autopop.datasets.manage import save_dataset
from autopop.db import paging
from autopop.evaluation.configs import EvaluatorUse, save_config
from autopop.filters import syntax
from autopop.models import (
    ACTIVE_STATUSES,
    ConfigEvaluator,
    Dataset,
    EvaluationConfig,
    EvaluationResult,
    Rule,
    RunEvaluator,
    Source,
)
from autopop.models.rules import DEFAULT_QUIET_SECONDS
from autopop.rules import backfills
from autopop.rules.editing import save_rule
from autopop.runs import tagging
from autopop.runs.tagging import TagRule
from autopop.teams import flags
from autopop.text import personal_data

TAG_PREFIX = "failure-for-"
COMPARED = ("input", "output")
BATCH_RESULTS = 1000


class Target(NamedTuple):
    """A dataset that has been set up to collect a config's failures."""

    dataset: Dataset
    evaluator_ids: list[int]  # those that tag their failures for it
    missed_sources: list[Source]  # those that have no enabled rule for that tag


def obstacle(config: EvaluationConfig) -> str | None:
    """Says why the config's failures cannot be collected, if they cannot."""
    try:
        flags.require(flags.AUTO_POPULATE, config.dataset.team_id)
    except flags.FeatureOff as error:
        return f"Collecting needs a rule. {error}"
    if config.candidate:
        return "This config scores a candidate's fresh answers, which are not in any recorded conversation."
    if not _sources(config.dataset):
        return f"The rows of {config.dataset} come from no stored conversation, so no rule can collect them."
    return None


def failures(config: EvaluationConfig, evaluator_ids: Collection[int]) -> QuerySet[EvaluationResult]:
    latest = EvaluationResult.objects.filter(config=config, is_latest=True)
    return latest.filter(evaluator__in=evaluator_ids, passed=False)


def targets(config: EvaluationConfig) -> list[Target]:
    uses, sources = list(config.evaluators.all()), _sources(config.dataset)
    found = _collecting_rules(config.dataset.team_id).select_related("dataset").order_by("dataset__name")
    rules = [rule for rule in found if any(_feeds(use, rule) for use in uses)]
    result = []
    for dataset, group in groupby(rules, key=attrgetter("dataset")):
        own = list(group)
        read = {rule.source_id for rule in own if rule.is_enabled}
        evaluator_ids = [use.evaluator_id for use in uses if any(_feeds(use, rule) for rule in own)]
        result.append(Target(dataset, evaluator_ids, [each for each in sources if each.pk not in read]))
    return result


def feeding_configs(rule: Rule) -> list[EvaluationConfig] | None:
    """The configs that set the tag which the rule collects, or None if it is not part of such a chain."""
    if _tag_of(rule) is None:
        return None
    uses = ConfigEvaluator.objects.filter(config__dataset__team=rule.dataset.team_id, config__deleted_at=None)
    in_order = uses.select_related("config__dataset__team").order_by("config")
    return list(dict.fromkeys(use.config for use in in_order if _feeds(use, rule)))


@transaction.atomic
def set_up(config: EvaluationConfig, *, to: Dataset, evaluator_ids: Collection[int]) -> list[Rule]:
    """Collects what these evaluators fail from now on. It saves a new `to`, and adds no part twice."""
    if problem := obstacle(config):
        raise ValidationError(problem)
    copies.check_target(config.dataset, to)
    # The rule reads the conversations themselves, so the scored dataset's masks would not apply.
    if lacking := [personal_data.KINDS[kind] for kind in config.dataset.masks if kind not in to.masks]:
        problem = f"“{to}” would store what “{config.dataset}” masks: {', '.join(lacking)}."
        raise ValidationError({"to": f"{problem} Mask that in its settings, or choose another dataset."})
    if to.pk is None:
        save_dataset(to)
    # These are locked in the usual order, and so that two requests cannot both add a part.
    Rule.objects.filter(dataset=to).lock_all()
    Dataset.objects.filter(pk__in=[config.dataset_id, to.pk]).lock_all()
    config.refresh_from_db()
    tag = _tag_for(to)
    rules = [_save_rule(config.dataset, to, source, tag) for source in _sources(config.dataset)]
    _save_tag_rules(config, _tag_rule(tag), evaluator_ids)
    return rules


def add_existing(
    config: EvaluationConfig,
    *,
    to: Dataset,
    evaluator_ids: Collection[int],
    cursor: str | None = None,
    seconds: float = inf,
) -> str | None:
    """Tags the failures so far, and then has the rules backfill them. Call `set_up` first.

    If the time runs out, it returns the cursor from which a later call goes on.
    """
    deadline, tag, stored = time.monotonic() + seconds, _tag_for(to), failures(config, evaluator_ids)
    if not stored.exists():
        return None
    while True:
        batch = paging.page(stored.values("id"), order=["id"], cursor=cursor, limit=BATCH_RESULTS)
        tagging.tag_stored(_tag_rule(tag), stored.filter(pk__among=[each["id"] for each in batch.items]))
        if (cursor := batch.next) is None:
            break
        if time.monotonic() > deadline:
            return cursor
    for rule in to.rules.all():
        if _tag_of(rule) == tag:
            # One that is under way may have passed sessions that were tagged just now.
            for running in rule.backfills.filter(finished_at=None):
                backfills.cancel(running)
            backfills.start(rule)
    return None


def _sources(dataset: Dataset) -> list[Source]:
    """Those of the dataset's rules, and of any rows that were picked or copied."""
    found = set(dataset.rules.values_list("source", flat=True))
    others = dataset.current_rows().filter(rule=None, session__isnull=False).order_by()
    found.update(others.values_list("session__source", flat=True).distinct())
    return list(dataset.team.sources.filter(pk__in=found).order_by("name"))


def _tag_rule(tag: str) -> TagRule:
    return TagRule(when="failed", tag=tag, scope="turn")


def _collecting_rules(team_id: int) -> QuerySet[Rule]:
    return Rule.objects.filter(dataset__team=team_id, filter__contains=TAG_PREFIX).order_by("pk")


def _tag_of(rule: Rule) -> str | None:
    """The tag that the rule collects, if it is part of such a chain. Someone may have narrowed its filter."""
    wanted = (
        each.value for each in filters.parse(rule.filter) if (each.field, each.operator) == ("tags", "any")
    )
    return next((value for value in wanted if value.startswith(TAG_PREFIX) and "," not in value), None)


def _feeds(use: ConfigEvaluator, rule: Rule) -> bool:
    return _tag_of(rule) in {each["tag"] for each in use.tag_rules}


def _tag_for(to: Dataset) -> str:
    """A dataset keeps its tag when it is renamed, so the tag for its present name may be another's."""
    tags = [(rule.dataset_id, tag) for rule in _collecting_rules(to.team_id) if (tag := _tag_of(rule))]
    own = (tag for dataset_id, tag in tags if dataset_id == to.pk)
    return next(own, None) or _free(TAG_PREFIX + to.name, [tag for _, tag in tags])


def _free(name: str, taken: Collection[str]) -> str:
    names: Iterator[str] = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(each for each in names if each.lower() not in map(str.lower, taken))


def _save_rule(dataset: Dataset, to: Dataset, source: Source, tag: str) -> Rule:
    rules = list(to.rules.all())
    if found := next((rule for rule in rules if rule.source_id == source.pk and _tag_of(rule) == tag), None):
        found.is_enabled = True
        return save_rule(found)
    # A failure gets the cells that it had when it was scored, and those that are compared.
    like = dataset.rules.filter(source=source).order_by("pk").first()
    mapping = dict(like.mapping) if like else {}
    columns = [next((name for name in mapping if mapping[name] == path), path) for path in COMPARED]
    if mapping:
        mapping |= {name: name for name in columns if name not in mapping}
    rule = Rule(
        dataset=to,
        source=source,
        name=_free("failures", [rule.name for rule in rules]),
        filter=syntax.unparse([filters.Condition(field="tags", operator="any", value=tag)]),
        mapping=mapping,
        quiet_seconds=like.quiet_seconds if like else DEFAULT_QUIET_SECONDS[to.mode],
        skip_similar={"columns": columns},
    )
    return save_rule(rule)


def _save_tag_rules(config: EvaluationConfig, wanted: TagRule, evaluator_ids: Collection[int]) -> None:
    uses = []
    for use in config.evaluators.with_versions():
        tag_rules = list(use.tag_rules)
        has_it = any((each["when"], each["tag"]) == (wanted.when, wanted.tag) for each in tag_rules)
        if use.evaluator_id in evaluator_ids and not has_it:
            tag_rules.append(wanted.as_stored())
        uses.append(EvaluatorUse(use.evaluator, use.column_mapping, tag_rules, use.pinned_version))
    save_config(config, evaluators=uses)
    # A run's tag rules are frozen when it is queued, but the failures that it has yet to find count too.
    under_way = RunEvaluator.objects.filter(
        run__config=config,
        run__status__in=ACTIVE_STATUSES,
        run__is_experiment=False,
        run__candidate__isnull=True,
    )
    for each in under_way.filter(version__evaluator__in=evaluator_ids):
        if wanted.as_stored() not in each.tag_rules:
            each.tag_rules.append(wanted.as_stored())
            each.save(update_fields=["tag_rules"])
