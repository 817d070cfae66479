"""Whatever happens to a dataset, each of its snapshots reads as the dataset did, less what was erased."""

import json
import random

import pytest

from autopop.datasets import snapshots
from autopop.maintenance import retention
from tests.helpers.chats import chat
from tests.helpers.uploading import jsonl, started

D = "/datasets/cases"
STEPS = [
    *["add", "edit", "delete", "send", "send", "import", "snapshot"] * 3,
    *["set all", "delete matches", "remove column", "expire", "erase row", "erase session", "drop snapshot"],
]


def read(api, query=""):
    """Each row by its id, without its scores and its links to a session and a rule."""
    kept = ("cells", "key", "edited", "origin", "occurred_at")
    return {row["id"]: {name: row[name] for name in kept} for row in api.items(f"{D}/rows?{query}")}


@pytest.mark.parametrize("seed", range(5))
def test_only_erasure_changes_a_snapshot(
    seed, api, dataset, source, make_rule, make_config, send, drain, monkeypatch
):
    dice = random.Random(seed)
    make_rule(dataset=dataset, mapping={"input": "input", "output": "output"})
    make_config(dataset, auto_run_on_append=False)
    api("PATCH", "/sources/bot", {"retention_days": 1})
    remembered, columns, existing, log, texts, sessions = {}, {}, {}, [], {}, ["s", "t"]
    if seed % 2:
        monkeypatch.setattr(snapshots, "FEW_VERSIONS", 0)

    def cells():
        return {"output": dice.choice("abc"), dice.choice("xy"): dice.choice([1, True, None, ["a"]])}

    for number in range(70):
        step, now = dice.choice(STEPS), read(api)
        row, session = dice.choice([*now] or [None]), dice.choice(sessions)
        log.append((step, row, session))
        if step == "add":
            api("POST", f"{D}/rows", {"rows": [{"cells": cells(), "key": f"k{dice.randrange(8)}"}]})
        elif step == "edit" and row:
            api("PATCH", f"{D}/rows/{row}", {"cells": cells()})
        elif step == "delete" and row:
            api("DELETE", f"{D}/rows/{row}")
        elif step == "send":
            # A transcript that is rewritten makes its rule refresh, retire and bring back rows.
            kept = texts.get(session, "")[: dice.choice([0, 2, 4])]
            texts[session] = kept + "".join(dice.choices("ab", k=dice.choice([0, 2, 4])))
            send(session, chat("hi", "hello", *texts[session]))
        elif step == "import":
            lines = [{"id": f"k{key}", **cells()} for key in dice.sample(range(8), 3)]
            started(dataset, jsonl(lines), "more.jsonl", key="id", restore=True, update=dice.random() < 0.5)
        elif step == "set all":
            api("POST", f"{D}/rows/update", {"all": True, "cells": cells()}, status=200)
        elif step == "delete matches":
            api("POST", f"{D}/rows/delete?q=b", {"all": True}, status=200)
        elif step == "remove column" and {"x", "output"} <= set(api("GET", D)["columns"]):
            api("DELETE", f"{D}/columns/x", status=200)
        elif step == "expire":
            drain(2 * 24 * 3600)
            retention.apply(source_id=source.pk)
        elif step == "erase row" and (held := sorted({pk for rows in remembered.values() for pk in rows})):
            api("POST", f"{D}/rows/erase", {"ids": [dice.choice(held)]}, status=200)
        elif step == "erase session":
            api("POST", "/sources/bot/erasures", {"session": session}, status=200)
            sessions[sessions.index(session)] = f"s{number}"
        elif step == "snapshot":
            name = api("POST", f"{D}/snapshots", {"name": f"v{number}"})["name"]
            remembered[name], columns[name] = now, api("GET", D)["columns"]
            existing[name] = set(dataset.rows.values_list("pk", flat=True))
        elif step == "drop snapshot" and remembered:
            api("DELETE", f"{D}/snapshots/{(name := dice.choice([*remembered]))}")
            del remembered[name]
        drain()

    now, erased = read(api), set(dataset.rows.filter(is_erased=True).values_list("pk", flat=True))
    assert any(remembered.values())
    for name, rows in remembered.items():
        held = {pk: row for pk, row in rows.items() if pk not in erased}
        # They are compared as JSON, because to Python 1 and true are equal.
        assert json.dumps(read(api, f"snapshot={name}&limit=7")) == json.dumps(held), (name, log)

        shown = api("GET", f"{D}/snapshots/{name}")
        assert (shown["row_count"], shown["erased_count"]) == (len(held), len(rows) - len(held))
        assert shown["columns"] == columns[name]

        matching = [pk for pk, row in held.items() if "a" in row["cells"]["output"]]
        if "output" in columns[name]:
            assert [*read(api, f"snapshot={name}&q=a&column=output")] == matching

        lines = map(
            json.loads, api.send("GET", f"{D}/export?snapshot={name}&format=jsonl").getvalue().splitlines()
        )
        assert {line["row_id"]: line["cells"] for line in lines} == {pk: held[pk]["cells"] for pk in held}

        run = api("POST", f"{D}/configs/checks/runs", {"type": "full", "snapshot": name})
        scoped = dataset.runs.get(pk=run["id"]).scoped_rows.values_list("row", "cells")
        assert dict(scoped) == {pk: row["cells"] for pk, row in held.items()}

        def text(row):
            return json.dumps(row["cells"], sort_keys=True)

        changes = snapshots.changes_since(dataset.snapshots.get(name=name))
        assert [sorted(each.values_list("pk", flat=True)) for each in changes] == [
            sorted(now.keys() - existing[name]),
            sorted(pk for pk in held if pk in now and text(held[pk]) != text(now[pk])),
            sorted(held.keys() - now),
            sorted(now.keys() & existing[name] - held.keys()),
        ]
