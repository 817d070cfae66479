from uuid import uuid4

import pytest
from django.apps import apps
from django.contrib.auth.models import Permission, User
from django.contrib.contenttypes.models import ContentType
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from autopop import models
from autopop.admin import site
from autopop.admin.base import BaseAdmin
from autopop.alerts import incidents
from autopop.datasets import snapshots
from autopop.datasets.imports import processing
from autopop.db import clock, counters
from autopop.models import Dataset, EvaluationConfig, Evaluator, Flag, Rule, Source, Team
from autopop.rules import backfills
from autopop.runs import queueing
from autopop.server import heartbeats
from autopop.teams import flags
from autopop.teams.keys import create_key
from autopop.traffic import tombstones
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.ingest_spans import ingest
from autopop.traffic.otlp.spans import ParsedSpan
from tests.helpers.sent_form import SentForm
from tests.helpers.uploading import started

MODELS = list(apps.get_app_config("autopop").get_models())
EDITABLE = {Team, models.ApiKey, Flag, Source, Dataset, Rule, Evaluator, EvaluationConfig}
EDITABLE |= {models.Provider}
CHAT = [
    {"role": "user", "content": "<b>Late</b> again"},
    {"role": "assistant", "content": "Sorry about that."},
]


def url(thing, page="change"):
    args = [] if isinstance(thing, type) else [thing.pk]
    return reverse(f"admin:{thing._meta.app_label}_{thing._meta.model_name}_{page}", args=args)


def errors(response):
    assert response.status_code == 200
    return {field: " ".join(each) for field, each in response.context["adminform"].form.errors.items()}


