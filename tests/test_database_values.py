"""The quick ways in which values go to and from Postgres."""

from datetime import UTC, datetime

import pytest
from django.db import connection

from autopop.models import Team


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
    assert (alone, in_array, alone.tzinfo) == (moment, moment, UTC)


def test_among_takes_ids_nulls_and_any_text(team, other_team):
    def found(**lookup):
        return list(Team.objects.filter(**lookup))

    assert found(pk__among=[]) == []
    assert found(pk__among=[team.pk, -1]) == found(pk__among=[None, team.pk]) == [team]
    assert found(name__among=["acme,globex", '"}', "globex"]) == [other_team]
