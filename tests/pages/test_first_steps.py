from autopop.datasets.rows import add_rows
from autopop.models import Origin


def test_spaces_in_a_typed_name_become_hyphens(owner, team):
    owner.post("/t/acme/sources/+new", {"name": " Support  bot "})
    assert team.sources.get().name == "Support-bot"


def test_a_breakdown_opens_on_something_that_tells_rows_apart(owner, dataset, make_config, drain):
    config = make_config(dataset)
    cells = [{"output": "Sorry", "model": "same", "tool_calls": [{"name": tool}]} for tool in ("a", "b")]
    add_rows(dataset=dataset, rows=[(each, None) for each in cells], origin=Origin.API)
    drain()
    assert owner.get(config.get_absolute_url()).context["breakdown"]["by"] == "tool"
