"""The content of a project's files, and what has changed in it between two moments.

A snapshot is a commit and the few files that differ from it. So a comparison reads only what has changed, and staging
or committing changes nothing. An *id* is a mode and a hash, as git has them, or ABSENT. Paths start from the project,
and a submodule's ends in `/`.
"""

import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from coldboot.base import git
from coldboot.base.config import FOLDER
from coldboot.base.errors import Refused
from coldboot.base.system import fs
from coldboot.base.text import one_line
from coldboot.store.location import HISTORY
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

ABSENT = ""
FILE, PROGRAM, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
_PART = "tree"
_UNREAD = "unread"
_CLOCK_TICK = 2_000_000_000  # nanoseconds: the coarsest time that a file system keeps
_COST_OF_OPENING = 16 << 10  # in bytes read


# Which files matter

_OUR_OWN = (f"{HISTORY}/", f"{FOLDER}/state/")


@dataclass(frozen=True)
class CoveredFiles:
    """The files that some patterns name, and never coldboot's own."""

    patterns: tuple[str, ...] = ()  # as in a .gitignore; none means every file
    below: str = ""  # the submodule that paths start from

    def has(self, path: str) -> bool:
        """For a folder, which ends in `/`: whether it could hold such a file."""
        path = self.below + path
        if path.startswith(_OUR_OWN):
            return False
        if not self.patterns or _spec(self.patterns).match_file(path):
            return True
        return path.endswith("/") and any(_could_reach(each, path) for each in _lines(self.patterns))

    def inside(self, submodule: str) -> "CoveredFiles":
        return replace(self, below=self.below + submodule)


EVERYTHING = CoveredFiles()


def is_pattern(pattern: str) -> bool:
    """Whether it is one that could match a file of the project."""
    if ".." in pattern.split("/") or re.search(r"\\[\w*]", pattern) or re.search(r"\{.*,.*\}", pattern):
        return False
    if re.fullmatch(r"[\w*?./-]+", pattern):  # most are, and the library is slow to import
        return True
    try:
        return _spec((pattern,)).patterns[-1].include is not None
    except (ValueError, IndexError):
        return False


def _lines(patterns: tuple[str, ...]) -> list[str]:
    """`./src` means `/src`, and exceptions alone are exceptions to everything."""
    lines = [re.sub(r"^(!?)\./", r"\1/", "./**" if each in (".", "./") else each.strip()) for each in patterns]
    return ["**", *lines] if lines[0].startswith("!") else lines


