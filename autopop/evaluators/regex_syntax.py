"""Splits a valid RE2 pattern into tokens, and says what its classes stand for outside ASCII."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from autopop.evaluators import words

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


class Token(NamedTuple):
    text: str
    is_operator: bool = False  # anything else matches one character
    members: tuple[str, ...] = ()  # of a class in brackets, or a Perl class such as \w by itself
    is_negated: bool = False


def tokens(pattern: str) -> Iterator[Token]:
    """No group captures."""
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
