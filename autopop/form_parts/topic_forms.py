"""Forms that rename and merge topics."""

from django import forms
from django.http import QueryDict

from autopop.form_parts.base import SavingForm
from autopop.models import Topic
from autopop.topics import editing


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
