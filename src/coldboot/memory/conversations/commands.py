"""The latest witnessed run of a command, for a note that cites it."""

import re

from coldboot.base.text import counted
from coldboot.memory.conversations.record import Record
from coldboot.memory.conversations.turn import Outcome, Step

_AROUND = r"(?:cd \S+ && )?{}(?: 2>&1)?"


def latest(record: Record, command: str, worktree: str) -> tuple[float, str] | None:
    """When it ran, and how it ended. It has to have been the whole line, since a pipe would hide its outcome."""
    is_it = re.compile(_AROUND.format(re.escape(command))).fullmatch
    for step in record.commands_with(max(command.split(), key=len), worktree):
        if is_it(" ".join(step.text.split())) and step.outcome in (Outcome.OK, Outcome.FAILED, Outcome.UNKNOWN):
            return step.at, _outcome(step)
    return None


def _outcome(step: Step) -> str:
    known = {Outcome.OK: "succeeded", Outcome.FAILED: "failed"}.get(step.outcome, "exit status not seen")
    status = known if step.exit_code is None else f"exit {step.exit_code}"
    if step.lines is None:
        return status
    return f"{status}, {counted(step.lines, 'line') + ' of' if step.lines else 'no'} output"
