"""The demo's team, with its user, source, datasets, rules and checks."""

from collections.abc import Sequence
from itertools import chain, count
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Manager
from django.utils.crypto import get_random_string

from autopop.datasets.manage import save_dataset
from autopop.db import clock
from autopop.demo import release_check, traffic
from autopop.evaluation.configs import EvaluatorUse, save_config
from autopop.evaluation.evaluators import save_evaluator
from autopop.models import (
    Dataset,
    EvaluationConfig,
    Evaluator,
    Flag,
    Mode,
    Role,
    Rule,
    Source,
    Team,
    TopicStatus,
)
from autopop.reviews import regression_sets
from autopop.rules.editing import save_rule
from autopop.teams.accounts import DEMO_USER, create_team
from autopop.topics import jobs as topic_jobs
from autopop.traffic.sources import save_source
from autopop.traffic.store import store

SOURCE = "made-up-shop-bot"
REGRESSION_SET = "regression-set"

SENTENCE_END = r"[.!?。？؟]$"
TIME_FRAME = r"\d+ ?(working days|hours|minutes|días|Minuten|営業日|أيام)"
SUBJECT = """\
KEYWORDS = {
    "refund": ["refund", "return", "money back", "damaged", "cancel"],
    "delivery": ["deliver", "parcel", "tracking", "ship", "arrive", "address"],
    "billing": ["charge", "payment", "invoice", "card", "code", "bank", "plus"],
    "account": ["account", "password", "data", "e-mail", "email"],
    "product": ["wash", "bulb", "lamp", "warranty", "cast iron", "oven", "size", "stock"],
}


def evaluate(input, output):
    text = f"{input} {output}".lower()
    for subject, words in KEYWORDS.items():
        for word in words:
            if word in text:
                return {"label": subject, "reason": f"The turn mentions “{word}”."}
    return {"label": "other"}
"""


class Demo(NamedTuple):
    team: Team
    username: str
    password: str
    source: Source | None  # None once someone has deleted or renamed it.


@transaction.atomic
def prepare(web_url: str) -> Demo:
    """Make the team and its history if there is none, and give its user a fresh password.

    `web_url` is the address at which workers reach the web server, which serves the demo's providers.
    """
    team = Team.objects.locked().filter(is_demo=True).first() or _create_team(web_url)
    user = _own_user() or User(username=_free_name(User.objects, "username"), **DEMO_USER)
    password = get_random_string(16)
    user.set_password(password)
    user.save()
    team.memberships.get_or_create(user=user, defaults={"role": Role.ADMIN})
    return Demo(team, user.username, password, team.sources.filter(name=SOURCE).first())


def do_without_model(source: Source) -> str | None:
    """If workers cannot get the embedding model, return why, and have the regression set compare words."""
    state = topic_jobs.state(source)
    if state.status != TopicStatus.FAILED:
        return None
    for rule in source.rules.filter(dataset__name=REGRESSION_SET):
        if rule.skip_similar:
            rule.skip_similar |= {"threshold": 1.0}
            save_rule(rule)
    return state.message


def _own_user() -> User | None:
    """The demo's user, unless it has gained access to anything real, because its password gets printed."""
    ordinary = User.objects.filter(**DEMO_USER, is_active=True, is_staff=False, is_superuser=False)
    return ordinary.exclude(memberships__team__is_demo=False).first()


def _free_name(among: Manager[Any], field: str) -> str:
    names = chain(["demo"], (f"demo-{number}" for number in count(2)))
    return next(name for name in names if not among.filter(**{f"{field}__iexact": name}).exists())


def _create_team(web_url: str) -> Team:
    team = create_team(name=_free_name(Team.objects, "name"), is_demo=True)
    # Where a feature is being rolled out team by team, the demo is one of those teams.
    team.flags.set(Flag.objects.filter(everyone=None))
    source = save_source(Source(team=team, name=SOURCE, topics=True))

    def check(name: str, kind: str, **settings: Any) -> Evaluator:
        return save_evaluator(Evaluator(team=team, name=name), kind=kind, settings=settings)

    answers = save_dataset(Dataset(team=team, name="support-answers", mode=Mode.MESSAGE))
    save_rule(Rule(dataset=answers, source=source, name="every-answer", quiet_seconds=4))
    length = check("sensible-length", "length", min=30, max=500)
    finishes = check("finishes-its-sentence", "regex", pattern=SENTENCE_END)
    quality = _score(answers, "answer-quality", [finishes, length, check("subject", "python", code=SUBJECT)])

    cases = save_dataset(Dataset(team=team, name="refunds-and-escalations", mode=Mode.SESSION))
    tagged = "tags__any=refund,escalated"
    save_rule(Rule(dataset=cases, source=source, name="refund-or-escalated", filter=tagged, quiet_seconds=20))
    case_number = check("gives-case-number", "contains", text="CASE-", case_sensitive=True)
    _score(
        cases, "follow-through", [case_number, check("says-how-long", "regex", pattern=TIME_FRAME), length]
    )

    release_check.create(team, web_url)

    regressions = Dataset(team=team, name=REGRESSION_SET, mode=Mode.MESSAGE)
    regression_sets.set_up(quality, to=regressions, evaluator_ids=[finishes.pk, length.pk])

    # This comes last, because rules and configs take only what arrives after they are made.
    store(source_id=source.pk, updates=traffic.history(clock.now()))
    return team


def _score(dataset: Dataset, name: str, evaluators: Sequence[Evaluator]) -> EvaluationConfig:
    config = EvaluationConfig(dataset=dataset, name=name, auto_run_on_append=True, debounce_seconds=2)
    return save_config(config, evaluators=[EvaluatorUse(evaluator) for evaluator in evaluators])
