"""Runs the real `autopop` command on a data folder of its own."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import httpx
import psutil

# Runs each line of its input as Python, and answers with a line: what it printed, and any traceback.
CONSOLE = """
import contextlib, io, json, sys, traceback
names = {}
for line in sys.stdin:
    printed, error = io.StringIO(), None
    try:
        with contextlib.redirect_stdout(printed):
            exec(json.loads(line), names)
    except Exception:
        error = traceback.format_exc()
    print(json.dumps([printed.getvalue(), error]), flush=True)
"""


def wait_for(condition, *, seconds=60, explain=lambda: ""):
    """Returns the condition's first true value."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, f"Still not true after {seconds} s.\n{explain()}"
        time.sleep(min(0.05 + waited / 10, 0.3))  # Asking takes processor time from the work in hand.
    return value


def api_client(url, key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.Client(base_url=f"{url}/api/v1", headers=headers, timeout=60, trust_env=False)


def post(team, path, /, **body):
    """To the team's API, which must accept it."""
    response = team.api.post(path, json=body)
    assert response.is_success, response.text
    return response.json()


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Installation:
    """A data folder and an environment. Leaving the block stops everything that was started in it."""

    def __init__(self, data_folder, *, working_folder=None, program=None, **variables):
        self.data_folder, self.working_folder = data_folder, working_folder
        self.program = program or [sys.executable, "-m", "autopop"]
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name == "AUTOPOP_POSTGRES_BIN" or not name.startswith(("AUTOPOP_", "DATABASE_URL", "PG"))
        } | {"AUTOPOP_DATA_DIR": str(data_folder), "AUTOPOP_ALLOWED_OUTBOUND_HOSTS": "127.0.0.1", **variables}
        self._started = []
        self._console = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self._console:
            self._console.communicate()
        for launcher in reversed(self._started):
            launcher.stop()

    def start(self, *arguments, **variables):
        self._started.append(launcher := Launcher(self._popen(arguments, variables)))
        return launcher

    def up(self, *arguments, **variables):
        """Starts `autopop up` on a free port, and returns once it is healthy."""
        return self.start("up", "--port", "0", *arguments, **variables).wait_until_running()

    def run(self, *arguments, input="", **variables):
        """Runs a command to its end, and returns its `returncode`, `stdout` and `stderr`."""
        process = self._popen(arguments, variables, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            stdout, stderr = process.communicate(input, timeout=60)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def python(self, code):
        """Runs code against the database and returns what it printed. Names last from call to call."""
        if not self._console:
            shell = ["shell", "--no-imports", "--command", CONSOLE]
            self._console = self._popen(shell, {}, stdin=subprocess.PIPE, stderr=None)
        print(json.dumps(code), file=self._console.stdin, flush=True)
        printed, error = json.loads(self._console.stdout.readline())
        assert error is None, error
        return printed.strip()

    def _popen(self, arguments, variables, *, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT):
        return subprocess.Popen(
            [*self.program, *arguments],
            env=self.environment | variables,
            cwd=self.working_folder,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        )


class Launcher:
    """A running `up`, `web` or `worker`."""

    def __init__(self, process):
        self.process = process
        self.url = None
        self.output = ""
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.output += line

    def wait_for_output(self, pattern):
        def found():
            match = re.search(pattern, self.output)
            assert match or self.process.poll() is None, f"It exited:\n{self.output}"
            return match

        return wait_for(found, explain=lambda: self.output)

    def wait_until_running(self):
        self.url = self.wait_for_output(r"is running at (\S+)\n")[1]
        return self

    def descendants(self):
        return [each for each in psutil.Process(self.process.pid).children(recursive=True) if is_alive(each)]

    def family(self, label):
        """The live processes of the services whose label holds these words, such as "quick cluster"."""
        groups, members = set(), {}
        for process in self.descendants():
            with suppress(psutil.Error, ProcessLookupError):
                if (group := os.getpgid(process.pid)) != process.pid:
                    members[process] = group
                elif label in "".join(process.cmdline()[3:]):  # the shell that leads the group
                    groups.add(group)
        return [process for process, group in members.items() if group in groups]

    def children(self, label):
        """The main process of each such service."""
        direct = psutil.Process(self.process.pid).children()
        return [process for process in self.family(label) if process in direct]

    def child(self, label):
        return next(iter(self.children(label)), None)

    def web_workers(self):
        """The processes that answer requests, without the one that manages them."""
        managers = self.children("web server")
        return [process for process in self.family("web server") if process not in managers]

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()
