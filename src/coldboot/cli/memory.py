"""Notes, keys and tables, and bringing files in as those."""

import re
import sys
import warnings
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import click

from coldboot.base import data
from coldboot.base.errors import BadInput, MirrorWarning, NotFound, Refused
from coldboot.base.text import counted, from_json, inert, one_line, size
from coldboot.cli.common import (
    FREE_TEXT,
    USUAL_COUNT,
    Invocation,
    as_json,
    command,
    group,
    option,
    or_stdin,
    progress,
    read_text,
    say,
    table,
    warn,
    when,
)

if TYPE_CHECKING:
    from coldboot.memory.ingest import Ingested
    from coldboot.memory.notes.note import Note
    from coldboot.memory.records.sql import Selected

# Notes

_LONGEST_NOTE = 4 << 20  # as a file: UTF-16 takes more bytes than the note will
_of_topic = option("--topic NAME", "Only notes of this topic.")


@command("note", context_settings=FREE_TEXT)
@click.argument("text", nargs=-1, required=True)
@option("--topic NAME", "The topic to file it under.", default="notes")
@option("--id ID", "Its id. If a note has this id already, it is replaced.")
@option("--author NAME", "Who said it. [default: the actor]")
@option("--at TIME", "When it happened, such as 2026-05-01T09:30. [default: now]")
@option("--thread NAME", "Its conversation. Recall also looks at a note's neighbours there.")
@option("--evidence REF", "What supports it: entry:NUMBER, commit:REVISION or file:PATH.", multiple=True)
@option("--unique", "Refuse it if a note of this topic says the same.")
def note(cli: Invocation, text: tuple[str, ...], evidence: tuple[str, ...], **fields: Any) -> None:
    """Keep a note for later runs, and print its id.

    TEXT may be - for standard input.

    $ coldboot note 'Exports round half to even' --evidence file:export.py
    """
    said, here, project = _free_text(text), cli.here(), cli.project()
    paths = [here / each.removeprefix("file:") for each in evidence]  # as typed, from a subfolder
    cited = [path if here != project and path.is_file() else each for path, each in zip(paths, evidence, strict=True)]
    added = cli.open(create=True).notes.add(said, evidence=cited, **fields)
    cli.show(added, added.id)
    if added.is_proposal:
        say(f"This is only a proposal, until the user runs: coldboot rules accept {added.id}")


def _free_text(words: tuple[str, ...]) -> str:
    """Several words need no quotes, but a mistyped option among them must not pass for text."""
    flags = [name for each in click.get_current_context().command.params for name in each.opts]
    for place, word in enumerate(words):
        if word.startswith("--") and " " not in word and len(words) > 1:
            meant = get_close_matches(word[:40], flags, cutoff=0.8)
            if meant or place:
                raise click.NoSuchOption(word, possibilities=meant)
    return read_text("-", _LONGEST_NOTE).strip() if words == ("-",) else " ".join(words)


@command("recall", context_settings=FREE_TEXT)
@click.argument("query", nargs=-1, required=True)
@option("--budget TOKENS", "The most to print.", type=int, default=500)
@_of_topic
@option("--since TIME", "Only from then on, such as 2026-05-01, or 7d for the last seven days.")
@option("--until TIME", "Only until then.")
@option("--file PATH", "Only turns that touched this file or folder, and notes that name it.")
@option("--conversation ID", "Only this conversation, or the one that has this turn.")
def recall(cli: Invocation, query: tuple[str, ...], budget: int, file: str | None, **filters: Any) -> None:
    """Search notes and conversations, and print the best matches.

    $ coldboot recall 'why do totals differ by a cent?' --budget 200
    """
    path = cli.here() / file if file and (cli.here() / file).exists() else file  # as typed, from a subfolder
    found = cli.open().notes.recall(_free_text(query), budget=budget, file=path, **filters)
    cli.show(found, found.text)
    if found.left_out and not (found.notes or found.passages):
        say(f"{counted(found.left_out, 'note')} matched, and none fits in {counted(budget, 'token')}. Raise --budget.")


