"""COCO results in a file, which is scanned in pieces, score as pycocotools scores them."""

import json

import pytest
from coco_scenes import pycocotools, random_scene
from support import LVIS, close, load, refusal, scored, write

from detbench.data import masks
from detbench.formats import coco_results, json_columns
from detbench.formats.folders import one_file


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


@pytest.mark.parametrize("odd_row", [0, 200])
@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_scanned_and_decoded_pieces_join_without_boxes(tmp_path, iou_type, odd_row):
    gt, results = scene(2, False)
    results[odd_row]["loss"] = float("nan")
    expected = pycocotools(gt, results, iou_type).stats.tolist()
    assert figures(*files(tmp_path, gt, results), "--iou-type", iou_type) == close(expected)


def test_ids_may_turn_to_text_in_a_late_piece(tmp_path):
    results = [
        {"image_id": row, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1} for row in range(99)
    ]
    results[-1]["image_id"] = "last"
    in_pieces, loaded = (
        coco_results.read_detections(source, "bbox").image_ids.tolist()
        for source in (one_file(files(tmp_path, {}, results)[1]), results)
    )
    assert in_pieces == loaded == [*map(str, range(98)), "last"]


@pytest.mark.parametrize("field", ["area", "iscrowd"])
def test_nan_does_not_pass_for_an_absent_value(tmp_path, field):
    gt, results = scene(2, True)
    gt["annotations"][3][field] = float("nan")
    assert "at 'NaN" in refusal("coco", *files(tmp_path, gt, results))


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


def test_when_the_first_result_has_no_box_the_others_keep_theirs(tmp_path):
    gt, results = scene(4, True)
    for each in results:
        each["bbox"][0] += 8
    del results[0]["bbox"]
    expected = pycocotools(gt, results, "bbox").stats.tolist()
    assert figures(*files(tmp_path, gt, results)) == close(expected)


def test_lvis_too_keeps_the_boxes_that_results_have(tmp_path):
    gt, results = map(load, LVIS)
    far = [each | {"bbox": [5000, 5000, 9, 9]} for each in results]
    del far[0]["bbox"]
    far[0]["segmentation"] = [[0, 0, 1, 0, 1, 1]]
    assert scored("lvis", *files(tmp_path, gt, far))["metrics"]["all/AP"] == 0


@pytest.mark.parametrize("more", [[{"image_id": 1, "score": 0.5}] * 30, "}, {" * 200])
def test_lvis_entries_may_hold_what_looks_like_the_gap_between_entries(tmp_path, monkeypatch, more):
    gt, results = map(load, LVIS)
    expected = scored("lvis", *LVIS)["metrics"]
    monkeypatch.setattr(json_columns, "_LONGEST_ENTRY", 8000)
    paths = files(tmp_path, gt, [each | {"more": more} for each in results])
    assert scored("lvis", *paths)["metrics"] == expected
    for end in (-1, -300):
        write(paths[1], paths[1].read_bytes()[:end])
        assert "truncated" in refusal("lvis", *paths)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ('{"score": 1}\n{"score": 1}\n', "looks like a table"),
        ("\x1f\x8b", "gzip"),
    ],
)
def test_a_file_of_another_kind_is_called_what_it_is(tmp_path, text, cause):
    assert cause in refusal("coco", LVIS[0], write(tmp_path / "a.json", text.encode("latin-1")))
