"""What the tests of rules share."""

import pytest

from autopop.rules.explain import explain

both_modes = pytest.mark.parametrize("mode", ["message", "session"])
DAY = 24 * 3600


def places(rule, session_id):
    rule.refresh_from_db()
    session = rule.source.sessions.get(external_id=session_id)
    return [each.status.state for each in explain(rule, session)]
