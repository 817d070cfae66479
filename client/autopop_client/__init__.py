"""The Python client for autopop."""

from autopop_client.client import Client, Row
from autopop_client.errors import ApiError, AutopopError, Stalled, Unreachable
from autopop_client.runs import Gate, Run
from autopop_client.tasks import Answer

__all__ = ["Answer", "ApiError", "AutopopError", "Client", "Gate", "Row", "Run", "Stalled", "Unreachable"]
