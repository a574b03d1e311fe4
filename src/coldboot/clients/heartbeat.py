"""Whether each coding client's hooks are installed, when they were last heard from, and what went wrong in them.

A client skips hooks without a word, so they count as off until they are heard from. Hooks import this, so it is light.
"""

import os
import time
from contextlib import suppress
from zlib import crc32

from coldboot import clients
from coldboot.base.system import fs, ospath
from coldboot.clients.client import Client

ACTIVE = ".active"
_LARGEST_SETTINGS = 4 << 20
_MOST_ERRORS, _LONGEST_ERROR = 5, 300
_REMEMBERED_BYTES = 900
_DAY = 24 * 3600
_QUIET_DAYS = 7


class Pulse:
    """The signs of life of one client's hooks."""

    def __init__(self, project: str, state: str, client: Client) -> None:
        self.client = client.name
        self.installed = is_installed(project, client)
        self.heard = _heard(state, client.name)  # seconds since the epoch, or None
        self.errors = _errors(state, client.name)  # the time and the text of those of the last day, oldest first


def folder_in(state: str) -> str:
    """Where hooks keep their own files. It is made if need be, so that git ignores it even before there is a store."""
    folder = ospath.join(state, "hooks")
    if not os.path.isdir(folder):
        os.makedirs(state, mode=0o700, exist_ok=True)
        with suppress(FileExistsError), open(ospath.join(state, ".gitignore"), "x") as file:
            file.write("*\n")
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return folder


def beat(state: str, client: str) -> None:
    """Note that a hook has run."""
    _touch(ospath.join(folder_in(state), f"{client}.heard"))


def has_handled(state: str, client: str, payload: object) -> bool:
    """Whether `note_handled` has lately been given this very event, whose payload has its time."""
    with suppress(OSError), open(ospath.join(state, "hooks", f"{client}.events"), "rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _REMEMBERED_BYTES))
        return _line_for(payload) in log.read()
    return False


def note_handled(state: str, client: str, payload: object) -> None:
    with suppress(OSError), open(ospath.join(folder_in(state), f"{client}.events"), "ab") as log:
        if log.tell() > 1000 * _REMEMBERED_BYTES:
            log.truncate(0)
        log.write(_line_for(payload))


def _line_for(payload: object) -> bytes:
    return b"%08x\n" % crc32(ascii(payload).encode())


def change(state: str, run: str) -> None:
    """Note that a conversation is about to change something. Only its first change is also journaled."""
    _touch(ospath.join(folder_in(state), f"{run}{ACTIVE}"))


def last_change(state: str, run: str) -> int:
    """When `change` was last called, in nanoseconds, or 0."""
    try:
        return os.stat(ospath.join(state, "hooks", f"{run}{ACTIVE}")).st_mtime_ns
    except (OSError, ValueError):
        return 0


def _touch(path: str) -> None:
    try:
        os.utime(path)
    except FileNotFoundError:
        os.close(fs.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def record_error(state: str, client: str, problem: str) -> None:
    from coldboot.base import disk

    problem = " ".join(problem.split())[:_LONGEST_ERROR]
    errors = [*(each for each in _errors(state, client) if each[1] != problem), (time.time(), problem)]
    content = "".join(f"{at} {text}\n" for at, text in errors[-_MOST_ERRORS:]).encode(errors="replace")
    disk.replace(ospath.join(folder_in(state), f"{client}.errors"), content, safety="cache")


def forget(state: str, client: str) -> None:
    """Drop the signs of life, which prove nothing once the hooks' settings have changed."""
    for kind in ("heard", "errors"):
        with suppress(FileNotFoundError):
            os.unlink(ospath.join(state, "hooks", f"{client}.{kind}"))


def expect(project: str, state: str, client: str, *, is_installed: bool) -> None:
    """Keep what `install` or `uninstall` did, so that hooks which go in any other way are missed."""
    if is_installed:
        folder_in(state)
        os.close(fs.open(_mark(project, state, client), os.O_CREAT | os.O_WRONLY, 0o600))
    else:
        with suppress(FileNotFoundError):
            os.unlink(_mark(project, state, client))


def _mark(project: str, state: str, client: str) -> str:
    return ospath.join(state, "hooks", f"{client}.{crc32(os.fsencode(project)):08x}.installed")  # one a worktree


def read(project: str, state: str) -> list[Pulse]:
    return [Pulse(project, state, client) for client in clients.every()]


def warnings(project: str, state: str) -> list[str]:
    """Sentences for boot and status."""
    found = []
    for pulse in read(project, state):
        client, installed, heard = pulse.client, pulse.installed, pulse.heard
        doctor = f"Run `coldboot doctor {client}`."
        if not installed and os.path.exists(_mark(project, state, client)):
            found.append(f"The hooks for {client} are gone from its settings, so its guards are off. {doctor}")
        elif installed and heard is None:
            found.append(f"The hooks for {client} have never been heard from, so its guards may be off. {doctor}")
        elif installed and heard and heard < time.time() - _QUIET_DAYS * _DAY:
            day = time.strftime("%Y-%m-%d", time.gmtime(heard))
            found.append(f"The hooks for {client} have not been heard from since {day}. {doctor}")
        if pulse.errors:
            found.append(f"A hook for {client} failed in the last day: {pulse.errors[-1][1]} {doctor}")
    return found


def is_installed(project: str, client: Client) -> bool:
    for path in (ospath.join(project, name) for name in client.hook_files):
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                if f"coldboot hook {client.name}".encode() in file.read(_LARGEST_SETTINGS).replace(b"\0", b""):
                    return True
    return False


def _heard(state: str, client: str) -> float | None:
    try:
        return os.stat(ospath.join(state, "hooks", f"{client}.heard")).st_mtime
    except OSError:
        return None


def _errors(state: str, client: str) -> list[tuple[float, str]]:
    try:
        with open(ospath.join(state, "hooks", f"{client}.errors"), encoding="utf-8") as file:
            errors = [(float(at), text) for at, _, text in (line.rstrip("\n").partition(" ") for line in file)]
    except (OSError, ValueError):
        return []
    return [each for each in errors if each[0] > time.time() - _DAY]
