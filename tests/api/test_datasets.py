import pytest

from autopop import limits
from tests.helpers.api import CHAT

ROWS, RULES = "/datasets/cases/rows", "/datasets/cases/rules"


def test_a_dataset_is_made_renamed_and_deleted_but_keeps_its_mode(api):
    made = api("POST", "/datasets", {"name": "cases", "mode": "session"})
    assert made["mode"] == "session"
    assert made["row_count"] == 0
    assert made["columns"] == []
    assert "mode" in api.refusal(422, "PATCH", "/datasets/cases", {"mode": "message"})
    assert api("PATCH", "/datasets/cases", {"name": "golden"}) == made | {"name": "golden"}
    assert api.items("/datasets") == [api("GET", "/datasets/golden")]
    api("DELETE", "/datasets/golden")
    assert api.items("/datasets") == []


def test_rows_read_back_exactly_and_a_key_makes_a_retry_harmless(api, dataset):
    cells = {"z": "“Hi”\n🙂", "Best Answer": {"b": [1, 2.5, None], "a": 10**30}}
    first = api("POST", ROWS, {"rows": [{"cells": cells, "key": "k"}, {"cells": {"z": 1}}]})
    retry = api("POST", ROWS, {"rows": [{"cells": {"z": 2}, "key": "k"}]})
    assert first["added"] == 2
    assert retry == {"ids": first["ids"][:1], "added": 0}

    rows = api.items(ROWS)
    assert [row["id"] for row in rows] == first["ids"]
    assert list(rows[0]["cells"].items()) == list(cells.items())
    assert {"key": "k", "session_id": None, "rule": None, "scores": {}}.items() <= rows[0].items()
    assert {"row_count": 2, "columns": list(cells)}.items() <= api("GET", "/datasets/cases").items()


def test_a_row_is_edited_cell_by_cell_and_deleted(api, dataset):
    (id,) = api("POST", ROWS, {"rows": [{"cells": {"a": 1, "b": 2}}]})["ids"]
    edited = api("PATCH", f"{ROWS}/{id}", {"cells": {"b": None, "c": 3}})
    assert edited["id"] == id
    assert edited["cells"] == {"a": 1, "b": None, "c": 3}
    assert api("GET", f"{ROWS}/{id}") == edited
    api("DELETE", f"{ROWS}/{id}")
    api.refusal(404, "GET", f"{ROWS}/{id}")
    assert api.items(ROWS) == []


def test_large_rows_end_a_page_early(api, dataset, add_outputs, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAGE_BYTES", 2500)
    add_outputs(dataset, *("x" * size for size in (1000, 1000, 1000, 9000, 10, 10)))
    assert [len(page) for page in api.pages(ROWS)] == [2, 1, 1, 2]


def test_a_rule_takes_sessions_and_reports_its_status(api, source, dataset, send, drain):
    settings = {"name": "late", "source": "bot", "filter": "tags__any=late", "mapping": {"asked": "input"}}
    made = api("POST", RULES, settings)
    defaults = {"mode": "message", "quiet_seconds": 15, "is_enabled": True, "last_run_status": None}
    assert (settings | defaults).items() <= made.items()
    send("a", CHAT, tags=["late"], ended=True)
    send("b", CHAT, ended=True)
    drain()

    (row,) = api.items(ROWS)
    assert row["session_id"] == "a"
    assert row["rule"] == "late"
    assert row["cells"] == {"asked": CHAT[0]["content"]}
    read = api("GET", f"{RULES}/late")
    assert read["last_run_status"] == "success"
    assert read["rows_added"] == 1
    paused = api("PATCH", f"{RULES}/late", {"is_enabled": False})
    assert paused == read | {"is_enabled": False, "waiting": {"sessions": 0, "is_exact": True}}
    assert api.items(RULES) == [read | {"is_enabled": False}]
    api("DELETE", f"{RULES}/late")
    assert api.items(RULES) == []
    assert api.items(ROWS) == [row | {"rule": None}]


@pytest.mark.parametrize(
    "bad",
    [
        {"mode": "session"},
        {"source": "nobody"},
        {"filter": "colour__eq=red"},
        {"mapping": {"a": "nowhere"}},
        {"sample_rate": 2},
        {"sample_rate": "nan"},
        {"quiet_seconds": -1},
    ],
)
def test_a_bad_setting_of_a_rule_is_refused_by_name(api, names, bad):
    assert api.refusal(422, "POST", RULES, {"name": "new", "source": "bot"} | bad).keys() == bad.keys()
    assert api.refusal(422, "PATCH", f"{RULES}/rule", bad).keys() == bad.keys()