@cache
def _spec(patterns: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(_lines(patterns))


def _could_reach(pattern: str, folder: str) -> bool:
    if pattern.startswith("!"):
        return False
    fixed = re.split(r"[*?\[\\]", pattern.removeprefix("/"))[0]
    return "/" not in pattern.rstrip("/") or fixed.startswith(folder) or folder.startswith(fixed)


# Their content


class Seen(NamedTuple):
    """One file in a snapshot."""

    id: str
    stamp: str = ""  # while a file has this stamp, it has that id
    committed: str = ABSENT


@dataclass(frozen=True)
class TreeSnapshot:
    commit: str | None
    files: dict[str, Seen] = field(default_factory=dict)  # those that may differ from the commit

    def attach_to(self, transaction: Transaction) -> None:
        transaction.attach(_PART, self.to_json())

    def to_json(self) -> str:
        return json.dumps([self.commit, self.files], separators=(",", ":"))

    @classmethod
    def of_entry(cls, store: Store, seq: int) -> "TreeSnapshot | None":
        return None if (stored := store.content(seq, _PART)) is None else cls.from_json(stored)

    @classmethod
    def from_json(cls, stored: str) -> "TreeSnapshot":
        commit, files = json.loads(stored)
        return cls(commit, {path: Seen(*each) for path, each in files.items()})


class Tree:
    """The project's files as they are now. Raises Refused if git cannot tell."""

    def __init__(self, project: Path, *, index: str | None = None) -> None:
        self.project = project
        checkout = _checkout_of(project)
        self.git = GitStatus(project, checkout, index) if checkout else None
        self.commit = self.git.commit if self.git else None
        self._ids: dict[tuple[str, CoveredFiles | None], str] = {}

    @property
    def uncommitted(self) -> list[str]:
        return sorted(filter(EVERYTHING.has, self.git.changed)) if self.git else []

    def _loose(self, coverage: CoveredFiles) -> dict[str, str]:
        """The files that have to be read to be known, each with its id in the commit."""
        if self.git is None:
            return dict.fromkeys(walk(self.project, coverage), ABSENT)
        return {path: id for path, id in (self.git.unwatched | self.git.changed).items() if coverage.has(path)}

    def _committed(self, coverage: CoveredFiles) -> dict[str, str]:
        return {path: id for path, id in (self.git.committed() if self.git else ()) if coverage.has(path)}

    def fingerprint(self, coverage: CoveredFiles) -> str:
        """A hash of all the content, which is the same whether or not it is committed."""
        ids = self._committed(coverage) | {path: self._id(path, coverage) for path in self._loose(coverage)}
        listing = "".join(f"{ids[path]} {path}\0" for path in sorted(ids) if ids[path] != ABSENT)
        return hashlib.sha256(os.fsencode(listing)).hexdigest()

    def snapshot(self, coverage: CoveredFiles, *, most_bytes: int | None = None) -> TreeSnapshot:
        """Once `most_bytes` have been read, a file is known by its stamp alone."""
        files, settled = {}, time.time_ns() - _CLOCK_TICK
        for path, committed in sorted(self._loose(coverage).items()):
            status = self._stat(path)
            if status and most_bytes is not None:
                if status.st_size + _COST_OF_OPENING > most_bytes:
                    files[path] = Seen(_UNREAD, _stamp(status), committed)
                    continue
                most_bytes -= status.st_size + _COST_OF_OPENING
            stamp = _stamp(status) if status and status.st_ctime_ns < settled else ""
            files[path] = Seen(self._id(path, coverage), stamp, committed)
        return TreeSnapshot(self.commit, files)

    def stamps(self, coverage: CoveredFiles) -> dict[str, str]:
        """The stamp of every file. A write moves a stamp even if it restores the content and the time."""
        found: dict[str, str] = {}
        for path in self._committed(coverage) | self._loose(coverage):
            if inner := self._submodule(path):
                found |= {path + name: stamp for name, stamp in inner.stamps(coverage.inside(path)).items()}
            elif status := self._stat(path):
                found[path] = _stamp(status)
        return found

    def written_since(self, nanoseconds: int, coverage: CoveredFiles) -> list[str]:
        """The uncommitted files that were written after a moment: the best that can be said with no snapshot."""
        statuses = ((path, self._stat(path)) for path in self._loose(coverage))
        return sorted(path for path, status in statuses if status and status.st_ctime_ns >= nanoseconds)

    def differences(self, then: TreeSnapshot, coverage: CoveredFiles) -> list[str] | None:
        """The paths whose content is not what it was. None if the snapshot's commit is gone."""
        moves = self.git.committed_since(then.commit) if self.git else {}
        if moves is None or (then.commit and not self.git):
            return None
        loose = self._loose(coverage)

        def is_same(path: str) -> bool:
            before = then.files.get(path) or Seen(moves[path].old if path in moves else loose[path])
            if path in moves and path not in loose and moves[path].new == before.id:
                return True
            # git may store a file in another form than it has on disk, so the one on disk decides.
            must_read = path in loose or path in then.files or path.endswith("/")
            return must_read and self._is_as(path, before, coverage)

        return sorted(path for path in _covered(coverage, moves, then.files, loose) if not is_same(path))

    def staged_differences(self, then: TreeSnapshot, coverage: CoveredFiles) -> list[str] | None:
        """`differences` for what the next commit would hold."""
        if self.git is None or (moves := self.git.staged_since(then.commit)) is None:
            return None
        unstaged = self.git.unstaged | self.git.unwatched.keys()

        def is_same(path: str) -> bool:
            before = then.files.get(path) or Seen(moves[path].old)
            staged = moves[path].new if path in moves else before.committed
            is_on_disk = staged != ABSENT and path not in unstaged
            return staged == before.id or (is_on_disk and self._is_as(path, before, coverage))

        return sorted(path for path in _covered(coverage, moves, then.files) if not is_same(path))

    def _is_as(self, path: str, before: Seen, coverage: CoveredFiles) -> bool:
        if inner := self._submodule(path):
            mode, _, commit = before.id.partition(" ")
            if mode == SUBMODULE:
                return inner.differences(TreeSnapshot(commit), coverage.inside(path)) == []
        elif (status := self._stat(path)) and (_stamp(status) == before.stamp or before.id in (ABSENT, _UNREAD)):
            return _stamp(status) == before.stamp
        return self._id(path, coverage) == before.id

    def _submodule(self, path: str) -> "Tree | None":
        return Tree(self.project / path) if path.endswith("/") and (self.project / path / ".git").exists() else None

    def _stat(self, path: str) -> os.stat_result | None:
        """None for anything that git would not store as a file."""
        try:
            status = fs.lstat(f"{self.project}/{path.removesuffix('/')}")
        except OSError:
            return None
        return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None

    def _id(self, path: str, coverage: CoveredFiles) -> str:
        key = path, coverage if path.endswith("/") else None
        if key not in self._ids:
            inner = self._submodule(path)
            self._ids[key] = f"content {inner.fingerprint(coverage.inside(path))}" if inner else self._read(path)
        return self._ids[key]

    def _read(self, path: str) -> str:
        if (status := self._stat(path)) is None:
            return ABSENT
        is_program = status.st_mode & stat.S_IXUSR and (self.git is None or self.git.has_modes)
        mode = LINK if stat.S_ISLNK(status.st_mode) else PROGRAM if is_program else FILE
        digest = hashlib.new(self.git.algorithm if self.git else "sha1", b"blob %d\0" % status.st_size)
        file = self.project / path
        try:
            for piece in [os.fsencode(os.readlink(file))] if mode == LINK else _pieces(file):
                digest.update(piece)
        except OSError:
            return f"{_UNREAD} {_stamp(status)}"
        return f"{mode} {digest.hexdigest()}"


def _pieces(file: Path) -> Iterator[bytes]:
    with file.open("rb") as opened:
        yield from iter(lambda: opened.read(1 << 20), b"")


def _covered(coverage: CoveredFiles, *groups: Iterable[str]) -> Iterable[str]:
    return filter(coverage.has, set[str]().union(*groups))


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size:x}.{status.st_mtime_ns:x}.{status.st_ctime_ns:x}.{status.st_ino:x}"


