"""The History section of a boot page: what must be settled, what earlier runs left, and what the workspace holds."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, groupby, takewhile, tee
from typing import TYPE_CHECKING

from coldboot import terms
from coldboot.base import data, git
from coldboot.base.config import BootSettings
from coldboot.base.text import one_line, size
from coldboot.context import handoff, soul, talk, work
from coldboot.context.handoff import MOST_SEARCHED, MOST_TOLD, HandoffFacts, StoredHandoff
from coldboot.context.page import Block, Need, Rank, Sources, brief, command, lines, phrases, quoted
from coldboot.context.work import BOOT, Work
from coldboot.effects import clones
from coldboot.effects.continuity import Continuity
from coldboot.effects.model import UNKNOWN, WAITING
from coldboot.memory.notes.rules import is_topic
from coldboot.project import turns
from coldboot.project.changes import Inspection
from coldboot.project.reviews import CHANGE
from coldboot.project.status import StatusParts
from coldboot.project.unfinished import HOW_TO_DISMISS, NOTED, PAUSED, UNFINISHED, Leftover, ending
from coldboot.runtime.host.cell_entries import CELL
from coldboot.runtime.host.records import VARIABLES, written_by
from coldboot.runtime.host.variables import variable_of
from coldboot.runtime.values.descriptions import preview
from coldboot.store.kv import KV
from coldboot.store.model import HANDOFFS, JOB_ACTOR, MAIN, NOTES, ROUTINE_ACTOR, ROWS, EntryRow, Space
from coldboot.store.runs import DIED, RUN_REOPEN, is_conversation

if TYPE_CHECKING:
    from coldboot.memory.notes import Notes
    from coldboot.memory.notes.note import Note

# How far a boot looks. What lies beyond is named with its command.
_ENTRIES = 200
_COMMITS = 10
_QUIET_RUNS = 10
_CELLS = 5
_WINDOW_WRITES = 200
_WINDOW_KINDS = ("context.add", "context.configure", "context.quote", "context.load", "context.inherit")
_MOST_RECALLED = 2000  # tokens: beyond that, matches are too weak to be worth the page
# In characters:
_LONGEST_QUOTE = 400  # of a note, a prompt, a last message or a cell
_LONGEST_QUERY = 200  # in a command on the page
_SHORT_CLAIM = 1000  # a longer one comes second, or it could push what the journal shows off the page


def history_blocks(
    sources: Sources,
    settings: BootSettings,
    inspection: Inspection,
    status: StatusParts,
    *,
    job: str,
    commit: str | None,
    skipped: list[str],
) -> list[Block]:
    """The section's blocks, in their order on the page."""
    earlier = _EarlierRuns(sources, inspection, status.unfinished.runs)
    blocks = [
        effects_in_doubt(sources),
        *_approvals(sources),
        *_warnings(sources, skipped),
        earlier.unfinished_runs(),
        *earlier.handoffs(),
        earlier.this_run(),
        *earlier.conversations(),
        *([variables(sources), tables(sources)] if sources.lists_state else []),
        _keys(sources),
        _windows(sources),
        *earlier.changes(commit),
        *notes(sources, settings, job),
        talk.recalled(sources, job),
    ]
    if all(block.upcoming is None for block in blocks):
        blocks = [Block("history", "", "coldboot log", ["No handoff and no variables yet."])]
    return blocks + _status(sources, status)


# What has to be settled or known before the run acts


def effects_in_doubt(sources: Sources) -> Block:
    heading = "Effects in doubt. Each may have happened, so check before you repeat it:"
    return _effects(sources, UNKNOWN, "effects in doubt", heading, Need.REQUIRED)


def _approvals(sources: Sources) -> list[Block]:
    proposals = (f"- proposal {each.id}" for each in soul.waiting_proposals(sources.store))
    return [
        _effects(sources, WAITING, "approvals", "Waiting for a person's approval:", Need.WANTED),
        Block("soul proposals", "Waiting for a person to accept into the soul:", "coldboot soul", lines(proposals)),
    ]


