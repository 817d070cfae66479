"""The gate: whether a run is good enough to ship, and why not.

It passes only when it finds no reason to fail. It asks in this order, and stops at the first step that fails:

1. Is each run fit to be judged? An unfinished one is not, nor one in which most rows have no verdict.
2. Are the two runs comparable, in their evaluators and rows?
3. Did rows break, by the figures of `comparison.py`?

`min_pass_rate` is checked beside steps 2 and 3. Reasons and notes end up in pull requests, so they hold no
conversation text, and every name in them is in “quotes”, which `gate_summary.py` shows as code.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from django.urls import reverse
from django.utils.http import urlencode
from pydantic import BaseModel, Field

from autopop.analysis import stats
from autopop.analysis.changes import is_clear_fall
from autopop.analysis.comparison import Comparison, ComparisonTotals, Setbacks, SharedEvaluator
from autopop.models import EvaluationRun, ResultStatus, RunEvaluator, RunStatus, RunType, Trigger
from autopop.runs.inputs import reads_answer, reads_fresh_answer
from autopop.text.column_names import meaning_of
from autopop.text.numbers import counted, figure, percent

MAX_QUOTED = 300
UNSCORED = "an error, a skip or no result"
TOO_FAR = "which is too far to put down to chance"
RERUN = "run the baseline's code again and make that the baseline"
RENEW = "If that is intended, make this run the baseline."


class Options(BaseModel):
    min_pass_rate: float | None = Field(
        None, ge=0, le=1, description="For each evaluator, from 0 to 1. Errors and skips do not pass."
    )
    allow_broken: int = Field(0, ge=0, description="How many rows may be broken.")
    allow_noise: bool = Field(
        False, description="Changed verdicts fail it only if chance cannot explain them."
    )


@dataclass
class Decision:
    run: EvaluationRun
    options: Options
    reasons: list[str]
    notes: list[str] = field(default_factory=list)  # worth knowing, but no reason to fail
    baseline: EvaluationRun | None = None
    compared: tuple[Comparison, ComparisonTotals] | None = None

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def setbacks(self) -> Setbacks:
        return self.compared[1].setbacks if self.compared else Setbacks()

    def get_absolute_url(self) -> str:
        """The page that shows why."""
        if self.baseline is None or self.baseline.dataset_id != self.run.dataset_id:
            return self.run.get_absolute_url()
        path = reverse("comparison", args=[self.run.team.name, self.run.pk, self.baseline.pk])
        query = urlencode(self.options.model_dump(include=set(Options.model_fields), exclude_defaults=True))
        return f"{path}?{query.lower()}" if query else path


def without_baseline(run: EvaluationRun, options: Options) -> Decision:
    """With nothing to compare it with, every row must pass, unless `min_pass_rate` asks for less."""
    if problem := why_unusable(run):
        return Decision(run, options, [problem])
    least = options.min_pass_rate
    reasons = list(_low_pass_rates(run, 1 if least is None else least))
    if reasons and least is None:
        reasons.append(
            "With no baseline, every row must pass. To allow less, give a baseline or min_pass_rate."
        )
    return Decision(run, options, reasons, list(_notes_on_run(run)))


def against_name(run: EvaluationRun, name: str, options: Options) -> Decision:
    """An unknown name fails, since a misspelt one would otherwise let everything through."""
    if baseline := run.dataset.baselines.select_related("run").filter(name=name).first():
        return against(run, baseline.run, options)
    known = run.dataset.baselines.order_by("-updated_at").values_list("name", flat=True)[:5]
    others = f" It has {', '.join(map(quoted, known))}." if known else ""
    how = quoted(f'PUT /api/v1/datasets/{run.dataset}/baselines/{name} {{"run": {run.pk}}}')
    missing = (
        f"The dataset has no baseline {quoted(name)}.{others} "
        f"To start from this run, make it the baseline on its page, or send {how}."
    )
    return Decision(run, options, [missing, *filter(None, [why_unusable(run)])])


def against(run: EvaluationRun, baseline: EvaluationRun, options: Options) -> Decision:
    if baseline.dataset_id != run.dataset_id:
        where = f"The baseline is on the dataset {quoted(baseline.dataset)}."
        return Decision(run, options, [f"{where} Choose a run on {quoted(run.dataset)}."], baseline=baseline)
    comparison = Comparison(baseline, run)
    return decide(comparison, comparison.figures().answer(), options)


def decide(comparison: Comparison, figures: ComparisonTotals, options: Options) -> Decision:
    baseline, run = comparison.before, comparison.after
    reasons = list(filter(None, [why_unusable(run)]))
    if baseline == run:
        reasons.append(f"{run} is itself the baseline. Compare it with an earlier run, or start a new one.")
    elif problem := why_unusable(baseline):
        reasons.append(f"The baseline cannot be used. {problem}")
    if reasons:
        # Rows that a run never reached are not broken, so only whole runs have their figures shown.
        are_whole = baseline != run and all(each.done == each.total for each in (baseline, run))
        return Decision(run, options, reasons, [], baseline, (comparison, figures) if are_whole else None)
    reasons = [*_other_evaluators(comparison, options), *_other_rows(comparison, figures)]
    reasons = reasons or list(_setbacks(comparison, figures, options))
    if options.min_pass_rate is not None:
        reasons += _low_pass_rates(run, options.min_pass_rate)
    if run.failed and not run.passed and not reasons:
        reasons.append("No row passes, here or in the baseline. Check the answers and the evaluators.")
    notes = list(_notes(comparison, figures, has_passed=not reasons))
    return Decision(run, options, reasons, notes, baseline, (comparison, figures))


def why_unusable(run: EvaluationRun) -> str | None:
    """Why the run can neither pass nor be a baseline, under any option."""
    if run.is_active:
        return (
            f"{run} is unfinished, with {run.done:,} of {counted(run.total, 'result')}. Wait until it ends."
        )
    if run.status == RunStatus.CANCELLED:
        return f"{run} was cancelled, with {run.done:,} of {counted(run.total, 'result')}. Start another."
    if not run.row_count:
        return f"{run} has no rows. Start a full run, on a dataset or snapshot that has some."
    evaluators = _evaluators(run)
    if run.total < run.task_count * len(evaluators):
        return f"{run} left out results that other runs have, as a delta run or retry can. Start a full run."
    used = [each for each in evaluators if each.done]
    # An evaluator may skip the rows that it does not apply to, as long as another scores them.
    troubled = [each for each in used if each.errors * 2 > each.done]
    if troubled or (used and all(each.scored * 2 < each.done for each in used)):
        worst = min(troubled or used, key=lambda each: each.scored)
        return (
            f"{run} has no verdict on most rows: {_name(worst)} has {_unscored(worst)} "
            f"in {counted(worst.done, 'result')}. Its page has the causes. Fix them, and start another."
        )
    if run.status == RunStatus.FAILED or run.done < run.total:
        return f"{run} failed. Its page has the cause. Fix it, and start another."
    return None


def quoted(name: object) -> str:
    """A user's text, on one line and with nothing that could end its quotes."""
    return "“{}”".format(re.sub(r"[^\w -~]|[`|]", "?", str(name)[:MAX_QUOTED]))


