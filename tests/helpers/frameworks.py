"""Traces in the shapes of agent frameworks."""

from tests.helpers.otlp import span
from tests.helpers.senders import call, user

SESSION = {"session.id": "s1"}
ASKED = [user("Q")]
FIND = call("find", "c1", item="atlas")
PLAIN, WITH_TOOL = ["u:Q", "a:A"], ["u:Q", "c:find", "t:2", "a:A"]


def lines(session):
    """ "u:Hi" is a user's message, "c:find" a call of a tool, and "t:ok" its result."""
    return [
        line
        for message in session.transcript()
        for line in [f"c:{name}" for name in message.tools] or [f"{message.role[0]}:{message.content}"]
    ]


def root(attributes=None, **fields):
    return span((attributes or {}) | SESSION, **({"seconds": 20} | fields))


def step(number, attributes, **fields):
    """A span inside the root. Steps run in the order of their numbers, which begin at 2."""
    return span(attributes, **({"id": number, "parent": 1, "start": number} | fields))
