"""Results, comparisons and histories as Arrow tables, as scalars and as text."""

import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from coco_scenes import pycocotools, random_scene
from release.inputs import STORED
from support import CONFIGS, KITTI, KITTI_TRACKING, MOT, WORSE, run, scored, squares

import detbench
from detbench.analysis.object_tables import tracking_details
from detbench.data.batch import Batch
from detbench.regression.history import History
from detbench.regression.records import Record


def rows(table, names):
    return [tuple(row.values()) for row in table.select(names.split()).to_pylist()]


@pytest.fixture(scope="module")
def kitti():
    return detbench.evaluate_kitti(*KITTI, slices=["distance"])


@pytest.fixture(params=["kitti", "coco", "voc"])
def small(request):
    gt = squares(
        (0, "Car", 0), (0, "Car", 200), (1, "Car", 0), (1, "Cyclist", 400), frames=range(3)
    )
    found = squares(
        (0, "Car", 0, 0.9),
        (0, "Car", 205, 0.3),
        (1, "Cyclist", 0, 0.6),
        (1, "Cyclist", 400, 0.4),
        (2, "Car", 700, 0.5),
    )
    return detbench.evaluate(request.param, gt, found)


def test_objects_by_hand(small):
    names = "frame class outcome cause partner_class x1 x2"
    assert rows(small.table("objects"), names) == [
        (0, "Car", "match", None, "Car", 0, 100),
        (0, "Car", "match", None, "Car", 205, 305),
        (1, "Cyclist", "false_positive", "wrong_class", "Car", 0, 100),
        (1, "Cyclist", "match", None, "Cyclist", 400, 500),
        (1, "Car", "miss", "wrong_class", "Cyclist", 0, 100),
        (2, "Car", "false_positive", "background", None, 700, 800),
    ]
    assert rows(small.table("objects", cutoff={"car": 0.6, "Cyclist": 0.4}), names) == [
        (0, "Car", "match", None, "Car", 0, 100),
        (0, "Car", "miss", "low_score", "Car", 200, 300),
        (1, "Cyclist", "false_positive", "wrong_class", "Car", 0, 100),
        (1, "Cyclist", "match", None, "Cyclist", 400, 500),
        (1, "Car", "miss", "wrong_class", "Cyclist", 0, 100),
    ]


@pytest.mark.parametrize(
    ("cutoff", "expected"),
    [
        (None, [(2, 0, 0), (0, 0, 1), (1, 1, 0), (0, 1, 0)]),
        (0.5, [(1, 0, 1), (0, 0, 1), (0, 1, 1), (0, 1, 0)]),
        ({"Car": 0.6, "Cyclist": None}, [(1, 0, 1), (0, 0, 1), (0, 0, 1)]),
        # F1 of the cars is 2/4, 2/5 and 4/6 as the cut-off falls.
        ("best", [(2, 0, 0), (0, 0, 1), (1, 1, 0), (0, 1, 0)]),
    ],
)
def test_frames_by_hand(small, cutoff, expected):
    table = small.table("frames", cutoff=cutoff)
    assert rows(table, "tp fp fn") == expected
    cells = [(0, "Car"), (1, "Car"), (1, "Cyclist"), (2, "Car")]
    assert rows(table, "frame class") == cells[: len(expected)]


@pytest.mark.parametrize("seed", range(4))
def test_counts_by_frame_are_those_of_pycocotools(seed):
    gt, results = random_scene(seed)
    cutoff, expected = {"c3": 0.25, "c7": 0.5, "c9": 1}, {}
    for entry in pycocotools(gt, results, "bbox").evalImgs:
        if entry and entry["aRng"] == [0, 1e10]:
            name = f"c{entry['category_id']}"
            kept = (np.array(entry["dtScores"]) >= cutoff[name]) & ~entry["dtIgnore"][0]
            true, labels = (entry["dtMatches"][0] > 0)[kept].sum(), (entry["gtIgnore"] == 0).sum()
            if labels or kept.any():
                expected[entry["image_id"], name] = true, kept.sum() - true, labels - true
    result = detbench.evaluate_coco(gt, results)
    frames = rows(result.table("frames", cutoff=cutoff), "frame class tp fp fn")
    assert {row[:2]: row[2:] for row in frames} == expected
    objects = Counter(rows(result.table("objects", cutoff=cutoff), "frame class outcome"))
    outcomes = "match", "false_positive", "miss"
    assert {cell: tuple(objects[(*cell, o)] for o in outcomes) for cell in expected} == expected


