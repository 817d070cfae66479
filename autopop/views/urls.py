"""The pages' addresses. No name can start with "+", so "+new" never hides one."""

from django.contrib.auth.views import LogoutView
from django.urls import URLPattern, URLResolver, include, path
from django.views.generic import RedirectView

from autopop.views import (
    accounts,
    alerts,
    backfills,
    configs,
    datasets,
    evaluators,
    explanations,
    filter_builder,
    picks,
    row_edits,
    rows,
    rule_form,
    rules,
    runs,
    sessions,
    sources,
    teams,
)

of_source = [
    path("", sessions.index, name="source"),
    path("edit", sources.edit, name="edit_source"),
    path("delete", sources.delete, name="delete_source"),
    path("filter", filter_builder.redraw, name="filter_builder"),
    path("sessions/<int:session>/", sessions.detail, name="session"),
    path("sessions/<int:session>/rules", explanations.of_session, name="session_rules"),
    path("sessions/<int:session>/rules/<slug:dataset>/<slug:rule>", explanations.add, name="add_by_rule"),
    path("rules/+new", picks.dataset_for_rule, name="new_dataset_for_rule"),
    path("picks/+new", picks.start, name="new_pick"),
    path("picks/cancel", picks.cancel, name="cancel_pick"),
]

of_dataset = [
    path("", rows.index, name="dataset"),
    path("edit", datasets.edit, name="edit_dataset"),
    path("delete", datasets.delete, name="delete_dataset"),
    path("rows/+new", row_edits.add, name="new_row"),
    path("rows/+paste", row_edits.paste, name="new_rows"),
    path("rows/edit", row_edits.edit_many, name="edit_rows"),
    path("rows/delete", row_edits.delete_many, name="delete_rows"),
    path("rows/<int:row>/", rows.detail, name="row"),
    path("rows/<int:row>/edit", row_edits.edit, name="edit_row"),
    path("rows/<int:row>/delete", row_edits.delete, name="delete_row"),
    path("rows/<int:row>/versions/<int:version>/", rows.detail, name="row_version"),
    path("rules/", rules.index, name="rules"),
    path("rules/+new", rule_form.edit, name="new_rule"),
    path("rules/<slug:rule>/", rules.detail, name="rule"),
    path("rules/<slug:rule>/edit", rule_form.edit, name="edit_rule"),
    path("rules/<slug:rule>/delete", rules.delete, name="delete_rule"),
    path("rules/<slug:rule>/run", rules.run_now, name="run_rule"),
    path("rules/<slug:rule>/pause", rules.pause, name="pause_rule"),
    path("rules/<slug:rule>/resume", rules.resume, name="resume_rule"),
    path("rules/<slug:rule>/backfills/", backfills.index, name="rule_backfills"),
    path("rules/<slug:rule>/backfills/+new", backfills.create, name="new_rule_backfill"),
    path("rules/<slug:rule>/backfills/+count", backfills.count, name="count_rule_backfill"),
    path("rules/<slug:rule>/backfills/<int:backfill>/cancel", backfills.cancel, name="cancel_rule_backfill"),
    path("configs/", configs.index, name="configs"),
    path("configs/+new", configs.edit, name="new_config"),
    path("configs/<slug:config>/", configs.detail, name="config"),
    path("configs/<slug:config>/edit", configs.edit, name="edit_config"),
    path("configs/<slug:config>/delete", configs.delete, name="delete_config"),
    path("configs/<slug:config>/run", configs.start_run, name="start_run"),
    path("runs/", runs.of_dataset, name="dataset_runs"),
]

of_team: list[URLPattern | URLResolver] = [
    path("", teams.detail, name="team"),
    path("sources/", sources.index, name="sources"),
    path("sources/+new", sources.edit, name="new_source"),
    path("sources/<slug:source>/", include(of_source)),
    path("datasets/", datasets.index, name="datasets"),
    path("datasets/+new", datasets.edit, name="new_dataset"),
    path("datasets/<slug:dataset>/", include(of_dataset)),
    path("evaluators/", evaluators.index, name="evaluators"),
    path("evaluators/+new", evaluators.choose_kind, name="evaluator_kinds"),
    path("evaluators/+new/<slug:kind>", evaluators.create, name="new_evaluator"),
    path("evaluators/<slug:evaluator>/", evaluators.detail, name="evaluator"),
    path("evaluators/<slug:evaluator>/edit", evaluators.edit, name="edit_evaluator"),
    path("evaluators/<slug:evaluator>/delete", evaluators.delete, name="delete_evaluator"),
    path("runs/", runs.index, name="runs"),
    path("runs/<int:run>/", runs.detail, name="run"),
    path("runs/<int:run>/cancel", runs.cancel, name="cancel_run"),
    path("alerts/", alerts.index, name="alerts"),
    path("settings/", teams.keys, name="keys"),
    path("settings/keys/<int:key>/delete", teams.delete_key, name="delete_key"),
    path("settings/delete", teams.delete, name="delete_team"),
]

urlpatterns = [
    path("", teams.home, name="home"),
    path("sign-in", accounts.SignIn.as_view(), name="sign_in"),
    path("sign-out", LogoutView.as_view(), name="sign_out"),
    path("first-admin/<str:token>", accounts.first_admin, name="first_admin"),
    path("favicon.ico", RedirectView.as_view(url="/static/favicon.svg")),
    path("t/+new", teams.create, name="new_team"),
    path("t/<slug:team>/", include(of_team)),
]
