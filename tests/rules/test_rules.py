"""What rules take, when, and what becomes of their rows."""

import pytest
from django.core.exceptions import ValidationError

from autopop.datasets.rows import delete_rows, edit_row
from autopop.maintenance.deletion import delete_rule
from autopop.models import DatasetIngestionEntry, Row, RowVersion, Source
from autopop.rules import cursor, documents
from autopop.rules.editing import save_rule
from autopop.rules.ingestion import run_rule
from autopop.traffic.sources import save_source
from tests.helpers.chats import cells, chat
from tests.helpers.rules import both_modes


class TestNothingIsMissed:
    @both_modes
    def test_a_session_tagged_after_the_rule_passed_it_is_still_taken(self, mode, make_rule, send, drain):
        rule = make_rule(mode, filter="tags__any=escalated")
        send("s1", chat("q", "a"))
        drain()
        assert cells(rule.dataset) == []
        send("s1", tags=["Escalated"])
        drain(after=30 * 24 * 3600)
        assert [row.session.external_id for row in rule.dataset.current_rows()] == ["s1"]

    def test_a_clients_clock_plays_no_part(self, make_rule, send, drain):
        rule = make_rule()
        send("future", chat("q", "a1"), started_at="2099-01-01T00:00:00Z")
        drain()
        send("past", chat("q", "a2"), started_at="2001-01-01T00:00:00Z")
        drain()
        assert cells(rule.dataset) == ["a1", "a2"]

    def test_a_session_that_keeps_ahead_of_the_cursor_loses_no_turn(
        self, make_rule, send, drain, monkeypatch
    ):
        monkeypatch.setattr(cursor, "BATCH_SESSIONS", 2)
        rule = make_rule()
        send("busy", chat("q1", "a1"))
        for n in range(3):
            send(f"other-{n}", chat("q", "other"))
        send("busy", chat("q1", "a1", "q2", "a2"))
        run_rule(rule_id=rule.pk)
        drain()
        assert sorted(cells(rule.dataset)) == ["a1", "a2", "other", "other", "other"]

    def test_rows_that_outweigh_a_batch_come_over_several_runs(self, make_rule, send, drain, monkeypatch):
        monkeypatch.setattr(documents, "BATCH_BYTES", 1500)
        rule = make_rule()
        send("s", [{"role": "system", "content": "x" * 1000}, *chat(*"qaqbqcqdqe")])
        run_rule(rule_id=rule.pk)
        assert cells(rule.dataset) == ["a", "b"]
        drain()
        assert cells(rule.dataset) == list("abcde")
        assert rule.entries.count() == 5

    def test_a_paused_rule_catches_up(self, make_rule, send, drain):
        rule = make_rule(is_enabled=False)
        send("s", chat("q", "a"))
        drain()
        assert cells(rule.dataset) == []
        rule.is_enabled = True
        save_rule(rule)
        drain()
        assert cells(rule.dataset) == ["a"]


class TestRulesLookForward:
    @both_modes
    def test_a_new_rule_leaves_history_alone(self, mode, make_rule, send, drain):
        send("old", chat("q", "old"))
        rule = make_rule(mode)
        send("old", chat("q", "old"))
        send("new", chat("q", "new"))
        drain()
        assert cells(rule.dataset) == ["new"]

    def test_a_new_message_brings_its_own_turn_and_a_new_tag_brings_all(self, make_rule, send, drain):
        send("s", [{"role": "system", "content": "one"}, *chat("q1", "a1")], tags=["old"])
        rule = make_rule()
        send("s", [{"role": "system", "content": "two"}, *chat("q1", "a1", "q2", "a2")], tags=["old"])
        drain()
        assert cells(rule.dataset) == ["a2"]
        send("s", tags=["new"])
        drain()
        assert cells(rule.dataset) == ["a2", "a1"]
        assert cells(rule.dataset, "system") == ["two", "one"]

    def test_a_filter_edit_affects_only_the_future(self, make_rule, send, drain):
        rule = make_rule(filter="output__contains=x")
        send("s1", chat("q", "x1", "q", "y1"))
        drain()
        rule.filter = "output__contains=y"
        save_rule(rule)
        send("s2", chat("q", "x2", "q", "y2"))
        drain()
        assert cells(rule.dataset) == ["x1", "y2"]


