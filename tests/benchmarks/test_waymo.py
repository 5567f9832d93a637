"""Waymo: the naive twins, the options, and the mistakes that the official programs score as 0."""

import math

import naive_driving as naive
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    CASES,
    WAYMO,
    advice,
    as_is,
    close,
    codes,
    followed,
    refusal,
    refused_for,
    run,
    scored,
    write,
)
from waymo_files import Objects, Submission, edited

import detbench
from detbench.benchmarks.waymo import detection

GT, RESULTS = WAYMO
LIDAR = detbench.Layout(axes="lidar", origin="center", size_order="lwh")
COMMANDS = ("waymo", "waymo-tracking")


def in_a_row(rows, **columns):
    """Vehicles 2 m wide and high along x. `columns` gives the key that holds each column."""
    box = [[row["x"], 0, 0, row["length"], 2, 2, math.pi * row.get("turned", 0)] for row in rows]
    own = {name: [row[key] for row in rows] for name, key in columns.items()}
    return detbench.Boxes.from_arrays([row["frame"] for row in rows], "Vehicle", box3d=box, **own)


def vehicles(name, gt, results, **options):
    found = detbench.evaluate(name, gt, results, layout=LIDAR, gt_layout=LIDAR, **options)
    own = {key: value for key, value in found.metrics.items() if key.startswith("Vehicle/")}
    return found, {key.removeprefix("Vehicle/"): value for key, value in own.items()}


def crowded(random, size):
    """Few places and lengths, so that many assignments are equally good."""
    return [
        {"frame": int(random.integers(3)), "x": 28 + int(random.integers(5))}
        | {"length": int(random.choice([4, 4, 8])), "turned": random.random() < 0.4}
        | {"points": int(random.choice([0, 3, 9, 9])), "zone": random.random() < 0.3}
        | {"score": int(random.integers(-1, 9)) / 8}
        for _ in range(size)
    ]


def test_detection_equals_the_naive_twin_where_assignments_tie(monkeypatch):
    monkeypatch.setattr(detection, "_PART_ROWS", 7)
    amended = 0
    for seed in range(30):
        random = np.random.default_rng(seed)
        gt, results = crowded(random, 12), crowded(random, 18)
        sides = (
            in_a_row(gt, points="points"),
            in_a_row(results, score="score", no_label_zone="zone"),
        )
        result, found = vehicles("waymo", *sides, iou={"Vehicle": 0.45}, diagnose=False)
        assert found == close(naive.waymo_detection(gt, results, 0.45), 1e-6), seed
        if (ledger := result.ledgers[""]).counters["ties"]:
            amended += 1
            twice = [
                rows + [row | {"frame": 9} for row in rows if row["frame"] == 0]
                for rows in (gt, results)
            ]
            resampled = ledger.resample(np.array([[2, 1, 1]]))["Vehicle/L1/APH"][0]
            assert resampled == close(naive.waymo_detection(*twice, 0.45)["L1/APH"], 1e-6)
    assert amended >= 3


@pytest.mark.parametrize("seed", range(8))
def test_tracking_equals_the_naive_twin(seed):
    random, gt, results = np.random.default_rng(seed), [], []
    for frame in range(8):
        for item in np.flatnonzero(random.random(5) < 0.85).tolist():
            label = {
                "frame": 10**15 + 10**5 * frame,
                "x": 26 + 1.2 * item + 0.3 * frame,
                "length": 4,
            }
            gt.append(label | {"id": item, "level": int(random.integers(3))})
            for chance in (0.9, 0.2):
                own = {"id": item if random.random() < 0.85 else int(random.integers(7))}
                own |= {"x": label["x"] + random.normal(0, 0.4), "zone": random.random() < 0.2}
                own |= {"score": int(random.integers(1, 5) + 4 * chance) / 10}
                results += [label | own] * (random.random() < chance)
    sides = (
        in_a_row(gt, id="id", level="level"),
        in_a_row(results, id="id", score="score", no_label_zone="zone"),
    )
    result, found = vehicles("waymo-tracking", *sides, iou={"Vehicle": 0.4})
    assert found == close(naive.waymo_tracking(gt, results, 0.4), 1e-9)
    outcomes = result.outcomes["outcome"].tolist()
    assert found["L2/MOTA"] > 0
    assert outcomes.count("miss") == round(found["L2/Miss"] * len(gt))
    assert outcomes.count("false_positive") == round(found["L2/FP"] * len(gt))
    assert outcomes.count("switch") <= round(found["L2/Mismatch"] * len(gt))


