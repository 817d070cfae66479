"""`skip_similar` and `max_per_group`. These use the real English model, which the first run downloads."""

from types import SimpleNamespace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from autopop import tasks
from autopop.analysis import reports
from autopop.datasets import rows, similar_rows
from autopop.db import queue
from autopop.models import Row, RowOrigin, Wakeup
from autopop.rules import backfills, documents, editing, ingestion, similar
from autopop.text import embeddings
from tests.helpers.chats import cells, chat
from tests.helpers.erasing import columns_holding
from tests.helpers.rules import DAY, both_modes, places
from tests.helpers.sent_form import SentForm
from tests.helpers.threads import together

REFUND, REWORDED = "I want a refund for my order", "I would like a refund for my order"
NEGATED, PASSWORD = "I do not want a refund for my order", "How do I reset my password?"
SIMILAR = {"columns": ["input"]}
RULES = "/datasets/cases/rules"


@pytest.fixture
def ask(send, drain):
    """Send each question as a session of that name, and let the workers finish."""

    def ask(*questions, **fields):
        for question in questions:
            send(question, chat(question, "Sorry."), **fields)
        drain()

    return ask


@pytest.fixture
def worker(drain, monkeypatch):
    """Workers run while a request waits for one."""
    clock = SimpleNamespace(monotonic=reports.time.monotonic, sleep=lambda _: drain())
    monkeypatch.setattr(reports, "time", clock)


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setenv("AUTOPOP_EMBEDDING_MODEL", "no-such-model")
    return lambda: monkeypatch.delenv("AUTOPOP_EMBEDDING_MODEL")


def inputs(rule):
    return cells(rule.dataset, "input")


def first_row(rule):
    return Row.objects.filter(pk=rule.dataset.current_rows()[0].pk)


@both_modes
def test_only_what_is_new_is_added_within_a_batch_and_across_batches(make_rule, ask, mode):
    rule = make_rule(mode, skip_similar=SIMILAR)
    ask(REFUND, REWORDED, NEGATED)
    ask(PASSWORD, REFUND.upper())
    assert inputs(rule) == [REFUND, NEGATED, PASSWORD]
    assert places(rule, REWORDED) == ["similar"]
    assert rule.history.values_list("duplicates", "similar", "in_full_group").get() == (0, 2, 0)


def test_quick_workers_never_load_the_model_and_no_transaction_is_open_while_embedding(
    make_rule, send, drain, monkeypatch
):
    depths, load = [], embeddings.load
    monkeypatch.setattr(embeddings, "load", lambda: depths.append(len(connection.atomic_blocks)) or load())
    rule = make_rule(skip_similar=SIMILAR)
    send("s", chat(REFUND, "Sorry."))
    backfills.start(rule)
    editing.run_now(rule)
    drain(only=[queue.WAKE_RULES, queue.RUN_RULE, queue.RUN_BACKFILL])
    assert depths == []
    assert Wakeup.objects.filter(cluster="slow", task__contains="run_slow").count() == 2
    drain()
    assert depths == [len(connection.atomic_blocks)]
    assert inputs(rule) == [REFUND]


def test_a_row_that_comes_during_embedding_is_compared_too(make_rule, ask, monkeypatch):
    rule, prepare = make_rule(skip_similar=SIMILAR), similar.Comparer.prepare

    def prepare_and_lose_the_race(comparer):
        prepare(comparer)
        rows.add_rows(dataset=rule.dataset, rows=[({"input": REFUND}, None)], origin=RowOrigin.API)

    monkeypatch.setattr(similar.Comparer, "prepare", prepare_and_lose_the_race)
    ask(REWORDED)
    assert inputs(rule) == [REFUND]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("option", [{"skip_similar": SIMILAR}, {"max_per_group": {"by": "tags", "rows": 1}}])
def test_racing_rules_and_a_backfill_add_one_row(make_rule, dataset, send, option):
    rules = [make_rule(dataset=dataset, name=name, filter=f"user__eq={name}", **option) for name in "abc"]
    for rule, question in zip(rules, [REFUND, REWORDED, REFUND.upper()], strict=True):
        send(question, chat(question, "Sorry."), user=rule.name)
    backfill = backfills.start(rules[2])
    together(
        lambda: tasks.run_slow_rule(rules[0].pk),
        lambda: tasks.run_slow_rule(rules[1].pk),
        lambda: tasks.run_slow_backfill(backfill.pk),
    )
    assert dataset.current_rows().count() == 1
    assert sum(rule.skipped_items.count() for rule in rules) == 2