class TestUnfinishedConversations:
    @pytest.mark.parametrize(("mode", "quiet"), [("message", 15), ("session", 300)])
    def test_each_message_restarts_the_wait_and_a_tag_does_not(self, mode, quiet, make_rule, send, drain):
        rule = make_rule(mode, quiet_seconds=None)
        send("s", chat("q", "a"))
        drain(after=0)
        drain(after=quiet - 5)
        send("s", chat("q", "a", "q2"))
        drain(after=quiet - 5)
        assert cells(rule.dataset) == []
        send("s", tags=["late"])
        drain(after=5)
        assert cells(rule.dataset) == ["a"]
        assert not rule.pending.exists()

    @both_modes
    def test_an_ending_cuts_the_wait_short(self, mode, make_rule, send, drain):
        rule = make_rule(mode, quiet_seconds=300)
        send("s", chat("q", "a"))
        drain()
        send("s", ended=True)
        drain()
        assert cells(rule.dataset) == ["a"]

    def test_a_message_that_comes_while_the_rule_reads_makes_it_wait_again(
        self, make_rule, send, drain, monkeypatch
    ):
        rule = make_rule("session", quiet_seconds=60)
        send("s", chat("q", "a"))
        real_map_items = documents.map_items

        def interrupted(rule, items):
            send("s", chat("q", "a", "q2", "half"))
            return real_map_items(rule, items)

        monkeypatch.setattr(documents, "map_items", interrupted)
        drain(after=60)
        assert cells(rule.dataset) == []
        drain(after=60)
        assert cells(rule.dataset) == ["half"]

    @both_modes
    def test_a_regenerated_answer_gives_the_same_row_a_new_version_and_score(
        self, mode, make_rule, make_config, send, drain
    ):
        rule = make_rule(mode, filter="output__contains=no")
        make_config(rule.dataset)
        send("s", chat("q", "no"))
        drain()
        send("s", chat("q", "sorry"))
        drain()
        row = rule.dataset.current_rows().get()
        scored = row.results.order_by("pk").values_list("row_version__cells", "passed", "is_latest")
        assert [(cells["output"], *rest) for cells, *rest in scored] == [
            ("no", False, False),
            ("sorry", True, True),
        ]

    @both_modes
    def test_tags_and_metadata_make_no_version(self, mode, make_rule, send, drain):
        make_rule(mode)
        send("s", chat("q", "a"))
        drain()
        send("s", tags=["bad"], metadata={"score": 0})
        drain()
        assert RowVersion.objects.count() == 1

    @both_modes
    def test_a_row_that_a_person_edited_is_left_alone(self, mode, make_rule, send, drain):
        rule = make_rule(mode)
        send("s", chat("q1", "a1", "q2", "a2"))
        drain()
        edit_row(rule.dataset.current_rows().last(), changes={"output": "mine"})
        send("s", chat("q1", "a1", "q2", "again"))
        drain()
        send("s", chat("q1", "cut"))
        drain()
        assert cells(rule.dataset)[-1] == "mine"

    def test_a_row_is_retired_while_its_turn_is_gone(self, make_rule, send, drain):
        rule = make_rule()
        send("s", chat("q1", "a1", "q2", "a2"))
        drain()
        first_ids = [row.pk for row in rule.dataset.current_rows()]
        send("s", chat("q1", "a1", "edited", "b"))
        drain()
        assert cells(rule.dataset) == ["a1", "b"]
        send("s", chat("q1", "a1", "q2", "a2", "q3", "a3"))
        drain()
        assert cells(rule.dataset) == ["a1", "a2", "a3"]
        assert [row.pk for row in rule.dataset.current_rows()][:2] == first_ids
        rule.dataset.refresh_from_db()
        assert rule.dataset.row_count == 3


class TestEachSourceEntersOnce:
    @both_modes
    def test_the_first_rule_owns_the_row_and_the_second_gets_an_entry(self, mode, make_rule, send, drain):
        first = make_rule(mode, mapping={"mine": "output"})
        send("s", chat("q", "a"))
        drain()
        second = make_rule(mode, dataset=first.dataset, name="second", mapping={"theirs": "output"})
        send("s", chat("q", "b"))
        drain()
        row = Row.objects.get()
        assert row.rule == first
        assert row.version.cells == {"mine": "b"}
        assert sorted(row.entries.values_list("rule", flat=True)) == [first.pk, second.pk]

    @both_modes
    def test_a_deleted_row_outlasts_its_rule_and_its_messages(self, mode, source, make_rule, send, drain):
        rule = make_rule(mode)
        send("s", chat("q", "a"))
        drain()
        delete_rows(dataset=rule.dataset, rows=Row.objects.all())
        send("s", chat("q", "regenerated"), tags=["again"])
        drain()
        delete_rule(rule)
        source.sessions.all().delete()
        make_rule(mode, dataset=rule.dataset)
        send("s", chat("q", "a"))
        drain()
        assert cells(rule.dataset) == []

    def test_rows_outlast_their_rule_and_pass_to_the_next(self, make_rule, send, drain):
        rule = make_rule("session")
        send("s", chat("q", "a"))
        drain()
        delete_rule(rule)
        assert cells(rule.dataset) == ["a"]
        make_rule(dataset=rule.dataset)
        send("s", chat("q", "a", "q2", "a2"))
        drain()
        assert cells(rule.dataset) == ["a2"]

    def test_rows_entries_and_the_cursor_commit_together(self, make_rule, send, drain, monkeypatch):
        rule = make_rule()
        send("s", chat("q", "a"))
        with monkeypatch.context() as patch:
            patch.setattr(cursor, "next_due", lambda rule: 1 / 0)
            drain()
        rule.refresh_from_db()
        assert rule.last_run_status == "error"
        assert rule.consecutive_failure_count == 1
        assert rule.caught_up_revision == 0
        assert Row.objects.count() == 0
        assert DatasetIngestionEntry.objects.count() == 0

        send("s2", chat("q", "b"))
        drain(after=60)
        rule.refresh_from_db()
        assert rule.last_run_status == "success"
        assert rule.consecutive_failure_count == 0
        assert rule.last_error == ""
        assert cells(rule.dataset) == ["a", "b"]


