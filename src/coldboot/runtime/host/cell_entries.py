"""A cell's entry in the journal, and the result that its caller gets. Also the entry of a cell whose process died.

Rooms that only read cells import this, so it does not import the kernel.
"""

import base64
import functools
import inspect
import json
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self, TypedDict

from coldboot.base import data
from coldboot.base.errors import Conflict, Error, NotFound
from coldboot.base.locks import LockFile
from coldboot.base.system import fs
from coldboot.base.text import one_line
from coldboot.runtime import output
from coldboot.runtime.host.records import TransactionHost
from coldboot.runtime.protocol import CellOutcome, Failure, Figure
from coldboot.store.cells import EffectUse, OpenCell
from coldboot.store.claims import Leases
from coldboot.store.kinds import ABSENT, EMPTY, Facts, Kind
from coldboot.store.location import state_for
from coldboot.store.model import MAIN, Author, Liveness
from coldboot.store.session import Session
from coldboot.store.transaction import Transaction

FIGURES_PART, DERIVED_PART = "figures", "derived"
DIED = "ProcessDied"  # the error of a cell whose host died
LONGEST_MESSAGE = 2000
_LONGEST_ERROR_NAME = 80
_LARGEST_PICTURE = 8 << 20


class CellOrigin(Facts):
    """What a cell was run for, if not for a direct call."""

    job: str | None = None  # with `attempt` and `step`: an agent wrote the code
    attempt: int | None = None
    step: int | None = None
    model: str | None = None  # that wrote the code, with the entry of its task and that of its reply
    task: int | None = None
    reply: int | None = None
    replays: int | None = None  # the cell that it repeats. Erasing that one erases this too


class CellFacts(CellOrigin):
    ok: bool = True
    error: str | None = None  # the class name of the exception that ended it
    changed: Sequence[str] = ()  # the variables that it wrote or deleted
    inputs: Mapping[str, int] = EMPTY  # the variables that it read, each with the entry that wrote it
    read: Sequence[int] = ()  # every entry whose values it saw
    effects: Sequence[EffectUse] = ()
    blocked: Sequence[str] = ()  # if it failed: the keys of the effects that the ledger did not let through
    figures: int = 0
    files: int = 0  # how many it changed
    redacted: Sequence[str] = ()  # the parts from which a secret was taken
    sandboxed: bool = False


CELL = Kind(
    "cell",
    CellFacts,
    "A cell of Python ran. If it failed, none of its writes were kept.",
    tone="busy",
    common=True,
    titles={
        "sources": "What it was made from",
        "stdout": "Output",
        "stderr": "Standard error",
        "result": "Value",
        "lost": "Not stored",
        "calls": "Calls to the host",
        "files": "Files",
    },
)


@dataclass(frozen=True)
class CellError:
    """The exception that ended a cell."""

    type: str  # its class's name
    message: str
    traceback: str
    hint: str | None


@dataclass(frozen=True)
class CellEffect:
    """An effect that a cell asked for. It stands whether or not the cell does."""

    key: str
    status: str
    replayed: bool  # it was done before, and was not sent again


@dataclass(frozen=True)
class Cell:
    """The result of running a cell. Long texts are cut, and the entry `seq` has them whole."""

    ok: bool
    seq: int
    stdout: str
    stderr: str
    value: str | None
    error: CellError | None
    changed: list[str]  # the names that it wrote or deleted
    lost: dict[str, str]  # the names that are not stored, in whole or in part, and why
    effects: list[CellEffect]
    files: list[str] = field(default_factory=list)  # the paths that it changed, even if they were rolled back


# A cell that ended


