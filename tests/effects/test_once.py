"""Keys, arguments, results and approvals."""

import asyncio
import dataclasses
import datetime
import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from functools import partial
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coldboot
from coldboot.base import data
from coldboot.workspace.internals import internals


@pytest.fixture
def sent():
    return []


@pytest.fixture
def pay(sent):
    def pay(invoice, cents=100, memo=None):
        sent.append(invoice)
        return len(sent)

    return pay


def interrupt(ws, key, *args, **options):
    with pytest.raises(ZeroDivisionError):
        ws.effects.once(key, lambda *args: 1 / 0, args, **options)


SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(),
    st.decimals(), st.uuids(), st.dates(), st.timedeltas(),
    st.datetimes(timezones=st.none() | st.timezones()), st.times(timezones=st.none() | st.timezones()),
)  # fmt: skip
KEYS = st.one_of(st.text(), st.integers(), st.just("$"))


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_the_stored_form_is_exact(value):
    assert repr(data.decode(json.loads(json.dumps(data.encode(value), allow_nan=False)))) == repr(value)


def test_the_first_caller_gets_the_result_as_it_comes_back_from_storage(ws):
    class Model(pydantic.BaseModel):
        id: UUID

    Pair = dataclasses.make_dataclass("Pair", ["cost", "model"])
    at = datetime.datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Paris"))
    first = ws.effects.once("k", lambda: (Pair(Decimal("1.10"), Model(id=UUID(int=1))), at, 10**5000))
    assert (
        first
        == ws.effects.once("k", pytest.fail)
        == [{"cost": Decimal("1.10"), "model": {"id": UUID(int=1)}}, at, 10**5000]
    )
    assert (str(first[0]["cost"]), first[1].tzinfo) == ("1.10", at.tzinfo)


def test_the_same_call_spelled_another_way_is_the_same(ws, pay, sent):
    ws.effects.once("k", pay, ("a",))
    assert ws.effects.once("k", pay, kwargs={"cents": Decimal("100.0"), "invoice": "a"}) == 1
    assert ws.effects.once("k", lambda renamed: pytest.fail(), ("a",)) == 1
    assert sent == ["a"]


def test_a_mismatch_names_each_differing_field(ws, pay):
    ws.effects.once("k", pay, ("a", 1, {"to": ["x", "y"], "note": "hi", "rush": 1}))
    with pytest.raises(coldboot.EffectMismatch) as mismatch:
        ws.effects.once(
            "k",
            pay,
            ("a",),
            {"memo": {"to": ["x", "z"], "note": "hello", "rush": True, "new": 0}},
            ignore=["memo.note"],
        )
    assert mismatch.value.fields == ["cents", "memo.to[1]", "memo.rush", "memo.new"]
    assert "cents was 1, now 100; memo.to[1] was 'y', now 'z'" in str(mismatch.value)


def test_wrap_makes_the_key_from_the_arguments_and_the_function_can_see_it(ws):
    def refund(order, session, *, part=1):
        "Refunds."
        return ws.effects.current_key()

    safe = ws.effects.wrap(refund, key="refund:{order[id]}/{part}", ignore=["session"])
    assert [safe({"id": 8}, object()), safe({"id": 8}, None, part=2)] == ["refund:8/1", "refund:8/2"]
    assert (safe.__doc__, ws.effects.current_key(), len(ws.effects.list())) == ("Refunds.", None, 2)


def test_async_functions_and_lookups(ws, sent):
    async def send(n):
        await asyncio.sleep(0.01)
        sent.append(n)
        return ws.effects.current_key()

    async def find(key):
        return "found"

    async def main():
        safe = ws.effects.wrap(send, key="k{n}", lookup=find)
        assert await asyncio.gather(safe(1), safe(2)) == [await safe(1), await safe(2)] == ["k1", "k2"]
        interrupt(ws, "k3", 3)
        assert await safe(3) == "found"
        assert await ws.effects.once("lambda", lambda: send(4)) == "lambda"

    asyncio.run(main())
    assert sorted(sent) == [1, 2, 4]


def test_a_lambda_that_returns_a_coroutine_is_awaited_on_a_replay_too(ws):
    async def main():
        return [await ws.effects.once("k", lambda: asyncio.sleep(0, n)) for n in (1, 2)]  # noqa: B023

    assert asyncio.run(main()) == [1, 1]


