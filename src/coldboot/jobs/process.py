"""A job's processes. They are one group, which ends with the attempt or with the worker, however that dies."""

import codecs
import json
import os
import selectors
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from coldboot.base.system import processes
from coldboot.effects.ledger import REPORT_VARIABLE

_KEPT_CHARACTERS = 64 << 10
_GRACE_SECONDS = 5.0  # between SIGTERM and SIGKILL
_LOOK_SECONDS, _PIECE = 0.05, 1 << 16


class Flag:
    """An event that a signal's handler can set. threading's could wait for a lock that its own thread holds."""

    is_set = False

    def set(self) -> None:
        self.is_set = True

    def wait(self, seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + seconds
        while not self.is_set and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
        return self.is_set


@dataclass(frozen=True)
class Cutoffs:
    """What cuts a command short. The first two send SIGTERM, and allow it a few seconds."""

    timeout: float | None
    gently: Flag
    at_once: Flag


@dataclass(frozen=True)
class ProcessResult:
    """How a command ended."""

    status: int  # negative for a signal
    timed_out: bool
    halted: bool
    output: str  # the end of both streams
    report: list[dict[str, Any]]  # the lines that its processes wrote for the worker


def run(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], echo: Callable[[str], None], cutoffs: Cutoffs
) -> ProcessResult:
    """Run a command to its end. What it leaves running in its group is killed.

    Raises:
        OSError: it could not be started.
    """
    with tempfile.NamedTemporaryFile(prefix="coldboot-job-") as report:
        variables = {**environment, "PATH": _path(environment), "PWD": str(folder), REPORT_VARIABLE: report.name}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with processes.watched(command, report.name, cwd=folder, env=variables, **streams) as group:
            output = _Output(echo)
            timed_out, halted = _follow(group, output, cutoffs)
        return ProcessResult(group.process.returncode, timed_out, halted, output.finish(), list(_lines_of(report)))


def _path(environment: Mapping[str, str]) -> str:
    """PATH with the folder that `coldboot` itself is in, which it lacks under cron or systemd."""
    path, scripts = environment.get("PATH", os.defpath).split(os.pathsep), sysconfig.get_path("scripts")
    return os.pathsep.join(path if scripts in path else [scripts, *path])


def _follow(group: processes.Group, output: "_Output", cutoffs: Cutoffs) -> tuple[bool, bool]:
    """Pass its output on until it exits or has to be killed. Returns whether it timed out, or was halted."""
    process = group.process
    assert process.stdout is not None
    deadline, timed_out, halted = time.monotonic() + (cutoffs.timeout or float("inf")), False, False
    with processes.Selector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while process.poll() is None and not cutoffs.at_once.is_set:
            is_late = time.monotonic() > deadline
            if timed_out or halted:
                if is_late:
                    break
            elif is_late or cutoffs.gently.is_set:
                deadline, timed_out, halted = time.monotonic() + _GRACE_SECONDS, is_late, not is_late
                group.terminate()
            if not selector.get_map():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_LOOK_SECONDS)
            elif selector.select(_LOOK_SECONDS) and not output.read(process.stdout):
                selector.unregister(process.stdout)
        group.kill()
        for _ in range(64):  # a daemon outside the group may keep the pipe open, and go on writing
            if not (selector.get_map() and selector.select(0) and output.read(process.stdout)):
                break
    return timed_out, halted


class _Output:
    """A command's output. It is passed on in whole lines, so that no secret is cut in two, and its end is kept."""

    def __init__(self, echo: Callable[[str], None]) -> None:
        self._echo = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unended = self._kept = ""
        self._dropped = 0

    def read(self, pipe: IO[bytes]) -> bool:
        piece = os.read(pipe.fileno(), _PIECE)
        text = self._unended + self._decoder.decode(piece, final=not piece)
        cut = text.rfind("\n") + 1
        if not cut and len(text) > _PIECE:  # a line that may never end
            cut = len(text)
        self._unended = text[cut:]
        self._add(text[:cut])
        return bool(piece)

    def _add(self, text: str) -> None:
        if text:
            self._echo(text)
            whole = self._kept + text
            if (excess := len(whole) - _KEPT_CHARACTERS) > 0:
                excess = whole.find("\n", excess, -1) + 1 or excess
                self._dropped += excess
            self._kept = whole[max(excess, 0) :]

    def finish(self) -> str:
        self._add(self._unended)
        if self._dropped:
            return f"[{self._dropped:,} earlier characters are only in the log]\n{self._kept}"
        return self._kept


def _lines_of(report: IO[bytes]) -> Iterator[dict[str, Any]]:
    for line in report:
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(line), dict):
                yield fields
