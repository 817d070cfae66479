"""Topics that are stored directly, for tests that do not need them to be found."""

from types import SimpleNamespace

import numpy as np

from autopop.models import SessionVector
from autopop.topics import clustering
from tests.helpers.chats import chat

OPENINGS = {
    "refunds": ["Where is my refund?", "I want my money back."],
    "invoices": ["Send me the invoice."],
    "parcels": ["My parcel is late."],
}


def add_topics(source, send):
    """Billing holds refunds and invoices, and delivery holds parcels. The session `other` is unassigned."""
    made = {name: source.topic_set.create(name=name) for name in ("billing", "delivery")}
    for name, openings in OPENINGS.items():
        parent = made["delivery" if name == "parcels" else "billing"]
        made[name] = source.topic_set.create(name=name, parent=parent)
        for number, opening in enumerate(openings):
            send(f"{name}-{number}", chat(opening, "No." if number else "So sorry."))
        source.sessions.filter(external_id__startswith=name).update(topic=made[name])
    send("other", chat("Hello", "So sorry."))
    return SimpleNamespace(**made)


def add_vector(session, vector=(1, 0), *, similarity=0.9, digest=None):
    """Stores a vector for a session that has its topic."""
    return SessionVector.objects.create(
        session=session,
        source=session.source,
        digest=session.pk if digest is None else digest,
        vector=clustering.pack(clustering.normalised(np.array(vector, dtype=float))),
        found_topic=session.topic,
        similarity=similarity,
    )
