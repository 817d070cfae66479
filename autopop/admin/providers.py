"""Providers, whose keys can be typed here but never read."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from autopop.admin.base import AdminForm, EditableAdmin
from autopop.admin.pipeline import ObjectField
from autopop.admin.sites import site
from autopop.evaluation.providers import delete_provider, save_provider
from autopop.models import Provider


class ProviderForm(AdminForm):
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Leave it empty to keep the stored key.",
    )
    prices = ObjectField(help_text='Of a million tokens, such as {"small": {"input": 0.2, "output": 0.8}}.')

    def store(self) -> None:
        save_provider(self.instance, api_key=self.cleaned_data["api_key"] or None)


@admin.register(Provider, site=site)
class ProviderAdmin(EditableAdmin):
    form = ProviderForm
    fields = ["team", "name", "kind", "base_url", "api_key", "prices"]
    fixed_fields = ("team",)
    hidden_fields = ("encrypted_key",)
    autocomplete_fields = ["team"]
    list_display = ["name", "team", "kind", "base_url"]
    deletion_note = "its key and prices go with it."

    def delete_model(self, request: HttpRequest, obj: Provider) -> None:
        delete_provider(obj)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().delete_view(request, *args, **kwargs)
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
            return redirect(request.path)
