"""Endpoints through which a client answers an experiment's rows."""

from typing import Annotated, Any

from pydantic import Field

from autopop.api.base import Body, Listing, Out, PageQuery, Request, Router
from autopop.api.runs import find_run
from autopop.runs.experiments import answers, tasks
from autopop.teams import flags

router = Router("Experiments", flag=flags.EVALUATIONS)

MAX_ANSWERS = 10_000
_MAX_INTEGER = 2**63 - 1


class Answer(Body):
    row_id: int = Field(ge=0, le=_MAX_INTEGER)
    trial: int | None = Field(None, ge=1, description="The task's. It can be left out if there is one trial.")
    output: Any = Field(None, description="Text. Any other value is scored as its JSON.")
    tool_calls: Any = Field(None, examples=[[{"name": "refund", "arguments": {"order": 7}}]])
    context: Any = Field(None, description="What the task retrieved, or its tools' results.")
    error: str | None = Field(None, description="Why there is no answer. It is the row's error.")
    latency_ms: float | None = Field(None, ge=0)
    tokens: int | None = Field(None, ge=0, le=_MAX_INTEGER)


class Answers(Body):
    answers: list[Answer] = Field(max_length=MAX_ANSWERS)


class ReceiptOut(Out):
    stored: int
    repeated: Annotated[int, Field(description="Answers to tasks that had one already. They change nothing.")]
    remaining: Annotated[int, Field(description="Tasks that are still unanswered.")]


@router.get("/runs/{int:run}/tasks", response=Listing[tasks.Task])
def list_tasks(request: Request, run: int, pagination: PageQuery) -> Listing[tasks.Task]:
    """What is not yet answered. The cells leave out the recorded answer and the evaluators' references."""
    page = tasks.page(find_run(request, run), cursor=pagination.cursor, limit=pagination.limit)
    return Listing(page.items, page.next)


@router.post("/runs/{int:run}/answers", response=ReceiptOut)
def add_answers(request: Request, run: int, body: Answers) -> ReceiptOut:
    """Answers may come in any order, and twice. One with no output and no tool calls is its row's error."""
    return ReceiptOut.of(answers.add(find_run(request, run), [vars(each) for each in body.answers]))
