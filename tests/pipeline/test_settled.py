"""What has only one sensible reading needs no option, and scores as with the option spelt out."""

import ast
import json
import re
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mistakes import tracked, walkers
from support import (
    COCO,
    KITTI,
    KITTI_TRACKING,
    LIDAR,
    MOT,
    ROOT,
    SAMPLES,
    VOC,
    as_is,
    codes,
    load,
    refusal,
    refused_for,
    rewritten,
    run,
    scored,
    write,
)

import detbench
from detbench.base.notes import FINDINGS

HOTA = "pedestrian/COMBINED/HOTA"


def assert_settled(code, title, command, *options):
    found, spelt_out = scored(*command), scored(*command, *options)
    assert (found["signature"], found["metrics"]) == (spelt_out["signature"], spelt_out["metrics"])
    assert code in codes(found) - codes(spelt_out)
    assert title in run(*command).stdout.splitlines()[0]
    return found["metrics"]


def test_the_table_declares_each_code_of_the_source_and_the_manual_describes_it():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "detbench").rglob("*.py")]
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    first = [c.args[0] for c in calls if c.args and ast.unparse(c.func) in ("Note", "Finding")]
    assert {each.value for each in first if isinstance(each, ast.Constant)} <= FINDINGS.keys()
    sections = re.split(r"^## ", (ROOT / "docs/findings.md").read_text(), flags=re.M)
    described = {
        code: {"Settled": "settled", "Refused": "refused", "Facts": "fact"}[section.split()[0]]
        for section in sections
        for cell in re.findall(r"^\| (`[a-z].*?) \|", section, re.M)
        for code in re.findall(r"`(.*?)`", cell)
    }
    assert described == {code: kind.action for code, kind in FINDINGS.items()}


def test_kittis_validation_frames(reference):
    data = reference / "data/kitti-object"
    command = ["kitti", data / "label_2.zip", data / "point-gnn.zip"]
    found = assert_settled("known-split", "validation", command, "--split", data / "val.txt")
    assert round(100 * found["Car/3d/moderate/AP_R40"], 2) == 82.30
    assert round(100 * as_is(*command)["metrics"]["Car/3d/moderate/AP_R40"], 2) == 41.85
    refused_for("swapped-arguments", "kitti", data / "point-gnn.zip", data / "label_2.zip")


def test_kitti_trackings_validation_sequences(reference, tmp_path):
    data = reference / "data/kitti-tracking"
    seqmap = data / "evaluate_tracking.seqmap.val"
    names = [line.split()[0] for line in seqmap.read_text().splitlines()]
    with zipfile.ZipFile(data / "ciwt.zip") as archive:
        for member in archive.namelist():
            if member[-8:-4] in names:
                write(tmp_path / member[-8:], archive.read(member))
    command = ["kitti-tracking", data / "label_02.zip", tmp_path]
    found, spelt_out = scored(*command), scored(*command, "--seqmap", seqmap)
    assert found["signature"] == spelt_out["signature"]
    assert found["metrics"][HOTA] == spelt_out["metrics"][HOTA]


@pytest.mark.parametrize("labels", ["MOT17-train", "MOT17-val_half"])
def test_the_second_halves_of_mot17(labels, reference):
    data = reference / "data/mot"
    command = ["mot", data / f"{labels}.gt.zip", data / "MOT17-val_half.BoostTrack.zip"]
    for options in ([], ["--val-half"], ["--common-frames"]):
        assert round(100 * scored(*command, *options)["metrics"][HOTA], 2) == 68.53


def test_whole_results_on_halved_labels(reference):
    data = reference / "data/mot"
    command = ["mot", data / "MOT17-val_half.gt.zip", data / "MOT17-train.Lif_T.zip"]
    assert_settled("val-half", "second halves", command, "--val-half")


def test_one_copy_of_each_mot17_video(reference, tmp_path):
    data = reference / "data/mot"
    with zipfile.ZipFile(data / "MOT17-train.Lif_T.zip") as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if "SDP" in name])
    found = scored("mot", data / "MOT17-train.gt.zip", tmp_path)
    assert found["signature"]["sequences"] == 7 and "known-split" in codes(found)
    next(tmp_path.rglob("*.txt")).unlink()
    refused_for("partial-results", "mot", data / "MOT17-train.gt.zip", tmp_path)


