import base64
import json

import pytest
from django.core.exceptions import ValidationError
from django.db.models.functions import Length

from autopop.db import paging
from autopop.db.paging import page
from autopop.models import Source

NAMES = ["g", "bb", "e", "ddd", "cc", "f", "aaa"]


@pytest.fixture
def sources(team):
    Source.objects.bulk_create(Source(team=team, name=name) for name in NAMES)
    return Source.objects.annotate(length=Length("name"))


def walk(queryset, *, cursor=None, way="next", **options):
    pages = [page(queryset, cursor=cursor, **options)]
    while cursor := getattr(pages[-1], way):
        pages.append(page(queryset, cursor=cursor, **options))
    return pages


@pytest.mark.parametrize("order", [("id",), ("-name",), ("length", "id"), ("-created_at", "-id")])
@pytest.mark.parametrize("limit", [1, 3, 6])
def test_pages_hold_everything_once_and_lead_back_the_same_way(sources, order, limit):
    pages = walk(sources, order=order, limit=limit)
    assert [item for each in pages for item in each.items] == list(sources.order_by(*order))
    assert walk(sources, order=order, limit=limit, cursor=pages[-1].previous, way="previous") == pages[-2::-1]


def test_a_full_last_page_has_no_next(sources):
    only = page(sources, order=("id",), cursor=None, limit=len(NAMES))
    assert only.next is None
    assert only.previous is None


def test_large_items_end_a_page_early_but_never_leave_it_empty(sources):
    pages = walk(sources.values("id", "length"), order=("id",), limit=5, fullness=lambda s: s["length"] / 2)
    assert [[item["length"] for item in each.items] for each in pages] == [[len(name)] for name in NAMES]


def test_a_page_whose_items_were_deleted_leads_back_to_the_last_one(sources):
    first = page(sources, order=("id",), cursor=None, limit=4)
    sources.filter(pk__gt=first.items[-1].pk).delete()
    emptied = page(sources, order=("id",), cursor=first.next, limit=4)
    assert emptied.items == []
    assert emptied.next is None
    assert page(sources, order=("id",), cursor=emptied.previous, limit=4).items == first.items


def forge(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode()


@pytest.mark.parametrize(
    "cursor",
    ["x", "é\0", forge(7), forge([]), forge([">", 1]), forge([">", None, 1]), forge([">", "soon", 1])]
    + [forge([side, "2025-01-01T00:00:00Z", id]) for side, id in [("?", 1), (">", "x"), (">", [1])]],
)
def test_a_bad_cursor_is_refused_by_name(sources, cursor):
    with pytest.raises(ValidationError) as refusal:
        page(sources, order=("created_at", "id"), cursor=cursor, limit=3)
    assert list(refusal.value.message_dict) == ["cursor"]


def test_a_scan_that_runs_out_of_time_goes_on_where_it_stopped(dataset, add_outputs, monkeypatch):
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    ids = add_outputs(dataset, *["x"] * 450)
    wanted = [*ids[:4], ids[310], ids[449]]

    def scan(cursor):
        rows = dataset.current_rows()
        return paging.scan(
            rows, lambda chunk: chunk.filter(pk__in=wanted), order=("id",), cursor=cursor, limit=3
        )

    pages = [scan(None)]
    while pages[-1].next:
        pages.append(scan(pages[-1].next))
    assert [row.pk for page in pages for row in page.items] == wanted
    assert [bool(page.searched_to) for page in pages] == [False, True, True, True, True, False]


def test_a_scan_looks_at_little_more_than_fills_its_page(dataset, add_outputs, monkeypatch):
    monkeypatch.setattr(paging, "SCAN_SECONDS", 60)
    ids, looked_at = add_outputs(dataset, *["x"] * 2000), []

    def one_in_ten(chunk):
        looked_at.append(chunk.count())
        return chunk.filter(pk__in=ids[::10])

    found = paging.scan(dataset.current_rows(), one_in_ten, order=("id",), cursor=None, limit=50)
    assert [row.pk for row in found.items] == ids[:500:10]
    assert sum(looked_at) < 700
