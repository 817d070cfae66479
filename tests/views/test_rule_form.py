import pytest

from autopop.errors import TooSlow
from autopop.text import mapping, path_suggestions
from tests.helpers.chats import cells, chat
from tests.helpers.pages import Controls, text

LIVE = {"HX-Request": "true"}
SETTINGS = ["source_id", "filter", "mapping", "sample_rate", "daily_cap", "quiet_seconds", "skip_duplicates"]


def settings_of(rule):
    rule.refresh_from_db()
    return {name: getattr(rule, name) for name in SETTINGS}


@pytest.fixture
def submit(owner):
    """Open a form, change some controls, and send it."""

    def submit(url, changes=(), **options):
        controls = dict(Controls(owner.get(url).text).data.lists())
        return owner.post(url, controls | dict(changes), **options)

    return submit


@pytest.fixture
def odd_rule(make_rule, dataset):
    return make_rule(
        dataset=dataset,
        name="odd",
        filter="or3.tags__any=a,%20b&output__contains=one%0Atwo",
        mapping={" Best\nanswer": "output", "free": "metadata.plan\n== 'free'"},
        sample_rate=0.07,
        daily_cap=9,
        skip_duplicates=True,
    )


def test_a_rule_that_is_opened_and_saved_is_unchanged(odd_rule, submit):
    before, url = settings_of(odd_rule), odd_rule.get_absolute_url()
    assert submit(f"{url}edit").url == url
    assert settings_of(odd_rule) == before


def test_a_copy_has_every_setting(odd_rule, submit, dataset):
    assert submit("/t/acme/datasets/cases/rules/+new?copy=odd").url.endswith("/odd-copy/?new=1")
    assert settings_of(dataset.rules.get(name="odd-copy")) == settings_of(odd_rule)


def test_a_rule_from_a_filter_keeps_it_and_the_default_columns(loop, submit, dataset):
    submit(
        f"{loop.urls['new_rule']}?source=bot&filter=tags__any%3Drefund",
        {"name": "new", "sample_rate": "12.5"},
    )
    rule = dataset.rules.get(name="new")
    assert rule.filter == "tags__any=refund"
    assert rule.mapping == {}
    assert rule.sample_rate == 0.125


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"f.0.field": "tags", "f.0.operator": "any"}, "Give a value"),
        ({"f.0.field": "input", "f.0.operator": "regex", "f.0.value": "(oops"}, "not valid"),
        ({"m.0.path": "inptu"}, "no field “inptu”"),
        ({"m.0.path": ""}, "Choose what goes in this column"),
        ({"m.0.name": "output"}, "twice"),
        ({"m.0.name": "x" * 999}, "name needs 1 to"),
        ({"m.action": "add"}, 'name="m.7.path"'),
        ({"f.action": "add"}, 'name="f.0.value"'),
    ],
)
def test_an_unfinished_form_is_kept_and_not_saved(changes, problem, loop, submit, dataset):
    page = text(submit(loop.urls["new_rule"], changes | {"name": "unfinished"}))
    assert problem in page
    assert 'value="unfinished"' in page
    assert dataset.rules.count() == 1


def test_the_preview_shows_counts_masked_rows_and_overlaps_and_saves_nothing(loop, submit, send, dataset):
    dataset.masks = ["email"]
    dataset.save(update_fields=["masks"])
    send("s2", chat("Write to kim@example.com", "I will."), tags=["refund"], metadata={"plan": "pro"})
    send("s3", chat("Hi", "Hello"))
    url = f"{loop.urls['new_rule']}?filter=tags__any%3Drefund"
    page = text(submit(url, {"name": "new", "m.9.path": "metadata.plan"}, headers=LIVE))
    for expected in [
        "2 <small>of 3 sessions",
        "found in 1 of 2",
        "also matches 2",
        "Write to",
        "E-mail addresses",
    ]:
        assert expected in page
    assert "kim@" not in page
    assert dataset.rules.count() == 1


class TestAnEditThatWouldDropWaitingSessions:
    @pytest.fixture
    def rule(self, make_rule, dataset, send, drain):
        rule = make_rule(dataset=dataset, filter="tags__any=refund", quiet_seconds=60)
        for name in "ab":
            send(name, chat("Hi", name), tags=["refund"])
        drain()
        return rule

    @pytest.fixture
    def edit(self, rule, submit):
        url = f"{rule.get_absolute_url()}edit"
        return lambda value="billing", headers=None, **more: submit(
            url, {"f.0.value": value, **more}, headers=headers
        )

    def test_the_form_counts_them_as_it_is_edited(self, edit):
        assert "would drop 2 waiting sessions" in text(edit(headers=LIVE))

    def test_save_asks_first(self, edit, rule):
        assert "Take them first" in text(edit())
        assert settings_of(rule)["filter"] == "tags__any=refund"

    @pytest.mark.parametrize(("choice", "outputs"), [("take", ["a", "b"]), ("drop", [])])
    def test_either_choice_saves_it(self, edit, rule, drain, choice, outputs):
        edit(waiting=choice)
        drain(after=60)
        assert settings_of(rule)["filter"] == "tags__any=billing"
        assert sorted(cells(rule.dataset)) == outputs

    def test_a_filter_that_still_wants_them_is_saved_at_once(self, edit, rule):
        assert edit("refund, billing").url == rule.get_absolute_url()


def test_a_preview_that_is_cut_off_says_so(loop, submit, monkeypatch):
    def cut_off(rule):
        raise TooSlow(3)

    monkeypatch.setattr("autopop.forms.preview", cut_off)
    assert "cut off after 3 seconds" in submit(loop.urls["new_rule"], headers=LIVE).text


def test_a_configs_paths_are_tried_on_its_rows_without_saving(loop, submit):
    assert "found in 1 of 1" in submit(loop.urls["edit_config"], headers=LIVE).text
    assert (
        "found in 0 of 1" in submit(loop.urls["edit_config"], {"use.polite.output": "x"}, headers=LIVE).text
    )
    assert loop.config.evaluators.get().column_mapping == {"output": "output"}


def test_every_suggested_path_resolves():
    document = {"Best answer": {"a.b": 1, "é": [{"x": 0}]}, "calls": [{"arguments": {"id": 7}}]}
    suggested = path_suggestions.suggest([document])
    assert {"Best answer", '"Best answer"."a.b"', "calls[*].arguments.id"} <= set(suggested)
    assert [path for path in suggested if mapping.resolve(path, document) in (None, [])] == []
