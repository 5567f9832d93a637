import shutil

import naive
import numpy as np
import pytest
from support import (
    CONFIGS,
    KITTI,
    LEVELS,
    SAMPLES,
    as_is,
    close,
    codes,
    kitti_boxes,
    kitti_frames,
    refusal,
    refused_for,
    rewritten,
    run,
    scored,
    squares,
    write,
)

import detbench

NAMES = ["Car", "Car", "Car", "Pedestrian", "Van", "Person_sitting", "DontCare", "Truck"]


def tied_scene(seed, frames=14):
    """Boxes on a coarse grid with few scores, so that IoUs, scores and limits all tie exactly."""
    rng = np.random.default_rng(seed)

    def box():
        left, height = rng.integers(4) * 4, rng.choice([24, 25, 32, 40, 44, 48])
        place = [rng.integers(4) / 4, rng.integers(2) / 4, rng.integers(2) / 4]
        state = [rng.choice([0, 0, 0.3]), rng.choice([0, 0, 1, 3]), rng.uniform(-3, 3)]
        return [*state, left, 0, left + 40, height, 2, 2, 4, *place, 0]

    gt = [[(rng.choice(NAMES), box()) for _ in range(rng.integers(9))] for _ in range(frames)]
    results = [
        [(rng.choice(NAMES[:5]), [*box(), rng.integers(6)]) for _ in range(rng.integers(10))]
        for _ in range(frames)
    ]
    return gt, results


@pytest.mark.parametrize("seed", range(12))
def test_the_ledger_equals_matching_afresh_at_every_threshold(seed):
    gt, results = tied_scene(seed, frames=40 if seed < 2 else 10)
    result = detbench.evaluate_kitti(kitti_boxes(gt, False), kitti_boxes(results, True), as_is=True)
    for name, strict, loose in (("Car", 0.7, 0.5), ("Pedestrian", 0.5, 0.25)):
        for metric in ("bbox", "bev", "3d", "3d_loose"):
            for level in LEVELS:
                iou = loose if "loose" in metric else strict
                twin = naive.KittiCell(gt, results, name, metric.removesuffix("_loose"), level, iou)
                cell = f"{name}/{metric}/{level}"
                np.testing.assert_array_equal(result.details["samples"][cell], twin.samples())
                assert result.metrics[f"{cell}/AP_all"] == close(twin.area())
                for cutoff in range(7):
                    counts = result.counts(cell, cutoff)
                    assert (counts.tp, counts.fp, counts.fn) == twin.counts(cutoff)[:3]
                if metric == "bbox":
                    oriented = result.details["samples"][f"{name}/aos/{level}"]
                    assert oriented == close(twin.samples(oriented=True))


def test_curve_and_best_f1_by_hand():
    gt = squares(*[(frame, "Car", 0) for frame in range(4)])
    found = squares(
        (0, "Car", 0, 0.9), (1, "Car", 500, 0.8), (2, "Car", 0, 0.7), (3, "Car", 500, 0.6)
    )
    result = detbench.evaluate_kitti(gt, found)
    curve = result.curve("Car/bbox/medium")
    assert curve["score"].tolist() == [0.9, 0.8, 0.7, 0.6]
    assert curve["precision"].tolist() == [1, 1 / 2, 2 / 3, 1 / 2]
    assert curve["recall"].tolist() == [0.25, 0.25, 0.5, 0.5]
    assert result.metrics["Car/bbox/moderate/AP_all"] == close(0.25 + 0.25 * 2 / 3)
    assert result.counts("Car/bbox/moderate") == detbench.Counts(0.7, 4, 2, 1, 2, 2 / 3, 0.5, 4 / 7)
    assert result.counts("Car/bbox/moderate", 1) == detbench.Counts(1, 4, 0, 0, 4, None, 0, 0)


def test_arrays_give_the_same_document_as_files():
    gt, results = (kitti_frames(folder) for folder in KITTI)
    from_arrays = detbench.evaluate_kitti(kitti_boxes(gt, False), kitti_boxes(results, True))
    assert from_arrays.to_json() == detbench.evaluate_kitti(*KITTI).to_json()


def test_a_missing_result_file_counts_as_an_empty_one(tmp_path):
    results = shutil.copytree(KITTI[1], tmp_path / "results")
    for frame in range(24, 48):
        write(results / f"{frame:06d}.txt", "")
    emptied = scored("kitti", KITTI[0], results)
    for frame in range(24, 48):
        (results / f"{frame:06d}.txt").unlink()
    message = refused_for("partial-results", "kitti", KITTI[0], results)
    assert "No results for 24 of 48 frames" in message and "--split" in message
    assert as_is("kitti", KITTI[0], results)["metrics"] == emptied["metrics"]
    stated = scored("kitti", KITTI[0], results, "--split", SAMPLES / "kitti/val.txt")
    assert stated["metrics"] == emptied["metrics"] and "missing-results" in codes(stated)
    split = write(tmp_path / "split.txt", "frame\n" + "\n".join(map(str, reversed(range(24)))))
    subset = scored("kitti", KITTI[0], results, "--split", split)
    assert subset["signature"]["frames"] == 24 and "missing-results" not in codes(subset)


