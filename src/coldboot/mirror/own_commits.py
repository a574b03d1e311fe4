"""Which commits a run has made itself. Only those go to the remote with coldboot's own."""

import re
from pathlib import Path

from coldboot.base import git
from coldboot.clients.steps import StepKind
from coldboot.context import work
from coldboot.memory.conversations.participant import ConversationRecord
from coldboot.store.model import JOBS
from coldboot.store.runs import is_conversation
from coldboot.store.store import Store

_MOST = 1000
_COMMITTING = re.compile(r"\bgit\b.*\b(?:commit|merge|revert|cherry-pick|am)\b")


def made_by(project: Path, store: Store, run: str | None) -> set[str]:
    """A job's git says so in the reflog. Any other run has those that were made here since it booted.

    A conversation has only those that fall within its commands, since a person may commit between them.
    """
    marked = _log(project, "--walk-reflogs", f"--grep-reflog=^{git.JOB_ACTION}", "HEAD")
    if run is None or store.version(JOBS, run) or not (start := work.commit_at_start(store, run)):
        return set(marked)
    since = _log(project, f"{start}..HEAD")
    if is_conversation(run):
        spans = _committing(project, store, run)
        since = {commit: at for commit, at in since.items() if any(began - 1 <= at <= end for began, end in spans)}
    return {*marked, *since}


def _log(project: Path, *selection: str) -> dict[str, int]:
    """Each commit with its time."""
    answer = git.run(project, "log", "--no-show-signature", f"--max-count={_MOST}", "--format=%H %ct", *selection, "--")
    return {commit: int(at) for commit, at in map(str.split, answer.out.splitlines())}


def _committing(project: Path, store: Store, run: str) -> list[tuple[float, float]]:
    if not (participant := ConversationRecord(project, store)).exists:
        return []
    with participant.opened() as record:
        rows = record.steps(run, StepKind.COMMAND, _MOST)
    return [(row.step.at, row.seen_at) for row in rows if row.seen_at and _COMMITTING.search(row.step.text)]
