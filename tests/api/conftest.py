import pytest


@pytest.fixture
def path_values(names, team):
    """The run's result is an error, so that there is something to retry."""
    results = team.runs.get(pk=names["run"]).results
    results.update(status="error")
    return names | {"result": results.get().pk}
