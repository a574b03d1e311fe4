"""What was approved is what is sent."""

import asyncio
import contextvars
import dataclasses
import functools
import io
import os
import shlex
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from types import SimpleNamespace
from xml.etree import ElementTree

import pandas
import pydantic
import pytest
from support import processes, thorough
from support.commands import COMMAND
from support.systems import PORTABLE

import coldboot
from coldboot import integrations
from coldboot.effects.register import EFFECTS
from coldboot.store.kinds import Facts, Kind

TOKEN = "gh" + "p_" + "aB3dE6gH9jK2" * 3
FEE = 5


@pytest.fixture
def sent():
    return []


def approve(ws, key, function, *args, **options):
    with pytest.raises(coldboot.ApprovalNeeded):
        ws.effects.once(key, function, args, approval=True, **options)
    return ws.effects.approve(key)


@dataclasses.dataclass
class Post:
    day: str
    text: str


def test_what_is_left_out_of_the_comparison_is_sent_as_it_was_approved(ws, sent):
    def send(post, tags=("read",), /, *, footer="read"):
        sent.append((post, tags, footer))

    options = {"ignore": ["post.text", "tags", "footer"], "approval": True}
    approve(ws, "k", send, Post("monday", "read"), ("also read",), ignore=options["ignore"])
    ws.effects.once("k", send, (Post("monday", "unread"),), {"footer": "unread"}, **options)
    assert sent == [(Post("monday", "read"), ("also read",), "read")]
    assert ws.effects.list()[0].arguments["post"] == {"day": "monday", "text": "read"}


@pytest.mark.parametrize("approval", [True, False])
def test_an_argument_that_changes_before_the_await_is_sent_as_it_was_recorded(ws, sent, approval):
    async def pay(order):
        sent.append(dict(order))

    async def main():
        order = {"cents": 100}
        if approval:
            with pytest.raises(coldboot.ApprovalNeeded):
                await ws.effects.once("k", pay, (order,), approval=True)
            ws.effects.approve("k")
        call = ws.effects.once("k", pay, (order,), approval=approval)
        order["cents"] = 999_999
        await call

    asyncio.run(main())
    assert sent == [{"cents": 100}] == [ws.effects.list()[0].arguments["order"]]


class Order:
    def __init__(self, cents):
        self._cents, self.lock, self.log = cents, threading.Lock(), []

    @property
    def cents(self):
        return self._cents

    def pay(self):
        with self.lock:
            self.log.append(self.cents)
        return self.cents

    __call__ = pay


class Rush(Order):
    def pay(self):
        return super().pay()


class Slim:
    __slots__ = ("cents",)

    def __init__(self, cents):
        self.cents = cents


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def through_a_helper(cents):
    def helper(amount=cents):
        return amount

    return lambda: helper()


def holding(thing, read):
    return lambda: read(thing)


def add_nothing(order):
    order.cents += 0
    return order.cents


def counting(cents):
    def pay():
        nonlocal cents
        paid = int(cents)
        cents += 1
        return paid

    return pay


def with_a_class(cents, read):
    class Fee:
        amount = cents

        def __init__(self):
            self.first = cents

        def __int__(self):
            return self.amount

        @property
        def total(self):
            return self.amount

    return holding(Fee, read)


def in_a_context(cents):
    variable = contextvars.ContextVar("cents")
    variable.set(cents)
    return lambda: variable.get()


def kept_on(thing, cents):
    thing.cents = cents
    return lambda: thing.cents


