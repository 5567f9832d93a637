"""The presets against their kits' figures, and each general setting against arithmetic."""

import math
import zipfile

import pytest
from support import CASES, KITTI, MISTAKES, ROOT, as_is, close, codes, load, refusal, scored, write

import detbench
from detbench import Boxes, DetbenchError

PRESETS = ROOT / "detbench/benchmarks/kitti/presets"
DIALECTS = ["view-of-delft", "k-radar", "once", "dair-v2x-i"]
NAMES = {
    "k-radar": {"Car": "sed", "Van": "sed", "Pedestrian": "ped", "Cyclist": "bic"},
    "once": {"Van": "Car", "Tram": "Bus", "Car": "Car", "Truck": "Truck"}
    | {"Pedestrian": "Pedestrian", "Cyclist": "Cyclist"},
}


def assert_equals_the_kit(found, expected):
    wanted = expected["metrics"]
    assert {key: found["metrics"].get(key, "absent") for key in wanted} == close(wanted, 1e-9)


@pytest.mark.parametrize("case", sorted((CASES / "kitti-dialects").iterdir()), ids=lambda p: p.name)
def test_a_case(case):
    expected = load(case / "expected.json")
    found = as_is("kitti", case / "gt", case / "results", "--config", expected["dialect"])
    assert_equals_the_kit(found, expected)


def for_the_kit(dialect, row):
    """A row of KITTI's as this dialect's kit was given it, or nothing."""
    if dialect not in NAMES:
        return [] if (dialect, row[0]) == ("dair-v2x-i", "DontCare") else row
    if not (name := NAMES[dialect].get(row[0])):
        return []
    (h, w, length, x, y, z, yaw), score = map(float, row[8:15]), row[15:]
    up, heading = h / 2 - y, -yaw - math.pi / 2
    if dialect == "once":
        return [z, -x, up, length, w, h, heading, name, *score]
    states = [-1, -1] if score else [0, 0]
    return [name, *states, 0, 50, 50, 150, 150, h, w, length, -x, up, z, heading, *score]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_real_results_with_no_option_but_the_preset(dialect, reference, tmp_path):
    data = reference / "data/kitti-object"
    for side, name in (("gt", "label_2"), ("results", "pointpillars")):
        with (
            zipfile.ZipFile(data / f"{name}.zip") as source,
            zipfile.ZipFile(tmp_path / f"{side}.zip", "w") as target,
        ):
            for frame in (data / "val.txt").read_text().split():
                rows = filter(
                    None, map(str.split, source.read(f"{frame}.txt").decode().split("\n"))
                )
                # These results have their sizes in the order l, h, w.
                rows = [[*r[:8], r[9], r[10], r[8], *r[11:]] if r[15:] else r for r in rows]
                lines = [" ".join(map(str, for_the_kit(dialect, row))) for row in rows]
                if (dialect, side) == ("k-radar", "results") and not any(lines):
                    lines = ["dummy -1 -1" + " 0" * 13]
                target.writestr(f"{frame}.txt", "\n".join(filter(None, lines)))
    found = scored("kitti", tmp_path / "gt.zip", tmp_path / "results.zip", "--config", dialect)
    expected = load(reference / f"expected/kitti-dialects/{dialect}.pointpillars.json")
    assert_equals_the_kit(found, expected)
    assert not codes(found) & MISTAKES


def test_a_copy_of_a_preset_gives_the_same_run(tmp_path):
    copy = write(tmp_path / "mine.toml", (PRESETS / "view-of-delft.toml").read_text())
    runs = [scored("kitti", *KITTI, "--config", config) for config in ("view-of-delft", copy)]
    assert runs[0] == runs[1]
    assert "view-of-delft" in refusal("kitti", *KITTI, "--config", "view-of-delf")


def boxes(*rows):
    """Boxes of 4 by 2 m in one frame, from (class, distance ahead, yaw[, score])."""
    scores = {"score": [row[3] for row in rows]} if rows[0][3:] else {}
    box3d = [[0, 1.5, ahead, 1.5, 2, 4, yaw] for _, ahead, yaw, *_ in rows]
    return Boxes.from_arrays([0] * len(rows), [row[0] for row in rows], box3d=box3d, **scores)


