import re

from tests.helpers.pages import text


def test_the_export_links_keep_the_pages_search(loop, member):
    viewer = member("viewer")
    for page in ("dataset", "run"):
        listed = text(viewer.get(loop.urls[page], {"outcome": "passed"}))
        link = re.search(r'href="([^"]*format=csv)"', listed)[1]
        assert b"So sorry" in viewer.get(link).getvalue()
        assert b"So sorry" not in viewer.get(link.replace("passed", "failed")).getvalue()


def test_a_refused_export_offers_the_usable_rows(loop, owner, dataset, add_outputs):
    add_outputs(dataset, "No question")
    assert "Export without those rows" in owner.get(loop.urls["export_rows"], {"format": "openai"}).text


def test_a_session_shows_its_feedback_once(loop, owner, send):
    places = {"Shown": {"position": 1}, "Awaited": {"message_id": "m9"}, "Overall": {}}
    send("s1", feedback=[{"comment": f"<i>{comment}", **place} for comment, place in places.items()])
    transcript, aside = owner.get(loop.urls["session"]).text.split("<h2>Details")
    assert re.findall(r"&lt;i&gt;(\w+)", transcript) == ["Shown"]
    assert re.findall(r"&lt;i&gt;(\w+)", aside) == ["Awaited", "Overall"]
