"""Containers that grow: what a change stores, and that no short cut misses one."""

import random
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import coldboot
from coldboot.runtime.values import heap, streams
from coldboot.store import blob_lists, blobs

TEXT = "import random; chance = random.Random(0)\ndef text(): return chance.randbytes(500).hex()\n"
INDEX = 'index = {f"key{n}": {"id": n, "score": n / 7, "tags": [f"t{n % 50}"]} for n in range(20_000)}'


def run(ws, code):
    cell = ws.exec(code)
    assert cell.ok, cell.error.traceback
    return cell


def blob_bytes(ws):
    with ws._store._backend.reading() as reader:
        return sum(map(reader.blobs.size, list(reader.blobs.addresses())))


def added_by(ws, code):
    before = blob_bytes(ws)
    run(ws, code)
    return blob_bytes(ws) - before


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("v = [{'role': 'user', 'content': text()} for _ in range(500)]", "v.append({'role': 'user', 'content': new})"),
        ("v = {'n': 0, 'log': [text() for _ in range(500)], 'end': 0}", "v['n'] += 1; v['log'].append(new)"),
        ("class M:\n    def __init__(self, t): self.t = t\nv = [M(text()) for _ in range(500)]", "v.append(M(new))"),
        ("v = [{'content': text()} for _ in range(500)]", "last = {'content': new}; v.append(last)"),
        ("v = ''.join(text() for _ in range(500))", "v += new"),
    ],
)
def test_an_append_stores_about_what_it_added_also_in_a_new_process(folder, start, step):
    chance = random.Random(1)
    with coldboot.open(folder) as ws:
        run(ws, TEXT + start)
    sizes = []
    for _ in range(2):
        with coldboot.open(folder) as ws:
            sizes += [added_by(ws, step.replace("new", repr(chance.randbytes(500).hex()))) for _ in range(20)]
    assert sum(sizes[1:]) / len(sizes) < 4000


@pytest.mark.parametrize("edit", ["index['key9000']['score'] += 1", "del index['key70']", "index['new'] = {'id': 0}"])
def test_an_edit_of_a_long_dict_stores_little(either, edit):
    run(either, INDEX)
    assert added_by(either, edit) < 20_000
    exec(f"{INDEX}\n{edit}", expected := {})
    assert list(either.vars["index"].items()) == list(expected["index"].items())


@pytest.mark.on_each_store
def test_every_version_loads_and_survives_gc_of_the_others_and_an_export(ws, folder):
    run(ws, TEXT + "v = [text() for _ in range(200)]")
    versions = {run(ws, "v.append(text())").seq: ws.vars["v"] for _ in range(40)}
    assert all(ws.vars.as_of(seq, "v") == value for seq, value in versions.items())
    ws.fork("old", at=(old := list(versions)[20])).close()
    before, collected = blob_bytes(ws), ws.gc(keep_days=0)
    assert 0 < before - blob_bytes(ws) <= collected.bytes
    ws.export(folder / "backup")
    coldboot.import_(folder / "backup", trust=True, replace=True)
    with coldboot.open(folder) as main, coldboot.open(folder, branch="old") as branch:
        assert (main.vars["v"], branch.vars["v"]) == (versions[max(versions)], versions[old])
        assert main.journal.verify().problems == []


def test_what_was_removed_from_a_value_goes_with_its_old_versions(ws):
    run(ws, TEXT + "v = [text() for _ in range(200)]; v[100] = 'wom' + 'bat'")
    run(ws, "del v[100]")
    ws.gc(keep_days=0)
    with ws._store._backend.reading() as reader:
        stored = list(reader.blobs.addresses())
    assert stored and not any(b"wombat" in bytes(ws._store.blob(each)) for each in stored)


@pytest.mark.parametrize("is_list", [False, True])
def test_verify_names_the_value_whose_chunk_or_list_is_gone(ws, folder, is_list):
    seq = run(ws, TEXT + "v = [text() for _ in range(500)]").seq
    (root,) = (each for part in ws._store.parts(seq) for each in part.blobs if blobs.is_list(each))
    victim = min(
        each for each in blob_lists.reachable([root], ws._store.blob) - {root} if blobs.is_list(each) == is_list
    )
    with closing(sqlite3.connect(folder / ".coldboot/state/journal.db")) as database, database:
        database.execute("DELETE FROM blobs WHERE address = ?", [bytes.fromhex(victim)])
    assert any("var 'v' has 1 damaged" in each for each in ws.journal.verify().problems)


def test_gc_removes_nothing_while_a_list_cannot_be_read(ws, folder):
    run(ws, TEXT + "v = [text() for _ in range(500)]; n = 1")
    expected = ws.vars["v"]
    run(ws, "n = 2")
    (pack,) = folder.glob(".coldboot/state/packs/*.pack")
    aside = pack.rename(folder / "aside")
    with pytest.raises(coldboot.StoreError, match="nothing was removed"):
        ws.gc(keep_days=0)
    aside.rename(pack)
    assert ws.gc(keep_days=0).values and ws.vars["v"] == expected


def test_branches_that_reach_one_value_by_different_edits_do_not_conflict(ws):
    run(ws, TEXT + "v = [text() for _ in range(200)]")
    with ws.fork("side") as side:
        run(side, "v.append(1)")
        run(side, "v.append(2)")
    run(ws, "v += [1, 2]")
    assert ws.merge("side").conflicts == []


