"""Quaternions as angles, in axes with z up."""

import math

import numpy as np

from detbench.base.arrays import Array, Floats


def _angle(y: Floats, x: Floats) -> Floats:
    """NumPy's last bit depends on the processor, and the labels' hash must not."""
    return np.fromiter(map(math.atan2, y.tolist(), x.tolist()), float, len(x))


def heading(quaternion: Array) -> Floats:
    """The direction on the ground of the rotated x axis. Rows are w, x, y, z, of any length."""
    w, x, y, z = quaternion.T
    return _angle(2 * (x * y + w * z), w * w + x * x - y * y - z * z)


def tilt(quaternion: Array) -> Array:
    """Pitch about y and roll about x. A box is rolled, then pitched, then turned."""
    w, x, y, z = quaternion.T
    across, up = 2 * (y * z + w * x), w * w - x * x - y * y + z * z
    return np.column_stack(
        [_angle(2 * (w * y - x * z), np.sqrt(across**2 + up**2)), _angle(across, up)]
    )


def in_own_axes(offset: Array, yaw: Floats, tilts: Array) -> Array:
    """Offsets from the centres of boxes, along each box's length, width and height."""
    x, y, z = offset.T
    pitch, roll = tilts.T
    x, y = x * np.cos(yaw) + y * np.sin(yaw), y * np.cos(yaw) - x * np.sin(yaw)
    x, z = x * np.cos(pitch) - z * np.sin(pitch), z * np.cos(pitch) + x * np.sin(pitch)
    y, z = y * np.cos(roll) + z * np.sin(roll), z * np.cos(roll) - y * np.sin(roll)
    return np.column_stack([x, y, z])
