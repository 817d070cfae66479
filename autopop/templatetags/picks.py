from django import template

from autopop.models import Backfill
from autopop.templatetags.ui import counted

register = template.Library()


@register.filter
def result_in_words(pick: Backfill) -> str:
    parts = [f"Added {counted(pick.added, 'row')}"]
    if (known := pick.matched - pick.added - pick.skipped) > 0:
        parts.append(f"{known:,} {'was' if known == 1 else 'were'} already there, or had been deleted")
    if pick.skipped:
        parts.append(f"{pick.skipped:,} could not be read")
    return "; ".join(parts)
