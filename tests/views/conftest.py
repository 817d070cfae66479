import re
from html import unescape

import pytest

from tests.helpers.pages import CONFIG
from tests.helpers.sent_form import SentForm


@pytest.fixture
def rows(dataset, make_config, add_outputs, drain):
    make_config(dataset)
    ids = add_outputs(dataset, "sorry <b>1</b>", "no 2", "no 3")
    drain()
    return ids


@pytest.fixture
def post(owner):
    """Send a review page's form as a browser with no script would."""

    def post(page, **changes):
        action, form = re.search(
            r'(?s)<form id="review" method="post" action="(.*?)"(.*?)</form>', page.text
        ).groups()
        return owner.post(
            unescape(action),
            SentForm(f'<main><form method="post"{form}</form></main>').data | changes,
            follow=True,
        )

    return post


@pytest.fixture
def open_row(owner):
    return lambda row: owner.get(f"{CONFIG}/review/polite?rows={row}")