def test_an_inner_effects_refusal_does_not_free_the_outer_key(ws, pay):
    def refuse():
        raise coldboot.NotDone

    with pytest.raises(coldboot.NotDone):
        ws.effects.once("outer", lambda: pay("a") and ws.effects.once("inner", refuse))
    assert {each.key: each.status for each in ws.effects.list()} == {"outer": "unknown", "inner": "failed"}


def test_what_a_partial_binds_counts_as_arguments(ws, pay):
    ws.effects.once("k", partial(pay, "a", memo=object()), (5,))
    with pytest.raises(coldboot.EffectMismatch, match="invoice was 'a', now 'b'"):
        ws.effects.once("k", partial(pay, "b", 5))


@pytest.mark.parametrize("dedupe_for", [None, 99])
def test_a_lookup_that_returns_none_leaves_the_key_in_doubt(ws, dedupe_for):
    interrupt(ws, "k")
    with pytest.raises(coldboot.EffectUnknown, match="lookup returned None") as doubt:
        ws.effects.once("k", pytest.fail, lookup={}.get, dedupe_for=dedupe_for)
    assert "NotDone" in doubt.value.hint
    assert [each.status for each in ws.effects.list()] == ["unknown"]
    assert ws.effects.once("k", pytest.fail, lookup=lambda key: False) is False


def test_a_resend_is_no_way_around_approval(ws):
    interrupt(ws, "k")
    with pytest.raises(coldboot.EffectUnknown):
        ws.effects.once("k", pytest.fail, approval=True, dedupe_for=99)


