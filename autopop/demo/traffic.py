"""When the made-up conversations happen, and how they reach the source."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from operator import itemgetter
from random import Random
from time import sleep

from autopop.db import clock, queue
from autopop.demo.conversations import NEW_BOT, OLD_BOT, Bot, ScriptedConversation, shop
from autopop.models import EvaluationConfig, Source
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.store import store

SEED = 1
HISTORY_CONVERSATIONS = 420
TRICKLE_CONVERSATIONS = 50
TRICKLE_GAP = timedelta(seconds=6)
# How busy each hour of the day is, in UTC.
HOURLY_WEIGHTS = (1, 1, 1, 1, 1, 2, 3, 5, 8, 10, 11, 12, 13, 12, 10, 9, 9, 10, 12, 13, 10, 7, 4, 2)
# The worse version is still live, because a drop that is over raises no alert.
NEW_BOT_AGE = timedelta(hours=36)


def history(now: datetime) -> list[SessionUpdate]:
    """The past week's conversations. The newest are with a worse version of the bot."""
    random = Random(SEED)
    # The last ten minutes are left out, so that every conversation has had time to end.
    minutes = [now - timedelta(minutes=ago) for ago in range(10, 7 * 24 * 60)]
    starts = random.choices(
        minutes, [HOURLY_WEIGHTS[minute.hour] for minute in minutes], k=HISTORY_CONVERSATIONS
    )
    conversations = []
    for start in sorted(starts):
        bot = OLD_BOT if start < now - NEW_BOT_AGE else NEW_BOT
        start += timedelta(seconds=random.randrange(60))
        conversations.append(_random_conversation(random, bot=bot, start=start, typing_seconds=25))
    return conversations


def trickle(source: Source, *, at_each_start: Callable[[], None] = lambda: None) -> None:
    """Send overlapping conversations as they happen, until they run out or the source is deleted."""
    random = Random(SEED + source.session_count)
    now = clock.now()
    conversations = [
        _random_conversation(random, bot=NEW_BOT, start=now + number * TRICKLE_GAP, typing_seconds=6)
        for number in range(TRICKLE_CONVERSATIONS)
    ]
    steps = [step for conversation in conversations for step in _steps(conversation)]
    starts = {conversation.started_at for conversation in conversations}
    for due_at, update in sorted(steps, key=itemgetter(0)):
        sleep(max(0, (due_at - clock.now()).total_seconds()))
        try:
            store(source_id=source.pk, updates=[update], append=True)
        except Source.DoesNotExist:
            return
        if due_at in starts:
            # Workers look for a drop in scores once a minute, which is too long for a visitor to wait.
            configs = EvaluationConfig.objects.filter(dataset__team=source.team_id, auto_run_on_append=True)
            queue.wake_all(queue.CHECK_SCORES, configs.values_list("pk", flat=True))
            at_each_start()


def _random_conversation(
    random: Random, *, bot: Bot, start: datetime, typing_seconds: float
) -> SessionUpdate:
    scenarios = shop().scenarios
    [scenario] = random.choices(scenarios, [each.weight for each in scenarios])
    return ScriptedConversation(
        scenario, bot=bot, start=start, typing_seconds=typing_seconds, random=random
    ).play()


def _steps(conversation: SessionUpdate) -> Iterator[tuple[datetime, SessionUpdate]]:
    """An update for each message, with its time. The tags and the ending come with the last."""
    messages = conversation.messages or []
    for message in messages:
        assert message.created_at is not None
        unfinished = {} if message is messages[-1] else {"tags": None, "ended": False}
        yield message.created_at, conversation.model_copy(update={"messages": [message], **unfinished})
