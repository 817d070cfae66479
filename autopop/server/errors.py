from django.core.management import CommandError


class LaunchError(CommandError):
    """autopop cannot start. The message names the cause and the cure, and is shown without a traceback."""
