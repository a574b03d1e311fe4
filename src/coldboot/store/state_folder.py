"""The project's state/ folder, whichever back end is used.

This keeps git away from it, marks it when the workspace has moved to a server, and says why it cannot be written.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coldboot.base import disk, git, locks
from coldboot.base.config import FOLDER
from coldboot.base.errors import DiskFull, Refused, StoreError
from coldboot.base.system import fs
from coldboot.base.text import one_line
from coldboot.store.address import VARIABLE, Address

DATABASE = "journal.db"
_MOVED = "elsewhere"  # it holds the address that the project was last used with
_SCRATCH = "coldboot-importing-"
_NAMES = ("state", "state.*/", "ledger/")
_IGNORE = "".join(f"/{name}\n" for name in (".gitignore", *_NAMES)).encode()
_EXCLUDE = [f"**/{FOLDER}/{name}".encode() for name in _NAMES]


# Keeping git away


def protect_from_git(folder: Path) -> None:
    """Keep a folder in .coldboot/ out of git's commits, and out of the reach of `git clean -fdx` and `git stash --all`.

    Both spare a folder that looks like a repository. git then reads no .gitignore inside it, and `git add -A` fails
    on it unless it is ignored from outside. Whatever cannot be written now is written by a later call.
    """
    stub = folder / ".git"
    has_stub = all(os.path.lexists(stub / name) for name in ("HEAD", "objects", "refs"))
    is_excluded = _exclude(folder.parent.parent)  # this outlasts a clean
    if has_stub and is_excluded:  # a .gitignore that has gone may be in a stash, and a new one would be in its way
        return
    if _ignore(folder.parent / ".gitignore") or is_excluded:  # that goes along if the project is copied
        with suppress(OSError):
            for each in (stub, stub / "objects", stub / "refs"):
                each.mkdir(exist_ok=True)
            _create(stub / "HEAD", b"ref: refs/heads/main\n")


def remove_gitignore(parent: Path) -> None:
    """Take our .gitignore out of a .coldboot/ in which it has nothing left to ignore."""
    with suppress(OSError):
        if _is_ours(parent / ".gitignore") and not any(any(parent.glob(name)) for name in _NAMES):
            (parent / ".gitignore").unlink()


def ignore_contents(folder: Path) -> None:
    """Have git ignore all that is in a folder, wherever it is copied to."""
    with suppress(FileExistsError), (folder / ".gitignore").open("x") as file:
        file.write("*\n")


def _ignore(file: Path) -> bool:
    """Write our .gitignore, and say whether it is there. One that the user has put there stays as it is."""
    with suppress(OSError):
        if not os.path.lexists(file):
            _create(file, _IGNORE)
        return _is_ours(file)
    return False


def _is_ours(file: Path) -> bool:
    return file.lstat().st_size == len(_IGNORE) and file.is_file() and file.read_bytes() == _IGNORE


def _exclude(project: Path) -> bool:
    """Add our folders to the repository's info/exclude, and say whether they are there."""
    if (checkout := git.checkout_of(project)) is None:
        return False
    file = checkout.common_dir / "info/exclude"
    with suppress(OSError):
        lines = file.read_bytes().splitlines() if file.exists() else []
        if missing := [pattern for pattern in _EXCLUDE if pattern not in lines]:
            file.parent.mkdir(exist_ok=True)
            with file.open("ab") as opened:
                opened.write(b"\n".join([b"", b"# coldboot", *missing, b""]))
        return True
    return False


def _create(file: Path, content: bytes) -> None:
    """Write a file unless it exists. A full disk must not leave an empty one, which would pass for finished."""
    with suppress(FileExistsError), file.open("xb", buffering=0) as opened:
        try:
            opened.write(content)
        except OSError:
            file.unlink()
            raise


# The mark of a move to a server. It keeps a stale or empty local ledger out of use.


def has_moved(state: Path) -> bool:
    return os.access(f"{state}/{_MOVED}", os.F_OK)  # every local commit asks


def mark_as_moved(state: Path, address: Address) -> None:
    """Write the mark. This makes state/ too, for the project's caches."""
    file, line = state / _MOVED, f"{address}\n".encode()
    if not file.is_symlink() and not (file.is_file() and file.read_bytes() == line):
        state.parent.mkdir(parents=True, exist_ok=True)
        state.mkdir(mode=0o700, exist_ok=True)
        ignore_contents(state)
        file.write_bytes(line)


def last_address(state: Path) -> str | None:
    with suppress(OSError):
        return one_line((state / _MOVED).read_text(errors="replace"), 300) if (state / _MOVED).is_file() else None
    return None


def unmark_as_moved(state: Path) -> None:
    (state / _MOVED).unlink(missing_ok=True)


def refuse_if_moved(state: Path) -> None:
    """Stop a process that has not been given the address, such as a cron job or one that began before the move."""
    if has_moved(state):
        raise Refused(
            f"This project keeps its workspace in PostgreSQL, but {VARIABLE} is not set. No local store was used.",
            hint=f"Set it: {state / _MOVED} has the URL, without its password. To work locally instead, without the "
            "server's effects on record, delete that file.",
        )


# A stand-in for state/, in which an import is checked on its way to a server


@contextmanager
def scratch() -> Iterator[Path]:
    """The path of a temporary state/ folder."""
    import tempfile

    remove_abandoned_scratch()
    with tempfile.TemporaryDirectory(prefix=_SCRATCH) as folder, locks.locked(folder, shared=True):
        yield Path(folder, "state")


def remove_abandoned_scratch() -> None:
    """Remove what killed imports of this user's left, since each holds a whole workspace."""
    import tempfile

    with suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*"):
            with suppress(OSError):
                is_ours = fs.is_own(folder.lstat())
                # An empty one may be about to be locked.
                if is_ours and os.listdir(folder) and not locks.is_locked(folder, even_shared=True):
                    shutil.rmtree(folder)


# Failures


class translated:
    """Around work in a folder of ours: an OSError becomes a StoreError that says what to do.

    It is a class and not a generator, because it is around every read.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and (explained := self._explain(error)):
            raise explained from None

    def _explain(self, error: BaseException) -> StoreError | None:
        if not isinstance(error, OSError):
            return None
        cause = error.strerror or str(error)
        if error.errno in disk.NO_SPACE:
            return self._full(cause)
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return self._read_only(cause)
        return self._unusable(cause)

    def _full(self, cause: str) -> StoreError:
        return DiskFull(
            f"The disk that holds {self._folder} is full ({cause}). All earlier commits are safe.",
            hint="Free some space, as with `coldboot gc`, then try again.",
        )

    def _read_only(self, cause: str) -> StoreError:
        return StoreError(
            f"{self._folder} is read-only or out of this user's reach ({cause}). Nothing was changed.",
            hint="Check the folder's owner and permissions, or work in a copy that you can write to. In a coding "
            "client's sandbox, use coldboot's MCP tools, or ask the user to allow writes there.",
        )

    def _unusable(self, cause: str) -> StoreError:
        return StoreError(
            f"The store in {self._folder} could not be read or written ({cause}).",
            hint="Check that the disk has space and is healthy, then run `coldboot verify`.",
        )
