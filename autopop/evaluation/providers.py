"""Saves providers and a team's budget. A provider's secrets are encrypted, and go only to its own address."""

import re
from collections.abc import Mapping
from typing import Annotated

import pydantic
from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import errors, outbound
from autopop.alerts import incidents
from autopop.db import queue
from autopop.models import (
    ACTIVE_STATUSES,
    ConfigEvaluator,
    EvaluationConfig,
    Evaluator,
    Provider,
    ProviderApi,
    ProviderKind,
    RunJob,
    Source,
    Team,
    TopicJob,
    WaitCause,
)
from autopop.runs.remote import pricing
from autopop.runs.remote.budget import resolve_if_renewed
from autopop.runs.replay.candidate import models_of
from autopop.teams import audit, changes, secrets

DEFAULT_URLS: dict[str, str] = {
    ProviderKind.OPENAI: "https://api.openai.com/v1",
    ProviderKind.ANTHROPIC: "https://api.anthropic.com",
}
MAX_KEY_LENGTH = 4000
_SECRET_IN_QUERY = re.compile(r"[?&][\w-]*(key|token|secret|password|code|sig)[\w-]*=", re.IGNORECASE)
MAX_HEADERS = 20
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]{1,100}", re.ASCII)
# These say where a request goes and how its bytes are framed, so only the HTTP client may set them.
_RESERVED_HEADER = re.compile(
    r"host|connection|keep-alive|upgrade|expect|te|trailer|proxy-.*"
    r"|content-(length|type|encoding)|(transfer|accept)-encoding",
    re.IGNORECASE,
)
BUDGET_FIELDS = ["daily_call_budget", "daily_cost_budget"]


