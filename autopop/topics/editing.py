"""Renames and merges topics. Names come from conversations, so the audit log has only ids."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet

from autopop.models import Source, Topic
from autopop.teams import audit

MAX_NAME = 100


def is_valid_name(name: str) -> bool:
    # Some scripts need the two joiners, which Python does not count as printable.
    return 0 < len(name) <= MAX_NAME and name.replace("\u200c", "").replace("\u200d", "").isprintable()


@transaction.atomic
def rename(topic: Topic, name: str) -> Topic:
    """Give it a name that regrouping keeps."""
    topic, name = _locked(topic), " ".join(name.split())
    if not is_valid_name(name):
        raise ValidationError({"name": f"Give a name of 1 to {MAX_NAME} printable characters."})
    if peers_of(topic).filter(name__iexact=name).exists():
        raise ValidationError({"name": "Another topic has this name. Choose another, or merge the two."})
    topic.name, topic.is_named_by_person, topic.is_named_by_provider = name, True, False
    topic.save(update_fields=["name", "is_named_by_person", "is_named_by_provider"])
    _changed(topic, "renamed")
    return topic


@transaction.atomic
def merge(topic: Topic, *, into: int) -> Topic:
    """Move its sessions or narrow topics to another topic, and return that one.

    The sessions keep their revisions, so a merge never makes a rule take history.
    """
    topic = _locked(topic)
    if (kept := peers_of(topic).filter(pk=into).first()) is None:
        level = "narrow" if topic.parent_id else "broad"
        raise ValidationError({"into": f"Choose another current {level} topic of this source."})
    topic.sessions.update(topic=kept)
    topic.children.update(parent=kept)
    Topic.objects.filter(Q(pk=topic.pk) | Q(merged_into=topic)).update(merged_into=kept)
    _changed(topic, "merged", into=kept.pk)
    return kept


def peers_of(topic: Topic) -> QuerySet[Topic]:
    """The source's other current topics of the same level."""
    current = Topic.objects.current().filter(source=topic.source_id, parent__isnull=topic.parent_id is None)
    return current.exclude(pk=topic.pk)


def _locked(topic: Topic) -> Topic:
    Source.objects.lock(topic.source_id)
    if (current := Topic.objects.current().filter(pk=topic.pk).first()) is None:
        raise ValidationError(
            {"topic": "This topic has been merged, or is no longer found. Use a current one."}
        )
    return current


def _changed(topic: Topic, verb: str, **values: int) -> None:
    team = topic.source.team_id
    audit.record(team, f"topic.{verb}", f"{topic.source}/{topic.pk}", after=values)
