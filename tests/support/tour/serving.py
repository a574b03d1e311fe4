"""Tenants, approvals and the frameworks' plug-ins."""

import asyncio
import os
from unittest.mock import patch

from langgraph.checkpoint.base import empty_checkpoint

import coldboot
from coldboot.integrations import DurableCheckpointer, DurableSession, DurableStore
from support.receiver import Bank
from support.tour.driving import run


def tenants():
    for name in ("ada", "bob"):
        run(f"--tenant {name} kv put plan true")
        run(f"--tenant {name} once refund:1 --approval -- true", status=1)
    run("tenants list")
    run("tenants waiting")
    run("--tenant bob effects approve refund:1 --by grace --reason 'It is due.'")
    run("--tenant bob once refund:1 --approval -- true")
    run("tenants erase bob --yes")
    with Bank() as phone, patch.dict(os.environ, COLDBOOT_NOTIFY=f"json://127.0.0.1:{phone.port}/notice"):
        run("once told:1 --approval -- true", status=1)
    run("effects deny told:1")


def frameworks():
    with coldboot.open() as ws:
        with ws.transaction():
            ws.kv.put("left", 1), ws.kv.put("right", 1)
        saver = DurableCheckpointer(ws)
        saver.put({"configurable": {"thread_id": "a"}}, empty_checkpoint(), {}, {})
        saver.copy_thread("a", "b"), saver.delete_thread("a")
        DurableStore(ws).put(("ada",), "diet", {"likes": "pizza"})
        asyncio.run(DurableSession(ws, "chat").add_items([{"role": "user", "content": "Hello."}]))