def area(gt, dt, level="near", car=(), **config):
    """The area under the curve of cars, by default of those within 30 m."""
    config = {
        "classes": {"Car": {"iou": 0.5, **dict(car)}, "Bus": {"iou": 0.5}},
        "levels": {"near": {"distance": {"below": 30}}, "all": {}},
        "metrics": ["3d"],
    } | config
    result = detbench.evaluate_kitti(boxes(*gt), boxes(*dt), config=config, as_is=True)
    return result.metrics[f"Car/3d/{level}/AP_all"]


CAR, HIT = ("Car", 10, 0), ("Car", 10, 0, 0.5)


def test_a_false_result_beyond_a_level_counts_only_if_such_results_are_scored():
    dt = [("Car", 50, 0, 0.9), HIT]
    assert (area([CAR], dt), area([CAR], dt, outside_results="scored")) == (1, 0.5)


def test_a_bound_is_strict_or_inclusive_as_it_says():
    gt = [CAR, ("Car", 30, 0)]
    assert area(gt, [HIT]) == 1
    assert area(gt, [HIT], levels={"near": {"distance": {"at_most": 30}}}) == 0.5
    assert area(gt, [HIT], levels={"near": {"distance": [10, 30]}}) == 1


def test_a_class_has_limits_of_its_own():
    limits = {"levels": {"near": {"distance": {"below": 60}}}}
    assert area([CAR, ("Car", 50, 0)], [HIT], car=limits) == 0.5


@pytest.mark.parametrize(
    ("absorbing", "ahead", "expected"),
    [("neighbours", 20, 0.5), ("outside", 20, 0.5), ("all", 20, 1), ("outside", 50, 1)],
)
def test_which_labels_of_other_classes_absorb_a_result(absorbing, ahead, expected):
    gt, dt = [CAR, ("Bus", ahead, 0)], [("Car", ahead, 0, 0.9), HIT]
    assert area(gt, dt, absorbing=absorbing, outside_results="scored") == expected


def test_a_heading_limit_refuses_a_box_that_faces_backwards():
    dt = [("Car", 10, math.pi, 0.5)]
    assert (area([CAR], dt), area([CAR], dt, max_heading_error=90)) == (1, 0)


def test_merged_names_count_on_both_sides():
    gt, dt = [CAR, ("Van", 20, 0)], [("Truck", 10, 0, 0.5)]
    assert area(gt, dt, car={"merges": ["Van", "Truck"]}) == 0.5


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"averages": ["R7"]}, "R7 cannot be taken evenly"),
        ({"levels": {"near": {"distance": {}}}}, "at_least"),
        ({"levels": {"near": {"range": {"below": 3}}}}, "range"),
        ({"levels": {"near": {"points": {"above": 3}}}}, "points"),
        ({"headline": ["3d_0.3"]}, "3d_0.3"),
        ({"car": {"merges": ["Bus"]}}, "merges"),
        ({"car": {"levels": {"far": {}}}}, "far"),
    ],
)
def test_a_setting_that_cannot_be_meant_is_refused(config, words):
    with pytest.raises(DetbenchError, match=words):
        area([CAR], [HIT], **config)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_saved_run_keeps_its_dialect_through_explaining_and_comparing(dialect, tmp_path):
    case = next(
        path.parent
        for path in sorted(CASES.glob("kitti-dialects/*/expected.json"))
        if load(path)["dialect"] == dialect
    )
    saved, page = tmp_path / "a.run", tmp_path / "a.html"
    options = "--config", dialect, "--explain", "--save", saved, "--html", page
    found, loaded = (
        as_is("kitti", case / "gt", case / "results", *options),
        detbench.load_run(saved),
    )
    assert loaded.ledgers[""].metrics() == found["metrics"]
    assert not any(change.delta for change in detbench.compare(loaded, loaded).changes.values())
