"""Records each random draw of rows for review, and finds the draws that belong to a scope.

Opening a queue stores nothing. Its draw travels in the page's address, and is stored with its first review.
"""

from datetime import UTC, datetime

from django.core import signing
from django.db import transaction
from django.db.models import F

from autopop.db import clock
from autopop.models import SUMMARISED, Dataset, DrawnFrom, EvaluatorVersion, ReviewDraw
from autopop.reviews.scopes import ReviewScope
from autopop.text.hashing import identity_of


def begin(scope: ReviewScope, drawn_from: str) -> ReviewDraw:
    """An unsaved draw from the rows that the scope has now."""
    draw = begin_in(scope.config.dataset, scope.version, scope.mapping, drawn_from)
    if run := scope.run:
        draw.run, draw.row_count = run, run.row_count
        numbers = run.scope.order_by("-row_version_id").values_list("row_version__number", flat=True)
        draw.last_number = numbers.first() or 0
    if scope.is_replay:
        draw.replay = run or scope.config.runs.filter(SUMMARISED).order_by("pk").last()
    return draw


def begin_in(
    dataset: Dataset, version: EvaluatorVersion, mapping: dict[str, str], drawn_from: str = DrawnFrom.SENDER
) -> ReviewDraw:
    """Like `begin`, for reviews that name no config."""
    now = Dataset.objects.values("last_number", "row_count").get(pk=dataset.pk)
    return ReviewDraw(
        dataset=dataset,
        version=version,
        column_mapping=mapping,
        drawn_from=drawn_from,
        created_at=clock.now(),
        **now,
    )


@transaction.atomic
def save(draw: ReviewDraw) -> ReviewDraw:
    """Gives the stored draw. While the rows stay the same, it is the same one."""
    # A draw can change the figures by itself, if all of its rows have reviews already.
    Dataset.objects.filter(pk=draw.dataset_id).update(review_revision=F("review_revision") + 1)
    fields = "dataset_id", "version_id", "drawn_from", "run_id", "replay_id", "last_number", "row_count"
    for stored in ReviewDraw.objects.filter(**{name: getattr(draw, name) for name in fields}):
        if stored.column_mapping == draw.column_mapping:
            return stored
    draw.save()
    return draw


def to_address(scope: ReviewScope, draw: ReviewDraw) -> str:
    numbers = draw.last_number, draw.row_count, draw.replay_id or 0, int(draw.created_at.timestamp())
    return _signer(scope, draw.drawn_from).sign("-".join(map(str, numbers)))


def from_address(scope: ReviewScope, drawn_from: str, text: str) -> ReviewDraw | None:
    """It is None if the evaluator, mapping or candidate has changed since the draw."""
    try:
        last_number, row_count, replay_id, seconds = map(
            int, _signer(scope, drawn_from).unsign(text).split("-")
        )
    except signing.BadSignature:
        return None
    return ReviewDraw(
        dataset=scope.config.dataset,
        version=scope.version,
        column_mapping=scope.mapping,
        drawn_from=drawn_from,
        run=scope.run,
        replay_id=replay_id or None,
        last_number=last_number,
        row_count=row_count,
        created_at=datetime.fromtimestamp(seconds, UTC),
    )


def _signer(scope: ReviewScope, drawn_from: str) -> signing.Signer:
    run_id, candidate = scope.run and scope.run.pk, (scope.run or scope.config).candidate
    about = identity_of(scope.config.pk, run_id, scope.version.pk, scope.mapping, candidate, drawn_from)
    return signing.Signer(salt=about.hex, sep=".")


def of_scope(scope: ReviewScope) -> list[ReviewDraw]:
    """The draws made for this evaluator version, mapping and candidate, the oldest first."""
    found = ReviewDraw.objects.filter(dataset=scope.config.dataset_id, version=scope.version).order_by("pk")
    if not scope.is_replay:
        found = found.filter(replay=None)
    elif scope.run:
        found = found.filter(replay=scope.run)
    else:
        found = found.filter(replay__config=scope.config)
    return [
        each
        for each in found.select_related("run", "replay")
        if each.column_mapping in (scope.mapping, {})
        and (scope.run or not each.replay or each.replay.candidate == scope.config.candidate)
    ]