def test_kittis_objects_have_the_coordinates_of_their_lines(kitti):
    table = kitti.table("objects", view="bev/hard", cutoff=0.5).to_pylist()
    assert {"match", "miss", "false_positive"} <= {row["outcome"] for row in table}
    for row in table:
        side, line = (0, row["label_row"]) if row["outcome"] == "miss" else (1, row["result_row"])
        fields = (KITTI[side] / f"{row['frame']}.txt").read_text().splitlines()[line - 1].split()
        names = ["x1", "y1", "x2", "y2", "h", "w", "l", "x", "y", "z", "yaw"]
        assert [row[name] for name in names] == list(map(float, fields[4:15]))
        assert row["distance"] == pytest.approx((row["x"] ** 2 + row["z"] ** 2) ** 0.5)


def test_metrics_have_their_keys_in_parts(kitti):
    table = kitti.table("metrics")
    assert dict(rows(table, "key value")) == kitti.metrics
    parts = {row[0]: row[1:] for row in rows(table, "key class geometry level metric slice")}
    assert parts["Car/3d/hard/AP_R40@distance=50+"] == (
        "Car",
        "3d",
        "hard",
        "AP_R40",
        "distance=50+",
    )
    assert parts["Car/bev/easy/AP_all"] == ("Car", "bev", "easy", "AP_all", None)
    odd = detbench.evaluate_voc(squares((0, "a/b", 0)), squares((0, "a/b", 0, 1))).table()
    assert ("a%2Fb/AP_all", "a/b", "AP_all", 1) in rows(odd, "key class metric value")
    tracks = detbench.evaluate_mot(*MOT).table()
    assert ("pedestrian", "street-1", "HOTA") in rows(tracks, "class sequence metric")


def test_tracks_by_hand():
    gt = [[frame, 1, 10 * frame, 0, 50, 90, 1, 1, 1] for frame in (1, 2, 3)]
    found = [[2, 8, 21, 0, 50, 90, 0.6], [1, 7, 11, 0, 50, 90, 0.9], [2, 9, 500, 0, 50, 90, 0.2]]
    result = detbench.evaluate_mot({"s": np.array(gt)}, {"s": np.array(found)})
    assert rows(result.table("objects"), "frame outcome gt_id track_id x1 x2") == [
        (1, "match", 1, 7, 11, 61),
        (2, "switch", 1, 8, 21, 71),
        (2, "false_positive", None, 9, 500, 550),
        (3, "miss", 1, None, 30, 80),
    ]
    assert rows(result.table("frames"), "sequence frame class tp fp fn idsw") == [
        ("s", 1, "pedestrian", 1, 0, 0, 0),
        ("s", 2, "pedestrian", 1, 1, 0, 1),
        ("s", 3, "pedestrian", 0, 0, 1, 0),
    ]
    with pytest.raises(detbench.DetbenchError, match="cutoff applies to detection"):
        result.table("frames", cutoff=0.5)


@pytest.mark.parametrize("protocol", ["official", "3d", "ab3dmot"])
def test_tracked_boxes_have_the_coordinates_of_their_lines(protocol):
    result = detbench.evaluate_kitti_tracking(*KITTI_TRACKING, protocol=protocol)
    table = result.table("objects").to_pylist()
    lines = [
        {p.stem: p.read_text().splitlines() for p in side.iterdir()} for side in KITTI_TRACKING
    ]
    assert len({row["sequence"] for row in table}) > 1
    for row in table:
        side = row["outcome"] != "miss"
        line, identity = (("label_row", "gt_id"), ("result_row", "track_id"))[side]
        fields = lines[side][row["sequence"]][row[line] - 1].split()
        found = [row[name] for name in ("frame", identity, "x1", "z")]
        assert found == [float(fields[at]) for at in (0, 1, 6, 15)]
        assert row["score"] == (float(fields[17]) if side else None)


