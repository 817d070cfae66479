"""Debounce, frozen scopes, leases and summaries."""

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import given, settings
from hypothesis import strategies as st

from autopop import limits, tasks
from autopop.analysis.summaries import scores_by_row, summary
from autopop.datasets.append import rows_appended
from autopop.datasets.rows import add_rows, delete_rows, edit_row
from autopop.db import queue
from autopop.evaluation.configs import delete_config, save_config
from autopop.evaluation.evaluators import delete_evaluator, save_evaluator
from autopop.evaluators.text import Contains
from autopop.models import EvaluationResult, Flag, Row, RowOrigin, RunJob, Trigger, Wakeup
from autopop.runs import commits, execution, inputs, jobs, queueing
from autopop.teams import flags
from tests.helpers.chats import cells, chat

QUEUE_ONLY = [queue.START_DUE_RUNS]


def start(config, type):
    return queueing.start_run(config=config, type=type, trigger=Trigger.MANUAL)


def scopes(config):
    return [sorted(run.scoped_rows.values_list("row", flat=True)) for run in config.runs.order_by("pk")]


def totals(config):
    found = summary(config)
    return found.unscored, [(each.scored, each.passed) for each in found.evaluators.values()]


class TestDebounce:
    def test_ten_appends_in_one_window_make_one_run_of_just_those_rows(
        self, dataset, make_config, add_outputs, drain
    ):
        add_outputs(dataset, "from before")
        config = make_config(dataset, debounce_seconds=30)
        ids = []
        for n in range(10):
            ids += add_outputs(dataset, f"row {n}")
            drain(after=2)
        assert scopes(config) == []
        drain(after=10)
        run = config.runs.get()
        assert scopes(config) == [ids]
        assert run.type == "delta"
        assert run.trigger == "auto"
        assert run.status == "completed"
        assert sorted(run.results.values_list("row", "config")) == [(pk, config.pk) for pk in ids]

    def test_steady_appends_cannot_keep_the_window_open(self, dataset, make_config, add_outputs, drain):
        config = make_config(dataset, debounce_seconds=30)
        for _ in range(9):
            add_outputs(dataset, "row")
            drain(after=10)
        assert [len(scope) for scope in scopes(config)] == [3, 3, 3]

    def test_a_row_appended_during_a_run_joins_the_next(self, dataset, make_config, add_outputs, drain):
        config = make_config(dataset)
        first = add_outputs(dataset, "a")
        drain(only=QUEUE_ONLY)
        later = add_outputs(dataset, "b")
        drain(only=QUEUE_ONLY)
        later += add_outputs(dataset, "c")
        drain()
        assert scopes(config) == [first, later]

    def test_no_append_makes_no_run(self, dataset, make_config, drain):
        keyed = [({"output": "a"}, "key")]
        add_rows(dataset=dataset, rows=keyed, origin=RowOrigin.API)
        config = make_config(dataset)
        add_rows(dataset=dataset, rows=keyed, origin=RowOrigin.API)
        tasks.sweep()
        tasks.start_due_runs(dataset.pk)
        drain(after=3600)
        assert scopes(config) == []

    def test_a_delta_is_capped_and_the_rest_follows(
        self, dataset, make_config, add_outputs, drain, monkeypatch
    ):
        monkeypatch.setattr(limits, "MAX_DELTA_ROWS", 2)
        config = make_config(dataset)
        add_outputs(dataset, *"abcde")
        drain()
        assert [len(scope) for scope in scopes(config)] == [2, 2, 1]


