from autopop.runs import queueing
from tests.helpers import fake_provider as fake
from tests.helpers.pages import text
from tests.helpers.sent_form import SentForm

CANDIDATE = {"candidate.provider": "models", "candidate.model": "next"}


def test_choosing_a_candidate_moves_the_output_to_its_answer_and_back(loop, provider, owner, submit):
    url = loop.urls["edit_config"]
    assert "Give the model's name" in text(submit(url, {"candidate.provider": "models"}))
    assert (
        submit(url, CANDIDATE | {"candidate.system": "Be\r\nbrief.", "sent.metadata": ""}).status_code == 302
    )
    loop.config.refresh_from_db()
    stored = loop.config.candidate
    assert stored["system"] == "Be\nbrief."
    assert stored["column_mapping"]["history"] == "history"
    assert stored["column_mapping"]["metadata"] == ""
    assert SentForm(owner.get(url).text).data["use.polite.output"] == "candidate.output"
    assert "No evaluator reads the candidate" in text(submit(url, {"use.polite.output": "output"}))
    assert "Give each as" in text(submit(url, {"candidate.tools": "[{}]"}))
    assert submit(url).status_code == 302
    loop.config.refresh_from_db()
    assert loop.config.candidate == stored
    assert submit(url, {"candidate.provider": ""}).status_code == 302
    loop.config.refresh_from_db()
    assert loop.config.candidate is None
    assert loop.config.evaluators.get().column_mapping == {"output": "output"}


def test_pages_show_the_fresh_answer_as_text_and_mark_its_scores(
    loop, provider, fake_provider, owner, submit, drain
):
    fake_provider.behaviour = lambda request: fake.content("<b>Fresh</b>")
    submit(loop.urls["edit_config"], CANDIDATE)
    run = queueing.start_run(config=loop.config, type="full", trigger="manual")
    url = run.get_absolute_url()
    assert "0 of 1 row replayed" in text(owner.get(url))
    drain()
    for address in (url, f"{url}?outcome=failed", f"{url}results/{run.results.get().pk}/"):
        page = owner.get(address).text
        assert "&lt;b&gt;Fresh" in page
        assert ("<b>Fresh" in page) is False
        assert "it is on its way" in page
    for name in ("dataset", "row", "session"):
        assert "polite</span> <i>(replay)" in text(owner.get(loop.urls[name]))
