"""Running cells in a child process, which can be killed when a cell will not stop or takes the process down."""

import codecs
import copy
import inspect
import operator
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import nullcontext, suppress
from itertools import count
from typing import TYPE_CHECKING, Any

import cloudpickle

from coldboot.base import secrets
from coldboot.base.errors import Refused
from coldboot.base.system import interrupts, ospath, processes
from coldboot.runtime.engines import CellRequest, Serve
from coldboot.runtime.engines.channel import Channel, Handle, pickled
from coldboot.runtime.kernel.writes import WriteWatcher
from coldboot.runtime.protocol import CellOutcome, Failure, Host
from coldboot.runtime.stopping import INTERRUPT, TIMEOUT, Stopped
from coldboot.runtime.values import traits
from coldboot.store.address import environment_for_worker
from coldboot.store.cells import CELL_VARIABLE
from coldboot.store.session import Session

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

GRACE_SECONDS = 1.0  # between asking a cell to stop and killing its process
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 3.0
_SILENCE_SECONDS = 60.0  # in the middle of a message, or at start-up
HOST_CALLS = {f"host.{name}": name for name in vars(Host) if not name.startswith("_")}
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
_START = (
    "import gc, sys; sys.path += sys.argv[3:]; gc.disable(); from coldboot.child import main; gc.freeze(); "
    "gc.enable(); main(*map(int, sys.argv[1:3]))"
)


class WorkerEngine:
    """Keeps one worker, and starts another when that has gone."""

    def __init__(self, launch: Callable[[], "Worker"]) -> None:
        self._launch = launch
        self._worker: Worker | None = None

    def start(self) -> "Worker":
        if self._worker is not None and not self._worker.is_usable():
            self.close()
        self._worker = self._worker or self._launch()
        return self._worker

    def run(self, request: CellRequest) -> CellOutcome:
        worker = self.start()
        try:
            outcome = worker.run(request)
        except BaseException:
            worker.kill()
            raise
        if outcome["error"] and outcome["error"]["type"] == "MemoryError":  # it cannot be trusted to have recovered
            worker.kill()
        outcome["process_ended"] = not worker.is_usable()
        return outcome

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()


