"""What a write-back has yet to get to the remote, as far as this clone knows. Nothing is fetched."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from coldboot.base import config, git
from coldboot.base.text import counted, one_line, some, storable
from coldboot.store.location import HISTORY

_MOST_COMMITS = 10


def lines(project: Path) -> Iterator[str]:
    """Nothing in a project that does not write back. That shows in its config, its environment or its commits."""
    outputs = config.mirror_settings(project).outputs
    commits = _log(project) if git.run(project, "remote").out else []
    if not (outputs or git.writes_back() or (commits and _log(project, f"--grep=^{git.TRAILER}$"))):
        return
    yield from (one_line(each, 160) for each in commits[:_MOST_COMMITS])
    if len(commits) > _MOST_COMMITS:
        yield "There are more commits: git log HEAD --not --remotes"
    if names := _uncommitted(project, outputs):
        yield f"Outputs that are not committed: {some(names, 12)}"
    if names := _uncommitted(project, [HISTORY]):
        yield f"{counted(len(names), 'file')} of {HISTORY}/ not committed"


def _log(project: Path, *options: str) -> list[str]:
    words = ["log", "--no-show-signature", f"--max-count={_MOST_COMMITS + 1}", "--format=%h %s", *options]
    return git.run(project, *words, "HEAD", "--not", "--remotes", "--").out.splitlines()


def _uncommitted(project: Path, paths: Sequence[str]) -> list[str]:
    if not paths:
        return []
    words = ["ls-files", "-z", "--modified", "--others", "--exclude-standard", "--", *map(git.pathspec, paths)]
    return list(map(storable, dict.fromkeys(filter(None, git.run(project, *words).out.split("\0")))))
