"""The official evaluators' scores: on the small cases, and on real data where it is at hand."""

import zipfile

import numpy as np
import pytest
from support import (
    CASES,
    CONFIGS,
    KITTI_SETS,
    LEVELS,
    MISTAKES,
    as_is,
    assert_has,
    close,
    codes,
    load,
    run,
    scored,
    write,
)

MOT_SETS = [
    "DanceTrack-val.MOTRv2",
    "MOT15-train.CEM",
    "MOT15-train.MPNTrack",
    "MOT15-train.SORT",
    "MOT17-train.DeepSORT",
    "MOT17-train.Lif_T",
    "MOT17-train.MPNTrack",
    "MOT17-val_half.BoostTrack",
    "MOT17-val_half.Deep-OC-SORT-exp1",
    "MOT20-train.MPNTrack",
]
COCO_SETS = [
    "keypoints_4",
    "val2014_100_fakebbox",
    "val2014_100_fakesegm",
    "val2017_100_yolact_base",
    "val2017_100_yolact_resnet50",
    "val2017_4_masks_yolact_base",
    "voc2007_test_yolov2",
]


def cases(benchmark):
    return pytest.mark.parametrize(
        "case", sorted((CASES / benchmark).iterdir()), ids=lambda p: p.name
    )


def kitti_keys(expected, suffix=""):
    return {
        f"{name}/{metric}{suffix}/{level}/AP_{points}": value and value / 100
        for points, classes in expected["ap"].items()
        for name, metrics in classes.items()
        for metric, values in metrics.items()
        for level, value in zip(LEVELS, values, strict=True)
    }


def assert_kitti(metrics, samples, expected):
    official = {k: v for k, v in metrics.items() if "loose" not in k and "AP_all" not in k}
    assert official == close(kitti_keys(expected))
    for name, by_metric in expected["precision"].items():
        for metric, curves in by_metric.items():
            found = np.array([samples[f"{name}/{metric}/{level}"] for level in LEVELS], float)
            # Only orientation is a sum of floats, whose order differs.
            np.testing.assert_allclose(found, np.array(curves, float), 0, 1e-12 * (metric == "aos"))


def tracking_keys(classes):
    return {
        f"{name}/{sequence}/{field}": value
        for name, scores in classes.items()
        for sequence, fields in {**scores["sequences"], "COMBINED": scores["combined"]}.items()
        for field, value in fields.items()
        if not isinstance(value, list)
    }


def assert_ab3dmot(arguments, expected, *options):
    for iou in {iou for scores in expected["classes"].values() for iou in scores}:
        found = scored(
            "kitti-tracking", *arguments, "--protocol", "ab3dmot", "--iou", iou, *options
        )
        wanted = {
            f"{name}/{field}": value
            for name, scores in expected["classes"].items()
            for field, value in scores[iou].items()
            if field != "sweep"
        }
        assert found["metrics"] == close(wanted)
    return found


@cases("kitti-object")
def test_kitti_case(case):
    found = scored("kitti", case / "gt", case / "det")
    assert_kitti(found["metrics"], found["samples"], load(case / "expected.json"))


@pytest.mark.parametrize("name", KITTI_SETS)
def test_kitti_real(name, reference, kitti_real):
    result = kitti_real(name)
    expected = load(reference / f"expected/kitti-object/{name}.json")
    assert_kitti(result.metrics, result.details["samples"], expected)
    assert codes(result) & (MISTAKES | {"few-labels"}) == (
        {"size-order"} if name == "pointpillars" else set()
    )


@pytest.mark.parametrize("name", KITTI_SETS)
def test_kitti_loose_thresholds_agree_with_openpcdet(name, reference, kitti_real):
    loose = load(reference / f"expected/kitti-object/{name}.openpcdet.json")["loose"]
    found = {
        key: value
        for key, value in kitti_real(name).metrics.items()
        if "_loose" in key and "AP_R" in key
    }
    # Only bev and 3d have a loose threshold; OpenPCDet's other rows repeat the strict ones.
    # It also gives 0 for a class without results, which the devkit's rules leave out.
    classes = ["Car"] if name == "point-gnn" else ["Car", "Pedestrian", "Cyclist"]
    rows = tuple(f"{each}/{metric}_loose/" for each in classes for metric in ("bev", "3d"))
    expected = kitti_keys(loose, "_loose").items()
    assert found == close({key: value for key, value in expected if key.startswith(rows)})


@cases("mot")
def test_mot_case(case):
    expected = load(case / "expected.json")
    found = as_is("mot", case / "gt", case / "tracker", "--benchmark", expected["benchmark"])
    assert found["metrics"] == close(tracking_keys({"pedestrian": expected}))


@pytest.mark.parametrize("name", MOT_SETS)
def test_mot_real_with_the_rules_worked_out(name, reference, tmp_path):
    expected, data = load(reference / f"expected/mot/{name}.json"), reference / "data/mot"
    seqmap = write(tmp_path / "seqmap", "\n".join(expected["sequences"]))
    found = scored(
        "mot", data / f"{name.split('.')[0]}.gt.zip", data / f"{name}.zip", "--seqmap", seqmap
    )
    assert found["metrics"] == close(tracking_keys({"pedestrian": expected}))
    is_interpolated = name.endswith(("Lif_T", "MPNTrack", "exp1"))
    assert codes(found) == {"rules"} | ({"interpolated"} if is_interpolated else set())


