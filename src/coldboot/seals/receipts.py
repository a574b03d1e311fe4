"""Receipts. One shows one write and its chain. All else in it is hashes, which the salts keep from being guessed."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

from coldboot.base import data
from coldboot.base.disk import AnyPath
from coldboot.base.errors import BadInput, Refused
from coldboot.seals import chains
from coldboot.seals.keyring import GivenKeys, Keyring, read_file
from coldboot.seals.signatures import (
    QUOTED,
    Checkpoint,
    Malformed,
    Pins,
    SignatureVerdict,
    SignedNote,
    check_level,
    from_base64,
    origin_of,
    to_base64,
)
from coldboot.store import chain, sources, tree
from coldboot.store.model import Part, Space, Version
from coldboot.store.queries import Snapshot
from coldboot.store.tree import MerkleTree

SPACES = {
    "var": Space("var"),
    "kv": Space("kv"),
    "effect": Space("effect", history=True),
    "check": Space("evidence", history=True),
}
MAX_BYTES = 64 << 20
NO_VALUE: Any = object()
_FORMAT = "coldboot/receipt/v1"
_KINDS = {space.name: kind for kind, space in SPACES.items()}


@dataclass(frozen=True)
class Fact:
    """What a receipt proves: entry `seq`, of a journal that was sealed at `entries`, wrote this."""

    kind: str
    name: str
    status: str | None  # of an effect or a check
    value: Any  # as JSON; for a variable, its description
    value_hash: str | None  # of a variable's stored bytes
    has_value: bool  # False if the receipt shows the write alone, as after an erasure
    seq: int
    at: datetime
    actor: str
    run: str | None
    branch: str
    journal: str
    entries: int
    level: str
    signer: str
    witnesses: list[str]
    counter: int | None
    nonce: str | None  # with one, the signer also says that this was the latest version on `current_on`
    current_on: str | None
    data_hash: str | None  # and that a variable loaded as plain data with this hash
    chain: Sequence[chains.Link] = field(default=(), kw_only=True)  # the entries that it was made from
    approved_by: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Receipt:
    """A receipt that was just made, with the fact that it proves."""

    fact: Fact
    level: str
    text: str  # the file to hand over
    new_key: str | None


@dataclass(frozen=True)
class Attested(Receipt):
    """A receipt that answers a nonce, with the value itself."""

    value: Any
    code: str | None  # the cell that wrote it, and the variables that the cell read. The receipt shows neither
    inputs: dict[str, int]


# Making one


def make(snapshot: Snapshot, seal: str, version: Version, attestation: str | None = None, *, full: bool = False) -> str:
    """A receipt's text. A value that an undo or a merge put back is proved in the entry that first wrote it."""
    size, seq = SignedNote.parse(seal).checkpoint.size, version.origin
    receipt = {
        "format": _FORMAT,
        "seal": seal,
        **_entry(snapshot, size, seq, [version.origin_part - 1, version.origin_part]),
        "position": version.origin_part - 1,
        "attestation": attestation,
    }
    wanted, linked = (sources.PART, *(chains.WORDS if full else ())), []
    for each in chains.entries_behind(snapshot, version, size):
        places = [place for place, part in enumerate(snapshot.parts(each)) if part.name in wanted]
        linked.append(_entry(snapshot, size, each, places) | {"positions": places})
    return json.dumps(receipt | ({"chain": linked} if linked else {}), indent=1) + "\n"


def _entry(snapshot: Snapshot, size: int, seq: int, positions: list[int]) -> dict[str, Any]:
    """An entry's header and some of its parts, each with its proof."""
    rows = snapshot.part_rows(seq)
    digests = [row.digest for row in rows]
    shown = [
        {
            "salt": to_base64(rows[position].salt),
            "body": rows[position].body.decode(),
            "blobs": to_base64(rows[position].blobs),
            "proof": _proof_text(tree.inclusion_proof(lambda a, b: chain.tree_root(digests[a:b]), position, len(rows))),
        }
        for position in positions
        if snapshot.part(seq, position) is not chain.ERASED
    ]
    proof = _proof_text(tree.inclusion_proof(MerkleTree(snapshot).hash, seq - 1, size))
    return {"header": snapshot.row(seq).header.decode(), "proof": proof, "of": len(rows), "parts": shown}