def _other_evaluators(comparison: Comparison, options: Options) -> Iterator[str]:
    for each in comparison.only_before:
        yield f"The baseline has the evaluator {_name(each)}, and this run does not. Put it back. {RENEW}"
    for name, shared in comparison.shared.items():
        old, new = shared.before.version, shared.after.version
        if (old.kind, old.settings) != (new.kind, new.settings):
            yield (
                f"The evaluator {quoted(name)} has changed, from v{old.number} in the baseline to "
                f"v{new.number}. Use v{old.number}, or {RERUN}."
            )
        if inputs := [each for each in shared.remapped if not _reads_fresh_answer(comparison, shared, each)]:
            yield (
                f"The evaluator {quoted(name)} reads {quoted(inputs[0])} from another path than in the "
                f"baseline. Restore the mapping, or {RERUN}."
            )
    used = [each.before for each in comparison.shared.values() if _judges_answers(each.after)]
    most_scored = max((each.score_count for each in used), default=0) // comparison.before.trials
    tests_means = options.allow_noise and stats.is_beyond_chance(most_scored, 0)
    if comparison.shared and not tests_means and not any(each.passed or each.failed for each in used):
        yield (
            "The baseline has no pass or fail verdicts on its answers, so no row could break. "
            "Give an evaluator a threshold, or use allow_noise to test the mean scores of six rows or more."
        )


