"""The example, unchanged, on PostgreSQL: 2,000 customers, 200 of them at once, and three kills."""

import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from support import postgres
from support.receiver import Bank

import coldboot

pytestmark = [pytest.mark.system, pytest.mark.cold, pytest.mark.timeout(1500)]
EXAMPLE = Path(__file__).parents[2] / "examples/support_server.py"
CUSTOMERS, AT_ONCE, CONNECTIONS = 2000, 200, 20


class Model(ThreadingHTTPServer):
    """It refunds what the last message asks for, in other words each time."""

    request_queue_size, daemon_threads = 1024, True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)
        self.mixed = []

    def handle_error(self, request, address):
        """Its caller gets killed."""


class Answer(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if not body:  # its caller was killed after the headers
            return
        if len(set(re.findall(r"mark\d{4}z", body))) != 1:
            self.server.mixed.append(body)
        last = json.loads(body)["messages"][-1]
        message = {"role": "assistant", "content": last["content"]}
        if asked := re.fullmatch(r"Refund (\d+) cents of (\S+)", last["content"]):
            arguments = json.dumps({"order": asked[2], "cents": int(asked[1]), "memo": os.urandom(4).hex()})
            call = {
                "id": os.urandom(4).hex(),
                "type": "function",
                "function": {"name": "refund", "arguments": arguments},
            }
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        self.send_response(200), self.send_header("Content-Type", "application/json"), self.end_headers()
        self.wfile.write(json.dumps({"id": "1", "object": "chat.completion", "choices": [choice]}).encode())

    def log_message(self, *arguments):
        pass


def marker(number):
    return f"mark{number:04}z"


def test_no_refund_is_repeated_or_missing_and_an_erased_customer_leaves_no_trace(folder, monkeypatch):
    monkeypatch.setattr(Bank, "request_queue_size", 1024)
    with postgres.Server() as server, Bank() as bank, Model() as model, socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close(), threading.Thread(target=model.serve_forever, daemon=True).start()
        server.sql(f"CREATE ROLE support LOGIN PASSWORD 'secret' CONNECTION LIMIT {CONNECTIONS}")
        server.sql("CREATE DATABASE shop OWNER support")
        url = server.url("shop", database="shop", user="support:secret")
        settings = {
            "BANK_URL": f"http://127.0.0.1:{bank.port}",
            "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}",
        }
        settings |= {"COLDBOOT_STORE": url, "OPENAI_API_KEY": "none", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        running, most, answered, over = [], [0], [], threading.Event()

        ended = threading.Event()

        def start():
            running.append(subprocess.Popen([sys.executable, EXAMPLE, str(port)], env=os.environ | settings))

        def http(method, path, body=None):
            deadline = time.monotonic() + 600
            while True:
                request = Request(f"http://127.0.0.1:{port}{path}", body and json.dumps(body).encode(), method=method)
                try:
                    return json.load(build_opener(ProxyHandler({})).open(request, timeout=300))
                except (OSError, HTTPException) as error:
                    assert not hasattr(error, "code") and time.monotonic() < deadline and not ended.is_set(), error
                    time.sleep(0.5)

        def ask(number, id="m1"):
            text = f"Refund {50_000 if number % 50 == 0 else 500} cents of order-{marker(number)}"
            answered.append(reply := http("POST", f"/customers/{marker(number)}/messages", {"id": id, "text": text}))
            return reply

        def watch():
            kills = [CUSTOMERS * share // 4 for share in (1, 2, 3)]
            while not over.wait(0.2):
                most[0] = max(
                    most[0], server.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'support'")[0][0]
                )
                if kills and len(answered) >= kills[0]:
                    kills.pop(0), running[-1].kill(), running[-1].wait(), start()

        start()
        with ThreadPoolExecutor(AT_ONCE + 1) as pool:
            watching = pool.submit(watch)
            try:
                numbers = random.Random(7).sample(range(CUSTOMERS), CUSTOMERS)
                replies = dict(zip(numbers, pool.map(ask, numbers), strict=True))
                over.set(), watching.result()

                waiting = http("GET", "/staff/waiting")
                assert {each["tenant"] for each in waiting} == {marker(n) for n in range(0, CUSTOMERS, 50)}
                assert {n for n, reply in replies.items() if reply["waiting"]} == set(range(0, CUSTOMERS, 50))
                for each in waiting:
                    assert (
                        "receipt" in http("POST", "/staff/decisions", each | {"approve": True, "by": "grace"})["reply"]
                    )
                assert sorted(bank.keys()) == [f"refund:order-{marker(n)}" for n in range(CUSTOMERS)]
                assert all("receipt" in reply["reply"] for reply in replies.values() if not reply["waiting"])
                assert (len(running), model.mixed, http("GET", "/staff/waiting")) == (4, [], []) and most[
                    0
                ] < CONNECTIONS

                assert postgres.rows_with(server, marker(7), database="shop")
                http("DELETE", f"/customers/{marker(7)}")
                assert postgres.rows_with(server, marker(7), database="shop") == []
                files = [each for each in folder.rglob("*") if each.is_file()]
                assert files and not any(marker(7).encode() in bytes(each) + each.read_bytes() for each in files)
                assert "erased" in ask(7, "m2")["reply"] and len(bank.payments) == CUSTOMERS
                print(f"At most {most[0]} connections.")
            finally:
                over.set(), ended.set()
                with suppress(OSError):
                    running[-1].kill(), running[-1].wait(), model.shutdown()
        with coldboot.open(folder, store=url, tenant=marker(50)) as tenant:
            assert tenant.journal.verify().ok and tenant.effects.list()[0].approved_by == "grace"
