"""Listening on loopback, and checking who is asking."""

import errno
import secrets
import socket

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coldboot.base.errors import Refused
from coldboot.web.app import application
from coldboot.web.viewer import Viewer
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

_COOKIE = "coldboot"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # with no-referrer, a browser would send our own forms with no Origin
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}
_USE_THE_LINK = "Open the link that `coldboot ui` printed. It makes a new one each time that it starts."


class ViewerServer:
    """The viewer's HTTP server. It listens from the start, so its link works before `serve` is called."""

    def __init__(self, workspace: Workspace, port: int = 0) -> None:
        internals(workspace).session.require("viewer")
        self._socket = _listen(port)
        self.keys = AccessTokens(self._socket.getsockname()[1])
        self._viewer = Viewer(workspace, self.keys.root)
        settings = uvicorn.Config(
            Gate(application(self._viewer), self.keys),
            access_log=False,  # it would hold the token
            log_config=None,
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(settings)

    def serve(self) -> None:
        """Answer requests until `stop` is called or, in the main thread, until a signal."""
        with self._socket, self._viewer.checker.running():
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        code = errno.errorcode[error.errno or 0]
        why = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({code})"
        raise Refused(f"Port {port} {why}.", hint="Give another with --port, or none to get a free one.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets that it made
    return listener


class AccessTokens:
    """The secrets of one server. None is written anywhere.

    A browser sends a host's cookies to all of its ports. So the pages live under a random `root`, and the cookie is
    for that path alone: another server on this machine cannot ask for it without knowing the path.
    """

    def __init__(self, port: int) -> None:
        self.hosts = [f"127.0.0.1:{port}", f"localhost:{port}"]
        if port == 80:  # which a browser leaves out
            self.hosts += ["127.0.0.1", "localhost"]
        self.token, self.cookie = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self.root = f"/{secrets.token_urlsafe(12)}/"
        self._ticket: str | None = None

    def link(self, *, once: bool = False) -> str:
        """The link to open. One that works only `once` is for a browser's command line, which others can read."""
        if once:
            self._ticket = secrets.token_urlsafe(32)
        return f"http://{self.hosts[0]}/?token={self._ticket if once else self.token}"

    def redeem(self, token: str) -> bool:
        if self._ticket and _same(token, self._ticket):
            self._ticket = None
            return True
        return _same(token, self.token)


class Gate:
    """Lets a request through only if it has the keys, and gives every answer the same strict headers."""

    def __init__(self, app: ASGIApp, keys: AccessTokens) -> None:
        self._app = app
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_strictly(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if answer := self._own_answer(Request(scope)):
            await answer(scope, receive, send_strictly)
        else:
            await self._app({**scope, "path": scope["path"][len(self._keys.root) - 1 :]}, receive, send_strictly)

    def _own_answer(self, request: Request) -> Response | None:
        """A refusal, or the cookie for a link's token. None if the request may go on to the pages."""
        keys, headers = self._keys, request.headers
        if len(hosts := headers.getlist("host")) != 1 or hosts[0].lower() not in keys.hosts:
            return _refusal(403, "This server answers to no other name than its own.")
        origins, own = headers.getlist("origin"), [f"http://{hosts[0].lower()}"]
        if origins != own and (origins or request.method not in ("GET", "HEAD")):
            return _refusal(403, "This request does not come from the viewer's own pages.")
        path = request.scope["path"]
        if path == "/" and request.method == "GET" and keys.redeem(request.query_params.get("token", "")):
            welcome = RedirectResponse(keys.root, 303)
            # Not strict: a link that is followed from a terminal in a web page would arrive without its cookie.
            welcome.set_cookie(_COOKIE, keys.cookie, path=keys.root, httponly=True, samesite="lax")
            return welcome
        # Another port can set a cookie of the same name, so each that was sent gets its turn.
        cookies = [each.strip() for header in headers.getlist("cookie") for each in header.split(";")]
        has_cookie = any(_same(each, f"{_COOKIE}={keys.cookie}") for each in cookies)
        if not (has_cookie and _same(path[: len(keys.root)], keys.root)):
            return _refusal(401, "This request has no valid token.")
        return None


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _refusal(status: int, message: str) -> Response:
    return PlainTextResponse(f"Error: {message}\nHint: {_USE_THE_LINK}\n", status)
