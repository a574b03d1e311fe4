"""`ws.seals`, and the sealer behind it.

The signer never signs a journal that does not extend what it sealed before, unless a restore is put on record.
"""

import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from coldboot.base import data, secrets
from coldboot.base.disk import AnyPath
from coldboot.base.errors import BadInput, Conflict, Damaged, Error, NotFound, Refused, SealWarning
from coldboot.base.text import counted
from coldboot.seals import audit, receipts, tpm
from coldboot.seals import witness as witnessing
from coldboot.seals.audit import Audit, GivenSeal, SealState
from coldboot.seals.journal import SealedJournal, Trail, recorded_seals, sign_trail, uncovered
from coldboot.seals.keyring import GivenKeys, Keyring, LastSeal, read_file, write_private
from coldboot.seals.kinds import SEAL, SEAL_COUNT, SEAL_RESTORE, CountFacts, SealFacts, SealRestoreFacts
from coldboot.seals.receipts import Attested, Receipt
from coldboot.seals.signatures import (
    MAX_BYTES,
    QUOTED,
    Checkpoint,
    Malformed,
    Pins,
    SignedNote,
    check_level,
    parse_seal,
)
from coldboot.store import tree, verified
from coldboot.store.kinds import EMPTY, F, Facts, Kind
from coldboot.store.model import Author, Version, check_count, check_key
from coldboot.store.queries import Snapshot
from coldboot.store.session import Session
from coldboot.store.transaction import Transaction, retried
from coldboot.store.tree import MerkleTree
from coldboot.store.verify import Progress

_RECENT = 200  # the seals that are searched for a cosignature or a quote
_SEALS_A_RESTORE = 5000  # so that the statement stays within a note's size


class _SourceFacts(Facts):
    inputs: Mapping[str, int] = EMPTY  # of a cell


@dataclass(frozen=True)
class Seal:
    """A seal that was just made, or found unchanged."""

    seq: int  # the entry that records it
    entries: int  # it covers the entries from 1 to this
    level: str
    signer: str  # the key to pin
    witnesses: list[str]
    counter: int | None
    text: str  # the C2SP checkpoint
    new_key: str | None = None  # the file of the key that this call made