class TestEveryRowIsScoredOnce:
    def test_the_signal_is_sent_after_the_commit(self, dataset, add_outputs, drain):
        heard = []

        def listen(dataset_id, row_ids, **_):
            heard.append((dataset_id, row_ids))

        rows_appended.connect(listen)
        ids = add_outputs(dataset, "a", "b")
        assert heard == []
        drain()
        rows_appended.disconnect(listen)
        assert heard == [(dataset.pk, ids)]

    def test_an_append_costs_the_same_with_twenty_configs(self, dataset, make_config, add_outputs, drain):
        def queries():
            drain()
            with CaptureQueriesContext(connection) as captured:
                add_outputs(dataset, "a")
                drain(only=[queue.Task("none")])
            return len(captured)

        with_none = queries()
        for n in range(20):
            make_config(dataset, name=f"config-{n}")
        assert queries() == with_none

    def test_switching_auto_run_on_leaves_older_rows_for_a_button(
        self, dataset, make_config, add_outputs, drain
    ):
        config = make_config(dataset, auto_run_on_append=False)
        old = add_outputs(dataset, "old")
        drain()
        config.auto_run_on_append = True
        save_config(config)
        new = add_outputs(dataset, "sorry")
        drain()
        assert totals(config) == (1, [(1, 1)])
        start(config, "delta")
        drain()
        assert scopes(config) == [new, old]
        assert totals(config) == (0, [(2, 1)])

    def test_saving_a_config_drops_no_waiting_row(self, dataset, make_config, add_outputs, drain):
        config = make_config(dataset, debounce_seconds=30)
        ids = add_outputs(dataset, "a")
        save_config(config)
        drain(after=30)
        assert scopes(config) == [ids]

    def test_a_delta_leaves_out_what_is_deleted_scored_or_queued(
        self, dataset, make_config, add_outputs, drain
    ):
        config = make_config(dataset, debounce_seconds=30)
        scored = add_outputs(dataset, "scored")
        start(config, "delta")
        drain()
        queued = add_outputs(dataset, "queued")
        start(config, "delta")
        deleted, wanted = add_outputs(dataset, "deleted", "wanted")
        delete_rows(dataset=dataset, rows=Row.objects.filter(pk=deleted))
        drain(after=30, only=QUEUE_ONLY)
        assert scopes(config) == [scored, queued, [wanted]]

    def test_a_new_evaluator_scores_old_rows_without_the_others(
        self, dataset, make_config, make_evaluator, add_outputs, drain
    ):
        polite, short = make_evaluator(), make_evaluator("short", "length", max=3)
        config = make_config(dataset, polite)
        add_outputs(dataset, "sorry")
        drain()
        save_config(config, evaluators=[(polite, None), (short, None)])
        assert totals(config) == (1, [(1, 1), (0, 0)])
        start(config, "delta")
        drain()
        assert EvaluationResult.objects.count() == 2
        assert totals(config) == (0, [(1, 1), (1, 0)])

    def test_a_preview_moves_no_cursor_and_enters_no_summary(self, dataset, make_config, add_outputs, drain):
        config = make_config(dataset, debounce_seconds=30)
        ids = add_outputs(dataset, *["sorry"] * 12)
        preview = start(config, "preview")
        drain()
        assert preview.results.count() == 10
        assert totals(config) == (12, [(0, 0)])
        drain(after=30)
        assert scopes(config)[1] == ids


class TestWhatWasScoredNeverChanges:
    def test_a_queued_run_keeps_its_cells_evaluator_and_mapping(
        self, dataset, make_config, make_evaluator, add_outputs, drain
    ):
        evaluator = make_evaluator()
        config = make_config(dataset, evaluator, auto_run_on_append=False)
        add_outputs(dataset, "sorry")
        run = start(config, "full")
        edit_row(Row.objects.get(), changes={"output": "no"})
        add_outputs(dataset, "later")
        save_evaluator(evaluator, kind="contains", settings={"text": "other"})
        save_config(config, evaluators=[(evaluator, {"output": "elsewhere"})])
        drain()
        result = run.results.get()
        assert result.row_version.cells == {"output": "sorry"}
        assert result.passed is True
        assert run.evaluators.get().version.number == 1
        assert evaluator.version.number == 2
        assert totals(config) == (2, [(0, 0)])

    def test_deleting_a_config_and_an_evaluator_keeps_runs_and_results(
        self, dataset, make_config, make_evaluator, add_outputs, drain
    ):
        evaluator = make_evaluator()
        config = make_config(dataset, evaluator)
        add_outputs(dataset, "sorry")
        drain()
        delete_evaluator(evaluator)
        delete_config(config)
        result = dataset.runs.get().results.get()
        assert result.config.name == "checks"
        assert result.evaluator.name == "polite"
        assert result.passed is True
        assert scores_by_row([result.row_id]) == {}
        assert make_config(dataset).name == "checks"

    def test_an_older_run_that_ends_later_does_not_replace_a_newer_score(
        self, dataset, make_config, make_evaluator, add_outputs, drain
    ):
        evaluator = make_evaluator()
        config = make_config(dataset, evaluator, auto_run_on_append=False)
        add_outputs(dataset, "sorry")
        start(config, "full")
        save_evaluator(evaluator, kind="contains", settings={"text": "other"})
        tasks.run_job(start(config, "full").jobs.get().pk)
        drain()
        assert totals(config) == (0, [(1, 0)])


