"""Programs written for a release still run, and what they stored still opens."""

import json
import shutil
import zipfile

import pytest
from release import surface
from release.inputs import PLAIN, RUNS, STORED, parquet
from support import CONFIGS, KITTI, KITTI_TRACKING, MOT, assert_has, load, run, scored

import detbench

RELEASED = load(STORED / "surface.json")


def missing(released, present):
    return {
        name: lost
        for name, parts in released.items()
        if (lost := {"itself", *parts} - ({"itself", *present[name]} if name in present else set()))
    }


def test_the_names_and_parameters_remain():
    assert not missing(RELEASED["python"], surface.python_names())


def test_the_commands_and_flags_remain():
    assert not missing(RELEASED["commands"], surface.commands())


def test_the_json_keys_remain(tmp_path):
    assert not missing(RELEASED["json"], surface.json_keys(tmp_path))


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_opens_whole_and_compares_with_a_fresh_one(name, tmp_path):
    path = STORED / f"format-1-{name}.run"
    stored, fresh = detbench.load_run(path), RUNS[name]()
    with zipfile.ZipFile(path) as archive:
        written, members = json.loads(archive.read("run.json")), set(archive.namelist())
    assert stored.metrics == written["metrics"]
    assert_has(fresh.metrics, stored.metrics)
    for ledger in [stored.ledgers[""]] if stored.ledgers else []:
        assert_has(ledger.metrics(), {k: v for k, v in stored.metrics.items() if "@" not in k})
    changes = detbench.compare(stored, fresh, resamples=100).changes
    assert {changes[key].delta for key in stored.metrics} <= {0, None}
    assert {changes[key].low for key in stored.metrics} <= {0, None}
    detbench.save_run(stored, tmp_path / "again.run")
    with zipfile.ZipFile(tmp_path / "again.run") as archive:
        assert set(archive.namelist()) == members
    detbench.write_html(stored, tmp_path / "report.html")


def test_a_stored_json_result_compares_with_a_fresh_run():
    changes = detbench.compare(STORED / "format-1-kitti.json", RUNS["kitti"]()).changes
    assert {change.delta for change in changes.values()} == {0, None}


@pytest.mark.parametrize(
    ("command", "source"),
    [("kitti", KITTI), ("mot", MOT), ("kitti-tracking", KITTI_TRACKING), *PLAIN.items()],
)
def test_stored_parquet_scores_as_its_source(command, source):
    found, expected = scored(command, *parquet(command)), scored(command, *source)
    assert found["metrics"] == expected["metrics"]
    # Parquet holds the boxes in the internal layout, whatever the source's was.
    layouts = {"layout": None, "label_layout": None} if command in PLAIN else {}
    assert found["signature"] | layouts == expected["signature"] | layouts


def test_a_stored_history_still_gates(tmp_path):
    history = shutil.copy(STORED / "schema-1.sqlite", tmp_path / "history.sqlite")
    before = scored("history", "list", history)["runs"]
    run(
        "nightly",
        CONFIGS / "nightly.toml",
        "--history",
        history,
        "--reports",
        tmp_path,
        "--first-run",
    )
    assert before and scored("history", "list", history)["runs"][: len(before)] == before
