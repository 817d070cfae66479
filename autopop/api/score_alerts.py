from dataclasses import dataclass
from typing import Annotated

from django.db import transaction
from django.http import Http404
from pydantic import Field

from autopop.alerts import score_drops
from autopop.api.base import OPTIONAL, Body, Request, Router, fill
from autopop.api.configs import find_config
from autopop.models import MonitorMode, ScoreMonitor
from autopop.teams import edits, flags

router = Router("Score alerts", flag=flags.EVALUATIONS)
PATH = "/datasets/{dataset}/configs/{config}/score-alerts/{evaluator}"


class ScoreAlertChange(Body):
    mode: MonitorMode = OPTIONAL
    threshold: float | None = Field(None, description="A pass rate, or a mean if nothing passes or fails.")
    min_rows: Annotated[int, Field(description="The fewest rows to judge by. 30 by default.")] = OPTIONAL


@dataclass
class ScoreAlertOut:
    mode: MonitorMode
    threshold: float | None
    min_rows: int
    lower_is_better: Annotated[bool, Field(description="It watches for a rise in the mean.")]


def _find(request: Request, dataset: str, config: str, evaluator: str) -> ScoreMonitor:
    watch = score_drops.monitor_named(find_config(request, dataset, config), evaluator)
    if watch is None:
        raise Http404("evaluator", f"The config has no evaluator “{evaluator}”. Read the config to find it.")
    return watch


def _show(watch: ScoreMonitor) -> ScoreAlertOut:
    return fill(ScoreAlertOut, watch, lower_is_better=score_drops.alerts_on_rise(watch))


@router.get(PATH, response=ScoreAlertOut)
def read_score_alert(request: Request, dataset: str, config: str, evaluator: str) -> ScoreAlertOut:
    return _show(_find(request, dataset, config, evaluator))


@router.patch(PATH, response=ScoreAlertOut)
@transaction.atomic
def update_score_alert(
    request: Request, dataset: str, config: str, evaluator: str, body: ScoreAlertChange
) -> ScoreAlertOut:
    """An open alert is closed by a new mode, or by settings under which it would not have opened."""
    watch = edits.locked(_find(request, dataset, config, evaluator))
    return _show(score_drops.save_monitor(body.apply_to(watch)))
