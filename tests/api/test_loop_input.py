"""What validation loops and notebooks have at hand: torchvision's dicts, ids and data frames."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from coco_scenes import indexed, pycocotools, random_scene, summary
from pycocotools import mask
from support import COCO, KITTI, close, codes, load, run, scored

import detbench

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
NAMES = {3: "c3", 7: "c7", 9: "c9", 11: "c11"}


def columns(entries, truth):
    """One image's annotations or results, as torchvision spells them."""
    boxes = [each.get("bbox") or mask.toBbox(each["segmentation"]) for each in entries]
    found = {
        "boxes": [[x, y, x + width, y + height] for x, y, width, height in boxes],
        "labels": [each["category_id"] for each in entries],
        "masks": np.array([truth.annToMask(each) for each in entries]).reshape(-1, 200, 200),
    }
    fields = (
        {"scores": "score"}
        if entries and "score" in entries[0]
        else {"area": "area", "iscrowd": "iscrowd"}
    )
    return found | {name: [each[field] for each in entries] for name, field in fields.items()}


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("seed", range(3))
def test_torchvisions_dicts_score_as_in_pycocotools(seed, iou_type):
    gt, results = random_scene(seed, iou_type)
    truth = indexed(gt)
    ranks = [detbench.Evaluator("coco", class_names=NAMES, iou_type=iou_type) for _ in range(2)]
    for place, image in enumerate([*truth.imgs, *truth.imgs][:7]):
        labels = columns(truth.imgToAnns[image], truth) | {"image_id": np.array([image])}
        found = columns([each for each in results if each["image_id"] == image], truth)
        found["masks"] = 0.2 + 0.5 * found["masks"][:, None]
        if iou_type == "segm" and seed:
            del found["boxes"], labels["boxes"]
        ranks[place % 2].update([labels["image_id"]], [labels], [found])
    result = ranks[0].merge(pickle.loads(pickle.dumps(ranks[1]))).compute()
    expected = pycocotools(gt, results, iou_type)
    assert summary(result) == close(expected.stats.tolist())
    assert result.metrics["c7/AP"] == close(expected.eval["precision"][:, :, 1, 0, 2].mean())
    assert result.metrics["c11/AP"] is None


BOX = {"boxes": [[0, 0, 9, 9]], "labels": [1]}
MASK = {"masks": np.ones((1, 9, 9), bool), "labels": [1]}


def test_a_list_of_names_counts_from_0():
    evaluator = detbench.Evaluator("voc", class_names=["cat", "dog"])
    evaluator.update("a", BOX | {"labels": ["dog"]}, BOX | {"scores": [1]})
    assert evaluator.compute().metrics["dog/AP_all"] == 1


@pytest.mark.parametrize(
    ("options", "sides", "words"),
    [
        ({"class_names": "cat"}, (), "class_names must be"),
        ({"class_names": ["cat", "Cat"]}, (), "class_names gives 2 classes"),
        ({"class_names": {"cat": 1}}, (), "class_names must be"),
        (
            {"class_names": ["cat"]},
            (BOX, {}),
            "gt of frame 0: class_names has no name for the label 1",
        ),
        ({}, (BOX, BOX | {"label": [1]}), "results of frame 0: 'labels' and 'label'"),
        ({}, (BOX, None), "results of frame 0: expected a dict"),
        ({}, ([BOX, BOX], [BOX]), "frame has 1, gt 2 and results 1"),
        ({"iou_type": "segm"}, (MASK, BOX), "'masks' is missing"),
        ({"iou_type": "segm"}, (MASK, MASK | {"masks": np.ones((1, 5, 9))}), "resize"),
        ({"iou_type": "segm"}, (MASK, MASK | {"masks": np.full((1, 9, 9), 3.5)}), "logits"),
        ({"iou_type": "segm"}, (MASK, MASK | {"masks": np.ones((9, 9))}), r"\(N, H, W\)"),
        ({"iou_type": "segm"}, (MASK, BOX | {"masks": np.ones((2, 9, 9))}), "masks has 2 rows"),
    ],
)
def test_wrong_input_is_named(options, sides, words):
    with pytest.raises(detbench.DetbenchError, match=words):
        detbench.Evaluator("coco", **options).update(0, *sides)


