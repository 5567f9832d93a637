"""Each mistake is made on the samples. test_parity.py checks that real results raise none."""

import json
import math
import re
import shlex
import shutil
import zipfile

import pytest
from support import (
    COCO,
    KITTI,
    KITTI_TRACKING,
    MISTAKES,
    MOT,
    SAMPLES,
    VOC,
    advice,
    codes,
    load,
    rewritten,
    scored,
    write,
)


def solid(change):
    return lambda row: [*row[:8], *change(*map(float, row[8:15])), *row[15:]]


def flat(change):
    return lambda row: [*row[:4], *change(*map(float, row[4:8])), *row[8:]]


REREADINGS = {
    "size-order": solid(lambda h, w, length, *rest: [length, h, w, *rest]),
    "size-order ": solid(lambda h, w, length, *rest: [h, length, w, *rest]),
    "lidar-frame": solid(
        lambda h, w, length, x, y, z, yaw: [h, w, length, z, -x, -y, -yaw - math.pi / 2]
    ),
    "lidar-frame box-origin size-order": solid(
        lambda h, w, length, x, y, z, yaw: [length, w, h, z, -x, h / 2 - y, -yaw - math.pi / 2]
    ),
    "box-origin": solid(lambda h, w, length, x, y, z, yaw: [h, w, length, x, y - h / 2, z, yaw]),
    "yaw-degrees": solid(lambda *box: [*box[:6], math.degrees(box[6])]),
    "yaw-turned": solid(lambda *box: [*box[:6], box[6] - math.pi / 2]),
    "box-format": flat(lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1]),
}


@pytest.mark.parametrize(
    "command",
    [
        ["kitti", *KITTI],
        ["mot", *MOT],
        ["coco", *COCO],
        ["voc", *VOC],
        ["kitti-tracking", *KITTI_TRACKING, "--protocol", "3d"],
    ],
)
def test_the_samples_are_quiet(command):
    assert not codes(scored(*command)) & MISTAKES


@pytest.mark.parametrize("mistake", REREADINGS)
def test_the_advice_restores_the_score(mistake, tmp_path):
    results = rewritten(KITTI[1], tmp_path, REREADINGS[mistake])
    found = scored("kitti", KITTI[0], results)
    assert codes(found) & MISTAKES == set(mistake.split())
    assert found["metrics"] == scored("kitti", KITTI[0], results, "--no-diagnose")["metrics"]
    options = advice(found, mistake.split()[0]).rpartition("pass ")[2].rstrip(".").split()
    fixed = scored("kitti", KITTI[0], results, *options)
    assert fixed["metrics"] == pytest.approx(scored("kitti", *KITTI)["metrics"], rel=0, abs=1e-9)
    assert not codes(fixed) & MISTAKES


@pytest.mark.parametrize("mistake", REREADINGS)
def test_the_same_mistakes_in_real_results(mistake, reference, tmp_path):
    data = reference / "data/kitti-object"
    with zipfile.ZipFile(data / "frustum-pointnets-a.zip") as archive:
        archive.extractall(tmp_path / "sound", archive.namelist()[:300])
    results = rewritten(tmp_path / "sound", tmp_path / "wrong", REREADINGS[mistake])
    split = write(tmp_path / "split", "\n".join(path.stem for path in results.iterdir()))
    assert codes(
        scored("kitti", data / "label_2.zip", results, "--split", split)
    ) & MISTAKES == set(mistake.split())


def test_the_estimate_for_pointpillars_is_near_the_true_figure(kitti_real):
    note = next(note for note in kitti_real("pointpillars").notes if note.code == "size-order")
    estimate = int(re.search(r"about (\d+), not 0", note.message)[1])
    assert (
        abs(estimate - 100 * kitti_real("pointpillars-hwl").metrics["Car/3d/moderate/AP_R40"]) < 5
    )


@pytest.mark.parametrize(
    ("code", "change", "words"),
    [
        ("no-2d-boxes", flat(lambda *_: [0, 0, 0, 0]), "--no-levels"),
        ("no-2d-boxes", flat(lambda *_: [0, 0, 50, 50]), "same image box"),
        (
            "fractional-boxes",
            flat(lambda a, b, c, d: [a / 1242, b / 375, c / 1242, d / 375]),
            "--image-size",
        ),
        (
            "unknown-class",
            lambda row: [row[0].replace("Car", "Vehicle"), *row[1:]],
            "--rename 'Vehicle=Car'",
        ),
        ("constant-scores", lambda row: [*row[:15], 1], "Every score is 1"),
        ("no-scores", lambda row: row[:15], "undefined"),
        ("invalid-boxes", solid(lambda h, *rest: [-h, *rest]), "overlaps nothing"),
    ],
)
def test_other_mistakes_in_detections(code, change, words, tmp_path):
    found = scored("kitti", KITTI[0], rewritten(KITTI[1], tmp_path, change))
    assert words in advice(found, code)
    assert codes(found) & MISTAKES <= {code}


def test_shifted_and_swapped_class_numbers(tmp_path):
    for code, numbers in (
        ("unknown-class", {1: 2, 2: 3, 3: 4}),
        ("swapped-classes", {1: 2, 2: 1, 3: 3}),
    ):
        results = [each | {"category_id": numbers[each["category_id"]]} for each in load(COCO[1])]
        path = write(tmp_path / "r.json", json.dumps(results))
        options = shlex.split(
            advice(scored("coco", COCO[0], path), code).partition("try ")[2].rstrip(".")
        )
        assert (
            scored("coco", COCO[0], path, *options)["metrics"] == scored("coco", *COCO)["metrics"]
        )


