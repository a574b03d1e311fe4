"""Every page of the viewer at 10,000 and 100,000 entries, over HTTP. STORE=postgres measures it there."""

import os
import random
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from unittest.mock import patch

from measure import heading, ratio, row, scratch, side_by_side, succeed
from support import postgres
from support.scripted import Scripted
from support.transcripts import Transcript
from support.viewer import serving

import coldboot
from coldboot.web.app import PAGES

SMALL = int(os.environ.get("ENTRIES", 10_000))
WORDS = [f"word{number}" for number in range(5000)]
DRAW = "from matplotlib.figure import Figure\nFigure(figsize=(2, 1)).subplots().set_title('Sales').figure"


def pay(cents):
    return cents


def work(ws, chance):
    """About 70 entries."""
    head = ws._store.head()
    for _ in range(50):
        ws.kv.put(f"k{chance.randrange(1000)}", chance.random())
    for _ in range(5):
        ws.notes.add(" ".join(chance.choices(WORDS, k=12)))
    succeed(ws, f"total = globals().get('total', 0) + 1; v{head % 100} = [total]")
    ws.records.add("sales", [{"n": head}])
    ws.effects.once(f"pay:{head}", pay, (head,))
    ws.tasks.drop(ws.tasks.add(f"Task {head}").id)
    window = ws.context(budget=500)
    window.add(" ".join(chance.choices(WORDS, k=20)), kind="assistant")
    for _ in range(2):
        window.render()
    lines = [f"line_{number} = {head // (70 * (number % 10 + 1))}\n" for number in range(100)]
    (ws.path / "app.py").write_text("".join(lines))
    ws.files.save(f"Work up to {head}")