def test_wrong_arguments_are_named():
    for words, call in {
        "evaluate must be": lambda: detbench.Evaluator(None),
        "others must be": lambda: detbench.Evaluator("voc").merge([detbench.Evaluator("voc")]),
        "frame must be": lambda: detbench.Evaluator("voc").update([[1], [2, 3]], [], []),
        "same settings": lambda: detbench.Evaluator("voc").merge(
            detbench.Evaluator("voc", class_names=["cat"])
        ),
    }.items():
        with pytest.raises(detbench.DetbenchError, match=words):
            call()


def as_table(results):
    x, y, width, height = np.array([each["bbox"] for each in results]).T
    fields = {"frame": "image_id", "class": "category_id", "score": "score"}
    table = {name: [each[field] for each in results] for name, field in fields.items()}
    return table | {"x1": x, "y1": y, "x2": x + width, "y2": y + height}


def test_category_ids_in_arrays_and_parquet_get_their_names(tmp_path):
    gt, results = random_scene(1)
    pq.write_table(pa.table(as_table(results)), tmp_path / "found.parquet")
    boxes, expected = detbench.Boxes.from_table(as_table(results)), pycocotools(gt, results, "bbox")
    for given in (boxes, tmp_path / "found.parquet"):
        result = detbench.evaluate_coco(gt, given)
        assert summary(result) == close(expected.stats.tolist())
        assert "category ids, so 3 is c3" in str(result)
    renamed = detbench.Layout(rename={str(number): name for number, name in NAMES.items()})
    result = detbench.evaluate_coco(gt, boxes, layout=renamed)
    assert summary(result) == close(expected.stats.tolist())
    assert "joined-by-name" not in codes(result)


def test_a_number_that_is_a_categorys_name_is_that_name():
    gt, results = random_scene(1)
    others = {3: 7, 7: 9, 9: 3, 11: 11}
    expected = pycocotools(gt, results, "bbox").stats.tolist()
    gt["categories"] = [{"id": number, "name": str(name)} for number, name in others.items()]
    table = as_table([each | {"category_id": others[each["category_id"]]} for each in results])
    assert summary(detbench.evaluate_coco(gt, detbench.Boxes.from_table(table))) == close(expected)


def test_a_table_scores_as_the_files_that_it_came_from(tmp_path):
    sides = []
    for side, files in zip(("gt", "results"), KITTI, strict=True):
        run("convert", "kitti", side, files, tmp_path / "side.parquet")
        sides.append(detbench.Boxes.from_table(pq.read_table(tmp_path / "side.parquet")))
    assert detbench.evaluate_kitti(*sides).metrics == scored("kitti", *KITTI)["metrics"]


def test_a_row_without_a_class_is_an_empty_frame_and_rows_keep_their_places():
    table = {"frame": ["b", "a", "c"], "class": ["cat", None, "cat"], "remark": [1, "x", None]}
    table |= {"x1": [0, None, 0], "y1": [0, None, 0], "x2": [9, None, 9], "y2": [9, None, 9]}
    gt, found = map(detbench.Boxes.from_table, (table, table | {"score": [0.5, None, 0.7]}))
    result = detbench.evaluate_voc(gt, found)
    assert result.signature["frames"] == 3
    assert result.table("objects")["result_row"].to_pylist() == [0, 2]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x2": None}, "no column 'x2'"),
        ({"z": [1, 1]}, "no column 'x'"),
        ({"score": [1, None]}, "score, row 1"),
        ({"frame": [1, None]}, "empty cells"),
        ({"score": [1]}, "table cannot be read"),
        ({"sequence": ["a", "b"]}, "several sequences"),
    ],
)
def test_a_wrong_table_is_named(change, words):
    table = as_table(load(COCO[1])[:2]) | change
    with pytest.raises(detbench.DetbenchError, match=words):
        detbench.Boxes.from_table({name: v for name, v in table.items() if v is not None})
    with pytest.raises(detbench.DetbenchError, match="table must be"):
        detbench.Boxes.from_table([table])


def test_what_detr_and_keypoint_models_also_give_is_passed_over():
    evaluator = detbench.Evaluator("coco", class_names=["N/A", "cat", "N/A"])
    target = {"boxes": [[0, 0, 9, 9]], "labels": [1], "size": [9, 9], "orig_size": [9, 9]}
    evaluator.update(1, target, target | {"scores": [1], "keypoints": np.ones((1, 17, 3))})
    assert evaluator.compute().metrics["cat/AP"] == pytest.approx(1)
