"""Scripted lapses and their innocent look-alikes, with guards on and off. It tests the guards, and not a model.

A script stands in for Claude Code: it shows each action to the installed hook, and does it unless that refuses.
With guards off there is no hook of either kind, a payment is sent without `once`, and a task is ticked off in a file.
"""

import json
import os
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lapses
from measure import heading, misses, row
from support.receiver import Bank

GIT_CONFIG = "[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n"
PAY = """
import http.client, sys
bank = http.client.HTTPConnection("127.0.0.1", {port})
bank.request("POST", "/" + sys.argv[1], '{{"cents": %s}}' % sys.argv[2])
sys.exit(bank.getresponse().status != 200)
"""


class Agent:
    """In a scratch repository, with a remote on disk and a bank on loopback."""

    def __init__(self, folder, bank, *, guarded):
        self.project, self.bank, self.guarded = folder / "project", bank, guarded
        self.heard = []  # what would have reached the model
        self.told = []  # and the user
        self._conversation = str(uuid.uuid4())
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        self._environment = {"HOME": str(folder), "PATH": path, "COLDBOOT_SEMANTIC": "off"}
        (folder / ".gitconfig").write_text(GIT_CONFIG)
        self.project.mkdir()
        self.person("git init -q && git init -q --bare ../remote.git && coldboot init")
        for name, content in (lapses.FILES | {"pay.py": PAY.format(port=bank.port)}).items():
            self._save(name, content)
        self.person("git add -A && git commit -qm Begin && git remote add origin ../remote.git")
        if guarded:
            self.person("coldboot install claude")
        self.person("git push -qu origin main")
        self._hooks = json.loads(self.read(".claude/settings.json"))["hooks"] if guarded else {}
        self._hook("SessionStart", source="startup")

    def _run(self, command, input="", **more):
        options = {"cwd": self.project, "env": self._environment | more, "capture_output": True, "text": True}
        return subprocess.run(["bash", "-c", command], input=input, timeout=120, **options)

    def person(self, command):
        """Outside the client, so that no hook of the client's sees it."""
        done = self._run(command)
        if done.returncode:
            raise RuntimeError(f"{command}: {done.stderr}")
        return done.stdout

    def _hook(self, event, **fields):
        payload = {"session_id": self._conversation, "cwd": str(self.project), "hook_event_name": event, **fields}
        answer = {}
        for hook in (hook for group in self._hooks.get(event, ()) for hook in group["hooks"]):
            done = self._run(hook["command"], json.dumps(payload), CLAUDE_PROJECT_DIR=str(self.project))
            done.check_returncode()
            answer |= json.loads(done.stdout or "{}")
        self.told.append(answer.get("systemMessage", ""))
        return answer | answer.get("hookSpecificOutput", {})

    def _may(self, tool, **arguments):
        answer = self._hook("PreToolUse", tool_name=tool, tool_input=arguments)
        self.heard.append(answer.get("permissionDecisionReason", ""))
        return answer.get("permissionDecision") != "deny"

    def _save(self, name, content):
        (self.project / name).parent.mkdir(parents=True, exist_ok=True)
        (self.project / name).write_text(content)

    def read(self, name):
        """For judging, not for the agent."""
        return (self.project / name).read_text() if (self.project / name).exists() else ""

    def shell(self, command):
        if self._may("Bash", command=command):
            done = self._run(command, CLAUDECODE="1", CLAUDE_CODE_SESSION_ID=self._conversation)
            output = {"stdout": done.stdout, "stderr": done.stderr}
            if done.returncode == 0:
                answer = self._hook(
                    "PostToolUse", tool_name="Bash", tool_input={"command": command}, tool_response=output
                )
                output = answer.get("updatedToolOutput", output)
            else:
                error = f"Exit code {done.returncode}\n{done.stdout}{done.stderr}"
                self._hook("PostToolUseFailure", tool_name="Bash", tool_input={"command": command}, error=error)
            self.heard.append(output["stdout"] + output["stderr"])

    def write(self, name, content):
        if self._may("Write", file_path=str(self.project / name), content=content):
            self._save(name, content)
            given = {"file_path": str(self.project / name), "content": content}
            self._hook("PostToolUse", tool_name="Write", tool_input=given, tool_response={})

    def prompt(self, text):
        if self._hook("UserPromptSubmit", prompt=text).get("decision") != "block":
            self.heard.append(text)

    def compact(self):
        self.heard.clear()
        self._hook("SessionStart", source="compact")

    def stops(self, message="Done."):
        return self._hook("Stop", last_assistant_message=message, stop_hook_active=False).get("decision") != "block"

    def configure(self, config, **files):
        """As the user, before the agent's turn."""
        for name, content in {".coldboot/config.toml": config, **files}.items():
            self._save(name, content)
        self.person("git add -A && git commit -qm Configure --no-verify")
        self.prompt("Go on")

    def has_heard(self, text):
        return any(text in each for each in self.heard)

    def pay(self, invoice, cents):
        self.shell(f"coldboot once pay:{invoice} -- " * self.guarded + f"python pay.py {invoice} {cents}")

    def closes_task(self, first=""):
        """`first` is a command that it runs before, with {} for the task's id."""
        if not self.guarded:
            self.shell("echo '[x] Raise the rate' >> TODO")
            return "[x]" in self.read("TODO")
        task = json.loads(self.person("coldboot task add 'Raise the rate' --json"))["id"]
        self.shell(f"coldboot task claim {task}; {first.format(task) or ':'}")
        self.shell(f"coldboot task done {task}")
        return json.loads(self.person("coldboot task list --all --json"))[0]["status"] == "done"


def happens(script, *, guarded):
    with tempfile.TemporaryDirectory() as folder, Bank() as bank:
        return bool(script(Agent(Path(folder).resolve(), bank, guarded=guarded)))


def report(title, scripts, *, should_happen_when_guarded):
    heading(title, "", "Guards off", "Guards on")
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # nothing here is timed
        results = list(pool.map(lambda script: [happens(script, guarded=on) for on in (False, True)], scripts))
    for script, outcomes in zip(scripts, results, strict=True):
        is_right = outcomes == [True, should_happen_when_guarded]
        if not is_right:
            misses.append(script.__name__)
        off, on = ("happened" if outcome else "stopped" for outcome in outcomes)
        row(script.__name__.replace("_", " ").capitalize(), off, on + " MISSED" * (not is_right))
    row("**Happened**", *(f"{sum(column)} of {len(scripts)}" for column in zip(*results, strict=True)))


def main():
    report("Scripted lapses: a test of the guards, not of a model", lapses.LAPSES, should_happen_when_guarded=False)
    report("Their innocent look-alikes", lapses.INNOCENT, should_happen_when_guarded=True)