def test_one_winner_among_threads(ws, pay, sent):
    def attempt(number):
        with suppress(coldboot.EffectPending):
            ws.effects.once(f"k{number // 8}", pay, (number // 8,))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(attempt, range(160)))
    assert sorted(sent) == list(range(20))


def test_a_lookup_that_fails_and_a_refused_resend_both_leave_the_doubt(ws):
    def refused():
        raise coldboot.NotDone

    interrupt(ws, "k")
    with pytest.raises(coldboot.EffectUnknown, match="lookup raised KeyError"):
        ws.effects.once("k", pytest.fail, lookup={}.__getitem__)
    with pytest.raises(coldboot.NotDone):
        ws.effects.once("k", refused, dedupe_for=datetime.timedelta(days=1))
    assert ws.effects.list()[0].status == "unknown"


def test_a_person_resolves_a_doubt_either_way_and_nothing_else(ws, pay):
    interrupt(ws, "went", "a"), interrupt(ws, "did not", "b")
    assert ws.effects.resolve("went", done=True, result={"id": 7}).actor == "ada"
    ws.effects.resolve("did not", done=False)
    assert (ws.effects.once("went", pay, ("a",)), ws.effects.once("did not", pay, ("b",))) == ({"id": 7}, 1)
    for key in ("went", "absent"):
        with pytest.raises(coldboot.Error):
            ws.effects.resolve(key, done=False)


def test_an_approval_covers_one_dispatch_of_one_key_with_its_arguments(ws, sent, folder):
    def pay(invoice, cents):
        if not os.path.exists("open"):
            raise coldboot.NotDone
        sent.append(invoice)
        return len(sent)

    for approval in (True, False):  # leaving the flag out is no way around it
        with pytest.raises(coldboot.ApprovalNeeded):
            ws.effects.once("k", pay, ("a", 5), approval=approval)
    ws.effects.deny("k")
    with pytest.raises(coldboot.ApprovalNeeded, match="denied by ada"):
        ws.effects.once("k", pay, ("a", 5), approval=True)
    ws.effects.approve("k")
    with pytest.raises(coldboot.EffectMismatch):
        ws.effects.once("k", pay, ("a", 500), approval=True, ignore=["cents"])
    with pytest.raises(coldboot.NotDone):
        ws.effects.once("k", pay, ("a", 5), approval=True)
    (folder / "open").touch()
    assert sent == []
    assert ws.effects.once("k", pay, ("a", 5), approval=True) == 1  # surely not sent, so the approval still holds


def test_effects_in_a_cell_outlive_its_rollback_and_are_reported(either, pay, sent):
    either.provide("pay", pay)
    either.exec(
        "import asyncio, coldboot; effects = coldboot.current().effects; safe = effects.wrap(pay, key='pay:{invoice}')"
    )
    cell = either.exec("n = safe('a'); 1 / 0")
    assert [(each.key, each.status) for each in cell.effects] == [("pay:a", "done")]
    assert "Effect 'pay:a' was done, and is not rolled back." in cell.error.traceback
    code = "async def own(n): return effects.current_key(), n\nsafe(invoice='a'), await effects.once('own', own, (2,))"
    assert either.exec(code).value == "(1, ['own', 2])"
    assert either.exec("safe('a', 7)").error.type == "EffectMismatch"
    either.close()
    with coldboot.open(runtime=internals(either).runtime_kind) as later:
        later.provide("pay", pay)
        assert later.exec("safe('a'), safe('b')").value == "(1, 2)"
    assert sent == ["a", "b"]


@pytest.mark.parametrize("end", ["os._exit(1)", "time.sleep(600)"])
def test_an_effect_whose_worker_dies_or_times_out_is_in_doubt_at_once(folder, end):
    with coldboot.open(folder, runtime="worker") as ws:
        cell = ws.exec(f"import coldboot, os, time; coldboot.current().effects.once('k', lambda: {end})", timeout=2)
        assert "Effect 'k' may have happened" in cell.error.traceback
        with pytest.raises(coldboot.EffectUnknown):
            ws.effects.once("k", pytest.fail)
        assert ws.effects.resolve("k", done=False).status == "failed"


def test_a_cell_that_loses_a_conflict_says_what_it_had_done(either, folder):
    with coldboot.open(folder, actor="bob") as other:
        either.provide("race", lambda: other.vars.update(n=0))
        with pytest.raises(coldboot.Conflict, match="Effect 'k' was done"):
            either.exec("import coldboot; n = coldboot.current().effects.once('k', int); race()")


@pytest.mark.on_files
def test_a_copy_of_a_project_without_its_state_says_so_before_the_first_effect(folder, pay, sent):
    (folder / ".coldboot").mkdir()
    (folder / ".coldboot/config.toml").touch()
    with pytest.raises(coldboot.Error, match="has no state"):
        coldboot.open(create=False)
    with coldboot.open() as later:
        assert "not on record here" in later.boot().text
        with pytest.warns(coldboot.LedgerWarning, match="would run again"):
            later.effects.once("new", pay, ("b",))
        later.effects.once("newer", pay, ("c",))
    assert sent == ["b", "c"]


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    "call",
    [
        lambda effects, pay: effects.once("", pay, ("a",)),
        lambda effects, pay: effects.once("k" * 2000, pay, ("a",)),
        lambda effects, pay: effects.once(7, pay, ("a",)),
        lambda effects, pay: effects.once("k\0", pay, ("a",)),
        lambda effects, pay: effects.once("k", pay, "a"),
        lambda effects, pay: effects.once("k", pay),
        lambda effects, pay: effects.once("k", None),
        lambda effects, pay: effects.once("k", pay, (object(),)),
        lambda effects, pay: effects.once("k", pay, (LOOP,)),
        lambda effects, pay: effects.once("k", pay, ("a" * (17 << 20),)),
        lambda effects, pay: effects.once("k", pay, ("a",), dedupe_for="1h"),
        lambda effects, pay: effects.once("k", pay, ("a",), lookup="find"),
        lambda effects, pay: effects.wrap(pay, key="pay:{invoce}"),
        lambda effects, pay: effects.wrap(pay, key="pay:{invoice"),
        lambda effects, pay: effects.wrap(pay, key="pay:{invoice}", retries=3),
        lambda effects, pay: effects.wrap(pay, key="pay:{invoice}")(None),
        lambda effects, pay: effects.wrap(pay, key="pay:{memo}", ignore=["memo"])("a", memo=object()),
        lambda effects, pay: effects.once("k", pay, ("a",), ignore=None),
        lambda effects, pay: effects.once("k", lambda: (yield)),
        lambda effects, pay: effects.wrap(5, key="k"),
        lambda effects, pay: effects.list(limit="x"),
        lambda effects, pay: effects.approve("absent"),
        lambda effects, pay: effects.list(status="lost"),
    ],
)
def test_bad_input_is_refused_with_nothing_sent_or_written(ws, pay, sent, call):
    with pytest.raises(coldboot.Error) as refusal:
        call(ws.effects, pay)
    assert refusal.value.hint
    assert (sent, ws.journal.entries()) == ([], [])


WHOLE = [812, 812.0, Decimal("812.00"), Decimal("8.12E+2"), numpy.int64(812), numpy.float32(812), numpy.float64(812)]


@pytest.mark.parametrize(
    "template", ["pay:{invoice}", "pay:{invoice!r}", "{invoice:05d}", "{invoice:.5}", "{invoice:.2f}"]
)
def test_a_whole_number_makes_one_key_whatever_its_type(ws, pay, sent, template):
    assert {ws.effects.wrap(pay, key=template)(each) for each in WHOLE} == {1}


@pytest.mark.parametrize(
    ("first", "then"), [*itertools.permutations([812, 812.0, Decimal("812.00")], 2), (8.5, Decimal("8.50"))], ids=repr
)
@pytest.mark.on_each_store
def test_a_key_on_record_blocks_the_same_number_spelled_another_way(ws, pay, sent, first, then):
    ws.effects.once(f"pay:{first}/{first}", pay, (first,))
    assert ws.effects.wrap(pay, key="pay:{invoice}/{invoice}")(then) == 1
    assert ws.effects.once(f"pay:{then}/{first}", pay, (then,)) == 1
    with pytest.raises(coldboot.EffectMismatch):
        ws.effects.once(f"pay:{then}/{then}", pay, (then, 5))
    assert sent == [first]


def test_a_lookup_and_a_resend_get_the_key_as_it_was_first_sent(ws):
    for key, number in (("pay:812.0", 812.0), ("pay:813.0", 813.0), ("pay:1E+2", Decimal("1E+2"))):
        interrupt(ws, key, number)
    find = ws.effects.wrap(lambda n: pytest.fail(), key="pay:{n}", lookup=str)
    assert (find(812), find(Decimal("1E+2"))) == ("pay:812.0", "pay:1E+2")
    assert ws.effects.wrap(lambda n: ws.effects.current_key(), key="pay:{n}", dedupe_for=99)(813) == "pay:813.0"


def test_text_in_a_key_is_compared_exactly(ws, pay):
    safe = ws.effects.wrap(pay, key="release:{invoice}")
    assert [safe(each) for each in ("1", "1.0", "1.1", "1.10", 1.05, 10)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("number", [float("nan"), Decimal("NaN"), 1e17])
def test_a_number_that_names_nothing_makes_no_key(ws, pay, number):
    with pytest.raises(coldboot.BadInput, match="No key can be made"):
        ws.effects.wrap(pay, key="pay:{invoice}")(number)


USES = ["bool(r)", "r == False", "r != 'declined'", "r.ok", "getattr(r, 'ok', None)", "r['id']", "'id' in r", "[*r]"]


@pytest.mark.parametrize("use", [*USES, "len(r)", "int(r)", "r > 0", "1 + r", "f'{r}'"])
def test_a_result_that_is_not_here_cannot_pass_for_one(ws, use):
    interrupt(ws, "k")
    resolved = ws.effects.resolve("k", done=True)
    assert not resolved.has_result
    for result in (resolved.result, ws.effects.once("k", pytest.fail)):
        with pytest.raises(coldboot.NotStored, match="with no result"):
            eval(use, {"r": result})


def test_a_result_that_is_not_here_can_be_kept_and_printed_but_not_stored_as_data(either):
    interrupt(either, "k"), either.effects.resolve("k", done=True)
    assert "with no result" in either.exec("import coldboot; r = coldboot.current().effects.once('k', int); r").value
    assert either.exec("if r: pass").error.type == "NotStored"
    assert "ResultNotStored" in either.boot().text
    result = either.vars["r"]
    assert result == either.effects.once("k", int)
    with pytest.raises(TypeError):
        json.dumps(result)
    with pytest.raises(coldboot.BadInput):
        either.kv.put("receipt", result)


def test_an_effects_error_is_redacted_wherever_it_is_kept_or_repeated(ws, pay):
    token = "gh" + "p_" + "aB3dE6gH9jK2" * 3

    def raising(kind, before=""):
        def call(*args):
            raise kind(f"{before} 401 for https://example.com/?token={token}")

        return call

    said = []
    ws.effects.once("paid", pay, (token,))
    calls = [
        lambda: ws.effects.once("raised", raising(RuntimeError)),
        lambda: ws.effects.once("cut", raising(RuntimeError, "x" * 238)),
        lambda: ws.effects.once("refused", raising(coldboot.NotDone)),
    ]
    for call in calls:
        with pytest.raises(Exception, match=token):  # the caller gets its own exception as it is
            call()
    for call in (
        lambda: ws.effects.once("raised", int, lookup=raising(OSError)),
        lambda: ws.effects.once("paid", pay, ("other",)),
        lambda: ws.effects.once("odd", lambda: {token: object()}),
    ):
        with pytest.raises((coldboot.Error, coldboot.LedgerWarning)) as refusal:
            call()
        said.append(refusal.value)
    kept = [ws.journal.show(each.seq) for each in ws.journal.entries() if "paid" not in each.summary]
    assert token[:12] not in str([said, kept, [each.note for each in ws.effects.list()]])
