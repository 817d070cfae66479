import re
from pathlib import Path

import pytest

from autopop.evaluators import KINDS
from autopop.evaluators.base import Lane
from tests.helpers.judging import judge

PAGE = (Path(__file__).parents[2] / "docs/evaluators.md").read_text()
ROWS = {row[0]: row[1:] for row in re.findall(r"^\| `(\w+)`( †)? \|(.*?)\|(.*?)\|", PAGE, re.MULTILINE)}
LOCAL = {kind: check for kind, check in KINDS.items() if check.lane != Lane.REMOTE}


def test_the_manual_lists_every_local_kind():
    assert ROWS.keys() == LOCAL.keys()


@pytest.mark.parametrize("kind", LOCAL)
def test_the_manual_and_the_form_explain_every_setting(kind):
    check, (mark, inputs, settings) = LOCAL[kind], ROWS[kind]
    assert bool(mark) == (check.lane == Lane.HEAVY)
    assert set(re.findall(r"`(\w+)`", settings)) == check.model_fields.keys() - {"negate"}
    assert all(field.description for field in check.model_fields.values())
    if kind != "python":
        wanted = check.model_construct().inputs
        assert inputs.strip() == ", ".join(f"`{n}`{'' if i.is_required else '?'}" for n, i in wanted.items())


def test_the_manuals_python_example_runs():
    code = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    assert judge("python", {"code": code}, output="See https://example.com").reason == "1 links"
