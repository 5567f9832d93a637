"""The drop-ins and TrackEval's scripts."""

import contextlib
import csv
import io
import re
import shutil
import zipfile

import numpy as np
import pytest
import trackeval
from support import (
    CASES,
    KITTI_SETS,
    KITTI_TRACKING,
    LEVELS,
    MOT,
    close,
    load,
    refusal,
    run,
    write,
)

from detbench.compat.mmdet3d import kitti_eval
from detbench.compat.openpcdet import get_official_eval_result

CLASSES = ["Car", "Pedestrian", "Cyclist"]


def annotation(text, size_order=(2, 0, 1)):
    rows = [line.split() for line in text.splitlines() if line.strip()]
    values = np.array([[*row[1:], 0][:15] for row in rows], float).reshape(-1, 15)
    named = {
        "truncated": 0,
        "occluded": 1,
        "alpha": 2,
        "bbox": slice(3, 7),
        "location": slice(10, 13),
    }
    named |= {"dimensions": [7 + side for side in size_order], "rotation_y": 13, "score": 14}
    return {"name": np.array([row[0] for row in rows])} | {
        key: values[:, at] for key, at in named.items()
    }


@pytest.mark.parametrize("name", [each for each in KITTI_SETS if each != "pointpillars"])
def test_the_drop_ins_give_the_devkits_figures(name, reference):
    data = reference / "data/kitti-object"
    frames = (data / "val.txt").read_text().split()
    with (
        zipfile.ZipFile(data / "label_2.zip") as labels,
        zipfile.ZipFile(data / f"{name.removesuffix('-hwl')}.zip") as found,
    ):
        gt = [annotation(labels.read(f"{frame}.txt").decode()) for frame in frames]
        order = (0, 1, 2) if name.endswith("hwl") else (2, 0, 1)
        results = [annotation(found.read(f"{frame}.txt").decode(), order) for frame in frames]
    expected, details = load(reference / f"expected/kitti-object/{name}.json"), {}
    first, second = (
        get_official_eval_result(gt, results, CLASSES, details)[1],
        kitti_eval(gt, results, CLASSES)[1],
    )
    for place, level in enumerate(LEVELS):
        for metric, short in (("bbox", "2D"), ("bev", "BEV"), ("3d", "3D")):
            values = [
                expected["ap"]["R40"].get(each, {metric: [0] * 3})[metric][place]
                for each in CLASSES
            ]
            assert [
                first[f"{c}_{metric.replace('bbox', 'image')}/{level}_R40"] for c in CLASSES
            ] == close(values)
            assert [second[f"KITTI/{c}_{short}_AP40_{level}_strict"] for c in CLASSES] == close(
                values
            )
            assert second[f"KITTI/Overall_{short}_AP40_{level}"] == close(np.mean(values))
    assert details["3d"].shape == (3, 3, 2, 41)
    assert details["3d"][0, :, 0].tolist() == expected["precision"]["Car"]["3d"]
    loose = load(reference / f"expected/kitti-object/{name}.openpcdet.json")["loose"]["ap"]["R11"][
        "Car"
    ]["3d"]
    assert [second[f"KITTI/Car_3D_AP11_{level}_loose"] for level in LEVELS] == close(loose)


def test_the_drop_ins_print_the_originals_text():
    case = CASES / "kitti-object/identical-boxes"
    gt, results = (
        [annotation(path.read_text()) for path in sorted((case / side).iterdir())]
        + [annotation("")]
        for side in ("gt", "det")
    )
    full, short = ", ".join(["100.0000"] * 3), ", ".join(["100.00"] * 3)
    block = f"bbox AP:{full}\nbev  AP:{full}\n3d   AP:{full}\naos  AP:{short}\n"
    heads = [
        f"Car {kind}@0.70, {rest}, {rest}:\n"
        for rest in ("0.70", "0.50")
        for kind in ("AP", "AP_R40")
    ]
    assert get_official_eval_result(gt, results, 0)[0] == block.join([*heads, ""])
    wanted = ["bbox"]
    text, values = kitti_eval(gt, results, ["Car", "Van"], eval_types=wanted)
    assert text.startswith(
        f"\n----------- AP11 Results ------------\n\n"
        f"Car AP11@0.70, 0.70, 0.70:\nbbox AP11:{full}\naos  AP11:"
    )
    assert "\n\nOverall AP40@easy, moderate, hard:\nbbox AP40:50.0000, 50.0000, 50.0000\n" in text
    assert wanted == ["bbox"] and all("_2D_" in key for key in values)
    with pytest.raises(KeyError):
        get_official_eval_result(gt, results, "Bus")


def test_the_devkits_curve_files(tmp_path):
    case = CASES / "kitti-object/orientation"
    run("kitti", case / "gt", case / "det", "--devkit-stats", tmp_path)
    curves = load(case / "expected.json")["precision"]["Car"]
    for metric, name in {
        "bbox": "detection",
        "aos": "orientation",
        "bev": "detection_ground",
        "3d": "detection_3d",
    }.items():
        expected = "".join(
            "".join(f"{value:f} " for value in curve) + "\n" for curve in curves[metric]
        )
        assert (tmp_path / f"stats_car_{name}.txt").read_text() == expected


