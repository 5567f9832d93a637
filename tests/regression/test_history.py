"""The history: its schemas, its size, and what survives a kill."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from nights import Nights
from support import ROOT, refusal, run, write

from detbench.regression.history import History

SCHEMA_1 = ROOT / "tests/release/stored/schema-1.sqlite"


def test_a_newer_or_foreign_database_is_refused_and_untouched(tmp_path):
    nights = Nights(tmp_path)
    nights.run(800)
    for statement, words in (
        ("PRAGMA user_version = 99", "upgrade"),
        ("PRAGMA application_id = 5", "not a detbench"),
    ):
        with closing(sqlite3.connect(nights.history)) as database:
            database.execute(statement)
        before = nights.history.read_bytes()
        assert words in refusal("nightly", nights.suite)
        assert nights.history.read_bytes() == before


def test_a_history_stored_in_schema_1_still_opens(tmp_path):
    history = shutil.copy(SCHEMA_1, tmp_path / "history.sqlite")
    (record,) = History(history).records()
    assert (record.entry, record.pinned, record.labels) == ("m/d", True, {"commit": "abc"})
    assert Nights(tmp_path).run(700, 800) == ["fail", "pass"]


WRITER = """
import sys, detbench
for _ in range(int(sys.argv[2])):
    print(detbench.run_suite(sys.argv[1], first_run=True).verdicts[0].run, flush=True)
"""


def dying_at(statement):
    return f"""
import os, sqlite3
connect = sqlite3.connect
def dying(*arguments, **options):
    database = connect(*arguments, **options)
    database.set_trace_callback(lambda sql: {statement!r} in sql and os.kill(os.getpid(), 9))
    return database
