from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.test import Client

from autopop import limits
from autopop.datasets.rows import delete_rows
from tests.helpers.pages import text

UPLOAD = "/t/acme/datasets/cases/imports/"


def test_a_file_is_previewed_mapped_and_imported(owner, dataset, drain):
    preview = owner.post(UPLOAD, {"file": ContentFile(b"q,x\n<b>007,-\nshort\n", "a.csv")}).url
    page = owner.get(preview)
    assert "&lt;b&gt;007" in page.text
    assert "this line has 1" in page.text
    form = page.context["form"]
    (first, _), (second, _) = form.columns()
    assert "Two columns would both be" in text(owner.post(preview, {first.name: "a", second.name: "a"}))
    progress = owner.post(preview, {first.name: "input", second.name: ""}).url
    drain()
    assert "1 row imported" in text(owner.get(progress))
    assert dataset.current_rows().get().version.cells == {"input": "<b>007"}


def test_an_upload_needs_its_csrf_token_and_a_size_within_the_limit(owner, dataset, monkeypatch):
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(User.objects.get())
    assert strict.post(UPLOAD, {"file": ContentFile(b"a\n1\n", "a.csv")}).status_code == 403
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 10)
    for size in (11, 100_000):
        answer = owner.post(UPLOAD, {"file": ContentFile(b"a" * size, "a.csv")}, follow=True)
        assert "MAX_UPLOAD_BYTES" in answer.text
    assert not dataset.imports.exists()


BOTH_WAYS = b"a,b;c\n1,2;3\n"


def test_import_uses_the_separator_on_the_screen(owner, dataset, drain):
    for separator in ",;":
        preview = owner.post(UPLOAD, {"file": ContentFile(BOTH_WAYS, "a.csv")}).url
        shown = {field.name: field.value() for field in owner.get(preview).context["form"]}
        owner.post(preview, shown | {"separator": separator})
        drain()
    cells = [row.version.cells for row in dataset.current_rows()]
    assert cells == [{"a": "1", "b;c": "2;3"}, {"a,b": "1,2", "c": "3"}]


def test_names_typed_for_other_columns_lead_to_a_new_preview(owner, dataset):
    preview = owner.post(UPLOAD, {"file": ContentFile(BOTH_WAYS, "a.csv")}).url + "?separator=,"
    (first, _), _ = owner.get(preview).context["form"].columns()
    page = owner.post(preview, {first.name: "input", "separator": ";"}, follow=True)
    assert list(page.context["shown"].mapping) == ["a,b", "c"]
    assert "Check them" in text(page)
    assert dataset.imports.get().status == "draft"


def test_import_uses_the_order_of_dates_on_the_screen(owner, source, drain):
    file = ContentFile(b"frage,output,date\nWo?,Hier,01/02/2026\n", "a.csv")
    preview = owner.post("/t/acme/sources/bot/imports/", {"file": file}).url
    (first, _), *_ = owner.get(preview).context["form"].columns()
    owner.post(preview, {first.name: "input", "dates": "day_first"})
    drain()
    assert source.sessions.get().started_at.month == 2
    assert source.sessions.get().message_count == 2


def test_a_bad_header_line_starts_nothing(owner, dataset):
    preview = owner.post(UPLOAD, {"file": ContentFile(BOTH_WAYS, "a.csv")}).url
    assert "less than or equal to 100" in text(owner.post(preview, {"header_line": "500"}))
    assert dataset.imports.get().status == "draft"


def imported(owner, drain, content, path=UPLOAD, **choices):
    preview = owner.post(path, {"file": ContentFile(content, "a.csv")}).url
    progress = owner.post(preview, {"separator": "", **choices}).url
    drain()
    return owner.get(progress)


def test_the_page_offers_to_restore_and_to_update(owner, dataset, drain):
    imported(owner, drain, b"id,q\n1,a\n2,b\n")
    delete_rows(dataset=dataset, rows=dataset.rows.filter(key="1"))
    page = imported(owner, drain, b"id,q\n1,a\n2,B\n")
    assert "0 already there · 2 left out" in text(page)
    assert "Restore 1 row" in text(page)
    assert "Update 1 row" in text(page)
    for offer in ("restore", "update"):
        progress = owner.post(f"{page.request['PATH_INFO']}edit", {"offer": offer}).url
        drain()
    assert "1 restored · 1 updated" in text(owner.get(progress))
    assert [row.version.cells["q"] for row in dataset.current_rows()] == ["a", "B"]


def test_updating_can_be_chosen_in_the_preview(owner, dataset, drain):
    imported(owner, drain, b"id,q\n1,a\n")
    assert "1 updated" in text(imported(owner, drain, b"id,q\n1,A\n", update="on"))


def test_the_pages_name_known_session_ids_and_what_became_of_them(owner, source, drain):
    path, header = "/t/acme/sources/bot/imports/", b"id,user_id,input,output\n"
    imported(owner, drain, header + b"1,ann,a,b\n2,bo,a,b\n", path)
    second = header + b"1,ann,c,d\n2,cy,c,d\n3,di,c,d\n"
    preview = owner.post(path, {"file": ContentFile(second, "a.csv")}, follow=True)
    assert "2 session ids are already in this source" in text(preview)
    page = text(imported(owner, drain, second, path))
    assert "1 conversation was kept apart" in page
    assert "1 conversation was joined" in page
