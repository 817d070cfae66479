"""Normalises text and splits it into words, in any script."""

import unicodedata
from functools import cache
from typing import Annotated, Any

from pydantic import Field

CaseSensitive = Annotated[bool, Field(title="Match case", description="Tell capitals from small letters.")]
Phrase = Annotated[str, Field(min_length=1, max_length=10_000)]

KANA = r"\p{scx=Hiragana}\p{scx=Katakana}"
SOUTHEAST_ASIAN = r"\p{Line_Break=SA}"  # Thai, Lao, Khmer, Burmese and their neighbours
# A letter of a script that puts no spaces between words.
UNSPACED = rf"[[\p{{Han}}{KANA}{SOUTHEAST_ASIAN}]&&[\p{{L}}\p{{Nl}}]]"
_SPACED = rf"[[\p{{L}}\p{{N}}]--{UNSPACED}]"
_RUN = rf"{_SPACED}[{_SPACED}\p{{M}}\u200c\u200d]*+"
WORD = rf"{_RUN}(?:(?:['’]|(?<=\d)[.,](?=\d)){_RUN})*+|{UNSPACED}\p{{M}}*+"
_ASCII_WORD = (
    r"[A-Za-z0-9]++(?:(?:'|(?<=\d)[.,](?=\d))[A-Za-z0-9]++)*+"  # The same as WORD for ASCII, but faster.
)


@cache
def unicode_regex(source: str) -> Any:
    """Compile one of autopop's own patterns with `regex`, because `re` lacks Unicode properties."""
    import regex

    return regex.compile(source, regex.VERSION1)


def normalized(text: str, *, case_sensitive: bool = True) -> str:
    """Give texts that read the same one spelling. For example, é can be one code point or two."""
    if text.isascii():
        return text if case_sensitive else text.lower()
    # Sorting a run of marks takes quadratic time, so break up runs longer than any language has (UAX 15).
    text = unicode_regex(r"\p{M}{30}(?=\p{M})").sub("\\g<0>\u034f", text)
    if not case_sensitive:
        # Turkish İ folds to an i with a second dot.
        text = unicodedata.normalize("NFD", text).casefold().replace("i\u0307", "i")
    return unicodedata.normalize("NFC", text)


def words(text: str) -> list[str]:
    """Split text into lower-case words. In scripts without spaces, each letter with its marks is a word."""
    text = normalized(text, case_sensitive=False).replace("’", "'")
    found: list[str] = unicode_regex(_ASCII_WORD if text.isascii() else WORD).findall(text)
    return found


def quoted(text: str) -> str:
    return f"“{text}”" if len(text) <= 100 else f"“{text[:100]}…”"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
