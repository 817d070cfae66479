import pytest
from django.template.loader import render_to_string

from autopop import filters
from autopop.filters.suggestions import Suggestions
from autopop.form_parts.filter_builder import FilterBuilder
from tests.helpers.chats import chat
from tests.helpers.pages import Controls, text


@pytest.fixture
def reopen(source):
    """The builder after a filter has been shown, changed in these controls, and sent."""

    def reopen(query, changes=()):
        builder = FilterBuilder(source=source, mode="session", conditions=filters.parse(query))
        data = Controls(render_to_string("components/filter_groups.html", {"builder": builder})).data
        for name, value in dict(changes).items():
            data[name] = value
        return FilterBuilder.from_data(data, source=source, mode="session")

    return reopen


def test_every_field_and_operator_reopens_unchanged(reopen):
    values = {"number": "1.5", "time": "2026-03-31", "boolean": "false", "list": "a,b"}
    for field in filters.FIELDS.values():
        key = "plan" if field.name == "metadata" else ""
        ids = {"list": "1,2", "text": "1"} if field.takes_ids else {}
        conditions = [
            filters.Condition(field.name, name, (values | ids).get(operator.takes, "up"), key)
            for name, operator in field.operators.items()
        ]
        builder = reopen(filters.unparse(conditions))
        assert builder.conditions == conditions
        assert builder.is_valid is True


@pytest.mark.parametrize(
    "query",
    [
        "or7.tags__any=a&input__eq=+b+&or7.user__eq=c",
        'tags__all=a,+"b,+c",,"say+""hi"""',
        "output__contains=one%0D%0Atwo%0A&metadata.a%0Ab__c__eq=%22%3E%3C",
        "error__exists=YES&tokens__gt=1e3&started_at__gte=2026-03-31T14:00%2B02:00",
        "tag__any=x&tags__gt=1&tags.x__any=1&error__exists=maybe&tags&tags__any=%00",
    ],
)
def test_an_odd_filter_reopens_unchanged(query, reopen):
    assert reopen(query).conditions == filters.parse(query)


@pytest.mark.parametrize(
    ("typed", "found"), [('a, "late, again"', ["with-comma"]), ("late, again", ["again", "late"])]
)
def test_commas_part_a_lists_values_unless_they_are_in_quotes(typed, found, reopen, send, source):
    for name, tag in [("with-comma", "late, again"), ("late", "late"), ("again", "again")]:
        send(name, chat("Hi", "Hello"), tags=[tag])
    query = reopen("tags__any=a", {"f.0.value": typed}).query
    assert sorted(map(str, filters.matching(query, mode="session", among=source.sessions.all()))) == found


def test_a_list_offers_one_more_value_in_the_quotes_that_it_needs(reopen, send):
    send("s", chat("Hi", "Hello"), tags=["late, again"])
    [[line]] = reopen("tags__any=a", {"f.0.value": '"b, c", la'}).groups
    assert line.completions == ['"b, c", "late, again"']


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("tags__any=a,b", {"f.0.operator": "contains"}, "tags__contains=a,b"),
        ("tags__eq=a,b", {"f.0.operator": "none"}, "tags__none=a,b"),
        ("metadata.n__eq=5", {"f.0.operator": "gt"}, "metadata.n__gt=5"),
        ("tags__any=a,b", {"f.0.field": "input"}, "input__any=a,b"),
        ("tags__any=a,b", {"f.0.operator": "exists"}, "tags__exists=true"),
    ],
)
def test_a_new_field_or_operator_is_read_as_it_is_shown(before, changes, after, reopen):
    assert reopen(before, changes).query == after


@pytest.mark.parametrize(
    ("changes", "query"),
    [
        ({"f.action": "add:0"}, "tags__any=a&tags__any="),
        ({"f.action": "add"}, "tags__any=a&or1.tags__any="),
        ({"f.0.field": "tokens"}, "tokens__any=a"),
        ({"f.0.field": "metadata"}, "metadata__any=a"),
    ],
)
def test_an_unfinished_condition_is_kept_and_refused(changes, query, reopen):
    builder = reopen("tags__any=a", changes)
    assert builder.query == query
    assert builder.is_valid is False


def test_removing_a_condition_leaves_the_others(reopen):
    assert reopen("tags__any=a&or1.user__eq=b", {"f.action": "remove:0"}).query == "or1.user__eq=b"


def test_a_field_offers_its_own_operators_and_the_sources_own_values(loop, member):
    typed = {"f.0.field": "tokens", "f.0.operator": "gt", "f.0.value": "many"}
    viewer = member("viewer")
    page = text(viewer.post(loop.urls["filter_builder"], typed))
    assert "is at least" in page
    assert ("contains" in page) is False
    assert "Enter a number" in page
    assert '<option value="refund">' in viewer.post(loop.urls["filter_builder"], {"f.action": "add"}).text


def test_suggestions_put_the_commonest_first_in_two_queries(source, send, django_assert_num_queries):
    answer = {"role": "assistant", "content": "Hello", "model": "small"}
    send("s1", [{"role": "user", "content": "Hi"}, answer], tags=["b"], metadata={"shop": {"open": True}})
    send("s2", chat("Hi", "Hello"), tags=["a", "b"], user="u1", metadata={"plan": ["pro", 2]})
    with django_assert_num_queries(2):
        found = Suggestions(source)
    assert [found.values(field) for field in ("tags", "model", "user")] == [["b", "a"], ["small"], ["u1"]]
    assert {key: found.values("metadata", key) for key in found.metadata_keys()} == {
        "plan": ["pro", "2"],
        "shop.open": ["true"],
    }
