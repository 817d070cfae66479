"""What many views share: paged lists, form pages, confirming a deletion, and error pages."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.middleware.csrf import get_token
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme, urlencode

from autopop import limits
from autopop.db import paging
from autopop.errors import describe
from autopop.form_parts.base import SavingForm
from autopop.models.notes import NoteQuerySet
from autopop.tables.base import Table
from autopop.views import htmx
from autopop.views.access import TeamRequest

T = TypeVar("T")

PAGE_ITEMS = 50
SHOWN_NOTES = 200
PAGE_BYTES = 4 * limits.MIB


@contextmanager
def invalid_as_bad_request() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise BadRequest(*error.messages) from None


@contextmanager
def invalid_as_message(request: HttpRequest) -> Iterator[None]:
    """A ValidationError ends the block, and is shown on the next page."""
    try:
        yield
    except ValidationError as error:
        messages.error(request, describe(error))


def page_of(
    request: HttpRequest,
    queryset: QuerySet[Any, T],
    *order: str,
    limit: int = PAGE_ITEMS,
    size: Callable[[T], int] | None = None,
) -> paging.Page[T]:
    """The page that the address asks for. With `size`, in bytes, large items end it early."""
    fullness = (lambda item: size(item) / PAGE_BYTES) if size else None
    with invalid_as_bad_request():
        cursor = request.GET.get("cursor")
        return paging.page(queryset, order=order, cursor=cursor, limit=limit, fullness=fullness)


def paged_table(
    request: HttpRequest,
    table_class: type[Table],
    queryset: QuerySet[Any],
    *,
    limit: int = PAGE_ITEMS,
    **options: Any,
) -> dict[str, Any]:
    """The context's `table` and `page`, with the sort and the page that the address asks for."""
    queryset, order = table_class.sorted_for_paging(request, queryset)
    page = page_of(request, queryset, *order, limit=limit)
    return {"table": table_class(page, request, **options), "page": page}


def notes_context(request: TeamRequest, notes: NoteQuerySet) -> dict[str, Any]:
    """The context of notes/writer.html."""
    query = request.GET.copy()
    query.pop("history", None)  # This belongs to a row's own page, and not to its list.
    newest = list(notes.for_display().order_by("-id")[: SHOWN_NOTES + 1])
    return {
        "notes": newest[:SHOWN_NOTES][::-1],
        "list_query": f"?{query.urlencode()}".removesuffix("?"),
        "has_more_notes": len(newest) > SHOWN_NOTES,
        "mode_names": request.team.failure_modes.order_by("name").values_list("name", flat=True),
    }


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def form_page(
    request: HttpRequest,
    form: SavingForm,
    template: str,
    *,
    passing_on: Mapping[str, str] = {},
    **context: Any,
) -> HttpResponse:
    """Show the form until it saves. Then go to what it saved, or back to the address's `next`.

    `passing_on` is added to the query string of `next`.
    """
    saved = form.submit()
    if saved is None:
        return render(request, template, {"form": form, **context})
    messages.success(request, f"Saved {saved}.")
    back = request.GET.get("next", "")
    is_ours = back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)
    if passing_on:
        back += ("&" if "?" in back else "?") + urlencode(passing_on)
    return redirect(back if is_ours else saved)


def delete_page(
    request: HttpRequest,
    instance: T,
    *,
    delete: Callable[[T], object],
    effect: str,
    then: str,
    is_typed: bool = False,
) -> HttpResponse:
    """Ask, delete, and go on to the address `then`. With `is_typed`, the answer is the instance's name."""
    is_confirmed = not is_typed or request.POST.get("name", "").strip() == str(instance)
    if request.method != "POST" or not is_confirmed:
        context = {"instance": instance, "effect": effect, "back": then, "is_typed": is_typed}
        return render(request, "confirm_delete.html", context)
    delete(instance)
    messages.success(request, f"Deleted {instance}.")
    return redirect(then)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    # Django's other causes, such as a refused host, are for the log and not for the reader.
    problem = str(exception) if isinstance(exception, BadRequest) else ""
    return render(request, "400.html", {"problem": problem}, status=400)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    if "HX-Request" in request.headers and not request.user.is_authenticated:
        return htmx.ask_to_sign_in(request)
    get_token(request)  # sets the cookie if it was lost, so that the next try works
    return render(request, "403_csrf.html", status=403)
