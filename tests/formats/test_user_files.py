"""Files as other tools write them. Each figure follows from the few rows in its folder."""

import pytest
from support import ROOT, advice, assert_has, codes, followed, refusal, scored

NAMES, SIZE = ["--names", "classes.names"], ["--image-size", 200, 100]
MOTA = "pedestrian/COMBINED/MOTA"


@pytest.fixture
def within(monkeypatch):
    return lambda folder: monkeypatch.chdir(ROOT / "tests/user-files" / folder)


@pytest.mark.parametrize(
    ("folder", "command", "expected", "note"),
    [
        (
            "class-name-with-space",
            "kitti labels results",
            {"Car/bbox/easy/AP_all": 1},
            "class-not-scored",
        ),
        ("class-name-with-space", "voc Annotations voc-results", {"traffic light/AP_all": 1}, None),
        (
            "classifier-decimal-comma",
            "classify outputs.csv --label truth --score probability",
            {"all/roc_auc": 0.75},
            None,
        ),
        (
            "coco-results-with-own-image-ids",
            "coco gt.json results.json",
            {"all/AP": 1},
            "joined-by-name",
        ),
        (
            "coco-14-keypoints",
            "coco gt.json results.json --iou-type keypoints --sigmas 0.05",
            {"all/AP": 1},
            None,
        ),
        (
            "coco-rules-on-voc-xml",
            "coco Annotations predictions --yolo score-last --names classes.names",
            {"all/AP50": 1},
            None,
        ),
        ("cvat-xml", "voc annotations.xml results", {"crate/AP_all": 1}, None),
        (
            "mot-ignore-class-in-average",
            "mot gt.txt results.txt --multi-class",
            {"class_averaged/COMBINED/HOTA": 1, "class_averaged/COMBINED/MOTA": 1},
            "class-left-out",
        ),
        ("mot-labels-as-results", "mot gt.txt results.txt", {MOTA: -1}, "copied-labels"),
        ("mot-world-coordinates", "mot gt.txt results.txt", {MOTA: 1}, "world-positions"),
        (
            "mot-world-coordinates",
            "mot gt.txt results.txt --max-distance 0.04",
            {MOTA: -1},
            "world-positions",
        ),
        (
            "uavdt-folder",
            "mot GT results",
            {"pedestrian/M0001/CLR_TP": 10, "pedestrian/COMBINED/CLR_FN": 0},
            "rules",
        ),
        (
            "ultralytics-json-with-yolo-labels",
            "coco labels predictions.json --names classes.names --image-size 200 100",
            {"all/AP": 1},
            "joined-by-name",
        ),
        (
            "ultralytics-json-with-yolo-labels",
            "voc labels predictions.json --image-size 200 100",
            {"all/AP_all": 1},
            "joined-by-name",
        ),
        ("ultralytics-track-folder", "mot gt.txt labels --image-size 1000 500", {MOTA: 1}, None),
        (
            "voc-pixel-text-labels",
            "voc labels results",
            {"cup/AP_all": 1, "lamp/AP_all": 0, "all/AP_all": 0.5},
            None,
        ),
        (
            "yolo-image-size-asked-again",
            "voc labels results --names classes.names --image-size 200 100",
            {"crate/AP_all": 1},
            None,
        ),
        (
            "yolo-polygon-labels",
            "coco labels predictions --yolo score-last --names classes.names --image-size 200 100",
            {"all/AP": 1},
            "rows-reshaped",
        ),
    ],
)
def test_the_right_figure(folder, command, expected, note, within):
    within(folder)
    found = scored(*command.split())
    assert_has(found["metrics"], expected)
    assert note in {None, *codes(found)}
    assert not codes(found) & {"poor-fit", "classes-ignored", "invalid-boxes", "unknown-class"}


def test_a_deepstream_id_is_recognised(within):
    within("deepstream-tracker-rows")
    command = ["kitti", "labels", "results"]
    assert_has(scored(*command)["metrics"], {"Car/bbox/easy/AP_all": 1})
    assert "deepstream" in refusal(*command, "--text-format", "kitti")


def test_other_keypoints_ask_for_their_sigmas(within):
    within("coco-14-keypoints")
    assert "--sigmas" in refusal("coco", "gt.json", "results.json", "--iou-type", "keypoints")


def test_dummy_boxes_and_a_constant_offset(within):
    within("kitti-dummy-boxes-and-offset")
    found = scored("kitti", "labels", "results", "--no-levels")
    assert "mean nothing" in advice(found, "same-2d-boxes")
    assert "2.5 m from their labels (1.5 in x, -2 in y, 0 in z" in advice(found, "constant-offset")


def test_truncation_as_a_state(within):
    within("kitti-truncation-states")
    command = ["kitti", "labels", "results"]
    found = scored(*command)
    message = advice(found, "odd-values")
    assert "truncation" in message and "2 of 3 labels" in advice(found, "many-left-out")
    assert found["rows"]["gt"] == {"read": 3, "scored": 1, "left_out": {"level filter": 2}}
    assert "--no-levels" in message
    cured = scored(*command, "--no-levels")
    assert_has(cured["metrics"], {"Car/3d/all/AP_all": 1 / 3})
    assert "odd-values" not in codes(cured)


def test_results_in_ignored_regions(within):
    within("mot-ignored-regions")
    command = ["mot", "gt.txt", "results.txt"]
    cured = followed("ignored-regions", *command)
    assert "] 5 results" in refusal(*command) and cured["metrics"][MOTA] == 1
    assert cured["rows"]["results"]["left_out"] == {"ignored region": 5}


def test_a_pickle_is_named_and_not_opened(within):
    within("openpcdet-result-pickle")
    message = refusal("kitti", "labels", "result.pkl")
    assert "pickle" in message and "detbench.compat.openpcdet" in message


def test_the_score_in_the_other_column(within):
    within("yolo-score-column-mixed-up")
    command = ["coco", "labels", "predictions", *NAMES, *SIZE, "--yolo", "score-last"]
    cured = followed("score-column", *command)
    assert_has(cured["metrics"], {"all/AP": 1})
