"""`doctor`: whether a client's hooks work, and if not, why.

It reads settings, and runs only coldboot's own command lines. What is particular to a client is in `Client.diagnose`.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from threading import Timer
from typing import Any

from coldboot import clients
from coldboot.base import config, git
from coldboot.base.errors import Error, StoreError
from coldboot.base.system import processes
from coldboot.base.text import legible, one_line
from coldboot.clients import heartbeat
from coldboot.clients.client import HOOK_SECONDS, SERVER, Client
from coldboot.clients.events import EventKind
from coldboot.clients.site import OK, PROBLEM, WARNING, Finding, Hook, Site
from coldboot.files import settings as file_settings
from coldboot.guards import precommit
from coldboot.guards.definitions import read_config
from coldboot.hooks import apart
from coldboot.hooks.config import hook_settings
from coldboot.hooks.entry import PROBE_VARIABLE
from coldboot.hooks.install import is_program_registered, program_folder
from coldboot.hooks.settings_files import PATH_SETTING, Entries
from coldboot.memory.conversations import settings as conversation_settings
from coldboot.project import checks, habits, stop
from coldboot.runtime.sandbox.settings import settings_for
from coldboot.store.location import Location, state_of
from coldboot.store.place import has_folder
from coldboot.workspace import projects
from coldboot.workspace.internals import internals

_LOCK_SECONDS = 8
_TRIAL_COMMAND = "coldboot effects approve doctor-trial"  # a rule with no override refuses it. It is never run
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "coldboot doctor", "version": "1"},
}


@dataclass(frozen=True)
class Diagnosis:
    ok: bool  # no finding is a problem
    workspace: list[Finding]
    clients: dict[str, list[Finding]]


def examine(project: Path, here: Path, client: str | None = None) -> Diagnosis:
    """Examine the workspace and one client, or else all that are installed."""
    shared, by_client = list(_examine_workspace(project)), {}
    for pulse in heartbeat.read(str(project), str(state_of(project))):
        if client in (None, pulse.client):
            each = clients.named(pulse.client)
            site = Site(each.name, project, here, allows_comments=each.allows_comments)
            if (
                client
                or pulse.installed
                or each.has_plug_in(site)
                or (not each.script and site.hooks(*each.hook_paths(site)))
            ):
                _examine_client(each, site, pulse)
                by_client[each.name] = [*site.unreadable, *site.findings]
    if not by_client:
        fix = f"Run `coldboot install CLIENT`, with one of: {', '.join(clients.NAMES)}."
        shared.append(Finding(PROBLEM, "The hooks are not installed for any client here.", fix))
    levels = {finding.level for findings in (shared, *by_client.values()) for finding in findings}
    return Diagnosis(PROBLEM not in levels, shared, by_client)


# The workspace


def _examine_workspace(project: Path) -> Iterator[Finding]:
    has_store = Location.of(project).exists()
    if not has_store and not has_folder(str(project)):
        yield Finding(PROBLEM, f"There is no workspace in {project}.", "Run `coldboot init`.")
        return
    readers: list[Callable[[Path], object]] = [_read_rules, hook_settings, stop.settings, checks.defined]
    readers += [_read_boot_files, habits.settings, partial(settings_for, given=None), _read_records]
    faults = dict.fromkeys(filter(None, (_fault_of(read, project) for read in readers)))
    yield from faults or [Finding(OK, "The config is sound.")]
    if has_store:
        yield _examine_store(project)
    if not git.in_repository(project):
        yield Finding(WARNING, "This is not a git repository, so there is no pre-commit hook.", "Run `git init`.")
    elif precommit.is_installed(project):
        yield Finding(OK, "git's pre-commit hook is installed.")
    else:
        yield Finding(WARNING, "git's pre-commit hook is not installed.", "Run `coldboot install CLIENT`.")


def _read_records(project: Path) -> None:
    if fault := file_settings.read(project)[1] or conversation_settings.read(project)[1]:
        raise fault


def _fault_of(trial: Callable[[Path], object], project: Path) -> Finding | None:
    try:
        trial(project)
    except Error as error:
        return Finding(PROBLEM, str(error), error.hint)
    return None


def _read_rules(project: Path) -> None:
    if fault := read_config(project).fault:
        raise fault


def _read_boot_files(project: Path) -> None:
    settings = config.boot_settings(project)
    for layer, names in (("identity", settings.identity), ("constraints", settings.constraints)):
        for each in config.documents(project, layer, names):
            config.document(project, each.name)  # boot shows a file that is not UTF-8, and this refuses it


def _examine_store(project: Path) -> Finding:
    try:
        return Finding(**apart.run(partial(_writing_to, project), _LOCK_SECONDS))
    except StoreError:
        fix = "Continue or end the process that is stopped in the middle of a write."
        return Finding(PROBLEM, f"The store has been locked for {_LOCK_SECONDS} seconds.", fix)


def _writing_to(project: Path) -> dict[str, str]:
    return vars(_fault_of(_lock_and_unlock, project) or Finding(OK, "The store can be written."))


def _lock_and_unlock(project: Path) -> None:
    with projects.open(project, create=False) as ws:
        internals(ws).store.write(lambda batch: None)


# A client


def _examine_client(client: Client, site: Site, pulse: heartbeat.Pulse) -> None:
    if client.script and pulse.installed:
        _examine_script(client, site)
        client.diagnose(site)
    elif not client.script and (hooks := site.hooks(*client.hook_paths(site))):
        _examine_entries(client, site, hooks)
        try_command_lines(client, site, hooks)
        client.diagnose(site)
    elif client.has_plug_in(site):
        site.ok("The plug-in is on. It needs `coldboot` on the PATH.")
    else:
        site.problem("The hooks are not installed.", f"Run `coldboot install {client.name}`.")
        return
    if pulse.heard is None:
        fix = f"Start `{client.name}` here, then run this again."
        site.warning("The hooks have not been heard from since they were installed.", fix)
    else:
        site.ok(f"The hooks were last heard from at {_when(pulse.heard)}.")
    for at, text in pulse.errors:
        site.warning(f"At {_when(at)} a hook reported: {text}")


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment))


def _examine_script(client: Client, site: Site) -> None:
    fix, name = f"Run `coldboot install {client.name}`.", client.hook_files[0]
    folder = "" if git.in_repository(site.project) else program_folder()
    if Entries(client, name, folder).add(text := legible((site.project / name).read_bytes())) == text:
        site.ok(f"The plug-in is in {name}.")
    else:
        site.warning(f"{name} was edited, or is from another version of coldboot.", fix)
    if not (folder or is_program_registered(site.project) or shutil.which("coldboot")):
        site.problem(f"Neither git's {PATH_SETTING} nor the PATH leads to the program.", fix)


def _examine_entries(client: Client, site: Site, hooks: list[Hook]) -> None:
    fix = f"Run `coldboot install {client.name}`."
    heard = {hook.event for hook in hooks if hook.matcher in (None, "", "*", ".*")}
    if missing := [event for event in client.events if event not in heard]:
        site.problem(f"The hook for {', '.join(missing)} is missing, or narrowed by a matcher.", fix)
    else:
        site.ok(f"The hooks are in {' and '.join(dict.fromkeys(site.shown(hook.file) for hook in hooks))}.")
    timeouts = (hook.entry.get("timeout") for hook in hooks)
    if any(isinstance(each, int | float) and each < client.timeout_scale for each in timeouts):
        unit = "seconds" if client.timeout_scale == 1 else "milliseconds"
        site.problem(f"A hook's timeout is under a second. {client.title} counts it in {unit}.", fix)
    if any(PATH_SETTING in str(hook.entry["command"]) for hook in hooks) and not is_program_registered(site.project):
        site.warning(
            f"git's {PATH_SETTING} does not lead to the program, so the client has to find it on its PATH.", fix
        )


# Trials: the installed command lines, started as the client would start them


class _TrialFailed(Exception):
    pass


def try_command_lines(client: Client, site: Site, hooks: list[Hook]) -> None:
    fix = f"Run `coldboot install {client.name}` on this machine."
    before_tools = (hook for hook in hooks if client.events.get(hook.event) == EventKind.TOOL_CALL)
    for command, event in {str(hook.entry["command"]): hook.event for hook in before_tools}.items():
        try:
            reason = _try_hook(client, site, command, event)
            site.ok(f"The installed hook refused a trial command, `{_TRIAL_COMMAND}`: {one_line(reason, 200)}")
        except _TrialFailed as failure:
            site.problem(f"The hook's command line does not work: {failure}", fix)
    try:
        _try_server(client, site)
        site.ok("The MCP server starts and answers.")
    except _TrialFailed as failure:
        site.warning(f"The MCP server does not work: {failure}", fix)


def _try_hook(client: Client, site: Site, command: str, event: str) -> str:
    """Why it refused the trial command."""
    payload = client.shell_payload(event, _TRIAL_COMMAND, str(site.project))
    is_plain = command == f"coldboot hook {client.name}"
    reply = _launch(client, site, command.split() if is_plain else ["sh", "-c", command], payload, is_server=False)
    if not (reason := client.denial_in(reply)):
        raise _TrialFailed(f"it let `{_TRIAL_COMMAND}` through. {reply.get('systemMessage', '')}".strip())
    return reason


def _try_server(client: Client, site: Site) -> None:
    entry = site.get(site.project / client.server_file, client.server_table, SERVER)
    if not isinstance(entry, dict) or not isinstance(entry.get("args", []), list):
        raise _TrialFailed("it is not registered.")
    words = [str(word) for word in (entry.get("command"), *entry.get("args", []))]
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _HELLO}
    if "result" not in _launch(client, site, words, request, is_server=True):
        raise _TrialFailed("it did not answer.")


def _launch(client: Client, site: Site, words: Sequence[str], message: object, *, is_server: bool) -> dict[str, Any]:
    """Send a message to a new process, and return its reply."""
    environment = os.environ | {PROBE_VARIABLE: "1"}
    if client.project_variable:
        environment[client.project_variable] = str(site.project)
    streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with TemporaryFile() as errors:
        try:
            group = processes.start(words, cwd=site.project, env=environment, stderr=errors, **streams)
        except (OSError, ValueError) as error:
            raise _TrialFailed(f"{error}.") from None
        process, began = group.process, time.monotonic()
        printed = _exchange(group, json.dumps(message).encode() + b"\n", is_server=is_server)
        errors.seek(0)
        complaint = one_line(errors.read()[-400:].decode(errors="replace"), 400)
    if time.monotonic() - began >= HOOK_SECONDS and not printed:
        raise _TrialFailed(f"it gave no answer in {HOOK_SECONDS} seconds.")
    if process.returncode and not (is_server and printed):
        raise _TrialFailed(f"it exited with status {process.returncode}. {complaint}".strip())
    with suppress(ValueError):
        if isinstance(reply := json.loads(printed.strip() or "{}"), dict):
            return reply
    raise _TrialFailed(
        f"it printed more than its answer, which voids that: {one_line(printed.decode(errors='replace'))}"
    )


def _exchange(group: processes.Group, message: bytes, *, is_server: bool) -> bytes:
    """A server's input stays open until it has answered."""
    process = group.process
    assert process.stdin and process.stdout
    timer = Timer(HOOK_SECONDS, group.kill)
    timer.start()
    try:
        with process:
            with suppress(OSError):
                process.stdin.write(message)
            if is_server:
                return bytes(process.stdout.readline())
            process.stdin.close()
            return bytes(process.stdout.read())
    finally:
        timer.cancel()
