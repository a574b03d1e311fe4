"""The PostgreSQL store: a commit beside a bare durable insert, many writers at once, and recall beside SQLite's."""

import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from statistics import quantiles
from typing import NamedTuple
from unittest.mock import patch

import psycopg
import recall
from measure import heading, ratio, row, score, scratch, side_by_side, succeed
from support import locomo, model, postgres

import coldboot

VALUE = "v" * 100
ROUNDS, SECONDS, WRITERS = 2000, 5, (1, 4, 16)


def stored_at(url):
    return patch.dict(os.environ, COLDBOOT_STORE=url or "")


@contextmanager
def inserting(url):
    """Each call is one prepared INSERT in a transaction of its own."""
    with psycopg.connect(url, autocommit=True) as connection:
        yield lambda: connection.execute("INSERT INTO bare (value) VALUES (%s)", [VALUE], prepare=True)


@contextmanager
def committing(url, write=lambda ws, key: ws.kv.put(key, VALUE)):
    """Each call writes a new key, in a run that holds a lease."""
    run, numbers = os.urandom(6).hex(), count()
    with stored_at(url), tempfile.TemporaryDirectory() as folder, coldboot.open(folder, run=run) as ws:
        yield lambda: write(ws, f"{run}/{next(numbers)}")


def paying(url):
    """Each call is an effect, which is two commits."""
    return committing(url, lambda ws, key: ws.effects.once(key, int))


def one_commit(server):
    heading("One writer on PostgreSQL, median", "", "ms of client CPU (wall)", "Wall time, in inserts", "Target")
    numbers = count()
    with inserting(server.url()) as insert, committing(server.new_workspace()) as commit:
        bare, small = side_by_side([insert, commit], ROUNDS)
        row("A bare durable insert", bare, "", "")
        row("A small commit", small, *ratio(small.wall / bare.wall, at_most=4))
        with stored_at(server.new_workspace()), scratch(run="bench") as ws:
            for name, action in {
                "A note": lambda: ws.notes.add(f"The lift in building {next(numbers)} is stuck."),
                "A cell": lambda: succeed(ws, f"x = {next(numbers)}"),
                "An effect, which is two commits": lambda: ws.effects.once(f"pay:{next(numbers)}", int),
            }.items():
                bare, cost = side_by_side([insert, action], ROUNDS // 4)
                row(name, cost, f"{cost.wall / bare.wall:.2f}x", "")


class Rate(NamedTuple):
    per_second: float
    slow: float  # the 99th percentile of one write's time

    @classmethod
    def of(cls, writers):
        slow = quantiles((wait for waits in writers for wait in waits), n=100)[-1]
        return cls(sum(len(waits) / sum(waits) for waits in writers), slow)

    def __str__(self):
        return f"{self.per_second:,.0f} ({self.slow * 1000:.1f})"


def _waits(write, start):
    write()
    start.wait()
    waits, last = [], time.perf_counter()
    end = last + SECONDS
    while last < end:
        write()
        waits.append((now := time.perf_counter()) - last)
        last = now
    return waits


def _write(writer, url, start, results):
    with writer(url) as write:
        results.put(_waits(write, start))


def in_threads(url, threads):
    start = threading.Barrier(threads)
    with committing(url) as write, ThreadPoolExecutor(threads) as pool:
        return Rate.of(list(pool.map(_waits, [write] * threads, [start] * threads)))


def together(writer, urls):
    """A process for each URL."""
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(len(urls)), context.Queue()
    processes = [context.Process(target=_write, args=(writer, url, start, results)) for url in urls]
    for process in processes:
        process.start()
    each = [results.get(timeout=SECONDS + 300) for _ in processes]
    for process in processes:
        process.join()
    return Rate.of(each)


def many_writers(server):
    columns = "Bare inserts", "Processes in one workspace", "Threads in one", "A workspace each", "Effects in one"
    heading("Commits per second on PostgreSQL (99th percentile, ms)", "Writers", *columns)
    rates = {}
    for writers in WRITERS:
        shared = server.new_workspace()
        rates[writers] = together(committing, [shared] * writers), in_threads(shared, writers)
        row(
            writers,
            together(inserting, [server.url()] * writers),
            *rates[writers],
            together(committing, [server.new_workspace() for _ in range(writers)]),
            together(paying, [shared] * writers),
        )
        with stored_at(shared), scratch() as ws:
            if problems := ws.journal.verify().problems:
                raise RuntimeError(problems)
    gains = (ratio(many.per_second / one.per_second, at_least=1) for one, many in zip(rates[1], rates[16], strict=True))
    row("16 against 1", "", *(f"{gain} ({target})" for gain, target in gains), "", "")


def _recall_on(new_url, conversations):
    scores = []
    for conversation in conversations:
        with stored_at(new_url()):
            scores.append(recall.ours(conversation, recall.exact))
    return recall.means(scores)


def same_recall(server, *, with_model):
    conversations = locomo.conversations()
    name = "with the model" if with_model else "no model"
    with model.switched(with_model):
        local = _recall_on(lambda: None, conversations)
        row(f"SQLite, {name}", *(f"{each:.1f}" for each in local))
        pairs = zip(_recall_on(server.new_workspace, conversations), local, strict=True)
        row(f"PostgreSQL, {name}", *(score(ours, at_least=round(theirs - 1, 1)) for ours, theirs in pairs))


def main():
    with postgres.Server(durable=True) as server:
        print(f"\nPostgreSQL {server.sql('SHOW server_version')[0][0]}, with fsync, on a unix socket of this machine")
        server.sql("CREATE TABLE bare (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, value text)")
        with model.switched(False):
            one_commit(server)
            many_writers(server)
        heading("Evidence recall on LoCoMo, by store", "Tokens", *(f"{each:,}" for each in recall.BUDGETS))
        same_recall(server, with_model=False)
        same_recall(server, with_model=True)
