"""Whether the ledger still has every effect that was on record here. While it does not, no new effect is sent.

A store can be deleted, or put back from a backup. So each change to the ledger is also added to a *mark*, a small file
outside the store, whose last line names the journal's head at that time. While the journal has that entry, it has all
before it. Only when it does not are the mark's keys compared with the ledger's, since the mirror or an import may have
brought them back.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from coldboot.base import locks
from coldboot.base.errors import EffectUnknown, Error
from coldboot.base.text import counted
from coldboot.effects import clones
from coldboot.effects.keys import ALIAS_PREFIX, alias_of, is_alias
from coldboot.effects.model import APPROVED, DENIED, DONE, FAILED, PENDING, STATUSES, UNKNOWN, WAITING
from coldboot.effects.register import ACCEPT, BLOCKING, EFFECTS, AcceptFacts, attempt_of, attempts_behind, is_approved
from coldboot.store import ledger_mark, location, state_folder
from coldboot.store.kinds import Facts, Kind
from coldboot.store.ledger_mark import CHECKED, LOCAL, Mark, Marked, line_for
from coldboot.store.model import Author, Head, Record, Version
from coldboot.store.queries import Queries, Snapshot
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction, retried

IMPORT = Kind("import", Facts, "An import kept effects from running again.")
REMEDY = "To go on from the ledger as it is, a person can run `coldboot effects accept`."
_MOST_FROM_A_SERVER = 1000  # of each status. A restore loses the newest, and a new container must not read them all


class _Known(NamedTuple):
    """What a mark says of one key."""

    status: str
    attempt: str  # the first since the key was last free
    void: frozenset[str]  # the approvals that were spent or taken back


class _Gap(NamedTuple):
    """What a mark knows and the ledger does not."""

    last: str  # the mark's last line
    lost: list[tuple[str, _Known]]  # each key, or its alias where the ledger lacks the key
    is_back: bool  # the project has used a server since, whose effects it cannot see


class Continuity:
    """Keeps a store's marks, and checks the ledger against them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = session.store
        self._where = location.Location.of_open(session.project, session.store)
        self._covered: set[str] = set()  # the last lines of marks whose keys were all found in the ledger

    @cached_property
    def _own(self) -> list[Mark]:
        """The places of this store's mark."""
        address = self._store.address
        name = ledger_mark.name_on_server(address, self._store.journal_id) if address else LOCAL
        return [Mark(folder / name) for folder in self._where.marks]

    @cached_property
    def _earlier(self) -> list[Mark]:
        """On a server: the marks of the local store, of what was at this address, and of this journal at another."""
        if (address := self._store.address) is None:
            return []
        patterns = LOCAL, ledger_mark.name_on_server(address, "*"), f"server-*-{self._store.journal_id}"
        found = ledger_mark.find(self._where.marks, *patterns)
        return [mark for mark in found if mark.file.name != self._own[0].file.name]

    # Checking

    def problem(self) -> str | None:
        """Why effects are held, if they are. Refresh the session first."""
        gaps = list(self._gaps())
        if any(gap.is_back for gap in gaps):
            return "this project has used a PostgreSQL workspace, and this ledger may lack effects that were made there"
        if lost := {key for gap in gaps for key, _ in gap.lost}:
            return (
                f"this ledger has lost the record of {counted(len(lost), 'effect')}, "
                "as when a store is deleted or put back from a backup"
            )
        return None

    def notice(self) -> str | None:
        problem = self.problem()
        return problem and f"New effects are refused: {problem}. {REMEDY}"

    def warnings(self) -> list[str]:
        """That effects are held, and each key that two clones have used."""
        twice = [f"{each.sentence} {each.advice}" for each in clones.find_doubles(self._store)]
        return [*filter(None, [self.notice()]), *twice]

    def require(self, key: str, head: Head) -> None:
        """Raise EffectUnknown if effects are held. `head` is an entry that the journal is known to have."""
        if not self._store.address and all(mark.last() in (None, line_for(head)) for mark in self._own):
            return
        if problem := self.problem():
            if not self._store.address:  # the project may have moved since this process opened it
                state_folder.refuse_if_moved(location.state_of(self._session.project))
            raise EffectUnknown(
                f"Effect {key!r} may or may not have happened: {problem}. Nothing was sent.",
                hint=f"Do not use a new key. Bring back a newer copy if there is one. {REMEDY}",
                key=key,
            )

    def _gaps(self) -> Iterator[_Gap]:
        for mark in (*self._own, *self._earlier):
            last = mark.last()
            if last is None or last in self._covered or (self._store.address and last.startswith(CHECKED)):
                continue
            with self._store.snapshot() as snapshot:
                if ledger_mark.is_in(snapshot, last):
                    continue
            marked = _read(mark)  # before the ledger is read, so that another caller's new key is in that too
            with self._store.snapshot() as snapshot:
                gap = self._gap(snapshot, marked, last)
            if gap:
                yield gap

    def _gap(self, snapshot: Snapshot, marked: dict[str, _Known], last: str) -> _Gap | None:
        if last in self._covered:
            return None
        if not any(last in each.facts.marks for each in snapshot.entries(ACCEPT)):
            gap = _Gap(last, list(_lost(snapshot, marked)), ledger_mark.has_moved(last) and not self._store.address)
            if gap.lost or gap.is_back:
                return gap
        self._covered.add(last)
        return None

    # Keeping the mark

    def start(self) -> None:
        """Give a mark to a local ledger that has effects and none, such as one that was imported or copied here."""
        if not self._store.address and not self._own[0].last():
            with suppress(Error), locks.briefly():
                if self._store.last_versions(EFFECTS, 1):
                    self.record()

    def record(self) -> None:
        """Call it after each change to the ledger, and before any call. A mark that cannot be written stops nothing."""
        is_kept = False
        for mark in self._own:
            if not is_kept or mark.last():
                with suppress(OSError, Error), mark.adding(), self._store.snapshot() as snapshot:
                    self._bring_up_to_date(snapshot, mark)
                    is_kept = True
        for mark in self._earlier:
            if is_kept and mark.file.name == LOCAL and not (last := mark.last() or CHECKED).startswith(CHECKED):
                self._close(mark, last)

    def record_one(self, transaction: Transaction, key: str, now: Marked) -> None:
        """`record` after a commit that changed one key. If only that is new to the mark, it need not read the store."""
        before, after, (mark, *others) = transaction.seen, transaction.appended, (*self._own, *self._earlier)
        is_only_news = after.seq == before.seq + 1 and not any(each.last() for each in others)
        if not (is_only_news and mark.add_after(line_for(before), {_name(key): now}, line_for(after))):
            self.record()

    def _bring_up_to_date(self, snapshot: Snapshot, mark: Mark) -> None:
        last, head = mark.last(), snapshot.tip()
        most = _MOST_FROM_A_SERVER if self._store.address else None
        if last is None:
            mark.add(_to_mark(snapshot, _newest(snapshot, 0, most)), line_for(head))
        elif ledger_mark.is_in(snapshot, last):
            if changed := _changed(snapshot, ledger_mark.seq_in(last) or 0, head, most):
                mark.add(_to_mark(snapshot, changed), line_for(head))
        else:
            is_whole = not self._gap(snapshot, known := _read(mark), last)
            news = {
                name: now
                for name, now in _to_mark(snapshot, _newest(snapshot, 0, most)).items()
                if (name not in known or known[name].status != now.status) and (is_whole or now.status in BLOCKING)
            }
            mark.add(news, line_for(head) if is_whole else last)

    def _close(self, local: Mark, last: str) -> None:
        """Once a server has the local store's keys, they are not asked of the project's other workspaces."""
        with suppress(OSError, Error), local.adding(), self._store.snapshot() as snapshot:
            if ledger_mark.is_in(snapshot, last) or not self._gap(snapshot, _read(local), last):
                local.add({}, ledger_mark.moved_line(CHECKED))

    # A person's decision

    def accept(self) -> list[str] | None:
        """Let effects go on. Returns the keys that were lost, which still block, or None if nothing was held."""
        self._session.require("effects.accept")
        self._session.refresh()
        lost = retried(self._accept)
        if lost is not None:
            self._store.set_notice(None)
            self.record()
        return lost

    def _accept(self) -> list[str] | None:
        with self._session.begin() as transaction:
            if not (gaps := list(self._gaps())):
                return None
            lost = _merged(each for gap in gaps for each in gap.lost)
            plain = clones.keys_behind_aliases(self._store, lost)
            for key, marked in lost.items():
                record = transaction.get(EFFECTS, key)
                tag, value = _in_place_of(marked, (record.value if record else None) or {})
                if marked.attempt:
                    use = clones.Use(attempts=[marked.attempt], status=tag, source=None)
                    clones.note_uses(transaction, plain.get(key, key), [use])
                if record and record.tag == DONE:  # by another clone too
                    tag, value = _in_place_of(marked._replace(status=DONE), {})
                transaction.put(EFFECTS, key, value, tag=tag)
            marks = [gap.last for gap in gaps]  # in the entry, since a mark may be read-only
            summary = f"accepted a ledger that had lost {counted(len(lost), 'effect')}"
            transaction.commit(ACCEPT, summary, AcceptFacts(marks=marks))
        return list(lost)