class Seals:
    """A workspace's seals and receipts. `load` gives a variable's value."""

    def __init__(self, session: Session, load: Callable[[str], object]) -> None:
        self._session = session
        self._store = session.store
        self._load = load

    @property
    def _journal(self) -> SealedJournal:
        """A new one for each call, since it caches what it reads from the folder of keys."""
        return SealedJournal(self._session)

    def seal(
        self,
        *,
        tpm: bool | None = None,
        witness: str | None = None,
        restored: str | None = None,
        progress: Progress | None = None,
    ) -> Seal:
        """Sign the journal's tree head. The first seal makes a key. With nothing new, it returns the last seal.

        `tpm=True` adds a quote, to this seal and to all later ones until `tpm=False`. `witness` is a command that
        leads to `coldboot witness cosign`. `restored` is the reason why the journal has lost sealed entries.

        Raises:
            Refused: the journal does not extend what was sealed before, or the TPM or the witness fails.
        """
        if restored is not None or tpm is False:
            self._session.require("seals.accept")
        reason = None if restored is None else secrets.redact(check_key("reason for the restore", restored)).text
        command = None if witness is None else check_key("witness's command", witness, 4096)
        self._session.refresh()
        with open_sealer(self._journal, use_tpm=tpm, enrol=bool(tpm and reason), progress=progress) as sealer:
            seal = sealer.seal(reason)
        if command is None:
            return seal
        with _reporting_seal(seal):
            request = partial(witnessing.request_for, self._store, note := SignedNote.parse(seal.text))
            reply = witnessing.ask(command, request, self._last_witnessed())
            return self._record(witnessing.cosigned(Keyring().pins(), note, reply), seal.new_key)

    def verify(
        self,
        seal: AnyPath | None = None,
        *,
        keys: GivenKeys = None,
        level: str | None = None,
        progress: Progress | None = None,
    ) -> Audit:
        """`journal.verify`, and then every seal in the journal, the mirror and your own folder, and the TPM's counter.

        With `seal`, a file or its text, the result says what that one covers. `keys` are pinned in place of your own.
        """
        given = None if seal is None else _given(seal)
        found = audit.audit(self._journal, keys, given, check_level(level), progress, self._session.participants)
        is_usual = (seal, keys, level) == (None, None, None)  # else it may fail on what was given
        if found.ok:
            verified.passed(self._session, with_seals=keys is None)
        elif is_usual or not found.store_ok:
            verified.failed(self._session, found.problems, is_damage=not found.store_ok)
        return found

    def state(self, *, last: int = 5) -> SealState:
        """A quick look at the latest seals. It writes nothing, asks no TPM and trusts the cached hashes."""
        return audit.state(self._journal, max(check_count("last", last), 1))

    # Receipts

    def receipt(
        self, name: str, *, kind: str = "var", at: int | None = None, level: str | None = None, full: bool = False
    ) -> Receipt:
        """Seal, and prove one fact: a "var", "kv", "effect" or "check", as it is now or was after entry `at`.

        A `full` one also shows the code and the tasks in its chain. If the new seal lacks `level`, a recent one is used
        that has it and covers the fact.
        """
        level = check_level(level)
        self._session.refresh()
        version = self._version(kind, name, self._store.head() if at is None else self._store.entry(at).seq)
        with open_sealer(self._journal) as sealer:
            seal = sealer.seal()
        for note in itertools.chain([SignedNote.parse(seal.text)], self._recent()):
            if level in sealer.pins.judge(note).levels and note.checkpoint.size >= version.origin:
                return self._receipt(sealer, replace(seal, text=str(note)), version, level, full=full)
        raise _level_not_met(level, seal)

    def attest(self, name: str, *, nonce: str, kind: str = "var", level: str | None = None) -> Attested:
        """The present value, with a receipt in which the signer, and the TPM if there is one, answer `nonce`.

        Raises:
            Refused: it cannot be given at `level`.
        """
        self._session.require("seals.attest")
        self._session.refresh()
        return retried(partial(self._attest, kind, name, check_key("nonce", nonce), check_level(level)))

    def _attest(self, kind: str, name: str, nonce: str, level: str) -> Attested:
        version = self._version(kind, name, self._store.head())
        record = self._store.read(version)
        if record.erased:
            raise NotFound(
                f"The value of {kind} {name!r} was erased.", hint="A receipt without a nonce shows the write."
            )
        if kind == "effect" and (record.tag != "done" or record.value.get("unstored")):
            raise NotFound(f"Effect {name!r} has no result here.", hint="A receipt without a nonce shows its status.")
        digest = None
        if kind == "var":
            digest = receipts.data_hash(value := self._load(name))
        else:
            value = data.decode(record.value.get("result") if kind == "effect" else record.value)
        with open_sealer(self._journal) as sealer:
            seal = sealer.seal()
            if self._version(kind, name, seal.entries) != version:
                raise Conflict(f"{name!r} keeps changing.", hint="Ask again once it is at rest.", names=[name])
            note = SignedNote.parse(seal.text)
            where = {"seq": version.origin, "position": version.origin_part - 1, "name": version.key}
            said = {"branch": self._session.branch, "nonce": nonce, "data_hash": digest}
            statement = sealer.signer.sign_statement("attestation", checkpoint=note.body, **where, **said)
            if sealer.chip:
                note = note.signed([sealer.chip.quote(note.body, receipts.quote_nonce(statement))])
        if level not in sealer.pins.judge(note).levels:
            raise _level_not_met(level, seal)
        receipt = self._receipt(sealer, replace(seal, text=str(note)), version, level, statement)
        source = (kind == "var" and record.value.get("since")) or version.origin
        code, inputs = self._store.content(source, "code"), dict(self._store.facts(source, _SourceFacts).inputs)
        return Attested(**vars(receipt), value=value, code=code, inputs=inputs)

    def _version(self, kind: str, name: str, at: int) -> Version:
        if not isinstance(kind, str) or kind not in receipts.SPACES:
            raise BadInput(f"There is no kind {kind!r}.", hint=f"Use one of: {', '.join(receipts.SPACES)}.")
        space, key, worktree = receipts.SPACES[kind], check_key("name", name), self._store.worktree
        if kind == "check" and worktree:  # each worktree has evidence of its own
            key = f"{key}@{worktree}"
        version = self._store.version(space, key, on=self._session.branch, at=at)
        if version is None or version.tag is None:
            raise NotFound(
                f"There is no {kind} {name!r} on record after entry {at}.",
                hint=f"Check the name, and its kind: one of {', '.join(receipts.SPACES)}.",
            )
        return version

    def _receipt(
        self,
        sealer: "Sealer",
        seal: Seal,
        version: Version,
        level: str,
        statement: str | None = None,
        *,
        full: bool = False,
    ) -> Receipt:
        """Make a receipt, and check it as its reader will, so that a damaged store cannot hand out one that fails."""
        with self._store.snapshot() as snapshot:
            text = receipts.make(snapshot, seal.text, version, statement, full=full)
        fact = receipts.verify(text, "The receipt", sealer.pins, level, None)
        return Receipt(fact, fact.level, text, seal.new_key)

    # A witness that is reached by files

    def witness_request(self, *, since: int | None = None) -> str:
        """Seal, and return a request for `coldboot witness cosign`. `since` is the size that the witness last saw."""
        old = self._last_witnessed() if since is None else check_count("since", since)
        return str(witnessing.request_for(self._store, SignedNote.parse(self.seal().text), old))

    def add_cosignature(self, reply: str) -> Seal:
        """Record a witness's reply with the seal that it answers, which need not be the latest."""
        errors: list[Error] = []
        for note in self._recent():
            try:
                cosigned = witnessing.cosigned(Keyring().pins(), note, str(reply))
            except Error as error:
                errors.append(error)
            else:
                return self._record(cosigned, None)
        raise errors[0] if errors else NotFound("There is no seal to cosign.", hint="Run `coldboot witness ask`.")

    def _record(self, note: SignedNote, new_key: str | None) -> Seal:
        with open_sealer(self._journal, use_tpm=False) as sealer:
            return replace(sealer.record(note), new_key=new_key)

    def _recent(self) -> Iterator[SignedNote]:
        """The latest seals by pinned keys that the journal extends, newest first."""
        with self._store.snapshot() as snapshot:
            texts = [copy.text for _, copy in recorded_seals(snapshot, _RECENT)]
        journal, pins = self._journal, Keyring().pins()
        for text in texts:
            with suppress(BadInput):
                note = parse_seal(text, "It")
                with self._store.snapshot() as snapshot:
                    holds = journal.extends(snapshot, note.checkpoint)
                if holds and not pins.judge(note).objection():
                    yield note

    def _last_witnessed(self) -> int:
        pins = Keyring().pins()
        return next((note.checkpoint.size for note in self._recent() if pins.judge(note).witnesses), 0)


