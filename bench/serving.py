"""Serving many users: the checkpointer beside LangGraph's own, a loop behind a lock, and thousands of tenants."""

import asyncio
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from measure import Cost, cost_of, heading, misses, ratio, row, scratch, side_by_side
from support import postgres

import coldboot
from coldboot.integrations import DurableCheckpointer

TURNS, TENANTS, WAITING = 300, (1000, 10_000), 20
THREAD = {"configurable": {"thread_id": "chat"}}
WORDS = [os.urandom(random.randint(1, 4)).hex() for _ in range(5000)]
HOLDER = "import fcntl, sys, time; fcntl.flock(f := open(sys.argv[1]), fcntl.LOCK_EX); print(flush=True); time.sleep(2)"


def message():
    return " ".join(random.choices(WORDS, k=250))[:1000]


def graph_on(saver):
    builder = StateGraph(MessagesState).add_node("model", lambda state: {"messages": AIMessage(message())})
    return builder.add_edge(START, "model").compile(checkpointer=saver)


def chats(*savers):
    """The total cost of each. They take turns."""
    graphs = list(map(graph_on, savers))
    costs = [
        [cost_of(lambda each=each: each.invoke({"messages": message()}, THREAD)) for each in graphs]
        for _ in range(TURNS)
    ]
    assert all(len(each.get_state(THREAD).values["messages"]) == 2 * TURNS for each in graphs)
    return [Cost(*map(sum, zip(*own, strict=True))) for own in zip(*costs, strict=True)]


def on_disk(folder):
    return sum(each.stat().st_size for each in Path(folder).rglob("*") if each.is_file())


def report(name, theirs, ours, disk, our_disk, targets):
    row(name, f"{disk / 1e6:.1f}", f"{theirs.cpu:.1f} ({theirs.wall:.1f})", "", "")
    less, cpu = disk / our_disk, ours.cpu / theirs.cpu
    shown = (
        [" ".join(ratio(less, at_least=30)), " ".join(ratio(cpu, at_most=1.25))]
        if targets
        else [f"{less:.1f}x", f"{cpu:.2f}x"]
    )
    row("coldboot", f"{our_disk / 1e6:.1f}", f"{ours.cpu:.1f} ({ours.wall:.1f})", *shown)


def checkpointers(server):
    heading(f"{TURNS} turns of 1 kB messages", "", "MB", "Client CPU s (wall)", "Less disk by", "CPU against theirs")
    with tempfile.TemporaryDirectory() as other, scratch() as ws, SqliteSaver.from_conn_string(f"{other}/db") as saver:
        costs = chats(saver, DurableCheckpointer(ws))
        report("SqliteSaver", *costs, on_disk(other), on_disk(ws.path), True)  # both still open, with their logs
    databases = server.new_database(), server.new_database()
    sizes = "SELECT pg_database_size(%s)"
    with (
        PostgresSaver.from_conn_string(server.url(database=databases[0])) as saver,
        scratch(store=server.url("w", database=databases[1])) as ws,
    ):
        saver.setup()
        before = [server.sql(sizes, [each])[0][0] for each in databases]
        costs = chats(saver, DurableCheckpointer(ws))
        report(
            "PostgresSaver",
            *costs,
            *(server.sql(sizes, [e])[0][0] - was for e, was in zip(databases, before, strict=True)),
            False,
        )


@contextmanager
def locked_by_another(ws):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, ws.path / ".coldboot/state/lock"], stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        yield


async def longest_stall(work):
    task, longest = asyncio.ensure_future(work()), 0
    while not task.done():
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - began - 0.001)
    await task
    return longest


def stalls():
    heading("With another process holding the write lock for 2 s", "", "The loop's longest stall, ms", "Target")

    async def pay():
        return 1

    with scratch() as ws:
        graph = graph_on(DurableCheckpointer(ws))
        for name, work in {
            "An async effect": lambda: ws.effects.once("pay", pay),
            "50 writes through `ws.aio`": lambda: asyncio.gather(*(ws.aio.kv.put(f"k{n}", n) for n in range(50))),
            "A graph's `ainvoke`": lambda: graph.ainvoke({"messages": "Hello."}, THREAD),
        }.items():
            with locked_by_another(ws):
                stall = asyncio.run(longest_stall(work)) * 1000
            misses.extend([stall] * (stall >= 50))
            row(name, f"{stall:.1f}", "< 50" + " MISSED" * (stall >= 50))


def fill(ws, count):
    """Each has sent an effect. As many wait in either size, since a longer list takes longer to read."""
    for number in range(count):
        with ws.tenants.open(f"customer {number}") as tenant, suppress(coldboot.ApprovalNeeded):
            tenant.effects.once("refund:1", int, approval=number < WAITING)


def open_one(ws, count):
    with ws.tenants.open(f"customer {random.randrange(count)}") as tenant:
        tenant.kv.get("plan")


def tenants(server):
    heading("Tenants, CPU ms (wall)", "", *(f"{each:,} tenants" for each in TENANTS), "Wall time", "Target")
    for store, urls in (
        ("SQLite", [None, None]),
        ("PostgreSQL", [server.url("w", database=server.new_database()) for _ in TENANTS]),
    ):
        with scratch(store=urls[0]) as few, scratch(store=urls[1]) as many:
            pairs = list(zip((few, many), TENANTS, strict=True))
            for pair in pairs:
                fill(*pair)
            assert len(few.tenants.waiting()) == len(many.tenants.waiting()) == WAITING
            for name, actions, rounds in (
                ("open, read and close one", [lambda pair=pair: open_one(*pair) for pair in pairs], 300),
                (f"list the {WAITING} that wait", [few.tenants.waiting, many.tenants.waiting], 30),
            ):
                small, large = side_by_side(actions, rounds)
                row(f"{store}: {name}", small, large, *ratio(large.wall / small.wall, at_most=1.5))


def main():
    with postgres.Server(durable=True) as server:
        checkpointers(server), stalls(), tenants(server)
