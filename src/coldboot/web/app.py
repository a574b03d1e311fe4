"""The routes, and what surrounds every page. A GET writes nothing, and a person's decisions are POSTs."""

import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from xxhash import xxh3_64_hexdigest

from coldboot.base.errors import BadInput, Conflict, Error, NotFound, Refused
from coldboot.effects.model import UNKNOWN, WAITING
from coldboot.jobs.records import HEARTBEATS
from coldboot.store.claims import Leases
from coldboot.store.model import CALLS, RUNS
from coldboot.web import decisions, journal, overview, state, work
from coldboot.web.rendering import render
from coldboot.web.request import USE_THE_LINKS, PageData, PageRequest
from coldboot.workspace.facade import Workspace
from coldboot.workspace.projects import outside_run

_Responder = Callable[[PageRequest], Response]

LARGEST_FORM = 1 << 20
PAGES: dict[str, Callable[[PageRequest], PageData]] = {
    "/": overview.overview,
    "/timeline": journal.timeline,
    "/entries/{seq}": journal.entry,
    "/compare": journal.compare,
    "/figures": journal.figures,
    "/effects": decisions.effects,
    "/effect": decisions.effect,
    "/variables": state.variables,
    "/variable": state.variable,
    "/memory": state.memory,
    "/context": state.context,
    "/runs": work.runs,
    "/run": work.run,
    "/transcript": work.transcript,
    "/trends": work.trends,
    "/tasks": work.tasks,
    "/routines": work.routines,
    "/seals": work.seals,
}
_FILES: dict[str, _Responder] = {
    "/entries/{seq}/text": journal.whole_part,
    "/entries/{seq}/figures/{place}": journal.picture,
    "/pulse": lambda request: PlainTextResponse(_pulse(request)),
}
_FORMS: dict[str, _Responder] = {"/effect/decide": decisions.decide_effect, "/soul/decide": decisions.decide_proposal}
_STATUSES = {NotFound: 404, BadInput: 400, Conflict: 409, Refused: 409}
_MOST_COUNTED = 20


def application(workspace: Workspace, root: str) -> Starlette:
    """The viewer of a workspace, whose links all begin with `root`."""

    def get(respond: _Responder, request: Request) -> Response:
        return answer(respond, {**request.query_params, **request.path_params}, may_write=False)

    async def post(respond: _Responder, request: Request) -> Response:
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > LARGEST_FORM:
                return refuse(BadInput("The form is over 1 MiB.", hint="Use `coldboot effects resolve`."), 413)
        fields = dict(parse_qsl(body.decode(errors="replace"))) | {"tenant": request.query_params.get("tenant", "")}
        return await run_in_threadpool(answer, respond, fields, may_write=True)

    def answer(respond: _Responder, fields: Mapping[str, str], *, may_write: bool) -> Response:
        try:
            name = fields.get("tenant") if workspace.tenant is None else None
            with (
                workspace.tenants.open(name, create=False) if name else nullcontext(workspace) as whose,
                outside_run(whose, fields.get("branch") or None, mirrored=may_write) as ws,
            ):
                return respond(PageRequest(ws, fields, root))
        except Error as error:
            return refuse(error, next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500))
        except Exception:
            logging.getLogger(__name__).exception("The viewer could not make a page.")
            return refuse(Error("This page could not be made.", hint="`coldboot ui` has printed why."), 500)

    def no_route(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        message = "There is no such page." if error.status_code == 404 else f"{request.method} is not allowed here."
        return refuse(Error(message, hint=USE_THE_LINKS), error.status_code)

    def refuse(error: Error, status: int) -> Response:
        shown = _bare_frame(PageRequest(workspace, {}, root)) | {"error": error, "status": status}
        return HTMLResponse(render("refusal", shown), status)

    readers = {path: partial(_page, read) for path, read in PAGES.items()} | _FILES
    routes = [
        *(Route(path, partial(get, respond)) for path, respond in readers.items()),
        *(Route(path, partial(post, respond), methods=["POST"]) for path, respond in _FORMS.items()),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: no_route})
    app.router.redirect_slashes = False
    return app


def _page(read: Callable[[PageRequest], PageData], request: PageRequest) -> Response:
    frame = _frame(request)  # first, so that the page is no older than the pulse that it carries
    return HTMLResponse(render(read.__name__, frame | read(request)))


def _frame(request: PageRequest) -> PageData:
    """What base.html shows: the count of effects that need a person, and the decision that was just made."""
    pulse = _pulse(request)
    count = sum(len(request.ws.effects.list(status=each, limit=_MOST_COUNTED + 1)) for each in (UNKNOWN, WAITING))
    count += len(decisions.of_tenants(request))
    done = request.store.entry(seq) if (seq := request.number("done")) else None
    return _bare_frame(request) | {
        "pulse": pulse,
        "undecided": f"{_MOST_COUNTED}+" if count > _MOST_COUNTED else str(count or ""),
        "done": done if done and done.kind in decisions.WRITTEN else None,
    }


def _bare_frame(request: PageRequest) -> PageData:
    """A frame that reads nothing, so that it can show that the store cannot be read."""
    return {
        "url": request.url,
        "tenant": request.ws.tenant,
        "whose": lambda effect: {"tenant": effect.tenant} if hasattr(effect, "tenant") else {},
        "project": " · ".join(filter(None, [request.ws.path.name, request.ws.tenant])),
        "person": request.session.runs.actor,
        "zone": datetime.now().astimezone().tzname(),
        "branch": request.ws.branch,
        "pulse": None,
        "undecided": "",
        "done": None,
    }


def _pulse(request: PageRequest) -> str:
    """Text that changes when an open page is out of date. A process that dies writes no entry, so leases count too."""
    groups = [Leases(request.store, group).holders() for group in (RUNS.name, CALLS, HEARTBEATS)]
    leases = sorted(f"{token} {liveness}" for group in groups for token, liveness in group.items())
    return f"{request.store.head()}-{xxh3_64_hexdigest(' '.join(leases).encode())}"
