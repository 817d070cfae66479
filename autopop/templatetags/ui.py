"""Tags and filters that many pages share: links, icons, statuses, scores, and formats for numbers."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache
from inspect import getdoc
from typing import Any

from django import forms, template
from django.conf import settings
from django.template import RequestContext
from django.templatetags.static import static
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe

from autopop import filters
from autopop.evaluators import KINDS
from autopop.models import EvaluationResult, EvaluationRun, ResultStatus
from autopop.server.heartbeats import missing_clusters
from autopop.text.numbers import counted as counted
from autopop.text.numbers import figure as figure
from autopop.text.numbers import percent as percent

register = template.Library()
for number_format in (counted, figure, percent):
    register.filter(number_format.__name__, number_format)

TONES = {
    **dict.fromkeys(["completed", "success", "pass", "on"], "good"),
    **dict.fromkeys(["failed", "fail"], "bad"),
    **dict.fromkeys(["partial", "error"], "warn"),
    **dict.fromkeys(["queued", "running"], "busy"),
}
_HIDDEN = re.compile(r"^\s|\s$|  |[\x00-\x1f\x7f]")
register.simple_tag(missing_clusters)


@register.simple_tag(takes_context=True)
def team_url(context: RequestContext, name: str, *arguments: object) -> str:
    return reverse(name, args=[context["request"].team.name, *arguments])


@register.simple_tag
@cache
def icon(name: str) -> str:
    sprite = static("vendor/tabler-icons/sprite.svg")
    return format_html('<svg class="glyph" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name)


@register.simple_tag(takes_context=True)
def nav_link(
    context: RequestContext, label: str, name: str, *arguments: object, glyph: str = "", exact: bool = False
) -> str:
    """A link within the team, marked as current on its page and, unless `exact`, on those below it.

    A page about something that goes `into` a source or dataset counts as below that.
    """
    url, into = team_url(context, name, *arguments), context.get("into")
    here = into.get_absolute_url() if into else context["request"].path
    current = "page" if here == url or (here.startswith(url) and not exact) else "false"
    return format_html('<a href="{}" aria-current="{}">{}{}</a>', url, current, glyph and icon(glyph), label)


@register.simple_tag
def status(state: str, label: str) -> str:
    return format_html('<span class="state tone-{}">{}</span>', TONES.get(state, "none"), label)


@register.simple_tag
def score(result: EvaluationResult, name: str = "") -> str:
    """A result in a word or a number, after its evaluator's name if that is given."""
    state = str(result.status)
    if result.status == ResultStatus.SCORED:
        state = "" if result.passed is None else "pass" if result.passed else "fail"
    word = ": ".join(filter(None, [state, label_text(result.label)[:40]])) or figure(result.score)
    # The mark goes outside the name's element, because a long name is clipped.
    mark = mark_safe("<i>(replay)</i> ") if getattr(result, "is_replay", False) else ""
    return format_html(
        '<span class="score tone-{}" title="{}">{}<b dir="auto">{}</b></span>',
        TONES.get(state, "none"),
        result.reason[:300],
        name and format_html("<span>{}</span> {}", name, mark),
        word,
    )


@register.simple_tag
def scores(results: Iterable[Any] | None) -> str:
    """A row's latest results, as `summaries.scores_by_row` gives them."""
    shown = format_html_join("", "{}", ([score(each, each.evaluator_name)] for each in results or ()))
    return format_html('<div class="scores">{}</div>', shown or muted("Not scored"))


def muted(text: str) -> str:
    return format_html('<span class="muted">{}</span>', text)


@register.inclusion_tag("components/field.html")
def field(bound: forms.BoundField) -> dict[str, Any]:
    widget = bound.field.widget
    is_check = isinstance(widget, forms.CheckboxInput | forms.RadioSelect)
    style = "form-select" if isinstance(widget, forms.Select) else "form-control"
    classes = ["form-check-input" if is_check else style, widget.attrs.get("class", "")]
    attributes: dict[str, str | bool] = {"class": " ".join([*classes, "is-invalid" if bound.errors else ""])}
    if style == "form-control" and not is_check:
        attributes["dir"] = "auto"
    return {"field": bound, "control": bound.as_widget(attrs=attributes)}


@register.inclusion_tag("components/filter_reference.html")
def filter_reference() -> dict[str, Any]:
    return {"fields": filters.FIELDS.values()}


@register.filter
def label_text(label: str) -> str:
    """A page would hide odd spaces and control characters, so a label that has any is shown in quotes."""
    is_odd = _HIDDEN.search(label) or (label and not any(map(str.isprintable, label)))
    return repr(label) if is_odd else label


@register.filter
def when(moment: datetime | None) -> str:
    """A time in UTC, which app.js then shows in the reader's time zone."""
    if not moment:
        return "Never"
    exact = moment.isoformat(timespec="seconds")
    return mark_safe(f'<time datetime="{exact}">{exact[:10]} {exact[11:16]} UTC</time>')


@register.filter
def duration(run: EvaluationRun) -> str:
    if not run.started_at or not run.finished_at:
        return "—"
    seconds = (run.finished_at - run.started_at).total_seconds()
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


@register.filter
def whole(number: float | None) -> str:
    return "—" if number is None else f"{number:,.0f}"


@register.filter
def amount(cost: float | None) -> str:
    """A cost without its currency. Small ones get four decimals, since a call can cost under a cent."""
    if cost is not None and 0 < cost < 1:
        return "<0.0001" if cost < 0.0001 else f"{cost:.4f}"
    return figure(cost)


@register.filter
def money(cost: float | None) -> str:
    return "—" if cost is None else f"{amount(cost)} {currency()}"


@register.simple_tag
def currency() -> str:
    return settings.CURRENCY


@register.filter
def get_item(mapping: Mapping[Any, Any], key: Any) -> Any:
    return mapping.get(key)


@register.filter
def dict_items(mapping: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """For users' data, where `mapping.items` would find a key named "items" first."""
    return list(mapping.items())


@register.filter
def kind_title(kind: str) -> str:
    return KINDS[kind].title


@register.filter
def kind_description(kind: str) -> str:
    return getdoc(KINDS[kind]) or ""
