"""Running the command line: in this process where that makes no difference, and otherwise as a program."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

import coldboot as package
from coldboot import cli
from coldboot.base.system import fs
from support import warm

COMMAND = [sys.executable, "-m", "coldboot"]
_OWN_THEIR_PROCESS = {"hook", "mcp", "ui", "worker"}


def coldboot(*words, status=0, prefix=(), **options):
    """Checks the exit status, that an error has a hint, and that none of our own tracebacks is shown."""
    words = list(map(str, words))
    needs_a_process = prefix or options.keys() - {"cwd", "input"} or not _OWN_THEIR_PROCESS.isdisjoint(words)
    if needs_a_process or not warm.is_wanted or threading.current_thread() is not threading.main_thread():
        result = subprocess.run([*prefix, *COMMAND, *words], capture_output=True, timeout=120, **options)
    else:
        result = _in_process(words, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == status, result.stderr
    assert str(Path(package.__file__).parent) not in result.stdout + result.stderr, result.stderr
    assert "Error: " not in result.stderr or "Hint: " in result.stderr or "--help" in result.stderr, result.stderr
    return result


def _in_process(words, cwd=".", input=b""):
    """Standard streams are real files, since a command may pass them to its children."""
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(3)]
        fs.write_at(files[0].fileno(), input or b"", 0)
        for number, file in enumerate(files):
            stack.callback(os.close, saved := os.dup(number))
            stack.callback(os.dup2, saved, number)
            os.dup2(file.fileno(), number)
        stack.enter_context(chdir(cwd))
        stack.enter_context(mock.patch.dict(os.environ))
        own = {"argv": ["coldboot", *words], "path": [os.getcwd(), *sys.path], "stdin": 0, "stdout": 1, "stderr": 2}
        stack.enter_context(mock.patch.multiple(sys, **own))
        warm.open_standard_streams()
        stack.enter_context(warnings.catch_warnings())
        warnings.resetwarnings()
        for category in (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)  # as Python starts
        try:
            cli.main()
        except SystemExit as end:
            status = end.code
        sys.stdout.flush()
        sys.stderr.flush()
        printed = [fs.read_at(file.fileno(), os.fstat(file.fileno()).st_size, 0) for file in files[1:]]
        return subprocess.CompletedProcess(words, status, *printed)


def json_of(*words, **options):
    return json.loads(coldboot(*words, "--json", **options).stdout)
