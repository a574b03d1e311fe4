"""Durability for an agent that you already have. Each name imports its framework when it is first used.

A plug-in is one module that knows its framework, and is made of shared ones that know none:

- `_tasks`: a `PluginTask` for each run of the agent. It has the boot text, the notes and a window that survives a kill.
- `_effects`: the tools that are effects, and what the model is told when a call is not sent.
- `_owners`: whose task it is, and so what it may see.
- `_places`: the workspace or the tenant that a run works in.
- `_values` and `_items`: a tool's arguments and results, and a session's items, in their stored form.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from coldboot.base.libraries import needing

if TYPE_CHECKING:
    from coldboot.integrations._claude import DurableSessionStore
    from coldboot.integrations._langgraph import DurableCheckpointer
    from coldboot.integrations._langgraph_store import DurableStore
    from coldboot.integrations._openai_agents import DurableSession
    from coldboot.integrations._pydantic_ai import DurableCapability
    from coldboot.integrations._smolagents import DurableExecutor

__all__ = [
    "DurableCapability",
    "DurableCheckpointer",
    "DurableExecutor",
    "DurableSession",
    "DurableSessionStore",
    "DurableStore",
]

# The module of each name, and the extra that it needs.
_PLUG_INS = {
    "DurableCapability": ("_pydantic_ai", "agent"),
    "DurableExecutor": ("_smolagents", "smolagents"),
    "DurableCheckpointer": ("_langgraph", "langgraph"),
    "DurableStore": ("_langgraph_store", "langgraph"),
    "DurableSession": ("_openai_agents", "openai-agents"),
    "DurableSessionStore": ("_claude", "claude"),
}


def __getattr__(name: str) -> object:
    if name not in _PLUG_INS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, extra = _PLUG_INS[name]
    with needing(extra):
        return getattr(import_module(f"{__name__}.{module}"), name)
