"""The quick ways in which values go to and from Postgres, and are found there."""

from datetime import UTC, datetime

import psycopg
import pytest
from django.db import connection, transaction

from autopop import filters
from autopop.db import queue
from autopop.models import EvaluationResult, Message, Row, Team
from autopop.teams import keys
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store
from tests.helpers.chats import chat


@pytest.mark.parametrize(
    "moment",
    [
        datetime(1, 1, 1, tzinfo=UTC),
        datetime(2026, 3, 4, 5, 6, 7, 120_000, tzinfo=UTC),
        datetime.max.replace(tzinfo=UTC),
    ],
)
def test_a_time_comes_back_as_it_went(db, moment):
    with connection.cursor() as cursor:
        cursor.execute("SELECT %s::timestamptz, ARRAY[%s::timestamptz]", [moment, moment])
        alone, (in_array,) = cursor.fetchone()
    assert alone == moment
    assert in_array == moment
    assert alone.tzinfo == UTC


def test_among_takes_ids_nulls_and_any_text(team, other_team):
    def found(**lookup):
        return list(Team.objects.filter(**lookup))

    assert found(pk__among=[]) == []
    assert found(pk__among=[team.pk, -1]) == found(pk__among=[None, team.pk]) == [team]
    assert found(name__among=["acme,globex", '"}', "globex"]) == [other_team]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("model", [Row, EvaluationResult])
def test_a_batch_does_not_read_all_of_the_table_that_it_fills(make_rule, make_config, send, drain, model):
    table = model._meta.db_table

    def whole_reads():
        with connection.cursor() as cursor:
            cursor.execute("SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = %s", [table])
            return cursor.fetchone()[0]

    rule = make_rule()
    make_config(rule.dataset)
    send("first", chat("Where is it?", "On its way."))
    drain()
    send("second", chat("Where is it?", "On its way."))
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE {table}")  # now it is known to be small
    if model is EvaluationResult:
        drain(only=[queue.WAKE_RULES, queue.RUN_RULE, queue.START_DUE_RUNS])
    with transaction.atomic():
        before = whole_reads()
        drain(only=[queue.WAKE_RULES, queue.RUN_RULE, queue.RUN_JOB])
        assert whole_reads() == before
    assert model.objects.count() == 2


def test_a_filter_on_turns_looks_up_only_their_own_sessions(source):
    updates = [SessionUpdate(id=str(n), messages=chat("Hi", "Hello"), tags=["a"]) for n in range(500)]
    store(source_id=source.pk, updates=updates)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE autopop_session, autopop_message")
    turns = Message.objects.filter(starts_turn=True).values_list("pk", flat=True)[:250]
    found = filters.matching(
        "tags__any=a", mode="message", among=Message.objects.filter(pk__among=list(turns))
    )
    assert found.count() == 250
    assert "Seq Scan on autopop_session" not in found.explain()


@pytest.mark.django_db(transaction=True)
def test_a_key_is_found_after_the_connection_was_cut(team):
    secret = keys.create_key(team=team, name="Tests")
    with pytest.raises(psycopg.OperationalError):
        connection.connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    assert keys.find_key(secret).team == team
