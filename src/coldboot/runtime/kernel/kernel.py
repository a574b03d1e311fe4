"""The kernel runs one cell and says what it changed. It is the same inline and in a worker, and has no store."""

import contextlib
import gc
import os
import sys
import threading
import traceback
import types
import weakref
from collections.abc import Callable
from contextlib import suppress
from inspect import CO_COROUTINE
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coldboot.base import libraries
from coldboot.base.errors import Error
from coldboot.base.secrets.marks import keeping_values
from coldboot.base.system import at_fork
from coldboot.runtime import source
from coldboot.runtime.kernel.namespace import Namespace
from coldboot.runtime.kernel.writes import WriteWatcher
from coldboot.runtime.output import whole_words
from coldboot.runtime.protocol import COMPLETES_CELL, BuildRequest, CellOutcome, Failure, Host
from coldboot.runtime.settings import figures
from coldboot.runtime.settings.process import ProcessState
from coldboot.runtime.settings.tracker import CellSettings
from coldboot.runtime.source import Compiled, Mentions, compile_cell, is_cells_file
from coldboot.runtime.stopping import Stopped, Stopper
from coldboot.runtime.values.heap import abandon, roll_back

if TYPE_CHECKING:
    import asyncio

    from coldboot.runtime.kernel.awaiting import Awaiter

LONGEST_VALUE = 16 << 20
_kernels: "weakref.WeakSet[Kernel]" = weakref.WeakSet()


