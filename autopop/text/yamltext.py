"""YAML in and out, with the values of JSON and no others.

Reading follows YAML 1.2, less its other ways to write a number. So `no`, `010`, `12:30` and `2027-01-04` are
text, and so is every key. Writing quotes whatever any version of YAML would read as something else.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from autopop import limits
from autopop.text import jsontext

_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,308})\Z")
_FLOAT = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*|(?=[eE]))|\.[0-9]+)([eE][-+]?[0-9]+)?\Z")
# PyYAML would leave these bare, although they are numbers or booleans to some other readers.
_AMBIGUOUS = re.compile(r"([yYnN]|[-+]?[0-9_.]+([eE][-+]?[0-9]+)?|0o[0-7]+)\Z")
_NEEDS_ESCAPE = re.compile(
    "[^\t\n -~\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010fffe]"
)


class YamlError(ValueError):
    pass


@dataclass
class Document:
    value: Any = None
    lines: dict[str, int] = field(default_factory=dict)  # By dotted path, such as `sources.0.name`.

    def line_of(self, path: str) -> int | None:
        """The line of the value at this path or, if there is none, of the nearest one around it."""
        while path and path not in self.lines:
            path = path.rpartition(".")[0]
        return self.lines[path] if path else None


def parse(data: bytes) -> Document:
    """Read YAML from outside, in UTF-8 or, with a byte-order mark, UTF-16. What it gives is safe to store."""
    try:
        return _Reader(data).read()
    except yaml.MarkedYAMLError as error:
        where = f"Line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise YamlError(f"{where}This is not valid YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise YamlError(f"Line {line}: This is not valid YAML in UTF-8: {error.reason}.") from None


class _Reader:
    """Builds values from the parser's events, so that it can stop as soon as a limit is passed."""

    def __init__(self, data: bytes) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        self.events: Iterator[Any] = yaml.parse(data, loader)
        self.document = Document()
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # Each one's value, size and height.
        self.size = 0  # About the length of what has been read, if its aliases were written out.
        self.deepest = 0

    def read(self) -> Document:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        for number, start in enumerate(starts):
            if number:
                raise _error(start, "A second document starts here. Keep to one.")
            self.document.value = self._value(next(self.events), "", depth=1)
        return self.document

    def _value(self, event: Any, path: str, *, depth: int) -> Any:
        if len(path) < 300:  # Each path repeats the keys above it, so long ones could fill the memory.
            self.document.lines.setdefault(path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _error(event, f"No anchor &{event.anchor} has ended before this alias.")
            value, size, height = self.anchors[event.anchor or ""]
            self._count(event, size, depth=depth + height)
            return value
        if event.tag:
            raise _error(event, "Tags are not read. Put quotes around text that starts with “!”.")
        size_before, deepest_before, self.deepest = self.size, self.deepest, 0
        self._count(event, 4 + len(getattr(event, "value", "")), depth=depth)
        prefix = path[:300] + "." if path else ""
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [
                self._value(each, f"{prefix}{n}", depth=depth + 1) for n, each in enumerate(self._parts())
            ]
        else:
            value = self._mapping(prefix, depth=depth)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size_before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_before)
        return value

    def _mapping(self, prefix: str, *, depth: int) -> dict[str, Any]:
        """Its own keys win over those that `<<` merges in, wherever that stands."""
        own: dict[str, Any] = {}
        merged = None
        for key in self._parts():
            name = _key(key, taken=own)
            self._count(key, len(name), depth=depth)
            self.document.lines[(prefix + name)[:300]] = key.start_mark.line + 1
            own[name] = self._value(next(self.events), prefix + name, depth=depth + 1)
            if name == "<<" and not key.style:
                merged = _merged(key, own[name])
        return own if merged is None else merged | {name: own[name] for name in own if name != "<<"}

    def _parts(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any, size: int, *, depth: int) -> None:
        self.size, self.deepest = self.size + size, max(self.deepest, depth)
        if depth > limits.MAX_JSON_DEPTH:
            raise _error(event, f"This is over {limits.MAX_JSON_DEPTH} levels deep (AUTOPOP_MAX_JSON_DEPTH).")
        if self.size > limits.MAX_YAML_BYTES or len(self.document.lines) > limits.MAX_JSON_OBJECTS:
            raise _error(
                event,
                f"With its aliases written out, the YAML is over {limits.MAX_YAML_BYTES:,} bytes "
                f"(AUTOPOP_MAX_YAML_BYTES) or {limits.MAX_JSON_OBJECTS:,} values (AUTOPOP_MAX_JSON_OBJECTS).",
            )


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style:
        return jsontext.storable(text)
    if _INTEGER.match(text):
        return int(text)
    if _FLOAT.match(text) and math.isfinite(float(text)):
        return float(text)
    return _WORDS.get(text, text)


def _key(event: Any, *, taken: dict[str, Any]) -> str:
    if not isinstance(event, yaml.ScalarEvent) or event.tag:
        raise _error(event, "A key must be text. Put quotes around a value that starts with “{{”.")
    if (name := jsontext.storable(event.value)) in taken:
        raise _error(event, f"The key “{name[:100]}” is there twice. Keep one.")
    return name


def _merged(key: Any, value: Any) -> dict[str, Any]:
    """Of several mappings that have a key, the first wins."""
    mappings = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in mappings):
        raise _error(key, "After “<<”, give an alias of keys and values, or a list of such aliases.")
    return {name: each[name] for each in reversed(mappings) for name in each}


def _error(event: Any, problem: str) -> YamlError:
    return YamlError(f"Line {event.start_mark.line + 1}: {problem}")


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def analyze_scalar(self, scalar: str) -> Any:
        # PyYAML would put a whole prompt on one line, in quotes, for one tab or one space at a line's end.
        analysis = super().analyze_scalar(scalar)
        analysis.allow_block = _suits_a_block(scalar)
        return analysis


def _suits_a_block(text: str) -> bool:
    return (
        "\n" in text
        and bool(text.strip())
        and not (text.lstrip("\n")[0] == "\t" or _NEEDS_ESCAPE.search(text))
    )


def _represent_text(writer: _Writer, text: str) -> yaml.ScalarNode:
    style = None
    if _suits_a_block(text):
        style = "|"
    elif "\n" in text or _NEEDS_ESCAPE.search(text):
        style = '"'
    elif _AMBIGUOUS.match(text):
        style = "'"
    return writer.represent_scalar("tag:yaml.org,2002:str", text, style)


_Writer.add_representer(str, _represent_text)


def encode(value: Any) -> str:
    """Keys keep their order, no line is folded, and text of several lines is written as a block."""
    plain = jsontext.decode(jsontext.encode(value))
    return yaml.dump(plain, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=math.inf)
