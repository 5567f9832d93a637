"""The convention of a table's 3D boxes, where neither its headings nor the user state one."""

import math

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.data.columns import NO_BOX3D
from detbench.data.layout import Layout

_SAMPLE = 20_000
_SENSOR_HEIGHT, _NEAR = 3.5, 5.0  # metres


def _axes(box: Array) -> str | None:
    """Which axis is up. Things on the ground spread along the other two, and hardly along it."""
    x, y, z = box[:, :3].T
    depth, reach = np.quantile([np.abs(z), np.hypot(x, y)], 0.9, axis=1)
    if y.std() > max(3 * z.std(), 2) or depth < _SENSOR_HEIGHT < _NEAR < reach:
        return "lidar"
    return "camera" if z.std() > max(3 * y.std(), 2) else None


def shown_by(box3d: Array, named: Layout, stated: Layout, of_labels: Layout | None) -> Layout:
    """The layout that a table implies: what its headings name, and else what its numbers show.

    Results whose numbers show nothing are as the labels are. The unit of the yaw goes by the labels
    alone, since results in another unit than theirs are a mistake to be reported.
    """
    box = box3d[:: max(1, len(box3d) // _SAMPLE)]
    box = box[np.isfinite(box).all(axis=1) & (box[:, 0] != NO_BOX3D[0])]
    if stated.axes and stated.axes != named.axes:
        named = Layout(yaw_unit=named.yaw_unit)
    if not len(box):
        return named
    axes = _axes(box) or (of_labels and of_labels.axes)
    if axes == "lidar" and not (named.axes or stated.axes):
        named = msgspec.structs.replace(named, axes="lidar", origin="center")
    is_degrees = np.mean(np.abs(box[:, 6]) > 4 * math.pi) > 0.1
    if is_degrees and not named.yaw_unit and (not of_labels or of_labels.yaw_unit == "degrees"):
        named = msgspec.structs.replace(named, yaw_unit="degrees")
    return named
