"""What every endpoint shares: the key, the shapes of bodies and answers, and finding things by name.

Bodies are pydantic models. Answers are dataclasses, which OpenAPI describes and nothing validates again.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any, Generic, TypeVar

import ninja
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from ninja.security import HttpBearer
from pydantic import BaseModel, ConfigDict, Field

from autopop.api.errors import Refusal
from autopop.db import paging
from autopop.models import Dataset, KeyScope, Team
from autopop.models.base import M
from autopop.teams import audit, flags, keys
from autopop.text import jsontext

T = TypeVar("T")

# ninja makes a model for each status of each endpoint. Only OpenAPI reads them, so they can wait.
ninja.Schema.model_config["defer_build"] = True

# The default of a key that may be left out, but is never null.
OPTIONAL: Any = Field(default_factory=lambda: None)

Name = Annotated[
    str,
    Field(
        description="Up to 100 letters, digits, hyphens and underscores, starting with a letter or digit.",
        examples=["refund-chats"],
    ),
]


class Request(HttpRequest):
    auth: Team


class ApiKey(HttpBearer):
    def __init__(self, flag: str | None, scope: KeyScope) -> None:
        super().__init__()
        self.flag, self.scope = flag, scope

    def authenticate(self, request: HttpRequest, token: str) -> Team | None:
        key = keys.authorize(token, needs=self.scope)
        if key is None:
            return None
        if self.flag:
            flags.require(self.flag, key.team_id)
        audit.attribute_request_to(key)
        return key.team


def open_to(scope: KeyScope) -> Callable[[T], T]:
    """Names an endpoint's scope. Without it, a GET needs a read key and anything else a full one."""

    def mark(view: T) -> T:
        vars(view)["scope"] = scope
        return view

    return mark


class Router(ninja.Router):
    """Endpoints that need a key and, if one is named, a flag."""

    def __init__(self, tag: str, *, flag: str | None) -> None:
        super().__init__(tags=[tag])
        self.flag = flag

    def add_api_operation(
        self, path: str, methods: list[str], view_func: Callable[..., Any], **options: Any
    ) -> None:
        declared = options.pop("response")
        ((status, shape),) = declared.items() if isinstance(declared, dict) else [(200, declared)]

        @wraps(view_func)
        def answer(request: Request, **arguments: Any) -> HttpResponseBase:
            result = view_func(request, **arguments)
            if isinstance(result, HttpResponseBase):
                return result
            content = jsontext.encode(result) if shape else b""
            return HttpResponse(content, status=status, content_type="application/json")

        refusals = (401, 403, 404, 409, 413, 422, 503) if {"POST", "PATCH"} & set(methods) else None
        response = {status: shape, refusals or (401, 403, 404, 422, 503): Refusal}
        scope = getattr(view_func, "scope", KeyScope.READ if methods == ["GET"] else KeyScope.FULL)
        options["auth"] = ApiKey(self.flag, scope)
        options["openapi_extra"] = {"x-key-scope": scope.value, **(options.get("openapi_extra") or {})}
        options["operation_id"] = view_func.__name__
        options["summary"] = view_func.__name__.replace("_", " ").capitalize()
        super().add_api_operation(path, methods, answer, response=response, **options)


class Body(BaseModel):
    # A misspelt key would otherwise lose its data without a word.
    model_config = ConfigDict(extra="forbid", use_enum_values=True, allow_inf_nan=False)

    def apply_to(self, thing: M, **resolved: Any) -> M:
        """Set the model's fields that the body gives. `resolved` has the things that it only names."""
        for field in thing._meta.fields:
            if field.name in self.model_fields_set:
                setattr(thing, field.name, resolved.get(field.name, getattr(self, field.name)))
        return thing


@dataclasses.dataclass
class Listing(Generic[T]):
    items: list[T]
    next: Annotated[str | None, Field(description="The `cursor` of the next page, or null at the end.")]


class Window(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("", description="The `next` of the page before.")

    def page(
        self,
        queryset: QuerySet[Any, T],
        order: Sequence[str] = ("id",),
        fullness: Callable[[T], float] | None = None,
    ) -> paging.Page[T]:
        return paging.page(queryset, order=order, cursor=self.cursor, limit=self.limit, fullness=fullness)

    def listing(
        self, queryset: QuerySet[M], show: Callable[[M], T], order: Sequence[str] = ("id",)
    ) -> Listing[T]:
        page = self.page(queryset, order)
        return Listing([show(item) for item in page.items], page.next)


def fill(shape: type[T], thing: object, **given: Any) -> T:
    """An answer whose other fields are the thing's attributes of the same names."""
    names = shape.__dataclass_fields__  # type: ignore[attr-defined]
    return shape(**{name: getattr(thing, name) for name in names if name not in given}, **given)


def find(things: QuerySet[M], noun: str, *, cure: str = "", **lookup: str | int) -> M:
    """The one thing with this name or id, among those that the caller has narrowed to the team's."""
    (wanted,) = lookup.values()
    # Postgres refuses to even look for NUL.
    thing = None if "\0" in str(wanted) else things.filter(**lookup).first()
    if thing is None:
        raise Http404(noun, f"There is no {noun} “{wanted}”. {cure or f'List the {noun}s to find it.'}")
    return thing


def find_dataset(request: Request, name: str) -> Dataset:
    return find(request.auth.datasets.all(), "dataset", name=name)
