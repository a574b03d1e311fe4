"""Moving through versions. Each move appends an entry and erases none."""

from dataclasses import dataclass

from coldboot.errors import BadInput, Conflict, Refused
from coldboot.store import chain
from coldboot.store.backend import Query, Reader, Version
from coldboot.store.model import BRANCHES, MAIN, Author, Entry, Space, check_key
from coldboot.store.store import Store, read_record
from coldboot.store.transaction import Transaction, describe_moves

UNDO = "undo"


@dataclass(frozen=True)
class Undone:
    """Entry `seq` reverted entry `undid`."""

    seq: int
    undid: Entry


def fork(store: Store, author: Author, name: str, at: int | None = None) -> None:
    """Start a branch that sees the author's branch as it was after entry `at`. Nothing is copied."""
    check_key("branch name", name)
    with Transaction(store, author) as transaction:
        if name == MAIN or transaction.get(BRANCHES, name):
            raise BadInput(f"Branch {name!r} already exists.", hint="Choose another name.")
        point = transaction.snapshot if at is None else store.entry(at).seq
        transaction.put(BRANCHES, name, {"parent": author.branch, "at": point})
        transaction.commit("fork", f"forked {name} from {author.branch} at entry {point}")


def undo(store: Store, author: Author) -> Undone:
    """Revert the actor's latest change of state on this branch that is not yet undone."""
    with Transaction(store, author) as transaction:
        target = _undo_target(store, author, transaction.snapshot)
        writes = [part.content for part in store.parts(target.seq) if part.name == chain.WRITE]
        moved = []
        with store.backend.reading() as reader:
            for space, key in ((Space(each["space"]), each["key"]) for each in writes if not each["history"]):
                before, written, current = (
                    store.find(reader, author.branch, space, key, at)
                    for at in (target.seq - 1, target.seq, transaction.snapshot)
                )
                if current and _origin(reader, current) != _origin(reader, written):
                    moved.append((key, current.seq))
                if before and before.tag is not None:
                    old = read_record(reader, before)
                    transaction.put(space, key, old.value, tag=old.tag, blobs=old.blobs, origin=old.origin)
                else:
                    transaction.delete(space, key, origin=_origin(reader, before))
            if moved:
                raise Conflict(
                    f"Entry {target.seq} cannot be undone: {describe_moves(reader, moved)}. Nothing was written.",
                    hint="Have the later change undone first, or assign the value that you want.",
                    names=[key for key, _ in moved],
                )
        seq = transaction.commit(UNDO, f"undid entry {target.seq}: {target.summary}", undid=target.seq)
    return Undone(seq, target)


def _origin(reader: Reader, version: Version | None) -> int:
    return read_record(reader, version).origin if version else 0


def _undo_target(store: Store, author: Author, snapshot: int) -> Entry:
    before = snapshot + 1
    while True:
        query = Query(
            before=before,
            actor=author.actor,
            branch=author.branch,
            changes_state=True,
            newest_first=True,
            limit=1,
        )
        entry = next(store.entries(query), None)
        if entry is None:
            raise Refused(
                f"{author.actor} has nothing to undo on branch {author.branch}.",
                hint="Undo reverts your own changes only. `coldboot log` shows who made each one.",
            )
        if entry.kind != UNDO:
            return entry
        # All that this actor did between an undo and its target is undone already.
        before = store.about(entry.seq)["undid"]
