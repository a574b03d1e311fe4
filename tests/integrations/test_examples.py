"""The examples, unchanged, in real processes, with a model and a bank on loopback."""

import difflib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import processes, programs
from support.plugins import ChatServer

import coldboot

EXAMPLES = Path(__file__).parents[2] / "examples/plugins"


def tool_call(id, memo):
    arguments = json.dumps({"invoice": "INV-7", "cents": 4000, "memo": memo})
    return {"tool_calls": [{"id": id, "type": "function", "function": {"name": "pay", "arguments": arguments}}]}


REPLIES = {
    "pydantic_ai": [tool_call("first", "Invoice 7"), tool_call("second", "For INV-7"), {"content": "Paid: receipt 1"}],
    "smolagents": [
        {"content": "<code>receipt = pay('INV-7', 4000, 'Invoice 7')</code>"},
        {"content": "<code>paid = pay(memo='For INV-7', cents=40 * 100, invoice='INV-7')\nprint(paid)</code>"},
        {"content": "<code>final_answer(f\"Paid: receipt {paid['receipt']}\")</code>"},
    ],
}


@pytest.mark.parametrize("framework", [*REPLIES, "langgraph", "openai_agents", "claude"])
def test_an_agent_becomes_durable_with_at_most_three_changed_lines(framework):
    before, after = (
        [line for line in (EXAMPLES / f"{framework}_{when}.py").read_text().splitlines() if line]
        for when in ("before", "after")
    )
    changes = [each for each in difflib.SequenceMatcher(None, before, after).get_opcodes() if each[0] != "equal"]
    assert 0 < sum(d - c for _, _, _, c, d in changes) <= 3 >= sum(b - a for _, a, b, _, _ in changes)
    assert "coldboot" not in "".join(before)


@pytest.mark.system
@pytest.mark.parametrize(
    ("framework", "when", "payments"),
    [("pydantic_ai", "after", 1), ("smolagents", "after", 1), ("smolagents", "before", 2)],
)
def test_killed_once_the_bank_has_paid_only_the_durable_agent_pays_once(framework, when, payments, bank):
    if (framework, when) == ("smolagents", "after"):
        programs.need("bwrap")
    with ChatServer(REPLIES[framework]) as model:
        settings = {"BANK_URL": f"http://127.0.0.1:{bank.port}", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none"}
        command = [sys.executable, EXAMPLES / f"{framework}_{when}.py"]
        options = {"env": os.environ | settings | {"no_proxy": "127.0.0.1"}, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **options) as first:
            bank.before_reply = first.kill
            first.communicate()
        assert (first.returncode, bank.keys()) == (processes.KILLED, ["INV-7"])
        bank.before_reply = lambda: None
        printed = subprocess.run(command, check=True, **options).stdout
    assert len(bank.payments) == payments
    assert printed.endswith(f"Paid: receipt {payments}\n")
    if when == "after":
        told = json.dumps(model.requests[1]["messages"])
        assert all(each in told for each in ("Effects in doubt", "Invoice 7", "[Interrupted.", "Carry on"))
        assert "was not sent again" in json.dumps(model.requests[2]["messages"])
        with coldboot.open(create=False) as ws:
            assert [(each.key, each.status) for each in ws.effects.list()] == [("INV-7", "done")]
            assert ws.journal.verify().ok


@pytest.mark.system
@pytest.mark.parametrize("framework", ["langgraph", "openai_agents"])
def test_killed_once_the_bank_has_paid_and_asked_again_in_other_words_it_pays_once(framework, bank):
    with ChatServer(REPLIES["pydantic_ai"]) as model:
        settings = {"BANK_URL": f"http://127.0.0.1:{bank.port}", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none"}
        command = [sys.executable, EXAMPLES / f"{framework}_after.py"]
        options = {"env": os.environ | settings | {"no_proxy": "127.0.0.1"}, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **options) as first:
            bank.before_reply = first.kill
            first.communicate()
        assert subprocess.run(command, check=True, **options).stdout == "Paid: receipt 1\n"
    told = model.requests[2]["messages"]
    assert first.returncode == processes.KILLED and len(bank.payments) == 1
    assert "For INV-7" in json.dumps(told[-2]) and "receipt" in told[-1]["content"]


def test_the_package_imports_without_any_framework_and_names_the_extra(folder):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["pydantic_ai", "smolagents", "langgraph", "agents", "claude_agent_sdk"]))
        import coldboot, coldboot.integrations
        for name in coldboot.integrations.__all__:
            try:
                getattr(coldboot.integrations, name)
            except coldboot.Error as error:
                print(error.hint)
    """
    extras = ["agent", "langgraph", "smolagents", "openai-agents", "claude", "langgraph"]
    assert processes.run(folder, code).splitlines() == [f"Run: pip install 'coldboot[{each}]'" for each in extras]