@pytest.mark.parametrize("shift", [0, -51])
def test_second_halves_in_either_numbering(shift, tmp_path):
    """Of 100 frames, the split has those after the 51st."""
    sides = walkers(tmp_path / "gt.txt"), tracked(tmp_path / "t.txt", range(52, 101), shift=shift)
    found = assert_settled("val-half", "second halves", ["mot", *sides], "--val-half")
    assert (found["pedestrian/COMBINED/MOTA"], found["pedestrian/COMBINED/CLR_TP"]) == (1, 4 * 49)


def test_a_list_in_imagesets(tmp_path):
    labels = shutil.copytree(KITTI[0], tmp_path / "training/label_2")
    names = [path.stem for path in sorted(labels.iterdir())]
    write(tmp_path / "ImageSets/train.txt", "\n".join(names[::2]))
    val = write(tmp_path / "ImageSets/val.txt", "\n".join(names[1::2]))
    for name in names[1::2]:
        write(tmp_path / f"results/{name}.txt", (KITTI[1] / f"{name}.txt").read_text())
    command = ["kitti", labels, tmp_path / "results"]
    assert_settled("known-split", "ImageSets/val.txt", command, "--split", val)
    for name in names[1:12:2]:
        (tmp_path / f"results/{name}.txt").unlink()
    refused_for("partial-results", *command)


def test_formats_that_are_recognised():
    options = ["--text-format", "openpcdet", "--no-levels"]
    assert_settled("format", "no levels; from OpenPCDet's rows", ["kitti", *LIDAR], *options)
    command = [
        "voc",
        VOC[0],
        SAMPLES / "yolo/predictions",
        "--names",
        SAMPLES / "yolo/classes.names",
    ]
    assert_settled("text-format", "YOLO", command, "--yolo", "score-last")


def test_a_class_list_names_category_ids_that_the_labels_lack(tmp_path):
    from_0 = [each | {"category_id": each["category_id"] - 1} for each in load(COCO[1])]
    command = ["coco", COCO[0], write(tmp_path / "r.json", json.dumps(from_0))]
    found = scored(*command, "--names", SAMPLES / "yolo/classes.names")
    assert found["metrics"] == scored("coco", *COCO)["metrics"]


def test_a_models_option_applies_to_the_data_sets_that_take_it(tmp_path):
    def statuses(option):
        suite = f"""
            datasets.a = {{ benchmark = "kitti", gt = "{KITTI[0]}" }}
            datasets.b = {{ benchmark = "mot", gt = "{MOT[0]}" }}
            models.ours.results = {{ a = "{KITTI[1]}", b = "{MOT[1]}" }}
            models.ours.options = {{ {option} = "hwl" }}
        """
        return [
            v.status
            for v in detbench.run_suite(write(tmp_path / "a.toml", suite), first_run=True).verdicts
        ]

    assert (statuses("size_order"), statuses("sizes")) == (["pass"] * 2, ["error"] * 2)


def test_a_stated_option_is_never_overridden():
    assert "openpcdet" in refusal("kitti", *LIDAR, "--text-format", "kitti")


def test_the_labels_own_classes(tmp_path):
    sides = [
        rewritten(side, tmp_path / side.name, lambda r: r[0] == "Pedestrian" and ["robot", *r[1:]])
        for side in KITTI
    ]
    found = assert_settled("own-classes-scored", "own", ["kitti", *sides], "--classes", "robot")
    # An own class has the thresholds of a pedestrian.
    key = "3d/moderate/AP_R40"
    assert found[f"robot/{key}"] == scored("kitti", *KITTI)["metrics"][f"Pedestrian/{key}"]


