"""How entries are encoded and hashed. docs/format.md is the specification."""

import json
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from coldboot.base.errors import Damaged
from coldboot.store import formats
from coldboot.store.backend import PartRow
from coldboot.store.model import EVERY_BRANCH, Author, EntryRow, Part, Version

ABOUT = "about"  # part 0 of every entry: a one-line summary
FACTS = "facts"  # part 1: names and numbers that the store itself relies on
WRITE = "write"  # sets or deletes one key
VALUE, KEPT_VALUE = "value", "kept"  # follows its write
NEVER_ERASED = (FACTS, WRITE, KEPT_VALUE)
NO_HASH = "0" * 64
SALT_BYTES = 16
ADDRESS_BYTES = 32
ERASED = Part("erased", None)

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
# RFC 8785, for a flat object with ASCII keys whose values are text, whole numbers or null.
_canonical_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode


def leaf_hash(data: bytes) -> bytes:
    """The RFC 6962 hash of a leaf."""
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def left_size(size: int) -> int:
    """The leaves in the left subtree: the largest power of two below `size`."""
    return 1 << (size - 1).bit_length() - 1


def tree_root(leaves: Sequence[bytes]) -> bytes:
    """The RFC 6962 tree head over leaf hashes."""
    if len(leaves) <= 1:
        return leaves[0] if leaves else sha256().digest()
    split = left_size(len(leaves))
    return node_hash(tree_root(leaves[:split]), tree_root(leaves[split:]))


def part_digest(salt: bytes, body: bytes, blobs: bytes) -> bytes:
    return leaf_hash(salt + len(body).to_bytes(8, "big") + body + blobs)


def encode_part(part: Part, salt: bytes | None = None) -> PartRow:
    salt = salt or os.urandom(SALT_BYTES)
    body = to_json([part.name, part.content]).encode()
    blobs = bytes.fromhex("".join(part.blobs))
    return PartRow(salt, body, blobs, part_digest(salt, body, blobs))


def decode_part(row: PartRow | None, seq: int) -> Part:
    """A stored part, or ERASED. Raises Damaged if it is missing or does not match its digest."""
    if row is not None and row.erased_by is not None:
        return ERASED
    if row is None or not is_intact(row):
        raise damaged_entry(seq)
    name, content = json.loads(row.body)
    return Part(name, content, addresses_in(row.blobs))


def addresses_in(blobs: bytes) -> tuple[str, ...]:
    return tuple(blobs.hex(" ", ADDRESS_BYTES).split())


def is_intact(row: PartRow) -> bool:
    return (
        type(row.salt) is type(row.body) is type(row.blobs) is type(row.digest) is bytes
        and len(row.salt) == SALT_BYTES
        and part_digest(row.salt, row.body, row.blobs) == row.digest
    )


def damaged_entry(seq: int) -> Damaged:
    return Damaged(
        f"Entry {seq} of the journal is missing or was changed.",
        hint="Run `coldboot verify` to see the extent, and restore the store from a backup.",
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def encode_header(
    *,
    journal: str,
    seq: int,
    at: str,
    author: Author,
    kind: str,
    commit: str,
    prev: str,
    parts: list[PartRow],
) -> bytes:
    """An entry's header, whose leaf hash is the entry's hash."""
    header = _canonical_json(
        {
            "format": formats.current(),
            "journal": journal,
            "seq": seq,
            "at": at,
            "actor": author.actor,
            "run": author.run,
            "branch": author.branch,
            "kind": kind,
            "commit": commit,
            "prev": prev,
            "parts": tree_root([part.digest for part in parts]).hex(),
        }
    )
    return header.encode()


def around_the_link(header: bytes) -> tuple[bytes, bytes, bytes]:
    """What a header has before its `prev`, between that and its `seq`, and after. Text in it has no bare quote."""
    before, prev, rest = header.partition(b'"prev":"')
    between, seq, number = rest[len(NO_HASH) :].partition(b'"seq":')
    return before + prev, between + seq, number.lstrip(b"0123456789")


def index(header: bytes, parts: Sequence[Part]) -> tuple[EntryRow, list[Version]]:
    """The rows that an entry implies. A commit inserts them, and `verify` expects to find them."""
    fields: dict[str, Any] = json.loads(header)
    versions = [
        Version(
            branch=EVERY_BRANCH if part.content["history"] else fields["branch"],
            space=part.content["space"],
            key=part.content["key"],
            seq=fields["seq"],
            part=position,
            tag=part.content["tag"],
            origin=fields["seq"] if part.content["origin"] is None else part.content["origin"][0],
            origin_part=position + 1 if part.content["origin"] is None else part.content["origin"][1],
        )
        for position, part in enumerate(parts)
        if part.name == WRITE
    ]
    entry = EntryRow(
        seq=fields["seq"],
        actor=fields["actor"],
        run=fields["run"],
        branch=fields["branch"],
        kind=fields["kind"],
        commit_id=fields["commit"],
        changes_state=any(version.branch != EVERY_BRANCH for version in versions),
        header=header,
        hash=leaf_hash(header).hex(),
    )
    return entry, versions
