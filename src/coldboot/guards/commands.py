"""The rules for a shell command: the built-in ones, and the project's own."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

from coldboot import clients
from coldboot.base.secrets.model import MARK
from coldboot.clients.events import Action
from coldboot.guards.leaks import secret_hits
from coldboot.guards.paths import (
    CHANGES_STATE,
    WrittenFiles,
    is_within,
    path_hits,
    settings_hits,
    spellings,
    state_hits,
)
from coldboot.guards.rules import PEOPLE, SETTINGS, Decision, Judge, RuleMatch, Rules
from coldboot.guards.shell.bash import REPOSITORY_ROOT
from coldboot.guards.shell.calls import Call, Script, git_folder, located
from coldboot.guards.shell.options import Shape, arguments, coldboot_words, program
from coldboot.guards.writes import look_into_folders, only_reads, writes

_FOR_PEOPLE = (
    *("effects approve", "effects deny", "effects resolve", "effects accept", "soul accept", "soul reject", "ui"),
    *("rules accept", "rules share", "rules drop", "rules guard", "review accept", "review reject", "guard trust"),
    *("rules edit", "inbox dismiss"),
    *("tenants erase", "forget", "erase", "destroy", "keys pin", "keys unpin", "keys rotate", "witness init"),
)
_HOOKS_PATH = "core.hookspath"
_ASK = "Tell the user what you need and why, and let them run it in their own terminal."
# What `git clean` has to be told to leave the state alone. -X takes just what is ignored, so there it is unignored.
_SPARING = {"-x": (".coldboot", ".coldboot/**", ".coldboot/*", ".coldboot/state"), "-X": ("!.coldboot/**",)}
_ONLY_WRITING = ("echo", "printf", "cat", "tee", "sed", "perl", ":", "")


def judge_command(rules: Rules, action: Action, judge: Judge) -> Decision:
    script = Script(
        action.text,
        action.cwd,
        wrappers=rules.wrappers,
        variables=dict.fromkeys(_project_variables(action.text), rules.project),
        is_powershell=action.is_powershell,
    )
    calls = script.calls
    reach = WrittenFiles(rules.project, (write for call in calls for write in writes(call)), expand=True)
    look_into_folders(reach, calls, has_path_rules=any(rule.paths for rule in rules.rules))
    hits: list[RuleMatch] = []
    for call in calls:
        hits += [*_disabling_hits(rules, call.words), *_coldboot_hits(call.words), *_cleaning_hits(rules, call)]
    hits += [*state_hits(rules, reach), *settings_hits(rules, reach)]
    hits += [*_own_rule_hits(rules, calls), *path_hits(rules, reach, is_commit=False)]
    if MARK in action.text or any(map(os.path.isfile, reach.paths)):
        from coldboot.guards import redaction

        hits += redaction.of_command(action, calls, reach.paths, rules.project)
    if reach.named and any(rule.content for rule in rules.rules):
        from coldboot.guards import content

        hits += content.of_command(rules, calls, judge)
    hits += secret_hits(rules, action, partial(_destinations, calls))
    changes = bool(reach.named or script.problems) or not all(map(only_reads, calls))
    return Decision(hits, changes, reach.named, unread=next(iter(script.problems), None))


def _project_variables(command: str) -> Iterator[str]:
    """Those that stand for the project's folder. Most commands have no variable, and need not load every client."""
    yield REPOSITORY_ROOT
    if "$" in command:
        yield from (client.project_variable for client in clients.every() if client.project_variable)


def _own_rule_hits(rules: Rules, calls: Sequence[Call]) -> Iterator[RuleMatch]:
    by_program: dict[str, set[tuple[str, ...]]] = {}
    for call in calls:
        by_program.setdefault(program(call.words), set()).add(tuple(call.words))
    shapes: dict[str, list[Shape]] = {}
    for rule in rules.rules:
        for words in rule.commands:
            if (name := program(words)) not in by_program:
                continue
            if name not in shapes:
                shapes[name] = list(map(Shape, by_program[name]))
            if any(map(Shape(words).covers, shapes[name])):
                verb = "is governed by a doc" if rule.doc else "is not allowed in this project"
                yield RuleMatch(rule.name, f"`{' '.join(words)}` {verb}.", rule.say, rule.doc)


def _destinations(calls: Sequence[Call], secret: str) -> list[str]:
    """The files that a secret in the command line is written to. Empty if it may go anywhere else."""
    start = secret.partition("\\")[0].partition("\n")[0]  # the shell may have changed what follows an escape
    holding = [
        call for call in calls if not call.wraps and any(start in each for each in (*call.words, call.stdin or ""))
    ]
    if not holding or not all(program(call.words) in _ONLY_WRITING for call in holding):
        return []
    groups = [call for call in calls if not call.words or call.wraps]  # as in `{ echo a; } > file`
    return [each for call in holding + groups for path, _ in writes(call) for each in spellings(path)]


