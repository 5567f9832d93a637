"""The drop-ins on boxes that a diverging network gives, and that the originals score."""

from math import inf, isnan, nan

import numpy as np
import pytest
from support import close

from detbench.compat.mmdet3d import kitti_eval
from detbench.compat.openpcdet import get_official_eval_result

CAR = {
    "name": "Car",
    "truncated": 0,
    "occluded": 0,
    "alpha": 0.2,
    "bbox": [100, 100, 200, 160],
    "dimensions": [4, 1.5, 1.6],
    "location": [0, 1.6, 20],
    "rotation_y": 0.3,
    "score": 0.9,
}


def frames(number, **changes):
    return [{key: np.array([value]) for key, value in (CAR | changes).items()}] * number


def image_bev_3d(gt, results):
    """R40, on which the two drop-ins must agree."""
    first = get_official_eval_result(gt, results, "Car")[1]
    second = kitti_eval(gt, results, "Car")[1]
    values = [first[f"Car_{metric}/moderate_R40"] for metric in ("image", "bev", "3d")]
    assert values == [second[f"KITTI/Car_{m}_AP40_moderate_strict"] for m in ("2D", "BEV", "3D")]
    return values


# Half of 80 perfect results are changed. If they still match, AP is 100. If they give no cut-off,
# half of the slots are filled, for 50. If they are also false positives, precision halves, for 25.
RESULTS = [
    ({"bbox": [nan] * 4}, [25, 100, 100]),
    ({"bbox": [inf] * 4}, [25, 100, 100]),
    ({"bbox": [100, nan, 200, -inf]}, [25, 100, 100]),
    ({"bbox": [100, 100, inf, 160]}, [25, 100, 100]),
    ({"bbox": [nan, 100, 200, 110]}, [50, 50, 50]),  # too small for any level, so ignored
    ({"location": [nan, 1.6, 20]}, [100, 25, 25]),
    ({"location": [0, nan, 20]}, [100, 100, 25]),
    ({"dimensions": [inf, 1.5, 1.6]}, [100, 25, 25]),
    ({"dimensions": [4, inf, 1.6]}, [100, 100, 25]),
    ({"rotation_y": nan}, [100, 25, 25]),
    ({"alpha": nan}, [100, 100, 100]),
    ({"score": inf}, [100, 100, 100]),
    ({"score": -inf}, [50, 50, 50]),
    ({"score": nan}, [50, 50, 50]),
    ({"score": nan, "rotation_y": nan}, [50, 25, 25]),
]
LABELS = [
    ({"bbox": [nan] * 4}, [25, 100, 100]),
    ({"location": [inf, 1.6, 20]}, [100, 25, 25]),
    ({"truncated": nan}, [100, 100, 100]),
]


@pytest.mark.parametrize(("changes", "expected"), RESULTS, ids=str)
def test_results_that_are_not_finite_are_scored_with_a_warning(changes, expected):
    with pytest.warns(UserWarning, match="40 results, first in frame 40"):
        assert image_bev_3d(frames(80), frames(40) + frames(40, **changes)) == close(expected)


@pytest.mark.parametrize(("changes", "expected"), LABELS, ids=str)
def test_labels_that_are_not_finite_are_scored_with_a_warning(changes, expected):
    with pytest.warns(UserWarning, match="40 labels"):
        assert image_bev_3d(frames(40) + frames(40, **changes), frames(80)) == close(expected)


def test_a_network_that_gives_only_nan_scores_zero():
    lost = {key: np.full(np.shape(value), nan) for key, value in CAR.items() if key != "name"}
    with pytest.warns(UserWarning, match="NaN"):
        assert image_bev_3d(frames(80), frames(80, **lost)) == [0, 0, 0]


def test_a_nan_alpha_spoils_aos_only_if_its_box_is_matched():
    def aos(**changes):
        with pytest.warns(UserWarning, match="NaN"):
            results = frames(40) + frames(40, alpha=nan, **changes)
            return get_official_eval_result(frames(80), results, "Car")[1]["Car_aos/easy_R40"]

    assert isnan(aos())
    assert aos(bbox=[nan] * 4) == close(25)


def test_results_left_of_the_image_are_scored():
    """Their IoU is 100 / 101, but the devkit would leave the class out."""
    gt, results = frames(80, bbox=[0, 100, 100, 160]), frames(80, bbox=[-1, 100, 100, 160])
    assert image_bev_3d(gt, results) == close([100, 100, 100])
    assert get_official_eval_result(gt, results, "Car")[1]["Car_aos/easy_R40"] == close(100)