def _judges_answers(used: RunEvaluator) -> bool:
    """In a replay, an evaluator that reads only recorded cells says the same whatever the answers are."""
    return reads_fresh_answer(used) or not used.run.is_replay


def _reads_fresh_answer(comparison: Comparison, shared: SharedEvaluator, name: str) -> bool:
    """Whether the input's paths differ only as they must, between a fresh answer and one from elsewhere."""
    before, after = comparison.before, comparison.after
    sides = zip((before, after), shared.remapped[name], strict=True)
    fresh = {path for run, path in sides if run.is_replay and path and reads_answer(path)}
    if (before.is_replay, before.is_experiment) == (after.is_replay, after.is_experiment):
        return False
    # A reference that reads the fresh answer would always match it.
    return bool(fresh) and not meaning_of(name).startswith("expected")


def _other_rows(comparison: Comparison, figures: ComparisonTotals) -> Iterator[str]:
    rows, baseline = figures.rows, comparison.before
    if not rows.shared:
        yield "The baseline has none of this run's rows. Choose a baseline that has them."
    elif rows.only_after and not _is_of_every_row(baseline):
        yield (
            f"The baseline scored only part of the dataset, and has {rows.shared:,} of this run's "
            f"{counted(comparison.after.row_count, 'row')}. Make a full run the baseline."
        )
    elif rows.only_after > rows.shared:
        yield (
            f"The baseline has only {rows.shared:,} of this run's "
            f"{counted(comparison.after.row_count, 'row')}. Run both on one snapshot, or {RERUN}."
        )
    if figures.other_inputs:
        yield (
            f"The cells of {counted(figures.other_inputs, 'row')} have changed since the baseline. "
            f"Run both on one snapshot. {RENEW}"
        )


def _is_of_every_row(run: EvaluationRun) -> bool:
    while run.trigger == Trigger.RESCORE and run.repeats:
        run = run.repeats
    return run.type == RunType.FULL


def _setbacks(comparison: Comparison, figures: ComparisonTotals, options: Options) -> Iterator[str]:
    broken, lost, allowed = figures.setbacks.broken, figures.setbacks.lost, options.allow_broken
    has_too_many = broken > allowed and not options.allow_noise
    has_lost_most = lost * 2 > comparison.before.row_count
    if has_too_many:
        causes = f" Of those, {lost:,} got {UNSCORED}." if lost else ""
        limit = f" The limit is {allowed:,}." if allowed else ""
        yield f"{counted(broken, 'broken row')}: passed in the baseline, and not in this run.{causes}{limit}"
    elif lost > allowed or has_lost_most:
        rule = "No option allows that for most rows." if has_lost_most else "That is not noise."
        yield f"{counted(lost, 'broken row')}: passed in the baseline, and got {UNSCORED}. {rule}"
    if lost and figures.rows.only_before and (has_too_many or lost > allowed or has_lost_most):
        yield (
            f"This run lacks {figures.rows.only_before:,} of the baseline's rows. "
            f"Run both on one snapshot. {RENEW}"
        )
    erring = _new_rows_with_errors(comparison) if figures.rows.only_after else 0
    if erring and erring + (lost if options.allow_noise else broken) > allowed:
        yield f"{counted(erring, 'new row')} got an error, which counts against allow_broken."
    for name, shared in comparison.shared.items():
        difference = shared.difference(figures)
        if rate := difference.pass_rate:
            is_told = has_too_many and not difference.flaky
            if is_clear_fall(rate) and difference.fell > allowed and not is_told:
                yield (
                    f"The pass rate of {quoted(name)} fell from {percent(rate.before)} to "
                    f"{percent(rate.after)} over {counted(rate.count, 'row')}, {TOO_FAR}."
                )
        elif shared.outcome(figures) == "worse" and (mean := difference.mean):
            yield (
                f"The mean score of {quoted(name)} went from {figure(mean.before)} to {figure(mean.after)} "
                f"over {counted(mean.count, 'row')}, {TOO_FAR}."
            )


