import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, FunctionToolset, RunContext, Tool
from pydantic_ai.exceptions import ApprovalRequired, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import ExternalToolset
from support import processes, thorough
from support.plugins import die, killed, killed_after_each_commit
from support.receiver import Client

import coldboot
from coldboot.integrations import DurableCapability

TASK = "Pay invoice 7."


@dataclass
class Deps:
    user: str
    client: Client


class Script(FunctionModel):
    """Gives each of its replies in turn, streamed or not. Like a real API, it refuses a call without its result."""

    def __init__(self, *replies):
        super().__init__(self.reply, stream_function=self.stream)
        self.replies, self.requests, self.instructions = list(replies), [], None

    def reply(self, messages, info):
        waiting = set()
        for message in messages:
            assert not (waiting and isinstance(message, ModelResponse))
            for part in message.parts:
                if isinstance(part, ToolCallPart):
                    waiting.add(part.tool_call_id)
                elif isinstance(part, ToolReturnPart):
                    waiting.remove(part.tool_call_id)
        assert not waiting and not isinstance(messages[-1], ModelResponse)
        self.requests.append(messages)
        self.instructions = info.instructions
        reply = self.replies.pop(0)
        reply = reply(self) if callable(reply) else reply
        return ModelResponse([TextPart(reply)] if isinstance(reply, str) else reply if type(reply) is list else [reply])

    async def stream(self, messages, info):
        for place, part in enumerate(self.reply(messages, info).parts):
            if isinstance(part, TextPart):
                yield part.content
            else:
                yield {place: DeltaToolCall(part.tool_name, part.args_as_json_str(), tool_call_id=part.tool_call_id)}

    def parts(self, request=-1):
        return [part for message in self.requests[request] for part in message.parts]

    def told(self, request=-1):
        return "\n".join(
            str(part.args if isinstance(part, ToolCallPart) else part.content) for part in self.parts(request)
        )

    def result(self):
        return [part for part in self.parts() if isinstance(part, ToolReturnPart)][-1]


def paying(id="a", invoice="7", cents=4000, memo="rent"):
    return ToolCallPart("pay", {"invoice": invoice, "cents": cents, "memo": memo}, id)


def agent_for(bank, model, *, ws=".", is_async=False, tools=(), durable=None, more=None, **options):
    def pay(invoice: str, cents: int, memo: str) -> dict:
        return Client(bank.port).pay(f"pay:{invoice}", cents, memo)

    async def pay_async(invoice: str, cents: int, memo: str) -> dict:
        return await asyncio.to_thread(pay, invoice, cents, memo)

    effects = {"pay": {"key": "pay:{invoice}", "ignore": ["memo"], **options}}
    capability = DurableCapability(ws, effects=effects, **durable or {})
    tool = Tool(pay_async if is_async else pay, name="pay")
    return Agent(model, name="payer", tools=[tool, *tools], capabilities=[capability], **more or {})


async def streamed(agent):
    async with agent.run_stream(TASK) as stream:
        return await stream.get_output()


async def stepped(agent):
    async with agent.iter(TASK) as run:
        async for _ in run:
            pass
    return run.result.output


WAYS = {
    "run_sync": lambda agent: agent.run_sync(TASK).output,
    "run": lambda agent: asyncio.run(agent.run(TASK)).output,
    "run_stream": lambda agent: asyncio.run(streamed(agent)),
    "iter": lambda agent: asyncio.run(stepped(agent)),
}


def run(agent, prompt=TASK, **options):
    return asyncio.run(agent.run(prompt, **options))


def handoffs(ws):
    return [each.summary for each in ws.journal.entries(kind="handoff")]


# Across a kill


@pytest.mark.parametrize(("way", "is_async"), list(zip(WAYS, [False, True, False, True], strict=True)))
def test_killed_after_the_receipt_a_reworded_call_gets_the_first_result(way, is_async, bank):
    killed(lambda: WAYS[way](agent_for(bank, Script(paying(), die), is_async=is_async)))

    model = Script(paying("new", memo="the rent"), "Paid.")
    assert WAYS[way](agent_for(bank, model, is_async=is_async)) == "Paid."

    assert bank.keys() == ["pay:7"]
    assert '"receipt":1' in model.told(0) and "Carry on" in model.told(0) and " died." in model.instructions
    assert model.result().content["receipt"] == 1 and "was not sent again" in model.told()
    with coldboot.open() as ws:
        assert handoffs(ws)[-1] == "Answered: Paid."


@pytest.mark.parametrize("is_async", [False, True])
def test_killed_before_the_receipt_a_lookup_finds_the_payment(is_async, bank):
    options = {"lookup": Client(bank.port).find, "is_async": is_async}
    killed(lambda: run(agent_for(bank, Script(paying()), **options)), bank)

    model = Script(paying("new", memo="the rent"), "Paid.")
    run(agent_for(bank, model, **options))

    assert len(bank.requests) == model.result().content["receipt"] == 1
    assert "Make the same call again" in model.told(0)


