"""Exceptions that frameworks raise to pause or redirect a run. Tracers wrongly record them as errors."""

import re

from autopop.traffic.otlp.spans import RawSpan
from autopop.traffic.parts import label

_NAMES = "|".join(
    (
        "GraphInterrupt", "NodeInterrupt", "GraphBubbleUp", "ParentCommand", "Interrupt",  # LangGraph
        "ApprovalRequired", "CallDeferred",  # Pydantic AI
        "InterruptException",  # Strands
        "WaitingForEvent", "WorkflowDone",  # LlamaIndex
        "HumanFeedbackPending",  # CrewAI
        "StopResponse",  # LiveKit
        "GeneratorExit",  # Python, when the reader of a stream stops early
    )
)  # fmt: skip
_CLASS = re.compile(rf"(\w+\.)*({_NAMES})")
# The exception's name begins the text. Without a name, the text is the exception's argument.
_TEXT = re.compile(rf"[(\[]*(\w+\.)*(({_NAMES})([(:]|$)|Command\((graph|update|goto)=)")
# In JavaScript the text is the interrupts as JSON, and then a stack trace that begins with the name.
_JAVASCRIPT_TEXT = re.compile(rf"\[.*?\]\s+({_NAMES}):", re.DOTALL)


def is_control_flow(span: RawSpan, error: str) -> bool:
    """Whether the span's error is such an exception."""
    types = [event.attributes.get("exception.type") for event in span.events if event.name == "exception"]
    name = label(types[-1] if types else span.attributes.get("error.type"))
    return bool(_CLASS.fullmatch(name) or _TEXT.match(error) or _JAVASCRIPT_TEXT.match(error))
