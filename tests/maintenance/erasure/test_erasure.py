"""Plants an end user's id and words by every way in, erases them, and searches every column."""

import json
from urllib.parse import quote_plus

from django.db import transaction

from autopop import tasks
from autopop.analysis import reports
from autopop.maintenance import retention
from autopop.models import Alert, Row, Source
from autopop.rules import ingestion
from autopop.traffic.sources import save_source
from tests.helpers import fake_provider as fake
from tests.helpers.api import Api
from tests.helpers.chats import cells, chat
from tests.helpers.erasing import columns_holding
from tests.helpers.spans import call, post, skewed, trace
from tests.helpers.uploading import draft, started

USER, WORDS = "zebra@example.com", "My zebra is called Ned"
YEARS = 5 * 365 * 24 * 3600
JUDGE = {"provider": "models", "model": "judge", "prompt": "Is {{ output }} kind?"}
FILTERS = [f"user__ne={USER}", f"input__contains={quote_plus(WORDS)}", "session__any=zebra-rest,public"]
HEADER = "session_id,user_id,time,input,output\n"
# Where the test must see the text before it erases. The search afterwards covers every column.
PLANTED = {
    *("Session.external_id", "Session.user", "Session.tags", "Session.metadata", "Session.feedback"),
    *("Message.own_content", "Text.content", "Span.data", "Trace.named_user", "Trace.summary"),
    *("Row.key", "RowVersion.cells", "HistoryTurn.messages", "ConflictingLine.data"),
    *("EvaluationResult.reason", "Call.prompt", "Call.reply", "Call.verdict", "Replay.output", "Review.note"),
    *(
        "DatasetAutoPopulationRule.filter",
        "FormerFilter.filter",
        "Backfill.filter",
        "AuditEntry.before",
        "AuditEntry.after",
    ),
    *("Import.errors", "Import.file_name", "ImportChunk.data", "Report.figures", "Note.text"),
}


def echo(request):
    is_judge = request.json["model"] == "judge"
    return fake.verdict(False, reason=request.text) if is_judge else fake.content(f"Re: {request.text}")


def send_their_traffic(source, api):
    labels = {"user": USER, "tags": ["zebra"], "metadata": {"pet": "zebra"}, "feedback": [{"comment": WORDS}]}
    sessions = [
        {"id": "zebra-rest", "messages": chat(WORDS, *["zebra " * 20 * n for n in range(1, 26)]), **labels},
        {"id": "zebra-old", "messages": chat(WORDS, "zebra " * 500), **labels},
    ]
    api("POST", f"/sources/{source}/sessions", {"sessions": sessions}, status=200)
    named = {"user": USER, "metadata": {"pet": "zebra"}}
    asked = [f"u:{WORDS}"]
    traced = trace(
        (None, "agent", asked, ["a:zebra"], named), (0, "model", asked, []), session="zebra-traced"
    )
    rootless = trace((None, "other", [], []), (0, "guardrail", asked, [], named))[1:]
    post(source, skewed(traced + rootless, -YEARS))
    lines = f"zebra-file,{USER},,{WORDS},zebra\nzebra-file,{USER},zebra o'clock,q,a\n"
    started(source, HEADER + lines, name="chats.csv")


