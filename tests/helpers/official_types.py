"""Checks a request's body against the types of the official openai and anthropic packages.

pydantic cannot do this: it checks an `Iterable` only when that is read, so a union takes any list.
"""

import json
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types import EmbeddingCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from typing_extensions import TypeAliasType, get_type_hints, is_typeddict

TYPES = {
    "/chat/completions": CompletionCreateParamsNonStreaming,
    "/responses": ResponseCreateParamsNonStreaming,
    "/embeddings": EmbeddingCreateParams,
    "/messages": MessageCreateParamsNonStreaming,
}
UV = Path(__file__).resolve().parents[2] / ".tools/bin/uv"
# Anthropic has a package for each version of its API. This is the last that describes all of 2023-06-01.
ANTHROPIC_PACKAGES = {"2023-06-01": "anthropic==0.125.0"}


def problems_under_its_version(requests):
    """Checks requests to Anthropic with the package for the API version that they name, which uv fetches."""
    [version] = {each.headers["anthropic-version"] for each in requests}
    uv = [UV, "run", "--quiet", "--no-project", "--python", sys.executable]
    command = [*uv, "--with", ANTHROPIC_PACKAGES[version], "python", "-P", __file__]
    bodies = json.dumps([each.json for each in requests])
    return json.loads(
        subprocess.run(command, input=bodies, text=True, stdout=subprocess.PIPE, check=True).stdout
    )


def problems_with(path, body):
    """Each unknown key, missing key and value of the wrong type, at any depth."""
    return _problems(body, TYPES[path.removeprefix("/v1")], "body")


def _problems(value, wanted, place):
    origin, arguments = get_origin(wanted), get_args(wanted)
    if wanted in (object, Any):
        return []
    if isinstance(wanted, TypeAliasType):
        return _problems(value, wanted.__value__, place)
    if origin in (Required, NotRequired, Annotated):
        return _problems(value, arguments[0], place)
    if origin in (Union, UnionType):
        return min((_problems(value, each, place) for each in arguments), key=len)
    if is_typeddict(wanted) and isinstance(value, dict):
        return _problems_with_keys(value, _fields(wanted), place)
    if origin in (dict, Mapping) and isinstance(value, dict):
        return _problems_with_keys(value, dict.fromkeys(value, arguments[1]), place)
    if _is_list(origin) and isinstance(value, list):
        return [p for n, each in enumerate(value) for p in _problems(each, arguments[0], f"{place}.{n}")]
    if origin is Literal:
        fits = any(type(value) is type(each) and value == each for each in arguments)
    else:
        fits = type(value) in {float: (int, float), None: (NoneType,)}.get(wanted, (wanted,))
    return [] if fits else [f"{place} has the wrong type"]


def _problems_with_keys(value, fields, place):
    required = [name for name, wanted in fields.items() if get_origin(wanted) is Required]
    problems = [f"{place}.{name} is missing" for name in required if name not in value]
    for name, each in value.items():
        at = f"{place}.{name}"
        problems += _problems(each, fields[name], at) if name in fields else [f"{at} is unknown"]
    return problems


def _is_list(origin):
    return isinstance(origin, type) and issubclass(origin, Iterable) and not issubclass(origin, Mapping)


@cache
def _fields(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


if __name__ == "__main__":
    json.dump(
        [each for body in json.load(sys.stdin) for each in problems_with("/messages", body)], sys.stdout
    )