def test_a_box_that_the_rules_filled_in_takes_no_neighbours_coordinates():
    track = detbench.Boxes.from_arrays([1, 3], "a", id=[7, 7], box2d=[[1, 0, 9, 9], [3, 0, 9, 9]])
    objects = {"sequence": np.array(["s"] * 3, object), "frame": np.array([1, 2, 3])}
    objects |= dict.fromkeys(["result_row", "label_row"], np.array([0, 1, 1]))
    details = tracking_details(objects, [Batch(track, track, "s")])
    np.testing.assert_equal(details["x1"], [1, np.nan, 3])


def test_a_tracking_run_of_the_first_release_has_tables_without_coordinates():
    stored = detbench.load_run(STORED / "format-1-mot.run")
    assert "x1" not in stored.table("objects").column_names
    misses = sum(stored.table("frames")["fn"].to_pylist())
    assert misses == stored.metrics["pedestrian/COMBINED/CLR_FN"] > 0


def test_a_comparison_has_its_changes_and_checks(kitti):
    worse = detbench.evaluate_kitti(*WORSE, slices=["distance"])
    comparison = detbench.compare(kitti, worse, gate=CONFIGS / "gate.toml", resamples=100)
    table = {row["key"]: row for row in comparison.table().to_pylist()}
    key = "Pedestrian/3d/moderate/AP_R40"
    # The default gate adds each class's recall at the baseline's cut-off.
    assert sum("/recall@cutoff=" in added for added in table.keys() - kitti.metrics.keys()) == 3
    assert len(table) == len(kitti.metrics) + 3 and table[key]["geometry"] == "3d"
    assert table[key]["delta"] == worse.metrics[key] - kitti.metrics[key]
    assert table[key]["low"] == comparison.changes[key].low < table[key]["high"]
    checks = [(each.metric, each.status, each.limit) for each in comparison.checks]
    assert rows(comparison.table("checks"), "metric status limit") == checks != []
    assert len(detbench.compare(kitti, kitti, resamples=0).table("checks")) == 0
    assert "note [interval]" in str(comparison)


def test_a_history_has_every_metric_of_every_run(tmp_path):
    history = tmp_path / "history.sqlite"
    night = [
        "nightly",
        CONFIGS / "nightly.toml",
        "--history",
        history,
        "--reports",
        tmp_path,
        "--first-run",
    ]
    for commit in ("abc", "def"):
        run(*night, "--commit", commit)
    listed = scored("history", "list", history)["runs"]
    expected = [
        (each["id"], each["entry"], each["labels"]["commit"], *metric)
        for each in listed
        for metric in each["metrics"].items()
    ]
    table = detbench.history_table(history)
    assert rows(table, "run entry commit key value") == expected
    assert f"{table['recorded'][0].as_py():%Y-%m-%dT%H:%M:%SZ}" == listed[0]["recorded"]
    own = detbench.history_table(history, entry=listed[0]["entry"])
    assert set(own["entry"].to_pylist()) == {listed[0]["entry"]}
    assert len(detbench.history_table(STORED / "schema-1.sqlite")) > 0


