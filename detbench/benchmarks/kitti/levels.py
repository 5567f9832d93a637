"""A level of difficulty: the limits within which a label counts, and a result is not ignored."""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from detbench.base.arrays import Array, Flags
from detbench.base.errors import DetbenchError
from detbench.data.boxes import Boxes
from detbench.data.drives import centres
from detbench.data.overlaps import ground_length, rectangle_area

# Each quantity that a level may bound, with the column that it is taken from.
QUANTITIES: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "right": ("box3d", lambda box: box[:, 0]),
    "ahead": ("box3d", lambda box: box[:, 2]),
    "distance": ("box3d", lambda box: ground_length(box[:, 0], box[:, 2])),
    "distance_3d": ("box3d", lambda box: np.sqrt((centres(box) ** 2).sum(axis=1))),
    "height": ("box2d", lambda box: box[:, 3] - box[:, 1]),
    "area": ("box2d", rectangle_area),
    "occlusion": ("occlusion", np.asarray),
    "truncation": ("truncation", np.asarray),
    "points": ("points", np.asarray),
}


class Bounds(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def __post_init__(self) -> None:
        ends = [end for end in msgspec.structs.astuple(self) if end is not None]
        if not (ends and all(map(math.isfinite, ends))):
            raise DetbenchError("a limit needs at_least, above, at_most or below, each finite")

    def hold(self, values: Array) -> Flags:
        tests = np.greater_equal, np.greater, np.less_equal, np.less
        ends = zip(tests, msgspec.structs.astuple(self), strict=True)
        return np.asarray(np.all([test(values, end) for test, end in ends if end is not None], 0))


# Two numbers are `at_least` and `below`.
Limit = Bounds | tuple[float, float] | None


class Level(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """KITTI's own three limits, and bounds on the `QUANTITIES`. Each may be left out."""

    min_height: float | None = None
    max_occlusion: float | None = None
    max_truncation: float | None = None
    right: Limit = None
    ahead: Limit = None
    distance: Limit = None
    distance_3d: Limit = None
    height: Limit = None
    area: Limit = None
    occlusion: Limit = None
    truncation: Limit = None
    points: Limit = None

    def __post_init__(self) -> None:
        if not all(math.isfinite(limit or 0) for limit in self.usual.values()):
            raise DetbenchError("a level's limits must be finite numbers")
        for name in QUANTITIES:
            if isinstance(ends := getattr(self, name), tuple):
                low, high = (None if math.isinf(end) else end for end in ends)
                msgspec.structs.force_setattr(self, name, Bounds(at_least=low, below=high))

    @property
    def usual(self) -> dict[str, float | None]:
        """KITTI's own limits, which every signature lists."""
        return {name: getattr(self, name) for name in self.__struct_fields__[:3]}

    @property
    def bounds(self) -> dict[str, Bounds]:
        return {name: getattr(self, name) for name in QUANTITIES if getattr(self, name)}

    @property
    def columns(self) -> set[str]:
        """The columns that its bounds need."""
        return {QUANTITIES[name][0] for name in self.bounds}

    def overlaid(self, other: "Level | None") -> "Level":
        """This level with the limits that another states."""
        stated = msgspec.structs.asdict(other).items() if other else ()
        return msgspec.structs.replace(self, **{k: v for k, v in stated if v is not None})

    def within_bounds(self, boxes: Boxes, of_results: bool = False) -> Flags:
        """The boxes within the bounds. A result is judged only by its box."""
        inside = np.ones(len(boxes), bool)
        for name, bounds in self.bounds.items():
            column, measure = QUANTITIES[name]
            if column.startswith("box") or not of_results:
                inside &= bounds.hold(measure(boxes[column]))
        return inside

    def counts(self, gt: Boxes) -> Flags:
        counted = self.within_bounds(gt)
        if self.min_height is not None:
            counted &= gt["box2d"][:, 3] - gt["box2d"][:, 1] > self.min_height
        if self.max_occlusion is not None:
            counted &= gt["occlusion"] <= self.max_occlusion
        if self.max_truncation is not None:
            counted &= gt["truncation"] <= self.max_truncation
        return counted

    def ignores(self, results: Boxes, outside_too: bool) -> Flags:
        """The results whose image box is too low, and with `outside_too` those out of bounds."""
        small = np.abs(results["box2d"][:, 3] - results["box2d"][:, 1]) < (self.min_height or 0)
        if outside_too and self.bounds:
            small |= ~self.within_bounds(results, of_results=True)
        return np.asarray(small)
