"""The error that stops a command before it starts."""

from django.core.management import CommandError


class LaunchError(CommandError):
    """autopop cannot start. The message says why and what to do, and is shown without a traceback."""
