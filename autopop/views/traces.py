from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from autopop.models import Role
from autopop.traffic.otlp.trace_steps import steps_of
from autopop.views.access import TeamRequest, team_view
from autopop.views.sessions import find_session

SHOWN_STEPS = 200
SHOWN_INPUTS = 20


@team_view(Role.VIEWER)
def steps(request: TeamRequest, source: str, session: int, message: int) -> HttpResponse:
    found = find_session(request, source, session)
    trace_id = get_object_or_404(found.messages, pk=message).trace_id
    every_step = steps_of(found.traces.filter(trace_id=trace_id)) if trace_id else []
    context = {
        "session": found,
        "trace_id": trace_id,
        "steps": [(step, step.inputs[-SHOWN_INPUTS:]) for step in every_step[:SHOWN_STEPS]],
        "step_count": len(every_step),
    }
    return render(request, "sources/steps.html", context)