def test_a_hit_on_a_hard_label_is_due_at_level_1():
    case = CASES / "waymo/difficulty-levels"
    result = detbench.evaluate("waymo", case / "gt.bin", case / "results.bin")
    counts = result.counts("Cyclist/L1", 0)
    assert (counts.tp, counts.fn, counts.recall) == (2, 1, close(2 / 3))
    assert result.curve("Cyclist/L1")["recall"][-1] == close(2 / 3)


def test_a_threshold_changes_the_score_and_the_signature():
    # The result lies within the label, with IoU 0.6.
    gt = in_a_row([{"frame": 0, "x": 9, "length": 5}])
    results = in_a_row([{"frame": 0, "x": 9, "length": 3, "score": 1}], score="score")
    usual, lenient = (vehicles("waymo", gt, results, iou=iou) for iou in (None, {"vehicle": 0.6}))
    assert (usual[1]["L1/AP"], lenient[1]["L1/AP"]) == (0, close(1, 1e-6))
    assert "iou" not in usual[0].signature and "no-point-counts" in codes(usual[0])
    with pytest.raises(detbench.DetbenchError, match="differ in their settings"):
        detbench.compare(usual[0], lenient[0])
    assert "too-few-units" in codes(detbench.compare(usual[0], usual[0]))
    for command in COMMANDS:
        assert scored(command, *WAYMO, "--iou", "Sign=0.25")["signature"]["iou"] == {"Sign": 0.25}
        assert "none of the types" in refusal(command, *WAYMO, "--iou", "Car=0.5")
        assert "needs a number" in refusal(command, *WAYMO, "--iou", "Vehicle=70")


def official_lines(case, command, *flags):
    files = [CASES / "waymo" / case / name for name in ("gt.bin", "results.bin")]
    return run(command, *files, *flags, "--official-lines").stdout.splitlines()


def test_the_official_lines():
    lines = official_lines("heading-weight", "waymo")
    assert len(lines) == 34 and lines[:2] == ["1 examples found.", ""]
    assert lines[2] == "OBJECT_TYPE_TYPE_VEHICLE_LEVEL_1: [mAP 1] [mAPH 0.5]"
    assert lines[7] == "OBJECT_TYPE_TYPE_SIGN_LEVEL_2: [mAP 1] [mAPH 0.75]"
    assert lines[15].startswith("RANGE_TYPE_VEHICLE_[50, +inf)_LEVEL_2: [mAP ")
    lines = official_lines("let-affinity", "waymo", "--camera-only")
    assert len(lines) == 38
    assert lines[2] == "OBJECT_TYPE_TYPE_VEHICLE_LEVEL_2: [LET-mAPL 0.4] [LET-mAP 1] [LET-mAPH 1]"
    assert lines[19].startswith("CAMERA_TYPE_VEHICLE_FRONT-LEFT_LEVEL_2: [LET-mAPL ")
    lines = official_lines("tracking-mismatches", "waymo-tracking")
    figures = "[MOTA 0.75] [MOTP 0.0454545] [Miss 0] [Mismatch 0] [FP 0.25]"
    assert len(lines) == 33 and lines[:2] == ["", f"OBJECT_TYPE_TYPE_VEHICLE_LEVEL_1: {figures}"]


def changing(path, value):
    """Sets a field of an object, such as "label.type", to a function of its value."""

    def change(each):
        *owners, name = path.split(".")
        for owner in owners:
            each = getattr(each, owner)
        setattr(each, name, value(getattr(each, name)))

    return change


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("path", "value", "code", "words"),
    [
        ("time", lambda time: time // 1000, "frame-keys", "frame_timestamp_micros"),
        ("context", lambda name: b"segment-" + name, "frame-keys", "'segment-made_up_0'"),
        ("score", lambda score: 9 * score - 4, "logit-scores", "sigmoid"),
        ("label.box.width", lambda _: 0, "invalid-boxes", "size of 0"),
        ("label.box.width", lambda _: 0.01, "thin-boxes", "1 cm"),
        ("label.type", lambda kind: min(kind, 3), "sign-for-cyclist", "--rename Sign=Cyclist"),
        ("label.type", lambda _: 0, "class-not-scored", "Unknown"),
    ],
)
def test_a_mistake_in_the_results_is_named(command, path, value, code, words, tmp_path):
    results = edited(RESULTS, tmp_path / "a.bin", changing(path, value))
    assert words in advice(as_is(command, GT, results), code)


