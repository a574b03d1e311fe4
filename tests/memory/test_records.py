"""Rows as state: what is stored, and how it behaves under versions, cells and other writers."""

import dataclasses
import datetime
import enum
import math
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import processes, properties

import coldboot


def numbers(ws, table="t"):
    return [row["n"] for row in ws.records.query(f"SELECT n FROM {table}")]


def rows(*values):
    return [{"n": n} for n in values]


class Colour(enum.Enum):
    RED = "red"


def test_each_value_comes_back_in_a_form_that_sql_can_use_and_a_parameter_finds_it(ws):
    forms = [
        (True, 1),
        (2**63 - 1, 2**63 - 1),
        (2**63, "9223372036854775808"),
        (0.1, 0.1),
        (-math.inf, -math.inf),
        (math.nan, None),
        ("007", "007"),
        ("a\0b", "a\0b"),
        (b"\0\xff", b"\0\xff"),
        (Decimal("19.90"), 19.9),
        (Decimal("12"), 12),
        (Decimal("0.1234567890123456789012"), "0.1234567890123456789012"),
        (datetime.date(2024, 1, 31), "2024-01-31"),
        (datetime.datetime(2024, 1, 31, 9, tzinfo=datetime.UTC), "2024-01-31T09:00:00+00:00"),
        (datetime.timedelta(minutes=1), 60.0),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Colour.RED, "red"),
        ({"$": ["é", math.nan, datetime.date(2024, 1, 1), True]}, '{"$":["é",null,"2024-01-01",true]}'),
    ]
    for padding in ("", "x" * 5000):  # within the entry, then in a blob
        ws.records.add("t", [{"n": given, "padding": padding} for given, _ in forms])
        assert list(map(repr, numbers(ws))) == [repr(stored) for _, stored in forms]
        for each, stored in forms:
            assert ws.records.query("SELECT n FROM t WHERE n IS ?", [each]) == [{"n": stored}]
        ws.records.drop("t")


def test_rows_with_differing_keys_share_one_table_whatever_the_case_of_its_names(ws):
    ws.records.add("People", [{"name": "Ada"}, {"age": 36, "NAME": "Bo"}])
    ws.records.add("people", {"Age": 7.5, 'say "hi"; --': "x", "select": None})
    assert [list(row.values()) for row in ws.records.query("SELECT * FROM PEOPLE")] == [
        ["Ada", None, None, None],
        ["Bo", 36, None, None],
        [None, 7.5, "x", None],
    ]
    [table] = ws.records.tables()
    assert (table.name, table.rows, table.seq) == ("People", 3, 2)
    assert table.columns == {"name": "text", "age": "mixed", 'say "hi"; --': "text", "select": "null"}


@pytest.mark.parametrize("name", ['a "b"; DROP', "main.x", "order", "größe 1", "entries", "%"])
def test_any_printable_name_can_be_a_table(ws, name):
    ws.records.add(name, rows(1, 2))
    assert ws.records.delete(name, "n = 1") == 1
    assert numbers(ws, '"' + name.replace('"', '""') + '"') == [2]


def test_frames_and_dataclasses_give_the_same_rows_as_dicts(ws):
    import pandas
    import polars
    import pyarrow

    plain = [{"id": "a", "n": 1, "at": datetime.datetime(2024, 1, 2)}, {"id": "b", "n": None, "at": None}]
    item = dataclasses.make_dataclass("Item", ["id", "n", "at"])
    frame = pandas.DataFrame(plain).astype({"n": "Int64"}).set_index("id")
    for each in (frame, polars.DataFrame(plain), pyarrow.Table.from_pylist(plain), (item(**row) for row in plain)):
        assert ws.records.add("t", each) == 2
    expected = [{"id": "a", "n": 1, "at": "2024-01-02T00:00:00"}, {"id": "b", "n": None, "at": None}]
    assert ws.records.query("SELECT * FROM t") == expected * 4


