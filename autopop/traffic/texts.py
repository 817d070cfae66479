"""Texts that a source stores once, by digest, for all the messages and spans that hold them.

A text lives for as long as a message, a span or another text refers to it. Whatever deletes messages or
spans does so inside `releasing`, which then deletes the texts that nothing else needs.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import itemgetter

from django.db import connection
from django.db.models import BigIntegerField, Func, QuerySet

from autopop.db import bulk, prepared
from autopop.models import Message, Session, Span, Text
from autopop.traffic.records import MessageRecord

# A text of fewer bytes takes less room inline than in a record of its own.
SHORTEST_SHARED = 100
# A message this long is shared even if nothing else holds its text yet.
LONG_MESSAGE = 2000

_LOCK = """
SELECT pg_advisory_xact_lock{mode}(hashtext('autopop_span'), mod(%s, 2147483647)::int),
    set_config('enable_seqscan', 'off', true)
"""
# OFFSET 0 forces one index look-up for each digest, even if the statistics say that the source is empty.
_OF_DIGESTS = """
FROM unnest(%s::bigint[]) AS wanted, LATERAL (
    SELECT digest, content, refs FROM autopop_text WHERE source_id = %s AND digest = wanted OFFSET 0
) AS text
"""

# Deletes the texts that nothing refers to. CASE makes Postgres try the cheapest check first.
_RELEASE = """
DELETE FROM autopop_text AS text WHERE source_id = %s AND digest = ANY(%s::bigint[]) AND CASE
    WHEN EXISTS (
        SELECT FROM autopop_message
        WHERE own_content IS NULL AND digest = text.digest AND source_id = text.source_id
    ) THEN false
    WHEN EXISTS (
        SELECT FROM autopop_text WHERE refs @> ARRAY[text.digest] AND source_id + 0 = text.source_id
    ) THEN false
    ELSE NOT EXISTS (SELECT FROM autopop_span WHERE refs @> ARRAY[text.digest] AND source_id = text.source_id)
END
RETURNING refs
"""


def lock(source_id: int, *, shared: bool = False) -> None:
    """Lock the source's spans and texts until commit.

    Requests that only append spans share this lock, and take no other. Whatever derives or deletes spans
    holds it alone, after the source's own lock. Both look up keys in tables that they are filling, so
    sequential scans are turned off as well.
    """
    prepared.rows(_LOCK.format(mode="_shared" if shared else ""), source_id)


def share_long(source_id: int, messages: Sequence[MessageRecord]) -> None:
    """Move system prompts and long texts out of messages that are about to be stored."""
    contents = {}
    for message in messages:
        shortest = SHORTEST_SHARED if message["role"] == "system" else LONG_MESSAGE
        if (content := message["own_content"]) and len(content) >= shortest and not message["tool_calls"]:
            contents[message["digest"]], message["own_content"] = content, None
    missing = contents.keys() - stored(source_id, contents)
    save(source_id, [(digest, contents[digest], None) for digest in missing])


def save(source_id: int, texts: Sequence[tuple[int, str, list[int] | None]]) -> None:
    """Store each digest, content and refs that is new. They are sorted so that writers cannot deadlock."""
    records = [
        {"source_id": source_id, "digest": digest, "content": content, "refs": refs or None}
        for digest, content, refs in sorted(texts, key=itemgetter(0))
    ]
    bulk.insert_missing(Text, records)


def stored(source_id: int, digests: Collection[int]) -> set[int]:
    """Return the digests, among these, whose texts the source has stored."""
    found = prepared.rows(f"SELECT digest {_OF_DIGESTS}", bulk.array(digests), source_id) if digests else []
    return {digest for (digest,) in found}


def load(source_id: int, digests: Collection[int]) -> dict[int, str]:
    """Load the texts with these digests, and all the texts that they refer to."""
    contents: dict[int, str] = {}
    while digests:
        found = prepared.rows(f"SELECT digest, content, refs {_OF_DIGESTS}", bulk.array(digests), source_id)
        contents.update((digest, content) for digest, content, _ in found)
        digests = {ref for *_, refs in found for ref in refs or ()} - contents.keys()
    return contents


@contextmanager
def releasing(source_id: int, *, spans: QuerySet[Span], messages: QuerySet[Message]) -> Iterator[None]:
    """Wrap a block that deletes these spans and messages. The caller locks the source."""
    lock(source_id)
    digests = {
        *spans.values_list(Func("refs", function="unnest", output_field=BigIntegerField()), flat=True),
        *messages.filter(own_content=None).values_list("digest", flat=True),
    }
    yield
    while digests:
        with connection.cursor() as cursor:
            cursor.execute(_RELEASE, [source_id, bulk.array(digests)])
            digests = {ref for (refs,) in cursor.fetchall() for ref in refs or ()}


def releasing_sessions(source_id: int, sessions: QuerySet[Session]) -> AbstractContextManager[None]:
    spans = Span.objects.filter(trace__session__in=sessions)
    return releasing(source_id, spans=spans, messages=Message.objects.filter(session__in=sessions))
