"""Notes through the API: where they show, what filters and rules make of them, and when they go."""

import csv
import io
import json
from importlib import import_module

import pytest
from django.db import connection

from autopop import limits
from autopop.maintenance import deletion, masking, retention
from autopop.models import Dataset, Note
from tests.helpers.chats import chat
from tests.helpers.erasing import columns_holding
from tests.helpers.spans import call, post, trace
from tests.helpers.uploading import started

ROWS = "/datasets/cases/rows"


@pytest.fixture
def rows(dataset, make_rule, send, drain):
    """The rows of the two turns of s1, and of the one of s2."""
    make_rule(dataset=dataset)
    send("s1", chat("Refund?", "No", "Why?", "Because"))
    send("s2", chat("Hello", "Hi"))
    drain()
    return list(dataset.rows.order_by("session__external_id", "turn").values_list("pk", flat=True))


@pytest.fixture
def note(api):
    def write(session, text, *modes, **more):
        body = {"text": text, "failure_modes": modes, **more}
        return api("POST", f"/sources/bot/sessions/{session}/notes", body, status=201)

    return write


def texts(api, path="/notes"):
    return [each["text"] for each in api.items(path)]


def ids(api, path):
    return sorted(each["id"] for each in api.items(path))


def export(api, format):
    return api.send("GET", f"/datasets/cases/export?format={format}").getvalue()


def test_a_note_is_written_edited_and_deleted_and_its_modes_are_counted(api, rows, note):
    written = note("s1", " Curt\r\nanswer ", "Bad  tone", "bad tone", position=1)
    assert (written["text"], written["failure_modes"]) == ("Curt\nanswer", ["Bad tone"])
    assert (written["source"], written["session_id"], written["position"]) == ("bot", "s1", 1)
    note("s2", "Short", "BAD TONE")
    assert api("GET", "/failure-modes/Bad tone")["count"] == 2
    assert api("PATCH", f"/notes/{written['id']}", {"text": "Rude"})["failure_modes"] == ["Bad tone"]
    api("PATCH", f"/notes/{written['id']}", {"failure_modes": ["Policy"]})
    assert texts(api, "/notes?failure_mode=policy") == texts(api, "/notes?q=RUDE") == ["Rude"]
    assert texts(api, "/notes?source=bot&session=s2") == ["Short"]
    api("DELETE", f"/notes/{written['id']}")
    assert {each["name"]: each["count"] for each in api.items("/failure-modes")} == {
        "Bad tone": 1,
        "Policy": 0,
    }


@pytest.mark.parametrize(
    "bad", [{"text": " "}, {"text": "x" * 10_001}, {"position": 4}, {"failure_modes": ["a,b"]}], ids=list
)
def test_a_bad_note_is_refused_and_leaves_nothing(api, rows, bad):
    body = {"text": "Curt", "failure_modes": ["Tone"]} | bad
    assert api.refusal(422, "POST", "/sources/bot/sessions/s1/notes", body).keys() == bad.keys()
    assert api.items("/notes") == api.items("/failure-modes") == []


def test_a_session_whose_id_ends_in_notes_can_still_be_read(api, send):
    send("a/notes", chat("Hello", "Hi"))
    assert api("GET", "/sources/bot/sessions/a/notes")["id"] == "a/notes"


def test_a_row_has_its_own_notes_and_those_of_its_turn_and_session(api, rows, note):
    first, second, other = rows
    note("s1", "Whole", "Policy")
    note("s1", "Second turn", "Tone", position=3)
    api("POST", f"{ROWS}/{first}/notes", {"text": "Own", "failure_modes": ["Vague"]})
    assert texts(api, f"{ROWS}/{first}/notes") == ["Whole", "Own"]
    assert texts(api, f"{ROWS}/{second}/notes") == ["Whole", "Second turn"]
    assert ids(api, f"{ROWS}?note=WHOLE") == [first, second]
    assert ids(api, f"{ROWS}?failure_mode=tone") == ids(api, f"{ROWS}?by=failure_mode&group=Tone") == [second]
    assert ids(api, f"{ROWS}?without=failure_mode") == [other]


def test_filters_find_notes_by_session_and_by_turn(api, rows, note):
    note("s1", "Second turn", "Tone", position=3)
    api("POST", f"{ROWS}/{rows[0]}/notes", {"text": "On the row", "failure_modes": ["Vague"]})
    sessions = "/sources/bot/sessions?"
    assert ids(api, f"{sessions}note__contains=ROW") == ["s1"]
    assert ids(api, f"{sessions}note__exists=false") == ids(api, f"{sessions}failure_mode__ne=tone") == ["s2"]
    assert ids(api, f"{sessions}failure_mode__all=tone,vague") == ["s1"]
    assert ids(api, f"{sessions}failure_mode__all=tone,vague&mode=message") == []
    assert ids(api, f"{sessions}failure_mode__eq=tone&input__contains=why&mode=message") == ["s1"]


