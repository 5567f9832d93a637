"""Inputs that are rare, but would give a wrong number if they were misread."""

import json

import pyarrow.parquet as pq
import pytest
from support import KITTI, codes, refusal, run, scored, write

import detbench

BOX = '<box label="cat" xtl="0" ytl="0" xbr="9" ybr="9" {}/>'


def cvat(folder, body):
    write(folder / "results/a.txt", "cat 1 0 0 9 9")
    return write(folder / "gt.xml", f"<annotations>{body}</annotations>"), folder / "results"


def test_a_cvat_polygon_is_scored_by_its_box_and_a_point_is_left_out(tmp_path):
    shapes = '<polygon label="cat" points="0,4;4,0;9,4;4,9"/><points label="cat" points="1,1"/>'
    result = scored("voc", *cvat(tmp_path, f'<image name="a.jpg">{shapes}</image>'), "--iou", 1)
    assert result["metrics"]["cat/AP_all"] == 1
    assert result["rows"]["gt"] == {"read": 2, "scored": 1, "left_out": {"not a box": 1}}
    assert {"rows-reshaped", "unlisted-labels"} <= codes(result)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('<image name="a.jpg">' + BOX.format('rotation="30"') + "</image>", "is rotated"),
        ('<image name="x/a.jpg"/><image name="y/a.jpg"/>', "not the only picture so named"),
        ('<image name="a.jpg"><box xtl="0" ytl="0" xbr="9" ybr="9"/></image>', "no 'label'"),
    ],
)
def test_cvat_labels_that_cannot_be_scored_are_refused(body, cause, tmp_path):
    assert cause in refusal("voc", *cvat(tmp_path, body))


def coco_labels(*file_names):
    square = [[10, 10, 10, 30, 30, 30, 30, 10]]
    label = {"category_id": 1, "bbox": [10, 10, 20, 20], "area": 400, "segmentation": square}
    return {
        "images": [
            {"id": number, "file_name": name, "width": 50, "height": 50}
            for number, name in enumerate(file_names, 1)
        ],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "iscrowd": 0, **label}],
    }


def test_a_result_without_a_mask_is_scored_by_its_box_as_in_pycocotools():
    # The box covers 20 by 15 of the label's 20 by 20 pixels, so it matches at IoU 0.5 to 0.75.
    results = [{"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 15], "score": 1}]
    result = detbench.evaluate_coco(coco_labels("a.jpg"), results, iou_type="segm")
    assert result.metrics["all/AP"] == pytest.approx(6 / 10)


def test_text_results_cannot_tell_two_pictures_of_one_name_apart(tmp_path):
    gt = write(tmp_path / "gt.json", json.dumps(coco_labels("day/a.jpg", "night/a.jpg")))
    results = write(tmp_path / "results/a.txt", "cat 1 10 10 30 30").parent
    assert "several labelled ones are named a" in refusal("coco", gt, results)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("metrics = []", "at least one class and one metric"),
        ("[classes.Car]\niou = 0.7\n[classes.car]\niou = 0.5", "differ only in letter case"),
        ("[levels.medium]\n[levels.moderate]", "name the same level"),
        ("[levels.any]\nmin_height = nan", "must be finite"),
    ],
)
def test_a_kitti_config_that_would_mislead_is_refused(config, cause, tmp_path):
    assert cause in refusal("kitti", *KITTI, "--config", write(tmp_path / "own.toml", config))


def test_parquet_that_an_earlier_release_converted_with_origin_centre_opens(tmp_path):
    new, old = tmp_path / "new.parquet", tmp_path / "old.parquet"
    run("convert", "kitti", "results", KITTI[1], new, "--origin", "center")
    table = pq.read_table(new)
    (key,) = (key for key, value in table.schema.metadata.items() if b'"center"' in value)
    spelt = table.schema.metadata[key].replace(b'"center"', b'"centre"')
    pq.write_table(table.replace_schema_metadata({key: spelt}), old)
    flags = "--origin", "center", "--as-is"
    expected = scored("kitti", *KITTI, *flags)["metrics"]
    assert scored("kitti", KITTI[0], old, *flags)["metrics"] == pytest.approx(expected)
