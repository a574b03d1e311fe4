"""Functions for jobs to call. Each test has a copy in its project's folder."""

import os
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import coldboot


def double(ws, value):
    ws.kv.put("doubled_in", ws.run)
    return value * 2


async def later(ws):
    return "awaited"


def lazy(ws):
    yield


def broken(ws):
    raise ValueError("no such invoice")


def unstorable(ws):
    return object()


def remember(ws, words):
    page = ws.boot().text
    ws.handoff(words)
    return page


def tell_the_store(ws):
    print(os.environ["COLDBOOT_STORE"])
    return os.environ["COLDBOOT_STORE"]


def _is_first(name):
    with suppress(FileExistsError):
        Path(name).touch(exist_ok=False)
        return True
    return False


def _post(port, key, then_die):
    request = urllib.request.Request(f"http://127.0.0.1:{port}/{key}", b"{}")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    if then_die and _is_first("died"):
        os.kill(os.getpid(), 9)
    return "paid"


def pay(ws, port, key="pay", then_die=False, lookup=False, **options):
    return ws.effects.once(
        key, _post, (port, key, then_die), lookup=(lambda key: "found") if lookup else None, **options
    )


def pay_on_the_first_attempt(ws, port):
    if _is_first("tried"):
        pay(ws, port, then_die=True)


def pay_once_let_go(ws, port):
    """The first attempt waits for the file `go`, and leaves word if it is then refused."""
    if _is_first("waiting"):
        while not Path("go").exists():
            time.sleep(0.05)
        try:
            return pay(ws, port, key="from-the-first-attempt")
        except coldboot.Conflict:
            Path("fenced").touch()
            raise
    return pay(ws, port)


def pay_slowly(ws, settle_for):
    """The first request hangs, and the receiver knows nothing of it. Returns how long the second waited."""

    def send():
        if _is_first("sent"):
            time.sleep(600)
        return time.time() - Path("sent").stat().st_mtime

    def lookup(key):
        raise coldboot.NotDone("No such payment.")

    return ws.effects.once("pay", send, lookup=lookup, settle_for=settle_for)


def pay_large_ones_if_approved(ws, amounts):
    pay = ws.effects.wrap(_charge, key="pay:{cents}", approval=lambda cents: cents > 100)
    return list(map(pay, amounts))


def _charge(cents):
    return cents
