"""`os.path`, with `/` between folders on every system, as in `C:/work/app`. Windows takes that spelling too.

So a path compares, splits and is stored in the same way everywhere. Turn a `Path` into text with `slashed`.
"""

import os
import sys

__all__ = ["abspath", "expanduser", "fsdecode", "getcwd", "isabs", "join", "normpath", "realpath", "relpath"]

_AnyPath = str | os.PathLike[str]

if sys.platform != "win32":
    from os import fsdecode, getcwd
    from os.path import abspath, expanduser, isabs, join, normpath, realpath, relpath

    def slashed(path: _AnyPath) -> str:
        return os.fspath(path)

    def typed(path: str) -> str:
        """A path as a person, a client or a shell spells it."""
        return path

    def for_sh(path: str) -> str:
        """A path that can stand in the PATH of `sh`. `typed` is the reverse."""
        return path

    def is_possible(name: str) -> bool:
        """Whether a file can have just this name."""
        return True

else:
    import re

    _DEVICE = r"(?i)(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]) *(?:\.|$)"

    def slashed(path: _AnyPath) -> str:
        return os.fspath(path).replace("\\", "/")

    def typed(path: str) -> str:
        path = re.sub(r"(?i)^//[?.]/(?:unc(?=/))?", lambda start: "/" * (len(start[0]) > 4), slashed(path))
        path = re.sub(r"(?i)^(?:/cygdrive|/mnt)?/([a-z])(?:/|$)", r"\1:/", path)  # as in Git Bash
        drive, rest = os.path.splitdrive(path)
        return drive.upper() + re.sub(r"(?<=[^/.])[. ]+(?=/|$)|::\$DATA$", "", rest)  # Windows drops these endings

    def for_sh(path: str) -> str:
        return re.sub("^([A-Za-z]):", lambda drive: f"/{drive[1].lower()}", slashed(path))

    def is_possible(name: str) -> bool:
        is_short_name = re.fullmatch(r"(?i)(?:git|coldbo)~\d", name)  # of .git and .coldboot
        return not (re.search(r'[\x00-\x1f<>:"\\|?*]|[. ]$', name) or re.match(_DEVICE, name) or is_short_name)

    def fsdecode(name: bytes) -> str:
        """Any bytes, as elsewhere. They may be a name from another system, or a diff."""
        try:
            return os.fsdecode(name)
        except UnicodeDecodeError:
            return name.decode(errors="surrogateescape")

    def getcwd() -> str:
        return slashed(os.getcwd())

    def abspath(path: _AnyPath) -> str:
        return slashed(os.path.abspath(path))

    def expanduser(path: _AnyPath) -> str:
        return slashed(os.path.expanduser(path))

    def isabs(path: str) -> bool:
        return path.startswith(("/", "\\")) or os.path.isabs(path)

    def join(path: _AnyPath, *more: _AnyPath) -> str:
        return slashed(os.path.join(path, *more))

    def normpath(path: _AnyPath) -> str:
        return slashed(os.path.normpath(path))

    def realpath(path: _AnyPath) -> str:
        return slashed(os.path.realpath(path))

    def relpath(path: _AnyPath, start: _AnyPath) -> str:
        try:
            return slashed(os.path.relpath(path, start))
        except ValueError:  # it is on another drive
            return abspath(path)


def is_within(path: str, folder: str) -> bool:
    """Whether it is that folder, or in it. Both are absolute and normal."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def ignores_case(project: str) -> bool:
    """Whether two names that differ only in case are one file there, as on macOS, on Windows and in WSL's /mnt."""
    try:
        return os.path.samefile(f"{project}/.coldboot", f"{project}/.COLDBOOT")
    except OSError:
        return sys.platform != "linux" and not os.path.isdir(f"{project}/.coldboot")
