"""The server: it finds out whom a call is from, opens their workspace, and gives the call to its tool."""

import asyncio
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import anyio
from anyio import to_thread

import coldboot
from coldboot.base.errors import Error, NotFound, StoreError, explained
from coldboot.base.system import ospath
from coldboot.base.text import inert, one_line, some
from coldboot.clients import tickets
from coldboot.mcp import protocol
from coldboot.mcp.protocol import Json, ToolAnswer
from coldboot.mcp.tools import TOOLS, Check, Exec, Tool, for_coding
from coldboot.store import callers
from coldboot.store.location import Location, find_project
from coldboot.store.place import has_folder
from coldboot.store.runs import CLOSED
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

_INSTRUCTIONS = (
    "coldboot is this project's memory, and outlives your context. Start from its boot page, recall before you "
    "decide, and note what a later run should know. Work is done only when its check passes."
)
_LONGEST_ANSWER = 30_000  # characters
_MOST_WARNINGS = 10
_warnings_of_the_call: ContextVar[list[str]] = ContextVar("warnings")


def serve(
    folder: Path, *, branch: str | None, actor: str | None, run: str | None, tenant: str | None, is_for_coding: bool
) -> None:
    """Answer calls until the client closes standard input."""
    inherited_run = os.environ.pop("COLDBOOT_RUN", None)  # or it would be joined again after its handoff
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would wait for the thread that reads standard input
    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = lambda message, *where, **more: _warnings_of_the_call.get([]).append(f"Warning: {message}")
    tools = for_coding(find_project(folder)) if is_for_coding else TOOLS

    def list_tools() -> list[Json]:
        return [tool.listing() for tool in tools.values()]

    run = run or inherited_run or None
    with closing(Dispatcher(folder, tools, branch=branch, actor=actor, run=run, tenant=tenant)) as dispatcher:
        server = protocol.Server("coldboot", version("coldboot"), _INSTRUCTIONS, list_tools, dispatcher.call)
        anyio.run(protocol.serve, server)


@dataclass(frozen=True)
class Caller:
    """Where a call acts, and as whom."""

    project: Path
    run: str | None
    actor: str | None


