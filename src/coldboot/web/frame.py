"""What surrounds every page: the pages that the project has a use for, and how many things need a person."""

import time
from datetime import datetime
from functools import partial
from urllib.parse import urlencode

from xxhash import xxh3_64_hexdigest

from coldboot.context.work import BOOT
from coldboot.effects.register import EFFECTS
from coldboot.files.participant import FileRecord
from coldboot.inbox import inbox
from coldboot.inbox.leads import Lead
from coldboot.jobs.records import HEARTBEATS, LEASES, WORKERS
from coldboot.memory.conversations.participant import ConversationRecord
from coldboot.project.checks import CHECK
from coldboot.project.tasks import TASKS
from coldboot.runtime.host.cell_entries import CELL, CellFacts
from coldboot.runtime.host.records import DERIVE
from coldboot.runtime.host.variables import ASSIGN
from coldboot.store.claims import Leases
from coldboot.store.model import CALLS, JOBS, ROUTINES, RUNS, Space
from coldboot.web.checker import Standing
from coldboot.web.request import PageData, PageRequest
from coldboot.workspace.tenants import each_with_open

_GROUPS = (
    ("", "conversations", "files", "runs", "tasks", "effects", "routines"),
    ("memory", "variables", "figures", "context"),
    ("timeline", "trends", "seals"),
)
_COUNT_SECONDS = 30  # files and clocks change with no entry
_CELLS_SEARCHED = 2000


def bare(request: PageRequest, page: str = "") -> PageData:
    """A frame that reads nothing, so that it can show that the store cannot be read."""
    query = urlencode({name: value for name, value in request.fields.items() if name != "done"}, errors="replace")
    return {
        "url": request.url,
        "here": f"{page}?{query}",
        "tenant": request.ws.tenant,
        "project": " · ".join(filter(None, [request.ws.path.name, request.ws.tenant])),
        "person": request.session.runs.actor,
        "zone": datetime.now().astimezone().tzname(),
        "branch": request.ws.branch,
        "groups": [[""], ["timeline", "seals"]],
        "pulse": None,
        "needed": 0,
        "report": None,
        "standing": Standing(None, False, None),
        "unread": request.unread,
    }


def whole(request: PageRequest, page: str, pulse: str) -> PageData:
    """Make it after the page, which may have met damage, or counted what needs a person."""
    counted = request.cache.get("needed")
    if not (counted and counted[0] == pulse and time.monotonic() - counted[1] < _COUNT_SECONDS):
        request.sound(leads, request)
    hidden = request.sound(_unused, request) or set()
    return bare(request, page) | {
        "groups": [[each for each in group if each not in hidden or each == page] for group in _GROUPS],
        "pulse": pulse,
        "needed": request.cache.get("needed", [0])[-1],
        "report": request.viewer.reports.get(request.number("done") or 0),
        "standing": request.viewer.checker.standing(request.session),
    }


def leads(request: PageRequest) -> list[Lead]:
    now = pulse_of(request)
    found = inbox.leads(request.session, partial(each_with_open, request.session))
    request.cache["needed"] = now, time.monotonic(), len(found)
    return found


def pulse_of(request: PageRequest) -> str:
    """Text that changes when an open page is out of date. A process that dies writes no entry, so leases count too."""
    groups = [Leases(request.store, group).holders() for group in (RUNS.name, CALLS, HEARTBEATS, LEASES)]
    leases = sorted(f"{token} {liveness}" for group in groups for token, liveness in group.items())
    found, *checking = request.viewer.checker.standing(request.session)
    rest = leases, checking, found and (found.problems, found.entries), request.viewer.actions
    return f"{request.store.head()}-{xxh3_64_hexdigest(ascii(rest).encode())}"


def _unused(request: PageRequest) -> set[str]:
    session = request.session
    with request.store.snapshot() as snapshot:

        def has(*things: Space | str) -> bool:
            found = (
                snapshot.last_versions(each, 1) if isinstance(each, Space) else list(snapshot.rows(each, limit=1))
                for each in things
            )
            return any(found)

        uses = {
            "runs": has(RUNS),
            "trends": has(BOOT),
            "tasks": has(TASKS, CHECK, "guard.refused", "guard.rules"),
            "effects": has(EFFECTS),
            "routines": has(ROUTINES, JOBS, WORKERS),
            "variables": has(CELL, ASSIGN, DERIVE, "transaction"),
            "context": has("context.configure", "context.add"),
        }
    uses["conversations"] = ConversationRecord.of(session).has_any
    uses["files"] = not session.store.tenant and FileRecord.of(session).site.exists
    uses["figures"] = uses["variables"] and _has_figures(request)
    return {page for page, is_used in uses.items() if not is_used}


def _has_figures(request: PageRequest) -> bool:
    """It looks at each cell once."""
    after, has_any = request.cache.get("figures", (0, False))
    if not has_any:
        with request.store.snapshot() as snapshot:
            cells = snapshot.rows(CELL, after=after, newest_first=True, limit=_CELLS_SEARCHED)
            has_any = any(snapshot.facts(row.seq, CellFacts).figures for row in cells)
            request.cache["figures"] = snapshot.head(), has_any
    return bool(has_any)
