"""Random cells, failures, undos and restarts give the same values as plain Python."""

import io
import pickle
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import thorough

import coldboot
from coldboot.runtime.values import streams
from coldboot.runtime.values.pickler import Unframed

STATEMENTS = [
    "{a} = [{n}]",
    "{a} = {b}",
    "{a} = [{b}, {c}]",
    "{a} = list({b})",
    "{a} = {b}[-1]",
    "{a}.append({n})",
    "{a}.append({b})",
    "{a}.pop()",
    "{a}[0] = {b}",
    "{a}[-1].append({n})",
    "del {a}",
    "{a} = [Box({b})]",
    "{a}[0].item = {b}",
    "Box.shared = {a}",
    "{a} = Box.shared",
    "{a} = [np.arange({n} + 3)]",
    "{a} = [{b}[0][1:]]",
    "{a}[0][-1] = {n}",
    "{a} = [closure({b})]",
    "{a}[0]({n})",
    "bump()",
    "globals()['{a}'] = [count]",
    "raise ValueError",
]
PRELUDE = """
import numpy as np
a, b, c, d, count = [0], [1], [2], [3], 0
class Box:
    shared = []
    def __init__(self, item): self.item = item
def closure(held): return lambda n: held.append(n)
def bump():
    global count
    count += 1
def picture(*names):
    '''The values with their sharing, as text.'''
    seen = {}
    def draw(thing):
        if isinstance(thing, int | np.integer): return int(thing)
        if id(thing) in seen: return f"#{seen[id(thing)][0]}"
        seen[id(thing)] = len(seen), thing
        if isinstance(thing, np.ndarray): return "array", thing.tolist()
        if isinstance(thing, Box): return "box", draw(thing.item)
        if callable(thing): return "closure", draw(thing.__closure__[0].cell_contents)
        return [draw(item) for item in thing]
    def find(name):
        try: return draw(eval(name))
        except NameError: return None
    return [find(name) for name in names]
"""
LOOK = "picture('a', 'b', 'c', 'd', 'count', 'Box.shared')"


def plain_python(cells):
    namespace = {}
    for code in [PRELUDE, *cells]:
        exec(code, namespace)
    return namespace


@pytest.mark.parametrize("seed", [*thorough.beyond(1, range(4), "system"), *thorough.beyond(0, range(4, 12))])
def test_a_random_history_matches_plain_python(folder, seed):
    chance, kept = random.Random(seed), []  # each good cell, with whether it is one that undo reverts
    reopen = lambda: coldboot.open(folder, runtime="worker" if seed % 6 == 5 else "inline")  # noqa: E731
    ws = reopen()
    ws.exec(PRELUDE)
    for _ in range(80):
        roll = chance.random()
        if roll < 0.12:
            ws.close()
            ws = reopen()
        elif roll < 0.24 and any(wrote for _, wrote in kept):
            ws.undo()
            while not kept.pop()[1]:
                pass
        else:
            names = dict(zip("abc", chance.choices("abcd", k=3), strict=True), n=chance.randrange(9))
            code = "\n".join(each.format(**names) for each in chance.choices(STATEMENTS, k=chance.randint(1, 2)))
            try:
                plain_python([*(code for code, _ in kept), code])
                expected = None
            except Exception as error:
                expected = type(error).__name__
            cell = ws.exec(code)
            assert (cell.error and cell.error.type) == expected, code
            if cell.ok:
                kept.append((code, bool(ws.journal.show(cell.seq).writes)))
        if chance.random() < 0.5:  # not every time, since looking loads everything
            look = ws.exec(LOOK)
            assert look.value == repr(eval(LOOK, plain_python(code for code, _ in kept))), kept
            assert not ws.journal.show(look.seq).writes
    assert ws.journal.verify().problems == []
    ws.close()


FRAME_LIKE = st.builds(
    lambda size: pickle.FRAME + (size - 9).to_bytes(8, "little") + bytes(size - 9), st.integers(9, 80_000)
)


@given(st.lists(st.one_of(FRAME_LIKE, st.integers(0, 140_000).map(lambda n: "é" * n), st.none()), max_size=6))
def test_a_pickle_loads_the_same_without_its_frames_and_in_chunks(values):
    file = Unframed()
    pickler = pickle.Pickler(file, 5)
    for value in (values, None, values[:1]):
        file.begin_pickle()
        pickler.dump(value)
    stream = streams.Stream(file.pieces)
    cuts = [0, *streams.cuts_by_content(stream, 0, stream.size)]
    unpickler = pickle.Unpickler(io.BytesIO(b"".join(map(stream.read, cuts, cuts[1:]))))
    assert [unpickler.load() for _ in range(3)] == [values, None, values[:1]]


@pytest.mark.parametrize("seed", range(4))
def test_arrays_of_any_layout_come_back_equal(ws, seed):
    chance = random.Random(seed)
    for _ in range(30):
        shape = [chance.choice([0, 1, 3, 7, 60, 5000][: 6 - axis * 2]) for axis in range(chance.randint(0, 3))]
        chance.shuffle(shape)
        array = (
            np.arange(int(np.prod(shape)))
            .astype(chance.choice(["u1", ">i8", "c16", "M8[s]", "U5", "O"]))
            .reshape(shape)
        )
        view = array.transpose(chance.sample(range(array.ndim), array.ndim))
        view = view[(*(slice(None, None, chance.choice([1, 1, 2, -1])) for _ in shape), ...)]
        ws.vars["alone"], ws.vars["both"] = view, [array, view]
        for loaded in (ws.vars["alone"], ws.vars["both"][1]):
            np.testing.assert_array_equal(loaded, view, strict=True)
        assert np.shares_memory(*ws.vars["both"]) == np.shares_memory(array, view)
