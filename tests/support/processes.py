"""Real processes to drive, pause and kill."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

TESTS = str(Path(__file__).parents[1])
KILLED = 9 if sys.platform == "win32" else -9  # the status after `kill` or `die`
_IN_UTF_8 = {"PYTHONIOENCODING": "utf-8"} if sys.platform == "win32" else {}
_HOST = """
import dataclasses, json, os, sys
import coldboot
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
ws = coldboot.open(runtime=sys.argv[1])
for line in sys.stdin:
    print(json.dumps(dataclasses.asdict(ws.exec(json.loads(line)))), file=replies, flush=True)
"""


def start(folder, code, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": TESTS} | _IN_UTF_8 | options.pop("env", {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    command = [sys.executable, "-u", "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, cwd=folder, env=environment, **pipes | options)


def run(folder, code, *arguments, status=0, **options):
    """Run a program to its end, check how it ended, and return what it printed."""
    with start(folder, code, *arguments, stderr=subprocess.PIPE, **options) as process:
        output, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    return output


def kill(process):
    if process.poll() is None:
        os.kill(process.pid, 9)
    return process.communicate()[0]


def die():
    os.kill(os.getpid(), 9)


def at_point(ws, point, action=die, *, skip=0):
    """Act when the workspace reaches a named point of its commit path, after passing it `skip` times."""
    passes = []

    def probe(reached):
        if reached == point:
            passes.append(reached)
            if len(passes) == skip + 1:
                action()

    ws._store._backend.probe = probe


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_running(pid):
    import psutil

    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_stopped(process):
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


class Host:
    """A process with a workspace open, which runs the cells that it is sent."""

    def __init__(self, folder, runtime):
        self._start = lambda: start(folder, _HOST, runtime)
        self._process = None

    def exec(self, code):
        self._process = self._process or self._start()
        print(json.dumps(code), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def kill(self):
        if self._process:
            kill(self._process)
        self._process = None