class TestTasksAreOnlyWakeups:
    def test_the_sweep_makes_up_for_every_lost_wakeup(self, make_rule, make_config, send, drain):
        rule = make_rule(quiet_seconds=15)
        config = make_config(rule.dataset, debounce_seconds=30)
        send("s", chat("q", "sorry"))
        for step in (queue.RUN_RULE, queue.RUN_RULE, queue.START_DUE_RUNS, queue.RUN_JOB):
            drain(only=[queue.Task("none")])
            Wakeup.objects.all().delete()
            assert totals(config)[1] == [(0, 0)]
            tasks.sweep()
            drain(after=30 if step == queue.START_DUE_RUNS or rule.pending.exists() else 0, only=[step])
        assert totals(config) == (0, [(1, 1)])

    def test_a_dead_workers_job_is_taken_up_when_its_lease_ends(
        self, dataset, make_config, add_outputs, drain, monkeypatch
    ):
        monkeypatch.setattr(inputs, "BATCH_ROWS", 2)
        config = make_config(dataset)
        add_outputs(dataset, "a", "b", "fatal", "d")
        real_evaluate = Contains.evaluate

        def die_on_fatal(self, output: str):
            return real_evaluate(self, output) if output != "fatal" else exit()

        with monkeypatch.context() as patch:
            patch.setattr(Contains, "evaluate", die_on_fatal)
            with pytest.raises(SystemExit):
                drain()
        drain()
        assert totals(config) == (2, [(2, 0)])
        drain(after=RunJob.LEASE_TIME.total_seconds())
        assert config.runs.get().status == "completed"
        assert EvaluationResult.objects.count() == 4

    def test_a_worker_that_lost_its_lease_cannot_commit(
        self, dataset, make_config, add_outputs, drain, pass_time
    ):
        make_config(dataset)
        add_outputs(dataset, "a")
        drain(only=QUEUE_ONLY)
        frozen = jobs.claim(RunJob.objects.get().pk)
        assert jobs.claim(frozen.pk) is None
        pass_time(RunJob.LEASE_TIME.total_seconds())
        successor = jobs.claim(frozen.pk)
        assert not commits.save_results(frozen, [], is_last=True)
        assert commits.save_results(successor, [], is_last=False)

    def test_a_job_that_always_kills_its_worker_ends_as_a_failure(
        self, dataset, make_config, add_outputs, drain, pass_time
    ):
        config = make_config(dataset)
        add_outputs(dataset, "a")
        drain(only=QUEUE_ONLY)
        for _ in range(RunJob.MAX_CRASHES):
            assert jobs.claim(RunJob.objects.get().pk)
            pass_time(RunJob.LEASE_TIME.total_seconds())
        drain()
        run = config.runs.get()
        assert run.status == "failed"
        assert run.error[:15] == "Workers stopped"
        assert totals(config)[0] == 1

    def test_a_long_run_is_done_in_slices(self, dataset, make_config, add_outputs, drain, monkeypatch):
        monkeypatch.setattr(execution, "SLICE_SECONDS", 0)
        config = make_config(dataset)
        add_outputs(dataset, *"abc")
        drain(only=QUEUE_ONLY)
        tasks.run_job(RunJob.objects.get().pk)
        assert totals(config) == (2, [(1, 0)])
        drain()
        assert totals(config) == (0, [(3, 0)])

    def test_threads_that_stop_at_the_end_of_a_slice_pass_over_no_row(
        self, dataset, make_config, make_evaluator, add_outputs, drain, monkeypatch
    ):
        monkeypatch.setattr(execution, "SLICE_SECONDS", 0)
        own = make_evaluator("own", "python", code="def evaluate(output):\n    return int(output)")
        config = make_config(dataset, own)
        row_ids = add_outputs(dataset, *map(str, range(20)))
        drain(only=QUEUE_ONLY)
        tasks.run_heavy_job(RunJob.objects.get().pk)
        assert totals(config)[0] == 20 - execution.HEAVY_THREADS
        drain()
        stored = EvaluationResult.objects.order_by("pk").values_list("row", "score")
        assert list(stored) == list(zip(row_ids, range(20), strict=True))


