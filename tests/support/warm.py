"""Starting Python programs from a warm parent, which has done their imports already.

`Popen` is `subprocess.Popen`, and conftest.py puts it in that one's place. Given `python -c` or `python -m coldboot`,
it has a parent fork the program and hand it over. The result is a real child of the caller, with its own
descriptors, folder and environment, to wait for, stop or kill. Anything else starts as usual. So does a program
that looks at `sys.modules`, and everything in a test that is marked `cold` or on a system other than Linux.
"""

import atexit
import ctypes
import gc
import importlib
import inspect
import io
import itertools
import os
import pickle
import re
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
import time
import types
from functools import cache
from pathlib import Path

ColdPopen = subprocess.Popen
is_wanted = False  # by the test that is running
libraries = ()  # that the next programs are to find imported, besides coldboot

_PR_SET_CHILD_SUBREAPER = 36
_COMMAND = re.compile(r"(?P<flags>(?:-[uP] )*)-(?P<kind>c$|c |m(?= coldboot\b))")
_READ_AT_START = re.compile(r"PYTHON(?!PATH$)|LANG$|LC_|LD_")
# These import libraries that a program has only if it asks for them.
_LEFT_COLD = re.compile(
    r"coldboot\.(__main__|agent|integrations|mcp|web|jobs\.(worker|tickets|child)|.*\.(postgres|of_|magics|win32|\w+_windows))"
)
_OWNER, _FIRST_ENVIRONMENT = os.getpid(), dict(os.environ)
_one_at_a_time = threading.Lock()
_turns = itertools.cycle(range(2))


class Popen(ColdPopen):
    def _execute_child(self, *arguments):
        given = types.SimpleNamespace(**dict(zip(_parameters(), arguments, strict=True)))
        if not (request := _request(given)):
            return super()._execute_child(*arguments)
        streams = given.p2cread, given.c2pwrite, given.errwrite
        descriptors = {number: number if each == -1 else each for number, each in enumerate(streams)}
        self.pid = _fork(request, descriptors | {each: each for each in given.pass_fds})
        self._child_created = True
        return self._close_pipe_fds(
            given.p2cread, given.p2cwrite, given.c2pread, given.c2pwrite, given.errread, given.errwrite
        )


@cache
def _parameters():
    return list(inspect.signature(ColdPopen._execute_child).parameters)[1:]


def _request(given):
    """What a parent needs to know. None if a fork would not be the same as a fresh start."""
    if os.getpid() != _OWNER or not isinstance(given.args, list | tuple):
        return None
    program, *words = map(os.fsdecode, given.args)
    if words[:1] == ["-Pum"]:
        words[:1] = ["-P", "-u", "-m"]
    environment = dict(os.environ if given.env is None else given.env)
    command = _COMMAND.match(" ".join(words))
    is_special = given.shell or given.preexec_fn or given.uid is not None
    if program != sys.executable or not command or is_special or any("sys.modules" in each for each in words):
        return None
    for name in filter(_READ_AT_START.match, {*environment, *_FIRST_ENVIRONMENT}):
        if environment.get(name) != _FIRST_ENVIRONMENT.get(name):
            return None
    flags = command["flags"].split()
    folder = os.path.abspath(given.cwd or ".")
    return types.SimpleNamespace(
        flags=flags,
        words=words[len(flags) :],
        folder=folder,
        env=environment,
        detach=given.start_new_session,
        group=given.process_group,
    )


def _fork(request, descriptors):
    """The parent forks twice and the middle process ends, so the program falls to the nearest subreaper: us."""
    prctl = ctypes.CDLL(None).prctl
    with _one_at_a_time, tempfile.TemporaryFile() as file:
        pickle.dump((request, list(descriptors)), file)
        file.seek(0)
        parent = _parent(libraries, next(_turns))
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            socket.send_fds(parent, [b"."], [file.fileno(), *descriptors.values()])
            return max(int(parent.recv(32)) for _ in ("the program's id", "0 when the middle one has ended"))
        finally:
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


@cache
def _parent(libraries, turn):
    """Two take turns, so that a restart changes the hash seed and the addresses of objects, as a real one does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        words = [sys.executable, "-P", __file__, str(theirs.fileno()), *libraries]
        environment = {name: value for name, value in _FIRST_ENVIRONMENT.items() if name != "PYTHONPATH"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        process = ColdPopen(words, cwd="/", env=environment, pass_fds=[theirs.fileno()], **streams)
    process.returncode = 0  # it ends when the socket closes, and nobody waits for it
    atexit.register(ours.close)
    return ours


# In the parent


def _import(libraries):
    import coldboot

    root = Path(coldboot.__file__).parent
    for file in sorted(root.rglob("*.py")):
        name = ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        if not _LEFT_COLD.match(name):
            importlib.import_module(name)
    for name in libraries:
        importlib.import_module(name)
    gc.freeze()  # or each child's collector copies every page


def _serve(caller):
    """Returns only in a program's process, with its request."""
    while received := socket.recv_fds(caller, 1, 64)[1]:
        if not (middle := os.fork()):
            if os.fork():
                os._exit(0)
            return _become(caller, received)
        os.waitpid(middle, 0)
        for each in received:
            os.close(each)
        caller.send(b"0")
    os._exit(0)


def _become(caller, received):
    with open(received[0], "rb", closefd=False) as file:
        request, numbers = pickle.load(file)
    if request.detach:
        os.setsid()
    if request.group >= 0:
        os.setpgid(0, request.group)
    caller.send(str(os.getpid()).encode())
    caller.close()
    import fcntl

    clear_of_both = max(numbers + received) + 1
    copies = [fcntl.fcntl(each, fcntl.F_DUPFD, clear_of_both) for each in received[1:]]
    for each in received:
        os.close(each)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update({name: os.fsdecode(value) for name, value in request.env.items()})
    time.tzset()
    open_standard_streams(unbuffered="-u" in request.flags)
    sys.__stdin__, sys.__stdout__, sys.__stderr__ = sys.stdin, sys.stdout, sys.stderr
    return request


def open_standard_streams(*, unbuffered=False):
    """New objects for descriptors 0 to 2, which have been pointed elsewhere."""
    sys.stdin = open(0, encoding="utf-8", errors="surrogateescape", newline="\n", closefd=False)  # noqa: SIM115
    for name, number, errors in (("stdout", 1, "surrogateescape"), ("stderr", 2, "backslashreplace")):
        raw = open(number, "wb", 0 if unbuffered else -1, closefd=False)  # noqa: SIM115
        by_line = number == 2 or raw.isatty()
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", errors, line_buffering=by_line, write_through=unbuffered))


def _run(request):
    kind, target, *arguments = request.words
    own_folder = [] if "-P" in request.flags else ["" if kind == "-c" else request.folder]
    sys.path[:0] = [*own_folder, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = [kind, *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if kind == "-m":
        runpy._run_module_as_main(target)
    else:
        exec(compile(target, "<string>", "exec", dont_inherit=True), vars(main))


if __name__ == "__main__":
    _import(sys.argv[2:])
    _run(_serve(socket.socket(fileno=int(sys.argv[1]))))