def _given(seal: AnyPath) -> GivenSeal:
    """Parse a seal, given its text or its file."""
    if isinstance(seal, str) and "\n" in seal:
        return GivenSeal("the given text", parse_seal(seal.lstrip("\ufeff").replace("\r\n", "\n"), "The given text"))
    return GivenSeal(str(seal), parse_seal(read_file(seal, MAX_BYTES), str(seal)))


def _level_not_met(level: str, seal: Seal) -> Refused:
    return Refused(
        f"The journal's latest seal is {seal.level}, and not {level}, so no receipt was made.{_new_key_sentence(seal)}",
        hint=f"Run `coldboot seal {'--tpm' if level == QUOTED else '--witness COMMAND'}` first.",
    )


def _new_key_sentence(seal: Seal) -> str:
    return f" Sealing made the key {seal.new_key}." if seal.new_key else ""


@contextmanager
def _reporting_seal(seal: Seal) -> Iterator[None]:
    """Add to any error that the seal itself was made."""
    try:
        yield
    except Error as error:
        error.args = (f"{error} The seal in entry {seal.seq} stays {seal.level}.{_new_key_sentence(seal)}",)
        raise


# Sealing


@contextmanager
def open_sealer(
    journal: SealedJournal, *, use_tpm: bool | None = None, enrol: bool = False, progress: Progress | None = None
) -> Iterator["Sealer"]:
    """A sealer, with its locks held. Once a journal is sealed with the TPM, it stays so until `use_tpm` is False."""
    journal.keyring.refuse_inside(journal.session.project)
    if not journal.keyring.has_signer():
        journal.session.require("seals.first_key")
    journal.session.author()
    journal.store.check_writable()
    with journal.log.lock(), ExitStack() as stack:
        wanted = _needs_tpm(journal) if use_tpm is None else use_tpm
        chip = stack.enter_context(tpm.connected(journal.keyring, journal.origin, enrol=enrol)) if wanted else None
        yield Sealer(journal, chip, progress)


