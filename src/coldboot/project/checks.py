"""Checks: commands from the config that coldboot runs itself, and the evidence that they leave."""

import json
import os
import re
import selectors
import shlex
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from coldboot.base import config, secrets, text
from coldboot.base.errors import BadInput, NotFound, Refused
from coldboot.base.system import processes
from coldboot.base.text import inert, one_line, some, storable
from coldboot.project.checked_branch import environment_for_check
from coldboot.project.suspicion import DIFF, Doubt, Examiner, is_accepted
from coldboot.project.tree import CoveredFiles, Tree, TreeSnapshot, is_pattern
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Space
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Mode, Transaction

EVIDENCE = Space("evidence", history=True)
PASSED, FAILED, TIMED_OUT, KILLED = "passed", "failed", "timed out", "killed"  # how a run of a check ended
PASSING, SUSPECT, FAILING, STALE, NEVER_RUN = (
    "passing",
    "suspect",
    "failing",
    "stale",
    "never run",
)  # how a check stands


class CheckFacts(Facts):
    name: str
    ok: bool


CHECK = Kind("check", CheckFacts, "A check was run.", work="looking", noun="check run", tone="good", common=True)

# `[checks.NAME]` in the config

MAX_CHECKS = 100
MAX_SECONDS = 7 * 24 * 3600
_NAME = re.compile(r"\w[\w.:-]{0,63}")
_EXAMPLE = f'Run `coldboot check add`, or put this in {config.NAME}: [checks.tests], and below it run = "pytest -q"'


