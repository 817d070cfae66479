"""Estimates the calls and the cost of replaying one row, from a dataset's newest conversations.

A new conversation is taken to be as long as the recorded one, within `max_turns`.
"""

from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from autopop.evaluators.base import CannotScore
from autopop.models import Dataset, RowVersion
from autopop.runs import scoring
from autopop.runs.remote import pricing
from autopop.runs.replay import formats, users
from autopop.runs.replay.candidate import Candidate
from autopop.text import jsontext
from autopop.traffic.messages import turn_starts

SAMPLE_ROWS = 20
SAMPLE_ROW_BYTES = 500_000
CHARACTERS_PER_TOKEN = 4
USUAL_TURNS = 5  # This is assumed until the dataset has a conversation.


class Estimate(NamedTuple):
    calls: float
    cost: float | None = None  # It is None if a model has no price, or nothing is billed.


class _Use(NamedTuple):
    """What one speaker is asked in one conversation."""

    calls: float
    characters_in: float = 0
    characters_out: float = 0


def per_row(settings: dict[str, Any] | None, dataset: Dataset) -> Estimate:
    """`settings` is a config's candidate. It counts the simulated user's calls, and no evaluator's."""
    if not settings or not settings.get("user"):
        return Estimate(calls=int(bool(settings)))
    candidate = Candidate.model_validate(settings)
    newest = dataset.current_rows().reverse().values("version")[:SAMPLE_ROWS]
    rows = RowVersion.objects.filter(pk__in=newest, size__lte=SAMPLE_ROW_BYTES).values_list(
        "cells", flat=True
    )
    sample = []
    for cells in rows:
        with suppress(scoring.MissingInput, CannotScore):
            sample.append(_uses(candidate, cells))
    if not sample:
        turns = min(USUAL_TURNS, getattr(candidate.user, "max_turns", USUAL_TURNS))
        return Estimate(calls=turns * len(candidate.speakers()))
    means = [_Use(*map(fmean, zip(*uses, strict=True))) for uses in zip(*sample, strict=True)]
    return Estimate(sum(use.calls for use in means), _cost(candidate, means, dataset))


def _uses(candidate: Candidate, cells: dict[str, Any]) -> list[_Use]:
    found = scoring.inputs_of(candidate, candidate.paths, cells)
    recorded = formats.read_messages(found["messages"], "messages")
    starts = turn_starts(each.role for each in recorded)
    turns = min(len(starts), max_turns := getattr(candidate.user, "max_turns", len(starts)))
    replayed = recorded[: [*starts, len(recorded)][turns]]

    def size(*roles: str) -> int:
        return sum(each.seal().size for each in replayed if each.role in roles)

    # Each call repeats the prompt and, on average, half of the conversation.
    calls = turns + sum(bool(each.tool_calls) for each in replayed if candidate.tools)
    prompt = len(candidate.system_prompt(found, recorded)) + len(jsontext.encode(candidate.tools))
    said = size("user", "assistant")
    history = said + size("tool") if candidate.tools else said
    uses = [_Use(calls, calls * (prompt + history / 2), size("assistant"))]
    if isinstance(candidate.user, users.SimulatedUser):
        calls = min(turns, max_turns - 1)
        uses.append(_Use(calls, calls * (len(users.prompt_for(recorded)) + said / 2), size("user")))
    return uses


def _cost(candidate: Candidate, uses: list[_Use], dataset: Dataset) -> float | None:
    costs = []
    for speaker, use in zip(candidate.speakers(), uses, strict=True):
        provider = dataset.team.providers.filter(name=speaker.provider).first()
        if price := provider and pricing.price_of(provider, speaker.model):
            costs.append(use.characters_in * price.input + use.characters_out * price.output)
        elif not provider or provider.is_billed:
            return None
    return sum(costs) / CHARACTERS_PER_TOKEN / 1e6 if costs else None
