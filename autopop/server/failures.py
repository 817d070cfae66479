"""Keeps a failed task's words out of django-q2, which would log them and store them."""

import logging
import pydoc
from typing import Any

from django_q.exceptions import TimeoutException

logger = logging.getLogger(__name__)


class TaskFailed(Exception):
    pass


def call(path: str, *ids: int) -> None:
    task: Any = pydoc.locate(path)
    try:
        task(*ids)
    except (Exception, TimeoutException) as error:
        name = f"{path}({', '.join(map(str, ids))})"
        logger.exception("The task %s failed", name)
        # A timeout must stay one, so that its worker is replaced.
        kind = TimeoutException if isinstance(error, TimeoutException) else TaskFailed
        raise kind(f"{name} raised {type(error).__name__}") from None