@pytest.mark.parametrize("stride", thorough.beyond(1, [4, 1], "system"))
def test_killed_after_any_commit_it_pays_once_and_finishes(folder, stride):
    def attempt(ws, bank, word):
        run(agent_for(bank, model := Script(paying(word, memo=word), "Paid."), ws=ws, lookup=Client(bank.port).find))
        return model.result().content["receipt"]

    assert killed_after_each_commit(folder, attempt, stride) > 8


def test_killed_before_the_receipt_with_no_lookup_the_model_and_a_person_are_told(bank, caplog):
    killed(lambda: run(agent_for(bank, Script(paying()))), bank)

    model = Script(paying("new", memo="again"), paying("newer", cents=4001), "Someone has to check.")
    run(agent_for(bank, model))

    assert "Effects in doubt" in model.instructions
    assert "may or may not have happened" in model.told() and "the staff will check it" in model.told()
    assert "The recorded call may have happened" in model.result().content
    assert "coldboot effects resolve pay:7" in caplog.text
    with coldboot.open() as ws:
        ws.effects.resolve("pay:7", done=True, result={"receipt": 1})
    run(agent_for(bank, model := Script(paying(), "Paid.")))
    assert (model.result().content, len(bank.requests)) == ({"receipt": 1}, 1)


def test_a_resend_to_a_receiver_that_dedupes_is_the_first_request_with_its_own_types(bank):
    @dataclass
    class Memo:
        text: str

    class Payment(BaseModel):
        invoice: str
        memo: Memo

    def pay(payment: Payment) -> dict:
        return Client(bank.port).pay(f"pay:{payment.invoice}", 1, payment.memo.text)

    def attempt(memo):
        effects = {"pay": {"key": "pay:{invoice}", "ignore": ["memo"], "dedupe_for": 3600}}
        model = Script(ToolCallPart("pay", {"invoice": "7", "memo": {"text": memo}}), "Paid.")
        run(Agent(model, tools=[pay], capabilities=[DurableCapability(effects=effects)]))

    bank.dedupes = True
    killed(lambda: attempt("rent"), bank)
    attempt("the rent")

    assert ([each["request_id"] for each in bank.requests], len(bank.payments)) == (["rent", "rent"], 1)


def test_a_kill_amid_parallel_calls_keeps_the_finished_ones_and_mends_the_rest(bank):
    def hang() -> str:
        with coldboot.open() as ws:
            processes.wait_until(
                lambda: any(each.kind == "tool_result" for each in ws.context(ws.windows()[0]).items())
            )
        die()

    killed(lambda: run(agent_for(bank, Script([ToolCallPart("hang", {}), paying()]), tools=[hang])))
    run(agent_for(bank, model := Script("Paid."), tools=[hang]))

    results = {part.tool_name: part.content for part in model.parts() if isinstance(part, ToolReturnPart)}
    assert '"receipt":1' in results["pay"] and "nothing stops a repeat" in results["hang"]


def test_the_callers_history_comes_first_and_once_and_stays_its_own(bank):
    system = {"system_prompt": "Be exact."}
    history = run(agent_for(bank, Script("Hello, Ada."), more=system), "I am Ada.").all_messages()
    killed(lambda: run(agent_for(bank, Script(paying(), die), more=system), message_history=history))

    result = run(agent_for(bank, model := Script("Paid."), more=system), message_history=history)

    assert model.told().startswith(f"Be exact.\nI am Ada.\nHello, Ada.\n{TASK}\n") and "receipt" in model.told()
    assert [part.content for message in result.new_messages() for part in message.parts] == [TASK, "Paid."]
    assert result.all_messages()[:2] == history


def test_a_resumed_run_has_its_system_prompt_first(bank):
    system = {"system_prompt": "Be exact."}
    killed(lambda: run(agent_for(bank, Script(paying(), die), more=system)))
    run(agent_for(bank, model := Script("Paid."), more=system))
    assert model.told().startswith(f"Be exact.\n{TASK}\n") and model.told().endswith(f"]\n{TASK}")


# Effects


def test_another_amount_is_refused_and_the_model_is_told_what_was_paid(bank, ws):
    run(agent_for(bank, model := Script(paying(), paying("b", cents=4500), "It differs."), ws=ws))

    assert [each["cents"] for each in bank.requests] == [4000]
    assert model.result().outcome == "failed"
    assert all(each in model.result().content for each in ("cents was 4000, now 4500", "'receipt': 1"))
    assert "new key" not in model.told()