CARRIERS = {
    "constructor": lambda cents: with_a_class(cents, lambda kind: kind().first),
    "property of a new object": lambda cents: with_a_class(cents, lambda kind: kind().total),
    "special method": lambda cents: with_a_class(cents, lambda kind: int(kind())),
    "class attribute": lambda cents: holding(type("Fee", (), {"cents": cents})(), lambda fee: fee.cents),
    "context variable": in_a_context,
    "thread's own": lambda cents: kept_on(threading.local(), cents),
    "function's attribute": lambda cents: kept_on(lambda: None, cents),
    "globals()": lambda cents: eval("lambda: globals()['cents']", {"cents": cents}),
    "request": lambda cents: holding(urllib.request.Request("x:", b"%d" % cents), lambda request: int(request.data)),
    "closure": lambda cents: lambda: cents,
    "nested closure": lambda cents: lambda: next(cents for _ in "x"),
    "dict": lambda cents: holding({"cents": cents, "lock": threading.Lock()}, lambda order: order["cents"]),
    "object": lambda cents: holding(Order(cents), lambda order: order.cents),
    "slots": lambda cents: holding(Slim(cents), lambda order: order.cents),
    "namespace": lambda cents: holding(SimpleNamespace(cents=cents), lambda order: order.cents),
    "set": lambda cents: holding({cents}, max),
    "method": lambda cents: Order(cents).pay,
    "super": lambda cents: Rush(cents).pay,
    "builtin method": lambda cents: [cents].pop,
    "callable object": Order,
    "partial": lambda cents: functools.partial(Order.pay, Order(cents)),
    "inner partial": lambda cents: holding(functools.partial(int, cents), lambda call: call()),
    "default": lambda cents: lambda order=Order(cents): order.cents,  # noqa: B008
    "read, and added to": counting,
    "helper": through_a_helper,
    "decorator": lambda cents: decorated(lambda: cents),
    "cache": lambda cents: functools.cache(lambda: cents),
    "added to, and read": lambda cents: holding(Slim(cents), add_nothing),
    "global": lambda cents: eval("lambda: cents", {"cents": cents}),
}


@pytest.mark.parametrize("carry", CARRIERS.values(), ids=CARRIERS)
def test_an_approval_covers_what_the_function_carries(ws, carry):
    assert "4321" in str(approve(ws, "k", carry(4321)).captured)
    for approval in (True, False):
        with pytest.raises(coldboot.EffectMismatch, match="999999"):
            ws.effects.once("k", carry(999_999), approval=approval)
    assert ws.effects.once("k", carry(4321), approval=True) == 4321


def test_an_approval_covers_the_function_and_its_code(ws):
    def pay(cents):
        return cents

    def refund(cents):
        return cents

    approve(ws, "named", pay, 1)
    with pytest.raises(coldboot.EffectMismatch, match=r"function was .*pay, now .*refund"):
        ws.effects.once("named", refund, (1,), approval=True)
    approve(ws, "code", lambda: pay(1))
    with pytest.raises(coldboot.EffectMismatch, match="code of") as refusal:
        ws.effects.once("code", lambda: pay(2), approval=True)
    assert "effects deny code" in refusal.value.hint
    ws.effects.deny("code")
    approve(ws, "code", lambda: pay(2))
    assert ws.effects.once("code", lambda: pay(2), approval=True) == 2


def setting(name):
    return os.getenv(name)


@pytest.mark.parametrize(
    "read",
    [
        lambda: os.environ["CENTS"],
        lambda: [os.environ["CENTS"] for _ in "x"],
        lambda: setting("CENTS"),
        lambda: os.path.expandvars("pay ${CENTS}"),
        holding("CENTS", setting),
    ],
)
def test_an_approval_covers_the_environment_variables_that_the_code_names(ws, monkeypatch, read):
    monkeypatch.setenv("CENTS", "100")
    assert approve(ws, "k", read).captured["environ.CENTS"] == "100"
    monkeypatch.setenv("CENTS", "999999")
    with pytest.raises(coldboot.EffectMismatch):
        ws.effects.once("k", read, approval=True)