@command("forget")
@click.argument("id")
def forget(cli: Invocation, id: str) -> None:
    """Remove a note, a turn or a conversation, for good.

    $ coldboot forget 482910375566
    """
    try:
        with warnings.catch_warnings(record=True) as problems:
            is_noted = bool((ws := cli.open()).notes.history(id)) or not ws.conversations.has(id)
            done = ws.notes.forget(id)
    finally:
        warn(*(each.message for each in problems))
    lines = [
        f"Forgot note {done.id}: it is gone from recall, the index and the store's files. "
        "If a cell or a prompt repeated it, `coldboot erase` that entry."
    ]
    if not is_noted:
        lines = [f"Forgot {id}: {counted(done.versions, 'turn')}. The client's own transcript still has it."]
    if done.in_git:
        is_sure = not any(each.category is MirrorWarning for each in problems)
        first = "It is gone from the work tree too:" if is_sure else "A file may still hold it. Mend the warnings, then"
        lines.append(
            f"{first} commit .coldboot/history, and other clones will forget it. "
            "If it was ever committed, git history still holds it."
        )
    cli.show(done, lines)


@group("notes")
def notes() -> None:
    """List and read notes, and find similar ones.

    $ coldboot notes list --topic posts
    """


@command("list", notes)
@_of_topic
@option("--limit N", "Show this many, or 0 for all.", type=int, default=50)
def list_notes(cli: Invocation, topic: str | None, limit: int) -> None:
    """List notes, the newest first.

    $ coldboot notes list --topic posts --limit 10
    """
    kept = cli.open().notes
    listed, topics = kept.list(topic=topic, limit=limit or None), kept.topics()
    cli.show(listed, table([_note_row(each) for each in listed]))
    if more := (topics.get(topic, 0) if topic else sum(topics.values())) - len(listed):
        say(f"{more:,} older ones are left out. --limit 0 lists them all.")
    elif not listed:
        say(f"There are no such notes. The topics are: {', '.join(topics)}." if topics else "There are no notes.")


@command("show", notes)
@click.argument("id")
@option("--history", "Show every version, the oldest first.")
def show_note(cli: Invocation, id: str, history: bool) -> None:
    """Print a whole note, with its evidence.

    $ coldboot notes show 482910375566 --history
    """
    kept = cli.open().notes
    versions = kept.history(id) if history else list(filter(None, [kept.get(id)]))
    if not versions:
        raise NotFound(f"There is no note {id!r}.", hint="`coldboot notes list` shows the ids.")
    cli.show(versions if history else versions[0], "\n\n".join(map(_whole_note, versions)))


@command("similar", notes, context_settings=FREE_TEXT)
@click.argument("text", nargs=-1, required=True)
@_of_topic
def similar_notes(cli: Invocation, text: tuple[str, ...], topic: str | None) -> int:
    """Find notes like a text, to see whether it was done already.

    It exits with 1 if a note says the same.

    $ coldboot notes similar 'Why cold boots matter' --topic posts
    """
    found = cli.open().notes.similar(_free_text(text), topic=topic)
    rows = [
        ["duplicate" if each.duplicate else "similar", f"{each.score:.2f}", *_note_row(each.note)] for each in found
    ]
    cli.show(found, table(rows) or "No note is like that.")
    return 1 if any(each.duplicate for each in found) else 0


def _note_row(kept: "Note") -> list[str]:
    return [kept.id, f"{kept.at:%Y-%m-%d}", kept.topic, kept.author, one_line(kept.text, 80)]


def _whole_note(kept: "Note") -> str:
    about = [kept.id, when(kept.at), kept.author, f"topic {kept.topic}", f"entry {kept.seq}"]
    if kept.thread:
        about.append(f"thread {kept.thread}")
    if kept.source:
        about.append(f"from {kept.source}")
    cites = [
        f"Cites {each.kind} {each.ref}{f': {each.outcome}' if each.outcome else ''}"
        + (f", which {each.changed}" if each.changed else "")
        for each in kept.evidence
    ]
    cites += ["It cites nothing, so it is the agent's own word."] if kept.by_agent and not cites else []
    return "\n".join([", ".join(about), *cites, kept.text])


