"""How the files differ between two points, as a unified diff."""

import math
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from coldboot.base import secrets
from coldboot.base.text import storable
from coldboot.files import lines, worktree
from coldboot.files.lines import Hunk
from coldboot.files.model import ABSENT, MIB, UNKNOWN, State, Version
from coldboot.files.recorder import Recorder

_CONTEXT = 3
_LARGEST_FILE, _LONGEST_TEXT = 2 * MIB, 8 * MIB


@dataclass(frozen=True)
class FileDiff:
    a: int
    b: int | None  # None for the work tree
    paths: list[str]
    text: str

    def __str__(self) -> str:
        return self.text


def between(recorder: Recorder, a: int, b: int, folders: Sequence[str]) -> list[Version]:
    """Each file's state at two points, where those differ. Use it in a transaction."""
    low, high = sorted((a, b))
    ends: dict[str, Version] = {}
    for folder in folders:
        within = [each for each in recorder.history.under(folder, low) if each.change <= high]
        last = {each.path: each for each in within}
        ends |= {each.path: each._replace(new=last[each.path].new) for each in reversed(within)}
    # One that was only found has not changed, as far as anyone knows.
    differing = (each for each in ends.values() if each.old != each.new and not each.is_of_a_folder)
    found = sorted(each for each in differing if each.old != UNKNOWN or each.new != _as_found(recorder, each))
    return found if a <= b else [each._replace(old=each.new, new=each.old) for each in found]


def _as_found(recorder: Recorder, first: Version) -> State | None:
    is_found = recorder.history.change(first.change).kind == "found"
    return recorder.history.state_at(first.path, first.change) if is_found else None


def text_of(recorder: Recorder, versions: Sequence[Version], is_hidden: Callable[[str], bool]) -> str:
    """Secrets are redacted, and what is not compared is named."""
    pieces, room = [], _LONGEST_TEXT
    for version in versions:
        with recorder.transaction():
            why = "the diff is too long" if room < 0 else why_not_shown(recorder, version, is_hidden, _LARGEST_FILE)
            old, new = (b"" if why or not each.hash else recorder.contents.read(each.hash) for each in version[1:3])
        if lines.is_binary(old) or lines.is_binary(new):
            why = "it is binary"
        body = [f"(Not shown, since {why}.)\n"] if why else _hunks(lines.split(old), lines.split(new))
        pieces.append("".join([*_heading(version), *body]))
        room -= len(pieces[-1])
    return secrets.redact("".join(pieces)).text


def unified(name: str, old: str, new: str) -> str:
    """The diff of two texts of one file. Empty if they are the same."""
    sides = (lines.split(each.encode(errors="replace")) for each in (old, new))
    return "".join([f"--- a/{name}\n+++ b/{name}\n", *_hunks(*sides)]) if old != new else ""


def why_not_shown(
    recorder: Recorder, version: Version, is_hidden: Callable[[str], bool], largest: float = math.inf
) -> str | None:
    if UNKNOWN in (version.old, version.new):
        return "one side of it was not recorded"
    if is_hidden(version.path):
        return "it is ignored, and may hold secrets"
    for hash in filter(None, (version.old.hash, version.new.hash)):
        if fate := recorder.contents.fate(hash):
            return f"its bytes were {fate}"
        if (blob := recorder.contents.blob(hash)) and blob.size > largest:
            return f"it is over {largest / MIB:g} MiB"
    return None


def _heading(version: Version) -> Iterator[str]:
    name, old, new = storable(worktree.shown(version.path)), version.old, version.new
    name = name if name.isprintable() else ascii(name)[1:-1]
    if old.hash and new.hash and old.mode != new.mode:
        yield f"{name}: mode {stat.filemode(old.mode)} became {stat.filemode(new.mode)}\n"
    yield "--- /dev/null\n" if old == ABSENT or old.is_folder else f"--- a/{name}\n"
    yield "+++ /dev/null\n" if new == ABSENT or new.is_folder else f"+++ b/{name}\n"


def _hunks(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[str]:
    groups: list[list[Hunk]] = []
    for hunk in lines.hunks(old, new):
        if groups and hunk.old.start - groups[-1][-1].old.stop <= 2 * _CONTEXT:
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    for group in groups:
        first, last = group[0], group[-1]
        before, after = min(_CONTEXT, first.old.start), min(_CONTEXT, len(old) - last.old.stop)
        sides = (_span(one.start - before, other.stop + after) for one, other in zip(first, last, strict=True))
        yield "@@ -{} +{} @@\n".format(*sides)
        done = first.old.start - before
        for hunk in group:
            yield from _marked(" ", old[done : hunk.old.start])
            yield from _marked("-", old[hunk.old.start : hunk.old.stop])
            yield from _marked("+", new[hunk.new.start : hunk.new.stop])
            done = hunk.old.stop
        yield from _marked(" ", old[done : done + after])


def _span(start: int, stop: int) -> str:
    return f"{start + (stop > start)},{stop - start}"


def _marked(sign: str, some_lines: Sequence[bytes]) -> Iterator[str]:
    for line in some_lines:
        ending = "" if line.endswith(b"\n") else "\n\\ No newline at end of file\n"
        yield sign + line.decode(errors="backslashreplace") + ending
