"""The host's side of a cell: begin a transaction, have an engine run the code, and commit what comes back."""

import contextvars
import keyword
import os
import reprlib
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from coldboot.base import data
from coldboot.base.errors import BadInput, Error, LoadError, Refused, Untrusted, refused_in_cell
from coldboot.base.recent import MostRecent
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.runtime import databases, output, stopping
from coldboot.runtime.engines import CellLimits, CellRequest, Engine, Serve
from coldboot.runtime.host import cell_sources, records
from coldboot.runtime.host.cell_entries import (
    LONGEST_MESSAGE,
    CallRecorder,
    Cell,
    CellOrigin,
    CrashMarker,
    commit_cell,
    effects_that_stand,
    recorded,
)
from coldboot.runtime.host.records import VARIABLES, CopyingHost, TransactionHost
from coldboot.runtime.host.variables import Variable, Variables
from coldboot.runtime.kernel import recipe_files
from coldboot.runtime.protocol import (
    RECIPE,
    RESERVED,
    BuildRequest,
    CellOutcome,
    Failure,
    Recipe,
    is_variable_name,
    untrusted_recipe,
)
from coldboot.runtime.stopping import Stopper
from coldboot.runtime.values.descriptions import describe, docstring_start
from coldboot.store import sources
from coldboot.store.cells import OpenCell, inside, running
from coldboot.store.model import Record
from coldboot.store.session import Participant, Session, joined
from coldboot.store.sources import Sources
from coldboot.store.transaction import Transaction

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import ThreadPoolExecutor

    from coldboot.runtime.kernel.kernel import Kernel
    from coldboot.runtime.sandbox.settings import SandboxSettings

MAX_CODE_BYTES = 10 << 20
_Host = TypeVar("_Host", bound=TransactionHost)
_tenants_at_work = MostRecent(8)
_DIRECT = CellOrigin()
_REPORTS_AN_EFFECTS_END = "ledger.finish"  # which a thread may do even after its cell has ended
_ONLY_VARIABLES_AND_FILES = "A recipe may only read variables and files. Do the rest in a cell, into a variable."


@dataclass(frozen=True)
class Wiring:
    """What a runtime needs from the rooms above it."""

    services: Mapping[str, Callable[..., Any]]  # what `coldboot.current()` may call
    install_cell_workspace: Callable[["Kernel", Serve], None]  # gives an inline kernel its `coldboot.current()`
    participants: Sequence[Participant]


@dataclass
class _Execution:
    """A cell or a recipe's build, while it runs."""

    cell: OpenCell
    host: TransactionHost
    stopper: Stopper = field(default_factory=Stopper)
    timeout: float | None = None
    loop: "AbstractEventLoop | None" = None  # the caller's, under `aexec`
    recorder: CallRecorder = field(default_factory=CallRecorder)


