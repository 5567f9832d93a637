import numpy as np
import pytest
import shapely
from shapely import affinity
from support import close

from detbench import DetbenchError, Layout, geometry


def polygon(x, y, length, width, angle):
    upright = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(upright, angle, (0, 0), use_radians=True), x, y)


def random_boxes(seed, size=40):
    return np.random.default_rng(seed).uniform([-4, -4, 0.2, 0.2, -7], [4, 4, 6, 3, 7], (size, 5))


def ratios(shared, first, second):
    return shared / (first[:, None] + second - shared)


@pytest.mark.parametrize("seed", range(5))
def test_rotated_iou_is_shapelys(seed):
    a, b = random_boxes(seed), random_boxes(seed + 100)
    first, second = (np.array([polygon(*box) for box in side]) for side in (a, b))
    shared = shapely.area(shapely.intersection(first[:, None], second))
    expected = ratios(shared, shapely.area(first), shapely.area(second))
    assert geometry.iou_bev(a, b) == close(expected, 1e-9)
    assert geometry.iou_bev_aligned(a, b) == close(expected.diagonal(), 1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_3d_iou_is_shapelys_area_times_the_shared_height(seed):
    a, b = np.random.default_rng(seed).uniform(
        [-3, 0, -3, 1, 1, 1, -4], [3, 2, 3, 3, 3, 5, 4], (2, 30, 7)
    )
    # KITTI's yaw turns from +x towards -z.
    first, second = (
        np.array([polygon(r[0], r[2], r[5], r[4], -r[6]) for r in side]) for side in (a, b)
    )
    tall = np.minimum.outer(a[:, 1], b[:, 1]) - np.maximum.outer(
        a[:, 1] - a[:, 3], b[:, 1] - b[:, 3]
    )
    shared = shapely.area(shapely.intersection(first[:, None], second)) * tall.clip(0)
    expected = ratios(shared, a[:, 3:6].prod(axis=1), b[:, 3:6].prod(axis=1))
    assert geometry.iou_3d(a, b) == close(expected, 1e-9)
    assert geometry.iou_3d_aligned(a, b) == close(expected.diagonal(), 1e-9)


def test_2d_iou_is_shapelys():
    corners = np.sort(np.random.default_rng(0).uniform(0, 50, (2, 40, 2, 2)), axis=2).reshape(
        2, 40, 4
    )
    first, second = (shapely.box(*side.T) for side in corners)
    shared = shapely.area(shapely.intersection(first[:, None], second))
    expected = ratios(shared, shapely.area(first), shapely.area(second))
    assert geometry.iou_2d(*corners) == close(expected, 1e-9)
    assert geometry.iou_2d_aligned(*corners) == close(expected.diagonal(), 1e-9)


@pytest.mark.parametrize("distance", [0, 1e3, 1e7])
def test_identical_boxes_give_exactly_one_at_any_yaw(distance):
    flat = random_boxes(1, 500) + np.array([distance, -distance, 0, 0, 0])
    solid = np.column_stack([flat[:, 0], flat[:, 1] / 3, flat[:, 1], flat[:, 3] / 3, flat[:, 2:]])
    assert (geometry.iou_bev_aligned(flat, flat) == 1).all()
    assert (geometry.iou_3d_aligned(solid, solid) == 1).all()


@pytest.mark.parametrize("angle", np.linspace(-3, 3, 13))
def test_shared_edges_containment_and_turns(angle):
    along = np.array([np.cos(angle), np.sin(angle)])
    others = [
        [*(4 * along), 4, 2, angle],  # end to end
        [*(2 * along), 4, 2, angle],  # half of each: 4 / 12
        [*along, 2, 2, angle],  # inside, sharing three edges
        [0, 0, 1, 1, angle + 0.3],  # well inside: 1 / 8
        [0, 0, 4, 2, angle + np.pi],
        [0, 0, 2, 4, angle + np.pi / 2],
    ]
    assert geometry.iou_bev([[0, 0, 4, 2, angle]], others)[0] == close(
        [0, 1 / 3, 1 / 2, 1 / 8, 1, 1]
    )


def test_moving_both_boxes_far_away_changes_nothing():
    a, b = (np.round(random_boxes(seed) * 64) / 64 for seed in (1, 2))
    far = np.array([2.0**30, -(2.0**31), 0, 0, 0])
    assert (geometry.iou_bev(a + far, b + far) == geometry.iou_bev(a, b)).all()


@pytest.mark.parametrize("sides", [(0, 2), (2, 0), (-2, 2), (-2, -2)])
def test_a_box_without_size_overlaps_nothing(sides):
    flat, sound = [0, 0, *sides, 0], [0, 0, 2, 2, 0]
    assert geometry.iou_bev([flat, sound], [flat, sound]).tolist() == [[0, 0], [0, 1]]
    assert geometry.iou_2d([[0, 0, *sides]], [[0, 0, *sides], [-5, -5, 5, 5]]).tolist() == [[0, 0]]
    assert geometry.iou_3d([[0, 0, 0, *sides, 2, 0]], [[0, 1, 0, 5, 5, 5, 0]]) == 0


def test_lidar_layout():
    # 1 m apart along the heading, which is +y; 1 m apart in height: 3 x 2 x 1 shared of 16 each.
    a, b = [[0, 0, 0, 4, 2, 2, np.pi / 2]], [[0, 1, 1, 4, 2, 2, np.pi / 2]]
    layout = Layout(axes="lidar", origin="center", size_order="lwh")
    assert geometry.iou_3d(a, b, layout=layout)[0, 0] == close(6 / 26)


def test_any_array_that_converts_gives_the_same():
    boxes = np.round(random_boxes(3) * 8) / 8
    frozen = boxes.copy()
    frozen.flags.writeable = False
    forms = [boxes.astype(np.float32), np.asfortranarray(boxes), np.repeat(boxes, 2, axis=0)[::2]]
    for form in [*forms, frozen, boxes.astype(">f8"), boxes.tolist(), boxes.astype(object)]:
        assert (geometry.iou_bev(form, form) == geometry.iou_bev(boxes, boxes)).all()
    assert geometry.iou_bev([], boxes).shape == (0, 40)
    assert geometry.iou_3d(np.zeros((2, 7)), np.zeros((0, 7))).shape == (2, 0)


@pytest.mark.parametrize(
    "bad",
    [
        np.zeros(5),
        np.zeros((2, 4)),
        np.zeros((2, 5, 1)),
        [[0, 0, 1, np.nan, 0]],
        [["a"] * 5],
        3,
        None,
        [[1], [1, 2]],
        np.ones((1, 5), complex),
    ],
)
def test_other_arrays_are_refused(bad):
    with pytest.raises(DetbenchError, match=r"^a"):
        geometry.iou_bev(bad, np.ones((1, 5)))


def test_huge_numbers_give_finite_answers():
    boxes = np.random.default_rng(0).choice([1e308, -1e308, 1e160, 1.0, 1e-300], (60, 7))
    for matrix in (geometry.iou_3d(boxes, boxes), geometry.iou_bev(boxes[:, :5], boxes[:, :5])):
        assert ((matrix >= 0) & (matrix <= 1 + 1e-9)).all()
