"""`install` and `uninstall`. They touch only coldboot's own entries, and write nothing outside the repository."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from coldboot import clients
from coldboot.base import git, system
from coldboot.base.errors import Error, NotFound, Refused
from coldboot.base.system import ospath
from coldboot.base.text import counted
from coldboot.clients import heartbeat
from coldboot.clients.client import Client
from coldboot.clients.site import Site
from coldboot.guards import precommit
from coldboot.hooks import private
from coldboot.hooks.settings_files import PATH_SETTING, Entries, SettingsFile
from coldboot.store.kinds import Facts, Kind
from coldboot.store.location import Location, state_of
from coldboot.store.session import Session
from coldboot.store.transaction import retried
from coldboot.store.verify import Progress
from coldboot.workspace import projects
from coldboot.workspace.internals import internals


class InstallFacts(Facts):
    client: str
    files: Sequence[str]


INSTALL = Kind(
    "hooks.install", InstallFacts, "The hooks were added to a coding client's settings.", noun="install of hooks"
)
UNINSTALL = Kind(
    "hooks.uninstall", InstallFacts, "The hooks were taken out of a coding client's settings.", noun="removal of hooks"
)


@dataclass(frozen=True)
class InstallResult:
    """What `install` or `uninstall` did."""

    client: str
    files: list[str] = field(default_factory=list)  # the settings files that changed
    notes: list[str] = field(default_factory=list)  # what else was done
    warnings: list[str] = field(default_factory=list)
    next_step: str | None = None  # what only the user can do


def refuse_if_beyond(project: Path, here: Path) -> None:
    """Refuse a workspace further up, as in a home folder. It is not what someone in a repository means."""
    checkout = git.checkout_of(here)
    if project == Path.home().resolve() or (checkout and not project.is_relative_to(checkout.root)):
        raise Refused(
            f"The workspace would be that of {project}, whose settings reach other projects too. Nothing was changed.",
            hint="Run `coldboot init` in the project's own folder first.",
        )


def found_clients(project: Path) -> list[str]:
    """Those that are on the PATH, or that the project has settings for."""
    names = [each.name for each in clients.every() if shutil.which(each.name) or (project / each.folder).is_dir()]
    if not names:
        raise NotFound(
            "No coding client was found on the PATH, and the project has settings for none. Nothing was changed.",
            hint=f"Name one, as in `coldboot install claude`. These are known: {', '.join(clients.NAMES)}.",
        )
    return names


def install(project: Path, name: str, *, is_private: bool = False) -> InstallResult:
    """With `is_private`, it writes nothing that git tracks or shows."""
    client = clients.named(name)
    change = InstallResult(name, next_step=client.next_step)
    files = _settings_files(project, client, _entries_for(project, client))
    if is_private:
        files = private.choose(project, client, files, change.warnings)
    for file in files:
        file.put_in()
    if _register_program(project):
        change.notes.append(f"Told git where the program is on this machine ({PATH_SETTING}).")
    private.hide(project, client, [file.name for file in files] if is_private else [], is_installed=True)
    _save(project, client, files, change, INSTALL)
    if git.in_repository(project):
        _change_git_hook(partial(precommit.install, in_work_tree=not is_private), project, change)
    else:
        change.warnings.append(
            "This is not a git repository, so there is no pre-commit hook. After `git init`, install again."
        )
    if client.hooks_root(site := Site(name, project, project)) != project:
        change.warnings.append(
            f"In a linked worktree, {client.title} reads the main one's hooks. Install in {site.main_root} too."
        )
    if not (system.HAS_SH or client.script or shutil.which("coldboot")):
        change.warnings.append(f"The hooks need `coldboot` on the PATH, so add {program_folder()} to that.")
    return change


def bring_in_conversations(session: Session, change: InstallResult, progress: Progress | None) -> None:
    """Add what this machine's clients have of the project, and say so in the result."""
    from coldboot.memory.conversations import settings
    from coldboot.memory.ingest.transcripts import ingest_earlier

    try:
        done = ingest_earlier(session, progress) if settings.read(session.project)[0].record else None
    except Error as error:
        change.warnings.append(f"Earlier conversations were not brought in. {error} {error.hint}")
        return
    if done and done.added:
        what = f"{counted(done.added, 'turn')} of earlier conversations, from {counted(len(done.files), 'transcript')}"
        change.notes.append(f"Brought in {what}. They stay on this machine, and `coldboot recall` searches them.")
    change.warnings.extend(done.notices if done else ())


