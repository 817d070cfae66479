"""Times pages and REST lists on the data that `scale.fill` makes."""

import threading
import time
from collections.abc import Iterator
from functools import partial

import httpx

from benchmarks import texts
from benchmarks.figures import Figure, p95, seconds
from benchmarks.product import Product

REQUESTS = 20
LAST_PAGE = "cursor=WyI8Il0"  # the cursor that reads a list from its far end
PAGES = """
    / /sources/ /datasets/ /evaluators/ /evaluators/refund/ /providers/ /runs/ /alerts/ /settings/
    /sources/{name}/ /sources/{name}/?{last} /sources/{name}/?tags__any=refund /sources/{name}/connect
    /sources/{name}/?output__contains=refund&metadata.plan__eq=plan-3
    /sources/{name}/?input__regex=late&mode=message
    /sources/{name}/usage /sources/{name}/usage?by=metadata.plan&days=all
    /sources/{name}/sessions/{session}/ /sources/{name}/sessions/{session}/rules
    /datasets/{name}/ /datasets/{name}/?{last} /datasets/{name}/?q=refund /datasets/{name}/?open={row}
    /datasets/{name}/?outcome=failed&evaluator=short /datasets/{name}/rows/{row}/
    /datasets/{name}/rows/{row}/edit
    /datasets/{name}/rules/ /datasets/{name}/rules/refunds/ /datasets/{name}/rules/refunds/edit
    /datasets/{name}/configs/ /datasets/{name}/configs/checks/ /datasets/{name}/configs/checks/?by=hour
    /datasets/{name}/configs/checks/edit /datasets/{name}/runs/
    /datasets/{name}/snapshots/all/ /datasets/{name}/?snapshot=all
    /runs/{run}/ /runs/{run}/?{last} /runs/{run}/?outcome=failed /runs/{run}/?evaluator=short&sort=-score
    /runs/{run}/distributions/short /runs/{run}/compare/ /runs/{later}/compare/{run}/
    /runs/{later}/compare/{run}/?{last} /datasets/{name}/configs/checks/?breakdown=metadata.plan
    /runs/{later}/ /runs/{later}/?outcome=failed
    /datasets/{name}/?config=checks&evaluator=short&by=metadata.plan&group=plan-3
    /datasets/{name}/review/ /datasets/{name}/configs/checks/review/short
    /datasets/{name}/configs/checks/review/short?queue=failures
    /datasets/{name}/configs/checks/review/short?queue=passes
    /datasets/{name}/configs/checks/review/short?queue=disagree
    /datasets/{name}/configs/checks/review/short?rows={row}
    /datasets/{name}/configs/checks/agreement/ /datasets/{name}/configs/checks/agreement/short
    /notes/ /notes/?show=ungrouped /notes/?q=absent /notes/modes/{mode}/ /notes/modes/{mode}/judge
"""
LISTS = """
    /sources/{name}/sessions /sources/{name}/sessions?{last} /sources/{name}/sessions?tags__any=refund
    /sources/{name}/usage?by=day /sources/{name}/usage?by=metadata.plan
    /datasets/{name}/rows /datasets/{name}/rows?{last} /datasets/{name}/rows?outcome=failed
    /datasets/{name}/rows?snapshot=all
    /datasets/{name}/configs/checks/summary /datasets/{name}/configs/checks/trend
    /datasets/{name}/rules/refunds/explain?session=s0 /runs /runs/{run}/results /runs/{run}/results?{last}
    /runs/{later}/comparisons/{run} /runs/{later}/comparisons/{run}/rows?change=broken
    /datasets/{name}/configs/checks/breakdown?evaluator=short&by=metadata.plan
    /datasets/{name}/reviews /datasets/{name}/configs/checks/agreement
    /notes /failure-modes
"""
REPORTS = """
    /runs/{later}/compare/{run}/ /datasets/{name}/configs/checks/
    /datasets/{name}/configs/checks/?breakdown=metadata.plan /runs/{run}/distributions/short
    /sources/{name}/usage
"""
SEARCHES = (
    "/sources/{name}/?output__contains=absent /sources/{name}/?input__regex=absent /datasets/{name}/?q=absent"
)
COUNTS = (
    "/sources/{name}/sessions/+count?tags__any=refund /sources/{name}/sessions/+count?output__contains=refund"
)
CURATED_PAGES = """
    /datasets/{name}/ /datasets/{name}/?{last} /datasets/{name}/coverage/ /datasets/{name}/coverage/line
    /datasets/{name}/rows/{first}/ /datasets/{name}/rows/{first}/skipped
    /datasets/{name}/configs/checks/ /datasets/{name}/configs/checks/?weighted=true
"""
CURATED_LISTS = "/datasets/{name}/rows /datasets/{name}/configs/checks/weighted-summary"
_IDS = """
from autopop.models import Dataset
dataset = Dataset.objects.get(name={name!r})
row = dataset.current_rows().last()
print(dataset.current_rows().first().pk)
print(row.session_id, row.pk, dataset.runs.order_by("pk").first().pk, dataset.runs.order_by("pk").last().pk)
"""
# Puts 10,000 notes on sessions. Half of them are in one failure mode, and a quarter in twenty others.
_NOTES = """
from autopop.models import Note, Source
source = Source.objects.get(name="big")
sessions = list(source.sessions.values_list("pk", flat=True)[:10_000])
notes = Note.objects.bulk_create(
    Note(team=source.team, source=source, session_id=sessions[n % len(sessions)], text=f"Note {n}. " * 15)
    for n in range(10_000)
)
source.team.failure_modes.create(name="Common").notes.add(*notes[::2])
for n in range(20):
    source.team.failure_modes.create(name=f"Rare {n}").notes.add(*notes[1::4][n::20])
"""
# Gives the last run a stored answer for each row, so that its pages read as a replay's do.
_AS_REPLAY = """
from django.db import connection
from autopop.models import EvaluationRun
run = EvaluationRun.objects.filter(dataset__name={name!r}).latest("pk")
run.candidate, run.replayed = dict(provider="bot", column_mapping=dict()), run.row_count
run.save()
connection.cursor().execute(
    "INSERT INTO autopop_replay (run_id, row_id, row_version_id, status, error, output, tool_calls, size) "
    "SELECT run_id, row_id, row_version_id, 'answered', '', repeat('Fresh. ', 50), '[]', 350 "
    "FROM autopop_evaluationresult WHERE run_id = %s ON CONFLICT DO NOTHING",
    [run.pk],
)
"""
# Stores 300 topics, of which those of the sessions with no row are gaps. Four turns of each of those are
# skipped as repeats of the first thousand rows. The lease keeps workers from replacing the topics.
_CURATE = """
from uuid import uuid4
from django.db import connection
from autopop.models import Dataset, Rule, Source, TopicJob
rule = Rule.objects.get(dataset__name={name!r})
source, rows = rule.source, list(rule.dataset.current_rows().values_list("pk", flat=True)[:1000])
broad = source.topic_set.create(name="broad")
topics = [source.topic_set.create(name=f"topic {{n}}", parent=broad).pk for n in range(300)]
TopicJob.objects.create(source=source, lease=uuid4(), leased_until="2100-01-01T00:00Z")
Source.objects.filter(pk=source.pk).update(topics=True)
Rule.objects.filter(pk=rule.pk).update(skip_duplicates=True)
Dataset.objects.filter(pk=rule.dataset_id).update(has_skipped_items=True)
for sql in (
    "UPDATE autopop_session s SET topic_id = (%(topics)s::bigint[])[1 + id %% 150 + 150 * "
    "EXISTS (SELECT FROM autopop_row WHERE session_id = s.id)::int] WHERE source_id = %(source)s",
    "INSERT INTO autopop_sessionvector (session_id, source_id, digest, vector, found_topic_id, similarity) "
    "SELECT id, source_id, id, decode(repeat('0028', 384), 'hex'), topic_id, round(random()::numeric, 2) "
    "FROM autopop_session WHERE source_id = %(source)s",
    "INSERT INTO autopop_skippeditem "
    "(dataset_id, rule_id, session_id, turn, revision, since_revision, duplicate_of_id, reason) "
    "SELECT %(dataset)s, %(rule)s, id, turn, revision, 0, "
    "(%(rows)s::bigint[])[1 + (id * turn) %% 1000], '' "
    "FROM autopop_session, generate_series(2, 5) AS turn WHERE topic_id = ANY((%(topics)s::bigint[])[:150])",
    "ANALYZE",
):
    ids = dict(topics=topics, source=source.pk, dataset=rule.dataset_id, rule=rule.pk, rows=rows)
    connection.cursor().execute(sql, ids)
"""


