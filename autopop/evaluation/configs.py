"""Saves and deletes configs, which say which evaluators score a dataset, and how."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import pydantic
from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import errors, limits
from autopop.alerts import incidents
from autopop.db import clock, queue
from autopop.evaluation import mappings
from autopop.evaluators.remote import RemoteCheck
from autopop.models import (
    ACTIVE_STATUSES,
    ConfigEvaluator,
    Dataset,
    EvaluationConfig,
    Evaluator,
    EvaluatorVersion,
    Mode,
    Provider,
    ProviderKind,
)
from autopop.runs import inputs, queueing, totals
from autopop.runs.replay.candidate import INPUTS, Candidate
from autopop.runs.replay.users import SimulatedUser
from autopop.runs.scoring import check_of, provider_for
from autopop.runs.tagging import TagRule
from autopop.teams import changes, flags

SETTINGS = ["name", "auto_run_on_append", "debounce_seconds", "max_concurrent", "candidate"]

_TAG_RULES = pydantic.TypeAdapter(Annotated[list[TagRule], pydantic.Field(max_length=20)])


class EvaluatorUse(NamedTuple):
    """A `ConfigEvaluator` that has yet to be checked and saved."""

    evaluator: Evaluator
    column_mapping: dict[str, str] | None = None  # Without one, each input reads the column of its name.
    tag_rules: Sequence[dict[str, Any]] = ()
    pinned_version: EvaluatorVersion | None = None


@transaction.atomic
def save_config(
    config: EvaluationConfig, *, evaluators: Sequence[EvaluatorUse] | None = None
) -> EvaluationConfig:
    """Create the config, or save its settings and, if they are given, its evaluators."""
    dataset = Dataset.objects.locked().get(pk=config.dataset_id)
    stored = EvaluationConfig.with_deleted.locked().get(pk=config.pk, deleted_at=None) if config.pk else None
    config.validate(among=dataset.configs)
    fields = list(SETTINGS)
    if stored is None or not stored.auto_run_on_append:
        if config.auto_run_on_append:
            flags.require(flags.AUTO_POPULATE, dataset.team_id)
        # Automatic runs take only the rows that come after they are switched on.
        config.cursor = dataset.last_number
        fields.append("cursor")
    if stored is None or config.candidate != stored.candidate:
        if config.candidate is not None:
            config.candidate = _checked_candidate(config.candidate, dataset)
        if stored and evaluators is None:
            evaluators = [
                EvaluatorUse(use.evaluator, use.column_mapping, use.tag_rules, use.pinned_version)
                for use in stored.evaluators.with_versions()
            ]
    uses = None
    if stored is None or evaluators is not None:
        uses = _checked_uses(evaluators or [], dataset, candidate=config.candidate)
    before = changes.stored(config)
    config.save(update_fields=fields if stored else None)
    if stored and config.candidate != stored.candidate:
        totals.withdraw_all(config)
    if uses is not None:
        unused = dict(config.evaluators.values_list("evaluator", "unused_mapping"))
        config.evaluators.all().delete()
        ConfigEvaluator.objects.bulk_create(
            ConfigEvaluator(config=config, unused_mapping=unused.get(use.evaluator.pk, {}), **use._asdict())
            for use in uses
        )
    changes.saved(config, before)
    queue.wake(queue.START_DUE_RUNS, dataset.pk)
    return config


@transaction.atomic
def delete_config(config: EvaluationConfig) -> None:
    """Hide it and stop its runs, which stay in the history with their results."""
    EvaluationConfig.with_deleted.filter(pk=config.pk).lock_all()
    changes.deleting(config)
    config.evaluators.all().delete()
    config.drafts.all().delete()
    incidents.close(config.alerts.all(), "The config was deleted.")
    config.deleted_at, config.auto_run_on_append = clock.now(), False
    config.save(update_fields=["deleted_at", "auto_run_on_append"])
    for run in config.runs.filter(status__in=ACTIVE_STATUSES).order_by("pk"):
        queueing.cancel(run, reason="The config was deleted.")


def _checked_uses(
    uses: Sequence[EvaluatorUse], dataset: Dataset, *, candidate: dict[str, Any] | None
) -> list[EvaluatorUse]:
    if not uses:
        raise ValidationError({"evaluators": "Choose at least one evaluator."})
    if any(evaluator.team_id != dataset.team_id or evaluator.deleted_at for evaluator, *_ in uses):
        raise ValidationError({"evaluators": "Choose from this team's evaluators."})
    if len({evaluator.pk for evaluator, *_ in uses}) < len(uses):
        raise ValidationError({"evaluators": "Each evaluator can be in a config only once."})
    checked = [_checked_use(EvaluatorUse(*use), dataset, candidate=candidate) for use in uses]
    paths = [path for use in checked for path in (use.column_mapping or {}).values()]
    if candidate and not any(map(inputs.reads_answer, paths)):
        problem = "No evaluator reads the candidate's answer. Map an input to candidate.output."
        raise ValidationError({"evaluators": problem})
    return checked


def _checked_use(use: EvaluatorUse, dataset: Dataset, *, candidate: dict[str, Any] | None) -> EvaluatorUse:
    def invalid(field: str, problem: str) -> ValidationError:
        params = {"evaluator": use.evaluator.name, "problem": problem}  # The config's form reads these.
        return ValidationError({field: ValidationError("%(evaluator)s: %(problem)s", params=params)})

    if candidate and use.tag_rules:
        problem = "A fresh answer's score says nothing of the recorded session, so a replay cannot tag it."
        raise invalid("tag_rules", problem)
    try:
        check = check_of(use.pinned_version or use.evaluator.version)
        if use.pinned_version and isinstance(check, RemoteCheck):
            provider_for(check, team_id=dataset.team_id)
    except ValidationError as error:
        raise invalid("version", " ".join(error.messages)) from None
    try:
        defaults = mappings.replay_defaults(dataset) if candidate else {}
        columns = mappings.checked_mapping(check, use.column_mapping, defaults=defaults)
        mappings.check_paths(columns, dataset, is_replay=candidate is not None)
        if candidate and dataset.mode == Mode.SESSION:
            mappings.check_reads_new_transcript(columns, candidate)
        tag_rules = [rule.as_stored() for rule in _TAG_RULES.validate_python(use.tag_rules)]
        return use._replace(column_mapping=columns, tag_rules=tag_rules)
    except ValidationError as error:
        raise invalid("column_mapping", " ".join(error.messages)) from None
    except pydantic.ValidationError as error:
        problem = errors.from_pydantic(error, prefix="").messages[0]
        raise invalid("tag_rules", problem) from None


def _checked_candidate(settings: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    if dataset.mode == Mode.SESSION and settings.get("user") is None:
        settings = settings | {"user": {"kind": "recorded"}}
    elif dataset.mode != Mode.SESSION and settings.get("user") is not None:
        problem = "A row in message mode is one turn. Only a dataset in session mode takes a `user`."
        raise ValidationError({"candidate.user": problem})
    try:
        candidate = Candidate.model_validate(settings)
    except pydantic.ValidationError as error:
        raise errors.from_pydantic(error, prefix="candidate") from None
    _check_providers(candidate, team_id=dataset.team_id)
    if isinstance(candidate.user, SimulatedUser) and candidate.user.max_turns > limits.MAX_REPLAY_TURNS:
        problem = f"It can be at most {limits.MAX_REPLAY_TURNS:,}, which AUTOPOP_MAX_REPLAY_TURNS sets."
        raise ValidationError({"candidate.user.max_turns": problem})
    inputs = INPUTS[dataset.mode]
    if unknown := sorted(candidate.column_mapping.keys() - inputs):
        problem = f"There is no input “{unknown[0]}” in {dataset.mode} mode. Use {', '.join(inputs)}."
        raise ValidationError({"candidate.column_mapping": problem})
    if dataset.columns and (required := inputs[0]) not in {*dataset.columns, *candidate.column_mapping}:
        held = "the conversation" if candidate.user else "the user's message"
        problem = f"The dataset has no column “{required}”. Map `{required}` to the one that holds {held}."
        raise ValidationError({"candidate.column_mapping": problem})
    return candidate.model_dump(mode="json")


def _check_providers(candidate: Candidate, *, team_id: int) -> None:
    speakers: dict[str, Candidate | SimulatedUser] = {"candidate": candidate}
    if isinstance(candidate.user, SimulatedUser):
        speakers["candidate.user"] = candidate.user
    # The lock keeps the providers from being renamed or deleted until this config is saved.
    named = Provider.objects.filter(team=team_id, name__in=[each.provider for each in speakers.values()])
    providers = {provider.name: provider for provider in named.locked()}
    for field, speaker in speakers.items():
        if (provider := providers.get(speaker.provider)) is None:
            problem = f"There is no provider “{speaker.provider}”. Add it."
            raise ValidationError({f"{field}.provider": problem})
        if provider.kind == ProviderKind.HTTP and speaker is not candidate:
            problem = "A model plays the user, so choose a provider of kind openai or anthropic."
            raise ValidationError({f"{field}.provider": problem})
        if provider.kind != ProviderKind.HTTP and not speaker.model.strip():
            raise ValidationError({f"{field}.model": f"Give the model's name at {provider}."})
