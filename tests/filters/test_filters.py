import pytest
from django.core.exceptions import ValidationError

from autopop import filters
from tests.helpers.chats import chat

CALL = {"function": {"name": "issue_refund", "arguments": "{}"}}


@pytest.fixture
def found(send):
    """What a filter finds: session ids, or in message mode the user texts of turns."""
    refund = chat("Money back, 100%!", "So SORRY.", "Danke", "Große Straße")
    refund[1] |= {"tool_calls": [CALL], "model": "small", "tokens": 50, "latency_ms": 1200.5, "cost": 0.002}
    refund[3] |= {"tags": ["german"], "error": "timeout", "metadata": {"step": 2}}
    metadata = {"plan": "Pro", "seats": 5.0, "a": {"b": True}, "topics": ["x", "y,z"]}
    send("refund", refund, tags=["Refund"], user="u1", metadata=metadata, started_at="2026-03-01T12:00:00Z")
    send("greek", chat("ΟΔΟΣ İade", "ПРИВЕТ мир"), tags=["a,b"], started_at="2026-03-02T12:00:00Z")

    def found(query, mode="session"):
        matches = filters.matching(query, mode=mode, among=filters.candidates(mode)).order_by("pk")
        return list(matches.values_list("external_id" if mode == "session" else "own_content", flat=True))

    return found


def test_each_condition_picks_its_sessions(found):
    expected = {
        "refund": [
            *("tags__any=refund,other", "tags__all=refund,german", "user__eq=U1", "user__exists=true"),
            *("input__contains=100%25", "output__contains=STRASSE", "output__starts_with=so"),
            *("output__ends_with=sorry.", r"output__regex=\bsorry\b", "tool__any=issue_refund"),
            *("model__eq=small", "error__exists=yes", "tokens__gte=50", "latency_ms__gt=1200"),
            *("session__eq=refund", "session__starts_with=REF", "cost__gt=0.001", "cost__eq=0.002"),
            *("message_count__eq=4", "started_at__lte=2026-03-01", "metadata.plan__eq=pro"),
            *("metadata.seats__eq=5", "metadata.seats__gt=4.5", "metadata.a.b__eq=true"),
            *('metadata.topics__all=x,"y,z"', "metadata.step__exists=true"),
        ],
        "greek": [
            *("input__contains=οδος", "input__contains=iade", "output__regex=^привет", 'tags__any="A,B"'),
            *("tags__none=german", "output__not_contains=sorry", "metadata.plan__ne=pro"),
            *("tokens__exists=false", "started_at__gt=2026-03-01", "user__ne=u1"),
            *("cost__exists=false", "session__any=greek,other"),
        ],
        "": ["input__contains=_", "tags__all=refund,other", "metadata.plan__gt=1", "tokens__lt=50"],
        "refund greek": ["", "tags__any=refund&or1.input__contains=iade"],
    }
    for ids, queries in expected.items():
        assert {query: " ".join(found(query)) for query in queries} == dict.fromkeys(queries, ids)


def test_in_message_mode_a_condition_is_about_the_turn(found):
    assert found("tags__all=refund,german", "message") == ["Danke"]
    assert found("tags__any=refund&output__not_contains=sorry", "message") == ["Danke"]
    assert found("tool__exists=true&error__exists=true", "message") == []
    assert len(found("message_count__eq=2", "message")) == 3


def test_a_repeated_condition_counts_each_time(found):
    assert found("output__contains=мир&output__contains=sorry") == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("tag__any=x", "no such field"),
        ("tags=x", "one of its operators"),
        ("tags__gt=1", "one of its operators"),
        ("tags.x__any=1", "no such field"),
        ("tags__any=", "Give a value"),
        ("tags__any=,", "one or more values"),
        ("output__contains", "Give a value"),
        ("output__contains=%00", "Null characters"),
        ("metadata__eq=1", "Name the metadata key"),
        ("tokens__gt=many", "Enter a number"),
        ("tokens__gt=NaN", "Enter a number"),
        ("started_at__gt=01/02/2026", "Give a date"),
        ("error__exists=maybe", "true or false"),
        ("output__regex=(", "not valid"),
        (r"output__regex=(a)\1", "not valid"),
        (r"output__regex=\pL", "regular expression"),
        ("&".join(["tags__any=x"] * 60), "AUTOPOP_MAX_FILTER_CONDITIONS"),
    ],
)
def test_a_bad_condition_is_an_error_that_names_its_cause(db, query, cause):
    with pytest.raises(ValidationError, match=cause):
        filters.check(query, mode="session")