def test_a_turn_that_another_rule_has_just_added_is_not_skipped_for_its_own_row(
    make_rule, dataset, send, monkeypatch
):
    limited = make_rule(dataset=dataset, max_per_group={"by": "tags", "rows": 1})
    other, map_items = make_rule(dataset=dataset, name="other"), documents.map_items

    def lose_the_race(rule, items):
        if rule == limited:
            editing.run_now(other)
        return map_items(rule, items)

    monkeypatch.setattr(documents, "map_items", lose_the_race)
    send("s", chat(REFUND, "Sorry."))
    editing.run_now(limited)
    assert (limited.entries.count(), limited.skipped_items.count()) == (1, 0)


def test_much_text_and_many_unread_rows_are_taken_in_slices(make_rule, ask, monkeypatch):
    monkeypatch.setattr(similar, "BATCH_BYTES", 1)
    monkeypatch.setattr(similar_rows, "SLICE_SECONDS", 0)
    monkeypatch.setattr(similar_rows, "EMBED_ROWS", 1)
    live = make_rule(skip_similar=SIMILAR)
    ask(REWORDED, NEGATED, PASSWORD)
    late = make_rule(name="late", skip_similar=SIMILAR)
    stored = [({"input": text}, None) for text in ("Hello", "Where is my parcel?", REFUND)]
    rows.add_rows(dataset=late.dataset, rows=stored, origin=RowOrigin.API)
    backfill = backfills.start(late)
    ask()
    backfill.refresh_from_db()
    assert inputs(live) == [REWORDED, NEGATED, PASSWORD]
    assert (backfill.status, backfill.added, backfill.similar, backfill.crashes) == ("completed", 2, 1, 0)


def test_without_the_model_a_rule_and_its_backfill_wait_and_say_why(
    api, owner, make_rule, dataset, ask, drain, no_model
):
    rule = make_rule(dataset=dataset, skip_similar=SIMILAR)
    ask(REFUND, REWORDED)
    backfill = backfills.start(rule)
    for _ in range(12):
        drain(60)
    shown = api("GET", f"{RULES}/rule")
    backfill.refresh_from_db()
    assert (shown["is_enabled"], shown["consecutive_failure_count"], inputs(rule)) == (True, 0, [])
    assert "AUTOPOP_EMBEDDING_MODEL" in shown["last_error"]
    assert (backfill.status, backfill.error) == ("running", shown["last_error"])
    assert "Waiting for the embedding model" in owner.get(rule.get_absolute_url()).text
    assert api("GET", f"{RULES}/rule/explain?session={REFUND}")["reason"] == shown["last_error"]
    assert rule.history.filter(status="error").count() == 1

    no_model()
    drain(60)
    backfill.refresh_from_db()
    assert inputs(rule) == [REFUND]
    assert (api("GET", f"{RULES}/rule")["last_error"], backfill.status, backfill.error) == (
        "",
        "completed",
        "",
    )


def test_the_same_words_need_no_model(make_rule, ask, no_model):
    rule = make_rule(skip_similar=SIMILAR | {"threshold": 1})
    ask(REFUND, REFUND.upper() + "!", REWORDED)
    assert inputs(rule) == [REFUND, REWORDED]


def test_workers_that_keep_dying_while_they_embed_are_counted(make_rule, send, monkeypatch):
    def die(comparer):
        raise SystemExit

    rule = make_rule(skip_similar=SIMILAR)
    send("s", chat(REFUND, "Sorry."))
    monkeypatch.setattr(similar.Comparer, "prepare", die)
    for _ in range(rule.MAX_CRASHES):
        with pytest.raises(SystemExit):
            ingestion.run_slow_rule(rule_id=rule.pk)
    ingestion.run_slow_rule(rule_id=rule.pk)
    rule.refresh_from_db()
    assert "Workers stopped 3 times" in rule.last_error


@pytest.mark.parametrize("change", ["delete", "edit", "erase"])
def test_when_a_row_goes_the_first_that_resembled_it_takes_its_place(api, make_rule, ask, change):
    rule = make_rule(skip_similar=SIMILAR)
    ask(REFUND, REWORDED, REWORDED.upper())
    if change == "delete":
        rows.delete_rows(dataset=rule.dataset, rows=first_row(rule))
    elif change == "edit":
        rows.edit_row(first_row(rule).get(), changes={"input": PASSWORD})
    else:
        api("POST", "/sources/bot/erasures", {"session": REFUND}, status=200)
    ask()
    assert inputs(rule) == [PASSWORD] * (change == "edit") + [REWORDED]
    assert rule.skipped_items.get().duplicate_of == rule.dataset.current_rows().last()


