"""Forms for choosing a round of reviews, reviewing one row, and importing a column of labels."""

from dataclasses import replace
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import QueryDict

from autopop.datasets.records import EXPECTED
from autopop.datasets.rows import EditConflict
from autopop.errors import OverLimit
from autopop.form_parts.base import SavingForm
from autopop.form_parts.fields import CODE, normalize_newlines
from autopop.models import LabelImport, Review, ReviewDraw, ReviewOrigin, Row, RowVersion, VerdictType
from autopop.reviews import draws, labels, queues, store
from autopop.reviews.matching import InputSource, match_rows
from autopop.reviews.scales import LABEL, PASSED, SCORE, Opinion
from autopop.reviews.scopes import ReviewScope
from autopop.reviews.store import ReviewTarget
from autopop.text import jsontext

SIZES = (10, 20, 50, 100)
_ID: dict[str, Any] = {"min_value": 1, "max_value": 2**63 - 1}
_CURSOR: dict[str, Any] = {"min_value": -(2**63), "max_value": 2**63 - 1, "required": False}


class RoundForm(forms.Form):
    """The query string of the review page. A round is a few rows from a queue, reviewed in turn."""

    queue = forms.ChoiceField(choices=list(queues.QUEUES.items()), required=False)
    run = forms.IntegerField(required=False, **_ID)
    size = forms.IntegerField(min_value=1, max_value=max(SIZES), required=False)
    again = forms.BooleanField(required=False)
    after = forms.IntegerField(**_CURSOR)
    # These are added once the round's rows are picked: their ids, the position, and the next round's cursor.
    rows = forms.RegexField(rf"\A[0-9]{{1,18}}(-[0-9]{{1,18}}){{0,{max(SIZES)}}}\Z", required=False)
    at = forms.IntegerField(min_value=1, required=False)
    then = forms.IntegerField(**_CURSOR)
    draw = forms.CharField(required=False)  # of a random queue; later rounds continue it


def own_review(
    scope: ReviewScope, row: Row, version_id: int, username: str, *, replay_id: int | None = None
) -> Review | None:
    """The user's review of the row. In a replay it is of the given run's answer, or else of the newest."""
    if replay_id:
        scope = replace(scope, run=scope.config.runs.get(pk=replay_id))
    (case,) = match_rows(scope, {row.pk: version_id})
    own = [each.id for each in case.reviews if each.by == (ReviewOrigin.PAGE, username)]
    return Review.objects.filter(pk__in=own).first()


def expected_in(cells: dict[str, Any]) -> str:
    expected = cells.get(EXPECTED)
    return "" if expected is None else normalize_newlines(jsontext.as_text(expected))


