"""How fast traffic is stored, made into rows and scored."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import agents, spans, texts
from benchmarks.figures import Figure, seconds
from benchmarks.product import Product, add_checks, bodies, running
from tests.helpers import fake_provider

SPANS, ROWS, SESSIONS = 20_480, 10_000, 10_000
JUDGE_ROWS, JUDGE_AT_ONCE, JUDGE_SECONDS = 2400, 32, 0.2
PYTHON = "def evaluate(output):\n    return 'refund' in output\n"
OTLP, APPEND, PYTHON_SCORES = (
    "One-span traces stored",
    "Rows appended over REST",
    "Python evaluator, scores stored",
)
_COPY = """
import time
from django.db import connection
from benchmarks import spans
texts = [spans.turn_text(number, 0) for number in range({count})]
with connection.cursor() as cursor:
    cursor.execute("CREATE TABLE bench_copy (id bigserial PRIMARY KEY, question text, answer text)")
    started = time.perf_counter()
    for first in range(0, len(texts), spans.BATCH_SIZE):
        with cursor.copy("COPY bench_copy (question, answer) FROM STDIN") as copy:
            for pair in texts[first : first + spans.BATCH_SIZE]:
                copy.write_row(pair)
    print(time.perf_counter() - started)
    cursor.execute("DROP TABLE bench_copy")
"""


def measure(folder: Path) -> Iterator[Figure]:
    with running(folder) as product:
        for part in (_agents, _otlp, _rules, _real_text, _rows_and_scores):
            yield from part(product)


def _agents(product: Product) -> Iterator[Figure]:
    url = f"{product.url}/v1/traces"
    agents.warm_up(url, product.otlp_headers("warm-up"))
    for rounds in agents.ROUNDS:
        rate = agents.rate(url, product.otlp_headers(source := f"agents-{rounds}"), rounds)
        messages = agents.REPEATS * agents.AGENTS * agents.message_count(rounds)
        assert product.get(f"/sources/{source}")["message_count"] == messages
        yield Figure(agents.title(rounds), rate, "a second")


def _otlp(product: Product) -> Iterator[Figure]:
    def rate(source: str, batches: list[bytes], count: int) -> float:
        taken = spans.post_batches(f"{product.url}/v1/traces", batches, product.otlp_headers(source)).seconds
        assert product.get(f"/sources/{source}")["message_count"] == 2 * count
        return count / taken

    batches = spans.make_batches(SPANS)
    rates = [rate(f"otlp-{run}", batches, SPANS) for run in range(agents.REPEATS)]
    yield Figure(OTLP, max(rates), "a second", at_least=6400)
    resending = rate("history", spans.make_batches(SPANS, history=True), SPANS)
    yield Figure(f"{OTLP}, each resending its history", resending, "a second")
    yield Figure(f"{OTLP}, one a request", rate("single", spans.make_batches(1000, size=1), 1000), "a second")
    copy_seconds = float(product.installation.python(_COPY.format(count=SPANS)))
    yield Figure("The limit: a bare COPY of the same text, spans", SPANS / copy_seconds, "a second")


def _rules(product: Product) -> Iterator[Figure]:
    product.post("/sources", name="generated")
    for mode in ("session", "message"):
        product.post("/datasets", name=mode, mode=mode)
        product.post(f"/datasets/{mode}/rules", name="all", source="generated", is_enabled=False)
    sent = bodies("sessions", [texts.session(number) for number in range(SESSIONS)], 100)
    taken = seconds(lambda: product.post_all("/sources/generated/sessions", sent))
    yield Figure("Messages stored over REST, 100 sessions a request", SESSIONS * 10 / taken, "a second")
    yield Figure(
        "Rule ingestion, sessions of 10 messages", _catch_up(product, "session", SESSIONS), "a second", 4500
    )
    yield Figure("Rule ingestion, turns", _catch_up(product, "message", SESSIONS * 5), "a second", 6000)


def _real_text(product: Product) -> Iterator[Figure]:
    if sessions := texts.real_sessions(copies=10):
        product.post("/sources", name="real")
        product.post("/datasets", name="real")
        product.post("/datasets/real/rules", name="all", source="real", is_enabled=False)
        sent = bodies("sessions", sessions, 100)
        taken = seconds(lambda: product.post_all("/sources/real/sessions", sent))
        messages = product.get("/sources/real")["message_count"]
        yield Figure("Messages stored over REST, real conversations", messages / taken, "a second")
        yield Figure(
            "Rule ingestion, real turns of about 13 KB", _catch_up(product, "real", 13_410), "a second"
        )


def _catch_up(product: Product, dataset: str, rows: int) -> float:
    started = time.perf_counter()
    product.post(f"/datasets/{dataset}/rules/all/resume")
    product.wait_for_rows(dataset, rows)
    return rows / (time.perf_counter() - started)


def _rows_and_scores(product: Product) -> Iterator[Figure]:
    def scores_a_second(dataset: str, name: str, evaluators: list[str], **settings: int) -> float:
        product.add_config(dataset, name, evaluators, **settings)
        started = time.perf_counter()
        return product.run_all(dataset, name) / (time.perf_counter() - started)

    rows = [texts.row(number) for number in range(ROWS)]
    for name in ("rows", "judged"):
        product.post("/datasets", name=name)
    sent = bodies("rows", rows, 1000)
    yield Figure(
        APPEND, ROWS / seconds(lambda: product.post_all("/datasets/rows/rows", sent)), "a second", 13_000
    )

    checks = add_checks(product)
    yield Figure(
        "Built-in checks, scores stored, one a row",
        scores_a_second("message", "one", checks[:1]),
        "a second",
        10_000,
    )
    yield Figure(
        "Built-in checks, scores stored, five a row",
        scores_a_second("message", "five", checks),
        "a second",
        10_000,
    )
    product.post("/evaluators", name="own", kind="python", settings={"code": PYTHON})
    yield Figure(PYTHON_SCORES, scores_a_second("rows", "python", ["own"]), "a second", 3200)

    product.post("/datasets/judged/rows", rows=rows[:JUDGE_ROWS])
    with fake_provider.FakeProvider() as server:
        server.behaviour = lambda request: fake_provider.verdict(True, delay=JUDGE_SECONDS)
        product.post("/providers", name="models", kind="openai", base_url=server.url)
        settings = {"provider": "models", "model": "any", "prompt": "Is this helpful? {{ output }}"}
        product.post("/evaluators", name="judge", kind="llm_judge", settings=settings)
        rate = scores_a_second("judged", "judge", ["judge"], max_concurrent=JUDGE_AT_ONCE)
    yield Figure(
        "Judge calls, 32 at once and 200 ms each (ideal 160)",
        rate,
        "a second",
        0.9 * JUDGE_AT_ONCE / JUDGE_SECONDS,
    )
