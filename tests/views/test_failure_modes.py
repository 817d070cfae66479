"""The team's notes page, the pages of failure modes, and making a judge from a mode."""

from datetime import UTC, datetime

import pytest

from autopop.datasets.rows import add_rows
from autopop.maintenance.erasure import erase_rows, erase_session
from autopop.models import AuditEntry, Note, Report, Review, RowOrigin
from autopop.notes import store
from autopop.runs import queueing
from tests.helpers import fake_provider as fake
from tests.helpers.chats import chat
from tests.helpers.pages import text

NOTES = "/t/acme/notes/"


@pytest.fixture
def note(source, send):
    def note(session, words, *modes, position=None, **fields):
        if not source.sessions.filter(external_id=session).exists():
            send(session, chat("Refund?", "Yes, in full.", "When?", "Today."), **fields)
        found = source.sessions.get(external_id=session)
        return store.add_session_note(found, text=words, position=position, failure_modes=modes)

    return note


def page_of(team, name="False promise"):
    return f"{NOTES}modes/{team.failure_modes.get(name=name).pk}/"


def test_ticked_notes_become_a_named_failure_mode(owner, team, note):
    first, second, _ = note("a", "Promised cash"), note("b", "Promised <b>miles</b>"), note("c", "Rude")
    given = {"name": "False promise", "note": [first.pk, second.pk]}
    assert "“False promise” now has 2 notes" in text(owner.post(NOTES + "group", given, follow=True))
    page = owner.get(page_of(team))
    assert "Promised &lt;b&gt;miles" in page.text
    assert "Rude" not in page.text
    assert [each.text for each in owner.get(NOTES + "?show=ungrouped").context["page"].items] == ["Rude"]
    assert [each.pk for each in owner.get(NOTES + "?q=CASH").context["page"].items] == [first.pk]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"name": "Rude"}, "Tick the notes"),
        ({"note": 1}, "Give the failure mode a name"),
        ({"name": "Rude", "note": "x"}, "These are not ids"),
        ({"name": "a, b", "note": 1}, "cannot hold a comma"),
    ],
)
def test_a_bad_grouping_says_why_and_makes_nothing(owner, team, given, problem):
    assert problem in text(owner.post(NOTES + "group", given, follow=True))
    assert not team.failure_modes.exists()


def test_another_teams_notes_are_neither_listed_nor_grouped(member, other_team, team, note):
    ours, outsider = note("a", "Promised cash", "False promise"), member("admin", other_team)
    outsider.post("/t/globex/notes/group", {"name": "Theirs", "note": ours.pk})
    assert ours.mode_names == ["False promise"]
    assert "Promised cash" not in outsider.get("/t/globex/notes/").text
    assert outsider.get(page_of(team).replace("acme", "globex")).status_code == 404


def test_a_mode_is_charted_by_the_day_of_its_conversations(owner, team, note):
    for session, month, day in [("a", 6, 1), ("b", 6, 3), ("c", 6, 3), ("old", 1, 1)]:
        note(session, "Promised", "False promise", started_at=datetime(2025, month, day, 12, tzinfo=UTC))
    page = owner.get(page_of(team))
    assert [point.values for point in page.context["chart"].points[-3:]] == [[1], [0], [2]]
    assert "leaves out 1 note" in page.text


def test_a_mode_is_edited_emptied_and_deleted_and_its_notes_stay(owner, submit, team, note):
    first, _ = note("a", "Promised cash", "False promise"), note("b", "Promised miles", "False promise")
    page = page_of(team)
    submit(page + "edit", {"name": "Broken promise", "description": "Offers what it cannot give."})
    owner.post(page + "ungroup", {"note": first.pk})
    assert list(team.failure_modes.counted().values_list("name", "count")) == [("Broken promise", 1)]
    owner.post(page + "delete")
    assert (team.failure_modes.count(), team.notes.count()) == (0, 2)


