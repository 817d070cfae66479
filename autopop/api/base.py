"""What every endpoint shares: authentication, request bodies, pagination and lookups.

Bodies are pydantic models. Responses are `Out` dataclasses, which are encoded without being validated again.
"""

import dataclasses
import gzip
import inspect
import zlib
from collections.abc import Callable, Sequence
from functools import wraps
from io import BytesIO
from typing import Annotated, Any, Generic, Self, TypeVar, dataclass_transform

import ninja
import ninja.parser
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from ninja.security import HttpBearer
from pydantic import BaseModel, ConfigDict, Field

from autopop import limits
from autopop.api.errors import ErrorResponse, too_large
from autopop.db import paging
from autopop.models import KeyScope, Team
from autopop.models.base import M
from autopop.server import admission
from autopop.teams import audit, flags, keys
from autopop.text import jsontext

T = TypeVar("T")

# The dataclass that each endpoint returns with each status, by operation id. ninja would build a pydantic
# model for each at start-up, which is slow, so they are kept here until the OpenAPI document is asked for.
RESPONSES: dict[str, dict[int, Any]] = {}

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
    """Authenticates a request as a team. The class's name is that of the security scheme in OpenAPI."""

    def __init__(self, flag: str | None, scope: KeyScope) -> None:
        super().__init__()
        self.flag, self.scope = flag, scope

    def authenticate(self, request: HttpRequest, token: str) -> Team | None:
        key = keys.authorize(token, needs=self.scope)
        if key is None:
            return None
        if self.flag:
            flags.require(self.flag, key.team_id)
        if self.scope == KeyScope.INGEST:
            admission.count_ingest(key.team_id, admission.body_size(request.META))
        audit.attribute_request_to(key)
        return key.team


def key_scope(scope: KeyScope) -> Callable[[T], T]:
    """Sets the key scope that an endpoint needs. By default, GET needs `read` and the rest `full`."""

    def mark(view: T) -> T:
        vars(view)["scope"] = scope
        return view

    return mark


class Router(ninja.Router):
    """Endpoints that need an API key and, if `flag` is given, that feature flag."""

    def __init__(self, tag: str, *, flag: str | None) -> None:
        super().__init__(tags=[tag])
        self.flag = flag

    def add_api_operation(
        self, path: str, methods: list[str], view_func: Callable[..., Any], **options: Any
    ) -> None:
        declared = options.pop("response")
        ((status, schema),) = declared.items() if isinstance(declared, dict) else [(200, declared)]

        takes_snapshot = "snapshot" in inspect.signature(view_func).parameters

        @wraps(view_func)
        def endpoint(request: Request, **arguments: Any) -> HttpResponseBase:
            # If it were ignored, a request that was meant for a snapshot would read or change today's rows.
            if "dataset" in arguments and not takes_snapshot and "snapshot" in request.GET:
                problem = "A snapshot cannot change, and only rows, exports and runs take one. Leave it out."
                raise ValidationError({"snapshot": problem})
            result = view_func(request, **arguments)
            if isinstance(result, HttpResponseBase):
                return result
            content = jsontext.encode(result) if schema else b""
            return HttpResponse(content, status=status, content_type="application/json")

        has_body = bool({"POST", "PUT", "PATCH"} & set(methods))
        failures = [401, 403, 404, 409, 413, 422, 503] if has_body else [401, 403, 404, 422, 503]
        scope = getattr(view_func, "scope", KeyScope.READ if methods == ["GET"] else KeyScope.FULL)
        if scope == KeyScope.INGEST or path.endswith("/export"):
            failures = sorted([*failures, 429])
        responses = RESPONSES[view_func.__name__] = {status: schema} | dict.fromkeys(failures, ErrorResponse)
        options["auth"] = ApiKey(self.flag, scope)
        options["openapi_extra"] = {"x-key-scope": scope.value, **(options.get("openapi_extra") or {})}
        options["operation_id"] = view_func.__name__
        options["summary"] = view_func.__name__.replace("_", " ").capitalize()
        super().add_api_operation(path, methods, endpoint, response=dict.fromkeys(responses), **options)


class Parser(ninja.parser.Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        try:
            return jsontext.parse(read_body(request))
        except jsontext.JsonError as error:
            raise ValidationError({"body": str(error)}) from None


def read_body(request: HttpRequest) -> bytes:
    """Returns the body, decompressed. Django rejects a Content-Length past the limit without reading."""
    encoding = request.META.get("HTTP_CONTENT_ENCODING", "").strip().lower()
    if encoding in ("", "identity"):
        return request.body
    if encoding not in ("gzip", "x-gzip"):
        raise ValidationError({"Content-Encoding": "Use gzip, or send the body uncompressed."})
    try:
        body = gzip.GzipFile(fileobj=BytesIO(request.body)).read(limits.MAX_REQUEST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        problem = "This is not whole, valid gzip. Compress it, or leave out the Content-Encoding header."
        raise ValidationError({"body": problem}) from None
    if len(body) > limits.MAX_REQUEST_BYTES:
        raise too_large()
    return body


class Body(BaseModel):
    # A misspelt key would otherwise be ignored silently.
    model_config = ConfigDict(extra="forbid", use_enum_values=True, allow_inf_nan=False)

    def apply_to(self, instance: M, **resolved: Any) -> M:
        """Sets the fields that the body gives. `resolved` has the objects that the body refers to by name."""
        for field in instance._meta.fields:
            if field.name in self.model_fields_set:
                setattr(instance, field.name, resolved.get(field.name, getattr(self, field.name)))
        return instance


@dataclass_transform()
class Out:
    """The base of response bodies. It makes each subclass a dataclass."""

    def __init_subclass__(cls, *, frozen: bool = False, kw_only: bool = False) -> None:
        dataclasses.dataclass(frozen=frozen, kw_only=kw_only)(cls)

    @classmethod
    def of(cls, instance: object, /, **given: Any) -> Self:
        """Builds a response. Each field that is not `given` is the instance's attribute of the same name."""
        names = vars(cls)["__dataclass_fields__"]
        return cls(**{name: getattr(instance, name) for name in names if name not in given}, **given)


@dataclasses.dataclass
class Listing(Generic[T]):
    items: list[T]
    next: Annotated[str | None, Field(description="The `cursor` of the next page, or null at the end.")]


class Pagination(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("", description="The `next` of the previous page.")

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


PageQuery = ninja.Query[Pagination]


def find(queryset: QuerySet[M], noun: str, *, hint: str = "", **lookup: str | int) -> M:
    """Gets the object with this name or id, or answers 404. The queryset must hold only the team's."""
    (wanted,) = lookup.values()
    # Postgres refuses to even look for NUL.
    instance = None if "\0" in str(wanted) else queryset.filter(**lookup).first()
    if instance is None:
        raise Http404(noun, f"There is no {noun} “{wanted}”. {hint or f'List the {noun}s to find it.'}")
    return instance