def _is_command(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value and len(value.encode()) <= 100_000


_KEYS = {
    "run": config.Setting("a shell command", '"pytest -q"', _is_command),
    "paths": config.Setting(
        f"a list of 1 to {config.MAX_LIST_ITEMS} patterns as in a .gitignore, with forward slashes",
        '["src/**", "tests/**"]',
        lambda value: config.is_names(value) and bool(value) and all(map(is_pattern, value)),
    ),
    "timeout": config.seconds("600", MAX_SECONDS),
}


@dataclass(frozen=True)
class CheckDefinition:
    name: str
    run: str
    coverage: CoveredFiles
    timeout: float

    @property
    def digest(self) -> str:
        return sha256(json.dumps([self.run, self.coverage.patterns, float(self.timeout)]).encode()).hexdigest()[:16]


def is_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def defined(project: Path) -> dict[str, CheckDefinition]:
    """The project's checks, in the order of the config."""
    tables = config.room_table(project, "checks")
    if tables is None:
        return {}
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise BadInput(f"In {config.NAME}, each check needs a table of its own.", hint=_EXAMPLE)
    if len(tables) > MAX_CHECKS:
        raise BadInput(f"{config.NAME} has more than {MAX_CHECKS} checks.", hint="Let one command run several.")
    return {name: definition(name, table) for name, table in tables.items()}


def definition(name: str, table: dict[str, Any]) -> CheckDefinition:
    if not is_name(name):
        raise BadInput(
            f"In {config.NAME}, {one_line(name, 80)!r} cannot be the name of a check.",
            hint="Use up to 64 letters, digits, dots, colons, dashes and underscores.",
        )
    config.check_table(f"checks.{name}", table, _KEYS)
    if "run" not in table:
        raise BadInput(f"In {config.NAME}, checks.{name} has no command.", hint='Add a line such as run = "pytest -q"')
    return CheckDefinition(name, table["run"], CoveredFiles(tuple(table.get("paths", ()))), table.get("timeout", 600))


def chosen(project: Path, name: str | None) -> list[CheckDefinition]:
    """One check, or all of them."""
    checks = defined(project)
    if not checks:
        raise NotFound("This project has no checks.", hint=_EXAMPLE)
    if name is None:
        return list(checks.values())
    if not is_name(name) or name not in checks:
        raise NotFound(f"There is no check {one_line(str(name))!r}.", hint=f"The checks are: {', '.join(checks)}.")
    return [checks[name]]


# How a check stands: what its last run says about the files as they are now


@dataclass(frozen=True)
class CheckStatus:
    name: str
    status: str
    why: str = ""
    seq: int | None = None  # the entry that holds the evidence
    changed: list[str] = field(default_factory=list)  # the files that made it stale
    doubt: str | None = None  # if it is suspect, the id by which a person settles that

    @property
    def cause(self) -> str:
        """`why`, without the command that shows the evidence."""
        return self.why.removesuffix(f"; coldboot show {self.seq}")

    @property
    def line(self) -> str:
        return f"{self.name}: {self.status} ({self.why})" if self.why else f"{self.name}: {self.status}"


def check_command(names: Sequence[str]) -> str:
    """The command line that runs these checks."""
    return " && ".join(shlex.join(["coldboot", "check", name]) for name in names)


def key_of(store: Store, branch: str, name: str) -> str:
    """The key of a check's evidence. A check may read variables, so that holds for one life of one branch."""
    key = f"{name}@{store.worktree}" if store.worktree else name
    return key if branch == store.home_branch else f"{key} on {store.point(branch)[0].born}"


def adopt(transaction: Transaction, merged: str, name: str) -> None:
    """Let the evidence of a branch that has just been merged count for the transaction's own."""
    store = transaction.store
    theirs, ours = (key_of(store, branch, name) for branch in (merged, transaction.author.branch))
    version = store.version(EVIDENCE, theirs, at=transaction.as_of)
    own = transaction.peek(EVIDENCE, ours)
    if version and not (own and own.origin > version.origin):
        transaction.put_back(EVIDENCE, ours, version)


def _ending(outcome: str, exit_status: int | None) -> str:
    return f"exit status {exit_status}" if outcome == FAILED else outcome


def status_of(store: Store, branch: str, check: CheckDefinition, tree: Tree, *, staged: bool = False) -> CheckStatus:
    """How a check stands for the files on disk or, with `staged`, for the content of the next commit."""
    record = store.record(EVIDENCE, key_of(store, branch, check.name))
    if record is None or record.erased:
        return CheckStatus(check.name, NEVER_RUN)
    known, seq = record.value, record.origin
    if known["definition"] != check.digest:
        return CheckStatus(check.name, STALE, "its definition has changed", seq)
    if known["disturbed"] and record.tag == PASSED:
        return CheckStatus(
            check.name, STALE, f"{some(known['disturbed'])} changed while it ran", seq, known["disturbed"]
        )
    changed = _changed(TreeSnapshot.of_entry(store, seq), known, check, tree, staged)
    if changed is None:
        return CheckStatus(check.name, STALE, "git no longer has the commit that it ran on", seq)
    if changed:
        how = "staged otherwise than when it ran" if staged else "changed since it ran"
        failed = "" if record.tag == PASSED else f"; it had not passed ({_ending(record.tag, known['exit_status'])})"
        return CheckStatus(check.name, STALE, f"{some(changed)} {how}{failed}", seq, list(map(storable, changed)))
    if record.tag != PASSED:
        return CheckStatus(
            check.name, FAILING, f"{_ending(record.tag, known['exit_status'])}; coldboot show {seq}", seq
        )
    if (doubt := Doubt.stored(known)) and not is_accepted(store, doubt.id):
        fate = (
            "a person rejected that"
            if doubt.decision(store)
            else f"for a person to judge: coldboot review show {doubt.id}"
        )
        return CheckStatus(check.name, SUSPECT, f"{doubt.why}; {fate}", seq, doubt=doubt.id)
    return CheckStatus(check.name, PASSING, seq=seq)


def _changed(
    then: TreeSnapshot | None, known: dict[str, Any], check: CheckDefinition, tree: Tree, staged: bool
) -> list[str] | None:
    """The covered files that differ from when it ran. If its commit is gone, an equal fingerprint will do."""
    compare = tree.staged_differences if staged else tree.differences
    changed = compare(then, check.coverage) if then else None
    if changed is None and tree.fingerprint(check.coverage) == known["fingerprint"]:
        return compare(tree.snapshot(check.coverage), check.coverage)
    return changed


# Running a check

_MOST_DISTURBED = 1000
_SHOWN_CHARACTERS = 4000


@dataclass(frozen=True)
class Evidence:
    """One run of a check."""

    name: str
    run: str
    ok: bool  # it passed, on files that held still
    outcome: str  # passed, failed, timed out or killed
    exit_status: int | None
    output: str
    commit: str | None
    fingerprint: str
    files: int  # how many it covers
    disturbed: list[str]  # those that changed while it ran
    seconds: float
    seq: int
    suspect: str | None = None  # why a person has to accept it before it counts


@dataclass(frozen=True)
class Checked:
    ok: bool
    checks: list[Evidence]
    text: str


def check(session: Session, name: str | None) -> Checked:
    """Run one check, or each in turn. A check that fails is a result."""
    found = [_run(session, each) for each in chosen(session.project, name)]
    return Checked(all(each.ok for each in found), found, "\n".join(map(_report, found)))


def _run(session: Session, check: CheckDefinition) -> Evidence:
    session.store.check_writable()
    session.author()  # if the run is closed, say so before the wait
    tree, coverage = Tree(session.project), check.coverage
    stamps, snapshot, fingerprint = tree.stamps(coverage), tree.snapshot(coverage), tree.fingerprint(coverage)
    began = time.monotonic()
    status, output = _execute(
        check.run, session.project, check.timeout, environment_for_check(session.project, session.store, session.branch)
    )
    seconds = round(time.monotonic() - began, 2)
    afterwards = Tree(session.project)
    moved = {path for path, _ in stamps.items() ^ afterwards.stamps(coverage).items()}
    moved.update(afterwards.differences(snapshot, coverage) or ())
    disturbed = [storable(path) for path in sorted(moved)[:_MOST_DISTURBED]]
    return _record(session, check, _Seen(tree, snapshot, fingerprint, len(stamps), disturbed), status, output, seconds)


def stamp_of(project: Path, name: str) -> str:
    """A hash that any write to a check's files changes, and so does a change of its definition."""
    check = chosen(project, name)[0]
    return sha256(ascii([check.digest, sorted(Tree(project).stamps(check.coverage).items())]).encode()).hexdigest()


def witnessed(session: Session, name: str, stamp: str, status: int, output: str, seconds: float) -> None:
    """Record a run of a check's command that a hook saw, if nothing has changed since it began at `stamp`."""
    check, tree, printed = chosen(session.project, name)[0], Tree(session.project), _Output()
    seen = _Seen(tree, tree.snapshot(check.coverage), tree.fingerprint(check.coverage), 0, [])
    if stamp_of(session.project, name) == stamp:
        printed.add(output.encode(errors="replace"))
        _record(session, check, seen, status, printed.text(), round(seconds, 2))


class _Seen(NamedTuple):
    """The files on which a check ran."""

    tree: Tree
    snapshot: TreeSnapshot
    fingerprint: str
    files: int
    disturbed: list[str]


def _record(
    session: Session, check: CheckDefinition, seen: _Seen, status: int | None, output: str, seconds: float
) -> Evidence:
    tree, snapshot, fingerprint, files, disturbed = seen
    outcome, exit_status = _outcome(status)
    ok, run = outcome == PASSED and not disturbed, secrets.redact(check.run).text
    value = {
        "definition": check.digest,
        "fingerprint": fingerprint,
        "commit": tree.commit,
        "exit_status": exit_status,
        "disturbed": disturbed,
        "seconds": seconds,
    }
    with session.begin() as transaction:
        key = key_of(session.store, session.branch, check.name)
        value |= _examined(session, check, tree, transaction, output, has_passed=outcome == PASSED)
        doubt = Doubt.stored(value) if outcome == PASSED else None
        transaction.put(EVIDENCE, key, value, tag=outcome, mode=Mode.BLIND)
        transaction.attach("command", run)
        transaction.attach("output", output)
        snapshot.attach_to(transaction)
        flaw = ", stale" if disturbed else ", suspect" if doubt else ""
        summary = f"check {check.name}: {_ending(outcome, exit_status)}{flaw}"
        seq = transaction.commit(CHECK, summary, CheckFacts(name=check.name, ok=ok))
    return Evidence(
        name=check.name,
        run=run,
        ok=ok,
        outcome=outcome,
        exit_status=exit_status,
        output=output,
        commit=tree.commit,
        fingerprint=fingerprint,
        files=files,
        disturbed=disturbed,
        seconds=seconds,
        seq=seq,
        suspect=doubt.why if doubt else None,
    )


def _examined(
    session: Session, check: CheckDefinition, tree: Tree, transaction: Transaction, output: str, *, has_passed: bool
) -> dict[str, Any]:
    """What tells whether this evidence or later evidence is suspect. A new branch starts from its home's."""
    store = session.store
    records = (store.record(EVIDENCE, key_of(store, each, check.name)) for each in (session.branch, store.home_branch))
    last = next((each for each in records if each and not each.erased), None)
    examiner, earlier = Examiner(store, tree, check.run, check.digest, check.coverage), last.value if last else None
    if not has_passed:
        return examiner.after_failure(earlier, output, transaction)
    is_redefined = bool(earlier and earlier["definition"] != check.digest)
    from coldboot.files import accounts

    by_an_agent = is_redefined and accounts.is_an_agents(session, config.NAME)
    found = examiner.after_pass(earlier, last.origin if last else 0, output, agent_redefined=by_an_agent)
    if examiner.diff:
        transaction.attach(DIFF, examiner.diff)
    return found


def _outcome(status: int | None) -> tuple[str, int | None]:
    """With the exit status as a shell would give it."""
    if status is None:
        return TIMED_OUT, None
    if status < 0:
        return KILLED, 128 - status
    return FAILED if status else PASSED, status


def _report(found: Evidence) -> str:
    lines = []
    if found.outcome != PASSED and (output := inert(found.output).rstrip()):
        if len(output) > _SHOWN_CHARACTERS:
            lines.append(f"[earlier output: coldboot show {found.seq}]")
        lines.append(output[-_SHOWN_CHARACTERS:])
    status = f" with exit status {found.exit_status}" if found.outcome == FAILED else ""
    lines.append(f"{found.name}: {found.outcome}{status} after {found.seconds:.1f} s (entry {found.seq}).")
    if found.outcome == TIMED_OUT:
        lines.append(f"If it needs longer, raise `timeout` under [checks.{found.name}].")
    if found.disturbed:
        lines.append(
            f"This evidence is stale: {some(found.disturbed)} changed while it ran. Run it again. If the check "
            "itself writes there, list that in .gitignore, or give the check `paths` that leave it out."
        )
    elif found.suspect:
        lines.append(
            f"This evidence is suspect: {found.suspect}. If that is right, tell the user why. It counts once they "
            "accept it, with `coldboot review`."
        )
    elif not found.files:
        lines.append("It covers no file, so no change will make this evidence stale. Look at its `paths`.")
    return "\n".join(lines)


# A check's process, nothing of which outlives the check

KEPT_CHARACTERS = 64_000
_HEAD = KEPT_CHARACTERS // 4
_SCANNED_BYTES = 256 << 10  # at each end: more than is kept, so that a secret is seen whole before the cut
_SECONDS_TO_END = 2
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]|\r(?=\n)")  # colours would hide a secret from the scan


