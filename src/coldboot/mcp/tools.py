"""The tools that a model can call. What only a person may decide is not among them."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from coldboot import clients
from coldboot.base import config, secrets
from coldboot.base.errors import BadInput, NotFound, Refused
from coldboot.base.text import counted, one_line, some
from coldboot.mcp.protocol import Json, ToolAnswer
from coldboot.runtime.host.cell_entries import Cell
from coldboot.workspace.facade import Workspace

# A tool's annotations, by which a client decides whether to ask its user first
_READS = {"readOnlyHint": True, "openWorldHint": False}
_WRITES = {"destructiveHint": False, "openWorldHint": False}  # the journal keeps what is replaced
_RUNS_CODE = None  # the protocol's defaults already assume the worst

_MOST_LINES, _MOST_PROBLEMS = 100, 5
_LONGEST_RECEIPT, _LONGEST_VALUE = 20_000, 2000  # characters


class Tool(BaseModel):
    """One call of a tool. A subclass's docstring is the tool's description, and its fields are the arguments."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    hints: ClassVar[dict[str, bool] | None]

    def answer(self, ws: Workspace) -> str | ToolAnswer:
        """Do the work. Text is a success."""
        raise NotImplementedError

    @classmethod
    def named(cls) -> str:
        return cls.__name__.lower()

    @classmethod
    def listing(cls) -> Json:
        """The tool as `tools/list` gives it. Every request to the model carries this, so it is kept short."""
        full = cls.model_json_schema()
        schema = {"type": "object", "properties": {name: _lean(each) for name, each in full["properties"].items()}}
        if "required" in full:
            schema["required"] = full["required"]
        listing = {"name": cls.named(), "description": " ".join(full["description"].split()), "inputSchema": schema}
        return listing | {"annotations": cls.hints} if cls.hints else listing

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        """Check a call's arguments. A null counts as left out, as do those that a client adds to every tool."""
        nullable = [name for name, field in cls.model_fields.items() if field.annotation is Any]
        added = [name for client in clients.every() for name in client.added_arguments]
        given = {name: value for name, value in arguments.items() if value is not None or name in nullable}
        try:
            return cls.model_validate({name: value for name, value in given.items() if name not in added})
        except ValidationError as error:
            problems = [f"{one_line(str(each['loc'][0]), 50)}: {each['msg']}" for each in error.errors()]
            raise BadInput(
                f"The arguments of {cls.named()} are wrong. {'; '.join(problems[:_MOST_PROBLEMS])}.",
                hint=f"It takes {', '.join(cls.model_fields) or 'none'}.",
            ) from None

    def require(self, *names: str) -> None:
        """Raises BadInput if the call lacks one of these arguments, which only some of its actions need."""
        if missing := [name for name in names if name not in self.model_fields_set]:
            raise BadInput(f"This call lacks {' and '.join(missing)}.", hint=f"Give {' and '.join(names)}.")


def _lean(field: Json) -> Json:
    """An argument's schema without its title, an empty default, or the choice of null."""
    field = field | field.get("anyOf", [{}])[0]
    return {
        name: value for name, value in field.items() if name not in ("title", "anyOf") and value not in (None, "", [])
    }


def _json(value: object) -> str:
    def spelled(other: object) -> str:
        return f"x'{other.hex()}'" if isinstance(other, bytes) else str(other)

    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=spelled)


def _listed(lines: Iterable[str], *, none: str, more: str) -> str:
    """The first lines of a list. `none` stands for an empty one, and `more` says how to get what is cut."""
    shown = list(lines)
    if len(shown) > _MOST_LINES:
        shown[_MOST_LINES:] = [f"({len(shown) - _MOST_LINES:,} more. {more})"]
    return "\n".join(shown) or none


class Boot(Tool):
    """Get this run's first page: identity, rules, what earlier runs left, and status. Call it first, unless that
    page is already in your context."""

    hints = _WRITES
    job: str | None = Field(None, description="What this run is to do")
    budget: int | None = Field(None, description="Tokens")

    def answer(self, ws: Workspace) -> str:
        return ws.boot(self.job, budget=self.budget).text


