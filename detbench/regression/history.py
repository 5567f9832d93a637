"""The history of nightly runs: one SQLite file. Each change to it is one transaction."""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from detbench.base.errors import DetbenchError, first_few
from detbench.base.files import PathLike
from detbench.core.ledger import Metrics
from detbench.core.run import HOW_WRITTEN, Run
from detbench.regression import runs
from detbench.regression.gates import Status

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
)
SCHEMA_VERSION = len(_STEPS)
_LOCK_SECONDS = 120
_UNRESOLVED_KEPT = 10
_COLUMNS = "id, entry, recorded, status, message, labels, signature, headline, metrics, pruned"


class GateState(msgspec.Struct, frozen=True, omit_defaults=True):
    """The outcome of a run's gate, as the history keeps it.

    lineage: shared by runs that have been compared with one another, across changes of labels.
    offsets: how much of each metric is due to the changes of labels within the lineage.
    bands: for each gated metric, its baseline and the worst value that would have passed.
    deviations: of the gated and headline metrics over the seeds, if there were several.
    faults: why the results were not whole.
    lead, stopped: the key that its summary showed, and those whose checks did not pass.
    caveats: the keys of the figures that need a footnote, by its code.
    """

    lineage: str = ""
    offsets: dict[str, float] = {}
    bands: dict[str, tuple[float | None, float]] = {}
    deviations: dict[str, float] = {}
    faults: list[str] = []
    lead: str = ""
    stopped: list[str] = []
    caveats: dict[str, list[str]] = {}


def own_lineage(signature: dict[str, Any]) -> str:
    """The lineage that a run starts: a checksum of its settings."""
    settings = {k: v for k, v in signature.items() if k not in (*HOW_WRITTEN, "slices")}
    return f"{zlib.crc32(msgspec.json.encode(settings, order='sorted')):08x}"


class Record(msgspec.Struct, frozen=True):
    """A run as listed. One that could not be scored has no metrics; with seeds they are means."""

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
    basis: GateState = msgspec.field(default_factory=GateState)

    @property
    def gt_hash(self) -> object:
        return self.signature.get("ground_truth")

    @property
    def lineage(self) -> str:
        return self.basis.lineage or own_lineage(self.signature)

    @property
    def may_be_baseline(self) -> bool:
        # Schema 1 has no lineage, and let empty results pass.
        has_results = self.basis.lineage or any(self.metrics.get(key) for key in self.headline)
        return self.status == "pass" and bool(has_results)

    def stopped_on(self, key: str) -> bool:
        """Whether it did not pass because of this metric, or for no known metric's sake."""
        stopped = self.basis.stopped
        return self.status == "error" or (self.status == "fail" and (key in stopped or not stopped))

    def levelled(self, key: str) -> float | None:
        """A metric without what changes of labels have added to it."""
        value = self.metrics.get(key)
        return None if value is None else value - self.basis.offsets.get(key, 0)

    def __str__(self) -> str:
        commit = f", commit {self.labels['commit'][:12]}" if "commit" in self.labels else ""
        return f"{self.id} ({self.recorded[:10]}{commit})"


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


