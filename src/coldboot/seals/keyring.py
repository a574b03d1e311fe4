"""The user's folder of keys: the private keys, the pinned public ones, and a log of all that they have sealed.

It is outside every project, so no project's config can move it and no restored backup rolls it back.
"""

import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from coldboot.base import disk, locks, system, text
from coldboot.base.disk import AnyPath
from coldboot.base.errors import BadInput, Error, NotFound, Refused, StoreError
from coldboot.base.system import fs, ospath
from coldboot.base.text import one_line
from coldboot.seals.kinds import SIGNER_FILE, folder_name
from coldboot.seals.signatures import (
    MAX_BYTES,
    SIGNER,
    WITNESS,
    Checkpoint,
    Key,
    Pins,
    SignedNote,
    Signer,
    looks_private,
)
from coldboot.store.model import known_to

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

GivenKeys = AnyPath | Iterable[AnyPath] | None
_FILES = {SIGNER: SIGNER_FILE, WITNESS: "witness.pem"}
_OWN_NAMES = {*_FILES.values(), "lock", "pinned", "sealed", "tpm", "tpm.json", "witnessed"}
_LONGEST_LAST_SEAL = 1 << 20
_OURS = re.compile(rb'\Z|coldboot/\S+\s+\d+\s|old \d+\s|\{\s*"format": ?"coldboot/receipt/')


@dataclass(frozen=True)
class Keys:
    """What `coldboot keys` shows."""

    folder: str
    signer: str | None
    pinned: list[str]


class Keyring:
    """The user's private keys, and the public keys that they have pinned."""

    def __init__(self) -> None:
        self.folder = Path(system.keys_folder())
        self._pinned = self.folder / "pinned"

    def has_signer(self) -> bool:
        return _exists(self.folder / _FILES[SIGNER])

    def _own(self) -> Key | None:
        return _signer(SIGNER, _load(self.folder / _FILES[SIGNER])).key if self.has_signer() else None

    def refuse_inside(self, project: Path) -> None:
        if Path(ospath.realpath(self.folder)).is_relative_to(project):
            raise Refused(
                f"The folder of keys, {self.folder}, is inside the project, where its agent could read them.",
                hint="Set COLDBOOT_KEYS to a folder outside the project.",
            )

    def signer(self, kind: bytes = SIGNER) -> tuple[Signer, str | None]:
        """The private key, and its file if it had to be made."""
        path = self.folder / _FILES[kind]
        with locked_folder(self.folder):
            is_new = not os.path.lexists(path)
            signer = self._make(kind) if is_new else _signer(kind, _load(path))
            if kind == SIGNER:  # so that its seals outlast the file
                self._pin([signer.key])
        return signer, str(path) if is_new else None

    def rotate(self) -> Key:
        """Destroy the private key and make another. The old one stays pinned, so its seals still count."""
        with locked_folder(self.folder):
            if not self.has_signer():
                raise Refused(f"{self.folder} has no key to rotate.", hint="`coldboot seal` makes the first.")
            self._pin(self.pinned())
            return self._make(SIGNER).key

    def _make(self, kind: bytes) -> Signer:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        signer = _signer(kind, Ed25519PrivateKey.generate())
        if set(os.listdir(self.folder)) <= _OWN_NAMES:
            write_private(self.folder / ".gitignore", "*\n")  # people keep their config folders in git
        self._pin([signer.key] if kind == SIGNER else [])
        pem = signer.private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        write_private(self.folder / _FILES[kind], pem.decode())
        return signer

    def pin(self, keys: Iterable[Key]) -> None:
        with locked_folder(self.folder):
            self._pin(keys)

    def _pin(self, keys: Iterable[Key]) -> None:
        known = self._listed()
        if new := [str(key) for key in dict.fromkeys(keys) if key not in known]:
            before = (_read_private(self._pinned, MAX_BYTES) or "").splitlines()
            write_private(self._pinned, "\n".join([*before, *new, ""]))

    def unpin(self, name: str) -> Key:
        """Stop trusting a key, for the seals that it has already made too."""
        with locked_folder(self.folder):
            key = next((each for each in self.pinned() if name.strip() in (each.name, str(each))), None)
            if key is None:
                raise NotFound("No such key is pinned.", hint="`coldboot keys` lists them. Give one, or its name.")
            if key == self._own():
                raise Refused(f"{key.name} is the key that you sign with.", hint="Run `coldboot keys rotate` first.")
            lines = read_file(self._pinned, MAX_BYTES).splitlines()
            write_private(self._pinned, "".join(f"{line}\n" for line in lines if line.strip() != str(key)))
        return key

    def pinned(self) -> list[Key]:
        """The trusted keys. The user's own is among them, even if its file was copied here alone."""
        keys = self._listed()
        with suppress(Error):  # sealing says what is wrong with it
            keys += filter(None, [self._own()])
        return list(dict.fromkeys(keys))

    def _listed(self) -> list[Key]:
        return _keys_in(_read_private(self._pinned, MAX_BYTES) or "", self._pinned)

    def pins(self, given: GivenKeys = None) -> Pins:
        """The keys that are given, or else the user's own."""
        return Pins(self.pinned() if given is None else keys_from(given))

    def describe(self) -> Keys:
        own = self._own()
        return Keys(str(self.folder), str(own) if own else None, list(map(str, self.pinned())))


