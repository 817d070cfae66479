"""Endpoints for a team's definitions as one document, in JSON or YAML."""

from typing import Any, Literal

import pydantic
from django.core.exceptions import ValidationError
from django.http import HttpResponse

from autopop.api import errors
from autopop.api.base import Parser, Request, Router, read_body
from autopop.api.definitions import applying, export
from autopop.api.definitions.schemas import Definitions
from autopop.text import yamltext

router = Router("Definitions", flag=None)

YAML = "application/yaml"
_SCHEMA = {"schema": {"$ref": "#/components/schemas/Definitions"}}
_BODY = {"requestBody": {"required": True, "content": {"application/json": _SCHEMA, YAML: _SCHEMA}}}
# Messages about JSON, by how they start, and what to say in their place about YAML.
_IN_YAML = {
    "Input should be a valid string": "Give text. Put quotes around it, as in '1.10', 'true' or ''.",
    "Input should be a valid list": "Give a list, with a dash before each entry. For none, write [].",
    "Give a JSON object": "Give keys and values. For none, write {}.",
}
_ALSO_YAML = {"responses": {200: {"content": {f"{YAML}; charset=utf-8": _SCHEMA}}}}


@router.get("/definitions", response=Definitions, openapi_extra=_ALSO_YAML)
def read_definitions(request: Request, format: Literal["json", "yaml"] = "json") -> Any:
    """Sources, providers, evaluators and datasets, with their rules, configs and score alerts.

    It holds no ids and no secrets, and leaves out settings that have their defaults.
    """
    if format == "yaml":
        return HttpResponse(export.as_yaml(request.auth), content_type=f"{YAML}; charset=utf-8")
    return export.document(request.auth)


@router.put("/definitions", response=applying.AppliedOut, openapi_extra=_BODY)
def apply_definitions(request: Request, dry_run: bool = False, prune: bool = False) -> applying.AppliedOut:
    """Saves all of the document or none of it. `prune` deletes what it lacks, if that holds no data."""
    if unknown := request.GET.keys() - {"dry_run", "prune"}:  # A misspelt `dry_run` must not apply anything.
        raise ValidationError({min(unknown): "There is no such parameter. Use dry_run and prune."})
    is_yaml = "yaml" in (request.content_type or "")
    sent = _read_yaml(read_body(request)) if is_yaml else yamltext.Document(Parser().parse_body(request))
    if not sent.value or not isinstance(sent.value, dict):
        raise ValidationError({"body": "This holds no definitions. Start from an export."})
    try:
        return applying.apply(request.auth, _validated(sent.value), dry_run=dry_run, prune=prune)
    except ValidationError as error:
        problems = {}
        for field, messages in error.message_dict.items():
            line = sent.line_of(field)
            problems[field] = [f"Line {line}: {_in_yaml(each)}" for each in messages] if line else messages
        raise ValidationError(problems) from None


def _in_yaml(message: str) -> str:
    return next((text for start, text in _IN_YAML.items() if message.startswith(start)), message)


def _read_yaml(data: bytes) -> yamltext.Document:
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", errors="replace")
    if export.FIRST_LINE in text and export.LAST_LINE not in text:
        problem = f"The file may have been cut short. If it is whole, end it with “{export.LAST_LINE}”"
        raise ValidationError({"body": problem})
    try:
        return yamltext.parse(data)
    except yamltext.YamlError as error:
        raise ValidationError({"body": str(error)}) from None


def _validated(value: Any) -> Definitions:
    try:
        return Definitions.model_validate(value)
    except pydantic.ValidationError as error:
        problems: dict[str, list[str]] = {}
        for field, message in errors.problems_of(error):
            problems.setdefault(field, []).append(message)
        raise ValidationError(problems) from None
