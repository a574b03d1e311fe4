"""The mirror as a participant in effects and history. While it is off, none of its other modules is imported."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from coldboot.base import config, text
from coldboot.base.config import FOLDER
from coldboot.base.errors import BadInput, Error, MirrorWarning, Refused, StoreError
from coldboot.base.git import MODE_VARIABLE
from coldboot.base.system import ospath
from coldboot.effects.model import DONE
from coldboot.effects.register import BLOCKING, EFFECTS
from coldboot.seals.kinds import SEAL
from coldboot.store.kinds import GC, Kind
from coldboot.store.location import HISTORY, is_mirrored
from coldboot.store.model import HANDOFFS, NOTES
from coldboot.store.runs import Runs
from coldboot.store.session import Participant
from coldboot.store.state_folder import translated
from coldboot.store.store import Committed, Store

if TYPE_CHECKING:
    from coldboot.mirror.repository import Repository
    from coldboot.mirror.sync import Sync

COMMIT, PUSH = "commit", "push"
_MOST_WARNINGS = 20
_SPACES = {NOTES.name, HANDOFFS.name, "task"}  # whose files are written at each commit. Effects have steps of their own


def _git_mode() -> str | None:
    mode = os.environ.get(MODE_VARIABLE, "").strip().lower()
    if mode not in ("", "off", COMMIT, PUSH):
        raise BadInput(f"{MODE_VARIABLE} is {mode!r}.", hint="Set it to commit, push or off.")
    return mode if mode in (COMMIT, PUSH) else None


class GitMirror(Participant):
    """Says when files are read, written and pushed. A failure stops an effect, and is otherwise a MirrorWarning."""

    def __init__(self, project: Path, store: Store, runs: Runs) -> None:
        self._runs = runs
        self._project = project
        self._store = store
        self._config, self._history = f"{project}/{FOLDER}/config.toml", f"{project}/{HISTORY}"
        self._switch: tuple[object, bool] = (None, False)
        self._warned: set[str] = set()
        self._has_written = False

    @property
    def is_on(self) -> bool:
        """`init`, an editor or a change of git branch can switch it at any time, so each use looks again."""
        try:
            status = os.stat(self._config) if os.access(self._config, os.F_OK) else None
        except OSError:
            status = None
        seen = status and (status.st_size, status.st_mtime_ns, status.st_ino), os.access(self._history, os.F_OK)
        if seen != self._switch[0]:
            self._switch = seen, is_mirrored(self._project)
        return self._switch[1]

    @cached_property
    def _sync(self) -> "Sync":
        from coldboot.mirror.sync import Sync

        return Sync(self._project, self._store)

    # History

    def before_read(self) -> list[str]:
        if not self.is_on:
            return []
        from coldboot.mirror.sync import PUT_OFF

        try:
            sentences = self._sync.take_in_for_a_reader(self._warn_once, in_a_hurry=self.is_in_a_hurry)
            self.has_put_off = any(each.endswith(PUT_OFF) for each in sentences)
            return self._warn_once(sentences)
        except StoreError as error:
            return self._warn_once([f"The mirror was not taken in. {error} {error.hint}"])

    def after_commit(self, entries: Sequence[Committed]) -> None:
        if any(map(_changes_files, entries)):
            self._write_out()

    def write_back(self, run: str | None, *, with_outputs: bool) -> None:
        self._write_out(is_pause=True)
        if not (mode := _git_mode()):
            return
        with self._repository(run) as repository:
            outputs, fault = {}, None
            try:
                outputs = repository.changed_outputs() if with_outputs else {}
                _refuse_secrets(self._project, [name for names in outputs.values() for name in names])
            except Refused as error:  # the handoff goes all the same
                outputs, fault = {}, error
            repository.commit(FOLDER, "Record a handoff", list(outputs))
            if mode == PUSH:
                repository.push(FOLDER, "Record a handoff")
            if fault:
                raise fault

    # Effects

    def effect_begin(self, key: str) -> None:
        """Take in the files, in push mode the remote's too. It raises if it cannot, since one may hold this key."""
        with _or_no_call(key):
            is_pushing = _git_mode() == PUSH
            if self.is_on:
                self._take_in()
            if is_pushing and not self._is_on_record(key, DONE):
                with self._repository() as repository:
                    repository.catch_up()
                self._take_in()
            files = self._sync.unreadable(key) if self.is_on else []
            if files and not self._is_on_record(key, *BLOCKING):
                raise Refused(
                    f"{files[0]} cannot be read, and may say that this effect has happened.",
                    hint="Mend the file, or take it back with `git restore`.",
                )

    def effect_prepare(self, key: str) -> bool:
        """Write out the intent, and in push mode push it or raise. False if another clone was first."""
        if _git_mode() != PUSH:
            self._write_out()
            return True
        with _or_no_call(key), self._repository() as repository:
            self._warn_once(self._sync.write_out())
            repository.refuse_if_ignored()
            return repository.push(HISTORY, "Record an effect's intent", lambda: not self._sync.is_contested(key))

    def effect_abort(self) -> None:
        self._write_out()

    def effect_recover(self) -> None:
        self._write_out()

    def effect_commit(self) -> None:
        self._write_out()
        with _or_warn("The effect's outcome is stored, but was not pushed, so other clones see it as in doubt."):
            if _git_mode() == PUSH:
                with self._repository() as repository:
                    repository.push(HISTORY, "Record an effect's outcome")

    def _take_in(self) -> None:
        self._warn_once(self._sync.take_in(self._warn_once))

    def before_close(self) -> None:
        if self._has_written and self.is_on:
            with suppress(Error):  # the files are whole as they are
                self._sync.pack(is_pause=True)

    def _write_out(self, *, is_pause: bool = False) -> None:
        if self.is_on:
            from coldboot.mirror.sync import behind

            self._has_written = True
            try:
                problems = self._sync.write_out()
                self._sync.pack(is_pause=is_pause)
            except StoreError as error:
                problems = [behind(error)]
            self._warn_once(problems)

    def _warn_once(self, sentences: Iterable[str]) -> list[str]:
        sentences = list(sentences)
        new = [each for each in sentences if each not in self._warned]
        self._warned.update(new)
        if len(new) > _MOST_WARNINGS:
            new[_MOST_WARNINGS:] = [f"{len(new) - _MOST_WARNINGS:,} more files were skipped."]
        for sentence in new:
            warnings.warn(sentence, MirrorWarning, stacklevel=6)
        return sentences

    @contextmanager
    def _repository(self, run: str | None = None) -> Iterator["Repository"]:
        from coldboot.mirror.own_commits import made_by
        from coldboot.mirror.repository import Repository

        if not self.is_on:
            raise Refused(f"{MODE_VARIABLE} is set, but the mirror is off.", hint="Run `coldboot init --mirror`.")
        with translated(self._project), self._sync.state.lock("git"):
            own = partial(made_by, self._project, self._store, run or self._runs.current)
            yield Repository(self._project, list(config.outputs(self._project)), own)

    def _is_on_record(self, key: str, *statuses: str) -> bool:
        version = self._store.version(EFFECTS, key)
        return version is not None and version.tag in statuses


