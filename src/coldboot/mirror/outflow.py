"""From the journal to files. An entry's files and their names depend on nothing else, so it can be repeated."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from coldboot.base import git
from coldboot.base.errors import BadInput, StoreError
from coldboot.base.text import one_line
from coldboot.effects.clones import TAKEN_IN
from coldboot.mirror import cards, packing
from coldboot.mirror.cards import ENTRY, Card, redacted
from coldboot.mirror.files import CardFiles, Erasure
from coldboot.mirror.folder import (
    MANY,
    PACKS,
    HistoryFolder,
    beside_stashed,
    file_name,
    originals_of,
    run_folder,
    span_in,
)
from coldboot.mirror.state import LooseFile, SyncState, digest_of
from coldboot.seals.kinds import SEAL, files_of
from coldboot.store import chain
from coldboot.store.erasure import ERASE, EraseFacts
from coldboot.store.kinds import GC, Facts, Kind
from coldboot.store.location import HISTORY
from coldboot.store.model import HANDOFFS, EntryRow
from coldboot.store.queries import Snapshot

_EVERY_COMMIT = ("--exclude=refs/stash", "--all", "--full-history")


class Outflow:
    """One pass over the entries after `since`. Hold the mirror's lock.

    With None it goes over all of them, and leaves out the files that git has or once had.
    """

    def __init__(self, files: CardFiles, state: SyncState, since: int | None) -> None:
        self.written = 0  # the number of new files
        self.unpurged: list[str] = []  # broken files that may still hold what was erased
        self.expected: dict[str, int] = {}  # each file that it wrote or found, with its entry
        self.git = _InGit(files.session.project)
        self._files = files
        self._state = state
        self._store = files.session.store
        self._since = since
        self._kinds = {kind.space.name: kind for kind in files.kinds.values()}
        self._loose: list[LooseFile] = []
        self._adopts = False  # whether the entries of removed worktrees count as ours

    def refill(self) -> None:
        """Write whatever has no file and never had one in git, that of worktrees since removed too."""
        self._adopts = True
        self.run()

    def run(self) -> None:
        last = self._pass(self._since or 0, None)
        self._state.expect(self.expected)
        self._state.add_loose(self._loose)
        self._state.set_written(last)

    def repeat(self, entries: set[int]) -> None:
        """Write what is missing of these entries' files."""
        self._adopts = True
        if entries:
            self._pass(min(entries) - 1, entries)
            self._state.add_loose(self._loose)

    def _pass(self, last: int, only: set[int] | None) -> int:
        """Returns the last entry. What has been erased since is taken out again, whichever entries are written."""
        erasures = set[Erasure]()
        for row in self._store.rows(after=last):
            made: list[tuple[str, str]] = []
            with self._store.snapshot() as snapshot:
                kind, facts = Kind.named(row.kind), snapshot.facts(row.seq, Facts)
                is_ours = self._is_ours(facts)
                erasures.update(self._erasures(snapshot, row, facts, is_ours and not kind.is_from_mirror))
                if is_ours and kind == TAKEN_IN and self._since is None and only is None:
                    self.expected |= {card.file: 0 for card in self._files.effects.told_by(snapshot, row.seq)}
                if is_ours and kind.mirrored and (only is None or row.seq in only):
                    made = list(self._files_of(snapshot, row))
            for file, content in made:
                if self._since is not None or self._files.folder.exists(file) or not self._is_packed(row, file):
                    self.write(file, content, row.seq)
            last = row.seq
        if erasures:
            self._state.expect(self.expected)  # a file may get a new name
            self.unpurged = self._files.purge(erasures)
        return last

    @cached_property
    def _packed(self) -> set[str]:
        return packing.packed_entries(self._files.folder) | self.git.packed

    def _is_packed(self, row: EntryRow, file: str) -> bool:
        return row.commit_id in self._packed and packing.is_packable(file)

    def _is_ours(self, facts: Facts) -> bool:
        """Whether an entry's files belong in this worktree."""
        worktree, clone = facts.worktree, self._store.clone
        if clone and facts.clone not in (None, clone):
            return False
        if worktree == self._store.worktree:
            return True
        if not self._adopts or self._store.worktree or worktree is None:
            return False
        return git.is_removed_worktree(self._files.session.project, worktree)

    def _erasures(self, snapshot: Snapshot, row: EntryRow, facts: Facts, is_ours: bool) -> Iterator[Erasure]:
        for seq, position in facts.erased if row.kind != GC else ():
            write = snapshot.part(seq, position - 1) if position else chain.ERASED
            if write.name == chain.WRITE and (kind := self._kinds.get(write.content["space"])):
                yield Erasure(kind, write.content["key"], is_ours)
        if row.kind == ERASE:  # a handoff's value may have gone earlier, with its job, and left its words in the file
            target = snapshot.facts(row.seq, EraseFacts).target
            touched = snapshot.touched(target - 1, target)
            yield from (Erasure(self._kinds[space], key, is_ours) for space, key in touched if space == HANDOFFS.name)

    def _files_of(self, snapshot: Snapshot, row: EntryRow) -> Iterator[tuple[str, str]]:
        """The name and content of each file that an entry has."""
        if row.kind == SEAL:
            yield from files_of(self._store.journal_id, row, snapshot.facts(row.seq, SEAL.facts))
        by_kind = defaultdict(list)
        for version in cards.versions_in(snapshot, row.seq, (kind.space for kind in self._kinds.values())):
            kind = self._kinds[version.space]
            if card := kind.card(snapshot, version):
                by_kind[kind].append(Card({**card.fields, ENTRY: row.commit_id}, card.text))
        if not by_kind:
            return
        entry = snapshot.entry(row.seq)
        first = snapshot.first(run=row.run) if row.run else None
        folder = run_folder((first or entry).at, redacted(row.run) or None)
        for kind, found in by_kind.items():
            label = kind.label(found[0]) if len(found) == 1 else MANY
            for number, pieces in enumerate(packing.batches(map(cards.render, found), str)):
                yield (
                    f"{HISTORY}/{folder}/{file_name(entry.at, kind.name, label, row.commit_id, number)}",
                    "\n".join(pieces),
                )

    def write(self, file: str, content: str, seq: int) -> None:
        """Write a file of entry `seq`, unless it is there."""
        folder = self._files.folder
        while self._since is None and not folder.exists(file):
            if file in self.git.ever:
                return
            if file not in self.git.stashed:
                break
            file = beside_stashed(file)  # `git stash pop` refuses to overwrite a file, even with the same
        self.expected[file] = seq
        if not folder.exists(file):
            folder.make()
            self._state.saw({file: (written := folder.write(file, content.encode()))})
            if seq and packing.is_packable(file) and len(packing.entries_in(content)) == 1:
                self._loose.append(LooseFile(file, seq, digest_of(written.data)))
            self.written += 1


