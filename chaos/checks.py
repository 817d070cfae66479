"""Holds the database to the clients' record. Each check gives what is wrong, and nothing if all is well."""

import math
from collections import Counter

import httpx

from chaos import judge as judging
from chaos.traffic import DATASETS, EVALUATORS, GROUP_CASES, GROUP_ROWS

UNCOMMITTED_SECONDS = 1
# A cluster that loses an idle worker ends at its next look, and calls go on until a commit fails.
NOTICE_SECONDS = 1.5

CONTENT = """coalesce(m.own_content,
    (SELECT content FROM autopop_text t WHERE (t.source_id, t.digest) = (m.source_id, m.digest)))"""
ROWS = """
SELECT d.name, coalesce(s.external_id, r.key), r.turn, v.cells->>'output' FROM autopop_row r
JOIN autopop_dataset d ON d.id = r.dataset_id JOIN autopop_rowversion v ON v.id = r.version_id
LEFT JOIN autopop_session s ON s.id = r.session_id WHERE r.state = 'current' AND d.name <> 'varied'
"""
VARIED = """
SELECT ((v.cells->>'input')::json->>'case')::int FROM autopop_row r
JOIN autopop_dataset d ON d.id = r.dataset_id JOIN autopop_rowversion v ON v.id = r.version_id
WHERE d.name = 'varied'
"""
LATEST = """
SELECT d.name, e.name, v.cells->>'output', x.status, x.passed, x.reason FROM autopop_evaluationresult x
JOIN autopop_rowversion v ON v.id = x.row_version_id JOIN autopop_dataset d ON d.id = v.dataset_id
JOIN autopop_evaluator e ON e.id = x.evaluator_id WHERE x.is_latest
"""
# Every version that a row ever had, since a later one would hide that it was made too soon.
VERSIONS = """
SELECT v.cells->>'output', count(x.id) FROM autopop_rowversion v
LEFT JOIN autopop_evaluationresult x ON x.row_version_id = v.id GROUP BY v.id
"""
# Each finds the records that break a promise.
MUST_BE_EMPTY = {
    "Scored twice": """SELECT row_version_id, evaluator_id FROM autopop_evaluationresult
        GROUP BY 1, 2 HAVING count(*) > 1""",
    "Doubled versions": "SELECT row_id FROM autopop_rowversion GROUP BY row_id, digest HAVING count(*) > 1",
    "Stuck or failed runs": """SELECT id, status, error FROM autopop_evaluationrun
        WHERE status NOT IN ('completed', 'partial')""",
    "Jobs left": "SELECT id, lane, crashes, waits_for FROM autopop_runjob",
    "Stuck or failed backfills": "SELECT id, status, error FROM autopop_backfill WHERE status <> 'completed'",
    "Disabled rules": "SELECT name, last_error FROM autopop_datasetautopopulationrule WHERE NOT is_enabled",
    "Miscounted sources": """SELECT name FROM autopop_source o WHERE (session_count, message_count) <> (
        SELECT count(DISTINCT s.id), count(*) FILTER (WHERE NOT m.retired) FROM autopop_session s
        JOIN autopop_message m ON m.session_id = s.id WHERE s.source_id = o.id)""",
    "Miscounted sessions": """SELECT external_id FROM autopop_session s WHERE message_count <>
        (SELECT count(*) FROM autopop_message WHERE session_id = s.id AND NOT retired)""",
    "Miscounted datasets": """SELECT name FROM autopop_dataset d WHERE row_count <>
        (SELECT count(*) FROM autopop_row WHERE dataset_id = d.id AND state = 'current')""",
    "Miscounted rules": """SELECT name FROM autopop_datasetautopopulationrule r WHERE rows_added <>
        (SELECT count(*) FROM autopop_row WHERE rule_id = r.id)""",
    "Miscounted runs": """SELECT id FROM autopop_evaluationrun r WHERE (total, scored, passed, errors) <> (
        SELECT count(*), count(*) FILTER (WHERE status = 'scored'), count(*) FILTER (WHERE passed),
        count(*) FILTER (WHERE status = 'error') FROM autopop_evaluationresult WHERE run_id = r.id)""",
}


def wrong_in_database(product, traffic):
    rows, latest = list(wanted_rows(traffic)), product.sql(LATEST)
    stored = product.sql(
        f"""SELECT s.external_id, CASE WHEN NOT m.retired THEN m.position END, {CONTENT}
        FROM autopop_message m JOIN autopop_session s ON s.id = m.session_id"""
    )
    results = [
        (dataset, evaluator, output) for dataset, _, _, output in rows for evaluator in EVALUATORS[dataset]
    ]
    answers = sent_answers(traffic)
    too_soon = [(output, scores) for output, scores in product.sql(VERSIONS) if output not in answers]
    found = {
        **_compare("messages", stored, sent_messages(traffic)),
        **_compare("rows", product.sql(ROWS), rows),
        **_compare("results", [each[:3] for each in latest], results),
        **wrong_in_varied([case for (case,) in product.sql(VARIED)], traffic.cases),
        "Rows made from unfinished turns": [output for output, _ in too_soon],
        "Scores of unfinished turns": [output for output, scores in too_soon if scores],
        "Traces with spans or texts missing": list(_incomplete_traces(product, traffic)),
        "Wrong verdicts": [each for each in latest if not _is_right(*each[2:])],
        **{name: product.sql(query) for name, query in MUST_BE_EMPTY.items()},
        "Summaries that differ from a recount": list(_wrong_summaries(product, latest)),
    }
    return [f"{name}: {len(cases)}, such as {cases[:3]}" for name, cases in found.items() if cases]