def test_tracks_with_only_3d_boxes(tmp_path):
    sides = [
        rewritten(side, tmp_path / side.name, lambda row: [*row[:6], 0, 0, 0, 0, *row[10:]])
        for side in KITTI_TRACKING
    ]
    assert_settled("only-3d", "3D boxes", ["kitti-tracking", *sides], "--protocol", "3d")


def test_classes_keeps_mot17s_distractors(tmp_path):
    people, sitting = walkers(tmp_path / "a"), walkers(tmp_path / "b", ending="0,7", people=[4])
    gt = write(tmp_path / "gt.txt", people.read_text() + sitting.read_text())
    command = ["mot", gt, tracked(tmp_path / "t.txt", people=range(5)), "--benchmark", "MOT17"]
    found = scored(*command, "--classes", 1)
    assert found["metrics"] == scored(*command)["metrics"]
    assert found["metrics"] == scored(*command, "--classes", "pedestrian")["metrics"]
    assert found["metrics"]["pedestrian/COMBINED/CLR_FP"] == 0


def test_a_night_whose_results_settle_on_fewer_sequences_does_not_pass(tmp_path):
    for name in (f"MOT17-{video}-{copy}" for video in ("02", "04") for copy in ("DPM", "SDP")):
        walkers(tmp_path / f"gt/{name}.txt"), tracked(tmp_path / f"results/{name}.txt")
    suite = write(
        tmp_path / "suite.toml",
        '[datasets.a]\nbenchmark = "mot"\ngt = "gt"\n[models.b]\nresults = { a = "results" }',
    )
    assert detbench.run_suite(suite, first_run=True).status == "pass"
    for path in (tmp_path / "results").glob("*DPM.txt"):
        path.unlink()
    assert detbench.run_suite(suite).status == "error"


@pytest.mark.parametrize("as_parquet", [False, True])
def test_named_sizes_are_never_exchanged(as_parquet, tmp_path):
    """The worker is 0.6 m long and the result 0.4 m off, so the IoU is 0.2 / 1.0."""

    def side(x, **more):
        row = {"frame": 0, "class": "worker", "x": x, "y": 0, "z": 0, "yaw": 0}
        table = pa.Table.from_pylist([row | {"l": 0.6, "w": 0.6, "h": 1.8} | more])
        pq.write_table(table, tmp_path / f"{x}.parquet")
        return tmp_path / f"{x}.parquet" if as_parquet else detbench.Boxes.from_table(table)

    def ap(order, iou):
        layout = detbench.Layout(axes="lidar", origin="center", size_order=order)
        config = {"levels": "none", "classes": {"worker": {"iou": iou}}}
        sides = side(10.0), side(10.4, score=0.9)
        result = detbench.evaluate_kitti(*sides, config=config, layout=layout, gt_layout=layout)
        return result.metrics["worker/3d/all/AP_all"]

    for order in (None, "lwh", "hwl"):
        assert (ap(order, 0.19), ap(order, 0.21)) == (1, 0)
    with pytest.raises(detbench.DetbenchError, match="named columns l, w, h"):
        ap("wlh", 0.5)


def test_a_layout_that_has_no_bearing_is_refused():
    with pytest.raises(detbench.DetbenchError, match="axes has no bearing"):
        detbench.evaluate_voc(*VOC, layout=detbench.Layout(axes="lidar"))


def test_an_evaluator_warns_and_never_ends_a_training_run():
    evaluator = detbench.Evaluator("coco")
    for frame in range(10):
        left = 100 + 9 * frame
        labels = {"label": ["cat"], "box2d": [[left, 100, left + 50, 150]]}
        evaluator.update(frame, labels, labels | {"box2d": [[left, 100, 50, 50]], "score": [0.9]})
    with pytest.warns(UserWarning, match="box_format='xywh'"):
        assert evaluator.compute().metrics["all/AP"] == 0


def test_evaluators_with_equal_arrays_as_options_merge():
    first, second = (detbench.Evaluator("coco", max_dets=np.array([1, 5])) for _ in range(2))
    assert first.merge(second) is first
    with pytest.raises(detbench.DetbenchError, match="same settings"):
        first.merge(detbench.Evaluator("coco", max_dets=np.array([1, 6])))
