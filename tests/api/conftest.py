import pytest

from tests.helpers import improving
from tests.helpers.api import Api
from tests.helpers.topics_by_hand import add_vector


@pytest.fixture
def path_values(names, team, provider, make_dataset, make_evaluator, make_config, drain):
    """The run's result is an error, so that there is something to retry. A judge has a tested draft."""
    api, draft = Api(team), "/datasets/judged/configs/checks/drafts/kind"
    make_config(make_dataset("judged"), make_evaluator("kind", "llm_judge", **improving.JUDGE))
    improving.add_reviewed(api, improving.answers(16), dataset="judged")
    drain()
    api("POST", draft)
    improving.finish_test(api, draft)
    results = team.runs.get(pk=names["run"]).results
    results.update(status="error")
    experiment = api("POST", "/datasets/judged/configs/checks/runs", {"answers": "client"})["id"]
    source = team.sources.get(name="bot")
    gap = source.topic_set.create(name="gap", parent_id=names["other_topic"])
    source.sessions.update(topic=gap)
    add_vector(source.sessions.get())
    return names | {"gap": gap.pk, "experiment": experiment, "result": results.get().pk, "judge": "kind"}
