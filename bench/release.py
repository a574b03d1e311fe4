"""This version beside the release: cells, effects and hook calls. Both run here, and take turns.

The release's source comes from git, so this uses only what the manual shows. AGAINST=COMMIT takes another commit.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hook import COMMAND, ENVIRONMENT, SOURCE, configure_rules
from measure import Cost, heading, median, ratio, row
from namespace import CELLS, WORKLOAD
from support.hooks import Chat, git
from support.manual import RELEASE, ROOT

EARLIER = os.environ.get("AGAINST", RELEASE)
# Runs each line of its input, and answers with what that cost.
SERVER = """
import itertools, json, sys, time
import coldboot
numbers = itertools.count()
def pay(invoice, cents):
    return {"invoice": invoice}
def effect(ws):
    ws.effects.once(f"pay:{(number := next(numbers))}", pay, (number, 100))
def cell(ws, code):
    assert ws.exec(code).ok
for line in sys.stdin:
    code, times = json.loads(line)
    code = compile(code, "", "exec")
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(times):
        exec(code)
    print(json.dumps([(time.process_time() - cpu) / times, (time.perf_counter() - wall) / times]), flush=True)
"""


class Version:
    """One version's processes, in a folder of their own."""

    def __init__(self, source, folder, stack):
        self.folder, self._environment = folder, ENVIRONMENT | {"PYTHONPATH": str(source)}
        for name in ("plain", "worker", "large", "mirrored", "hooked"):
            (folder / name).mkdir(parents=True)
        git(folder / "mirrored", "init", "--quiet")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        words = [sys.executable, "-c", SERVER]
        self._server = stack.enter_context(subprocess.Popen(words, cwd=folder, env=self._environment, **pipes))
        self.run(f"assert coldboot.__file__.startswith({str(source)!r})")

    def run(self, code, times=1):
        print(json.dumps([code, times]), file=self._server.stdin, flush=True)
        return Cost(*json.loads(self._server.stdout.readline()))

    def command(self, *words, payload=None, within="hooked"):
        program = [sys.executable, "-c", "from coldboot.__main__ import main; main()", *words]
        options = {"cwd": self.folder / within, "env": self._environment, "capture_output": True, "check": True}
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        self.printed = subprocess.run(program, input=json.dumps(payload).encode(), **options).stdout.decode()
        wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        return Cost(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, wall)

    def hook(self, event, **fields):
        return self.command("hook", "claude", payload=Chat("claude", self.folder / "hooked").payload(event, **fields))


def compare(label, versions, rounds, method, *arguments, **keywords):
    turns = []
    for number in range(rounds + 1):
        costs = {each: method(each, *arguments, **keywords) for each in (versions[::-1] if number % 2 else versions)}
        turns.append([costs[each] for each in versions])
    old, new = map(median, zip(*turns[1:], strict=True))  # the first round compiles and loads
    row(label, old, new, *ratio(max(new.cpu / old.cpu, new.wall / old.wall), at_most=1.05))


def small_work(versions):
    for each in versions:
        each.run("ws, worker = coldboot.open('plain'), coldboot.open('worker', runtime='worker')")
        each.run("mirrored = coldboot.open('mirrored'); mirrored.init(); cell(ws, 'n = 0'); cell(worker, 'n = 0')")
    for label, code in {
        "A trivial cell": "cell(ws, 'n += 1')",
        "The same in a worker": "cell(worker, 'n += 1')",
        "`kv.put`": "ws.kv.put('key', next(numbers))",
        "An effect": "effect(ws)",
        "An effect, with the mirror on": "effect(mirrored)",
    }.items():
        compare(label, versions, 40, Version.run, code, 20)


def large_cells(versions):
    for each in versions:
        each.run(f"large = coldboot.open('large'); cell(large, {WORKLOAD!r})")
    for label, code, target in CELLS:
        compare(f"496 MB: {label}", versions, 30 if target > 2 else 8, Version.run, f"cell(large, {code!r})")


def hook_calls(versions):
    edit = {"file_path": "src/app.py", "content": SOURCE}
    for each in versions:
        configure_rules(each.folder / "hooked")
        each.command("install", "claude")
        each.hook("start")
        each.hook("write", tool_input=edit)
    compare("A hook: a command", versions, 60, Version.hook, "shell", tool_input={"command": COMMAND})
    compare("A hook: a write", versions, 60, Version.hook, "write", tool_input=edit)
    compare("A hook: output", versions, 60, Version.hook, "result")
    compare("A hook: a prompt", versions, 14, Version.hook, "prompt", prompt="Fix the totals.")
    compare("`coldboot log`", versions, 14, Version.command, "log")


def both_versions(folder, stack):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", EARLIER, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return [Version(folder / "src", folder / "old", stack), Version(ROOT / "src", folder / "new", stack)]


@contextmanager
def the_release():
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        yield both_versions(Path(name).resolve(), stack)[0]


def main(parts=(small_work, large_cells, hook_calls)):
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        versions = both_versions(Path(name).resolve(), stack)
        heading("Against an earlier version: CPU ms (wall ms)", "", EARLIER[:7], "This version", "Ratio", "Target")
        for part in parts:
            part(versions)