def test_further_mistakes_are_named(tmp_path):
    def lowered(each):
        each.label.box.z -= each.label.box.height / 2

    def in_an_image(each):
        each.camera, each.label.box.height = 1, 0

    def results(change):
        return edited(RESULTS, tmp_path / "a.bin", change)

    assert "--origin bottom" in refused_for("box-origin", "waymo", GT, results(lowered))
    assert "image boxes" in refusal("waymo", GT, results(in_an_image))
    from_a_camera = results(changing("camera", lambda _: 1))
    assert "camera_name" in refused_for("frame-keys", "waymo", GT, from_a_camera)
    assert scored("waymo-tracking", GT, from_a_camera) == scored("waymo-tracking", *WAYMO)
    nameless = results(changing("label.id", lambda _: b""))
    assert "without an id" in refused_for("most-left-out", "waymo-tracking", GT, nameless)
    for field in ("score", "label.box.z"):
        broken = results(changing(field, lambda _: math.nan))
        assert "object 1: its" in refusal("waymo", GT, broken)
    for command in COMMANDS:
        assert "labels first" in refused_for("swapped-arguments", command, RESULTS, GT)


def test_mistakes_in_the_labels_are_named(tmp_path):
    def without(field):
        return edited(GT, tmp_path / "gt.bin", lambda each: each.label.ClearField(field))

    found = as_is("waymo", without("points"), RESULTS)
    assert "num_lidar_points_in_box" in advice(found, "most-left-out")
    assert not any(found["metrics"].values()) and "no-labels" in codes(found)
    for field in ("top_points", "camera"):
        assert "[most-left-out]" in refusal("waymo", without(field), RESULTS, "--camera-only")
    assert "camera_synced_box" in refusal("waymo", without("synced"), RESULTS, "--camera-only")
    flat = edited(GT, tmp_path / "gt.bin", changing("label.box.width", lambda _: 0))
    assert "labels with a side" in advice(scored("waymo", flat, RESULTS), "thin-boxes")
    assert "twice" in refusal("waymo-tracking", without("id"), RESULTS)
    run("convert", "waymo", "gt", GT, tmp_path / "gt.parquet")
    assert "convert them" in refusal("waymo", tmp_path / "gt.parquet", RESULTS, "--camera-only")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_subset_is_refused_and_can_be_scored_alone(command, tmp_path):
    def in_five(each):
        return each.context != b"made_up_5"

    gt, results = (edited(path, tmp_path / path.name, in_five) for path in WAYMO)
    assert "--subset" in refused_for("partial-results", command, GT, results)
    listed = write(tmp_path / "subset.txt", "".join(f"made_up_{at}\n" for at in range(5)))
    found, expected = scored(command, GT, results, "--subset", listed), scored(command, gt, results)
    assert (found["metrics"], found["signature"]) == (expected["metrics"], expected["signature"])
    assert "missing-results" not in codes(found)
    assert followed("partial-results", command, GT, results)["metrics"] == expected["metrics"]
    skipping = edited(RESULTS, results, lambda each: each.time % 10**6 != 0)
    assert "6 of the 36" in advice(scored(command, GT, skipping), "skipped-frames")
    assert "made_up_9" in refusal(command, *WAYMO, "--subset", write(listed, "made_up_9"))


