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
from support import CONFIGS, ROOT, SAMPLES, load, refusal, run, scored, write

import detbench
from detbench.regression.history import History

SUITE = """
gate = "gate.toml"
{settings}
[datasets.d]
benchmark = "mot"
gt = "gt.txt"
[models.m]
results = {{ d = "tonight.txt" }}
"""


class Nights:
    """A suite whose tracker finds a chosen number of 1,000 labels, so MOTA is that over 1,000."""

    def __init__(self, folder, rule="max_drop = 0.02", settings=""):
        self.folder, self.history = folder, folder / "history.sqlite"
        self.rows = [f"{frame},1,0,0,9,9\n" for frame in range(1, 1001)]
        write(folder / "gt.txt", "".join(self.rows))
        write(folder / "gate.toml", f'[[rule]]\nmetric = "*/COMBINED/MOTA"\n{rule}')
        self.suite = write(folder / "suite.toml", SUITE.format(settings=settings))

    def run(self, *found):
        statuses = []
        for each in found:
            write(self.folder / "tonight.txt", "".join(self.rows[: round(each)]))
            statuses.append(detbench.run_suite(self.suite).status)
        return statuses


def test_ten_noisy_nights_pass_and_a_real_drop_fails(tmp_path):
    nights = Nights(tmp_path, "max_drop = 0.01\nspreads = 4")
    assert nights.run(*np.random.default_rng(0).normal(800, 6, 10)) == ["pass"] * 10
    assert nights.run(750) == ["fail"]
    run("nightly", nights.suite, status=1)
    assert "REGRESSED" in (tmp_path / "reports/nightly.md").read_text()


def test_the_tolerance_follows_the_spread(tmp_path):
    rule = "max_drop = 0.01\nspreads = 4"
    assert Nights(tmp_path / "calm", rule).run(800, 801, 800, 801, 780)[-1] == "fail"
    assert Nights(tmp_path / "noisy", rule).run(800, 820, 806, 815, 780)[-1] == "pass"


def test_neither_a_real_step_nor_wild_swings_open_the_gate(tmp_path):
    rule = "max_drop = 0.01\nspreads = 4"
    assert Nights(tmp_path / "step", rule).run(650, 650, 650, 830, 660) == ["pass"] * 4 + ["fail"]
    assert Nights(tmp_path / "wild", rule).run(600, 900, 800, 990, 750) == ["pass"] * 4 + ["fail"]


def test_the_baseline_does_not_sink_while_the_window_fills(tmp_path):
    assert Nights(tmp_path).run(800, 800, 800, 785, 785, 778) == ["pass"] * 5 + ["fail"]


def test_no_output_overwrites_the_history(tmp_path):
    nights = Nights(tmp_path)
    nights.run(800)
    assert "not overwritten" in refusal("history", "export", nights.history, 1, nights.history)
    assert "also an input" in refusal("nightly", nights.suite, "--json", nights.suite)
    assert len(History(nights.history).records()) == 1


def test_a_slow_slide_is_caught_even_with_pruning(tmp_path):
    nights, statuses = Nights(tmp_path, settings="window = 3"), []
    for found in [800] * 3 + [795, 790, 785, 780, 775]:
        statuses += nights.run(found)
        run("history", "prune", nights.history, "--keep", 1)
    assert statuses == ["pass"] * 7 + ["fail"]
    assert [each["id"] for each in scored("history", "list", nights.history)["runs"]] == [7, 8]
    trend = scored("history", "trend", nights.history, "*/COMBINED/MOTA")["runs"]
    assert [each["metrics"]["pedestrian/COMBINED/MOTA"] for each in trend][2:5] == [
        0.8,
        0.795,
        0.79,
    ]


def test_a_failed_run_becomes_the_baseline_only_by_a_pin(tmp_path):
    nights = Nights(tmp_path)
    assert nights.run(800, 700, 700, 700) == ["pass", "fail", "fail", "fail"]
    run("history", "pin", nights.history, 3)
    assert nights.run(700, 900, 690, 670) == ["pass", "pass", "pass", "fail"]
    run("history", "prune", nights.history, "--keep", 0)
    run("history", "export", nights.history, 3, tmp_path / "pinned.run")
    assert detbench.load_run(tmp_path / "pinned.run").metrics["pedestrian/COMBINED/MOTA"] == 0.7
    assert "pruned" in refusal("history", "pin", nights.history, 2)
    run("history", "unpin", nights.history, "m/d")
    assert nights.run(700) == ["fail"]