def test_val_half_cut_from_the_whole_ground_truth(reference):
    name, data = "MOT17-val_half.BoostTrack", reference / "data/mot"
    found = scored("mot", data / "MOT17-train.gt.zip", data / f"{name}.zip", "--val-half")
    expected = load(reference / f"expected/mot/{name}.json")
    assert found["metrics"] == close(tracking_keys({"pedestrian": expected}))
    assert "val-half" in codes(scored("mot", data / "MOT17-train.gt.zip", data / f"{name}.zip"))


@cases("kitti-tracking")
def test_kitti_tracking_case(case):
    arguments = [
        case / "gt",
        case / "tracker",
        "--seqmap",
        case / "gt/evaluate_tracking.seqmap.training",
    ]
    for mode, expected in load(case / "expected.json").items():
        if mode == "2d":
            assert_has(
                scored("kitti-tracking", *arguments)["metrics"], tracking_keys(expected["classes"])
            )
        else:
            assert_ab3dmot(arguments, expected)


@pytest.mark.parametrize(
    "name",
    ["ab3dmot.2d", "ciwt.2d", "yolox-ocsort.2d", "ab3dmot.3d", "ciwt.3d", "ab3dmot.3d-python312"],
)
def test_kitti_tracking_real(name, reference):
    expected, data = (
        load(reference / f"expected/kitti-tracking/{name}.json"),
        reference / "data/kitti-tracking",
    )
    arguments = [
        data / "label_02.zip",
        data / f"{name.split('.')[0]}.zip",
        "--seqmap",
        data / expected["seqmap"],
    ]
    if name.endswith("2d"):
        found = scored("kitti-tracking", *arguments)
        assert_has(found["metrics"], tracking_keys(expected["classes"]))
    else:
        found = assert_ab3dmot(arguments, expected, *["--drift-free"] * name.endswith("312"))
    assert not codes(found) & MISTAKES


@pytest.mark.parametrize("name", COCO_SETS)
def test_coco_real(name, reference):
    expected = load(reference / f"expected/coco/{name}.json")
    files = [reference / "data/coco" / expected[side] for side in ("gt", "results")]
    found = scored("coco", *files, "--iou-type", expected["iou_type"])
    summary = [value for key, value in found["metrics"].items() if key.startswith("all/")]
    assert summary == close([None if value == -1 else value for value in expected["stats"]])
    by_class = {f"{k}/AP": None if v == -1 else v for k, v in expected["per_class_ap"].items()}
    assert_has(found["metrics"], by_class)
    # The official made-up results are copies of the labels' boxes.
    assert not codes(found) & MISTAKES - ({"ground-truth-as-results"} if "fake" in name else set())


def voc_keys(expected):
    keys = dict(zip(("all/AP_11point", "all/AP_all"), expected["stats"], strict=True))
    for field, name in (("per_class_ap", "AP_all"), ("per_class_ap_11_point", "AP_11point")):
        keys |= {f"{label}/{name}": value for label, value in expected[field].items()}
    return keys


def test_voc_2007(reference):
    data = reference / "data/voc"
    found = scored("voc", data / "voc2007_test.zip", data / "voc2007_test_yolov2.zip")
    assert found["metrics"] == close(
        voc_keys(load(reference / "expected/voc/voc2007_test_yolov2.json"))
    )
    assert not codes(found) & MISTAKES


@pytest.mark.parametrize(
    "results", [["detections_xyxy"], ["detections_relative", "--yolo", "score-second"]]
)
def test_voc_2012_by_image(results, reference, tmp_path):
    zipfile.ZipFile(reference / "data/voc/voc2012_100.zip").extractall(tmp_path)
    options = [*results[1:], "--names", tmp_path / "detections.names"]
    found = scored("voc", tmp_path / "Annotations", tmp_path / results[0], *options)
    assert found["metrics"] == close(voc_keys(load(reference / "expected/voc/voc2012_100.json")))
    # Two images without a detection have no file.
    assert not codes(found) & MISTAKES - {"missing-results"}


@pytest.mark.parametrize(
    ("config", "benchmark", "gt", "results", "options"),
    [
        (
            "mot17-train",
            "mot",
            "MOT17-train.gt",
            ["MOT17-train.Lif_T", "MOT17-train.MPNTrack", "MOT17-train.DeepSORT"],
            [],
        ),
        # CEM's figures are of the two sequences that it has results for.
        (
            "mot15-train",
            "mot",
            "MOT15-train.gt",
            ["MOT15-train.SORT", "MOT15-train.CEM"],
            ["--as-is"],
        ),
        (
            "mot17-val-half",
            "mot",
            "MOT17-val_half.gt",
            ["MOT17-val_half.BoostTrack", "MOT17-val_half.Deep-OC-SORT-exp1"],
            [],
        ),
        ("kitti-tracking-2d", "kitti-tracking", "label_02", ["ciwt", "yolox-ocsort"], []),
        (
            "kitti-tracking-ab3dmot",
            "kitti-tracking",
            "label_02",
            ["ab3dmot"],
            ["--protocol", "ab3dmot"],
        ),
    ],
)
def test_every_published_row_reproduces(config, benchmark, gt, results, options, reference):
    data = reference / "data" / benchmark
    split = ["--seqmap", data / "evaluate_tracking.seqmap.val"] if "ab3dmot" in options else []
    paths = [data / f"{name}.zip" for name in (gt, *results)]
    done = run(
        "leaderboard",
        benchmark,
        *paths,
        *options,
        *split,
        "--expect",
        CONFIGS / f"published/{config}.toml",
    )
    ranks = [done.stdout.index(f" {name} ") for name in results if not split]
    assert ranks == sorted(ranks)
    assert "row-not-checked" not in done.stderr