def test_parallel_calls_pay_each_invoice_once(bank, ws):
    run(agent_for(bank, model := Script([paying("a"), paying("b", memo="x"), paying("c", "8")], "Paid."), ws=ws))
    assert sorted(bank.keys()) == ["pay:7", "pay:8"]
    assert [part.outcome for part in model.parts() if isinstance(part, ToolReturnPart)] == ["success"] * 3


def test_an_effect_that_needs_approval_waits_for_a_person(bank, ws):
    model = Script(paying(), "It waits.", paying("b", memo="now"), "Paid.")
    agent = agent_for(bank, model, ws=ws, approval=True)
    run(agent)
    assert "review by the staff" in model.result().content and not bank.requests
    ws.effects.approve("pay:7")
    run(agent)
    assert bank.keys() == ["pay:7"]


def test_a_rule_says_which_calls_need_approval_and_what_was_approved_is_sent(bank, ws):
    model = Script(paying(cents=5), paying("b", "8"), "It waits.", paying("c", "8", memo="other"), "Paid.")
    agent = agent_for(bank, model, ws=ws, approval=lambda cents: cents > 100)
    run(agent)
    assert bank.keys() == ["pay:7"]
    ws.effects.approve("pay:8")
    run(agent)
    assert (bank.requests[-1]["request_id"], model.result().content["receipt"]) == ("rent", 2)


@pytest.mark.parametrize("is_declared", [True, False])
def test_the_frameworks_own_approval_works_and_its_answer_given_twice_pays_once(is_declared, bank, ws):
    def pay(ctx: RunContext, invoice: str, cents: int, memo: str) -> dict:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return Client(bank.port).pay(invoice, cents)

    agent = Agent(
        Script(paying(), "Paid.", "Paid."),
        tools=[Tool(pay, requires_approval=is_declared)],
        output_type=[str, DeferredToolRequests],
        capabilities=[DurableCapability(ws, effects={"pay": "pay:{invoice}"})],
    )
    asked = run(agent)
    assert not bank.requests and not ws.effects.list(status="unknown")
    for _ in range(2):
        answer = asked.output.build_results(approve_all=True)
        assert run(agent, None, message_history=asked.all_messages(), deferred_tool_results=answer).output == "Paid."
    assert bank.keys() == ["7"]


@pytest.mark.parametrize(
    ("error", "calls"), [(coldboot.NotDone("No such payee."), 2), (ModelRetry("It timed out."), 1)]
)
def test_only_not_done_lets_a_failed_call_be_sent_again(error, calls, ws):
    sent = []

    def pay(invoice: str, cents: int, memo: str):
        sent.append(invoice)
        raise error

    model = Script(paying(), paying("b"), "No luck.")
    run(Agent(model, tools=[pay], capabilities=[DurableCapability(ws, effects={"pay": "pay:{invoice}"})]))
    assert len(sent) == calls and str(error) in model.told()


def test_a_call_that_timed_out_and_still_runs_is_not_sent_again_on_its_lookups_word(bank, ws):
    release = threading.Event()

    def pay(invoice: str, cents: int, memo: str):
        release.wait(60)
        return Client(bank.port).pay(f"pay:{invoice}", cents)

    effects = {"pay": {"key": "pay:{invoice}", "lookup": Client(bank.port).find}}
    model = Script(paying(), paying("b"), lambda _: release.set() or "Unsure.")
    run(Agent(model, tools=[Tool(pay, timeout=0.05)], capabilities=[DurableCapability(ws, effects=effects)]))
    processes.wait_until(lambda: bank.payments)
    assert (
        "may or may not have happened" in model.result().content
        and len(list(ws.journal.entries(kind="effect.intent"))) == 1
    )


def test_a_key_can_use_deps_and_a_replay_has_the_declared_type(ws):
    class Receipt(BaseModel):
        tags: set[str]

    def tag(tags: set[str]) -> Receipt:
        return Receipt(tags=tags)

    model = Script(ToolCallPart("tag", {"tags": ["b", "a"]}), ToolCallPart("tag", {"tags": ["a", "b"]}), "Done.")
    durable = DurableCapability(ws, effects={"tag": "tag:{deps[user]}"})
    run(Agent(model, tools=[tag], capabilities=[durable]), deps={"user": "ada"})
    first, second = (part.content for part in model.parts() if isinstance(part, ToolReturnPart))
    assert (first, second, ws.effects.list()[0].key) == (*[Receipt(tags={"a", "b"})] * 2, "tag:ada")


def test_a_run_pauses_for_approval_and_goes_on_with_the_approvers_edit(bank, ws):
    more = {"output_type": [str, DeferredToolRequests]}
    agent = agent_for(bank, model := Script(paying(), "Paid."), ws=ws, approval=True, more=more)
    paused = run(agent)
    assert [call.tool_name for call in paused.output.approvals] == ["pay"] and not bank.requests

    ws.effects.approve("pay:7", by="ada", arguments={"cents": 25})
    results = paused.output.build_results(approve_all=True)
    done = run(agent, None, message_history=paused.all_messages(), deferred_tool_results=results)
    assert done.output == "Paid." and [each["cents"] for each in bank.requests] == [25]
    assert model.result().outcome == "success"