class Exec(Tool):
    """Run Python in the project. Variables outlive this conversation; a cell that fails is rolled back. Returns what
    it prints and its last expression. coldboot.current() has .records.add(table, rows) and .effects.once(key, fn)."""

    hints = _RUNS_CODE
    code: str
    timeout: float = Field(60, description="Seconds")

    async def run(self, ws: Workspace) -> ToolAnswer:
        """In place of `answer`, since a cell can be cancelled."""
        cell = await ws.aexec(self.code, timeout=self.timeout)
        return ToolAnswer(_outcome(cell) or "Done, with no output.", is_error=not cell.ok)


def _outcome(cell: Cell) -> str:
    parts = [cell.stdout, cell.value, cell.stderr and f"stderr:\n{cell.stderr}"]
    parts += [f"Effect {each.key} was done before, and was not sent again." for each in cell.effects if each.replayed]
    parts += [f"Not stored: {name}: {reason}" for name, reason in cell.lost.items()]
    if cell.error:
        hint = f"Hint: {cell.error.hint or 'Fix the cell and run it again.'}"
        traceback = cell.error.traceback.rstrip().removesuffix(hint)
        parts += [traceback, f"Error: The cell failed and was rolled back (entry {cell.seq}).", hint]
    elif cell.changed:
        parts.append(f"(Entry {cell.seq} wrote {one_line(', '.join(cell.changed), 300)}.)")
    if cell.ok and cell.files:
        parts.append(f"(It changed {some(cell.files, 10)}.)")
    return "\n".join(part.rstrip("\n") for part in parts if part)


class Vars(Tool):
    """Describe exec's stored variables without loading them. With a name, also that one's columns."""

    hints = _READS
    name: str = ""

    def answer(self, ws: Workspace) -> str:
        found = [ws.vars.describe(self.name)] if self.name else ws.vars.descriptions()
        found.sort(key=lambda each: -each.seq)
        lines = [f"{each.name}: {each.summary}" + (f" [{each.remark}]" if each.remark else "") for each in found]
        if self.name and found[0].columns:
            lines.append(_json(dict(zip(found[0].columns, found[0].dtypes or (), strict=False))))
        return _listed(lines, none="No variables yet.", more="`coldboot vars` lists them all.")


class Why(Tool):
    """Trace a variable, a key or an effect to the files, cells, models and approval behind it."""

    hints = _READS
    name: str

    def answer(self, ws: Workspace) -> str:
        return ws.why(self.name).text


class Recall(Tool):
    """Search notes and earlier conversations. Use it before you decide or debug something that may have come up
    before. Give an id from a hit, such as t12, as the query to read that whole turn."""

    hints = _READS
    query: str = Field(description="Plain words")
    budget: int = Field(500, description="Tokens")
    topic: str | None = None
    since: str | None = Field(None, description="Date, or 7d")
    until: str | None = None
    file: str | None = None
    conversation: str | None = None

    def answer(self, ws: Workspace) -> str:
        if re.fullmatch("t[0-9]+|c[0-9a-f]{12}", id := self.query.strip()) and ws.conversations.has(id):
            return ws.conversations.show(id).text
        filters = {name: value or None for name, value in self if name not in ("query", "budget")}
        found = ws.notes.recall(self.query, budget=self.budget, **filters)
        if found.left_out and not (found.notes or found.passages):
            return f"{counted(found.left_out, 'note')} matched, and none fits. Raise the budget."
        return found.text or "No note matches."


class Note(Tool):
    """Keep one decision, finding or mistake for later runs, with its reason. It has to make sense by itself."""

    hints = _WRITES
    text: str
    topic: str = "notes"
    id: str | None = Field(None, description="Replace this note")
    evidence: list[str] = Field([], description="run:COMMAND, file:PATH, commit:REV or entry:N")

    def answer(self, ws: Workspace) -> str:
        note = ws.notes.add(self.text, id=self.id or None, topic=self.topic, evidence=self.evidence)
        if note.is_proposal:
            return f"Proposed as a rule. Tell the user that `coldboot rules accept {note.id}` puts it in force."
        return f"Kept as note {note.id}."