def _effects(sources: Sources, status: str, name: str, heading: str, need: Need) -> Block:
    effects = sources.ledger.register.find(status, sources.most_lines)

    def described() -> Iterator[str]:
        for effect in effects:
            sources.quotes.add(effect.seq)
            arguments = brief(", ".join(f"{name}={preview(value)}" for name, value in effect.arguments.items()), 100)
            call = f"{one_line(effect.function)}({arguments})" if effect.function else brief(effect.note or "", 200)
            origin = f"from {one_line(effect.source, 300)}" if effect.source else f"entry {effect.seq}"
            yield f"- {effect.key}: {call}, {origin}"

    fetch = command("effects", "list", "--status", status)
    if len(effects) >= min(sources.most_lines, 100):
        fetch += " --json"
    return Block(name, heading, fetch, lines(described()), need, has_more=lambda: len(effects) == sources.most_lines)


def _warnings(sources: Sources, skipped: list[str]) -> list[Block]:
    said = Continuity(sources.session).notice() or sources.ledger.notice()
    twice = (f"- {each.sentence} {each.advice}" for each in clones.find_doubles(sources.store))
    files = (f"- {brief(each, 400)}" for each in skipped)
    return [
        Block("the ledger's warning", "", "coldboot effects list", [said] if said else [], Need.WANTED),
        Block("keys used twice", "Used by more than one clone:", "coldboot effects list", lines(twice), Need.WANTED),
        Block("skipped mirror files", "Skipped in the mirror, so not known here:", "coldboot runs show", lines(files)),
    ]


