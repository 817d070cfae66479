"""The project's Markdown pages, and the examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(script):
    """Each line's variables and its other words, as a shell would split them."""
    lines = filter(None, (shlex.split(line, comments=True) for line in script.splitlines()))
    return [
        (
            dict(word.split("=", 1) for word in words if "=" in word),
            [word for word in words if "=" not in word],
        )
        for words in lines
    ]


ONE_MACHINE, COMMANDS, PUBLIC, MACHINES, *DOCKER, BACKUPS = examples("docs/deployment.md", "sh")