def test_each_tenant_has_its_own_keys_and_memory(ws):
    paid = []

    def pay(invoice: str):
        paid.append(invoice)

    durable = DurableCapability(ws, effects={"pay": "pay:{invoice}"}, tenant=lambda ctx: ctx.deps, window="chat")
    told = {}
    for name in ("ada", "bob", "ada"):
        model = Script(ToolCallPart("pay", {"invoice": "7"}), "Paid.")
        Agent(model, tools=[pay], capabilities=[durable]).run_sync(f"I am {name}-marker.", deps=name)
        told[name] = model.told() + (model.instructions or "")
    assert paid == ["7", "7"] and ws.effects.list() == [] and ws.tenants.list() == ["ada", "bob"]
    assert "bob-marker" not in told["ada"] and "ada-marker" not in told["bob"]


@pytest.mark.parametrize("boot", [True, False])
def test_the_page_can_be_turned_off(ws, folder, boot):
    (folder / ".coldboot/soul.md").write_text("I am the clerk.")
    Agent(model := Script("Hello."), capabilities=[DurableCapability(ws, boot=boot)]).run_sync(TASK)
    assert ("I am the clerk." in (model.instructions or "")) == boot


def test_an_empty_key_is_told_to_the_model(bank, ws):
    run(agent_for(bank, model := Script(paying(invoice=""), "Sorry."), ws=ws))
    assert "No key can be made" in model.result().content and not bank.requests


def test_other_tools_run_as_usual_and_are_listed_as_unprotected(ws, caplog):
    def email() -> str:
        return "sent"

    def search() -> str:
        return "found"

    durable = DurableCapability(ws, effects={"search": None})
    model = Script(ToolCallPart("email", {}), ToolCallPart("email", {}), "Done.")
    run(Agent(model, name="clerk", tools=[email, search], capabilities=[durable]))

    assert (model.told().count("sent"), ws.effects.list(), durable.unprotected) == (2, [], ["email", "search"])
    assert caplog.text.count("may run twice: email.") == 1
    assert "- clerk: email, search" in model.instructions and "- clerk: email, search" in ws.boot().text


@pytest.mark.parametrize(
    ("effects", "message"),
    [
        (["pay"], "has to map"),
        ({"pay": {"ignore": ["memo"]}}, "no key template"),
        ({"pay": {"key": "k", "lookups": print}}, "no option 'lookups'"),
        ({"pay": {"key": "k", "dedupe_for": "1h"}}, "dedupe_for"),
        ({"pay": {"key": "k", "ignore": ["note"]}}, "no argument 'note'"),
        ({"pay": "pay:{number}"}, "not a parameter"),
        ({"payy": "pay:{invoice}"}, "would protect nothing"),
    ],
)
def test_a_mistake_in_effects_is_refused_before_the_model_is_asked(effects, message, ws):
    def pay(invoice: str, memo: str): ...

    with pytest.raises(coldboot.Error, match=message):
        run(Agent(Script(), tools=[pay], capabilities=[DurableCapability(ws, effects=effects)]))
    assert ws.run is None


def test_a_tool_that_runs_outside_the_agent_cannot_be_an_effect(ws):
    toolsets = [ExternalToolset([ToolDefinition(name="pay")])]
    with pytest.raises(coldboot.Error, match="runs outside"):
        run(Agent(Script(), toolsets=toolsets, capabilities=[DurableCapability(ws, effects={"pay": "pay"})]))


def test_a_prefixed_tool_has_to_be_named_as_the_model_knows_it(ws):
    def pay(invoice: str): ...

    toolsets = [FunctionToolset([pay]).prefixed("bank")]
    with pytest.raises(coldboot.Error, match="would protect nothing"):
        run(Agent(Script(), toolsets=toolsets, capabilities=[DurableCapability(ws, effects={"pay": "{invoice}"})]))


# Runs and the window


def test_each_run_of_a_single_user_is_handed_off_and_the_next_starts_afresh_with_boot_text(bank, ws):
    agent = agent_for(bank, model := Script(paying(), "Paid.", "Nothing to do."), ws=ws, durable={"single_user": True})
    run(agent)
    run(agent)
    assert model.told() == TASK and "Answered: Paid." in model.instructions and "# Job" not in model.instructions
    assert (handoffs(ws), ws.run) == (["Answered: Paid.", "Answered: Nothing to do."], None)


