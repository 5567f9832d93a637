"""Results in one sector get a note, whose slice holds just the labels that they cover."""

import math
import re

import numpy as np
import pytest
from support import ARGOVERSE2, NUSCENES, WAYMO, close, codes, scored

import detbench

# A scored class, the key of its AP, and the options that arrays need.
BENCHMARKS = {
    "nuscenes": ("car", "car/AP", {}),
    "waymo": ("Vehicle", "Vehicle/L2/AP", {}),
    "argoverse2": ("REGULAR_VEHICLE", "REGULAR_VEHICLE/AP", {"no_roi": True}),
}
ALL_ROUND = range(0, 360, 15)


def ring(name, bearings, is_result, in_map):
    """Cars 25 m away in five frames, in LiDAR axes, at bearings clockwise from the heading."""
    rows = []
    for frame in range(5):
        x, y, heading = (500 + 9 * frame, 900, 1.3 * frame) if in_map else (0, 0, 0)
        if in_map and not is_result:
            rows.append((frame, "ego_pose", [x, y, 0, 0, 0, 0, heading]))
        for angle in heading - np.radians(bearings):
            place = [x + 25 * math.cos(angle), y + 25 * math.sin(angle), 1]
            rows.append((frame, name, [*place, 4, 2, 1.5, 0]))
    frames, names, boxes = zip(*rows, strict=True)
    scores = {"score": np.linspace(0.9, 0.1, len(rows))} if is_result else {}
    return detbench.Boxes.from_arrays(frames, names, box3d=boxes, **scores)


def score(benchmark, labelled, covered, **options):
    name, _, needed = BENCHMARKS[benchmark]
    in_map = benchmark == "nuscenes"
    layout = detbench.Layout(size_order="lwh", axes="lidar", origin="center")
    sides = ring(name, labelled, False, in_map), ring(name, covered, True, in_map)
    return detbench.evaluate(
        benchmark, *sides, layout=layout, gt_layout=layout, **needed, **options
    )


@pytest.mark.parametrize("benchmark", BENCHMARKS)
@pytest.mark.parametrize(
    ("first", "last", "words"),
    [
        (-30, 30, "32.5 degrees left to 32.5 degrees right"),
        (45, 105, "42.5 degrees right to 107.5 degrees right"),
        (150, 225, "147.5 degrees right to 132.5 degrees left"),
        (-120, 120, "122.5 degrees left to 122.5 degrees right"),
    ],
)
def test_a_perfect_model_scores_1_in_the_advised_slice(benchmark, first, last, words):
    covered, key = range(first, last + 1, 15), BENCHMARKS[benchmark][1]
    notes = score(benchmark, ALL_ROUND, covered).notes
    (message,) = (note.message for note in notes if note.code == "one-sector")
    assert words in message and f"{1 - len(covered) / 24:.0%} of the labels" in message
    result = score(benchmark, ALL_ROUND, covered, slices=re.findall("--slice '(.*?)'", message))
    assert result.metrics[key] < 0.8 and result.metrics[f"{key}@region=roi"] == close(1, 1e-6)


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_there_is_no_note_if_the_results_lie_wherever_labels_do(benchmark):
    ahead = range(-45, 46, 15)
    for labelled, covered in ((ahead, ahead), (ALL_ROUND, ALL_ROUND), (ALL_ROUND, ALL_ROUND[::4])):
        assert "one-sector" not in codes(score(benchmark, labelled, covered))


def test_the_samples_have_no_note():
    for command in (["nuscenes", *NUSCENES], ["waymo", *WAYMO], ["argoverse2", *ARGOVERSE2]):
        assert "one-sector" not in codes(scored(*command))
