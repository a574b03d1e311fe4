"""The plug-in for LangGraph: a checkpointer, which also makes tools effects. `_langgraph_store.py` has the store."""

import asyncio
import builtins
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from coldboot.base.errors import BadInput
from coldboot.base.threads import in_thread
from coldboot.integrations._effects import Declared, ToolEffects
from coldboot.integrations._langgraph_checkpoints import Checkpoints, Saved
from coldboot.integrations._langgraph_tools import as_effects
from coldboot.integrations._places import Places, ToTenant, Where
from coldboot.workspace.internals import internals


class DurableCheckpointer(BaseCheckpointSaver[str]):
    """A checkpointer that stores only what each step changed.

    `effects` maps a tool's name to its key template, and applies to the tools that are passed through `tools`.
    `tenant` is a function from a run's config to the name of its tenant.
    """

    def __init__(
        self,
        workspace: Where = None,
        *,
        effects: Declared | None = None,
        tenant: ToTenant = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self._effects = ToolEffects(effects)
        self._places = Places(workspace, tenant, has_effects=bool(self._effects.by_tool))

    def tools(self, tools: Sequence[BaseTool | Callable[..., Any]]) -> builtins.list[BaseTool]:
        """The same tools, of which those that `effects` names run as effects."""
        return as_effects(tools, self._effects, self._places, self.serde)

    def _in(self, config: RunnableConfig | None, *, is_start: bool = False) -> Checkpoints:
        return Checkpoints(internals(self._places.of(config or {}, is_start=is_start)).session, self.serde)

    def _of_thread(self, thread_id: str) -> Checkpoints:
        return self._in({"configurable": {"thread_id": thread_id}}, is_start=True)

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        stored = self._in(config, is_start=not config["configurable"].get("checkpoint_ns"))
        saved = stored.find(*_thread_of(config), get_checkpoint_id(config))
        return self._tuple(stored, saved, config) if saved else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        stored, given = self._in(config, is_start=True), (config or {}).get("configurable", {})
        thread, end = given.get("thread_id"), get_checkpoint_id(before) if before else None

        def is_wanted(saved: Saved) -> bool:
            if (given.get("checkpoint_id") or saved.id) != saved.id or (end and saved.id >= end):
                return False
            metadata = stored.metadata(saved) if filter else {}
            return all(metadata.get(name) == value for name, value in (filter or {}).items())

        found = stored.every(None if thread is None else str(thread), given.get("checkpoint_ns"))
        for saved in islice(builtins.filter(is_wanted, found), None if limit is None else max(limit, 0)):
            yield self._tuple(stored, saved, config)

    def _tuple(self, stored: Checkpoints, saved: Saved, asked: RunnableConfig | None) -> CheckpointTuple:
        return CheckpointTuple(
            self._config(asked, saved.thread, saved.namespace, saved.id),
            stored.checkpoint(saved),
            stored.metadata(saved),
            self._config(asked, saved.thread, saved.namespace, saved.parent) if saved.parent else None,
            [(each.task, each.channel, each.value) for each in stored.writes(saved)],
        )

    def _config(self, asked: RunnableConfig | None, thread: str, namespace: str, id: str) -> RunnableConfig:
        """With tenants it keeps the caller's own fields, since it comes back and has to lead to the same tenant."""
        given = (asked or {}).get("configurable", {})
        fields = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}
        if str(given.get("thread_id")) == thread:
            fields["thread_id"] = given["thread_id"]
        if not self._places.has_tenants:
            return {"configurable": fields}
        own = {name: value for name, value in given.items() if not name.startswith(("__", "checkpoint_"))}
        return {"configurable": own | fields, "metadata": (asked or {}).get("metadata", {})}

    # Writing

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, parent = _thread_of(config), get_checkpoint_id(config)
        self._in(config).put(*thread, parent, checkpoint, get_checkpoint_metadata(config, metadata), new_versions)
        return self._config(config, *thread, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        saved = *_thread_of(config), config["configurable"]["checkpoint_id"]
        self._in(config).put_writes(saved, task_id, task_path, writes)

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Its random end keeps the versions on two forks of a thread apart."""
        number = 0 if current is None else int(str(current).partition(".")[0])
        return f"{number + 1:010}.{os.urandom(4).hex()}"

    def delete_thread(self, thread_id: str) -> None:
        self._of_thread(thread_id).delete_thread(str(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        if wanted := set(map(str, run_ids)):
            stored = self._in(None)
            stored.remove([each for each in stored.every(None) if str(stored.metadata(each).get("run_id")) in wanted])

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = self._of_thread(source_thread_id), self._of_thread(target_thread_id)
        source.copy_thread(str(source_thread_id), target, str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise BadInput(f"There is no strategy {strategy!r}.", hint="Use keep_latest or delete.")
        for thread in thread_ids:
            if strategy == "delete":
                self.delete_thread(thread)
            else:
                stored = self._of_thread(thread)
                stored.remove(_needless(stored, stored.every(str(thread))))

    # The same, for a graph that is run with `await`

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await in_thread(self.get_tuple, config)

    async def alist(self, config: RunnableConfig | None, **which: Any) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, **which)
        while each := await in_thread(lambda: next(found, None)):
            yield each

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await asyncio.shield(in_thread(self.put, *args, **kwargs))

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.shield(in_thread(self.put_writes, *args, **kwargs))

    async def adelete_thread(self, thread_id: str) -> None:
        await in_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await in_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await in_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await in_thread(self.prune, thread_ids, strategy=strategy)


def _thread_of(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns") or ""


def _needless(stored: Checkpoints, newest_first: list[Saved]) -> list[Saved]:
    """All but each namespace's latest, and the ancestors whose writes a DeltaChannel of that is rebuilt from."""
    rest = {(each.namespace, each.id): each for each in newest_first}
    for latest in {each.namespace: each for each in reversed(newest_first)}.values():
        missing, saved = (
            set(stored.metadata(latest).get("counters_since_delta_snapshot") or ()),
            rest.pop((latest.namespace, latest.id)),
        )
        while (missing := missing - saved.record.value["channels"].keys()) and (saved.namespace, saved.parent) in rest:
            saved = rest.pop((saved.namespace, saved.parent or ""))
    return list(rest.values())