@pytest.mark.parametrize(
    ("outputs", "status", "counts"),
    [
        (["sorry", "bad", None], "partial", (1, 1, 1, 1.0)),
        (["bad", None], "failed", (0, 1, 1, None)),
        (["", None], "completed", (1, 0, 1, 0.0)),
    ],
)
def test_errors_and_missing_inputs_are_never_scores(
    dataset, make_config, add_outputs, drain, monkeypatch, outputs, status, counts
):
    real_evaluate = Contains.evaluate
    monkeypatch.setattr(
        Contains, "evaluate", lambda self, output: real_evaluate(self, 0 if output == "bad" else output)
    )
    config = make_config(dataset)
    add_outputs(dataset, *outputs)
    drain()
    (rollup,) = summary(config).evaluators.values()
    assert config.runs.get().status == status
    assert (rollup.scored, rollup.errors, rollup.skipped, rollup.mean) == counts


def test_cancelling_a_full_run_hands_new_rows_back_to_auto_run(dataset, make_config, add_outputs, drain):
    add_outputs(dataset, "old")
    config = make_config(dataset)
    new = add_outputs(dataset, "new")
    full = start(config, "full")
    drain(only=QUEUE_ONLY)
    queueing.cancel(full)
    drain()
    assert scopes(config)[1:] == [new]
    assert totals(config) == (1, [(1, 0)])


def test_a_cancelled_run_leaves_its_rows_unscored(dataset, make_config, add_outputs, drain):
    config = make_config(dataset)
    add_outputs(dataset, "a")
    drain(only=QUEUE_ONLY)
    queueing.cancel(config.runs.get())
    drain()
    assert config.runs.get().status == "cancelled"
    assert totals(config) == (1, [(0, 0)])


@pytest.mark.parametrize("mapping", [{}, {"output": ""}, {"output": "output", "other": "x"}])
def test_a_config_with_a_bad_mapping_is_refused(dataset, make_config, make_evaluator, mapping):
    with pytest.raises(ValidationError, match="column_mapping"):
        make_config(dataset, (make_evaluator(), mapping))


@pytest.mark.parametrize("flag", flags.NEEDS)
def test_a_flag_holds_back_one_teams_work_and_loses_none(
    flag, team, other_team, make_rule, make_config, send, add_outputs, drain
):
    rule = make_rule()
    config = make_config(rule.dataset)
    switch = Flag.objects.get(name=flag)
    switch.everyone = None
    switch.save()
    switch.teams.add(other_team)
    assert flags.is_on(flags.AUTO_POPULATE, team.pk) is False
    assert flags.active(other_team.pk) == set(flags.NEEDS)

    send("s", chat("q", "sorry"))
    add_outputs(rule.dataset, "by hand")
    drain(after=60)
    assert cells(rule.dataset) == ["by hand"]
    assert scopes(config) == []
    switch.teams.add(team)
    drain()
    assert totals(config) == (0, [(2, 1)])


STEPS = st.sampled_from(["add", "add", "edit", "delete", "full", "delta", "queue", "work"])


@settings(max_examples=25)
@given(steps=st.lists(st.tuples(STEPS, st.sampled_from(["sorry", "no", None])), min_size=5, max_size=12))
def test_the_summary_always_equals_a_count_of_the_rows(
    make_dataset, make_config, add_outputs, drain, team, steps
):
    dataset = make_dataset(f"d{team.datasets.count()}")
    config = make_config(dataset)
    for step, text in steps:
        first = dataset.current_rows()[:1]
        if step == "add":
            add_outputs(dataset, text)
        elif step == "edit" and first:
            edit_row(first[0], changes={"output": text})
        elif step == "delete":
            delete_rows(dataset=dataset, rows=Row.objects.filter(pk__in=first))
        elif step in ("full", "delta"):
            start(config, step)
        else:
            drain(only=QUEUE_ONLY if step == "queue" else None)
    drain()
    outputs = cells(dataset)
    assert totals(config) == (0, [(len(outputs) - outputs.count(None), outputs.count("sorry"))])