@pytest.mark.parametrize("rule_is", ["paused", "deleted"])
def test_an_erasure_leaves_no_vector_or_score_of_its_text(api, make_rule, dataset, ask, rule_is):
    rule = make_rule(dataset=dataset, skip_similar=SIMILAR, max_per_group={"by": "tags", "rows": 1})
    ask(REFUND, PASSWORD, tags=["zebra"], user="ann")
    ask(REWORDED)
    editing.pause(rule) if rule_is == "paused" else api("DELETE", f"{RULES}/rule")
    assert (dataset.vectors.count(), dataset.skipped_items.count()) == (1, 2)
    api("POST", "/erasures", {"user": "ann"}, status=200)
    assert not dataset.vectors.exists()
    assert not dataset.skipped_items.exclude(similarity=None, duplicate_of=None).exists()
    assert not columns_holding("zebra", REFUND)


def test_what_the_daily_cap_holds_back_keeps_nothing_out(make_rule, ask, drain):
    rule = make_rule(skip_similar=SIMILAR, daily_cap=1)
    ask(PASSWORD, REFUND, REWORDED)
    assert places(rule, REWORDED) == ["capped"]
    drain(DAY)
    assert inputs(rule) == [PASSWORD, REFUND]


@both_modes
def test_the_api_explains_a_skipped_turn_and_adds_it(api, make_dataset, make_rule, ask, mode):
    rule = make_rule(dataset=make_dataset(mode=mode), skip_similar=SIMILAR)
    ask(REFUND, REWORDED)
    why = api("GET", f"{RULES}/rule/explain?session={REWORDED}")
    assert (why["place"], why["row_id"]) == ("similar", first_row(rule).get().pk)
    assert 0.9 <= why["similarity"] < 1
    assert "turn" in api.refusal(
        422, "POST", f"{RULES}/rule/add", {"session": REWORDED, "turn": None if why["turn"] else 1}
    )

    body = {"session": REWORDED, "turn": why["turn"]}
    added = api("POST", f"{RULES}/rule/add", body, status=200)
    assert rule.dataset.current_rows().get(pk=added["row_id"]).version.cells["input"] == REWORDED
    assert api("GET", f"{RULES}/rule")["rows_added"] == 2
    assert not rule.skipped_items.exists()
    assert api("POST", f"{RULES}/rule/add", body, status=200) == added
    rows.delete_rows(dataset=rule.dataset, rows=Row.objects.filter(pk=added["row_id"]))
    api.refusal(422, "POST", f"{RULES}/rule/add", body)


def test_a_sessions_page_links_to_the_row_and_adds_just_one_turn(owner, member, make_rule, talk):
    rule = make_rule(skip_similar=SIMILAR)
    talk(chat(REFUND, "Sorry.", REWORDED, "Sorry.", REFUND, "Sorry."))
    session = rule.source.sessions.get()
    page = owner.get(reverse("session_rules", args=["acme", "bot", session.pk])).text
    assert page.count(f'href="{first_row(rule).get().get_absolute_url()}"') == 3
    assert "Similarity 1.00" in page
    assert "Turn 1: row" in page
    assert "Turn 2 is like row" in page
    assert 'name="skipped" value="2"' in page
    add = reverse("add_by_rule", args=["acme", "bot", session.pk, rule.dataset, rule])
    owner.post(add, {"skipped": "2"})
    assert inputs(rule) == [REFUND, REWORDED]
    assert "has not skipped this" in owner.post(add, {"skipped": "9"}, follow=True).text


def calling(tool):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    return [*chat("Hi"), {"role": "assistant", "content": "Done.", "tool_calls": [call]}]


@both_modes
@pytest.mark.parametrize(
    ("by", "session"),
    [
        ("tags", lambda value: {"messages": chat("Hi", "Hello"), "tags": [value]}),
        (
            "metadata.plan.name",
            lambda value: {"messages": chat("Hi", "Hello"), "metadata": {"plan": {"name": value}}},
        ),
        ("tool", lambda value: {"messages": calling(value)}),
        ("column.input", lambda value: {"messages": chat(value, "Hello")}),
    ],
)
def test_a_group_gets_at_most_its_rows(make_rule, send, drain, mode, by, session):
    rule = make_rule(mode, max_per_group={"by": by, "rows": 2})
    for batch in (["a1", "a2", "a3", "b1"], ["a4", "b2", "b3"]):
        for name in batch:
            send(name, **session(name[0]))
        drain()
    assert [row.session.external_id for row in rule.dataset.current_rows()] == ["a1", "a2", "b1", "b2"]
    assert places(rule, "b3") == ["group_full"]
    assert rule.history.values_list("duplicates", "similar", "in_full_group").get() == (0, 0, 3)