def test_a_breakdown_groups_by_failure_mode_and_follows_a_rename(
    api, dataset, make_config, rows, note, drain
):
    make_config(dataset)
    api("POST", "/datasets/cases/configs/checks/runs", {"type": "full"})
    drain()
    note("s1", "Curt", "Tone")
    api("PATCH", "/failure-modes/Tone", {"name": "Rude"})
    groups = api("GET", "/datasets/cases/configs/checks/breakdown?by=failure_mode")["groups"]
    assert {group["value"]: group["failed"] for group in groups} == {"Rude": 2, None: 1}


def test_a_rule_takes_what_gets_its_mode_later_and_follows_a_rename(api, make_rule, send, drain, note):
    wanted = make_rule("session", name="wanted", filter="failure_mode__any=other,tone")
    for name in ("s1", "s2", "s3"):
        send(name, chat(name, "Hi"))
    drain()
    note("s1", "Curt", "Tone")
    drain()
    assert wanted.dataset.current_rows().count() == 1

    api("PATCH", "/failure-modes/Tone", {"name": "Rude & curt"})
    unmarked = note("s2", "Curt too")
    drain()
    api("PATCH", f"/notes/{unmarked['id']}", {"failure_modes": ["Rude & curt"]})
    note("s3", "A new mode with the old name", "Tone")
    drain()
    assert sorted(row.session.external_id for row in wanted.dataset.current_rows()) == ["s1", "s2"]


def test_a_mode_is_not_deleted_or_renamed_into_a_rules_filter(api, make_rule):
    make_rule(filter="failure_mode__none=tone,policy")
    for name in ("Tone", "Vague"):
        api("POST", "/failure-modes", {"name": name})
    assert "Edit its filter" in str(api.refusal(422, "DELETE", "/failure-modes/Tone"))
    assert "Edit its filter" in str(api.refusal(422, "PATCH", "/failure-modes/Vague", {"name": "Policy"}))
    assert "taken" in str(api.refusal(409, "POST", "/failure-modes", {"name": "tone"}))
    api("DELETE", "/failure-modes/Vague")


def test_a_reviews_note_is_a_note_and_keeps_its_modes(api, dataset, make_config, rows):
    make_config(dataset)
    reviews, review = f"{ROWS}/{rows[0]}/reviews", {"evaluator": "polite", "passed": False}
    api("POST", reviews, review | {"note": "Curt"})
    path = f"/notes/{Note.objects.get().pk}"
    api("PATCH", path, {"failure_modes": ["Tone"]})
    saved = api("POST", reviews, review | {"note": "Rude"})
    assert [api("GET", path)[key] for key in ("text", "failure_modes", "review_id")] == [
        "Rude",
        ["Tone"],
        saved["id"],
    ]
    api("PATCH", path, {"text": "Very rude"})
    assert api.items(reviews)[0]["note"] == "Very rude"
    api("DELETE", path)
    assert api.items(reviews)[0]["note"] == ""
    api("POST", reviews, review | {"note": "Again"})
    api("DELETE", f"/datasets/cases/reviews/{saved['id']}")
    assert texts(api) == []


def test_exports_gain_notes_only_once_there_are_some(api, rows, note):
    def table():
        return list(csv.DictReader(io.StringIO(export(api, "csv").decode("utf-8-sig"))))

    *before, last = table()[0]
    note("s2", "=Short", "Tone")
    assert list(table()[0]) == [*before, "notes", "failure_modes", last]
    assert {line["notes"] for line in table()} == {"", '["=Short"]'}
    lines = [json.loads(line) for line in export(api, "jsonl").splitlines()]
    assert [(line["notes"], line["failure_modes"]) for line in lines if "notes" in line] == [
        (["=Short"], ["Tone"])
    ]


@pytest.mark.parametrize("format", ["csv", "jsonl", "xlsx", "parquet"])
def test_an_export_with_notes_imports_as_the_same_cells(
    api, dataset, make_dataset, rows, note, drain, format
):
    note("s2", "Short", "Tone")
    copy = make_dataset("copy")
    started(copy, export(api, format), f"cases.{format}")
    drain()
    cells = [[row["cells"] for row in api.items(f"/datasets/{name}/rows")] for name in ("cases", "copy")]
    assert cells[0] == cells[1]


def test_a_datasets_masks_cover_every_note_that_its_rows_show(api, owner, rows, note, drain):
    row = rows[2]
    api("POST", f"{ROWS}/{row}/notes", {"text": "Earlier a@example.com"})
    note("s2", "Session b@example.com")
    api("PATCH", "/datasets/cases", {"masks": ["email"]})
    masking.start(Dataset.objects.get())
    drain()
    api("POST", f"{ROWS}/{row}/notes", {"text": "Later c@example.com"})
    assert texts(api, f"{ROWS}/{row}/notes") == ["Earlier [email]", "Session [email]", "Later [email]"]
    assert b"@example.com" not in export(api, "jsonl")
    assert "b@example.com" not in owner.get(f"/t/acme{ROWS}/{row}/").text
    assert columns_holding("a@example.com") == columns_holding("c@example.com") == []