@command("semantic")
@option("--remove", "Delete the model. Recall goes back to keywords.")
def semantic(cli: Invocation, remove: bool) -> None:
    """Download the model that lets recall search by meaning.

    $ coldboot semantic
    """
    from coldboot.memory.notes import embeddings

    if remove:
        embeddings.remove_model()
        cli.show({"model": None}, "The model is removed. Recall searches by keyword.")
        return
    model = embeddings.download_model()
    lines, embedded = [f"{model.name} is in {model.folder} ({size(model.bytes)})."], 0
    if cli.location().exists():
        with progress("Embedding notes") as advance:
            embedded = cli.open().notes.embed(progress=advance)
        lines.append(f"Embedded {counted(embedded, 'note or passage', 'notes and passages')}.")
    cli.show({"model": model.name, "folder": model.folder, "embedded": embedded}, lines)


# Keys

_LONGEST_VALUE = 6 * data.MAX_KV_BYTES  # as JSON, where an escape can take six bytes for one
_if_version = option("--if-version N", "Only if the key is at this version. 0 means that it does not exist.", type=int)


@group("kv")
def kv() -> None:
    """Keep small JSON values by key.

    $ coldboot kv put cursor 120
    $ coldboot kv get cursor
    """


@command("put", kv, context_settings=FREE_TEXT)
@click.argument("key")
@click.argument("value")
@_if_version
def put_value(cli: Invocation, key: str, value: str, if_version: int | None) -> None:
    """Store a value, and print its version.

    VALUE is JSON or plain text, or - for standard input.

    $ coldboot kv put cursor '{"page": 3}' --if-version 0
    """
    given = read_text("-", _LONGEST_VALUE).removesuffix("\n") if value == "-" else value
    parsed = from_json(given, "The value")
    if isinstance(parsed, float) and re.fullmatch(r"\d+\.\d+0", given):  # version 3.10 is not version 3.1
        hint = f"""Write {parsed} for the number, or '"{given}"' for the text."""
        raise BadInput(f"{given} would be stored as {parsed}.", hint=hint)
    version = cli.open(create=True).kv.put(key, parsed, if_version=if_version)
    cli.show({"key": key, "version": version}, str(version))


@command("get", kv)
@click.argument("key")
def get_value(cli: Invocation, key: str) -> None:
    """Print a key's value as JSON. --json adds its version.

    $ coldboot kv get cursor --json
    """
    item = cli.open().kv.get(key)
    if item is None:
        raise _no_such_key(key)
    cli.show(item, as_json(item.value))


@command("delete", kv)
@click.argument("key")
@_if_version
def delete_key(cli: Invocation, key: str, if_version: int | None) -> None:
    """Remove a key.

    $ coldboot kv delete cursor
    """
    if not cli.open().kv.delete(key, if_version=if_version):
        raise _no_such_key(key)
    cli.show({"deleted": key}, f"Deleted {key}.")


@command("list", kv)
@click.argument("prefix", default="")
def list_keys(cli: Invocation, prefix: str) -> None:
    """List the keys, or those that start with PREFIX.

    $ coldboot kv list jobs/
    """
    items = cli.open().kv.list(prefix)
    rows = [(item.key, item.version, one_line(as_json(item.value))) for item in items]
    cli.show(items, table([("KEY", "VERSION", "VALUE"), *rows]) if items else "No keys.")


def _no_such_key(key: str) -> Refused:
    """Not NotFound, whose exit status would say that the call was wrong."""
    return Refused(f"There is no key {key!r}.", hint="`coldboot kv list` shows the keys.")


# Files and tables

_LONGEST_CELL = 200  # characters, in a table on the screen
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # how a spreadsheet's formula can begin
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


