"""The steps from an empty team to its first score, as far as its flags allow."""

from collections.abc import Collection
from typing import NamedTuple

from django.urls import reverse

from autopop.models import EvaluationConfig, HourlyRollup, Rule, Team
from autopop.teams import flags


class ChecklistItem(NamedTuple):
    name: str
    is_done: bool
    title: str
    words: str
    action: str
    url: str  # empty until an earlier step is done


def has_scores(team: Team) -> bool:
    configs = EvaluationConfig.objects.filter(dataset__team=team)
    return HourlyRollup.objects.filter(config__in=configs, scored__gt=0).exists()


def steps(team: Team, *, flags_on: Collection[str]) -> list[ChecklistItem]:
    def url(name: str, *things: object) -> str:
        return reverse(name, args=[team.name, *things]) if all(things) else ""

    source = team.sources.order_by("-session_count", "pk").first()
    has_traffic = team.sources.filter(last_received_at__isnull=False).exists()
    first = "A source is one chatbot or app that sends its conversations here."
    send = "By OpenTelemetry, by REST or from a file."
    found = [
        ChecklistItem("source", bool(source), "Add a source", first, "New source", url("new_source")),
        ChecklistItem(
            "traffic", has_traffic, "Send a conversation", send, "Connect or import", url("source", source)
        ),
    ]
    if flags.EVALUATIONS not in flags_on:
        return found
    dataset = team.datasets.order_by("-row_count", "pk").first()
    text = "A table of cases: a row for each turn, or for each conversation."
    found.append(
        ChecklistItem("dataset", bool(dataset), "Make a dataset", text, "New dataset", url("new_dataset"))
    )
    if flags.AUTO_POPULATE in flags_on:
        has_rule = Rule.objects.filter(dataset__team=team).exists()
        text = "It fills a dataset with the conversations that match its filter."
        found.append(
            ChecklistItem("rule", has_rule, "Add a rule", text, "New rule", url("new_rule", dataset))
        )
    text = "A config chooses the evaluators that score a dataset's rows."
    return [
        *found,
        ChecklistItem(
            "scores", has_scores(team), "Score the rows", text, "New config", url("new_config", dataset)
        ),
    ]
