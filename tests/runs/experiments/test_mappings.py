"""What an experiment's evaluators read, and what its task is handed."""

import pytest

from autopop.models import Replay
from autopop.runs import inputs
from autopop.runs.experiments import cells, mappings
from autopop.text import mapping

ASKED = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Q"},
]
OLD = [
    *ASKED,
    {"role": "assistant", "content": "", "tool_calls": []},
    {"role": "tool", "content": "Error: OLD"},
]
OLD += [{"role": "assistant", "content": "OLD"}]
NEW = [*ASKED, {"role": "assistant", "content": "NEW!"}]

# Each case has a row, a mapping, the values that the evaluator gets, and the cells that the task gets.
CASES = {
    "any column": (
        {"q": "Q", "bot said": "OLD", "gold": "REF"},
        {"output": "bot said", "expected": "gold"},
        {"output": "NEW!", "expected": "REF"},
        {"q": "Q"},
    ),
    "the recorded answer as the reference": (
        {"input": "Q", "output": "OLD", "tool_calls": ["old"]},
        {"output": "output", "expected": "output", "tool_calls": "tool_calls"},
        {"output": "NEW!", "expected": "OLD", "tool_calls": []},
        {"input": "Q"},
    ),
    "nested": (
        {"case": {"q": "Q", "reply": {"text": "OLD"}, "answers": ["REF", "other"]}},
        {"output": "case.reply.text", "expected": "case.answers[0]"},
        {"output": "NEW!", "expected": "REF"},
        {"case": {"q": "Q", "reply": {}, "answers": [None, "other"]}},
    ),
    "a filter": (
        {"case": {"q": "Q", "notes": [{"k": "a", "v": "REF"}]}},
        {"output": "output", "expected": "case.notes[?k=='a'].v | [0]"},
        {"output": "NEW!", "expected": "REF"},
        {"case": {"q": "Q"}},
    ),
    "a choice of references": (
        {"q": "Q", "a": None, "b": "REF"},
        {"output": "output", "expected": "a || b"},
        {"output": "NEW!", "expected": "REF"},
        {"q": "Q"},
    ),
    "a judge's own names": (
        {"question": "Q", "Response": "OLD", "solution": "REF", "article": "A"},
        {"question": "question", "reply": "Response", "right": "solution", "article": "article"},
        {"question": "Q", "reply": "NEW!", "right": "REF", "article": "A"},
        {"question": "Q", "article": "A"},
    ),
    "an answer beside the output": (
        {"q": "Q", "response": "OLD", "answer": "REF"},
        {"output": "response", "answer": "answer"},
        {"output": "NEW!", "answer": "REF"},
        {"q": "Q"},
    ),
    "an answer beside a likelier name for the output": (
        {"q": "Q", "response": "OLD", "answer": "REF"},
        {"answer": "answer", "response": "response"},
        {"answer": "REF", "response": "NEW!"},
        {"q": "Q"},
    ),
    "two inputs mapped to one answer": (
        {"q": "Q", "a": "REF"},
        {"output": "a", "wanted": "a"},
        {"output": "NEW!", "wanted": "REF"},
        {"q": "Q"},
    ),
    "what a judge grades by": (
        {"q": "Q", "output": "OLD", "notes": "R", "Success criteria": "C", "label": "L", "policy": "P"},
        {"output": "output", "rubric": "notes", "c": "Success criteria", "label": "label", "p": "policy"},
        {"output": "NEW!", "rubric": "R", "c": "C", "label": "L", "p": "P"},
        {"q": "Q", "policy": "P"},
    ),
    "criteria that are the question": (
        {"criteria": "Q", "output": "OLD"},
        {"output": "output", "input": "criteria", "criteria": "criteria"},
        {"output": "NEW!", "input": "Q", "criteria": "Q"},
        {"criteria": "Q"},
    ),
    "a function of the answer": (
        {"input": "Q", "output": "OLD"},
        {"value": "length(output)", "text": "output"},
        {"value": 4, "text": "NEW!"},
        {"input": "Q"},
    ),
    "an object that holds the answer": (
        {"the case": {"q": "Q", "a": "OLD"}},
        {"output": "the case.a", "whole": "the case"},
        {"output": "NEW!", "whole": {"q": "Q", "a": "NEW!"}},
        {"the case": {"q": "Q"}},
    ),
    "the question as the reference": (
        {"input": "Q", "output": "OLD"},
        {"output": "input", "expected": "input"},
        {"output": "NEW!", "expected": "Q"},
        {"input": "Q"},
    ),
    "whole messages": (
        {"messages": OLD, "history": ASKED[:2], "output": "OLD"},
        {"messages": "messages", "history": "history", "last": "messages[-1].content"},
        {"messages": NEW, "history": ASKED[:2], "last": "NEW!"},
        {"messages": ASKED, "history": ASKED[:2]},
    ),
    "the answer within a conversation": (
        {"chat": OLD},
        {"output": "chat[-1].content", "input": "chat[0].content", "everything": "chat"},
        {"output": "NEW!", "input": "Hi", "everything": NEW},
        {"chat": ASKED},
    ),
    "a conversation that ends with the question": (
        {"messages": ASKED},
        {"output": "output", "question": "messages[-1].content"},
        {"output": "NEW!", "question": "Q"},
        {"messages": ASKED},
    ),
    "a context to answer from": (
        {"the docs": ["D"], "output": "OLD"},
        {"output": "output", "context": "the docs"},
        {"output": "NEW!", "context": ["D"]},
        {"the docs": ["D"]},
    ),
    "a context and a latency alone": (
        {"context": ["D"], "latency_ms": 5},
        {"context": "context", "value": "latency_ms"},
        {"context": None, "value": None},
        {"context": ["D"], "latency_ms": 5},
    ),
    "a column named candidate": (
        {"candidate": {"name": "N"}, "output": "OLD"},
        {"output": "output", "who": "candidate.name"},
        {"output": "NEW!", "who": "N"},
        {"candidate": {"name": "N"}},
    ),
}


