"""Audit entries for a team's settings. They are read back, so they say what was really stored."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from django.utils.crypto import salted_hmac

from autopop.models import ApiKey, Dataset, EvaluationConfig, Evaluator, Provider, Rule, Source, Team
from autopop.teams import audit, secrets

Audited = Team | ApiKey | Source | Dataset | Rule | EvaluationConfig | Evaluator | Provider

# Fields are named one by one, so that a new secret cannot slip in.
AUDITED: dict[type[Audited], tuple[str, str]] = {
    Team: ("team", "name"),
    ApiKey: ("key", "name scope"),
    Source: ("source", "name retention_days"),
    Dataset: ("dataset", "name mode masks"),
    Rule: ("rule", "name filter mapping sample_rate skip_duplicates quiet_seconds daily_cap is_enabled"),
    EvaluationConfig: ("config", "name auto_run_on_append debounce_seconds max_concurrent"),
    Evaluator: ("evaluator", "name"),
    Provider: ("provider", "name kind prices"),
}


def stored(thing: Audited) -> dict[str, Any] | None:
    """Its settings, if it exists. The caller holds the lock under which they change."""
    found = type(thing).objects.filter(pk=thing.pk).first() if thing.pk else None
    return None if found is None else described(found)


def described(thing: Audited) -> dict[str, Any]:
    return {name: getattr(thing, name) for name in AUDITED[type(thing)][1].split()} | _derived(thing)


def saved(thing: Audited, before: audit.Values | None) -> None:
    """`before` is what `stored` gave before the save."""
    record(thing, "created" if before is None else "changed", before=before, after=stored(thing))


def deleting(thing: Audited) -> None:
    if before := stored(thing):
        record(thing, "deleted", before=before)


def record(
    thing: Audited, verb: str, *, before: audit.Values | None = None, after: audit.Values | None = None
) -> None:
    if isinstance(thing, Rule | EvaluationConfig):
        team_id, subject = thing.dataset.team_id, f"{thing.dataset}/{thing}"
    else:
        team_id, subject = thing.pk if isinstance(thing, Team) else thing.team_id, str(thing)
    audit.record(team_id, f"{AUDITED[type(thing)][0]}.{verb}", subject, before=before, after=after)


def _derived(thing: Audited) -> dict[str, Any]:
    match thing:
        case Rule():
            return {"source": thing.source.name}
        case EvaluationConfig():
            uses = thing.evaluators.values_list("evaluator__name", "column_mapping", "tag_rules")
            return {
                f"evaluators.{name}": {"column_mapping": columns} | ({"tag_rules": tags} if tags else {})
                for name, columns, tags in uses
            } | {f"candidate.{name}": value for name, value in (thing.candidate or {}).items()}
        case Evaluator(current=version) if version:
            settings = {f"settings.{name}": value for name, value in version.settings.items()}
            chosen = {} if thing.lower_is_better is None else {"lower_is_better": thing.lower_is_better}
            return {"version": version.number, "kind": version.kind, **settings, **chosen}
        case Provider():
            key = thing.encrypted_key
            with suppress(secrets.WrongKey):
                key = secrets.decrypt(key)
            return {"base_url": _public_part(thing.base_url), "api_key": hidden(key) if key else None}
    return {}


def _public_part(url: str) -> str:
    """Some services take their key in the address."""
    parts = urlsplit(url)
    public = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="")
    return url if public == parts else f"{public.geturl()} {hidden(url)}"


def hidden(secret: str) -> str:
    """Shows that it changed. Being keyed, the fingerprint cannot confirm a guess."""
    return f"(hidden, fingerprint {salted_hmac('autopop.audit', secret, algorithm='sha256').hexdigest()[:8]})"