class _EarlierRuns:
    """How they ended, what they left word of, and what has changed since this actor's last one."""

    def __init__(self, sources: Sources, inspection: Inspection, unfinished: list[Leftover]) -> None:
        self._sources = sources
        self._inspection = inspection
        self._unfinished = unfinished
        self._store = sources.store
        self._runs = sources.session.runs
        self._git_branch = work.git_branch(sources.session.project)
        self._unread = handoff.newest(self._store, MOST_SEARCHED)

    def _newest(self) -> Iterator[StoredHandoff]:
        """The latest handoffs. However often this is called, each is read once at most."""
        self._unread, copy = tee(self._unread)
        return copy

    def _nearest(self) -> Iterator[StoredHandoff]:
        return handoff.nearest(self._store, self._git_branch, self._newest())

    @cached_property
    def _last_here(self) -> StoredHandoff | None:
        return next(self._nearest(), None)

    @cached_property
    def _last_anywhere(self) -> StoredHandoff | None:
        return next((each for each in self._newest() if not each.reconstructed), None)

    @property
    def _since_last_handoff(self) -> int:
        return self._last_here.seq if self._last_here else 0

    def _own_last_handoff(self) -> StoredHandoff | None:
        actor = self._runs.actor
        for each in chain(self._nearest(), self._newest()):
            if each.actor == actor and not each.reconstructed:
                return each
        return next((handoff.stored(self._store, each) for each in self._store.tagged(HANDOFFS, actor, 1)), None)

    # Runs that ended without a handoff

    def unfinished_runs(self) -> Block:
        own = chain.from_iterable(map(self._unfinished_run, self._unfinished[:MOST_TOLD]))
        told: Iterator[str] = chain(own, self._dead_elsewhere())
        if first := next(told, None):
            told = chain([first], told, [HOW_TO_DISMISS])

        def has_more() -> bool:
            are_all_reconstructed = self._last_anywhere is None and len(list(self._newest())) == MOST_SEARCHED
            return are_all_reconstructed or len(self._unfinished) > MOST_TOLD

        pieces = phrases(chain(self._taken_over(), self._dead_cells(), told))
        return Block("unfinished runs", "", "coldboot runs list", pieces, rank=Rank.UNFINISHED, has_more=has_more)

    def _taken_over(self) -> Iterator[str]:
        own = self._runs.get(self._sources.run)
        if own and own.epoch and self._store.row(own.seq).kind != RUN_REOPEN:
            yield f"Run {own.id} ({own.actor}) was interrupted, and is taken over now."

    def _dead_cells(self) -> Iterator[str]:
        """Of the latest cells since the last handoff, those that died outside any run."""
        for cell in self._store.rows(CELL, after=self._since_last_handoff, newest_first=True, limit=_CELLS):
            if cell.run is None and work.died_in(self._store, cell.seq) and self._store.is_from_here(cell.seq):
                yield f"A cell of {one_line(cell.actor)}'s died with its process: {self._code(cell.seq)}"

    def _unfinished_run(self, left: Leftover) -> list[str]:
        run = left.run
        if run.status == DIED and (stored := handoff.written_in(self._store, run.seq)):
            return self._dead_run(stored)
        done = work.of_unclosed_run(self._store, run, _ENTRIES)
        if not done.rows or left.fate == PAUSED:
            return []
        asked = _its_job(self._sources.job_at(work.job_entry(self._store, run.id)))
        account = self._witness(done) + self._last_entry(done)
        if not left.is_here and (change := self._store.last(turns.FIRST_CHANGE, run=run.id)):
            worktree = change.facts.worktree
            account += f" It worked in {f'the worktree {one_line(worktree)}' if worktree else 'another folder'}."
        return [f"Run {run.id} ({run.actor}) {ending(left.fate)}.{asked} {account}", *self._where_it_was(run.id)]

    def _dead_elsewhere(self) -> Iterator[str]:
        """Runs that died in another worktree or clone. Here they are news only until the next handoff."""
        for each in takewhile(lambda each: each.reconstructed, self._newest()):
            run = self._runs.get(each.name)
            if run is None or (run.status == DIED and not self._store.is_from_here(run.seq)):
                noted = self._store.record(UNFINISHED, each.name)
                if noted is None or noted.tag == NOTED:
                    yield from self._dead_run(each)

    def _dead_run(self, stored: StoredHandoff) -> list[str]:
        self._quote(stored)
        last = self._last_entry(work.of_run(self._store, stored.name, 10))
        died = f"Run {one_line(stored.name)} ({one_line(stored.actor)}) died.{_its_job(stored.job)}"
        account = f"Reconstructed from the journal: {brief(stored.witnessed, 2000)}{last}"
        return [f"{died} {account}", *self._where_it_was(stored.name)]

    def this_run(self) -> Block:
        """What the run itself has done, for a page that is made again after a takeover or when the context was lost."""
        run, told = self._sources.run, []
        done = work.of_run(self._store, run, _ENTRIES)
        if done.rows:
            files = (
                self._inspection.files_of(run)
                if is_conversation(run) and not self._inspection.starts_afresh(run)
                else None
            )
            told = [f"This run so far: {self._witness(done, files)}{self._last_entry(done)}", *self._where_it_was(run)]
        return Block("this run so far", "", "coldboot runs show", phrases(told), rank=Rank.THIS_RUN)

    def conversations(self) -> list[Block]:
        """The last that changed nothing has no handoff, but may have made the plan that this run is to follow."""
        stops = self._store.entries(turns.STOP, after=self._since_last_handoff, newest_first=True, limit=_QUIET_RUNS)
        told_of = {self._sources.run, *(left.run.id for left in self._unfinished)}
        here = (each for each in stops if each.run not in told_of and self._store.is_from_this_folder(each.seq))
        last = next((each for each in here if not each.facts.file_count), None)
        said = list(talk.exchange(self._sources, last.run)) if last and last.run else []
        told = phrases(["The last conversation here changed nothing.", *said] if said else [])
        told_of |= {last.run} if last and last.run and said else set()
        told_of |= {self._last_here.name} if self._last_here and not self._last_here.text else set()
        quiet = Block("the last conversation", "", "coldboot runs list", told, rank=Rank.CHANGES)
        return [quiet, talk.recent(self._sources, told_of)]

    # Handoffs

    def handoffs(self) -> list[Block]:
        """The nearest. If that had no words, the last that had some too, or a quiet day would bury them."""
        near = self._last_here
        if near is None:
            return []
        shown = {"last handoff": near}
        if not near.text and (worded := next((each for each in self._nearest() if each.text), None)):
            shown["last handoff with words"] = worded
        if (own := self._own_among_jobs(near)) and own not in shown.values():
            shown = {"your own last handoff": own} | shown
        blocks = [self._handoff(each, name, Rank.HANDOFF) for name, each in shown.items()]
        if self._last_anywhere and self._last_anywhere not in shown.values():
            blocks.append(self._handoff(self._last_anywhere, "a later handoff elsewhere", Rank.CHANGES))
        return blocks

    def _own_among_jobs(self, last: StoredHandoff) -> StoredHandoff | None:
        """This actor's last, if it or the last handoff is a routine's or a job's: those carry on nobody else's work."""
        actor = self._runs.actor
        is_apart = last.actor == JOB_ACTOR or any(each.startswith(ROUTINE_ACTOR) for each in (actor, last.actor))
        return self._own_last_handoff() if is_apart and actor != JOB_ACTOR else None

    def _handoff(self, stored: StoredHandoff, name: str, rank: Rank) -> Block:
        self._quote(stored)
        is_apart = stored.git_branch not in (None, self._git_branch)
        where = f" on git branch {brief(stored.git_branch or '', 100)}" if is_apart else ""
        heading = f"{name.capitalize()}, from {one_line(stored.actor)}{where} at {stored.at:%Y-%m-%d %H:%M} UTC."
        witness = "Its mirror file says that the journal showed" if stored.source else "The journal shows"
        asked = [_its_job(stored.job).strip()]
        if not stored.text and stored.name != self._sources.run:
            asked += talk.exchange(self._sources, stored.name)
        shown = phrases(filter(None, [f"{witness}: {brief(stored.witnessed, 4000)}", *asked]))
        claim = quoted(stored.text)
        if first := next(claim, None):
            claim = chain([f"\nIt claims, unverified:{first}"], claim)
        pieces = chain(claim, shown) if len(stored.text) <= _SHORT_CLAIM else chain(shown, claim)
        return Block(name, heading, command("runs", "show", stored.name), pieces, rank=rank)

    def _quote(self, stored: StoredHandoff) -> None:
        job_in = self._store.facts(self._first_written(stored), HandoffFacts).job_in
        self._sources.quotes.update(filter(None, [stored.seq, job_in]))

    def _first_written(self, stored: StoredHandoff) -> int:
        return self._store.history(HANDOFFS, stored.key)[0].seq

    # Changes

    def changes(self, head: str | None) -> list[Block]:
        """Entries and commits since this actor last handed off, so that a run which died does not use the news up."""
        if own := self._own_last_handoff():
            after, commit, at = self._first_written(own), own.commit, own.at
        elif seq := self._own_last_boot():
            boot = self._store.entry(seq, BOOT)
            after, commit, at = seq, boot.facts.commit, boot.at
        else:
            return []
        blocks = [self._entries_after(after)]
        if head and commit != head:
            by_time = f"--since={at:%Y-%m-%dT%H:%M:%SZ}"  # a rebase or a shallow clone can lose the commit
            commits = (self._commits(f"{commit}..HEAD") if commit else None) or self._commits(by_time)
            blocks += [commits] if commits else []
        return blocks

    def _own_last_boot(self) -> int | None:
        boots = self._store.rows(BOOT, newest_first=True, limit=_ENTRIES)
        return next((row.seq for row in boots if row.actor == self._runs.actor and row.run != self._sources.run), None)

    def _entries_after(self, after: int) -> Block:
        rows, is_cut = work.latest(self._store, after=after, limit=_ENTRIES)
        # Where the handoff itself came from the mirror, so did all that was there before it.
        if work.is_from_mirror(self._store.row(after)) and any(map(work.is_from_mirror, rows)):
            rows, is_cut = [row for row in rows if not work.is_from_mirror(row)], False
        news = sorted((row for row in rows if row.run != self._sources.run), key=self._who)
        told = (f"- {who}: {self._witness(Work(list(own)))}" for who, own in groupby(news, self._who))
        heading, fetch = "In the journal since your last run:", command("log", "--since", after)
        return Block("the journal's changes", heading, fetch, lines(told), rank=Rank.CHANGES, has_more=lambda: is_cut)

    def _who(self, row: EntryRow) -> str:
        if work.is_from_mirror(row):
            return "from the mirror"
        return row.actor if row.branch == self._sources.session.branch else f"{row.actor}, on branch {row.branch}"

    def _commits(self, selection: str) -> Block | None:
        made = work.commits(self._sources.session.project, selection, _COMMITS + 1)
        if made is None:
            return None
        told = lines(f"- {brief(each, 160)}" for each in made[:_COMMITS])
        heading, fetch = "Commits since your last run:", f"git log {selection}"
        return Block("new commits", heading, fetch, told, rank=Rank.CHANGES, has_more=lambda: len(made) > _COMMITS)

    # Sentences about a run

    def _witness(self, done: Work, files: list[str] | None = None) -> str:
        return work.witness(self._store, self._sources.ledger.register, done, files=files)

    def _where_it_was(self, run: str) -> list[str]:
        return [*talk.exchange(self._sources, run), *talk.progress(self._sources, run)] if is_conversation(run) else []

    def _last_entry(self, done: Work) -> str:
        if not done.rows or done.rows[-1].kind in turns.KINDS:
            return ""
        seq = done.rows[-1].seq
        if work.died_in(self._store, seq):
            return f" The cell in which its process died: {self._code(seq)}"
        self._sources.quotes.add(seq)
        return f" Its last entry: {brief(self._store.entry(seq).summary, 200)}"

    def _code(self, seq: int) -> str:
        self._sources.quotes.add(seq)
        code = self._store.content(seq, "code")
        return f"{brief('(erased)' if code is None else code, _LONGEST_QUOTE)} ({command('show', seq)})"