def test_a_pinned_suite_and_new_ground_truth_wait_for_a_pin(tmp_path):
    assert Nights(tmp_path / "a", settings='baseline = "pinned"').run(800) == ["error"]
    nights = Nights(tmp_path / "b")
    nights.run(800)
    write(nights.folder / "gt.txt", "".join(nights.rows[:900]))
    assert nights.run(800, 800) == ["error", "error"]
    run("history", "pin", nights.history, 3)
    assert nights.run(800) == ["pass"]


def test_one_broken_entry_does_not_stop_the_others(tmp_path):
    broken = '[models."x\'; DROP TABLE runs"]\nresults = { d = "absent" }\n'
    broken += '[models.typo]\nresults = { d = "tonight.txt" }\noptions = { frame_ofset = 1 }'
    nights = Nights(tmp_path, settings=broken)
    assert nights.run(800) == ["error"]
    entries = load(tmp_path / "reports/nightly.json")["entries"]
    assert [each["status"] for each in entries] == ["error", "error", "pass"]
    assert "frame_ofset" in entries[1]["message"]
    assert scored("history", "list", nights.history)["runs"][0]["entry"] == "x'; DROP TABLE runs/d"


def test_the_example_suite_catches_the_worse_detector(tmp_path):
    shutil.copytree(CONFIGS, tmp_path / "configs")
    shutil.copytree(SAMPLES, tmp_path / "data_samples")
    suite = tmp_path / "configs/nightly.toml"
    run("nightly", suite)
    write(suite, suite.read_text().replace("kitti/baseline", "kitti/candidate"))
    entries = scored("nightly", suite, status=1)["entries"]
    assert "excludes 0" in entries[0]["message"] and entries[1]["status"] == "pass"


def test_a_newer_or_foreign_database_is_refused_and_untouched(tmp_path):
    nights = Nights(tmp_path)
    nights.run(800)
    for statement, words in (
        ("PRAGMA user_version = 2", "upgrade"),
        ("PRAGMA application_id = 5", "not a detbench"),
    ):
        with closing(sqlite3.connect(nights.history)) as database:
            database.execute(statement)
        before = nights.history.read_bytes()
        assert words in refusal("nightly", nights.suite)
        assert nights.history.read_bytes() == before


def test_a_history_stored_in_schema_1_still_opens(tmp_path):
    history = shutil.copy(
        ROOT / "tests/release/stored/schema-1.sqlite", tmp_path / "history.sqlite"
    )
    (record,) = History(history).records()
    assert (record.entry, record.pinned, record.labels) == ("m/d", True, {"commit": "abc"})
    assert Nights(tmp_path).run(700, 800) == ["fail", "pass"]


WRITER = """
import sys, detbench
for _ in range(int(sys.argv[2])):
    print(detbench.run_suite(sys.argv[1]).verdicts[0].run, flush=True)
"""


def writer(nights, runs, prelude=""):
    command = [sys.executable, "-c", prelude + WRITER, nights.suite, str(runs)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def assert_whole(nights, reported):
    history = History(nights.history)
    stored = [record.id for record in history.records()]
    assert set(reported) <= set(stored)
    assert {history.load(run).metrics["pedestrian/COMBINED/MOTA"] for run in stored} == {0.8}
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
    prelude = """
import os, sqlite3
connect = sqlite3.connect
def dying(*arguments, **options):
    database = connect(*arguments, **options)
    database.set_trace_callback(lambda sql: "INSERT INTO saved" in sql and os.kill(os.getpid(), 9))
    return database
sqlite3.connect = dying
"""
    nights = Nights(tmp_path)
    nights.run(800)
    with writer(nights, 1, prelude) as process:
        assert process.wait() == -signal.SIGKILL
    assert assert_whole(nights, [1]) == [1]
