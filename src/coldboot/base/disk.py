"""Paths as people give them, and writing a file whole or not at all.

Hooks import this, so it does not import pathlib until a Path is asked for.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from coldboot.base.errors import BadInput
from coldboot.base.light_typing import TYPE_CHECKING
from coldboot.base.system import fs, linux, ospath

if TYPE_CHECKING:
    from pathlib import Path
    from typing import BinaryIO, Literal

    # After a power cut, a "cache" may be empty, a "whole" file is the old one or the new, and a "durable" one the new.
    Safety = Literal["cache", "whole", "durable"]

AnyPath = str | os.PathLike[str]
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DRAFT = ".coldboot-draft"


def absolute(path: AnyPath) -> "Path":
    from pathlib import Path

    try:
        return Path(path).expanduser().resolve()
    except (TypeError, ValueError, OSError, RuntimeError) as error:
        raise BadInput(f"{path!r} cannot be used as a path: {error}.", hint="Give one that exists.") from None


def check_nameable(name: str) -> str:
    """Refuse a name that cannot be opened. In an ASCII locale, that is any name with an accent."""
    try:
        os.fsencode(name)
    except UnicodeEncodeError:
        raise BadInput(f"The path {name!r} cannot be written in this locale.", hint="Set PYTHONUTF8=1.") from None
    return name


def replace(
    path: AnyPath, content: bytes, *, mode: int | None = None, safety: "Safety" = "whole", draft: AnyPath | None = None
) -> None:
    """Write a file whole or not at all. It keeps the mode that it had, unless one is given. See `replacing`."""
    with replacing(path, 0o666 if mode is None else mode, safety=safety, draft=draft) as file:
        with suppress(FileNotFoundError):
            fs.set_mode(file.fileno(), os.stat(path).st_mode if mode is None else mode)
        file.write(content)


@contextmanager
def replacing(
    path: AnyPath, mode: int = 0o666, *, safety: "Safety" = "whole", draft: AnyPath | None = None
) -> "Iterator[BinaryIO]":
    """A new file that takes the place of `path` when the block ends without an error.

    A kill leaves no hidden copy of what it holds. On Linux it has no name until it is whole, and elsewhere the next
    write to that folder removes it. A caller that holds a lock can name the `draft` instead, which saves listing the
    folder: the next write then replaces what a kill left there.
    """
    folder, nameless = os.path.dirname(path) or ".", None
    if draft is None:
        remove_abandoned(folder, f".*{_DRAFT}")
        draft = ospath.join(folder, f".{os.urandom(8).hex()}{_DRAFT}")  # a new name, so it cannot be a link
        nameless = linux.open_nameless(folder, mode)
    else:
        with suppress(FileNotFoundError):
            fs.remove(draft)
    descriptor = fs.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) if nameless is None else nameless
    try:
        with open(descriptor, "wb") as file:
            with suppress(OSError):  # a network share may have no locks
                fs.try_lock(descriptor)
            yield file
            file.flush()
            if safety != "cache":
                fs.sync(descriptor)
            if nameless is not None:
                linux.give_name(descriptor, draft)
            fs.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            fs.remove(draft)
        raise
    if safety == "durable":
        fs.sync_folder(folder)


def remove_abandoned(folder: AnyPath, pattern: str, start: bytes = b"") -> None:
    """Remove the files that match, begin with `start` and are not locked. An empty one stays: its writer may be new."""
    from glob import glob

    for name in glob(pattern, root_dir=folder, include_hidden=True):
        path = ospath.join(folder, name)
        with suppress(OSError), open(fs.open(path, os.O_RDONLY | fs.NO_FOLLOW | fs.NO_WAIT), "rb") as file:
            first = file.read(len(start) + 1)
            if first and first.startswith(start) and fs.try_lock(file.fileno(), shared=True):
                fs.remove(path)
