"""The pairs of a diff against SciPy's assignment on shapely's overlaps, and the laws they obey."""

import math
from collections import Counter

import numpy as np
import pytest
import shapely
from scipy.optimize import linear_sum_assignment
from support import assert_has, close

import detbench
from detbench import Boxes, DetbenchError

GEOMETRIES = ["bbox", "oriented", "bev", "3d"]


def outline(x, y, length, width, angle):
    cos, sin = math.cos(angle), math.sin(angle)
    steps = [(a * length / 2, b * width / 2) for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [(x + a * cos - b * sin, y + a * sin + b * cos) for a, b in steps]


def crowd(random, size=60):
    """Rows of frame, class, score, x, y, length, width, angle, base and height, packed tightly."""
    low, high = (0, 0, 0, 0, 0, 3, 2, -3, 0, 1), (4, 2, 1, 6, 6, 5, 4, 3, 0.5, 2)
    rows = random.uniform(low, high, (size, 10))
    rows[:, :2] //= 1
    return rows


def as_boxes(rows, geometry):
    frame, name, score, x, y, length, width, angle, base, height = rows.T
    shapes = {
        "bbox": {"box2d": np.column_stack([x, y, x + length, y + width])},
        "oriented": {"quad": [np.ravel(outline(*row[3:8])) for row in rows]},
    }
    solid = {"box3d": np.column_stack([x, base, y, height, width, length, -angle])}
    names = np.array(["a", "b"])[name.astype(int)]
    return Boxes.from_arrays(frame, names, score=score, **shapes.get(geometry, solid))


def naive_iou(a, b, geometry):
    if geometry == "bbox":
        one, other = (shapely.box(r[3], r[4], r[3] + r[5], r[4] + r[6]) for r in (a, b))
    else:
        one, other = (shapely.Polygon(outline(*r[3:8])) for r in (a, b))
    shared, sizes = one.intersection(other).area, [one.area, other.area]
    if geometry == "3d":
        shared *= max(0, min(a[8], b[8]) - max(a[8] - a[9], b[8] - b[9]))
        sizes = [sizes[0] * a[9], sizes[1] * b[9]]
    return shared / (sum(sizes) - shared)


def naive_pairs(old, new, geometry, least, cutoff):
    """The outcome of each pair of rows, by the three rounds that the manual describes."""
    iou = np.array([[naive_iou(a, b, geometry) * (a[0] == b[0]) for b in new] for a in old])
    iou[iou < least] = 0
    alike = old[:, 1, None] == new[:, 1]
    was, now = old[:, 2, None] >= cutoff, new[:, 2] >= cutoff
    pairs = {}
    for name, allowed in [
        ("kept", was & now & alike),
        ("renamed", was & now & ~alike),
        ("crossed", (was ^ now) & alike),
    ]:
        weight = iou * allowed
        for i, j in zip(*linear_sum_assignment(weight, maximize=True), strict=True):
            if weight[i, j]:
                pairs[i, j] = name
                iou[i], iou[:, j] = 0, 0
    return pairs


@pytest.mark.parametrize("cutoff", [None, 0.4])
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("seed", range(3))
def test_the_pairs_are_scipy_s(seed, geometry, cutoff):
    random = np.random.default_rng(seed)
    old, new = crowd(random, 45), crowd(random, 48)
    expected = naive_pairs(old, new, geometry, 0.2, cutoff or 0)
    sides = as_boxes(old, geometry), as_boxes(new, geometry)
    result = detbench.diff(*sides, geometry=geometry, iou=0.2, cutoff=cutoff)
    pairs = {
        (row["reference_row"], row["candidate_row"]): row["outcome"].partition("_")[0]
        for row in result.table("objects").to_pylist()
        if row["outcome"] not in ("lost", "new")
    }
    assert pairs == expected and set(expected.values()) >= {"kept", "renamed"}
    kept = [pair for pair, name in expected.items() if name == "kept"]
    sizes = Counter(expected.values())
    lost, added = (
        sum(row[2] >= (cutoff or 0) for at, row in enumerate(rows) if at not in paired)
        for rows, paired in ((old, {i for i, _ in expected}), (new, {j for _, j in expected}))
    )
    assert_has(
        result.metrics,
        {
            "all/kept": sizes["kept"],
            "all/renamed": sizes["renamed"],
            "all/lost": lost,
            "all/new": added,
            "all/agreement": sizes["kept"] / (sizes["kept"] + sizes["renamed"] + lost + added),
            "all/IoU": np.mean([naive_iou(old[i], new[j], geometry) for i, j in kept]),
            "all/score_shift": np.mean([new[j, 2] - old[i, 2] for i, j in kept]),
        },
    )


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_the_order_of_rows_decides_no_tie(geometry):
    random = np.random.default_rng(5)
    old, new = (crowd(random, 45).round() for _ in "ab")
    old[:, 7] = new[:, 7] = 0
    documents = {
        detbench.diff(
            *(as_boxes(random.permutation(rows), geometry) for rows in (old, new)),
            geometry=geometry,
        ).to_json()
        for _ in range(6)
    }
    assert len(documents) == 1


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_set_agrees_with_itself_even_in_repeats_and_boxes_without_area(geometry):
    rows = crowd(np.random.default_rng(0))
    rows[:5, 5:7] = 0
    rows[20:30, 3:], rows[20:30, :2] = rows[10:20, 3:], rows[10:20, :2]
    sides = as_boxes(rows, geometry), as_boxes(rows[::-1], geometry)
    result = detbench.diff(*sides, geometry=geometry, gate="default")
    assert (result.status, result.metrics["all/kept"]) == ("pass", 60)
    assert result.metrics["all/score_change"] == 0 and result.details["cause"] is None


def test_exchanging_the_sides_exchanges_lost_and_new():
    random = np.random.default_rng(1)
    old, new = (as_boxes(crowd(random, size), "bbox") for size in (45, 30))
    there, back = detbench.diff(old, new).metrics, detbench.diff(new, old).metrics
    assert (there["all/lost"], there["all/new"]) == (back["all/new"], back["all/lost"])
    assert there["all/score_shift"] == close(-back["all/score_shift"])


def squares(*rows, **more):
    """Boxes of ten by ten, from rows of frame, class, left edge and score."""
    frame, name, left, score = zip(*rows, strict=True)
    box2d = [[x, 0, x + 10, 10] for x in left]
    return Boxes.from_arrays(frame, name, box2d=box2d, score=score, **more)


def test_every_outcome_and_measure_by_hand():
    old = squares(*[(0, "car", x, 0.6) for x in (0, 100, 200, 300)], (0, "car", 400, 0.4))
    new = squares(
        (0, "car", 1, 0.7),
        (0, "van", 100, 0.6),
        (0, "car", 200, 0.45),
        (0, "car", 400, 0.55),
        (0, "van", 500, 0.9),
        (0, "van", 600, 0.1),
    )
    counts = {"kept": 1, "renamed": 1, "lost": 1, "new": 0, "crossed_down": 1, "crossed_up": 1}
    expected = {f"car/{name}": size for name, size in counts.items()} | {"van/new": 1}
    expected |= {"all/agreement": 1 / 4, "all/strict_agreement": 1 / 6, "all/IoU": 9 / 11}
    expected |= {"all/position_change": 1, "all/size_change": 0, "all/score_shift": 0.1}
    expected |= {"all/score_change": (0.1 + 0.15 + 0.15) / 3, "van/IoU": None}
    assert_has(detbench.diff(old, new, cutoff=0.5).metrics, expected)
    by_class = detbench.diff(old, new, cutoff={"CAR": 0.3, "van": 0.95}).metrics
    assert_has(by_class, {"car/kept": 3, "car/lost": 2, "van/new": 0})


def test_the_best_total_beats_the_best_single_pair():
    # The closest pair, at 0 and 1, would leave the boxes at 3 and -2 without partners.
    old = squares((0, "car", 0, 0.9), (0, "car", 3, 0.8))
    new = squares((0, "car", 1, 0.9), (0, "car", -2, 0.8))
    assert_has(detbench.diff(old, new).metrics, {"all/kept": 2, "all/IoU": 8 / 12})


def test_a_solid_s_movement_by_hand():
    def solid(*box):
        return Boxes.from_arrays([0], "car", box3d=[box], score=[0.5])

    old, new = solid(0, 1, 10, 2, 2, 4, 0), solid(0.3, 1, 10.4, 2, 2, 4.6, math.pi)
    expected = {"position_change": 0.5, "size_change": 0.15 / 3, "heading_change": math.pi}
    result = detbench.diff(old, new, gate="default")
    assert_has(result.metrics, {f"all/{name}": value for name, value in expected.items()})
    assert result.status == "fail"


def test_an_outline_may_start_at_any_corner():
    old, new = outline(0, 0, 8, 4, 0.3), outline(0, 0, 8, 4, 0.35)
    sides = (Boxes.from_arrays([0], "ship", quad=[np.ravel(q)]) for q in (old, new[1:] + new[:1]))
    assert_has(detbench.diff(*sides).metrics, {"all/heading_change": 0.05, "all/size_change": 0})


def test_identities_agree_under_any_numbering_until_tracks_are_exchanged():
    rows = [(frame, "car", x, 0.9) for frame in range(10) for x in (0, 100)]
    old = squares(*rows, id=[1, 2] * 10)
    renumbered = detbench.diff(old, squares(*rows, id=[7, 1] * 10)).metrics
    assert_has(renumbered, {"all/id_agreement": 1, "all/id_switches": 0})
    exchanged = detbench.diff(old, squares(*rows, id=[1, 2] * 7 + [2, 1] * 3), gate="default")
    assert_has(exchanged.metrics, {"all/id_agreement": 0.7, "car/id_switches": 2, "all/kept": 20})
    assert exchanged.status == "fail"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 0.95}, "its best is 0.9"),
        ({"cutoff": "best"}, "must be a number"),
        ({"cutoff": {"van": 0.5}}, "no value for car"),
        ({"iou": 0}, "above 0"),
        ({"geometry": "3d"}, "the reference has no 3D boxes"),
        ({"classes": ["bus"]}, "none of car"),
        ({"as_is": True}, "no option as_is"),
    ],
)
def test_options_that_cannot_be_obeyed_are_refused(options, message):
    boxes = squares((0, "car", 0, 0.9))
    with pytest.raises(DetbenchError, match=message):
        detbench.diff(boxes, boxes, **options)