def test_a_judge_gets_a_dataset_of_the_marked_conversations_and_their_reviews(
    submit, team, note, provider, fake_provider, drain
):
    for session in "ab":
        note(session, "Promised cash", "False promise")
    note("c", "Rude")
    made = submit(page_of(team) + "judge", {"model": "small"})
    config = team.datasets.get(name="false-promise").configs.get()
    assert made.url == config.get_absolute_url()
    reviews = Review.objects.order_by("row__session__external_id")
    found = reviews.values_list("row__session__external_id", "passed", "draw")
    assert list(found) == [("a", False, None), ("b", False, None)]
    assert Note.objects.count() == 3
    drain()
    assert not team.runs.exists()
    run = queueing.start_run(config=config, type="full", trigger="manual")
    drain()
    assert [each.status for each in run.results.all()] == ["scored", "scored"]


def test_in_a_dataset_of_turns_only_the_noted_turn_is_reviewed(
    submit, team, note, provider, make_rule, drain
):
    rule = make_rule("message")
    note("a", "Promised a day", "False promise", position=3)
    note("b", "Promised something", "False promise")
    drain()
    submit(page_of(team) + "judge", {"model": "small"})
    (review,) = rule.dataset.reviews.all()
    assert review.row.version.cells["output"] == "Today."


def test_a_judge_reads_the_columns_of_a_dataset_with_names_of_its_own(submit, team, dataset, provider):
    add_rows(dataset=dataset, rows=[({"the question": "Hi", "reply": "Cash"}, None)], origin=RowOrigin.API)
    store.add_row_note(dataset.rows.get(), text="Promised cash", failure_modes=["False promise"])
    submit(page_of(team) + "judge", {"model": "small"})
    mapping = dataset.configs.get().evaluators.get().column_mapping
    assert mapping == {"the_question": "the question", "reply": "reply"}


def test_a_judge_that_cannot_be_saved_leaves_nothing_behind(submit, team, note, provider, dataset):
    note("a", "Promised cash", "False promise")
    page = submit(page_of(team) + "judge", {"model": "small", "name": dataset.name})
    assert list(page.context["form"].errors) == ["name"]
    assert not team.evaluators.exists()


def test_a_judge_keeps_no_word_of_a_note_or_an_erased_conversation(submit, team, source, note, provider):
    note("a", "Promised Zebediah cash", "False promise")
    submit(page_of(team) + "judge", {"model": "small"})
    erase_session(source, "a")
    kept = [team.evaluators.get().version.settings, list(AuditEntry.objects.values())]
    assert "Zebediah" not in str(kept)
    assert not Review.objects.exists()


def test_without_a_provider_the_judges_page_leads_to_one(owner, team, note):
    note("a", "Promised cash", "False promise")
    assert "First, a provider" in owner.get(page_of(team) + "judge").text


CASH = ["Promised cash back", "Promised some cash back", "Promised a cash back"]
RUDE = ["Unkind unruly grunt", "Unkind and unruly grunt", "Unkind unruly grunting"]


@pytest.fixture
def letter_vectors(monkeypatch, fake_provider):
    """The embeddings come from a provider that counts letters."""
    fake_provider.behaviour = lambda request: fake.embeddings()
    monkeypatch.setenv("AUTOPOP_EMBEDDING_URL", fake_provider.url)
    monkeypatch.setenv("AUTOPOP_EMBEDDING_MODEL", "letters")


@pytest.fixture
def suggestions(owner, drain, letter_vectors):
    def suggestions():
        owner.get(NOTES + "suggestions")
        drain(after=120)
        return owner.get(NOTES + "suggestions")

    return suggestions


def test_a_worker_suggests_groups_and_one_becomes_a_mode(owner, team, note, suggestions, fake_provider):
    for number, words in enumerate(CASH + RUDE):
        note(str(number), words)
    assert "Working out" in owner.get(NOTES + "suggestions").text
    assert not fake_provider.requests
    groups = suggestions().context["found"].notes
    assert sorted(sorted(each.text for each in group) for group in groups) == [sorted(CASH), sorted(RUDE)]
    owner.post(NOTES + "group", {"name": "First", "note": [each.pk for each in groups[0]]})
    assert owner.get(NOTES + "suggestions").context["found"].notes == groups[1:]


