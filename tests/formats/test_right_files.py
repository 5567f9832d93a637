"""No file or cell is passed over for its name or its place."""

import json
import shutil

import pytest
from PIL import Image
from support import COCO, LVIS, NUSCENES, refusal, scored, write

QUAD = "0 0 10 0 10 10 0 10"
YOLO = ["--yolo", "score-last", "--image-size", 100, 80]
PROSE = "Version 2.0, January 2004\nExported on 3 May 2024, 6 images\n"


@pytest.mark.parametrize("stem", ["license_plate_2", "README", "test", "val", "classes"])
def test_a_file_of_rows_is_read_whatever_its_name(stem, tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("car", stem):
        Image.new("L", (100, 80)).save(tmp_path / f"images/{name}.png")
        for folder, row in (("labels", "0 .5 .5 .4 .4"), ("obb", "0 .1 .1 .5 .1 .5 .5 .1 .5")):
            write(tmp_path / folder / f"{name}.txt", row)
            write(tmp_path / f"{folder}-results" / f"{name}.txt", f"{row} 0.9")
            write(tmp_path / folder / "LICENSE.txt", PROSE)
            write(tmp_path / folder / "train.txt", "images/1.png\nimages/2.png\n")
    for name, folder, flags in (
        ("coco", "labels", YOLO[:2]),
        ("dota", "obb", ["--format=yolo-obb"]),
    ):
        result = scored(name, tmp_path / folder, tmp_path / f"{folder}-results", *flags)
        assert [side["scored"] for side in result["rows"].values()] == [2, 2]


def test_dota_results_are_told_by_their_rows(tmp_path):
    sides = write(tmp_path / "gt/P.txt", f"{QUAD} ship 0\n{QUAD} plane 0").parent, tmp_path / "r"
    for name in ("Task1_ship", "plane"):
        write(tmp_path / f"r/{name}.txt", f"P 0.5 {QUAD}")
    write(tmp_path / "r/Task2_ship.txt", "P 0.5 0 0 10 10")
    write(tmp_path / "r/notes.txt", PROSE)
    assert scored("dota", *sides)["metrics"]["all/AP_11point"] == pytest.approx(1)
    write(tmp_path / "r/ship.txt", f"P 0.5 {QUAD}")
    assert "two files for the class ship" in refusal("dota", *sides)


def test_json_files_are_told_by_what_they_hold(tmp_path):
    write(tmp_path / "r/metrics_run.json", NUSCENES[1].read_bytes())
    write(tmp_path / "r/summary.json", '{"mean_ap": 0.5}')
    assert scored("nuscenes", NUSCENES[0], tmp_path / "r") == scored("nuscenes", *NUSCENES)
    write(tmp_path / "r/older.json", NUSCENES[1].read_bytes())
    assert "one .json file" in refusal("nuscenes", NUSCENES[0], tmp_path / "r")
    for name in ("instances_val", "captions_val", "person_keypoints_val"):
        write(tmp_path / f"gt/{name}.json", COCO[0].read_bytes())
    write(tmp_path / "gt/info.json", "{}")
    assert scored("coco", tmp_path / "gt", COCO[1]) == scored("coco", *COCO)
    shutil.copy(COCO[0], tmp_path / "gt/corrected.json")
    assert "several label files" in refusal("coco", tmp_path / "gt", COCO[1])


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_a_file_name_outranks_the_id_wherever_it_stands(iou_type, tmp_path):
    size = {"width": 100, "height": 100}
    shape = {"category_id": 1, "bbox": [0, 0, 50, 50]}
    # Runs of 5, 5, 5 and so on, which cover every other five pixels.
    shape["segmentation"] = {"size": [100, 100], "counts": "555" + "0" * 1997}
    labels = {
        "images": [
            {"id": 1, "file_name": "a.jpg", **size},
            {"id": 2, "file_name": "b.jpg", **size},
        ],
        "categories": [{"id": 1, "name": "x"}],
        "annotations": [{"id": 1, "image_id": 1, "area": 2500, **shape}],
    }
    results = [{"image_id": 2, "score": 0.9, **shape, "file_name": "a.jpg"}]
    sides = [
        write(tmp_path / n, json.dumps(d)) for n, d in (("a.json", labels), ("b.json", results))
    ]
    assert scored("coco", *sides, "--iou-type", iou_type)["metrics"]["all/AP"] == pytest.approx(1)


def test_a_long_start_chooses_no_other_reader(tmp_path):
    padded = write(tmp_path / "r.json", " " * 9000 + LVIS[1].read_text())
    assert scored("lvis", LVIS[0], padded) == scored("lvis", *LVIS)
    box = '<box label="cat" xtl="0" ytl="0" xbr="9" ybr="9"/>'
    cvat = f'<!--{" " * 9000}--><annotations><image name="a.jpg">{box}</image></annotations>'
    sides = write(tmp_path / "gt.xml", cvat), write(tmp_path / "r/a.txt", "cat 1 0 0 9 9").parent
    assert scored("voc", *sides)["metrics"]["cat/AP_all"] == 1
    mixed = write(tmp_path / "gt/a.txt", "cat 0 0 9 9\n" * 60 + "cat .5 .5 .2 .2\n").parent
    assert "line 61: is in fractions" in refusal("voc", mixed, sides[1])


KITTI_LABEL = "Car 0 0 0 0 0 50 50 1 1 1 1 1 9 0"
# By command: a row of labels, one of results, and the flags.
ROWS = {
    "dota": (f"{QUAD} ship 0", f"0 0.5 {QUAD}"),
    "kitti": (f"{KITTI_LABEL} 1", f"{KITTI_LABEL} 1"),
    "kitti-tracking": (f"0 1 {KITTI_LABEL} 1", f"0 1 {KITTI_LABEL} 1"),
    "mot": ("1 1 5 5 50 50 1 1 1", "1 1 5 5 50 50 1 -1 -1 -1"),
    "voc": ("cat 5 5 50 50 1", "cat 1 5 5 50 50"),
    "coco": ("0 .5 .5 .2 .2", "0 .5 .5 .2 .2 .9 1", *YOLO),
    "mots": ("0 1001 1 1 2 11", "0 1001 1 1 2 11"),
}


@pytest.mark.parametrize("blank", ["", " "])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("command", ROWS)
def test_an_empty_cell_between_tabs_moves_no_column(command, side, blank, tmp_path):
    rows, flags = [row.split() for row in ROWS[command][:2]], ROWS[command][2:]
    names = "gt/0.txt", "r/Task1_ship.txt" if command == "dota" else "r/0.txt"
    paths = [write(tmp_path / n, "\t".join(row)) for n, row in zip(names, rows, strict=True)]
    arguments = command, *(path.parent for path in paths), *flags
    scored(*arguments)
    # No score uses these cells, so they may hold anything.
    unused = (
        {"kitti": (1, 2), "kitti-tracking": (3, 4), "mot": (6, 8)}.get(command, ()) if side else ()
    )
    for at in set(range(1, len(rows[side]) - 1)).difference(unused):
        write(paths[side], "\t".join([*rows[side][:at], blank, *rows[side][at + 1 :]]))
        assert "line 1" in refusal(*arguments), at


def test_tabs_that_can_only_align_are_harmless_and_an_empty_first_cell_is_not(tmp_path):
    results = write(tmp_path / "r/Task1_ship.txt", f"P 0.5 {QUAD}").parent
    labels = write(tmp_path / "gt/P.txt", "\t" + f"{QUAD} ship 0".replace(" ", "\t\t")).parent
    assert scored("dota", labels, results)["metrics"]["all/AP_11point"] == pytest.approx(1)
    tracks = write(tmp_path / "a.txt", "1\t1\t5\t5\t9\t9\t1\n\t1\t5\t5\t9\t9\t1\n")
    assert "line 2: has an empty field" in refusal("mot", tracks, tracks)


@pytest.mark.parametrize(
    ("row", "command"),
    [
        ("0 .5 .5 .2 .2", ["coco", *YOLO]),
        ("0 .5 .5 .2 .2", ["voc", "--yolo", "score-second", *YOLO[2:]]),
        ("0 .5 .5 .2 .2", ["voc", *YOLO[2:]]),
        ("0 .1 .1 .5 .1 .5 .5 .1 .5", ["coco", *YOLO]),
        ("0 .1 .1 .5 .1 .5 .5 .1 .5", ["dota", "--format", "yolo-obb"]),
    ],
)
def test_yolo_results_without_confidences_are_told_so(row, command, tmp_path):
    folder = write(tmp_path / "labels/a.txt", row).parent
    message = refusal(*command, folder, folder)
    assert "confidence" in message and "save_conf=True" in message


@pytest.mark.parametrize("name", ["ship\0", "\x1b[1mship\x1b[0m"])
def test_a_control_character_makes_no_class_of_its_own(name, tmp_path):
    labels = write(tmp_path / "gt/P.txt", f"{QUAD} ship 0\n{QUAD} {name} 0\n").parent
    results = write(tmp_path / "r/Task1_ship.txt", f"P 0.5 {QUAD}").parent
    assert "control character" in refusal("dota", labels, results)