@pytest.mark.parametrize(("row", "paths", "read", "handed"), CASES.values(), ids=CASES)
def test_evaluators_read_the_fresh_answer_and_the_task_sees_no_answer(row, paths, read, handed):
    [fresh], plan = mappings.plan([paths], list(row), has_candidate=False)
    answer = {"output": "NEW!", "tool_calls": [], "context": None}
    whole = (cells.transcript(row, path, answer) for path in plan["transcripts"])
    replay = Replay(**answer, messages=next(filter(None, whole), None))
    assert mapping.apply(fresh, inputs.with_answer(row, replay)) == read
    assert cells.for_task(row, withheld=plan["withheld"], transcripts=plan["transcripts"]) == handed


def test_no_evaluator_compares_the_fresh_answer_with_itself():
    paths = [{"output": "bot"}, {"text": "bot", "answer": "answer"}]
    (_, fresh), plan = mappings.plan(paths, ["q", "bot", "answer"], has_candidate=False)
    assert fresh == {"text": "candidate.output", "answer": "answer"}
    assert {"bot", "answer"} <= set(plan["withheld"])


def test_a_replays_config_keeps_what_it_reads_from_the_recording_on_purpose():
    paths = {"output": "output", "before": "output", "fresh": "candidate.output"}
    [fresh], plan = mappings.plan([paths], ["input", "output"], has_candidate=True)
    assert fresh == {"output": "candidate.output", "before": "output", "fresh": "candidate.output"}
    assert "output" in plan["withheld"]


@pytest.mark.parametrize("recorded", [{"messages": OLD}, {"context": ["Error: OLD"]}])
def test_tool_errors_are_looked_for_in_the_fresh_answer(
    dataset, make_config, make_evaluator, add, start, drain, recorded
):
    make_config(
        dataset, make_evaluator("tools", "no_tool_errors", prefixes=["Error"]), auto_run_on_append=False
    )
    first, second = add(*[{"input": "Q", **recorded}] * 2)
    run, answer = start(), {"output": "Done", "tool_calls": ["find"]}
    run.post(
        {"row_id": first, "context": ["Found"], **answer},
        {"row_id": second, "context": "Error: new", **answer},
    )
    drain()
    assert [result["passed"] for result in run.results()] == [True, False]


def test_a_check_that_reads_nothing_fresh_is_marked_and_refused_alone(
    dataset, make_config, make_evaluator, add, start, api
):
    add({"input": "Q", "output": "OLD", "stars": 3})
    stars = make_evaluator("stars", "number_in_range", min=1), {"value": "stars"}
    make_config(dataset, stars, name="alone", auto_run_on_append=False)
    refusal = api.refusal(422, "POST", "/datasets/cases/configs/alone/runs", {"answers": "client"})
    assert "would read the fresh answer" in refusal["answers"]
    make_config(dataset, stars, (make_evaluator(), None), auto_run_on_append=False)
    evaluators = start().state["evaluators"]
    assert {name: each["reads_fresh_answer"] for name, each in evaluators.items()} == {
        "stars": False,
        "polite": True,
    }
