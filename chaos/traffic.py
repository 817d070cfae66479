"""Clients that retry until they are acknowledged, and their own record of what was."""

import itertools
import json
import random
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx

from chaos import agents

PAUSE_SECONDS = 0.5
SLOW_TOOL_SECONDS = 4  # long enough for a worker to derive the open trace
DATASETS = {"turns": "message", "chats": "session", "cases": "message"}
# Two datasets share answers, and their jobs may both pay for one at the same instant. With a judge for each
# dataset, only a fault can repeat a call.
EVALUATORS = {dataset: ("quick", f"{dataset}-judge") for dataset in DATASETS}
# The dataset `varied` must get one row for a case, however it is worded, and only some cases of each group.
WORDINGS = [
    "I want a refund for my order",
    "I would like a refund for my order",
    "i want a REFUND for my order!",
]
GROUP_CASES, GROUP_ROWS = 3, 2


def set_up(product, judge):
    post = product.post
    post("/providers", name="models", kind="openai", base_url=judge.url, api_key="made-up")
    post("/evaluators", name="quick", kind="contains", settings={"text": "sorry"})
    for name, mode in DATASETS.items():
        asks = {"provider": "models", "model": "m", "prompt": f"Kind in {name}? {{{{ output }}}}"}
        post("/evaluators", name=f"{name}-judge", kind="llm_judge", settings=asks)
        post("/datasets", name=name, mode=mode)
        uses = [{"evaluator": evaluator} for evaluator in EVALUATORS[name]]
        post(
            f"/datasets/{name}/configs",
            name="checks",
            evaluators=uses,
            auto_run_on_append=True,
            debounce_seconds=1,
        )
    for source in ("bot", "traced"):
        post("/sources", name=source)
    for name in ("turns", "chats"):
        rules = f"/datasets/{name}/rules"
        post(rules, name="kept", source="bot", filter="tags__any=keep", quiet_seconds=0)
        post(rules, name="rival", source="bot", filter="tags__any=keep", quiet_seconds=1)
        post(rules, name="traced", source="traced", quiet_seconds=1)
    post("/datasets", name="varied", mode="message")
    for tag in ("left", "right"):
        post(
            "/datasets/varied/rules",
            name=tag,
            source="bot",
            filter=f"tags__any={tag}",
            quiet_seconds=0,
            skip_similar={"columns": ["input"]},
            max_per_group={"by": "metadata.group", "rows": GROUP_ROWS},
        )


@dataclass
class Conversation:
    texts: list = field(default_factory=list)  # questions and answers in turn
    replaced: list = field(default_factory=list)
    is_wanted: bool = False
    transcript: list | None = None  # every message's text, if it has more than questions and answers


class Request(NamedTuple):
    path: str
    body: dict
    is_mid_turn: bool = False  # it is sent even if the traffic is stopping
    delay: float = 0


