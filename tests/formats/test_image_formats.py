"""Any format of labels with any format of results, under either rules."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import (
    COCO,
    advice,
    assert_has,
    close,
    codes,
    followed,
    load,
    refusal,
    run,
    scored,
    write,
)

import detbench

WIDTH, HEIGHT = 256, 128
CLASSES = ["crate", "traffic light"]
# Image, class and corners. In each class the second result by score is false and the rest exact.
LABELS = [(f"yard.{n}", n % 2, (8 * n, 16, 8 * n + 64, 80)) for n in range(6)]
RESULTS = [(*label, 0.9 - n / 10) for n, label in enumerate(LABELS)]
RESULTS += [("yard.0", 0, (160, 0, 224, 32), 0.75), ("yard.1", 1, (160, 0, 224, 32), 0.65)]
# Precision is 1 up to recall 1/3, and then 3/4.
EXPECTED = {"voc": {"all/AP_all": (1 + 2 * 0.75) / 3}, "coco": {"all/AP": (34 + 67 * 0.75) / 101}}


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def fractions(box):
    x, y, width, height = xywh(box)
    return [(x + width / 2) / WIDTH, (y + height / 2) / HEIGHT, width / WIDTH, height / HEIGHT]


def by_image(folder, rows, line, suffix=".txt", around="{}"):
    for image in {row[0] for row in rows}:
        lines = "".join(f"{line(*row[1:])}\n" for row in rows if row[0] == image)
        write(folder / f"{image}{suffix}", around.format(lines))
    return folder


def words(*parts):
    return " ".join(map(str, parts))


def document(rows, image_id, category_id):
    images = [
        {"id": image_id(n), "file_name": f"val/yard.{n}.jpg", "width": WIDTH, "height": HEIGHT}
        for n in range(6)
    ]
    annotations = [
        {"id": at + 1, "image_id": image_id(int(image[-1])), "category_id": category_id(kind)}
        | {"bbox": xywh(box), "area": 4096, "score": score[0] if score else None}
        for at, (image, kind, box, *score) in enumerate(rows)
    ]
    categories = [{"id": category_id(kind), "name": name} for kind, name in enumerate(CLASSES)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def voc_object(kind, box):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
    return f"<object><name>{CLASSES[kind]}</name><bndbox>{corners}</bndbox></object>"


def cvat(folder):
    images = "".join(
        f'<image name="{image}.png" width="{WIDTH}" height="{HEIGHT}"><box label="{CLASSES[kind]}" '
        f'xtl="{box[0]}" ytl="{box[1]}" xbr="{box[2]}" ybr="{box[3]}"/></image>'
        for image, kind, box in LABELS
    )
    return write(folder / "annotations.xml", f"<annotations>{images}</annotations>")


def by_class(folder):
    for kind, name in enumerate(CLASSES):
        rows = [words(row[0], row[3], *row[2]) for row in RESULTS if row[1] == kind]
        write(folder / f"{name}.txt", "\n".join(rows))
    return folder


def ultralytics(folder):
    entries = [
        {"image_id": image, "category_id": kind + 1, "bbox": xywh(box), "score": score}
        for image, kind, box, score in RESULTS
    ]
    return write(folder / "predictions.json", json.dumps(entries))


SIZE = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
LABEL_FORMATS = {
    "coco": lambda f: write(f / "gt.json", document(LABELS, lambda n: n + 1, lambda k: 3 + 4 * k)),
    "voc": lambda f: by_image(
        f, LABELS, voc_object, ".xml", f"<annotation>{SIZE}{{}}</annotation>"
    ),
    "cvat": cvat,
    "yolo": lambda f: by_image(f, LABELS, lambda kind, box: words(kind, *fractions(box))),
    "pixels": lambda f: by_image(f, LABELS, lambda kind, box: words(CLASSES[kind], *box)),
}
RESULT_FORMATS = {
    "coco with its own ids": lambda f: write(
        f / "r.json", document(RESULTS, lambda n: 6 - n, lambda k: 7 - 4 * k)
    ),
    "ultralytics": ultralytics,
    "by class": by_class,
    "by image": lambda f: by_image(
        f, RESULTS, lambda k, box, score: words(CLASSES[k], score, *box)
    ),
    "score last": lambda f: by_image(
        f, RESULTS, lambda k, box, score: words(CLASSES[k], *box, score)
    ),
    "yolo": lambda f: by_image(f, RESULTS, lambda k, box, score: words(k, *fractions(box), score)),
}
FLAGS = {"score last": ["--score-last"], "yolo": ["--yolo", "score-last"]}


@pytest.mark.parametrize("results", RESULT_FORMATS)
@pytest.mark.parametrize("labels", LABEL_FORMATS)
@pytest.mark.parametrize("rules", EXPECTED)
def test_any_labels_with_any_results(rules, labels, results, tmp_path):
    paths = LABEL_FORMATS[labels](tmp_path / "a"), RESULT_FORMATS[results](tmp_path / "b")
    flags = ["--names", write(tmp_path / "c.names", "\n".join(CLASSES)), *FLAGS.get(results, [])]
    if labels == "yolo" or (labels, results) == ("pixels", "yolo"):
        flags += ["--image-size", WIDTH, HEIGHT]
    found = scored(rules, *paths, *flags)
    assert_has(found["metrics"], EXPECTED[rules])
    assert [found["rows"][side]["scored"] for side in ("gt", "results")] == [6, 8]


def picture(path, size=(WIDTH, HEIGHT), **options):
    data = io.BytesIO()
    Image.new("L", size).save(data, "TIFF" if path.suffix == ".tif" else "PNG", **options)
    return write(path, data.getvalue())


def test_exports_as_they_were_downloaded(tmp_path):
    results = RESULT_FORMATS["by image"](tmp_path / "results")
    for export in ("yolo", "coco"):
        write(tmp_path / export / "README.roboflow.txt", "Exported on 3 May 2024, 6 images")
    write(tmp_path / "yolo/data.yaml", f"nc: 2\nnames: {CLASSES}")
    write(tmp_path / "yolo/train/labels/other.txt", "0 0.5 0.5 0.1 0.1")
    LABEL_FORMATS["yolo"](tmp_path / "yolo/valid/labels")
    for image, *_ in LABELS:
        picture(tmp_path / f"yolo/valid/images/{image}.png")
    valid = LABEL_FORMATS["coco"](tmp_path / "coco/valid")
    write(tmp_path / "coco/train/gt.json", valid.read_text().replace("yard", "dock"))
    for export in ("yolo", "coco"):
        archive = shutil.make_archive(tmp_path / export, "zip", tmp_path / export)
        assert_has(scored("voc", archive, results)["metrics"], EXPECTED["voc"])


def test_the_advice_to_move_the_score_works(tmp_path):
    command = [
        "voc",
        LABEL_FORMATS["voc"](tmp_path / "a"),
        RESULT_FORMATS["score last"](tmp_path / "b"),
    ]
    cured = followed("score-column", *command)
    assert_has(cured["metrics"], EXPECTED["voc"])


def test_pictures_with_one_name_or_a_turn(tmp_path):
    labels = write(tmp_path / "labels/a.txt", "0 0.5 0.5 0.5 0.5").parent
    results = write(tmp_path / "results/a.txt", "0 0.9 10 20 30 60").parent
    turned = Image.Exif()
    turned[274] = 6
    picture(tmp_path / "pictures/one/a.tif", (80, 40), exif=turned)
    command = ["coco", labels, results, "--images", tmp_path / "pictures"]
    assert_has(scored(*command)["metrics"], {"all/AP": 1})
    picture(tmp_path / "pictures/two/a.png")
    assert "another size" in refusal(*command)


def test_yolo_class_lists_and_empty_folders(tmp_path):
    labels = LABEL_FORMATS["yolo"](tmp_path / "a")
    (tmp_path / "none").mkdir()
    command = [
        "coco",
        labels,
        tmp_path / "none",
        "--yolo",
        "score-last",
        "--image-size",
        9,
        9,
        "--names",
    ]
    found = scored(*command, write(tmp_path / "a.yaml", "nc: 2"))
    assert found["metrics"]["1/AP"] == 0 and "empty-results" in codes(found)
    assert "merge" in refusal(*command, write(tmp_path / "b.yaml", "names: {0: crane, 1: crane}"))


def test_a_result_file_that_matches_no_label_is_noted(tmp_path):
    labels, results = LABEL_FORMATS["yolo"](tmp_path / "a"), RESULT_FORMATS["yolo"](tmp_path / "b")
    (results / "yard.0.txt").rename(results / "yerd.0.txt")
    found = scored("coco", labels, results, "--yolo", "score-last", "--image-size", 9, 9)
    assert "yerd.0" in advice(found, "no-ground-truth")


LOOSE_COCO = {
    "a width in quotes": lambda gt: gt["images"][0].update(width="100"),
    "NaN where nothing reads it": lambda gt: gt["images"][0].update(exposure=float("nan")),
    "a null score": lambda gt: gt["annotations"][0].update(score=None),
    "a number for a name": lambda gt: gt["categories"][0].update(name=7),
}


@pytest.mark.parametrize("name", LOOSE_COCO)
def test_coco_labels_that_pycocotools_takes(name, tmp_path):
    gt = load(COCO[0])
    LOOSE_COCO[name](gt)
    found = scored("coco", write(tmp_path / "gt.json", json.dumps(gt)), COCO[1])
    assert found["metrics"]["all/AP"] == scored("coco", *COCO)["metrics"]["all/AP"]


def test_masks_without_boxes_and_with_sizes_as_floats():
    mask = {
        "image_id": 1,
        "category_id": 1,
        "segmentation": {"size": [4.0, 4.0], "counts": [5, 6, 5]},
    }
    gt = {"images": [{"id": 1, "width": 4, "height": 4}], "categories": [{"id": 1}]}
    gt["annotations"] = [mask | {"id": 1, "area": 6}]
    result = detbench.evaluate_coco(
        gt, [mask | {"score": 1}], iou_type="segm", max_dets=100, iou_thresholds=0.5
    )
    assert result.metrics["all/AP"] == close(1)


def test_keypoint_sigmas_by_hand():
    """One point is 4 off in an area of 200, so its similarity is exp(-16 / (8 * 200 * s^2))."""
    entry = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 20, 10], "area": 200}
    gt = {"images": [{"id": 1}], "categories": [{"id": 1}]}
    gt["annotations"] = [entry | {"id": 1, "keypoints": [5, 5, 2, 9, 9, 2]}]
    results = [entry | {"score": 1, "keypoints": [5, 5, 1, 13, 9, 1]}]
    similarity = (1 + np.exp(-1)) / 2
    for threshold, expected in ((similarity - 0.01, 1), (similarity + 0.01, 0)):
        options = {"iou_type": "keypoints", "sigmas": [9, 0.1], "iou_thresholds": [threshold]}
        assert detbench.evaluate_coco(gt, results, **options).metrics["all/AP"] == close(expected)


def test_xml_in_another_encoding_is_told_so(tmp_path):
    xml = '<?xml version="1.0" encoding="GBK"?><annotation>猫</annotation>'.encode("gbk")
    assert "GBK" in refusal("voc", write(tmp_path / "a.xml", xml), write(tmp_path / "a.txt", ""))


@pytest.mark.parametrize("first_id", [0, 1])
def test_numeric_picture_names_that_are_not_the_labels_ids(first_id, tmp_path):
    """Pictures 1.jpg to 6.jpg have their ids in reverse, and the results give the names."""
    gt = json.loads(document(LABELS, lambda n: 5 + first_id - n, lambda k: k + 1))
    for number, image in enumerate(gt["images"], 1):
        image["file_name"] = f"{number}.jpg"
    results = load(ultralytics(tmp_path))
    for entry in results:
        entry["image_id"] = int(entry["image_id"][-1]) + 1
    command = [
        "coco",
        *(write(tmp_path / f"{n}.json", json.dumps(each)) for n, each in enumerate((gt, results))),
    ]
    found = followed("image-ids", *command) if first_id else scored(*command)
    assert_has(found["metrics"], EXPECTED["coco"])


@pytest.mark.parametrize("points", ["0.78 0.7 0.82 0.7 0.8 0.8", "0.78 0.7 0.9 0.82 0.8 0.8"])
def test_a_pose_is_not_taken_for_a_polygon(points, tmp_path):
    labels = write(tmp_path / "a/x.txt", f"0 0.8 0.75 0.1 0.2 {points}").parent
    results = write(tmp_path / "b/x.txt", "0 0.9 1 1 5 5").parent
    assert "Poses" in refusal("coco", labels, results, "--image-size", 9, 9)


def test_results_on_one_of_the_kits_splits_are_scored_on_it(tmp_path):
    LABEL_FORMATS["voc"](tmp_path / "VOC/Annotations")
    split = write(tmp_path / "VOC/ImageSets/Main/val.txt", "yard.0\nyard.2\nyard.4\nyard.5")
    results = write(
        tmp_path / "found/crate.txt", "".join(f"yard.{n} 1 0 0 9 9\n" for n in (0, 2, 4, 5))
    )
    command = ["voc", tmp_path / "VOC", results.parent]
    assert scored(*command)["signature"] == scored(*command, "--split", split)["signature"]
    assert "ImageSets/Main/val.txt" in run(*command).stdout
