import naive_shapes
import numpy as np
import pytest
import shapely
from support import (
    DOTA,
    SAMPLES,
    advice,
    as_is,
    assert_has,
    close,
    codes,
    refusal,
    rewritten,
    run,
    scored,
    write,
)

import detbench
from detbench import Boxes, geometry

YOLO = SAMPLES / "dota/yolo"
SQUARE = "0 0 10 0 10 10 0 10"


def random_quads(random, size, spread=6):
    """A corner in each quadrant around a centre, so that many are concave and none is crossed."""
    angle = (np.arange(4) + random.uniform(0.01, 0.99, (size, 4))) * np.pi / 2
    angle = (angle + random.uniform(0, 7, (size, 1))) * random.choice([-1, 1], (size, 1))
    points = np.dstack([np.cos(angle), np.sin(angle)]) * random.uniform(0.5, 6, (size, 4, 1))
    return (points + random.uniform(0, spread, (size, 1, 2))).reshape(size, 8)


def files(folder, labels, **results):
    for image, text in labels.items():
        write(folder / f"gt/{image}.txt", text)
    for name, text in results.items():
        write(folder / f"found/Task1_{name}.txt", text)
    return folder / "gt", folder / "found"


@pytest.mark.parametrize("seed", range(4))
def test_the_overlap_is_shapelys_at_any_scale_and_place(seed):
    random = np.random.default_rng(seed)
    a, b = (random_quads(random, 60).round(seed) for _ in range(2))
    first, second = (shapely.polygons(side.reshape(-1, 4, 2)) for side in (a, b))
    usable = shapely.is_valid(first) & shapely.is_valid(second)
    a, b, first, second = (each[usable] for each in (a, b, first, second))
    assert (shapely.area(shapely.convex_hull(first)) > 1.01 * shapely.area(first)).any()
    shared = shapely.area(shapely.intersection(first[:, None], second))
    expected = shared / (shapely.area(first)[:, None] + shapely.area(second) - shared)
    assert geometry.iou_quad(a, b) == close(expected)
    assert geometry.iou_quad(a * 1e-5, b * 1e-5) == close(expected)
    assert geometry.iou_quad_aligned(a + 2e4, b + 2e4) == close(expected.diagonal(), 1e-9)
    assert (geometry.iou_quad_aligned(a, np.roll(a, 2, axis=1)) == 1).all()
    assert (geometry.iou_quad(a, b)[shapely.disjoint(first[:, None], second)] == 0).all()


