"""Masking what a dataset already holds."""

import pytest

from autopop import tasks
from autopop.analysis.summaries import summary
from autopop.datasets.imports import manage
from autopop.datasets.rows import add_rows, delete_rows, edit_row
from autopop.db import queue
from autopop.maintenance import masking
from autopop.models import Call, EvaluationResult, Import, MaskJob, Row, RowOrigin, RunJob, Wakeup
from autopop.runs.remote.remote_job import RemoteJob
from autopop.runs.remote.retrying_client import CallResult
from tests.helpers import fake_provider as fake
from tests.helpers.api import Api
from tests.helpers.chats import cells, chat
from tests.helpers.erasing import columns_holding
from tests.helpers.masking import add, keys, set_masks
from tests.helpers.uploading import started

ANN = "ann@example.com"


@pytest.fixture
def judge(provider, fake_provider, make_evaluator):
    def answer(request):
        is_judge = request.json["model"] == "judge"
        return fake.verdict(True, reason=request.text) if is_judge else fake.content(f"Re: {request.text}")

    fake_provider.behaviour = answer
    return make_evaluator("judge", "llm_judge", provider="models", model="judge", prompt="{{ output }}?")


@pytest.fixture
def mask(dataset, drain, monkeypatch):
    monkeypatch.setattr(masking, "BATCH_ROWS", 2)

    def mask():
        masking.start(set_masks(dataset, "email"))
        drain()

    return mask


def test_only_the_sources_sessions_keep_what_was_masked(team, dataset, judge, make_rule, send, drain, mask):
    api = Api(team)
    config = {"evaluators": [{"evaluator": "judge"}], "auto_run_on_append": True, "debounce_seconds": 0}
    api("POST", "/datasets/cases/configs", config | {"name": "recorded"})
    candidate = {"provider": "models", "model": "next"}
    api("POST", "/datasets/cases/configs", config | {"name": "replayed", "candidate": candidate})
    make_rule(dataset=dataset)
    send("long", chat(*[f"{number}: {ANN}" for number in range(26)]))
    given = [({"input": ANN, "output": ANN}, f"{number}/{ANN}") for number in range(3)]
    edited, deleted, reviewed = add_rows(dataset=dataset, rows=given, origin=RowOrigin.API).row_ids
    drain()
    review = {"row": reviewed, "evaluator": "judge", "passed": True, "note": ANN}
    api("POST", "/datasets/cases/reviews", {"reviews": [review]})
    edit_row(Row.objects.get(pk=edited), changes={"input": "clean", "output": "clean"})
    delete_rows(dataset=dataset, rows=Row.objects.filter(pk=deleted))
    drain()
    planted = {"Row.key", "HistoryTurn.messages", "Call.prompt", "Replay.output", "Review.note"}
    assert planted <= set(columns_holding(ANN))
    mask()
    assert columns_holding(ANN) == ["Message.own_content"]


def test_old_runs_keep_their_scores_and_summaries_follow_the_masked_rows(
    dataset, make_config, make_evaluator, add_outputs, drain, mask
):
    config = make_config(dataset, make_evaluator(text="@"))
    add_outputs(dataset, ANN, "@someone")
    drain()
    mask()
    first, second = config.runs.order_by("pk")
    assert first.passed == 2
    assert second.row_count == 1
    assert [rollup.pass_rate for rollup in summary(config).evaluators.values()] == [0.5]


def test_a_masked_row_is_still_refreshed_from_its_conversation(dataset, make_rule, send, drain, mask):
    make_rule(dataset=dataset)
    send("s", chat("q", ANN))
    drain()
    mask()
    send("s", chat("q", "again"))
    drain()
    assert cells(dataset) == ["again"]


def test_both_forms_of_a_key_find_a_row_that_was_masked_afterwards(dataset, mask):
    [row] = add(dataset, ANN)
    mask()
    assert add(dataset, ANN, *keys(dataset)) == [row, row]


def test_it_goes_on_after_its_worker_is_lost(dataset, add_outputs, drain, monkeypatch):
    monkeypatch.setattr(masking, "BATCH_ROWS", 2)
    add_outputs(dataset, ANN, ANN, "clean", ANN, ANN)
    masking.start(set_masks(dataset, "email"))
    masking.step(dataset_id=dataset.pk)
    drain(only=[queue.SWEEP])
    Wakeup.objects.all().delete()
    tasks.sweep()
    drain()
    assert MaskJob.objects.exclude(finished_at=None).values_list("read", "changed").get() == (5, 4)