def loop():
    nested = []
    nested.append(nested)
    return nested


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (5, "not a dict"),
        ({}, "no columns"),
        ({"n": object()}, "column 'n' cannot be stored"),
        ({"n": loop()}, "nested too deeply"),
        ({"n": "\ud800"}, "surrogate"),
        ({"n": 1, "N": 2}, "twice"),
        ({"": 1}, "cannot name a column"),
        (dict.fromkeys(range(2001)), "over 2,000 columns"),
        ({"n": "x" * (17 << 20)}, "over 16 MiB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_row_is_named_and_no_row_is_added(ws, bad, said):
    with pytest.raises(coldboot.Error, match=f"Row 3: .*{said}"):
        ws.records.add("t", [*rows(1, 2), bad])
    assert ws.records.tables() == ws.journal.entries() == []


@pytest.mark.parametrize("name", ["", "a/b", "sqlite_master", "json_each", " t", "a\nb", 5])
def test_a_name_that_sql_could_not_reach_is_refused(ws, name):
    with pytest.raises(coldboot.Error, match="name"):
        ws.records.add(name, rows(1))


def test_a_table_can_be_as_wide_as_the_limit(ws):
    ws.records.add("t", {f"c{n}": n for n in range(2000)})
    assert len(ws.records.query("SELECT * FROM t")[0]) == 2000
    ws.records.add("t", rows(1))
    with pytest.raises(coldboot.Error, match="2,001 columns"):
        numbers(ws)


def test_an_addition_writes_only_its_own_rows(ws):
    ws.records.add("t", rows(*range(25_000)))
    ws.records.add("t", rows(-1))
    [write] = ws.journal.show(2).writes
    assert write.value["rows"] == [[-1]]
    assert numbers(ws) == [*range(25_000), -1]
    assert ws.records.delete("t", "n % 10000 != 3") == 24_998
    assert numbers(ws) == [3, 10_003, 20_003]


def test_a_table_keeps_its_columns_when_its_rows_are_deleted(ws):
    ws.records.add("t", [{"n": 1, "rowid": 7}])
    assert ws.records.delete("t", "rowid = :id -- a comment", {"id": 7}) == 1
    assert ws.records.query("SELECT n, rowid FROM t") == []
    assert ws.records.delete("t", "true") == 0
    assert len(ws.journal.entries()) == 2


def test_undo_restore_and_diff_speak_of_tables(ws):
    ws.records.add("t", rows(1, 2, 3))
    ws.records.add("t", [{"n": 4, "extra": "x"}])
    ws.records.delete("t", "n < 3")
    assert ws.diff(1, 3).text.splitlines() == [
        "~ table t: 2 rows",
        "    1 row added",
        "    2 rows removed",
        "    column 'extra' added",
    ]
    assert ws.records.drop("t") == 2
    assert (ws.diff(0, 1).text, ws.diff(3, 4).text, ws.diff(0, 4).changes) == (
        "+ table t: 3 rows",
        "- table t: 2 rows",
        [],
    )
    assert ws.undo().names == ["t"]
    assert numbers(ws) == [3, 4]
    ws.restore(1)
    assert numbers(ws) == [1, 2, 3]
    assert ws.journal.verify().ok


def test_branches_that_add_and_delete_in_one_table_merge_by_union(ws):
    ws.records.add("t", rows(1, 2, 3, 4))
    with ws.fork("side") as side:
        side.records.add("t", rows(5))
        side.records.delete("t", "n IN (1, 2)")
    ws.records.add("t", rows(5))
    ws.records.delete("t", "n IN (2, 3)")
    assert numbers(ws) == [1, 4, 5]
    assert ws.merge("side").names == ["t"]
    assert (numbers(ws), ws.records.tables()[0].rows) == ([4, 5, 5], 3)


def test_writers_at_the_same_time_lose_no_row_and_can_each_undo_their_own(ws, folder):
    def add(actor):
        with coldboot.open(folder, actor=f"writer{actor}") as own:
            for n in range(10):
                own.records.add("t", rows(actor * 10 + n))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(4)))
    with coldboot.open(folder, actor="writer0") as first:
        first.undo()
    assert sorted(numbers(ws)) == [n for n in range(40) if n != 9]


