"""The tables of format 1. All the workspaces of a schema share them, so that one more costs a row and no files.

The number in `coldboot_format` is that of these tables. A later format adds tables, and each workspace has its own
number, so that one can be migrated while the others go on as they are.
"""

import re

from coldboot.base.errors import StoreError
from coldboot.store import formats
from coldboot.store.address import Address
from coldboot.store.postgres.connections import Connection, damaged, not_allowed

_VERSION = """workspace bigint NOT NULL, branch text NOT NULL, space text NOT NULL, key text NOT NULL,
    seq bigint NOT NULL, part integer NOT NULL, tag text, origin bigint NOT NULL, origin_part integer NOT NULL"""
# Content is left out of the planner's statistics, where samples of it would outlive an erasure.
_STATEMENTS = f"""
CREATE TABLE coldboot_format (number integer NOT NULL);
INSERT INTO coldboot_format VALUES ({formats.FIRST});
CREATE TABLE workspaces (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE, journal text NOT NULL,
    head bigint NOT NULL, hash text NOT NULL, notice text
) WITH (fillfactor = 50);
CREATE TABLE entries (
    workspace bigint NOT NULL, seq bigint NOT NULL, actor text NOT NULL, run text, branch text NOT NULL,
    kind text NOT NULL, commit_id text NOT NULL, changes_state boolean NOT NULL, header bytea NOT NULL,
    hash text NOT NULL, PRIMARY KEY (workspace, seq)
);
CREATE UNIQUE INDEX entries_by_commit ON entries (commit_id, workspace);
CREATE INDEX entries_by_kind ON entries (kind, workspace, seq);
CREATE INDEX entries_by_run ON entries (run, workspace, seq) WHERE run IS NOT NULL;
CREATE INDEX entries_by_run_and_kind ON entries (run, kind, workspace, seq) WHERE run IS NOT NULL;
CREATE INDEX entries_to_undo ON entries (actor, branch, workspace, seq) WHERE changes_state;
CREATE TABLE parts (
    workspace bigint NOT NULL, seq bigint NOT NULL, position integer NOT NULL, salt bytea NOT NULL,
    body bytea NOT NULL, blobs bytea NOT NULL, digest bytea NOT NULL, erased_by bigint,
    PRIMARY KEY (workspace, seq, position)
);
ALTER TABLE parts ALTER body SET STATISTICS 0, ALTER salt SET STATISTICS 0, ALTER blobs SET STATISTICS 0;
CREATE TABLE versions ({_VERSION}, PRIMARY KEY (workspace, branch, space, key, seq));
CREATE INDEX versions_by_seq ON versions (workspace, branch, seq) WHERE part >= 0;
CREATE TABLE latest ({_VERSION}, PRIMARY KEY (workspace, branch, space, key));
CREATE INDEX latest_by_tag ON latest (tag, workspace, branch, space, seq);
CREATE INDEX latest_by_seq ON latest (workspace, branch, seq) WHERE part >= 0;
CREATE TABLE blobs (
    workspace bigint NOT NULL, address bytea NOT NULL, compressed boolean NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (workspace, address)
);
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0;
CREATE TABLE subtrees (
    workspace bigint NOT NULL, height integer NOT NULL, position bigint NOT NULL, hash bytea NOT NULL,
    PRIMARY KEY (workspace, height, position)
);
CREATE TABLE passages (
    workspace bigint NOT NULL, space text NOT NULL, id bigint NOT NULL, key text NOT NULL, topic text NOT NULL,
    thread text, at text NOT NULL, length integer NOT NULL, asks integer NOT NULL, specifics integer NOT NULL,
    digest bigint NOT NULL, terms text NOT NULL, PRIMARY KEY (workspace, space, id)
);
ALTER TABLE passages ALTER terms SET STATISTICS 0, ALTER topic SET STATISTICS 0, ALTER thread SET STATISTICS 0;
CREATE INDEX passages_by_key ON passages (key, workspace, space);
CREATE INDEX passages_by_time ON passages (workspace, space, at, id) WHERE length >= 0;
CREATE INDEX passages_by_topic ON passages (topic, workspace, space, at, id);
CREATE INDEX passages_by_thread ON passages (thread, topic, workspace, space, id) WHERE thread IS NOT NULL;
CREATE TABLE postings (
    workspace bigint NOT NULL, space text NOT NULL, term text NOT NULL, id bigint NOT NULL, count integer NOT NULL,
    size integer NOT NULL, PRIMARY KEY (workspace, space, term, id) INCLUDE (count, size)
);
ALTER TABLE postings ALTER term SET STATISTICS 0;
CREATE TABLE totals (
    workspace bigint NOT NULL, space text NOT NULL, passages bigint NOT NULL, length bigint NOT NULL,
    size bigint NOT NULL, PRIMARY KEY (workspace, space)
);
CREATE TABLE vectors (
    workspace bigint NOT NULL, space text NOT NULL, id bigint NOT NULL, model text NOT NULL, vector real[] NOT NULL,
    PRIMARY KEY (workspace, space, id)
);
ALTER TABLE vectors ALTER vector SET STATISTICS 0;
CREATE TABLE holds (
    workspace bigint NOT NULL, family text NOT NULL, token text NOT NULL, holder text NOT NULL, process text,
    taken timestamptz NOT NULL, PRIMARY KEY (workspace, family, token)
);
CREATE UNLOGGED TABLE heartbeats (
    workspace bigint NOT NULL, holder text NOT NULL, at timestamptz NOT NULL, backend integer NOT NULL,
    server_started timestamptz NOT NULL, PRIMARY KEY (workspace, holder)
) WITH (fillfactor = 50)
""".replace(" text", ' text COLLATE "C"')  # keys sort by their bytes, whatever the database's language