class Runtime:
    """Runs a workspace's cells, one at a time. `kind` says where: "inline", "worker" or "sandbox"."""

    def __init__(self, session: Session, kind: str, wiring: Wiring) -> None:
        self.variables = Variables(session, lambda: self.provided, self._copy_derived)
        self.provided: dict[str, object] = {}
        self.descriptions: dict[str, str] = {}  # of each provided object, in one line
        self.docs: dict[str, str] = {}  # the part of that line which its `doc` or its docstring gave
        self.keeps_files = True  # if not, all that a sandbox writes ends with its process
        tenant = session.store.tenant
        # For its sandbox, in place of the one that the workspace's others share.
        self.own_folder: Path | None = Path(ospath.realpath(tenant.state), "sandbox") if tenant else None
        self._session = session
        self._kind = kind
        self._wiring = wiring
        self._sandbox = _sandbox_settings(session) if kind == "sandbox" else None
        self._provided_to_cells: dict[str, object] = {}  # functions are wrapped, to record their calls
        self._lock = threading.Lock()
        self._engine: Engine | None = None
        self._inline_kernel: Kernel | None = None
        self._thread: ThreadPoolExecutor | None = None
        self._marker = CrashMarker(session)
        self._execution: _Execution | None = None
        self._last_stands = True  # whether the last cell was committed. If not, the kernel has to be told
        self._settings: tuple[int, dict[str, Any]] = -1, {}  # an entry, and the stored settings after it
        self._module_times: dict[str, int] = {}  # the files of the user's modules that the worker has imported

    # Cells

    def exec(self, code: str, timeout: float | None, origin: CellOrigin = _DIRECT) -> Cell:
        self._check(code, timeout)
        return self._run_cell(code, timeout, origin, Stopper(), None)

    async def aexec(self, code: str, timeout: float | None, origin: CellOrigin = _DIRECT) -> Cell:
        """`exec` on another thread. Cancelling it stops the cell, and waits for the rollback."""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        self._check(code, timeout)
        # Always the same thread, since some objects, such as SQLite connections, insist on it.
        self._thread = self._thread or ThreadPoolExecutor(1, "coldboot cells")
        stopper = Stopper()
        run = partial(self._run_cell, code, timeout, origin, stopper, asyncio.get_running_loop())
        work = self._thread.submit(contextvars.copy_context().run, run)
        done = asyncio.wrap_future(work)
        try:
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            if not work.cancel():
                stopper.stop(stopping.CANCELLED)
                await asyncio.wait([done])
                done.exception()
            raise
        finally:
            if work.done():
                stopper.finish()

    def _check(self, code: object, timeout: object) -> None:
        self._session.require("exec")
        if not isinstance(code, str):
            raise BadInput(f"The code has to be text, not {type(code).__name__}.", hint="Pass Python source as a str.")
        if data.is_over(code, MAX_CODE_BYTES):
            raise BadInput(
                f"The code is over {MAX_CODE_BYTES >> 20} MiB.", hint="Have the cell read its data from a file."
            )
        check_timeout(timeout)

    def _run_cell(
        self, code: str, timeout: float | None, origin: CellOrigin, stopper: Stopper, loop: "AbstractEventLoop | None"
    ) -> Cell:
        with (
            self._lock,
            self._session.begin() as transaction,
            self._session.span("coldboot.cell", runtime=self._kind).ending() as span,
            self._marker.marking(transaction, code, is_sandboxed=self._sandbox is not None),
            _noting_remarks(cell := self._open_cell(transaction, code)),
            joined(cell, self._wiring.participants),
            self._rolling_back_provided_connections(cell),
        ):
            host = self._host(TransactionHost, transaction)
            made = Sources(by_agent=bool(origin.model or self._session.agent()))
            made.model, made.task, made.reply = origin.model, origin.task, origin.reply
            host.on_read = (read := cell_sources.FilesRead(cell)).add
            outcome, parts = self._execute(code, _Execution(cell, host, stopper, timeout, loop))
            names = host.names_seen if outcome["error"] else outcome["inputs"]
            parts[sources.PART] = cell_sources.gather(cell, host, read, names, made).part()
            result = commit_cell(cell, host, outcome, {"code": code, **parts}, origin)
            self._last_stands = result.ok
            if result.seq == self._settings[0] + 1 and not host.has_written_settings:
                self._settings = result.seq, self._settings[1]
            span.set(entry=result.seq, changed=len(result.changed))
            if result.error:
                span.fail(result.error.type)
        records.record_rebuilds(self._session, outcome.get("builds", {}))
        if result.error and cell.remarks:  # of its rollback, which came after its entry
            traceback = "".join([result.error.traceback, *(f"{each}\n" for each in cell.remarks)])
            result = replace(result, error=replace(result.error, traceback=traceback))
        if stopper.reason == stopping.INTERRUPT:
            raise KeyboardInterrupt(f"The cell was interrupted and rolled back (entry {result.seq}).")
        return result

    def _open_cell(self, transaction: Transaction, code: str | None = None) -> OpenCell:
        return OpenCell(self._session, transaction, self._is_called_by_cell, self._can_read, code, self._writable)

    def _writable(self) -> dict[str, str] | None:
        if self._sandbox is None:
            return None
        from coldboot.runtime.sandbox.worker import writable_folders

        return writable_folders(self._session.project, self.own_folder, self._sandbox) if self.keeps_files else {}

    def _host(self, kind: type[_Host], transaction: Transaction) -> _Host:
        return kind(transaction, in_sandbox=self._sandbox is not None, trust=self._session.rights.trust)

    @contextmanager
    def _rolling_back_provided_connections(self, cell: OpenCell) -> Iterator[None]:
        """The kernel rolls back the cell's own connections, but a provided one is in this process."""
        connections = list(filter(databases.is_connection, self.provided.values()))
        if not connections:
            yield
            return
        transactions = databases.DatabaseTransactions()
        transactions.watch(connections)
        try:
            yield
        finally:
            if cell.committed is None:
                transactions.find_open(connections)
                notices, stuck = transactions.roll_back()
                if stuck:
                    warnings.warn(notices.strip(), RuntimeWarning, stacklevel=2)

    def _execute(self, code: str | BuildRequest, execution: _Execution) -> tuple[CellOutcome, dict[str, Any]]:
        """Have the engine run it. Returns its outcome, and the parts for its entry. Nothing is committed."""
        cell, host, stopper = execution.cell, execution.host, execution.stopper
        limits = self._sandbox.limits(execution.timeout) if self._sandbox else CellLimits(execution.timeout)
        on_flood = partial(stopper.stop, stopping.FLOOD)
        host.on_claim = cell.claim
        request = CellRequest(
            code=code,
            host=host,
            settings=self._stored_settings(host),
            provided=self._provided_to_cells,
            stdout=output.OutputCapture(on_flood, limits.characters),
            stderr=output.OutputCapture(on_flood, limits.characters),
            stopper=stopper,
            timeout=limits.seconds,
            loop=execution.loop,
            can_watch=self._can_watch,
            last_stands=self._last_stands,
            claims_files=cell.claim is not None,
        )
        outcome = CellOutcome(error=None, process_ended=self._kind != "inline")  # how things stand if the engine raises
        self._execution, self._last_stands = execution, False
        try:
            with running(cell):
                outcome = self._get_engine().run(request)
        finally:
            stopper.finish()
            self._execution = None
            cell.process_ended = outcome.get("process_ended", False)
            cell.has_failed = bool(outcome["error"] or stopper.reason not in (None, stopping.TIMEOUT))
            for participant in self._wiring.participants:
                participant.cell_prepare(cell)
        if self._kind == "worker":
            self._module_times = {} if cell.process_ended else self._module_times | outcome.get("sources", {})
        if host.fault:
            raise host.fault
        if stopper.reason and (outcome["error"] or stopper.reason != stopping.TIMEOUT):  # or it finished just in time
            outcome["error"] = _stopped(stopper.reason, limits, outcome)
        parts = {"stdout": request.stdout.text(), "stderr": request.stderr.text(), "calls": execution.recorder.calls}
        return outcome, parts

    def _stored_settings(self, host: TransactionHost) -> dict[str, Any]:
        """They are read again unless the journal has gained only this runtime's cells, and those changed none."""
        if self._settings[0] != host.transaction.as_of:
            self._settings = host.transaction.as_of, host.stored_settings()
        return self._settings[1]

    # What a running cell asks of its host

    def _serve(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call one of the services behind `coldboot.current()`."""
        if name not in self._wiring.services:
            raise refused_in_cell(f"call {name}")
        service, execution = self._wiring.services[name], self._execution
        if name != _REPORTS_AN_EFFECTS_END:
            if execution is None:
                raise Refused("The host can be reached only from a running cell.", hint="Finish the work in the cell.")
            if execution.host.recipes_running:
                part = name.partition(".")[0]
                raise Refused(f"A recipe cannot use the workspace's {part}.", hint=_ONLY_VARIABLES_AND_FILES)
        if execution is None:
            return service(*args, **kwargs)
        with inside(execution.cell):
            return service(*args, **kwargs)

    def _is_called_by_cell(self) -> bool:
        if self._inline_kernel is None:
            return False
        from coldboot.runtime.kernel.kernel import kernel_of_caller

        return kernel_of_caller() is self._inline_kernel

    def _can_read(self, path: Path) -> bool:
        return self._sandbox is None or self._sandbox.declares(path)

    def _can_watch(self, path: str) -> bool:
        project = self._session.project
        return recipe_files.is_direct(ospath.slashed(project), path) and self._can_read(project / path)

    # Provided objects

    def provide(self, name: str, thing: object, doc: str | None) -> None:
        """Give cells an object of the host's, after checking its name and describing it."""
        _check_name(name)
        if self._session.store.record(VARIABLES, name, on=self._session.branch):
            raise Refused(
                f"{name!r} is a stored variable, which this would hide.",
                hint=f"Provide it under another name, or first `del ws.vars[{name!r}]`.",
            )
        redacted: output.Redactions = {}
        with output.noting_redactions(redacted, f"the description of {name}"):
            description = describe(thing, name)["summary"]
            if doc:
                doc = one_line(output.without_secrets(doc), 300)
                description += f" - {doc}"
        self.share(name, thing, description, doc or one_line(output.without_secrets(docstring_start(thing)), 300))
        output.warn_of_redactions(None, redacted)

    def share(self, name: str, thing: object, description: str = "", doc: str = "") -> None:
        """`provide`, for an object that needs no checks. The dicts are replaced, since a running cell has the old."""
        self.provided = self.provided | {name: thing}
        self.descriptions = self.descriptions | {name: description}
        self.docs = self.docs | {name: doc}
        self._provided_to_cells = self._provided_to_cells | {name: recorded(name, thing, self._recorder)}

    def share_with(self, other: Self) -> None:
        """Have another runtime provide all that this one does."""
        for name, thing in self.provided.items():
            other.share(name, thing, self.descriptions[name], self.docs[name])

    def _recorder(self) -> CallRecorder | None:
        execution = self._execution
        return execution.recorder if execution else None

    # Derived variables

    def derive(self, name: str, code: str, files: Any) -> Variable:
        """Store a recipe. It is built once first, so that one which does not work is never stored."""
        self._session.require("derive")
        self._check(code, None)
        _check_name(name)
        if name in self.provided:
            raise BadInput(f"{name!r} is provided by the host.", hint="Derive it under another name.")
        recipe = Recipe(name, code, recipe_files.stored_paths(ospath.slashed(self._session.project), files))
        with (
            self._lock,
            self._session.begin() as transaction,
            joined(cell := self._open_cell(transaction), self._wiring.participants),
        ):
            host = self._host(TransactionHost, transaction)
            request = BuildRequest(name, RECIPE + transaction.add_blob(recipe.dump()), wants_copy=False)
            outcome = self._build(request, cell, host)
            cell.committed = records.commit_recipe(host, recipe, outcome["builds"].pop(name), outcome["inputs"])
        records.record_rebuilds(self._session, outcome["builds"])
        return self.variables.describe(name)

    def _copy_derived(self, transaction: Transaction, record: Record) -> TransactionHost:
        """Build a derived value where cells run. Returns a host from which `ws.vars` can load a copy."""
        self._session.require("vars.derived", record.key)
        host = self._host(CopyingHost, transaction)
        if host.distrusts(record):
            raise untrusted_recipe(record.key)
        with self._lock, joined(cell := self._open_cell(transaction), self._wiring.participants):
            outcome = self._build(BuildRequest(record.key, RECIPE + record.value["unit"], wants_copy=True), cell, host)
        records.record_rebuilds(self._session, outcome["builds"])
        host.hand_over(outcome["copy"])
        return host

    def _build(self, request: BuildRequest, cell: OpenCell, host: TransactionHost) -> CellOutcome:
        execution = _Execution(cell, host)
        outcome, _ = self._execute(request, execution)
        if execution.stopper.reason == stopping.INTERRUPT:
            raise KeyboardInterrupt(f"Building {request.name!r} was interrupted.")
        if outcome["error"]:
            raise _recipe_error(request.name, outcome["error"])
        if cell.effects:  # by way of a provided function, which nothing could have told from any other
            message = " ".join([f"The recipe of {request.name!r} asked for an effect.", *effects_that_stand(cell)])
            raise Refused(message, hint=_ONLY_VARIABLES_AND_FILES)
        return outcome

    # The engine

    def start(self) -> None:
        """Start the engine ahead of the first cell, to learn at once if a sandbox cannot start."""
        with self._lock:
            self._get_engine().start()

    def edited_modules(self) -> list[str]:
        """The files of the user's modules that have changed since the worker imported them."""
        edited = []
        for file, time in self._module_times.items():
            with suppress(OSError):
                if os.stat(file).st_mtime_ns != time:
                    edited.append(file)
        return edited

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False, cancel_futures=True)
        self._end_engine()

    def _end_engine(self) -> None:
        self._marker.close()
        self._module_times = {}
        if self._engine:
            self._engine.close()
        self._engine = self._inline_kernel = None

    def rest(self) -> bool:
        """End the worker of a runtime that is idle. The next cell starts another."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            self._end_engine()
        finally:
            self._lock.release()
        return True

    def _get_engine(self) -> Engine:
        if self._session.store.tenant:
            _tenants_at_work.used(self)
        self._engine = self._engine or self._new_engine()
        return self._engine

    def _new_engine(self) -> Engine:
        """Each is imported here, so that a process pays only for the one that it uses."""
        if self._kind == "inline":
            from coldboot.runtime.engines.inline import InlineEngine
            from coldboot.runtime.kernel.kernel import Kernel

            self._inline_kernel = Kernel(ospath.slashed(self._session.project))
            self._wiring.install_cell_workspace(self._inline_kernel, self._serve)
            return InlineEngine(self._inline_kernel)

        from coldboot.runtime.engines.worker import Worker, WorkerEngine

        if self._sandbox is None:
            return WorkerEngine(partial(Worker, self._session, self._serve))

        from coldboot.runtime.sandbox.worker import SandboxWorker

        sandbox = partial(SandboxWorker, self._session, self._serve, self._sandbox)
        return WorkerEngine(partial(sandbox, keeps_files=self.keeps_files, own_folder=self.own_folder))


@contextmanager
def _noting_remarks(cell: OpenCell) -> Iterator[None]:
    """A cell that ends in an exception, such as a conflict, has no traceback to say what became of its files."""
    try:
        yield
    except Error as error:
        for remark in cell.remarks:
            error.add_note(remark)
        raise
    if cell.committed:
        for remark in cell.remarks:
            warnings.warn(remark, RuntimeWarning, stacklevel=2)


def check_timeout(timeout: object) -> None:
    if timeout is not None and (isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0):
        raise BadInput(f"The timeout is {timeout!r}.", hint="Give a number of seconds above 0, or none.")


def _check_name(name: object) -> None:
    is_name = isinstance(name, str) and name.isidentifier() and is_variable_name(name) and not keyword.iskeyword(name)
    if not is_name or name in RESERVED:
        raise BadInput(f"{reprlib.repr(name)} cannot be a name in Python.", hint="Use letters, digits and underscores.")


def _sandbox_settings(session: Session) -> "SandboxSettings":
    from coldboot.runtime.sandbox.bubblewrap import require_bubblewrap
    from coldboot.runtime.sandbox.settings import settings_for

    require_bubblewrap()
    return settings_for(session.project, session.rights.sandbox)


def _stopped(reason: str, limits: CellLimits, outcome: CellOutcome) -> Failure:
    """The failure of a cell that its host stopped. The kernel knows where the cell was, but not why it had to end."""
    if reason == stopping.TIMEOUT:
        message = f"The cell ran past its timeout of {limits.seconds} seconds."
        hint = f"Do less in one cell, or {limits.for_more_time}."
    elif reason == stopping.FLOOD:
        message = f"The cell printed more than {output.FLOOD_LINES:,} lines or {limits.characters >> 20} MiB."
        hint = "Print a summary, or write to a file."
    else:
        message, hint = "The cell was interrupted.", "It was rolled back, so it is safe to run again."
    if outcome.get("process_ended"):
        hint += " Its worker had to be killed, so open files and connections are gone."
    stack = outcome["error"].get("stopped_at", "") if outcome["error"] else ""
    return Failure(type=reason, message=message, traceback=f"{stack}{reason}: {message}\n", hint=hint)


def _recipe_error(name: str, failure: Failure) -> Error:
    """A failed build as an exception for the host to raise, with the recipe's own lines in a note."""
    ours: dict[str, type[Error]] = {kind.__name__: kind for kind in (BadInput, LoadError, Refused, Untrusted)}
    message = output.without_secrets(failure["message"])
    kind = ours.get(failure["type"])
    if kind is None:
        kind = BadInput if failure["type"] in ("SyntaxError", "IndentationError") else LoadError
        message = f"The recipe of {name!r} failed: {failure['type']}: {message}"
    error = kind(message[:LONGEST_MESSAGE], hint=failure["hint"] or "Fix the recipe, and derive it again.")
    if cause := failure.get("first_cause"):
        error.add_note(output.without_secrets(cause).rstrip()[-output.SHOWN :])
    return error
