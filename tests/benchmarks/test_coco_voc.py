import gzip
import json

import naive
import numpy as np
import pytest
from coco_scenes import pycocotools, random_scene, summary
from PIL import Image
from support import (
    COCO,
    SAMPLES,
    VOC,
    assert_has,
    close,
    codes,
    load,
    refusal,
    rewritten,
    scored,
    write,
)

import detbench

YOLO = [SAMPLES / "yolo/labels", SAMPLES / "yolo/predictions", "--yolo", "score-last"]
NAMES = ["--names", SAMPLES / "yolo/classes.names"]


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
@pytest.mark.parametrize("seed", range(8))
def test_random_scenes_agree_with_pycocotools(seed, iou_type):
    gt, results = random_scene(seed, iou_type)
    found = detbench.evaluate_coco(gt, results, iou_type=iou_type)
    assert summary(found) == close(pycocotools(gt, results, iou_type).stats.tolist())


def test_own_thresholds_and_caps():
    gt, results = random_scene(0)
    expected = pycocotools(
        gt, results, "bbox", iouThrs=np.array([0.3, 1.0]), maxDets=[1, 2, 5]
    ).eval
    found = detbench.evaluate_coco(gt, results, iou_thresholds=[1, 0.3], max_dets=[1, 2, 5])
    precision, recall = expected["precision"][:, :, :3, 0, 2], expected["recall"][:, :3, 0]
    assert_has(
        found.metrics,
        {"all/AP": precision.mean(), "all/AR2": recall[..., 1].mean(), "all/AP50": None},
    )
    assert {"detection-cap", "pycocotools-differs"} <= codes(found)


def one_object(**changes):
    label = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "area": 81} | changes
    return {"images": [{"id": 1}], "categories": [{"id": 1, "name": "a"}], "annotations": [label]}


HIT = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 1}


def test_where_pycocotools_breaks():
    empty = detbench.evaluate_coco(one_object(), [])
    assert_has(empty.metrics, {"all/AP": 0, "all/AP_large": None})
    zero = detbench.evaluate_coco(one_object(id=0), [HIT])
    assert zero.metrics["all/AP"] == close(1)
    assert "pycocotools-differs" in codes(empty) & codes(zero)


def test_unknown_categories_are_counted_and_unknown_images_refused():
    found = detbench.evaluate_coco(one_object(), [HIT, HIT | {"category_id": 5}])
    assert "1 result of an unscored class: category 5" in str(
        [note.message for note in found.notes]
    )
    with pytest.raises(detbench.DetbenchError, match="lacks: 8"):
        detbench.evaluate_coco(one_object(), [HIT | {"image_id": 8}])


def test_long_lists_gzip_and_odd_spellings(tmp_path):
    results = load(COCO[1])
    # Padding puts the cuts between pieces inside a string and inside a nested list.
    for padding in ("x" * 9000, "},{" * 3000, [{}] * 3000):
        padded = [
            each | {"image_id": float(each["image_id"]), "extra": padding} for each in results
        ]
        packed = write(
            tmp_path / "r.json.gz", gzip.compress(b"\xef\xbb\xbf" + json.dumps(padded).encode())
        )
        assert scored("coco", COCO[0], packed) == scored("coco", *COCO)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            '[\n{"image_id": 0, "category_id": 1, "bbox": [0, 0, 1, 1], "score": NaN}]',
            "line 2, at 'NaN",
        ),
        ('[{"image_id": 0, "category_id": 1, "bbox": [0, 0, 1], "score": 1}]', "entry 0"),
        ('[{"image_id": 0, "bbox": [0, 0, 1, 1]}]', "category_id"),
        ('[{"image_id": 0, "category_id": 1, "x": ' + "[" * 100_000, "nested too deeply"),
        ("[]".encode("utf-16"), "UTF-8"),
    ],
    ids=range(5),
)
def test_bad_json_is_named(text, words, tmp_path):
    assert words in refusal("coco", COCO[0], write(tmp_path / "r.json", text))


@pytest.mark.parametrize("counts", ["", "\x01", "0" * 9, "o" * 20 + "0", [5], [-1, 40001]])
def test_damaged_masks_do_not_reach_the_c_code(counts):
    gt, results = random_scene(0, "segm")
    results[3]["segmentation"]["counts"] = counts
    with pytest.raises(detbench.DetbenchError, match="entry 3"):
        detbench.evaluate_coco(gt, results, iou_type="segm")


@pytest.mark.parametrize("seed", range(10))
def test_voc_agrees_with_its_twin(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def box():
        x, y = rng.integers(4, size=2) * 3
        return [x, y, x + 8, y + rng.choice([8, 17])]

    labels = sorted(
        ((rng.integers(5), box(), rng.random() < 0.2) for _ in range(20)), key=lambda r: r[0]
    )
    results = [(rng.integers(5), box(), rng.integers(4)) for _ in range(50)]
    frame, boxes, difficult = zip(*labels, strict=True)
    gt = detbench.Boxes.from_arrays(frame, "cat", frames=range(5), box2d=boxes, difficult=difficult)
    lines = "".join(f"{at} {score} {' '.join(map(str, box))}\n" for at, box, score in results)
    found = detbench.evaluate_voc(gt, write(tmp_path / "comp4_det_val_cat.txt", lines)).metrics
    assert (found["cat/AP_11point"], found["cat/AP_all"]) == close(naive.voc(labels, results))


def test_yolo_files_score_as_the_same_boxes_in_pixels(tmp_path):
    size = ["--image-size", 1242, 375]
    assert_has(scored("voc", *YOLO, *NAMES, *size)["metrics"], scored("voc", *VOC)["metrics"])
    expected = {"all/AP50": scored("coco", *COCO)["metrics"]["all/AP50"]}
    assert_has(scored("coco", COCO[0], *YOLO[1:], *NAMES)["metrics"], expected)
    for frame in range(6):
        Image.new("L", (1242, 375)).save(write(tmp_path / f"images/{frame:06d}.png", ""))
    second = rewritten(
        YOLO[1], tmp_path / "second", lambda row: [2 - int(row[0]), row[5], *row[1:5]]
    )
    names = write(tmp_path / "data.yaml", "names:\n  0: Cyclist\n  1: Pedestrian\n  2: Car\n")
    options = [
        "--yolo",
        "score-second",
        "--names",
        names,
        "--gt-names",
        NAMES[1],
        "--images",
        tmp_path / "images",
    ]
    assert_has(scored("coco", YOLO[0], second, *options)["metrics"], expected)


def test_yolo_files_need_their_classes_and_sizes_stated():
    assert "--image-size" in refusal("coco", *YOLO)
    assert "--names" in refusal("coco", COCO[0], YOLO[1])


def test_bad_xml_is_named(tmp_path):
    text = (VOC[0] / "000000.xml").read_text()
    assert "object 1: <xmin>" in refusal(
        "voc", write(tmp_path / "000000.xml", text.replace("<xmin>", "<xmin>x")), VOC[1]
    )
    assert "line 3" in refusal("voc", write(tmp_path / "000000.xml", text[:100]), VOC[1])
