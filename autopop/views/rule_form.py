from django.http import HttpResponse

from autopop.forms import RuleForm
from autopop.models import Role, Rule
from autopop.teams.flags import AUTO_POPULATE
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import form_page, posted
from autopop.views.datasets import find_dataset
from autopop.views.rules import find_rule


@team_view(Role.EDITOR, flag=AUTO_POPULATE)
def edit(request: TeamRequest, dataset: str, rule: str | None = None) -> HttpResponse:
    found = find_rule(request, dataset, rule) if rule else Rule(dataset=find_dataset(request, dataset))
    form = RuleForm(posted(request), found)
    return form_page(request, form, "rules/form.html", dataset=found.dataset, rule=found)