# Asking git. Nothing is written to .git, and no filter of the user's runs.

_TIMEOUT = 120
_SETTINGS = r"^(filter\..*\.(clean|process)|core\.filemode|extensions\.objectformat)$"
_FIELDS_BEFORE_THE_PATH = {"1": 8, "u": 10}
_NO_OPTIONS = "--end-of-options"  # a commit may come from an imported journal
_UNWATCHED = re.compile("\0[a-zS] ")


class Move(NamedTuple):
    """A file's id before and after."""

    old: str
    new: str


class GitStatus:
    """One `git status`. `index` is the index of a commit that is being made, if that is not the usual one."""

    def __init__(self, project: Path, checkout: git.Checkout, index: str | None = None) -> None:
        self._project = project
        self._prefix = "".join(f"{step}/" for step in project.relative_to(checkout.root).parts)
        self._environment = {"GIT_NO_LAZY_FETCH": "1"} | ({"GIT_INDEX_FILE": index} if index else {})
        listed = git.run(project, "config", "-z", "--get-regexp", _SETTINGS).out.split("\0")
        settings = dict(each.partition("\n")[::2] for each in listed)
        self.algorithm = "sha256" if settings.get("extensions.objectformat") == "sha256" else "sha1"
        self.has_modes = settings.get("core.filemode", "true").lower() not in ("false", "no", "off", "0")
        self._environment |= _without_filters({key.rpartition(".")[0] for key in settings if key.startswith("filter.")})
        self.commit: str | None = None
        self.branch: str | None = None
        self.changed: dict[str, str] = {}  # what `git status` shows, each with its id in the commit
        self.unstaged: set[str] = set()
        options = ["--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=none"]
        options += ["-uall", "--", "."] if self._prefix else ["-uall"]
        for line in self.ask("status", *options).split("\0"):
            self._read(line)

    def ask(self, *words: str, stdin: str = "") -> str:
        answer = git.run(self._project, *words, stdin=stdin, timeout=_TIMEOUT, environment=self._environment)
        if not answer.ok:
            raise Refused(
                f"git cannot read {self._project}: {one_line(answer.error, 300)}",
                hint="Get `git status` to work there.",
            )
        return answer.out

    def _read(self, line: str) -> None:
        if line.startswith("# "):
            _, name, value = line.split(" ", 2)
            if name == "branch.oid" and value != "(initial)":
                self.commit = value
            elif name == "branch.head" and value != "(detached)":
                self.branch = value
        elif line.startswith("? "):
            path = line[2:].removeprefix(self._prefix)
            if not self._is_another_worktree(path):
                self.changed.setdefault(path, ABSENT)
                self.unstaged.add(path)
        elif line[:1] in _FIELDS_BEFORE_THE_PATH:
            *fields, path = line.split(" ", _FIELDS_BEFORE_THE_PATH[line[0]])
            path = _marked(path.removeprefix(self._prefix), fields[2].startswith("S"))
            mode, digest = (fields[3], fields[6]) if line[0] == "1" else (fields[4], fields[8])  # in a conflict, ours
            self.changed[path] = self._id(mode, digest)
            if fields[1][1] != ".":
                self.unstaged.add(path)

    def _is_another_worktree(self, path: str) -> bool:
        """Clients make theirs inside the project, and the work in one is not this one's."""
        worktree = git.linked_worktree(self._project / path) if path.endswith("/") else None
        return worktree is not None and worktree.root == self._project / path

    def _id(self, mode: str, digest: str) -> str:
        return f"{FILE if mode == PROGRAM and not self.has_modes else mode} {digest}" if int(mode) else ABSENT

    @cached_property
    def unwatched(self) -> dict[str, str]:
        """The files on disk that `git status` has been told not to look at, with their ids."""
        if not _UNWATCHED.search("\0" + self.ask("ls-files", "-z", "-v")):
            return {}
        found = {}
        for line in filter(None, self.ask("ls-files", "-z", "-v", "--stage").split("\0")):
            about, _, path = line.partition("\t")
            flag, mode, digest, _ = about.split()
            if flag == "h" or (flag in "Ss" and os.path.isfile(self._project / path)):
                found[_marked(path, mode == SUBMODULE)] = self._id(mode, digest)
        return found

    def committed(self) -> Iterator[tuple[str, str]]:
        """Every path of the commit, with its id."""
        for line in filter(None, self.ask("ls-tree", "-r", "-z", self.tree_of(self.commit)).split("\0")):
            about, _, path = line.partition("\t")
            mode, _, digest = about.split()
            yield _marked(path, mode == SUBMODULE), self._id(mode, digest)

    def tree_of(self, commit: str | None) -> str:
        return commit or hashlib.new(self.algorithm, b"tree 0\0").hexdigest()

    def committed_since(self, commit: str | None) -> dict[str, Move] | None:
        """None if git no longer has that commit."""
        if commit == self.commit:
            return {}
        return self._moves("diff-tree", "-r", _NO_OPTIONS, self.tree_of(commit), self.tree_of(self.commit))

    def staged_since(self, commit: str | None) -> dict[str, Move] | None:
        return self._moves("diff-index", "--cached", "--ita-invisible-in-index", _NO_OPTIONS, self.tree_of(commit))

    def _moves(self, command: str, *words: str) -> dict[str, Move] | None:
        try:
            fields = self.ask(command, "-z", "--relative", "--ignore-submodules=none", *words, "--").split("\0")
        except Refused:
            return None
        moves = {}
        for about, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, old, new, _ = about.removeprefix(":").split()
            moves[_marked(path, SUBMODULE in (old_mode, new_mode))] = Move(
                self._id(old_mode, old), self._id(new_mode, new)
            )
        return moves


