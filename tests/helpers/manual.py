"""The project's Markdown pages, and the examples in them."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(script, program):
    """The variables and arguments of each line that runs the program, as a shell would split them."""
    found, exported = [], {}
    for words in filter(None, (shlex.split(line, comments=True) for line in script.splitlines())):
        assigned = list(takewhile(lambda word: "=" in word, words))
        if words[0] == "export":
            exported |= _variables(words[1:])
        elif words[len(assigned)] == program:
            found.append((exported | _variables(assigned), words[len(assigned) + 1 :]))
    return found


def _variables(assignments):
    return dict(word.split("=", 1) for word in assignments)


ONE_MACHINE, COMMANDS, PUBLIC, MACHINES, SECRETS, *DOCKER, BACKUPS = examples("docs/deployment.md", "sh")