def _its_job(job: str) -> str:
    if not job:
        return ""
    shown = brief(job, 200)
    return f" Its job: {shown}" if shown.endswith((".", "?", "!")) else f" Its job: {shown}."


# What the workspace holds


def variables(sources: Sources) -> Block:
    store, branch, at = sources.store, sources.session.branch, sources.store.head()
    names, is_cut = _newest_keys(sources, VARIABLES, at)

    def described() -> Iterator[str]:
        for name in names:
            if record := store.record(VARIABLES, name, on=branch, at=at):
                sources.quotes.update([record.origin, written_by(record)])
                variable = variable_of(sources.session, record)
                bulk = f" ({size(variable.size)})" if variable.size >= 10_000 else ""
                marks = f" [{brief(variable.remark, 300)}]" if variable.remark else ""
                yield f"- {name}: {brief(variable.summary, 1000)}{bulk}{marks}"

    where = "" if branch == MAIN else f" on branch {branch}"
    heading, fetch = f"Variables{where}, ready to use in a cell (newest first):", sources.on_this_branch("vars")
    return Block("variables", heading, fetch, lines(described()), rank=Rank.VARIABLES, has_more=lambda: is_cut)


def tables(sources: Sources) -> Block:
    keys, is_cut = _newest_keys(sources, ROWS, sources.store.head())
    names = ", ".join(sorted({key.partition("/")[0] for key in keys}))
    fetch = sources.on_this_branch("tables")
    told = phrases([f"Tables of records (their columns: {fetch}): {names}"] if names else [])
    return Block("tables", "", fetch, told, rank=Rank.VARIABLES, has_more=lambda: is_cut)


