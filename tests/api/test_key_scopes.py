import pytest

from autopop.teams.keys import create_key
from tests.helpers.operations import requests, status_of

INGESTING = {"create_source", "send_sessions", "append_messages", "send_feedback"}
HARMLESS_POSTS = {"preview_rule"}


@pytest.mark.parametrize("scope", ["ingest", "read"])
def test_a_key_opens_just_the_paths_of_its_scope(api, team, path_values, scope):
    api.headers = {"Authorization": f"Bearer {create_key(team=team, name='Narrow', scope=scope)}"}
    for name, method, *request in requests(path_values):
        is_read = (
            method == "GET" and not request[0].startswith(("/channels", "/audit"))
        ) or name in HARMLESS_POSTS
        needed = "ingest" if name in INGESTING else "read" if is_read else "full"
        if needed == scope:
            assert status_of(api, method, *request) < 300, name
        else:
            assert f"with the {needed} " in api.refusal(403, method, *request)[None], name