class Dispatcher:
    """Runs each call in its caller's workspace.

    It holds a run only while a call lasts. A client may kill its servers at exit, and that must not look like a death.
    """

    def __init__(
        self,
        folder: Path,
        tools: Mapping[str, type[Tool]],
        *,
        branch: str | None,
        actor: str | None,
        run: str | None,
        tenant: str | None = None,
    ) -> None:
        self._tenant = tenant
        self._folder, self._tools = folder, tools
        self._branch = branch
        self._named_run = run
        self._import_path = list(sys.path)
        # Where the last call went
        self._project: Path | None = None
        self._run = run
        self._actor = actor
        # The workspace for cells stays open, so that its worker keeps imports and live objects.
        self._for_cells: tuple[Caller, Workspace] | None = None
        self._one_cell_at_a_time = anyio.Lock()

    async def call(self, name: str, arguments: Json, meta: Json) -> ToolAnswer:
        """Answer one call. A failure is an answer too, and any warnings follow it."""
        warned: list[str] = []
        _warnings_of_the_call.set(warned)
        try:
            with callers.serving("an agent over MCP"):
                answer = await self._dispatch(name, arguments, meta)
        except Error as error:
            answer = ToolAnswer(explained(error), is_error=True)
        except Exception as error:
            traceback.print_exception(error)
            hint = "`coldboot log` shows what was committed. The server's standard error has the traceback."
            answer = ToolAnswer(explained(Error(f"{type(error).__name__}: {error}", hint=hint)), is_error=True)
        distinct = list(dict.fromkeys(warned))
        return ToolAnswer(_bounded("\n".join([answer.text, *distinct[:_MOST_WARNINGS]])), answer.is_error)

    async def _dispatch(self, name: str, arguments: Json, meta: Json) -> ToolAnswer:
        if name not in self._tools:
            more = " The user can add it to `tools` under [mcp] in the config." if name in TOOLS else ""
            raise NotFound(
                f"There is no tool {one_line(name)!r}.", hint=f"The tools are {', '.join(self._tools)}.{more}"
            )
        caller = await to_thread.run_sync(self._identify, name, arguments, list(meta.values()))
        tool = TOOLS[name].parse(arguments)
        if isinstance(tool, Exec):
            return await self._run_cell(tool, caller)
        in_a_thread = _in_a_daemon_thread if isinstance(tool, Check) else to_thread.run_sync
        return await in_a_thread(partial(self._use, tool, caller))

    def close(self) -> None:
        """Close the workspace for cells, which ends its worker."""
        kept, self._for_cells = self._for_cells, None
        if kept:
            kept[1].close()

    # Whom a call is from

    def _identify(self, tool: str, arguments: Json, ids: Sequence[object]) -> Caller:
        """The caller on the ticket that a hook left for this call.

        With no ticket, the call goes where the last one went, and joins that run if it is still open.
        """
        home = Location.of(find_project(self._folder))  # each time, since `coldboot init` may come after the start
        if not (home.exists() or has_folder(ospath.slashed(home.project))):
            raise NotFound(
                f"There is no workspace in {home.address or f'{home.project} or above it'}.",
                hint="Run `coldboot init` in the project, and call again. If the server was started in the wrong "
                "folder, its arguments should be `-C PROJECT mcp`.",
            )
        ticket = tickets.take(
            ospath.slashed(home.state), tool, arguments, home=ospath.slashed(home.project), usual_run=self._run, ids=ids
        )
        if ticket:
            self._project, self._run, self._actor = Path(ticket.project), ticket.run, ticket.actor
            return Caller(self._project, self._run, self._actor)
        project = self._project if self._project and self._project.is_dir() else home.project
        caller = Caller(project, self._run, self._actor)
        if caller.run and caller.run != self._named_run and self._is_closed(caller, caller.run):
            return replace(caller, run=None)
        return caller

    def _is_closed(self, caller: Caller, run: str) -> bool:
        with self._open(caller) as ws:
            found = internals(ws).session.runs.get(run)
        return found is not None and found.status == CLOSED

    # Its workspace

    def _open(self, caller: Caller) -> Workspace:
        return coldboot.open(
            caller.project,
            actor=caller.actor,
            branch=self._branch,
            run=caller.run,
            runtime="worker",
            tenant=self._tenant,
            create=False,
        )

    def _use(self, tool: Tool, caller: Caller) -> ToolAnswer:
        with self._open(caller) as ws:
            answer = tool.answer(ws)
            if ws.run != caller.run:  # it booted, or handed off
                self._run = ws.run
        return ToolAnswer(answer) if isinstance(answer, str) else answer

    async def _run_cell(self, tool: Exec, caller: Caller) -> ToolAnswer:
        async with self._one_cell_at_a_time:
            ws = await to_thread.run_sync(self._open_for_cells, caller)
            try:
                return await tool.run(ws)
            except StoreError:  # by the next call, the store may have been replaced or repaired
                self.close()
                raise
            finally:
                internals(ws).session.runs.leave()

    def _open_for_cells(self, caller: Caller) -> Workspace:
        """The one that is open, unless it is another caller's, or its worker has imported a file that has changed."""
        if self._for_cells and self._for_cells[0] == caller:
            ws = self._for_cells[1]
            edited = internals(ws).runtime.edited_modules()
            if not edited:
                return ws
            names = some([ospath.relpath(file, caller.project) for file in edited])
            warnings.warn(
                f"{names} changed, so the cell ran in a new process. Stored variables are kept.", stacklevel=1
            )
        self.close()
        os.chdir(caller.project)
        sys.path[:] = self._import_path_in(caller.project)
        self._for_cells = caller, self._open(caller)
        return self._for_cells[1]

    def _import_path_in(self, project: Path) -> list[str]:
        """`sys.path` for a git worktree: its own folders replace those of the checkout where the server started."""
        home = find_project(self._folder)

        def moved(entry: str) -> str:
            is_source = Path(entry).is_relative_to(home) and not Path(entry).is_relative_to(sys.prefix)
            return str(twin) if is_source and (twin := project / Path(entry).relative_to(home)).exists() else entry

        # The project comes last, so that its own random.py cannot break coldboot.
        return list(dict.fromkeys([*map(moved, self._import_path), ospath.slashed(project)]))


async def _in_a_daemon_thread(work: Callable[[], ToolAnswer]) -> ToolAnswer:
    """For work that may take minutes and cannot be interrupted. It must not keep the server alive after its client."""
    outcome = Future[ToolAnswer]()
    outcome.set_running_or_notify_cancel()

    def settle() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=[settle], daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _bounded(text: str) -> str:
    """Text that is safe to send, with its middle cut if it is too long. The end stays, since errors are there."""
    text = inert(text).encode(errors="backslashreplace").decode()  # a lone surrogate could not be sent
    if len(text) <= _LONGEST_ANSWER:
        return text
    head, tail = text[: _LONGEST_ANSWER * 3 // 4], text[-_LONGEST_ANSWER // 5 :]
    how = "ask for less, or use the `coldboot` command, which prints it whole"
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters cut: {how} ...]\n{tail}"
