from autopop.analysis.summaries import summary
from autopop.models import EvaluationResult
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store


def test_airline_conversations_become_rows_that_are_each_scored_once(
    tau_bench, source, make_rule, make_config, drain
):
    rules = [
        make_rule("session", name="failed", filter="tags__any=failed"),
        make_rule("session", name="handed-over", filter="tool__any=transfer_to_human_agents"),
        make_rule("message", name="turns"),
        make_rule("message", name="failed-turns", filter="tags__any=failed"),
    ]
    configs = [make_config(rule.dataset) for rule in rules]
    updates = [SessionUpdate(**session) for session in tau_bench]

    assert store(source_id=source.pk, updates=updates) == (200, 0, 5308)
    drain()
    assert store(source_id=source.pk, updates=updates) == (0, 0, 0)
    drain()

    assert [rule.dataset.current_rows().count() for rule in rules] == [116, 48, 1341, 824]
    assert [EvaluationResult.objects.filter(config=c).count() for c in configs] == [116, 48, 1341, 824]
    assert [summary(config).unscored for config in configs] == [0, 0, 0, 0]
