"""The embedded back end: one SQLite file in WAL mode, with blobs in pack files beside it."""
