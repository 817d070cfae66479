"""Audit entries for changes to a team's settings. The values are read back, so they show what was stored."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from django.utils.crypto import salted_hmac

from autopop.models import (
    ApiKey,
    Dataset,
    EvaluationConfig,
    Evaluator,
    EvaluatorVersion,
    FailureMode,
    Provider,
    Rule,
    Snapshot,
    Source,
    Team,
)
from autopop.teams import audit, secrets

Audited = (
    Team | ApiKey | Source | Dataset | Snapshot | Rule | EvaluationConfig | Evaluator | Provider | FailureMode
)

# Each model's name in the log, and its audited fields. They are listed, so that no new secret is logged.
AUDITED: dict[type[Audited], tuple[str, str]] = {
    Team: ("team", "name"),
    ApiKey: ("key", "name scope"),
    Source: ("source", "name retention_days topics naming_provider naming_model"),
    Dataset: ("dataset", "name mode masks"),
    Snapshot: ("snapshot", "name row_count"),
    Rule: (
        "rule",
        "name filter mapping sample_rate skip_duplicates skip_similar max_per_group "
        "quiet_seconds daily_cap is_enabled",
    ),
    EvaluationConfig: ("config", "name auto_run_on_append debounce_seconds max_concurrent"),
    Evaluator: ("evaluator", "name"),
    FailureMode: ("failure_mode", "name description"),
    Provider: ("provider", "name kind api prices"),
}


def stored(instance: Audited) -> dict[str, Any] | None:
    """The stored settings, or None if it is not stored. The caller holds the lock under which they change."""
    found = type(instance).objects.filter(pk=instance.pk).first() if instance.pk else None
    return None if found is None else described(found)


def described(instance: Audited) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in AUDITED[type(instance)][1].split()} | _derived(instance)


def described_version(version: EvaluatorVersion) -> dict[str, Any]:
    settings = {f"settings.{name}": value for name, value in version.settings.items()}
    return {"version": version.number, "kind": version.kind, **settings}


def saved(instance: Audited, before: audit.Values | None) -> None:
    """`before` is what `stored` gave before the save."""
    record(instance, "created" if before is None else "changed", before=before, after=stored(instance))


def deleting(instance: Audited) -> None:
    if before := stored(instance):
        record(instance, "deleted", before=before)


def record(
    instance: Audited, verb: str, *, before: audit.Values | None = None, after: audit.Values | None = None
) -> None:
    if isinstance(instance, Snapshot | Rule | EvaluationConfig):
        team_id, subject = instance.dataset.team_id, f"{instance.dataset}/{instance}"
    else:
        team_id, subject = instance.pk if isinstance(instance, Team) else instance.team_id, str(instance)
    audit.record(team_id, f"{AUDITED[type(instance)][0]}.{verb}", subject, before=before, after=after)


def _derived(instance: Audited) -> dict[str, Any]:
    match instance:
        case Rule():
            return {"source": instance.source.name}
        case EvaluationConfig():
            uses = instance.evaluators.values_list(
                "evaluator__name", "column_mapping", "tag_rules", "pinned_version__number"
            )
            return {
                f"evaluators.{name}": {"column_mapping": columns}
                | ({"tag_rules": tags} if tags else {})
                | ({"version": pinned} if pinned else {})
                for name, columns, tags, pinned in uses
            } | {f"candidate.{name}": value for name, value in (instance.candidate or {}).items()}
        case Evaluator(current=version) if version:
            chosen = {} if instance.lower_is_better is None else {"lower_is_better": instance.lower_is_better}
            return described_version(version) | chosen
        case Provider():
            return {
                "base_url": _public_part(instance.base_url),
                "api_key": _fingerprint(instance.encrypted_key),
                "headers": _fingerprint(instance.encrypted_headers),
            }
    return {}


def _fingerprint(encrypted: str) -> str | None:
    secret = encrypted
    with suppress(secrets.WrongKey):
        secret = secrets.decrypt(encrypted)
    return hidden(secret) if secret else None


def _public_part(url: str) -> str:
    """The address without its credentials and query, since some services take their key there."""
    parts = urlsplit(url)
    public = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="")
    return url if public == parts else f"{public.geturl()} {hidden(url)}"


def hidden(secret: str) -> str:
    """A fingerprint that shows when the secret changes. It is keyed, so it cannot confirm a guess."""
    return f"(hidden, fingerprint {salted_hmac('autopop.audit', secret, algorithm='sha256').hexdigest()[:8]})"
