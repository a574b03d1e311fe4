"""A headless conversation of a real coding client, in which the test plays the model."""

import copy
import itertools
import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support import offline
from support.coding_clients import INSTALLED, SUMMARY, Call

_PATIENCE_SECONDS = 240
_FEW_TOKENS, _A_FULL_WINDOW = 10, 990_000
SUB_TASK = "Do your part of the work"
_numbers = itertools.count(1)  # ids must not repeat in a conversation that is resumed


def _text(value):
    if isinstance(value, dict):
        value = list(value.values())
    return "\n".join(map(_text, value)) if isinstance(value, list) else str(value)


class _Line:
    """One agent's requests, and the test's answers to them."""

    def __init__(self):
        self.requests, self.steps = queue.Queue(), queue.Queue()


class _Model(ThreadingHTTPServer):
    """Writes summaries by itself, and leaves every other request for the test to answer."""

    def __init__(self, listener, client):
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.client = listener, client
        self.main, self.sub_agent = _Line(), _Line()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def line_of(self, request):
        opening = itertools.takewhile(lambda each: not each[0], self.client.messages(request))
        return self.sub_agent if SUB_TASK in _text([message for _, message in opening]) else self.main

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # clients are killed in the middle of requests
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "count" in self.path.lower():
            return self.send_error(404)  # the client then estimates its tokens
        if model.client.wants_summary(self.path, request):
            step, tokens = f"<summary>{SUMMARY}</summary>", _FEW_TOKENS
        else:
            line = model.line_of(request)
            line.requests.put(request)
            step, tokens = line.steps.get()
        kind, body = model.client.reply(self.path, request, step, next(_numbers), tokens)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        return self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


class Conversation:
    """Each step answers the client's waiting request, and returns what the model is told in the next one."""

    def __init__(self, client, project, prompt, scratch, *, resuming=None, unconfined=False):
        self.client, self.project = client, Path(project)
        self._is_unconfined = unconfined  # as when its user lets Codex write to .git
        self._folder = resuming._folder if resuming else Path(tempfile.mkdtemp(prefix=f"{client.name}-", dir=scratch))
        self._request = None
        words = [*(client.resume.split() if resuming else ()), *getattr(client, "before_the_prompt", ()), prompt]
        with open(self._folder / "output", "wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._process, listener = offline.start(
                lambda port: self._prepare(port, words), cwd=project, start_new_session=True, **streams
            )
        self._model = _Model(listener, client)
        self._line = self._model.main

    def _prepare(self, port, words):
        home, temporary, programs = (self._folder / name for name in ("home", "tmp", "bin"))
        if not home.exists():
            for each in (home, temporary, programs):
                each.mkdir()
            (programs / "node").symlink_to(shutil.which("node"))
        arguments, environment = self.client.launch(home, self.project, f"http://127.0.0.1:{port}")
        if self._is_unconfined:
            arguments = [each.replace("workspace-write", "danger-full-access") for each in arguments]
        path = os.pathsep.join([str(Path(sys.executable).parent), str(programs), os.defpath])
        environment |= {"HOME": str(home), "TMPDIR": str(temporary), "PATH": path, "SHELL": "/bin/bash"}
        return [str(getattr(self.client, "program", INSTALLED / self.client.name)), *arguments, *words], environment

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        for line in (self._model.main, self._model.sub_agent):
            line.steps.put(("Nobody is listening.", _FEW_TOKENS))
        self._model.shutdown()
        self._model.server_close()

    @property
    def home(self):
        return self._folder / "home"

    @property
    def output(self):
        return (self._folder / "output").read_text(errors="replace")

    @property
    def context(self):
        """All the messages that the model has before it."""
        return _text([message for _, message in self.client.messages(self._waiting())])

    @property
    def news(self):
        """Those that came after its own last one."""
        latest_first = reversed(self.client.messages(self._waiting()))
        return _text([message for _, message in itertools.takewhile(lambda each: not each[0], latest_first)][::-1])

    @property
    def tools(self):
        """Those that the model can call without searching for them, as JSON."""
        return json.dumps(self._waiting().get("tools"))

    def _waiting(self):
        assert self._goes_on(), f"{self.client.name} ended with {self._process.returncode}:\n{self.output}"
        return self._request

    def _goes_on(self):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._request is None and self._process.poll() is None:
            assert time.monotonic() < deadline, f"{self.client.name} hangs:\n{self.output}"
            with suppress(queue.Empty):
                self._request = self._line.requests.get(timeout=0.05)
        return self._request is not None

    def _answer(self, step, window_is_full=False):
        self._waiting()
        self._request = None
        self._line.steps.put((step, _A_FULL_WINDOW if window_is_full else _FEW_TOKENS))

    def shell(self, command, *, window_is_full=False):
        self._answer(self.client.shell(command), window_is_full)
        return self.news

    def call(self, tool, /, **arguments):
        self._answer(Call(tool, arguments))
        return self.news

    def delegate(self):
        """Start a sub-agent in the background, and return its side of the conversation."""
        self._answer(self.client.delegate(SUB_TASK))
        sub_agent = copy.copy(self)
        sub_agent._line = self._model.sub_agent
        return sub_agent

    def say(self, text):
        """End the turn, without waiting for what comes of that."""
        self._answer(text)

    def has_ended(self):
        return not self._goes_on()

    def write(self, path, content):
        self._answer(self.client.write(self.project / path, content))
        return self.news

    def edit(self, path, old, new):
        for call in self.client.edit(self.project / path, old, new):
            self._answer(call)
        return self.news

    def mcp(self, tool, /, **arguments):
        """A client may begin before its servers are up, and a model calls only the tools that it is offered."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not re.search("mcp_+(plugin_)?coldboot|coldboot[-_]recall", json.dumps(self._waiting())):
            assert time.monotonic() < deadline, f"{self.client.name} offers no tool of ours:\n{self.output}"
            time.sleep(0.5)
            self.shell("true")
        self._answer(self.client.mcp(tool, arguments))
        return self.news

    def stop(self, text, *, window_is_full=False):
        """Try to end the turn. Returns what the model is sent back with, or None if the client ends."""
        self._answer(text, window_is_full)
        if self._goes_on():
            return self.news
        assert self._process.returncode == 0, self.output
        return None

    def kill(self):
        """The client's own process group. What it started in other groups ends when its pipes close."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
