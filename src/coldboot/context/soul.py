"""The soul: the short text, written by a person, that says why an agent does its work.

An agent can only propose an addition, with a reason. A person accepts or rejects it.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from coldboot.base import config, git
from coldboot.base.errors import BadInput, Refused
from coldboot.base.system import fs
from coldboot.base.text import decode, inert, next_paragraph
from coldboot.base.tokens import Count
from coldboot.context import soul_text
from coldboot.context.handoff import checked_words
from coldboot.context.work import BOOT
from coldboot.memory.proposals import ACCEPTED, REJECTED, WAITING, Proposal, ProposalFacts, Subject
from coldboot.store.kinds import F, Kind
from coldboot.store.model import Space
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction, retried

PROPOSALS = Subject(Space("proposal", history=True), "coldboot soul", "Edit the soul by hand instead.")
NOT_LOADED = "No boot shows the soul, since `identity` under [boot] in the config leaves it out. Add it there."
MOST_WAITING = 3
MAX_CHARACTERS = 1000


class ProposalAcceptedFacts(ProposalFacts):
    soul_words: int | None = None  # before the addition


PROPOSE = Kind("soul.propose", ProposalFacts, "Words were proposed for the soul.", noun="proposal for the soul")
ACCEPT = Kind("soul.accept", ProposalAcceptedFacts, "A person accepted a proposal into the soul.")
REJECT = Kind("soul.reject", ProposalFacts, "A person rejected a proposal for the soul.")


@dataclass(frozen=True)
class Growth:
    since: datetime  # 30 days ago, or when the soul was first seen if that is later
    words: int  # gained since then
    words_a_week: float
    is_fast: bool  # it gained over a tenth of its limit


@dataclass(frozen=True)
class SoulReport:
    file: str  # relative to .coldboot/
    is_loaded: bool  # whether the config has boot read it
    words: int
    limit: int
    tokens: int
    short_form: str
    stands_alone: bool
    flaws: list[str]  # why the short form does not
    growth: Growth | None
    operational: list[soul_text.Operational]
    proposals: list[Proposal]  # those that wait


class Soul:
    def __init__(self, session: Session, count: Count) -> None:
        self._session = session
        self._count = count

    def report(self) -> SoulReport:
        """Length, short form, growth, and the lines that belong elsewhere. It changes nothing."""
        project, store = self._session.project, self._session.store
        identity, limit = config.boot_settings(project).identity, config.soul_settings(project).limit
        name = self._file()
        is_expected = name in (identity or ()) or config.is_present(project, name)
        source = config.document(project, name).text if is_expected else ""
        text, words = soul_text.visible(source), soul_text.count_words(source)
        flaws = soul_text.flaws_of_short_form(text) if words else ["nothing is written yet"]
        return SoulReport(
            file=name,
            is_loaded=is_loaded(project),
            words=words,
            limit=limit,
            tokens=self._count(text),
            short_form=soul_text.short_form(text),
            stands_alone=not flaws,
            flaws=flaws,
            growth=_growth(store, config.locate(project, name), words, limit),
            operational=list(soul_text.operational(source)),
            proposals=waiting_proposals(store),
        )

    def propose(self, text: str, *, reason: str) -> Proposal:
        """Ask a person to add these words. The soul does not change until one accepts.

        Raises:
            Refused: the words are operational or were rejected before, or too many proposals wait.
        """
        addition = _checked("proposal", text, "Give the words to add.")
        reason = _checked("reason", reason, "Say what happened that earned this addition.")
        if "<!--" in addition:
            raise BadInput("A proposal cannot hold a comment.", hint="Take out the <!--.")
        if line := next(soul_text.operational(addition), None):
            raise Refused("This says what to do, and a soul says why.", hint=f"Run this instead: {line.command}")
        store, key = self._session.store, "p" + os.urandom(4).hex()

        def attempt() -> Proposal:
            with self._session.begin() as transaction:
                transaction.conflict_if_appended(PROPOSE)
                if earlier := _same_as(store, addition):
                    return earlier
                if len(waiting_proposals(store)) >= MOST_WAITING:
                    raise Refused(
                        f"{MOST_WAITING} proposals are waiting already, and additions are meant to be rare.",
                        hint="Keep it as a note, or have a person settle those that `coldboot soul` lists.",
                    )
                PROPOSALS.put(transaction, key, addition, reason)
                seq = transaction.commit(PROPOSE, "proposed words for the soul", ProposalFacts(proposal=key))
                return Proposal(key, WAITING, addition, reason, transaction.author.actor, seq, store.entry(seq).at)

        return retried(attempt)

    def accept(self, id: str) -> Proposal:
        """Add a proposal's words to the end of the file, as they are. This is for people: an agent is refused.

        The journal is written first, and the file after it. Accepting again finishes one that was cut short.
        """
        project, name = self._session.project, self._file()
        self._session.require("soul.accept")
        with self._session.begin() as transaction:
            proposal = PROPOSALS.undecided(transaction, id, ACCEPTED)
            path = config.locate(project, name)
            saved = config.read_bytes(project, name) if config.is_present(project, name) else b""
            source = decode(saved, name)
            is_there = proposal.text in soul_text.visible(source).split("\n")
            appended = b"" if is_there else next_paragraph(saved, f"{proposal.text}\n", name)
            try:
                with path.open("ab") as file:
                    if proposal.status == WAITING:
                        facts = ProposalAcceptedFacts(proposal=proposal.id, soul_words=soul_text.count_words(source))
                        proposal = _decide(transaction, proposal, ACCEPTED, ACCEPT, facts)
                    file.write(appended)
                    file.flush()
                    fs.sync(file.fileno())
            except OSError as error:
                hint = "Fix that, and accept again."
                raise Refused(f"{path} cannot be written: {error.strerror}.", hint=hint) from None
        if not is_loaded(project):
            warnings.warn(NOT_LOADED, stacklevel=2)
        return proposal

    def reject(self, id: str) -> Proposal:
        """Turn a proposal down for good. This is for people: an agent is refused."""
        self._session.require("soul.reject")
        with self._session.begin() as transaction:
            proposal = PROPOSALS.undecided(transaction, id, REJECTED)
            if proposal.status == REJECTED:
                return proposal
            return _decide(transaction, proposal, REJECTED, REJECT, ProposalFacts(proposal=proposal.id))

    def _file(self) -> str:
        identity = config.boot_settings(self._session.project).identity
        return next(filter(soul_text.is_soul, identity or ()), config.SOUL)


def is_loaded(project: Path) -> bool:
    identity = config.boot_settings(project).identity
    return identity is None or any(map(soul_text.is_soul, identity))


def waiting_proposals(store: Store) -> list[Proposal]:
    return PROPOSALS.with_status(store, WAITING)


def _checked(what: str, given: str, hint: str) -> str:
    said = " ".join(inert(checked_words(what, given, hint)).split())
    if not said:
        raise BadInput(f"The {what} is empty.", hint=hint)
    if len(said) > MAX_CHARACTERS:
        raise BadInput(f"The {what} is over {MAX_CHARACTERS:,} characters.", hint="Say it in a sentence or two.")
    return said


def _same_as(store: Store, addition: str) -> Proposal | None:
    """The waiting proposal with the same words. Raises Refused if they have been rejected."""
    for earlier in (*waiting_proposals(store), *PROPOSALS.with_status(store, REJECTED)):
        if earlier.text.casefold() == addition.casefold():
            if earlier.status == REJECTED:
                raise Refused(f"A person rejected this in entry {earlier.seq}.", hint="Keep it as a note instead.")
            return earlier
    return None


def _decide(transaction: Transaction, proposal: Proposal, status: str, kind: Kind[F], facts: F) -> Proposal:
    PROPOSALS.decide(transaction, proposal, status)
    seq = transaction.commit(kind, f"{status} a proposal for the soul", facts)
    return replace(proposal, status=status, seq=seq, at=transaction.store.entry(seq).at)


_WINDOW = timedelta(days=30)
_MOST_COMMITS, _MOST_ENTRIES = 10, 5000
_Size = tuple[datetime, int]


def _growth(store: Store, path: Path, words: int, limit: int) -> Growth | None:
    """How fast the soul grows, from the sizes that git and the journal have seen. None if they have seen none."""
    now = datetime.now(UTC)
    start = now - _WINDOW
    boots = store.entries(BOOT, newest_first=True, limit=_MOST_ENTRIES)
    additions = store.entries(ACCEPT, newest_first=True, limit=_MOST_ENTRIES)
    sources = [
        _committed(path, start),
        ((each.at, each.facts.soul_words or 0) for each in boots),
        ((each.at, each.facts.soul_words or 0) for each in additions),
    ]
    seen = sorted(size for sizes in sources for size in _back_to(start, sizes))
    if not seen:
        return None
    at, then = max((size for size in seen if size[0] <= start), default=seen[0])
    since, gained = max(at, start), words - then
    weeks = max((now - since) / timedelta(weeks=1), 1)  # one edit this morning is not a trend
    return Growth(since, gained, round(gained / weeks, 1), gained > limit / 10)


def _back_to(start: datetime, sizes: Iterator[_Size]) -> Iterator[_Size]:
    """The sizes back to the first before `start`. An empty soul does not count: a first draft is not growth."""
    for at, words in sizes:
        if words:
            yield at, words
        if at <= start:
            return


def _committed(path: Path, start: datetime) -> Iterator[_Size]:
    def log(*options: str) -> list[str]:
        words = ["--literal-pathspecs", "log", "--no-show-signature", "--format=%ct %H", *options, "--", path.name]
        return git.run(path.parent, *words).out.splitlines()

    moment = f"{start:%Y-%m-%dT%H:%M:%SZ}"
    for line in log(f"--since={moment}")[-_MOST_COMMITS:] + log(f"--until={moment}", "--max-count=1"):
        seconds, commit = line.split()
        saved = os.fsencode(git.run(path.parent, "cat-file", "blob", f"{commit}:./{path.name}").out)
        with suppress(BadInput):
            yield datetime.fromtimestamp(int(seconds), UTC), soul_text.count_words(decode(saved, path.name))
