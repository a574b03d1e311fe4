"""Rules that a script of the project's decides. A clone can bring anyone's, so a person has to trust it first.

Trust is for one content of one script in one workspace. It is kept in the user's own folder, which no clone can write.
"""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from hashlib import sha256
from tempfile import TemporaryFile

from coldboot.base import system
from coldboot.base.errors import BadInput
from coldboot.base.system import ospath, processes
from coldboot.base.text import one_line
from coldboot.clients.events import Action, ActionKind, ToolCall
from coldboot.guards.rules import Judge, Rule, RuleMatch, Rules

REFUSES = 2  # the exit status, as in the clients' own hooks
SECONDS = 3.0  # for all of one call's scripts
_LONGEST_REASON = 2000
_LARGEST_SCRIPT = 16 << 20


def hits(rules: Rules, rule: Rule, action: Action, call: ToolCall, judge: Judge) -> Iterator[RuleMatch]:
    """A script that gives no verdict stops nothing, since the agent could not mend it. The user is told."""
    if fault := why_not_run(rules, rule):
        judge.faults.append(fault)
        return
    if call.deadline is None:
        call.deadline = time.monotonic() + SECONDS
    try:
        reason = verdict(rules, rule, action, call, call.deadline - time.monotonic())
    except BadInput as error:
        judge.troubles.append(f"{error} So the call was not judged by it. {error.hint}")
        return
    if reason is not None:
        yield RuleMatch(rule.name, reason or f"{rule.script} does not allow this.", rule.say, rule.doc)


def verdict(rules: Rules, rule: Rule, action: Action, call: ToolCall, seconds: float = SECONDS) -> str | None:
    """Why the script refuses, or None if it allows the call. Raises BadInput if it hangs or crashes."""
    is_command = action.kind == ActionKind.SHELL
    told = {
        "tool_name": call.name,
        "tool_input": call.arguments,
        "cwd": action.cwd,
        "command": action.text if is_command else None,
        "paths": [ospath.normpath(ospath.join(action.cwd, path)) for path in action.paths],
        "text": "" if is_command else action.text,
    }
    whose, hint = f"{rule.script}, the script of the guard {rule.name!r},", "Try it with `coldboot guard test`."
    try:
        status, output = _run(ospath.join(rules.project, rule.script or ""), rules.project, told, seconds)
    except OSError as error:
        raise BadInput(f"{whose} could not be started: {error.strerror}.", hint=hint) from None
    if status is None:
        raise BadInput(f"{whose} gave no answer in {SECONDS:g} seconds.", hint=hint)
    if status not in (0, REFUSES):
        said = f": {one_line(output.splitlines()[-1], 200)}" if output else ""
        raise BadInput(f"{whose} crashed with exit status {status}{said}.", hint=f"It refuses with status {REFUSES}.")
    return output if status else None


def _run(script: str, folder: str, told: object, seconds: float) -> tuple[int | None, str]:
    """Files stand in for pipes, so that neither a script that reads nothing nor a child that it leaves holds us up."""
    with TemporaryFile() as given, TemporaryFile() as printed:
        given.write(json.dumps(told, default=str).encode())
        given.seek(0)
        group = processes.start(processes.script_words(script), cwd=folder, stdin=given, stdout=printed, stderr=printed)
        with group.process as process:
            try:
                status = process.wait(max(seconds, 0))
            except subprocess.TimeoutExpired:
                status = None
            finally:
                group.kill()
        printed.seek(max(printed.seek(0, os.SEEK_END) - _LONGEST_REASON, 0))
        return status, printed.read().decode(errors="replace").strip()


# Trust


def why_not_run(rules: Rules, rule: Rule) -> str | None:
    try:
        if os.path.exists(mark_of(rules, rule)):
            return None
    except BadInput as error:
        return f"{error} Until then, its guard stops nothing. {error.hint}"
    return (
        f"The guard {rule.name!r} stops nothing, since nobody on this machine has trusted {rule.script} as it is now. "
        f"Read it, and then run: {shlex.join(['coldboot', 'guard', 'trust', rule.name])}"
    )


def trust(mark: str) -> None:
    os.makedirs(os.path.dirname(mark), mode=0o700, exist_ok=True)
    with open(mark, "wb"):
        pass


def mark_of(rules: Rules, rule: Rule) -> str:
    """The file that exists if a person trusts the script as it is now."""
    path = ospath.join(rules.project, rule.script or "")
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_SCRIPT:
            raise FileNotFoundError
        with open(path, "rb") as file:
            digest = sha256(os.fsencode(f"{ospath.realpath(rules.state)}\0{rule.script}\0") + file.read())
    except OSError:
        message = f"{rule.script}, the script of the guard {rule.name!r}, is missing or cannot be read."
        raise BadInput(message, hint="Put it there, or give its path from the project's root.") from None
    return ospath.join(system.config_folder(), "trusted", digest.hexdigest())
