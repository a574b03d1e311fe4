"""Writing to the work tree. Whatever puts a file back does it through `put`.

Nothing is synced: what is written and what it displaces are both on record.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from coldboot.base.errors import Conflict, Refused
from coldboot.base.system import fs
from coldboot.base.system.folder import Folder
from coldboot.base.text import some
from coldboot.files import worktree
from coldboot.files.worktree import DRAFT, Content, Reader


def put(project: str, path: str, new: Content | None, *, expected: Content | None) -> None:
    """Make a path hold `new`, or nothing, in one step. Missing folders above it are made.

    Of several paths, do the removals first and the deepest first: where case is ignored, two names can be one file.

    Raises:
        Conflict: it does not hold what was `expected`, it is a folder that has to go and is not empty, or a link or
            a file stands in place of a folder above it. It is left as it is.
        Refused: the path leads outside the project, into a `.git`, or into coldboot's own store.
        OSError: the system refused.
    """
    if not worktree.is_reachable(path):
        raise Refused(
            f"{some([path])} is not among the project's files, so it is never written.",
            hint="Name a path inside the project, and outside .git and coldboot's own store.",
        )
    above, name = worktree.split(path)
    with worktree.opened(project, above, _make if new is not None and expected is None else None) as folder:
        if folder is None:
            if new is None and expected is None:
                return
            raise _conflict(path, "a folder above it is missing, or is now a link or a file")
        is_shortened = _only_shortens(folder, name, expected, new)
        with _writable(folder), _draft(folder, name, None if is_shortened else new):
            found = Reader(project).read_in(folder, name, len(expected.data) + 1 if expected else 0)
            if (found and found.content) != expected:
                raise _conflict(path, "it has changed in the meantime")
            try:
                if new and is_shortened:
                    _shorten(folder, name, len(new.data))
                else:
                    _replace(folder, name, expected, new)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    raise _conflict(path, "it is a folder that is not empty") from None
                raise


def remove_draft(project: str, path: str) -> None:
    """Remove what a `put` of this path left if it was killed."""
    with suppress(OSError), worktree.opened(project, worktree.split(path)[0]) as folder:
        if folder is not None:
            folder.remove(DRAFT)


def _conflict(path: str, reason: str) -> Conflict:
    hint = "`coldboot files log PATH` shows what happened to it."
    return Conflict(f"{some([worktree.shown(path)])} was left as it is: {reason}.", hint=hint, names=[path])


def _make(folder: Folder, name: str) -> None:
    with _writable(folder), suppress(FileExistsError):
        folder.make_folder(name)
        folder.give(name, folder.status())


def _only_shortens(folder: Folder, name: str, old: Content | None, new: Content | None) -> bool:
    """Taking back an append needs no room, and a program that has the file open can go on appending to it."""
    if old and new and old.mode == new.mode and stat.S_ISREG(old.mode) and old.mode & stat.S_IWUSR:
        with suppress(OSError):  # a second name of it could lie outside the project
            return old.data.startswith(new.data) and folder.lstat(name).st_nlink == 1
    return False


def _shorten(folder: Folder, name: str, size: int) -> None:
    with open(folder.open(name, os.O_WRONLY), "wb") as file:
        file.truncate(size)


@contextmanager
def _writable(folder: Folder) -> Iterator[None]:
    """Open a read-only folder of one's own for as long as one write takes."""
    status = folder.status()
    if status.st_mode & stat.S_IWUSR or not fs.is_own(status):
        yield
        return
    folder.set_mode(status.st_mode | stat.S_IWUSR)
    try:
        yield
    finally:
        folder.set_mode(status.st_mode)


@contextmanager
def _draft(folder: Folder, name: str, new: Content | None) -> Iterator[None]:
    """Have the new file or link ready, with its owner and mode, so that only a rename follows the last check."""
    if new is None or new.is_folder:
        yield
        return
    try:
        owner = folder.lstat(name)
    except FileNotFoundError:
        owner = folder.status()
    with suppress(FileNotFoundError):
        folder.remove(DRAFT)
    try:
        if stat.S_ISLNK(new.mode):
            folder.make_link(DRAFT, new.data)
            folder.give(DRAFT, owner)
        else:
            with open(folder.open(DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
                file.write(new.data)
                file.flush()
                folder.give(DRAFT, owner)
                fs.set_mode(file.fileno(), stat.S_IMODE(new.mode))  # last, since the others clear a set-user-id bit
        yield
    finally:
        with suppress(FileNotFoundError):
            folder.remove(DRAFT)


def _replace(folder: Folder, name: str, old: Content | None, new: Content | None) -> None:
    was_folder, is_folder = old is not None and old.is_folder, new is not None and new.is_folder
    if was_folder and not is_folder:
        folder.remove_folder(name)
    elif old is not None and not was_folder and (new is None or is_folder):
        folder.remove(name)
    if new is None:
        return
    if not is_folder:
        folder.rename(DRAFT, name)
        return
    if not was_folder:
        folder.make_folder(name, 0o700)
        folder.give(name, folder.status())
    with closing(folder.child(name)) as made:
        made.set_mode(stat.S_IMODE(new.mode))