@pytest.fixture
def fill(team, make_rule, make_config, make_evaluator, send, drain):
    """Adds at least one record of every model, and returns the rule."""

    def fill(name="first"):
        team.memberships.create(user=User.objects.create_user(name))
        create_key(team=team, name=name)
        rule = make_rule(name=name, quiet_seconds=600)
        config = make_config(rule.dataset, make_evaluator(name))
        send(f"{name}-ended", CHAT, ended=True)
        send(f"{name}-waiting", CHAT)
        drain()
        backfills.start(rule)
        processing.step(import_id=started(rule.dataset, "input\nHello\n").pk)
        span = ParsedSpan("01", 1, 2, inputs=[ParsedMessage("system", name * 100)], conventions=["GenAI"])
        spans = {name.encode().hex().zfill(32): [span]}
        ingest(team=rule.source.team, source_name=rule.source.name, spans=spans)
        rule.former_filters.create(source=rule.source, sample_rate=1, last_message_id=0)
        rule.skipped_items.create(
            dataset=rule.dataset, session=rule.source.sessions.last(), revision=1, reason=name
        )
        team.channels.create(name=name, type="slack")
        config.monitors.create(evaluator=config.evaluators.get().evaluator)
        models.TrafficBaseline.objects.get_or_create(source=rule.source)
        rule.source.topic_set.create(name=name)
        first = rule.dataset.rows.first()
        rule.dataset.vectors.create(row=first, method=first.identity, words=1, shape=1, passages=0)
        rule.source.vectors.create(session=rule.source.sessions.last(), digest=1)
        models.TopicJob.objects.get_or_create(source=rule.source)
        models.Backlog.objects.get_or_create(team=team)
        incidents.open_alert(team_id=team.pk, kind="rule_disabled", subject=name, message=name, rule=rule)
        row, about = rule.dataset.rows.first(), {"evaluator": team.evaluators.last(), "column_mapping": {}}
        rule.dataset.imports.get().conflicting_lines.create(
            number=2, row=row, is_deleted=True, size=0, data=b""
        )
        rule.dataset.history_turns.create(messages=CHAT, total_size=1, session_pk=1, next_message_pk=1)
        rule.dataset.label_imports.create(slot=uuid4(), finished_at=clock.now(), **about)
        rule.dataset.reviews.create(
            row=row, row_version=row.version, slot=uuid4(), created_at=clock.now(), **about
        )
        rows = rule.dataset.current_rows().values_list("pk", "version")
        queueing.queue_run(config=config, type="full", trigger="manual", rows=rows)
        run, version = config.runs.last(), config.evaluators.get().evaluator.version
        draft = config.drafts.create(version=version, column_mapping={}, example_ids=[], duplicates=0)
        draft.rows.create(row=row)
        draft.new_examples.create(dataset=rule.dataset, row=row, row_ids=[row.pk], inputs={})
        rule.dataset.draws.create(
            version=version, column_mapping={}, last_number=1, row_count=1, created_at=run.created_at
        )
        provider = team.providers.create(name=name, kind="http")
        provider.outages.create(version=version, reason=name, retry_at=run.created_at)
        spent = {"input_tokens": 1, "output_tokens": 1, "duration_ms": 1, "attempts": 1}
        version.calls.create(run=run, row_id=1, digest=uuid4(), created_at=run.created_at, **spent)
        snapshots.create(rule.dataset, name)
        rule.dataset.baselines.create(name=name, run=run, updated_at=run.created_at)
        run.replays.create(row_id=1, row_version_id=1)
        labelled = {"evaluator": version.evaluator, "label": name, "count": 1}
        run.label_counts.create(**labelled)
        config.label_counts.create(settings_digest=uuid4(), **labelled)
        config.hourly_label_counts.create(hour=run.created_at, **labelled)
        team.reservations.create(config=config, until=run.created_at)
        team.invitations.create(digest=name, expires_at=clock.now(), invited_by=User.objects.first())
        models.FirstAdmin.objects.get_or_create(pk=1)
        team.notes.create(dataset=rule.dataset, row=row, text=name)
        team.failure_modes.create(name=name)
        team.usage.create(day=clock.now())
        rule.dataset.reports.create(key=uuid4(), arguments={}, not_before=clock.now())
        counters.fold()
        counters.add(team.pk, {models.Metric.TRIGGERS: 1})
        heartbeats.beat(name, workers=1, busy=0)
        models.Purge.objects.create(model="autopop.Row", lookups={"pk": 0})
        tombstones.add_user(team, name)
        models.TeamSalt.objects.get_or_create(team=team)
        models.SampleJob.objects.create(to=rule.dataset, columns=["input"], rows=1, last_number=0, total=0)
        models.MaskJob.objects.create(dataset=rule.dataset, last_row=0, total=0)
        return rule

    return fill


def test_every_model_has_a_list_and_a_page_that_open_on_real_data(admin_client, fill):
    fill()
    assert admin_client.get(reverse("admin:index")).status_code == 200
    for model in MODELS:
        assert isinstance(site.get_model_admin(model), BaseAdmin)
        record = model.objects.last()
        assert record, f"Make the fixture add a {model.__name__}."
        assert url(record) in admin_client.get(url(model, "changelist")).text
        assert admin_client.get(url(model, "changelist"), {"q": "first"}).status_code == 200
        page = admin_client.get(url(record))
        assert page.status_code == 200
        assert "<b>Late" not in page.text


def test_no_page_counts_or_asks_more_as_the_data_grows(admin_client, fill):
    def costs():
        found = {}
        for model in MODELS:
            for address in url(model, "changelist"), url(model.objects.order_by("pk").first()):
                with CaptureQueriesContext(connection) as queries:
                    page = admin_client.get(address)
                assert not any("COUNT(" in query["sql"] for query in queries), address
                found[model, page.resolver_match.url_name] = len(queries), page.text.count("<option")
        return found

    fill()
    ContentType.objects.get_for_models(*MODELS)  # fills Django's cache of them
    before = costs()
    fill("second")
    assert costs() == before


def test_lists_are_paged_by_id_to_the_end(admin_client, send):
    send("long", [{"role": "user", "content": str(number)} for number in range(120)])
    seen, query = [], "?"
    while query:
        listing = admin_client.get(url(models.Message, "changelist") + query).context["cl"]
        seen += [message.position for message in listing.result_list]
        query = listing.older_url
    assert seen == list(reversed(range(120)))
    assert listing.newest_url == "?"