def test_a_stray_result_of_an_unlabelled_class_is_no_mistake(tmp_path):
    results = shutil.copytree(VOC[1], tmp_path / "results")
    write(results / "000000.txt", (results / "000000.txt").read_text() + "dog 0.1 0 0 9 9\n")
    assert codes(scored("voc", VOC[0], results)) == {"class-not-scored"}


def test_the_score_in_the_wrong_column():
    options = ["--yolo", "score-second", "--names", SAMPLES / "yolo/classes.names"]
    found = scored("voc", VOC[0], SAMPLES / "yolo/predictions", *options)
    assert "--yolo score-last" in advice(found, "score-column")


def test_lidar_axes_on_both_sides(tmp_path):
    sides = [rewritten(side, tmp_path / side.name, REREADINGS["lidar-frame"]) for side in KITTI]
    flags = "--gt-axes lidar --axes lidar"
    assert flags in advice(scored("kitti", *sides), "lidar-frame")
    assert "lidar-frame" not in codes(scored("kitti", *sides, *flags.split()))


def test_own_classes_under_the_official_rules(tmp_path):
    sides = [
        rewritten(side, tmp_path / side.name, lambda row: ["robot", *row[1:]]) for side in KITTI
    ]
    assert "--config" in advice(scored("kitti", *sides), "unknown-class")


def test_ground_truth_passed_as_results():
    assert "ground-truth-as-results" in codes(scored("kitti", KITTI[0], KITTI[0]))
    assert "ground-truth-as-results" in codes(scored("mot", *[MOT[0] / "street-1/gt/gt.txt"] * 2))
    assert "ground-truth-as-results" in codes(scored("coco", COCO[0], COCO[0]))


def test_few_labels_gives_the_highest_ap(tmp_path):
    cars = write(
        tmp_path / "a.txt",
        "".join(f"Car 0 0 0 {n}00 0 {n}50 50 2 2 4 {n}0 1 20 0 0.{n}\n" for n in (1, 2, 3)),
    )
    found = scored("kitti", cars, cars)
    assert "Car moderate has 3, so at most 5" in advice(found, "few-labels")
    assert found["metrics"]["Car/3d/moderate/AP_R40"] == 0.05


def test_corners_where_width_and_height_belong(tmp_path):
    def corners(x, y, width, height):
        return [x, y, x + width, y + height]

    results = [each | {"bbox": corners(*each["bbox"])} for each in load(COCO[1])]
    assert "--box-format xyxy" in advice(
        scored("coco", COCO[0], write(tmp_path / "r.json", json.dumps(results))), "box-format"
    )
    tracks = rewritten(
        MOT[1], tmp_path / "t", lambda row: [*row[:2], *corners(*map(float, row[2:6]))], ","
    )
    assert "--box-format xyxy" in advice(scored("mot", MOT[0], tracks), "box-format")


@pytest.mark.parametrize("step", [-1, 1])
def test_frames_off_by_one(step, tmp_path):
    def walk(shift):
        return "".join(
            f"{frame + shift},{n},{n * 200 + frame * 4},0,40,90\n"
            for frame in range(2, 40)
            for n in range(3)
        )

    found = scored(
        "mot", write(tmp_path / "gt.txt", walk(0)), write(tmp_path / "t.txt", walk(step))
    )
    assert f"--frame-offset {-step}" in advice(found, "frame-offset")


@pytest.mark.parametrize(
    "name", ["MOT17-train.Lif_T", "DanceTrack-val.MOTRv2", "MOT17-val_half.BoostTrack"]
)
def test_frames_off_by_one_in_real_results(name, reference, tmp_path):
    data = reference / "data/mot"
    with zipfile.ZipFile(data / f"{name}.zip") as archive:
        archive.extractall(tmp_path / "sound", archive.namelist()[:7])
    early = rewritten(
        tmp_path / "sound",
        tmp_path / "early",
        lambda r: float(r[0]) > 1 and [float(r[0]) - 1, *r[1:]],
        ",",
    )
    found = scored("mot", data / f"{name.split('.')[0]}.gt.zip", early)
    assert "--frame-offset 1" in advice(found, "frame-offset")


def test_placeholder_image_boxes_in_3d_tracking(tmp_path):
    results = rewritten(
        KITTI_TRACKING[1], tmp_path, lambda row: [*row[:6], -1, -1, -1, -1, *row[10:]]
    )
    found = scored("kitti-tracking", KITTI_TRACKING[0], results, "--protocol", "ab3dmot")
    assert "placeholder-2d-boxes" in codes(found)
    assert found["metrics"]["car/FP"] == 0


def test_2d_tracks_under_a_3d_protocol(tmp_path):
    results = rewritten(KITTI_TRACKING[1], tmp_path, lambda row: row[:10])
    assert "no-3d-boxes" in codes(
        scored("kitti-tracking", KITTI_TRACKING[0], results, "--protocol", "3d")
    )


def test_half_sequences_and_classes_in_mot_results(tmp_path):
    halves = rewritten(MOT[1], tmp_path / "a", lambda row: int(row[0]) <= 14 and row, ",")
    assert "val-half" in codes(scored("mot", MOT[0], halves))
    classes = rewritten(MOT[1], tmp_path / "b", lambda row: [*row[:7], int(row[1]) % 2], ",")
    assert "classes-ignored" in codes(scored("mot", MOT[0], classes))
