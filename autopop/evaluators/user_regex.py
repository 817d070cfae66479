r"""Runs users' regular expressions with RE2, whose time is at worst the text's length times the pattern's.

RE2's \b, \w, \d and \s know only ASCII, and the engines that know more can take exponential time. So each
character of other text is put between two ASCII stand-ins of its class, and the pattern looks at those:

    the text      é ٣ !       becomes   aéa      0٣0     !!!
    the pattern   \bé \d .    becomes   \b\Cé\C  \d.\C   \C.\C    (\C is any byte; the spaces are for show)
"""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import re2

from autopop import limits
from autopop.evaluators import words
from autopop.evaluators.base import CannotScore

# Vowel signs and accents belong to their word, but the selector that colours an emoji does not.
WORD_MARK = r"[[\p{Mn}\p{Mc}\p{Nl}\u200c\u200d]--\p{Variation_Selector}]"
WORD_CHARACTER = rf"[\p{{L}}\p{{Nd}}_{WORD_MARK}]"
# A word also ends where a script without spaces meets another, as in “我要refund了”.
UNSPACED_CHARACTER = rf"[[\p{{Han}}{words.KANA}{words.SOUTHEAST_ASIAN}]&&{WORD_CHARACTER}--\p{{Inherited}}]"
PERL_CLASSES = frozenset([r"\w", r"\W", r"\d", r"\D", r"\s", r"\S"])

_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\."
_MEMBER = rf"\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]]"
_COUNT = "(?:0|[1-9][0-9]{0,7})"
_TOKEN = re.compile(
    rf"""\\Q(?P<quoted>.*?)(?:\\E|\Z)
    | (?P<operator>\(\?[a-zA-Z-]*[:)] | [|)*+?^$] | \\[AbBz] | \{{{_COUNT}(?:,{_COUNT}?)?\}})
    | (?P<group>\((?:\?P?<[^>]+>)?)
    | \[(?P<negation>\^?)(?P<members>\]?(?:{_MEMBER})*+)\]
    | {_ESCAPE} | .""",
    re.VERBOSE | re.DOTALL,
)
_ANY = "(?s:.)"
_STAND_INS = {r"\d": "0", WORD_CHARACTER: "a", r"\s": " "}
_SPACED_LETTER = rf"[[\p{{L}}\p{{Nd}}_]--{UNSPACED_CHARACTER}]"
_CHANGE_OF_SCRIPT = (
    rf"(?<={UNSPACED_CHARACTER})(?={_SPACED_LETTER})|(?<={_SPACED_LETTER})(?={UNSPACED_CHARACTER})"
)


class Token(NamedTuple):
    text: str
    is_operator: bool = False  # Any other token matches one character.
    members: tuple[str, ...] = ()  # The members of a class in brackets, or a lone class such as \w.
    is_negated: bool = False


def tokens(pattern: str) -> Iterator[Token]:
    """Split a valid RE2 pattern into tokens. Every group becomes one that captures nothing."""
    for found in _TOKEN.finditer(pattern):
        text = found[0]
        if found["quoted"] is not None:
            yield from (Token(re.escape(character)) for character in found["quoted"])
        elif found["group"] or found["operator"]:
            yield Token(found["operator"] or "(?:", is_operator=True)
        elif found["members"]:
            members = re.findall(rf"{_MEMBER}|\]", found["members"], re.DOTALL)
            yield Token(text, members=tuple(members), is_negated=bool(found["negation"]))
        else:
            yield Token(text, members=(text,) if text in PERL_CLASSES else ())


class UserRegex:
    def __init__(self, pattern: str) -> None:
        """Raises ValueError if the pattern is not valid."""
        self._pattern = pattern
        self._plain = _compile(pattern, never_capture=True)

    def search(self, text: str) -> str | None:
        """The text of the first match."""
        if self._plain.programsize * len(text) > limits.MAX_REGEX_STEPS:
            raise CannotScore(
                f"This regex is too large for a text of {len(text):,} characters (AUTOPOP_MAX_REGEX_STEPS). "
                "Use smaller counts in {…}."
            )
        if text.isascii() or self._for_stand_ins is None:
            match = self._plain.search(text)
            return str(match[0]) if match else None
        match = self._for_stand_ins.match(_with_stand_ins(text))
        return str(match[1][1::3]) if match else None

    @cached_property
    def _for_stand_ins(self) -> Any:
        """The pattern rewritten for text with stand-ins, or None if it uses nothing that needs them."""
        found = list(tokens(self._pattern))
        if not any(each.text in (r"\b", r"\B") or PERL_CLASSES.intersection(each.members) for each in found):
            return None
        # The prefix skips whole characters, so that no match starts between a character and its stand-in.
        return _compile(rf"(?:\C{_ANY}\C)*?({''.join(map(_rewritten, found))})", never_capture=False)


def _compile(pattern: str, *, never_capture: bool) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = never_capture
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"This regex is not valid: {error.args[0].decode(errors='replace')}.") from None


def _rewritten(token: Token) -> str:
    if token.is_operator:
        return token.text
    classes = "".join(each for each in token.members if each in PERL_CLASSES)
    if not classes:
        atom = _ANY if token.text == r"\C" else token.text
        return rf"(?:\C{atom}\C)"
    # An empty class holds each Perl class's place, so that its neighbours do not join into a range.
    others = "".join(r"\P{Any}" if each in PERL_CLASSES else each for each in token.members)
    if token.is_negated:
        return rf"(?:[^{classes}][^{others}]\C)"
    return rf"(?:(?:[{classes}]{_ANY}|\C[{others}])\C)"


def _with_stand_ins(text: str) -> str:
    table = {ord(character): _between_stand_ins(character) for character in set(text)}
    by_script: list[str] = words.unicode_regex(_CHANGE_OF_SCRIPT).split(text)
    # A hyphen in place of the last stand-in of a piece ends the word there.
    *pieces, last = (piece.translate(table) for piece in by_script)
    return "".join(f"{piece[:-1]}-" for piece in pieces) + last


@lru_cache(maxsize=20_000)
def _between_stand_ins(character: str) -> str:
    if character.isascii():
        return character * 3
    fitting = (
        stand_in for kind, stand_in in _STAND_INS.items() if words.unicode_regex(kind).match(character)
    )
    stand_in = next(fitting, "-")
    return stand_in + character + stand_in
