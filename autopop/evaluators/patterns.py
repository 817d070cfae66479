"""Users' regular expressions. RE2 takes time in proportion to the text, times the pattern at worst."""

from typing import Any

import re2

from autopop import limits
from autopop.evaluators.base import CannotScore


def compile_regex(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"This regex is not valid: {error.args[0].decode(errors='replace')}.") from None


def search(regex: Any, text: str) -> Any:
    if regex.programsize * len(text) > limits.MAX_REGEX_STEPS:
        raise CannotScore(
            f"This regex is too large for a text of {len(text):,} characters (AUTOPOP_MAX_REGEX_STEPS). "
            "Use smaller counts in {…}."
        )
    return regex.search(text)
