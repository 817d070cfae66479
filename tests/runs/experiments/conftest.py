import pytest

from autopop.datasets.rows import add_rows
from autopop.models import RowOrigin


class Experiment:
    """A run that is answered through the API, as a client would."""

    def __init__(self, api, run):
        self.api, self.id, self.path = api, run["id"], f"/runs/{run['id']}"

    @property
    def state(self):
        return self.api("GET", self.path)

    def tasks(self, query=""):
        return self.api.items(f"{self.path}/tasks{query}")

    def results(self, query=""):
        return self.api.items(f"{self.path}/results{query}")

    def post(self, *answers, status=200):
        return self.api("POST", f"{self.path}/answers", {"answers": answers}, status=status)

    def answer(self, tasks=None, **answer):
        tasks = self.tasks() if tasks is None else tasks
        return self.post(*({"row_id": each["row_id"], "trial": each["trial"], **answer} for each in tasks))

    def then(self, action):
        return Experiment(self.api, self.api("POST", f"{self.path}/{action}"))


@pytest.fixture
def add(dataset):
    def add(*rows):
        cells = [{"input": row, "output": "Recorded, sorry"} if isinstance(row, str) else row for row in rows]
        return add_rows(dataset=dataset, rows=[(each, None) for each in cells], origin=RowOrigin.API).row_ids

    return add


@pytest.fixture
def start(api):
    def start(**body):
        return Experiment(
            api, api("POST", "/datasets/cases/configs/checks/runs", {"answers": "client"} | body)
        )

    return start
