"""Names to fill a form with, so that nobody has to think of one."""

import itertools
from typing import Any

from django.db.models import Manager


def free_name(wanted: str, among: Manager[Any]) -> str:
    taken = set(among.filter(name__startswith=wanted).values_list("name", flat=True))
    names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)
