from autopop import limits
from autopop.models import Import
from tests.helpers.api import multipart


def test_an_upload_is_mapped_and_reports_its_bad_lines(api, dataset, drain):
    body = multipart(b"q,x\n007,-\nshort\n", mapping='{"q": "input", "x": null}')
    job = api("POST", "/datasets/cases/imports", body, status=202)
    assert job["status"] == "queued"
    drain()
    job = api("GET", f"/imports/{job['id']}")
    assert job["status"] == "completed"
    assert job["imported"] == 1
    assert job["errors"][0]["line"] == 3
    assert [row["cells"] for row in api.items("/datasets/cases/rows")] == [{"input": "007"}]


def test_a_draft_is_previewed_and_then_started(api, source, drain):
    job = api("POST", "/sources/bot/imports", multipart(b"frage,answer\nWo?,Hier\n", draft=True), status=202)
    path = f"/imports/{job['id']}"
    assert api("POST", f"{path}/preview", status=200)["mapping"] == {
        "frage": "metadata.frage",
        "answer": "output",
    }
    api("POST", f"{path}/start", {"mapping": {"frage": "input"}}, status=202)
    drain()
    assert api("GET", "/sources/bot")["message_count"] == 2
    api.refusal(422, "POST", f"{path}/start")


def test_a_refused_upload_names_its_cause_and_is_not_kept(api, source, monkeypatch):
    for field, body in [
        ("file", b"{}"),
        ("file", multipart(b"\x1f\x8b\x08")),
        ("file", multipart(b"input,output\n")),
        ("file", multipart(b"```json\n[]\n```", "a.json")),
        ("mapping", multipart(b"a,b\n1,2\n")),
        ("mapping", multipart(mapping="{")),
        ("mapping", multipart(mapping='{"nmae": "input"}')),
        ("encoding", multipart(encoding="zip")),
    ]:
        assert list(api.refusal(422, "POST", "/sources/bot/imports", body)) == [field]
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 10)
    # The second is not even a form, so it can only have been refused unread.
    for body in (multipart(), b"x" * 100_000):
        assert "MAX_UPLOAD_BYTES" in api.refusal(413, "POST", "/sources/bot/imports", body)["body"]
    assert not Import.objects.exists()


def test_left_out_lines_are_counted_and_can_restore_or_update_their_rows(api, dataset, drain):
    def load(content, **options):
        job = api("POST", "/datasets/cases/imports", multipart(content, **options), status=202)
        drain()
        return api("GET", f"/imports/{job['id']}")

    load(b"id,q\n1,a\n2,b\n")
    api("POST", "/datasets/cases/rows/delete?q=a", {"all": True}, status=200)
    job = load(b"id,q\n1,a\n2,B\n")
    assert job["duplicates"] == 0
    assert job["deleted"] == 1
    assert job["changed"] == 1
    api("POST", f"/imports/{job['id']}/restore", status=202)
    api.refusal(422, "POST", f"/imports/{job['id']}/update")
    drain()
    api("POST", f"/imports/{job['id']}/update", status=202)
    drain()
    assert [row["cells"]["q"] for row in api.items("/datasets/cases/rows")] == ["a", "B"]
    assert load(b"id,q\n1,A\n", update=True)["updated"] == 1
