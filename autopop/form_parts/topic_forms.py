"""Forms that rename and merge topics, and choose the provider that names them."""

from typing import cast

from django import forms
from django.db import transaction
from django.http import QueryDict

from autopop.form_parts.base import SavingForm
from autopop.models import Source, Topic
from autopop.teams import edits
from autopop.topics import editing
from autopop.traffic.sources import save_source


class RenameTopicForm(SavingForm, forms.Form):
    name = forms.CharField(
        max_length=editing.MAX_NAME,
        help_text="Regrouping keeps this name. Filters and rules go by the topic's id, so they keep working.",
        widget=forms.TextInput({"autofocus": True, "autocomplete": "off"}),
    )

    def __init__(self, data: QueryDict | None, topic: Topic) -> None:
        super().__init__(data, initial={"name": topic.name})
        self.topic = topic

    def store(self) -> Topic:
        return editing.rename(self.topic, self.cleaned_data["name"])


class NamingForm(SavingForm, forms.Form):
    naming_provider = forms.ChoiceField(
        label="Provider",
        required=False,
        help_text="It is sent the opening turns of a few typical conversations of each topic, without e-mail "
        "addresses, keys and long numbers, but with any names of people. "
        "The calls count against the team's daily budget.",
    )
    naming_model = forms.CharField(
        label="Model",
        required=False,
        max_length=200,
        help_text="Its name at the provider. A small one will do.",
    )

    def __init__(self, data: QueryDict | None, source: Source) -> None:
        super().__init__(data, initial={name: getattr(source, name) for name in self.base_fields})
        self.source = source
        usable = source.team.providers.filter(kind__in=Source.NAMING_PROVIDER_KINDS).order_by("name")
        field = cast(forms.ChoiceField, self.fields["naming_provider"])
        field.choices = [("", "None: use distinctive words"), *usable.values_list("name", "name")]

    @transaction.atomic
    def store(self) -> Source:
        source = edits.locked(self.source)
        source.naming_provider = self.cleaned_data["naming_provider"]
        source.naming_model = self.cleaned_data["naming_model"]
        return save_source(source)


class MergeTopicForm(SavingForm, forms.Form):
    def __init__(self, data: QueryDict | None, topic: Topic) -> None:
        super().__init__(data)
        self.topic = topic
        peers = editing.peers_of(topic).select_related("parent").order_by("parent__name", "name")
        # Its siblings are the likeliest choices, so they come first.
        ranked = sorted(peers, key=lambda each: each.parent_id != topic.parent_id)
        choices = [(each.pk, f"{each.parent} › {each}" if each.parent else each.name) for each in ranked]
        self.fields["into"] = forms.TypedChoiceField(
            label="Merge into",
            choices=[("", "Choose a topic"), *choices],
            coerce=int,
            help_text="That topic keeps its name. Filters and rules that name either will match both. "
            "A merge cannot be undone.",
        )

    def store(self) -> Topic:
        return editing.merge(self.topic, into=self.cleaned_data["into"])
