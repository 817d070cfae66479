"""Copying rows to another dataset, and collecting a config's failures in one."""

from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme

from autopop.datasets.copies import CopyCounts
from autopop.form_parts.copy_forms import CollectForm, CopyForm
from autopop.models import Dataset, Role
from autopop.reviews import regression_sets
from autopop.teams.flags import EVALUATIONS
from autopop.text.numbers import counted
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.configs import find_config
from autopop.views.datasets import find_dataset
from autopop.views.rows import chosen_rows, table_url

LAST_TARGET = "copied_to"  # In the sign-in session, so that a reviewer need not choose it for each row.


@team_view(Role.EDITOR, flag=EVALUATIONS)
def copy_rows(request: TeamRequest, dataset: str) -> HttpResponse:
    """With `back`, such as a round of review, it returns there instead of opening the target."""
    found = find_dataset(request, dataset)
    selection = chosen_rows(request, found, besides=["back"])
    back = request.GET.get("back", "")
    back = back if back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None) else ""
    form = CopyForm(posted(request), selection, usual=request.session.get(LAST_TARGET, ""))
    progress = form.submit()
    if progress and not progress.cursor:
        request.session[LAST_TARGET] = progress.to.name
        messages.success(
            request, _describe(progress.counts, progress.to, chosen=len(set(selection.ids or ())))
        )
        return redirect(back or progress.to)
    context = {
        "form": form,
        "dataset": found,
        "selection": selection,
        "conditions": [(selection.search.form[n].label, value) for n, value in selection.search.data.items()],
        "progress": progress,
        "count": None if progress else selection.count(),
        "last_number": request.POST.get("last_number", found.last_number),
        "back": back or table_url(request, found, "back"),
    }
    return render(request, "copies/copy.html", context)


def _describe(counts: CopyCounts, to: Dataset, *, chosen: int) -> str:
    sentences = [f"Copied {counted(counts.added, 'row')} to {to}."]
    if counts.corrected:
        sentences.append(f"Corrected the answer in {counted(counts.corrected, 'row')} that it had already.")
    reasons = {
        "there already": counts.present,
        "deleted there earlier": counts.deleted,
        "with a key that another row has there": counts.key_taken,
        "changed or deleted meanwhile": max(chosen - counts.total, 0),
    }
    if left_out := [f"{number:,} {reason}" for reason, number in reasons.items() if number]:
        sentences.append(f"Left out: {', '.join(left_out)}.")
    return " ".join(sentences)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def collect_failures(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    found = find_config(request, dataset, config)
    form = CollectForm(posted(request), found)
    progress = form.submit()
    if progress and not progress.cursor:
        messages.success(
            request, f"{progress.to} now collects the failures of {found}. Earlier ones are on their way."
        )
        return redirect(progress.to)
    context = {"form": form, "dataset": found.dataset, "config": found, "progress": progress}
    if progress:
        return render(request, "copies/collect.html", context)
    obstacle = regression_sets.obstacle(found)
    if not obstacle and not form.evaluators:
        obstacle = "None of this config's evaluators passes or fails a row. Give one a pass mark first."
    counts = regression_sets.failures(found, list(form.evaluators.values())).aggregate(
        failing=Count("row", distinct=True), unlinked=Count("row", distinct=True, filter=Q(row__session=None))
    )
    return render(request, "copies/collect.html", context | counts | {"obstacle": obstacle})
