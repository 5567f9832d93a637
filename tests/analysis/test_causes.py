"""Causes that lead to a fix: the parts of a 3D error, lost recall, and lost identities."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import KITTI, close, codes, rewritten, scored

import detbench

FIELDS = "truncation occlusion alpha x1 y1 x2 y2 h w l x y z yaw"


def explanation(result, **options):
    return json.loads(detbench.explain(result, **options).to_json())["explanation"]


@pytest.mark.parametrize(
    ("part", "step", "offset"),
    [
        ("depth", [0.54, 0, 0.72, 0, 0, 0, 0], 0.9),
        ("side", [0.72, 0, -0.54, 0, 0, 0, 0], 0.9),
        ("height", [0, -0.9, 0, 0, 0, 0, 0], 0.9),
        ("size", [0, 0.5, 0, 1, 0, 0, 0], 1),
        ("heading", [0, 0, 0, 0, 0, 0, 0.6], np.degrees(0.6)),
    ],
)
def test_an_error_in_one_part_is_blamed_on_that_part_alone(part, step, offset):
    # Four cars, 3 to the right for every 4 ahead. The three best-scored results are off.
    cars = np.array([[3 * n, 1.6, 4 * n, 1.5, 1.8, 4, 0.3] for n in (3, 5, 7, 9)])
    gt = detbench.Boxes.from_arrays(range(4), "Car", box3d=cars)
    found = cars + np.outer([1, 1, 1, 0], step)
    dt = detbench.Boxes.from_arrays(range(4), "Car", box3d=found, score=[4, 3, 2, 1])
    section = explanation(detbench.evaluate_kitti(gt, dt, no_levels=True))
    parts = section["localisation"]["Car"]
    # From 1/4 x 1/4 to 1.
    assert {name: row["ap_gain"] for name, row in parts.items()} == close(
        dict.fromkeys(parts, 0) | {part: 15 / 16}
    )
    assert parts[part]["offset"] == parts[part]["error"] == close(offset)
    # The cars stand at 15, 25, 35 and 45 m.
    by_distance = [section["by_distance"][f"distance={band}"]["Car"] for band in ("0-30", "30-50")]
    assert [row["localisation"]["misses"] for row in by_distance] == [2, 1]


def test_the_gain_of_a_part_is_what_the_rules_give_once_it_is_mended(tmp_path):
    """The results are the labels with noise in x and y, so mending the height leaves that in x."""
    random = np.random.default_rng(0)

    def noisy(row):
        x, y = np.array(row[11:13], float) + random.normal(0, [0.15, 0.2])
        return [*row[:11], x, y, *row[13:], random.random(), row[12]]

    both = rewritten(KITTI[0], tmp_path / "both", noisy)
    results = rewritten(both, tmp_path / "results", lambda row: row[:16])
    mended = rewritten(both, tmp_path / "mended", lambda row: [*row[:12], row[16], *row[13:16]])
    before, after = (scored("kitti", KITTI[0], side, "--explain") for side in (results, mended))
    key = "Car/3d/moderate/AP_all"
    gain = before["explanation"]["localisation"]["Car"]["height"]["ap_gain"]
    assert gain == close(after["metrics"][key] - before["metrics"][key]) and gain > 0.2


def test_a_label_that_only_a_short_box_matches_has_its_cause():
    solid = [[0, 1.6, 40, 1.5, 1.6, 4, 0]] * 5
    gt = detbench.Boxes.from_arrays(range(5), "Car", box2d=[[0, 0, 40, 26]] * 5, box3d=solid)
    heights = [[0, 0, 40, 24.5 if frame == 2 else 26] for frame in range(5)]
    dt = detbench.Boxes.from_arrays(range(5), "Car", box2d=heights, box3d=solid, score=range(5))
    result = detbench.evaluate_kitti(gt, dt)
    assert result.metrics["Car/3d/moderate/AP_all"] == close(4 / 5)
    errors = explanation(result)["breakdown"]["Car"]["short_box"]
    assert errors == close({"false_positives": 0, "misses": 1, "ap_gain": 1 / 5})
    rows = [row for row in result.table("objects").to_pylist() if row["frame"] == 2]
    assert [(r["outcome"], r["cause"], r["reason"], r["label_row"]) for r in rows] == [
        ("ignored", None, "level filter", None),
        ("ignored", "short_box", "short box", 2),
    ]


def test_a_result_on_a_label_without_points_is_no_background():
    robots = [[5 * n, 0, 9, 1, 1, 1, 0] for n in range(3)]
    gt = detbench.Boxes.from_arrays(0, "car", box3d=robots, points=[9, 0, 9])
    dt = detbench.Boxes.from_arrays(0, "car", box3d=robots, score=[0.9, 0.8, 0.7])
    result = detbench.evaluate("nuscenes", gt, dt)
    assert "on-removed-labels" in codes(result)
    causes = explanation(result)["breakdown"]["car"]
    # From 1/2 + 1/2 x 2/3 to 1.
    assert causes["removed_label"] == close({"false_positives": 1, "misses": 0, "ap_gain": 1 / 6})
    assert causes["background"]["false_positives"] == 0


def test_a_match_has_its_labels_box_and_fields_and_an_ignored_box_its_reason():
    rows = detbench.evaluate_kitti(*KITTI).table("objects").to_pylist()
    for row in (row for row in rows if row["label_row"]):
        label = (KITTI[0] / f"{row['frame']}.txt").read_text().splitlines()[row["label_row"] - 1]
        assert [row[f"label_{name}"] for name in FIELDS.split()] == close(
            list(map(float, label.split()[1:]))
        )
    assert all(row["label_x"] is None for row in rows if not row["label_row"])
    assert all((row["outcome"] == "ignored") == bool(row["reason"]) for row in rows)
    ignored = [row for row in rows if row["outcome"] == "ignored" and row["result_row"]]
    assert {(row["reason"], row["y2"] - row["y1"] < 25) for row in ignored} == {
        ("level filter", True),
        ("on an ignored label or region", False),
    }


@pytest.mark.parametrize("cutoff", [0.7, "best", {"Car": 0.5, "Pedestrian": 0.8, "Cyclist": 0.9}])
def test_the_file_of_objects_is_the_table_at_the_cutoff(cutoff, tmp_path):
    typed = ",".join(f"{k}={v}" for k, v in cutoff.items()) if isinstance(cutoff, dict) else cutoff
    counts = scored("kitti", *KITTI, "--cutoff", typed, "--objects", tmp_path / "o.parquet")[
        "counts"
    ]
    table = pq.read_table(tmp_path / "o.parquet")
    assert table == detbench.evaluate_kitti(*KITTI).table("objects", cutoff=cutoff)
    outcomes = table["outcome"].to_pylist()
    own = [figures for name, figures in counts.items() if name.endswith("/3d/moderate")]
    for outcome, name in (("match", "tp"), ("false_positive", "fp"), ("miss", "fn")):
        assert outcomes.count(outcome) == sum(figures[name] for figures in own)


def stories(gt, dt):
    sheet = detbench.explain(detbench.evaluate_mot(gt, dt, as_is=True)).analyses[1]
    return {row[2]: row[-1] for row in sheet.rows}


def test_lost_frames_are_blamed_on_what_lost_them():
    def boxes(frames, track, left):
        return [[frame, track, left, 0, 40, 90] for frame in frames]

    gt = boxes(range(1, 101), 1, 0) + boxes(range(1, 4), 2, 200) + boxes(range(1, 31), 3, 400)
    # Object 1 ends with the track of object 2, and object 3 with a new one.
    dt = boxes(range(1, 4), 7, 200) + boxes(range(96, 101), 7, 0)
    dt += boxes(range(1, 19), 8, 400) + boxes(range(21, 31), 9, 400)
    assert stories(gt, dt) == {
        1: "95 missed",
        2: "3 under another id: its track is assigned to another object",
        3: "10 under another id: split at 21; 2 missed",
    }


def test_an_object_that_idf1_counts_as_covered_is_not_called_never_tracked():
    # Track 7 fits object 1 better and is CLEAR's match, but IDF1 gives 1 its longer track 8.
    gt = [[frame, 1, 0, 0, 40, 90] for frame in range(1, 21)]
    gt += [[frame, 2, 4, 0, 40, 90] for frame in (1, 2, 3)] + [
        [30, 2, 4, 0, 40, 90],
        [30, 3, 500, 0, 40, 90],
    ]
    dt = [[frame, 7 if frame < 4 else 8, 0, 0, 40, 90] for frame in range(1, 21)]
    told = stories(gt, dt)
    assert (told[2], told[3]) == ("1 missed", "never tracked")
