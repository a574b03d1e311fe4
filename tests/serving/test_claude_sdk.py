"""The Claude Agent SDK's conformance suite, and the SDK with its own Claude Code against a mock model."""

import asyncio
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from claude_agent_sdk.testing import run_session_store_conformance
from support.coding_clients import Claude
from support.commands import COMMAND
from support.conversation import Conversation
from support.receiver import Bank

from coldboot.integrations import DurableSessionStore

EXAMPLE = Path(__file__).parents[2] / "examples/plugins/claude_after.py"
PROGRAM = """
import asyncio, json, os, sys
from claude_agent_sdk import *
from coldboot.integrations import DurableSessionStore

@tool("pay", "Pay.", {"invoice": str, "cents": int})
async def pay(given):
    open("paid", "a").write(f"{given['cents']} ")
    return {"content": [{"type": "text", "text": "receipt 1"}]}

async def main():
    store = DurableSessionStore(effects={"pay": {"key": "pay:{invoice}", "approval": True}}, %s)
    servers = {"bank": create_sdk_mcp_server("bank", tools=store.tools([pay], session={}))}
    resume = open("session").read() if os.path.exists("session") else None
    options = ClaudeAgentOptions(
        mcp_servers=servers, allowed_tools=["mcp__bank__pay", "Bash"],
        session_store=store, hooks=store.hooks(), resume=resume
    )
    async for message in query(prompt=sys.argv[-1], options=options):
        if isinstance(message, ResultMessage):
            open("session", "w").write(message.session_id)
            print("deferred" if message.deferred_tool_use else message.result)

asyncio.run(main())
"""


@pytest.mark.on_each_store
def test_the_conformance_suite_passes(ws):
    names = map(str, count())
    asyncio.run(run_session_store_conformance(lambda: DurableSessionStore(ws.tenants.open(next(names)))))
    assert len(ws.tenants.list()) >= 14


@pytest.mark.on_each_store
def test_a_batch_that_is_sent_again_adds_nothing(ws):
    store, key = (
        DurableSessionStore(ws, tenant=lambda key: key["project_key"]),
        {"project_key": "ada", "session_id": "s"},
    )
    for _ in range(2):
        asyncio.run(store.append(key, [{"type": "user", "uuid": "1"}, {"type": "tag"}]))
    assert [each["type"] for each in asyncio.run(store.load(key))] == ["user", "tag", "tag"] and ws.tenants.list() == [
        "ada"
    ]


class Sdk(Claude):
    program, resume = sys.executable, ""

    def __init__(self, script, **environment):
        self.script, self.environment = script, environment

    def launch(self, home, project, url):
        return [str(self.script)], super().launch(home, project, url)[1] | self.environment


def talk(script, folder, scratch, prompt="Pay it.", **environment):
    """Each has a new home, as on another machine."""
    return Conversation(Sdk(script, **environment), folder, prompt, scratch)


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("sdk")


@pytest.mark.system
def test_killed_after_the_bank_acted_and_given_a_reworded_call_it_pays_once(folder, scratch, monkeypatch):
    monkeypatch.setattr("support.offline.namespace", list)  # the bank is on this loopback
    with Bank() as bank:
        url = f"http://127.0.0.1:{bank.port}"
        with talk(EXAMPLE, folder, scratch, BANK_URL=url) as first:
            bank.before_reply = first.kill
            with pytest.raises(AssertionError):
                first.call("mcp__bank__pay", invoice="INV-7", cents=4000, memo="Invoice 7")
        with talk(EXAMPLE, folder, scratch, BANK_URL=url) as second:
            assert "receipt" in second.call("mcp__bank__pay", invoice="INV-7", cents=4000, memo="For INV-7")
    assert bank.keys() == ["INV-7"]


@pytest.mark.system
@pytest.mark.parametrize("tenant", [None, "ada"])
def test_the_hooks_guard_and_remember_and_a_deferred_call_goes_on_once_approved(ws, folder, scratch, tenant):
    subprocess.run(["git", "init", "-q"], check=True)
    ws.init(), ws.guards.add(command="grep -r", say="Use rg.", reason="Slow.", example="grep -r x")
    (folder / ".coldboot/constraints.md").write_text("Never promise a date.\n")
    (folder / "draft.txt").write_text("mine")
    (script := scratch / "agent.py").write_text(PROGRAM % (f"tenant=lambda key: {tenant!r}" if tenant else ""))
    with talk(script, folder, scratch, "The gate code is 4471.") as chat:
        assert "Never promise a date." in chat.context and "Use rg." in chat.shell("grep -r x .")
        chat.shell("rm draft.txt")
        with pytest.raises(AssertionError):
            chat.call("mcp__bank__pay", invoice="INV-7", cents=4000)
        assert "deferred" in chat.output and not (folder / "paid").exists()
    assert ("4471" in ws.notes.recall("gate code").text) == (tenant is None)
    if tenant is None:
        ws.files.undo(ws.files.log("draft.txt")[0].seq)
        assert (folder / "draft.txt").read_text() == "mine"
    subprocess.run([*COMMAND, *(["--tenant", tenant] if tenant else []), "effects", "approve", "pay:INV-7"], check=True)
    with talk(script, folder, scratch, "Go on.") as chat:
        assert "receipt 1" in chat.context and "4471" in chat.context
    assert (folder / "paid").read_text() == "4000 "


@pytest.mark.system
def test_the_boot_page_can_be_turned_off(ws, folder, scratch):
    (folder / ".coldboot/constraints.md").write_text("Never promise a date.\n")
    (script := scratch / "agent.py").write_text(PROGRAM % "boot=False")
    with talk(script, folder, scratch) as chat:
        chat.shell("echo one > made.txt")
        assert "Never promise" not in chat.context and "made.txt" in ws.files.log()[0].paths