def test_each_value_needs_room_and_no_value_is_a_group(make_rule, ask):
    rule = make_rule(max_per_group={"by": "tags", "rows": 1})
    ask("a", tags=["a"])
    ask("a and b", tags=["a", "b"])
    ask("b", tags=["b"])
    ask("none", "none again")
    assert inputs(rule) == ["a", "b", "none"]


def test_a_deleted_row_makes_room_for_the_next_match_or_a_backfill(make_rule, ask):
    rule = make_rule(max_per_group={"by": "tags", "rows": 1})
    ask("first", "second")
    rows.delete_rows(dataset=rule.dataset, rows=first_row(rule))
    ask("third")
    assert inputs(rule) == ["third"]
    rows.delete_rows(dataset=rule.dataset, rows=first_row(rule))
    backfills.start(rule)
    ask()
    assert inputs(rule) == ["second"]


def test_a_turn_that_replaces_another_takes_its_place_in_a_full_group(make_rule, talk):
    rule = make_rule(max_per_group={"by": "tags", "rows": 2})
    talk(chat("Hi", "Hello", "first", "Sorry."))
    talk(chat("Hi", "Hello", "Edited", "Sorry."))
    assert inputs(rule) == ["Hi", "Edited"]


def test_what_a_full_group_leaves_out_keeps_nothing_similar_out(make_rule, send, drain):
    rule = make_rule(skip_similar=SIMILAR, skip_duplicates=True, max_per_group={"by": "tags", "rows": 1})
    for number, (question, tag) in enumerate(
        [(PASSWORD, "a"), (REFUND, "a"), (REFUND, "b"), (REWORDED, "c")]
    ):
        send(f"s{number}", chat(question, "Sorry."), tags=[tag])
    drain()
    assert [places(rule, f"s{n}")[0] for n in range(4)] == ["in_row", "group_full", "in_row", "similar"]


def test_a_batch_of_repeats_counts_no_groups(make_rule, ask):
    make_rule(skip_similar=SIMILAR, max_per_group={"by": "tags", "rows": 5})

    def counts_groups(question):
        with CaptureQueriesContext(connection) as queries:
            ask(question)
        return any("LEFT JOIN unnest(found)" in query["sql"] for query in queries)

    assert [counts_groups(each) for each in (REFUND, REWORDED)] == [True, False]