# Files that have gone


def recover(files: CardFiles, state: SyncState, may_be_gone: Callable[[str], bool]) -> list[str]:
    """Write again the files that `git clean` or `git stash` took before any commit had them. Hold the mirror's lock.

    Returns the files that have to wait, since git may be about to bring them back.
    """
    folder, expected = files.folder, state.expected()
    lost = {file: seq for file, seq in expected.items() if may_be_gone(file) and not folder.exists(file)}
    spare = dict(_spare_copies(folder, expected))
    if not lost and not spare:
        return []
    if git.unfinished(folder.project):
        return list(lost)
    kept = {spare.get(file, file): seq for file, seq in expected.items() if file not in lost}
    for copy in spare.keys() - files.tracked() if spare else ():
        folder.remove(copy)
    outflow = Outflow(files, state, None)
    uncommitted = {file: seq for file, seq in lost.items() if file not in outflow.git.ever}
    outflow.repeat({seq + more for file, seq in uncommitted.items() if seq for more in range(span_in(file) + 1)})
    for file, content in _retold(files, {file for file, seq in uncommitted.items() if not seq}):
        outflow.write(file, content, 0)
    state.expect_only(kept | outflow.expected)
    return []


def _spare_copies(folder: HistoryFolder, expected: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Each file that stood in for one in a stash, with that one, now that it is back."""
    for copy in expected:
        for original in filter(folder.exists, originals_of(copy)):
            try:
                ours, theirs = folder.read(copy), folder.read(original)
            except BadInput:
                continue
            if ours and theirs and ours.data == theirs.data:
                yield copy, original


def _retold(files: CardFiles, lost: set[str]) -> list[tuple[str, str]]:
    """Effects that were known only from these files, such as files that outlived the store which wrote them.

    The words are not the original's, which may yet come by git, so the name is not either.
    """
    sources = {name for file in lost for name in (file, *originals_of(file)) if not files.folder.exists(name)}
    by_file = defaultdict(list)
    with files.session.store.snapshot() as snapshot:
        for row in snapshot.rows(TAKEN_IN) if sources else ():
            for card in files.effects.told_by(snapshot, row.seq):
                if card.file in sources:
                    by_file[beside_stashed(card.file)].append(cards.render(card))
    return [(file, "\n".join(dict.fromkeys(pieces))) for file, pieces in by_file.items()]


class _InGit:
    """What git has of the mirror's files. Each question starts git, so ask only once a file is missing."""

    def __init__(self, project: Path) -> None:
        self._project = project

    @cached_property
    def ever(self) -> set[str]:
        """Those in any commit. A missing one is on another branch or was deleted on purpose, and is not written."""
        answer = git.run(self._project, "log", *git.ONLY_NAMES, *_EVERY_COMMIT, "--", HISTORY, timeout=300)
        if not answer.ok and git.in_repository(self._project):
            raise StoreError(
                f"git cannot say which files of {HISTORY}/ were committed: {one_line(answer.error, 300)}",
                hint="Get `git log --all` to work there.",
            )
        return set(answer.out.split("\0"))

    @cached_property
    def stashed(self) -> set[str]:
        return git.stashed(self._project, HISTORY)

    @cached_property
    def packed(self) -> set[str]:
        """The commit ids of the entries in any pack of any commit."""
        if not any(map(span_in, self.ever)):
            return set()
        words = "--patch", "--text", "--no-ext-diff", "--no-textconv", "--no-color", "--root", "-m", "--format="
        return set(
            packing.entries_in(git.run(self._project, "log", *words, *_EVERY_COMMIT, "--", PACKS, timeout=300).out)
        )
