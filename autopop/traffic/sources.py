from django.db import transaction

from autopop.models import Source
from autopop.teams.naming import save_in_team


def save_source(source: Source) -> Source:
    save_in_team(source, fields=["name"])
    return source


@transaction.atomic
def delete_source(source: Source) -> None:
    """Delete it with its sessions and rules. The rows that came from it stay in their datasets."""
    list(Source.objects.locked().filter(pk=source.pk))
    list(source.rules.locked())
    list(source.team.datasets.locked())
    source.delete()
