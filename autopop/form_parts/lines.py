"""Reading the numbered lines of controls that the filter builder and the mapping editor are made of.

A line keeps its number while others come and go, so the server's feedback finds the line that it is about.
"""

import re

from django.http import QueryDict


def line_numbers(data: QueryDict, prefix: str, control: str) -> list[int]:
    """Each N for which there is a control named `prefix.N.control`."""
    found = (re.fullmatch(rf"{prefix}\.(0|[1-9][0-9]{{0,8}})\.{control}", name) for name in data)
    return sorted(int(match[1]) for match in found if match)


def as_shown(text: str) -> str:
    """What a one-line input makes of the text."""
    return re.sub(r"[\r\n]", "", text).replace("\0", "\N{REPLACEMENT CHARACTER}")