class TestCells:
    CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
    CONVERSATION = [
        {"role": "system", "content": "Be kind."},
        {"role": "assistant", "content": "Welcome!"},
        {"role": "user", "content": "Hi."},
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "content": "Checking.", "tool_calls": [CALL], "tokens": 3},
        {"role": "tool", "content": "shipped", "tool_call_id": "c1"},
        {"role": "assistant", "content": "On its way.", "context": ["policy"], "tokens": 4},
        {"role": "user", "content": "And now?"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "user", "content": "Hello?"},
    ]

    def test_each_answered_turn_is_a_row(self, make_rule, send, drain):
        rule = make_rule()
        send("s", self.CONVERSATION, metadata={"plan": "pro"})
        drain()
        first, second = (row.version.cells for row in rule.dataset.current_rows())
        assert first == {
            "input": "Hi.\n\nWhere is it?",
            "output": "On its way.",
            "history": [{"role": "assistant", "content": "Welcome!"}],
            "system": "Be kind.",
            "tool_calls": [{"id": "c1", "name": "find", "arguments": {"order": 7}}],
            "context": ["shipped", "policy"],
            "metadata": {"plan": "pro"},
        }
        assert second["output"] == ""
        assert len(second["history"]) == 6

    def test_a_session_row_holds_the_whole_conversation(self, make_rule, send, drain):
        rule = make_rule("session")
        send("s", self.CONVERSATION)
        drain()
        row = rule.dataset.current_rows().get().version.cells
        assert row["input"] == "Hi.\n\nWhere is it?"
        assert row["output"] == "On its way."
        assert len(row["messages"]) == 10
        assert len(row["tool_calls"]) == 2
        assert row["system"] == "Be kind."

    def test_a_mapping_chooses_the_columns(self, make_rule, send, drain):
        rule = make_rule(mapping={"tools": "tool_calls[].name", "plan": "metadata.1st plan", "n": "tokens"})
        send("s", self.CONVERSATION, metadata={"1st plan": "pro"})
        drain()
        assert rule.dataset.current_rows()[0].version.cells == {"tools": ["find"], "plan": "pro", "n": 7}

    def test_a_late_turn_has_the_last_twenty_messages_and_the_first_system_prompt(
        self, make_rule, send, drain
    ):
        texts = [str(n) for n in range(100)]
        send("s", [{"role": "system", "content": "Be kind."}, *chat(*texts)])
        rule = make_rule()
        send("s", chat("q", "a"), append=True)
        drain()
        row = rule.dataset.current_rows().get().version.cells
        assert [message["content"] for message in row["history"]] == texts[-20:]
        assert row["system"] == "Be kind."


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"filter": "tag__any=x"}, "filter"),
        ({"mapping": {"a": "outptu"}}, "mapping"),
        ({"mapping": {"a": "tool_calls[."}}, "mapping"),
        ({"mapping": {"a": "shout(output)"}}, "mapping"),
        ({"mapping": {"": "output"}}, "mapping"),
        ({"sample_rate": 2}, "sample_rate"),
        ({"name": "two words"}, "name"),
    ],
)
def test_a_rule_that_could_not_work_is_refused(make_rule, dataset, settings, field):
    with pytest.raises(ValidationError) as refusal:
        make_rule(dataset=dataset, **settings)
    assert list(refusal.value.message_dict) == [field]


def test_a_rule_is_refused_another_teams_source_and_another_mode(make_rule, dataset, other_team):
    with pytest.raises(ValidationError, match="this team's sources"):
        make_rule(dataset=dataset, source=save_source(Source(team=other_team, name="bot")))
    rule = make_rule(dataset=dataset)
    rule.mode = "session"
    with pytest.raises(ValidationError, match="in message mode"):
        save_rule(rule)
