"""Joining a run's files into one for each kind of card, for as long as git does not have them.

A file that git has is never moved or added to, so clones still cannot conflict. A *pack* has the name and the form
of any file with many cards, so every coldboot reads it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import TypeVar

from coldboot.base import git
from coldboot.base.errors import BadInput
from coldboot.mirror import cards
from coldboot.mirror.files import CardFiles
from coldboot.mirror.folder import HistoryFolder, kind_in, pack_name, span_in
from coldboot.mirror.state import LooseFile, SyncState, digest_of

AT_A_PAUSE, WHILE_AT_WORK = 6, 64  # how many new files are worth asking git about
_MOST_CARDS, _MOST_CHARACTERS = 250, 256 << 10  # of a file
_Thing = TypeVar("_Thing")
_KINDS = ("note", "effect", "task")
_MOST_REMEMBERED = 100
_ENTRY = re.compile(rf'^\+?{cards.ENTRY}: "?([0-9a-f]+)', re.MULTILINE)


def is_packable(file: str) -> bool:
    return kind_in(file) in _KINDS and "-again/" not in file


def pack(files: CardFiles, state: SyncState) -> None:
    """Join the loose files that are as coldboot wrote them. Hold the mirror's lock, and that of git."""
    project = files.session.project
    if git.unfinished(project):
        return
    loose = {each.file: each for each in state.loose()}
    folders = sorted({f":(literal){file.rpartition('/')[0]}" for file in loose})
    untracked = git.run(project, "ls-files", "-z", "--others", "--", *folders).out.split("\0")
    stashed = git.stashed(project, *folders)
    groups = defaultdict(list)
    for each in sorted((loose[file] for file in untracked if file in loose), key=lambda each: each.seq):
        if text := _as_written(files.folder, each):
            groups[each.file.rpartition("/")[0], kind_in(each.file)].append((each, text))
    left = []
    for batch in (batch for group in groups.values() for batch in batches(group, itemgetter(1))):
        first, last = batch[0][0], max(each.seq + span_in(each.file) for each, _ in batch)
        name = pack_name(first.file, last - first.seq)
        pieces = dict.fromkeys(piece.rstrip("\n") + "\n" for _, text in batch for piece in cards.split(text))
        if len(batch) == 1 or len(pieces) < AT_A_PAUSE or name in stashed:
            left += [each for each, _ in batch]
        elif files.folder.exists(name) and all(name != each.file for each, _ in batch):
            continue  # a kill came after it was written, and git or a person may have it by now
        else:
            content = files.folder.write(name, "\n".join(pieces).encode())
            gone = {each.file for each, _ in batch} - {name}
            state.replace_files(gone, name, first.seq, content)
            for file in gone:
                files.folder.remove(file)
            left.append(LooseFile(name, first.seq, digest_of(content.data)))
    state.set_loose(sorted(left, key=lambda each: each.seq)[-_MOST_REMEMBERED:])


def _as_written(folder: HistoryFolder, loose: LooseFile) -> str | None:
    with suppress(BadInput):
        if (content := folder.read(loose.file)) and digest_of(content.data) == loose.digest:
            return content.data.decode()
    return None


def batches(things: Iterable[_Thing], text_of: Callable[[_Thing], str]) -> Iterator[list[_Thing]]:
    """Those that go into each file. Few files keep the look for changes quick, but none is too long to review."""
    batch: list[_Thing] = []
    count = length = 0
    for thing in things:
        more = len(cards.split(text := text_of(thing)))
        if batch and (count + more > _MOST_CARDS or length + len(text) > _MOST_CHARACTERS):
            yield batch
            batch, count, length = [], 0, 0
        batch.append(thing)
        count, length = count + more, length + len(text)
    yield batch


def entries_in(text: str) -> list[str]:
    """The commit ids of the cards in a file, or of those that a diff adds."""
    return _ENTRY.findall(text)


def packed_entries(folder: HistoryFolder) -> set[str]:
    """The commit ids of the entries whose cards are in packs."""
    found = set[str]()
    for file, _ in folder.stamps():
        with suppress(BadInput):
            if span_in(file) and (content := folder.read(file)):
                found.update(entries_in(content.data.decode(errors="replace")))
    return found
