"""`ws.aio`, cancellation, and transactions outside a cell."""

import asyncio
import gc
import importlib.util
import inspect
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import coldboot
from coldboot.store.sqlite.connections import write_lock

pytestmark = pytest.mark.on_each_store
ROOT = Path(__file__).parents[2]


def test_a_wrapped_effect_keeps_its_workspace_open(ws):
    pay = ws.tenants.open("ada").aio.effects.wrap(lambda n: n + 1, key="k:{n}")
    gc.collect()
    assert asyncio.run(pay(1)) == 2


def test_the_calls_are_coroutines_with_the_same_results(ws):
    async def main():
        aio = ws.aio
        (
            await aio.kv.put("k", 1),
            await aio.exec("x = 2"),
            await aio.vars.update(y=3),
            await aio.notes.add("Tea is due."),
        )
        window = await aio.context(budget=500)
        await window.add("Hello.")
        assert ((await aio.kv.get("k")).value, await aio.vars["x"], await aio.vars.keys()) == (1, 2, ["x", "y"])
        assert (await aio.notes.recall("tea")).notes and (await window.render()).text and aio.branch == "main"
        assert [each.kind for each in await aio.journal.entries()][:2] == ["kv.put", "cell"]
        assert await (await aio.tenants.open("ada")).aio.effects.wrap(lambda n: n + 1, key="k:{n}")(1) == 2
        with pytest.raises(coldboot.Conflict):
            await aio.kv.put("k", 2, if_version=0)

    asyncio.run(main())
    assert inspect.iscoroutinefunction(ws.aio.kv.put) and "if_version" in inspect.signature(ws.aio.kv.put).parameters
    assert not hasattr(ws.aio.kv, "nonsense") and not hasattr(ws.aio, "nonsense")


@pytest.mark.on_files
def test_the_signatures_are_up_to_date():
    spec = importlib.util.spec_from_file_location("aio_types", ROOT / "scripts/aio_types.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    assert script.TARGET.read_text() == script.generated(), "Run scripts/aio_types.py."


@pytest.mark.system
@pytest.mark.on_files
def test_a_type_checker_knows_them(folder):
    (folder / "use.py").write_text(
        "import coldboot\nasync def main(ws: coldboot.Workspace) -> None:\n"
        "    reveal_type(await ws.aio.kv.put('k', 1))\n    await ws.aio.kv.put(1, 1)\n"
    )
    checker = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--cache-dir",
        ROOT / ".mypy_cache/use",
        "use.py",
    ]
    said = subprocess.run(checker, capture_output=True, text=True).stdout
    assert 'int"' in said.splitlines()[0] and 'use.py:4: error: Argument 1 has incompatible type "int"' in said


async def pay(paid):
    paid.append(1)
    await asyncio.sleep(0)
    return "receipt"


@pytest.mark.on_files
@pytest.mark.parametrize("door", ["aio", "plain"])
def test_the_loop_goes_on_while_an_effect_waits_for_the_lock(ws, folder, door):
    async def main():
        with write_lock(folder / ".coldboot/state"):  # a loop that blocked would never get to release it
            effect = asyncio.ensure_future((ws.aio if door == "aio" else ws).effects.once("k", pay, ([],)))
            writes = [asyncio.ensure_future(ws.aio.kv.put(f"k{number}", 1)) for number in range(20)]
            await asyncio.sleep(0.1)
            assert await ws.aio.kv.get("k0") is None and await asyncio.to_thread(int) == 0 and not effect.done()
        return await effect, len(await asyncio.gather(*writes))

    assert asyncio.run(main()) == ("receipt", 20)


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize(
    ("point", "status"), [("begin", "failed"), ("intent_committed", "failed"), ("effect_returned", "done")]
)
def test_a_cancellation_in_the_ledgers_work_leaves_no_doubt(ws, point, status, is_async):
    paid, reached, go_on = [], threading.Event(), threading.Event()
    ws._store._backend.probe = lambda name: name == point and (reached.set(), go_on.wait())

    async def send():
        paid.append(1)

    function = send if is_async else lambda: paid.append(1)

    async def main():
        effect = asyncio.ensure_future(ws.aio.effects.once("k", function))
        await asyncio.to_thread(reached.wait)
        effect.cancel()
        await asyncio.sleep(0.01)
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await effect
        while (found := await ws.aio.effects.list()) == [] or found[0].status == "pending":
            await asyncio.sleep(0.01)
        assert (found[0].status, len(paid)) == (status, status == "done")
        await ws.aio.effects.once("k", function)

    asyncio.run(main())
    assert paid == [1]


def test_cancelled_at_any_moment_an_effect_is_sent_at_most_once_and_is_in_doubt_only_if_it_was(ws):
    async def main():
        for number in range(60):
            paid = []

            async def send(paid=paid):
                return await pay(paid)

            effect = asyncio.ensure_future(ws.effects.once(f"k{number}", send))
            await asyncio.sleep(number / 10_000)
            effect.cancel()
            with suppress(asyncio.CancelledError):
                await effect
            while (found := ws._ledger.register.get(f"k{number}")) and found.status == "pending":
                await asyncio.sleep(0.01)
            assert len(paid) == bool(found and found.status in ("done", "unknown"))

    asyncio.run(main())


def test_a_plain_function_that_is_cancelled_runs_to_its_end_and_is_recorded(ws):
    began, go_on = threading.Event(), threading.Event()

    async def main():
        effect = asyncio.ensure_future(ws.aio.effects.once("k", lambda: (began.set(), go_on.wait())[1]))
        await asyncio.to_thread(began.wait)
        effect.cancel(), await asyncio.sleep(0), go_on.set()
        await asyncio.wait([effect])
        while (await ws.aio.effects.list())[0].status == "pending":
            await asyncio.sleep(0.01)

    asyncio.run(main())
    assert ws.effects.list()[0].result is True


def test_a_transaction_is_one_entry_or_nothing(ws):
    with ws.transaction():
        ws.kv.put("a", 1), ws.records.add("orders", [{"id": 1}])
        ws.vars["x"] = 2
        assert (ws.kv.get("a").value, ws.vars["x"], ws._store.head()) == (1, 2, 0)
    assert ws._store.head() == 1 and ws.records.query("select id from orders")
    with pytest.raises(ZeroDivisionError), ws.transaction():
        ws.kv.put("a", 2), ws.kv.delete("a"), 1 / 0
    with pytest.raises(coldboot.Conflict), ws.transaction(), coldboot.open() as other:
        ws.kv.put("b", ws.kv.get("a").value), other.kv.put("a", 3)
    with pytest.raises(coldboot.Refused, match="part of a transaction"), ws.transaction():
        ws.exec("1")
    assert (ws.kv.get("b"), ws.why("x").chain[0].seq) == (None, 1)


def test_the_transactions_of_two_tasks_stay_apart(ws):
    async def write(name, fails):
        with suppress(KeyError):
            async with ws.aio.transaction() as aio:
                await aio.kv.put(f"{name}1", 1), await asyncio.sleep(0.05), await aio.kv.put(f"{name}2", 1)
                if fails:
                    raise KeyError

    async def main():
        await asyncio.gather(write("a", False), write("b", True), ws.aio.kv.put("c", 1))

    asyncio.run(main())
    assert [each.key for each in ws.kv.list()] == ["a1", "a2", "c"]
    assert len(ws.undo().names) == 2 and [each.key for each in ws.kv.list()] == ["c"]