class _Output:
    """The start and the end of what a command prints."""

    def __init__(self) -> None:
        self._head, self._tail, self._size = bytearray(), bytearray(), 0

    def add(self, piece: bytes) -> None:
        room = _SCANNED_BYTES - len(self._head)
        self._head += piece[:room]
        self._tail += piece[room:]
        del self._tail[:-_SCANNED_BYTES]
        self._size += len(piece)

    def text(self) -> str:
        is_whole = self._size == len(self._head) + len(self._tail)
        ends = [self._head + self._tail] if is_whole else [self._head, self._tail]
        clean = [secrets.redact(_TERMINAL_CODE.sub(b"", end).decode(errors="replace")).text for end in ends]
        if is_whole and len(clean[0]) <= KEPT_CHARACTERS:
            return clean[0]
        gap = f"\n[the middle of {text.size(self._size)} of output was not kept]\n"
        return clean[0][:_HEAD] + gap + clean[-1][_HEAD - KEPT_CHARACTERS :]


def _execute(command: str, folder: Path, timeout: float, environment: dict[str, str]) -> tuple[int | None, str]:
    """The status and the output. The status is None if time ran out, and negative if a signal ended it."""
    output, streams = _Output(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with ExitStack() as stack:
        try:
            group = stack.enter_context(processes.watched_shell(command, cwd=folder, env=environment, **streams))
        except OSError as error:
            raise Refused(f"The check could not be started: {error}.", hint="Look at its `run`.") from None
        if (status := _follow(group.process, output, timeout)) is None:
            group.terminate()
            _follow(group.process, output, _SECONDS_TO_END)
    return status, output.text()


def _follow(process: "subprocess.Popen[bytes]", output: _Output, seconds: float) -> int | None:
    """Until it exits, not until the pipe closes: a server that it started may hold that open."""
    assert process.stdout is not None
    pipe, deadline = process.stdout.fileno(), time.monotonic() + seconds
    (waiting := processes.Selector()).register(pipe, selectors.EVENT_READ)
    while (left := deadline - time.monotonic()) > 0:
        status = process.poll()
        if waiting.select(min(left, 0.05) if status is None else 0):
            if piece := os.read(pipe, 1 << 20):
                output.add(piece)
            else:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(left)
        if status is not None:
            return status
    return process.poll()
