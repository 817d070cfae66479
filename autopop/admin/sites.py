from typing import Any

from django.contrib import admin
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse


class Site(admin.AdminSite):
    """Apart from Django's default site, where libraries offer edits such as deleting the sweep's schedule."""

    site_header = site_title = "autopop admin"
    index_title = "All teams"

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if not request.user.is_authenticated:
            return redirect_to_login(request.GET.get("next") or reverse("admin:index"))
        if not self.has_permission(request):
            raise PermissionDenied("Only this installation's operators can use the admin.")
        return redirect("admin:index")


site = Site()