def _proof_text(proof: list[bytes]) -> list[str]:
    return list(map(to_base64, proof))


def quote_nonce(attestation: str) -> bytes:
    return sha256(SignedNote.parse(attestation).body.encode()).digest()


# Checking one


class _Shown(NamedTuple):
    """A part that a receipt discloses, with the proof that it is in its entry."""

    salt: bytes
    body: bytes
    blobs: bytes
    proof: list[bytes]


class _Entry(NamedTuple):
    """An entry that a receipt discloses some of, with the proof that it is in the journal."""

    header: bytes
    proof: list[bytes]
    of: int
    parts: dict[int, _Shown]  # by position


class _Parsed(NamedTuple):
    note: SignedNote
    checkpoint: Checkpoint
    entry: _Entry
    position: int
    attestation: str | None
    chain: list[_Entry]


def verify_receipt(
    receipt: AnyPath,
    *,
    keys: GivenKeys = None,
    level: str | None = None,
    nonce: str | None = None,
    value: object = NO_VALUE,
) -> Fact:
    """What a receipt proves, given as its file or its text. It needs no workspace, and runs no stored code.

    `keys` are pinned in place of your own. `value` has to be the variable's or the key's, or the effect's result.

    Raises:
        Error: it is no receipt, is not genuine, is below `level`, or answers another `nonce`.
    """
    fact = verify(*_text_of(receipt), Keyring().pins(keys), check_level(level), nonce)
    if value is not NO_VALUE:
        _check_value(fact, value)
    return fact


def _text_of(receipt: AnyPath) -> tuple[str, str]:
    """A receipt's text and a name for it, given its text or its file."""
    if isinstance(receipt, str) and (text := receipt.lstrip("\ufeff \t\r\n")).startswith("{"):
        return text, "The receipt"
    return read_file(receipt, MAX_BYTES), str(receipt)


def verify(text: str, name: str, pins: Pins, level: str, nonce: str | None) -> Fact:
    """What a receipt proves. Raises BadInput if it is none, and Refused if it proves less than was asked."""
    try:
        if len(text) > MAX_BYTES:
            raise Malformed(f"it is over {MAX_BYTES >> 20} MiB")
        receipt = _parse(text)
        verdict = pins.judge(receipt.note)
        if objection := verdict.objection(level):
            hint = "Pin the keys that you trust with --key, or ask for another receipt."
            raise Refused(f"{name} is refused: its seal {objection}", hint=hint)
        fact = _proved(receipt, verdict, name)
    except Refused:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        why = error if isinstance(error, Malformed) else "it is not JSON of the right form"
        hint = "Give a file that `coldboot receipt make` wrote."
        raise BadInput(f"{name} is not a receipt: {why}.", hint=hint) from None
    fact = _attested(receipt, fact, verdict, name) if receipt.attestation is not None else fact
    if nonce is not None and fact.nonce != nonce:
        how = "answers no nonce" if fact.nonce is None else "answers another nonce, so it is a replay"
        raise Refused(f"{name} is refused: it {how}.", hint="Ask again for attested state, with your nonce.")
    return fact


def _parse(text: str) -> _Parsed:
    try:
        receipt = json.loads(text)
    except json.JSONDecodeError as error:
        raise Malformed(f"line {error.lineno} is not JSON" if text.strip() else "it is empty") from None
    if _field(receipt, "format", str) != _FORMAT:
        raise Malformed("its format is not one that this coldboot reads")
    note, parts = SignedNote.parse(_field(receipt, "seal", str)), _field(receipt, "parts", list)
    if len(parts) not in (1, 2) or not 0 <= _field(receipt, "position", int) < _field(receipt, "of", int) < 1 << 32:
        raise Malformed("it does not show one write of one entry")
    entry = _entry_in(receipt, range(receipt["position"], receipt["position"] + len(parts)))
    if len(linked := _field(receipt, "chain", list, type(None)) or []) > 2 * sources.MOST_LINKS:
        raise Malformed("its chain is too long")
    entries = [_entry_in(each, _field(each, "positions", list)) for each in linked]
    attestation = _field(receipt, "attestation", str, type(None))
    return _Parsed(note, note.checkpoint, entry, receipt["position"], attestation, entries)


