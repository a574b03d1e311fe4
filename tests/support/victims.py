"""A scripted 20-step task, and processes that are killed in the middle of it.

Run this in a process of its own, with no threads: each victim is forked from it, so none pays for the imports.
"""

import json
import os
import re
import traceback
from pathlib import Path

from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

import coldboot
from coldboot.agent.transcript import REPLY
from coldboot.store.transaction import Transaction
from support import processes
from support.scripted import block, text_of

STEPS = 20
_RECOVERY = ("run.", "agent.resume", "boot", "handoff")  # their entries come again after every kill
_CODE = {
    0: "total += pay(f'invoice-{step}', step)['cents']",
    1: "log.append(step)\ncoldboot.current().kv.put(f'key-{step}', total)",
    2: "coldboot.current().records.add('rows', [{'step': step}])\nprint('row ' * 100 * step)",
    3: "total += 1000\npay(f'invoice-{step}', step)\nraise ValueError('rolled back')",
}
_SPECIAL = {
    1: "import coldboot\ntotal, log = pay('invoice-0', 7)['cents'], []",
    9: "coldboot.current().notes.add(f'The total was {total}.', id='total')",
    13: "log.append(helper('Help'))",
    STEPS: "answer = total, log",
}
_SMALL = ["junk = pay('invoice-0', 7)", "answer = None"]
_HELPER = ["helped = pay('invoice-help', 1)['cents']", "answer = total + helped"]
LARGE = [_SPECIAL.get(step) or _CODE[step % 4] for step in range(1, STEPS + 1)]


def _append(path, value):
    with open(path, "a") as file:
        file.write(json.dumps(value) + "\n")


def _lines(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


class _Life:
    """One process's part of the task. It dies at the first moment for which `is_fatal` holds."""

    def __init__(self, folder, is_fatal, runtime):
        self.folder, self.is_fatal = folder, is_fatal
        with coldboot.open(folder) as ws:
            began, self.replies = (list(ws.journal.entries(kind=kind)) for kind in ("agent.start", "agent.reply"))
            has_ended = any(ws.journal.entries(kind="handoff", since=began[0].seq if began else 0))
        by_id = began and (has_ended or len(_lines(folder / "deaths")) % 2)  # else by the task's text
        self.ws = coldboot.open(folder, run=began[0].run if by_id else None, runtime=runtime)
        self.kind = None

    def reach(self, moment):
        moment = moment if any(kind in moment for kind in _RECOVERY) else f"{len(self.replies)}: {moment}"
        _append(self.folder / "moments", moment)
        if self.is_fatal(moment):
            _append(self.folder / "deaths", moment)
            processes.die()

    def watch_commits(self):
        commit = Transaction.commit

        def watched(transaction, kind, *details, **facts):
            self.kind = kind
            seq = commit(transaction, kind, *details, **facts)
            if kind == "agent.reply":
                self.replies.append(seq)
            self.reach(f"after {kind}")
            return seq

        Transaction.commit = watched
        self.ws._store._backend.probe = lambda point: point == "rows_written" and self.reach(f"committing {self.kind}")

    def model(self, name, script):
        def reply(messages, info):
            step = max(map(int, re.findall(r"^step = (\d+)$", text_of(messages), re.MULTILINE)), default=0) + 1
            _append(self.folder / "asked", [name, step, self.ws._store.head()])
            self.reach("asking")
            return ModelResponse([TextPart(block(f"step = {step}\nin_cell()\n{script[step - 1]}"))])

        return FunctionModel(reply, model_name=name)

    def pay(self, invoice, cents):
        """The receiver books whatever it is sent, even twice."""
        _append(self.folder / "payments", {"key": f"pay:{invoice}", "cents": cents})
        self.reach("paid")
        return {"key": f"pay:{invoice}", "cents": cents}

    def find(self, key):
        if found := [each for each in _lines(self.folder / "payments") if each["key"] == key]:
            return found[0]
        raise coldboot.NotDone

    def live(self):
        ws = self.ws
        self.watch_commits()
        ws.provide("pay", ws.effects.wrap(self.pay, key="pay:{invoice}", lookup=self.find))
        ws.provide("in_cell", lambda: self.reach("in the cell"))
        helper = coldboot.Agent(ws, [self.model("helper", _HELPER)])
        models = [self.model("small", _SMALL), self.model("large", LARGE)]
        agent = coldboot.Agent(ws, models, agents={"helper": helper}, window=2000)
        result = agent.run("Settle the invoices", check=lambda ws: ws.vars["answer"] is not None)
        _append(self.folder / "results", [result.verified, result.value, result.steps])
        ws.close()


def _survives(folder, is_fatal, runtime):
    if not (pid := os.fork()):
        try:
            _Life(folder, is_fatal, runtime).live()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, processes.KILLED), _lines(folder / "deaths")[-1:]
    return status == 0


def _outcome(folder):
    with coldboot.open(folder) as ws:
        replied = [
            (entry.facts.model.partition(":")[2], entry.facts.step, entry.seq) for entry in ws._store.entries(REPLY)
        ]
        asked = _lines(folder / "asked")
        return {
            "results": _lines(folder / "results"),
            "variables": {name: repr(ws.vars[name]) for name in ws.vars if name != "coldboot"},
            "keys": {f"key-{step}": getattr(ws.kv.get(f"key-{step}"), "value", None) for step in range(STEPS)},
            "rows": ws.records.query("select step from rows order by step"),
            "notes": [note.text for note in ws.notes.list()],
            "leftovers": [each.name for each in ws.branches()[1:]] + ws.windows(),
            "effects": sorted([each.key, each.status] for each in ws.effects.list()),
            "payments": _lines(folder / "payments"),
            "replies": [each[:2] for each in replied],
            "asked_again": [[m, s] for m, s, seq in replied for *who, head in asked if who == [m, s] and head >= seq],
            "verifies": ws.journal.verify().ok,
        }


def play(folder, is_fatal=lambda moment: False, runtime="inline"):
    """Do the task in a new folder, with one death at each moment that is fatal."""
    (folder := Path(folder).resolve()).mkdir()
    deaths = []
    while not _survives(folder, lambda moment: moment not in deaths and is_fatal(moment), runtime):
        deaths[:] = _lines(folder / "deaths")
    return {"outcome": _outcome(folder), "deaths": deaths, "moments": [*dict.fromkeys(_lines(folder / "moments"))]}


def warm_up():
    """Import what a life imports on first use."""
    import anyio._backends._asyncio  # noqa: F401
    import Stemmer  # noqa: F401

    from coldboot.agent import agent, models  # noqa: F401
    from coldboot.context import boot, skills  # noqa: F401
    from coldboot.guards import guards  # noqa: F401
    from coldboot.memory import notes, records  # noqa: F401
    from coldboot.runtime.engines import inline  # noqa: F401

    models.Tier(FunctionModel(print), {}, {}).cost(models.Tier.estimated_usage(1, 1))
    coldboot.base.tokens.estimate("warm words")
