"""The questions that coldboot asks git."""

import os
from pathlib import Path


def tracks(folder: Path) -> bool:
    """Whether git tracks any file below this folder. False where there is no repository or no git."""
    if not any((parent / ".git").exists() for parent in folder.parents):
        return False
    import subprocess

    # Inside a git hook, GIT_DIR and its kin would point at a repository relative to another folder.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "--", folder.name]
    try:
        listing = subprocess.run(command, cwd=folder.parent, env=environment, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool(listing.stdout)
