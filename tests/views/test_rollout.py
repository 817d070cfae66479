import pytest

from autopop.models import Flag, Team
from autopop.rules import backfills
from autopop.teams import flags, rollout
from autopop.teams.flags import AUTO_POPULATE, EVALUATIONS
from tests.helpers.chats import chat
from tests.helpers.uploading import started


def having(flag=EVALUATIONS):
    return {team.name for team in Team.objects.all() if flags.is_on(flag, team.pk)}


@pytest.fixture
def choose(admin_client, team):
    Team.objects.bulk_create(Team(name=f"team-{number}") for number in range(40))
    return lambda **data: admin_client.post("/rollout", {"flag": EVALUATIONS, **data}, follow=True)


@pytest.mark.parametrize("mode", ["everyone", "percent"])
def test_unticking_one_team_keeps_the_rest(choose, mode):
    choose(mode=mode, percent="60")
    unticked, *rest = having()
    choose(team=unticked, on="false")
    assert having() == set(rest)
    assert rollout.mode_of(Flag.objects.get(name=EVALUATIONS)) == "chosen"


def test_a_percentage_only_adds_teams_as_it_rises_and_a_bad_one_changes_nothing(choose):
    choose(mode="percent", percent="20")
    few = having()
    for bad in ("", "0", "100", "nan", "1.25"):
        assert "Give a percentage" in choose(mode="percent", percent=bad).text
    choose(mode="chosen")
    assert having() == few
    choose(mode="percent", percent="80")
    assert few < having()


def test_a_cell_says_when_its_prerequisite_holds_it_off(choose):
    choose(mode="nobody")
    assert choose(team="acme", on="true").text.count("Off: needs Evaluations") == 40
    assert having(AUTO_POPULATE) == {"acme"}


@pytest.mark.parametrize(("flag", "meanwhile"), [(EVALUATIONS, 0), (AUTO_POPULATE, 1)])
def test_rules_backfills_imports_and_runs_wait_for_their_flag(
    flag, meanwhile, team, source, dataset, make_rule, make_config, send, drain
):
    send("old", chat("q", "old"))
    rule = make_rule(dataset=dataset)
    make_config(dataset)
    backfills.start(rule)
    started(dataset, "output\nimported\n")
    rollout.switch(flag, team, on=False)
    send("new", chat("q", "new"))
    drain(600)
    assert source.sessions.count() == 2
    assert dataset.rows.count() == meanwhile
    assert team.runs.count() == 0
    rollout.switch(flag, team, on=True)
    drain()
    assert dataset.rows.count() == sum(run.results.count() for run in team.runs.all()) == 3
