from django.db.models import BooleanField, ExpressionWrapper, Q
from django.http import Http404, HttpResponse
from django.shortcuts import render

from autopop.alerts import score_drops
from autopop.form_parts.alert_forms import ScoreMonitorForm
from autopop.models import Role
from autopop.tables.teams import AlertTable
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.alerts import SUBJECTS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import form_page, paged_table, posted
from autopop.views.configs import find_config


@team_view(Role.VIEWER)
def index(request: TeamRequest) -> HttpResponse:
    is_open = ExpressionWrapper(Q(resolved_at=None), BooleanField())
    alerts = request.team.alerts.select_related(*SUBJECTS).annotate(is_open=is_open)
    return render(request, "alerts/index.html", paged_table(request, AlertTable, alerts))


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit_monitor(request: TeamRequest, dataset: str, config: str, evaluator: str) -> HttpResponse:
    monitor = score_drops.monitor_named(find_config(request, dataset, config), evaluator)
    if monitor is None:
        raise Http404
    return form_page(
        request,
        ScoreMonitorForm(posted(request), instance=monitor),
        "alerts/monitor_form.html",
        monitor=monitor,
    )
