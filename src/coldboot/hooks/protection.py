"""What happens when a command has written a file that is for people, by a way that the guards could not foresee.

If the command names the file, the change is taken back and becomes a proposal. If it does not, the writer may have
been git or a person, so the file stays as it is and the user is told.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from coldboot.base.errors import Error
from coldboot.base.text import legible, one_line, some
from coldboot.clients.events import Action, ActionKind
from coldboot.files.files import Files
from coldboot.files.model import Settings
from coldboot.files.participant import FileRecord
from coldboot.files.recorder import Recorder
from coldboot.files.site import Site
from coldboot.guards import proposed
from coldboot.guards.shell import TooComplex
from coldboot.guards.shell.calls import Script, located
from coldboot.guards.shell.options import coldboot_words, program
from coldboot.guards.writes import only_reads
from coldboot.hooks import apart
from coldboot.hooks.call import HookCall, describe
from coldboot.project.turns import TurnFinder
from coldboot.workspace import projects
from coldboot.workspace.internals import internals

_LARGEST_SCRIPT, _MOST_WORDS = 1 << 20, 20


def after_write(call: HookCall, recorder: Recorder, change: int, names: list[str]) -> str:
    """Returns what to tell the agent and the user."""
    if call.state.may_edit_settings:
        call.state.may_edit_settings = False
        call.conversation.save()
        return ""
    actions = call.client.changing_actions(call.event)
    if not (programs := [text for action in actions for text in _programs(action)]):
        return ""
    if named := [name for name in names if any(os.path.basename(name) in text for text in programs)]:
        try:
            return str(apart.run(partial(_take_back, call, recorder.settings, change, named), apart.PATIENCE))
        except Error as error:
            call.problems.append(describe(error))
    return f"{some(names)} changed during that call, and only a person should change it. See `coldboot files log`."


def _programs(action: Action) -> Iterator[str]:
    """For each program that may write unseen: its words, its input, and the scripts that it is given."""
    if action.kind != ActionKind.SHELL:
        yield ""
        return
    with suppress(TooComplex):
        for each in Script(action.text, action.cwd, is_powershell=action.is_powershell).calls:
            if not (only_reads(each) or program(each.words) in ("git", "gh") or coldboot_words(each.words)):
                paths = filter(None, (located(each.cwd, word) for word in each.words[:_MOST_WORDS]))
                yield "\n".join([*each.words, each.stdin or "", *map(_source, paths)])


def _source(path: str) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_SCRIPT:
            return legible(Path(path).read_bytes())
    return ""


def _take_back(call: HookCall, settings: Settings, change: int, names: list[str]) -> str:
    with projects.open(call.place.project, actor=call.state.actor or call.client.name) as ws:
        session, ids = internals(ws).session, []
        FileRecord.of(session).before_read()
        with Recorder(Site(*call.place), settings) as recorder, recorder.transaction():
            seq = recorder.history.change(change).seq
        wanted = {name: _source(f"{ws.path}/{name}") for name in names}
        undone = Files(session, TurnFinder(session), lambda *_: None).undo(seq, paths=names)
        reason = f"A command wrote this: {one_line(ws.files.log(names[0], last=2)[-1].cause, 300)}"
        for name in undone.paths:
            with suppress(Error):  # such as a broken config, which the record of files has all the same
                ids.append(proposed.propose(session, name, wanted[name], reason).id)
    way = f"coldboot review show {ids[0]}" if ids else f"coldboot files undo {undone.seq}"
    return f"Only a person can change {some(names)}, so it was put back. The change waits for the user: {way}"
