"""Diagnoses of real results, and those that are facts. test_refusals.py has the rest."""

import shutil
import zipfile

import pytest
from mistakes import REREADINGS, flat, solid
from support import (
    COCO,
    KITTI,
    KITTI_TRACKING,
    MISTAKES,
    MOT,
    VOC,
    advice,
    as_is,
    codes,
    cures,
    refusal,
    refused_for,
    rewritten,
    scored,
    write,
)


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
def test_the_same_mistakes_in_real_results(mistake, reference, tmp_path):
    data = reference / "data/kitti-object"
    with zipfile.ZipFile(data / "frustum-pointnets-a.zip") as archive:
        archive.extractall(tmp_path / "sound", archive.namelist()[:300])
    results = rewritten(tmp_path / "sound", tmp_path / "wrong", REREADINGS[mistake])
    split = write(tmp_path / "split", "\n".join(path.stem for path in results.iterdir()))
    message = refusal("kitti", data / "label_2.zip", results, "--split", split)
    assert f"[{mistake.partition(':')[0]}]" in message


@pytest.mark.parametrize(
    ("code", "change", "words"),
    [
        ("same-2d-boxes", flat(lambda *_: [0, 0, 50, 50]), "same image box"),
        ("constant-scores", lambda row: [*row[:15], 1], "Every score is 1"),
        ("invalid-boxes", solid(lambda h, *rest: [-h, *rest]), "overlaps nothing"),
    ],
)
def test_facts_about_detections(code, change, words, tmp_path):
    found = scored("kitti", KITTI[0], rewritten(KITTI[1], tmp_path, change))
    assert words in advice(found, code)
    assert codes(found) & MISTAKES <= {code}


def test_a_stray_result_of_an_unlabelled_class_is_no_mistake(tmp_path):
    results = shutil.copytree(VOC[1], tmp_path / "results")
    write(results / "000000.txt", (results / "000000.txt").read_text() + "dog 0.1 0 0 9 9\n")
    assert codes(scored("voc", VOC[0], results)) == {"class-not-scored"}


def test_ground_truth_passed_as_results():
    assert "ground-truth-as-results" in codes(as_is("kitti", KITTI[0], KITTI[0]))
    assert "ground-truth-as-results" in codes(scored("mot", *[MOT[0] / "street-1/gt/gt.txt"] * 2))
    assert "ground-truth-as-results" in codes(as_is("coco", COCO[0], COCO[0]))


def test_few_labels_gives_the_highest_ap(tmp_path):
    cars = write(
        tmp_path / "a.txt",
        "".join(f"Car 0 0 0 {n}00 0 {n}50 50 2 2 4 {n}0 1 20 0 0.{n}\n" for n in (1, 2, 3)),
    )
    found = scored("kitti", cars, cars)
    assert "Car moderate has 3, so at most 5" in advice(found, "few-labels")
    assert found["metrics"]["Car/3d/moderate/AP_R40"] == 0.05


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
    message = refusal("mot", data / f"{name.split('.')[0]}.gt.zip", early)
    assert "--frame-offset 1" in cures(message)[0]


def test_placeholder_image_boxes_in_3d_tracking(tmp_path):
    results = rewritten(
        KITTI_TRACKING[1], tmp_path, lambda row: [*row[:6], -1, -1, -1, -1, *row[10:]]
    )
    command = ["kitti-tracking", KITTI_TRACKING[0], results, "--protocol", "ab3dmot"]
    assert "go uncounted" in refused_for("placeholder-2d-boxes", *command)
    assert as_is(*command)["metrics"]["car/FP"] == 0