def _entry_in(holder: object, positions: Iterable[int]) -> _Entry:
    shown = [
        _Shown(
            from_base64(_field(part, "salt", str), "a salt", chain.SALT_BYTES),
            _field(part, "body", str).encode(),
            from_base64(_field(part, "blobs", str), "a list of blobs"),
            _proof_in(part),
        )
        for part in _field(holder, "parts", list)
    ]
    parts = dict(zip(positions, shown, strict=True))
    if not all(type(position) is int and 0 <= position < _field(holder, "of", int) < 1 << 32 for position in parts):
        raise Malformed("it shows a part that its entry cannot have")
    return _Entry(_field(holder, "header", str).encode(), _proof_in(holder), _field(holder, "of", int), parts)


def _field(holder: object, name: str, *kinds: type) -> Any:
    if not isinstance(holder, dict) or type(holder.get(name)) not in kinds:
        raise Malformed(f"its {name} is missing or of the wrong type")
    return holder.get(name)


def _proof_in(holder: object) -> list[bytes]:
    if len(hashes := _field(holder, "proof", list)) > 63:
        raise Malformed("a proof is too long")
    return [from_base64(str(each), "a hash", 32) for each in hashes]


def _proved_parts(entry: _Entry, checkpoint: Checkpoint, name: str) -> list[Part]:
    header, (origin, size, root) = json.loads(entry.header), checkpoint
    leaf, seq = chain.leaf_hash(entry.header), _field(header, "seq", int)
    if not tree.is_included(leaf, seq - 1, size, entry.proof, root) or origin_of(header["journal"]) != origin:
        raise _forged(name, "its entry is not in the sealed journal")
    for position, part in entry.parts.items():
        digest = chain.part_digest(part.salt, part.body, part.blobs)
        if not tree.is_included(digest, position, entry.of, part.proof, bytes.fromhex(header["parts"])):
            raise _forged(name, f"what it shows is not in entry {seq}")
    return [Part(*json.loads(part.body)) for part in entry.parts.values()]


def _proved(receipt: _Parsed, verdict: SignatureVerdict, name: str) -> Fact:
    write, *rest = _proved_parts(receipt.entry, receipt.checkpoint, name)
    header = json.loads(receipt.entry.header)
    is_write = write.name == chain.WRITE and write.content["origin"] is None and write.content["tag"] is not None
    if not is_write or any(part.name != chain.VALUE for part in rest) or write.content["space"] not in _KINDS:
        raise _forged(name, "what it shows is not a key and its value")
    kind, value = _KINDS[write.content["space"]], rest[0].content if rest else None
    since = value.get("since") if kind == "var" and value else None
    value, value_hash = _of_variable(value) if kind == "var" and value else (value, None)
    shown = [(e.header, {p.name: p.content for p in _proved_parts(e, receipt.checkpoint, name)}) for e in receipt.chain]
    starts = chains.Start(write.content["space"], write.content["key"], since or header["seq"])
    linked = chains.links(shown, chains.marks_of(write.content["space"], write.content["key"], value))
    if not chains.is_whole(shown, starts):
        raise _forged(name, "its chain has lost an entry, or has one that is not behind its fact")
    return Fact(
        kind=kind,
        name=_field(write.content, "key", str),
        status=str(write.content["tag"]) if SPACES[kind].history else None,
        value=value,
        value_hash=value_hash,
        has_value=bool(rest),
        seq=header["seq"],
        at=datetime.fromisoformat(header["at"]),
        **{each: header[each] for each in ("actor", "run", "branch", "journal")},
        entries=receipt.checkpoint.size,
        level=verdict.level,
        signer=str(verdict.signers[0]),
        witnesses=verdict.witnesses,
        counter=verdict.counter,
        nonce=None,
        current_on=None,
        data_hash=None,
        chain=linked,
        approved_by=value.get("approved_by") if kind == "effect" and isinstance(value, dict) else None,
    )


