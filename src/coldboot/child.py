"""The worker process: a kernel at the far end of a channel. It never opens the store."""

import os
import sys
from contextlib import suppress
from typing import Any

from coldboot.base import data, secrets
from coldboot.base.system import lineage, processes
from coldboot.runtime.engines.channel import Channel, HostLink, ServiceProxy
from coldboot.runtime.kernel.kernel import Kernel
from coldboot.runtime.output import NoInput
from coldboot.workspace.current import install_cell_workspace


def main(*handles: int) -> None:
    """Run the cells that the host sends. It ends with its host, or a cell could act unrecorded."""
    channel = Channel(processes.join_host(*handles))
    channel.send_data("ready", data.WireEncoder())
    sys.argv = [""]
    if not lineage.MARKS_EACH_THREAD:
        inherited = lineage.mark()
        lineage.mark_new_processes(lambda: inherited)
    link, kernel = HostLink(channel), None
    while True:
        try:
            job, stopper = link.next_job()
        except (EOFError, OSError):
            return
        if kernel is None:
            kernel = Kernel(job["project"])
            link.in_sandbox = kernel.namespace.heap.stores_data = job.get("in_sandbox", False)
            install_cell_workspace(kernel, job["branch"], link.call)
        _prepare(job, kernel, link)
        streams = sys.stdout, sys.stderr
        host = ServiceProxy(link.call, "host")
        options = {name: job[name] for name in ("last_stands", "claims_files")}
        outcome = kernel.run(job["code"], host, job["ambient"], stopper, **options)
        for stream in (*streams, sys.stdout, sys.stderr, sys.__stdout__ or sys.stdout):
            with suppress(Exception):
                stream.flush()
        link.end_job(outcome)


def _prepare(job: dict[str, Any], kernel: Kernel, link: HostLink) -> None:
    """Give the next cell the host's folder, environment and provided objects."""
    if "surroundings" in job:
        folder, environment, sys.path[:] = job["surroundings"]
        os.environ.clear()
        os.environ.update(environment)
        with suppress(OSError, TypeError):
            os.chdir(folder)
    for key in job.get("keys", ()):  # variables are described here, and not in the host
        secrets.watch_for(key)
    namespace = kernel.namespace
    namespace.provide(namespace.provided | {name: link.adopt(thing) for name, thing in job["provided"].items()})
    # Fresh for each cell, in case the last one closed or replaced them.
    sys.modules["__main__"], sys.stdin = namespace.module, NoInput()
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        with suppress(OSError):
            stream = open(descriptor, "w", 1, "utf-8", "backslashreplace", "\n", closefd=False)  # noqa: SIM115
            setattr(sys, name, stream)
