from importlib import import_module

from django.apps import AppConfig


class AutopopConfig(AppConfig):
    name = "autopop"

    def ready(self) -> None:
        import_module("autopop.receivers")
        import_module("autopop.teams.usernames").replace_djangos_validator()
