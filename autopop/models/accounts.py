"""Invitations, and the record that the first admin was made."""

from typing import Any

from django.conf import settings
from django.db import models
from django.db.models.functions import Now
from django.db.models.signals import post_save
from django.dispatch import receiver

from autopop.models.base import RecordModel
from autopop.models.teams import Role, Team


class Invitation(models.Model):
    """A link that lets one person into a team. It is deleted once it is used or revoked."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="invitations")
    email = models.EmailField(
        blank=True, help_text="Whom it is meant for. The link works for anyone who has it."
    )
    role = models.CharField(max_length=10, choices=Role, default=Role.EDITOR)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    invited_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.email or f"link {self.pk}"


class FirstAdmin(RecordModel):
    """Says that the installation has had a superuser, so that the first-admin link stays dead."""

    created_at = models.DateTimeField(db_default=Now(), editable=False)


@receiver(post_save, sender=settings.AUTH_USER_MODEL)
def _remember_first_admin(instance: Any, **_: Any) -> None:
    if instance.is_superuser:
        FirstAdmin.objects.bulk_create([FirstAdmin(pk=1)], ignore_conflicts=True)
