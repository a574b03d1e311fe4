"""What becomes of a claim that the record does not bear out: the agent is sent back once, and then it is marked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.clients.steps import CLAIM_SENT_BACK, Step, StepKind
from coldboot.project import boasts, turns, witnessing
from coldboot.project.changes import Inspection
from coldboot.project.checks import CHECK, PASSING, SUSPECT
from coldboot.project.witnessing import Unwitnessed
from coldboot.store.kinds import Facts, Kind
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import retried

_LOOK_BACK = 20


class ClaimFacts(Facts):
    about: Sequence[str]  # tests, build or lint


SENT_BACK = Kind(
    "claim.sent_back", ClaimFacts, "A run was sent back for a claim with no command behind it.", work="bookkeeping"
)
UNWITNESSED = Kind(
    "claim.unwitnessed",
    ClaimFacts,
    "A run stood by a claim with no command behind it.",
    work="looking",
    noun="claim left unwitnessed",
    tone="warn",
)


class ClaimVerdict(NamedTuple):
    refusal: str = ""  # for the agent, which is sent back
    notice: str = ""  # for the user
    mark: str = ""  # for the turn, so that recall shows it


def judge(session: Session, steps: Sequence[Step], message: str, *, may_send_back: bool) -> ClaimVerdict:
    """Judge a conversation's last message and its turn's commits, and journal that."""
    store, run = session.store, session.runs.current
    asked = store.last(turns.PROMPT, run=run)
    told = store.last(SENT_BACK, run=run, after=asked.seq if asked else 0)
    began = max((at for at, step in enumerate(steps) if step.kind == StepKind.PROMPT), default=0)
    # What it was sent back for is still its word, unless it has taken that back.
    before = " ".join(f"{witnessing.named([about])} passed." for about in told.facts.about) if told else ""
    found = witnessing.unwitnessed(steps, f"{message}\n\n{before}", ospath.slashed(session.project), turn_began=began)
    if not (found := _without_checked(session, found)):
        return ClaimVerdict()
    about = [each.about for each in found]
    if may_send_back and not told:
        record(session, SENT_BACK, about)
        return ClaimVerdict(refusal=refusal_for(found))
    mark = f"Its claim that {witnessing.named(about)} passed is unwitnessed"
    is_repeated = any(each.about in about for each in boasts.boasts_in(message))
    if told and boasts.admits_doubt(message) and not (is_repeated or any(each.is_in_a_commit for each in found)):
        return ClaimVerdict(mark=f"{mark}, and was taken back")
    if not store.last(UNWITNESSED, run=run, after=asked.seq if asked else 0):
        record(session, UNWITNESSED, about)
    shown = " ".join(each.shown.replace("you changed", "it changed") for each in found)
    return ClaimVerdict(notice=f"The agent says that {witnessing.named(about)} passed. {shown}", mark=mark)


def refusal_for(found: Sequence[Unwitnessed]) -> str:
    advice = "Run it now, or say plainly that you have not. If you stand by it, it is recorded as unwitnessed."
    return "\n".join([CLAIM_SENT_BACK, *(f"- {each.line}" for each in found), advice])


def _without_checked(session: Session, found: list[Unwitnessed]) -> list[Unwitnessed]:
    """A check that passes on the files as they are bears a claim out, whoever ran it."""
    inspection = Inspection(session)
    for name, check in inspection.checks.items() if found else ():
        if inspection.check_status(name).status in (PASSING, SUSPECT):
            kinds = witnessing.of_command(check.run) or witnessing.ANYTHING
            found = [each for each in found if each.about not in kinds]
    return found


def record(session: Session, kind: Kind[ClaimFacts], about: Sequence[str]) -> None:
    verb = "was sent back for saying" if kind == SENT_BACK else "said, unwitnessed,"

    def attempt() -> None:
        with session.begin() as transaction:
            transaction.commit(kind, f"{verb} that {witnessing.named(about)} passed", ClaimFacts(about=list(about)))

    retried(attempt)


def standing(store: Store) -> Iterator[str]:
    """A sentence for this worktree's last unwitnessed claim, until a check passes or another run changes files."""
    entries = store.entries(UNWITNESSED, newest_first=True, limit=_LOOK_BACK)
    if (last := next((each for each in entries if store.is_from_here(each.seq)), None)) is None:
        return
    checks = store.entries(CHECK, after=last.seq, newest_first=True, limit=_LOOK_BACK)
    stops = store.entries(turns.STOP, after=last.seq, newest_first=True, limit=_LOOK_BACK)
    later = [each.seq for each in checks if each.facts.ok]
    later += (each.seq for each in stops if each.run != last.run and each.facts.file_count)
    if not any(map(store.is_from_here, later)):
        yield (
            f"Run {last.run} ({one_line(last.actor, 60)}) said that {witnessing.named(last.facts.about)} passed. That "
            "is unwitnessed: no such command had succeeded since its last change."
        )
