"""What a database must offer to hold a workspace. tests/store/test_contract.py holds each one to this.

A back end has four parts: the journal, blobs, the search index (`model.Search`) and leases. The first three are
reached through a transaction, which is a Reader or a Writer. They only keep rows and bytes: hashing, conflicts,
branches and verification are the same for every back end, and live above this interface.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from coldboot.store.address import Address
from coldboot.store.model import Bytes, EntryRow, Head, Liveness, Search, Version

_Result = TypeVar("_Result")
LAST_CHARACTER = "\U0010ffff"  # not printable, so no key has it
BEST_SCORES = 4  # `find` looks at all passages with one of this many best scores, since copies may fill its limit


class PartRow(NamedTuple):
    """A part as it is stored. Once it is erased, only `digest` and `erased_by` are left."""

    salt: bytes
    body: bytes
    blobs: bytes
    digest: bytes
    erased_by: int | None = None


class Subtree(NamedTuple):
    """The RFC 6962 tree head over the 2**height entries after number `position * 2**height`."""

    height: int
    position: int
    hash: bytes


class Unchanged(NamedTuple):
    """The condition that a key has no version after entry `since`."""

    branch: str
    space: str
    key: str
    since: int


class Offer(NamedTuple):
    """An entry that is encoded to follow `seen`, and may as well follow later ones if its conditions hold."""

    seen: Head
    entry: EntryRow
    parts: Sequence[PartRow]
    versions: Sequence[Version]
    unchanged: Sequence[Unchanged]
    watched: Sequence[tuple[str, str]]  # each a space and a prefix, under which its branch has had no write


class StoredBlob(NamedTuple):
    compressed: bool
    data: Bytes


@dataclass(frozen=True)
class Query:
    """Entries with `after < seq < before` that match every field that is set."""

    after: int = 0
    before: int | None = None
    kind: str | None = None
    actor: str | None = None
    run: str | None = None
    branch: str | None = None
    changes_state: bool | None = None
    commit_id: str | None = None
    newest_first: bool = False
    limit: int | None = None


class JournalStorage(Protocol):
    """Entries and their parts, with two indexes: the versions of each key, and the hashes of subtrees.

    Only the methods that serve verify, export and gc may cost more as the journal grows.
    """

    # Entries

    def head(self) -> Head:
        """The last entry, from a record kept apart from the entries so that a cut tail shows."""

    def entries(self, query: Query) -> list[EntryRow]: ...

    def kinds(self) -> list[str]:
        """Those that its entries have, and perhaps more."""

    def parts(self, seq: int) -> list[PartRow]: ...

    def part(self, seq: int, position: int) -> PartRow | None: ...

    def erased_by(self, seq: int, position: int) -> int | None: ...

    def blob_lists(self) -> Iterator[tuple[int, bytes]]:
        """The entry and the blob addresses of each part that has any."""

    # Keys. Each method looks at one branch alone, and not at its ancestors.

    def version(self, branch: str, space: str, key: str, at: int) -> Version | None:
        """The newest version up to entry `at`."""

    def versions(self, branch: str, space: str, prefix: str, at: int) -> list[Version]:
        """`version` for every key that starts with `prefix`."""

    def keys_after(self, branch: str, space: str, prefix: str, after: str, limit: int) -> list[str]:
        """The next keys with a prefix that have ever been written on a branch, in order."""

    def latest(self, branch: str, space: str, key: str) -> Version | None:
        """The newest version, from the index that serves `tagged` and `versions`."""

    def history_of(self, branch: str, space: str, key: str) -> list[Version]:
        """Every version of one key, oldest first."""

    def touched(self, branch: str, after: int, upto: int) -> list[tuple[str, str]]:
        """The space and key of all that was written in that range, and perhaps of more."""

    def tagged(self, branch: str, space: str, tag: str, limit: int | None) -> list[Version]:
        """The newest versions that carry this tag, newest first."""

    def tagged_keys(self, branch: str, space: str, tag: str) -> Iterator[str]:
        """The keys of `tagged`, in any order, without holding them all."""

    def last_versions(self, branch: str, space: str, limit: int) -> list[Version]:
        """The newest versions of the live keys that sort last, the last first."""

    # Checks

    def subtree(self, height: int, position: int) -> bytes | None:
        """A hash from the cache that `put_subtrees` fills. It is not exported."""

    def counts(self) -> dict[str, int]:
        """The number of `entries`, `parts`, `versions`, `keys` (latest versions), `blobs` and `subtrees`."""

    def faults(self) -> list[str]:
        """What the database's own checks find wrong with its structure."""

    # Writes, which need a Writer

    def append(self, entry: EntryRow, parts: Sequence[PartRow], versions: Sequence[Version]) -> None: ...

    def erase(self, parts: Sequence[tuple[int, int]], by: int) -> None:
        """Empty these parts, each given by entry and position. `scrub` then removes what is left of them."""

    def put_subtrees(self, subtrees: Sequence[Subtree]) -> None:
        """Cache these hashes. One that is there already stays as it is."""

    def clear_subtrees(self) -> None: ...


