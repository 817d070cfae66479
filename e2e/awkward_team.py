"""A team with one of everything, in text that is hard to lay out: very long, right-to-left and CJK."""

from e2e.harness import post, wait_for
from tests.helpers.chats import chat
from tests.helpers.fake_provider import content, status, verdict
from tests.helpers.otlp import chat_span, traces

UNBROKEN = "Donaudampfschifffahrtsgesellschaftskapitaen" * 3
ARABIC = "طلبتُ الحذاء رقم 42 قبل أسبوعين (Order #1234) ولم يصل بعد، فمتى أستردّ نقودي؟"
HEBREW = "אנחנו מצטערים על העיכוב, ההחזר יגיע תוך 5 ימי עסקים (CASE-77)."
CJK = "注文した商品がまだ届いていません。我们对延误深表歉意，退款将在五个工作日内到账。환불은 곧 처리됩니다。"
TEXTS = [UNBROKEN, ARABIC, HEBREW, CJK]
LABELS = [text[:60].strip() for text in TEXTS]

FINISH = """
from django.contrib.auth.models import User
from autopop.db import clock
from autopop.models import Team
from autopop.teams import invitations
from autopop.teams.keys import create_key

team, user = Team.objects.get(name={team!r}), User.objects.get(username={username!r})
colleague = User.objects.create(username={colleague!r}, email={colleague!r})
link = invitations.invite(team, by=user, role="editor", email="invited." + {colleague!r})
create_key(team=team, name={key!r})
rule = team.datasets.get().rules.get()
alert = {{"subject": "made-up", "message": f"{{rule}} failed.", "opened_at": clock.now()}}
team.alerts.create(kind="rule_disabled", rule=rule, **alert)
session = rule.source.sessions.get(external_id="traced")
broad = rule.source.topic_set.create(name={broad!r})
rule.source.sessions.update(topic=rule.source.topic_set.create(name={key!r}, parent=broad))
print(
    broad.pk,
    team.memberships.create(user=colleague).pk, team.api_keys.latest("pk").pk, link.rpartition("/")[2],
    rule.source.sessions.earliest("pk").pk, session.pk, session.messages.earliest("pk").pk,
    rule.dataset.rows.earliest("pk").version_id,
)
"""
FINISHED = ["topic", "member", "key", "token", "session", "traced", "message", "version"]
FAILURE_MODE = "from autopop.models import FailureMode\nprint(FailureMode.objects.get(team__name={!r}).pk)"


def long_name(noun):
    return f"{noun}_{UNBROKEN}"[:100]


def _answer(request):
    text = TEXTS[len(request.text) % len(TEXTS)]
    if request.json.get("model") == CJK:
        return content(f"{text} Sorry.")
    if "unanswerable" in request.text:
        return status(400, message=f"{UNBROKEN} {ARABIC}")
    return verdict(LABELS[TEXTS.index(text)], reason=f"{text} {text}")


def _sessions():
    call = {"id": "1", "function": {"name": UNBROKEN, "arguments": {text: text for text in TEXTS}}}
    for asked, said in zip(TEXTS, [*TEXTS[1:], f"unanswerable {UNBROKEN}"], strict=True):
        messages = [
            {"role": "system", "content": said},
            {"role": "user", "content": asked, "name": asked},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": asked},
            {"role": "assistant", "content": f"{said} " * 3, "model": UNBROKEN, "tags": LABELS},
            *chat(said, asked),
        ]
        feedback = [{"thumb": "down", "comment": said, "user": asked}]
        details = {"user": asked, "tags": LABELS, "metadata": {"topic": said, asked: said}}
        yield {"id": asked, "messages": messages, "feedback": feedback, **details}


