"""Copilot CLI's transcripts, in `~/.copilot/session-state/ID/events.jsonl`: an event a line, its sub-agents' too."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from coldboot.clients.client import all_text
from coldboot.clients.copilot import CLIENT
from coldboot.clients.events import Json
from coldboot.clients.steps import Ending, Outcome, StepKind
from coldboot.clients.transcripts.reader import Item, Reader, home, without_wrappers

_SHELL_TOOLS = ("bash", "powershell")


class CopilotReader(Reader):
    client = CLIENT
    files_by_day = True

    @classmethod
    def recognises(cls, record: Json) -> bool:
        return record.get("type") in ("session.start", "assistant.message") and "parentId" in record

    @classmethod
    def candidates(cls, roots: Sequence[Path]) -> Iterator[Path]:
        return home("~/.copilot", "COPILOT_HOME").glob("session-state/*/events.jsonl")

    @classmethod
    def typed(cls, prompt: str) -> str:
        return without_wrappers(prompt)

    def read(self, record: Json) -> Iterator[Item]:
        self._note_time(record.get("timestamp"))
        self.record, self.agent, data = str(record["id"]), str(record.get("agentId") or ""), record["data"]
        match record["type"]:
            case "session.start" | "session.resume":
                self.conversation = self.conversation or str(data.get("sessionId") or "")
                self._note_place(data.get("context") or {})
            case "session.context_changed":
                self._note_place(data)
            case "user.message" if data.get("source") in (None, "user"):
                yield from self._said(StepKind.PROMPT, self.typed(data["content"]))
            case "assistant.message":
                yield from self._said(StepKind.REPLY, data.get("content") or "")
            case "tool.execution_start":
                tool, call = data["toolName"], data["toolCallId"]
                self._expect(call, tool)
                is_outward = "mcpServerName" in data or tool.startswith("web_")
                yield from (self._called_outside if is_outward else self._called)(tool, data.get("arguments"), call)
            case "tool.execution_complete":
                yield from self._result(self.calls.pop(data["toolCallId"], ""), data)
        self.agent = ""

    def _note_place(self, context: Json) -> None:
        self._note_folder(context.get("cwd"))
        self.branch = str(context.get("branch") or self.branch)

    def _result(self, tool: str, data: Json) -> Iterator[Item]:
        call, error = data["toolCallId"], data.get("error") or {}
        told = all_text((data.get("result") or {}).get("content") or error.get("message"))
        if error.get("code") in ("denied", "rejected") or told.startswith("Denied by preToolUse hook"):
            yield Ending(call, Outcome.REFUSED)
        elif tool == "task" and data["success"]:
            yield from self._said(StepKind.REPORT, CLIENT.without_guidance(told))
        else:
            yield CLIENT.ending_in(call, told, is_command=tool in _SHELL_TOOLS, has_failed=not data["success"])


READER = CopilotReader
