"""Filters hold the ids of topics, and pages show their names."""

from collections.abc import Sequence

from autopop.models import Topic


def topic_names(ids: Sequence[str], *, team_id: int) -> list[str]:
    """A name for each id. A merged topic has the name of the one that it joined."""
    numbers = [int(each) for each in ids if each.isdecimal() and len(each) < 19]
    topics = Topic.objects.filter(source__team=team_id, pk__in=numbers).select_related("merged_into")
    kept = {str(topic.pk): topic.merged_into or topic for topic in topics}
    names = {
        pk: f"{topic} (no longer found)" if topic.is_retired else topic.name for pk, topic in kept.items()
    }
    return [names.get(each, f"{each} (no such topic)") for each in ids]
