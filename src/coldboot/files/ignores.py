"""Which paths are ignored. It follows .gitignore files, in a repository or not, and never counts a tracked file."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coldboot.base import git
from coldboot.base.system import ospath
from coldboot.files import worktree

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

FILE = ".gitignore"
_ALWAYS = b"__pycache__/\nnode_modules/\n"
_MARKS_OF_A_CACHE = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
_LONGEST_FILE = 1 << 20


class Ignores:
    """The rules of one project. `earlier` gives past contents of an ignore file, whose rules then count as well."""

    def __init__(self, project: str, earlier: Callable[[str], Iterable[bytes]] = lambda _: ()) -> None:
        self._project = project
        self._earlier = earlier
        self._specs = cache(self._read_specs)
        self._matches_folder = cache(lambda folder: self._matches(folder, "/"))

    def skips(self, folder: str) -> bool:
        """Whether nothing in a folder is covered: it is ignored, a cache, or another worktree of the project."""
        whole = ospath.join(self._project, folder)
        if os.path.isfile(f"{whole}/.git") and git.linked_worktree(Path(whole)):
            return True
        is_cache = any(os.path.lexists(f"{whole}/{name}") for name in _MARKS_OF_A_CACHE)
        return (is_cache or self._matches_folder(folder)) and folder not in self._tracked

    def has(self, file: str) -> bool:
        if worktree.ROOT_END in file:
            return False
        return self._matches(file, "") and file not in self._tracked

    def _matches(self, path: str, ending: str) -> bool:
        folder = worktree.split(path)[0]
        if folder and self._matches_folder(folder):
            return True
        while True:  # the innermost file that has a word on it decides
            inside = path.removeprefix(worktree.joined(folder, "")) + ending
            answers = {spec.check_file(inside).include for spec in self._specs(folder)} - {None}
            if answers:
                return True in answers
            if not folder:
                return any(spec.match_file(prefix + path + ending) for prefix, spec in self._outer)
            folder = worktree.split(folder)[0]

    def _read_specs(self, folder: str) -> "list[GitIgnoreSpec]":
        path, whole = worktree.joined(folder, FILE), ospath.join(self._project, folder)
        nested = _content(f"{whole}/.git/info/exclude") if folder else b""
        return [spec_of(each) for each in {nested + b"\n" + _content(f"{whole}/{FILE}"), *self._earlier(path)}]

    @cached_property
    def _checkout(self) -> git.Checkout | None:
        return git.checkout_of(Path(self._project))

    @cached_property
    def _outer(self) -> "list[tuple[str, GitIgnoreSpec]]":
        """The rules from outside the project, each with the path from its own folder to the project."""
        found, project = [("", spec_of(_ALWAYS))], Path(self._project)
        if checkout := self._checkout:
            own = git.run(project, "config", "--type=path", "core.excludesFile").out.rstrip("\n")
            usual = ospath.join(os.environ.get("XDG_CONFIG_HOME") or ospath.expanduser("~/.config"), "git/ignore")
            files = [(checkout.root, own or usual), (checkout.root, str(checkout.common_dir / "info/exclude"))]
            files += [(each, str(each / FILE)) for each in project.parents if each.is_relative_to(checkout.root)]
            for folder, file in files:
                prefix = "".join(f"{step}/" for step in project.relative_to(folder).parts)
                if not (spec := spec_of(_content(file))).match_file(prefix or "/"):  # or it would leave nothing
                    found.append((prefix, spec))
        return found

    @cached_property
    def _tracked(self) -> set[str]:
        """The tracked files, and the folders above them."""
        found = set[str]()
        for path in git.run(Path(self._project), "ls-files", "-z", timeout=5).out.split("\0"):
            while path and path not in found:
                found.add(path)
                path = path.rpartition("/")[0]
        return found


def spec_of(content: bytes) -> "GitIgnoreSpec":
    """As git does, it passes over a line that is no pattern."""
    from pathspec import GitIgnoreSpec  # which is slow to import

    patterns: list[Any] = []
    for line in content.decode("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError):
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)


def _content(file: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(file):
            with open(file, "rb") as opened:
                return opened.read(_LONGEST_FILE)
    return b""
