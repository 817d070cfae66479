"""What spans cost follows what is new in them, and their texts are stored once and deleted with them."""

from functools import partial

import pytest
from django.db import connection
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop import filters, limits
from autopop.maintenance import erasure, retention
from autopop.maintenance.deletion import delete_source
from autopop.models import Message, Source, Span, Text, Trace
from autopop.tasks import derive_traces, sweep
from autopop.traffic.otlp.trace_steps import steps_of
from autopop.traffic.sources import save_source
from tests.helpers.chats import cells
from tests.helpers.erasing import copies
from tests.helpers.spans import call, parsed, post, serial, trace, transcript

PROMPT = "s:" + "You are a careful assistant. " * 10
NAMED = {"session_id": "s"}


def long(text):
    return text + " And so on." * 12


def chat(turns, *, window=1000, session="s", root_apart=False, name="turn"):
    """The requests of a chat that resends its history. With `root_apart`, only the root names the session."""
    history = []
    for number in range(turns):
        question, answer = long(f"u:{name} {number}?"), long(f"a:{name} {number}!")
        model = ("model", [PROMPT, *history[-2 * window :], question], [answer])
        if root_apart:
            root, child = trace((None, "other", [], []), (0, *model), session=session)
            yield from ([child], [root])
        else:
            yield trace((None, *model), session=session)
        history += [question, answer]


def agent(rounds):
    """The spans of an agent that resends its history, in the order in which they end."""
    history, steps = [PROMPT, "u:Go"], []
    for number in range(rounds):
        calling, result = f"c:tool{number}", long(f"t:result {number}")
        steps += [(0, "model", list(history), [calling], NAMED), (0, "tool", [calling], [result], NAMED)]
        history += [calling, result]
    root, *children = trace((None, "agent", ["u:Go"], ["a:Done"]), *steps)
    return [*children, root]


