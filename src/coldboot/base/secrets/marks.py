"""The guard against writing a redaction mark over the value that it hid."""

import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import islice

from coldboot.base.errors import Refused
from coldboot.base.light_typing import Any
from coldboot.base.secrets import find
from coldboot.base.secrets.model import MARK, pattern
from coldboot.base.system import ospath

ADVICE = (
    "The mark only stands in for a value that you were not shown. Change the other lines with an edit that leaves that "
    "line alone, or with code that reads the file itself."
)
_MOST_BYTES = 1 << 20  # of a file
_MOST_FILES = 200
_MOST_WORDS = 2000
_MOST_LINES = 100
_NEW_MARK = r"\[redacted: [A-Za-z0-9][A-Za-z0-9 .]{1,30}\\?\]"  # sed's has a backslash
_STARTS_PROGRAM = r"(?m)subprocess|os\.(?:system|popen)|^[ \t]*+(?:!|%%)"
# To open and close a database's file would release the locks that this process has on it.
_DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb", "-wal", "-shm", ".mdb", ".lock")

_before: ContextVar[dict[str, bytes] | None] = ContextVar("files before a cell", default=None)


def has_mark(text: str) -> bool:
    return MARK in text and pattern(_NEW_MARK).search(text) is not None


def covers_a_value(old: str, new: str) -> bool:
    """Whether `new`, which is to replace all or part of `old`, has a mark where `old` has the real thing."""
    added = _marked_lines(new) - _marked_lines(old)
    if not added:
        return False
    found = find(old)
    if MARK not in old and any(old[each.start : each.end] not in new for each in found[:_MOST_LINES]):
        return True
    # A file that speaks of marks may gain more, so here the mark has to be in a value's very place.
    labels = {_label(old, each.start) for each in found} - {""}
    for line in islice(added, _MOST_LINES):
        if any(_label(line, mark.start()) in labels for mark in pattern(_NEW_MARK).finditer(line)):
            return True
        before, *_, after = pattern(_NEW_MARK).split(line)
        if len(before) > 3 and len(line) < 500:
            same = re.search(rf"(?m)^[ \t]*+({re.escape(before)}[^\s\[]{{4,}}{re.escape(after)})\r?$", old)
            if same and same[1] not in new:
                return True
    return False


def _marked_lines(text: str) -> Counter[str]:
    return Counter(line.strip() for line in text.split("\n") if has_mark(line)) if MARK in text else Counter()


def _label(text: str, at: int) -> str:
    """The word before a place, within its line."""
    return "".join(pattern(r"[\w.-]+").findall(text[max(0, at - 80) : at].rpartition("\n")[2])[-1:])


def content(path: str) -> bytes:
    """A file's bytes, or none unless it is a plain file of modest size."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES and not path.endswith(_DATABASES):
            with open(path, "rb") as file:
                return file.read(_MOST_BYTES)
    return b""


def text_of(path: str) -> str:
    return _decoded(content(path))


def _decoded(raw: bytes) -> str:
    return raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", errors="replace")


def named_files(text: str, folders: Iterable[str]) -> list[str]:
    """The files that a command or a program mentions, from any of these folders."""
    quoted = pattern(r"""["']([^"'\n]{1,300}+)(?=["'])""").findall(text)
    words = [word for word in pattern(r"[\w~@+./-]++").findall(text) if "." in word or "/" in word]
    names = list(dict.fromkeys([*words, *quoted, *(word[2:] for word in words if word.startswith(("a/", "b/")))]))
    paths = (ospath.join(folder, ospath.expanduser(name)) for folder in folders for name in names[:_MOST_WORDS])
    return list(islice(filter(os.path.isfile, paths), _MOST_FILES))


@contextmanager
def keeping_values(code: str) -> Iterator[None]:
    """Run a cell inside this. A file in which it puts a mark over a real value is put back.

    Raises:
        Refused: that happened.
    """
    _listen()
    before: dict[str, bytes] = {}
    if pattern(_STARTS_PROGRAM).search(code):  # what another process opens is not heard of
        with suppress(OSError, ValueError):  # the working folder may be gone
            before = {path: content(path) for path in named_files(code, [ospath.getcwd()])}
    token = _before.set(before)
    try:
        yield
    finally:
        _before.reset(token)
        if damaged := [path for path, old in before.items() if _put_back(path, old)]:
            names = ", ".join(dict.fromkeys(map(os.path.basename, damaged)))
            raise Refused(
                f"The cell wrote a redaction mark over a real value in {names}, so that was undone.", hint=ADVICE
            )


def _put_back(path: str, old: bytes) -> bool:
    if not (old and MARK in (new := text_of(path)) and covers_a_value(_decoded(old), new)):
        return False
    with open(path, "wb") as file:
        file.write(old)
    return True


@cache
def _listen() -> None:
    sys.addaudithook(_note_write)


def _note_write(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        target = arguments[0] if arguments[2] & (os.O_WRONLY | os.O_RDWR) else None
    elif event == "os.rename":
        target = arguments[1]
    elif event == "os.remove":
        target = arguments[0]
    else:
        return
    before = _before.get()
    if before is not None and isinstance(target, str | bytes | os.PathLike) and len(before) < 2 * _MOST_FILES:
        with suppress(OSError, ValueError):
            if (path := ospath.abspath(os.fsdecode(target))) not in before and (old := content(path)):
                before[path] = old
