"""The host's end of a worker that it does not trust."""

import builtins
import inspect
import math
import os
import re
import signal
import subprocess
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from types import GenericAlias
from typing import TYPE_CHECKING, Any, get_type_hints

from coldboot.base import libraries
from coldboot.base.data import Malformed, conforms, require
from coldboot.base.errors import Error, Refused
from coldboot.base.system import interrupts, processes
from coldboot.base.text import one_line
from coldboot.runtime.engines import CellRequest, Serve
from coldboot.runtime.engines.channel import TooLong
from coldboot.runtime.engines.worker import GRACE_SECONDS, HOST_CALLS, HostObjects, Worker, pickled_stand_in
from coldboot.runtime.protocol import CellOutcome, Failure, Host
from coldboot.runtime.sandbox import bubblewrap, mounts
from coldboot.runtime.sandbox.bubblewrap import Watchdog, is_overfull, too_much
from coldboot.runtime.sandbox.mounts import MountPlan, MountPoints
from coldboot.runtime.sandbox.settings import MIB, SandboxSettings, real
from coldboot.runtime.sandbox.validation import is_plain_address, validated
from coldboot.runtime.stopping import TIMEOUT
from coldboot.runtime.values import traits
from coldboot.store.blobs import MAX_BLOB_BYTES
from coldboot.store.location import state_of
from coldboot.store.session import Session

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

LONGEST_MESSAGE = 256 * MIB
_STORED_FOR_EACH_BYTE = 4  # of memory: a value is stored as a pickle and as data, and text takes more room than numbers
_SIGNALLED = 128  # bubblewrap exits with this plus the signal that ended its command
_ERROR_OF_LIMIT = {"memory_mb": "MemoryError", "seconds": TIMEOUT, "disk_mb": "OSError", "processes": "OSError"}


def _parameters(method: str) -> Any:
    """The shape of the arguments of one of the `Host`'s methods."""
    hints = get_type_hints(getattr(Host, method))
    del hints["return"]
    return GenericAlias(tuple, tuple(hints.values()))


_SHAPES = {name: _parameters(method) for name, method in HOST_CALLS.items()} | {
    "done": tuple[Any, list[int]],
    "provided": tuple[int, str, Any, dict[str, Any]],
}