def _new_rows_with_errors(comparison: Comparison) -> int:
    erring = comparison.after.results.filter(status=ResultStatus.ERROR).values("row")
    return erring.difference(comparison.before.scoped_rows.values("row")).count()


def _low_pass_rates(run: EvaluationRun, least: float) -> Iterator[str]:
    """Unlike in a run's own pass rate, errors and skips count, or one answer in 37 could make 100%."""
    evaluators, noun = _evaluators(run), "row" if run.trials == 1 else "trial"
    if not any(each.passed or each.failed for each in evaluators if _judges_answers(each)):
        yield f"{run} has no pass or fail verdicts on its answers. Give an evaluator a threshold."
    for each in evaluators:
        gives_verdicts = each.passed or each.failed or not each.scored
        if gives_verdicts and each.done and each.passed / each.done < least:
            unscored = f" That counts {_unscored(each)} as not passing." if each.scored < each.done else ""
            yield (
                f"{_name(each)} passes {each.passed:,} of {counted(each.done, noun)} "
                f"({percent(each.passed / each.done)}), and needs {least * 100:g}%.{unscored}"
            )


def _notes(comparison: Comparison, figures: ComparisonTotals, *, has_passed: bool) -> Iterator[str]:
    setbacks, rows, baseline, run = figures.setbacks, figures.rows, comparison.before, comparison.after
    if setbacks.broken and has_passed:
        yield f"The options allow the {counted(setbacks.broken, 'broken row')}."
    if setbacks.flaky:
        yield f"{counted(setbacks.flaky, 'flaky row')} passed in some trials and failed in others."
    if rows.only_after:
        new = counted(rows.only_after, "new row")
        yield f"The baseline lacks {new}, whose verdicts only min_pass_rate judges."
    if rows.only_before:
        yield f"This run lacks {counted(rows.only_before, 'row')} of the baseline."
    yield from _notes_on_run(run)
    for each in comparison.only_after:
        yield f"The baseline lacks the evaluator {_name(each)}, which only min_pass_rate judges."
    for name, shared in comparison.shared.items():
        if (difference := shared.difference(figures)).relabelled and not difference.pass_rate:
            relabelled = counted(difference.relabelled, "row")
            yield f"{quoted(name)} gives {relabelled} another label. Labels do not fail the gate."
    if baseline.is_replay != run.is_replay:
        old, new = ("fresh" if each.is_replay else "recorded" for each in (baseline, run))
        yield f"The baseline scored {old} answers, and this run scored {new} answers."
    if baseline.trials != run.trials:
        trials = counted(baseline.trials, "trial")
        yield f"The baseline has {trials} of each row, and this run has {run.trials}."


def _notes_on_run(run: EvaluationRun) -> Iterator[str]:
    if not _is_of_every_row(run):
        yield "This is not a full run, so it may lack some of the dataset's rows."
    if run.errors:
        yield f"This run has {counted(run.errors, 'error')} among its {counted(run.total, 'result')}."


def _evaluators(run: EvaluationRun) -> list[RunEvaluator]:
    return list(run.evaluators.select_related("version__evaluator"))


def _name(used: RunEvaluator) -> str:
    return quoted(used.version.evaluator.name)


def _unscored(used: RunEvaluator) -> str:
    counts = (used.errors, "error"), (used.skipped, "skip")
    return " and ".join(counted(*each) for each in counts if each[0])