@command("ingest")
@click.argument("path")
@option("--into notes|records", "Where it goes. [default: notes for Markdown and text, else records]")
@option("--table NAME", "The table for the rows. [default: the file's name]")
@option("--topic NAME", "The topic for the notes. [default: notes]")
@option("--text COLUMN", "Make a note of each row, with this column as its text.", multiple=True)
@option(
    "--field FIELD=COLUMN", "Take a note's id, topic, author, at or thread from a column.", name="fields", multiple=True
)
@option("--format NAME", "markdown, text, csv, tsv, json, jsonl, transcript or beads. [default: as it seems]")
@option("--encoding NAME", "Such as cp1252, for a file with no BOM. [default: utf-8]")
@option("--delimiter CHARACTER", "What separates the cells. Write 'tab' for a tab.")
@option("--header-line N", "The line with the column names, or 0 for none.", type=int)
@option("--decimal .|,", "The decimal mark, where 1,234 could be read both ways.")
@option("--dates dmy|mdy", "The order of day and month, where 01/02/2024 could be either.")
@option("--latest-year YEAR", "The latest that a two-digit year can be, as in 1/31/55.", type=int)
@option("--totals skip|keep", "What to do with a row that may hold totals.")
@option("--missing TEXT", "A cell that means no value. [default: NA and its like]", multiple=True)
@option("--keep-text COLUMN", "Never read this column as numbers or dates.", multiple=True)
@option("--key NAME", "The list that has the rows, if the file is a JSON object.")
def ingest(cli: Invocation, path: str, fields: tuple[str, ...], **options: Any) -> None:
    """Bring in documents, tables, transcripts or a beads file.

    PATH is a file or a folder. Markdown and text become notes, and CSV and JSON become tables: all of it, or nothing.
    Run again, it writes only what has changed.

    $ coldboot ingest NOTES.md
    $ coldboot ingest sales.csv
    $ coldboot ingest tickets.jsonl --text title --text body --field at=opened
    """
    from coldboot.memory.ingest.files import resolved

    if wrong := [each for each in fields if "=" not in each]:
        raise BadInput(f"--field {wrong[0]!r} names no column.", hint="Give it as FIELD=COLUMN, such as at=opened.")
    cli.here()
    found = resolved(path)  # first, so that a mistyped path makes no workspace
    ws = cli.open(create=True)
    with progress("Ingesting") as advance:
        done = ws.ingest(found, fields=dict(each.split("=", 1) for each in fields), progress=advance, **options)
    for notice in done.notices:
        say(notice)
    cli.show(done, _ingested(done))


def _ingested(done: "Ingested") -> str:
    noun = {"notes": "note", "conversations": "turn", "tasks": "task"}.get(done.into, "row")
    gone = "retired" if done.into == "notes" else "removed"
    counts = {"replaced": done.replaced, gone: done.removed, "unchanged": done.unchanged}
    parts = [f"{counted(done.added, noun)} added", *(f"{count:,} {fate}" for fate, count in counts.items() if count)]
    what = done.files[0] if len(done.files) == 1 else counted(len(done.files), "file")
    if done.tables:
        what += f" into {'table' if len(done.tables) == 1 else 'tables'} {one_line(', '.join(done.tables), 400)}"
    return f"Ingested {what}: {', '.join(parts)}."


@command("query", context_settings=FREE_TEXT)
@click.argument("sql")
@click.argument("params", nargs=-1)
@option("--csv", "Print CSV that is safe to open in a spreadsheet.", name="as_csv")
@option("--max-rows N", "The most rows. [default: 100, or 100,000 for CSV and JSON]", type=int)
@option("--timeout SECONDS", "The time limit.", type=float, default=10)
def query(
    cli: Invocation, sql: str, params: tuple[str, ...], as_csv: bool, max_rows: int | None, timeout: float
) -> None:
    """Read the tables with SQL.

    SQL is in SQLite's dialect, or - for standard input. Each of PARAMS fills one ? in it. A long result is cut on the
    screen, and says so. CSV and JSON are never cut: a result with too many rows is refused.

    $ coldboot query 'SELECT region, sum(total) FROM sales GROUP BY 1'
    $ coldboot query 'SELECT * FROM sales WHERE region = ?' north --csv
    """
    from coldboot.memory.records.records import MAX_ROWS
    from coldboot.memory.records.sql import MAX_SQL_BYTES

    if as_csv and cli.json:
        raise BadInput("Both --csv and --json were given.", hint="Choose one.")
    is_table = not (as_csv or cli.json)
    if max_rows is None:
        max_rows = USUAL_COUNT if is_table else MAX_ROWS
    sql, values = or_stdin(sql, MAX_SQL_BYTES), list(map(_parameter, params))
    found = cli.open().records.select(sql, values, timeout=timeout, max_rows=max_rows, cut=is_table)
    if is_table:
        cli.show(found.rows, _as_table(found))
    elif as_csv:
        print(inert(_as_csv(found)) if sys.stdout.isatty() else _as_csv(found), end="")
    else:
        cli.show([{name: _spelled(value) for name, value in row.items()} for row in found.rows], "")


