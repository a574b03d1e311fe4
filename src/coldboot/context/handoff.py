"""Closing a run. What the agent says is kept apart from what the journal witnessed."""

from collections import Counter
from dataclasses import dataclass

from coldboot.effects.ledger import StoreLedger
from coldboot.effects.register import INTENT
from coldboot.errors import BadInput
from coldboot.runtime.runtime import CELL
from coldboot.store.backend import Query
from coldboot.store.model import RUNS, Entry
from coldboot.store.runs import OPEN, Run
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.upkeep import QUOTED
from coldboot.text import counted, one_line

HANDOFF = "handoff"
MAX_CHARACTERS = 1 << 20
_LOOK_BACK = 500
_BOOKKEEPING = ("boot", "run.start", "run.resume", "run.died", HANDOFF)


@dataclass(frozen=True)
class Handoff:
    seq: int
    run: str | None
    text: str  # the agent's own words if it gave any, else the same as `witnessed`
    witnessed: str


def hand_off(session: Session, ledger: StoreLedger, text: str | None) -> Handoff:
    if text is not None and (not isinstance(text, str) or len(text) > MAX_CHARACTERS):
        raise BadInput("A handoff is text of at most 1 MiB.", hint="Say what was done and what comes next.")
    claim = (text or "").strip()
    run = _run_to_close(session)
    with session.begin() as transaction:
        previous = session.store.last(Query(kind=HANDOFF, actor=session.runs.actor))
        after = run.began_after if run else previous.seq if previous else 0
        work = work_of(session.store, run.id if run else None, after, session.runs.actor)
        witnessed = witness(session.store, ledger, work)
        transaction.attach(QUOTED, witnessed)
        if claim:
            transaction.attach("text", claim)
        summary, quotes = one_line(claim, 80) or "handed off", [work[-1].seq] if work else []
        if run:
            transaction.get(RUNS, run.id)
            seq = session.runs.close(transaction, run, HANDOFF, summary, quotes=quotes)
        else:
            seq = transaction.commit(HANDOFF, summary, quotes=quotes)
    return Handoff(seq, run.id if run else None, claim or witnessed, witnessed)


def _run_to_close(session: Session) -> Run | None:
    """This process's run. Failing that, the last that this actor opened and left idle, as `coldboot boot` does."""
    runs = session.runs
    if runs.current is None:
        idle = (run for run in runs.with_status(OPEN, 20) if run.actor == runs.actor and runs.liveness(run) is None)
        run = next(idle, None)
        last = session.store.last(Query(kind=HANDOFF, actor=runs.actor))
        if run is None or (last and last.seq > run.seq):
            return None
        runs.join(run.id, session.branch)
    return runs.get(session.author().run or "")


def work_of(store: Store, run: str | None, after: int, actor: str | None = None) -> list[Entry]:
    """A run's latest entries, oldest first, with those that `actor` wrote outside any run meanwhile."""
    entries = list(store.entries(Query(run=run, newest_first=True, limit=_LOOK_BACK))) if run else []
    if actor:
        own = store.entries(Query(after=after, actor=actor, newest_first=True, limit=_LOOK_BACK))
        entries += [entry for entry in own if entry.run is None]
    return sorted((entry for entry in entries if entry.kind not in _BOOKKEEPING), key=lambda entry: entry.seq)


def witness(store: Store, ledger: StoreLedger, work: list[Entry]) -> str:
    """What these entries amount to. Only the last one's content is quoted."""
    if not work:
        return "Nothing was changed."
    facts = {entry.seq: store.facts(entry.seq) for entry in work}
    cells = Counter(facts[entry.seq]["ok"] for entry in work if entry.kind == CELL)
    names = dict.fromkeys(name for each in facts.values() for name in each.get("changed", ()))
    keys = dict.fromkeys(facts[entry.seq]["key"] for entry in work if entry.kind == INTENT)
    effects = [f"{effect.key} ({effect.status})" for key in list(keys)[-10:] if (effect := ledger.register.get(key))]
    others = Counter(entry.kind for entry in work if entry.kind != CELL and not entry.kind.startswith("effect."))
    failed = f", of which {cells[False]} failed" if cells[False] else ""
    sentences = [
        f"Over its last {_LOOK_BACK} entries:" * (len(work) >= _LOOK_BACK - len(_BOOKKEEPING)),
        f"Ran {counted(cells.total(), 'cell')}{failed}." * bool(cells),
        f"Wrote {one_line(', '.join(names), 200)}." * bool(names),
        f"{counted(len(keys), 'effect')}: {one_line(', '.join(effects), 400)}." * bool(keys),
        f"Also {', '.join(f'{count} {kind}' for kind, count in others.items())}." * bool(others),
        f"Last, in entry {work[-1].seq}: {work[-1].summary}",
    ]
    return " ".join(filter(None, sentences))
