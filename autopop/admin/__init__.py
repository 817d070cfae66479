"""Django's admin, for operators. Importing each module registers its models."""

from autopop.admin import accounts, pipeline, providers, records, teams
from autopop.admin.sites import site

__all__ = ["accounts", "pipeline", "providers", "records", "site", "teams"]
