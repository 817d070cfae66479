"""Keeps an evaluator's `lower_is_better` and its settings in step as it is saved."""

from functools import partial

from django.core.exceptions import ValidationError

from autopop.evaluators import Check
from autopop.evaluators.direction import known_direction, lower_is_better
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.similarity import Similarity
from autopop.models import Evaluator


def settle(evaluator: Evaluator, check: Check) -> Check:
    """Returns the check to store. It may also set or clear the evaluator's own setting."""
    stored = Evaluator.objects.filter(pk=evaluator.pk).select_related("current").first() or Evaluator()
    settings = stored.current.settings if stored.current else {}
    is_untouched = evaluator.lower_is_better == stored.lower_is_better
    if isinstance(check, LlmJudge):
        if is_untouched and check.lower_is_better and not settings.get("lower_is_better"):
            evaluator.lower_is_better, is_untouched = True, False
        # Only a threshold makes the direction change verdicts, and so call for a new version.
        has_threshold = check.output == "score" and check.threshold is not None
        check = check.model_copy(
            update={"lower_is_better": has_threshold and bool(evaluator.lower_is_better)}
        )
    known = known_direction(check)
    if evaluator.lower_is_better is None:
        if known is None and stored.pk and settings == check.model_dump(mode="json"):
            # A direction that came from the name alone must outlast a new name.
            guess = partial(lower_is_better, check, chosen=None, columns={})
            if guess(name=stored.name) and not guess(name=evaluator.name):
                evaluator.lower_is_better = True
    elif known not in (None, evaluator.lower_is_better):
        if isinstance(check, Similarity):
            problem = "With a pass mark, lower is better only if the result is reversed. Change one of them."
            raise ValidationError({"lower_is_better": problem})
        if not is_untouched:
            problem = "This evaluator gives no score of its own, and a pass is always better. Leave this out."
            raise ValidationError({"lower_is_better": problem})
        evaluator.lower_is_better = None
    return check
