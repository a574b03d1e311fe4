"""Working out what an undo or a restore would write. A plan comes from recorded changes, never from ignore rules."""

import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from coldboot.files import lines
from coldboot.files.calls import CauseOf
from coldboot.files.model import ABSENT, FOUND, UNKNOWN, State, Version
from coldboot.files.recorder import Recorder


@dataclass
class Plan:
    """Each reason completes the sentence "It is left as it is, since ..."."""

    targets: dict[str, Version] = field(default_factory=dict)
    merged: list[str] = field(default_factory=list)  # the targets that keep a later change
    kept: dict[str, str] = field(default_factory=dict)  # what cannot be put back
    conflicts: dict[str, str] = field(default_factory=dict)  # what could be, but only at the cost of later work

    @property
    def fingerprint(self) -> str:
        return sha256(ascii(sorted(self.targets.values())).encode()).hexdigest()[:32]


def catch_up(recorder: Recorder, paths: Iterable[str], cause_of: CauseOf) -> None:
    """Record what these paths hold now, so that whatever a plan displaces is stored."""
    recorder.record(recorder.walk().named(paths, forced=True), cause_of)


def undoing(recorder: Recorder, versions: Sequence[Version]) -> Plan:
    """Take these versions back, and keep what came after them."""
    plan = Plan()
    for version in versions:
        path, old, now = version.path, version.old, recorder.index.state(version.path)
        new = _as_copied_later(recorder, version)
        if now == old != UNKNOWN:
            continue
        if why := _why_unusable(recorder, old, version.note) or _why_irreplaceable(recorder, path, now):
            plan.kept[path] = why
        elif now == new or (new == UNKNOWN and now == ABSENT):
            plan.targets[path] = Version(path, now, old)
        elif not version.is_of_a_folder:
            _merge(recorder, plan, version._replace(new=new), now)
    return plan


def restoring(recorder: Recorder, versions: Sequence[Version]) -> Plan:
    """Put the paths of these versions, which are all since some point and in order, back to that point."""
    plan, first = Plan(), {each.path: each for each in reversed(versions)}
    for path, version in first.items():
        if (now := recorder.index.state(path)) == version.old:
            continue
        if version.old == UNKNOWN and recorder.history.change(version.change).kind == FOUND and now == version.new:
            continue  # nothing is known to have happened to it
        if why := _why_unusable(recorder, version.old, "") or _why_irreplaceable(recorder, path, now):
            if not version.is_of_a_folder:
                plan.kept[path] = why
        else:
            plan.targets[path] = Version(path, now, version.old)
    return plan


def _as_copied_later(recorder: Recorder, version: Version) -> State:
    """What a change left, even if there was no time to copy it then."""
    if version.new == UNKNOWN:
        later = next((each for each in recorder.history.of_path(version.path) if each.change > version.change), None)
        if later and recorder.history.change(later.change).kind == FOUND:
            return later.new
    return version.new


def _why_unusable(recorder: Recorder, state: State, gap: str) -> str | None:
    if state == UNKNOWN:
        return f"what it held was not recorded (it {gap})" if gap else "what it held then was not recorded"
    fate = recorder.contents.fate(state.hash) if state.hash else None
    return f"its earlier bytes were {fate}" if fate else None


def _why_irreplaceable(recorder: Recorder, path: str, now: State) -> str | None:
    row = recorder.index.row(path) if now == UNKNOWN else None
    return f"what it holds now cannot be stored first (it {row.gap})" if row else None


def _merge(recorder: Recorder, plan: Plan, version: Version, now: State) -> None:
    path, old, new, contents = version.path, version.old, version.new, recorder.contents
    if not all(each.hash and stat.S_ISREG(each.mode) and not contents.fate(each.hash) for each in (old, new, now)):
        plan.conflicts[path] = "it has been deleted since" if now == ABSENT else "it has changed since"
        return
    try:
        merged = lines.merge(*(contents.read(each.hash) for each in (new, now, old)))
    except lines.Overlap as overlap:
        where = f"a later change overlaps at line {overlap.line}" if overlap.line else "it has changed since"
        plan.conflicts[path] = where
        return
    if (target := State(old.mode if now.mode == new.mode else now.mode, contents.add(merged))) != now:
        plan.targets[path] = Version(path, now, target)
        plan.merged.append(path)