def measure(product: Product) -> Iterator[Figure]:
    for name in ("small", "big"):
        _prepare_comparison(product, name)
        _prepare_reviews(product, name)
        product.post(f"/datasets/{name}/snapshots", name="all")
        product.installation.python(_AS_REPLAY.format(name=name))
    product.installation.python(_NOTES)
    yield from _first_figures(product)
    small = _time(product, product.browser, PAGES, "small", requests=5)
    yield Figure("Slowest page at a tenth of the data, p95", max(small.values()), "ms", at_most=150)
    for title, client, paths in (("Page", product.browser, PAGES), ("REST", product.api, LISTS)):
        for path, taken in _time(product, client, paths, "big").items():
            yield Figure(f"{title} {path}"[:66], taken, "ms", at_most=150)
    for path, taken in _time(product, product.browser, SEARCHES, "big", requests=5).items():
        yield Figure(f"Search that finds nothing {path}", taken, "ms", at_most=1000)
    for path, taken in _time(product, product.browser, COUNTS, "big", requests=5).items():
        yield Figure(f"Count {path}"[:66], taken, "ms", at_most=1000)
    rule = {"source": "big", "filter": "output__contains=refund"}
    previews = [
        seconds(lambda: product.post("/datasets/big/rules/+preview", **rule)) for _ in range(REQUESTS)
    ]
    yield Figure("A rule's preview, p95", p95(previews) * 1000, "ms", at_most=150)
    yield from _during_ingest(product)
    yield from curated(product, "big")