def wrong_in_varied(stored, sent):
    """Takes the case of each row, and the cases that were sent."""
    groups = Counter(case // GROUP_CASES for case in sent)
    wanted = [group for group, cases in groups.items() for _ in range(min(cases, GROUP_ROWS))]
    return {
        "Similar rows": [case for case, rows in Counter(stored).items() if rows > 1],
        **_compare("rows of limited groups", [case // GROUP_CASES for case in stored], wanted),
    }


def sent_messages(traffic):
    for name, conversation in traffic.conversations.items():
        texts = conversation.transcript or conversation.texts
        yield from ((name, position, text) for position, text in enumerate(texts))
        yield from ((name, None, text) for text in conversation.replaced)


def sent_answers(traffic):
    chats = traffic.conversations.values()
    return {*traffic.rows.values(), *(text for each in chats for text in each.texts[1::2] + each.replaced)}


def wanted_rows(traffic):
    yield from (("cases", key, None, output) for key, output in traffic.rows.items())
    for name, conversation in traffic.conversations.items():
        if conversation.is_wanted:
            answers = conversation.texts[1::2]
            yield "chats", name, None, answers[-1]
            yield from (("turns", name, turn, answer) for turn, answer in enumerate(answers, 1))


def repeated_calls(judge, faults):
    """For each answer that was asked for again, its age at its fault and its call's time. And the bound."""
    freezes = [fault for fault in faults if fault.kind == "freeze worker"]
    spans = []
    for fault in faults:
        if fault.can_lose_answers:
            # A frozen worker may hold a lock that keeps others from committing.
            since = min([fault.at, *(each.at for each in freezes if each.at <= fault.at <= each.until)])
            spans.append((since, fault.at + NOTICE_SECONDS))

    def age(asked_at):
        ages = [max(0, start - asked_at - judging.SECONDS) for start, end in spans if asked_at <= end]
        return min(ages, default=math.inf)

    def begun(moment, port):
        """A call that a freeze caught between connecting and sending arrives only at the thaw."""
        caught = [f.at for f in freezes if port in f.ports and f.until <= moment <= f.until + NOTICE_SECONDS]
        return min(caught, default=moment)

    calls = [sorted(begun(*call) for call in each) for each in judge.calls.values()]
    ages = [(age(moment), moment) for moments in calls for moment in moments[:-1]]
    bound = sum(age(moment) <= UNCOMMITTED_SECONDS for moments in calls for moment in moments)
    return ages, bound


def _compare(name, found, wanted):
    found, wanted = Counter(found), Counter(wanted)
    return {f"Missing {name}": list(wanted - found), f"Unwanted or doubled {name}": list(found - wanted)}


def _incomplete_traces(product, traffic):
    """Reading a trace's steps needs every text that its spans refer to."""
    for trace_id, calls in traffic.traces.items():
        try:
            steps = product.get(f"/sources/traced/steps?trace_id={trace_id}")["steps"]
        except httpx.HTTPError as error:
            yield trace_id, str(error).partition("\n")[0]
            continue
        texts = {"model": [], "tool": []}
        for step in steps:
            texts[step["kind"]].append(
                [message.get("content") for message in step["inputs"] + step["outputs"]]
            )
        results = [each[-1] for each in texts["tool"]]
        if texts["model"] != calls or results != [call[-2] for call in calls[1:]]:
            yield trace_id, "Its steps differ from its spans."


def _is_right(output, status, passed, reason):
    """A judge that refuses a row five times, yet answers a probe in between, leaves it an error."""
    return passed == ("sorry" in output) if status == "scored" else "while the provider was up" in reason


def _wrong_summaries(product, latest):
    for dataset in DATASETS:
        summary = product.get(f"/datasets/{dataset}/configs/checks/summary")
        for evaluator in EVALUATORS[dataset]:
            verdicts = Counter(each[4] for each in latest if each[:2] == (dataset, evaluator))
            shown = summary["evaluators"][evaluator]
            counts = [shown["passed"], shown["failed"], shown["errors"], summary["unscored"]]
            if counts != [verdicts[True], verdicts[False], verdicts[None], 0]:
                yield dataset, evaluator, counts