def test_retention_deletes_a_sessions_notes_and_keeps_its_rows_notes(api, source, rows, note):
    note("s1", "On the session", "Tone")
    api("POST", f"{ROWS}/{rows[0]}/notes", {"text": "On the row"})
    retention.delete_sessions(source, source.sessions.all())
    assert texts(api) == texts(api, f"{ROWS}/{rows[0]}/notes") == ["On the row"]
    api("POST", "/sources/bot/erasures", {"session": "s1"}, status=200)
    assert texts(api) == []


def test_notes_go_at_once_with_their_source_or_dataset(api, source, dataset, rows, note):
    note("s1", "On the session", "Tone")
    api("POST", f"{ROWS}/{rows[0]}/notes", {"text": "On the row", "failure_modes": ["Tone"]})
    deletion.delete_source(source)
    assert texts(api) == ["On the row"]
    deletion.delete_dataset(dataset)
    assert api("GET", "/failure-modes/Tone")["count"] == 0


def test_an_erasure_leaves_a_rules_failure_mode_alone(api, make_rule, rows):
    rule = make_rule("session", name="other", filter="failure_mode__none=refund")
    api("POST", "/sources/bot/erasures", {"session": "s1"}, status=200)
    rule.refresh_from_db()
    assert rule.filter == "failure_mode__none=refund"


def test_a_session_and_a_row_are_read_with_their_notes(api, rows, note):
    note("s1", "Write to ann@example.com")
    note("s1", "Curt", "Tone", position=1)
    api("POST", "/datasets/cases/snapshots", {"name": "v1"}, status=201)
    Dataset.objects.update(masks=["email"])

    def read(path):
        return [each["text"] for each in api("GET", path)["notes"]]

    assert read("/sources/bot/sessions/s1") == ["Write to ann@example.com", "Curt"]
    assert read(f"{ROWS}/{rows[0]}") == ["Write to [email]", "Curt"]
    assert read(f"{ROWS}/{rows[1]}") == ["Write to [email]"]
    assert read(f"{ROWS}/{rows[0]}?snapshot=v1") == read("/sources/bot/sessions/s2") == []


def test_the_search_of_rows_finds_text_in_notes_but_a_program_deletes_by_cells_alone(api, rows, note):
    note("s1", "Never says hello", position=1)
    assert ids(api, f"{ROWS}?q=HELLO") == [rows[0], rows[2]]
    assert ids(api, f"{ROWS}?q=HELLO&column=input") == [rows[2]]
    api("POST", f"{ROWS}/delete?q=HELLO", {"all": True}, status=200)
    assert ids(api, ROWS) == rows[:2]


def test_notes_follow_a_trace_to_its_real_session(api, source, dataset, make_rule, drain, note):
    make_rule(dataset=dataset)
    root, child = trace((None, "other", [], []), (0, "model", ["u:1"], ["a:1"]))
    post(source, [child])
    drain()
    drain(after=limits.TRACE_WAIT_SECONDS)
    note(child[0], "On the session", "Tone")
    note(child[0], "On the answer", position=1)
    api("POST", f"{ROWS}/{dataset.rows.get().pk}/notes", {"text": "On the row"}, status=201)
    post(source, [root])
    found = api("GET", "/sources/bot/sessions/s")["notes"]
    assert [(each["text"], each["position"], each["failure_modes"]) for each in found] == [
        ("On the session", None, ["Tone"]),
        ("On the answer", 1, []),
        ("On the row", None, []),
    ]


def test_notes_stay_with_their_turn_when_an_earlier_one_comes_late(
    api, source, dataset, make_rule, drain, note
):
    make_rule(dataset=dataset)
    first, second = (call([f"u:{n}"], f"a:{n}") for n in "12")
    post(source, second)
    drain()
    row = dataset.rows.get()
    note("s", "On the answer", position=1)
    api("POST", f"{ROWS}/{row.pk}/notes", {"text": "On the row"}, status=201)
    post(source, first)
    drain()
    assert [each["position"] for each in api.items(f"{ROWS}/{row.pk}/notes")] == [3, None]
    assert ids(api, f"{ROWS}?note=On the") == [row.pk]


def test_an_upgrade_makes_a_note_of_each_reviews_note(api, source, dataset, make_config, add_outputs, rows):
    def stored():
        fields = ("team", "source", "session", "turn", "dataset", "row", "review", "author", "text")
        return list(Note.objects.order_by("id").values_list(*fields))

    make_config(dataset)
    for row, text in zip([*rows, *add_outputs(dataset, "Typed")], ["Curt", "", "Rude", "Vague"], strict=True):
        api("POST", f"{ROWS}/{row}/reviews", {"evaluator": "polite", "passed": False, "note": text})
    written = stored()
    Note.objects.all().delete()
    connection.cursor().execute(import_module("autopop.migrations.0006_corrections").NOTES_OF_REVIEWS)
    assert stored() == written
    assert texts(api) == ["Vague", "Rude", "Curt"]