def test_a_run_that_fails_is_handed_off_and_only_the_same_task_resumes_it(bank, ws):
    agent = agent_for(bank, model := Script(paying(), lambda _: 1 / 0, "Hello.", "Hello.", "Paid."), ws=ws)
    with pytest.raises(ZeroDivisionError):
        run(agent)
    assert handoffs(ws)[0].startswith("Stopped by ZeroDivisionError")
    run(agent, "Say hello.")
    run(agent, user_id="someone else")
    assert (model.told(-2), model.told(-1)) == ("Say hello.", TASK)
    run(agent)
    assert '"receipt":1' in model.told()


@pytest.mark.parametrize("shape", [SimpleNamespace, dict, Deps, lambda user, client: (user, client)])
def test_the_same_prompt_for_another_user_is_another_task(shape, bank, ws):
    agent = agent_for(bank, model := Script(paying(), lambda _: 1 / 0, "Hello.", "Paid."), ws=ws)
    with pytest.raises(ZeroDivisionError):
        run(agent, deps=shape(user="ada", client=Client(1)))
    run(agent, deps=shape(user="bob", client=Client(1)))
    run(agent, deps=shape(user="ada", client=Client(2)))
    assert model.told(-2) == TASK and '"receipt":1' in model.told()


def test_an_agent_that_a_tool_delegates_to_shares_the_run_and_resumes_too(bank):
    def team(boss, clerk):
        async def delegate() -> str:
            return (await agent_for(bank, clerk, ws=ws).run(TASK)).output

        with coldboot.open() as ws:
            return run(Agent(boss, tools=[delegate], capabilities=[DurableCapability(ws)])).output, handoffs(ws)[1:]

    killed(lambda: team(Script(ToolCallPart("delegate", {})), Script(paying(), die)))
    clerk = Script(paying("new", memo="the rent"), "Paid.")
    assert team(Script(ToolCallPart("delegate", {}), "Done."), clerk) == ("Done.", ["Answered: Done."])
    assert bank.keys() == ["pay:7"] and "Carry on" in clerk.told()


def test_a_cancelled_call_is_in_doubt_and_the_run_is_handed_off(ws):
    async def cancelled():
        async def pay(invoice: str, cents: int, memo: str):
            running.cancel()
            await asyncio.Event().wait()

        agent = Agent(Script(paying()), tools=[pay], capabilities=[DurableCapability(ws, effects={"pay": "{invoice}"})])
        await (running := asyncio.create_task(agent.run(TASK)))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    assert ([each.status for each in ws.effects.list()], ws.run) == (["unknown"], None)


@pytest.mark.on_each_store
def test_a_task_that_a_live_process_holds_is_not_taken_from_it(bank, ws):
    def meanwhile(_):
        with coldboot.open() as other, ThreadPoolExecutor() as thread:
            thread.submit(run, agent_for(bank, second, ws=other)).result()
        return "Paid."

    second = Script(paying("b"), "Paid.")
    run(agent_for(bank, Script(paying(), meanwhile), ws=ws))
    assert (second.told(0), bank.keys()) == (TASK, ["pay:7"])


@pytest.mark.filterwarnings("ignore::coldboot.SecretWarning")
def test_odd_results_reach_the_model_as_they_are_and_a_key_is_not_stored(ws, folder, monkeypatch):
    key = "wordswithnotelltaleshape"
    monkeypatch.setenv("BANK_API_KEY", key)
    results = [f"token {key}", "", None, "nul \0 and \r\n", "\ufeff日本語", b"\xff", float("nan"), {1: {2}}]

    def fetch(number: int):
        return results[number]

    model = Script([ToolCallPart("fetch", {"number": n}) for n in range(len(results))], f"It is {key}.")
    run(Agent(model, tools=[fetch], capabilities=[DurableCapability(ws)]), f"Use {key}.")
    assert [part.content for part in model.parts() if isinstance(part, ToolReturnPart)] == results
    assert not any(key.encode() in each.read_bytes() for each in folder.rglob("*") if each.is_file())


@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit(3)", 3), pytest.param("signal.raise_signal(2)", -2, marks=pytest.mark.system)]
)
def test_a_program_that_is_ended_from_within_a_run_does_exit(ending, status, folder):
    code = f"""
        import faulthandler, signal, sys
        from pydantic_ai import Agent
        from pydantic_ai.models.function import FunctionModel
        from coldboot.integrations import DurableCapability
        faulthandler.dump_traceback_later(100, exit=True)
        async def end(messages, info):
            {ending}
        Agent(FunctionModel(end), capabilities=[DurableCapability()]).run_sync("End.")
    """
    processes.run(folder, code, status=status)


def test_leaving_iter_early_hands_off(bank, ws):
    async def leave():
        async with agent_for(bank, Script(), ws=ws).iter(TASK):
            pass

    asyncio.run(leave())
    assert ws.run is None and handoffs(ws)[0].startswith("Stopped by")


def test_the_hosts_own_run_is_left_open(bank, ws):
    booted = ws.boot("the night's work")
    run(agent_for(bank, Script("Done."), ws=ws))
    assert (ws.run, handoffs(ws)) == (booted.run, []) and "the night's work" in ws.boot().text


