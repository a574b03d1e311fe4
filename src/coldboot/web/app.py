"""The routes, and what every request goes through. A GET decides nothing, and a person's actions are POSTs."""

import logging
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from coldboot.base.errors import BadInput, Conflict, Error, NotFound, Refused
from coldboot.web import (
    conversations,
    effects,
    figures,
    files,
    frame,
    integrity,
    journal,
    memory,
    overview,
    state,
    work,
)
from coldboot.web.actions import ACTIONS, Action, verify
from coldboot.web.rendering import render
from coldboot.web.request import USE_THE_LINKS, PageData, PageRequest
from coldboot.web.viewer import Report, Viewer

_Responder = Callable[[PageRequest], Response]

LARGEST_FORM = 1 << 20
PAGES: dict[str, Callable[[PageRequest], PageData]] = {
    "/": overview.overview,
    "/entries/{seq}": journal.entry,
    **{
        f"/{read.__name__}": read
        for read in (
            *(journal.timeline, journal.compare, figures.figures, effects.effects, effects.effect),
            *(state.variables, state.variable, state.context, memory.memory, memory.note, memory.search),
            *(conversations.conversations, conversations.conversation, conversations.turn),
            *(files.files, files.change, files.file, files.versions, files.undo),
            *(work.runs, work.run, work.transcript, work.trends, work.tasks, work.routines, work.job),
            *(integrity.seals, integrity.damage),
        )
    },
}
_FILES: dict[str, _Responder] = {
    "/entries/{seq}/text": journal.whole_part,
    "/entries/{seq}/figures/{place}": figures.picture,
    "/pulse": lambda request: PlainTextResponse(frame.pulse_of(request)),
}
_STATUSES = {NotFound: 404, BadInput: 400, Conflict: 409, Refused: 409}
_OF_FILES = {"address_of": files.address_of, "name_of": files.name_of}


def application(viewer: Viewer) -> Starlette:
    def get(respond: _Responder, request: Request) -> Response:
        return answer(respond, {**request.query_params, **request.path_params}, may_write=False)

    async def post(action: Action, request: Request) -> Response:
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > LARGEST_FORM:
                return refuse(BadInput("The form is over 1 MiB.", hint="Use the command line for this."), 413)
        fields = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        fields["tenant"] = request.query_params.get("tenant", "")
        return await run_in_threadpool(answer, partial(_act, action), fields, may_write=True)

    def answer(respond: _Responder, fields: Mapping[str, str], *, may_write: bool) -> Response:
        back = _way_back(viewer, fields) if may_write else None
        try:
            with (
                viewer.checker.giving_way(),
                viewer.opened(fields.get("tenant"), fields.get("branch") or None, may_write=may_write) as ws,
            ):
                return respond(PageRequest(ws, fields, viewer))
        except Error as error:
            return refuse(error, next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500), back)
        except Exception:
            logging.getLogger(__name__).exception("The viewer could not make a page.")
            return refuse(Error("This page could not be made.", hint="`coldboot ui` has printed why."), 500)

    def no_route(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        message = "There is no such page." if error.status_code == 404 else f"{request.method} is not allowed here."
        return refuse(Error(message, hint=USE_THE_LINKS), error.status_code)

    def refuse(error: Error, status: int, back: str | None = None) -> Response:
        shown = frame.bare(PageRequest(viewer.workspace, {}, viewer)) | {"error": error, "status": status, "back": back}
        return HTMLResponse(render("refusal", shown), status)

    readers = {path: partial(_page, read) for path, read in PAGES.items()} | _FILES
    routes = [
        *(Route(path, partial(get, respond)) for path, respond in readers.items()),
        *(Route(path, partial(post, action), methods=["POST"]) for path, action in ACTIONS.items()),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: no_route})
    app.router.redirect_slashes = False
    return app


def _page(read: Callable[[PageRequest], PageData], request: PageRequest) -> Response:
    pulse = frame.pulse_of(request)  # first, so that the page is no older than the pulse that it carries
    shown, name = request.sound(read, request), read.__name__
    around = frame.whole(request, "" if name == "overview" else name, pulse) | _OF_FILES
    if shown is None:
        return HTMLResponse(render("unreadable", around | {"seq": request.number("seq")}))
    return HTMLResponse(render(name, around | shown), shown.get("status", 200))


def _act(action: Action, request: PageRequest) -> Response:
    """Do it, and send the browser back to the page that had the form, which then reports it."""

    def act() -> Report:
        head = request.store.head()
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            text = action(request)
        rows = request.store.rows(after=head, actor=request.session.runs.actor, limit=1)
        seq, warned = next((row.seq for row in rows), None), tuple(str(each.message) for each in caught or ())
        return Report(text, request.url(f"entries/{seq}") if seq else None, seq, warned)

    # To check again is harmless, and each request for it has to count.
    form = object() if action is verify else (action, *sorted(request.fields.items()))
    return RedirectResponse(_way_back(request.viewer, request.fields, done=request.viewer.act_once(form, act)), 303)


def _way_back(viewer: Viewer, fields: Mapping[str, str], **more: int) -> str:
    page, _, query = fields.get("back", "").partition("?")
    page, query = (page, query) if f"/{page}" in PAGES and "/" not in page else ("", "")
    return f"{viewer.root}{page}?{urlencode([*parse_qsl(query), *more.items()], errors='replace')}"
