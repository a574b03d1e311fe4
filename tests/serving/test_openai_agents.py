"""The OpenAI Agents SDK's real runner, with a scripted model."""

import asyncio
import gc
import os
import subprocess
from itertools import count

import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic import BaseModel, Field
from support.commands import COMMAND
from support.processes import wait_until

import coldboot
from coldboot.integrations import DurableSession

pytestmark = pytest.mark.on_each_store
PAY = {"key": "pay:{invoice}", "ignore": ["memo"]}
numbers, paid = count(), []


class Receipt(BaseModel):
    number: int = Field(alias="No")


def pay(invoice: str, cents: int, memo: str) -> Receipt:
    paid.append(cents)
    if memo == "crash":
        raise ConnectionError
    return Receipt(No=len(paid))


@pytest.fixture(autouse=True)
def _nothing_paid():
    paid.clear()


def clerk(session, *calls, **options):
    steps = [
        [function_call("pay", {"invoice": "INV-7", "cents": 4000, "memo": "a"} | each, call_id=f"c{next(numbers)}")]
        for each in calls
    ]
    model = ScriptedModel([*steps, [assistant_message("Done.")]])
    return Agent("clerk", model=model, tools=session.tools([function_tool(pay, **options)]))


def run(agent, session, given="Pay it."):
    return asyncio.run(Runner.run(agent, given, session=session, run_config=RunConfig(tracing_disabled=True)))


def outputs(result):
    return [each.output for each in result.new_items if each.type == "tool_call_output_item"]


def test_a_session_keeps_its_items_apart_from_others(ws):
    async def main():
        session, items = (
            DurableSession(ws, "a"),
            [{"role": "user", "content": f"{n} \ud800", "$": n} for n in range(12)],
        )
        await session.add_items(items[:5]), await session.add_items(items[5:]), await session.add_items([])
        await DurableSession(ws, "a/b").add_items(items[:1])
        assert await session.pop_item() == items.pop() and await DurableSession(ws.path, "a").get_items() == items
        assert (await session.get_items(2), await session.get_items(0)) == (items[-2:], [])
        with pytest.raises(coldboot.BadInput, match="Item 1"):
            await session.add_items([items[0], {"content": object()}])
        await session.clear_session()
        assert (await session.get_items(), await session.pop_item()) == ([], None)
        assert await DurableSession(ws, "a/b").get_items() == items[:1]

    asyncio.run(main())


def test_a_reworded_call_pays_once_and_comes_back_in_its_type(ws):
    session = DurableSession(ws, "chat", effects={"pay": PAY})
    told = outputs(run(clerk(session, {"cents": "many"}, {}, {"memo": "b", "cents": "4000"}, {"cents": 1}), session))
    assert told[1:3] == [Receipt(No=1)] * 2 and "different arguments" in told[3] and paid == [4000]


def test_a_failure_that_the_sdk_turns_into_words_is_still_a_doubt(ws):
    session = DurableSession(ws, "chat", effects={"pay": PAY})
    told = outputs(run(clerk(session, {"memo": "crash"}, {}), session))
    assert "error" in told[0] and "the staff will check" in told[1] and "coldboot" not in told[1]
    assert (ws.effects.list()[0].status, paid) == ("unknown", [4000])


@pytest.mark.parametrize("rule", ["ours", "the SDK's"])
def test_an_approval_from_another_process_lets_the_paused_run_finish(ws, rule):
    terms = PAY | ({"approval": lambda cents: cents > 100} if rule == "ours" else {})
    session = DurableSession(ws, "ada", effects={"pay": terms}, tenant=lambda id: id)
    agent = clerk(session, {}, needs_approval=rule != "ours")
    saved = run(agent, session).to_state().to_string()

    def resumed():
        return asyncio.run(session.with_decisions(asyncio.run(RunState.from_string(agent, saved))))

    assert [(each.tenant, each.key) for each in ws.tenants.waiting()] == [("ada", "pay:INV-7")]
    assert run(agent, session, resumed()).interruptions and paid == []
    subprocess.run([*COMMAND, "--tenant", "ada", "effects", "approve", "pay:INV-7", "--set", "cents=300"], check=True)
    assert run(agent, session, resumed()).final_output == "Done." and paid == [300]


@pytest.mark.parametrize(("decision", "status"), [("approve", "done"), ("reject", "denied")])
def test_a_decision_in_the_sdk_is_recorded_in_the_ledger(ws, decision, status):
    session = DurableSession(ws, "chat", effects={"pay": PAY | {"approval": True}})
    state = (paused := run(agent := clerk(session, {}), session)).to_state()
    getattr(state, decision)(paused.interruptions[0])
    assert run(agent, session, state).final_output == "Done." and len(paid) == (status == "done")
    assert [(each.status, each.decided_by) for each in ws.effects.list()] == [(status, "the application")]


def test_sessions_in_one_folder_share_a_workspace_and_let_go_of_it(folder):
    coldboot.open(folder).close()
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    sessions = [DurableSession(folder, f"chat-{number}", tenant=lambda _: "ada") for number in range(40)]
    for each in sessions:
        asyncio.run(each.add_items([{"role": "user", "content": "Hello"}]))
    assert len(os.listdir("/dev/fd")) < before + 20
    del sessions, each

    def is_let_go():
        gc.collect()  # more than once: the tenants go after their project, and a pool's thread after its last task
        return len(os.listdir("/dev/fd")) <= before + 1

    wait_until(is_let_go)