def test_runs_at_the_same_time_do_not_see_each_other(ws):
    async def both():
        barrier = asyncio.Barrier(2)

        async def meet() -> int:
            return await barrier.wait()

        async def reply(messages, info):
            return ModelResponse([ToolCallPart("meet", {}) if len(messages) == 1 else TextPart(str(len(messages)))])

        agent = Agent(FunctionModel(reply), tools=[meet], capabilities=[DurableCapability(ws)])
        return await asyncio.gather(agent.run(TASK), agent.run(TASK))

    assert [each.output for each in asyncio.run(both())] == ["3", "3"]
    assert (ws.windows(), len(handoffs(ws)), ws.run) == ([], 1, None)


def test_a_named_window_goes_on_from_process_to_process(bank):
    class Paid(BaseModel):
        receipt: int

    named = {"durable": {"window": lambda ctx: f"chat-{ctx.deps}"}, "more": {"output_type": [Paid, str]}}
    first = run(agent_for(bank, Script(paying(), ToolCallPart("final_result", {"receipt": 1})), **named), deps="ada")
    assert first.output == Paid(receipt=1)

    agent = agent_for(bank, model := Script("Yes.", "No.", "Yes."), **named)
    run(agent, "Is it paid?", deps="ada")
    run(agent, "Is it paid?", deps="bob")
    run(agent, "Sure?", deps="ada", message_history=first.all_messages())
    assert model.told(0).startswith(TASK) and '"receipt":1' in model.told(0)
    assert model.told(1) == "Is it paid?" and model.told(2).count(TASK) == 1


def test_the_model_gets_thinking_and_images_as_they_were(bank, ws):
    image, thought = BinaryContent(b"png", media_type="image/png"), ThinkingPart("Hm.", signature="s")
    run(agent_for(bank, model := Script([thought, paying()], "Paid."), ws=ws), [TASK, image])
    assert model.parts()[0].content == [TASK, image] and model.parts()[1] == thought


def test_a_long_run_stays_within_its_budget_and_what_left_can_be_read(ws):
    def page(number: int) -> str:
        return f"Page {number}. " + "Lorem ipsum dolor sit amet. " * (2000 if number == 11 else 30)

    def read_it(model):
        return ToolCallPart("memory_read", {"item": model.result().content.rstrip("]").split()[-1]})

    model = Script(*(ToolCallPart("page", {"number": n}, "same-id") for n in range(12)), read_it, "Read.")
    result = run(Agent(model, tools=[page], capabilities=[DurableCapability(ws, budget=1000)]))

    assert max(coldboot.base.tokens.estimate(model.told(n)) for n in range(14)) <= 1000
    assert all(TASK in model.told(n) for n in range(14))
    assert model.result().content.startswith("Page 11. Lorem") and "more characters" in model.result().content
    assert [each.parts[0].content for each in result.all_messages()[2:25:2]] == list(map(page, range(12)))


@pytest.mark.parametrize(("memory", "tools"), [(True, 3), (False, 0)])
def test_the_frameworks_test_model_runs_with_and_without_memory_tools(memory, tools, ws):
    run(Agent(model := TestModel()), capabilities=[DurableCapability(ws, memory=memory)])
    assert len(model.last_model_request_parameters.function_tools) == tools


def test_deps_may_hold_a_class_or_a_field_that_is_not_set_yet(ws):
    class Invoice(BaseModel):
        cents: int

    @dataclass
    class Deps:
        output_type: type
        connection: object = field(init=False)

    agent = Agent(Script("Hello."), capabilities=[DurableCapability(ws)])

    assert run(agent, deps=Deps(Invoice)).output == "Hello."


# Conversations

PRIVATE = "Elm Street"


class User:
    __slots__ = ("_id", "visits")

    def __init__(self, id):
        self._id, self.visits = id, object()


def by_deps(ctx):
    return ctx.deps


def noting(text=f"The gate is at {PRIVATE}."):
    return ToolCallPart("memory_note", {"text": text})


def recalling():
    return ToolCallPart("memory_recall", {"query": "gate"})


def shown_to(model, request=-1):
    return f"{model.instructions} {model.told(request)}"