# Adding to a mark


def _changed(snapshot: Snapshot, since: int, head: Head, most: int | None) -> list[Version]:
    keys = [key for space, key in snapshot.touched(since, head.seq) if space == EFFECTS.name]
    if len(keys) > len(STATUSES):  # fewer round trips
        return _newest(snapshot, since, min(len(keys), most or len(keys)))
    return [version for key in keys if (version := snapshot.version(EFFECTS, key))]


def _newest(snapshot: Snapshot, since: int, most: int | None) -> list[Version]:
    return [each for tag in STATUSES for each in snapshot.tagged_versions(EFFECTS, tag, most) if each.seq > since]


def _to_mark(snapshot: Snapshot, versions: list[Version]) -> dict[str, Marked]:
    return {_name(each.key): Marked(each.tag, _id_of(snapshot, each)) for each in versions if each.tag}


def _id_of(snapshot: Snapshot, version: Version) -> str:
    """The id of an attempt, which tells a lost key from another clone's use of it, or that of an approval."""
    if version.tag == PENDING:
        return attempt_of(snapshot, version.seq)
    return snapshot.row(version.seq).commit_id if version.tag == APPROVED else ""


# Comparing a mark with the ledger


def _read(mark: Mark) -> dict[str, _Known]:
    known: dict[str, _Known] = {}
    approvals: dict[str, str] = {}
    for name, now in mark.lines():
        if now.status in STATUSES and is_alias(_alias(name)):
            was, attempt, void = known.get(name) or _Known("", "", frozenset())
            if was == DONE:
                continue
            if (approval := approvals.pop(name, now.id)) != now.id:
                void |= {approval}
            if now.status == APPROVED:
                approvals[name] = now.id
            known[name] = _Known(now.status, (attempt or now.id) if now.status in BLOCKING else "", void)
    return known


