"""Whether an event calls for a look at the work tree, and how much of the record of files that has to import."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from coldboot.base.errors import Error
from coldboot.base.system import ospath
from coldboot.clients.client import redacted
from coldboot.clients.events import Action, ActionKind, Answer, EventKind
from coldboot.guards.rules import config_stamp
from coldboot.hooks.call import HookCall, describe

TURNS = (EventKind.START, EventKind.PROMPT, EventKind.STOP, EventKind.END)
_PATIENCE = 4  # seconds to wait for the record's lock
_LONGEST_TEXT = 2000
_CallFields = tuple[str, str, str, str, str, list[str], bool, float]  # those of `Call`, which an edit need not import


def record(call: HookCall) -> Answer:
    """What the user and the agent have to be told. A failure is one of the call's problems, and stops nothing."""
    is_turn = call.event.kind in TURNS
    actions = () if is_turn else call.client.changing_actions(call.event)
    if not (is_turn or actions) or not (table := _settings(call))[0]:
        return Answer()
    run = call.state.run or _run_of(call)
    fields = _call_of(call, run, actions) if actions else None
    try:
        if fields and fields[6] and _is_set_aside(call, fields):
            return Answer()
        from coldboot.hooks.file_work import FileWork

        return FileWork(call, run, table, _PATIENCE).around(fields)
    except (Error, OSError) as error:
        call.problems.append(f"Changes to files are not being recorded, so they cannot be undone. {describe(error)}")
        return Answer()


def _is_set_aside(call: HookCall, fields: _CallFields) -> bool:
    from coldboot.files import edits
    from coldboot.files.site import Site

    is_over = call.event.kind == EventKind.TOOL_RESULT
    return edits.set_aside(Site(*call.place), fields, fields[5], is_over=is_over, patience=_PATIENCE)


def _call_of(call: HookCall, run: str, actions: Sequence[Action]) -> _CallFields:
    tool, first = str(call.event.payload.get("tool_name", ""))[:100], actions[0]
    if is_edit := all(action.kind == ActionKind.WRITE for action in actions):
        paths = _in_project(call.place.project, actions)
        text = f"{tool} {', '.join(paths)}"
    else:
        paths, text = call.named, redacted(first.text[: 4 * _LONGEST_TEXT]) if first.kind == ActionKind.SHELL else tool
    actor = call.state.actor or os.environ.get("COLDBOOT_ACTOR") or call.client.name
    return run, call.event.agent, actor, tool, text[:_LONGEST_TEXT], paths, is_edit, time.time()


def _in_project(project: str, actions: Sequence[Action]) -> list[str]:
    """The paths that an edit names, and those that they lead to."""
    found = []
    for action in actions:
        for given in action.paths:
            with suppress(OSError, ValueError):  # no file can have such a name
                above, name = os.path.split(ospath.join(action.cwd, ospath.expanduser(ospath.typed(given))))
                found += [named := ospath.join(ospath.realpath(above), name), ospath.realpath(named)]
    return [path[len(project) + 1 :] for path in dict.fromkeys(found) if path.startswith(f"{project}/")]


def _run_of(call: HookCall) -> str:
    from coldboot.store.runs import conversation_id

    return conversation_id(call.client.name, call.event.conversation)


def _settings(call: HookCall) -> list[float]:
    """The fields of `Settings`, from a cache, since parsing the config would take longer than the rest."""
    project, state = call.place
    stamp, file = config_stamp(project), f"{state}/hooks/files.settings"
    with suppress(OSError, ValueError, TypeError), open(file, "rb") as opened:
        known, table, fault = json.loads(opened.read())
        if known == stamp and not (fault and call.event.kind == EventKind.START):
            return list(table)
    from pathlib import Path

    from coldboot.base import disk
    from coldboot.files import settings

    table, fault = settings.read(Path(project))
    call.problems += [describe(fault)] if fault else []
    with suppress(OSError):
        disk.replace(file, json.dumps([stamp, table, bool(fault)]).encode(), safety="cache")
    return list(table)