def test_rows_commit_and_roll_back_with_their_cell(either):
    start = "import coldboot, datetime, decimal; records = coldboot.current().records\n"
    add = "records.add('t', [{'n': decimal.Decimal('1.5'), 'on': datetime.date(2024, 1, 2)}, {'n': 2}])\n"
    assert not either.exec(start + add + "1 / 0").ok
    assert either.records.tables() == []
    cell = either.exec(start + add + "records.delete('t', 'n = ?', [2]); records.query('SELECT * FROM t')")
    assert cell.value == "[{'n': 1.5, 'on': '2024-01-02'}]"
    assert either.exec("records.tables()[0].rows").value == "1"
    assert either.exec("records.query('DELETE FROM t')").error.type == "Refused"
    either.undo()
    assert either.records.tables() == []


def test_a_refused_addition_leaves_nothing_in_a_cell_that_goes_on(ws):
    cell = ws.exec(
        "import coldboot, contextlib\n"
        "with contextlib.suppress(coldboot.Error):\n"
        "    coldboot.current().records.add('t', [{'n': n} for n in range(11_000)] + [5])"
    )
    assert cell.ok
    assert ws.records.tables() == []
    assert ws.journal.verify().ok


def test_a_cell_loses_to_a_writer_only_if_it_read_that_table(ws, folder):
    ws.records.add("t", rows(1))
    with coldboot.open(folder, actor="bo") as other:
        ws.provide("interfere", lambda table: other.records.add(table, rows(2)))
        ws.exec("import coldboot; records = coldboot.current().records")
        assert ws.exec("records.add('t', [{'n': 3}]); interfere('t')").ok
        assert ws.exec("seen = records.query('SELECT count(*) FROM t'); interfere('t2')").ok
        with pytest.raises(coldboot.Conflict, match="bo"):
            ws.exec("seen = records.query('SELECT max(n) FROM t'); interfere('t')")


def test_erasing_an_addition_takes_its_rows_out_of_every_file(ws, folder):
    ws.records.add("t", rows("kept"))
    ws.records.add("t", rows("zq-private-zq", "other"))
    ws.records.delete("t", "n = 'other'")
    ws.journal.erase(2)
    assert numbers(ws) == ["kept"]
    assert not any(b"zq-private-zq" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("point", "count"), [("blobs_durable", 0), ("rows_written", 0), ("committed", 30_000)])
def test_a_killed_addition_is_whole_or_absent(ws, folder, point, count):
    code = f"""
        import coldboot
        from support.processes import at_point
        ws = coldboot.open()
        at_point(ws, {point!r})
        ws.records.add("t", ({{"n": n}} for n in range(30_000)))
    """
    processes.run(folder, code, status=processes.KILLED)
    assert sum(table.rows for table in ws.records.tables()) == count
    assert ws.journal.verify().ok


STEPS = st.one_of(
    st.tuples(st.just("add"), st.lists(st.integers(0, 5), min_size=1, max_size=4)),
    st.tuples(st.just("delete"), st.integers(0, 5)),
    st.tuples(st.just("undo"), st.none()),
)


@properties.examples(10, 25)
def test_a_table_behaves_as_a_list_with_a_history(tmp_path_factory, examples):
    @settings(max_examples=examples)
    @given(st.lists(STEPS, max_size=10))
    def check(steps):
        with coldboot.open(tmp_path_factory.mktemp("model")) as ws:
            ws.records.add("t", rows(0))
            past = [[0]]
            for step, argument in steps:
                if step == "add":
                    ws.records.add("t", rows(*argument))
                    past.append(past[-1] + argument)
                elif step == "delete" and ws.records.delete("t", "n = ?", [argument]):
                    past.append([n for n in past[-1] if n != argument])
                elif step == "undo" and len(past) > 1:
                    ws.undo()
                    past.pop()
                assert (numbers(ws), ws.records.tables()[0].rows) == (past[-1], len(past[-1]))

    check()
