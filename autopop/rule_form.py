from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict

from autopop import filters, paths, personal_data
from autopop.filter_builder import FilterBuilder
from autopop.forms import NamedForm
from autopop.mapping_editor import ColumnEditor
from autopop.models import Rule, Source
from autopop.models.rules import DEFAULT_QUIET_SECONDS
from autopop.rules import cells
from autopop.rules.manage import save_rule
from autopop.rules.preview import Preview, preview


class PercentField(forms.DecimalField):
    """A share from 0 to 1, typed as a percentage."""

    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=0, max_value=100, **options)

    def prepare_value(self, value: Any) -> Any:
        return f"{(Decimal(str(value)) * 100).normalize():f}" if isinstance(value, float) else value

    def clean(self, value: Any) -> Any:
        return float(super().clean(value) / 100)


class RuleForm(NamedForm[Rule]):
    """The rule, even a new one, must have a source."""

    source = forms.ModelChoiceField(Source.objects.none(), to_field_name="name", empty_label=None)
    sample_rate = PercentField(
        label="Share to keep, in %", help_text="10 keeps a tenth of the matches, and always the same tenth."
    )
    # These take no input, and are where refusals of the filter or the columns as a whole are shown.
    filter = forms.Field(required=False, disabled=True)
    mapping = forms.Field(required=False, disabled=True)

    preview: Preview | None = None
    preview_problem = ""

    class Meta:
        model = Rule
        fields = ["name", "source", "sample_rate", "daily_cap", "quiet_seconds", "skip_duplicates"]
        labels = {
            "daily_cap": "Most rows a day",
            "quiet_seconds": "Quiet period, in seconds",
            "skip_duplicates": "Skip exact duplicates of rows that are already in the dataset",
        }
        widgets = {"daily_cap": forms.NumberInput({"placeholder": "No limit"})}
        help_texts = {
            "daily_cap": "The rest are not lost: they wait for the next day.",
            "quiet_seconds": "A conversation is read once it ends, or has been silent this long.",
        }

    def __init__(self, data: QueryDict | None, rule: Rule, *, is_draft: bool = False) -> None:
        """A draft is sent while it is being edited, to be previewed and not saved."""
        super().__init__(data, rule)
        mode = self.instance.mode = rule.dataset.mode
        sources, choice = rule.dataset.team.sources.order_by("name"), self.fields["source"]
        assert isinstance(choice, forms.ModelChoiceField)
        choice.queryset = sources
        del self.fields["name"].widget.attrs["autofocus"]  # htmx would go back to it after each redraw
        self.initial["source"] = rule.source.name
        if rule.quiet_seconds is None:
            self.initial["quiet_seconds"] = DEFAULT_QUIET_SECONDS[mode]

        self.columns = ColumnEditor(
            data, rule.mapping, default=cells.DEFAULT_MAPPING[mode], fields=cells.FIELDS[mode]
        )
        conditions = filters.parse(rule.filter)
        if data is None:
            self.builder = FilterBuilder(source=rule.source, mode=mode, conditions=conditions)
        else:
            source = next((each for each in sources if each.name == data.get("source")), rule.source)
            self.builder = FilterBuilder.from_data(data, source=source, mode=mode)
        if self.builder.conditions != conditions:
            self.instance.filter = self.builder.query
        self.instance.mapping = self.columns.mapping
        self.is_draft = is_draft or self.builder.has_acted or self.columns.has_acted
        self.fields["name"].required = not self.is_draft

    def submit(self) -> Any:
        return None if self.is_draft else super().submit()

    def store(self) -> Rule:
        if not self.builder.is_valid:
            raise ValidationError("Nothing was saved. Finish or remove the marked conditions.")
        if not self.columns.is_valid:
            raise ValidationError("Nothing was saved. Correct or remove the marked columns.")
        if isinstance(self.edited, Rule):  # it may have been paused since this request read it
            self.instance.is_enabled = self.edited.is_enabled
        return save_rule(self.instance)

    def load_preview(self) -> None:
        self.is_valid()  # puts the sound options on the instance
        if not self.builder.is_valid:
            self.preview_problem = "Finish or remove each condition to see what matches."
            return
        try:
            self.preview = preview(self.instance)
        except ValidationError as error:
            self.preview_problem = " ".join(error.messages)
            return
        for line in self.columns.lines:
            line.try_on(self.preview.documents)

    @property
    def suggested_paths(self) -> list[str]:
        found = paths.suggest(self.preview.documents) if self.preview else []
        return list(dict.fromkeys([*cells.FIELDS[self.instance.mode], *found]))

    @property
    def masks(self) -> list[str]:
        return [label for kind, label in personal_data.KINDS.items() if kind in self.instance.dataset.masks]
