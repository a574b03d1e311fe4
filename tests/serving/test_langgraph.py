"""LangGraph's own conformance suite, and real graphs with a scripted model."""

import asyncio
import operator
import random
import subprocess
import threading
from dataclasses import dataclass
from itertools import count
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from support.commands import COMMAND

import coldboot
from coldboot.integrations import DurableCheckpointer, DurableStore, _langgraph_checkpoints

pytestmark = pytest.mark.on_each_store
THREAD = {"configurable": {"thread_id": "t"}}
PAY = {"pay": {"key": "pay:{invoice}", "ignore": ["memo"]}}
numbers, paid = count(), []


@pytest.fixture(autouse=True)
def _nothing_paid():
    paid.clear()


def forget():
    """As a new process has."""
    _langgraph_checkpoints._remembered.clear()


def test_all_of_the_conformance_suite_passes(ws):
    @checkpointer_test(name="coldboot")
    async def saver():
        yield DurableCheckpointer(ws.tenants.open(str(next(numbers))))

    results = asyncio.run(validate(saver)).results.values()
    assert [failure for each in results for failure in each.failures] == []
    assert sum(each.tests_passed for each in results) == 81


class State(MessagesState):
    receipts: Annotated[list, operator.add]


def agent(saver, tools, **compiling):
    """Its model calls `pay` in new words for each prompt, and then repeats the result."""

    def model(state):
        if isinstance(last := state["messages"][-1], ToolMessage):
            return {"messages": AIMessage(last.content)}
        arguments = {"invoice": "INV-7", "cents": 4000, "memo": last.content}
        return {"messages": AIMessage("", tool_calls=[{"name": "pay", "args": arguments, "id": f"c{next(numbers)}"}])}

    builder = StateGraph(State).add_node(model).add_node(ToolNode(saver.tools(tools)))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(checkpointer=saver, **compiling)


@pytest.fixture(params=["sync", "async"])
def run(request):
    def invoke(graph, given, config=THREAD):
        given = {"messages": given} if isinstance(given, str) else given
        return graph.invoke(given, config) if request.param == "sync" else asyncio.run(graph.ainvoke(given, config))

    return invoke


def said(state):
    return state["messages"][-1].content


def pay(invoice: str, cents: int, memo: str = "") -> str:
    """Pay."""
    paid.append(cents)
    return f"receipt {len(paid)}"


def test_a_reworded_call_pays_once_and_another_thread_is_not_shown_its_result(ws, run):
    graph = agent(DurableCheckpointer(ws, effects=PAY), [pay])
    assert said(run(graph, "Pay it.")) == said(run(graph, "Settle it.")) == "receipt 1"
    assert "outside this conversation" in said(run(graph, "Pay.", {"configurable": {"thread_id": 2}})) and paid == [
        4000
    ]


def test_a_run_pauses_for_an_approval_from_another_process(ws, run):
    graph = agent(DurableCheckpointer(ws, effects={"pay": PAY["pay"] | {"approval": lambda cents: cents > 100}}), [pay])
    assert run(graph, "Pay it.")["__interrupt__"][0].value["approval"] == "pay:INV-7"
    assert "__interrupt__" in run(graph, Command(resume=True)) and paid == []
    subprocess.run([*COMMAND, "effects", "approve", "pay:INV-7", "--set", "cents=300"], check=True), forget()
    assert said(run(graph, Command(resume=True))) == "receipt 1\n[The approver changed the call: {'cents': 300}]"
    assert paid == [300]


def test_a_denial_is_told_in_words_for_a_customer(ws, run):
    graph = agent(DurableCheckpointer(ws, effects={"pay": PAY["pay"] | {"approval": True}}), [pay])
    run(graph, "Pay it."), ws.effects.deny("pay:INV-7", by="grace", reason="It is past 30 days.")
    told = said(run(graph, None))
    assert (
        "past 30 days" in told and not any(word in told for word in ("coldboot", "grace", "pay:INV-7")) and paid == []
    )


def test_an_interrupt_inside_a_tool_leaves_no_doubt(ws, run):
    @tool("pay")
    def asking(invoice: str, cents: int, memo: str, config: RunnableConfig) -> str:
        """Pay."""
        return pay(invoice, interrupt(f"How much, {config['configurable']['thread_id']}?"))

    graph = agent(DurableCheckpointer(ws, effects=PAY), [asking])
    assert run(graph, "Pay it.")["__interrupt__"][0].value == "How much, t?" and ws.effects.list()[0].status == "failed"
    assert said(run(graph, Command(resume=25))) == "receipt 1" and paid == [25]