@pytest.mark.parametrize("body", ["import fees; return fees.CENTS", "from fees import CENTS as c; return c"])
def test_an_approval_covers_what_the_function_imports_from_the_users_modules(ws, monkeypatch, tmp_path, body):
    (tmp_path / "fees.py").write_text("CENTS = 100")
    monkeypatch.syspath_prepend(tmp_path)
    exec(f"def pay(): import json; {body}", scope := {})
    assert list(approve(ws, "k", scope["pay"]).captured.values()) == [100]
    sys.modules["fees"].CENTS = 999_999
    with pytest.raises(coldboot.EffectMismatch, match="999999"):
        ws.effects.once("k", scope["pay"], approval=True)
    del sys.modules["fees"]
    assert ws.effects.once("k", scope["pay"], approval=True) == 100
    del sys.modules["fees"]


def test_what_a_class_only_adds_to_may_grow(ws):
    class Bank:
        log, calls = [], 0

        def pay(self):
            self.log.append(1)
            Bank.calls += 1
            return len(self.log)

    def pay():
        return Bank().pay()

    for key in "ab":
        approve(ws, key, pay)
    assert [ws.effects.once(key, pay, approval=True) for key in "ab"] == [1, 2]


def test_a_secret_behind_stars_is_covered(ws):
    assert "ours" not in str(approve(ws, "k", holding(pydantic.SecretStr("ours"), len)))
    with pytest.raises(coldboot.EffectMismatch, match="secret"):
        ws.effects.once("k", holding(pydantic.SecretStr("theirs"), len), approval=True)


@pytest.mark.parametrize("framework", thorough.beyond(1, ["smolagents", "pydantic_ai"], "system"))
def test_through_a_plug_in_a_predicate_works_and_an_approval_covers_the_tool(ws, framework):
    paid = []

    def call(cents, memo, account):
        def pay(cents: int, memo: str) -> str:
            """Pays.

            Args:
                cents: How much.
                memo: What for.
            """
            paid.append((cents, memo, account))
            return "paid"

        effects = {"pay": {"key": "pay:{cents}", "ignore": ["memo"], "approval": lambda cents: cents > 100}}
        CALL_A_TOOL[framework](ws, pay, effects, {"cents": cents, "memo": memo})

    call(5, "small", "ours"), call(500, "read", "ours")
    ws.effects.approve("pay:500")
    call(500, "unread", "theirs"), call(500, "unread", "ours")
    assert paid == [(5, "small", "ours"), (500, "read", "ours")]


def by_pydantic_ai(ws, tool, effects, arguments):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    replies = iter([ToolCallPart("pay", arguments), TextPart("Over.")])
    model = FunctionModel(lambda messages, info: ModelResponse([next(replies)]))
    asyncio.run(
        Agent(model, tools=[tool], capabilities=[integrations.DurableCapability(ws, effects=effects)]).run("Pay.")
    )


def by_smolagents(ws, tool, effects, arguments):
    import smolagents

    class Scripted(smolagents.Model):
        def generate(self, messages, **options):
            return smolagents.ChatMessage("assistant", f"<code>{next(replies)}</code>")

    replies = iter([f"pay(**{arguments})", "final_answer(1)"])
    executor = integrations.DurableExecutor(ws, effects=effects, unconfined=True)
    smolagents.CodeAgent([smolagents.tool(tool)], Scripted(), executor=executor, verbosity_level=-1).run("Pay.")


CALL_A_TOOL = {"pydantic_ai": by_pydantic_ai, "smolagents": by_smolagents}


def test_an_approval_covers_a_cells_variables_and_outlives_a_restart(either):
    ask = "coldboot.current().effects.once('k', pay, approval=True)"
    either.exec("import coldboot\ncents = 100\ndef pay(): return cents if 'a' in {'a', 'b', 'c'} else 0")
    assert either.exec(ask).error.type == "ApprovalNeeded"
    assert either.effects.approve("k").captured == {"cents": 100}
    assert either.exec(f"cents = 999_999; {ask}").error.type == "EffectMismatch"
    either.close()
    assert processes.run(".", f"import coldboot; print(coldboot.open().exec({ask!r}).value)") == "100\n"