@pytest.mark.parametrize("command", COMMANDS)
def test_results_in_a_frame_without_labels_are_a_loss_and_no_change_of_labels(command, tmp_path):
    stray = Objects.FromString(RESULTS.read_bytes()).objects[0]
    stray.time, stray.score = 5, 1
    more = RESULTS.read_bytes() + Objects(objects=[stray]).SerializeToString()
    paths = RESULTS, write(tmp_path / "more.bin", more)
    before, after = (detbench.evaluate(command, GT, path) for path in paths)
    assert detbench.compare(before, after, resamples=100).changes[before.headline[0]].delta < 0
    # On edited labels, the same results must still score the same.
    first = Objects.FromString(GT.read_bytes()).objects[0]
    edit = edited(GT, tmp_path / "gt.bin", lambda each: each != first)
    relabelled = detbench.evaluate(command, edit, paths[1])
    changes = detbench.compare(after, relabelled, resamples=0, rescore=True).changes
    assert changes[before.headline[0]].delta == 0


def version_2_row(each):
    label, sides = each.label, {"x": "length", "y": "width", "z": "height"}
    own = {f"box.center.{axis}": getattr(label.box, axis) for axis in sides}
    own |= {f"box.size.{axis}": getattr(label.box, side) for axis, side in sides.items()}
    own |= {"box.heading": label.box.heading, "type": label.type}
    own |= {"num_lidar_points_in_box": label.points}
    own |= {"difficulty_level.detection": label.level or None}
    own |= {"difficulty_level.tracking": label.tracking_level or None}
    return {f"[LiDARBoxComponent].{name}": value for name, value in own.items()} | {
        "key.segment_context_name": each.context.decode(),
        "key.frame_timestamp_micros": each.time,
        "key.laser_object_id": label.id.decode(),
    }


def test_camera_only_labels_of_version_2_equal_the_message(tmp_path):
    objects = Objects.FromString(GT.read_bytes()).objects
    rows, synced = [version_2_row(each) for each in objects], []
    cameras = ["", "FRONT", "FRONT_LEFT", "FRONT_RIGHT", "SIDE_LEFT", "SIDE_RIGHT"]
    for row, each in zip(rows, objects, strict=True):
        row["[LiDARBoxComponent].num_top_lidar_points_in_box"] = each.label.top_points
        each.label.box.CopyFrom(each.label.synced)
        own = {
            name.replace(
                "[LiDARBoxComponent].", "[LiDARCameraSyncedBoxComponent].camera_synced_"
            ): v
            for name, v in version_2_row(each).items()
        }
        camera = cameras.index(each.label.camera.decode())
        synced += [own | {"[LiDARCameraSyncedBoxComponent].most_visible_camera_name": camera}]
    for folder, table in (("lidar_box", rows), ("lidar_camera_synced_box", synced[::-1])):
        (tmp_path / folder).mkdir()
        pq.write_table(pa.Table.from_pylist(table), tmp_path / folder / "a.parquet")
    expected = scored("waymo", *WAYMO, "--camera-only")["metrics"]
    assert scored("waymo", tmp_path, RESULTS, "--camera-only")["metrics"] == expected


def test_a_submission_may_have_fields_that_are_newer_than_detbench(tmp_path):
    given = Submission(task=2, results=Objects.FromString(RESULTS.read_bytes()))
    # Field 17 with the number 1, as a varint.
    path = write(tmp_path / "a.bin", given.SerializeToString() + b"\x88\x01\x01")
    assert scored("waymo", GT, path)["metrics"] == scored("waymo", *WAYMO)["metrics"]


def test_labels_of_version_2_equal_the_message(tmp_path):
    rows = [version_2_row(each) for each in Objects.FromString(GT.read_bytes()).objects]
    (tmp_path / "lidar_box").mkdir()
    for start in range(0, len(rows), 42):
        table = pa.Table.from_pylist(rows[start : start + 42])
        pq.write_table(table, tmp_path / f"lidar_box/{start}.parquet")
    for command, folder in zip(COMMANDS, (tmp_path, tmp_path / "lidar_box"), strict=True):
        assert scored(command, folder, RESULTS) == scored(command, *WAYMO)
    assert "labels first" in refusal("waymo", RESULTS, tmp_path)
    assert "needs lidar_camera_synced_box" in refusal("waymo", tmp_path, RESULTS, "--camera-only")
    pq.write_table(table.drop_columns("[LiDARBoxComponent].type"), tmp_path / "lidar_box/0.parquet")
    assert "no column '[LiDARBoxComponent].type'" in refusal("waymo", tmp_path, RESULTS)
