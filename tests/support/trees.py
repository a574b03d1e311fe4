"""Work trees, byte for byte."""

import os
import stat
from pathlib import Path


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def picture(root, skipped=(".git", ".coldboot")):
    """Each path with its mode, and its bytes or its link's target."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in skipped]
        for path in (Path(folder, name) for name in [*folders, *files] if name not in skipped):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[path.relative_to(root).as_posix()] = mode, content
    return found


def of_git(root):
    """All of a repository's own files: index, refs, stash and objects."""
    return picture(root / ".git", skipped=("coldboot",))


def holding(root, content):
    """The files of the workspace that have these bytes. Give random ones, which compression leaves as they are."""
    return [each for each in (root / ".coldboot").rglob("*") if each.is_file() and content in each.read_bytes()]


def numbered(count, word="line"):
    return "".join(f"{word} {number}\n" for number in range(1, count + 1))