class ReviewForm(SavingForm, forms.Form):
    """It carries the row version that was shown, so that a verdict is never put on a later one."""

    version = forms.IntegerField(widget=forms.HiddenInput, **_ID)
    base = forms.IntegerField(widget=forms.HiddenInput, **_ID)
    replay = forms.IntegerField(widget=forms.HiddenInput, required=False, **_ID)
    pick = forms.RegexField(r"(?s)\A(passed:(true|false)|score:[0-9]|label:.+)\Z", required=False)
    withdraw = forms.BooleanField(required=False)
    score = forms.FloatField(
        required=False, widget=forms.TextInput({"inputmode": "decimal", "autocomplete": "off"})
    )
    label = forms.CharField(required=False, widget=forms.TextInput({"autocomplete": "off"}))
    note = forms.CharField(
        required=False, max_length=store.MAX_NOTE_LENGTH, widget=forms.Textarea({"rows": 2})
    )
    expected = forms.CharField(required=False, strip=False, widget=forms.Textarea({"rows": 3}))

    def __init__(
        self,
        data: QueryDict | None,
        scope: ReviewScope,
        row: Row,
        username: str,
        draw: ReviewDraw | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data, **options)
        self.scope, self.row, self.username, self.draw = scope, row, username, draw
        self.fields["expected"].help_text = "The answer that should have been given. It goes into the row."
        if scope.scale.is_bounded:
            self.fields["score"].label = f"Score, from {scope.scale.low:g} to {scope.scale.high:g}"

    def store(self) -> InputSource:
        given = self.cleaned_data
        versions = self.row.versions.in_bulk([given["version"], given["base"]])
        replays = self.scope.config.runs.filter(pk=given["replay"])
        if {given["version"], given["base"]} - versions.keys() or (given["replay"] and not replays.exists()):
            raise ValidationError("This form is of another row. Open the page again.")
        shown = seen = InputSource(given["version"], given["replay"], self.scope.mapping)
        own = self._own_review(shown)
        before = (Opinion(own.passed, own.score, own.label), own.note) if own else (Opinion(), "")
        opinion, note = Opinion(), ""
        if not given["withdraw"]:
            opinion, note = self._opinion(before[0]), normalize_newlines(given["note"])
        # An unchanged verdict is not checked again, because the scale may have changed since it was given.
        if (opinion.is_given and opinion != before[0]) or (note and not opinion.is_given):
            opinion = self.scope.scale.checked(opinion)
        with transaction.atomic():
            base, expected = versions[given["base"]], normalize_newlines(given["expected"])
            if "expected" in self.data and expected != expected_in(base.cells):
                seen = self._write_expected(expected, base, seen)
            if opinion.is_given and ((opinion, note) != before or seen != shown):
                by = ReviewOrigin.PAGE.value, self.username
                draw_id = draws.save(self.draw).pk if self.draw else None
                entry = store.NewReview(
                    self.row.pk, self.scope.evaluator.pk, seen, *by, opinion, note, draw_id
                )
                store.save_reviews(self.row.dataset_id, [entry])
            # The user's reviews of earlier versions with the same inputs go too, or one would count instead.
            while own and given["withdraw"]:
                store.delete_reviews(self.row.dataset_id, Review.objects.filter(pk=own.pk))
                own = self._own_review(shown)
        return seen

    def _own_review(self, seen: InputSource) -> Review | None:
        return own_review(self.scope, self.row, seen.version_id, self.username, replay_id=seen.replay_id)

    def _opinion(self, before: Opinion) -> Opinion:
        """The user's last verdict, changed by what was typed and then by the button that was pressed."""
        typed = {name: self.cleaned_data[name] for name in (SCORE, LABEL) if name in self.data}
        typed = {name: value for name, value in typed.items() if value != getattr(before, name)}
        aspect, _, value = self.cleaned_data["pick"].partition(":")
        if aspect:
            typed[aspect] = (
                value == "true" if aspect == PASSED else float(value) if aspect == SCORE else value
            )
        return self.scope.scale.amended(before, typed)

    def _write_expected(self, text: str, base: RowVersion, seen: InputSource) -> InputSource:
        try:
            return store.write_expected(self.row, text=text, base=base, seen=seen)
        except EditConflict as conflict:
            self.data = self.data.copy()  # type: ignore[attr-defined]
            self.data["base"] = conflict.version.pk
            theirs = expected_in(conflict.version.cells)[:300]
            problem = f"Someone has just written “{theirs}” here. Save again to replace it."
        except OverLimit as error:
            problem = str(error)
        except Row.DoesNotExist:
            problem = "This row is no longer in the dataset."
        raise ValidationError({"expected": problem})


class LabelImportForm(SavingForm, forms.Form):
    path = forms.CharField(
        label="Column or path",
        help_text="Such as is_correct or grading.verdict.",
        widget=forms.TextInput({**CODE, "list": "paths", "autocomplete": "off"}),
    )
    reads_as = forms.ChoiceField(
        label="It holds",
        choices=VerdictType.choices,
        widget=forms.RadioSelect,
        help_text="Pass or fail is true, yes, pass or 1, and false, no, fail or 0, in any case.",
    )
    is_random_sample = forms.BooleanField(
        label="Every row has a label, or those that do were drawn at random",
        help_text="The labels then correct the evaluator's pass rate.",
        required=False,
    )

    def __init__(self, data: QueryDict | None, subject: ReviewTarget) -> None:
        super().__init__(data, initial={"reads_as": subject.scale.aspects[0]})
        self.subject = subject

    def store(self) -> LabelImport:
        return labels.start(self.subject, **self.cleaned_data)
