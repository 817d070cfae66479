"""Listing, making and deleting snapshots, what has changed since one, and its runs."""

from django.core.exceptions import BadRequest
from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from autopop.datasets import snapshots
from autopop.form_parts.naming_forms import SnapshotForm
from autopop.models import Role, Row, RowVersion, RunType, Snapshot, Trigger
from autopop.runs import queueing
from autopop.tables.snapshots import ChangedRow, ChangedRowTable, SnapshotTable
from autopop.teams.flags import EVALUATIONS
from autopop.text import jsontext
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, invalid_as_message, page_of, paged_table, posted
from autopop.views.datasets import find_dataset
from autopop.views.rows import default_columns
from autopop.views.runs import history

MOST_COUNTED = 1000


def _find(request: TeamRequest, dataset: str, name: str) -> Snapshot:
    return get_object_or_404(find_dataset(request, dataset).snapshots, name=name)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    context = paged_table(request, SnapshotTable, found.snapshots.all())
    return render(request, "snapshots/index.html", {"dataset": found, **context})


@team_view(Role.EDITOR, flag=EVALUATIONS)
def create(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    return form_page(request, SnapshotForm(posted(request), found), "snapshots/form.html", dataset=found)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, dataset: str, snapshot: str) -> HttpResponse:
    """Counts each kind of change since the snapshot, and lists the rows of one kind."""
    found = _find(request, dataset, snapshot)
    changes = snapshots.changes_since(found)._asdict()
    ids = {
        kind: list(rows.order_by().values_list("pk", flat=True)[: MOST_COUNTED + 1])
        for kind, rows in changes.items()
    }
    counts = {kind: len(ids[kind]) for kind in ids}
    kind = request.GET.get("change") or next((kind for kind in counts if counts[kind]), "added")
    if kind not in changes:
        raise BadRequest(f"In the address, “change” takes one of: {', '.join(changes)}.")
    listed = changes[kind] if counts[kind] > MOST_COUNTED else Row.objects.filter(pk__among=ids[kind])
    size_now = Subquery(RowVersion.objects.filter(pk=OuterRef("version")).values("size"))
    sized = listed.values(
        "id", "version", then=found.of_version(), size=size_now + Coalesce(found.of_version("size"), 0)
    )
    page = page_of(request, sized, "-id", size=lambda row: row["size"])
    versions = RowVersion.objects.in_bulk([row[side] for row in page.items for side in ("then", "version")])
    rows = [_changed_row(kind, versions.get(row["then"]), versions[row["version"]]) for row in page.items]
    context = {
        "dataset": found.dataset,
        "snapshot": found,
        "counts": counts,
        "has_changed": any(counts.values()),
        "most_counted": MOST_COUNTED,
        "kind": kind,
        "page": page,
        "table": ChangedRowTable(rows, found.dataset, kind=kind),
    }
    return render(request, "snapshots/detail.html", context)


def _changed_row(kind: str, then: RowVersion | None, now: RowVersion) -> ChangedRow:
    if kind == "restored" or then is None:
        return ChangedRow(now.row_id, default_columns(list(now.cells)), None, now)
    if kind == "deleted":
        return ChangedRow(now.row_id, default_columns(list(then.cells)), then, None)
    # They are compared as JSON, because to Python 1 and true are equal.
    old, new = (
        {name: jsontext.encode_sorted(each.cells[name]) for name in each.cells} for each in (then, now)
    )
    return ChangedRow(now.row_id, [name for name in old | new if old.get(name) != new.get(name)], then, now)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def runs(request: TeamRequest, dataset: str, snapshot: str) -> HttpResponse:
    found = _find(request, dataset, snapshot)
    context = history(request, found.runs.all(), found.dataset.configs.none(), without=("dataset",))
    return render(request, "snapshots/runs.html", {"dataset": found.dataset, "snapshot": found, **context})


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def start_run(request: TeamRequest, dataset: str, snapshot: str) -> HttpResponse:
    found = _find(request, dataset, snapshot)
    config = get_object_or_404(found.dataset.configs, name=jsontext.storable(request.POST.get("config", "")))
    with invalid_as_message(request):
        return redirect(
            queueing.start_run(
                config=config, type=RunType.FULL, trigger=Trigger.MANUAL, snapshot=found, by=request.user
            )
        )
    return redirect(found)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str, snapshot: str) -> HttpResponse:
    return delete_page(
        request,
        _find(request, dataset, snapshot),
        delete=snapshots.delete,
        effect="No row changes, and its runs stay. A test or program that names it will fail.",
        then=reverse("snapshots", args=[request.team.name, dataset]),
    )
