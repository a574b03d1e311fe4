"""The files that an action reaches, and the rules that protect files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from coldboot import clients
from coldboot.base.system import ospath
from coldboot.guards.rules import PEOPLE, SETTINGS, PathPattern, RuleMatch, Rules, judged_project
from coldboot.guards.shell import LONGEST_PATH, MAX_STEPS, Budget

Write = tuple[str, bool]  # a path or a pattern, and whether all that is under it goes too

CHANGES_STATE = "This would change .coldboot/state, which holds the only copy of the journal."
_HANDS_OFF = "Leave it out of what you change, and use coldboot's own commands there."
_ASK = "Tell the user what you need and why."
_PROPOSE = (
    "To add a guard, use `coldboot guard add`. For any other change, write your version to another file, run "
    "`coldboot propose {} --from THAT_FILE --reason WHY`, and tell the user."
)
_LEDGER_MARKS = (".git/coldboot", ".coldboot/ledger", ".coldboot/.gitignore")
_OWN_SETTINGS = (".git/hooks/pre-commit", ".git/hooks/pre-commit.legacy")
MAX_LOOKS = 10_000  # files listed for one action, to expand its globs and to see into the folders that it removes
_ANY_FILE = "${_}"
_MOST_ALTERNATIVES = 64
_MOST_QUESTIONS = 50  # to git, for one action
_ignores_case = cache(ospath.ignores_case)


def state_hits(rules: Rules, reach: "WrittenFiles") -> Iterator[RuleMatch]:
    """For writes to the store, or to what shows that it exists."""
    if reach.is_empty():
        return
    if any(map(reach.touches, (rules.state, f"{rules.project}/.coldboot/state"))):
        yield RuleMatch(PEOPLE, CHANGES_STATE, _HANDS_OFF)
    for name in _LEDGER_MARKS:
        if reach.touches(f"{rules.project}/{name}"):
            what = f"This would change {name}, which keeps the ledger from being lost unnoticed."
            yield RuleMatch(PEOPLE, what, _HANDS_OFF)


def settings_hits(rules: Rules, reach: "WrittenFiles") -> Iterator[RuleMatch]:
    """For writes to the files that are for people, to git's hook, or to any client's settings."""
    if reach.is_empty():
        return
    for name in rules.for_people:
        if reach.touches(f"{rules.project}/{name}"):
            yield RuleMatch(SETTINGS, f"Only a person can change {name}.", _PROPOSE.format(name))
            return
    of_clients = [name for client in clients.every() for name in (*client.settings_files, *client.trust_files)]
    at_home = [f"~/{name}" for name in of_clients if "/" in name]  # each client's folder has a twin there
    for name in (*_OWN_SETTINGS, *of_clients, *at_home):
        if reach.touches(ospath.join(rules.project, ospath.expanduser(name))):
            yield RuleMatch(SETTINGS, f"{name} decides which guards apply.", _ASK)
            return


def path_hits(rules: Rules, reach: "WrittenFiles", *, is_commit: bool) -> Iterator[RuleMatch]:
    """For the project's own rules."""
    own = (rule for rule in rules.rules if rule.paths and not rule.content)
    applying = [rule for rule in own if not is_commit or (rule.commit and not rule.doc)]
    if not applying:
        return
    for names, doubt in ((reach.everything(), ""), (reach.possible(), ", and this may change it")):
        joined = _folded("\n".join(names))  # one search in this rules most patterns out
        for rule in applying:
            if not any(_folded(needle) in joined for needle, _, _ in rule.paths):
                continue
            if name := next((name for name in names if is_covered(rule.paths, name)), None):
                verb = "is governed by a doc" if rule.doc else "is protected"
                yield RuleMatch(rule.name, f"{name.removesuffix(_ANY_FILE)} {verb}{doubt}.", rule.say, rule.doc)


def is_covered(patterns: Sequence[PathPattern], path: str) -> bool:
    """As in a .gitignore, the last pattern that matches decides."""
    flags = re.DOTALL | re.IGNORECASE if _ignores_case(judged_project.get()) else re.DOTALL
    for needle, regex, is_included in reversed(patterns):
        if _folded(needle) in _folded(path) and re.search(regex, path, flags):
            return is_included
    return False


def is_within(path: str, folder: str) -> bool:
    return ospath.is_within(_folded(path), _folded(folder))


def _folded(path: str) -> str:
    return path.lower() if _ignores_case(judged_project.get()) else path


def spellings(path: str, resolve: Callable[[str], str] = ospath.realpath) -> list[str]:
    """A path as it is written, with the links among its folders followed, and with every link followed."""
    try:
        folder, name = os.path.split(path)
        real = ospath.normpath(ospath.join(resolve(folder), name))
        plain = [] if ".." in path.split("/") else [ospath.normpath(path)]  # `link/..` is not where it seems
        return list(dict.fromkeys([*plain, real, ospath.realpath(real) if os.path.islink(real) else real]))
    except (OSError, ValueError, RecursionError):  # no file can have such a name
        return []