def _needs_tpm(journal: SealedJournal) -> bool:
    last = journal.log.last()
    if last and last.tpm:
        return True
    was_quoted = last is None and any(journal.store.rows(SEAL_COUNT, limit=1))
    if not tpm.is_set_up(journal.keyring):
        if was_quoted:
            message = "This journal has been sealed with a TPM. None is set up here, so your seals carry no quote."
            warnings.warn(f"{message} `coldboot seal --tpm` sets one up.", SealWarning, stacklevel=5)
        return False
    if was_quoted:
        return True
    # A copy from before the TPM was used does not know that it is needed.
    with suppress(Refused), tpm.connected(journal.keyring, journal.origin) as chip:
        actual = chip.counter()
        return actual is not None and actual > (_announced(journal, journal.keyring.pins(), chip) or 0)
    return False


def _announced(journal: SealedJournal, pins: Pins, chip: tpm.Tpm) -> int | None:
    with journal.store.snapshot() as snapshot:
        return journal.announced_counter(snapshot, pins, chip.key.name)


class Sealer:
    """Makes and records the seals of one journal. Get one from `open_sealer`."""

    def __init__(self, journal: SealedJournal, chip: tpm.Tpm | None, progress: Progress | None) -> None:
        self.signer, self._new_key = journal.keyring.signer()
        self.pins = journal.keyring.pins()
        self.chip = chip
        self._journal = journal
        self._store = journal.store
        self._progress = progress

    def seal(self, restored: str | None = None) -> Seal:
        """Check what was sealed before, then sign the tree head, log it with the keys, and record it."""
        last, actual = self._journal.log.last(), self.chip.counter() if self.chip else None
        after = self._check(last, actual, restored)
        with self._store.snapshot() as snapshot:
            size, unchanged = snapshot.head(), self._unchanged(snapshot, last)
        if unchanged:
            return unchanged
        tree.fill(self._store, size, self._progress)
        with self._store.snapshot() as snapshot:
            checkpoint = self._checkpoint(snapshot, size, after)
            trail = sign_trail(snapshot, self.signer, checkpoint, after.size if after else 0, self._progress)
        note = self.signer.sign(str(checkpoint))
        if self.chip:
            self._count(self.chip, checkpoint, actual)
            note = note.signed([self.chip.quote(note.body, os.urandom(16))])
        self._journal.log.remember(LastSeal(str(note), trail, self._journal.place, bool(self.chip)))
        self._store.probe("remembered")
        return self.record(note, trail)

    def record(self, note: SignedNote, trail: str | None = None) -> Seal:
        size, level = note.checkpoint.size, self.pins.judge(note).level
        summary = f"sealed {counted(size, 'entry', 'entries')}: {level}"
        seq = self._commit(SEAL, summary, SealFacts(entries=size, seal=str(note), trail=trail))
        return self._described(seq, note)

    def _described(self, seq: int, note: SignedNote) -> Seal:
        found, size = self.pins.judge(note), note.checkpoint.size
        signer = str(found.signers[0])
        return Seal(seq, size, found.level, signer, found.witnesses, found.counter, str(note), self._new_key)

    def _commit(self, kind: Kind[F], summary: str, facts: F) -> int:
        """Append an entry in no run, since the seal of a handoff comes after its run has closed."""
        with Transaction(self._store, Author(self._journal.session.runs.actor)) as transaction:
            return transaction.commit(kind, summary, facts)

    def _unchanged(self, snapshot: Snapshot, last: LastSeal | None) -> Seal | None:
        """The last seal, if a new one would say no more."""
        if last is None or last.tpm != bool(self.chip) or uncovered(snapshot, last.checkpoint.size):
            return None
        for seq, copy in recorded_seals(snapshot, 1):
            with suppress(Malformed):
                note = SignedNote.parse(copy.text)
                verdict = self.pins.judge(note)
                is_sound = not verdict.faults and last.tpm == (verdict.counter is not None)
                if is_sound and note.body == str(last.checkpoint) and self.signer.key in verdict.signers:
                    return self._described(seq, note)
        return None

    def _checkpoint(self, snapshot: Snapshot, size: int, after: Checkpoint | None) -> Checkpoint:
        hasher = MerkleTree(snapshot).hash
        root = hasher(0, size)
        if after and not tree.is_consistent(*after[1:], size, root, tree.consistency_proof(hasher, after.size, size)):
            raise Damaged(
                "The hashes that sealing has cached disagree with one another, so nothing was sealed.",
                hint="Run `coldboot verify`. If it finds nothing else, `coldboot gc` builds them again.",
            )
        return Checkpoint(self._journal.origin, size, root)

    # What was sealed before

    def _check(self, last: LastSeal | None, actual: int | None, restored: str | None) -> Checkpoint | None:
        """Refuse a journal that has lost sealed entries. Returns the last seal, if the quick check was enough."""
        announced = _announced(self._journal, self.pins, self.chip) if self.chip else None
        rollback = self._journal.counter_problem(actual, announced)
        if last and not rollback and restored is None and (trail := Trail.read(self.pins, last.trail, last.checkpoint)):
            with self._store.snapshot() as snapshot:
                if self._journal.holds(snapshot, last.checkpoint, trail):
                    return last.checkpoint
        comparison = audit.SealComparison(self._journal.id, self.pins, self._progress)
        comparison.add(self._journal.log.copies)
        comparison.add(self._journal.mirrored)
        with self._store.snapshot() as snapshot:
            comparison.compare(snapshot)
            doubts = [comparison.locate(snapshot, each).sentence for each in comparison.unexplained[:1]]
        if rollback:
            doubts.append(rollback)
        if doubts and restored is None:
            if last and last.place != self._journal.place:
                doubts.append(f"You last sealed this journal in {last.place}.")
            raise Refused(
                f"{' '.join(doubts)} Nothing was sealed.",
                hint="Find out why. If you restored a backup, or this copy replaces another, put that on record: "
                "coldboot seal --restored REASON",
            )
        tree.repair(self._store)
        if restored is not None:
            self._record_restore(restored, comparison.broken)
        return None

    def _record_restore(self, reason: str, broken: list[Checkpoint]) -> None:
        with self._store.snapshot() as snapshot:
            checkpoint = self._checkpoint(snapshot, snapshot.head(), None)
            sign_trail(snapshot, self.signer, checkpoint, 0, self._progress)  # a damaged chain is no backup
        given_up = list(map(audit.short_name, broken))
        for start in range(0, len(given_up) or 1, _SEALS_A_RESTORE):
            seals = given_up[start : start + _SEALS_A_RESTORE]
            statement = self.signer.sign_statement("restore", checkpoint=str(checkpoint), reason=reason, seals=seals)
            self._commit(SEAL_RESTORE, f"accepted a restore: {reason}", SealRestoreFacts(statement=statement))

    # The counter

    def _count(self, chip: tpm.Tpm, checkpoint: Checkpoint, actual: int | None) -> None:
        """Raise the TPM's counter, after announcing its new value in the journal."""
        announced = _announced(self._journal, self.pins, chip)
        if actual is None:
            write_private(self._journal.log.new_counter, "")
            actual, announced = chip.start_counter(), None
            self._store.probe("counter_started")
        # Past any value that was announced and never reached, or a copy from that time would pass for this one.
        counter = max(actual, announced or 0) + 1
        statement = self.signer.sign_statement("count", checkpoint=str(checkpoint), tpm=chip.key.name, counter=counter)
        summary = f"about to raise the TPM's counter to {counter}"
        self._commit(SEAL_COUNT, summary, CountFacts(entries=checkpoint.size, statement=statement))
        self._journal.log.new_counter.unlink(missing_ok=True)
        self._store.probe("announced")
        for _ in range(counter - actual):
            chip.increment()
        self._store.probe("counted")