def _alias(name: str) -> str:
    return ALIAS_PREFIX + name.removeprefix(ALIAS_PREFIX)


def _name(key: str) -> str:
    """What a mark calls a key: its hash. An alias is a record of its own, so it keeps its prefix."""
    alias = alias_of(key)
    return alias if alias == key else alias.removeprefix(ALIAS_PREFIX)


def _lost(snapshot: Snapshot, marked: dict[str, _Known]) -> Iterator[tuple[str, _Known]]:
    """The keys that blocked and no longer do, and those whose spent approval has come back."""
    now: dict[str, dict[str, str]] = {}  # by alias: the status of each record
    for tag in STATUSES:
        for key in snapshot.tagged_keys(EFFECTS, tag):
            now.setdefault(alias_of(key), {})[key] = tag
    for name, was in marked.items():
        records = now.get(alias := _alias(name), {})
        if was.status in BLOCKING:
            attempts = clones.attempts_in_any_clone(snapshot, alias, records) if was.attempt and records else set()
            if attempts and was.attempt not in attempts and set(records.values()).intersection(BLOCKING):
                yield alias, was  # what the ledger has is another clone's use of the key
            elif not any(_still_blocks(snapshot, key, tag, was.status) for key, tag in records.items()):
                yield next(iter(records), alias), was
        elif was.void:
            latest = (snapshot.version(EFFECTS, key) for key in records)
            yield from ((each.key, was) for each in latest if each and _id_of(snapshot, each) in was.void)