class Kernel:
    """Runs cells in one namespace, whose loaded values stay in memory from one cell to the next."""

    def __init__(self, project: str) -> None:
        self.namespace = Namespace(project)
        self.stopper = Stopper()  # that of the cell which is running
        self.workspace: object = None  # what `coldboot.current()` returns in its cells
        self._project = project
        self._awaiter: Awaiter | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._compiled: Compiled | None = None
        self._watching: _ShieldedHost | None = None
        self.namespace.extra_builtins["get_ipython"] = self._shell
        _kernels.add(self)

    def run(
        self,
        code: str | BuildRequest,
        host: Host,
        stored_settings: dict[str, Any],
        stopper: Stopper,
        loop: "asyncio.AbstractEventLoop | None" = None,
        *,
        last_stands: bool = True,
        claims_files: bool = False,
    ) -> CellOutcome:
        """Run a cell or a build. If it fails in any way, the loaded values are as they were before.

        `last_stands` is false if the host did not commit the cell before it, as after a conflict. With `claims_files`,
        the host is told of each file before the cell reads it or writes to it.
        """
        namespace, pid = self.namespace, os.getpid()
        if not last_stands:
            namespace.roll_back_transactions()
        self.stopper, self._loop = stopper, loop
        process = ProcessState(self._project, stored_settings)
        settings = CellSettings(namespace, stored_settings)
        shielded = _ShieldedHost(host, stopper)
        self._watching = shielded if claims_files else None
        namespace.begin(shielded, process.watch_random_streams, settings)
        with stopper.listening():
            try:
                with stopper.exposed():
                    outcome = self._build(code) if isinstance(code, BuildRequest) else self._run_cell(code, pid)
            except BaseException as error:
                stopper.finish()
                if os.getpid() != pid:  # a child that the cell forked
                    os._exit(1)
                outcome = CellOutcome(error=failure_of(error, in_build=isinstance(code, BuildRequest)))
            stopper.finish()
            if "changes" not in outcome:
                is_out_of_memory = outcome["error"] is not None and outcome["error"]["type"] == "MemoryError"
                self._roll_back(hurry=bool(stopper.reason) or is_out_of_memory)
                if isinstance(code, str) and "class " in code:
                    gc.collect()  # a class is a cycle, and stays among its base's subclasses until it is collected
            outcome["derived"] = namespace.builder.seen
            outcome["builds"] = namespace.builder.end()
            namespace.end()
            self._watching = None
            settings.leave()
            outcome["sources"] = settings.sources
            outcome["ambient"] = outcome.get("ambient", {}) | process.leave()
        if self._compiled:
            self._compiled.forget()
            self._compiled = None
        return outcome

    def close(self) -> None:
        if self._awaiter:
            self._awaiter.close()

    def _run_cell(self, code: str, pid: int) -> CellOutcome:
        namespace, threads = self.namespace, threading.active_count()
        self.stopper.check()
        cell = self._compiled = _compile(code)
        mentions = source.mentions(cell.tree)
        namespace.settings.enter(mentions)
        with keeping_values(code):
            last = self._evaluate_watched(cell, code) if self._watching else self._evaluate_to_an_end(cell)
        value = _shown(last)
        if os.getpid() != pid:  # a child that the cell forked must not commit as well
            sys.stdout.flush()
            os._exit(0)
        self.stopper.check()
        if threading.active_count() > threads:
            namespace.load_for_others()
        imports, last_figure = mentions.imported_submodules(), None if last is None else figures.figure_of(last)
        del last  # or it would seem that an outsider holds it
        open_figures = namespace.settings.figures
        settings, ended, ambient = namespace.settings.changes()
        inputs, changes = sorted(namespace.inputs), namespace.save(cell, settings, ended)
        pictures = figures.pictures(namespace.heap, changes, last_figure, open_figures)
        return CellOutcome(
            error=None, value=value, inputs=inputs, changes=changes, ambient=ambient, imports=imports, figures=pictures
        )

    def _build(self, request: BuildRequest) -> CellOutcome:
        self.namespace.settings.enter(Mentions(may_import=True))
        if request.wants_copy:
            return CellOutcome(error=None, copy=self.namespace.builder.copy(request.name, request.address))
        self.namespace.builder.try_out(request.name, request.address)
        return CellOutcome(error=None, inputs=sorted(self.namespace.inputs))

    def _evaluate_watched(self, cell: Compiled, code: str) -> object:
        assert self._watching
        namespace, file = self.namespace, cell.body.co_filename
        provided, in_sandbox = namespace.provided.values(), namespace.heap.stores_data
        with WriteWatcher(self._watching.claim, provided, namespace.globals, file, in_sandbox=in_sandbox) as watcher:
            watcher.on_read = self._watching.reading
            watcher.foresee(code)
            return self._evaluate_to_an_end(cell)

    def _evaluate_to_an_end(self, cell: Compiled) -> object:
        try:
            return self._evaluate(cell)
        except BaseException as error:
            if getattr(error, COMPLETES_CELL, None) is not True:
                raise
        return None

    def _evaluate(self, cell: Compiled) -> object:
        """Run compiled code in the current cell, and return its last expression's value."""
        self.namespace.prepare(cell)
        self._execute(cell.body)
        return self._execute(cell.last_expression) if cell.last_expression else None

    def _execute(self, code: types.CodeType) -> object:
        result = eval(code, self.namespace.globals)
        if not code.co_flags & CO_COROUTINE:
            return result
        if self._awaiter is None:
            from coldboot.runtime.kernel.awaiting import Awaiter  # asyncio takes longer to import than a cell to run

            self._awaiter = Awaiter(self.namespace.globals)
        return self._awaiter.run(result, self.stopper, self._loop)

    def _shell(self) -> object:
        from coldboot.runtime.kernel.magics import Shell

        return Shell(self.namespace.globals, lambda code: self._evaluate(_compile(code)), self.namespace.variables)

    def _roll_back(self, *, hurry: bool) -> None:
        """With `hurry` there is no time or memory to look at values, so all that the cell touched are dropped."""
        namespace = self.namespace
        with suppress(Exception):
            namespace.find_open_transactions()
        namespace.roll_back_transactions()
        namespace.settings.roll_back()
        namespace.builder.roll_back(hurry=hurry)
        namespace.clear()
        if not hurry:
            with suppress(Exception):
                for name in roll_back(namespace.heap):
                    note = "was rolled back, but a module or thread that held it still has the changed copy"
                    print(f"coldboot: {name!r} {note}.", file=sys.stderr)
                return
        abandon(namespace.heap)


class _ShieldedHost:
    """A host whose calls cannot be interrupted, since that would leave the store or the channel half used."""

    def __init__(self, host: Host, stopper: Stopper) -> None:
        self._host = host
        self._stopper = stopper

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            with self._stopper.shielded():
                return getattr(self._host, name)(*arguments)

        return call