def assert_as_described(benchmark, expected, folder, *more):
    """For an expected file that names its own inputs and options."""
    flags = list(more)
    for name, value in expected.get("options", {}).items():
        is_file = name in ("seqmap", "names")
        flags += [f"--{name.replace('_', '-')}", folder / value if is_file else value]
    found = scored(benchmark, folder / expected["gt"], folder / expected["results"], *flags)
    assert_has(found["metrics"], expected["metrics"])
    return found


@pytest.mark.parametrize(
    "case",
    [case for name in ("dota", "mots", "lvis") for case in sorted((CASES / name).iterdir())],
    ids=lambda case: f"{case.parent.name}/{case.name}",
)
def test_dota_mots_and_lvis_cases(case):
    assert_as_described(case.parent.name, load(case / "expected.json"), case)


@pytest.mark.parametrize("name", ["dota", "mots", "lvis"])
def test_dota_mots_and_lvis_real(name, reference):
    paths = sorted((reference / "expected" / name).glob("*.json"))
    for path in paths:
        found = assert_as_described(name, load(path), reference / "data" / name)
        assert not codes(found) & MISTAKES, path.name
    assert len(paths) > 1


@pytest.mark.parametrize(
    "path",
    [path for name in ("motmetrics", "bdd100k") for path in sorted(CASES.glob(f"{name}/*/exp*"))],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_motmetrics_and_bdd100k_cases(path):
    assert_as_described(load(path)["command"], load(path), path.parent, "--as-is")


@pytest.mark.parametrize(
    "name",
    [
        "motmetrics/MOT15-train.SORT",
        "motmetrics/MOT17-val_half.BoostTrack",
        "motmetrics/MOT17-val_half.Deep-OC-SORT-exp1",
        "bdd100k/BDD100K-val20.QDTrack",
        "bdd100k/BDD100K-val20.QDTrack.scalabel",
    ],
)
def test_motmetrics_and_bdd100k_real(name, reference):
    expected = load(reference / f"expected/{name}.json")
    command = expected["command"]
    found = assert_as_described(command, expected, reference / "data" / command)
    assert not codes(found) & MISTAKES


def assert_equals_the_nuscenes_devkit(expected, folder):
    tracking = expected["task"] == "tracking"
    command = (
        ["nuscenes-tracking", "--devkit", expected["devkit"][:3]] if tracking else ["nuscenes"]
    )
    files = [folder / expected[side] for side in ("gt", "results")]
    found = scored(*command, *files, "--split", expected["split"])
    # The devkit's own distances are rounded differently from machine to machine.
    assert {key: value for key, value in found["metrics"].items() if "/unofficial/" not in key} == {
        key: close(value, 1e-8 if key.endswith("MOTP") else 1e-11)
        for key, value in expected["metrics"].items()
    }
    return found


@cases("nuscenes")
def test_nuscenes_cases(case):
    assert_equals_the_nuscenes_devkit(load(case / "expected.json"), case)


@pytest.mark.parametrize(
    "name",
    [
        *(f"mini-val.{each}" for each in ("centerpoint", "megvii", "pointpillars")),
        *(f"mini-val.{each}-greedy" for each in ("centerpoint", "megvii")),
        "mini-val.probabilistic-tracking",
        "motmetrics-1.1.3/mini-val.probabilistic-tracking",
        "synthetic.detections",
        "synthetic.tracks",
    ],
)
def test_nuscenes_real(name, reference):
    expected = load(reference / f"expected/nuscenes/{name}.json")
    found = assert_equals_the_nuscenes_devkit(expected, reference / "data/nuscenes")
    # These published boxes do lie half their height too low, which changes no score.
    assert ("harmless-layout" in codes(found)) == ("pointpillars" in name)
    assert codes(found) & MISTAKES == ({"poor-velocities"} if "pointpillars" in name else set())


def test_a_saved_run_of_keypoints_loads(reference, tmp_path):
    files = [reference / f"data/coco/keypoints_4_{side}.json" for side in ("gt", "results")]
    found = scored("coco", *files, "--iou-type", "keypoints", "--save", tmp_path / "a.run")
    changes = scored("compare", tmp_path / "a.run", tmp_path / "a.run")["changes"]
    assert changes["all/AP"]["candidate"] == found["metrics"]["all/AP"]
