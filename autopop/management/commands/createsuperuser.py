from typing import Any

from django.contrib.auth.management.commands import createsuperuser
from django.contrib.auth.models import User

from autopop.teams import account_changes, usernames


class Command(createsuperuser.Command):
    """Django's command, with our rule for usernames and an audit entry."""

    def handle(self, *args: Any, **options: Any) -> None:
        super().handle(*args, **options)
        account_changes.created(User.objects.get(username=User.normalize_username(self.username)))

    def _validate_username(self, username: str, *args: Any) -> Any:
        # This private method is the only one that sees both a typed name and one given as an option.
        self.username = username
        if usernames.is_taken(username):
            return usernames.TAKEN
        return super()._validate_username(username, *args)  # type: ignore[misc]