class SandboxWorker(Worker):
    """A worker inside bubblewrap. Every message from it is checked, and one that is wrong ends it.

    Without `keeps_files`, all that it writes ends with its process.
    """

    def __init__(
        self,
        session: Session,
        serve: Serve,
        settings: SandboxSettings,
        *,
        keeps_files: bool,
        own_folder: Path | None = None,
    ) -> None:
        self._settings = settings = settings if keeps_files else settings.without_writing()
        self._project = project = session.project
        self._working = _working_folder(project, own_folder, settings) if keeps_files else None
        self._most_bytes = _STORED_FOR_EACH_BYTE * settings.memory_mb * MIB
        self._bad_message: str | None = None
        with ExitStack() as stack:
            try:
                points = stack.enter_context(closing(MountPoints(self._working))) if self._working else None
            except OSError as error:
                raise bubblewrap.cannot_start(str(error)) from None
            self._layout = MountPlan(project, settings, points)
            super().__init__(session, serve)
            self._held = stack.pop_all()
        self._host_objects = SandboxHostObjects()
        self._channel.longest_message = LONGEST_MESSAGE
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            self.close()
            raise

    def _start(self) -> "subprocess.Popen[bytes]":
        launch = partial(bubblewrap.launch, self._layout, self._settings, self._link.handles)
        try:
            self._watchdog = Watchdog(launch, self._settings, self._working)
        except OSError as error:
            raise bubblewrap.cannot_start(str(error)) from None
        self._group = processes.Group(self._watchdog.process, self._watchdog.process.pid)
        return self._watchdog.process

    def _wait_until_ready(self) -> None:
        with suppress(EOFError, OSError):
            super()._wait_until_ready()
            return self._watchdog.begin()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        self.kill()
        raise bubblewrap.cannot_start(
            (processes.read_ready(self._pipes["stderr"].fileno()) or b"").decode(errors="replace")
        )

    def _surroundings(self) -> dict[str, Any]:
        """Its folder and import path. It gets nothing of the host's environment."""
        if self._sent_surroundings is not None:
            return {}
        folder = str(self._layout.start_folder())
        self._sent_surroundings = folder, {}, list(dict.fromkeys([*map(str, mounts.import_path()), folder]))
        return {"surroundings": self._sent_surroundings, "in_sandbox": True}

    def run(self, request: CellRequest) -> CellOutcome:
        before = self._own_files()
        outcome = super().run(request)
        if (error := outcome["error"]) and (hint := _hint_for(error, self._settings, self._project)):
            error["hint"] = " ".join(filter(None, [error["hint"], hint]))
        if made := sorted(self._own_files() - before - {"__pycache__"}):
            names = one_line(", ".join(map(repr, made)), 200)
            request.stderr.write(f"coldboot: {names} went to the sandbox's own folder, {self._working}.\n")
        return outcome

    def _own_files(self) -> set[str]:
        with suppress(OSError):
            return set(os.listdir(self._working)) if self._working else set()
        return set()

    def _exchange(self, request: CellRequest) -> CellOutcome | None:
        self._stored = self._buffered = 0
        self._watchdog.deadline = time.monotonic() + (request.timeout or math.inf) + 2 * GRACE_SECONDS
        try:
            outcome = super()._exchange(request)
            if outcome is not None and self._working and is_overfull(self._working, self._settings):
                self._watchdog.breach, outcome = self._watchdog.overfull, None
            return None if outcome is None else validated(outcome, request, self._most_bytes)
        except Malformed as problem:
            self._bad_message = str(problem)
            return None
        finally:
            self._watchdog.deadline = None

    def _receive(self) -> tuple[str, list[Any], dict[str, Any]]:
        try:
            message = self._channel.receive_data({})
        except TooLong:
            raise Malformed(f"a message of over {LONGEST_MESSAGE // MIB} MiB") from None
        except (EOFError, OSError):
            raise
        except Exception:
            raise Malformed("a message that cannot be read") from None
        require(conforms(message, tuple[str, list[Any], dict[str, Any]]), "a message of the wrong shape")
        name, args, kwargs = message
        require(conforms(args, _SHAPES.get(name, Any)), "a call of the wrong shape")
        if name == "host.put":
            self._stored += len(args[0])
            require(len(args[0]) <= MAX_BLOB_BYTES and self._stored <= self._most_bytes, "more than its memory holds")
        elif name == "host.put_list":
            require(all(is_plain_address(each) for each in args[0]), "an address that is none")
            self._stored += self._channel.last_size
            require(self._stored <= self._most_bytes, "more than its memory holds")
        elif name != "provided":  # the cell's transaction may keep it in the host's memory
            self._buffered += self._channel.last_size
            require(self._buffered <= self._settings.memory_mb * MIB, "more than its memory holds")
        return name, args, kwargs

    def _pickled_error(self, error: BaseException) -> bytes:
        """Only the name and message of a library's exception, which may hold a whole request with its keys."""
        kind = type(error)
        if isinstance(error, Error) or (vars(builtins).get(kind.__name__) is kind and kind is not ExceptionGroup):
            return super()._pickled_error(error)
        return pickled_stand_in(error)

    def _interrupt(self) -> None:
        self._watchdog.signal(interrupts.STOP)

    def _status(self) -> int | None:
        status = super()._status()
        return _SIGNALLED - status if status is not None and 0 < status - _SIGNALLED < signal.NSIG else status

    def _death(self, *, patient: bool) -> Failure:
        breach = self._watchdog.breach
        failure = super()._death(patient=patient and not (self._bad_message or breach))
        kind, message, hint = failure["type"], failure["message"], failure["hint"]
        if breach := breach or self._watchdog.breach:
            kind, message = _ERROR_OF_LIMIT[breach.setting], f"The sandbox {breach.how}, and was killed."
            hint = f"Do less in one cell, or raise the sandbox's {breach.setting}. {hint}"
        elif self._bad_message:
            message = f"The sandbox sent its host {self._bad_message}, and was killed."
        return Failure(type=kind, message=message, traceback=f"{kind}: {message}\n", hint=hint)

    def kill(self) -> None:
        self._watchdog.signal(signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # bubblewrap ends once all inside has
            self._process.wait(GRACE_SECONDS)
        super().kill()
        self._watchdog.dismiss()

    def close(self) -> None:
        super().close()
        self._watchdog.dismiss()
        self._held.close()


def writable_folders(project: Path, own: Path | None, settings: SandboxSettings) -> dict[str, str]:
    """Each as a sandbox sees it, and as its host does."""
    declared = [real(path) for path in (*settings.read, *settings.write)]
    folders = {str(real(path)): str(real(path)) for path in settings.write}
    return folders if any(map(project.is_relative_to, declared)) else folders | {str(project): str(_own(project, own))}


def _own(project: Path, given: Path | None) -> Path:
    return given or Path(os.path.realpath(state_of(project)), "sandbox")


def _working_folder(project: Path, own: Path | None, settings: SandboxSettings) -> Path:
    """The sandbox's own folder, which it sees in the project's place."""
    folder = _own(project, own)
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise bubblewrap.cannot_start(str(error)) from None
    if folder.is_symlink() or is_overfull(folder, settings):
        raise Refused(
            f"The sandbox's own folder holds {too_much(settings)}. Nothing was run.",
            hint=f"Delete what is not needed from {folder}, or raise the sandbox's disk_mb.",
        )
    return folder


# Provided objects

_CONTAINERS = (*traits.BUILTIN_CONTAINERS, OrderedDict, defaultdict, Counter, deque)
# Their methods write files and evaluate text, so a sandbox gets a copy.
_TABLES = {"numpy": ("ndarray",), "pandas": ("DataFrame", "Series", "Index"), "polars": ("DataFrame", "Series")}


class SandboxHostObjects(HostObjects):
    """Provided objects for a sandbox: it may call what the host chose to give, and cannot walk from there to more."""

    def handle_for(self, thing: object) -> object:
        return thing if _is_data(thing) else super().handle_for(thing)

    def operate(
        self, number: int, operation: str, args: list[Any], kwargs: dict[str, Any], loop: "AbstractEventLoop | None"
    ) -> bytes:
        target = self._objects[number]
        if operation == "setattr" or (operation == "copy" and type(target) not in _CONTAINERS):
            raise Refused(
                f"A sandbox cannot {'copy' if operation == 'copy' else 'set an attribute of'} a provided object.",
                hint="Call one of its methods.",
            )
        return super().operate(number, operation, args, kwargs, loop)

    def _handle_for_part(self, part: object, key: object) -> object:
        if not (inspect.isroutine(part) or type(part) in _CONTAINERS or _is_data(part)):
            raise Refused(
                f"{key!r} is a {type(part).__name__} of the host's, which the sandbox was not given.",
                hint="A sandbox reaches a provided object's methods and data. The host can provide this by name too.",
            )
        return self.handle_for(part)


def _is_data(thing: object) -> bool:
    return traits.is_constant(thing) or any(libraries.is_a(thing, module, *names) for module, names in _TABLES.items())


# Hints

_NO_NETWORK = re.compile("Network is unreachable|name resolution|Name or service not known|Connection refused")
_HOW = "The host declares more with --{0} PATH, or sandbox={{'{0}': [...]}}."


def _hint_for(error: Failure, settings: SandboxSettings, project: Path) -> str | None:
    """A hint for an error that is the sandbox's doing, since Python's own words do not mention it."""
    kind, message = error["type"], error["message"][:1000]
    if kind == "FileNotFoundError":
        readable = _listed(settings.read + settings.write, project)
        return f"The sandbox sees only the declared files and folders ({readable}). {_HOW.format('read')}"
    if kind == "ModuleNotFoundError":
        return f"The sandbox imports only what is installed or in a declared folder. {_HOW.format('read')}"
    if "Read-only file system" in message:
        writable = _listed(settings.write, project)
        return f"The sandbox changes only the folders declared for writing ({writable}). {_HOW.format('write')}"
    if _NO_NETWORK.search(message):
        return "The sandbox has no network. The host can provide a function that makes the request."
    if kind == "MemoryError":
        return f"The sandbox's memory_mb is {settings.memory_mb}."
    if "File too large" in message or "No space left" in message:
        return f"Write less, or raise the sandbox's disk_mb from {settings.disk_mb}."
    if kind == "BlockingIOError" or "can't start new thread" in message:
        return f"Start fewer processes and threads, or raise the sandbox's processes from {settings.processes}."
    return None


def _listed(paths: Iterable[Path], project: Path) -> str:
    names = (os.path.relpath(path, project) if path.is_relative_to(project) else str(path) for path in paths)
    return one_line(", ".join(names), 300) or "none"
