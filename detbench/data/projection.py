"""The corners of 3D boxes, their edges in a camera's image, and the points within them."""

import numpy as np

from detbench.base.arrays import Array, Ints

# The corners of the bottom face and then of the top one, each starting at the front.
_ALONG, _ACROSS = np.tile([1, 1, -1, -1], 2) / 2, np.tile([1, -1, -1, 1], 2) / 2
_UP = np.repeat([0, 1], 4)
# The twelve edges, and a diagonal that marks the front.
_EDGES = np.array(
    [[0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 0], [1, 2, 3, 0, 5, 6, 7, 4, 4, 5, 6, 7, 5]]
)
_NEAR = 0.1  # metres in front of the camera


def corners(box3d: Array) -> Array:
    """The corners as [box, corner, axis]."""
    x, y, z, height, width, length, yaw = box3d.T[:, :, None]
    along, across, cos, sin = _ALONG * length, _ACROSS * width, np.cos(yaw), np.sin(yaw)
    axes = x + along * cos + across * sin, y - _UP * height, z - along * sin + across * cos
    return np.stack(axes, axis=-1)


def from_above(box3d: Array) -> Array:
    """A line of (x, z) for each box: around it, and from the middle of its front to its centre."""
    ground = corners(box3d)[:, :4, ::2]
    front, centre = ground[:, :2].mean(axis=1, keepdims=True), ground.mean(axis=1, keepdims=True)
    return np.hstack([front, ground[:, [1, 2, 3, 0]], front, centre])


def edges_in_image(box3d: Array, projection: Array) -> Array:
    """The edges as [box, edge, end, axis], cut off at the camera. One behind it is NaN."""
    ends = (corners(box3d) @ projection[:, :3].T + projection[:, 3])[:, _EDGES.T]
    others = ends[:, :, ::-1]
    depth, other_depth = ends[..., 2:], others[..., 2:]
    with np.errstate(all="ignore"):
        share = np.where(depth < _NEAR, (_NEAR - depth) / (other_depth - depth), 0)
        ends = ends + np.where(np.maximum(depth, other_depth) > _NEAR, share, np.nan) * (
            others - ends
        )
        return np.asarray(ends[..., :2] / ends[..., 2:])


def points_within(box3d: Array, points: Array) -> Ints:
    """The number of the points in each box."""
    counts = np.zeros(len(box3d), np.int64)
    for place, (x, y, z, height, width, length, yaw) in enumerate(box3d.tolist()):
        dx, dy, dz = (points[np.abs(points[:, 2] - z) <= length + width] - (x, y, z)).T
        cos, sin = np.cos(yaw), np.sin(yaw)
        is_within = (abs(dx * cos - dz * sin) <= length / 2) & (
            abs(dx * sin + dz * cos) <= width / 2
        )
        counts[place] = np.count_nonzero(is_within & (-height <= dy) & (dy <= 0))
    return counts
