"""Installs one thing that `make` needs, if it is missing: uv, postgres, chromium, nginx or pgbouncer."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
PACKAGES = {
    "Python's venv module": {"apt-get": ["python3-venv"]},
    "PostgreSQL": {
        "apt-get": ["postgresql"],
        "dnf": ["postgresql-server", "postgresql-contrib"],
        "brew": ["postgresql@17"],
    },
    "Chromium": {
        # A pattern, since apt skips one that matches nothing, and not every system has the shell.
        "apt-get": ["chromium", "?exact-name(chromium-headless-shell)"],
        "dnf": ["chromium"],
        "brew": ["--cask", "google-chrome"],
    },
    "nginx": {"apt-get": ["nginx"], "dnf": ["nginx"], "brew": ["nginx"]},
    "pgbouncer": {"apt-get": ["pgbouncer"], "dnf": ["pgbouncer"], "brew": ["pgbouncer"]},
}
BROWSERS = [
    "chromium-headless-shell",  # opens a page for a third of the work, as it builds no window around it
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
]


def uv() -> None:
    if not find_spec("ensurepip"):
        install_from_system("Python's venv module")
    print("Installing uv into .tools/.", flush=True)
    run([sys.executable, "-m", "venv", "--clear", str(TOOLS)])
    run([str(TOOLS / "bin" / "python"), "-m", "pip", "install", "--quiet", "uv"])


def postgres() -> None:
    from autopop.server import programs  # not installed yet when uv() runs

    if os.environ.get("DATABASE_URL") or programs.installed():
        return
    if not os.environ.get("AUTOPOP_POSTGRES_BIN"):
        install_from_system("PostgreSQL")
    if not programs.installed():
        sys.exit(
            f"PostgreSQL {programs.OLDEST_VERSION} or newer was not found. Install it from "
            "https://www.postgresql.org/download/, or name its programs' folder in AUTOPOP_POSTGRES_BIN."
        )


def chromium() -> None:
    if not find_chromium() and not os.environ.get("AUTOPOP_CHROMIUM"):
        install_from_system("Chromium")
    if not find_chromium():
        sys.exit("Chromium was not found. Install it, or name its program in AUTOPOP_CHROMIUM.")


def nginx() -> None:
    if not find_nginx():
        install_from_system("nginx")


def find_nginx() -> str | None:
    return shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


def pgbouncer() -> None:
    if not find_pgbouncer():
        install_from_system("pgbouncer")


def find_pgbouncer() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


def find_chromium() -> str | None:
    chosen = os.environ.get("AUTOPOP_CHROMIUM")
    return next(filter(None, map(shutil.which, [chosen] if chosen else BROWSERS)), None)


def install_from_system(what: str) -> None:
    manager = next(filter(shutil.which, PACKAGES[what]), None)
    if not manager:
        sys.exit(f"{what} is missing. Install it with this system's package manager, then run make again.")
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    packages = PACKAGES[what][manager]
    commands = {
        "apt-get": [[*apt, "update"], [*apt, "install", "--yes", "--no-install-recommends", *packages]],
        "dnf": [[*sudo, "dnf", "install", "--assumeyes", *packages]],
        "brew": [["brew", "install", *packages]],
    }[manager]
    print(f"{what} is missing. Installing it with:", *map(shlex.join, commands), sep="\n  ", flush=True)
    for command in commands:
        run(command)


def run(command: list[str]) -> None:
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError):
        sys.exit(f"This failed: {shlex.join(command)}\nOnce it works, run make again.")


if __name__ == "__main__":
    {each.__name__: each for each in (uv, postgres, chromium, nginx, pgbouncer)}[sys.argv[1]]()