def _keys(sources: Sources) -> Block:
    store, at = sources.store, sources.store.head()
    keys, is_cut = _newest_keys(sources, KV, at)

    def described() -> Iterator[str]:
        for key in keys:
            if record := store.record(KV, key, on=sources.session.branch, at=at):
                sources.quotes.add(record.origin)
                yield f"- {brief(key, 120)}: {preview(data.decode(record.value), key)}"

    heading, fetch = "Keys (newest first):", sources.on_this_branch("kv", "list")
    return Block("keys", heading, fetch, lines(described()), rank=Rank.KEYS, has_more=lambda: is_cut)


def _windows(sources: Sources) -> Block:
    """Those that were written to lately, each with its CHOFF state and the branches that it has open."""
    rows = [row for kind in _WINDOW_KINDS for row in sources.store.rows(kind, newest_first=True, limit=_WINDOW_WRITES)]

    def described() -> Iterator[str]:
        from coldboot.context.window.contents import WindowFacts
        from coldboot.context.window.window import outline

        latest = (sources.store.facts(row.seq, WindowFacts).window for row in sorted(rows, reverse=True))
        for name in dict.fromkeys(latest):
            if found := outline(sources.session, name):
                sources.quotes.update(found.entries)
                yield f"- {name}: {brief(found.text, 600)}"

    heading, fetch = "Context windows:", sources.on_this_branch("context", "list")
    told = lines(described() if rows else ())
    return Block("windows", heading, fetch, told, rank=Rank.KEYS, has_more=lambda: len(rows) >= _WINDOW_WRITES)


def _newest_keys(sources: Sources, space: Space, at: int) -> tuple[list[str], bool]:
    """Newest first, and whether there may be others. All keys are listed only where there are few."""
    with sources.store.snapshot() as snapshot:
        point = snapshot.point(sources.session.branch, at)
        newest = [snapshot.tagged_versions(space, "", sources.most_lines, scope.branch) for scope in point]
        if any(len(versions) == sources.most_lines for versions in newest):
            return list(dict.fromkeys(version.key for versions in newest for version in versions)), True
        live = snapshot.versions(space, on=point)
    return sorted(live, key=lambda name: -live[name].seq), False


