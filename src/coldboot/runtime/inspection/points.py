"""The points that people name: an entry, a branch, a run or a time, each as coldboot itself prints it."""

import re
from bisect import bisect_left
from contextlib import suppress
from datetime import datetime, timedelta

from coldboot.base.errors import BadInput, NotFound
from coldboot.base.text import one_line
from coldboot.store.model import MAIN, RUNS, Point, check_key
from coldboot.store.queries import Snapshot

_ENTRY = re.compile(r"(?:#|entry )?([0-9]{1,29}|[0-9]{1,3}(?:,[0-9]{3}){1,5})", re.IGNORECASE)
_RUN = re.compile(r"run[: ](.+)", re.IGNORECASE)
_DAY, _MINUTE, _SECOND = timedelta(days=1), timedelta(minutes=1), timedelta(seconds=1)
_AS_THE_VIEWER_HAS_IT = {
    "%d %b %Y, %H:%M:%S": _SECOND,
    "%d %b %Y, %H:%M": _MINUTE,
    "%d %b %Y": _DAY,
    "%a %d %b %Y": _DAY,
}
_HINT = "Give an entry such as #15, a branch, a run's id, or a time such as 2026-05-01 or 2026-05-01 14:30."


def resolve(snapshot: Snapshot, name: int | str, branch: str = MAIN) -> Point:
    """A run stands for the state after its last entry, and a time for that of `branch` at its end."""
    if (seq := entry_named(name)) is not None:
        return snapshot.point_after(seq)
    if not isinstance(name, str):
        raise BadInput(f"{name!r} names no point.", hint=_HINT)
    if run := run_named(snapshot, name := check_key("branch name", name.strip())):
        return snapshot.point_after(next(snapshot.rows(run=run, newest_first=True, limit=1)).seq)
    try:
        return snapshot.point(name, snapshot.head())
    except NotFound as error:
        if (end := _end_of(name)) is None:
            raise NotFound(str(error), hint=f"{_HINT} {error.hint}") from None
    seq = bisect_left(range(1, snapshot.head() + 1), end, key=lambda each: snapshot.entry(each).at)
    return snapshot.point(branch, seq)


def entry_named(name: object) -> int | None:
    if isinstance(name, str) and (found := _ENTRY.fullmatch(name.strip())):
        return int(found[1].replace(",", ""))
    return name if type(name) is int else None


def run_named(snapshot: Snapshot, name: str) -> str | None:
    """A bare id names a run only if no branch has that name."""
    if found := _RUN.fullmatch(name):
        if next(snapshot.rows(run=found[1], limit=1), None) is None:
            raise NotFound(f"There is no run {found[1]}.", hint="`coldboot log` shows each entry's run.")
        return found[1]
    with suppress(NotFound):
        snapshot.point(name)
        return None
    return name if snapshot.version(RUNS, name) and next(snapshot.rows(run=name, limit=1), None) else None


def _end_of(text: str) -> datetime | None:
    """The first moment after a day, a minute or a second. Without a zone, it is this machine's."""
    with suppress(ValueError, OverflowError):
        if re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
            clock = re.match("[0-9:.]*", text[11:])[0]  # type: ignore[index]
            length = timedelta(microseconds=1) if "." in clock else (_DAY, _MINUTE, _SECOND)[clock.count(":")]
            return (datetime.fromisoformat(text.replace(" UTC", "Z")) + length).astimezone()
    for form, length in _AS_THE_VIEWER_HAS_IT.items():
        with suppress(ValueError, OverflowError):
            return (datetime.strptime(text, form) + length).astimezone()
    return None


def described(snapshot: Snapshot, point: Point) -> str:
    """Its branch, its entry and its time."""
    branch, seq = one_line(point[0].branch, 200), point[0].upto
    if not seq:
        return f"{branch}, before the first entry"
    return f"{branch} after entry {seq} ({snapshot.entry(seq).at:%Y-%m-%d %H:%M:%S}Z)"