def commit_cell(
    cell: OpenCell, host: TransactionHost, outcome: CellOutcome, parts: dict[str, Any], origin: CellOrigin
) -> Cell:
    """Journal a cell, with its writes if it succeeded. `parts` are its code, its output and its calls to the host.

    Raises:
        Conflict: another writer has changed what it read or wrote. Nothing was written.
    """
    error, transaction = outcome["error"], cell.transaction
    changed, lost, inputs, figures = [], {}, {}, []
    if error is None:
        inputs = host.writers_of(outcome["inputs"])
        changed, lost, figures = host.write(outcome["changes"]), outcome["changes"]["lost"], outcome.get("figures", [])
        host.write_settings(outcome["ambient"], outcome["imports"])
        parts |= {"result": outcome["value"], "lost": lost}
    else:
        transaction = Transaction(transaction.store, transaction.author)  # a fresh one, without the cell's writes
        transaction.commit_id = cell.transaction.commit_id  # by which participants know its entry
        parts |= {
            "traceback": error["traceback"] + "".join(f"{each}\n" for each in cell.remarks),
            "hint": error["hint"],
        }
        cell.remarks.clear()
    parts |= cell.parts
    redacted = _redact(parts)
    facts = CellFacts(
        ok=error is None,
        error=error["type"][:_LONGEST_ERROR_NAME] if error else None,
        changed=changed,
        inputs=inputs,
        read=sorted({*cell.transaction.origins.values(), *inputs.values(), *(each["entry"] for each in cell.effects)}),
        effects=cell.effects,
        blocked=cell.blocked if error and cell.blocked else ABSENT,
        figures=len(figures) or ABSENT,
        files=len(cell.files) or ABSENT,
        redacted=list(redacted) or ABSENT,
        sandboxed=host.in_sandbox or ABSENT,
        **vars(origin),
    )
    with transaction:
        if figures:
            _attach_figures(transaction, figures)
        if derived := {name: build for name, build in outcome.get("derived", {}).items() if name in inputs}:
            transaction.attach(DERIVED_PART, derived)
        try:
            seq = _commit(transaction, parts, facts)
        except Conflict as conflict:
            message = " ".join([str(conflict), *effects_that_stand(cell)])
            raise Conflict(message, hint=conflict.hint, names=conflict.names) from None
    if error is None:
        cell.committed = seq
        redacted |= outcome["changes"]["redacted"]
    output.warn_of_redactions(seq, redacted)
    return Cell(
        ok=error is None,
        seq=seq,
        stdout=output.cut(parts["stdout"], seq),
        stderr=output.cut(parts["stderr"], seq),
        value=None if parts.get("result") is None else output.cut(parts["result"], seq),
        error=_cell_error(error, parts, seq, cell) if error else None,
        changed=changed,
        lost=lost,
        effects=[CellEffect(each["key"], each["status"], each["replayed"]) for each in cell.effects],
        files=cell.files,
    )


def effects_that_stand(cell: OpenCell) -> list[str]:
    """A sentence for each thing that a cell did in the world, for when the rest of it is rolled back."""
    fates = {"done": "was done", "unknown": "may have happened"}
    return [
        f"Effect {effect['key']!r} {fates[effect['status']]}, and is not rolled back."
        for effect in cell.effects
        if effect["status"] in fates and not effect["replayed"]
    ]


def _commit(transaction: Transaction, parts: dict[str, Any], facts: CellFacts) -> int:
    for name, content in parts.items():
        if content or name == "code":
            transaction.attach(name, content)
    return transaction.commit(CELL, _summary(parts["code"], facts), facts)


def _summary(code: str, facts: CellFacts) -> str:
    """What came of it, and its first line that is no import or comment."""
    lines = [line for line in code[:5000].splitlines() if line.strip() and not line.lstrip().startswith("#")]
    telling = [line for line in lines if not line.startswith(("import ", "from "))] or lines or [""]
    shown = one_line(telling[0], 60)
    if len(lines) > 1 and not shown.endswith("..."):
        shown += " ..."
    if not facts.ok:
        return f"failed with {facts.error}: {shown}"
    return f"wrote {one_line(', '.join(facts.changed), 50)}: {shown}" if facts.changed else f"ran: {shown}"


def _redact(parts: dict[str, Any]) -> output.Redactions:
    """Take secrets out of the texts, in place. It comes before any cut, which could leave half of one."""
    redacted: output.Redactions = {}
    for name, content in parts.items():
        if content and isinstance(content, str):
            with output.noting_redactions(redacted, name):
                parts[name] = output.without_secrets(content)
    return redacted


def _cell_error(error: Failure, parts: dict[str, Any], seq: int, cell: OpenCell) -> CellError:
    message = output.cut(output.without_secrets(error["message"]), seq, LONGEST_MESSAGE)
    traceback = output.cut(parts["traceback"], seq) + "".join(f"{line}\n" for line in effects_that_stand(cell)[:20])
    return CellError(error["type"], message, traceback, parts["hint"])


def _attach_figures(transaction: Transaction, figures: list[Figure]) -> None:
    addresses = [transaction.add_blob(png) if png else None for png in map(_png_of, figures)]
    listed = [each | {"png": address} for each, address in zip(figures, addresses, strict=True)]
    transaction.attach(FIGURES_PART, listed, blobs=filter(None, addresses))