sqlite3.connect = dying
"""


def writer(nights, runs, prelude=""):
    command = [sys.executable, "-c", prelude + WRITER, nights.suite, str(runs)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def assert_whole(nights, reported):
    history = History(nights.history)
    stored = [record.id for record in history.records()]
    assert set(reported) <= set(stored)
    assert {history.load(run)[0].metrics["pedestrian/COMBINED/MOTA"] for run in stored} == {0.8}
    return stored


def test_two_writers_at_once_lose_nothing(tmp_path):
    nights = Nights(tmp_path)
    write(tmp_path / "tonight.txt", "".join(nights.rows[:800]))
    outputs = [each.communicate()[0] for each in [writer(nights, 12), writer(nights, 12)]]
    reported = [int(line) for output in outputs for line in output.split()]
    assert sorted(reported) == assert_whole(nights, reported) == list(range(1, 25))
    assert json.loads((tmp_path / "reports/nightly.json").read_text())["status"] == "pass"


def test_a_kill_at_any_moment_loses_no_recorded_run(tmp_path):
    nights, reported = Nights(tmp_path), []
    nights.run(800)
    for delay in np.random.default_rng(0).uniform(0, 0.05, 5):
        with writer(nights, 1000) as process:
            reported.append(int(process.stdout.readline()))
            time.sleep(delay)
            process.kill()
            reported += map(int, process.stdout.read().split())
    assert len(assert_whole(nights, reported)) > 5


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_kill_between_the_two_inserts_leaves_no_half_run(tmp_path):
    nights = Nights(tmp_path)
    nights.run(800)
    with writer(nights, 1, dying_at("INSERT INTO saved")) as process:
        assert process.wait() == -signal.SIGKILL
    assert assert_whole(nights, [1]) == [1]


def schema_of(history):
    with closing(sqlite3.connect(history)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("statement", ["ALTER TABLE saved", "DROP TABLE", "user_version = 3"])
def test_a_kill_during_the_upgrade_leaves_schema_1_whole(statement, tmp_path):
    history = shutil.copy(SCHEMA_1, tmp_path / "history.sqlite")
    with closing(sqlite3.connect(history)) as database:
        (saved,) = database.execute("SELECT data FROM saved").fetchone()
    nights = Nights(tmp_path)
    with writer(nights, 1, dying_at(statement)) as process:
        assert process.wait() == -signal.SIGKILL
    assert History(history).saved(1) == [saved] and schema_of(history) == 1
    assert nights.run(700, 800) == ["fail", "pass"]
    assert History(history).saved(1) == [saved] and schema_of(history) == 3


def test_a_history_stored_in_schema_2_still_opens(tmp_path):
    shutil.copy(ROOT / "tests/release/stored/schema-2.sqlite", tmp_path / "history.sqlite")
    nights = Nights(tmp_path)
    assert assert_whole(nights, [1]) == [1]
    write(tmp_path / "gt.txt", "".join(nights.rows[1:]))
    assert nights.run(700, 800) == ["fail", "pass"]


def test_unchanged_labels_are_stored_once_and_retention_bounds_the_rest(tmp_path):
    nights, sizes = Nights(tmp_path, settings="keep = 3"), []
    for found in range(800, 812):
        nights.run(found)
        with closing(sqlite3.connect(nights.history)) as database:
            sizes.append(database.execute("SELECT count(*) FROM tables").fetchone()[0])
            query = "SELECT count(DISTINCT digest), count(*) FROM links WHERE name LIKE '%/gt.%'"
            assert database.execute(query).fetchone() == (1, min(len(sizes), 3))
    assert sizes[0] < sizes[2] == sizes[-1]
    run("history", "export", nights.history, 12, tmp_path / "a.run")
    run("mot", tmp_path / "gt.txt", tmp_path / "tonight.txt", "--save", tmp_path / "b.run")
    assert (tmp_path / "a.run").read_bytes() == (tmp_path / "b.run").read_bytes()


def test_pruning_spares_a_failed_run_that_may_yet_be_pinned(tmp_path):
    nights = Nights(tmp_path)
    assert nights.run(800, 801, 700, 700) == ["pass", "pass", "fail", "fail"]
    assert run("history", "prune", nights.history, "--keep", 0).stdout == "Pruned 1 run\n"
    run("history", "pin", nights.history, 3)
    assert nights.run(700) == ["pass"]


def test_stored_verdicts_are_not_rewritten(tmp_path):
    history = shutil.copy(
        ROOT / "tests/release/stored/schema-2.sqlite", tmp_path / "history.sqlite"
    )
    before = History(history).records()
    assert Nights(tmp_path).run(700, 800) == ["fail", "pass"]
    assert History(history).records()[: len(before)] == before


def test_a_copy_is_whole_and_never_loses_a_run_or_an_edit(tmp_path):
    nights, shared = Nights(tmp_path), tmp_path / "shared/history.sqlite"
    assert "no history" in refusal("history", "copy", shared, nights.history)
    nights.run(800)
    run("history", "copy", nights.history, shared)
    nights.run(801)
    assert "run 2" in refusal("history", "copy", shared, nights.history)
    run("history", "copy", nights.history, shared)
    assert History(shared).records() == History(nights.history).records()
    assert History(shared).saved(2) == History(nights.history).saved(2)

    run("history", "pin", shared, 1)
    assert "the pin of run 1" in refusal("history", "copy", nights.history, shared)
    run("history", "copy", shared, nights.history)
    run("history", "forget", nights.history, 2)
    run("history", "copy", nights.history, shared)
    assert [record.id for record in History(shared).records()] == [1]

    fresh = Nights(tmp_path / "fresh")
    fresh.run(500)
    assert "lacks" in refusal("history", "copy", fresh.history, shared)
    run("history", "copy", fresh.history, shared, "--force")
    assert [path.name for path in shared.parent.iterdir()] == ["history.sqlite"]


def test_a_copy_replaces_no_other_file_and_takes_no_damaged_one(tmp_path):
    nights, other = Nights(tmp_path), write(tmp_path / "notes.txt", "text " * 99)
    nights.run(800)
    refusal("history", "copy", nights.history, other)
    assert other.read_text() == "text " * 99
    for size in (0, 5000):
        (tmp_path / "cut.sqlite").write_bytes(nights.history.read_bytes()[:size])
        refusal("history", "copy", tmp_path / "cut.sqlite", nights.history, "--force")
    assert len(History(nights.history).records()) == 1


def test_repeated_results_add_no_table(tmp_path):
    nights, sizes = Nights(tmp_path), set()
    for _ in range(3):
        nights.run(800)
        with closing(sqlite3.connect(nights.history)) as database:
            query = "SELECT (SELECT count(*) FROM tables), (SELECT count(*) FROM label_sets)"
            sizes.add(database.execute(query).fetchone())
    assert len(sizes) == 1
