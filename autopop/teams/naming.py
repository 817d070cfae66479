from collections.abc import Sequence

from django.db import transaction

from autopop.models import Dataset, Source, Team
from autopop.teams import changes


@transaction.atomic
def save_in_team(thing: Source | Dataset, *, fields: Sequence[str]) -> None:
    """Create it, or save just these fields, so that counters that workers keep are not overwritten."""
    Team.objects.locked().get(pk=thing.team_id)
    if thing.pk:
        type(thing).objects.locked().get(pk=thing.pk)  # raises DoesNotExist after a racing delete
    thing.validate(among=type(thing).objects.filter(team_id=thing.team_id))
    before = changes.stored(thing)
    thing.save(update_fields=fields if thing.pk else None)
    changes.saved(thing, before)
