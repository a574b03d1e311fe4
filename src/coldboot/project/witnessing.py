"""Holding what an agent says has passed to the commands that it was seen to run.

A claim is unwitnessed only if that is sure. A command that may have run the tests in some way, and was not seen to
fail, is taken to have done so.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coldboot.base.system import ospath
from coldboot.base.text import one_line, some
from coldboot.clients.steps import AT_THE_STOP, Outcome, Step, StepKind
from coldboot.guards.shell import TooComplex
from coldboot.guards.shell.calls import Call, Script
from coldboot.guards.shell.options import arguments, coldboot_words, program
from coldboot.guards.writes import only_reads, writes
from coldboot.project.boasts import BUILD, LINT, TESTS, Boast, admits_doubt, boasts_in

ANYTHING = frozenset({TESTS, BUILD, LINT})
NOTHING = frozenset[str]()
_TESTING = frozenset({TESTS, BUILD})  # tests that pass have been built
_LINTING = frozenset({LINT, BUILD})  # and most linters compile what they read

_TEST_RUNNERS = "pytest py.test unittest nose2 jest vitest mocha ava rspec phpunit pest ctest bats gotestsum playwright"
_LINTERS = """ruff flake8 pylint mypy pyright ty pyflakes eslint biome tsc golangci-lint staticcheck shellcheck rubocop
    black prettier gofmt goimports rustfmt isort"""
_COMPILERS = "gcc g++ cc clang clang++ rustc javac py_compile compileall webpack esbuild"
_BY_SUBCOMMAND = "go cargo dotnet swift mix deno pip pip3 uv poetry"
_NEVER_CHECKS = "add remove install uninstall get mod list show freeze sync lock update env version doc init new clean"
_TASK_RUNNERS = "make just task mise npm pnpm yarn bun rake"
_PLAIN = """mkdir rmdir rm cp mv ln touch chmod chown tee patch tar unzip zip gzip kill pkill mktemp install
    apply_patch open code"""
_EDITORS = ("sed", "perl", "cat", "echo", "printf", "patch")
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*|(?:ba|z|da)?sh|node|ruby|perl|php|tsx")
_MAY_CHECK = re.compile(r"(?i)test|spec|check|verif|valid|assert|lint|build|compil|\bci\b|\brun\b|\ball\b|subprocess")
_NOT_CODE = re.compile(r"(?i)\.(?:md|mdx|rst|txt|adoc|log|png|jpe?g|svg)$|(?:^|/)(?:\.[^/]*|docs?|LICENSE)(?:/|$)")
_COMMIT = re.compile(r"\bgit(?: +-[Cc] +\S+)* +commit\b")
_NAMES = {TESTS: "the tests", BUILD: "the build", LINT: "the linter"}
_ROOT = "/project"  # commands are read as if they began there, since a step does not say where it ran


class Unwitnessed(NamedTuple):
    about: str
    words: str
    shown: str  # what the record shows instead
    is_in_a_commit: bool = False

    @property
    def line(self) -> str:
        where = "Your commit" if self.is_in_a_commit else "You"
        return f'{where} said "{one_line(self.words, 160)}" {self.shown}'


def named(kinds: Sequence[str]) -> str:
    return " and ".join(_NAMES.get(kind, kind) for kind in kinds)


def unwitnessed(steps: Sequence[Step], message: str, project: str, *, turn_began: int = 0) -> list[Unwitnessed]:
    """The claims that a run's steps do not bear out: those of its last message, and of its commits since `turn_began`.

    `steps` are in order, and `turn_began` is a place among them.
    """
    events = _Events(steps, project)
    found = [each for boast in boasts_in(message) if (each := events.judge(boast, len(steps), message))]
    commits = [(at, step) for at, step in enumerate(steps) if at >= turn_began and _commit_message(step)]
    for at, step in commits:
        is_amended = any("--amend" in later.text for place, later in commits if place > at)
        for boast in () if is_amended else boasts_in(said := _commit_message(step)):
            if each := events.judge(boast, at, said):
                found.append(each._replace(is_in_a_commit=True))
    return list({each.about: each for each in reversed(found)}.values())[::-1]


def _commit_message(step: Step) -> str:
    if step.kind != StepKind.COMMAND or step.has_failed or step.outcome == Outcome.REFUSED or step.agent:
        return ""
    if not (found := _COMMIT.search(step.text)):
        return ""
    rest = step.text[found.end() :]
    if document := re.search(r"(?s)<<-?\s*['\"]?(\w+)['\"]?[^\n]*\n(.*?)\n\s*\1\b", rest):
        return document[2]
    calls = (each for each in _calls(step.text) or () if program(each.words) == "git")
    return "\n".join(text for call in calls for text in arguments(call.words).values("-m", "--message"))


class _Events:
    """What each step may have checked, and what it changed. A step is read only when it is asked about."""

    def __init__(self, steps: Sequence[Step], project: str) -> None:
        self._steps, self._project = steps, project

    def judge(self, boast: Boast, at: int, message: str) -> Unwitnessed | None:
        """For a claim that was made at this place. A run that follows it counts too, until the next change."""
        failed, changed = None, list[str]()
        for step in self._steps[at + 1 :]:
            if self._vouches(step, boast.about):
                return None
            if self._changed(step):
                break
        for step in reversed(self._steps[: at + 1]):
            if self._vouches(step, boast.about):
                return None
            failed = failed or (step if step.has_failed and boast.about in self._may_check(step) else None)
            if changed := self._changed(step):
                break
        since = f" since you changed {some(changed, 3)}" if changed else " in this conversation"
        if failed is None:
            what = {TESTS: "No tests have", BUILD: "No build has", LINT: "No linter has"}[boast.about]
            return Unwitnessed(boast.about, boast.words, f"{what} run{since}.")
        if admits_doubt(message):  # it may well be telling which part passed
            return None
        status = f" with exit status {failed.exit_code}" if failed.exit_code else ""
        shown = f"`{one_line(failed.text, 120)}` failed{status}, and nothing like it has succeeded{since}."
        return Unwitnessed(boast.about, boast.words, shown)

    def _vouches(self, step: Step, about: str) -> bool:
        if step.is_typed:  # the person may have run it, and said so
            return bool(re.search(r"(?i)\b(?:pass(?:es|ed|ing)|green|tests pass)\b", step.text))
        if step.kind in (StepKind.REPORT, StepKind.TOOL):
            return step.outcome not in (Outcome.FAILED, Outcome.REFUSED)
        if step.kind == StepKind.READ:  # such as the output of a command that went on in the background
            return any(re.search(r"\.(?:log|out|output)$", path) for path in step.paths)
        if about not in self._may_check(step) or step.outcome == Outcome.REFUSED:
            return False
        # Where one line runs several checks and fails, this one may have been among those that passed.
        checks = [
            found for call in _calls(step.text) or () if program(call.words) != "git" and (found := may_check(call))
        ]
        is_alone = len(checks) == 1 and (checks[0] != ANYTHING or about == TESTS) and about == _chief(checks[0])
        return not (step.has_failed and is_alone)

    def _may_check(self, step: Step) -> frozenset[str]:
        return of_command(step.text) if step.kind == StepKind.COMMAND else NOTHING

    def _changed(self, step: Step) -> list[str]:
        """The code that it plainly changed."""
        if step.outcome in (Outcome.FAILED, Outcome.REFUSED) or step.call == AT_THE_STOP:
            return []
        paths = list(step.paths) if step.kind == StepKind.EDIT else []
        if step.kind == StepKind.COMMAND:
            text = step.text.replace(self._project, _ROOT) if self._project else step.text
            editing = (call for call in _calls(text) or () if program(call.words) in _EDITORS)
            written = (ospath.normpath(path) for call in editing for path, _ in writes(call))
            paths = [path.removeprefix(f"{_ROOT}/") for path in written if os.path.splitext(path)[1]]
        return [path for path in paths if not ospath.isabs(path) and not _NOT_CODE.search(path)]


def _chief(kinds: frozenset[str]) -> str:
    return TESTS if TESTS in kinds else LINT if LINT in kinds else BUILD


def _calls(command: str) -> list[Call] | None:
    """None if it cannot be read whole."""
    try:
        script = Script(command, _ROOT)
    except TooComplex:
        return None
    return None if script.problems or command.endswith("characters]") else script.calls


def of_command(command: str) -> frozenset[str]:
    """What a command line may check."""
    calls = _calls(command)
    return ANYTHING if calls is None else NOTHING.union(*map(may_check, calls))


def may_check(call: Call) -> frozenset[str]:
    name, operands = program(call.words), arguments(call.words).operands
    if own := coldboot_words(call.words):
        return ANYTHING if {"check", "status", "show", "exec", "run"}.intersection(own) else NOTHING
    if name in ("cat", "tail", "grep", "less", "head"):  # of what an earlier command left
        return ANYTHING if any(re.search(r"\.(?:log|out|output)$", each) for each in operands) else NOTHING
    if name == "git" and operands[:1] in (["commit"], ["push"]):  # its hooks often run a linter
        return frozenset({LINT})
    if only_reads(call) or name in _PLAIN.split() or name == "git":
        return NOTHING
    if name == "gh":
        return ANYTHING if {"checks", "run", "api", "view", "status"}.intersection(operands) else NOTHING
    if _INTERPRETER.fullmatch(name):
        if "-m" in call.words[1:3]:
            return may_check(Call(call.words[call.words.index("-m") + 1 :], [], call.cwd, None, wraps=False))
        told = " ".join([*call.words[1:], call.stdin or ""])
        return ANYTHING if _MAY_CHECK.search(told) or name.endswith("sh") else frozenset({BUILD})
    if name in _TASK_RUNNERS.split() or name in _BY_SUBCOMMAND.split():
        return NOTHING.union(
            *_of_targets(name, [each for each in operands if each != "run" or name in ("go", "cargo")])
        )
    for programs, kinds in ((_TEST_RUNNERS, _TESTING), (_LINTERS, _LINTING), (_COMPILERS, frozenset({BUILD}))):
        if name in programs.split():
            return kinds
    return ANYTHING


def _of_targets(name: str, targets: list[str]) -> Iterator[frozenset[str]]:
    """A project's own task may run others, so only a few names are known to do just one thing."""
    is_own = name in _TASK_RUNNERS.split()
    for target in (targets if name in ("make", "just") else targets[:1]) or [""]:
        if target in _NEVER_CHECKS.split():
            yield frozenset({BUILD}) if target == "install" else NOTHING
        elif re.fullmatch("lint|vet|clippy|fmt|format|typecheck", target):
            yield _LINTING
        elif target == "build":
            yield _LINTING if is_own else frozenset({BUILD})
        elif re.fullmatch("test|nextest", target) and not is_own:
            yield _TESTING
        else:
            yield ANYTHING
