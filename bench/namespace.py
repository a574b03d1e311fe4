"""The 496 MB namespace, and the cells that are timed on it: label, code, and how much faster than cloudpickle."""

WORKLOAD = """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
def frame(rows): return pd.DataFrame({f"c{n}": rng.random(rows) for n in range(8)})
big, sales, events = frame(2_000_000), frame(1_500_000), frame(1_000_000)
flat = pd.DataFrame(rng.random((2_000_000, 8)), columns=big.columns, copy=False)
signal = rng.random(8_900_000)
index = {f"key{n}": {"id": n, "score": n / 7, "tags": [f"t{n % 50}"]} for n in range(200_000)}
small = 1
del frame, rng
"""
CELLS = [
    ("Trivial cell", "small += 1", 250),
    ("Read the 128 MB frame", "big['c0'].iloc[:1000].mean()", 40),
    ("Change one column", "big['c1'] = big['c1'] * 1.01", 20),
    ("Read a frame made from one 2-D array", "flat['c0'].iloc[:1000].mean()", 40),
    ("Change one column of that", "flat['c1'] = flat['c1'] * 1.01", 20),
    ("Change one entry of the large dict", "index['key100000']['score'] += 1", 2),
]
