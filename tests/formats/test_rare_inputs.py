"""Inputs that are rare, but would give a wrong number if they were misread."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, features
from pyarrow import feather
from support import ARGOVERSE2, KITTI, MOTS, NUSCENES, codes, refusal, run, scored, write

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


def test_rows_that_were_written_without_line_ends_are_named(tmp_path):
    for path in KITTI[1].iterdir():
        write(tmp_path / path.name, path.read_text().replace("\n", ""))
    assert "line" in (message := refusal("kitti", KITTI[0], tmp_path)) and "together" in message


def test_a_semicolon_after_a_mask_is_no_part_of_it(tmp_path):
    labels, clean = (side / "0000.txt" for side in MOTS)
    rows = "".join(";".join(row.split()) + ";\n" for row in clean.read_text().splitlines())
    saved = write(tmp_path / "0000.txt", rows)
    assert scored("mots", labels, saved)["metrics"] == scored("mots", labels, clean)["metrics"]


def test_a_categorical_column_of_polars(tmp_path):
    table = feather.read_table(ARGOVERSE2[1])
    names = table["category"].cast(pa.string()).combine_chunks().dictionary_encode()
    column = pa.DictionaryArray.from_arrays(
        names.indices, pa.array(names.dictionary.to_pylist(), pa.string_view())
    )
    table = table.drop_columns("category").append_column("category", column)
    with pa.ipc.new_file(tmp_path / "dt.feather", table.schema) as file:
        file.write_table(table)
    saved = scored("argoverse2", ARGOVERSE2[0], tmp_path / "dt.feather", "--no-roi")
    assert saved["metrics"] == scored("argoverse2", *ARGOVERSE2, "--no-roi")["metrics"]


def test_nuscenes_needs_only_the_fields_that_an_error_uses(tmp_path):
    document = json.loads(NUSCENES[1].read_text())
    for boxes in document["results"].values():
        for box in boxes:
            del box["velocity"], box["attribute_name"]
    bare = write(tmp_path / "bare.json", json.dumps(document))
    config = "--config", write(tmp_path / "a.toml", 'errors = ["ATE", "ASE", "AOE"]')
    expected = scored("nuscenes", *NUSCENES, *config)["metrics"]
    assert scored("nuscenes", NUSCENES[0], bare, *config)["metrics"] == expected
    assert "`velocity` is missing" in refusal("nuscenes", NUSCENES[0], bare)


@pytest.mark.parametrize(("suffix", "codec"), [("avif", "avif"), ("jp2", "jpg_2000")])
def test_newer_kinds_of_pictures_give_their_size(suffix, codec, tmp_path):
    if codec not in features.get_supported():
        pytest.skip(f"this Pillow cannot write {suffix}")
    write(tmp_path / "set/data.yaml", "names: [plate]")
    write(tmp_path / "set/labels/val/a.txt", "0 0.5 0.5 0.4 0.4")
    (tmp_path / "set/images/val").mkdir(parents=True)
    Image.new("RGB", (100, 80)).save(tmp_path / f"set/images/val/a.{suffix}")
    results = write(tmp_path / "dt/a.txt", "plate 0.9 30 24 70 56").parent
    assert scored("voc", tmp_path / "set", results, "--iou", 0.99)["metrics"]["all/AP_all"] == 1


def test_yolo_results_on_labels_without_image_sizes_are_told_what_to_give(tmp_path):
    write(tmp_path / "000000.txt", "0 0.5 0.5 0.1 0.2 0.9")
    message = refusal("kitti", KITTI[0], tmp_path)
    assert "--names" in message and "--image-size" in message


def test_a_tree_of_detections_is_not_taken_for_tracks(tmp_path):
    write(tmp_path / "gt/a/gt/gt.txt", "1,1,0,0,50,50,1,1,1")
    write(tmp_path / "dt/a/det/det.txt", "1,-1,0,0,50,50,0.9,-1,-1,-1")
    sides = tmp_path / "gt", tmp_path / "dt"
    assert "`detbench voc`" in refusal("mot", *sides)
    assert scored("voc", *sides)["metrics"]["all/AP_all"] == 1