def _parameter(given: str) -> object:
    """A number if Python would write it the same way, and otherwise text. So 007 and 1.10 stay text."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(given)) == given and given[-1].isdigit():
                return kind(given)
    return given


def _spelled(value: object) -> object:
    return f"x'{value.hex()}'" if isinstance(value, bytes) else value


def _as_table(found: "Selected") -> list[str]:
    rows = [found.columns, *(row.values() for row in found.rows)]
    cells = [["NULL" if value is None else str(_spelled(value)) for value in row] for row in rows]
    lines = table([[one_line(cell, _LONGEST_CELL) for cell in row] for row in cells])
    if long := sum(len(cell) > _LONGEST_CELL for row in cells for cell in row):
        lines.append(f"({counted(long, 'long value')} cut. --json or --csv gives them whole.)")
    if found.more:
        lines.append(f"(Cut after {counted(len(found.rows), 'row')}. --max-rows, --json or --csv gives more.)")
    elif not found.rows:
        lines.append("(No rows.)")
    return lines


def _as_csv(found: "Selected") -> str:
    rows = [found.columns, *(row.values() for row in found.rows)]
    return "".join((",".join(map(_csv_cell, row)) or '""') + "\n" for row in rows)


def _csv_cell(value: object) -> str:
    """Unlike `csv`, it also quotes a semicolon or a tab, where some spreadsheets would start a new cell."""
    text = "" if value is None else str(_spelled(value))
    if isinstance(value, str) and _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


@command("tables")
@click.argument("name", required=False)
@option("--drop", "Remove the table NAME. This can be undone.")
def tables(cli: Invocation, name: str | None, drop: bool) -> None:
    """List the tables, or the columns of one.

    $ coldboot tables
    $ coldboot tables sales
    """
    records = cli.open().records
    if drop and name is None:
        raise BadInput("--drop needs the name of a table.", hint="`coldboot tables` lists them.")
    if name is None:
        found = records.tables()
        rows = [(t.name, f"{t.rows:,}", size(t.bytes), t.seq, one_line(", ".join(t.columns), 200)) for t in found]
        cli.show(found, table([("TABLE", "ROWS", "SIZE", "ENTRY", "COLUMNS"), *rows]) if found else "No tables.")
    elif drop:
        count = records.drop(name)
        cli.show({"dropped": name, "rows": count}, f"Dropped {name}, with {counted(count, 'row')}.")
    else:
        one = next((each for each in records.tables() if each.name.lower() == name.lower()), None)
        if one is None:
            raise NotFound(f"There is no table {name!r}.", hint="`coldboot tables` lists them.")
        sources = f" from {', '.join(one.sources)}" if one.sources else ""
        columns = table([(one_line(column, 1000), kind) for column, kind in one.columns.items()])
        cli.show(one, [f"{one.name}: {counted(one.rows, 'row')}{sources}", *columns])


@command("placement")
def placement(cli: Invocation) -> None:
    """List all that is kept, with its size and last use.

    $ coldboot placement
    """
    placed = cli.open().placement()
    rows = [
        (
            each.tier,
            each.kind,
            one_line(each.name, 40),
            f"{each.tokens:,}",
            size(each.bytes),
            when(each.used),
            each.detail,
        )
        for each in placed
    ]
    heads = ("tier", "kind", "name", "tokens", "bytes", "last used", "")
    cli.show(placed, table([heads, *rows]) if rows else "This branch has no state yet.")
