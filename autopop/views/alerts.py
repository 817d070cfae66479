from django.db.models import BooleanField, ExpressionWrapper, Q
from django.http import HttpResponse
from django.shortcuts import render

from autopop.models import Role
from autopop.templatetags.alerts import SUBJECTS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import page_of


@team_view(Role.VIEWER)
def index(request: TeamRequest) -> HttpResponse:
    is_open = ExpressionWrapper(Q(resolved_at=None), BooleanField())
    alerts = request.team.alerts.select_related(*SUBJECTS).annotate(is_open=is_open)
    return render(request, "alerts/index.html", {"page": page_of(request, alerts, "-is_open", "-id")})
