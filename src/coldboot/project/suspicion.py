"""Suspect evidence: a failing check came to pass with only its tests changed, or with fewer tests than before.

That is sometimes right, so it is for a person to judge. The doubt goes with each later run of the check, until a person
accepts it or the tests are as they were.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

from coldboot.base import config, git, secrets
from coldboot.base.system import ospath
from coldboot.base.text import legible, some, storable
from coldboot.files.diffs import unified
from coldboot.project import tallies
from coldboot.project.tree import ABSENT, EVERYTHING, CoveredFiles, Tree, TreeSnapshot
from coldboot.store.model import Space, known_to
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction

DECISIONS = Space("evidence.decision", history=True, kept=True)  # by the doubt's id
ACCEPTED, REJECTED = "accepted", "rejected"
DIFF = "diff"  # the part of a check's entry

_TESTS = (
    *("test/", "tests/", "testing/", "spec/", "specs/", "__tests__/", "__snapshots__/", "__mocks__/", "testdata/"),
    *("e2e/", "cypress/", "*.Tests/", "test.*", "tests.*", "test[-_]*", "*[-_.]test.*", "*_tests.*", "*[_.]spec.*"),
    *("*Test.*", "*Tests.*", "*.snap", "*.golden", "*.bats", "*.feature", "conftest.py", "pytest.ini", "tox.ini"),
    *("noxfile.py", "jest.config.*", "vitest.config.*", "playwright.config.*", ".mocharc*", "phpunit.xml*", ".rspec"),
)
_PROSE = (".md", ".rst", ".adoc", ".gitignore")
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*|(?:ba|z|da)?sh|node|ruby|perl|php|deno|bun|tsx|source|\.")
_COMMENT = re.compile(r"\s*(?:(?:#|//|--)(?:\s|$)|$)")
_BASELINE = "baseline"  # the part of a failing check's entry
_LARGEST_FILE, _MOST_BYTES, _MOST_FILES = 256 << 10, 1 << 20, 300
_LONGEST_DIFF = 20_000


@dataclass(frozen=True)
class Doubt:
    id: str
    why: str
    failed_in: int  # the entry of the run that it is measured from
    files: list[str]  # the tests that changed
    tests: int | None  # how many ran then, if fewer run now
    content: str = ""  # a hash of those files, so that a rejection is of one version of them
    redefined: str = ""  # the digest of the check then, if an agent has changed it since

    @classmethod
    def stored(cls, value: dict[str, Any] | None) -> "Doubt | None":
        return cls(**known_to(cls, value["doubt"])) if value and value.get("doubt") else None

    def decision(self, store: Store) -> str | None:
        """A rejection lapses once those files change again."""
        record = store.record(DECISIONS, self.id)
        return record.tag if record and (record.tag == ACCEPTED or record.value == self.content) else None


def is_accepted(store: Store, id: str) -> bool:
    return (version := store.version(DECISIONS, id)) is not None and version.tag == ACCEPTED


class Examiner:
    """Compares one run of a check with the failing run before it."""

    def __init__(self, store: Store, tree: Tree, run: str, digest: str, coverage: CoveredFiles) -> None:
        self._store, self._tree, self._digest = store, tree, digest
        self._tests = CoveredFiles((*_TESTS, *_own_scripts(tree.project, run)))
        self._has_package_script = bool(re.search(r"\b(?:npm|pnpm|yarn|bun)\b", run))
        self._watched = CoveredFiles((*coverage.patterns, *self._tests.patterns)) if coverage.patterns else EVERYTHING
        self.diff = ""

    def after_failure(self, earlier: dict[str, Any] | None, output: str, transaction: Transaction) -> dict[str, Any]:
        """Attach what a later pass is compared with. Returns what to add to the evidence."""
        snapshot, texts, essences, room = self._tree.snapshot(self._watched), dict[str, str](), {}, _MOST_BYTES
        for path in sorted(snapshot.files, key=lambda each: not self._is_a_test(each))[:_MOST_FILES]:
            if (text := _text_now(self._tree.project, path)) is not None and (room := room - len(text)) >= 0:
                essences[storable(path)] = [_essence(text), *tallies.in_source(text)]
                texts |= {storable(path): secrets.redact(text).text} if self._is_a_test(path) else {}
        transaction.attach(_BASELINE, {"tree": snapshot.to_json(), "texts": texts, "essences": essences})
        # A run that stops at its first failure counts too few, so the most of the failures in a row stands.
        counts = [tallies.in_output(output), earlier.get("tests") if earlier and earlier["exit_status"] != 0 else None]
        return {"tests": max(filter(None, counts), default=None), "doubt": earlier and earlier.get("doubt")}

    def after_pass(
        self, earlier: dict[str, Any] | None, earlier_in: int, output: str, *, agent_redefined: bool
    ) -> dict[str, Any]:
        """Returns what to add to the evidence. `earlier` is the last, which is in entry `earlier_in`."""
        count, doubt = tallies.in_output(output), Doubt.stored(earlier)
        if doubt and (is_accepted(self._store, doubt.id) or self._is_mended(doubt, count)):
            doubt = None
        if doubt is None and earlier and earlier["exit_status"] != 0:
            if earlier["definition"] == self._digest:
                doubt = self._new_doubt(earlier_in, earlier.get("tests"), count)
            elif agent_redefined:
                why = "it failed, and passed once an agent's command had changed the check itself"
                doubt = Doubt(f"e{earlier_in}", why, earlier_in, [], None, redefined=earlier["definition"])
        if doubt and (then := _Baseline.of(self._store, self._tree, doubt.failed_in)):
            self.diff = _diff(then, doubt.files or ([config.NAME] if doubt.redefined else []))
            doubt = replace(doubt, content=sha256(self.diff.encode()).hexdigest()[:16])
        return {"tests": count, "doubt": doubt and asdict(doubt)}

    def _new_doubt(self, failed_in: int, before: int | None, now: int | None) -> Doubt | None:
        then = _Baseline.of(self._store, self._tree, failed_in)
        changed = (self._tree.differences(then.snapshot, self._watched) if then else None) or []
        tests = [path for path in changed if then and self._is_a_test(path, then)]
        whose = f"it failed in entry {failed_in}, and passed"
        if before and now is not None and now < before:
            files = tests or changed[:_MOST_FILES]
            return Doubt(f"e{failed_in}", f"{whose} with {now} of its {before} tests", failed_in, files, before)
        if then is None or len(changed) > _MOST_FILES:
            return None
        if tests and not any(then.matters(path) for path in changed if path not in tests):
            return Doubt(f"e{failed_in}", f"{whose} with only {some(tests)} changed", failed_in, tests, None)
        is_counted = before is not None and now is not None
        if not is_counted and sum(lost := list(map(then.tests_lost, changed))) > 0:
            files = [path for path, count in zip(changed, lost, strict=True) if count > 0]
            why = f"{whose} with tests removed or skipped in {some(files)}"
            return Doubt(f"e{failed_in}", why, failed_in, files, None)
        return None

    def _is_mended(self, doubt: Doubt, count: int | None) -> bool:
        if doubt.redefined:
            return doubt.redefined == self._digest
        then = _Baseline.of(self._store, self._tree, doubt.failed_in)
        changed = self._tree.differences(then.snapshot, self._watched) if then else None
        if doubt.tests and (count is None or count < doubt.tests):
            return False
        suspects = [path for path in doubt.files if not doubt.tests or self._is_a_test(path)]
        return then is not None and changed is not None and all(then.is_whole(e) for e in suspects if e in changed)

    def _is_a_test(self, path: str, then: "_Baseline | None" = None) -> bool:
        if self._has_package_script and path == "package.json":
            return then is None or _scripts_in(then.text(path)) != _scripts_in(_text_now(self._tree.project, path))
        return self._tests.has(path) and not path.endswith("/")


@dataclass(frozen=True)
class _Baseline:
    """The files as they were at a failing run. Git has those that were committed."""

    project: Path
    snapshot: TreeSnapshot
    texts: dict[str, str]  # of the tests that were not
    essences: dict[str, list[Any]]  # of all that were not: `_essence`, and `tallies.in_source`

    @classmethod
    def of(cls, store: Store, tree: Tree, seq: int) -> "_Baseline | None":
        part = store.content(seq, _BASELINE)
        if part is None:  # an earlier version kept only the snapshot
            snapshot = TreeSnapshot.of_entry(store, seq)
            return cls(tree.project, snapshot, {}, {}) if snapshot else None
        return cls(tree.project, TreeSnapshot.from_json(part["tree"]), part["texts"], part["essences"])

    def text(self, path: str) -> str | None:
        """Empty if there was no such file, and None if it is not known."""
        if (seen := self.snapshot.files.get(path)) and seen.id != seen.committed:
            return "" if seen.id == ABSENT else self.texts.get(storable(path))
        if self.snapshot.commit is None:
            return ""
        name = f"{self.snapshot.commit}:./{path}"
        size = git.run(self.project, "cat-file", "-s", name)
        if not size.ok or int(size.out) > _LARGEST_FILE:
            return None if size.ok else ""
        return secrets.redact(legible(os.fsencode(git.run(self.project, "cat-file", "blob", name).out))).text

    def _known(self, path: str) -> list[Any] | None:
        text = None if storable(path) in self.essences else self.text(path)
        return self.essences.get(storable(path)) if text is None else [_essence(text), *tallies.in_source(text)]

    def matters(self, path: str) -> bool:
        """Whether its change can be what mended the check. Prose, comments and blank lines cannot."""
        if path.lower().endswith(_PROSE):
            return False
        known, now = self._known(path), _text_now(self.project, path)
        return known is None or now is None or known[0] != _essence(now)

    def tests_lost(self, path: str) -> int:
        known, now = self._known(path), _text_now(self.project, path)
        if known is None or now is None:
            return 0
        defined, skipped = tallies.in_source(now)
        return int((known[1] - known[2]) - (defined - skipped))

    def is_whole(self, path: str) -> bool:
        """Whether a test file has every line that it had then, in order, and has only gained tests at its end."""
        before, now = self.text(path), _text_now(self.project, path)
        if not before or now is None:
            return False
        return secrets.redact(now).text.startswith(before) and self.tests_lost(path) < 0


def _text_now(project: Path, path: str) -> str | None:
    try:
        file = project / path
        if not file.is_file():
            return ""
        return legible(file.read_bytes()) if file.stat().st_size <= _LARGEST_FILE else None
    except OSError:
        return None


def _essence(text: str) -> str:
    lines = (line.rstrip() for line in secrets.redact(text).text.splitlines() if not _COMMENT.match(line))
    return sha256("\n".join(lines).encode(errors="replace")).hexdigest()[:16]


def _scripts_in(package: str | None) -> list[str]:
    return re.findall(r'"scripts"\s*:\s*\{(?:"(?:\\.|[^"\\])*+"|[^}"])*+', package or "")


def _own_scripts(project: Path, run: str) -> Iterator[str]:
    """The files that a check's command runs, which are its tests whatever they are called."""
    with suppress(ValueError):
        for command in re.split(r"&&|\|\||[;|\n]", run):
            words = [word for word in shlex.split(command) if not re.match(r"-|\w+=|(?:uv|poetry|run|env)$", word)]
            if words[:1] == ["make"]:
                yield from ("/Makefile", "/makefile", "/GNUmakefile")
            is_interpreted = bool(words and _INTERPRETER.fullmatch(Path(words[0]).name))
            for script in words[is_interpreted:][:1]:
                if (project / script).is_file() and not ospath.isabs(script):
                    yield git.pattern_for(ospath.normpath(script))


def _diff(then: _Baseline, paths: list[str]) -> str:
    def of(path: str) -> str:
        before, now, name = then.text(path), _text_now(then.project, path), storable(path)
        if before is None or now is None:
            return f"{name} changed, and its content is too large or was not kept.\n"
        return unified(name, before, secrets.redact(now).text)

    whole = "".join(map(of, islice(paths, _MOST_FILES)))
    return whole if len(whole) <= _LONGEST_DIFF else f"{whole[:_LONGEST_DIFF]}\n[The rest of the diff is left out.]\n"