def test_a_run_that_could_not_be_scored_has_one_row_in_the_history(tmp_path):
    history = tmp_path / "history.sqlite"
    History(history, create=True).record(
        Record(0, "m/d", "2026-01-02T03:04:05Z", "error", "no file", {}, {}, [], {}, False, False),
        [],
    )
    assert rows(detbench.history_table(history), "run status key value") == [
        (1, "error", None, None)
    ]


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("boxes", {}, "kind must be one of"),
        (["frames"], {}, "kind must be one of"),
        ("metrics", {"cutoff": 0.5}, "no option cutoff"),
        ("cutoffs", {"f1": 0.5}, "no option f1; it has precision, recall"),
        ("frames", {"cutoff": "0.5"}, "cutoff must be"),
        ("frames", {"cutoff": [0.5, 0.6]}, "cutoff must be"),
        ("objects", {"cutoff": np.nan}, "cutoff must be"),
        ("objects", {"cutoff": {"Bus": 0.5}}, "cutoff names the class 'Bus'"),
        ("objects", {"cutoff": {"Car": "high"}}, r"cutoff\['Car'\]"),
        ("frames", {"cutoff": {"Car": 0.5}}, "cutoff has no value for Pedestrian"),
        ("frames", {"view": 3}, "no view named 3"),
        ("cutoffs", {"precision": 90}, "precision must be"),
        ("cutoffs", {"recall": "high"}, "recall must be"),
        ("cutoffs", {"resamples": "many"}, "resamples must be"),
        ("cutoffs", {"groups": 5}, "groups must be"),
    ],
)
def test_a_wrong_argument_is_named(kitti, kind, options, words):
    with pytest.raises(detbench.DetbenchError, match=words):
        kitti.table(kind, **options)


def test_printing_shows_the_notes_and_the_command_shows_them_once():
    result = detbench.evaluate_kitti(*KITTI, layout=detbench.Layout(size_order="lhw"), as_is=True)
    assert re.search(r"^note \[size-order\] .* pass layout=", str(result), re.M)
    done = run("kitti", *KITTI, "--size-order", "lhw", "--as-is")
    assert "note [size-order]" in done.stderr and "note [" not in done.stdout


def test_scalars_are_the_defined_metrics_under_plain_keys():
    metrics = {
        "Car/3d/hard/AP_R40@distance=50+": 0.5,
        "person/COMBINED/HOTA(0)": 0.25,
        "a/AP": None,
    }
    metrics |= {"traffic light/IDSW": 3, "a%2Fb/AP@tag=0.5": 1.0}
    assert detbench.Result({}, metrics).scalars() == {
        "Car/3d/hard/AP_R40_at_distance_50_plus": 0.5,
        "person/COMBINED/HOTA_0": 0.25,
        "traffic_light/IDSW": 3,
        "a_b/AP_at_tag_0_5": 1,
    }


@pytest.mark.parametrize("seed", range(5))
def test_no_two_metrics_share_a_scalar(seed):
    rng = np.random.default_rng(seed)
    names = {"".join(rng.choice(list("a._ +é("), rng.integers(1, 4))) for _ in range(200)}
    keys = [f"{name}/AP" for name in (*sorted(names), "x" * 300, "x" * 301)]
    scalars = detbench.Result({}, {key: at for at, key in enumerate(keys)}).scalars()
    assert list(scalars.values()) == list(range(len(keys))) and "a/AP" in scalars
    assert all(re.fullmatch(r"[\w-]+(/[\w-]+)?", key) and len(key) <= 200 for key in scalars)


def test_no_framework_is_imported():
    program = """
import sys
asked = set()
class Spy:
    def find_spec(name, *_):
        asked.add(name)
sys.meta_path.insert(0, Spy)
import detbench, detbench.compat.pycocotools
[getattr(detbench, name) for name in detbench.__all__]
print(sorted(asked & {"pycocotools", "torch", "torchmetrics", "pandas", "mlflow"}))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True) == "['pycocotools']\n"
    )


def test_a_data_frame_as_coco_users_have_it():
    box = {
        "frame": [1, 2],
        "class": ["a", "a"],
        "x1": [0, 0],
        "y1": [0, 0],
        "x2": [9, 9],
        "y2": [9, 9],
    }
    boxes = detbench.Boxes.from_table(box | {"iscrowd": [0, 1], "w": [9, 9], "h": [9, 9]})
    assert boxes["crowd"].tolist() == [0, 1] and "box3d" not in boxes