def test_results_without_labels_are_reported_or_kept(tmp_path):
    gt = shutil.copytree(KITTI[0], tmp_path / "gt")
    write(gt / "000003.txt", "")
    emptied = scored("kitti", gt, KITTI[1])
    (gt / "000003.txt").unlink()
    assert "no-ground-truth" in codes(scored("kitti", gt, KITTI[1]))
    assert scored("kitti", gt, KITTI[1], "--keep-unlabelled")["metrics"] == emptied["metrics"]
    assert "000003" in refusal("kitti", gt, KITTI[1], "--split", SAMPLES / "kitti/val.txt")


def test_the_official_config_changes_nothing():
    assert scored("kitti", *KITTI, "--config", CONFIGS / "kitti-official.toml") == scored(
        "kitti", *KITTI
    )


def test_lidar_rows_score_as_their_camera_twins(tmp_path):
    def to_camera(row):
        x, y, z, length, width, height, heading = map(float, row[:7])
        solid = [height, width, length, -y, height / 2 - z, x, -heading - np.pi / 2]
        return [row[7], 0, 0, -10, 0, 0, 0, 0, *solid, *row[8:]]

    lidar = [SAMPLES / "lidar/labels", SAMPLES / "lidar/results"]
    camera = [rewritten(folder, tmp_path / folder.name, to_camera) for folder in lidar]
    config = ["--config", CONFIGS / "lidar-only.toml"]
    found = scored("kitti", *lidar, *config)["metrics"]
    assert found == close(scored("kitti", *camera, *config, "--text-format", "kitti")["metrics"])
    assert found["Vehicle/3d/all/AP_all"] > 0.5
    spelt_out = scored("kitti", *lidar, "--text-format", "openpcdet", "--no-levels")
    assert scored("kitti", *lidar)["signature"] == spelt_out["signature"]


def test_lidar_axes_config(tmp_path):
    def in_lidar_axes(row, order):
        height, width, length, x, y, z, yaw = map(float, row[8:15])
        sizes = [{"h": height, "w": width, "l": length}[side] for side in order]
        return [*row[:8], *sizes, z, -x, height / 2 - y, -yaw - np.pi / 2, *row[15:]]

    gt = rewritten(KITTI[0], tmp_path / "gt", lambda row: in_lidar_axes(row, "hwl"))
    results = rewritten(KITTI[1], tmp_path / "results", lambda row: in_lidar_axes(row, "lwh"))
    found = scored("kitti", gt, results, "--config", CONFIGS / "lidar-axes.toml")["metrics"]
    expected = scored("kitti", *KITTI, "--no-levels")["metrics"]
    assert found == close(
        {k: v for k, v in expected.items() if "/bbox/" not in k and "/aos/" not in k}
    )


def test_own_classes_levels_and_neighbours():
    config = {
        "classes": {"a/b": {"iou": {"bbox": 0.3}, "neighbours": ["twin"]}, "all": {"iou": 0.9}},
        "levels": {"medium": {"min_height": 99}, "tall": {"min_height": 100}},
    }
    gt = squares((0, "a/b", 0), (0, "twin", 300), (0, "all", 600))
    found = squares((0, "A/B", 300, 0.9), (0, "a/b", 50, 0.5), (0, "all", 610, 0.5))
    metrics = detbench.evaluate_kitti(gt, found, config=config).metrics
    assert metrics["a%2Fb/bbox/moderate/AP_all"] == 1
    assert metrics["a%2Fb/bbox/tall/AP_all"] == metrics["%61ll/bbox/moderate/AP_all"] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("clases = 1", "clases"),
        ("[classes.Car]\niou = 70", "iou"),
        ("[results]\nsize_order = 'hhl'", "size_order"),
        ("levels = ", "line 1|end of document"),
    ],
)
def test_a_bad_config_names_the_cause(text, cause, tmp_path):
    with pytest.raises(detbench.DetbenchError, match=cause):
        detbench.evaluate_kitti(*KITTI, config=write(tmp_path / "config.toml", text))


@pytest.mark.parametrize("filler", [0, -1])
def test_labels_from_2d_tools_give_bbox_only(filler, tmp_path):
    gt = rewritten(KITTI[0], tmp_path, lambda row: [*row[:3], filler, *row[4:8], *[filler] * 7, 1])
    found = scored("kitti", gt, KITTI[1])
    assert found["metrics"] == {
        k: v for k, v in scored("kitti", *KITTI)["metrics"].items() if "/bbox/" in k
    }
    assert "metric-left-out" in codes(found)


def test_a_region_forgives_a_placeholder_box_from_above_as_in_the_devkit(tmp_path):
    car, unknown = "Car 0 0 0 0 0 50 50 2 2 4 0 1 20 0", "-1 -1 -1 -1000 -1000 -1000 -10"
    gt = write(tmp_path / "gt.txt", f"{car}\nDontCare -1 -1 -10 900 0 950 50 {unknown}")
    found = write(tmp_path / "found.txt", f"{car} 0.5\nCar 0 0 0 300 0 350 50 {unknown} 0.9")
    result = detbench.evaluate_kitti(gt, found)
    assert [result.counts(f"Car/{m}/easy", 0).fp for m in ("bbox", "bev", "3d")] == [1, 0, 1]


def test_the_table_needs_no_manual():
    table = run("kitti", *KITTI, "--cutoff", "best").stdout
    for words in ("40 and 11 recall points", "IoU >", "moderate*", "labels", "leaderboard", "F1"):
        assert words in table