def test_a_limit_by_topic_waits_for_topics(api, owner, make_rule, ask, drain):
    rule = make_rule(max_per_group={"by": "topic", "rows": 2})
    forms = ["I want {}", "Please help me with {}", "I need {}", "Can I get {}?", "What about {}?", "{} now"]
    subjects = ["a refund for my order", "a new password for my account", "a flight to Paris"]
    ask(*(form.format(subject) + end for subject in subjects for form in forms for end in ("", " Thanks")))
    assert (inputs(rule), places(rule, REFUND)) == ([], ["waiting"])
    assert "Topics are off" in owner.get(rule.get_absolute_url()).text
    api("PATCH", "/sources/bot", {"topics": True})
    drain()
    drain(60)
    topics = set(rule.source.sessions.values_list("topic", flat=True)) - {None}
    assert len(topics) > 1
    assert {rule.dataset.current_rows().filter(session__topic=each).count() for each in topics} == {2}
    assert set(rule.skipped_items.values_list("full_group", flat=True)) == {""}


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({"skip_similar": {"columns": ["nope"]}}, "skip_similar.columns", "no column “nope”"),
        ({"skip_similar": SIMILAR, "mapping": {"q": "input"}}, "skip_similar.columns", "It has: q."),
        ({"skip_similar": {"columns": []}}, "skip_similar.columns", "at least 1"),
        ({"skip_similar": SIMILAR | {"threshold": 90}}, "skip_similar.threshold", "less than or equal to 1"),
        ({"skip_similar": SIMILAR | {"threshold": 0}}, "skip_similar.threshold", "greater than 0"),
        ({"max_per_group": {"by": "colour", "rows": 1}}, "max_per_group.by", "Use one of: model, tags"),
        ({"max_per_group": {"by": "label.tone", "rows": 1}}, "max_per_group.by", "no scores"),
        ({"max_per_group": {"by": "column.nope", "rows": 1}}, "max_per_group.by", "no column “nope”"),
        ({"max_per_group": {"by": "tags", "rows": 0}}, "max_per_group.rows", "greater than or equal to 1"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(api, source, dataset, body, field, words):
    for path in (RULES, f"{RULES}/+preview"):
        assert words in api.refusal(422, "POST", path, {"name": "r", "source": "bot", **body})[field]


@pytest.mark.parametrize("column", ["input", "output"])
def test_a_column_that_an_option_reads_cannot_be_removed(api, make_rule, dataset, ask, column):
    make_rule(dataset=dataset, skip_similar=SIMILAR, max_per_group={"by": "column.output", "rows": 1})
    ask(REFUND)
    assert "Change that option" in api.refusal(422, "DELETE", f"/datasets/cases/columns/{column}")["column"]


def test_the_options_are_read_back_exported_audited_and_cleared(api, team, source, dataset):
    limit = {"by": "tags", "rows": 3}
    made = api("POST", RULES, {"name": "r", "source": "bot", "skip_similar": SIMILAR, "max_per_group": limit})
    assert (made["skip_similar"], made["max_per_group"]) == (SIMILAR | {"threshold": 0.9}, limit)
    document = api("GET", "/definitions")
    assert document["datasets"][0]["rules"][0]["max_per_group"] == limit
    del document["datasets"][0]["rules"][0]["skip_similar"]["threshold"]
    assert api("PUT", "/definitions", document)["changes"] == []
    assert api("PATCH", f"{RULES}/r", {"skip_similar": None})["max_per_group"] == limit
    assert api("GET", f"{RULES}/r")["skip_similar"] is None
    assert "skip_similar" in team.audit_entries.latest("pk").before


def test_the_apis_preview_waits_for_a_worker_and_shows_pairs(api, dataset, ask, worker):
    ask(REFUND, REWORDED, "Where is my order?")
    found = api("POST", f"{RULES}/+preview", {"source": "bot", "skip_similar": SIMILAR}, status=200)
    assert (found["rows"], found["skips"]["repeats"], len(found["samples"])) == (2, 1, 2)
    pairs = [(each["is_skipped"], each["text"], each["other_text"]) for each in found["skips"]["pairs"]]
    assert pairs == [(True, REWORDED, REFUND), (False, "Where is my order?", REFUND)]
    assert not dataset.rows.exists()
    assert not [column for column in columns_holding("refund") if column.startswith("Report")]


def test_the_apis_preview_says_that_the_model_is_unavailable(api, dataset, ask, worker, no_model):
    ask(REFUND)
    refusal = api.refusal(503, "POST", f"{RULES}/+preview", {"source": "bot", "skip_similar": SIMILAR})
    assert "AUTOPOP_EMBEDDING_MODEL" in refusal[None]


def test_the_form_starts_with_input_and_saves_both_options(submit, source, dataset):
    changes = {"similar_level": "0.9", "group_by": "metadata", "group_key": "plan"}
    submit(reverse("new_rule", args=["acme", "cases"]), changes)
    rule = dataset.rules.get()
    assert rule.skip_similar == {"columns": ["input"], "threshold": 0.9}
    assert rule.max_per_group == {"by": "metadata.plan", "rows": 20}
    edit = reverse("edit_rule", args=["acme", "cases", rule])
    assert "no column “nope”" in submit(edit, {"similar_columns": "input, nope"}).text


def test_saving_or_duplicating_the_form_keeps_what_the_api_set(submit, make_rule, dataset):
    options = {
        "skip_similar": {"columns": ["a, b"], "threshold": 0.873},
        "max_per_group": {"by": "column.a, b", "rows": 7},
    }
    rule = make_rule(dataset=dataset, mapping={"a, b": "input"}, **options)
    assert submit(reverse("edit_rule", args=["acme", "cases", rule])).status_code == 302
    submit(reverse("new_rule", args=["acme", "cases"]) + "?copy=rule")
    assert list(dataset.rules.values(*options)) == [options, options]


def test_the_forms_preview_asks_again_until_a_worker_has_compared(owner, dataset, ask):
    ask(REFUND, REWORDED)
    url = reverse("new_rule", args=["acme", "cases"])
    data = SentForm(owner.get(url).text).data | {"similar_level": "0.9"}
    assert "data-unfinished" in owner.post(url, data, headers={"HX-Request": "true"}).text
    ask()
    page = owner.post(url, data, headers={"HX-Request": "true"}).text
    assert "data-unfinished" not in page
    assert "<b>1 row</b> remains" in page
    assert REWORDED in page