def _compile(code: str) -> Compiled:
    """As Python, or else as a notebook's cell with magics."""
    try:
        return compile_cell(code)
    except SyntaxError as error:
        from coldboot.runtime.kernel import magics

        translated = magics.translate(code, error)
        if translated is None:
            raise
    return compile_cell(translated)


def _shown(value: object) -> str | None:
    if value is None:
        return None
    try:
        shown = repr(value)
        return shown if len(shown) <= LONGEST_VALUE else whole_words(shown[:LONGEST_VALUE])
    except Exception as error:  # the statements ran, so this is no reason to undo them
        return f"<{type(value).__name__}, whose repr raised {type(error).__name__}>"


def kernel_of_caller() -> Kernel | None:
    """The kernel whose cell or recipe is on the calling thread's stack."""
    by_globals = {id(kernel.namespace.globals): kernel for kernel in list(_kernels)}
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and id(frame.f_globals) not in by_globals:
        if frame.f_code is Kernel._build.__code__:  # a recipe has globals of its own
            return frame.f_locals["self"]  # type: ignore[no-any-return]
        frame = frame.f_back
    return by_globals[id(frame.f_globals)] if frame else None


def _before_fork() -> None:
    """A forked child cannot ask the store, so load what it may need."""
    for kernel in list(_kernels):
        kernel.namespace.load_for_others()


at_fork(before=_before_fork)


# Failures

_PACKAGE = str(Path(__file__).parents[2]) + os.sep
_HINTS: dict[type, str] = {
    SystemExit: "A cell cannot end the process, and this one was rolled back. Let it run to its last line.",
    MemoryError: "Work on less data at a time, or delete variables that are no longer needed.",
    SyntaxError: "Nothing was run. Fix the code and run it again.",
}


def failure_of(error: BaseException, *, in_build: bool) -> Failure:
    """An exception as plain data. Its traceback shows the user's lines, and none of ours."""
    try:
        message = str(error)
    except Exception:
        message = "<the exception's __str__ failed>"
    whole = _users_traceback(error)
    hint = error.hint if isinstance(error, Error) else next((_HINTS[k] for k in _HINTS if isinstance(error, k)), None)
    if isinstance(error, ModuleNotFoundError) and not hint and libraries.installer() != "pip":
        hint = "This cell ran in coldboot's own environment. Install coldboot in the project's, and cells run there."
    if isinstance(error, SyntaxError) and whole.stack:
        hint = None  # it came from code that the cell compiled
    failure = Failure(type=type(error).__name__, message=message, traceback="".join(whole.format()), hint=hint)
    if stop := next((each for each in _chain(error, "__context__") if isinstance(each, Stopped)), None):
        # Where the cell was is all that matters, not how the stop was delivered.
        frames = [frame for frame in _users_traceback(stop).stack if frame.filename != contextlib.__file__]
        lines = ["Traceback (most recent call last):\n", *traceback.format_list(frames)]
        failure["stopped_at"] = "".join(lines) if frames else ""
    if in_build:
        first = _chain(error, "__cause__")[-1]
        cause = _users_traceback(first)
        if isinstance(first, Error):
            cause.__notes__ = None  # that is its hint, which the host shows anyway
        if cause.stack or (isinstance(first, SyntaxError) and is_cells_file(first.filename or "")):
            failure["first_cause"] = "".join(cause.format())
    return failure


def _chain(error: BaseException, link: str) -> list[BaseException]:
    """An exception and those behind it, by `__cause__` or by `__context__`."""
    chain = [error]
    while (earlier := getattr(chain[-1], link)) is not None and not any(earlier is each for each in chain):
        chain.append(earlier)
    return chain


def _users_traceback(error: BaseException) -> traceback.TracebackException:
    """Each stack in it starts at the first line of a cell, and has none of coldboot's own frames."""
    whole = traceback.TracebackException.from_exception(error)
    pending = [whole]
    while pending:
        each = pending.pop()
        frames = dropwhile(lambda frame: not is_cells_file(frame.filename), each.stack)
        each.stack[:] = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
        pending += [other for other in (each.__cause__, each.__context__, *(each.exceptions or ())) if other]
    return whole
