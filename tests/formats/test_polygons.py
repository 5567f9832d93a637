"""Polygons and counted runs become the very text that pycocotools gives."""

import numpy as np
import pytest
from pycocotools import mask

from detbench.formats.coco_masks import RunLengths, encode


def polygon(rng, width, height):
    """Most cross themselves, many leave the image, and some repeat corners or lie on the grid."""
    size, reach = np.array([width, height]), rng.choice([0.02, 0.3, 1.5])
    corners = size * (rng.random(2) + reach * rng.uniform(-1, 1, (rng.integers(3, 12), 2)))
    corners = corners.round(rng.choice([0, 1, 2, 12])) + rng.choice([0, 0.5])
    values = np.repeat(corners, rng.choice([1, 1, 1, 2], len(corners)), axis=0).ravel().tolist()
    return values + [7.0] * (rng.random() < 0.1)


@pytest.mark.parametrize("seed", range(4))
def test_polygons_are_filled_and_united_as_by_pycocotools(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, [5, 40, 300, 1200][seed], (2500, 2))
    outlines = [[polygon(rng, *size) for _ in range(rng.integers(1, 4))] for size in sizes]
    expected = [
        mask.merge(mask.frPyObjects(outline, height, width))["counts"].decode()
        for outline, (width, height) in zip(outlines, sizes.tolist(), strict=True)
    ]
    assert encode(outlines, sizes.astype(float), str).texts() == expected


def test_every_form_keeps_its_row():
    bitmap = np.asfortranarray(np.array([[0, 1, 1], [1, 1, 0]], np.uint8))
    text = mask.encode(bitmap)["counts"].decode()
    outlines = [
        RunLengths((2, 3), [1, 2, 0, 2, 1]),
        RunLengths((2, 3), text),
        [[0, 0, 1, 1]],
        [[0, 0, 3, 0, 3, 2, 0, 2]],
    ]
    assert encode(outlines, np.full((4, 2), [3.0, 2.0]), str).texts() == [text, text, "6", "06"]
