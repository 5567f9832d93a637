"""The tables of a history, and the steps from each released schema to the next."""

import sqlite3

from detbench.base.errors import DetbenchError

_APPLICATION_ID = int.from_bytes(b"dtbn", "big")
# Step n leads from schema n to n + 1. A step that has been released never changes.
_STEPS = (
    (
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            entry TEXT NOT NULL,
            recorded TEXT NOT NULL,
            status TEXT NOT NULL,
            message TEXT NOT NULL,
            labels TEXT NOT NULL,
            signature TEXT NOT NULL,
            headline TEXT NOT NULL,
            metrics TEXT NOT NULL,
            pruned INTEGER NOT NULL DEFAULT 0)""",
        "CREATE INDEX runs_by_entry ON runs (entry, id)",
        "CREATE TABLE saved (run INTEGER PRIMARY KEY REFERENCES runs (id), data BLOB NOT NULL)",
        "CREATE TABLE pins (entry TEXT PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs (id))",
        f"PRAGMA application_id = {_APPLICATION_ID}",
    ),
    (
        "ALTER TABLE runs ADD COLUMN basis TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE saved RENAME TO saved_1",
        """CREATE TABLE saved (
            run INTEGER NOT NULL REFERENCES runs (id),
            seed INTEGER NOT NULL,
            data BLOB NOT NULL,
            PRIMARY KEY (run, seed))""",
        "INSERT INTO saved SELECT run, 0, data FROM saved_1",
        "DROP TABLE saved_1",
        "CREATE TABLE tables (digest BLOB PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE links (
            run INTEGER NOT NULL REFERENCES runs (id),
            seed INTEGER NOT NULL,
            name TEXT NOT NULL,
            digest BLOB NOT NULL REFERENCES tables (digest))""",
        "CREATE INDEX links_by_run ON links (run, seed)",
    ),
    (
        "ALTER TABLE runs ADD COLUMN forgotten INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE label_sets (digest BLOB PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE found (
            run INTEGER PRIMARY KEY REFERENCES runs (id),
            labels BLOB NOT NULL REFERENCES label_sets (digest),
            bits BLOB NOT NULL)""",
        "CREATE TABLE edits (token BLOB PRIMARY KEY, what TEXT NOT NULL)",
    ),
)
SCHEMA_VERSION = len(_STEPS)


def version_of(database: sqlite3.Connection, where: object) -> int:
    """The schema of a history, or 0 for an empty database. Anything else is refused."""
    application, version, tables = (
        database.execute(query).fetchone()[0]
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    if (application or version or tables) and application != _APPLICATION_ID:
        raise DetbenchError(f"{where} is a database, but not a detbench history")
    if version > SCHEMA_VERSION:
        raise DetbenchError(
            f"{where} has schema {version}, and this release reads up to {SCHEMA_VERSION}; "
            "upgrade detbench"
        )
    return int(version)


def upgrade(database: sqlite3.Connection, version: int) -> None:
    """Upgrade within the caller's transaction, so that a kill leaves the old schema whole."""
    for step in _STEPS[version:]:
        for statement in step:
            database.execute(statement)
    if version < SCHEMA_VERSION:
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