def test_what_a_function_only_adds_to_may_grow_and_connections_are_shown_by_type(ws, sent):
    receipts, calls, database = {}, 0, sqlite3.connect(":memory:")

    def pay(invoice):
        nonlocal calls
        database.execute("select 1")
        calls += len(invoice)
        sent.append(invoice)
        receipts[invoice] = FEE
        return len(sent)

    shown = [approve(ws, key, pay, key).captured for key in "ab"]
    assert shown[0] == {"database": "<sqlite3.Connection>", "FEE": 5}
    assert [ws.effects.once(key, pay, (key,), approval=True) for key in "ab"] == [1, 2]
    database.close()


@pytest.mark.parametrize(
    "body", [iter([1]), io.StringIO("text"), pandas.DataFrame({"cents": [1]}), ElementTree.Element("pay")], ids=type
)
def test_what_cannot_be_shown_is_refused_unless_the_effect_is_done(ws, body):
    with pytest.raises(coldboot.BadInput, match="body cannot be shown"):
        ws.effects.once("k", lambda: repr(body), approval=True)
    with pytest.raises(coldboot.BadInput, match="content cannot be shown"):
        ws.effects.once("k", lambda content: repr(content), (body,), ignore=["content"], approval=True)
    assert ws.journal.entries() == []
    assert approve(ws, "k", lambda: body is None, ignore=["captured.body"]).captured == {"body": "(ignored)"}
    assert ws.effects.once("k", lambda: body is None, ignore=["captured.body"]) is False
    assert ws.effects.once("k", lambda: body is None, approval=True) is False


def test_a_secret_that_the_function_reads_is_covered_and_not_stored(ws):
    assert TOKEN not in str(approve(ws, "k", holding(TOKEN, len)))
    with pytest.raises(coldboot.EffectMismatch, match="secret"):
        ws.effects.once("k", holding(TOKEN[:-1] + "x", len), approval=True)


def test_a_resend_shares_the_approval_only_for_the_same_call(ws):
    approve(ws, "k", holding(0, lambda cents: 1 / cents))
    with pytest.raises(ZeroDivisionError):
        ws.effects.once("k", holding(0, lambda cents: 1 / cents), approval=True)
    with pytest.raises(coldboot.EffectUnknown):
        ws.effects.once("k", holding(5, lambda cents: 1 / cents), dedupe_for=99)
    with pytest.raises(ZeroDivisionError):
        ws.effects.once("k", holding(0, lambda cents: 1 / cents), dedupe_for=99)


def test_an_approval_that_showed_only_arguments_is_asked_for_again_if_there_was_more(ws):
    def plain():
        return "sent"

    def closure():
        return ws.branch and FEE

    for function in (plain, closure):
        known = {"function": function.__qualname__, "arguments": {}, "positions": [], "defaults": [], "ignore": []}
        with ws._session.begin() as transaction:
            transaction.put(EFFECTS, function.__name__, known | {"approved_by": "boss"}, tag="approved")
            transaction.commit(Kind.named("effect.approve"), "as 0.1.0 wrote it", Facts(key=function.__name__))
    with pytest.raises(coldboot.EffectMismatch):
        ws.effects.once("plain", closure, approval=True)
    assert ws.effects.once("plain", plain, approval=True) == "sent"
    assert approve(ws, "closure", closure).captured["FEE"] == 5


async def is_large(invoice, cents):
    return cents > 100


@pytest.mark.parametrize(
    "predicate",
    [
        lambda invoice, cents: cents > 100,
        lambda cents: cents > 100,
        lambda a, b: b > 100,
        lambda **all: all["cents"] > 100,
    ],
)
def test_a_predicate_says_which_calls_need_approval(ws, predicate):
    safe = ws.effects.wrap(lambda invoice, cents=500: cents, key="pay:{invoice}", approval=predicate)
    assert (safe(1, 5), safe(2, cents=6)) == (5, 6)
    with pytest.raises(coldboot.ApprovalNeeded):
        safe(3)
    ws.effects.approve("pay:3")
    assert safe(3) == 500


