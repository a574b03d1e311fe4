"""The ledger's mark: a list, kept outside the store, of the effects that were on record here.

It is in git's own folder. Where there is none, or a sandbox cannot write to it, it is in .coldboot/ledger/.
A mark only grows. Each addition is lines of `STATUS HASH [ID]`, then one line that says where the ledger was.
"""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from coldboot.base.errors import StoreError
from coldboot.base.locks import LockFile, locked
from coldboot.base.system import fs, ospath
from coldboot.store import place, state_folder
from coldboot.store.address import Address
from coldboot.store.model import Head
from coldboot.store.queries import Queries

LOCAL = "local"  # the name of the mark of the store in state/
AT, MOVED, CHECKED = "at", "moved", "checked"  # how a last line begins
TENANTS = "tenants"  # the folder with a folder of marks for each
_BESIDE_STATE = "ledger"
_TAIL_BYTES = 160


class Marked(NamedTuple):
    """What a mark says about one effect."""

    status: str
    id: str = ""  # of an attempt or an approval


class Mark:
    """One mark's file, which need not exist."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def last(self) -> str | None:
        """Its last line, or None if there is no mark."""
        try:
            descriptor = fs.open(self.file, os.O_RDONLY | fs.NO_FOLLOW | fs.NO_WAIT)
        except OSError:
            return None
        try:
            tail = fs.read_at(descriptor, _TAIL_BYTES, max(0, os.fstat(descriptor).st_size - _TAIL_BYTES))
        except OSError:
            return None
        finally:
            os.close(descriptor)
        return tail.decode("ascii", "replace").rpartition("\n")[2] if tail else None

    def lines(self) -> Iterator[tuple[str, Marked]]:
        """Each hash with what was said of it, oldest first. Last lines and torn ones come too, with no valid status."""
        with suppress(OSError), self.file.open(encoding="ascii", errors="replace") as lines:
            yield from ((words[1], Marked(words[0], *words[2:3])) for words in map(str.split, lines) if len(words) > 1)

    @contextmanager
    def adding(self) -> Iterator[None]:
        """The mark's lock, to hold from `last` to `add`. Raises OSError if the mark cannot be written."""
        folder = self.file.parent
        if not os.path.lexists(self.file):
            folder.mkdir(mode=0o700, parents=folder.name != _BESIDE_STATE, exist_ok=True)
            if folder.is_symlink():
                raise NotADirectoryError(folder)
            if folder.name == _BESIDE_STATE:
                state_folder.ignore_contents(folder)
                state_folder.protect_from_git(folder)
        with locked(self.file, flags=os.O_RDWR | os.O_CREAT | fs.NO_FOLLOW):
            yield

    def add(self, news: Mapping[str, Marked], last: str) -> None:
        """Append to it. This is not synced: the journal is, and what a power cut takes from here is added again."""
        with open(self.file, "ab") as file:
            file.write(_addition(news, last))

    def add_after(self, expected: str, news: Mapping[str, Marked], last: str) -> bool:
        """`adding`, `last` and `add` in few system calls. False if its last line is not `expected`, or it fails."""
        ending, flags = f"\n{expected}".encode(), os.O_RDWR | os.O_APPEND | fs.NO_FOLLOW
        with suppress(OSError, StoreError), closing(LockFile(self.file, flags)) as file:
            file.lock()
            if fs.read_at(file.descriptor, len(ending), os.fstat(file.descriptor).st_size - len(ending)) == ending:
                return os.write(file.descriptor, addition := _addition(news, last)) == len(addition)
        return False


def _addition(news: Mapping[str, Marked], last: str) -> bytes:
    """Each line begins with its break, so a torn one spoils no other."""
    lines = [*(f"{each.status} {name} {each.id}".rstrip() for name, each in news.items()), last]
    return "".join(f"\n{line}" for line in lines).encode("ascii", "replace")


def line_for(head: Head) -> str:
    return f"{AT} {head.seq} {head.hash[:32]}"


def seq_in(line: str) -> int | None:
    match line.split():
        case ["at", seq, _] if seq.isdecimal() and len(seq) < 19:
            return int(seq)
    return None


def is_in(journal: Queries, line: str) -> bool:
    """Whether the journal has the entry that a line names, and so all before it."""
    if (seq := seq_in(line)) is None:
        return False
    rows = journal.rows(after=seq - 1, before=seq + 1)
    return seq == 0 or any(line_for(Head(row.seq, row.hash)) == line for row in rows)


def has_moved(line: str) -> bool:
    return line.startswith((MOVED, CHECKED))


def moved_line(word: str) -> str:
    """A last line for a move. It is unique, so that a person can accept one move and not the next."""
    return f"{word} to {os.urandom(8).hex()}"


def folders(state: Path) -> list[Path]:
    """Where marks may be, the better place first."""
    in_git = place.folder_in_git(ospath.slashed(state.parent.parent))
    beside = state.parent / _BESIDE_STATE
    return [Path(in_git), beside] if in_git else [beside]


def name_on_server(address: Address, journal: str) -> str:
    return f"server-{sha256(address.place.encode()).hexdigest()[:16]}-{journal}"


def key_for_tenants(places: Sequence[Path]) -> str:
    """The random key by which tenants' marks are named. Empty if there is nowhere to keep it, and so no marks."""
    marks = [Mark(folder / f"{TENANTS}.key") for folder in places]
    for mark in [mark for mark in marks if mark.last()] or marks:
        with suppress(OSError, StoreError), mark.adding():
            if not mark.last():
                mark.add({}, os.urandom(16).hex())
        if key := mark.last():
            return key
    return ""


def find(places: Sequence[Path], *patterns: str) -> list[Mark]:
    return [Mark(file) for folder in places for pattern in patterns for file in folder.glob(pattern)]


def note_move(places: Sequence[Path]) -> None:
    """Record that the project's effects have gone to a server, after which no local ledger can know them all."""
    for folder in places:
        mark = Mark(folder / LOCAL)
        if has_moved(mark.last() or ""):
            return
        with suppress(OSError, StoreError), mark.adding():
            mark.add({}, moved_line(MOVED))
            return


def forget(state: Path, address: Address | None) -> None:
    """Remove the marks. It is for `destroy`, which is a person's decision to start again."""
    for mark in find(folders(state), LOCAL, f"{TENANTS}.key", *([name_on_server(address, "*")] if address else [])):
        with suppress(OSError):
            mark.file.unlink()
    for folder in folders(state):
        shutil.rmtree(folder / TENANTS, ignore_errors=True)
    *in_git, beside = folders(state)
    with suppress(OSError):
        if not beside.is_symlink() and set(os.listdir(beside)) <= {".git", ".gitignore"}:
            shutil.rmtree(beside)
    for folder in in_git:
        with suppress(OSError):
            os.removedirs(folder)
