"""What a command costs against starting Python at all, in the release and in this version."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from hook import COMMAND, cost_of_child
from measure import heading, median, ratio, row
from release import Version, both_versions
from support.hooks import configure, git

COMMANDS = {"kv get key": 10, "recall totals": 15, "exec -c n+=1": 18, "status": 18, "boot": 18}


def compare(label, versions, target, method, *arguments, **keywords):
    turns = [
        [
            cost_of_child([sys.executable, "-c", "pass"], "."),
            *(method(each, *arguments, **keywords) for each in versions),
        ]
        for _ in range(12)
    ]
    bare, old, new = map(median, zip(*turns[1:], strict=True))  # the first round compiles
    row(label, f"{bare.cpu * 1000:.1f}", f"{old.cpu / bare.cpu:.1f}x", *ratio(new.cpu / bare.cpu, at_most=target))


def main():
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        versions = both_versions(Path(name).resolve(), stack)
        for each in versions:
            git(each.folder / "hooked", "init", "--quiet")
            for words in ("init", "install claude", "kv put key 1", "note totals", "exec -c n=0"):
                each.command(*words.split())
            each.hook("start")
        heading("Start-up, by CPU time", "", "python -c pass, ms", "The release", "This version", "Target")
        for words, target in COMMANDS.items():
            compare(f"`{words}`", versions, target, Version.command, *words.split())
        compare("The prompt's hook", versions, 15, Version.hook, "prompt", prompt="Fix the totals.")
        configure(versions[1].folder / "hooked", "[files]\nrecord = false\n")
        versions[1].hook("start")
        compare("An allowed tool's hook", versions, 2.2, Version.hook, "shell", tool_input={"command": COMMAND})