class Worker:
    """The host's end of one worker process. `coldboot/child.py` is the other end."""

    def __init__(self, session: Session, serve: Serve) -> None:
        self._session = session
        self._serve = serve
        self._host_objects = HostObjects()
        self._provided: dict[str, object] = {}
        self._sent_surroundings: object = None
        self._host_pid = os.getpid()
        self._is_ready = False
        self._link = processes.WorkerLink()
        try:
            self._process = self._start()
        except BaseException:
            self._link.close()
            raise
        finally:
            self._link.close_theirs()
        (ours := self._link.socket).settimeout(_SILENCE_SECONDS)
        self._channel = Channel(ours)
        self._selector = processes.Selector()
        self._selector.register(ours, selectors.EVENT_READ)
        assert self._process.stdout and self._process.stderr
        self._pipes = {"stdout": self._process.stdout, "stderr": self._process.stderr}
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in self._pipes}
        for name, pipe in self._pipes.items():
            self._selector.register(pipe, selectors.EVENT_READ, name)

    def _start(self) -> "subprocess.Popen[bytes]":
        words = [sys.executable, "-P", "-c", _START, *map(str, self._link.handles), *filter(None, sys.path)]
        try:
            self._group = self._link.start(
                words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
            return self._group.process
        except OSError as error:
            raise Refused(
                f"The worker cannot start: {error}.", hint="Free some memory, or use runtime='inline'."
            ) from None

    def is_usable(self) -> bool:
        return self._host_pid == os.getpid() and self._process.poll() is None

    def run(self, request: CellRequest) -> CellOutcome:
        outcome = None
        with suppress(EOFError, OSError):
            if not self._is_ready:  # its start-up does not count against the timeout
                self._wait_until_ready()
            outcome = self._exchange(request)
        if outcome is None:
            outcome = CellOutcome(error=self._death(patient=not request.stopper.reason))
        for name in self._pipes:
            for _ in range(64):  # bounded, since a process that the cell started may print for ever
                if not self._read_output(name, request):
                    break
        return outcome

    def _wait_until_ready(self) -> None:
        self._is_ready = self._channel.receive_data({}) == "ready"

    def _exchange(self, request: CellRequest) -> CellOutcome | None:
        """Send a request, and return its outcome. None if the process has to go."""
        self._channel.send_pickle(pickled(self._message_for(request)))
        watching = WriteWatcher(request.host.claim, ()) if request.claims_files and request.provided else nullcontext()
        with request.stopper.listening(), watching:  # a Ctrl-C in mid-message would leave the cell unrecorded
            return self._serve_until_done(request)

    def _message_for(self, request: CellRequest) -> dict[str, Any]:
        """What the worker's loop is sent. It names only the provided objects that the worker does not have yet."""
        new = {name: thing for name, thing in request.provided.items() if self._provided.get(name, self) is not thing}
        self._provided = request.provided
        return {
            "project": ospath.slashed(self._session.project),
            "branch": self._session.branch,
            "code": request.code,
            "ambient": request.settings,
            "last_stands": request.last_stands,
            "claims_files": request.claims_files,
            "provided": {name: self._host_objects.handle_for(thing) for name, thing in new.items()},
            **self._surroundings(),
        }

    def _surroundings(self) -> dict[str, Any]:
        """The host's folder, environment and import path if they have changed: a cell sees them as inline."""
        folder = None
        with suppress(OSError):
            folder = os.getcwd()
        surroundings = folder, os.environ._data.copy(), list(sys.path), secrets.watched()  # type: ignore[attr-defined]
        if surroundings == self._sent_surroundings:
            return {}
        self._sent_surroundings = surroundings
        environment = environment_for_worker(self._session.store.address) | {
            CELL_VARIABLE: ospath.slashed(self._session.project)
        }
        keys = list(secrets.watched().intersection(map(str.strip, environment.values())))  # it is told no new one
        return {"surroundings": (folder, environment, list(sys.path)), "keys": keys}

    def _serve_until_done(self, request: CellRequest) -> CellOutcome | None:
        """Serve the worker until the cell ends. None if its process has to go."""
        deadline = None if request.timeout is None else time.monotonic() + request.timeout
        kill_at = next_signal = None
        while True:
            try:
                events = self._selector.select(_POLL_SECONDS)
            except KeyboardInterrupt:  # from a handler of the host's own
                request.stopper.reason, events = INTERRUPT, []
            for key, _ in events:
                if key.data is not None:
                    self._read_output(key.data, request)
                elif (outcome := self._answer(request)) is not None:
                    return outcome
            now = time.monotonic()
            if deadline is not None and now > deadline:
                request.stopper.reason = request.stopper.reason or TIMEOUT
            if request.stopper.reason and now >= (next_signal or 0):
                kill_at, next_signal = kill_at or now + GRACE_SECONDS, now + 2 * _POLL_SECONDS
                self._interrupt()
            if (kill_at and now > kill_at) or (not events and self._process.poll() is not None):
                return None

    def _interrupt(self) -> None:
        self._link.interrupt(self._process)

    def _receive(self) -> tuple[str, list[Any], dict[str, Any]]:
        try:
            name, args, kwargs = self._channel.receive_data({"remote": self._host_objects.object_of})
        except (ValueError, TypeError, LookupError) as error:  # the cell wrote to the channel itself
            raise EOFError from error
        return name, args, kwargs

    def _answer(self, request: CellRequest) -> CellOutcome | None:
        """Serve one message from the worker. Returns the outcome if that is what it was."""
        name, args, kwargs = self._receive()
        if name == "done":
            outcome, released = args
            self._host_objects.release(released)
            return outcome  # type: ignore[no-any-return]
        try:
            if name in HOST_CALLS:
                reply = pickled((False, getattr(request.host, HOST_CALLS[name])(*args)))
            elif name == "provided":
                with request.stopper.exposed() if request.stopper.hears_ctrl_c() else nullcontext():
                    request.stopper.check()  # a Ctrl-C that came just before would not end a long call
                    result = self._host_objects.operate(*args, request.loop)  # type: ignore[call-arg]
                reply = pickled((False, result))
            else:
                reply = pickled((False, self._serve(name, args, kwargs)))
        except (Exception, SystemExit, Stopped) as error:
            reply = self._pickled_error(error)
        self._channel.send_pickle(reply)
        return None

    def _pickled_error(self, error: BaseException) -> bytes:
        with suppress(Exception):
            pickled: bytes = cloudpickle.dumps((True, error))
            pickle.loads(pickled)  # one that dumps and will not load would hide itself
            return pickled
        return pickled_stand_in(error)

    def _read_output(self, name: str, request: CellRequest) -> bool:
        """Pass on what the worker has printed to one stream. Returns whether there was anything."""
        pipe = self._pipes[name]
        if (data := processes.read_ready(pipe.fileno())) is None:
            return False
        if not data:
            with suppress(KeyError):
                self._selector.unregister(pipe)
        (request.stdout if name == "stdout" else request.stderr).write(self._decoders[name].decode(data))
        return bool(data)

    def _status(self) -> int | None:
        return self._process.poll()

    def _death(self, *, patient: bool) -> Failure:
        """Make sure that the process has gone, and say how it went. With `patient` it gets a moment to exit."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS if patient else 0)
        status = self._status()
        self.kill()
        if status is None:
            how = "stopped answering, and was killed"
        elif status >= 0:
            how = f"exited with status {status}"
        else:
            how = f"was killed by {_SIGNAL_NAMES.get(-status, f'signal {-status}')}"
            if status == -interrupts.KILL:
                how += ", as happens when memory runs out"
        message = f"The worker process {how}."
        hint = (
            "The cell was rolled back, and the next starts from the last commit. Open files and connections are gone."
        )
        return Failure(type="WorkerDied", message=message, traceback=f"WorkerDied: {message}\n", hint=hint)

    def kill(self) -> None:
        """End the worker, and the processes that its cells started."""
        self._group.kill()
        self._process.wait()

    def close(self) -> None:
        """Let the worker end by itself, so that files which cells left open are flushed."""
        if self.is_usable():
            with suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_RDWR)
            try:
                self._process.wait(_EXIT_SECONDS)
            except subprocess.TimeoutExpired:
                self.kill()
        self._link.close()
        self._selector.close()
        for pipe in self._pipes.values():
            pipe.close()


def pickled_stand_in(error: BaseException) -> bytes:
    """A reply that raises an exception of the same name and message."""
    stand_in = type(type(error).__name__, (Exception,), {})(str(error))
    return cloudpickle.dumps((True, stand_in))  # type: ignore[no-any-return]


# Provided objects

# These give a part of the object, so a change to what they give has to reach the host.
_REACHING: dict[str, Callable[..., Any]] = {"getattr": getattr, "getitem": operator.getitem}
_COPYING: dict[str, Callable[..., Any]] = {
    "call": lambda target, /, *args, **kwargs: target(*args, **kwargs),
    "setattr": setattr,
    "setitem": operator.setitem,
    "delitem": operator.delitem,
    "contains": operator.contains,
    "eq": operator.eq,
    "len": len,
    "bool": bool,
    "repr": repr,
    "str": str,
    "next": next,
    "copy": copy.copy,
    "iter": lambda target: iter(list(target)) if isinstance(target, Collection) else iter(target),
    "enter": lambda target: type(target).__enter__(target),
    "exit": lambda target, failed: type(target).__exit__(target, *_error_in_block(failed)),
}


class HostObjects:
    """The host's objects to which a worker has handles. They stay here, and the worker has operations done on them."""

    def __init__(self) -> None:
        self._objects: dict[int, object] = {}
        self._numbers = count()

    def object_of(self, number: int) -> object:
        return self._objects[number]

    def release(self, numbers: list[int]) -> None:
        for number in numbers:
            self._objects.pop(number, None)

    def handle_for(self, thing: object) -> object:
        """A handle to a thing, or the thing itself if it cannot change."""
        if traits.is_constant(thing):
            return thing
        number = next(self._numbers)
        self._objects[number] = thing
        is_async = inspect.iscoroutinefunction(thing)
        name = getattr(thing, "__name__", None) if inspect.isroutine(thing) else type(thing).__name__
        return Handle(number, str(name), inspect.getdoc(thing), _signature(thing), is_async)

    def _handle_for_part(self, part: object, key: object) -> object:
        return self.handle_for(part)

    def operate(
        self, number: int, operation: str, args: list[Any], kwargs: dict[str, Any], loop: "AbstractEventLoop | None"
    ) -> bytes:
        """Do an operation for the worker. Returns the pickle of the result, and of whether it had to be awaited."""
        if operation in ("getattr", "setattr") and args[0].startswith("_"):
            raise Refused(f"{args[0]!r} is private to the host.", hint="Use the object's public attributes.")
        target = self._objects[number]
        if operation in _REACHING:
            return pickle.dumps((self._handle_for_part(_REACHING[operation](target, *args), args[0]), False))
        result = _COPYING[operation](target, *args, **kwargs)
        if awaited := inspect.isawaitable(result):
            result = _wait_for(result, loop)
        if result is not target and not traits.is_handle_type(type(result)):
            with suppress(Exception):
                return cloudpickle.dumps((result, awaited))  # type: ignore[no-any-return]
        return pickle.dumps((self.handle_for(result), awaited))


def _error_in_block(failed: str | None) -> tuple[Any, Any, None]:
    return (RuntimeError, RuntimeError(failed), None) if failed else (None, None, None)


def _signature(thing: Any) -> inspect.Signature | None:
    """A function's signature, without the defaults and annotations that may not pickle."""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    plain = [each.replace(default=each.default if traits.is_constant(each.default) else ...) for each in parameters]
    return inspect.Signature([each.replace(annotation=each.empty) for each in plain])


def _wait_for(awaitable: Awaitable[Any], loop: "AbstractEventLoop | None") -> Any:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import copy_context

    async def wait() -> Any:
        return await awaitable

    if loop is not None:
        return asyncio.run_coroutine_threadsafe(wait(), loop).result()
    with ThreadPoolExecutor(1) as helper:  # this thread may be inside a loop of its own
        return helper.submit(copy_context().run, asyncio.run, wait()).result()