def talk(ws, turns, *, each):
    """Bring in conversations of `each` turns."""
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(turns // each):
            said = Transcript(f"{folder}/{number}.jsonl", ws.path, at=None)
            for _ in range(each):
                said.prompt(" ".join(chance.choices(WORDS, k=20))).run("make test", "1 failed", 1)
                said.reply(" ".join(chance.choices(WORDS, k=60)))
        ws.ingest(folder, format="transcript")


def grown(stack, entries):
    """Half of it is short runs, each with a model's task and a seal. The rest is one run, which is still open."""
    store = {"COLDBOOT_STORE": postgres.shared().new_workspace()} if os.environ.get("STORE") == "postgres" else {}
    with patch.dict(os.environ, store):
        ws = stack.enter_context(coldboot.open(stack.enter_context(tempfile.TemporaryDirectory())))
    chance = random.Random(0)
    succeed(ws, "globals().update({f'v{n}': [n] for n in range(100)})")
    ws.seals.seal()
    while ws._store.head() < entries / 2:
        ws.boot("Do the day's work.")
        work(ws, chance)
        coldboot.Agent(ws, [Scripted("answer = 1")]).run("Say one.", fresh=True)
        ws.handoff("Done.")
    ws.boot("Work on and on.")
    while ws._store.head() < entries:
        work(ws, chance)
    succeed(ws, DRAW)
    talk(ws, entries // 40, each=10), talk(ws, entries // 20, each=entries // 20)
    ws.jobs.add(command=["true"], id="job")
    with suppress(coldboot.ApprovalNeeded):
        ws.effects.once("waiting", pay, (1,), approval=True)
    return ws


def addresses(ws):
    def first(kind):
        return ws.journal.entries(kind=kind)[0]

    def last(kind):
        return ws.journal.entries(kind=kind, last=1)[0]

    head, talked = ws._store.head(), max(ws.conversations.list(), key=lambda each: each.turns)
    newest, earlier = (each.seq for each in ws.files.log("app.py", last=2))
    plain = "timeline runs effects variables figures memory context tasks routines trends seals damage pulse files"
    return {
        "Inbox": "",
        **{page.capitalize(): page for page in plain.split()},
        "Timeline, the oldest page": "timeline?before=51",
        "Timeline, by kind": "timeline?kind=handoff",
        "Timeline, by an old run": f"timeline?run={first('boot').run}",
        "Timeline, by a run and a rare kind": f"timeline?run={ws.run}&kind=boot",
        "Timeline, by an actor with no entries": "timeline?actor=nobody",
        "Timeline, by a branch with no entries": "timeline?on=nowhere",
        "Entry: the first": "entries/1",
        "Entry: a cell": f"entries/{ws.vars.why('total').seq}",
        "Entry: rows added to a table": f"entries/{last('records.add').seq}",
        "A figure's picture": f"entries/{last('cell').seq}/figures/0",
        "Compare, 100 entries apart": f"compare?a={head - 100}&b=main",
        "Run: the oldest": f"run?id={first('boot').run}",
        "Run: half of the journal": f"run?id={ws.run}",
        "Transcript": f"transcript?id={ws.journal.show(first('agent.start').seq).facts['job']}",
        "Effect": "effect?key=waiting",
        "Variable, changed all along": "variable?name=total",
        "Recall": "memory?q=word1+word2+word3",
        "Search": "search?q=word1+word2+task",
        "Note": f"note?id={ws.notes.list(limit=1)[0].id}",
        "Job": "job?id=job",
        "Conversations": "conversations",
        "Conversation: its last turns": f"conversation?id={talked.id}&from={talked.turns - 9}",
        "Turn": "turn?id=t1",
        "Change of files": f"change?seq={newest}",
        "File, changed all along": "file?path=app.py",
        "Two versions of a file": f"versions?path=app.py&a={earlier}&b={newest}",
        "Preview of an undo": f"undo?seq={newest}",
    }


def fetch(viewer, address):
    if (answer := viewer.get(address)).status != 200:
        raise RuntimeError(f"{address}: {answer.text}")


def large_things():
    heading("Large things in the viewer", "Page", "CPU ms (wall ms)", "kB")
    with scratch() as ws, serving(ws) as viewer:
        old = "".join(f"{number:>38}\n" for number in range(1_250_000)).encode()
        saved = []
        for text, blob in ((old, os.urandom(40 << 20)), (old.replace(b"7\n", b"7!\n"), os.urandom(40 << 20))):
            (ws.path / "large.txt").write_bytes(text), (ws.path / "large.bin").write_bytes(b"\0" + blob)
            saved.append(ws.files.save())
        talk(ws, 5000, each=5000)
        viewer.check_all()
        versions = f"versions?a={saved[0]}&b={saved[1]}&path="
        for name, address in {
            "A change of a 49 MB text and a 42 MB binary file": f"change?seq={saved[1]}",
            "The first part of that text's diff": f"{versions}large.txt",
            "A part near its end": f"{versions}large.txt&old={39 * 1_200_000}&new={39 * 1_200_000 + 120_000}",
            "Lines from the middle of that text": "file?path=large.txt&line=600000",
            "The binary file": "file?path=large.bin",
            "The end of a conversation of 5,000 turns": f"conversation?id={ws.conversations.list()[0].id}&from=4991",
        }.items():
            row(name, *side_by_side([partial(fetch, viewer, address)], 3), len(viewer.get(address).body) // 1000)


def main():
    with patch.dict(os.environ, COLDBOOT_SEMANTIC="off"):
        large_things()
    with ExitStack() as stack:
        keys = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(patch.dict(os.environ, COLDBOOT_KEYS=keys, COLDBOOT_SEMANTIC="off"))
        sizes = [grown(stack, entries) for entries in (SMALL, 10 * SMALL)]
        viewers, pages = [stack.enter_context(serving(ws)) for ws in sizes], list(map(addresses, sizes))
        assert {page.split("/")[1] for page in PAGES} <= {
            each.split("?")[0].split("/")[0] for each in pages[0].values()
        }
        for viewer in viewers:
            viewer.check_all()
        title = "The viewer at ten times the journal: CPU ms (wall ms)"
        heading(title, "Page", f"{SMALL:,} entries", f"{10 * SMALL:,} entries", "Ratio", "Target")
        for name in pages[0]:
            actions = [partial(fetch, viewer, each[name]) for viewer, each in zip(viewers, pages, strict=True)]
            small, large = side_by_side(actions, 9)
            measured = "wall" if os.environ.get("STORE") == "postgres" else "cpu"  # the server's time counts
            row(name, small, large, *ratio(getattr(large, measured) / getattr(small, measured), at_most=2))
