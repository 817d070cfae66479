"""Whatever happens to a source and its rules, every session ends up somewhere that can be explained."""

import random

import pytest

from autopop.datasets.rows import delete_rows
from autopop.models import Row, Rule
from autopop.rules import backfills, editing
from autopop.rules.explain import explain
from tests.helpers.chats import chat

FILTERS = ["", "", "tags__any=x", "tags__any=y", "output__contains=a"]
DAY = 24 * 3600


@pytest.mark.parametrize("seed", range(6))
def test_no_history_loses_a_session(seed, make_rule, make_dataset, send, drain, source):
    dice = random.Random(seed)
    dataset = make_dataset(mode="session" if seed % 4 == 0 else "message")
    options = {
        "filter": FILTERS,
        "daily_cap": [None, None, 1, 2],
        "skip_duplicates": [False, True],
        "quiet_seconds": [0, 60],
        "sample_rate": [1, 1, 0.5],
        "mapping": [{}, {"output": "output"}],
    }
    for name in ["one", "two"][: 1 + seed % 2]:
        make_rule(dataset=dataset, name=name, **{key: dice.choice(each) for key, each in options.items()})
    log, texts = [], {}

    def places():
        return [
            (rule.name, session.external_id, each.turn, each.status.state.value)
            for rule in Rule.objects.all()
            for session in source.sessions.all()
            for each in explain(rule, session)
        ]

    for _ in range(40):
        rule, session = dice.choice(list(Rule.objects.order_by("pk"))), dice.choice("st")
        step = dice.choice(
            [*["send"] * 5, *["drain"] * 4, "tag", "edit", "pause", "resume", "fill", "delete"]
        )
        detail = None
        if step == "send":
            kept = texts.get(session, "")[: dice.randrange(3)]
            detail = texts[session] = kept + "".join(dice.choices("ab", k=dice.randint(1, 3)))
            send(session, chat("hi", "hello", *detail))
        elif step == "tag":
            send(session, tags=(detail := [dice.choice("xy")]))
        elif step == "edit":
            key = dice.choice(list(options))
            setattr(rule, *(detail := (key, dice.choice(options[key]))))
            editing.save_rule(rule)
        elif step == "pause":
            editing.pause(rule)
        elif step == "resume":
            editing.resume(rule, skip_ahead=(detail := dice.random() < 0.5))
        elif step == "fill":
            backfills.start(rule)
        elif step == "delete" and (row := dataset.current_rows().order_by("pk").first()):
            delete_rows(dataset=dataset, rows=Row.objects.filter(pk=row.pk))
        elif step == "drain":
            drain(detail := dice.choice([0, 100, DAY]))
        log.append((step, rule.name, session, detail))
        if step == "drain":
            assert not [each for each in places() if each[3] == "missing"], log

    for rule in Rule.objects.all():
        editing.resume(rule)
    for _ in range(8):
        drain(DAY)
    assert not [each for each in places() if each[3] in ("missing", "waiting", "capped", "held")], log
    for rule in Rule.objects.all():
        backfills.start(rule)
        drain()
    assert not [each for each in places() if each[3] in ("missing", "passed_over", "before_rule")], log
    dataset.refresh_from_db()
    assert dataset.row_count == dataset.current_rows().count()
    for rule in Rule.objects.all():
        assert not rule.history.exclude(error="").exists()
    assert sum(rule.rows_added for rule in Rule.objects.all()) == Row.objects.count()