def _of_variable(record: dict[str, Any]) -> tuple[object, str | None]:
    """Its description, and the hash of its bytes if it has any."""
    if "recipe" in record:
        return {"recipe": record["recipe"]}, None
    return record["about"], None if record["lost"] else str(record["unit"])


def _attested(receipt: _Parsed, fact: Fact, verdict: SignatureVerdict, name: str) -> Fact:
    shape = {"checkpoint": str, "seq": int, "position": int, "name": str, "branch": str, "nonce": str}
    said = Pins(verdict.signers[:1]).statement(receipt.attestation, "attestation", **shape, data_hash=str | None)
    about = receipt.note.body, fact.seq, receipt.position, fact.name
    if not said or tuple(said.values())[:4] != about:
        raise _forged(name, "its attestation is not the signer's, or is of something else")
    if fact.level == QUOTED and verdict.quote_nonce != quote_nonce(receipt.attestation or ""):
        raise _forged(name, "its TPM quote was made for another nonce, and is replayed here")
    return replace(fact, nonce=said["nonce"], current_on=said["branch"], data_hash=said["data_hash"])


def _check_value(fact: Fact, value: object) -> None:
    """Raise Refused unless this is the value that a receipt proves."""
    if not fact.has_value:
        raise Refused(f"The receipt shows no value for {fact.name!r}.", hint="It proves the write alone.")
    is_effect = fact.kind == "effect" and isinstance(fact.value, dict)
    if is_effect and (fact.status != "done" or fact.value.get("unstored")):
        raise Refused(
            f"The receipt shows no result for the effect {fact.name!r}, whose status is {fact.status}.",
            hint="Do not rely on it for one.",
        )
    if fact.data_hash:
        is_same = data_hash(value) == fact.data_hash
    elif fact.kind == "var":
        raise Refused(
            f"The receipt hashes only the stored bytes of {fact.name!r}, and equal values can differ in those.",
            hint="Ask for a receipt with a nonce. If the variable is plain data, that one has a hash of the data.",
        )
    else:
        stored = fact.value.get("result", NO_VALUE) if is_effect else fact.value
        try:
            is_same = stored is not NO_VALUE and _canonical_json(data.encode(value)) == _canonical_json(stored)
        except data.NoStoredForm:
            is_same = False
    if not is_same:
        raise Refused(f"That is not the value that the receipt proves for {fact.name!r}.", hint="Do not rely on it.")


def _forged(name: str, why: str) -> Refused:
    return Refused(f"{name} is not genuine: {why}.", hint="Do not rely on it. Ask for another.")


# One hash for plain data that is equal, whoever made it and however it is stored


def data_hash(value: object) -> str | None:
    """A value's hash. None unless it is made of JSON types, dates, decimals, bytes, sets, arrays and tables."""
    try:
        return sha256(_canonical_json(_Canonical().encode(value)).encode()).hexdigest()
    except data.NoStoredForm:
        return None


def plain(name: str, value: object) -> object:
    """A copy with the same `data_hash` that needs no class of the user's, and so can go to a worker."""
    encoder = data.WireEncoder()
    try:
        return data.decode(encoder.encode(value), {"attachment": lambda place: bytes(encoder.attachments[place])})
    except data.NoStoredForm as problem:
        raise Refused(
            f"A cell can have only plain data attested, and {name!r} is not: {problem}.",
            hint="Ask for seals.receipt(name), or attest it from outside the cell.",
        ) from None


class _Canonical(data.WireEncoder):
    def _other(self, value: Any, depth: int) -> Any:
        if isinstance(value, bytes | bytearray | memoryview):
            return {"$": ["sha256", sha256(value).hexdigest()]}
        return super()._other(value, depth)


def _canonical_json(stored: object) -> str:
    """JSON text to which the order of a dict's or a set's items makes no difference."""
    return _compact(json.loads(json.dumps(stored), object_hook=_in_order))


def _in_order(fields: dict[str, Any]) -> dict[str, Any]:
    match fields:
        case {"$": ["dict" | "set" as kind, list(items)]}:
            return {"$": [kind, sorted(items, key=_compact)]}
    return fields


def _compact(stored: object) -> str:
    return json.dumps(stored, sort_keys=True, separators=(",", ":"))