class Staging(Protocol):
    """Blobs on their way into one commit. No reader sees them before it."""

    def add(self, address: str, blob: StoredBlob) -> None: ...

    def read(self, address: str) -> StoredBlob | None: ...

    def __contains__(self, address: str) -> bool: ...

    def flush(self) -> None:
        """Do the slow work of making the blobs durable, before the write lock is taken."""

    def discard(self) -> None:
        """Give the space back, unless the commit may have happened."""


class BlobStorage(Protocol):
    """Bytes by their address. `adopt` and `delete` need a Writer."""

    def get(self, address: str) -> StoredBlob:
        """Raises Damaged if the bytes are not there."""

    def has(self, address: str) -> bool:
        """Whether it is on record, even if its bytes have been lost."""

    def missing(self, addresses: Sequence[str]) -> list[str]:
        """Those whose bytes are plainly absent, without reading any."""

    def size(self, address: str) -> int:
        """The bytes that it takes as it is stored."""

    def addresses(self) -> Iterator[str]: ...

    def adopt(self, staging: Staging) -> None:
        """Make staged blobs part of this commit, in place of any stored under the same addresses."""

    def delete(self, addresses: Sequence[str]) -> None: ...


class LeaseStorage(Protocol):
    """Which tokens are held by a live process. Leases are not journaled, and belong to no transaction."""

    def hold(self, group: str, token: str, *, durable: bool = False) -> None:
        """Take a lease and keep renewing it, until `release` or this process's death.

        The trace of a `durable` one outlasts a power cut.
        """

    def release(self, group: str, token: str) -> None:
        """End a lease, or clear the trace of one whose process died."""

    def holders(self, group: str) -> dict[str, Liveness]:
        """Each token that was held and not released."""


@dataclass(slots=True)
class Reader:
    """A transaction that sees the store at one moment."""

    journal: JournalStorage
    blobs: BlobStorage
    search: Callable[[str], Search]  # the index of a space


class Writer(Reader):
    """A transaction that holds the workspace's write lock, and sees its own writes."""

    __slots__ = ()


class Backend(Protocol):
    """One workspace in a database, in the current format. It is safe to share between threads.

    Every failure is a StoreError.
    """

    journal_id: str
    cache_key: str
    """Goes into the name of a local cache that holds for this copy of the journal only."""
    is_shared: bool
    """Whether other machines may write to it."""
    probe: Callable[[str], None]
    """Called with the name of each point on the commit path, so that a test can stop the process there."""

    @property
    def leases(self) -> LeaseStorage: ...

    def close(self) -> None: ...

    # Transactions

    def head(self) -> Head:
        """What a new reader's would be, but cheaper."""

    def reading(self) -> AbstractContextManager[Reader]:
        """A reader of one unchanging moment. It blocks no writer."""

    def writing(self) -> AbstractContextManager[Writer]:
        """On exit its rows are all durable, or after an exception all gone."""

    def write(self, action: Callable[[Writer], _Result]) -> _Result:
        """`writing`, for work that can be done again if an attempt comes to nothing. It outlasts a brief outage."""

    def commit(self, commit_id: str, seen: Head, staging: Staging, write: Callable[[Writer], int]) -> int:
        """Have `write` append one entry as `writing` would, unless this commit has been made. Returns its number.

        `write` is called again if an attempt came to nothing. `seen` is the head that the work began at.
        """

    def check_writable(self) -> None:
        """Raise now if a commit is sure to be refused, before any work is done for it."""

    def stage(self) -> Staging: ...

    # Tenants

    def drop(self, first: Callable[[Reader], None]) -> None:
        """Call `first` under the write lock, and unless it raises, remove the workspace before any other write."""

    # Giving space back

    def steady(self) -> AbstractContextManager[None]:
        """While this is held, `scrub` waits, so a long reader finds every blob where its snapshot says."""

    def scrub(self, *, compact: bool = False) -> None:
        """Rewrite storage so that nothing erased or deleted is left in it. Safe to kill, and to repeat.

        Its cost follows what was erased, unless it has to `compact` the whole store as well.
        On a full disk it frees what it can, and then raises DiskFull if that left too little room for the rest.
        """

    def using_reserve(self) -> AbstractContextManager[None]:
        """For work that frees room. Its writes may use what was set aside for a full disk."""

    def loose_bytes(self) -> int:
        """The space that `scrub` would give back now, such as what killed commits left."""

    def needs_scrub(self) -> bool: ...

    # The notice

    def notice(self) -> str | None:
        """A warning that belongs to this copy of the store and not to its journal."""

    def set_notice(self, text: str | None) -> None: ...


class ServerBackend(Backend, Protocol):
    """One that has an address. Its tenants' workspaces use its connections, so close those first."""

    def offer(self, draft: Callable[[], Offer], staging: Staging) -> Head | None:
        """Append an entry, in a commit that others may share. None if it did not: then `commit` it."""

    def beside(self, address: Address, *, create: bool) -> Backend:
        """Another workspace on the same server. Raises NotFound if there is none, unless it may `create` it."""

    def tenants_with_open(self, watched: str) -> list[str]:
        """The refs of its tenants that have a key with a watched tag."""
