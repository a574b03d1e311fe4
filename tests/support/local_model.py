"""A real SmolLM2 behind Ollama on loopback, started by ../shared/tools/local-model."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import coldboot
from support import processes, shared

TOOL = shared.FOLDER.parent / "tools" / "local-model"
_FIRST_START = 1800  # seconds: it installs Ollama and converts the weights
_ENVIRONMENT = dict(os.environ)  # before a test swaps HOME, under which the tool keeps its downloads
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server(NamedTuple):
    size: str
    port: int
    pid: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def model(self):
        """It runs on one thread, which on busy cores is several times faster than two."""
        return f"smollm2-{self.size.lower()}"

    def post(self, route, **body):
        request = json.dumps({"model": self.model, "stream": False, **body}).encode()
        with _opener.open(f"{self.url}/api/{route}", request, timeout=3600) as response:
            return json.load(response)

    def reload(self):
        """Load the model afresh, with no prompt in its cache."""
        self.post("generate", keep_alive=0)
        self.post("generate")

    def cpu_seconds(self):
        return _cpu_ticks(self.pid) / os.sysconf("SC_CLK_TCK")


def _cpu_ticks(pid):
    """Of a process and all that descend from it, living or ended."""
    own = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            own += sum(map(_cpu_ticks, listing.read_text().split()))
    return own


@contextmanager
def serving(size):
    """`size` is 135M, 360M or 1.7B. To use a server that is running, set the like of SMOLLM2_1_7B=PORT,PID."""
    given = os.environ.get(f"SMOLLM2_{size.replace('.', '_')}")
    with nullcontext(Server(size, *map(int, given.split(",")))) if given else _started(size) as server:
        server.post("create", parameters={"num_thread": 1}, **{"from": "smollm2"})
        yield server


@contextmanager
def _started(size):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    environment = _ENVIRONMENT | {"PORT": str(port)}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([TOOL, size], env=environment, stdout=log, stderr=log, start_new_session=True)
        server, deadline = Server(size, port, process.pid), time.monotonic() + _FIRST_START
        try:
            while not _answers(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{TOOL} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.2)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the runner that holds the model
            process.wait()


def _answers(server):
    with suppress(OSError), _opener.open(f"{server.url}/api/version", timeout=5):
        return True
    return False


def run_across_a_kill(server, folder, task, reply_tokens, steps=3):
    """`coldboot run`, killed once its first reply is in the journal, and then the same command again.

    Returns the entries as the kill left them, and the second process's JSON.
    """
    command = [sys.executable, "-m", "coldboot", "-C", folder, "run", task, "--model", f"ollama:{server.model}"]
    command += ["--setting=temperature=0", f"--setting=max_tokens={reply_tokens}", f"--max-steps={steps}", "--json"]
    options = {"env": os.environ | {"OLLAMA_BASE_URL": f"{server.url}/v1"}, "text": True}
    with coldboot.open(folder) as ws, tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=log, stderr=log, **options) as first:
            while first.poll() is None and not ws.journal.entries(kind="agent.reply"):
                time.sleep(0.02)
            first.kill()
        log.seek(0)
        assert first.returncode == processes.KILLED, log.read()
        before = ws.journal.entries()
    second = subprocess.run(command, capture_output=True, check=False, **options)
    assert second.stdout, second.stderr
    return before, json.loads(second.stdout)