class Kv(Tool):
    """Small JSON values by key. For list, key is a prefix."""

    hints = _WRITES
    action: Literal["get", "put", "delete", "list"]
    key: str = ""
    value: Any = Field(None, description="Any JSON")
    if_version: int | None = Field(None, description="Write only at this version; 0 means only if new")

    def answer(self, ws: Workspace) -> str:
        if self.action == "list":
            lines = (
                f"{each.key} (version {each.version}): {one_line(_json(each.value))}" for each in ws.kv.list(self.key)
            )
            return _listed(lines, none="No keys.", more="Give a longer prefix.")
        if self.action == "put":
            self.require("key", "value")
            return f"Stored as version {ws.kv.put(self.key, self.value, if_version=self.if_version)}."
        self.require("key")
        if self.action == "get" and (item := ws.kv.get(self.key)):
            return _json({"version": item.version, "value": item.value})
        if self.action == "delete" and ws.kv.delete(self.key, if_version=self.if_version):
            return "Deleted."
        raise NotFound(f"There is no key {self.key!r}.", hint="The action list shows the keys.")


class Query(Tool):
    """Read stored tables with SQLite SQL. Without sql, list the tables and their columns."""

    hints = _READS
    sql: str = ""
    params: list[Any] = Field([], description="One for each ?")

    def answer(self, ws: Workspace) -> str:
        if not self.sql:
            tables = (
                f"{each.name}, {counted(each.rows, 'row')}: {_json(each.columns)}" for each in ws.records.tables()
            )
            return _listed(tables, none="No tables.", more="`coldboot tables` lists them all.")
        found = ws.records.select(self.sql, self.params, max_rows=_MOST_LINES, cut=True)
        lines = [_json(found.columns), *(_json(list(row.values())) for row in found.rows)]
        if found.more:
            lines.append(
                f"(Cut after {counted(len(found.rows), 'row')}. Sum up in the SQL, or page with LIMIT and OFFSET.)"
            )
        elif not found.rows:
            lines.append("(No rows.)")
        return "\n".join(lines)


class Tasks(Tool):
    """The project's tasks. Claim one before you work on it. done needs fresh, passing evidence from check."""

    hints = _WRITES
    action: Literal["list", "show", "add", "claim", "release", "done"] = "list"
    id: str = ""
    title: str = Field("", description="For add")
    after: list[str] = Field([], description="For add: ids of tasks to finish first")

    def answer(self, ws: Workspace) -> str:
        if self.action == "list":
            lines = (task.line for task in ws.tasks.list())
            return _listed(lines, none="No tasks.", more="`coldboot task list --all` lists them all.")
        if self.action == "add":
            self.require("title")
            return ws.tasks.add(self.title, after=self.after).line
        self.require("id")
        if self.action == "show":
            return f"{(task := ws.tasks.get(self.id)).line}\n\n{task.description}".strip()
        change = {"claim": ws.tasks.claim, "release": ws.tasks.release, "done": ws.tasks.done}[self.action]
        return change(self.id).line


class Check(Tool):
    """Run the project's checks, or the named one, and record the evidence. Do so before you say that work is done."""

    hints = _RUNS_CODE
    name: str | None = None

    def answer(self, ws: Workspace) -> str | ToolAnswer:
        checked = ws.check(self.name or None)
        if checked.ok:
            return checked.text
        return ToolAnswer(f"{checked.text}\nHint: Fix that, and check again.", is_error=True)


