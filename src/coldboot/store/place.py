"""Finding the project that a folder belongs to. Every hook call does it, so this imports next to nothing."""

import os
from collections.abc import Iterator

from coldboot.base.light_typing import NamedTuple
from coldboot.base.system import ospath

LOCAL = "local"
_FOLDER = ".coldboot"
_STATE = f"{_FOLDER}/state"
_OF_A_PROJECT = ("state", "ledger", "config.toml", "history")


class Place(NamedTuple):
    """A project's folder and its state/, which for a linked worktree is in the main one."""

    project: str
    state: str


def find(folder: str | os.PathLike[str]) -> Place | None:
    """The nearest folder that has a workspace, or has lost one. It looks no higher than its repository's root."""
    root = _root_of(folder := ospath.slashed(folder))
    main = _main_worktree(root) if root else None
    for each in _upwards(folder):
        owner = each  # the folder that has the state
        if root and main and not os.path.lexists(f"{each}/{_STATE}"):
            owner = ospath.normpath(ospath.join(main, ospath.relpath(each, root)))
        state = ospath.join(owner, _STATE)
        if has_folder(each) or os.path.isdir(state) or (root and os.path.isdir(folder_in_git(owner) or "")):
            return Place(each, state)
        if each == root:
            return find(os.path.dirname(root)) if _is_submodule(root) else None
    return None


def local_folder(state: str) -> str:
    """Where content is kept that stays on this machine, wherever the journal is. It outlasts an import."""
    return f"{state}/{LOCAL}"


def has_folder(project: str) -> bool:
    """Whether a folder has a project's .coldboot/. In the home folder, the user's skills alone do not make one."""
    if not os.path.isdir(folder := f"{project}/{_FOLDER}"):
        return False
    if any(os.path.lexists(f"{folder}/{name}") for name in _OF_A_PROJECT):
        return True
    return ospath.realpath(project) != ospath.realpath(ospath.expanduser("~"))


def folder_in_git(project: str) -> str | None:
    """A place for the project's files in git's own folder, which no clean, stash or checkout touches."""
    if (root := _root_of(project)) is None:
        return None
    try:
        git_dir = f"{root}/.git" if os.path.isdir(f"{root}/.git") else _pointed_to(f"{root}/.git")
    except (OSError, ValueError):
        return None
    if not os.path.lexists(f"{git_dir}/HEAD"):
        return None
    return ospath.normpath(ospath.join(git_dir, "coldboot", ospath.relpath(project, root), _FOLDER))


def _upwards(folder: str) -> Iterator[str]:
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)


def _root_of(folder: str) -> str | None:
    for each in _upwards(folder):
        is_ours = os.path.basename(os.path.dirname(each)) == _FOLDER  # state/ only looks like a repository
        if not is_ours and (os.path.isfile(f"{each}/.git") or os.path.lexists(f"{each}/.git/HEAD")):
            return each
    return None


def _is_submodule(root: str) -> bool:
    """A submodule is a part of the project around it."""
    if (outer := _root_of(os.path.dirname(root))) in (None, root):
        return False
    try:
        with open(f"{outer}/.gitmodules", "rb") as file:
            settings = [line.partition("=") for line in ospath.fsdecode(file.read(1 << 20)).splitlines()]
    except OSError:
        return False
    paths = {value.strip().strip('"') for name, _, value in settings if name.strip() == "path"}
    return ospath.relpath(root, outer) in paths


def _main_worktree(root: str) -> str | None:
    """The main worktree's root, if `root` is a linked worktree."""
    try:
        common = _pointed_to(ospath.join(_pointed_to(f"{root}/.git"), "commondir"))
    except (OSError, ValueError):
        return None
    if os.path.basename(common) == ".git":
        return os.path.dirname(common)
    from pathlib import Path

    from coldboot.base import git

    worktree = git.linked_worktree(Path(root))  # of a submodule or a bare repository
    return ospath.slashed(worktree.main) if worktree else None


def _pointed_to(file: str) -> str:
    with open(file, "rb") as opened:
        target = os.fsdecode(opened.read(8192)).rstrip("\r\n").removeprefix("gitdir: ")
    return ospath.realpath(ospath.join(os.path.dirname(file), target))