def test_no_table_keeps_anything_of_an_erased_user(
    team, source, dataset, provider, fake_provider, make_rule, make_evaluator, send, drain, monkeypatch
):
    api, fake_provider.behaviour = Api(team), echo
    monkeypatch.setattr(reports, "MAX_INLINE_RESULTS", 0)
    make_evaluator("judge", "llm_judge", **JUDGE)
    config = {"evaluators": [{"evaluator": "judge"}], "auto_run_on_append": True, "debounce_seconds": 0}
    api("POST", "/datasets/cases/configs", config | {"name": "recorded"})
    candidate = {"provider": "models", "model": "next"}
    api("POST", "/datasets/cases/configs", config | {"name": "replayed", "candidate": candidate})
    make_rule(dataset=dataset)
    mapping = {"output": "output", "user": "user", "feedback": "feedback", "session": "session_id"}
    whole = make_rule("session", mapping=mapping).dataset

    # Their own conversations, their feedback on another, and a trace that begins in a stranger's session.
    send_their_traffic(source, api)
    send("public", chat("Hello", "Hi"), user="bob", feedback=[{"comment": WORDS, "user": USER}])
    post(source, call(["u:Hello"], "a:Hi there", session_id="stranger"))
    root, child = trace(
        (None, "agent", ["u:zebra moved"], ["a:zebra"], {"user": USER}),
        (0, "model", ["u:zebra moved"], ["a:zebra"], {"session_id": "stranger"}),
        session="zebra-moved",
    )
    post(source, [child])
    drain(after=20)
    post(source, [root])
    draft(source, f"{HEADER}zebra-draft,{USER},,{WORDS},a\n", name=f"{USER}.csv")

    # Filters, of which one fails until its rule raises an alert.
    for number, query in enumerate(FILTERS):
        rule = make_rule("session", name=f"rule-{number}", filter=query)
        api("POST", f"/datasets/{rule.dataset}/rules/{rule}/backfill", {}, status=202)
        api("POST", f"/datasets/{rule.dataset}/picks", {"source": "bot", "filter": query}, status=202)
    waits = make_rule("session", name="waits", filter=f"user__any=carol,{USER}", quiet_seconds=3600)
    send("waiting", chat("Hello", "Wait"), user="carol")
    api("PATCH", f"/datasets/{waits.dataset}/rules/waits", {"filter": "tags__any=other"})
    drain()
    api("PATCH", f"/datasets/{rule.dataset}/rules/{rule}", {"filter": f"user__eq={USER}"})
    type(rule).objects.filter(pk=rule.pk).update(filter=f"user__eq={USER}&colour__eq=red")
    send("public", tags=["again"])
    for _ in range(3):
        ingestion.run_rule(rule_id=rule.pk, is_manual=True)
    assert Alert.objects.exists()

    # Rows that belong to no session, an edit, a review and a report.
    api("POST", "/datasets/cases/rows", {"rows": [{"cells": {"input": WORDS, "output": "a"}, "key": USER}]})
    for answer in ("zebra", "zebra, corrected"):
        started(dataset, json.dumps({"id": "zebra-line", "input": WORDS, "output": answer}), "cases.jsonl")
        drain()
    theirs = dataset.rows.filter(session__external_id="zebra-rest").first().pk
    api("PATCH", f"/datasets/cases/rows/{theirs}", {"cells": {"expected": WORDS}})
    review = {"row": theirs, "evaluator": "judge", "config": "recorded", "passed": True, "note": WORDS}
    api("POST", "/datasets/cases/reviews", {"reviews": [review]})
    for noted in (f"/datasets/cases/rows/{theirs}", "/sources/bot/sessions/zebra-rest"):
        api("POST", f"{noted}/notes", {"text": WORDS, "failure_modes": ["Off topic"]})
    drain()
    api("GET", "/datasets/cases/configs/recorded/breakdown?by=metadata.pet")
    with transaction.atomic():
        retention.delete_sessions(source, source.sessions.filter(external_id="zebra-old"))
    assert PLANTED - set(columns_holding("zebra")) == set()

    api("POST", "/erasures", {"user": USER}, status=200)
    api("POST", "/datasets/cases/rows/erase?q=zebra", {"all": True}, status=200)
    assert columns_holding("zebra") == []

    for each in (source, save_source(Source(team=team, name="later"))):
        send_their_traffic(each, api)
    send("public", feedback=[{"comment": WORDS, "user": USER}])
    tasks.sweep()
    drain(after=120)
    assert columns_holding("zebra") == []
    assert sorted(cells(whole)) == ["Hi", "Hi there", "Wait"]
    assert Row.objects.filter(dataset=dataset, state="current").count() == 3
