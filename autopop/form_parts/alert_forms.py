"""Forms for an alert channel and for the monitor of an evaluator's scores."""

from copy import copy

from django import forms
from django.contrib.postgres.forms import SimpleArrayField
from django.http import QueryDict

from autopop.alerts import channels, score_drops
from autopop.form_parts.base import EditForm
from autopop.form_parts.fields import NameField
from autopop.models import AlertKind, Channel, ChannelType, ScoreMonitor


class ChannelForm(EditForm, forms.Form):
    name = NameField()
    url = forms.CharField(
        label="Address",
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="It is stored encrypted, and only its host is shown again.",
    )
    recipients = SimpleArrayField(forms.EmailField(), help_text="E-mail addresses, separated by commas.")
    kinds = forms.MultipleChoiceField(choices=AlertKind, required=False, widget=forms.CheckboxSelectMultiple)

    def __init__(self, data: QueryDict | None, channel: Channel) -> None:
        super().__init__(
            data, initial={name: getattr(channel, name) for name in ("name", "recipients", "kinds")}
        )
        self.instance = copy(channel)
        self.secret: str | None = None
        if channel.pk:
            self.start_from(channel)
            self.fields["url"].required = False
            self.fields["url"].help_text = f"Leave it empty to keep the one at {channel.host}."
        del self.fields["url" if channel.type == ChannelType.EMAIL else "recipients"]

    def store(self) -> Channel:
        url = self.cleaned_data.pop("url", None)
        for name, value in self.cleaned_data.items():
            setattr(self.instance, name, value)
        self.secret = channels.save_channel(self.instance, url=url or None)
        return self.instance


class ScoreMonitorForm(EditForm, forms.ModelForm[ScoreMonitor]):
    class Meta:
        model = ScoreMonitor
        fields = score_drops.SETTINGS
        widgets = {"mode": forms.RadioSelect}
        labels = {"mode": "Raise an alert for", "min_rows": "Minimum sample"}
        help_texts = {
            "threshold": "A pass rate such as 0.8, or a mean score if nothing passes or fails.",
            "min_rows": "The fewest rows to judge by. A fixed threshold applies to this many of the newest.",
        }

    def __init__(self, data: QueryDict | None, instance: ScoreMonitor) -> None:
        super().__init__(data, instance=instance)
        self.start_from(instance)

    def store(self) -> ScoreMonitor:
        return score_drops.save_monitor(self.instance)
