"""SIGKILLs at random moments, at full size. The harness raises if a promise about cells is broken."""

import tempfile
from pathlib import Path

from measure import heading, misses, row
from support import storms

import coldboot

KILLS, PAYMENTS = 200, 1000
LABELS = {
    "lookup": "coldboot, with `lookup`",
    "no lookup": "coldboot, without",
    "retry loop": "A retry loop with a progress file",
    "dbos": "A DBOS workflow, a step each",
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        acknowledged, unheard = storms.kill_cells(Path(folder), KILLS, seed=0)
    heading("Cells under SIGKILL", "Kills", "Acknowledged cells, all present and whole", "Committed but unacknowledged")
    row(KILLS, acknowledged, unheard)
    heading(
        f"{PAYMENTS:,} payments under SIGKILL, to a receiver that does not dedupe",
        *("", "Kills", "Duplicates", "Missing", "Listed as in doubt", "Missing and not listed"),
    )
    for payer, label in LABELS.items():
        with tempfile.TemporaryDirectory() as folder:
            result = storms.kill_payer(Path(folder), payer, PAYMENTS, KILLS, seed=0)
            with coldboot.open(folder) as ws:
                doubts = {effect.key for effect in ws.effects.list(status="unknown")}
        row(label, result.kills, result.duplicates, len(result.missing), len(doubts), len(result.missing - doubts))
        if "coldboot" in label and (result.duplicates or result.missing - doubts or result.kills < KILLS):
            misses.append(label)