def test_a_verdict_in_flight_is_masked_too(dataset, judge, make_config, add_outputs, drain):
    make_config(dataset, judge)
    add_outputs(dataset, ANN)
    drain(only=[queue.START_DUE_RUNS])
    remote, idle = RemoteJob.claim(RunJob.objects.get().pk), {"slots_in_use": 0, "is_stopping": False}
    (question,) = remote.step([], **idle).calls
    masking.start(set_masks(dataset, "email"))
    drain(only=[queue.MASK_DATASET])
    outcome = {"status": "scored", "score": 1.0, "passed": True, "label": "", "reason": ANN}
    call = {"prompt": ANN, "reply": "", "input_tokens": 0, "output_tokens": 0, "cost": None}
    remote.step(
        remote.save_calls([(question, CallResult(outcome, call | {"duration_ms": 1.0, "attempts": 1}))], []),
        **idle,
    )
    assert EvaluationResult.objects.get().reason == "[email]"
    assert Call.objects.get().prompt == "[email]"


def test_another_dataset_keeps_its_text_and_no_longer_lends_it(
    dataset, make_dataset, judge, make_config, add_outputs, drain, mask
):
    for each in (other := make_dataset("other"), dataset):
        make_config(each, judge)
        add_outputs(each, ANN)
        drain()
    mask()
    assert ANN in EvaluationResult.objects.get(run__dataset=other).call.prompt
    assert not EvaluationResult.objects.filter(run__dataset=dataset, call__prompt__contains=ANN).exists()


def test_it_is_started_and_followed_over_rest(team, dataset, add_outputs, drain):
    api = Api(team)
    add_outputs(dataset, ANN, "clean")
    assert list(api.refusal(422, "PATCH", "/datasets/cases", {"mask_existing": True})) == ["masks"]
    started = api("PATCH", "/datasets/cases", {"masks": ["email"], "mask_existing": True})
    assert started["masking"] == {"total": 2, "read": 0, "changed": 0, "error": "", "finished_at": None}
    drain()
    assert api("GET", "/datasets/cases")["masking"]["finished_at"]
    assert cells(dataset) == ["[email]", "clean"]


def test_lines_that_an_import_holds_are_masked_and_can_still_be_taken(dataset, drain, mask):
    for answer in ("first", ANN):
        job = started(dataset, f"id,output\n1,{answer}\n")
        drain()
    mask()
    assert columns_holding(ANN) == []
    manage.accept(job, "update")
    drain()
    assert cells(dataset) == ["[email]"]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_an_export_has_no_raw_key_and_finds_its_rows_when_it_is_imported(team, dataset, drain, form):
    set_masks(dataset, "email")
    original = f"id,output\n{ANN},a\nbob@example.com,a\n"
    started(dataset, original)
    drain()
    exported = b"".join(Api(team).send("GET", f"/datasets/cases/export?format={form}").streaming_content)
    assert b"@" not in exported
    jobs = [started(dataset, exported, f"cases.{form}"), started(dataset, original)]
    drain()
    assert [Import.objects.get(pk=job.pk).duplicates for job in jobs] == [2, 2]


def test_a_finished_masking_is_not_shown_as_covering_a_later_mask(team, dataset, add_outputs, mask):
    add_outputs(dataset, ANN)
    mask()
    api = Api(team)
    assert api("PATCH", "/datasets/cases", {"masks": ["email"]})["masking"]
    assert api("PATCH", "/datasets/cases", {"masks": ["email", "phone"]})["masking"] is None


def test_a_mask_that_is_switched_on_meanwhile_reaches_every_row(dataset, add_outputs, drain, monkeypatch):
    monkeypatch.setattr(masking, "BATCH_ROWS", 1)
    add_outputs(dataset, "+44 20 7946 0958", "+44 20 7946 0958")
    masking.start(set_masks(dataset, "email"))
    masking.step(dataset_id=dataset.pk)
    add_outputs(dataset, "+44 20 7946 0958")
    set_masks(dataset, "email", "phone")
    drain()
    assert cells(dataset) == ["[phone]"] * 3