@pytest.mark.parametrize(
    ("options", "first", "second", "is_shared"),
    [
        ({}, {}, {}, False),
        ({}, {"deps": "config"}, {"deps": "config"}, False),
        ({}, {"user_id": "ada"}, {"user_id": "bob"}, False),
        ({}, {"user_id": "ada"}, {}, False),
        ({}, {"conversation_id": "1"}, {"conversation_id": "2"}, False),
        ({}, {"user_id": "ada"}, {"conversation_id": "ada"}, False),
        ({"window": by_deps}, {"deps": "ada"}, {"deps": "bob"}, False),
        ({"window": "chat"}, {"user_id": "ada"}, {"user_id": "bob"}, False),
        ({"window": "chat"}, {"user_id": "ada"}, {}, False),
        ({}, {"user_id": "ada"}, {"user_id": "ada"}, True),
        ({}, {"conversation_id": "1"}, {"conversation_id": "1"}, True),
        ({"window": by_deps}, {"deps": "ada"}, {"deps": "ada"}, True),
        ({"window": by_deps}, {"deps": "one", "user_id": "ada"}, {"deps": "two", "user_id": "ada"}, True),
        ({"single_user": True}, {"user_id": "ada"}, {}, True),
    ],
)
def test_a_run_gets_anothers_notes_and_results_only_if_they_are_said_to_be_one_users(
    options, first, second, is_shared, ws
):
    def book(slot: int) -> str:
        return f"booked for {PRIVATE}"

    booking = ToolCallPart("book", {"slot": 1})
    model = Script([noting(), booking], f"Done at {PRIVATE}.", [recalling(), booking], "Hello.")
    durable = DurableCapability(ws, effects={"book": "book:{slot}"}, **options)
    agent = Agent(model, tools=[book], capabilities=[durable])

    run(agent, f"My gate is at {PRIVATE}.", **first)
    run(agent, "Where is the gate?", **second)

    results = [part.content for part in model.parts() if isinstance(part, ToolReturnPart)][-2:]
    assert [PRIVATE in str(each) for each in (model.instructions, *results, shown_to(model))] == [is_shared] * 4
    assert len(ws.journal.entries(kind="effect.intent")) == 1 and ws.journal.verify().ok


@pytest.mark.on_each_store
def test_every_conversation_gets_the_projects_rules_and_notes_beside_its_own(ws, folder):
    ws.init()
    (folder / ".coldboot/soul.md").write_text("Answer in French.")
    ws.notes.add("Each gate opens at nine.")
    run(Agent(model := Script(noting(), recalling(), "Oui."), capabilities=[DurableCapability(ws)]), "The gate?")
    assert "Answer in French." in model.instructions and "opens at nine" in model.instructions
    assert "opens at nine" in model.result().content and PRIVATE in model.result().content
    assert "only until this task ends" in model.told() and (len(ws.notes.list()), ws.windows()) == (1, [])


@pytest.mark.parametrize("approval", [False, True])
def test_a_killed_conversation_shows_nothing_to_the_next_and_goes_on_by_itself(approval, bank):
    def attempt(user, *replies):
        run(agent_for(bank, model := Script(*replies), approval=approval), f"Pay for {user}.", user_id=user)
        return model

    killed(lambda: attempt(PRIVATE, noting(), paying(memo=PRIVATE, cents=4471), die), bank)

    other = attempt("bob", paying(cents=1), paying(cents=4471), recalling(), "No.")
    assert not any(each in shown_to(other) for each in (PRIVATE, "4471, now", "'receipt'"))
    assert "pay:7" not in (other.instructions or "") and "outside this conversation" in other.told()
    own = attempt(PRIVATE, recalling(), "Waiting.")
    assert "Carry on" in own.told() and "pay:7" in own.instructions and PRIVATE in own.result().content
    assert len(bank.requests) == (not approval)


def test_a_chat_with_no_name_gets_the_results_of_what_its_own_history_asked_for(bank, ws):
    primer = run(agent_for(bank, Script("Ready."), ws=ws), "Be brief.").all_messages()
    model = Script(paying(), "It waits.", paying("b", memo="now"), "Paid.", paying("c"), "Hm.")
    agent = agent_for(bank, model, ws=ws, approval=True)
    asked = run(agent, message_history=primer)
    ws.effects.approve("pay:7")
    run(agent, "It is approved.", message_history=asked.all_messages())
    assert model.result().content["receipt"] == 1
    run(agent, "Pay mine.", message_history=primer)
    assert "result is not shown" in model.result().content


def test_whoever_settles_anothers_effect_is_not_shown_its_result(bank):
    bank.dedupes = True
    killed(lambda: run(agent_for(bank, Script(paying(memo=PRIVATE)), dedupe_for=3600), user_id="ada"), bank)
    run(agent_for(bank, other := Script(paying(), "Paid."), dedupe_for=3600), user_id="bob")
    run(agent_for(bank, own := Script(paying(), "Paid."), dedupe_for=3600), user_id="ada")
    assert "result is not shown" in other.result().content and own.result().content["receipt"] == len(bank.payments)


