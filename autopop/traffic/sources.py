"""Saves sources, and finds or creates the source that incoming traffic names."""

import hashlib
import re
import unicodedata

from django.db import transaction

from autopop import limits
from autopop.db import prepared
from autopop.errors import OverLimit
from autopop.models import Source, Team
from autopop.teams.edits import save_in_team
from autopop.traffic import tombstones


@transaction.atomic
def save_source(source: Source) -> Source:
    save_in_team(source, fields=["name", "retention_days"])
    tombstones.inherit(source)
    return source


def valid_name(text: str) -> str:
    """Turn the name of a service, such as "Café bot", into a valid name for a source, such as "Cafe-bot"."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", text[:1000]) if not unicodedata.combining(c))
    name = re.sub(r"[^A-Za-z0-9_-]+", " ", letters).lstrip(" _-").rstrip().replace(" ", "-")
    if 0 < len(name) <= 100 and letters.isascii():
        return name
    # So much of the name was lost that two services could collide, so a hash is added.
    return f"{name[:91] or 'service'}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def find_id(team: Team, name: str) -> int | None:
    found = prepared.rows("SELECT id FROM autopop_source WHERE team_id = %s AND name = %s", team.pk, name)
    return found[0][0] if found else None


def find_or_create(*, team: Team, name: str) -> int:
    """Return the id of the team's source with this name."""
    if source_id := find_id(team, name):
        return source_id
    with transaction.atomic():
        Team.objects.lock(team.pk)
        if source_id := find_id(team, name):
            return source_id
        if team.sources.count() >= limits.MAX_TEAM_SOURCES:
            cure = "Name an existing one in the header X-Autopop-Source, or delete some."
            problem = f"The team has {limits.MAX_TEAM_SOURCES:,} sources, so no new one is made. {cure}"
            raise OverLimit(problem, limit="MAX_TEAM_SOURCES")
        return save_source(Source(team=team, name=name)).pk
