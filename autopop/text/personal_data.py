"""Patterns for personal data and secrets. They go by shape alone, so they find no names or addresses."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from autopop.text import jsontext

KINDS = {"api_key": "API keys", "email": "E-mail addresses", "card": "Card numbers", "phone": "Phone numbers"}


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    is_real: Callable[[str], bool] = bool
    needs: str = ""  # text without this is passed over quickly


def _digits(text: str) -> list[int]:
    return [int(character) for character in text if character.isdecimal()]


def _passes_luhn(text: str) -> bool:
    digits = _digits(text)[::-1]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_phone(text: str) -> bool:
    is_date = re.match(r"\d\d?[-./]\d\d?[-./]\d{4}\b", text)
    return (8 if text[0] == "+" else 9) <= len(_digits(text)) <= 15 and not is_date


# Only letters of scripts that put spaces between words. In others a match would take the whole sentence.
_LETTER = r"A-Za-z\u00c0-\u05ff"

# Each starts only at the edge of a word, or is bounded in length, so a scan takes linear time.
_PATTERNS = {
    "api_key": _Pattern(
        re.compile(
            r"""(?<![A-Za-z0-9_-])(?:
                (?:sk|pk|rk|ap|hf|gsk|xai|pplx|npm|whsec|gh[pousr]|github_pat|glpat|xox[abprs])
                    [-_](?=[\w-]{0,80}[0-9A-Z])[\w-]{16,}
                | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}
                | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}
                | (?<=[Bb]earer\ )[\w.~+/=-]{20,}
            )""",
            re.VERBOSE | re.ASCII,
        )
    ),
    "email": _Pattern(
        re.compile(
            rf"[{_LETTER}0-9_.%+'-]{{1,64}}+@(?:[{_LETTER}0-9-]{{1,63}}+\.){{1,8}}[{_LETTER}]{{2,24}}"
        ),
        needs="@",
    ),
    "card": _Pattern(
        re.compile(
            r"""(?<![0-9])(?<![0-9]\.)[2-6][0-9]{3}
                (?:[0-9]{9,15} | (?:[ .\u00a0-][0-9]{4}){3} | [ .\u00a0-][0-9]{6}[ .\u00a0-][0-9]{4,5})
                (?![0-9])""",
            re.VERBOSE,
        ),
        _passes_luhn,
    ),
    # A bare run of digits is more often an order number, so it needs a plus sign or separators.
    "phone": _Pattern(
        re.compile(
            r"""(?<![A-Za-z0-9+])(?<![0-9][.-])(?:
                \+[1-9][0-9]{0,2}(?:[ .\u00a0-]?\(?[0-9]{1,4}\)?){1,6}(?<!\))
                | (?:1[ .-])?(?:\([0-9]{3}\)[ ]?|[0-9]{3}[ .\u2011\u2013-])[0-9]{3}[ .\u2011\u2013-][0-9]{4}
                | \(?0[0-9]{1,4}\)?[ ./-][0-9]{2,8}(?:[ .\u2011\u2013-][0-9]{2,4}){0,3}
                | 1[3-9][0-9][ -][0-9]{4}[ -][0-9]{4}
            )(?![0-9])""",
            re.VERBOSE,
        ),
        _is_phone,
    ),
}


def kinds_in(text: str, kinds: Collection[str] = KINDS) -> list[str]:
    return [kind for kind in KINDS if kind in kinds and _mask_text(text, [kind]) != text]


def mask(value: Any, kinds: Collection[str]) -> Any:
    """A copy of a JSON value in which each match is replaced by its kind, such as [email]."""
    match value:
        case str():
            return _mask_text(value, kinds)
        case list():
            return [mask(item, kinds) for item in value]
        case dict():
            masked: dict[str, Any] = {}
            for key, item in value.items():
                name = _mask_text(key, kinds)
                masked[f"{name} {len(masked) + 1}" if name in masked else name] = mask(item, kinds)
            return masked
        case int() if 10**12 < value < 10**19 and _mask_text(str(value), kinds) == "[card]":
            return "[card]"
    return value


def _mask_text(text: str, kinds: Collection[str]) -> str:
    if "\\" not in text:
        return _mask_plain(text, kinds)
    # Tool calls and results hold JSON as text, in which escapes would hide a match or be cut in two.
    if isinstance(parsed := jsontext.parse_if_json(text), dict | list):
        masked = mask(parsed, kinds)
        return text if masked == parsed else jsontext.as_text(masked)
    return "".join(_mask_plain(piece, kinds) for piece in re.split(r"(\\[nrt])", text))


def _mask_plain(text: str, kinds: Collection[str]) -> str:
    for kind, pattern in _PATTERNS.items():
        if kind in kinds and pattern.needs in text:
            pieces, done = [], 0
            for start, end in _matches(pattern, text):
                pieces += [text[done:start], f"[{kind}]"]
                done = end
            text = "".join([*pieces, text[done:]])
    return text


def _matches(pattern: _Pattern, text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while found := pattern.regex.search(text, position):
        start, position = found.start(), found.start() + 1
        # The match may include a neighbouring number, so try it again without its last groups of digits.
        while found and not pattern.is_real(found[0]):
            found = pattern.regex.match(text, start, text.rfind(" ", start, found.end()))
        if found:
            yield start, (position := found.end())
