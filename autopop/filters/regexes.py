r"""Spells a user's regex for PostgreSQL, so that a filter finds the words that an evaluator would.

PostgreSQL reads \b as a backspace. Its own word boundary and its \w leave out combining marks, and so would
cut a Hindi or Thai word at each vowel sign.
"""

from functools import cache

from autopop.evaluators import words
from autopop.evaluators.user_regex import UNSPACED_CHARACTER, WORD_MARK, Token, tokens

# PostgreSQL gives a letter only one other case.
_CASES = {letter: f"[{letters}]" for letters in ("σςΣ", "iIİı", "ßẞ") for letter in letters}


def for_postgres(pattern: str) -> str:
    return "".join(map(_respelled, tokens(pattern)))


def _respelled(token: Token) -> str:
    if token.text in (r"\b", r"\B"):
        edges = _edges(rf"[\w{_ranges(WORD_MARK)}]") + "|" + _edges(f"[{_ranges(UNSPACED_CHARACTER)}]")
        return f"(?:{edges})" if token.text == r"\b" else f"(?!{edges})"
    if not {r"\w", r"\W"}.intersection(token.members):
        return r"\Z" if token.text == r"\z" else _CASES.get(token.text, token.text)
    marks = f"[{_ranges(WORD_MARK)}]"
    takes_marks = (r"\w" in token.members) != token.is_negated
    return f"(?:{token.text}|{marks})" if takes_marks else f"(?:(?!{marks}){token.text})"


def _edges(characters: str) -> str:
    return f"(?<={characters})(?!{characters})|(?<!{characters})(?={characters})"


@cache
def _ranges(characters: str) -> str:
    """Those of the Basic Multilingual Plane, which keeps a pattern with many words short."""
    plane = "".join(map(chr, range(0x10000)))
    return "".join(f"{run[0]}-{run[-1]}" for run in words.unicode_regex(f"{characters}+").findall(plane))