def test_a_returned_command_works_also_when_it_is_replayed(ws, run):
    @tool("pay")
    def commanding(invoice: str, cents: int, memo: str, tool_call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Pay."""
        receipt = pay(invoice, cents)
        return Command(update={"receipts": [receipt], "messages": [ToolMessage(receipt, tool_call_id=tool_call_id)]})

    graph = agent(DurableCheckpointer(ws, effects=PAY), [commanding])
    run(graph, "Pay it.")
    state = run(graph, "Again.")
    assert (state["receipts"], paid, len(state["messages"])) == (["receipt 1"] * 2, [4000], 8)
    assert state["messages"][-2].tool_call_id == state["messages"][-3].tool_calls[0]["id"]


@dataclass
class Receipt:
    number: int
    lines: tuple[str, ...]


class Paying(BaseTool):
    name: str = "pay"
    description: str = "Pay."

    def _run(self, invoice: str, cents: int) -> Receipt:
        return Receipt(len(pay(invoice, cents)), ("a",))


async def paying(invoice: str, cents: int) -> Receipt:
    """Pay."""
    return Receipt(len(pay(invoice, cents)), ("a",))


@pytest.mark.parametrize("given", [Paying(), tool("pay")(paying)])
def test_a_declared_type_comes_back_on_replay(ws, given):
    [made] = DurableCheckpointer(ws, effects={"pay": "pay:{invoice}"}).tools([given])
    results = [asyncio.run(made.ainvoke({"invoice": "a", "cents": "1"}, THREAD)) for _ in range(2)]
    assert results == [Receipt(9, ("a",))] * 2 and paid == [1]


def test_a_wrong_name_is_refused_before_any_run(ws):
    for effects, problem in (({"py": "k"}, "not one of"), ({"pay": "pay:{invoic}"}, "not a parameter")):
        with pytest.raises(coldboot.BadInput, match=problem):
            DurableCheckpointer(ws, effects=effects).tools([pay])


def customer(config):
    return config["configurable"]["customer"]


def of(name):
    return {"configurable": {"thread_id": "chat", "customer": name}}


def test_tenants_have_their_own_threads_keys_and_memories(ws, run):
    @tool("pay")
    def noting(invoice: str, cents: int, memo: str) -> str:
        """Pay."""
        get_store().put(("memos",), memo, {"text": memo})
        return f"{pay(invoice, cents)} {[each.key for each in get_store().search(('memos',))]}"

    saver = DurableCheckpointer(ws, effects=PAY, tenant=customer)
    graph = agent(saver, [noting], store=DurableStore(ws, tenant=customer))
    assert [said(run(graph, name, of(name))) for name in ("ada", "bob")] == ["receipt 1 ['ada']", "receipt 2 ['bob']"]
    earlier = list(graph.get_state_history(of("ada")))[1]
    assert graph.get_state(graph.update_state(earlier.config, {"receipts": [1]})).values["receipts"] == [1]
    ws.tenants.erase("ada")
    assert "erased" in said(state := run(graph, "Again.", of("ada"))) and len(state["messages"]) == 4 and len(paid) == 2
    for unknown in (
        lambda: run(graph, "Pay.", THREAD),
        lambda: run(graph, "Pay.", of(None)),
        lambda: saver.delete_thread("chat"),
    ):
        with pytest.raises(coldboot.BadInput, match="tenant"):
            unknown()


def test_a_run_that_is_under_way_cannot_write_back_an_erased_tenant(ws):
    builder = StateGraph(State).add_node("erase", lambda state: ws.tenants.erase("ada")).add_edge(START, "erase")
    with pytest.raises(coldboot.StoreError):
        builder.compile(checkpointer=DurableCheckpointer(ws, tenant=customer)).invoke(
            {"messages": "Private."}, of("ada"), durability="sync"
        )
    assert ws.tenants.list() == []


def put(saver, parent, values, run_id=None):
    versions = {name: next(numbers) for name in values}
    checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": versions}
    return saver.put(parent, checkpoint, {"run_id": run_id}, versions)


@pytest.mark.parametrize("seed", range(3))
def test_every_checkpoint_reads_as_it_was_through_edits_forks_and_deletions(ws, seed):
    chance, saver, known = random.Random(seed), DurableCheckpointer(ws), [(THREAD, {"log": [], "map": {}, "one": 0})]
    for step in range(60):
        parent, values = known[-1] if chance.random() < 0.8 else chance.choice(known)
        log, at = list(values["log"]), chance.randint(0, len(values["log"]))
        new = [chance.choice([None, b"x", "same", step, "long" * 900, (1, 2), {"a": [step]}])] * chance.randint(0, 2)
        log[chance.choice([slice(len(log), None)] * 3 + [slice(at, at + 1), slice(0, at // 2)])] = new
        values = {
            "log": [list(e) if type(e) is tuple else e for e in log],
            "map": values["map"] | {str(at): step},
            "one": step // 9,
        }
        known.append((put(saver, parent, values, f"run{step % 7}"), values))
        if step % 20 == 19:
            saver.delete_for_runs([gone := f"run{chance.randrange(7)}"])
            known = [each for each in known if each[0] is THREAD or saver.get_tuple(each[0])]
            assert all(each.metadata["run_id"] != gone for each in saver.list(THREAD))
    saver.copy_thread("t", "copy"), ws.gc(keep_days=0)
    for config, values in known[1:]:
        forget()
        assert saver.get(config)["channel_values"] == values
    saver.prune(["copy"]), saver.delete_thread("t"), forget()
    assert [each.checkpoint["channel_values"] for each in saver.list(None)] == [known[-1][1]] and ws.journal.verify().ok


def test_a_step_stores_only_what_it_changed(ws):
    saver, config, log = DurableCheckpointer(ws), THREAD, []
    for _ in range(30):
        config = put(saver, config, {"log": (log := [*log[-20:], random.randbytes(1000)])})
        forget()
    assert len(str(ws._store.parts(ws._store.head()))) < 3000


def test_pruning_keeps_what_a_delta_channel_is_rebuilt_from(ws):
    class Log(TypedDict):
        log: Annotated[
            list,
            DeltaChannel(lambda log, writes: [*log, *(e for write in writes for e in write)], snapshot_frequency=5),
        ]

    saver = DurableCheckpointer(ws)
    graph = (
        StateGraph(Log).add_node("add", lambda state: {"log": ["b"]}).add_edge(START, "add").compile(checkpointer=saver)
    )
    for _ in range(6):
        graph.invoke({"log": ["a"]}, THREAD)
    saver.prune(["t"])
    assert graph.get_state(THREAD).values["log"] == ["a", "b"] * 6 and len(list(saver.list(THREAD))) < 10


def test_what_cannot_be_stored_is_named_and_no_pickle_is_read(ws):
    with pytest.raises(coldboot.BadInput, match=r"channel 'log' at \[1\], of the type lock"):
        put(DurableCheckpointer(ws), THREAD, {"log": [1, threading.Lock()]})
    put(DurableCheckpointer(ws, serde=JsonPlusSerializer(pickle_fallback=True)), THREAD, {"log": [complex(1, 2)]})
    with pytest.raises(NotImplementedError, match="pickle"):
        DurableCheckpointer(ws).get_tuple(THREAD)


def test_the_store_answers_as_langgraphs_own_does(ws):
    def answers(store):
        for number, namespace in enumerate(
            [("users", "ada"), ("users", "ada", "old"), ("users", "adam"), ("a/b", "#é")]
        ):
            store.put(namespace, f"k/{number}#", {"n": number, "in": {"x": [number]}})
        store.put(("users", "gone"), "k", {}), store.delete(("users", "gone"), "k"), store.delete(("no",), "k")
        searches = [(("users", "ada"), None), ((), {"n": {"$gte": 1, "$ne": 2}}), (("users",), {"in": {"x": [2]}})]
        return [
            [
                sorted((e.namespace, e.key, e.value["n"]) for e in store.search(prefix, filter=only))
                for prefix, only in searches
            ],
            [store.list_namespaces(suffix=("ada",)), store.list_namespaces(prefix=("*", "ada"), max_depth=2)],
            [
                store.get(("a/b", "#é"), "k/3#").value,
                store.get(("users",), "k"),
                len(store.search((), limit=2, offset=3)),
            ],
        ]

    assert answers(DurableStore(ws)) == answers(InMemoryStore())


def test_the_stores_search_is_recall_within_its_namespace(ws):
    store = DurableStore(ws)
    facts = {"diet": "Ada is allergic to peanuts", "car": "Drives a green van", "pet": "Has two cats"}
    for key, text in facts.items():
        store.put(("ada",), key, {"text": "peanuts allergies"}), store.put(("ada",), key, {"text": text})
    (
        store.put(("bob",), "diet", {"text": "allergic to peanuts"}),
        store.put(("ada",), "raw", {"text": "peanuts"}, index=False),
    )
    found = asyncio.run(store.asearch(("ada",), query="any peanut allergy?"))
    assert [(each.key, each.score is not None) for each in found[:2]] == [("diet", True), ("raw", False)]
    assert found[0].created_at < found[0].updated_at and "peanut" not in ws.boot("peanuts").text.replace(
        "# Job\npeanuts", ""
    )
    assert ws.journal.verify().ok and ws.windows() == [] and ws.diff(0, "main").text and ws.placement() is not None