def _png_of(figure: Figure) -> bytes | None:
    """None if it is too large or malformed, as one from a sandbox can be."""
    with suppress(ValueError, TypeError):
        if figure["png"] and len(figure["png"]) <= _LARGEST_PICTURE * 4 // 3:
            return base64.b64decode(figure["png"], validate=True)
    return None


# A cell's calls to provided functions. Its entry has what each returned, so that a replay need not call it.


_LARGEST_RESULT = 1 << 20
_LARGEST_TOTAL = 16 << 20


class RecordedCall(TypedDict):
    """A call to a provided function, as the cell's entry stores it."""

    name: str
    arguments: str | None  # a hash, if they have a stored form
    is_async: bool
    ending: str | None  # the pickle of (whether it raised, what), if it is small and has one


def recorded(name: str, thing: Any, recorder: Callable[[], "CallRecorder | None"]) -> object:
    """A function that also has each call recorded. Anything but a function is returned as it is."""
    if not (inspect.isroutine(thing) or isinstance(thing, functools.partial)):
        return thing

    def note(arguments: str | None, is_async: bool, raised: bool, result: object) -> Any:
        if current := recorder():
            current.add(name, arguments, is_async, raised, result)
        return result

    def call(*args: object, **kwargs: object) -> Any:
        arguments = arguments_digest(args, kwargs)
        try:
            return note(arguments, False, False, thing(*args, **kwargs))
        except Exception as error:
            note(arguments, False, True, error)
            raise

    async def call_async(*args: object, **kwargs: object) -> Any:
        arguments = arguments_digest(args, kwargs)
        try:
            return note(arguments, True, False, await thing(*args, **kwargs))
        except Exception as error:
            note(arguments, True, True, error)
            raise

    return functools.wraps(thing)(call_async if inspect.iscoroutinefunction(thing) else call)


class CallRecorder:
    """The calls of one cell."""

    def __init__(self) -> None:
        self.calls: list[RecordedCall] = []
        self._room = _LARGEST_TOTAL

    def add(self, name: str, arguments: str | None, is_async: bool, raised: bool, result: object) -> None:
        if self._room > 0:
            ending = _pickled_if_small((raised, result))
            self._room -= len(ending or "") + 100
            self.calls.append(RecordedCall(name=name, arguments=arguments, is_async=is_async, ending=ending))


def arguments_digest(args: object, kwargs: object) -> str | None:
    """A short hash of a call's arguments, or None if they have no stored form."""
    with suppress(data.NoStoredForm):
        return sha256(json.dumps(data.encode([args, kwargs]), sort_keys=True).encode()).hexdigest()[:16]
    return None


def _pickled_if_small(value: object) -> str | None:
    with suppress(Exception):
        file = _SmallFile()
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return base64.b64encode(file).decode()
    return None


class _SmallFile(bytearray):
    """A file for pickle that gives up on a large value before it has been written out."""

    def write(self, piece: Any) -> None:
        if len(self) + memoryview(piece).nbytes > _LARGEST_RESULT:
            raise OverflowError
        self.extend(memoryview(piece).tobytes())


# A cell whose process died
#
# Each process names its running cell in a locked file, which costs one write that is not synced. A file whose lock is
# free was left by a process that died, and the next boot turns it into the entry of a failed cell. A server's workspace
# may next boot on another machine, so there a cell that runs for long is also named in a lease.

LONG_SECONDS = 1.0
_FOLDER, _SUFFIX, _LEASES = "running", ".json", "cell"
_LONGEST_CODE, _LONGEST_CODE_IN_A_LEASE = 1 << 16, 400
_MOST_LATER_CELLS = 20
_PARTS_OF_A_DEAD_CELL = {
    "traceback": f"{DIED}: Its process died while this cell ran: by a kill, a crash, or for lack of memory.\n",
    "hint": "None of its variables were stored, and `coldboot files log` shows what became of its files. Find the "
    "cause before you run it again.",
}


@dataclass(frozen=True)
class _StartedCell:
    """What a marker file or a lease says. The fields are its JSON keys."""

    journal: str
    author: Author
    after: int  # the last entry when the cell began
    code: str  # its start, redacted
    is_sandboxed: bool

    def dump(self) -> str:
        return json.dumps(vars(self) | {"author": vars(self.author)})

    @classmethod
    def load(cls, text: str | bytes) -> Self | None:
        with suppress(ValueError, LookupError, TypeError):  # it is blank, or a power cut tore it
            fields = json.loads(text)
            return cls(**fields | {"author": Author(**fields["author"])})
        return None