def keys_from(given: GivenKeys) -> list[Key]:
    """Parse public keys, each given as its text or as a file with one on each line."""
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    keys = []
    for each in listed:
        if not isinstance(each, str | os.PathLike):
            raise BadInput(f"A key is text or a path, not {type(each).__name__}.", hint="`coldboot keys` shows yours.")
        is_key = isinstance(each, str) and not os.path.exists(each) and ("+" in each or looks_private(each))
        keys += [Key.parse(str(each))] if is_key else _keys_in(read_file(each, MAX_BYTES), each)
    if not keys:
        where = "".join(f" in {each}" for each in listed[:1])
        raise BadInput(f"There is no key to pin{where}.", hint="Give what `coldboot keys` prints for the signer.")
    return keys


def _keys_in(content: str, path: AnyPath) -> list[Key]:
    lines = [line.strip() for line in content.split("\n")]
    try:
        return [Key.parse(line) for line in lines if line and not line.startswith("#")]
    except BadInput as error:
        raise BadInput(f"In {path}: {error}", hint=error.hint) from None


def _signer(kind: bytes, private: "Ed25519PrivateKey") -> Signer:
    return Signer(Key.of(kind, private.public_key().public_bytes_raw()), private)


def _load(path: Path) -> "Ed25519PrivateKey":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    pem = _read_private(path, MAX_BYTES) or ""
    if not fs.is_private(path):
        raise Refused(
            f"Others can read or change the private key {path}, so it was not used.",
            hint=f"Make it yours alone, as by `chmod 600 {path}`. If it may be copied, run `coldboot keys rotate`.",
        )
    try:
        private = load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        private = None
    if not isinstance(private, Ed25519PrivateKey):
        raise BadInput(
            f"{path} is not an Ed25519 private key in PEM without a password.",
            hint="Restore it from a backup, or make a new one with `coldboot keys rotate`.",
        )
    return private


# What was sealed


class SealCopy(NamedTuple):
    """A seal as it was found somewhere, not yet believed."""

    where: str  # such as "in entry 12"
    text: str
    trail: str | None = None


class LastSeal(NamedTuple):
    """The latest seal that the user made of a journal."""

    seal: str
    trail: str
    place: str  # the store that was sealed, to tell it from a copy
    tpm: bool

    @property
    def checkpoint(self) -> Checkpoint:
        return SignedNote.parse(self.seal).checkpoint