class Price(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    """What a model costs for a million tokens."""

    input: Annotated[float, pydantic.Field(ge=0, le=1e9)]
    output: Annotated[float, pydantic.Field(ge=0, le=1e9)] = 0


_PRICES = pydantic.TypeAdapter(dict[str, Price])


def save_provider(
    provider: Provider, *, api_key: str | None = None, headers: Mapping[str, str] | None = None
) -> Provider:
    """If `api_key` or `headers` is None, what is stored stays. If it is empty, that is removed."""
    if provider.kind != ProviderKind.OPENAI and provider.api != ProviderApi.CHAT:
        raise ValidationError({"api": "Only the kind openai has a choice of API. Set it to chat."})
    try:
        provider.prices = _PRICES.dump_python(_PRICES.validate_python(provider.prices))
    except pydantic.ValidationError as error:
        raise errors.from_pydantic(error, prefix="prices") from None
    clean_address(provider)
    with transaction.atomic():
        team = Team.objects.locked().get(pk=provider.team_id)
        provider.validate(among=team.providers)
        stored = team.providers.get(pk=provider.pk) if provider.pk else None
        if stored and (stored.name, stored.kind) != (provider.name, provider.kind):
            _refuse_if_used(stored, field="name" if stored.name != provider.name else "kind")
        set_secrets(provider, stored, api_key=api_key, headers=headers)
        before = changes.stored(provider)
        provider.save()
        changes.saved(provider, before)
        # The new settings may work, so the jobs that wait for this provider try again at once.
        provider.outages.update(retry_at=provider.created_at)
        _wake_waiting(team, WaitCause.PROVIDER)
        naming = TopicJob.objects.filter(source__team=team, source__naming_provider=provider.name)
        naming.exclude(naming_error="").update(naming_at=None)
    return provider


@transaction.atomic
def delete_provider(provider: Provider) -> None:
    team = Team.objects.locked().get(pk=provider.team_id)
    _refuse_if_used(provider, field="name")
    incidents.close(provider.alerts.all(), "The provider was deleted.")
    changes.deleting(provider)
    provider.delete()
    _wake_waiting(team, WaitCause.PROVIDER)


@transaction.atomic
def save_budget(team: Team) -> Team:
    team.clean_fields(exclude={"created_at"})
    stored = Team.objects.locked().filter(pk=team.pk).values(*BUDGET_FIELDS)
    before = stored.get()
    team.save(update_fields=BUDGET_FIELDS)
    audit.record(team, "budget.changed", team, before=before, after=stored.get())
    resolve_if_renewed(team)
    _wake_waiting(team, WaitCause.BUDGET)
    return team


def clean_address(provider: Provider) -> None:
    provider.base_url = provider.base_url.strip().rstrip("/") or DEFAULT_URLS.get(provider.kind, "")
    if _SECRET_IN_QUERY.search(provider.base_url):
        raise ValidationError(
            {"base_url": "Every member can read the address, so give its secret as the key or in a header."}
        )
    if blank := re.search(r"<[a-z]+>", provider.base_url):
        raise ValidationError({"base_url": f"Replace {blank[0]} in the address with your own."})
    unchanged = Provider.objects.filter(pk=provider.pk, kind=provider.kind, base_url=provider.base_url)
    provider.is_builtin = unchanged.filter(is_builtin=True).exists()
    try:
        if not provider.is_builtin:
            outbound.check_url(provider.base_url)
    except outbound.NotAllowed as error:
        raise ValidationError({"base_url": str(error)}) from None


def address_without_secrets(address: str) -> str:
    """An earlier release let the query hold a key."""
    return address.partition("?")[0] if _SECRET_IN_QUERY.search(address) else address


def set_secrets(
    provider: Provider, stored: Provider | None, *, api_key: str | None, headers: Mapping[str, str] | None
) -> None:
    """Give the provider this key and these headers, or in place of None the stored ones. Nothing is saved."""
    stored = stored or Provider()
    if (stored.base_url, stored.kind) != (provider.base_url, provider.kind):
        # Otherwise anyone who can edit a provider could have its secrets sent to their own server.
        missing = {}
        if api_key is None and stored.encrypted_key:
            missing["api_key"] = "The address or kind has changed, so type the key again."
        if headers is None and stored.encrypted_headers:
            missing["headers"] = "The address or kind has changed, so type the headers again."
        if missing:
            raise ValidationError(missing)
    provider.encrypted_key = stored.encrypted_key if api_key is None else _encrypted_key(api_key)
    provider.encrypted_headers = stored.encrypted_headers if headers is None else _encrypted_headers(headers)


def _encrypted_key(api_key: str) -> str:
    if not _fits_a_header(api_key.strip()):
        raise ValidationError({"api_key": "A key is one line of plain ASCII. Copy it again."})
    return secrets.encrypt(api_key.strip())


def _encrypted_headers(headers: Mapping[str, str]) -> str:
    """Errors give a header's number, because even its name may be a secret that was pasted there."""
    if len(headers) > MAX_HEADERS:
        raise ValidationError({"headers": f"Give at most {MAX_HEADERS} headers."})
    cleaned: dict[str, str] = {}
    for number, (name, value) in enumerate(headers.items(), start=1):
        if not _HEADER_NAME.fullmatch(name):
            problem = f"Header {number} needs a name such as X-Team, with no space or colon."
        elif _RESERVED_HEADER.fullmatch(name):
            problem = f"autopop sets {name} itself. Take it out."
        elif name.lower() in map(str.lower, cleaned):
            problem = f"Header {number} has the name of an earlier one. Keep one."
        elif not value.strip() or not _fits_a_header(value.strip()):
            problem = f"Header {number} needs a value of one line, up to {MAX_KEY_LENGTH:,} ASCII characters."
        else:
            cleaned[name] = value.strip()
            continue
        raise ValidationError({"headers": problem})
    return secrets.encrypt_headers(cleaned)


def _fits_a_header(text: str) -> bool:
    return len(text) <= MAX_KEY_LENGTH and text.isascii() and text.isprintable()


def evaluators_of(provider: Provider) -> list[Evaluator]:
    evaluators = provider.team.evaluators.select_related("current").order_by("name")
    return [each for each in evaluators if each.version.settings.get("provider") == provider.name]


def pins_of(provider: Provider) -> list[ConfigEvaluator]:
    """The configs' uses of pinned versions that call it."""
    pins = ConfigEvaluator.objects.filter(evaluator__team=provider.team_id, pinned_version__isnull=False)
    uses = pins.with_versions().select_related("config__dataset__team")
    return [use for use in uses if use.version.settings.get("provider") == provider.name]


def replays_of(provider: Provider) -> list[EvaluationConfig]:
    configs = EvaluationConfig.objects.filter(dataset__team=provider.team_id).select_related("dataset__team")
    return [each for each in configs if provider.name in dict(models_of(each.candidate))]


def sources_of(provider: Provider) -> list[Source]:
    """The sources whose topics it names."""
    return list(provider.team.sources.filter(naming_provider=provider.name).order_by("name"))


def prices_of(provider: Provider) -> dict[str, pricing.Price | None]:
    """The price that applies to each model that is in use, or has a typed one."""
    settings = [each.version.settings for each in evaluators_of(provider)]
    settings += [use.version.settings for use in pins_of(provider)]
    used = [each.get("model") for each in settings]
    for config in replays_of(provider):
        used += [model for name, model in models_of(config.candidate) if name == provider.name]
    used += [source.naming_model for source in sources_of(provider)]
    models = {*provider.prices, *filter(None, used)}
    return {model: pricing.price_of(provider, model) for model in sorted(models)}


def _refuse_if_used(provider: Provider, *, field: str) -> None:
    if users := [each.name for each in evaluators_of(provider)]:
        raise ValidationError({field: f"These evaluators use it: {', '.join(users)}. Change them first."})
    if users := [f"{use.config.dataset}/{use.config}" for use in pins_of(provider)]:
        problem = f"These configs pin a version that uses it: {', '.join(users)}. Change them first."
        raise ValidationError({field: problem})
    if users := [source.name for source in sources_of(provider)]:
        problem = (
            f"It names the topics of these sources: {', '.join(users)}. Change that on their Topics tabs."
        )
        raise ValidationError({field: problem})
    # Saving a config takes this lock too, so no config can start to use the provider meanwhile.
    Provider.objects.filter(pk=provider.pk).lock_all()
    if users := [f"{config.dataset}/{config}" for config in replays_of(provider)]:
        raise ValidationError(
            {field: f"These configs replay with it: {', '.join(users)}. Change them first."}
        )
    runs = provider.team.runs.filter(status__in=ACTIVE_STATUSES, jobs__is_replay=True)
    if run := next((run for run in runs if provider.name in dict(models_of(run.candidate))), None):
        raise ValidationError({field: f"{run} is replaying against it. Wait for its end, or cancel it."})


def _wake_waiting(team: Team, wait: WaitCause) -> None:
    waiting = RunJob.objects.filter(run__team=team, waits_for=wait)
    queue.wake_all(queue.RUN_CALLS, waiting.values_list("pk", flat=True))
