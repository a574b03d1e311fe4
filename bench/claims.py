"""How often a real team's agent would have been sent back for a claim. `python bench/claims.py` prints each case."""

import tempfile
from pathlib import Path

from measure import heading, row
from support import team

import coldboot
from coldboot.clients.steps import StepKind
from coldboot.project import boasts, witnessing

PROJECT = "/home/dev/project"


def stops(folder):
    """Each turn that ends in a message, with its conversation's steps until then and the place where it began."""
    team.unpack(folder / "transcripts")
    (folder / "project").mkdir()
    with coldboot.open(folder / "project") as ws:
        ws.ingest(folder / "transcripts", format="transcript")
        with ws.conversations.current() as record:
            earlier = {}
            for turn in record.turns(record.ids()):
                steps = earlier.setdefault(turn.run, [])
                steps += turn.steps
                if turn.steps[-1].kind == StepKind.REPLY:
                    yield turn, list(steps), len(steps) - len(turn.steps)


def replay():
    with tempfile.TemporaryDirectory() as folder:
        for turn, steps, began in stops(Path(folder)):
            yield turn, steps, witnessing.unwitnessed(steps, steps[-1].text, PROJECT, turn_began=began)


def without_checks(steps):
    """The same turn by an agent that ran nothing, to see how many real claims the wording would catch."""
    kept = (StepKind.EDIT, StepKind.REPLY)
    return witnessing.unwitnessed([step for step in steps if step.kind in kept], steps[-1].text, PROJECT)


def main():
    turns = list(replay())
    claiming = [steps for _, steps, _ in turns if boasts.boasts_in(steps[-1].text)]
    sent_back = sum(bool(found) for *_, found in turns)
    heading("Claims in a team's conversations", "turns", "share", "target")
    row("ended in a message", f"{len(turns):,}", "", "")
    row("said that something passed", len(claiming), f"{len(claiming) / len(turns):.1%}", "")
    row("sent back", sent_back, f"{sent_back / len(turns):.2%}", "<= 2%")
    row("sent back, had they run nothing", sum(map(bool, map(without_checks, claiming))), "", "")


if __name__ == "__main__":
    for turn, _, found in replay():
        for each in found:
            print(turn.run, turn.id, each.line)