def assert_as_trackeval(script, folder, **flags):
    """Our command and the trackeval package, on one tree, print and write the same."""
    flags |= {"GT_FOLDER": str(folder / "gt"), "TRACKERS_FOLDER": str(folder / "trackers")}
    kind = (
        trackeval.datasets.MotChallenge2DBox if script == "mot" else trackeval.datasets.Kitti2DBox
    )
    metrics = [trackeval.metrics.HOTA(), trackeval.metrics.CLEAR(), trackeval.metrics.Identity()]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        evaluator = trackeval.Evaluator(
            {"PLOT_CURVES": False, "TIME_PROGRESS": False, "LOG_ON_ERROR": None}
        )
        evaluator.evaluate([kind(flags | {"OUTPUT_FOLDER": str(folder / "theirs")})], metrics)
    words = [word for flag, value in flags.items() for word in (f"--{flag}", value)]
    ours = run("trackeval", script, *words, "--OUTPUT_FOLDER", folder / "ours").stdout
    assert (
        ours[ours.index("\nHOTA: ") :] == printed.getvalue()[printed.getvalue().index("\nHOTA: ") :]
    )
    for path in (files := list((folder / "theirs/t").iterdir())):
        mine = folder / "ours/t" / path.name
        if path.suffix == ".txt":
            assert mine.read_bytes() == path.read_bytes()
            continue
        found, expected = (
            np.array(list(csv.reader(each.read_text().splitlines()))) for each in (mine, path)
        )
        assert (found[0].tolist(), found[:, 0].tolist()) == (
            expected[0].tolist(),
            expected[:, 0].tolist(),
        )
        assert found[1:, 1:].astype(float) == close(expected[1:, 1:].astype(float))
    assert files and (folder / "ours/t/pedestrian_plot.pdf").exists()


def mot_tree(folder):
    names = sorted(path.name for path in (folder / "gt/MOT17-train").iterdir())
    write(folder / "gt/seqmaps/MOT17-train.txt", "\n".join(["name", *names]))
    return folder


def test_trackevals_mot_script(tmp_path):
    shutil.copytree(MOT[0], tmp_path / "gt/MOT17-train")
    shutil.copytree(MOT[1], tmp_path / "trackers/MOT17-train/t/data")
    assert_as_trackeval("mot", mot_tree(tmp_path), DO_PREPROC=False)


def test_trackevals_zipped_input(tmp_path):
    shutil.copytree(MOT[0], tmp_path / "gt/MOT17-train")
    mot_tree(tmp_path)
    with zipfile.ZipFile(tmp_path / "gt/MOT17-train/data.zip", "w") as archive:
        for path in (tmp_path / "gt").glob("*/*/gt/gt.txt"):
            archive.write(path, f"{path.parents[1].name}.txt")
            path.unlink()
    shutil.make_archive(tmp_path / "trackers/MOT17-train/t/data", "zip", MOT[1])
    assert_as_trackeval("mot", tmp_path, INPUT_AS_ZIP=True)


def test_trackevals_files_for_mot17_train(reference, tmp_path):
    for name, target in (("gt", "gt/MOT17-train"), ("MPNTrack", "trackers/MOT17-train/t/data")):
        shutil.unpack_archive(reference / f"data/mot/MOT17-train.{name}.zip", tmp_path / target)
    assert_as_trackeval("mot", mot_tree(tmp_path))


def test_trackevals_kitti_script(tmp_path):
    shutil.copytree(KITTI_TRACKING[0], tmp_path / "gt/label_02")
    shutil.copytree(KITTI_TRACKING[1], tmp_path / "trackers/t/data")
    write(
        tmp_path / "gt/evaluate_tracking.seqmap.val",
        "0000 empty 000000 000030\n0001 empty 000000 000035\n",
    )
    assert_as_trackeval("kitti", tmp_path, SPLIT_TO_EVAL="val")


@pytest.mark.parametrize(
    "flags", [["--LOG_ALWAYS", "x"], ["--METRICS", "VACE"], ["--DO_PREPROC", "maybe"]]
)
def test_an_unsupported_flag_is_named(flags):
    assert re.search(f"{flags[0]}", refusal("trackeval", "mot", *flags))


def cars(names, scores=(), alpha=0.0):
    """Fifty frames, each with a box of these names every 10 m."""
    size = len(names)
    frame = {"name": np.array(names), "alpha": np.full(size, alpha), "rotation_y": np.zeros(size)}
    frame |= {"truncated": np.zeros(size), "occluded": np.zeros(size), "score": np.array(scores)}
    frame |= {"bbox": [[99 * n, 0, 99 * n + 50, 50] for n in range(size)]}
    frame |= {"location": [[10 * n, 1, 20] for n in range(size)], "dimensions": [[4, 1, 2]] * size}
    return [frame] * 50


def test_a_dontcare_label_excuses_a_result_only_in_the_image():
    gt, dt = cars(["Car", "DontCare"]), cars(["Car", "Car"], [0.5, 0.9])
    values = get_official_eval_result(gt, dt, ["Car"])[1]
    assert [values[f"Car_{kind}/moderate_R40"] for kind in ("image", "bev", "3d")] == [100, 50, 50]


def test_only_mmdetection3d_needs_an_alpha_in_the_labels():
    sides = cars(["Car"], alpha=-10.0), cars(["Car"], [0.9]), ["Car"]
    aos = get_official_eval_result(*sides)[1]["Car_aos/moderate_R40"]
    assert aos == pytest.approx(50 * (1 + np.cos(10)))
    assert "aos" not in kitti_eval(*sides)[0]
