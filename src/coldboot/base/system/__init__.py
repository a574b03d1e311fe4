"""All that differs between Linux, macOS and Windows. No file outside this folder asks which system it is on.

This file has the user's folders and the machine's name. `ospath` spells paths, `fs` opens, stamps, locks and syncs
files, and `folder` reaches into a folder without following links. `processes` starts and ends programs, `detached`
does work in another process, and `interrupts` stops this one. `disks` knows where a store is not safe.

`linux` has the short cuts that only Linux offers, each with an answer for the other systems. With COLDBOOT_PORTABLE=1
they are off on Linux too, which then takes the paths that macOS does.

Every hook call imports this, so it imports next to nothing.
"""

import os
import sys

from coldboot.base.errors import Refused

IS_LINUX = sys.platform == "linux" and not os.environ.get("COLDBOOT_PORTABLE")
_IS_WINDOWS = sys.platform == "win32"
USES_POWERSHELL = _IS_WINDOWS  # for the commands of a client that has only one shell tool
HAS_SH = not _IS_WINDOWS  # for a client to run its hooks and servers with
_UNSUPPORTED = {
    "cygwin": "Cygwin's Python",
    "msys": "MSYS2's Python",
    "emscripten": "WebAssembly",
    "wasi": "WebAssembly",
}

if sys.platform == "win32":

    def at_fork(**hooks: object) -> None:
        """Windows has no fork."""

else:
    at_fork = getattr(os, "register_at_fork", dict)  # WebAssembly has to get as far as `check_system`


def check_system() -> None:
    if name := _UNSUPPORTED.get(sys.platform):
        raise Refused(
            f"coldboot does not run on {name}: it relies on the system's own file locks and processes.",
            hint="Use a Python for Linux, macOS or Windows.",
        )


def machine_name() -> str:
    """A name for this machine that lasts. A Mac's or a laptop's own changes with the network, so one is kept."""
    if sys.platform == "linux" and IS_LINUX:
        return os.uname().nodename
    import socket
    from contextlib import suppress

    file = os.path.join(config_folder(), "machine")
    with suppress(OSError):  # there is one already, or the home folder is read-only
        os.makedirs(config_folder(), exist_ok=True)
        with open(file, "x", encoding="utf-8") as new:
            new.write(socket.gethostname())
    with suppress(OSError), open(file, encoding="utf-8") as kept:
        return kept.read() or socket.gethostname()
    return socket.gethostname()


def has_screen() -> bool:
    return sys.platform in ("darwin", "win32") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def encoding_for(usual: str, *, is_terminal: bool) -> str:
    """For standard output. Without a locale Python chooses ASCII, and for a pipe on Windows an old code page."""
    import codecs

    is_guess = codecs.lookup(usual).name == "ascii" or (_IS_WINDOWS and not is_terminal)
    return "utf-8" if is_guess else usual


def by_system(*, linux: str, macos: str, windows: str) -> str:
    """One of another program's places."""
    return {"darwin": macos, "win32": os.path.expandvars(windows)}.get(sys.platform, linux)


# The user's folders. They follow the XDG variables on every system.


def config_folder() -> str:
    """The folder of the user's own coldboot settings."""
    chosen = os.environ.get("XDG_CONFIG_HOME", "")
    return os.path.join(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.config"), "coldboot")


def keys_folder() -> str:
    """The folder of the user's signing keys."""
    chosen = os.environ.get("COLDBOOT_KEYS") or os.path.join(config_folder(), "keys")
    return os.path.abspath(os.path.expanduser(chosen))


def private_folders() -> list[str]:
    """Every folder in which the user's settings and keys are, or would be under another environment."""
    homes = dict.fromkeys([os.environ.get("XDG_CONFIG_HOME") or "~/.config", "~/.config"])
    folders = [*(os.path.join(home, "coldboot") for home in homes), os.environ.get("COLDBOOT_KEYS")]
    return [os.path.expanduser(folder) for folder in folders if folder]


def cache_folder() -> str:
    """The folder for downloads, which can be deleted at any time."""
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "coldboot")