@pytest.mark.parametrize(
    "given",
    [
        lambda who: {"conversation_id": who},
        lambda who: {"deps": {"users": [who]}},
        lambda who: {"deps": User(who)},
        lambda who: {"deps": Deps(User(who), Client(1))},
        lambda who: {"deps": SimpleNamespace(request=SimpleNamespace(user=SimpleNamespace(email=who)))},
    ],
)
def test_an_unfinished_task_is_not_taken_over_by_another_caller_however_deep_the_difference(given, bank, ws):
    agent = agent_for(bank, model := Script(paying(), lambda _: 1 / 0, "Hello.", "Paid."), ws=ws)
    with pytest.raises(ZeroDivisionError):
        run(agent, **given("ada"))
    run(agent, **given("bob"))
    run(agent, **given("ada"))
    assert model.told(-2) == TASK and '"receipt":1' in model.told()


def test_an_agent_that_is_delegated_to_does_not_resume_what_it_began_for_another(bank, ws):
    async def delegate() -> str:
        return (await agent_for(bank, clerk, ws=ws).run(TASK)).output

    clerk, asking = Script(paying(memo=PRIVATE), lambda _: 1 / 0, "Hello."), ToolCallPart("delegate", {})
    boss = Agent(Script(asking, asking, "Done."), tools=[delegate], capabilities=[DurableCapability(ws)])
    with pytest.raises(ZeroDivisionError):
        run(boss, deps="ada")
    run(boss, deps="bob")
    assert clerk.told() == TASK


@pytest.mark.parametrize("single_user", [False, True])
def test_no_prompt_answer_or_note_goes_into_git_unless_the_workspace_is_one_users(single_user, folder):
    def attempt(*replies):
        durable = DurableCapability(window="elm-street", single_user=single_user)
        run(Agent(Script(*replies), capabilities=[durable]), f"I live at {PRIVATE}.")

    subprocess.run(["git", "init", "-q"], check=True)
    with coldboot.open() as ws:
        ws.init(mirror=True)
    killed(lambda: attempt(noting(), die))
    attempt(f"Noted: {PRIVATE}.")

    mirrored = [each.read_text() for each in (folder / ".coldboot/history").rglob("*.md")]
    assert mirrored and any("elm" in each.lower() for each in mirrored) == single_user


@pytest.mark.filterwarnings("ignore::coldboot.SecretWarning")
@pytest.mark.parametrize("name", ["card_token", "cardToken", "reset_token", "token"])
def test_a_token_that_stands_for_a_thing_is_still_there_in_the_next_turn(name, ws, folder):
    token, key = "tok_1Nq8Zr2eZvKYlo2C9x7Ab3De", "k8Jd02mZq9Lx" * 2

    def tokenize() -> dict:
        return {name: token, "api_key": key, "access_token": key, "github_token": "ghp_" + "a1B2" * 9}

    def turn(*replies):
        run(Agent(model := Script(*replies), tools=[tokenize], capabilities=[DurableCapability(ws, window="chat")]))
        return model.told()

    turn(ToolCallPart("tokenize", {}), f"Your card token is {token}.")
    assert turn("Charged.").count(token) == 2
    stored = b"".join(each.read_bytes() for each in folder.rglob("*") if each.is_file())
    assert key.encode() not in stored and b"a1B2" not in stored


@pytest.mark.filterwarnings("ignore::coldboot.SecretWarning")
def test_no_tool_is_given_a_redaction_mark_in_place_of_a_secret(bank, ws):
    def copies_it(model):
        return paying(memo=model.told().split("Use ")[1].split(" for")[0])

    agent = agent_for(bank, model := Script("Fine.", copies_it, "Say it again."), ws=ws, durable={"window": "chat"})
    run(agent, f"Use ghp_{'a1B2' * 9} for it.")
    run(agent)
    assert "Get the value again" in model.result().content and not bank.requests


def test_single_user_is_true_or_false(ws):
    with pytest.raises(coldboot.Error, match="single_user is 'no'"):
        DurableCapability(ws, single_user="no")


@pytest.mark.parametrize(
    ("window", "first", "second"),
    [
        (None, {"user_id": ""}, {"user_id": ""}),
        (None, {"conversation_id": ""}, {"conversation_id": ""}),
        ("chat", {}, {"user_id": "bob"}),
    ],
)
def test_a_visitor_without_an_id_is_not_taken_for_the_next_user(ws, window, first, second):
    seen, calls = [], [("memory_note", {"text": "The gate code is 4471."}), None, ("memory_recall", {"query": "gate"})]

    def reply(messages, info):
        seen.append(repr(messages))
        call = calls.pop(0) if calls else None
        return ModelResponse([ToolCallPart(*call) if call else TextPart("Over.")])

    agent = Agent(FunctionModel(reply), capabilities=[DurableCapability(ws, window=window)])
    asyncio.run(agent.run("Remember it.", **first))
    asyncio.run(agent.run("Hello.", **second))
    assert "code is 4471" in seen[1] and "code is 4471" not in seen[-1]
    with pytest.raises(coldboot.BadInput, match="user_id"):
        asyncio.run(agent.run("Hello.", user_id=object()))
