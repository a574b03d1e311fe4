"""Keeping a worktree's files and the journal in step, one process at a time. `outflow.py` writes the files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from coldboot.base import git, locks
from coldboot.base.errors import Busy, Error, StoreError
from coldboot.base.text import counted, one_line
from coldboot.effects.register import key_on_record
from coldboot.mirror import packing
from coldboot.mirror.cards import Card
from coldboot.mirror.effects import EffectCards
from coldboot.mirror.files import CardFiles, Erasure
from coldboot.mirror.folder import FileContent, Watcher, kind_in, size_in
from coldboot.mirror.outflow import Outflow, recover
from coldboot.mirror.state import SyncState
from coldboot.store import erasure, ledger_mark, location, state_folder
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import MAIN
from coldboot.store.runs import Runs
from coldboot.store.session import Session
from coldboot.store.state_folder import translated
from coldboot.store.store import Store
from coldboot.store.transaction import retried

ACTOR = "mirror"
ERASURE = Kind("mirror.erase", Facts, "What another clone had erased was erased here too.")
PUT_OFF = (
    "of notes and effects are still being read, so some are missing here or out of date. `coldboot status` waits for "
    "them, and shows any effect in doubt."
)
_BYTES_AT_ONCE, _BYTES_IN_A_HURRY = 4 << 20, 1 << 20
_ABOUT_RULES = re.compile(rb"^(?:rule|retired|forgotten|erased): ", re.MULTILINE)

_Batch = dict[str, tuple[FileContent, list[Card]]]  # by file


class Sync:
    """Keeps one worktree's files and the journal in step.

    Its methods return sentences about files that need a person, and raise StoreError if they cannot do their work.
    """

    def __init__(self, project: Path, store: Store) -> None:
        self._store = store
        self._history = project / location.HISTORY
        self._state_folder = location.state_of(project)
        self.state = SyncState(self._state_folder, store.worktree, store.cache_key)
        # Reading joins no run, and what comes in must not set off the mirror again.
        self._files = CardFiles(Session(project, store, Runs(store, ACTOR, None), MAIN), self.state)
        self._was_busy = False
        if store.address:
            with translated(self._state_folder):
                state_folder.mark_as_moved(self._state_folder, store.address)

    @cached_property
    def _intake(self) -> "_Intake":
        return _Intake(self._files, self.state)

    @contextmanager
    def _alone(self, seconds: float | None = None) -> Iterator[None]:
        """Hold the mirror's lock, which keeps out this process's other threads too."""
        with translated(self._state_folder), self.state.lock(seconds=seconds), translated(self._history):
            self._files.folder.check()
            if not ledger_mark.is_in(self._store, basis := self.state.basis()):  # the store is from a backup
                self.state.clear()
                vars(self).pop("_intake", None)
            try:
                yield
            finally:
                if (now := ledger_mark.line_for(self._store.tip())) != basis:
                    self.state.set_basis(now)

    def write_out(self) -> list[str]:
        """Bring the files up to the journal's head."""
        with translated(self._state_folder):
            if self.state.written() == self._store.head():  # without the lock, which a read-only folder refuses
                return []
        with self._alone():
            return self._write_out()

    def pack(self, *, is_pause: bool) -> None:
        """Join loose files, if there are enough new ones."""
        with translated(self._state_folder):
            if self.state.new_files() < (packing.AT_A_PAUSE if is_pause else packing.WHILE_AT_WORK):
                return
        with suppress(Busy), self._alone(0), self.state.lock("git", seconds=0):  # it can wait for the next time
            packing.pack(self._files, self.state)

    def _write_out(self) -> list[str]:
        since = self.state.written()
        if since == (head := self._store.head()):
            return []
        outflow = Outflow(self._files, self.state, since if since is not None and since < head else None)
        outflow.run()
        # Mending a broken file can bring back content that was seen before, which then has to be blanked.
        self.state.saw(dict.fromkeys(outflow.unpurged, FileContent(data=b"", stamp="")))
        return [
            f"{file} cannot be read, and may still hold what was forgotten or erased. Take it out by hand."
            for file in outflow.unpurged
        ]

    def take_in(self, warn: Callable[[list[str]], object]) -> list[str]:
        """Add to the journal what the files hold. First it writes out, and warns if it cannot."""
        with self._alone():
            return self._catch_up(warn)

    def take_in_for_a_reader(self, warn: Callable[[list[str]], object], *, in_a_hurry: bool) -> list[str]:
        """`take_in`, which waits only a moment for the lock: its holder may be stopped, and twice does no harm."""
        with ExitStack() as stack:
            stack.enter_context(locks.briefly())
            try:
                stack.enter_context(self._alone(0 if self._was_busy else None))
            except Busy:
                self._was_busy = True
                state = SyncState(self._state_folder, self._store.worktree, self._store.cache_key, read_only=True)
                with translated(self._history):
                    self._files.folder.check()
                    return _Intake(self._files, state).run(in_a_hurry=in_a_hurry)
            self._was_busy = False
            return self._catch_up(warn, in_a_hurry=in_a_hurry)

    def _catch_up(self, warn: Callable[[list[str]], object], *, in_a_hurry: bool = False) -> list[str]:
        try:
            with translated(self._history):
                warn(self._write_out())
        except StoreError as error:
            warn([behind(error)])
        return self._intake.run(in_a_hurry=in_a_hurry)

    def unreadable(self, key: str) -> list[str]:
        """The files that were skipped, and that by their names may block this key."""
        return [file for file in self._intake.skipped if self._files.effects.may_hold(file, key)]

    def refill(self) -> int:
        """Make the folder, and write all that it lacks. Returns the number of new files."""
        with self._alone():
            outflow = Outflow(self._files, self.state, None if self._files.folder.exists(location.HISTORY) else 0)
            self._files.folder.make()
            outflow.refill()
        self.pack(is_pause=True)
        return outflow.written

    def is_contested(self, key: str) -> bool:
        """Whether a file holds this key against the intent that is pending here."""
        with self._alone():
            self._intake.run()
            is_waiting = (EffectCards.name, key) in self._intake.waiting
        return is_waiting or key_on_record(self._store, key) != key


