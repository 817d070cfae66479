from django.contrib import admin

from autopop.admin.base import ReadOnlyAdmin
from autopop.admin.sites import site
from autopop.models import FirstAdmin, Invitation

site.register(FirstAdmin, ReadOnlyAdmin)


@admin.register(Invitation, site=site)
class InvitationAdmin(ReadOnlyAdmin):
    hidden_fields = ("digest",)
    list_display = ["id", "team", "email", "role", "invited_by", "expires_at"]
