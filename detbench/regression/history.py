"""The history of nightly runs: one SQLite file. Each change to it is one transaction."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import msgspec

from detbench.base.errors import DetbenchError, some
from detbench.base.files import PathLike
from detbench.regression.gates import Status
from detbench.regression.runs import pack, unpack
from detbench.results.ledger import Metrics
from detbench.results.result import Result

SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"dtbn", "big")
_LOCK_SECONDS = 120
_SCHEMA = (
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
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


class Record(msgspec.Struct, frozen=True):
    """A run as listed. One that could not be scored has no metrics."""

    id: int
    entry: str
    recorded: str
    status: Status
    message: str
    labels: dict[str, str]
    signature: dict[str, Any]
    headline: list[str]
    metrics: Metrics
    pruned: bool
    pinned: bool


@dataclass(frozen=True)
class History:
    path: PathLike
    create: bool = False

    @contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        path = Path(self.path)
        if not self.create and not path.is_file():
            raise DetbenchError(f"there is no history at {path}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(path, _LOCK_SECONDS, isolation_level=None)
            # Closing without the commit rolls back.
            with closing(connection) as database:
                database.execute("BEGIN IMMEDIATE" if writing or self.create else "BEGIN")
                self._check_schema(database)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise DetbenchError(f"cannot use the history at {path}: {error}") from error

    def _check_schema(self, database: sqlite3.Connection) -> None:
        application, version, tables = (
            database.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if not (application or version or tables):
            for statement in _SCHEMA:
                database.execute(statement)
        elif application != _APPLICATION_ID:
            raise DetbenchError(f"{self.path} is a database, but not a detbench history")
        elif version > SCHEMA_VERSION:
            raise DetbenchError(
                f"{self.path} has schema {version}, and this release reads up to {SCHEMA_VERSION}; "
                "upgrade detbench"
            )

    def record(
        self,
        entry: str,
        status: Status,
        message: str,
        labels: dict[str, str],
        result: Result | None,
    ) -> int:
        """Store a run with its verdict, and return its number."""
        parts = (result.signature, result.headline, result.metrics) if result else ({}, [], {})
        texts = [msgspec.json.encode(part).decode() for part in (labels, *parts)]
        data = result and pack(result)
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        with self._transaction(writing=True) as database:
            run = database.execute(
                "INSERT INTO runs (entry, recorded, status, message, labels, signature, headline,"
                " metrics) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (entry, now, status, message, *texts),
            ).lastrowid
            if data:
                database.execute("INSERT INTO saved VALUES (?, ?)", (run, data))
        return int(run or 0)

    def records(self, entry: str | None = None) -> list[Record]:
        """Oldest first, pruned runs included."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT *, id IN (SELECT run FROM pins) FROM runs"
                " WHERE :entry IS NULL OR entry = :entry ORDER BY id",
                {"entry": entry},
            ).fetchall()
        decoded: list[list[Any]] = [
            [*row[:5], *map(msgspec.json.decode, row[5:9]), *map(bool, row[9:])] for row in rows
        ]
        return [Record(*fields) for fields in decoded]

    def of_entry(self, entry: str | None) -> list[Record]:
        """As `records`, but an entry that has none is an error."""
        found = self.records(entry)
        if entry and not found:
            known = some(dict.fromkeys(record.entry for record in self.records()), 10)
            raise DetbenchError(f"no entry named {entry!r}; there are: {known}")
        return found

    def saved(self, run: int) -> bytes:
        with self._transaction() as database:
            return bytes(self._saved(database, run, "data"))

    def load(self, run: int) -> Result:
        return unpack(self.saved(run), f"run {run} of {self.path}")

    def _saved(self, database: sqlite3.Connection, run: int, column: str) -> Any:
        query = f"SELECT {column} FROM runs JOIN saved ON run = id WHERE id = ?"
        if row := database.execute(query, (run,)).fetchone():
            return row[0]
        raise DetbenchError(f"there is no run {run}, or it was pruned or could not be scored")

    def pin(self, run: int) -> str:
        """Make a run the baseline of its entry, and return the entry."""
        with self._transaction(writing=True) as database:
            entry = str(self._saved(database, run, "entry"))
            database.execute("INSERT OR REPLACE INTO pins VALUES (?, ?)", (entry, run))
        return entry

    def unpin(self, entry: str) -> None:
        with self._transaction(writing=True) as database:
            if not database.execute("DELETE FROM pins WHERE entry = ?", (entry,)).rowcount:
                raise DetbenchError(f"{entry!r} has no pinned run")

    def prune(self, keep: int, entry: str | None = None) -> int:
        """Drop the boxes and ledgers of all but each entry's newest runs; return how many went.

        The pinned run and the newest passing one stay whole. Every run's metrics stay, so that
        trends remain and pruning cannot hide a slow slide.
        """
        with self._transaction(writing=True) as database:
            pruned = database.execute(
                "UPDATE runs SET pruned = 1 WHERE NOT pruned AND (:entry IS NULL OR entry = :entry)"
                " AND id NOT IN (SELECT run FROM pins)"
                " AND id NOT IN (SELECT max(id) FROM runs WHERE status = 'pass' GROUP BY entry)"
                " AND (SELECT count(*) FROM runs AS newer"
                "      WHERE newer.entry = runs.entry AND newer.id > runs.id) >= :keep",
                {"entry": entry, "keep": keep},
            ).rowcount
            database.execute("DELETE FROM saved WHERE run IN (SELECT id FROM runs WHERE pruned)")
        return pruned
