"""Every page under a team, found from the table of addresses so that new ones are covered."""

import re
from functools import cache
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from autopop.teams import flags
from tests.helpers.pages import switch_off, text

POST_ONLY = {
    "change_role",
    "switch_topics",
    "switch_coverage_on",
    "fill_gap",
    "revoke_invitation",
    "test_channel",
    "new_session_note",
    "new_row_note",
    "new_result_note",
    "add_by_rule",
    "cancel_pick",
    "cancel_sample",
    "cancel_import",
    "run_rule",
    "pause_rule",
    "cancel_rule_backfill",
    "start_run",
    "run_snapshot",
    "switch_config",
    "cancel_run",
    "retry_run",
    "rescore_run",
    "group_notes",
    "ungroup_notes",
}
FOR_ADMINS = {"erase_session", "erase_user", "keys", "revoke_key", "audit", "delete_team"}
FOR_ADMINS |= {"channels", "channel", "new_channel", "edit_channel", "test_channel", "delete_channel"}
FOR_ADMINS |= {"members", "change_role", "remove_member", "revoke_invitation"}
FOR_ADMINS |= {"definitions", "export_definitions"}
UNFLAGGED = {
    "erase_session",
    "erase_user",
    "steps",
    "alerts",
    "team",
    "sources",
    "source",
    "new_source",
    "edit_source",
    "source_usage",
    *("topics", "switch_topics", "topic", "edit_topic", "merge_topic", "similar_sessions"),
    "connect_source",
    "delete_source",
    "import_sessions",
    "import",
    "edit_import",
    "cancel_import",
    "filter_builder",
    "count_sessions",
    "session",
    "new_session_note",
    "next_session",
    "previous_session",
    "edit_note",
    "delete_note",
    *FOR_ADMINS,
}
UNFLAGGED |= {"notes", "group_notes", "ungroup_notes", "merge_failure_mode"}
UNFLAGGED |= {"failure_mode", "new_failure_mode", "edit_failure_mode", "delete_failure_mode"}
FOR_ADMINS |= {"erase_row", "erase_rows"}
INLINE = re.compile(
    r"<style|<script(?![^>]* (src=\"/static/|type=\"application/json))|<[^>]*\s(style|on\w+|hx-on[^=]*)="
)


def statuses(request, urls):
    return {name: request(url).status_code for name, url in urls.items()}


def all_open(urls):
    return {name: 405 if name in POST_ONLY else 200 for name in urls}


def refused(request, urls):
    return {name for name, status in statuses(request, urls).items() if status == 403}


def reader(client):
    """Fetches each address once, however often it is asked for."""

    @cache
    def read(url):
        response = client.get(url, follow=True)
        return SimpleNamespace(status_code=response.status_code, text=response.getvalue().decode())

    return read


def offered(read, urls):
    """The addresses in the team that its pages link or post to."""
    pages = [page.text for page in map(read, urls.values()) if page.status_code == 200]
    return set(re.findall(r'(?:href|action)="(/t/acme/[^"?]*)', "".join(pages)))


def test_an_admin_opens_every_page_with_no_write_and_no_inline_script_or_style(loop, owner):
    read = reader(owner)
    # An import's preview writes and rolls back, and `test_dry_run` checks that it leaves nothing.
    urls = {name: url for name, url in loop.urls.items() if name != "edit_import"}
    with CaptureQueriesContext(connection) as queries:
        assert statuses(read, urls) == all_open(urls)
    time_limit = {"SAVEPOINT", "SET", "ROLLBACK", "RELEASE"}
    assert {query["sql"].lstrip("(").split()[0] for query in queries} <= {"SELECT", "DECLARE", *time_limit}
    assert [name for name, url in loop.urls.items() if INLINE.search(read(url).text)] == []


def test_a_superuser_can_open_every_page(loop, admin_client):
    assert statuses(reader(admin_client), loop.urls) == all_open(loop.urls)


def test_to_an_outsider_the_team_does_not_exist(loop, member, other_team):
    outsider = member("admin", other_team)
    for request in (outsider.get, outsider.post):
        assert set(statuses(request, loop.urls).values()) == {404}
    assert "acme" not in outsider.get("/", follow=True).text


def test_nothing_of_one_team_is_found_under_another_teams_address(loop, member, other_team):
    outsider = member("admin", other_team)
    named = re.compile(r"/acme/(\w+|settings/keys)/(bot|cases|polite|service|\d+)/")
    moved = {name: url.replace("/acme/", "/globex/") for name, url in loop.urls.items() if named.search(url)}
    assert {"session", "row", "run", "cancel_run", "revoke_key"} < set(moved)
    assert set(statuses(outsider.post, moved).values()) == {404}


def test_a_viewer_can_read_but_neither_writes_nor_is_offered_to(loop, member):
    viewer = member("viewer")
    writing = {name for name in loop.urls if name.startswith(("new_", "edit_", "delete_", "import_"))}
    writing |= {"merge_failure_mode", "collect_failures", "copy_rows"}
    writing |= {*POST_ONLY, *FOR_ADMINS, "evaluator_kinds", "resume_rule", "count_rule_backfill"}
    writing |= {"review", "improve", "merge_topic", "topic_naming"}
    assert refused(viewer.post, loop.urls) == writing
    read = reader(viewer)
    assert refused(read, loop.urls) == writing
    assert {read(url).status_code for url in offered(read, loop.urls)} == {200}


def test_only_admins_manage_keys_and_delete_the_team(loop, member):
    assert refused(member("editor").get, loop.urls) == {*FOR_ADMINS, "edit_budget"}


def test_signed_out_readers_are_sent_to_sign_in_and_back(loop, client):
    for url in loop.urls.values():
        assert client.post(url).url.startswith("/sign-in?next=/t/acme/")
    refresh = {"HX-Request": "true", "HX-Current-URL": "http://testserver/t/acme/runs/"}
    assert client.get("/t/acme/runs/", headers=refresh).status_code == 401


@pytest.mark.parametrize("flag", flags.NEEDS)
def test_a_flag_that_is_off_takes_its_pages_and_their_links_away(flag, loop, owner):
    switch_off(flag)
    rules = {name for name in loop.urls if "rule" in name}
    read = reader(owner)
    assert refused(read, loop.urls) == (rules if flag == flags.AUTO_POPULATE else set(loop.urls) - UNFLAGGED)
    assert f"The flag {flag} is off" in text(read(loop.urls["rules"]))
    assert {read(url).status_code for url in offered(read, loop.urls)} <= {200, 405}
    assert not any("Auto-eval" in read(url).text for url in loop.urls.values())


def test_a_post_without_its_csrf_token_changes_nothing_and_says_what_to_do(loop, owner, team):
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(User.objects.get(username="admin@acme.example"))
    response = strict.post(loop.urls["delete_source"], {"name": "bot"})
    assert response.status_code == 403
    assert "That form has expired" in response.text
    assert team.sources.exists()


def test_a_fault_shows_a_page_that_needs_no_database(loop, owner):
    def fail(*arguments):
        raise RuntimeError("Made-up fault")

    owner.raise_request_exception = False
    with connection.execute_wrapper(fail):
        response = owner.get(loop.urls["team"])
    assert response.status_code == 500
    assert "Something went wrong" in response.text
