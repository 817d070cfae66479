"""Django's admin, for operators. Importing each module registers its models."""

from autopop.admin import accounts, pipeline, records, teams
from autopop.admin.base import site

__all__ = ["accounts", "pipeline", "records", "site", "teams"]
