from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.test import Client

from autopop import limits
from tests.pages.conftest import text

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
