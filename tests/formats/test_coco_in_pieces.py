"""COCO results in a file, which is scanned in pieces, score as pycocotools scores them."""

import json

import pytest
from coco_scenes import pycocotools, random_scene
from support import close, refusal, scored, write

from detbench.data import masks
from detbench.formats import coco_results


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(coco_results, "PIECE_BYTES", 2000)
    monkeypatch.setattr(masks, "_MASKS_AT_ONCE", 50)


def scene(seed, with_boxes):
    gt, results = random_scene(seed, "bbox")
    for each in results:
        del each["keypoints"]
        each["segmentation"]["counts"] = each["segmentation"]["counts"].decode()
        if not with_boxes:
            del each["bbox"]
    return gt, results


def files(folder, gt, results, **style):
    return [
        write(folder / name, json.dumps(document, **style))
        for name, document in (("gt.json", gt), ("results.json", results))
    ]


def figures(*arguments):
    metrics = scored("coco", *arguments)["metrics"]
    return [-1 if v is None else v for key, v in metrics.items() if key.startswith("all/")]


@pytest.mark.parametrize("style", [{}, {"indent": 1, "sort_keys": True}])
@pytest.mark.parametrize("with_boxes", [True, False])
@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_plain_results_need_no_json_library(tmp_path, monkeypatch, iou_type, with_boxes, style):
    gt, results = scene(1, with_boxes)
    expected = close(pycocotools(gt, results, iou_type).stats.tolist())
    monkeypatch.delattr(coco_results, "decode")
    for flags in ([], ["--explain"], ["--jobs", 1]):
        assert (
            figures(*files(tmp_path, gt, results, **style), "--iou-type", iou_type, *flags)
            == expected
        )


@pytest.mark.parametrize(
    "odd", [{"score": "0.5"}, {"more": [{"a": 1}] * 900}, {"segmentation": [[8, 8, 40, 8, 40, 40]]}]
)
def test_an_odd_entry_in_a_late_piece_loses_nothing(tmp_path, odd):
    gt, results = scene(2, True)
    results[200] |= {"score": 0.5}
    expected = [*results[:200], results[200] | odd | {"score": 0.5}, *results[201:]]
    results[200] |= odd
    assert figures(*files(tmp_path, gt, results), "--iou-type", "segm") == close(
        pycocotools(gt, expected, "segm").stats.tolist()
    )


@pytest.mark.parametrize("with_boxes", [True, False])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"counts": "0a"}, "do not add up"),
        ({"counts": "0 1"}, "holds ' '"),
        ({"size": [200, 100]}, "size [200, 100], unlike its image"),
    ],
)
def test_a_bad_mask_is_named_by_its_entry(tmp_path, with_boxes, change, cause):
    gt, results = scene(3, with_boxes)
    results[177]["segmentation"] |= change
    said = refusal("coco", *files(tmp_path, gt, results), "--iou-type", "segm")
    assert "results.json: entry 177 (from 0)" in said and cause in said
