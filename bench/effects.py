"""What an effect costs beside two bare durable commits, and beside a DBOS step."""

import sqlite3
import tempfile
from contextlib import closing
from itertools import count

from dbos import DBOS
from measure import Cost, heading, median, ratio, row, side_by_side
from release import the_release

import coldboot

BATCH = 50


def pay(invoice, cents):
    return {"invoice": invoice}


def main():
    numbers = count()
    with tempfile.TemporaryDirectory() as folder, coldboot.open(folder) as ws, closing(bare_ledger(folder)) as ledger:
        DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{folder}/dbos.db", "log_level": "ERROR"})
        step = DBOS.step()(pay)

        @DBOS.workflow()
        def steps():
            for _ in range(BATCH):
                step(next(numbers), 100)

        def bare():
            for _ in range(BATCH):
                key = f"pay:{next(numbers)}"
                ledger.execute("INSERT INTO effects VALUES (?, 'pending')", (key,))
                ledger.execute("UPDATE effects SET status = 'done' WHERE key = ?", (key,))

        def ours():
            for _ in range(BATCH):
                ws.effects.once(f"pay:{(number := next(numbers))}", pay, (number, 100))

        DBOS.launch()
        floor, effect, dbos = (Cost(cpu / BATCH, wall / BATCH) for cpu, wall in side_by_side([bare, ours, steps], 21))
        DBOS.destroy()
    with the_release() as release:
        release.run("ws = coldboot.open('plain')")
        before = median([release.run("effect(ws)", BATCH) for _ in range(21)])
    heading("One effect: CPU ms (wall ms)", "Against", "That", "coldboot", "Ratio of CPU time", "Target", "The release")
    row("Two bare commits", floor, effect, *ratio(effect.cpu / floor.cpu, at_most=3), f"{before.cpu / floor.cpu:.2f}x")
    row("A DBOS step", dbos, effect, *ratio(effect.cpu / dbos.cpu, at_most=0.5), f"{before.cpu / dbos.cpu:.2f}x")


def bare_ledger(folder):
    ledger = sqlite3.connect(f"{folder}/bare.db", isolation_level=None)
    ledger.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE effects (key TEXT PRIMARY KEY, status TEXT)"
    )
    return ledger
