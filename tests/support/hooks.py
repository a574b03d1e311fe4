"""Playing a coding client's side of the hook protocol, with its recorded payloads and the real `coldboot hook`."""

import json
import subprocess
from pathlib import Path

from support.commands import COMMAND

PAYLOADS = Path(__file__).parents[1] / "hooks/payloads"
CLIENTS = ["claude", "codex", "gemini"]
_SHARED = {"start": "SessionStart-startup", "end": "SessionEnd-none"}
_LIKE_CLAUDE = _SHARED | {"prompt": "UserPromptSubmit-none", "shell": "PreToolUse-Bash", "mcp": "PreToolUse-mcp"}
_LIKE_CLAUDE |= {"result": "PostToolUse-Bash", "stop": "Stop-first"}
_NAMES = {
    "claude": _LIKE_CLAUDE | {"write": "PreToolUse-Write"},
    "codex": _LIKE_CLAUDE | {"write": "PreToolUse-apply_patch"},
    "gemini": _SHARED
    | {"prompt": "BeforeAgent-none", "shell": "BeforeTool-run_shell_command", "mcp": "BeforeTool-mcp"}
    | {"result": "AfterTool-run_shell_command", "stop": "AfterAgent-first", "write": "BeforeTool-write_file"},
}


def git(folder, *words):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def configure(folder, config):
    (folder / ".coldboot").mkdir(exist_ok=True)
    (folder / ".coldboot/config.toml").write_text(config)


class Reply(dict):
    @property
    def specific(self):
        return self.get("hookSpecificOutput", {})

    @property
    def context(self):
        return self.specific.get("additionalContext", "")

    @property
    def refusal(self):
        return self.specific.get("permissionDecisionReason") or self.get("reason", "")

    @property
    def notice(self):
        return self.get("systemMessage", "")


def reply_of(done):
    assert (done.returncode, done.stderr) == (0, b"")
    reply = Reply(json.loads(done.stdout or "{}"))
    assert reply.keys() <= {"hookSpecificOutput", "decision", "reason", "systemMessage"}
    assert reply or not done.stdout
    return reply


class Chat:
    def __init__(self, client, folder, id="one", *, agent=None):
        self.client, self.folder, self.id = client, folder, id
        self._sub_agent = {"agent_id": agent, "agent_type": "general-purpose"} if agent else {}

    def payload(self, name, **fields):
        text = (PAYLOADS / self.client / f"{_NAMES[self.client].get(name, name)}.json").read_text()
        recorded = json.loads(text.replace("/home/user/project", json.dumps(str(self.folder))[1:-1]))
        return recorded | {"session_id": self.id, "cwd": str(self.folder)} | self._sub_agent | fields

    def raw(self, content, **options):
        words, options = [*COMMAND, "hook", self.client], {"cwd": self.folder} | options
        return reply_of(subprocess.run(words, input=content, capture_output=True, timeout=60, **options))

    def send(self, name, **fields):
        return self.raw(json.dumps(self.payload(name, **fields)).encode())

    def start(self, source="startup"):
        return self.send("start", source=source)

    def prompt(self, text):
        return self.send("prompt", prompt=text)

    def shell(self, command):
        return self.send("shell", tool_input={"command": command})

    def write(self, path, content="x = 1"):
        """As the client does: the file is written unless the hook refuses."""
        reply = self.send("write", tool_input=self._writing(path, content))
        if not reply.refusal:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(content)
        return reply

    def run(self, command, *, meanwhile=None):
        """Both hooks, with the command really run between them. Returns the second reply, and keeps the first."""
        self.before = self.shell(command)
        assert not self.before.refusal, self.before
        if meanwhile:
            meanwhile()
        subprocess.run(["bash", "-c", command], cwd=self.folder, check=True, capture_output=True)
        return self.send("result", tool_input={"command": command})

    def edit(self, path, content):
        """`write`, and then the hook that follows it."""
        assert not self.write(path, content).refusal
        tool = self.payload("write")["tool_name"]
        return self.send("result", tool_name=tool, tool_input=self._writing(path, content))

    def _writing(self, path, content):
        patch = {"command": f"*** Begin Patch\n*** Add File: {path}\n+{content}\n*** End Patch\n"}
        return patch if self.client == "codex" else {"file_path": path, "content": content}

    def result(self, output):
        shapes = {"claude": {"stdout": output, "interrupted": False}, "codex": output, "gemini": {"llmContent": output}}
        return self.send("result", tool_response=shapes[self.client])

    def stop(self, message="Done."):
        return self.send(
            "stop", **{"prompt_response" if self.client == "gemini" else "last_assistant_message": message}
        )

    def end(self):
        return self.send("end")