def _merged(lost: Iterable[tuple[str, _Known]]) -> dict[str, _Known]:
    """One account of each key, which may be in two marks, and in each under two names."""
    merged: dict[str, _Known] = {}
    for key, one in lost:
        other = merged.get(key, one)
        status = max(one.status, other.status, key=lambda each: (each == DONE, each in BLOCKING))
        merged[key] = _Known(status, other.attempt or one.attempt, one.void)
    return merged


def _still_blocks(snapshot: Snapshot, key: str, tag: str, was: str) -> bool:
    if tag == DONE or was != DONE:
        return tag in BLOCKING
    # An outcome may never have reached git, and its intent blocks. An older record of our own could be sent again.
    record = snapshot.record(EFFECTS, key)
    return tag == UNKNOWN and record is not None and "source" in (record.value or {})


def _in_place_of(lost: _Known, known: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The status and value that stand for a record that was lost."""
    if lost.status not in BLOCKING:
        return WAITING, known | {"approved_by": None}
    attempts = {"attempts": [lost.attempt] if lost.attempt else []}
    if lost.status == DONE:
        note = "it was done, but the ledger that had its result was lost"
        return DONE, attempts | {"result": None, "unstored": note, "note": note}
    return UNKNOWN, attempts | {"note": "it was begun, and the ledger that had its record was lost"}


# An import


def reconcile_import(actor: str, old: Store | None, new: Store) -> None:
    """Before an imported store replaces one: keep every key that the old one holds, and void unspent approvals."""
    with Transaction(new, Author(actor)) as transaction:
        changed = set()
        for record in filter(is_approved, [*new.tagged(EFFECTS, APPROVED), *new.tagged(EFFECTS, FAILED)]):
            # It may have been spent since the export.
            transaction.put(EFFECTS, record.key, record.value and record.value | {"approved_by": None}, tag=WAITING)
            changed.add(record.key)
        if old:
            for record in [each for tag in STATUSES for each in old.tagged(EFFECTS, tag)]:
                theirs = new.record(EFFECTS, record.key)
                if theirs is None or _caution(record.tag) > _caution(theirs.tag):
                    tag = {PENDING: UNKNOWN, APPROVED: WAITING}.get(record.tag, record.tag)
                    transaction.put(EFFECTS, record.key, _with_attempts(old, record), tag=tag)
                    changed.add(record.key)
        if changed:
            transaction.commit(IMPORT, f"kept {len(changed)} effects from running again after an import")


def _with_attempts(old: Queries, record: Record) -> Any:
    """A record's value with the ids of its attempts, which are in entries that the import leaves behind."""
    if not record.value or record.tag not in BLOCKING:
        return record.value
    version = old.version(EFFECTS, record.key)
    attempts = attempts_behind(old, version) if version else []
    told = (use["attempts"] for use in record.value.get("uses", ()) if use["source"] == record.value.get("source"))
    return record.value | {"attempts": attempts or next(told, [])}


def _caution(status: str) -> int:
    return {DONE: 3, UNKNOWN: 2, PENDING: 2, DENIED: 1}.get(status, 0)
