"""`Layout`, the way that a source writes boxes, and their conversion to the convention inside."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, expect, expect_strings
from detbench.data.boxes import Boxes, finite_array
from detbench.data.columns import NO_BOX3D, column

LARGEST_FRACTION = 2  # a box in fractions may reach past the edge of its image
SizeOrder: TypeAlias = Literal["hwl", "hlw", "whl", "wlh", "lhw", "lwh"]
Axes: TypeAlias = Literal["camera", "lidar", "left-up"]
Origin: TypeAlias = Literal["bottom", "center"]
YawUnit: TypeAlias = Literal["radians", "degrees"]
BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh"]
CHOICES: dict[str, tuple[str, ...]] = {
    "size_order": get_args(SizeOrder),
    "axes": get_args(Axes),
    "origin": get_args(Origin),
    "yaw_unit": get_args(YawUnit),
    "box_format": get_args(BoxFormat),
}
_BLOCK = 4096


class Layout(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The way that boxes are written. What is left out is the format's, and KITTI's for arrays.

    size_order: the order of the three sizes.
    axes: "camera" (x right, y down, z ahead), "lidar" (x ahead, y left, z up, yaw about z), or
        "left-up" (x left, y up, z ahead, with a LiDAR's yaw).
    origin: whether the position is that of the "bottom" face or the "center".
    yaw_unit, yaw_offset: the unit of the yaw, and degrees to add to it.
    box_format: what the four numbers of an image box are.
    image_size: width and height, if those numbers are fractions of the image.
    rename: class names to replace.
    """

    size_order: SizeOrder | None = None
    axes: Axes | None = None
    origin: Origin | None = None
    yaw_unit: YawUnit | None = None
    yaw_offset: float | None = None
    box_format: BoxFormat | None = None
    image_size: tuple[float, float] | None = None
    rename: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise DetbenchError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        expect("yaw_offset", self.yaw_offset, (Real, type(None)), "a number")
        expect("rename", self.rename, Mapping, "a dict")
        expect_strings("the names in rename", [*self.rename, *self.rename.values()])
        if isinstance(self.yaw_offset, bool) or not math.isfinite(self.yaw_offset or 0):
            raise DetbenchError("yaw_offset must be a finite number")
        size = (1, 1) if self.image_size is None else finite_array(self.image_size, "image_size")
        if len(size) != 2 or not all(0 < side < math.inf for side in size):
            raise DetbenchError("image_size must be a positive width and height")


# The convention used inside.
KITTI = Layout(size_order="hwl", axes="camera", origin="bottom", yaw_unit="radians", yaw_offset=0.0)
CAMERA = Layout(axes="camera")
LIDAR = Layout(size_order="lwh", axes="lidar", origin="center")


def as_layout(given: Layout | None, name: str = "layout") -> Layout:
    expect(name, given, (Layout, type(None)), "a detbench.Layout")
    return given or Layout()


def stated(layout: Layout) -> dict[str, Any]:
    """The settings that a layout does not leave to the format."""
    settings = msgspec.structs.asdict(layout)
    if layout.image_size is not None:
        settings["image_size"] = tuple(np.asarray(layout.image_size).tolist())
    return {name: value for name, value in settings.items() if value not in (None, {})}


def changes(layout: Layout) -> dict[str, object]:
    """The settings that differ from KITTI's, as they stand in a signature."""
    given = msgspec.json.decode(msgspec.json.encode(stated(layout), order="deterministic"))
    names = [name for name in Layout.__struct_fields__ if name in given]
    return {name: given[name] for name in names if given[name] != getattr(KITTI, name)}


def overlay(base: Layout, top: Layout) -> Layout:
    """`base` with the settings that `top` states."""
    return msgspec.structs.replace(base, **stated(top))


def to_camera(boxes: Array, layout: Layout) -> Array:
    """Rows of position, sizes and yaw as x, y, z, h, w, l, yaw in KITTI's convention."""
    layout = overlay(KITTI, layout)
    if all(getattr(layout, name) == value for name, value in stated(KITTI).items()):
        return boxes
    converted = np.empty(boxes.shape)
    # In blocks that stay in the processor's cache, which also spares two copies of the table.
    for start in range(0, len(boxes), _BLOCK):
        converted[start : start + _BLOCK] = _block_to_camera(boxes[start : start + _BLOCK], layout)
    return converted


def _block_to_camera(boxes: Array, layout: Layout) -> Array:
    x, y, z = boxes[:, :3].T
    height, width, length = (boxes[:, 3 + str(layout.size_order).index(side)] for side in "hwl")
    yaw = np.radians(boxes[:, 6]) if layout.yaw_unit == "degrees" else boxes[:, 6]
    yaw = yaw + math.radians(layout.yaw_offset or 0)
    if layout.axes == "lidar":
        x, y, z, yaw = -y, -z, x, -yaw - math.pi / 2
    if layout.axes == "left-up":
        x, y, yaw = -x, -y, -yaw - math.pi / 2
    if layout.origin != "bottom":
        y = y + height / 2
    converted = np.column_stack([x, y, z, height, width, length, yaw])
    unknown = np.flatnonzero(boxes[:, 0] == NO_BOX3D[0])
    converted[unknown] = boxes[unknown]
    return converted


def to_corners(boxes: Array, layout: Layout, native: BoxFormat) -> Array:
    """Image boxes as x1, y1, x2, y2 in pixels."""
    if layout.image_size:
        boxes = boxes * np.tile(layout.image_size, 2)
    box_format = layout.box_format or native
    if box_format == "xyxy":
        return boxes
    corners = boxes.copy()
    # Column by column, which NumPy does far faster than in blocks two wide.
    for axis in (0, 1):
        if box_format == "cxcywh":
            corners[:, axis] -= boxes[:, axis + 2] / 2
        corners[:, axis + 2] += corners[:, axis]
    return corners


def convert(boxes: Boxes, layout: Layout, native: BoxFormat = "xyxy") -> Boxes:
    """The table in the internal convention; `native` is how its source writes image boxes."""
    if native == "xyxy" and layout == Layout():
        return boxes
    if "box2d" in boxes:
        boxes = boxes.with_columns(box2d=to_corners(boxes["box2d"], layout, native))
    if "box3d" in boxes:
        boxes = boxes.with_columns(box3d=to_camera(boxes["box3d"], layout))
    for name, values in boxes.columns.items():
        if column(name).turns and layout.axes == "lidar":
            boxes = boxes.with_columns(**{name: np.column_stack([-values[:, 1], values[:, 0]])})
        if column(name).turns and layout.axes == "left-up":
            boxes = boxes.with_columns(**{name: values * (-1, 1)})
    return replace(boxes, classes=renamed(boxes.classes, layout.rename))


def renamed(classes: Iterable[str], rename: Mapping[str, str]) -> tuple[str, ...]:
    names = {old.casefold(): new for old, new in rename.items()}
    return tuple(names.get(name.casefold(), name) for name in classes)