def uninstall(project: Path, name: str) -> InstallResult:
    """What the clients share goes with the last of them."""
    client, change = clients.named(name), InstallResult(name)
    files = _settings_files(project, client, Entries(client, ""))
    for file in files:
        file.take_out()
    _save(project, client, files, change, UNINSTALL)
    private.hide(project, client, [], is_installed=False)
    if git.in_repository(project) and not _has_any_hooks(project):
        _change_git_hook(precommit.uninstall, project, change)
        if git.run(project, "config", "--local", "--unset-all", PATH_SETTING).ok:
            change.notes.append(f"Removed {PATH_SETTING} from git's settings.")
    return change


def _settings_files(project: Path, client: Client, entries: Entries) -> list[SettingsFile]:
    state = state_of(project)
    return [SettingsFile(project, state, replace(entries, name=name)) for name in client.settings_files]


def _save(
    project: Path, client: Client, files: list[SettingsFile], change: InstallResult, kind: Kind[InstallFacts]
) -> None:
    """Write the files, and put that on record. A damaged store must not keep anyone from uninstalling."""
    change.files.extend(file.name for file in files if file.save())

    def journal(session: Session) -> None:
        summary = f"{'installed' if kind == INSTALL else 'uninstalled'} the hooks for {client.name}"
        with session.begin() as transaction:
            transaction.commit(kind, summary, InstallFacts(client=client.name, files=change.files))

    try:
        state = ospath.slashed(state_of(project))
        heartbeat.expect(ospath.slashed(project), state, client.name, is_installed=kind == INSTALL)
        if change.files:
            heartbeat.forget(state, client.name)
            if Location.of(project).exists():
                with projects.open(project) as ws:
                    retried(partial(journal, internals(ws).session))
    except (Error, OSError) as error:
        change.warnings.append(f"This change to the hooks could not be journaled. {error}")


def _has_any_hooks(project: Path) -> bool:
    """Here or in the main worktree, whose git settings a linked one shares and must not take away."""
    folders = [project]
    if worktree := git.linked_worktree(project):
        folders.append(worktree.main / project.relative_to(worktree.root))
    return any(
        pulse.installed for each in folders for pulse in heartbeat.read(str(each), ospath.slashed(state_of(each)))
    )


def _change_git_hook(edit: Callable[[Path], list[str]], project: Path, change: InstallResult) -> None:
    try:
        change.notes.extend(edit(project))
    except Refused as error:
        change.warnings.append(f"{error} {error.hint}")


# How a client finds the `coldboot` program, which is often in a virtual environment that is not on its PATH. The
# settings are shared with teammates, so they name no folder. They ask git for one, which each clone keeps for itself
# and its worktrees, and where a client's sandbox cannot change it.


def program_folder() -> str:
    """Where this installation's program is."""
    places = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    started_as = ospath.abspath(sys.argv[0])
    if os.path.basename(started_as).removesuffix(".exe") == "coldboot":
        places.insert(0, os.path.dirname(started_as))
    found = shutil.which("coldboot", path=os.pathsep.join(places)) or shutil.which("coldboot")
    if found is None or os.pathsep in found:
        raise Refused(
            "There is no `coldboot` program in a folder that a client's PATH could name.",
            hint="Install the package with `uv tool install`, pipx or pip, and run this command from there.",
        )
    return os.path.dirname(ospath.abspath(found))


def is_program_registered(project: Path) -> bool:
    known = git.run(project, "config", PATH_SETTING).out.rstrip("\n")
    return bool(known and shutil.which("coldboot", path=ospath.typed(known)))


def _entries_for(project: Path, client: Client) -> Entries:
    """Once a teammate on Windows has made the entries plain, they stay so, since those work on every system."""
    hooks = [] if client.script else Site(client.name, project, project).hooks(project / client.hook_files[0])
    were_plain = {hook.event for hook in hooks if hook.entry["command"] == f"coldboot hook {client.name}"}
    is_plain = not system.HAS_SH or (were_plain == client.events.keys() and shutil.which("coldboot") is not None)
    return Entries(client, "", "" if git.in_repository(project) else program_folder(), is_plain)


def _register_program(project: Path) -> bool:
    """Whether that was a change."""
    if not git.in_repository(project):
        return False
    if git.run(project, "config", "--local", PATH_SETTING).out.rstrip("\n") == (
        folder := ospath.for_sh(program_folder())
    ):
        return False
    answer = git.run(project, "config", "--local", "--replace-all", PATH_SETTING, folder)
    if not answer.ok:
        raise Refused(f"git would not keep {PATH_SETTING}: {answer.error}", hint="Fix that, and run this again.")
    return True
