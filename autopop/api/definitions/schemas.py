"""The document of a team's definitions. Its parts extend the API's bodies, and so get any new field."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, field_validator

from autopop.api.alerts import ScoreAlertChange
from autopop.api.base import OPTIONAL, Body
from autopop.api.configs import EvaluatorUse, NewConfig
from autopop.api.datasets import NewDataset
from autopop.api.evaluators import Kind, NewEvaluator, Settings
from autopop.api.providers import NewProvider
from autopop.api.rules import NewRule
from autopop.api.sources import NewSource

# The API's bodies keep their secrets out of logs in this way.
SECRETS = [name for name, field in NewProvider.model_fields.items() if not field.repr]


def _without_secrets(schema: dict[str, Any]) -> None:
    for name in SECRETS:
        del schema["properties"][name]


class ProviderDefinition(NewProvider):
    model_config = ConfigDict(json_schema_extra=_without_secrets)

    @field_validator(*SECRETS, mode="before")
    @classmethod
    def _refuse_secret(cls, value: object) -> None:
        raise ValueError("Definitions hold no secrets. Set this on the provider's page, or with PATCH.")


class PinnedSettings(Body):
    kind: Kind
    settings: Settings = Field(default_factory=dict)


class UseDefinition(EvaluatorUse):
    pinned: PinnedSettings | None = Field(None, description="The config keeps to the version that has these.")
    score_alert: ScoreAlertChange = OPTIONAL


class ConfigDefinition(NewConfig):
    evaluators: list[UseDefinition]  # type: ignore[assignment]


class RuleDefinition(NewRule):
    topics_from: str = Field("", description="An export sets it, so that topics' ids are not used elsewhere.")


class DatasetDefinition(NewDataset):
    rules: list[RuleDefinition] = Field(default_factory=list)
    configs: list[ConfigDefinition] = Field(default_factory=list)


class Definitions(Body):
    """A setting that is left out has its default."""

    sources: Annotated[list[NewSource], Field(default_factory=list)]
    providers: Annotated[list[ProviderDefinition], Field(default_factory=list)]
    evaluators: Annotated[list[NewEvaluator], Field(default_factory=list)]
    datasets: Annotated[list[DatasetDefinition], Field(default_factory=list)]
