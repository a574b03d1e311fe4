"""What each event does with the record of files. It opens no store, unless it has an entry's number to tell."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress

from coldboot.base.errors import Error
from coldboot.base.light_typing import Any
from coldboot.clients.events import Answer, EventKind
from coldboot.files.calls import Call, CauseOf, OpenCalls, attribution
from coldboot.files.model import (
    CALL,
    EDIT,
    IGNORED,
    NO_ROOM,
    OUTSIDE,
    SPECIAL,
    UNKNOWN,
    WAITING,
    Cause,
    Settings,
    Version,
)
from coldboot.files.recorder import Recorder
from coldboot.files.site import EDITS, Site
from coldboot.guards.rules import read_cache
from coldboot.hooks.call import HookCall

# In seconds. What does not fit is recorded as a gap, and copied in the background.
_FOR_CHANGES, _FOR_THE_FIRST_COPY = 5, 1.5


class FileWork:
    """One event's work. `table` has the fields of `Settings`."""

    def __init__(self, call: HookCall, run: str, table: list[float], patience: float) -> None:
        self._call, self._kind, self._began = call, call.event.kind, time.monotonic()
        self._recorder = Recorder(Site(*call.place), Settings._make(table), patience=patience)
        self._run = run

    def around(self, fields: Sequence[Any] | None) -> Answer:
        """`fields` are those of a tool's `Call`, or None at a turn."""
        tool = Call(*fields) if fields else None
        recorder, lost, told = self._recorder, list[str](), list[str]()
        written: list[str] = []
        if self._kind == EventKind.END and not self._may_have_a_call_open():
            return Answer()  # its last stop saw everything, and a client gives this hook little time
        with recorder:
            with recorder.transaction():
                cause_of = self._attribute(tool)
                changes = self._look(tool, cause_of)
                own = self._own_change(tool, changes)
                if tool and own:
                    told += _unrecorded(changes[own])
                    lost, written = self._discarded(tool, changes[own]), [each.path for each in changes[own]]
                if is_done := not (recorder.index.gaps().keys() & {WAITING, NO_ROOM} or recorder.is_cut_short):
                    told += self._new_gaps()
            if not is_done:
                is_done = self._go_on_with_the_first_copy(tool, cause_of)
                with recorder.transaction():
                    told += self._new_gaps()
        if not is_done:
            from coldboot.files import background

            background.start(recorder.site, recorder.settings)
        line = self._way_back(tool, own, lost) if tool and own and lost else ""
        lines = [line, self._for_people(tool, own, written)] if tool and own else []
        return Answer(context="\n".join(filter(None, lines))).with_notices(*lines, *told)

    def _for_people(self, tool: Call, change: int, written: list[str]) -> str:
        """The guards see an edit's paths beforehand, but not what a program will write."""
        rules = None if tool.is_edit else read_cache(*self._call.place)[1]
        if rules is None or not (names := [name for name in rules.for_people if name in written]):
            return ""
        from coldboot.hooks import protection

        return protection.after_write(self._call, self._recorder, change, names)

    def _may_have_a_call_open(self) -> bool:
        site = self._recorder.site
        return bool(site.names_in(EDITS)) or any(each.run == self._run for each in OpenCalls(site).calls)

    def _attribute(self, tool: Call | None) -> CauseOf:
        """Open or close calls, and say whose the changes are that are found now."""
        calls, kind = OpenCalls(self._recorder.site), self._kind
        if tool:
            return calls.begin(tool) if kind == EventKind.TOOL_CALL else calls.end(tool)
        mine, theirs = calls.split(self._run, self._call.event.agent)
        calls.close([*mine, *calls.stale()])
        if kind == EventKind.PROMPT:  # an edit that was denied is often made by hand next
            commands = [each for each in mine if not each.is_edit]
            return attribution(Cause(OUTSIDE if commands else EDIT), theirs, commands)
        return attribution(Cause(EDIT if kind == EventKind.START else OUTSIDE), calls.calls)

    def _look(self, tool: Call | None, cause_of: CauseOf) -> dict[int, list[Version]]:
        recorder, changes = self._recorder, {}
        is_first = not recorder.index.listing("")
        deadline = self._began + (_FOR_THE_FIRST_COPY if is_first else _FOR_CHANGES)
        if not (tool and tool.is_edit) or is_first:
            changes = recorder.scan(cause_of, deadline, retries=self._kind == EventKind.START)
        if tool and tool.is_edit:
            changes |= recorder.record(recorder.walk().named(tool.paths), cause_of)
        return changes

    def _own_change(self, tool: Call | None, changes: dict[int, list[Version]]) -> int | None:
        if tool is None or self._kind != EventKind.TOOL_RESULT:
            return None
        known = map(self._recorder.history.change, reversed(changes))
        return next(
            (each.id for each in known if (each.kind, each.run, each.tool) == (CALL, tool.run, tool.tool)), None
        )

    def _go_on_with_the_first_copy(self, tool: Call | None, cause_of: CauseOf) -> bool:
        """Returns whether nothing is left to start a background process for. What a command names goes first."""
        from coldboot.files import background

        recorder, is_before_a_call = self._recorder, self._kind == EventKind.TOOL_CALL
        deadline = time.monotonic() + _FOR_THE_FIRST_COPY
        with recorder.transaction():
            if tool and is_before_a_call and not tool.is_edit and recorder.index.with_gap(WAITING, 1):
                rows = (each for path in tool.paths[:100] for each in recorder.index.rows_under(path).items())
                named = [*tool.paths[:100], *(path for path, row in rows if row.gap == WAITING)][:5000]
                recorder.record(recorder.walk().named(named), cause_of, deadline)
        if background.is_running(recorder.site):
            return True
        return recorder.fill(cause_of, deadline, retries=self._kind in (EventKind.START, EventKind.PROMPT))

    # What to tell

    def _new_gaps(self) -> list[str]:
        """Each kind of gap is told when it has grown. `status` always lists them all."""
        recorder, name = self._recorder, f"gaps told {self._recorder.database.tree}"
        gaps = {gap: count for gap, count in recorder.index.gaps().items() if gap != IGNORED}
        gaps |= dict.fromkeys(filter(None, [recorder.refusal, "time" if recorder.is_cut_short else ""]), 1)
        told = (
            {}
            if self._kind == EventKind.START and recorder.refusal
            else json.loads(recorder.database.get(name) or "{}")
        )
        recorder.database.set(name, json.dumps(gaps) if gaps else None)
        if not (news := [gap for gap, count in gaps.items() if count > told.get(gap, 0)]):
            return []
        from coldboot.files.coverage import gap_lines

        return gap_lines(recorder, news)

    def _discarded(self, tool: Call, versions: list[Version]) -> list[str]:
        if tool.is_edit:
            return []
        from coldboot.files.discards import discarded

        return discarded(self._recorder, tool.text, versions)

    def _way_back(self, tool: Call, change: int, lost: list[str]) -> str:
        from coldboot.base.text import one_line, some
        from coldboot.hooks import apart

        seq = None
        with suppress(Error):
            apart.journal_files(self._call)
            with self._recorder, self._recorder.transaction():
                seq = self._recorder.history.change(change).seq
        command = f"coldboot files undo {seq or ''}".strip()
        return f"`{one_line(tool.text, 60)}` discarded uncommitted work in {some(lost)}. To get it back: {command}"


def _unrecorded(versions: list[Version]) -> list[str]:
    paths = [each.path for each in versions if each.old == UNKNOWN and each.note not in (IGNORED, SPECIAL)]
    if not paths:
        return []
    from coldboot.base.text import some

    return [f"That call changed files whose earlier bytes were not recorded, so it cannot be undone in: {some(paths)}."]
