"""The breakdown of errors, and slices."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import (
    COCO,
    KITTI,
    KITTI_TRACKING,
    MOT,
    SAMPLES,
    VOC,
    assert_has,
    close,
    codes,
    refusal,
    run,
    scored,
    squares,
    write,
)

import detbench


@pytest.fixture(params=[detbench.evaluate_kitti, detbench.evaluate_coco, detbench.evaluate_voc])
def one_of_each_error(request):
    """Four cars: found, badly placed, taken for a cyclist, and not detected. One cyclist, found."""
    gt = squares(*[(0, "Car", left) for left in (0, 200, 400, 600)], (0, "Cyclist", 800))
    found = squares(
        (0, "Car", 2000, 0.9),
        (0, "Car", 0, 0.8),
        (0, "Car", 5, 0.7),
        (0, "Car", 260, 0.6),
        (0, "Cyclist", 400, 0.5),
        (0, "Cyclist", 800, 0.4),
    )
    return request.param(gt, found)


def test_causes_and_gains_by_hand(one_of_each_error):
    document = json.loads(detbench.explain(one_of_each_error, cutoff=0).to_json())
    cars, cyclists = (document["explanation"]["breakdown"][name] for name in ("Car", "Cyclist"))
    # The cars rank false, true, false, false: an area of 1/4 x 1/2.
    assert {cause: list(row.values()) for cause, row in cars.items()} == {
        "background": [1, 0, close(1 / 4 - 1 / 8)],
        "duplicate": [1, 0, 0],
        "localisation": [1, 1, close(2 / 4 * 1 / 2 - 1 / 8)],
        "wrong_class": [0, 1, close(1 / 4 * 2 / 5)],
        "not_detected": [0, 1, close(1 / 3 * 1 / 2 - 1 / 8)],
    }
    assert list(cyclists["wrong_class"].values()) == [1, 0, 0.5]
    assert document["confusion"] == {
        "classes": ["Car", "Cyclist", "(background)"],
        "matrix": [[1, 1, 2], [0, 1, 0], [3, 0, 0]],
    }
    # 0.8 beats three of the four false positives, and 0.4 none.
    assert_has(document["explanation"]["score_quality"]["all"], {"roc_auc": 3 / 8, "ks": 0.5})


def test_each_object_has_its_outcome(one_of_each_error, tmp_path):
    detbench.write_objects(one_of_each_error, tmp_path / "objects.parquet")
    rows = pq.read_table(
        tmp_path / "objects.parquet", columns=["outcome", "cause", "result_row", "label_row"]
    )
    assert [tuple(row.values()) for row in rows.to_pylist()] == [
        ("false_positive", "background", 0, None),
        ("match", None, 1, 0),
        ("false_positive", "duplicate", 2, 0),
        ("false_positive", "localisation", 3, 1),
        ("false_positive", "wrong_class", 4, 2),
        ("match", None, 5, 4),
        ("miss", "localisation", None, 1),
        ("miss", "wrong_class", None, 2),
        ("miss", "not_detected", None, 3),
    ]


def test_the_labels_of_a_class_without_results_are_misses(tmp_path):
    result = detbench.evaluate_kitti(
        squares((0, "Car", 0), (0, "Cyclist", 200)), squares((0, "Car", 0, 1))
    )
    assert (
        detbench.explain(result).details["explanation"]["breakdown"]["Cyclist"]["not_detected"][
            "misses"
        ]
        == 1
    )
    assert (
        "empty-results"
        in run("kitti", KITTI[0] / "000001.txt", write(tmp_path / "a.txt", ""), "--explain").stderr
    )


def test_only_a_slice_without_any_label_is_called_empty():
    assert "empty-slice" not in codes(scored("kitti", *KITTI, "--slice", "occlusion"))
    assert "empty-slice" in codes(scored("kitti", *KITTI, "--slice", "distance=0,90"))


def test_errors_of_3d_matches_by_hand():
    gt = detbench.Boxes.from_arrays([0], "Car", box3d=[[0, 2, 20, 2, 2, 8, 0]])
    found = detbench.Boxes.from_arrays(
        [0], "Car", box3d=[[0.3, 2, 20.04, 2, 2, 8.6, np.pi]], score=[1]
    )
    result = detbench.explain(detbench.evaluate_kitti(gt, found, no_levels=True))
    expected = {
        "matches": 1,
        "position": np.hypot(0.3, 0.04),
        "size": 0.2,
        "heading": 180,
        "reversed": 1,
    }
    assert result.details["explanation"]["match_errors"]["Car"] == close(expected)


def test_the_breakdown_accounts_for_every_error_in_real_results(kitti_real):
    result = kitti_real("pointpillars-hwl")
    for name, causes in detbench.explain(result).details["explanation"]["breakdown"].items():
        counts = result.counts(f"{name}/3d/moderate", -1)
        assert sum(row["false_positives"] for row in causes.values()) == counts.fp
        # Every lost point of recall has a cause, though a short box makes no false negative.
        assert sum(row["misses"] for row in causes.values()) == counts.labels - counts.tp
        assert sum(causes[c]["misses"] for c in causes if c != "short_box") == counts.fn


def test_what_lies_outside_a_slice_is_ignored():
    def cars(*depths, **columns):
        return detbench.Boxes.from_arrays(
            0, "Car", box3d=[[0, 1, z, 2, 4, 4, 0] for z in depths], **columns
        )

    # A false alarm at 60 m leads, the hit on the 29.9 m car is at 30.1, the 40 m car is missed.
    gt, found = cars(10, 29.9, 40, occlusion=[0, 1, 0]), cars(60, 10, 30.1, score=[3, 2, 1])
    slices = ["distance", "occlusion", "region=POLYGON ((-5 0, 5 0, 5 20, -5 20, -5 0))"]
    result = detbench.evaluate_kitti(gt, found, no_levels=True, slices=slices)
    expected = {"distance=0-30": 1, "distance=30-50": 0, "distance=50+": None, "region=roi": 1}
    expected |= {"occlusion=0": 1 / 2 * 1 / 2, "occlusion=1": 1 / 2}
    assert_has(
        result.metrics, {f"Car/3d/all/AP_all@{name}": value for name, value in expected.items()}
    )
    assert ["distance=0-30", "2"] in [line.split()[1:3] for line in str(result).splitlines()]


def test_a_tag_scores_as_a_split_of_its_frames(tmp_path):
    sliced = scored("kitti", *KITTI, "--slice", f"tags={SAMPLES / 'kitti/tags.csv'}")["metrics"]
    night = detbench.evaluate_kitti(*KITTI, split=range(32, 48)).metrics
    assert_has(sliced, {f"{key}@light=night": value for key, value in night.items()})
    tags = write(tmp_path / "tags.csv", ",tag,Sequence\n0,rain,street-1\n1,Rain,street-4\n")
    rain = detbench.evaluate_mot(*MOT, seqmap=["street-1", "street-4"]).metrics
    keys = {f"pedestrian/COMBINED/{field}" for field in ("HOTA", "MOTA", "IDF1")}
    assert_has(
        scored("mot", *MOT, "--slice", f"tags={tags}")["metrics"],
        {f"{k}@tag=rain": rain[k] for k in keys},
    )


def test_size_slices_are_cocos_size_ranges():
    metrics = scored("coco", *COCO, "--slice", "size")["metrics"]
    assert metrics["all/AP@size=32-96"] == close(metrics["all/AP_medium"])


@pytest.mark.parametrize(
    "command", [["voc", *VOC], ["mot", *MOT], ["kitti-tracking", *KITTI_TRACKING]]
)
def test_a_slice_of_everything_changes_nothing(command):
    metrics = scored(*command, "--slice", "size=0")["metrics"]
    assert_has(
        metrics, {key.partition("@")[0]: value for key, value in metrics.items() if "@" in key}
    )


def test_slices_that_cannot_work_are_refused():
    assert "3D boxes" in refusal("coco", *COCO, "--slice", "distance")
    assert "rising" in refusal("kitti", *KITTI, "--slice", "distance=30,10")
    assert "unknown slice" in refusal("kitti", *KITTI, "--slice", "colour")
    assert "do not have velocities" in refusal("kitti", *KITTI, "--slice", "speed")
