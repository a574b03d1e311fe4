"""ws.vars, ws.provide and coldboot.current()."""

import dataclasses
import sqlite3
import threading
from decimal import Decimal

import pandas as pd
import pytest

import coldboot


def test_reading_gives_a_copy_and_assigning_commits(either):
    either.vars["rows"] = rows = [1]
    rows.append("not stored")
    either.vars["rows"].append("nor this")
    assert either.exec("rows.append(2); alias = rows").ok
    either.vars["alias"] = "apart"
    assert either.exec("rows, alias").value == "([1, 2], 'apart')"
    del either.vars["alias"]
    assert (dict(either.vars), "alias" in either.vars, either.vars.get("alias")) == ({"rows": [1, 2]}, False, None)
    with pytest.raises(KeyError) as missing:
        either.vars["row"]
    assert missing.value.hint == "Did you mean 'rows'?"


def test_an_instance_can_be_read_changed_and_assigned_back(either):
    either.exec(
        "import dataclasses\nrate = 2\n"
        "@dataclasses.dataclass\nclass P:\n  x: int\n  def m(self): return self.x * rate\np = P(1)"
    )
    point = either.vars["p"]
    assert point == either.vars["p"] == either.vars["P"](1)
    point.x = 5
    either.vars["p"] = point
    assert (point.m(), either.exec("isinstance(p, P), p.m()").value) == (10, "(True, 10)")
    either.vars["P"].extra = 1
    assert not hasattr(either.vars["P"], "extra")


def test_the_hosts_own_classes_and_closures_can_be_assigned(either):
    @dataclasses.dataclass
    class Local:
        amount: Decimal

    offset = 3
    either.vars.update(local=Local(Decimal("1.5")), shift=lambda n: Decimal(n) + offset)
    assert either.vars["local"] == Local(Decimal("1.5"))
    assert either.exec("shift(local.amount)").value == "Decimal('4.5')"


def test_what_cannot_be_stored_is_refused_or_named(either):
    with pytest.raises(coldboot.Error, match="not assigned"):
        either.vars["bad"] = {"lock": threading.Lock()}
    cell = either.exec("stream = (n for n in range(3)); box = {'s': stream, 'n': 1}; n = 1")
    assert cell.lost.keys() == {"stream", "box"}
    assert "generator cannot be stored" in cell.lost["stream"] == either.vars.describe("stream").lost
    assert "without the generator inside" in cell.lost["box"]
    assert (either.vars["box"]["n"], "bad" in either.vars) == (1, False)
    with pytest.raises(coldboot.NotStored):
        either.vars["stream"]


def test_an_undone_cell_does_not_leave_a_generator_further_on(either):
    either.exec("stream = (n for n in range(9))")
    either.exec("first = next(stream)")
    either.undo()
    assert either.exec("next(stream)").error.type == "NotStored"


@pytest.mark.parametrize(
    ("code", "summary"),
    [
        ("v = 42", "int 42"),
        ("v = 1 << 99_999", "int <100000 bits>"),
        ("v = list(range(99))", "list of 99: [0, 1, 2, 3, 4, ...]"),
        ("v = {'b': 1, 'a': object()}", "dict of 2: {'b': 1, 'a': <object>}"),
        ("def v(a, b=2):\n  'Adds.'", "function v(a, b=2) - Adds."),
        ("class K:\n  def __repr__(self): raise SystemExit\nv = K(); v.n = 1", "K n=1"),
        ("import json as v", "module json"),
        ("import numpy; v = numpy.zeros((2, 3), 'i4')", "numpy.ndarray 2 x 3 of int32"),
        ("import polars; v = polars.DataFrame({'a': [1.0]})", "polars.DataFrame 1 x 1: a Float64"),
        ("import pyarrow; v = pyarrow.table({'a': [1]})", "pyarrow.Table 1 x 1: a int64"),
    ],
)
def test_descriptions(ws, code, summary):
    ws.exec(code)
    assert ws.vars.describe("v").summary == summary


def test_a_table_is_described_by_shape_columns_dtypes_and_size(ws):
    ws.vars["v"] = pd.DataFrame({"n": range(10_000), "x": 0.5})
    found = ws.vars.describe("v")
    assert (found.type, found.shape, found.columns, found.dtypes) == (
        "pandas.DataFrame",
        [10_000, 2],
        ["n", "x"],
        ["int64", "float64"],
    )
    assert 160_000 < found.size < 165_000


def test_why_names_the_cell_its_author_and_its_inputs(folder, either):
    either.exec("a = 1; unused = 0\ndef f(): return a")
    with coldboot.open(folder, actor="bob", run="r1") as other:
        other.vars["b"] = 2
        other.exec("c = f() + b")
    either.exec("d = c * 2; print(len('a'))")
    either.exec("d = 0"), either.undo()
    found, source = either.vars.why("d"), either.vars.why("c")
    assert (found.seq, found.actor, found.inputs, found.put_back_by) == (5, "ada", {"c": 4}, 7)
    assert (source.actor, source.run, source.code, source.inputs) == (
        "bob",
        "r1",
        "c = f() + b",
        {"a": 1, "b": 3, "f": 1},
    )
    assert [(each.name, each.depth) for each in found.lineage] == [("c", 1), ("a", 2), ("b", 2), ("f", 2)]
    assert found.at == either.journal.entries(since=4)[0].at


