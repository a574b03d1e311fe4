"""A real HTTP receiver on loopback that keeps its own ledger, and a client for it."""

import http.client
import json
import threading
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import ThreadingMixIn
from urllib.parse import quote, unquote

import coldboot


class Bank(ThreadingMixIn, HTTPServer):
    """Books each POST as a payment. Unless `dedupes` is set, it books a repeated key again."""

    daemon_threads = True

    def __init__(self, *, dedupes=False, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.port = self.server_address[1]
        self.dedupes = dedupes
        self.requests = []
        self.payments = []
        self.status = 200
        self.before_reply = lambda: None
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def process_request(self, request, address):
        """Book in the order of arrival, so that a lookup never overtakes the request that it asks about."""
        booked = threading.Event()
        self.booked = booked
        super().process_request(request, address)
        booked.wait(5)

    def handle_error(self, request, address):
        """Clients are killed in the middle of requests."""

    def keys(self):
        return [payment["key"] for payment in self.payments]

    def duplicates(self):
        return sum(count - 1 for count in Counter(self.keys()).values())


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        self.booked = self.server.booked
        try:
            super().handle()
        finally:
            self.booked.set()

    def _find(self):
        key = unquote(self.path[1:])
        return key, next((payment for payment in self.server.payments if payment["key"] == key), None)

    def do_POST(self):
        bank, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with bank.lock:
            key, payment = self._find()
            bank.requests.append({"key": key, **body})
            if payment is None or not bank.dedupes:
                payment = {"key": key, "receipt": len(bank.payments) + 1, **body}
                bank.payments.append(payment)
        self.booked.set()
        bank.before_reply()
        self._reply(bank.status, payment)

    def do_GET(self):
        payment = self._find()[1]
        self._reply(200 if payment else 404, payment)

    def _reply(self, status, body):
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class Client:
    def __init__(self, port, timeout=30):
        self.port, self.timeout = int(port), timeout

    def _request(self, method, key, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=self.timeout)) as connection:
            try:
                connection.connect()
            except ConnectionRefusedError:
                if method == "POST":
                    raise coldboot.NotDone("connection refused") from None
                raise
            connection.request(method, f"/{quote(key)}", body and json.dumps(body))
            response = connection.getresponse()
            if response.status >= 500:
                raise OSError(f"HTTP {response.status}")
            return json.loads(response.read())

    def pay(self, key, cents, request_id=None):
        return self._request("POST", key, {"cents": cents, "request_id": request_id})

    def find(self, key):
        if payment := self._request("GET", key):
            return payment
        raise coldboot.NotDone
