"""The tables of format 1."""

APPLICATION_ID = 0x434F4C44  # "COLD"

SCHEMA = """
CREATE TABLE journal (id TEXT NOT NULL, head INTEGER NOT NULL, hash TEXT NOT NULL);
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY, actor TEXT NOT NULL, run TEXT, branch TEXT NOT NULL, kind TEXT NOT NULL,
    commit_id TEXT NOT NULL UNIQUE, changes_state INTEGER NOT NULL, header BLOB NOT NULL, hash TEXT NOT NULL
);
CREATE INDEX entries_by_kind ON entries (kind);
CREATE INDEX entries_by_run ON entries (run) WHERE run IS NOT NULL;
CREATE INDEX entries_to_undo ON entries (branch, actor) WHERE changes_state = 1;
CREATE TABLE parts (
    seq INTEGER NOT NULL, position INTEGER NOT NULL, salt BLOB NOT NULL, digest BLOB NOT NULL, erased_by INTEGER,
    blobs BLOB NOT NULL, body BLOB NOT NULL, PRIMARY KEY (seq, position)
);
CREATE TABLE versions (
    branch TEXT NOT NULL, space TEXT NOT NULL, key TEXT NOT NULL, seq INTEGER NOT NULL, part INTEGER NOT NULL,
    tag TEXT, origin INTEGER NOT NULL, origin_part INTEGER NOT NULL, PRIMARY KEY (branch, space, key, seq)
) WITHOUT ROWID;
CREATE INDEX versions_by_seq ON versions (branch, seq);
CREATE TABLE latest (
    branch TEXT NOT NULL, space TEXT NOT NULL, key TEXT NOT NULL, seq INTEGER NOT NULL, part INTEGER NOT NULL,
    tag TEXT, origin INTEGER NOT NULL, origin_part INTEGER NOT NULL, PRIMARY KEY (branch, space, key)
) WITHOUT ROWID;
CREATE INDEX latest_by_tag ON latest (branch, space, tag, seq);
CREATE INDEX latest_by_seq ON latest (branch, seq);
CREATE TABLE blobs (
    address BLOB PRIMARY KEY, compressed INTEGER NOT NULL, pack TEXT, start INTEGER, length INTEGER, data BLOB
);
CREATE INDEX blobs_by_pack ON blobs (pack) WHERE pack IS NOT NULL;
"""