def queries_of(action):
    """Each query's text, and the number of rows that it gave."""
    queries = []

    def note(execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        queries.append((sql, context["cursor"].rowcount))
        return result

    with connection.execute_wrapper(note):
        action()
    return queries


def rows_read(action):
    return sum(count for sql, count in queries_of(action) if sql.lstrip().startswith("SELECT"))


def test_an_agents_messages_are_each_written_once(source, drain):
    for span in agent(15):
        post(source, [span])
        drain(after=5)
    assert Message.objects.count() == 33
    assert len(transcript(source)) == 33


def test_a_span_of_an_open_trace_leaves_the_source_and_the_other_spans_alone(source):
    *spans, last, _ = agent(15)
    post(source, spans)
    sql = " ".join(sql for sql, _ in queries_of(lambda: post(source, [last])))
    assert "INSERT INTO autopop_span" in sql
    assert "FOR NO KEY UPDATE" not in sql
    assert "data, refs FROM autopop_span" not in sql


def test_a_trace_shows_as_soon_as_its_root_is_answered(source):
    for span in agent(15):
        post(source, [span])
    assert transcript(source)[-1] == "a:Done"


def test_a_resent_span_changes_nothing(source, drain):
    post(source, spans := agent(3))
    before = list(Trace.objects.values()), Span.objects.count(), Text.objects.count()
    post(source, spans[:2])
    post(source, spans)
    assert (list(Trace.objects.values()), Span.objects.count(), Text.objects.count()) == before


def test_a_late_span_brings_details_up_to_date_and_retires_nothing(source):
    root, first, late = trace(
        (None, "agent", ["u:1"], ["a:1"]),
        (0, "model", ["u:1"], ["a:1"], {"tokens": 10}),
        (0, "model", ["u:Title this"], ["a:Title"], {"tokens": 5}),
    )
    post(source, [root, first, *call(["u:1", "a:1", "u:2"], "a:2")])
    post(source, [late])
    assert list(Message.objects.order_by("pk").values_list("tokens", flat=True)) == [None, 15, None, None]


HISTORIES = {
    "none": lambda history, number: [],
    "a window": lambda history, number: history[-6:],
    "cleared once": lambda history, number: history[-6:] if number != 3 else [],
    "with tidied answers": lambda history, number: [text.removesuffix(" [1]") for text in history[-6:]],
}


@pytest.mark.parametrize("resent", HISTORIES.values(), ids=HISTORIES)
def test_a_turn_reads_as_much_late_in_a_session_as_early(source, resent):
    history, costs = [], []
    for number in range(30):
        spans = call([*resent(history, number), f"u:{number}"], f"a:{number} [1]")
        costs.append(rows_read(partial(post, source, spans)))
        history += [f"u:{number}", f"a:{number} [1]"]
    assert transcript(source) == history
    assert max(costs[20:]) < max(costs[:10]) + 5  # A few more or fewer texts may be looked up.


def test_a_lone_turn_over_rest_reads_as_much_late_in_a_session_as_early(send):
    def cost(number):
        turn = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": f"a{number}"}]
        return rows_read(lambda: send("s", turn))

    send("s", [{"role": "user", "content": "Tell a story."}, {"role": "assistant", "content": "Once."}])
    costs = list(map(cost, range(30)))
    assert costs[29] == costs[9]


@pytest.mark.parametrize("root_apart", [False, True])
@pytest.mark.parametrize("window", [4, 1000])
def test_a_resent_text_is_stored_once(source, window, root_apart):
    for request in chat(20, window=window, root_apart=root_apart):
        post(source, request)
    assert [copies(text) for text in ("turn 7?", "turn 7!", PROMPT[2:])] == [1, 1, 1]
    assert transcript(source)[15:17] == [long("u:turn 7?"), long("a:turn 7!")]


def test_a_span_does_not_grow_with_its_history(source):
    for request in chat(100):
        post(source, request)
    assert max(len(span.data) for span in Span.objects.all()) < 1500


def test_a_text_that_is_not_resent_is_only_in_its_message(source):
    post(source, call([long("u:once")], long("a:only")))
    assert copies(long("once")) == 1
    assert Text.objects.count() == 0


def test_a_system_prompt_is_stored_once_for_all_sessions(source, send):
    for name in "ab":
        send(name, [{"role": "system", "content": PROMPT[2:]}, {"role": "user", "content": "Hi"}])
    post(source, call([PROMPT, "u:Hi"], "a:Hello"))
    assert copies(PROMPT[2:]) == 1
    assert {session.transcript()[0].content for session in source.sessions.all()} == {PROMPT[2:]}


def test_filters_and_rows_see_shared_texts(source, make_rule, drain):
    rule = make_rule(filter="input__contains=turn+1&output__contains=so+on")
    for request in chat(3):
        post(source, request)
    drain()
    assert filters.matching_sessions("output__exists=true", mode="message", among=source.sessions.all())
    assert cells(rule.dataset) == [long("turn 1!")]
    assert cells(rule.dataset, "system") == [PROMPT[2:]]


TEXTS = st.sampled_from(
    ["u:a", "a:b", long("u:c"), long("a:d"), long("t:e"), PROMPT, "c:f", "c:" + "g" * 200]
)


@settings(max_examples=25)
@given(first=st.lists(TEXTS, max_size=70), more=st.lists(TEXTS, max_size=9))
def test_a_span_is_read_back_as_it_was_sent(team, first, more):
    source = save_source(Source(team=team, name=f"s{next(serial)}"))
    root, *children = trace(
        (None, "other", [], []), (0, "model", first, more), (0, "model", first + more, ["a:z"])
    )
    for span in (*children, root):
        post(source, [span])
    assert steps_of(source.traces.all())[-1].inputs == [each.seal() for each in parsed(*first, *more)]


def test_a_number_of_any_size_survives(source):
    root, child = trace(
        (None, "other", [], []), (0, "model", ["u:1"], ["a:1"], {"metadata": {"n": [10**30]}})
    )
    post(source, [child])
    post(source, [root])
    assert source.sessions.get().metadata == {"n": [10**30]}


def test_a_trace_that_moves_to_another_session_keeps_its_steps(source):
    outer, inner = trace(
        (None, "agent", ["u:1"], ["a:1"]), (0, "model", [long("u:Docs")], ["a:1"], {"session_id": "x"})
    )
    post(source, [inner])
    post(source, [outer])
    assert source.sessions.get().external_id == "s"
    assert transcript(source) == ["u:1", "a:1"]
    assert steps_of(source.traces.all())[-1].inputs[0].content == long("Docs")


def test_an_answer_that_is_replaced_in_the_same_request_keeps_its_steps(source):
    post(source, call(["u:1"], long("a:lost"), error="x") + call(["u:1", "c:find", "t:ok"], "a:1"))
    assert steps_of(source.traces.order_by("pk"))[0].outputs[0].content == long("lost")


class TestDeleting:
    @pytest.fixture(autouse=True)
    def two_sessions(self, source):
        """The second begins just as the first does, so they share blocks of messages as well as texts."""
        for request in [*chat(20, session="gone", root_apart=True), *chat(10, session="kept")]:
            post(source, request)

    def assert_only_the_second_is_left(self, source):
        assert [number for number in range(20) if copies(f"turn {number}?")] == list(range(10))
        inputs = steps_of(source.traces.order_by("-pk"))[0].inputs
        assert [each.content for each in inputs] == [text[2:] for text in transcript(source)[:-1]]

    def test_erasure_takes_what_no_other_session_holds(self, source):
        erasure.erase_session(source, "gone")
        self.assert_only_the_second_is_left(source)

    def test_so_does_retention(self, source):
        source.sessions.filter(external_id="gone").update(messages_changed_at="2020-01-01T00:00Z")
        Source.objects.update(retention_days=1)
        retention.apply(source_id=source.pk)
        self.assert_only_the_second_is_left(source)

    def test_the_last_session_takes_every_text_with_it(self, source, other_team):
        theirs = save_source(Source(team=other_team, name="bot"))
        for request in chat(10):
            post(theirs, request)
        for name in ("gone", "kept"):
            erasure.erase_session(source, name)
        assert not source.texts.exists()
        assert len(steps_of(theirs.traces.order_by("-pk"))[0].inputs) == 20

    def test_a_deleted_source_leaves_nothing(self, source, drain):
        post(source, agent(2)[:1])
        delete_source(source)
        drain()
        assert [model.objects.count() for model in (Trace, Span, Text)] == [0, 0, 0]


@pytest.mark.parametrize("erase_first", [False, True])
def test_erasure_reaches_spans_that_no_worker_has_derived(source, team, erase_first):
    _, child = trace((None, "other", [], []), (0, "model", [long("u:secret")], ["c:find"], {"user": "ann"}))
    child[1].start = child[1].end = 1_700_000_000 * 10**9
    steps = [lambda: post(source, [child]), lambda: erasure.erase_user(team, "ann")]
    for step in reversed(steps) if erase_first else steps:
        step()
    assert copies("secret") == 0


def test_spans_that_never_make_a_conversation_take_their_texts_with_them(source, drain):
    post(source, trace((None, "other", [], []), (0, "guardrail", [long("u:secret")], [])))
    assert copies("secret") == 1
    drain(after=limits.TRACE_WAIT_SECONDS + 24 * 3600)
    sweep()
    assert copies("secret") == 0


def test_a_trace_that_moves_does_not_lean_on_another_traces_text(source):
    outer, inner = trace(
        (None, "agent", ["u:1"], ["a:1"]), (0, "model", [long("u:Docs")], ["a:1"], {"session_id": "x"})
    )
    other_root, other_child = trace(
        (None, "other", [], []), (0, "model", [long("u:Docs")], ["a:2"]), session="other"
    )
    for request in ([inner], [other_child], [outer, other_root]):
        post(source, request)
    erasure.erase_session(source, "other")
    assert steps_of(source.traces.all())[-1].inputs[0].content == long("Docs")


@pytest.mark.parametrize("question", ["u:secret", long("u:secret"), "u:secret" + " and more" * 300])
def test_erasure_reaches_what_a_trace_left_in_its_former_session(source, question):
    post(source, call(["u:0"], "a:0", session_id="x"))
    root, child = trace(
        (None, "agent", [question], ["a:1"]), (0, "model", [question], ["a:1"], {"session_id": "x"})
    )
    post(source, [child])
    post(source, [root])
    assert Message.objects.filter(session__external_id="x", retired=True).count() == 2
    erasure.erase_session(source, "s")
    assert copies("secret") == 0
    post(source, call(["u:0", "a:0", "u:2"], "a:2", session_id="x"))
    assert transcript(source) == ["u:0", "a:0", "u:2", "a:2"]


def test_a_root_that_names_an_erased_session_is_not_kept(source):
    root, child = trace(
        (None, "agent", [long("u:secret")], []), (0, "model", ["u:1"], ["a:1"], {"session_id": "x"})
    )
    erasure.erase_session(source, "s")
    post(source, [child])
    post(source, [root])
    assert copies("secret") == 0


def test_documents_and_arguments_past_the_limit_are_cut_and_the_answer_is_kept(source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 1000)
    spans = trace(
        (None, "agent", ["u:1"], ["a:1"]),
        (0, "retriever", [], [], {"documents": ["x" * 400] * 5}),
        (0, "tool", ["c:save"], ["t:ok"]),
    )
    spans[2][1].inputs[0].tool_calls[0]["function"]["arguments"] = "y" * 2000
    assert post(source, spans) == {}
    assert transcript(source) == ["u:1", "c:save", "t:ok", "a:1"]
    assert len(source.messages.last().context) == 2


def test_a_deleted_sources_open_traces_trouble_no_worker(source):
    post(source, agent(2)[:1])
    source_id = source.pk
    Trace.objects.update(due_at="2020-01-01T00:00Z")
    delete_source(source)
    derive_traces(source_id)
    assert not Message.objects.exists()
