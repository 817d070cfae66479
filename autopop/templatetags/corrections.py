"""Shows a corrected pass rate beside an evaluator's own."""

import math
from typing import Any

from django import template

from autopop.analysis import stats
from autopop.models import ConfigEvaluator, EvaluationConfig, EvaluationRun, ReviewDraw, RunEvaluator
from autopop.reviews import correction, estimator
from autopop.reviews.scopes import ReviewScope

register = template.Library()


@register.inclusion_tag("agreement/corrected_rate.html", takes_context=True)
def corrected_rate(
    context: template.RequestContext,
    owner: EvaluationConfig | EvaluationRun,
    use: ConfigEvaluator | RunEvaluator,
) -> dict[str, Any]:
    """Takes a config or a run, and its use of an evaluator. With too few random reviews it is empty."""
    request: Any = context.request
    if not hasattr(request, "drawn_versions"):
        drawn = ReviewDraw.objects.filter(dataset__team=request.team).values_list("dataset", "version")
        request.drawn_versions = set(drawn.distinct())
    version = use.version
    if (owner.dataset_id, version.pk) not in request.drawn_versions:
        return {}
    config, run = (owner.config, owner) if isinstance(owner, EvaluationRun) else (owner, None)
    if config.deleted_at or (run and run.row_count < estimator.MIN_REVIEWS):
        return {}
    found = correction.read(ReviewScope(config, version, use.column_mapping, run)).figures
    return {"request": request, "config": config, "evaluator": version.evaluator, "correction": found}


@register.filter
def percent_range(interval: stats.Interval) -> str:
    """As in "81 to 92". It rounds outwards, so that it never claims more than is known."""
    low, high = (round(100 * end, 6) for end in interval)
    return "exact" if low == high else f"{math.floor(low)} to {math.ceil(high)}"
