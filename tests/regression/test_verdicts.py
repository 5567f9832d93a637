"""A night's verdict is the true one, and its reports say so in a few lines."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from nights import STREETS, Nights, Streets
from support import (
    CONFIGS,
    KITTI,
    MOT,
    SAMPLES,
    WORSE,
    load,
    refusal,
    rewritten,
    run,
    scored,
    write,
)

import detbench
from detbench.regression.bootstrap import simultaneous_margins

KEY = "Pedestrian/3d/moderate/AP_all"


def test_twenty_nights_each_get_the_true_verdict(tmp_path):
    streets = Streets(tmp_path)
    streets.misplaced = 40
    assert streets.night(0)["baseline"] is None
    assert "NO BASELINE" in streets.page and "PASS" not in streets.page + streets.printed
    for _ in range(2, 8):
        streets.night(0)
    assert "PASS" in streets.page and len(streets.page.splitlines()) <= 25

    assert "no box" in streets.night(2, recall=0)["message"]  # 8: the detector wrote nothing
    assert "not whole" in refusal("history", "pin", tmp_path / "history.sqlite", 8)
    streets.night(0)

    streets.misplaced = 0  # 10: corrected labels lift the score, and that is no merit of the model
    changes = streets.night(0)["label_changes"]
    assert (changes["labels_edited"], changes["frames_added"]) == (40, 0)
    assert changes["due_to_labels"][KEY] > 0.1 and "40 labels edited" in streets.page
    assert "label_changes" not in streets.night(0)
    # 12: this drop only undoes what the labels gave, so a baseline on the old labels would hide it.
    streets.night(1, 0.9, 0.6)
    streets.night(0)

    streets.frames = 120  # 14 and 15: frames are added on the night of a real drop
    for _ in range(2):
        entry = streets.night(1, 0.9, 0.5)
        assert entry["label_changes"]["frames_added"] == 20
    open_files = "\n".join(streets.page.splitlines()[:12])
    assert f"{KEY} fell by" in open_files.replace("\\", "") and "distance=30-50" in open_files
    assert {each["class"] for each in entry["where"]["lost_objects"]} == {"Pedestrian"}

    write(streets.suite, STREETS.replace("resamples", "resample"))  # 16: a broken suite
    assert streets.night(2) is None and "resample" in streets.page
    write(streets.suite, STREETS)
    assert streets.night(0)["label_changes"]["frames_added"] == 20  # 17: recovery
    assert "label_changes" not in streets.night(0)

    streets.frames = 100  # 19: a sixth of the frames have gone
    for path in [*tmp_path.glob("labels/1??.txt"), *tmp_path.glob("results/1??.txt")]:
        path.unlink()
    assert "lost 20 of the baseline's 120 frames" in streets.night(2)["message"]
    streets.frames = 120
    streets.night(0)


def tracking_suite(folder, results, settings=""):
    text = f"""gate = '{CONFIGS / "gate-tracking.toml"}'\n{settings}
        [datasets.d]\nbenchmark = "mot"\ngt = '{MOT[0]}'
        [models.m]\nresults = {{ d = '{results}' }}"""
    return write(folder / "suite.toml", text)


def test_a_tracker_that_wrote_nothing_neither_passes_nor_becomes_the_baseline(tmp_path):
    empty = rewritten(MOT[1], tmp_path / "empty", lambda row: None, ",")
    nights = [(empty, 2), (MOT[1], 0), (empty, 2), (MOT[1], 0)]
    for results, status in nights:
        run("nightly", tracking_suite(tmp_path, results), "--first-run", status=status)


def test_two_empty_sequences_stop_a_gate_whatever_the_interval(tmp_path):
    results = rewritten(MOT[1], tmp_path / "results", lambda row: row, ",")
    for name in ("street-1", "street-2"):
        write(results / f"{name}.txt", "")
    gate = write(
        tmp_path / "g.toml", '[[rule]]\nmetric = "*/HOTA"\nmax_drop = 0.9\nsignificant = true'
    )
    for flag, suffix in (("--save", "run"), ("--json", "json")):
        paths = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
        run("mot", *MOT, flag, paths[0])
        run("mot", MOT[0], results, flag, paths[1])
        assert "street-1" in run("compare", *paths, "--gate", gate, status=2).stdout


def test_a_class_that_went_empty_is_accepted_only_by_force(tmp_path):
    results = rewritten(SAMPLES / "voc/results", tmp_path / "results", lambda row: row)
    suite = (
        f"gate = 'none'\n[datasets.d]\nbenchmark = 'voc'\ngt = '{SAMPLES / 'voc/Annotations'}'\n"
    )
    suite = write(tmp_path / "suite.toml", suite + "[models.m]\nresults = { d = 'results' }")
    run("nightly", suite, "--first-run")
    assert "NOT GATED" in run("nightly", suite).stdout
    rewritten(SAMPLES / "voc/results", results, lambda row: row[0] != "Cyclist" and row)
    assert "no results for Cyclist" in run("nightly", suite, status=2).stdout
    refusal("history", "pin", tmp_path / "history.sqlite", 3)
    run("history", "pin", tmp_path / "history.sqlite", 3, "--force")
    run("nightly", suite)


def test_a_floor_covers_a_class_whose_results_have_no_3d_box(tmp_path):
    def flatten(row):
        return (
            row
            if row[0] != "Pedestrian"
            else [*row[:8], -1, -1, -1, -1000, -1000, -1000, -10, row[15]]
        )

    rewritten(KITTI[0], tmp_path / "labels", lambda row: row)
    rewritten(KITTI[1], tmp_path / "results", flatten)
    write(tmp_path / "gate.toml", '[[rule]]\nmetric = "*/3d/moderate/AP_R40"\nmin = 0.1')
    (entry,) = scored("nightly", write(tmp_path / "suite.toml", STREETS), "--first-run", status=2)[
        "entries"
    ]
    assert entry["message"].startswith("Pedestrian/3d/moderate/AP_R40")


@pytest.mark.parametrize("setting", ["", "require_baseline = true"])
def test_a_first_night_needs_first_run_and_leaves_no_history_without_it(setting, tmp_path):
    suite = tracking_suite(tmp_path, MOT[1], setting)
    for flags, status in (([], 2), ([], 2), (["--first-run"], 0), ([], 0)):
        run("nightly", suite, *flags, status=status)
        assert (tmp_path / "history.sqlite").exists() == (status == 0)


def test_a_count_that_rose_is_said_to_rise_beside_its_own_name(tmp_path):
    run("nightly", tracking_suite(tmp_path, MOT[1]), "--first-run")
    suite = tracking_suite(tmp_path, SAMPLES / "mot/jumpy")
    printed = run("nightly", suite, "--html", tmp_path / "n.html", status=1).stdout
    before, after = (
        scored("mot", MOT[0], each)["metrics"] for each in (MOT[1], SAMPLES / "mot/jumpy")
    )
    old, new = (each["pedestrian/COMBINED/IDSW"] for each in (before, after))
    told = f"pedestrian/COMBINED/IDSW rose by {new - old}, from {old} to {new}"
    assert told in "\n".join(printed.splitlines()[:5])
    assert max(map(len, printed.splitlines()[:-1])) <= 100
    assert "REGRESSED  pedestrian/COMBINED/IDSW" in printed
    assert "m/d: pedestrian/COMBINED/IDSW</figcaption>" in (tmp_path / "n.html").read_text()
    failures = ElementTree.parse(tmp_path / "reports/junit.xml").findall(".//failure")
    assert any(told in each.text for each in failures)


def test_markdown_stays_short_with_many_entries(tmp_path):
    models = "".join(
        f"[models.{'m' * 200}{at}]\nresults = {{ d = 'tonight.txt' }}\n" for at in range(70)
    )
    nights = Nights(tmp_path, settings=f"resamples = 0\n{models}")
    page = tmp_path / "reports/nightly.md"
    assert nights.run(800, 800) == ["pass", "pass"] and len(page.read_text().splitlines()) <= 25
    assert nights.run(700) == ["fail"] and 50_000 < len(page.read_text()) < 65_536


BREAKAGES = {
    "a misspelt key": lambda n: write(n.suite, n.suite.read_text().replace("gate =", "gaet =")),
    "the reports key": lambda n: write(n.suite, n.suite.read_text().replace("reports", "reprots")),
    "bad TOML": lambda n: write(n.suite, n.suite.read_text() + "\n[["),
    "the history": lambda n: write(n.history, "not a database " * 99),
    "a flag": lambda n: ["--jbos", "2"],
    "an unset variable": lambda n: ["--history", ""],
}


@pytest.mark.parametrize("name", BREAKAGES)
def test_a_failed_start_replaces_every_output(name, tmp_path):
    nights = Nights(tmp_path, settings='reports = "out"')
    nights.run(800)
    flags = [
        "--json",
        tmp_path / "out/own.json",
        "--html",
        tmp_path / "out/n.html",
        "--commit",
        "c0ffee",
    ]
    run("nightly", nights.suite, *flags)
    more = BREAKAGES[name](nights)
    refusal("nightly", nights.suite, *(more if isinstance(more, list) else []), *flags)
    outputs = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert len(outputs) == 5
    for text in outputs.values():
        assert "c0ffee" in text and ("COULD NOT EVALUATE" in text or "error" in text)
        assert "PASS" not in text and '"pass"' not in text


@pytest.fixture
def runs(tmp_path):
    for name, files in (("a.run", KITTI), ("b.run", WORSE)):
        run("kitti", *files, "--save", tmp_path / name)
    return tmp_path / "a.run", tmp_path / "b.run"


def test_a_comparison_that_cannot_start_replaces_its_outputs(runs, tmp_path):
    paths = {name: tmp_path / f"out.{name}" for name in ("json", "markdown", "junit", "html")}
    flags = [each for name, path in paths.items() for each in (f"--{name}", path)]
    for broken in (
        [tmp_path / "absent.run", "--gate", CONFIGS / "gate.toml"],
        [runs[1], "--gate", ""],
    ):
        run("compare", runs[0], runs[0], "--gate", CONFIGS / "gate.toml", *flags)
        refusal("compare", runs[0], *broken, *flags)
        assert load(paths["json"])["status"] == "error" and "<error" in paths["junit"].read_text()
        assert all("COULD NOT" in paths[name].read_text() for name in ("markdown", "html"))


def test_an_empty_path_is_refused(runs):
    assert "empty" in refusal("kitti", *KITTI, "--save", "")
    assert "empty" in refusal("kitti", *KITTI, "--split", "")
    assert "empty" in refusal("leaderboard", "kitti", *KITTI, "--expect", "")
    with pytest.raises(detbench.DetbenchError):
        detbench.compare(*runs, gate="")


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_dead_terminal_is_no_regression_and_costs_no_file(stream, runs, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    commands = [
        [
            "compare",
            runs[0],
            runs[0],
            "--gate",
            CONFIGS / "gate.toml",
            "--junit",
            tmp_path / "j.xml",
        ],
        ["mot", *MOT, "--save", tmp_path / "c.run"],
        ["--help"] if stream == "stdout" else ["kitti", "--nonsense"],
    ]
    for arguments in commands:
        command = [sys.executable, "-m", "detbench", *arguments]
        assert subprocess.run(command, **{stream: writing}).returncode == 2
    os.close(writing)
    assert 'errors="0"' in (tmp_path / "j.xml").read_text()
    assert detbench.load_run(tmp_path / "c.run").metrics == scored("mot", *MOT)["metrics"]


def test_simultaneous_margins_by_arithmetic():
    """Ten independent changes need 2.80 deviations, as 0.95 = (2 Phi(2.80) - 1)^10; copies 1.96."""
    draws = np.random.default_rng(0).normal(0, 3, (10, 200_000))
    apart = simultaneous_margins({str(at): row for at, row in enumerate(draws)})
    alike = simultaneous_margins({str(at): draws[0] for at in range(10)})
    assert list(apart.values()) == pytest.approx([3 * 2.80] * 10, rel=0.01)
    assert list(alike.values()) == pytest.approx([3 * 1.96] * 10, rel=0.01)
