"""What a database must offer to hold a workspace. tests/store/test_contract.py holds it to this.

A back end keeps rows and bytes. Hashing, conflicts, branches and verification are the same for all of them,
and live above this interface.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

Bytes = bytes | bytearray | memoryview


class Head(NamedTuple):
    seq: int
    hash: str


class EntryRow(NamedTuple):
    seq: int
    actor: str
    run: str | None
    branch: str
    kind: str
    commit_id: str
    changes_state: bool
    header: bytes
    hash: str


class PartRow(NamedTuple):
    salt: bytes
    body: bytes
    blobs: bytes
    digest: bytes


class Version(NamedTuple):
    """Which part of which entry wrote a key. A tombstone has no tag."""

    branch: str
    space: str
    key: str
    seq: int
    part: int
    tag: str | None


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


class Reader(Protocol):
    """Committed rows. No method but `counts` and `faults` may cost more as the journal grows."""

    def head(self) -> Head:
        """The last entry, from a record kept apart from the entries so that a cut tail shows."""

    def entries(self, query: Query) -> list[EntryRow]: ...

    def parts(self, seq: int) -> list[PartRow]: ...

    def part(self, seq: int, position: int) -> PartRow | None: ...

    def version(self, branch: str, space: str, key: str, at: int) -> Version | None:
        """The newest version written on this very branch up to entry `at`."""

    def versions(self, branch: str, space: str, prefix: str, at: int) -> list[Version]:
        """`version` for every key that starts with `prefix`."""

    def latest(self, branch: str, space: str, key: str) -> Version | None:
        """The newest version, from the index that serves `tagged` and `versions`."""

    def tagged(self, branch: str, space: str, tag: str, limit: int | None) -> list[Version]:
        """The newest versions that carry this tag, newest first."""

    def blob(self, address: str) -> StoredBlob:
        """Raises Damaged if the bytes are not there."""

    def missing_blobs(self, addresses: Sequence[str]) -> list[str]:
        """Those that are plainly absent, without reading any."""

    def blob_addresses(self) -> Iterator[str]: ...

    def counts(self) -> dict[str, int]:
        """The number of `entries`, `parts`, `versions`, `keys` (latest versions) and `blobs`."""

    def faults(self) -> list[str]:
        """What the database's own checks find wrong with its structure."""


class Staging(Protocol):
    """Blobs on their way into one commit. No reader sees them before it."""

    def add(self, address: str, blob: StoredBlob) -> None: ...

    def read(self, address: str) -> StoredBlob | None: ...

    def flush(self) -> None:
        """Do the slow work of making the blobs durable, before the write lock is taken."""

    def discard(self) -> None:
        """Give the space back, unless the commit may have happened."""


class Writer(Reader, Protocol):
    def adopt(self, staging: Staging) -> None:
        """Make staged blobs part of this commit, in place of any stored under the same addresses."""

    def append(self, entry: EntryRow, parts: Sequence[PartRow], versions: Sequence[Version]) -> None: ...


class Backend(Protocol):
    """Safe to share between threads. Every failure is a StoreError."""

    journal_id: str
    probe: Callable[[str], None]
    """Called with the name of each point on the commit path, so that a test can stop the process there."""

    def reading(self) -> AbstractContextManager[Reader]:
        """A reader of one unchanging moment. It blocks no writer."""

    def writing(self) -> AbstractContextManager[Writer]:
        """The only writer for now. On exit its rows are all durable, or after an exception all gone."""

    def stage(self) -> Staging: ...

    def hold(self, group: str, token: str, *, durable: bool = False) -> None:
        """Show that this process is alive, until `release` or its death. Holds are not journaled."""

    def release(self, group: str, token: str) -> None:
        """End a hold, or clear the trace of one whose process died."""

    def holders(self, group: str) -> dict[str, bool]:
        """Each token that was held and not released, and whether its process still lives."""

    def close(self) -> None: ...
