"""Running a step of the tour in a process of its own, without paying for its imports again."""

import json
import os
import shlex
import sys
import tempfile
import traceback

import coldboot
from coldboot.__main__ import main
from support import surface

_USERS_KEYS = ("value", "lost", "arguments", "facts", "result", "files", "columns", "inputs", "parts", "evidence")
_GROUPS = {path for path, command in surface.each_command() if hasattr(command, "commands")}
fields = set()


def forked(work, *arguments):
    """Returns the exit status, and what was printed."""
    with tempfile.TemporaryFile("w+") as out:
        if not (pid := os.fork()):
            os.dup2(out.fileno(), 1)
            status = 0
            try:
                work(*arguments)
            except SystemExit as leaving:
                status = leaving.code
            except BaseException:
                traceback.print_exc()
                status = 70
            sys.stdout.flush()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0)
        return status, out.read()


def run(line, *, status=0):
    """Run a command with --json, and note its fields."""
    words = shlex.split(line)
    sys.argv = ["coldboot", "--json", *words]
    ended, printed = forked(main)
    assert ended == status, (line, ended, printed)
    while words[0].startswith("--"):
        del words[:2]
    path = f"coldboot {words[0]}"
    if path in _GROUPS and words[1:]:
        path += f" {words[1]}"
    shown = json.loads(printed)
    if isinstance(shown, dict) and list(shown) == ["error"]:
        path = "coldboot"
    ours = None if path == "coldboot query" else shown  # its rows have the user's columns
    fields.update([f"{path} prints JSON", *surface.json_fields(f"{path} prints ", ours, _USERS_KEYS)])
    return shown


def in_python(*, status=0, **options):
    """Runs the function at once, in a process of its own, with the workspace."""

    def opened(work):
        with coldboot.open(**options) as ws:
            work(ws)

    def call(work):
        assert forked(opened, work)[0] == status, work.__name__

    return call


def die(*_):
    os.kill(os.getpid(), 9)
