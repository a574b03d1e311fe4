"""Running git, and the questions that several rooms ask it."""

import os
from pathlib import Path
from typing import NamedTuple

from coldboot.base.system import ospath

# Inside a git hook these point at one repository, by paths relative to another folder.
_LOCAL_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisection",
}

MODE_VARIABLE = "COLDBOOT_GIT"
TRAILER = "Committed-by: coldboot"
JOB_ACTION = "coldboot job"  # what a job's git writes in the reflog


class Checkout(NamedTuple):
    """A work tree, and its own git folder."""

    root: Path
    git_dir: Path

    @property
    def common_dir(self) -> Path:
        """What all of the repository's worktrees share."""
        return _pointed_to(self.git_dir / "commondir") or self.git_dir


class Worktree(NamedTuple):
    """A linked worktree. `main` is the main worktree's root or, if there is none, the bare repository."""

    name: str
    root: Path
    main: Path
    is_bare: bool


class GitResult(NamedTuple):
    """What a git command printed, and whether it succeeded."""

    ok: bool
    out: str
    error: str


def writes_back() -> bool:
    return os.environ.get(MODE_VARIABLE, "").strip().lower() not in ("", "off")


def pathspec(pattern: str) -> str:
    """A path or a glob, such that git reads no other magic into it."""
    return f":({'glob' if '*' in pattern else 'literal'}){pattern}"


def in_repository(folder: Path) -> bool:
    return any(_is_git(each / ".git") for each in (folder, *folder.parents))


def _is_git(path: Path) -> bool:
    """Whether a `.git` is a repository's. git passes over a folder of that name that is not."""
    return os.path.isfile(path) or os.path.lexists(path / "HEAD")


def checkout_of(folder: Path) -> Checkout | None:
    """The checkout that a folder is in. It is read from the files, since starting git takes milliseconds."""
    for root in (folder, *folder.parents):
        if os.path.lexists(root / ".git/HEAD"):
            return Checkout(root, root / ".git")
        if os.path.isfile(root / ".git"):
            git_dir = _pointed_to(root / ".git", "gitdir: ")
            return Checkout(root, git_dir) if git_dir else None
    return None


def _pointed_to(file: Path, prefix: str = "") -> Path | None:
    try:
        line = os.fsdecode(file.read_bytes()).rstrip("\r\n")
        return (file.parent / line.removeprefix(prefix)).resolve(strict=True) if line.startswith(prefix) else None
    except (OSError, ValueError, RuntimeError):
        return None


def linked_worktree(folder: Path) -> Worktree | None:
    checkout = checkout_of(folder)
    common = _pointed_to(checkout.git_dir / "commondir") if checkout else None
    if checkout is None or common is None:
        return None
    if common.name == ".git":
        return Worktree(checkout.git_dir.name, checkout.root, common.parent, is_bare=False)
    main = run(folder, "config", "--file", str(common / "config"), "core.worktree").out.rstrip("\n")  # a submodule's
    return Worktree(checkout.git_dir.name, checkout.root, (common / main).resolve(), is_bare=not main)


def worktrees(folder: Path) -> dict[str, str]:
    """Where this folder is in each of its repository's worktrees, by name. The main one has none."""
    if (checkout := checkout_of(folder)) is None:
        return {}
    linked, inner = linked_worktree(folder), folder.relative_to(checkout.root)
    roots = {"": linked.main if linked else checkout.root} if not (linked and linked.is_bare) else {}
    for note in checkout.common_dir.glob("worktrees/*/gitdir"):
        if dot_git := _pointed_to(note):
            roots[note.parent.name] = dot_git.parent
    return {name: ospath.slashed(root / inner) for name, root in roots.items()}


def is_removed_worktree(folder: Path, name: str) -> bool:
    checkout = checkout_of(folder)
    return checkout is not None and not (checkout.common_dir / "worktrees" / name).exists()


def unfinished(folder: Path) -> str | None:
    """What git is in the middle of, such as "rebase"."""
    checkout = checkout_of(folder)
    return next((what for name, what in _UNFINISHED.items() if checkout and (checkout.git_dir / name).exists()), None)


def run(
    folder: Path, *words: str, stdin: str = "", timeout: float = 30, environment: dict[str, str] | None = None
) -> GitResult:
    """Run git. It never prompts or raises: no repository, no git and a timeout are all answers that are not ok."""
    if not in_repository(folder):
        return GitResult(False, "", f"{folder} is not in a git repository")
    import subprocess

    variables = {name: value for name, value in os.environ.items() if name not in _LOCAL_VARIABLES}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **(environment or {})}
    command = ["git", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", *words]
    try:
        done = subprocess.run(
            command, cwd=folder, env=variables, input=os.fsencode(stdin), capture_output=True, timeout=timeout
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return GitResult(False, "", str(error))
    return GitResult(done.returncode == 0, ospath.fsdecode(done.stdout), done.stderr.decode(errors="replace").strip())


def tracks(folder: Path) -> bool:
    """Whether git tracks any file below this folder. False where there is no repository or no git."""
    return bool(run(folder.parent, "ls-files", "--", folder.name).out)


ONLY_NAMES = ("-z", "--root", "-m", "--relative", "--no-renames", "--no-show-signature", "--name-only", "--format=")


def stashed(project: Path, *paths: str) -> set[str]:
    """The files under these paths that any stash holds."""
    answer = run(project, "log", *ONLY_NAMES, "--walk-reflogs", "refs/stash", "--", *paths, timeout=300)
    return set(answer.out.split("\0"))


def pattern_for(path: str) -> str:
    """A line of a .gitignore that matches just this path, from the top."""
    return "/" + path.translate({ord(each): f"\\{each}" for each in "*?[\\"})