_TABLES = re.findall(r"TABLE (\w+) \(", _STATEMENTS)
PER_WORKSPACE = _TABLES[2:]
_INDEXES = {*re.findall(r"INDEX (\w+)", _STATEMENTS), *(f"{name}_pkey" for name in _TABLES[1:])}
_CREATION_LOCK = 0x434F4C44  # "COLD"
_OLDEST_SERVER = 14
_SURVEY = """
SELECT current_setting('server_version_num')::integer / 10000, current_setting('server_encoding'),
    (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = $1),
    EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'coldboot_format')"""


# A workspace that is past the first format says so in a lease that never lapses. To add a column would lock the table
# that all workspaces share, and need a right that many a role lacks.
SET_FORMAT = """INSERT INTO holds VALUES ($1, 'format', '', '', $2, now())
                ON CONFLICT (workspace, family, token) DO UPDATE SET process = excluded.process"""


def format_of(workspace: str) -> str:
    """The SQL for a workspace's format, given the SQL for its id."""
    stored = f"SELECT process::integer FROM holds WHERE workspace = {workspace} AND family = 'format' AND token = ''"
    return f"coalesce(({stored}), {formats.FIRST})"


def check_format(number: int, address: Address, *, oldest: int = formats.FIRST) -> None:
    if number > formats.current():
        raise formats.too_new(f"The workspace at {address}", number)
    if number < oldest:
        raise damaged(address, "its format's number was changed")


def exists(connection: Connection, address: Address) -> bool:
    """Whether the tables are there. Raises unless they and the server are ones that this coldboot can use."""
    [(server, encoding, is_usable, has_tables)] = connection.rows(_SURVEY, address.schema)
    if server < _OLDEST_SERVER or encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            f"{address} is PostgreSQL {server} with the encoding {encoding}, which cannot hold a workspace.",
            hint=f"Use version {_OLDEST_SERVER} or later, and a database made with `createdb -E UTF8 -T template0`.",
        )
    if is_usable is False:
        raise not_allowed(address, f"permission denied for schema {address.schema}")
    match connection.rows("SELECT number FROM coldboot_format") if has_tables else None:
        case [(number,)] if number > formats.current():
            raise formats.too_new(f"The store at {address}", number)
        case list(rows) if rows != [(formats.FIRST,)]:
            raise damaged(address, "its format's number was changed")
    return bool(has_tables)


def create(connection: Connection, address: Address) -> None:
    """Make the tables that are not there yet. They appear all at once, and of two first starts one waits."""
    if not _missing(connection, address):
        return
    connection.begin_writing()
    connection.queue(f"SELECT FROM pg_advisory_xact_lock({_CREATION_LOCK})")
    if statements := _missing(connection, address):
        if not connection.rows("SELECT FROM pg_namespace WHERE nspname = $1", address.schema):
            connection.queue(f'CREATE SCHEMA "{address.schema}"')  # IF NOT EXISTS would need the right to create it
        connection.queue("SELECT set_config('search_path', quote_ident($1), true)", address.schema)
        for statement in statements:
            connection.queue(statement)
    connection.queue("COMMIT")
    connection.exchange()


def _missing(connection: Connection, address: Address) -> list[str]:
    """The statements that make the tables which are not there."""
    statements = [] if exists(connection, address) else _STATEMENTS.split(";")
    present = _later_tables(connection, address)
    for migration in formats.MIGRATIONS:
        for table, making in migration.postgres_tables.items():
            if table not in present:
                statements += making
    return statements


def _later_tables(connection: Connection, address: Address) -> list[str]:
    """Those of the migrations' tables that are there."""
    wanted = [table for migration in formats.MIGRATIONS for table in migration.postgres_tables]
    sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = $1 AND tablename = ANY($2)"
    return [table for (table,) in connection.rows(sql, address.schema, wanted)] if wanted else []


def remove_workspace(connection: Connection, address: Address, *workspaces: int) -> None:
    """Queue the deletion of all their rows."""
    tables = [*PER_WORKSPACE, *_later_tables(connection, address)]
    connection.queue("DELETE FROM workspaces WHERE id = ANY($1::bigint[])", workspaces)
    for table in tables:
        connection.queue(f"DELETE FROM {table} WHERE workspace = ANY($1::bigint[])", workspaces)


LIST_OBJECTS = """
WITH ours AS (SELECT oid FROM pg_class WHERE relname = ANY('{%s}')
              AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema))
SELECT 'index', relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid IN (TABLE ours) AND indisvalid
UNION ALL SELECT 'trigger', tgname FROM pg_trigger WHERE tgrelid IN (TABLE ours) AND NOT tgisinternal
UNION ALL SELECT 'rule', rulename FROM pg_rewrite WHERE ev_class IN (TABLE ours)
""" % ",".join(_TABLES)  # noqa: UP031


def faults(objects: list[tuple[str, str]]) -> list[str]:
    """From the rows of `LIST_OBJECTS`. An administrator may add an index, which changes no answer."""
    missing = sorted(_INDEXES - {name for kind, name in objects if kind == "index"})
    added = [f"The {kind} {name!r} was added to the store's tables." for kind, name in objects if kind != "index"]
    return [f"The index {name!r} was removed." for name in missing] + added
