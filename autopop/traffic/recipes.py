"""How to make each framework send its conversations here. The text is in recipes.toml.

The Connect page shows these recipes, and `make conformance` runs them against the real frameworks.
"""

import shlex
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

INSTALLERS = {"python": "pip install", "javascript": "npm install"}


@dataclass(frozen=True)
class Recipe:
    name: str
    title: str
    packages: list[str]
    setup: str  # This code runs once, when the app starts.
    turn: str  # This code answers one question, and names the session.
    turn_caption: str = "Name the session in each turn"
    variables: dict[str, str] = field(default_factory=dict)
    language: str = "python"
    note: str = ""

    @property
    def install_command(self) -> str:
        return f"{INSTALLERS[self.language]} {shlex.join(self.packages)}"


def exports(recipe: Recipe | None, *, address: str, key: str, source: str) -> str:
    """Return the shell lines that point an exporter at a source, followed by the recipe's own variables."""
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": address,
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{key},X-Autopop-Source={source}",
        # Each span may hold the whole chat so far, so the default batch of 512 can be too big to accept.
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "64",
    } | (recipe.variables if recipe else {})
    return "\n".join(f'export {name}="{value}"' for name, value in variables.items())


@cache
def recipes() -> dict[str, Recipe]:
    """Return the recipes by name, in the order in which the page lists them."""
    written = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    provider, found = written["provider"], {}
    for name, fields in written["recipes"].items():
        if fields.pop("needs_provider", False):
            fields["packages"] += provider["packages"]
            fields["setup"] = f"{provider['setup']}\n{fields.get('setup', '')}"
        code = {part: fields[part].strip() for part in ("setup", "turn")}
        found[name] = Recipe(name=name, **fields | code)
    return found
