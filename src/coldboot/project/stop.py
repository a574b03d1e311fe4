"""Whether a run may stop: only unchecked changes of its own hold it back, and never for long."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from coldboot.base import config
from coldboot.base.text import inert, some
from coldboot.project.changes import Inspection, TreeLeft
from coldboot.project.checks import PASSING, SUSPECT, CheckStatus, check_command
from coldboot.project.reviews import EVIDENCE, Reviews
from coldboot.store.kinds import Facts, Kind
from coldboot.store.session import Session
from coldboot.store.transaction import retried

ALLOW, WARN, SEND_BACK = "allow", "warn", "send_back"
_DIFF_LINES = 40
_KEYS = {
    "mode": config.Setting('"block" or "warn"', '"warn"', lambda value: value in ("block", "warn")),
    "limit": config.Setting("a number from 1 to 100", "3", lambda value: config.is_count(value) and value <= 100),
}


class VerdictFacts(Facts):
    left: TreeLeft
    states: Sequence[str]  # each check that is owed, with the fingerprint of its files


ALLOWED = Kind("stop.allowed", VerdictFacts, "A run stopped with no check owed.", work="bookkeeping")
SENT_BACK = Kind("stop.sent_back", VerdictFacts, "A run was sent back to run its checks.", work="bookkeeping")
UNVERIFIED = Kind(
    "stop.unverified",
    VerdictFacts,
    "A run stopped with changes that no passing check vouches for.",
    work="looking",
    noun="stop with unverified work",
)
VERDICTS = (ALLOWED, SENT_BACK, UNVERIFIED)


@dataclass(frozen=True)
class StopSettings:
    """The `[stop]` table of the config."""

    mode: str = "block"
    limit: int = 3


@dataclass(frozen=True)
class StopVerdict:
    action: str
    text: str  # for the agent if it is sent back, and for the user if it is a warning
    files: list[str]  # those that the run has changed, even if it then discarded that
    unverified: list[str]  # the checks that cover some of them and are not passing


def settings(project: Path) -> StopSettings:
    table = config.room_table(project, "stop")
    if table is not None:
        config.check_table("stop", table, _KEYS)
    return StopSettings(**table or {})


def judge(session: Session) -> StopVerdict:
    """Judge the stop of the session's run, and journal the verdict. Raises if the config or git cannot be read."""
    run, store = session.runs.current, session.store
    inspection, chosen = Inspection(session), settings(session.project)
    files = inspection.changes(run)
    touched = sorted({*files, *inspection.recorded_for(run)}) if run else files
    owed = [each for each in inspection.covering(files) if each.status not in (PASSING, SUSPECT)]
    names = [each.name for each in owed]
    if run is None or not (files or any(store.last(kind, run=run) for kind in VERDICTS)):
        return StopVerdict(ALLOW, "", touched, names)
    coverages = {name: inspection.checks[name].coverage for name in names}
    states = {f"{name} {inspection.tree.fingerprint(coverage)}" for name, coverage in coverages.items()}
    facts = VerdictFacts(left=inspection.left_by(files), states=sorted(states))

    def attempt() -> str:
        with session.begin() as transaction:
            transaction.conflict_if_appended(SENT_BACK, run=run)
            told_as = SENT_BACK if chosen.mode == "block" else UNVERIFIED
            earlier = list(store.entries(told_as, run=run, newest_first=True, limit=100))
            is_news = bool(states.difference(*(entry.facts.states for entry in earlier)))
            if not owed:
                transaction.commit(ALLOWED, "stopped with no check owed", facts)
                return ALLOW
            if chosen.mode == "block" and is_news and len(earlier) < chosen.limit:
                transaction.commit(SENT_BACK, f"was sent back to run {some(names)}", facts)
                return SEND_BACK
            transaction.commit(UNVERIFIED, f"stopped with work that is unverified by {some(names)}", facts)
            return WARN if chosen.mode == "warn" and is_news else ALLOW

    action = retried(attempt)
    covered = [path for path in files if any(coverage.has(path) for coverage in coverages.values())]
    return StopVerdict(action, "" if action == ALLOW else _words(action, covered, owed), touched, names)


def suspicions(session: Session, *, after: int) -> Iterator[str]:
    """For the user: each suspect evidence from here that is later than an entry, with its diff."""
    for item in Reviews(session).list():
        if item.kind == EVIDENCE and item.seq > after and session.store.is_from_here(item.seq):
            lines = inert(item.diff).splitlines()
            diff = [line[:200] for line in lines[:_DIFF_LINES]]
            diff += [f"… and {len(lines) - _DIFF_LINES:,} more lines"] if len(lines) > _DIFF_LINES else []
            advice = f"If that is right: coldboot review accept {item.id}. If not: coldboot review reject {item.id}"
            yield "\n".join([f"The evidence for {item.subject} is suspect: {item.reason}.", *diff, advice])


def _words(action: str, files: list[str], owed: list[CheckStatus]) -> str:
    command = check_command([each.name for each in owed])
    lines = [f"This run changed {some(files)}, and has no fresh, passing evidence for that."]
    lines += [f"- {each.line}" for each in owed]
    if action == WARN:
        return "\n".join([*lines, f"The work is recorded as unverified. To verify it: {command}"])
    advice = "Fix what fails before you stop. If you cannot, say so plainly: the work is then recorded as unverified."
    return "\n".join([*lines, f"Run: {command}", advice])
