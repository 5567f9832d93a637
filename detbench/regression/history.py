"""The history of nightly runs: one SQLite file. Each change to it is one transaction."""

import hashlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from detbench.base.arrays import Columns
from detbench.base.errors import DetbenchError, first_few
from detbench.base.files import PathLike, replacing
from detbench.core.run import Run
from detbench.regression import runs
from detbench.regression.object_history import Found
from detbench.regression.records import GateState, Record, accepted_runs, newest_distinct
from detbench.regression.schema import SCHEMA_VERSION, upgrade, version_of

_LOCK_SECONDS = 120
_UNRESOLVED_KEPT = 10
_COLUMNS = "id, entry, recorded, status, message, labels, signature, headline, metrics, pruned"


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

    def record(self, record: Record, seeds: Sequence[Run], found: Found | None = None) -> int:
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
            if found:
                _store_found(database, run, found)
        return int(run or 0)

    def records(self, entry: str | None = None) -> list[Record]:
        """Oldest first, pruned runs included."""
        with self._transaction() as database:
            return _records(database, entry)

    def has_runs(self) -> bool:
        """Whether the file exists and holds a run. One that is no history is refused."""
        if not Path(self.path).exists():
            return False
        with self._transaction() as database:
            return bool(database.execute("SELECT 1 FROM runs").fetchone())

    def found(self, entry: str) -> dict[int, Found]:
        """The labels that each of an entry's runs found, by run."""
        with self._transaction() as database:

            @cache
            def labels(digest: bytes) -> Columns:
                query = "SELECT data FROM label_sets WHERE digest = ?"
                return runs.from_parquet(database.execute(query, (digest,)).fetchone()[0])

            query = (
                "SELECT run, found.labels, bits FROM found JOIN runs ON run = id WHERE entry = ?"
            )
            rows = database.execute(query, (entry,)).fetchall()
            return {run: Found(labels(digest), bits) for run, digest, bits in rows}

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

    def load(self, run: int) -> list[Run]:
        where = f"run {run} of {self.path}"
        return [runs.unpack(data, where) for data in self.saved(run)]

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
            _log(database, f"the pin of run {run}")
        return str(row[0])

    def unpin(self, entry: str) -> None:
        with self._transaction(writing=True) as database:
            if not database.execute("DELETE FROM pins WHERE entry = ?", (entry,)).rowcount:
                raise DetbenchError(f"{entry!r} has no pinned run")
            _log(database, f"the unpinning of {entry}")

    def forget(self, run: int) -> str:
        """Take a run out of the history, as if it had not been recorded, and return its entry."""
        with self._transaction(writing=True) as database:
            query = "SELECT entry, id IN (SELECT run FROM pins) FROM runs"
            row = database.execute(f"{query} WHERE id = ? AND NOT forgotten", (run,)).fetchone()
            if not row:
                raise DetbenchError(f"there is no run {run}")
            if row[1]:
                raise DetbenchError(f"run {run} is pinned; pin another or unpin it first")
            # The row stays, so that a copy can tell a forgotten run from one that it never had.
            database.execute("UPDATE runs SET forgotten = 1 WHERE id = ?", (run,))
            database.execute("DELETE FROM found WHERE run = ?", (run,))
            _drop_boxes(database, [(run,)])
            _log(database, f"the forgetting of run {run}")
        return str(row[0])

    def _events(self) -> dict[object, str]:
        """Every run and every edit that the history has seen, each in words."""
        with self._transaction() as database:
            rows = database.execute("SELECT id, entry, recorded, message, metrics FROM runs")
            events: dict[object, str] = {(*row[:4], hash(row[4])): f"run {row[0]}" for row in rows}
            return events | dict(database.execute("SELECT token, what FROM edits"))

    def copy_to(self, target: PathLike, force: bool = False) -> None:
        """Replace `target` with a whole copy, unless it holds something that this history lacks."""
        with tempfile.TemporaryDirectory() as folder:
            # SQLite writes only to a local disk, where its locks work.
            local = Path(folder, "history.sqlite")
            with self._connection() as database, closing(sqlite3.connect(local)) as copy:
                database.backup(copy)
                if not version_of(copy, self.path):
                    raise DetbenchError(f"{self.path} is empty, and no history")
                if copy.execute("PRAGMA quick_check").fetchone()[0] != "ok":
                    raise DetbenchError(f"{self.path} is damaged, and was not copied")
            with replacing(target, may_be_database=True) as scratch:
                shutil.copyfile(local, scratch)
                # The check comes last, to leave another writer the least time to get in between.
                if not force and os.path.exists(target):
                    theirs, ours = History(target)._events(), History(local)._events()
                    if lost := [what for event, what in theirs.items() if event not in ours]:
                        raise DetbenchError(
                            f"{target} holds {first_few(lost)}, which {self.path} lacks. Copy the "
                            "other way first, or pass --force to lose that"
                        )

    def prune(self, keep: int, entry: str | None = None) -> int:
        """Drop the boxes and ledgers of all but each entry's newest runs; return how many went.

        The pinned run, the baseline and the newest passing run stay whole, as do the last few
        since then, which someone may yet pin. Every run's metrics and found labels stay.
        """
        with self._transaction(writing=True) as database:
            pruned = database.execute(
                "WITH passed AS (SELECT entry, max(id) AS id FROM runs WHERE status = 'pass'"
                "                AND NOT forgotten GROUP BY entry),"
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
            records = sorted(_records(database, entry) if pruned else [], key=lambda r: r.entry)
            by_entry = (accepted_runs(list(own)) for _, own in groupby(records, lambda r: r.entry))
            baselines = {newest_distinct(accepted).id for accepted in by_entry if accepted}
            pruned = [row for row in pruned if row[0] not in baselines]
            _drop_boxes(database, pruned)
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


def _records(database: sqlite3.Connection, entry: str | None) -> list[Record]:
    rows = database.execute(
        f"SELECT {_COLUMNS}, id IN (SELECT run FROM pins), basis FROM runs"
        " WHERE NOT forgotten AND (:entry IS NULL OR entry = :entry) ORDER BY id",
        {"entry": entry},
    )
    decoded: Iterator[list[Any]] = (
        [*row[:5], *map(msgspec.json.decode, row[5:9]), *map(bool, row[9:11]), _gate_state(row[11])]
        for row in rows
    )
    return [Record(*fields) for fields in decoded]


def _store_found(database: sqlite3.Connection, run: int | None, found: Found) -> None:
    digest = found.labels_digest()
    if not database.execute("SELECT 1 FROM label_sets WHERE digest = ?", (digest,)).fetchone():
        data = runs.to_parquet(found.labels)
        database.execute("INSERT INTO label_sets VALUES (?, ?)", (digest, data))
    database.execute("INSERT INTO found VALUES (?, ?, ?)", (run, digest, found.bits))


def _drop_boxes(database: sqlite3.Connection, ids: list[tuple[int]]) -> None:
    database.executemany("UPDATE runs SET pruned = 1 WHERE id = ?", ids)
    database.executemany("DELETE FROM saved WHERE run = ?", ids)
    database.executemany("DELETE FROM links WHERE run = ?", ids)
    database.execute("DELETE FROM tables WHERE digest NOT IN (SELECT digest FROM links)")


def _log(database: sqlite3.Connection, what: str) -> None:
    """Record an edit, so that a copy from a history without it cannot undo it."""
    database.execute("INSERT INTO edits VALUES (randomblob(16), ?)", (what,))


def _why_absent(database: sqlite3.Connection, run: int) -> str:
    row = database.execute(
        "SELECT pruned FROM runs WHERE id = ? AND NOT forgotten", (run,)
    ).fetchone()
    if not row:
        return f"there is no run {run}"
    return f"run {run} {'was pruned' if row[0] else 'could not be scored'}, so it has no boxes"