def _refuse_secrets(project: Path, names: list[str]) -> None:
    """A fresh clone has no pre-commit hook to do this."""
    from coldboot.clients.events import Action, ActionKind
    from coldboot.guards.decision import decide
    from coldboot.guards.definitions import rules_without_store
    from coldboot.guards.rules import SECRETS

    rules = rules_without_store(project) if names else None
    for name in names:
        if rules and (file := project / name).is_file() and not file.is_symlink() and file.stat().st_size < 32 << 20:
            action = Action(ActionKind.COMMIT, ospath.slashed(project), text.searchable(file.read_bytes()), (name,))
            if any(hit.rule == SECRETS for hit in decide(rules, action).hits):
                hint = "Take it out, or list the file under allow_secrets in [guards]."
                raise Refused(f"The output {name} seems to hold a secret, so no output was committed.", hint=hint)


def _changes_files(entry: Committed) -> bool:
    has_cards = entry.kind == SEAL or any(space.name in _SPACES for space in entry.spaces)
    return (has_cards or (entry.erased and entry.kind != GC)) and Kind.named(entry.kind).mirrored


@contextmanager
def _or_warn(what: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        warnings.warn(f"{what} {error} {error.hint}", MirrorWarning, stacklevel=5)


@contextmanager
def _or_no_call(key: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (f"{error} Effect {key!r} was not sent.",)
        raise