def test_the_lobes_of_a_crossed_outline_cancel():
    """One lobe is a quarter of the rectangle, so half of the rectangle gives 2 / (4 + 0 - 2)."""
    crossed, whole = [0, 0, 4, 0, 0, 2, 4, 2], [0, 0, 4, 0, 4, 2, 0, 2]
    half, line = [0, 0, 4, 0, 4, 1, 0, 1], [0, 0, 1, 1, 2, 2, 3, 3]
    assert geometry.iou_quad([crossed, line], [whole, half, line]).tolist() == [
        [0, 1, 0],
        [0, 0, 0],
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("version", ["1.0", "1.5"])
def test_random_scenes_score_as_the_naive_twin(seed, version):
    random = np.random.default_rng(seed)
    image, corners = np.sort(random.integers(3, size=14)), random_quads(random, 14, 5)
    difficult, source = random.random(14) < 0.25, np.sort(random.integers(14, size=30))
    corners[1::3] = corners[::3] + 0.2
    found, score = corners[source] + random.normal(0, 0.1, (30, 8)), random.random(30).round(1)
    simple = shapely.is_valid(shapely.polygons(found.reshape(-1, 4, 2)))
    results = image[source][simple], found[simple], score[simple]
    result = detbench.evaluate(
        "dota",
        Boxes.from_arrays(image, "ship", quad=corners, difficult=difficult),
        Boxes.from_arrays(results[0], "ship", quad=results[1], score=results[2]),
        version=version,
    )
    labels = zip(image, corners, difficult & (version == "1.0"), strict=True)
    expected = naive_shapes.dota(list(labels), list(zip(*results, strict=True)))
    assert_has(result.metrics, {f"ship/{field}": value for field, value in expected.items()})


@pytest.mark.parametrize("seed", range(3))
def test_exactly_half_is_no_match_however_the_box_is_turned(seed):
    random = np.random.default_rng(seed)
    start, along = random.integers(5000, size=(200, 2)), random.integers(1, 90, size=(200, 2))
    across = along[:, ::-1] * [-1, 1]
    whole, half = (
        np.hstack([start, start + k * along, start + k * along + across, start + across])
        for k in (2, 1)
    )
    frames = np.arange(200)
    sides = (Boxes.from_arrays(frames, "a", quad=q, score=frames / 200) for q in (whole, half))
    assert_has(detbench.evaluate("dota", *sides).metrics, {"a/AP_all": 0, "a/AP50_95": 0.1})


def test_yolo_files_score_as_the_kits(tmp_path):
    split = write(tmp_path / "split.txt", "P0000\nP0001\nP0002\n")
    expected = scored("dota", *DOTA, "--split", split, "--version", "1.5", "--slice", "size")
    options = ["--names", YOLO / "classes.names", "--image-size", 800, 800, "--slice", "size"]
    sides = [YOLO / "labels", YOLO / "predictions"]
    found = scored("dota", *sides, "--format", "yolo-obb", *options)["metrics"]
    assert found == close(expected["metrics"])
    run("convert", "yolo-obb", "gt", sides[0], tmp_path / "gt.parquet")
    assert (
        scored("dota", tmp_path / "gt.parquet", sides[1], "--format", "yolo-obb", *options)[
            "metrics"
        ]
        == found
    )
    run("convert", "yolo-obb", "gt", sides[0], tmp_path / "named.parquet", *options[:5])
    assert scored("dota", tmp_path / "named.parquet", DOTA[1], "--split", split)[
        "metrics"
    ] == close({key: value for key, value in found.items() if "@" not in key})
    assert "--image-size" in refusal("dota", *sides, "--format", "yolo-obb", *options[-2:])
    board = run("leaderboard", "dota", *sides, "--text-format", "yolo-obb", "--format", "csv")
    assert board.stdout.count(",") > 4
    assert scored("dota", *sides, *options)["metrics"] == found
    assert "--image-size" in refusal("dota", DOTA[0], sides[1])
    mixed = scored("dota", DOTA[0], sides[1], "--split", split, "--version", "1.5", *options)
    assert mixed["metrics"] == close(expected["metrics"])
    assert "--format dota" in refusal("dota", *DOTA, "--format", "yolo-obb")
    assert "save_conf" in refusal("dota", sides[0], sides[0], "--format", "yolo-obb")


def test_spellings_that_the_kit_loses_or_fails_on(tmp_path):
    def label(fields):
        return [*fields[:8], fields[8].upper(), f"{fields[9]}.0"] if len(fields) > 1 else fields

    gt = rewritten(DOTA[0], tmp_path / "gt", label)
    for path in gt.iterdir():
        write(path, "\ufeff" + path.read_text().replace(" ", "\t").replace("\n", "\r\n"))
    write(gt / "P9999.txt", "imagesource:GoogleEarth\ngsd:null\n")
    results = rewritten(DOTA[1], tmp_path / "found", lambda row: [f"{row[0]}.png", *row[1:]])
    write(results / "Task1_harbor.txt", "")
    write(results / "Task2_ship.txt", "P0000 0.5 0 0 9 9\n")
    found, expected = scored("dota", gt, results), scored("dota", *DOTA)
    assert list(found["metrics"].values()) == list(expected["metrics"].values())
    assert codes(found) == codes(expected) == {"kit-differs"}


def test_tiles_and_whole_images_do_not_mix(tmp_path):
    def sides(labelled, answered):
        folder = tmp_path / f"{labelled}-{answered}"
        return files(folder, {labelled: f"{SQUARE} ship 0"}, ship=f"{answered} 0.9 {SQUARE}")

    tile = "P1__0.5__0___824"
    assert "Merge the tiles first" in refusal("dota", *sides("P1", tile))
    assert "the labels are of tiles" in refusal("dota", *sides(tile, "P1"))
    assert "tiles" in codes(scored("dota", *sides(tile, tile)))
    assert "P2" in refusal("dota", *sides("P1", "P2"))


def test_a_crossed_outline_is_named_and_a_concave_one_is_not(tmp_path):
    dart = "0 0 10 0 3 3 0 10"
    rows = f"P1 0.9 {dart}\nP1 0.8 0 0 10 0 0 10 10 10\n"
    found = scored("dota", *files(tmp_path, {"P1": f"{dart} ship"}, ship=rows))
    assert "1 outline whose sides cross (first a ship on P1, line 2)" in advice(
        found, "crossed-outlines"
    )


def test_notes_on_the_version_and_on_a_missing_class(tmp_path):
    labels = {"P1": f"{SQUARE} container-crane 1\n{SQUARE} container-crane 0\n{SQUARE} ship 0"}
    sides = files(tmp_path, labels, ship=f"P1 0.9 {SQUARE}")
    assert codes(as_is("dota", *sides)) == {"version", "class-without-results"}
    found = scored("dota", *sides)
    assert found["signature"] == scored("dota", *sides, "--version", "1.5")["signature"]
    assert "2 of DOTA's 16 classes" in advice(found, "kit-differs")
    assert found["metrics"]["all/AP_all"] == 0.5


@pytest.mark.parametrize(
    ("label", "result", "message"),
    [
        (f"gsd:1\n\n{SQUARE} ship 0\n0 0 1 1 ship 0", "", "P1.txt, line 4: has 6 fields"),
        (f"{SQUARE} ship 0", "P1 0.9 0 0 9 9", "DOTA's task 2"),
        (f"{SQUARE} ship 0", "P1 0.9 5 5 4 2 0.3", "four corners"),
        (f"{SQUARE} ship 0", f"P1 nan {SQUARE}", "line 1: field 2 (score)"),
        (f"P1 0.9 {SQUARE}", "", "the labels come first"),
    ],
)
def test_a_bad_line_is_named(label, result, message, tmp_path):
    assert message in refusal("dota", *files(tmp_path, {"P1": label}, ship=result))


def test_an_aerial_image_may_hold_more_boxes_than_a_frame():
    def row_of(size):
        quad = np.array(SQUARE.split(), float) + np.outer(np.arange(size), [20, 0] * 4)
        return Boxes.from_arrays(0, "car", quad=quad, score=np.linspace(1, 0, size))

    assert detbench.evaluate("dota", row_of(50), row_of(12_000)).metrics["car/AP_all"] == 1
    with pytest.raises(detbench.DetbenchError, match="limit is 100,000"):
        row_of(100_001)
    with pytest.raises(detbench.DetbenchError, match="need the column quad"):
        detbench.evaluate("dota", row_of(1), Boxes.from_arrays(0, "car", box2d=[[0, 0, 1, 1]]))


@pytest.mark.parametrize(("unit", "size"), [(1, [90, 70]), (1000, [1000, 1000])])
def test_a_figure_has_the_corners_as_written(unit, size):
    """An image ends with its own boxes, and fractions are of a square of 1,000 pixels."""
    corners = np.array([[10, 20], [90, 10], [60, 45], [20, 70], [10, 20]])
    quad = np.outer([1, 5], corners[:4]) / unit
    gt = Boxes.from_arrays(["P1", "P2"], "ship", quad=quad)
    result = detbench.evaluate(
        "dota", gt, Boxes.from_arrays("P2", "ship", quad=quad[1:], score=[1])
    )
    (axes,) = detbench.draw(result, frame="P1").axes
    assert axes.collections[0].get_segments()[0] == close(corners)
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, size[0]), (size[1], 0))