def fill(team, server, models):
    """Returns a value for each parameter of the pages' addresses, and a few others."""

    def get(path):
        return team.api.get(path).raise_for_status().json()

    def run(config, **options):
        started = post(team, f"{rows}/configs/{config}/runs", type="full", **options)["id"]
        wait_for(lambda: get(f"/runs/{started}")["finished_at"])
        return started

    def upload(**fields):
        lines = f'input,output,{UNBROKEN}\n"{ARABIC}","{HEBREW}",{CJK}\n{CJK},too,many,cells\n'
        sent = team.api.post(f"{rows}/imports", data=fields, files={"file": (f"{UNBROKEN}.csv", lines)})
        return sent.raise_for_status().json()["id"]

    nouns = ["source", "dataset", "rule", "config", "replay", "evaluator", "check", "provider", "channel"]
    names = {noun: long_name(noun) for noun in nouns}
    source, dataset, rule, config, replay, judge, check, provider, channel = names.values()
    rows = f"/datasets/{dataset}"
    models.behaviour = _answer

    post(team, "/sources", name=source)
    post(team, "/datasets", name=dataset, mode="message")
    post(team, "/providers", name=provider, kind="openai", base_url=models.url, api_key="sk-made-up")
    post(team, "/channels", name=channel, type="webhook", url=models.url, kinds=["source_silent"])
    settings = {"provider": provider, "model": UNBROKEN, "prompt": f"{ARABIC}\n{{{{ output }}}}"}
    settings |= {"output": "label", "labels": LABELS, "passing_labels": LABELS[:2]}
    post(team, "/evaluators", name=judge, kind="llm_judge", settings=settings)
    post(team, "/evaluators", name=check, kind="contains", settings={"text": HEBREW})
    uses = [{"evaluator": judge}, {"evaluator": check}]
    tagging = {"tag_rules": [{"when": "failed", "tag": ARABIC}]}
    post(team, f"{rows}/configs", name=config, evaluators=[uses[0] | tagging, uses[1]])
    candidate = {"provider": provider, "model": CJK, "system": ARABIC}
    post(team, f"{rows}/configs", name=replay, evaluators=uses, candidate=candidate)
    post(team, f"{rows}/rules", name=rule, source=source, quiet_seconds=0, filter=f"tags__any={LABELS[0]}")
    post(team, f"/sources/{source}/sessions", sessions=list(_sessions()))
    traced = traces(chat_span(ARABIC, UNBROKEN, session="traced"), service=source)
    team.api.post(f"{server.url}/v1/traces", json=traced).raise_for_status()
    imported = upload()
    wait_for(lambda: get(rows)["row_count"] == 2 * len(TEXTS) + 1)
    wait_for(lambda: team.api.get(f"/sources/{source}/sessions/traced").is_success)

    ids = sorted(row["id"] for row in get(f"{rows}/rows")["items"])
    snapshot = post(team, f"{rows}/snapshots", name=long_name("snapshot"))["name"]
    team.api.patch(f"{rows}/rows/{ids[0]}", json={"cells": {CJK: ARABIC, "expected": LABELS[1]}})
    run(config, snapshot=snapshot)
    baseline, replayed = run(config), run(replay)
    about = {"evaluator": judge, "config": config}
    verdicts = [
        {"label": label, "note": text, "reviewer": text} for label, text in zip(LABELS, TEXTS, strict=True)
    ]
    post(
        team,
        f"{rows}/reviews",
        reviews=[about | each | {"row": row} for each, row in zip(verdicts, ids, strict=False)],
    )
    post(team, f"/channels/{channel}/test")
    post(team, f"{rows}/rules/{rule}/backfill")
    colleague = f"{UNBROKEN[:60]}@{team.name[:20]}.example"
    made = server.python(
        FINISH.format(
            team=team.name, username=team.username, colleague=colleague, key=ARABIC, broad=UNBROKEN[:100]
        )
    )
    return names | {
        **dict(zip(FINISHED, made.split(), strict=True)),
        "team": team.name,
        "kind": "llm_judge",
        "row": ids[0],
        "note": post(team, f"{rows}/rows/{ids[0]}/notes", text=UNBROKEN, failure_modes=[UNBROKEN[:100]])[
            "id"
        ],
        "mode": server.python(FAILURE_MODE.format(team.name)),
        "snapshot": snapshot,
        "run": replayed,
        "baseline": baseline,
        "baseline_name": team.api.put(f"{rows}/baselines/main", json={"run": baseline}).json()["name"],
        "result": get(f"/runs/{replayed}/results")["items"][0]["id"],
        "labels_id": post(team, f"{rows}/label-imports", **about, path="expected", reads_as="label")["id"],
        "job": upload(draft="true"),
        "imported": imported,
    }
