"""Gathering what a cell's values are made from, for the part of its entry that `store/sources.py` describes."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from coldboot.base.system import ospath
from coldboot.runtime.host.records import VARIABLES, TransactionHost, files_of_recipe, is_derived, written_by
from coldboot.store import sources
from coldboot.store.cells import OpenCell
from coldboot.store.kv import KV
from coldboot.store.model import ROWS, Record, Space
from coldboot.store.sources import Sources, mark

_EFFECTS = Space("effect", history=True)
_MOST_FILES, _MOST_INPUTS = 200, 100
_MOST_BYTES = 2 << 30  # that are hashed for one cell


class FilesRead:
    """The files that one cell reads. Each is hashed before the cell has it."""

    def __init__(self, cell: OpenCell) -> None:
        self._cell = cell
        self._room = _MOST_BYTES
        self.found = Sources()

    def add(self, path: str) -> None:
        """A sandbox can name any path, so only those that it was given are looked at."""
        files, name = self.found.files, sources.name_of(self._cell.session.project, path)
        if name in files or "\0" in path or not self._cell.can_read(Path(path)):
            return
        if len(files) >= _MOST_FILES:
            self.found.more_files += 1
            return
        with suppress(OSError):
            size = os.path.getsize(path)
            files[name] = sources.digest_of(path) if size <= self._room else None
            self._room -= size if files[name] else 0


def gather(cell: OpenCell, host: TransactionHost, read: FilesRead, names: Sequence[str], found: Sources) -> Sources:
    """Add to `found` what the cell read. `names` are the variables among that."""
    transaction, variables = cell.transaction, {name: record for name in names if (record := host.seen(name))}
    for record in filter(is_derived, variables.values()):
        for path in files_of_recipe(transaction, record):
            read.add(ospath.join(cell.session.project, path))
    found.files, found.more_files = read.found.files, read.found.more_files
    inputs = {(written_by(record), mark(VARIABLES.name, name)): None for name, record in variables.items()}
    for (space, key), seq in transaction.origins.items():
        if space in (KV.name, ROWS.name):
            inputs[seq, mark(space, key.partition("/")[0] if space == ROWS.name else key)] = None
    found.inputs = [list(each) for each in inputs][:_MOST_INPUTS]
    found.effects = [mark(_EFFECTS.name, each["key"]) for each in cell.effects]
    if found.by_agent:
        found.typed = _typed(cell, variables)
    return found


def _typed(cell: OpenCell, variables: Mapping[str, Record]) -> list[str]:
    from coldboot.runtime.host.typed import TypedValues

    store = cell.transaction.store
    earlier = {
        name: str(record.value["about"]["summary"]).removeprefix(f"{record.value['about']['type']} ")
        for name, record in variables.items()
        if mark(VARIABLES.name, name) in sources.of_entry(store, written_by(record)).typed
    }
    typed = TypedValues(cell.code or "", earlier)
    marks = [mark(VARIABLES.name, name) for name in typed.names] + [mark(KV.name, key) for key in typed.keys]
    for use in cell.effects:
        record = store.record(_EFFECTS, use["key"])
        arguments = (record.value.get("arguments") or {}) if record and record.value else {}
        marks += (mark(_EFFECTS.name, use["key"], name) for name, e in arguments.items() if repr(e) in typed.arguments)
    return marks