class Shop:
    def __init__(self):
        self.orders, self.name = [], "shop"

    def order(self, item, *, count=1):
        self.orders.append((item, count))
        return {"total": Decimal(count), "frame": pd.DataFrame({"n": [count]})}

    def fail(self):
        raise LookupError("sold out")


def test_a_provided_object_is_live_and_is_never_stored_or_rolled_back(either, folder, runtime):
    shop = Shop()
    either.provide("shop", shop, doc="Takes orders.")
    cell = either.exec(
        "tools = {'order': shop.order}; shop.name = 'new'; shop.orders.append('direct')\n"
        "tools['order']('a', count=2)['total']"
    )
    assert (cell.value, cell.changed, cell.lost) == ("Decimal('2')", ["tools"], {})
    error = either.exec("shop.order({'b': (1,)}); shop.fail()").error
    assert (error.type, error.message) == ("LookupError", "sold out")
    assert (shop.name, shop.orders) == ("new", ["direct", ("a", 2), ({"b": (1,)}, 1)])
    assert "shop" in either.exec("shop = 1").lost
    assert "shop" not in either.vars
    assert "Takes orders." in either.boot().text
    with coldboot.open(folder, runtime=runtime) as later:
        assert "ws.provide('shop'" in later.exec("tools['order']('c')").error.hint
        later.provide("shop", other := Shop())
        assert later.exec("tools['order']('c')").ok
        assert other.orders == [("c", 1)]


def test_provided_containers_connections_and_tables(either):
    seen, database = [], sqlite3.connect(":memory:")
    either.provide("seen", seen), either.provide("db", database), either.provide("limit", 3)
    code = """
import pandas as pd
box = [seen]
with db: db.execute("create table t(v)"); db.executemany("insert into t values (?)", [(1,), (2,)])
seen.append(pd.DataFrame({"a": [1.5, None], "s": ["x", None]}, index=["p", "q"]))
len(seen), list(db.execute("select v from t")), limit + 1"""
    assert either.exec(code).value == "(1, [(1,), (2,)], 4)"
    pd.testing.assert_frame_equal(seen[0], pd.DataFrame({"a": [1.5, None], "s": ["x", None]}, index=["p", "q"]))
    either.exec("box[0].append(1); 1 / 0")
    assert either.exec("box[0].append(2)").changed == []
    assert seen[1:] == [1, 2]


def test_a_worker_sends_its_host_data_and_never_a_pickle(folder):
    with coldboot.open(folder, runtime="worker") as ws:
        ws.provide("take", pytest.fail)
        assert "plain data" in ws.exec("class Own: pass\ntake(Own())").error.hint


def test_providing_over_a_variable_is_refused(ws):
    ws.vars["db"] = 1
    with pytest.raises(coldboot.Error, match="would hide"):
        ws.provide("db", object())


def test_state_written_through_current_joins_the_cell(either):
    either.provide("host_writes", lambda: either.kv.put("host", 1))
    code = "import coldboot; ws = coldboot.current(); ws.vars['v'] = [1]; ws.vars['v'].append(2)"
    code += "; ws.kv.put('k', v); host_writes()"
    either.exec(f"{code}; 1 / 0")
    assert (list(either.vars), either.kv.list()) == ([], [])
    cell = either.exec(code)
    assert (cell.lost, either.vars["v"], [(i.key, i.version) for i in either.kv.list()]) == (
        {},
        [1],
        [("host", 2), ("k", 2)],
    )
    assert (
        either.exec("ws.branch, ws.kv.get('k').value, ws.vars.why('v').seq, len(ws.journal.entries())").value
        == "('main', [1], 2, 2)"
    )


@pytest.mark.parametrize("through", ["coldboot.current()", "host"])
@pytest.mark.parametrize(
    "call",
    [
        "exec('1')",
        "undo()",
        "restore(0)",
        "merge('b')",
        "drop('b')",
        "destroy()",
        "gc()",
        "journal.erase(1)",
        "effects.approve('k')",
        "effects.deny('k')",
        "effects.resolve('k', done=True)",
    ],
)
def test_a_cell_cannot_do_what_is_for_the_host(either, through, call):
    either.provide("host", either)
    either.exec("import coldboot; x = 1")
    assert "A cell cannot" in either.exec(f"{through}.{call}", timeout=20).error.message
    assert [entry.kind for entry in either.journal.entries()] == ["cell", "cell"]


def test_nor_can_a_thread_that_it_starts(either):
    code = "import coldboot, concurrent.futures as f\n"
    code += "f.ThreadPoolExecutor().submit(lambda: coldboot.open().effects.approve('k')).result()"
    assert "A cell cannot" in either.exec(code).error.message