def notes(sources: Sources, settings: BootSettings, job: str) -> list[Block]:
    """The latest notes of each pinned topic, and those that the job calls for."""
    if not sources.store.last_versions(NOTES, 1):
        return []
    from coldboot.memory.notes import Notes  # a workspace without notes is spared the import

    room = Notes(sources.session, sources.count)
    most = min(settings.recent, sources.most_lines)
    topics = {topic: room.list(topic=topic, limit=most + 1) for topic in settings.topics if not is_topic(topic)}
    pinned = {note.id for found in topics.values() for note in found[:most]}
    blocks = [_topic(sources, topic, found, most) for topic, found in topics.items()]
    return [*blocks, _recalled(sources, room, job, pinned)] if job else blocks


def _topic(sources: Sources, topic: str, found: "list[Note]", most: int) -> Block:
    told = lines(_note_line(sources, note, note.text) for note in found[:most])
    heading, fetch = f"Latest notes in {topic}:", command("notes", "list", "--topic", topic, "--limit", 0)
    return Block(f"notes in {topic}", heading, fetch, told, rank=Rank.TOPIC, has_more=lambda: len(found) > most)


def _recalled(sources: Sources, room: "Notes", job: str, pinned: set[str]) -> Block:
    from coldboot.memory.notes.recall import Excerpts

    budget = min(max(sources.budget // 3, 200), _MOST_RECALLED)
    found = room.recall(job, budget=budget)

    def gist(text: str) -> str:
        if len(text) <= _LONGEST_QUOTE:
            return text
        excerpts = Excerpts(text, dict.fromkeys(terms.of(job), 1.0))
        return excerpts.longest(lambda part: len(part) <= _LONGEST_QUOTE) or text

    def is_news(note: "Note") -> bool:
        return note.id not in pinned and not is_topic(note.topic)

    told = lines(_note_line(sources, note, gist(note.text)) for note in found.notes if is_news(note))
    if len(job) <= _LONGEST_QUERY and job.isprintable() and not job.startswith("-"):
        fetch = command("recall", job, "--budget", 4 * budget)
    else:
        fetch = f"coldboot runs show --job | coldboot recall - --budget {4 * budget}"
    heading = "Notes recalled for this job:"
    return Block("recalled notes", heading, fetch, told, rank=Rank.RECALL, has_more=lambda: found.left_out > 0)


def _note_line(sources: Sources, note: "Note", text: str) -> str:
    sources.quotes.add(note.seq)
    marks = note.marks()
    if len(note.text) > _LONGEST_QUOTE:
        marks.append(f"all of it: {command('notes', 'show', note.id)}")
    said = f"- {note.id} {note.at:%Y-%m-%d} {one_line(note.author, 40)}: {one_line(text, _LONGEST_QUOTE)}"
    return said + "".join(f" [{one_line(mark, 2000)}]" for mark in marks)


def _status(sources: Sources, status: StatusParts) -> list[Block]:
    """`coldboot status` without what the page says elsewhere, and without times, which would make each page differ."""
    tree = status.tree_line(8) if git.in_repository(sources.session.project) else None
    checks = status.check_lines()
    runs = [f"Run {run.id} is unfinished.{run.leavings}" for run in status.runs if run.leavings]
    sources.quotes.update(task.seq for task in status.tasks)
    tasks = lines(f"- {task.line}" for task in status.tasks)
    warnings = dict.fromkeys([*status.guard_warnings, *status.problems])
    changes = [each for each in status.reviews if each.kind == CHANGE]  # a check's line tells of its evidence
    sources.quotes.update(each.seq for each in changes)
    reviews, fetch = (f"- {each.line}" for each in changes), "coldboot status"
    return [
        Block("the guards' warnings", "", fetch, phrases(warnings), Need.WANTED),
        Block("unwitnessed claims", "", fetch, phrases(status.unwitnessed), Need.WANTED),
        Block("reviews", "Waiting for a person:", "coldboot review", lines(reviews), rank=Rank.STATUS),
        Block("unfinished work", "", fetch, phrases(runs), rank=Rank.UNFINISHED),
        Block("tasks", "Tasks:", "coldboot task list", tasks, rank=Rank.STATUS, has_more=lambda: status.has_more_tasks),
        Block("checks", "Checks, which `coldboot check` runs:", fetch, lines(checks), rank=Rank.STATUS),
        Block("the work tree", "", fetch, phrases([f"Git: {tree}"] if tree else []), rank=Rank.STATUS),
    ]
