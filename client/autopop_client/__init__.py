"""The Python client for autopop."""

from autopop_client.client import Client
from autopop_client.errors import ApiError, AutopopError, Unreachable

__all__ = ["ApiError", "AutopopError", "Client", "Unreachable"]
