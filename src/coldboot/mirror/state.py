"""How far a worktree's mirror has got. It is a cache: without it, all is read and written again, to no effect."""

import json
import mmap
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from coldboot.base import disk
from coldboot.base.locks import locked
from coldboot.base.system import fs
from coldboot.mirror.folder import FileContent

_FEW_LOOKUPS = 200
_BASIS_BYTES = 64


class LooseFile(NamedTuple):
    """A file that this worktree wrote, and that may yet be packed."""

    file: str
    seq: int  # its first entry
    digest: str


def digest_of(data: bytes) -> str:
    return xxh3_128_hexdigest(data)


class SyncState:
    """A folder in state/, with these files.

    written: the last entry that the mirror's files reflect.
    seen: a log of the files whose content the journal has, each with its stamp and its hash.
    expected: a log of the files to write again if they vanish before git has them.
    loose, new: logs of the files that may yet be packed. Those in `new` have not been considered.
    basis: the journal's head when any of these last changed.
    census: the `FolderCache`.
    """

    def __init__(self, state: Path, worktree: str | None, cache_key: str = "", *, read_only: bool = False) -> None:
        self.read_only = read_only  # for a reader that could not get the lock
        self._folder = state / (f"mirror{cache_key}-{worktree}" if worktree else f"mirror{cache_key}")
        self._written, self._log = self._folder / "written", self._folder / "seen"
        self._basis, self._expected = self._folder / "basis", self._folder / "expected"
        self._loose, self._new = self._folder / "loose", self._folder / "new"
        self.folder_cache = self._folder / "census"
        self._cache_key = cache_key
        self._lookups = 0

    def lock(self, name: str = "files", *, seconds: float | None = None) -> AbstractContextManager[None]:
        """Hold it around every other method but `written`."""
        if not os.path.isdir(self._folder):
            self._folder.mkdir(mode=0o700, exist_ok=True)
        return locked(self._folder / f"{name}.lock", flags=os.O_RDWR | os.O_CREAT, seconds=seconds)

    def written(self) -> int | None:
        with suppress(FileNotFoundError, ValueError), open(self._written, "rb", buffering=0) as file:
            return int(file.read(20))
        return None

    def set_written(self, seq: int) -> None:
        _overwrite(self._written, b"%020d" % seq)

    def basis(self) -> str:
        """The state holds for no journal that lacks the entry that this line names."""
        with suppress(FileNotFoundError), open(self._basis, "rb", buffering=0) as file:
            return file.read(_BASIS_BYTES).decode(errors="replace").strip()
        return ""

    def set_basis(self, line: str) -> None:
        _overwrite(self._basis, line.encode().ljust(_BASIS_BYTES))

    def clear(self) -> None:
        for file in (self.folder_cache, self._log, self._written, self._expected, self._loose, self._new):
            file.unlink(missing_ok=True)
        vars(self).pop("_seen", None)

    def expected(self) -> dict[str, int]:
        """The files that must not vanish before git has them, each with its entry, or 0 if it was taken in."""
        with suppress(FileNotFoundError):
            lines = (line.partition(" ") for line in self._expected.read_text("utf-8", "replace").split("\n"))
            return {file: int(seq) for seq, _, file in lines if seq.isdecimal() and file.endswith(".md")}
        return {}

    def expect(self, files: Mapping[str, int]) -> None:
        if files:
            with self._expected.open("ab") as log:
                log.write(_listed(files))

    def adopt(self, is_removed: Callable[[str], bool]) -> bool:
        """For the main worktree: take over what removed worktrees expected. False if there were none."""
        start = f"{self._folder.name}-"
        names = [each.removeprefix(start) for each in os.listdir(self._folder.parent) if each.startswith(start)]
        removed = [SyncState(self._folder.parent, name, self._cache_key) for name in names if is_removed(name)]
        for theirs in removed:
            self.expect({file: seq for file, seq in theirs.expected().items() if seq})
            shutil.rmtree(theirs._folder, ignore_errors=True)
        return bool(removed)

    def expect_only(self, files: Mapping[str, int]) -> None:
        disk.replace(self._expected, _listed(files))

    def add_loose(self, files: list[LooseFile]) -> None:
        if files:
            with self._new.open("a") as log:
                log.writelines(f"\n{each.seq} {each.digest} {each.file}" for each in files)

    def new_files(self) -> int:
        with suppress(FileNotFoundError):
            return self._new.read_bytes().count(b"\n")
        return 0

    def loose(self) -> list[LooseFile]:
        lines = [line for log in (self._loose, self._new) if log.exists() for line in log.read_text().split("\n")]
        fields = (line.split(" ") for line in lines)
        return [LooseFile(each[2], int(each[0]), each[1]) for each in fields if len(each) == 3 and each[0].isdecimal()]

    def set_loose(self, files: list[LooseFile]) -> None:
        self._new.unlink(missing_ok=True)
        self.add_loose(files)
        if files:
            self._new.replace(self._loose)
        else:
            self._loose.unlink(missing_ok=True)

    def replace_files(self, gone: set[str], pack: str, seq: int, content: FileContent) -> None:
        """Note that a pack has taken the place of these files."""
        self.expect_only({file: each for file, each in self.expected().items() if file not in gone} | {pack: seq})
        with suppress(FileNotFoundError):
            starts = {b"[" + json.dumps(file).encode() for file in gone}
            lines = self._log.read_bytes().splitlines(keepends=True)
            self._replace_log(b"".join(line for line in lines if line.partition(b", ")[0] not in starts))
        for file in gone:
            vars(self).get("_seen", {}).pop(file, None)
        self.saw({pack: content})

    def _replace_log(self, content: bytes) -> None:
        """Never in place: a reader without the lock may have it mapped, and would die if it got shorter."""
        disk.replace(self._log, content, safety="cache")

    @cached_property
    def _seen(self) -> dict[str, tuple[str, str]]:
        """The whole log. The last line for a file counts."""
        try:
            lines = self._log.read_bytes().splitlines()
            seen = {file: (stamp, digest) for file, stamp, digest in json.loads(b"[%s]" % b",".join(lines))}
        except (FileNotFoundError, ValueError, TypeError):  # a kill can tear a line
            if not self.read_only:
                self._log.unlink(missing_ok=True)
            return {}
        if len(lines) > 2 * len(seen) + 100 and not self.read_only:
            self._replace_log("".join(_line(file, *known) for file, known in seen.items()).encode())
        return seen

    def _last_seen(self, file: str) -> tuple[str, str] | None:
        """A process that asks about few files searches the log, which is quicker than parsing it."""
        self._lookups += 1
        if self._lookups <= _FEW_LOOKUPS:
            with suppress(FileNotFoundError, ValueError), self._log.open("rb") as log:
                with mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as lines:
                    if (start := lines.rfind(b"[%s, " % json.dumps(file).encode())) < 0:
                        return None
                    _, stamp, digest = json.loads(lines[start : lines.find(b"\n", start)])
                return stamp, digest
        return self._seen.get(file)

    def has_stamp(self, file: str, stamp: str) -> bool:
        return (seen := self._last_seen(file)) is not None and seen[0] == stamp

    def has_content(self, file: str, content: FileContent) -> bool:
        return (seen := self._last_seen(file)) is not None and seen[1] == digest_of(content.data)

    def saw(self, contents: dict[str, FileContent]) -> None:
        loaded = vars(self).get("_seen", {})  # a process that only writes never loads it
        news = {file: (content.stamp, digest_of(content.data)) for file, content in contents.items()}
        if lines := [_line(file, *seen) for file, seen in news.items() if loaded.get(file) != seen]:
            loaded.update(news)
            with self._log.open("a") as log:
                log.writelines(lines)


def _overwrite(file: Path, content: bytes) -> None:
    """Write it in place, so that it is never empty."""
    descriptor = fs.open(file, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, content)
    finally:
        os.close(descriptor)


def _listed(files: Mapping[str, int]) -> bytes:
    return "".join(f"\n{seq} {file}" for file, seq in files.items()).encode()


def _line(file: str, stamp: str, digest: str) -> str:
    return json.dumps([file, stamp, digest]) + "\n"
