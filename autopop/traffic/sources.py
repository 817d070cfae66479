"""Saves sources, and finds or creates the source that incoming traffic names."""

import hashlib
import re
import unicodedata

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import limits
from autopop.db import prepared, queue
from autopop.errors import OverLimit
from autopop.models import Provider, Source, Team, TopicJob
from autopop.teams import flags
from autopop.teams.edits import save_in_team
from autopop.traffic import tombstones

_BY_NAME = f"SELECT {prepared.columns(Source, 's')} FROM autopop_source s WHERE team_id = %s AND name = %s"


@transaction.atomic
def save_source(source: Source) -> Source:
    Team.objects.lock(source.team_id)  # Deleting a provider takes this lock too.
    stored = Source.objects.filter(pk=source.pk).first() or Source()
    if not source.naming_provider:
        source.naming_model = ""
    elif source.naming != stored.naming:
        _check_naming(source)
    save_in_team(source, fields=["name", "retention_days", "topics", "naming_provider", "naming_model"])
    tombstones.inherit(source)
    job = TopicJob.objects.filter(source=source)
    if source.naming != stored.naming:
        # The grouping gives these topics their distinctive words, and then any new provider is asked.
        source.topic_set.update(is_named_by_provider=False)
        job.update(is_grouping_due=True)
    if source.topics or source.naming != stored.naming:
        job.exclude(naming_error="").update(naming_error="", naming_at=None)
        queue.wake(queue.FIND_TOPICS, source.pk)
    if source.naming_provider:
        queue.wake(queue.NAME_TOPICS, source.pk)
    return source


def _check_naming(source: Source) -> None:
    flags.require(flags.EVALUATIONS, source.team_id)
    usable = Provider.objects.filter(team=source.team_id, kind__in=Source.NAMING_PROVIDER_KINDS)
    if source.naming_provider not in usable.values_list("name", flat=True):
        problem = f"There is no openai or anthropic provider “{source.naming_provider}”. Add it first."
        raise ValidationError({"naming_provider": problem})
    if not source.naming_model.strip():
        raise ValidationError({"naming_model": "Give the model's name at the provider."})


def valid_name(text: str) -> str:
    """Turn the name of a service, such as "Café bot", into a valid name for a source, such as "Cafe-bot"."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", text[:1000]) if not unicodedata.combining(c))
    name = re.sub(r"[^A-Za-z0-9_-]+", " ", letters).lstrip(" _-").rstrip().replace(" ", "-")
    if 0 < len(name) <= 100 and letters.isascii():
        return name
    # So much of the name was lost that two services could collide, so a hash is added.
    return f"{name[:91] or 'service'}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def find(team: Team, name: str) -> Source | None:
    # Postgres refuses to even look for NUL.
    found = [] if "\0" in name else prepared.rows(_BY_NAME, team.pk, name)
    return prepared.instance(Source, found[0]) if found else None


def find_or_create(*, team: Team, name: str) -> int:
    """Return the id of the team's source with this name."""
    if source := find(team, name):
        return source.pk
    with transaction.atomic():
        Team.objects.lock(team.pk)
        if source := find(team, name):
            return source.pk
        if team.sources.count() >= limits.MAX_TEAM_SOURCES:
            cure = "Name an existing one in the header X-Autopop-Source, or delete some."
            problem = f"The team has {limits.MAX_TEAM_SOURCES:,} sources, so no new one is made. {cure}"
            raise OverLimit(problem, limit="MAX_TEAM_SOURCES")
        return save_source(Source(team=team, name=name)).pk
