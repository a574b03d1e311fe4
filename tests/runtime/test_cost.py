"""Cost follows the change. These count loads and bytes; bench/ has the times."""

import pytest

import coldboot
from coldboot.runtime.values import heap

VALUES = {
    "containers": "v = {'a': [1, {2, 'x', 'y'}], 'b': (1, [2]), 'c': 'text' * 99}",
    "function": "def v(a, b=[], *, c: list[int] = None): return lambda: a",
    "cached": "import functools\n@functools.lru_cache\ndef v(n): return n",
    "instance": "class K:\n    tags = []\n    def m(self): return super().__repr__()\nv = K(); v.x = [1]",
    "dataclass": "import dataclasses as d\n@d.dataclass\nclass K: t: list = d.field(default_factory=list)\nv = K()",
    "enum": "import enum\nclass K(enum.Enum):\n    A = 1\nv = [K.A]",
    "namedtuple": "import collections\nK = collections.namedtuple('K', 'a')\nv = K([1])",
    "pydantic": "import pydantic\nclass K(pydantic.BaseModel):\n    n: list[int] = []\nv = K()",
    "stdlib": "import datetime as t, decimal, pathlib, re\n"
    "v = [t.datetime.now(t.UTC), decimal.Decimal(1), pathlib.Path('a'), re.compile('a'), object()]",
    "array": "import numpy as np\nv = np.arange(100_000).reshape(100, -1); w = v[1:]",
    "generator": "import numpy as np\nv = np.random.default_rng(0)",
    "pandas": "import pandas as pd\n"
    "v = pd.DataFrame({'a': range(9), 's': list('abcdefghi'), 'c': pd.Categorical(range(9)), 'o': [[]] * 9})",
    "polars": "import polars as pl\nv = pl.DataFrame({'a': [1, 2]})",
    "arrow": "import pyarrow as pa\nv = pa.table({'a': range(9999)})",
    "sklearn": "from sklearn.ensemble import RandomForestRegressor as R\nv = R(2).fit([[1], [2]], [1, 2])",
    "connection": "import sqlite3\nv = {'db': sqlite3.connect(':memory:')}",
}


def writes(ws, cell):
    assert cell.ok, cell.error.traceback
    return [write.key for write in ws.journal.show(cell.seq).writes if write.space != "ambient"]


def noting(names, real):
    return lambda group, *rest, **options: names.extend(group.values) or real(group, *rest, **options)


def stored_bytes(folder):
    return sum(pack.stat().st_size for pack in folder.glob(".coldboot/state/packs/*"))


@pytest.mark.parametrize("code", VALUES.values(), ids=VALUES)
def test_reading_writes_nothing_and_other_cells_do_not_pickle_it(folder, code, monkeypatch):
    for first in (code, "pass"):  # as it was made, and as a new process loads it
        with coldboot.open(folder) as ws, monkeypatch.context() as patch:
            assert ws.exec(first).ok
            assert writes(ws, ws.exec("repr(v)")) == writes(ws, ws.exec("v")) == []
            pickled, real = [], vars(heap)["PickledGroup"]
            patch.setattr(heap, "PickledGroup", noting(pickled, real))
            ws.exec("other = 1")
            assert pickled == ["other"]


def test_an_open_figure_is_not_written_again_by_every_cell(ws):
    ws.exec("import matplotlib; matplotlib.use('Agg'); import matplotlib.pyplot as plt; fig, ax = plt.subplots()")
    try:
        assert writes(ws, ws.exec("other = 1")) == ["other"]
    finally:
        ws.exec("plt.close('all')")


def test_values_load_on_first_use_and_only_once(folder, runtime):
    with coldboot.open(folder) as ws:
        ws.exec(
            "class Noisy:\n"
            "    def __getstate__(self): return 1\n"
            "    def __setstate__(self, state): open('noisy.log', 'a').write('load ')\n"
            "noisy, small = Noisy(), 1"
        )
    with coldboot.open(folder, runtime=runtime) as ws:
        ws.boot(), ws.vars.descriptions(), ws.vars.why("noisy"), ws.journal.verify(), ws.diff(0, "main")
        for code in ("small + 1", "Noisy", "if False: noisy", "print('noisy')", "dir()", "'small' in globals()"):
            assert ws.exec(code).ok
        assert not (folder / "noisy.log").exists()
        ws.exec("noisy"), ws.exec("1 / 0"), ws.exec("noisy")
    assert (folder / "noisy.log").read_text() == "load "


@pytest.mark.parametrize(
    ("make", "change", "share"),
    [
        ("v = rng.random(4_000_000)", "v[2_000_000] = 1", 0.02),
        ("v = rng.random(8_000_000)[::2]", "v[2_000_000] = 1", 0.02),
        ("v = np.datetime64(0, 'ns') + rng.integers(1 << 60, size=4_000_000)", "v[5] += 1", 0.02),
        ("v = pd.DataFrame(rng.random((400_001, 10)))", "v[3] = v[3] * 2", 0.11),
        ("v = pd.DataFrame(rng.random((400_001, 10)))", "v = v.drop(columns=0)", 0.01),
        ("v = {n: rng.bytes(40) for n in range(200_000)}", "v[1000] = 'longer' * 50", 0.1),
        ("v = rng.bytes(16_000_000)", "v = b'new' + v", 0.05),
    ],
)
def test_a_commit_writes_only_the_chunks_that_changed(folder, make, change, share):
    with coldboot.open(folder) as ws:
        ws.exec(f"import numpy as np, pandas as pd; rng = np.random.default_rng(0); {make}")
    whole = stored_bytes(folder)
    with coldboot.open(folder) as ws:
        assert ws.exec(change).changed == ["v"]
    assert whole > 5e6
    assert stored_bytes(folder) - whole < share * whole


def test_instances_of_one_class_are_stored_apart(ws):
    ws.exec("class Box: pass\na, b = Box(), Box()")
    assert writes(ws, ws.exec("a.n = 1")) == ["a"]
