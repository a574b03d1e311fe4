"""The pages of notes and rules, and the search over those, conversations and tasks."""

from coldboot import terms
from coldboot.base.errors import NotFound
from coldboot.inbox.leads import fingerprint
from coldboot.memory.conversations.quoting import Quote
from coldboot.memory.notes import Notes
from coldboot.memory.notes.note import EvidenceChecker, Note, note_at
from coldboot.memory.notes.recall import Filters
from coldboot.memory.rules.book import Rule
from coldboot.project.tasks import TASKS, Board, StoredTask, Task
from coldboot.store.model import NOTES
from coldboot.web.request import PageData, PageRequest
from coldboot.workspace.internals import internals

_NOTES_ON_A_PAGE, _MOST_RECALLED, _MOST_VERSIONS, _MOST_TASKS = 30, 200, 20, 20
_USUAL_BUDGET, _LARGEST_BUDGET, _SEARCH_BUDGET = 500, 100_000, 2500


def memory(request: PageRequest) -> PageData:
    """The rules and a page of notes, or exactly what an agent's recall would get."""
    query, topic, start = request.fields.get("q", "").strip(), request.name("topic"), request.number("start") or 0
    budget = min(_USUAL_BUDGET if (given := request.number("budget")) is None else given, _LARGEST_BUDGET)
    recall = request.ws.notes.recall(query, budget=budget, topic=topic) if query else None
    notes, total = (recall.notes[:_MOST_RECALLED], 0) if recall else _notes(request, topic, start)
    rules = [] if recall or topic or start else request.sound(request.ws.rules.list) or []
    return {
        "query": query,
        "topic": topic,
        "budget": budget,
        "largest_budget": _LARGEST_BUDGET,
        "recall": recall,
        "notes": notes,
        "start": start,
        "total": total,
        "more": start + _NOTES_ON_A_PAGE if start + _NOTES_ON_A_PAGE < total else None,
        "rules": [(each, rule_version(each)) for each in rules],
    }


def _notes(request: PageRequest, topic: str | None, start: int) -> tuple[list[Note], int]:
    with request.store.snapshot() as snapshot:
        index = snapshot.search(NOTES)
        total = index.topics().get(topic, 0) if topic else int(index.totals().passages)
        found = [
            request.sound(note_at, snapshot, each) for each in index.newest(topic, start + _NOTES_ON_A_PAGE)[start:]
        ]
    checker = EvidenceChecker(request.session)
    return [request.sound(checker.checked, each) or each for each in found if each], total


def rule_version(rule: Rule) -> str:
    """A rule that only this machine has is in no entry."""
    return fingerprint(f"{rule.status} {rule.seq} {rule.text}", 16)


def note(request: PageRequest) -> PageData:
    id = request.needed_name("id")
    if (found := request.ws.notes.get(id)) is None:
        raise NotFound(f"There is no note {id!r}.", hint="It may have been forgotten. The Memory page lists them.")
    return {"note": found, "earlier": request.ws.notes.history(id)[-2 : -_MOST_VERSIONS - 2 : -1]}


def search(request: PageRequest) -> PageData:
    query, count = request.fields.get("q", "").strip(), internals(request.ws).count_tokens
    if not query:
        return {"query": "", "notes": [], "quotes": [], "tasks": []}
    recall = request.sound(Notes(request.session, count).recall, query, budget=_SEARCH_BUDGET)
    return {
        "query": query,
        "notes": recall.notes if recall else [],
        "quotes": request.sound(_quotes, request, query) or [],
        "tasks": request.sound(_tasks, request, query) or [],
    }


def _quotes(request: PageRequest, query: str) -> list[list[Quote]]:
    """By turn, the best first."""
    count = internals(request.ws).count_tokens
    with request.ws.conversations.search(query, Filters(), count, by_meaning=True) as found:
        # Each budget is filled with the best that fit, in order of time. So the smaller ones tell which are best.
        filled = [found.fill(_SEARCH_BUDGET // share)[1] for share in (16, 4, 1)] if found else []
    best = dict.fromkeys(quote.turn for each in filled for quote in each)
    return [[quote for quote in filled[-1] if quote.turn == turn] for turn in best] if filled else []


def _tasks(request: PageRequest, query: str) -> list[Task]:
    """Tasks have no index in the store, so the viewer keeps one, and reads each task once."""
    cache, wanted = request.cache, set(terms.of(query))
    after, known = cache.get("tasks", (0, {}))
    with request.store.snapshot() as snapshot:
        head = snapshot.head()
        ids = [key for space, key in snapshot.touched(after, head) if space == TASKS.name] if head > after else []
        read = (StoredTask.of(record) for id in ids if (record := snapshot.record(TASKS, id)))
        cache["tasks"] = head, (known := known | {each.id: (each.seq, _terms_of(each)) for each in read})
    scores = [(len(common), seq, id) for id, (seq, has) in known.items() if (common := wanted & has)]
    board, best = Board(request.session), sorted(scores, reverse=True)[:_MOST_TASKS]
    tasks = (board.stored(id) for score, _, id in best if 2 * score >= len(wanted))
    return [board.shown(each) for each in tasks if each and wanted & _terms_of(each)]  # it may have been erased


def _terms_of(task: StoredTask) -> frozenset[str]:
    return frozenset(terms.of(f"{task.id} {task.title} {task.description}"))