def test_what_a_long_container_shares_stays_shared(folder):
    with coldboot.open(folder) as ws:
        run(ws, f"{INDEX}\nindex['key1']['tags'] = index['key19000']['tags']; index['key2']['up'] = index['key2']")
        assert run(ws, "one = index['key7000']").changed == ["one"]
        run(ws, "same = ['x' * 1000] * 100_000; state = {'rows': [[n] for n in range(9000)]}; rows = state['rows']")
        assert ws.vars.describe("same").size < 1 << 20
    with coldboot.open(folder) as ws:
        run(ws, "assert index['key1']['tags'] is index['key19000']['tags'] and one is index['key7000']")
        run(ws, "assert index['key2']['up'] is index['key2'] and rows is state['rows'] and same[0] is same[-1]")


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_is_whole_after_any_edits(seed):
    chance, stored = random.Random(seed), {}
    data, chunks = chance.choice([chance.randbytes, bytes])(chance.randrange(20_000, 300_000)), []

    def put(piece):
        stored[address := blobs.address_of(piece)] = piece
        return address

    for _ in range(60):
        for _ in range(chance.randrange(1, 4)):
            start = chance.choice([0, len(data), chance.randrange(len(data) + 1)])
            removed, added = (chance.choice([0, 1, 50, 9000]) for _ in range(2))
            data = data[:start] + chance.randbytes(added) + data[start + removed :]
        cut = chance.randrange(len(data) + 1)
        chunks = streams.store(streams.Stream([data[:cut], data[cut:]]), chunks, put, stored.__getitem__)
        assert b"".join(stored[each.address] for each in chunks) == data
        assert all(each.length for each in chunks)


# Short cuts, against plain Python

START = """
d = {f"k{n}": {"n": n, "tags": [n % 7]} for n in range(5000)}
rows = [[n, str(n)] for n in range(5000)]
a, b = np.arange(9000.0).reshape(3, -1), np.zeros(3000)
df = pd.DataFrame(np.arange(120_000.0).reshape(-1, 3), columns=list("xyz"), copy=False)
words = pd.DataFrame({"w": pd.Series(["a", "b"] * 9000, dtype=object), "n": 1})
"""
LINES = [
    *("len(d)", "t = d['k#']['n']", "print(sum(v['n'] for v in d.values()))", "max(rows, key=len)", "a.sum(0)"),
    *("df['x'].iloc[:#].mean()", "df.describe()", "words['w'].value_counts()", "t = float(df.y.max())"),
    *("df['y'] = df['y'] * 2", "df['w'] = df['x'] + #", "df['z'] = df['x']; df['x'] = df['y'] - #", "words['n'] = #"),
    *(
        "d['k#']['n'] += 1",
        "d['k#']['n'] = True",
        "d['k#']['tags'].append(0.0)",
        "d['new'] = {'n': #}",
        "d.pop('k4#', 0)",
    ),
    *("rows[#][0] = -0.0", "rows[#] = rows[# + 1]", "rows[#].append(b'x')", "rows[#][-1] = bytearray(b'x')"),
    *("t = rows[#]", "t = rows[#]; t += [1]; t = 0", "if type(t) is list: t.append(#)", "d['k#']['tags'] = rows[#]"),
    *("for rows[#][0] in [1]: pass", "[0 for rows[#][1] in 'z']", "max([rows[#]], key=list.reverse)", "rows.reverse()"),
    *("(a + #).sum(0, None, b)", "a.max(0, out=b)", "a.mean(*(0, None, b))", "b[#] = 1", "df.iloc[#, 0] = -1"),
    *("df.sort_values('x', ascending=False, inplace=True)", "df.loc[#, 'y'] = 5", "words.iat[#, 0] = 'c'"),
    *("len = rows[#].append; len(1); del len", "list(map(list.append, [rows[#]], [2]))", "eval('rows[#].append(3)')"),
]


def frozen(value):
    if isinstance(value, pd.DataFrame):
        return list(value), pd.util.hash_pandas_object(value).to_numpy().tobytes()
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value)


@pytest.mark.parametrize("seed", range(6))
def test_the_store_has_what_plain_python_has_after_random_cells(ws, seed):
    chance, plain = random.Random(seed), {}
    start = f"import numpy as np, pandas as pd; t = 0{START}"
    exec(start, plain)
    run(ws, start)
    for line in chance.sample(LINES, 30):
        code = line.replace("#", str(chance.randrange(100, 400)))
        exec(code, plain)
        run(ws, code)
        for name in ("d", "rows", "t", "b", "df", "words"):
            assert frozen(ws.vars[name]) == frozen(plain[name]), (code, name)


def test_a_cell_that_provably_only_reads_does_not_look_at_the_value(ws, monkeypatch):
    run(ws, f"import numpy as np, pandas as pd{START}")
    looked, real = [], heap.PickledGroup
    monkeypatch.setattr(
        heap, "PickledGroup", lambda group, *a, **k: looked.extend(group.values) or real(group, *a, **k)
    )
    run(ws, "print(len(d), df['x'].mean(), words['w'].nunique(), a.shape); total = sum(row[0] for row in rows)")
    assert looked == ["total"]
    run(ws, "first = rows[0]")
    assert "rows" in looked


def test_a_change_by_an_earlier_cells_function_during_a_reading_cell_is_kept(ws):
    go, done = threading.Event(), threading.Event()
    ws.provide("go", go)
    ws.provide("done", done)
    run(ws, "rows = [[n] for n in range(9000)]")
    run(
        ws,
        "import threading\n"
        "def late(go, done):\n    go.wait(); rows.append('late'); done.set()\n"
        "threading.Thread(target=late, args=(go, done)).start()",
    )
    threading.Timer(0.1, go.set).start()
    run(ws, "for n in range(10**9):\n    if len(rows) > 9000: break")
    assert done.wait(10) and ws.vars["rows"][-1] == "late"
