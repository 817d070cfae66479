"""Whatever is appended, edited, deleted, changed or run, a summary equals a plain recomputation.

The recomputation takes from autopop only what a summary is of: which rows have a score, and the evaluator
version and mapping of the run that gave it. It then scores the rows' present cells itself, with the answers
that the config's present candidate would give.
"""

from collections import Counter

from django.db import transaction
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from autopop.models import RunEvaluator
from tests.helpers import fake_provider as fake
from tests.helpers.api import Api

ROWS, CONFIG = "/datasets/cases/rows", "/datasets/cases/configs/checks"
EVALUATORS = ["one", "two"]
TEXTS = st.sampled_from(["a", "b", "ab"])
CELLS = st.fixed_dictionaries({"input": TEXTS, "output": TEXTS}, optional={"expected": TEXTS, "other": TEXTS})
CHECKS = st.sampled_from(
    [
        {"kind": "contains", "settings": {"text": "a"}},
        {"kind": "contains", "settings": {"text": "b"}},
        {"kind": "equals", "settings": {}},
    ]
)


def answer_of(model, question):
    return question if model == "echo" else model


def outcome_of(version, mapping, cells, candidate):
    if candidate:
        cells = cells | {"candidate.output": answer_of(candidate["model"], cells["input"])}
    inputs = {name: cells.get(path) for name, path in mapping.items()}
    if None in inputs.values():
        return "skipped"
    if version.kind == "contains":
        return "passed" if version.settings["text"] in inputs["output"] else "failed"
    return "passed" if inputs["output"] == inputs["expected"] else "failed"


def test_a_summary_is_true_of_what_it_says_it_is_of(team, dataset, provider, fake_provider, drain):
    api = Api(team)
    fake_provider.behaviour = lambda request: fake.content(answer_of(request.json["model"], request.text))
    for name in EVALUATORS:
        api("POST", "/evaluators", {"name": name, "kind": "contains", "settings": {"text": "a"}})

    def summary():
        return api("GET", f"{CONFIG}/summary")

    def some_row(place):
        ids = [row["id"] for row in api.items(ROWS)]
        return ids[place % len(ids)] if ids else None

    class Edits(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.savepoint = transaction.savepoint()

        def teardown(self):
            drain()
            transaction.savepoint_rollback(self.savepoint)

        @initialize(is_automatic=st.booleans(), rows=st.lists(CELLS, min_size=2, max_size=4))
        def begin(self, is_automatic, rows):
            uses = [{"evaluator": name} for name in EVALUATORS]
            config = {"name": "checks", "auto_run_on_append": is_automatic, "debounce_seconds": 0}
            api("POST", "/datasets/cases/configs", config | {"evaluators": uses})
            api("POST", ROWS, {"rows": [{"cells": cells} for cells in rows]})
            self.run_to_the_end("full")

        @rule(cells=CELLS)
        def append(self, cells):
            api("POST", ROWS, {"rows": [{"cells": cells}]})

        @rule(
            place=st.integers(0, 9),
            column=st.sampled_from(["input", "output", "expected", "other"]),
            text=TEXTS,
        )
        def edit(self, place, column, text):
            if row := some_row(place):
                api("PATCH", f"{ROWS}/{row}", {"cells": {column: text}})

        @rule(place=st.integers(0, 9), text=TEXTS)
        def edit_what_nothing_reads(self, place, text):
            before = summary()
            if row := some_row(place):
                api("PATCH", f"{ROWS}/{row}", {"cells": {"note": text}})
            assert summary() == before

        @rule(place=st.integers(0, 9))
        def delete(self, place):
            if row := some_row(place):
                api("DELETE", f"{ROWS}/{row}")

        @rule(name=st.sampled_from(EVALUATORS), check=CHECKS)
        def change_evaluator(self, name, check):
            api("PATCH", f"/evaluators/{name}", check)

        @rule(
            path=st.sampled_from([None, "input", "other"]), model=st.sampled_from([None, None, "echo", "a"])
        )
        def change_config(self, path, model):
            """The second evaluator is mapped to the path, or with none is taken out."""
            uses = [{"evaluator": "one"}]
            if path:
                is_match = api("GET", "/evaluators/two")["kind"] == "equals"
                mapping = {"output": path} | ({"expected": "expected"} if is_match else {})
                uses.append({"evaluator": "two", "column_mapping": mapping})
            candidate = model and {"provider": "models", "model": model}
            api("PATCH", CONFIG, {"evaluators": uses, "candidate": candidate})

        @rule(type=st.sampled_from(["full", "delta", "preview"]))
        def queue_run(self, type):
            api("POST", f"{CONFIG}/runs", {"type": type})

        @rule(model=st.sampled_from([None, "echo", "a"]))
        def change_candidate_while_a_run_waits(self, model):
            self.queue_run("full")
            self.change_config(None, model)
            drain()

        @rule(place=st.integers(0, 2), action=st.sampled_from(["cancel", "retry", "rescore"]))
        def act_on_run(self, place, action):
            runs = api.items("/runs")
            response = api.send("POST", f"/runs/{runs[place % len(runs)]['id']}/{action}", {})
            assert response.status_code in (200, 201, 422)

        @rule()
        def work(self):
            drain()

        @rule(type=st.sampled_from(["full", "delta"]))
        def run_to_the_end(self, type):
            self.queue_run(type)
            drain()
            assert summary()["unscored"] == 0

        @invariant()
        def the_summary_equals_a_recomputation(self):
            config, rows, shown = api("GET", CONFIG), api.items(ROWS), summary()
            unscored = set()
            for use in config["evaluators"]:
                name, counts = use["evaluator"], Counter()
                present = api("GET", f"/evaluators/{name}")["version"]
                for row in rows:
                    score = row["scores"].get(name) or row["scores"].get(f"checks/{name}")
                    if score is None:
                        counts["unscored"] += 1
                        unscored.add(row["id"])
                        continue
                    used = RunEvaluator.objects.get(run=score["run_id"], version__evaluator__name=name)
                    assert used.run.candidate == config["candidate"]
                    version, mapping = used.version, used.column_mapping
                    counts[outcome_of(version, mapping, row["cells"], config["candidate"])] += 1
                    counts["outdated"] += (version.number, mapping) != (present, use["column_mapping"])
                for figure in ("passed", "failed", "skipped", "errors", "unscored", "outdated"):
                    assert shown["evaluators"][name][figure] == counts[figure], figure
            assert shown["unscored"] == len(unscored)

    # Shrinking a failure would take minutes.
    quick = settings(max_examples=12, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(Edits, settings=quick)