# The built-in rules


def _coldboot_hits(words: list[str]) -> Iterator[RuleMatch]:
    """For those of coldboot's own commands that an agent may not run."""
    if (plain := coldboot_words(words)) is None or (call := Shape(plain)).flags & {"--help", "-h"}:
        return
    first, both = " ".join(call.operands[:1]), " ".join(call.operands[:2])
    discards = (first == "gc" and "--dry-run" not in call.flags) or (first == "import" and "--replace" in call.flags)
    if first in _FOR_PEOPLE or both in _FOR_PEOPLE or discards:
        yield RuleMatch(PEOPLE, f"`coldboot {both if both in _FOR_PEOPLE else first}` is for people.", _ASK)
    elif first == "seal" and (lowering := call.flags & {"--restored", "--no-tpm"}):
        yield RuleMatch(PEOPLE, f"`coldboot seal {min(lowering)}` is for people.", _ASK)
    elif both == "guard override" and SETTINGS in call.operands[2:] and ("--reason", SETTINGS) not in call.neighbours:
        yield RuleMatch(PEOPLE, f"Only a person can override the guard {SETTINGS!r}.", _ASK)
    elif first == "uninstall":
        yield RuleMatch(SETTINGS, "`coldboot uninstall` turns the guards off.", _ASK)
    elif first == "hook":
        yield RuleMatch(SETTINGS, "`coldboot hook` speaks for the client.", "To try a rule, use `coldboot guard test`.")


def _disabling_hits(rules: Rules, words: list[str]) -> Iterator[RuleMatch]:
    """For commands that would switch a hook off."""
    if program(words) == "git":
        git = Shape(words)
        if _skips_hooks(git) and _has_pre_commit_hook(rules.project):
            what = "This skips git's pre-commit hook, which holds commits to the rules."
            yield RuleMatch(SETTINGS, what, "Let the hook run, and fix what it refuses.")
        if "coldboot.path" in words and _sets(git, "coldboot.path"):
            yield RuleMatch(SETTINGS, "The git setting coldboot.path is how the hooks find coldboot.", _ASK)
    elif program(words) in ("pre-commit", "prek"):
        call = Shape(words)
        overwrites = call.operands[:1] == ["install"] and call.flags & {"-f", "--overwrite"}
        if overwrites and _has_pre_commit_hook(rules.project):
            what = "This deletes the hook that holds commits to the rules."
            yield RuleMatch(SETTINGS, what, "Leave out `--overwrite` or `-f`.")


def _skips_hooks(git: Shape) -> bool:
    if git.operands[:1] != ["commit"]:
        return _sets(git, _HOOKS_PATH)
    passing = [value.partition("=")[0].lower() for option, value in git.values if option == "git -c"]
    return bool(git.flags & {"--no-verify", "-n"}) or _HOOKS_PATH in passing


def _sets(git: Shape, setting: str) -> bool:
    names = [operand.lower() for operand in git.operands]
    unsets = bool(git.flags & {"--unset", "--unset-all"}) or "unset" in git.operands
    return names[:1] == ["config"] and setting in (names if unsets else names[:-1])


def _has_pre_commit_hook(project: str) -> bool:
    from pathlib import Path

    from coldboot.guards import precommit

    return precommit.is_installed(Path(project))


def _cleaning_hits(rules: Rules, call: Call) -> Iterator[RuleMatch]:
    """For git commands that would remove the state with the other ignored files.

    Git spares a folder that looks like a repository, unless it is forced twice.
    """
    if program(call.words) != "git" or (given := arguments(call.words)).has("-n", "--dry-run"):
        return
    subcommand, *paths = given.operands or [""]
    state, cwd = f"{rules.project}/.coldboot/state", git_folder(call)
    if subcommand not in ("stash", "clean") or not os.path.isdir(state):
        return
    is_spared = os.path.exists(f"{state}/.git/HEAD")
    if subcommand == "stash":
        if given.has("-a", "--all") and cwd and is_within(cwd, rules.project) and not is_spared:
            yield RuleMatch(PEOPLE, CHANGES_STATE, "Use `--include-untracked` in place of `--all`.")
    elif flag := next(filter(given.has, _SPARING), None):
        folders = (real for each in paths or ["."] if (path := located(cwd, each)) for real in spellings(path))
        is_reached = any(is_within(state, each) or is_within(each, state) for each in folders)
        is_excluded = any(each.strip("/") in _SPARING[flag] for each in given.values("-e", "--exclude"))
        forces = sum(option in ("-f", "--force") for option, _ in given.options)
        if is_reached and not is_excluded and (forces > 1 or not is_spared):
            import shlex

            yield RuleMatch(PEOPLE, CHANGES_STATE, f"Add `-e {shlex.quote(_SPARING[flag][0])}`.")