@dataclass(frozen=True)
class History:
    path: PathLike
    create: bool = False

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        path = Path(self.path)
        if not self.create and not path.is_file():
            raise DetbenchError(f"there is no history at {path}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Closing without a commit rolls back.
            with closing(sqlite3.connect(path, _LOCK_SECONDS, isolation_level=None)) as database:
                yield database
        except (sqlite3.Error, OSError, OverflowError, msgspec.MsgspecError) as error:
            raise DetbenchError(f"cannot use the history at {path}: {error}") from error

    @contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        with self._connection() as database, ExitStack() as stack:
            writing = writing or self.create
            database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            version = version_of(database, self.path)
            if version < SCHEMA_VERSION and not writing:
                # Reading upgrades a scratch copy, since an older release may still use the file.
                copy = stack.enter_context(closing(sqlite3.connect("", isolation_level=None)))
                database.backup(copy)
                database = copy.execute("BEGIN").connection
            upgrade(database, version)
            yield database
            database.execute("COMMIT")

    def record(self, record: Record, seeds: Sequence[Run]) -> int:
        """Store a run, whatever its `id`, with the result of each seed. Returns its number."""
        parts = record.labels, record.signature, record.headline, record.metrics, record.basis
        texts = [msgspec.json.encode(part).decode() for part in parts]
        packed = [runs.members(result) for result in seeds]
        with self._transaction(writing=True) as database:
            run = database.execute(
                "INSERT INTO runs (entry, recorded, status, message, labels, signature, headline,"
                " metrics, basis) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (record.entry, record.recorded, record.status, record.message, *texts),
            ).lastrowid
            for seed, members in enumerate(packed):
                manifest = runs.zipped({runs.MANIFEST: members.pop(runs.MANIFEST)})
                database.execute("INSERT INTO saved VALUES (?, ?, ?)", (run, seed, manifest))
                # Tables go by their contents, so labels that stay the same are stored once.
                for name, data in members.items():
                    digest = hashlib.sha256(data).digest()
                    database.execute("INSERT OR IGNORE INTO tables VALUES (?, ?)", (digest, data))
                    link = run, seed, name, digest
                    database.execute("INSERT INTO links VALUES (?, ?, ?, ?)", link)
        return int(run or 0)

    def records(self, entry: str | None = None) -> list[Record]:
        """Oldest first, pruned runs included."""
        with self._transaction() as database:
            rows = database.execute(
                f"SELECT {_COLUMNS}, id IN (SELECT run FROM pins), basis FROM runs"
                " WHERE :entry IS NULL OR entry = :entry ORDER BY id",
                {"entry": entry},
            ).fetchall()
            decoded: list[list[Any]] = [
                [
                    *row[:5],
                    *map(msgspec.json.decode, row[5:9]),
                    *map(bool, row[9:11]),
                    _gate_state(row[11]),
                ]
                for row in rows
            ]
        return [Record(*fields) for fields in decoded]

    def of_entry(self, entry: str | None) -> list[Record]:
        """The `records` of an entry, which is refused if it has none."""
        records = self.records(entry)
        if entry and not records:
            known = first_few(dict.fromkeys(record.entry for record in self.records()), 10)
            raise DetbenchError(f"no entry named {entry!r}; there are: {known}")
        return records

    def saved(self, run: int) -> list[bytes]:
        """The saved run of each seed."""
        with self._transaction() as database:
            seeds = database.execute(
                "SELECT seed, data FROM saved WHERE run = ? ORDER BY seed", (run,)
            ).fetchall()
            query = (
                "SELECT name, data FROM links JOIN tables USING (digest)"
                " WHERE run = ? AND seed = ? ORDER BY links.rowid"
            )
            parts = [(data, dict(database.execute(query, (run, seed)))) for seed, data in seeds]
            if not parts:
                raise DetbenchError(_why_absent(database, run))
        return [runs.zipped(tables, onto=data) if tables else data for data, tables in parts]

    def load(self, run: int, with_tracks: bool = True) -> list[Run]:
        where = f"run {run} of {self.path}"
        return [runs.unpack(data, where, with_tracks) for data in self.saved(run)]

    def pin(self, run: int, force: bool = False) -> str:
        """Make a run the baseline of its entry, and return the entry."""
        with self._transaction(writing=True) as database:
            query = "SELECT entry, basis FROM runs JOIN saved ON run = id WHERE id = ?"
            if not (row := database.execute(query, (run,)).fetchone()):
                raise DetbenchError(_why_absent(database, run))
            if (faults := _gate_state(row[1]).faults) and not force:
                raise DetbenchError(
                    f"run {run} is not whole: {faults[0].rstrip('.')}; --force pins it anyway"
                )
            database.execute("INSERT OR REPLACE INTO pins VALUES (?, ?)", (row[0], run))
        return str(row[0])

    def unpin(self, entry: str) -> None:
        with self._transaction(writing=True) as database:
            if not database.execute("DELETE FROM pins WHERE entry = ?", (entry,)).rowcount:
                raise DetbenchError(f"{entry!r} has no pinned run")

    def prune(self, keep: int, entry: str | None = None) -> int:
        """Drop the boxes and ledgers of all but each entry's newest runs; return how many went.

        The pinned run and the newest passing one stay whole, as do the last few since then, which
        someone may yet pin. Every run's metrics stay, so that pruning cannot hide a slow slide.
        """
        with self._transaction(writing=True) as database:
            pruned = database.execute(
                "WITH passed AS (SELECT entry, max(id) AS id FROM runs WHERE status = 'pass'"
                "                GROUP BY entry),"
                " aged AS (SELECT id, entry,"
                "   row_number() OVER (PARTITION BY entry ORDER BY id DESC) AS age,"
                "   sum(metrics != '{}') OVER (PARTITION BY entry ORDER BY id DESC) AS scored_age"
                "   FROM runs WHERE NOT pruned AND (:entry IS NULL OR entry = :entry))"
                " SELECT aged.id FROM aged LEFT JOIN passed USING (entry)"
                " WHERE age > :keep AND aged.id NOT IN (SELECT run FROM pins)"
                " AND aged.id IS NOT passed.id"
                " AND (aged.id < ifnull(passed.id, 0) OR scored_age > :unresolved)",
                {"entry": entry, "keep": keep, "unresolved": _UNRESOLVED_KEPT},
            ).fetchall()
            database.executemany("UPDATE runs SET pruned = 1 WHERE id = ?", pruned)
            database.executemany("DELETE FROM saved WHERE run = ?", pruned)
            database.executemany("DELETE FROM links WHERE run = ?", pruned)
            database.execute("DELETE FROM tables WHERE digest NOT IN (SELECT digest FROM links)")
        self._shrink()
        return len(pruned)

    def _shrink(self) -> None:
        """Rewrite the file, but only once free pages are most of it, since SQLite reuses them."""
        with self._connection() as database:
            free, pages = (
                database.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("freelist_count", "page_count")
            )
            if 2 * free > pages:
                database.execute("VACUUM")


def _gate_state(text: str) -> GateState:
    return msgspec.json.decode(text, type=GateState)


def _why_absent(database: sqlite3.Connection, run: int) -> str:
    row = database.execute("SELECT pruned FROM runs WHERE id = ?", (run,)).fetchone()
    if not row:
        return f"there is no run {run}"
    return f"run {run} {'was pruned' if row[0] else 'could not be scored'}, so it has no boxes"