def curated(product: Product, name: str) -> Iterator[Figure]:
    """Coverage and weights, which need topics and skipped turns."""
    product.installation.python(_CURATE.format(name=name))
    for title, client, paths in (
        ("Page", product.browser, CURATED_PAGES),
        ("REST", product.api, CURATED_LISTS),
    ):
        for path, taken in _time(product, client, paths, name).items():
            yield Figure(f"{title}, curated {path}"[:66], taken, "ms", at_most=150)
    product.api.patch(f"/sources/{name}", json={"topics": False}).raise_for_status()
    product.api.patch(f"/datasets/{name}/rules/refunds", json={"skip_duplicates": False}).raise_for_status()


def _prepare_comparison(product: Product, name: str) -> None:
    """A second run, in which rows are broken."""
    uses = [{"evaluator": "refund", "column_mapping": {"output": "input"}}]
    product.post(f"/datasets/{name}/configs", name="other", evaluators=uses)
    product.run_all(name, "other")
    product.api.delete(f"/datasets/{name}/configs/other").raise_for_status()


def _prepare_reviews(product: Product, name: str) -> None:
    """A thousand, which is the most that a page works out at once."""
    rows = product.get(f"/datasets/{name}/rows", limit=1000)["items"]
    reviews = [{"row": row["id"], "evaluator": "short", "passed": row["id"] % 3 > 0} for row in rows]
    product.post(f"/datasets/{name}/reviews", reviews=reviews, is_random_sample=True)


def _first_figures(product: Product) -> Iterator[Figure]:
    for label, path in _paths(product, REPORTS, "big").items():
        taken = seconds(partial(_until_ready, product, product.browser, path))
        yield Figure(f"First figures {label}"[:66], taken, "s")


def _paths(product: Product, paths: str, name: str) -> dict[str, str]:
    """By their labels."""
    first, session, row, run, later = product.installation.python(_IDS.format(name=name)).split()
    ids = {"first": first, "session": session, "row": row, "run": run, "later": later}
    ids["mode"] = product.get("/failure-modes/Common")["id"]
    shown = {**dict.fromkeys(ids, "ID"), "later": "REPLAY", "last": "(last page)"}
    real = {**ids, "last": LAST_PAGE}
    return {path.format(name=name, **shown): path.format(name=name, **real) for path in paths.split()}


def _until_ready(product: Product, client: httpx.Client, path: str) -> None:
    def is_ready() -> bool:
        return 'id="report-state' not in client.get(path).raise_for_status().text

    product.wait(is_ready, every=0.25, seconds=300)


def _time(
    product: Product, client: httpx.Client, paths: str, name: str, requests: int = REQUESTS
) -> dict[str, float]:
    """For each path, the p95 in milliseconds, once it is warm and has the figures that a worker makes."""
    times = {}
    for label, path in _paths(product, paths, name).items():
        _until_ready(product, client, path)
        times[label] = p95([seconds(partial(_get, client, path)) for _ in range(requests)]) * 1000
    return times


def _get(client: httpx.Client, path: str) -> None:
    client.get(path).raise_for_status()


def _during_ingest(product: Product) -> Iterator[Figure]:
    def ingest() -> None:
        for first in range(0, 10**9, 10):
            started = time.perf_counter()
            product.post(
                "/sources/meanwhile/sessions", sessions=list(map(texts.session, range(first, first + 10)))
            )
            if done.wait(max(0, 0.1 - (time.perf_counter() - started))):
                return

    product.post("/sources", name="meanwhile")
    product.post("/datasets", name="meanwhile")
    product.post("/datasets/meanwhile/rules", name="all", source="meanwhile")
    product.add_config("meanwhile", "checks", ["refund"], auto_run_on_append=True, debounce_seconds=0)
    done, sender = threading.Event(), threading.Thread(target=ingest)
    sender.start()
    try:
        times = _time(product, product.browser, PAGES, "big")
    finally:
        done.set()
        sender.join()
    name = "while 1,000 messages a second are stored and scored"
    yield Figure(f"Median page {name}", sorted(times.values())[len(times) // 2], "ms", at_most=150)
    for path in sorted(times, key=times.__getitem__)[-3:]:
        yield Figure(f"  and {path}"[:66], times[path], "ms", at_most=150)