def test_a_session_is_found_by_its_id(admin_client, fill):
    fill()
    page = admin_client.get(url(models.Session, "changelist"), {"q": "first-ended"})
    assert [each.external_id for each in page.context["cl"].result_list] == ["first-ended"]


def test_what_the_core_writes_cannot_be_added_changed_or_deleted(admin_client, fill):
    fill()
    for model in set(MODELS) - EDITABLE:
        record = model.objects.first()
        for address in url(model, "add"), url(record), url(record, "delete"):
            assert admin_client.post(address, {"post": "yes"}).status_code == 403, address


def test_an_edit_moves_no_cursor_or_counter_and_changes_no_owner(admin_client, fill, other_team):
    rule = fill()
    config = rule.dataset.configs.get()
    meddling = {"team": other_team.pk, "mode": "session", "is_demo": "on"} | dict.fromkeys(
        ["dataset", "revision", "row_count", "last_number", "cursor", "cursor_revision", "rows_added"], 999
    )
    settings = {"source": rule.source_id, "is_enabled": "on", "quiet_seconds": 600, "sample_rate": 1}
    settings |= {"auto_run_on_append": "on", "debounce_seconds": 0, "max_concurrent": 5}
    settings |= {"evaluators": '{"first": null}', "name": "renamed"}
    for thing in rule.source.team, rule.source, rule.dataset, rule, config:
        stored = type(thing).objects.filter(pk=thing.pk).values()
        before = stored.get()
        assert admin_client.post(url(thing), meddling | settings).status_code == 302
        assert stored.get() == before | {"name": "renamed"}


def test_a_pipeline_made_in_the_admin_scores_only_what_comes_next(admin_client, team, send, drain):
    def add(model, **fields):
        assert admin_client.get(url(model, "add")).status_code == 200
        assert admin_client.post(url(model, "add"), {"name": "made", **fields}).status_code == 302
        return model.objects.get(name="made")

    source = add(Source, team=team.pk)
    send("earlier", CHAT, source=source, ended=True)
    dataset = add(Dataset, team=team.pk, mode="session")
    add(Rule, dataset=dataset.pk, source=source.pk, is_enabled="on", sample_rate=1)
    add(Evaluator, team=team.pk, kind="contains", settings='{"text": "sorry"}')
    waits = {"auto_run_on_append": "on", "debounce_seconds": 0, "max_concurrent": 1}
    add(EvaluationConfig, dataset=dataset.pk, evaluators='{"made": null}', **waits)
    send("later", CHAT, source=source, ended=True)
    drain()
    results = models.EvaluationResult.objects.values_list("row__session__external_id", "passed")
    assert list(results) == [("later", True)]


def test_the_cores_refusals_show_on_the_form_and_save_nothing(admin_client, fill, team, other_team):
    rule = fill()
    config, evaluator = rule.dataset.configs.get(), team.evaluators.get()
    foreign = Source.objects.create(team=other_team, name="theirs")

    def refusal(thing, **fields):
        valid = {"name": "renamed", "source": rule.source_id, "sample_rate": 1, "kind": "regex"}
        valid |= {"debounce_seconds": 0, "max_concurrent": 1, "evaluators": '{"first": null}'}
        found = errors(admin_client.post(url(thing), valid | fields))
        assert not type(thing).objects.filter(name="renamed").exists()
        return found

    assert "is taken" in refusal(other_team, name=team.name)["name"]
    assert "Use letters" in refusal(rule.dataset, name="two words")["name"]
    assert "colour" in " ".join(refusal(rule, filter="colour__eq=red").values())
    assert "this team's sources" in refusal(rule, source=foreign.pk)["source"]
    assert "JSON object" in refusal(rule, mapping="[1]")["mapping"]
    assert "pattern: This regex" in refusal(evaluator, settings='{"pattern": "("}')["settings"]
    assert "no evaluator" in refusal(config, evaluators='{"missing": null}')["evaluators"]
    assert "or null" in refusal(config, evaluators='{"first": 1}')["evaluators"]
    assert "Map its input" in refusal(config, evaluators='{"first": {}}')["__all__"]
    EvaluationConfig.objects.update(auto_run_on_append=False)
    Flag.objects.update(everyone=False)
    assert "is off for this team" in refusal(config, auto_run_on_append="on")["__all__"]