class WrittenFiles:
    """The files that one action writes. Those that it names are in `paths`, and relative to the project in `named`.

    `add` and `may_reach` tell it of those that the action does not name, but reaches through a folder.

    Raises:
        TooComplex: there are tens of thousands.
    """

    def __init__(self, project: str, writes: Iterable[Write], *, expand: bool) -> None:
        self.project = project
        self._looks = 0
        self._resolve = cache(ospath.realpath)  # the protected files share a few folders
        self._budget = Budget()
        self._added: list[str] = []
        self._possible: list[str] = []
        found: dict[Write, None] = {}
        for written, is_whole in writes:
            for path in self.expanded(written) if expand else [written[:LONGEST_PATH]]:
                self._budget.spend(1 + path.count("/") // 2)  # each folder may be a link
                found |= dict.fromkeys((spelling, is_whole) for spelling in spellings(path))
        self._targets = list(found)
        self.paths = [path for path, _ in found]
        self.named = list(dict.fromkeys(filter(None, map(self._relative, self.paths))))

    def _relative(self, path: str) -> str:
        return path[len(self.project) :].lstrip("/") if is_within(path, self.project) else ""

    def add(self, folder: str, names: Sequence[str]) -> None:
        """These files of a folder are written."""
        self._budget.spend(1 + len(names) // 10)
        self._added += (
            ospath.normpath(f"{place}/{name}") for place in spellings(folder.rstrip("/") or "/") for name in names
        )

    def may_reach(self, paths: Iterable[str]) -> None:
        """Any of these, or of the files under them, may be written."""
        for path in islice(paths, MAX_LOOKS):
            self._budget.spend()
            self._possible += spellings(path.rstrip("/") or "/")

    def is_empty(self) -> bool:
        return not (self._targets or self._added)

    def writes_to(self, path: str) -> bool:
        return any((spelling, is_whole) in self._targets for spelling in spellings(path) for is_whole in (False, True))

    def touches(self, protected: str) -> bool:
        """Whether it surely writes to this file, or in this folder, or takes it away with the folder that it is in."""
        added = _folded("/\n".join(["", *self._added, ""]))
        return any(
            _folded(f"\n{path}/") in added
            or any(
                is_within(target, path) or (is_whole and is_within(path, target) and os.path.lexists(path))
                for target, is_whole in self._targets
            )
            for path in spellings(protected, self._resolve)
        )

    def everything(self) -> list[str]:
        """In the project, `named` and what was added, and what is in those of them that are folders."""
        names = [*self.named, *filter(None, map(self._relative, self._added))]
        for path, is_whole in self._targets:
            if (name := self._relative(path)) and (is_whole or os.path.isdir(path)) and not os.path.isfile(path):
                names.append(f"{name}/{_ANY_FILE}")
        return names + self._inside(path for path, is_whole in self._targets if is_whole)

    def possible(self) -> list[str]:
        return [*filter(None, map(self._relative, self._possible)), *self._inside(self._possible)]

    def _inside(self, paths: Iterable[str]) -> list[str]:
        names = []
        for path in paths:
            folder = self.project if is_within(self.project, path) else path
            if is_within(folder, self.project) and os.path.isdir(folder) and not os.path.islink(folder):
                names += [self._relative(f"{folder}/{name}") for name in self.names_under(folder, with_folders=True)]
        return names

    def names_under(self, top: str, *, with_folders: bool = False) -> list[str]:
        """Relative to it, the shallowest first. Where there are too many to list, git adds those that it tracks."""
        names, folders = [], [top.rstrip("/") or "/"]
        for folder in folders:  # it grows
            for entry in self._listed(folder):
                is_folder = entry.is_dir(follow_symlinks=False)
                if with_folders or not is_folder:
                    names.append(ospath.slashed(entry.path)[len(folders[0]) :].lstrip("/"))
                if is_folder and entry.name != ".git":
                    folders.append(entry.path)
        if self._looks > MAX_LOOKS and is_within(top, self.project):
            names += filter(None, self.ask_git(top, "ls-files", "-z").split("\0"))
        return names

    def ask_git(self, folder: str, *words: str) -> str:
        from pathlib import Path

        from coldboot.base import git

        self._budget.spend(MAX_STEPS // _MOST_QUESTIONS)
        return git.run(Path(folder), *words, timeout=5).out

    def _listed(self, folder: str) -> Iterator["os.DirEntry[str]"]:
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    self._looks += 1
                    if self._looks > MAX_LOOKS:
                        return
                    yield entry
        except (OSError, ValueError):
            return

    def expanded(self, pattern: str) -> Iterator[str]:
        """A glob that matches nothing stands for itself, as in bash."""
        for path in _alternatives(pattern):
            is_glob = any(sign in path for sign in "*?[") and self._looks < MAX_LOOKS
            yield from (self._globbed(path) if is_glob else []) or [path]

    def _globbed(self, pattern: str) -> list[str]:
        from fnmatch import fnmatchcase

        drive, steps = os.path.splitdrive(pattern)
        paths = [f"{drive}/"]
        for step in filter(None, steps.split("/")):
            self._budget.spend(len(step) + len(paths) // 10)
            if any(sign in step for sign in "*?["):
                entries = (entry for path in paths for entry in self._listed(path))
                shown = (entry for entry in entries if step.startswith(".") or not entry.name.startswith("."))
                paths = [
                    ospath.slashed(entry.path) for entry in shown if fnmatchcase(_folded(entry.name), _folded(step))
                ]
            else:
                paths = [ospath.join(path, step) for path in paths]
        return list(filter(os.path.lexists, paths))


def _alternatives(pattern: str) -> list[str]:
    """`a.{md,txt}` as `a.md` and `a.txt`."""
    done: list[str] = []
    waiting = [pattern]
    while waiting:
        path = waiting.pop()
        braces = re.search(r"(?<!\$)\{([^{},]*+,[^{}]*+)\}", path) if "," in path else None
        if braces and len(done) + len(waiting) < _MOST_ALTERNATIVES:
            waiting += [path[: braces.start()] + each + path[braces.end() :] for each in braces[1].split(",")]
        else:
            done.append(path)
    return done