def test_suggestions_keep_no_text_and_go_with_an_erasure(source, note, suggestions):
    for number, words in enumerate(CASH + RUDE):
        note(str(number), words)
    suggestions()
    assert "cash" not in str(Report.objects.values().get())
    erase_session(source, "0")
    assert not Report.objects.exists()


def test_a_failure_to_embed_is_shown_with_its_cause(note, suggestions, fake_provider):
    fake_provider.behaviour = lambda request: fake.status(401)
    for number, words in enumerate(CASH):
        note(str(number), words)
    assert "answered with status 401" in suggestions().text


def test_judges_reasons_become_notes_that_go_with_their_rows(
    owner,
    member,
    other_team,
    dataset,
    provider,
    fake_provider,
    make_evaluator,
    make_config,
    add_outputs,
    drain,
    suggestions,
):
    def answer(request):
        if "input" in request.json:
            return fake.embeddings()
        return fake.verdict(False, reason=next(each for each in CASH + RUDE if f"[{each}]" in request.text))

    fake_provider.behaviour = answer
    make_config(
        dataset, make_evaluator("fair", "llm_judge", provider="models", model="m", prompt="{{ output }}")
    )
    add_outputs(dataset, *(f"[{each}]" for each in CASH + RUDE))
    drain()
    group = next(each for each in suggestions().context["found"].results if each[0].reason in CASH)
    given = {"name": "False promise", "result": [each.pk for each in group]}
    member("admin", other_team).post("/t/globex/notes/group", given)
    for _ in range(2):
        owner.post(NOTES + "group", given)
    assert sorted(Note.objects.values_list("text", flat=True)) == [
        f"The judge fair said: {each}" for each in sorted(CASH)
    ]
    erase_rows(dataset=dataset, rows=dataset.rows.all())
    assert not Note.objects.exists()


def test_a_mode_links_to_its_judges_for_as_long_as_they_exist(
    api, owner, submit, team, note, provider, drain
):
    note("a", "Promised cash", "False promise")
    page = page_of(team)
    first = submit(page + "judge", {"model": "small", "name": "first"}).url
    second = submit(page + "judge", {"model": "small", "name": "second", "dataset": "+new"}).url
    submit(page + "edit", {"name": "Broken promise"})
    assert [each.get_absolute_url() for each in owner.get(page).context["judges"]] == [first, second]
    assert f'href="{first}agreement/"' in owner.get(page).text
    api("DELETE", "/datasets/first/configs/first")
    api("DELETE", "/datasets/second")
    drain()
    assert "Judged by" not in owner.get(page).text


def test_texts_are_also_embedded_without_the_words_of_the_users_request(
    note, dataset, suggestions, fake_provider
):
    note("a", "Refunded twice")
    note("b", "Refund")
    [row] = add_rows(
        dataset=dataset, rows=[({"input": "Upgrade my cabin"}, None)], origin=RowOrigin.API
    ).row_ids
    store.add_row_note(dataset.rows.get(pk=row), text="Upgraded the cabin without a refund")
    suggestions()
    assert fake_provider.requests[-1].json["input"] == ["the without a refund", "Refund", "twice"]


def test_a_mode_is_merged_into_another_unless_a_rule_names_it(owner, team, note, make_rule):
    note("a", "Promised cash", "False promise", "Lie")
    note("b", "Made up a date", "Lie")
    page, given = page_of(team, "Lie") + "merge", {"into": team.failure_modes.get(name="False promise").pk}
    rule = make_rule(filter="failure_mode__any=Lie")
    assert "Edit its filter first" in text(owner.post(page, given))
    assert dict(team.failure_modes.counted().values_list("name", "count")) == {"False promise": 1, "Lie": 2}
    rule.delete()
    assert owner.post(page, given).url == page_of(team)
    assert dict(team.failure_modes.counted().values_list("name", "count")) == {"False promise": 2}