def test_deleting_keeps_what_the_core_keeps(admin_client, fill, team, drain):
    rule = fill()

    def delete(thing):
        assert admin_client.get(url(thing, "delete")).status_code == 200
        assert admin_client.post(url(thing, "delete"), {"post": "yes"}).status_code == 302
        assert not type(thing).objects.filter(pk=thing.pk).exists()

    for thing in rule.dataset.configs.get(), team.evaluators.get(), rule, rule.source:
        delete(thing)
        assert models.Row.objects.count() == models.EvaluationResult.objects.count() == 1
    for thing in User.objects.get(username="first"), team.api_keys.get(), rule.dataset, team:
        delete(thing)
    drain()
    assert not models.Row.objects.exists()


def test_a_flag_is_decided_by_team_alone(admin_client, team, other_team):
    flag = Flag.objects.get(name=flags.EVALUATIONS)
    form = admin_client.get(url(flag)).context["adminform"].form
    assert list(form.fields) == ["everyone", "percent", "teams", "note"]
    assert "percent" in errors(admin_client.post(url(flag), {"percent": -1}))
    for everyone, expected in [("", [True, False]), ("False", [False, False]), ("True", [True, True])]:
        admin_client.post(url(flag), {"everyone": everyone, "teams": [team.pk]})
        assert [flags.is_on(flag.name, each.pk) for each in (team, other_team)] == expected


def test_a_keys_hash_is_not_shown(admin_client, team):
    create_key(team=team, name="ci")
    key = team.api_keys.get()
    for address in url(key), url(key, "delete"), url(models.ApiKey, "changelist"):
        page = admin_client.get(address).text
        assert key.prefix in page
        assert key.digest not in page


def test_staff_who_may_only_view_can_open_every_page(client, fill):
    fill()
    viewer = User.objects.create_user("viewer", is_staff=True)
    viewer.user_permissions.set(Permission.objects.filter(codename__startswith="view_"))
    client.force_login(viewer)
    for model in EDITABLE:
        assert client.get(url(model.objects.first())).status_code == 200
        assert client.post(url(model.objects.first()), {"name": "renamed"}).status_code == 403


def test_the_admin_uses_the_apps_sign_in_and_refuses_ordinary_users(client, db, settings):
    settings.LOGIN_URL = "/the-apps-sign-in"
    login = client.get(url(Team, "changelist")).url
    assert client.get(login).url == f"/the-apps-sign-in?next={url(Team, 'changelist')}"
    client.force_login(User.objects.create_user("ordinary"))
    assert client.get(url(Team, "changelist"), follow=True).status_code == 403


def test_an_edit_does_not_silently_undo_one_made_meanwhile(admin_client, make_rule):
    rule = make_rule()
    typed = SentForm(admin_client.get(url(rule)).text).data | {"quiet_seconds": "7"}
    Rule.objects.update(filter="tags__any=theirs")
    refused = admin_client.post(url(rule), typed)
    assert "Filter is now “tags__any=theirs”" in errors(refused)["__all__"]
    assert Rule.objects.values_list("filter", "quiet_seconds").get() == (
        "tags__any=theirs",
        rule.quiet_seconds,
    )
    admin_client.post(url(rule), SentForm(refused.text).data)
    assert Rule.objects.values_list("filter", "quiet_seconds").get() == ("", 7)


def test_an_edit_does_not_silently_undo_a_teams_new_name(admin_client, team):
    typed = SentForm(admin_client.get(url(team)).text).data
    Team.objects.update(name="renamed")
    assert "Name is now “renamed”" in errors(admin_client.post(url(team), typed))["__all__"]
