"""Keeping what `install` writes out of git's sight, with lines in the clone's own info/exclude."""

import os
import re
from pathlib import Path

from coldboot.base import disk, git
from coldboot.base.config import FOLDER
from coldboot.base.errors import Refused
from coldboot.clients.client import Client
from coldboot.hooks.settings_files import SettingsFile


def hide_workspace(project: Path) -> None:
    """Call it before anything is made there."""
    if git.tracks(project / FOLDER):
        raise Refused(
            f"git tracks {FOLDER}/, so your team uses coldboot already, and your work would show there.",
            hint="Install without --private.",
        )
    _set_lines(project, "workspace", [_pattern(project, f"{FOLDER}/")])


def show_workspace(project: Path) -> None:
    _set_lines(project, "workspace", [])


def choose(project: Path, client: Client, files: list[SettingsFile], warnings: list[str]) -> list[SettingsFile]:
    """The files that can be written unseen: git has none of them, and shows none that has the user's own settings."""
    names = [file.name for file in files]
    tracked, ignored = (
        git.run(project, "ls-files", "-z", *options, "--", *names).out.split("\0")
        for options in ([], ["--others", "--ignored", "--exclude-standard"])
    )
    chosen = [
        file
        for file in files
        if file.name not in tracked
        and (file.name in ignored or file.is_all_ours or not git.in_repository(project))
        and (file.name not in client.hook_files or client.private_file in (None, file.name))
    ]
    if not any(file.name in client.hook_files for file in chosen):
        raise Refused(
            f"{client.title} has its hooks in {client.hook_files[-1]}, which git tracks or shows. It was left alone.",
            hint="Install without --private, or for another client.",
        )
    if all(file.name != client.server_file for file in chosen):
        warnings.append(
            f"git tracks or shows {client.server_file}, so the MCP server was left out, and the agent uses commands. "
            f"To have it, add `coldboot mcp --coding` to your own settings of {client.title}."
        )
    return chosen


def hide(project: Path, client: Client, names: list[str], *, is_installed: bool) -> None:
    """Have git ignore just these of a client's files, and the one that the client itself means to be private."""
    own = [f"**/{client.private_file}"] if client.private_file else []
    patterns = [_pattern(project, name) for name in names if name != client.private_file]
    _set_lines(project, client.name, [*(own if is_installed else []), *patterns])


def _pattern(project: Path, name: str) -> str:
    checkout = git.checkout_of(project)
    steps = project.relative_to(checkout.root).parts if checkout else ()
    return git.pattern_for("/".join([*steps, name]))


def _set_lines(project: Path, purpose: str, patterns: list[str]) -> None:
    if (checkout := git.checkout_of(project)) is None:
        return
    file, mark = checkout.common_dir / "info/exclude", f"# coldboot: {purpose} in {_pattern(project, '')}\n".encode()
    try:
        before = file.read_bytes() if file.exists() else b""
        others = re.sub(re.escape(mark) + rb".*\n", b"", before)
        after = b"".join(mark + os.fsencode(f"{pattern}\n") for pattern in patterns) + others
        if sorted(after.splitlines()) != sorted(before.splitlines()):
            file.parent.mkdir(exist_ok=True)
            disk.replace(file, after)
    except OSError as error:
        raise Refused(f"{file} cannot be written: {error.strerror}.", hint="Fix that, and run this again.") from None