class CrashMarker:
    """The file in which this process names its running cell. If the disk has no room for it, cells still run."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._file: LockFile | None = None

    @contextmanager
    def marking(self, transaction: Transaction, code: str, *, is_sandboxed: bool) -> Iterator[None]:
        """Name a cell for the length of the block."""
        store, start = transaction.store, output.without_secrets(code[: 2 * _LONGEST_CODE])[:_LONGEST_CODE]
        cell = _StartedCell(store.journal_id, transaction.author, transaction.as_of, start, is_sandboxed)
        line = cell.dump().encode() + b"\n"
        self._write(line)
        ended = _lease_if_long(Leases(store, _LEASES), cell) if store.address else None
        try:
            yield
        finally:
            if ended:
                ended.set()
            self._write(b"\n" * len(line))  # cheaper than to shorten the file, and it leaves no code behind

    def _write(self, content: bytes) -> None:
        with suppress(OSError):
            if self._file is None or not self._file.is_open:  # a forked child needs one of its own
                self._file = LockFile.created_locked(_new_marker_path(self._session))
            fs.write_at(self._file.descriptor, content, 0)

    def close(self) -> None:
        if self._file and self._file.is_open:
            with suppress(OSError):
                os.unlink(self._file.path)
            self._file.close()


def _lease_if_long(leases: Leases, cell: _StartedCell) -> threading.Event:
    """Name the cell in a lease from its first second on, until the event that this returns is set."""
    ended = threading.Event()

    def hold() -> None:
        if ended.wait(LONG_SECONDS):
            return
        start = cell.code.encode(errors="replace")[:_LONGEST_CODE_IN_A_LEASE].decode(errors="ignore")
        token = replace(cell, code=start).dump()
        with suppress(Error):
            leases.hold(token)
            ended.wait()
            leases.release(token)

    threading.Thread(target=hold, daemon=True).start()
    return ended


def _new_marker_path(session: Session) -> Path:
    folder = state_for(session.project, session.store) / _FOLDER
    if not folder.is_dir():
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # a workspace on a server has none yet
        folder.mkdir(0o700, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    for path, cell in _abandoned_markers(session):
        if cell is None:  # its process ended between cells, without closing the workspace
            path.unlink(missing_ok=True)
    return folder / f"{os.urandom(8).hex()}{_SUFFIX}"


def _abandoned_markers(session: Session) -> Iterator[tuple[Path, _StartedCell | None]]:
    """The files of processes that have gone. Each is locked while the caller has it."""
    for path in sorted((state_for(session.project, session.store) / _FOLDER).glob(f"*{_SUFFIX}")):
        with suppress(OSError), closing(LockFile(path, os.O_RDONLY)) as file:
            if file.try_lock():
                yield path, _StartedCell.load(path.read_bytes().partition(b"\n")[0])


def record_dead_cells(session: Session) -> list[int]:
    """Journal each cell whose process has died since the last call, as whoever ran it. Returns the new entries."""
    entries = []
    for path, cell in _abandoned_markers(session):
        if cell is None or cell.journal == session.store.journal_id:
            with suppress(Conflict, OSError):
                if cell and (seq := _record_dead_cell(session, cell)):
                    entries.append(seq)
                path.unlink()
    leases = Leases(session.store, _LEASES)
    for token, liveness in leases.holders().items() if session.store.address else ():
        if liveness is Liveness.DEAD:
            with suppress(Conflict):
                if (cell := _StartedCell.load(token)) and (seq := _record_dead_cell(session, cell)):
                    entries.append(seq)
                leases.release(token)
    for seq in entries:
        for participant in session.participants:
            participant.cell_recover(seq)
    return entries


def _record_dead_cell(session: Session, cell: _StartedCell) -> int | None:
    """None if it has an entry: its process may have died just after the commit, or another boot may have been first."""
    store, author = session.store, cell.author
    try:
        transaction = Transaction(store, author, fenced=False)
    except NotFound:  # its branch has been dropped
        transaction = Transaction(store, replace(author, branch=MAIN), fenced=False)
    with transaction:
        transaction.conflict_if_appended(CELL, actor=author.actor, run=author.run)
        later = store.rows(CELL, actor=author.actor, run=author.run, after=cell.after, limit=_MOST_LATER_CELLS)
        if any((store.content(row.seq, "code") or "").startswith(cell.code) for row in later):
            return None
        sandboxed = cell.is_sandboxed or ABSENT
        facts = CellFacts(ok=False, error=DIED, changed=[], inputs={}, read=[], effects=[], sandboxed=sandboxed)
        return _commit(transaction, {"code": cell.code, **_PARTS_OF_A_DEAD_CELL}, facts)
