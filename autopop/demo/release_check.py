"""A dataset with both bots' answers to the same questions, for comparison, review and agreement."""

from collections.abc import Iterator
from random import Random

from autopop.datasets.manage import save_dataset
from autopop.datasets.rows import Cells, add_rows
from autopop.demo.conversation import NEW_BOT, OLD_BOT, fill, make_details
from autopop.demo.script import shop
from autopop.models import Dataset, EvaluationConfig, Evaluator, Mode, Origin, RunType, Team, Trigger
from autopop.reviews import labels
from autopop.reviews.subjects import Subject
from autopop.runs.configs import Use, save_config
from autopop.runs.evaluators import save_evaluator
from autopop.runs.lifecycle import start_run

SEED = 1
BOTS = {"old": OLD_BOT, "new": NEW_BOT}
# The script knows which answers it spoiled. The name says that no person judged them.
LABEL = "script_made_label"
# It cannot tell a fluent wrong answer, so agreement has real mistakes to show.
LOOKS_HELPFUL = """def evaluate(output):
    if output[-1:] not in ".!?。？؟":
        return {"passed": False, "reason": "Stops in mid-sentence"}
    if len(output) < 30:
        return {"passed": False, "reason": "Too curt to help"}
    return {"passed": True, "reason": "A full, finished answer"}
"""


def create(team: Team) -> None:
    dataset = save_dataset(Dataset(team=team, name="script-labelled-cases", mode=Mode.MESSAGE))
    add_rows(dataset=dataset, rows=[(cells, None) for cells in _rows()], origin=Origin.API)
    helpful = save_evaluator(
        Evaluator(team=team, name="looks-helpful"), kind="python", settings={"code": LOOKS_HELPFUL}
    )
    close = save_evaluator(
        Evaluator(team=team, name="close-to-expected"), kind="token_f1", settings={"threshold": 0.8}
    )
    for age in BOTS:
        answer = {"output": f"{age}_output"}
        config = save_config(
            EvaluationConfig(dataset=dataset, name=f"{age}-bot"),
            evaluators=[Use(helpful, answer), Use(close, answer | {"expected": "expected"})],
        )
        start_run(config=config, type=RunType.FULL, trigger=Trigger.API)
        labels.start(Subject(dataset, helpful.name, config=config.name), path=f"{age}_{LABEL}")


def _rows() -> Iterator[Cells]:
    """One for each way to open a conversation."""
    random = Random(SEED)
    for scenario in shop().scenarios:
        turn = scenario.turns[0]
        for question in turn.user:
            details = make_details(scenario.language, random)
            expected = fill(turn.good, details)
            answers = {age: bot.answer(turn, details, random) for age, bot in BOTS.items()}
            yield {
                "input": fill(question, details),
                **{f"{age}_output": answer for age, answer in answers.items()},
                "expected": expected,
                **{f"{age}_{LABEL}": "pass" if each == expected else "fail" for age, each in answers.items()},
                "metadata": {"made_up": True, "topic": scenario.topic, "language": scenario.language},
            }
