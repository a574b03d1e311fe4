"""Taking an agent's own run of a check's command for evidence, so that it need not run the tests twice."""

import re
import time
from collections.abc import Mapping

from coldboot.base.light_typing import TYPE_CHECKING
from coldboot.base.system import ospath
from coldboot.clients.events import ActionKind, EventKind
from coldboot.clients.steps import Ending, Outcome, StepKind
from coldboot.hooks.call import HookCall

if TYPE_CHECKING:
    from coldboot.memory.conversations.record import Record
    from coldboot.store.session import Session

_AROUND = r"""\s*(?:cd +(?:'([^']+)'|"([^"$`\\]+)"|([\w./@+-]+)) *&& *)?(.*?)(?: +2>&1)?\s*"""
_LOOK_BACK = 20  # commands


def about_to_run(call: HookCall) -> str | None:
    """The check whose command this call is, and nothing else: a pipe would hide how it ended."""
    actions = call.event.actions
    if call.event.kind != EventKind.TOOL_CALL or len(actions) != 1 or actions[0].kind != ActionKind.SHELL:
        return None
    return _named(call.state.checks, actions[0].text, actions[0].cwd, call.place.project)


def _named(checks: Mapping[str, str], command: str, cwd: str, project: str) -> str | None:
    if not any(run in command for run in checks.values()) or not (parts := re.fullmatch(_AROUND, command, re.DOTALL)):
        return None
    is_at_the_root = ospath.realpath(ospath.join(cwd, parts[1] or parts[2] or parts[3] or "")) == project
    return next((name for name, run in checks.items() if is_at_the_root and run in (parts[4], command.strip())), None)


def begin(call: HookCall, session: "Session", name: str) -> None:
    """Note how the check's files stand before its command runs."""
    from coldboot.project import checks

    command, id = call.event.actions[0].text, call.client.call_id(call.event)
    call.state.checking = [name, checks.stamp_of(session.project, name), time.time(), id, command, call.place.project]


def finish(call: HookCall, session: "Session", record: "Record | None") -> None:
    """Record the evidence once it is known how the command ended. If the hook is not told, the transcript may say."""
    from coldboot.project import checks

    name, stamp, began, id, command, project = call.state.checking
    event, ending = call.event, None
    if event.kind == EventKind.TOOL_RESULT and call.client.call_id(event) == id:
        ran = call.client.actions(event.payload["tool_name"], event.payload.get("tool_input"), event.cwd)
        ending = call.client.ending(event) if [each.text for each in ran] == [command] else None
    output = ending.output if ending else ""
    if (ending is None or ending.exit_code is None) and record and id and call.client.hides_exit_status:
        for step in (row.step for row in record.steps(call.state.run, StepKind.COMMAND, _LOOK_BACK)):
            if step.call == id and step.key and _named(call.state.checks, step.text, project, project) == name:
                ending = Ending(id, step.outcome, step.exit_code, output or step.output)
    if ending and ending.exit_code is not None and ending.outcome in (Outcome.OK, Outcome.FAILED):
        call.state.checking = []
        if project == call.place.project:
            checks.witnessed(session, name, stamp, ending.exit_code, ending.output, time.time() - began)
    elif event.kind in (EventKind.STOP, EventKind.PROMPT) or (ending and not call.client.hides_exit_status):
        call.state.checking = []