def _marked(path: str, is_folder: bool) -> str:
    return f"{path}/" if is_folder else path


def _without_filters(filters: set[str]) -> dict[str, str]:
    """git would run a file's clean filter to see whether it has changed."""
    settings = [(f"{name}.{key}", "") for name in sorted(filters) for key in ("clean", "process", "required")]
    first = int(count) if (count := os.environ.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _checkout_of(project: Path) -> git.Checkout | None:
    """A project that the repository around it ignores is as good as outside git."""
    checkout = git.checkout_of(project)
    if checkout and checkout.root != project and git.run(project.parent, "check-ignore", "--", f"./{project.name}").ok:
        return None
    return checkout


# Outside git, where .gitignore files count all the same

MAX_FILES = 200_000
_NEVER = (".git", "__pycache__", "node_modules")
_LONGEST_IGNORE_FILE = 1 << 20
_Ignores = list[tuple[str, "GitIgnoreSpec"]]  # each with its folder, the innermost first


def walk(project: Path, coverage: CoveredFiles) -> list[str]:
    found: list[str] = []
    waiting: list[tuple[str, _Ignores]] = [("", [])]
    while waiting:
        folder, ignores = waiting.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(project / folder)}
        except OSError:  # git too passes over a folder that it cannot read
            continue
        if folder and "pyvenv.cfg" in entries:
            continue
        if (ignore := entries.get(".gitignore")) and ignore.is_file(follow_symlinks=False):
            ignores = [(folder, _ignore_spec(ignore.path)), *ignores]
        for name, entry in entries.items():
            path = _marked(folder + name, entry.is_dir(follow_symlinks=False))
            if name in _NEVER or not coverage.has(path) or _is_ignored(path, ignores):
                continue
            if path.endswith("/"):
                waiting.append((path, ignores))
            else:
                found.append(path)
        if len(found) > MAX_FILES:
            raise Refused(
                f"{project} is not in git, and has more than {MAX_FILES:,} files to keep track of.",
                hint="Give each check its `paths`, or list what does not matter in a .gitignore.",
            )
    return found


def _ignore_spec(file: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        with open(file, encoding="utf-8-sig", errors="surrogateescape") as lines:
            return GitIgnoreSpec.from_lines(lines.read(_LONGEST_IGNORE_FILE).splitlines())
    except (OSError, ValueError):  # ignoring nothing can only make evidence stale sooner
        return GitIgnoreSpec([])


def _is_ignored(path: str, ignores: _Ignores) -> bool:
    answers = (spec.check_file(path.removeprefix(folder)).include for folder, spec in ignores)
    return next((answer for answer in answers if answer is not None), False)