def chat(texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


class Traffic:
    """Each client is a generator of requests. It is resumed, and so records one, only after a 2xx answer."""

    def __init__(self, product, seed, *, pause=PAUSE_SECONDS):
        self.product, self.pause = product, pause
        self.conversations = defaultdict(Conversation)
        self.rows = {}
        self.cases = set()  # the numbers of those that were sent for `varied`
        self.traces = {}  # by id, the texts of each model call in an agent's trace
        self.answers = Counter()
        self.problems = []
        self._is_stopping, self._is_abandoned = threading.Event(), False
        clients = [self._transcripts, self._appends, self._spans, self._keyed_rows, self._agent, self._agent]
        clients.append(self._repeats)
        self._threads = [
            threading.Thread(target=self._drive, args=[client(random.Random(f"{seed}/{n}"))], daemon=True)
            for n, client in enumerate(clients)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._is_stopping.set()
        for thread in self._threads:
            thread.join(0 if exception[0] else 60)
            if thread.is_alive():
                self.problems.append("A client's last request was never acknowledged.")
        self._is_abandoned = True

    def _drive(self, requests):
        for path, body, is_mid_turn, delay in itertools.starmap(Request, requests):
            if self._is_stopping.wait(self.pause + delay) and not is_mid_turn:
                return
            while not self._send(path, body):
                if self._is_abandoned:
                    return
                time.sleep(PAUSE_SECONDS)

    def _send(self, path, body):
        if not (url := self.product.url):
            return False
        try:
            answer = self.product.http.post(url + path, json=body, headers={"X-Autopop-Source": "traced"})
        except httpx.TransportError:
            self.answers["lost"] += 1
            return False
        self.answers["acknowledged" if answer.is_success else answer.status_code] += 1
        if not answer.is_success and answer.status_code != 503:
            self.problems.append(f"{path} answered {answer.status_code}: {answer.text[:200]}")
        return answer.is_success

    def _transcripts(self, dice):
        untagged = []
        for number in itertools.count():
            name = f"transcript-{number}"
            for turn in range(dice.randint(1, 3)):
                before = self.conversations[name].texts if turn else []
                texts = [*before, *_exchange(dice, name, turn)]
                yield _update(name, messages=chat(texts))
                self.conversations[name].texts = texts
                if turn == 0:
                    yield from self._tag(dice, name, untagged)
                if dice.random() < 0.3:
                    again = [*texts[:-1], _answer(dice, f"{name}/{turn}, regenerated")]
                    yield _update(name, messages=chat(again))
                    self.conversations[name].texts = again
                    self.conversations[name].replaced.append(texts[-1])

    def _appends(self, dice):
        untagged = []
        for number in itertools.count():
            name = f"appended-{number}"
            for turn in range(dice.randint(1, 3)):
                texts = _exchange(dice, name, turn)
                messages = [{**each, "id": f"{turn}-{each['role']}"} for each in chat(texts)]
                yield f"/api/v1/sources/bot/sessions/{name}/messages", {"messages": messages}
                self.conversations[name].texts += texts
            yield from self._tag(dice, name, untagged)

    def _tag(self, dice, name, untagged):
        """Tags this conversation, one from long ago, or none."""
        untagged.append(name)
        if (roll := dice.random()) < 0.7:
            chosen = untagged.pop(-1 if roll < 0.45 else dice.randrange(len(untagged)))
            yield _update(chosen, tags=["keep"])
            self.conversations[chosen].is_wanted = True

    def _spans(self, dice):
        for number in itertools.count():
            name, texts = f"traced-{number}", []
            for turn in range(dice.randint(1, 3)):
                texts = [*texts, *_exchange(dice, name, turn)]
                yield "/v1/traces", _export(dice, name, texts)
                self.conversations[name] = Conversation(texts, is_wanted=True)

    def _agent(self, dice):
        client = dice.randbytes(4).hex()
        for number in itertools.count():
            name, texts = f"agent-{client}-{number}", []
            history = [agents.Message("system", agents.PROMPT)]
            for turn in range(dice.randint(2, 12)):
                exchange = [text + agents.FILLER for text in _exchange(dice, name, turn)]
                messages = agents.turn(f"{name}/{turn}", *exchange, rounds=dice.choice([1, 2, 2, 3, 4, 11]))
                is_named = dice.random() < 0.6
                spans = list(agents.spans(dice, name, history, messages, names_every_span=is_named))
                yield from _in_batches(dice, spans, is_named=is_named)
                self.traces[spans[0]["traceId"]] = agents.model_texts(history, messages)
                texts, history = texts + exchange, history + messages
                transcript = [message.content for message in history]
                self.conversations[name] = Conversation(texts, is_wanted=True, transcript=transcript)

    def _repeats(self, dice):
        """Each case comes in every wording at once, for two rules and a backfill to race for."""
        for case in itertools.count():
            sessions = {}
            for number, wording in enumerate(dice.sample(WORDINGS, len(WORDINGS))):
                name = f"repeat-{case}-{number}"
                # Numbers in JSON must be equal, so no case resembles another.
                texts = [json.dumps({"case": case, "text": wording}), _answer(dice, name)]
                fields = {"tags": [("left", "right")[number % 2]], "metadata": {"group": case // GROUP_CASES}}
                sessions[name] = texts, {"id": name, "messages": chat(texts), **fields}
            yield "/api/v1/sources/bot/sessions", {"sessions": [sent for _, sent in sessions.values()]}
            self.conversations.update({name: Conversation(texts) for name, (texts, _) in sessions.items()})
            self.cases.add(case)
            if case % 30 == 5:
                yield "/api/v1/datasets/varied/rules/left/backfill", {}

    def _keyed_rows(self, dice):
        for number in itertools.count():
            key = f"case-{number}"
            output = _answer(dice, key)
            yield "/api/v1/datasets/cases/rows", {"rows": [{"key": key, "cells": {"output": output}}]}
            self.rows[key] = output
            if number % 30 == 5:  # it races the rules, and must add nothing twice
                yield f"/api/v1/datasets/{dice.choice(['turns', 'chats'])}/rules/kept/backfill", {}


def _answer(dice, label):
    return f"Made-up answer {label}: {dice.choice(['sorry', 'no'])}."


def _exchange(dice, name, turn):
    return [f"Made-up question {name}/{turn}?", _answer(dice, f"{name}/{turn}")]


def _in_batches(dice, spans, *, is_named):
    """A few spans a request. Sometimes a tool is slow, and the turn stands unfinished for a while."""
    # An answer that waited alone for its session id would rightly get a row in a session of its own.
    last = len(spans) - (1 if is_named else 2)
    starts = [0]
    while starts[-1] < last:
        starts.append(min(starts[-1] + dice.randint(1, 5), last))
    slow = dice.randrange(1, len(starts)) if dice.random() < 0.3 else None
    for index, (start, end) in enumerate(itertools.pairwise([*starts, len(spans)])):
        delay = SLOW_TOOL_SECONDS if index == slow else 0
        yield Request("/v1/traces", _envelope(spans[start:end]), is_mid_turn=index > 0, delay=delay)


def _update(name, **fields):
    return "/api/v1/sources/bot/sessions", {"sessions": [{"id": name, **fields}]}


def _export(dice, name, texts):
    said = [{"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in chat(texts)]
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": name,
        "gen_ai.input.messages": json.dumps(said[:-1]),
        "gen_ai.output.messages": json.dumps(said[-1:]),
    }
    span = {
        "traceId": dice.randbytes(16).hex(),
        "spanId": dice.randbytes(8).hex(),
        "name": "chat",
        "startTimeUnixNano": str(time.time_ns() - 10**8),
        "endTimeUnixNano": str(time.time_ns()),
        "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
    }
    return _envelope([span])


def _envelope(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
