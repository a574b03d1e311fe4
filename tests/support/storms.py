"""SIGKILLs at random moments. The tests run these small, and bench/ runs them at full size."""

import random
import time
from dataclasses import dataclass

import coldboot
from support import processes
from support.receiver import Bank

# Each cell moves several variables to one number, so a half-applied cell would show.
FIRST_CELL = "import numpy as np; n = 0; log = []; same = {'log': log}; grid = np.zeros(300_000); noise = b''"
NEXT_CELL = """
n += 1; log.append(n); grid[n % 3 :: 3] += 1
noise = np.random.default_rng(n).bytes(100_000 * (n % 2))
__import__('coldboot').current().kv.put('n', n)
n
"""
_CELLS = """
import sys, coldboot
from support.storms import NEXT_CELL
ws = coldboot.open(runtime=sys.argv[1])
while True:
    cell = ws.exec(NEXT_CELL)
    print(cell.seq, cell.value)
"""


def cells_applied(ws):
    """How many cells the state holds, having checked that it holds each of them whole."""
    n = ws.vars["n"]
    assert ws.vars["log"] == ws.vars["same"]["log"] == list(range(1, n + 1))
    assert ws.vars["grid"].sum() == 100_000 * n
    assert len(ws.vars["noise"]) == 100_000 * (n % 2)
    assert n == 0 or ws.kv.get("n").value == n
    return n


def kill_cells(folder, kills, seed):
    """Returns the number of cells acknowledged, and of those that committed without their caller hearing of it."""
    chance, acknowledged = random.Random(seed), {}
    with coldboot.open(folder) as ws:
        assert ws.exec(FIRST_CELL).ok
    for kill in range(kills):
        process = processes.start(folder, _CELLS, ("inline", "worker")[kill % 2])
        output = "" if kill % 10 == 9 else process.stdout.readline()  # one in ten dies as it starts up
        time.sleep(chance.uniform(0, 0.06 if output else 0.5))
        process.kill()
        output += process.stdout.read()
        process.communicate()
        acknowledged |= dict(map(int, line.split()) for line in output.split("\n")[:-1])
        with coldboot.open(folder) as ws:
            cells = [entry.seq for entry in ws.journal.entries(kind="cell")]
            assert cells_applied(ws) == len(cells) - 1
            assert all(cells[n] == seq for seq, n in acknowledged.items())
            assert ws.journal.verify().problems == []
    return len(acknowledged), len(cells) - 1 - len(acknowledged)


_PAYER = """
import sys, coldboot
from support.receiver import Client
bank, total, lookup = Client(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "lookup"
ws = coldboot.open()
for number in range(total):
    key = f"pay:{number}"
    try:
        ws.effects.once(key, bank.pay, (key, number), lookup=bank.find if lookup else None)
    except coldboot.EffectUnknown:
        pass
"""
_RETRY_LOOP = """
import os, sys
from support.receiver import Client
bank, total = Client(sys.argv[1]), int(sys.argv[2])
with open("paid", "ab", buffering=0) as paid:
    for number in range(paid.tell(), total):
        bank.pay(f"pay:{number}", number)
        paid.write(b".")
        os.fsync(paid.fileno())
"""
_DBOS = """
import sys
from dbos import DBOS, SetWorkflowID
from support.receiver import Client
bank, total = Client(sys.argv[1]), int(sys.argv[2])
settings = {"system_database_url": "sqlite:///dbos.db", "application_version": "1", "log_level": "ERROR"}
DBOS(config={"name": "payer", **settings})
@DBOS.step()
def pay(number):
    return bank.pay(f"pay:{number}", number)
@DBOS.workflow(max_recovery_attempts=10_000)
def pay_all():
    for number in range(total):
        pay(number)
DBOS.launch()
with SetWorkflowID("payments"):
    pay_all()
DBOS.destroy()
"""
PAYERS = {"lookup": _PAYER, "no lookup": _PAYER, "retry loop": _RETRY_LOOP, "dbos": _DBOS}


@dataclass
class Payments:
    kills: int
    duplicates: int
    missing: set
    paid: set


def kill_payer(folder, payer, total, kills, seed):
    """Make `total` payments to a bank that does not dedupe, killing the payer at random moments of its work."""
    chance, killed = random.Random(seed), 0
    with Bank() as bank:
        bank.before_reply = lambda: time.sleep(0.002)
        while True:
            seen = len(bank.requests)
            with processes.start(folder, PAYERS[payer], bank.port, total, payer) as process:
                while killed < kills and process.poll() is None and len(bank.requests) == seen:
                    time.sleep(0.0005)
                if killed < kills:
                    time.sleep(chance.uniform(0, 0.015))
                    processes.kill(process)
            if process.returncode == 0:
                break
            assert process.returncode == processes.KILLED
            killed += 1
        paid = set(bank.keys())
        return Payments(killed, bank.duplicates(), {f"pay:{number}" for number in range(total)} - paid, paid)
