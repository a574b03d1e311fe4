"""What an entry's values were made from: files, earlier entries and a model. `why` and receipts follow these.

It is a part of its own, and names no variable or key, so that a receipt can show it and nothing else of the entry.
"""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from coldboot.base.system import fs, ospath
from coldboot.store.model import known_to
from coldboot.store.queries import Queries
from coldboot.store.transaction import Transaction

PART = "sources"
LARGEST_HASHED = 1 << 30
MOST_LINKS = 60  # of one chain
_CELLS_SEARCHED = 500
_MOST_REMEMBERED = 50


@dataclass
class Sources:
    files: dict[str, str | None] = field(default_factory=dict)  # each with its SHA-256, unless it was too large
    more_files: int = 0
    inputs: list[list[Any]] = field(default_factory=list)  # each is an entry, and the mark of what was read from it
    by_agent: bool = False
    model: str | None = None
    task: int | None = None  # the entry that gave the model its task
    reply: int | None = None  # the entry with the model's prompt and its reply
    typed: list[str] = field(default_factory=list)  # the marks of what was written out, and not computed
    effects: list[str] = field(default_factory=list)  # the marks of those that it asked for

    @classmethod
    def read(cls, part: Mapping[str, Any] | None) -> "Sources":
        return cls(**known_to(cls, part or {}))

    def part(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    def attach_to(self, transaction: Transaction) -> None:
        if part := self.part():
            transaction.attach(PART, part)


def mark(space: str, key: str, argument: str = "") -> str:
    """What stands for a variable, a key, an effect or its argument. Whoever knows the name can test for it."""
    return sha256(f"{space}\0{key}\0{argument}".encode(errors="replace")).hexdigest()[:12]


def of_entry(queries: Queries, seq: int) -> Sources:
    return Sources.read(queries.content(seq, PART))


def chain(starts: Iterable[int], inputs_of: Callable[[int], Iterable[int]]) -> Iterator[tuple[int, int]]:
    """Each entry that these come from once, with its depth. The nearest come first."""
    waiting, seen = deque((seq, 0) for seq in starts), set[int]()
    while waiting and len(seen) < MOST_LINKS:
        seq, depth = waiting.popleft()
        if seq not in seen:
            seen.add(seq)
            yield seq, depth
            waiting += ((each, depth + 1) for each in inputs_of(seq))


def behind_effect(queries: Queries, key: str, entries: Iterable[int]) -> list[int]:
    """The entries that say where an effect's arguments came from. `entries` are its own, the oldest first.

    A cell commits after its effects. If it was killed before that, the cell that asked for the effect next stands in.
    """
    wanted, own = mark("effect", key), list(entries)
    if found := [seq for seq in own if wanted in of_entry(queries, seq).effects]:
        return found[-1:]
    intents = [seq for seq in own if queries.row(seq).kind == "effect.intent"]
    for row in queries.rows("cell", after=intents[-1] if intents else own[0], limit=_CELLS_SEARCHED):
        if wanted in of_entry(queries, row.seq).effects:
            return [row.seq]
    return []


# Files


def name_of(project: Path, path: str) -> str:
    return path.removeprefix(f"{ospath.slashed(project)}/").encode(errors="backslashreplace").decode()


def digest_of(path: str | Path) -> str | None:
    """None if it is too large. Raises OSError unless it is a regular file that can be read."""
    with open(fs.open(path, os.O_RDONLY | fs.NO_WAIT), "rb") as file:
        if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            raise OSError(f"{path} is not a file")
        return file_digest(file, "sha256").hexdigest() if status.st_size <= LARGEST_HASHED else None


# Outside a cell nothing says what a value was computed from, but an argument may be just what was read a moment ago.

_read_lately: "WeakKeyDictionary[object, deque[tuple[str, str, int]]]" = WeakKeyDictionary()


def note_read(store: object, space: str, key: str, seq: int, value: object) -> None:
    if text := _telling(value):
        _read_lately.setdefault(store, deque(maxlen=_MOST_REMEMBERED)).append((text, mark(space, key), seq))


def of_arguments(store: object, key: str, arguments: Iterable[object]) -> Sources:
    """For an effect that the host calls: the variables and keys that it has just read, and passes on unchanged."""
    latest = {text: [seq, marked] for text, marked, seq in list(_read_lately.get(store, ()))}
    inputs = [latest[text] for text in map(_telling, arguments) if text in latest] if latest else []
    return Sources(inputs=inputs, effects=[mark("effect", key)] if inputs else [])


def _telling(value: object) -> str:
    """A number or a short text as text. One that could easily be equal by chance is left out."""
    is_number = isinstance(value, int | float) or type(value).__name__.startswith(("int", "float", "Decimal"))
    text = (
        str(value) if (is_number and not isinstance(value, bool)) or (type(value) is str and len(value) < 200) else ""
    )
    return text if len(text) >= 3 else ""