def test_a_predicate_may_be_async_and_may_be_a_cells(either):
    safe = either.effects.wrap(lambda invoice, cents: cents, key="pay:{invoice}", approval=is_large)
    assert asyncio.run(safe(1, 5)) == 5
    with pytest.raises(coldboot.ApprovalNeeded):
        asyncio.run(safe(2, 500))
    either.exec(
        "import coldboot; safe = coldboot.current().effects.wrap(lambda n: n, key='{n}', approval=lambda n: n > 9)"
    )
    assert (either.exec("safe(9)").value, either.exec("safe(10)").error.type) == ("9", "ApprovalNeeded")


@pytest.mark.parametrize("approval", [None, 1, "no", [], lambda cents: None, lambda cents: "no", lambda a, b: True])
def test_an_approval_that_is_neither_true_nor_false_is_refused(ws, approval):
    with pytest.raises(coldboot.BadInput, match="approval"):
        ws.effects.wrap(lambda cents: pytest.fail(), key="k", approval=approval)(1)
    assert ws.journal.entries() == []


SWITCHES = {"COLDBOOT_PORTABLE": "1"} if PORTABLE else {}  # or the child would be on another system
APPROVE = [*COMMAND, "effects", "approve", "k"]


@pytest.mark.parametrize(
    "code",
    [
        f"os.system({shlex.join(APPROVE)!r})",
        f"subprocess.run({APPROVE}, env={SWITCHES}, start_new_session=True).returncode",
        f"subprocess.call({APPROVE}, env=os.environ)",
        f"ThreadPoolExecutor().submit(subprocess.call, {APPROVE}).result()",
    ],
    ids=["shell", "no environment", "this environment", "thread"],
)
@pytest.mark.on_files
@pytest.mark.cold  # a child has to inherit the cell's mark
def test_a_process_that_a_cell_started_cannot_approve(either, code):
    approve(either, "k", int), either.effects.deny("k")
    cell = either.exec(f"import os, subprocess\nfrom concurrent.futures import ThreadPoolExecutor\n{code}")
    assert (cell.value != "0", either.effects.list()[0].status) == (True, "denied"), cell.error


@pytest.mark.on_files
def test_nor_can_one_that_it_starts_on_a_thread_of_the_hosts(ws, folder):
    approve(ws, "k", int), ws.effects.deny("k")
    program = """
import asyncio, subprocess, sys, coldboot
async def main(ws):
    await asyncio.gather(*(asyncio.to_thread(__import__("time").sleep, 0.05) for _ in range(3)))
    cell = await ws.aexec("import asyncio, subprocess; await asyncio.to_thread(subprocess.call, %r)" % sys.argv[1:])
    print(cell.value, await asyncio.to_thread(subprocess.call, sys.argv[1:], stdout=subprocess.DEVNULL))
asyncio.run(main(coldboot.open()))
"""
    assert processes.run(folder, program, *APPROVE) == "1 0\n"


@pytest.mark.on_files
def test_a_person_can_approve_while_a_cell_runs(ws):
    approve(ws, "k", int), ws.effects.deny("k")
    meet = threading.Barrier(2)
    ws.provide("meet", meet.wait)
    cell = threading.Thread(target=ws.exec, args=["meet(); meet()"])
    cell.start(), meet.wait()
    status = subprocess.run(APPROVE, capture_output=True).returncode
    meet.wait(), cell.join()
    assert (status, ws.effects.list()[0].status) == (0, "approved")


def test_a_job_cannot_approve_what_it_asked_for(ws, folder, monkeypatch):
    approve(ws, "another's", int)
    (folder / "report").touch()
    monkeypatch.setenv("COLDBOOT_REPORT", str(folder / "report"))
    with pytest.raises(coldboot.Refused, match="A job cannot approve"):
        approve(ws, "own", int)
    assert ws.effects.approve("another's").status == "approved"