class Files(Tool):
    """Every change to the project's files is recorded, also by shell commands. undo takes back one (default: your
    latest) and keeps later ones. restore puts paths back as they were after seq. why says what wrote a line."""

    hints = _WRITES  # what it displaces is kept
    action: Literal["log", "undo", "restore", "diff", "show", "why"] = "log"
    seq: int | None = None
    paths: list[str] = []
    line: int | None = None

    def answer(self, ws: Workspace) -> str:
        if self.action == "undo":
            return ws.files.undo(self.seq, paths=self.paths).text
        if self.action == "log":
            found = ws.files.log(*self.paths[:1], last=_MOST_LINES // 3)
            lines = (f"{e.seq} {e.at:%m-%d %H:%M} {e.actor}: {one_line(e.cause, 80)} [{some(e.paths)}]" for e in found)
            return "\n".join(lines) or "No changes are on record."
        if self.action in ("show", "why") and len(self.paths) != 1:
            raise BadInput(f"{self.action} takes one file.", hint="Give its path as the only one of paths.")
        if self.action == "why":
            return ws.files.why(self.paths[0], self.line).told(self.paths[0] + (f":{self.line}" if self.line else ""))
        self.require("seq")
        assert self.seq is not None
        if self.action == "restore":
            return ws.files.restore(self.seq, paths=self.paths).text
        if self.action == "diff":
            return ws.files.diff(self.seq, paths=self.paths).text or "No file differs."
        return secrets.redact(ws.files.read(self.paths[0], at=self.seq).decode(errors="replace")).text or "(Empty.)"


class Status(Tool):
    """Where the project stands, from git and the journal: changes, checks, tasks, effects in doubt and dead runs."""

    hints = _READS

    def answer(self, ws: Workspace) -> str:
        return ws.status().text


class Attest(Tool):
    """A stored value with its provenance and a signed receipt, bound to the nonce of whoever asks for proof."""

    hints = _RUNS_CODE  # it loads the variable
    name: str
    nonce: str
    kind: Literal["var", "kv", "effect", "check"] = "var"
    level: Literal["signed", "witnessed", "quoted"] | None = None

    def answer(self, ws: Workspace) -> str:
        found = ws.seals.attest(self.name, nonce=self.nonce, kind=self.kind, level=self.level)
        if len(receipt := _json(json.loads(found.text))) > _LONGEST_RECEIPT:
            raise Refused(
                f"The receipt has {len(receipt):,} characters, too many for an answer, and a cut one proves nothing.",
                hint="Write it to a file: coldboot receipt make NAME --kind KIND --nonce NONCE -o FILE",
            )
        fact = found.fact
        origin = {"seq": fact.seq, "at": fact.at, "actor": fact.actor, "run": fact.run, "branch": fact.branch}
        origin |= {"code": _brief(found.code), "inputs": _brief(found.inputs)}
        said = {"level": found.level, "value": _brief(found.value), "status": fact.status, "provenance": origin}
        return _json(said | {"new_key": found.new_key, "receipt": json.loads(found.text)})


def _brief(value: object) -> object:
    """The value itself if it is short JSON, and otherwise the start of its text."""
    with suppress(TypeError, ValueError, RecursionError):
        if len(json.dumps(value, allow_nan=False)) <= _LONGEST_VALUE:
            return value
    return {"text": one_line(str(value), _LONGEST_VALUE // 2)}


class Handoff(Tool):
    """Close this run with a message for the next: what is done, what is not, and what to do first. Call it last."""

    hints = _WRITES
    text: str | None = None

    def answer(self, ws: Workspace) -> str:
        done = ws.handoff(self.text)
        return f"Handed off in entry {done.seq}. The journal shows: {done.witnessed}"


TOOLS = {
    each.named(): each
    for each in (Boot, Exec, Vars, Why, Recall, Note, Kv, Query, Tasks, Check, Files, Status, Attest, Handoff)
}
_FOR_CODING = (Recall, Note, Tasks, Check, Files, Handoff)  # the hooks bring the boot page, and the status in it


def for_coding(project: Path) -> dict[str, type[Tool]]:
    """The few that a coding client needs, and those that the config asks for. `exec` would run outside its sandbox."""
    asked = []
    with suppress(BadInput):  # the hooks tell of a config that is broken
        asked = config.mcp_tools(project)
    return {name: tool for name, tool in TOOLS.items() if tool in _FOR_CODING or name in asked}