class SealLog:
    """What this user has signed for one journal, under any of their keys."""

    def __init__(self, keyring: Keyring, journal: str) -> None:
        self._folder = keyring.folder / "sealed" / folder_name(journal)
        self._last, self._all = self._folder / "last.json", self._folder / "all.jsonl"
        self.new_counter: Path = self._folder / "new-counter"  # present until the journal knows of the TPM's counter

    def lock(self) -> AbstractContextManager[None]:
        return locked_folder(self._folder)

    def last(self) -> LastSeal | None:
        return _last_in(self._last)

    def replaced(self, place: str) -> Iterator[Checkpoint]:
        """The last seals of other journals that were in this place."""
        for path in sorted(self._folder.parent.glob(f"*/{self._last.name}")):
            with suppress(Error):
                if path != self._last and (last := _last_in(path)) and last.place == place:
                    yield last.checkpoint

    def remember(self, last: LastSeal) -> None:
        with self._all.open("a") as log:  # a line that a kill tears must not take the next with it
            log.write("\n" + json.dumps([last.seal, last.trail, last.place]))
        write_private(self._last, json.dumps(last._asdict()))

    def copies(self) -> Iterator[SealCopy]:
        if last := self.last():
            yield SealCopy(f"kept in {self._folder}", last.seal, last.trail)
        yield from (copy for copy, _ in self.all())

    def all(self) -> Iterator[tuple[SealCopy, str]]:
        """Each seal with the place where it was made, the oldest first."""
        try:
            with suppress(FileNotFoundError, NotADirectoryError), self._all.open("rb") as log:
                for line in log:
                    with suppress(ValueError, TypeError):
                        seal, trail, place = json.loads(line)
                        yield SealCopy(f"kept in {self._folder}", str(seal), trail), place
        except OSError as error:
            raise _unusable(self._all, error) from error


def _last_in(path: Path) -> LastSeal | None:
    try:
        if (content := _read_private(path, _LONGEST_LAST_SEAL)) is None:
            return None
        last = LastSeal(**known_to(LastSeal, json.loads(content)))
        return last if last.checkpoint else None
    except (ValueError, TypeError, AttributeError):
        raise Refused(
            f"{path}, which says what you last sealed, is damaged.",
            hint="Delete it. The next seal then checks the journal against every earlier seal.",
        ) from None


# Files that people name


def read_file(path: AnyPath, limit: int, *, plain_only: bool = False) -> str:
    """A small file's text. `plain_only` is for one that nobody named, which could be a pipe or a link to a device."""
    try:
        if plain_only and not stat.S_ISREG(os.lstat(path).st_mode):
            raise BadInput(f"{path} is not a plain file.", hint="Remove it.")
        with open(os.fspath(path), "rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError, TypeError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise BadInput(f"{one_line(str(path), 200)} cannot be read: {why}.", hint="Check the path.") from None
    if len(content) > limit:
        raise BadInput(f"{path} is over {text.size(limit)}, so it is no such file.", hint="Check the path.")
    return text.decode(content, str(path))


def write_file(path: AnyPath, content: str) -> None:
    """Write a seal, receipt or request where the user asked. It replaces an earlier one, and nothing else."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as earlier:
                if not _OURS.match(earlier.read(100)):
                    raise BadInput(
                        f"{path} is something other than an earlier seal or receipt, so it was left alone.",
                        hint="Choose a new name. With nothing new, the same seal is written again.",
                    )
            disk.replace(Path(path).resolve(), content.encode())  # a full disk must not cost the earlier one
        else:
            Path(path).write_bytes(content.encode())
    except OSError as error:
        raise BadInput(
            f"{path} cannot be written: {error.strerror}. The seal is in the journal.",
            hint="Give another path. With nothing new, the same seal is written again.",
        ) from None


# Files in the folder of keys


def _read_private(path: Path, limit: int) -> str | None:
    """A file in the folder of keys, or None if there is none."""
    if not _exists(path):
        return None
    try:
        path.open("rb").close()
    except OSError as error:
        raise _unusable(path, error) from error
    return read_file(path, limit)


def write_private(path: Path, content: str) -> None:
    """Write a file durably, for its owner alone. The caller holds the folder's lock."""
    with disk.replacing(path, 0o600, safety="durable", draft=(draft := path.with_name(f".{path.name}.new"))) as file:
        fs.make_private(draft)
        file.write(content.encode())


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Make a private folder, and hold its lock against other threads and processes."""
    try:
        _make_folder(folder)
        with locks.locked(folder / "lock", flags=os.O_RDWR | os.O_CREAT):
            yield
    except OSError as error:
        raise _unusable(folder, error) from error


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        fs.make_private(folder)
        fs.sync_folder(folder.parent)


def _exists(path: Path) -> bool:
    """Raises StoreError for a file that is out of reach, which must not pass for one that was never made."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise _unusable(path, error) from error
    return True


def _unusable(path: Path, error: OSError) -> StoreError:
    return StoreError(
        f"{error.filename or path} cannot be used: {error.strerror}.",
        hint="Fix that, or set COLDBOOT_KEYS to a folder of your own outside the project.",
    )
