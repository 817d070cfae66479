"""Notes are written on a run's results, and Next follows the run's filter."""

import re
from html import unescape

import pytest

from autopop.datasets.rows import delete_rows
from autopop.models import Note, Row
from tests.helpers.pages import text


@pytest.fixture
def run(dataset, make_config, make_evaluator, add_outputs, drain):
    config = make_config(dataset, make_evaluator(), make_evaluator("short", "length", max=6))
    add_outputs(dataset, "No", "sorry", "Go away", "So sorry", "Never")
    drain()
    return config.runs.get()


def result_links(page):
    return list(dict.fromkeys(map(unescape, re.findall(r'href="([^"]*/results/\d+/[^"]*)"', page.text))))


def step(client, url, way):
    path, _, query = url.partition("?")
    return client.get(f"{path}{way}?{query}").url


@pytest.mark.parametrize(
    "query",
    [
        "outcome=failed",
        "evaluator=polite&outcome=failed",
        "evaluator=short&sort=score",
        "evaluator=short&sort=-score",
    ],
)
def test_next_and_previous_follow_the_filter_and_end_at_the_list(member, run, query):
    viewer, listed = member("viewer"), f"{run.get_absolute_url()}?{query}"
    links = result_links(viewer.get(listed))
    assert len(links) >= 3
    assert [step(viewer, link, "next") for link in links] == [*links[1:], listed]
    assert [step(viewer, link, "previous") for link in links] == [listed, *links[:-1]]


def test_with_no_filter_next_goes_down_the_evaluators_column(owner, run):
    links = [each for each in result_links(owner.get(run.get_absolute_url())) if "short" in each]
    assert [step(owner, link, "next") for link in links[:-1]] == links[1:] != []


def test_a_note_is_saved_on_the_results_row_and_the_next_failure_opens(owner, run):
    first, second, _ = result_links(owner.get(f"{run.get_absolute_url()}?evaluator=polite&outcome=failed"))
    saved = owner.post(first.replace("?", "notes/+new?"), {"text": "Curt answer", "next": "1"})
    assert saved.url == f"{second}#write"
    assert Note.objects.get().row.version.cells == {"output": "No"}
    assert "Curt answer" in text(owner.get(first))
    assert "Go away" in text(owner.get(second))


def test_a_deleted_rows_result_takes_no_note_and_still_leads_on(owner, run):
    first, second, _ = result_links(owner.get(f"{run.get_absolute_url()}?evaluator=polite&outcome=failed"))
    delete_rows(dataset=run.dataset, rows=Row.objects.all())
    assert "data-note-form" not in owner.get(first).text
    assert owner.post(first.replace("?", "notes/+new?"), {"text": "Curt"}).status_code == 400
    assert step(owner, first, "next") == second


@pytest.mark.parametrize("query", ["sort=up", "outcome=odd", "evaluator=gone"])
def test_a_bad_filter_is_refused(owner, run, query):
    assert (
        owner.get(f"{run.get_absolute_url()}results/{run.results.first().pk}/next?{query}").status_code == 400
    )
