"""`detbench check` warns, without labels, of boxes that would score 0 and of the wrong frames."""

import json
import math
import zipfile

import pytest
from support import (
    COCO,
    KITTI,
    KITTI_TRACKING,
    MOT,
    NUSCENES,
    NUSCENES_TRACKING,
    codes,
    load,
    refusal,
    rewritten,
    write,
)

from detbench import check_submission

OF_BOXES = {"size-order", "lidar-frame", "yaw-degrees", "box-format", "fractional-boxes"}
OF_BOXES |= {"no-2d-boxes", "sensor-frame", "quaternion-order"}
# The first of the fields that change in a KITTI object row, their number, and the change.
MISTAKES = [
    ("size-order", 8, 3, lambda h, w, length: [length, h, w]),
    ("size-order", 8, 3, lambda h, w, length: [length, w, h]),
    ("size-order", 8, 3, lambda h, w, length: [h, length, w]),
    ("size-order", 8, 3, lambda h, w, length: [w, length, h]),
    ("lidar-frame", 11, 3, lambda x, y, z: [z, -x, -y]),
    ("yaw-degrees", 14, 1, lambda yaw: [math.degrees(yaw)]),
    ("box-format", 4, 4, lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1]),
    ("fractional-boxes", 4, 4, lambda *box: [value / 1242 for value in box]),
    ("no-2d-boxes", 4, 4, lambda *box: [0, 0, 0, 0]),
]


def changing(first, size, change):
    end = first + size
    return lambda row: [*row[:first], *change(*map(float, row[first:end])), *row[end:]]


def said(path, code="not-test-set", **options):
    return " ".join(n.message for n in check_submission(path, **options).notes if n.code == code)


def archive(path, files):
    with zipfile.ZipFile(path, "w") as made:
        for name, text in files.items():
            made.writestr(f"{name}.txt", text)
    return path


@pytest.mark.parametrize(("folder", "shift"), [(KITTI[1], 0), (KITTI_TRACKING[1], 2)])
@pytest.mark.parametrize(("code", "first", "size", "change"), MISTAKES)
def test_an_export_bug_gets_its_note_alone(folder, shift, code, first, size, change, tmp_path):
    findings = check_submission(rewritten(folder, tmp_path, changing(first + shift, size, change)))
    assert codes(findings) & OF_BOXES == {code} and not findings.problems


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("box-format", lambda x, y, w, h: [x, y, x + w, y + h]),
        ("fractional-boxes", lambda *box: [value / 1920 for value in box]),
    ],
)
def test_so_does_one_in_mot(code, change, tmp_path):
    results = rewritten(MOT[1], tmp_path, changing(2, 4, change), ",")
    assert codes(check_submission(results)) & OF_BOXES == {code}


@pytest.mark.parametrize("path", [NUSCENES[1], NUSCENES_TRACKING[1]])
def test_tall_cars_and_the_number_of_samples_in_nuscenes(path, tmp_path):
    document = load(path)
    for box in (box for boxes in document["results"].values() for box in boxes):
        width, length, height = box["size"]
        box["size"] = [height, width, length]
    document["results"] |= {str(n): [] for n in range(6008 - len(document["results"]))}
    results = write(tmp_path / "a.json", json.dumps(document))
    assert said(results, "size-order").endswith("length. Write them as width, length, height.")
    assert not said(results) and "6,008 samples" in said(path)


@pytest.mark.parametrize(
    ("benchmark", "size", "digits"), [("kitti", 7518, 6), ("kitti-tracking", 29, 4)]
)
def test_kitti_s_test_sets(benchmark, size, digits, tmp_path):
    def told(numbers, **options):
        files = {f"{number:0{digits}}": "" for number in numbers}
        return said(archive(tmp_path / "a.zip", files), benchmark=benchmark, **options)

    assert not told(range(size))
    assert f"lacks 1 of them ({'0' * digits}) and has 1 other file" in told(range(1, size + 1))
    assert f"lacks {size - 21:,} of them" in told(range(21))
    assert not told([0], split=["0" * digits])


def test_motchallenge_s_test_sets(tmp_path):
    def told(ends):
        files = {name: f"{end},1,5,5,20,50,1\n" for name, end in ends.items()}
        return said(archive(tmp_path / "a.zip", files))

    test = {"MOT20-04": 2080, "MOT20-06": 1008, "MOT20-07": 585, "MOT20-08": 800}
    assert not told(test) and not told(test | {"MOT20-01": 429}) and not told({"street": 9})
    assert "lacks 4 of them" in told({"MOT20-01": 429})
    assert "lacks 7 of them" in told({"MOT16-02": 600})
    assert "lacks 20 of them" in told({"MOT17-01-SDP": 450})
    assert "MOT20-07 ends at frame 586 of 585" in told(test | {"MOT20-07": 586})
    assert "MOT20-06 ends at frame 504 of 1,008" in told(test | {"MOT20-06": 504})


@pytest.mark.parametrize("path", COCO, ids=["labels", "results"])
def test_coco_files_are_said_not_to_be_checked(path):
    message = refusal("check", path)
    assert (
        "looks like a COCO or LVIS file, or BDD100K's. `detbench check` does not check those"
        in message
    )
    assert "only results for kitti, kitti-tracking, mot, nuscenes, nuscenes-tracking." in message


def test_a_broken_nuscenes_submission_is_not_taken_for_coco(tmp_path):
    message = refusal("check", write(tmp_path / "cut.json", NUSCENES[1].read_bytes()[:500]))
    assert "COCO" not in message and "sample token" in message


def test_the_samples_draw_no_note_on_boxes():
    for _, path in (KITTI, KITTI_TRACKING, MOT, NUSCENES, NUSCENES_TRACKING):
        assert not codes(check_submission(path)) & OF_BOXES


def test_of_the_real_results_only_the_one_with_l_h_w_draws_a_note(reference):
    noted = {
        path.relative_to(reference / "data").as_posix(): mistakes
        for folder in ("kitti-object", "kitti-tracking", "mot", "nuscenes")
        for path in (reference / "data" / folder).glob("*.zip")
        if not path.match("*.gt.zip") and not path.name.startswith("label")
        if (mistakes := codes(check_submission(path)) & OF_BOXES)
    }
    assert noted == {"kitti-object/pointpillars.zip": {"size-order"}}
