"""`Shot`, one frame of a run with its sensors, and its boxes as lines to draw."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis.object_tables import BELOW_CUTOFF
from detbench.base.arrays import Array
from detbench.core.text import printable
from detbench.data import projection
from detbench.data.boxes import Boxes
from detbench.data.masks import masks_of
from detbench.formats.sensors import DataRoot, Sensors, read_image
from detbench.report.judged import Judged

# A mask's outline strays by no more than this from its pixels, which leaves far fewer corners.
_TOLERANCE = 0.75
_MOST_LINES = 20  # a speckled mask has thousands


def mask_outlines(mask: str, size: Array) -> list[Array]:
    """Closed lines of (x, y), one for each part and each hole."""
    import shapely

    one = Boxes.from_arrays([0], "mask", mask=[mask], mask_size=[size])
    spans, height = masks_of(one, "the masks").spans, int(size[0])
    strips = [
        (x, max(start - x * height, 0), x + 1, min(end - x * height, height))
        for start, end in spans.tolist()
        for x in range(start // height, (end - 1) // height + 1)
    ]
    region = shapely.union_all(shapely.box(*np.reshape(strips, (-1, 4)).T))
    rings = shapely.get_rings(shapely.get_parts(shapely.simplify(region, _TOLERANCE)))
    longest = rings[np.argsort(-shapely.length(rings), kind="stable")[:_MOST_LINES]]
    return [shapely.get_coordinates(ring) for ring in longest]


class Shot(NamedTuple):
    """One frame of one run, with what its sensors saw. `frame` is -1 if it has no box."""

    run: Judged
    frame: int
    sensors: Sensors
    image: Any

    @property
    def rows(self) -> list[int]:
        rows = self.run.rows_of(self.frame)
        return list(rows[self.run.boxes["outcome"][rows] != BELOW_CUTOFF].tolist())

    @property
    def size(self) -> Array:
        return np.array(self.image.size if self.image else self.run.image_sizes[self.frame])

    @property
    def has_image(self) -> bool:
        return bool(self.size.all())

    def in_image(self, row: int) -> list[Array]:
        """A box's lines in the image: its projected edges, or else its outline."""
        box = {name: values[row] for name, values in self.run.boxes.items()}
        camera = self.sensors.projection if self.run.is_3d and self.image else None
        if camera is not None and np.isfinite(box["box3d"][0]):
            edges = projection.edges_in_image(box["box3d"][None], camera)[0]
            return list(edges[np.isfinite(edges).all(axis=(1, 2))])
        if box.get("mask"):
            return mask_outlines(box["mask"], box["mask_size"])
        if "box2d" not in box or np.isnan(box["box2d"][0]):
            return []
        corners = box["quad"] if "quad" in box else box["box2d"][[0, 1, 2, 1, 2, 3, 0, 3]]
        return [
            corners.reshape(4, 2)[[0, 1, 2, 3, 0]] * (self.size if self.run.in_fractions else 1)
        ]

    def from_above(self, row: int) -> list[Array]:
        box3d = self.run.boxes["box3d"][[row]]
        return list(projection.from_above(box3d)) if np.isfinite(box3d[0, 0]) else []


def shots_of(sides: Sequence[Judged], name: tuple[str, str], root: DataRoot | None) -> list[Shot]:
    sensors = root.sensors(*name) if root else Sensors()
    image = read_image(sensors.image) if sensors.image else None
    return [Shot(side, side.places.get(name, -1), sensors, image) for side in sides]


def run_names(sides: Sequence[Judged]) -> list[str]:
    usual = ("baseline", "candidate") if sides[1:] else ("",)
    names = [printable(s.run.labels.get("name", n)) for s, n in zip(sides, usual, strict=True)]
    return names if len(set(names)) == len(names) else list(usual)
