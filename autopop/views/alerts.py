from django.db.models import BooleanField, ExpressionWrapper, Q
from django.http import Http404, HttpResponse
from django.shortcuts import render

from autopop.alerts import score_drops
from autopop.form_parts.alert_forms import ScoreMonitorForm
from autopop.models import Role
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.alerts import SUBJECTS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import form_page, page_of, posted
from autopop.views.configs import find_config


@team_view(Role.VIEWER)
def index(request: TeamRequest) -> HttpResponse:
    is_open = ExpressionWrapper(Q(resolved_at=None), BooleanField())
    alerts = request.team.alerts.select_related(*SUBJECTS).annotate(is_open=is_open)
    return render(request, "alerts/index.html", {"page": page_of(request, alerts, "-is_open", "-id")})


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit_watch(request: TeamRequest, dataset: str, config: str, evaluator: str) -> HttpResponse:
    watch = score_drops.monitor_named(find_config(request, dataset, config), evaluator)
    if watch is None:
        raise Http404
    return form_page(
        request, ScoreMonitorForm(posted(request), instance=watch), "alerts/watch_form.html", watch=watch
    )
