"""Points a config's mappings at an experiment's fresh answer, and finds the cells that its task must not see.

For example, with the columns `question`, `reply` and `gold`:

    the config's mapping                       the experiment's                      withheld
    {"output": "reply", "expected": "gold"}    {"output": "candidate.output",        reply, gold
                                                "expected": "gold"}

A path that works on the recorded answer, such as `length(reply)`, is given a row with the fresh one in its
place: `merge(@, {reply: candidate.output}) | length(reply)`.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypedDict

from autopop.runs.inputs import CANDIDATE, name_in_replay, reads_answer
from autopop.text import jsontext, mapping
from autopop.text.column_names import meaning_of, normalized, rank_of

Paths = dict[str, str]

_ALWAYS_FRESH = ("output", "tool_calls")
_MEASURES = ("latency_ms", "tokens")
_REFERENCE = re.compile(
    r"expected|reference|groundtruth|gold(en)?$|solution|truth$|correct|ideal|answerkey|labels?$"
    r"|grading|.*(rubrics?|criteria|criterion)$"
)
# A path such as `chat[-1].content` finds the answer within a conversation.
_LAST_MESSAGE = re.compile(r"([\w.]+)\[(?:-1\]\.content|\?\s*role\b)")


class ClientCandidate(TypedDict):
    """An experiment's `candidate`. Like a model's, it says what is sent."""

    answers: Literal["client"]
    withheld: list[str]  # The paths of the references, and of the recorded answer.
    transcripts: list[str]  # The paths of conversations that may end with the recorded answer.


def plan(
    mappings: Sequence[Paths], columns: Collection[str], *, has_candidate: bool
) -> tuple[list[Paths], ClientCandidate]:
    """Returns a mapping for each of the config's, and the run's candidate.

    A config that has a candidate of its own already says which inputs read the recorded answer on purpose.
    """
    # These paths are into the row as it is stored.
    stored = {name_in_replay(name, columns): name for name in columns} if has_candidate else {}
    recorded = [
        {
            name: stored.get(path, path)
            for name, path in each.items()
            if not (has_candidate and reads_answer(path))
        }
        for each in mappings
    ]
    roles = [
        {name: _role(name, path, each) for name, path in read.items()}
        for each, read in zip(mappings, recorded, strict=True)
    ]
    _keep_one_output_each(recorded, roles)
    found = [
        (read[name], role) for read, each in zip(recorded, roles, strict=True) for name, role in each.items()
    ]
    asked = {path for path, role in found if role == "input"}

    def paths_of(role: str) -> list[str]:
        """A check may compare the answer with the question or the context, which the task still needs."""
        paths = (path for path, each in found if each == role and path not in asked)
        return [path for path in paths if meaning_of(path) not in ("input", "context")]

    references = paths_of("reference")
    outputs = (
        paths_of("output")
        or [name for name in columns if meaning_of(name) == "output" and name not in references][:1]
    )
    answer = dict.fromkeys(outputs, "output") | dict.fromkeys(paths_of("tool_calls"), "tool_calls")
    answer |= {name: name for name in _ALWAYS_FRESH if name not in asked}
    holders = [held[1] for path in outputs if (held := _LAST_MESSAGE.match(path))]
    named = [*holders, *paths_of("messages"), *(name for name in columns if meaning_of(name) == "messages")]
    # A history ends before the row's own turn, so it does not hold the recorded answer.
    transcripts = [
        path for path in dict.fromkeys(named) if path in holders or "history" not in normalized(path)
    ]
    replaced = answer | dict.fromkeys(transcripts, "messages") | {name: name for name in _MEASURES}

    fresh = []
    for each, read, role in zip(mappings, recorded, roles, strict=True):
        changed = {
            name: _fresh_path(name, path, role[name], {} if has_candidate else replaced, columns)
            for name, path in read.items()
        }
        fresh.append(_with_fresh_context(each | changed, role, columns))
    return fresh, {
        "answers": "client",
        "withheld": [*dict.fromkeys([*references, *answer])],
        "transcripts": transcripts,
    }


def _role(name: str, path: str, inputs: Collection[str]) -> str:
    """What an input is to its evaluator: `reference`, a meaning such as `output`, or nothing known."""
    if name in _ALWAYS_FRESH:
        return name
    meaning = meaning_of(name)
    if _is_reference(name) or (meaning != "input" and _is_reference(path.rpartition(".")[2])):
        return "reference"
    # Beside the output, another answer is one to compare it with.
    if meaning in _ALWAYS_FRESH and meaning in inputs:
        return "reference"
    return meaning


def _keep_one_output_each(recorded: Sequence[Paths], roles: Sequence[dict[str, str]]) -> None:
    """Where several of an evaluator's inputs look like the answer, all but the likeliest become references.

    Otherwise a judge of `response` against `answer` would compare the fresh answer with itself.
    """
    pairs = list(zip(recorded, roles, strict=True))
    named = [(name, read[name]) for read, role in pairs for name in role if role[name] == "output"]
    outputs = [*(path for name, path in sorted(named, key=lambda each: rank_of(each[0]))), "output"]
    for read, role in pairs:
        alike = [name for name in read if read[name] in outputs and role[name] in ("output", "")]
        alike.sort(key=lambda name: (name != "output", outputs.index(read[name]), rank_of(name)))
        role.update(dict.fromkeys(alike[1:], "reference"))


def _is_reference(name: str) -> bool:
    return meaning_of(name).startswith("expected") or bool(_REFERENCE.match(normalized(name)))


def _fresh_path(
    name: str, path: str, role: str, replaced: Mapping[str, str], columns: Collection[str]
) -> str:
    """`replaced` has the field of the fresh answer that takes the place of each recorded path."""
    if name in _ALWAYS_FRESH:
        return f"{CANDIDATE}.{name}"
    if role != "reference" and path in replaced:
        return f"{CANDIDATE}.{replaced[path]}"
    if path in columns and path.partition(".")[0] == CANDIDATE:
        return name_in_replay(path, columns)
    roots = {path} if path in columns else mapping.fields_read(path)
    if role not in ("reference", "input") and replaced:
        for old, field in replaced.items():
            if path not in columns and path.startswith((f"{old}.", f"{old}[")):
                return f"{CANDIDATE}.{field}{path.removeprefix(old)}"
        keys = {tuple([old] if old in columns else old.split(".")): field for old, field in replaced.items()}
        if within := {old: field for old, field in keys.items() if old[0] in roots}:
            return f"{_overlay((), within)} | {_expression(path, columns)}"
    return re.sub(rf"^{CANDIDATE}\b", name_in_replay(CANDIDATE, columns), path)


def _overlay(parent: tuple[str, ...], fields: Mapping[tuple[str, ...], str]) -> str:
    """A JMESPath for the object at `parent`, with the fresh answer's `fields` in place of the recorded."""
    children = dict.fromkeys(keys[: len(parent) + 1] for keys in fields if keys[: len(parent)] == parent)
    values = (
        f"{_quoted(keys[-1])}: {f'{CANDIDATE}.{fields[keys]}' if keys in fields else _overlay(keys, fields)}"
        for keys in children
    )
    return f"merge({'.'.join(map(_quoted, parent)) or '@'}, {{{', '.join(values)}}})"


def _with_fresh_context(paths: Paths, roles: Mapping[str, str], columns: Collection[str]) -> Paths:
    """A recorded context may be what the task answered from. Alone, it says nothing of the fresh answer."""
    fresh = f"{CANDIDATE}.context"
    has_output = any(f"{CANDIDATE}.output" in path for path in paths.values())
    return paths | {
        name: f"not_null({fresh}, {_expression(paths[name], columns)})" if has_output else fresh
        for name, role in roles.items()
        if role == "context" and not reads_answer(paths[name])
    }


def _expression(path: str, columns: Collection[str]) -> str:
    """The path as JMESPath, which a column's name or dotted keys need not be."""
    steps = mapping.steps_of(path, columns)
    if not steps.is_whole:
        return path
    return "".join(f"[{each}]" if isinstance(each, int) else f".{_quoted(each)}" for each in steps.keys)[1:]


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else jsontext.encode(key).decode()