def behind(error: StoreError) -> str:
    """The warning for files that could not be written."""
    return f"The journal is ahead of {location.HISTORY}/, which could not be written. {error} {error.hint}"


class _Intake:
    """From files to the journal. Only files that have changed are read.

    Hold the mirror's lock, unless the state is read-only. Then it writes to the journal alone.
    """

    def __init__(self, files: CardFiles, state: SyncState) -> None:
        self.waiting: set[tuple[str, str]] = set()  # the kind and subject of each card that could not come in yet
        self._files = files
        self._state = state
        self._watcher = Watcher(files.folder, state.folder_cache)
        self._skipped: dict[str, tuple[str, str]] = {}  # by file: its stamp, and why
        self._again: set[str] = set()  # the files to read at the next look, even if they have not changed
        self._adopts = files.session.store.worktree is None  # from removed worktrees, once in a process

    @property
    def skipped(self) -> list[str]:
        return list(self._skipped)

    def run(self, *, in_a_hurry: bool = False) -> list[str]:
        """Returns a sentence for each file that is being skipped, and one if some were put off."""
        try:
            stamps, may_be_gone = self._watcher.look([*self._skipped, *self._again])
            self._skipped = {file: each for file, each in self._skipped.items() if stamps.get(file) == each[0]}
            self._again, self.waiting = set(), set()
            changed = {file: stamp for file, stamp in stamps.items() if not self._state.has_stamp(file, stamp)}
            put_off = self._can_wait(changed) if in_a_hurry else set()
            self._again |= put_off
            for batch in self._batches({file: stamp for file, stamp in changed.items() if file not in put_off}):
                self._take(batch)
            if not self._state.read_only:
                self._recover(may_be_gone)
                self._watcher.settle([*self._skipped, *self._again])
        except BaseException:
            self._watcher.lose_track()
            raise
        sentences = [sentence for _, sentence in self._skipped.values()]
        return [f"{counted(len(put_off), 'file')} {PUT_OFF}", *sentences] if put_off else sentences

    def _can_wait(self, changed: dict[str, str]) -> set[str]:
        """If there is too much to read, as in a fresh clone: the effects, and the notes that bear on no rule."""
        if sum(map(size_in, changed.values())) < _BYTES_IN_A_HURRY:
            return set()

        def may_bear_on_a_rule(file: str) -> bool:
            with suppress(Error):
                return bool((content := self._files.folder.read(file)) and _ABOUT_RULES.search(content.data))
            return True

        kinds = {file: kind_in(file) for file in changed}
        return {
            file
            for file, kind in kinds.items()
            if kind == "effect" or (kind == "note" and not may_bear_on_a_rule(file))
        }

    def _recover(self, may_be_gone: Callable[[str], bool] | None) -> None:
        if self._adopts and self._state.adopt(partial(git.is_removed_worktree, self._files.session.project)):
            self._again.update(recover(self._files, self._state, lambda file: True))
        elif may_be_gone:
            self._again.update(recover(self._files, self._state, may_be_gone))
        self._adopts = False

    def _batches(self, changed: dict[str, str]) -> Iterator[_Batch]:
        """The cards of these files, a few MiB at a time. Names sort by time, so versions mostly arrive in order."""
        batch: _Batch = {}
        together: _Batch = {}
        size = 0
        for file in sorted(changed.keys() - self._skipped.keys()):
            if (read := self._read(file, changed[file])) is None:
                continue
            if all(self._files.kinds[card.kind].is_piecemeal for card in read[1]):
                batch[file], size = read, size + len(read[0].data)
            else:
                together[file] = read
            if size > _BYTES_AT_ONCE:
                yield batch
                batch, size = {}, 0
        if batch or together:
            yield batch | together

    def _read(self, file: str, stamp: str) -> tuple[FileContent, list[Card]] | None:
        content = None
        try:
            if (content := self._files.folder.read(file)) is None:
                return None
            is_known = self._state.has_content(file, content)
            return content, [] if is_known else [card for _, card in self._files.cards_in(file, content)]
        except Error as error:
            self._skip(file, content.stamp if content else stamp, f"{one_line(str(error), 300)} {error.hint}")
            return None

    def _skip(self, file: str, stamp: str, why: str) -> None:
        self._skipped[file] = stamp, f"{one_line(file, 300)} was skipped. {why}"

    def _take(self, batch: _Batch) -> None:
        by_kind, erasures = defaultdict(list), set[Erasure]()
        for _, found in batch.values():
            for card in found:
                by_kind[self._files.kinds[card.kind]].append(card)
        for kind, found in by_kind.items():
            taken = retried(partial(kind.take, found))
            for file, why in taken.skipped.items():
                self._skip(file, batch[file][0].stamp, why)
            is_busy = bool(taken.forgotten and git.unfinished(self._files.session.project))  # a change would block it
            erasures.update(Erasure(kind, key, is_ours=False) for key in taken.forgotten if not is_busy)
            if waiting := taken.waiting | (taken.forgotten if is_busy else set()):
                self.waiting.update((kind.name, subject) for subject in waiting)
                self._again.update(card.file for card in found if kind.subject_for(kind.subject(card)) in waiting)
        if blanks := [card for found in by_kind.values() for card in found if card.has("erased") and not card.edit]:
            retried(partial(self._follow_erasures, blanks))
        if self._state.read_only:
            return
        if erasures:
            self._files.purge(erasures)
        if told := {card.file for card in by_kind[self._files.kinds[EffectCards.name]]}:
            self._state.expect(dict.fromkeys(told - self._state.expected().keys(), 0))
        self._state.saw({file: batch[file][0] for file in batch.keys() - self._again - self._skipped.keys()})

    def _follow_erasures(self, blanks: list[Card]) -> None:
        """Erase what came from files that are now blank, and what quotes it. What was made here stays."""
        session, doomed = self._files.session, set[erasure.Place]()
        with session.begin() as transaction:
            with session.store.snapshot() as snapshot:
                copies = [
                    version
                    for card in blanks
                    for version in self._files.kinds[card.kind].erased_by(snapshot, card)
                    if Kind.named(snapshot.row(version.seq).kind).is_from_mirror and snapshot.read(version).value
                ]
                for copy in copies:  # its entry may hold others too, so it does not go whole
                    reach = erasure.reach_of(snapshot, copy.seq)
                    doomed.add((copy.seq, copy.origin_part))
                    doomed.update(place for place in reach.parts if place[0] not in reach.entries)
            if not copies:
                return
            transaction.erase(sorted(doomed))
            transaction.commit(ERASURE, f"erased {counted(len(copies), 'version')}, as another clone has")
        session.store.scrub()
