"""A made-up camera image, LiDAR scan and calibration for one frame of the KITTI sample."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

GROUND = 1.7  # metres below the camera
_FACES = ((0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7), (4, 5, 6, 7))
_PAINT = {"Car": (70, 80, 100), "Pedestrian": (150, 120, 90), "Cyclist": (90, 130, 100)}
# The LiDAR stands 0.27 m behind the camera and 0.08 m above it.
_TO_CAMERA = np.array([[0, -1, 0, 0], [0, 0, -1, -0.08], [1, 0, 0, -0.27]])


def _corners(box: np.ndarray) -> np.ndarray:
    x, y, z, height, width, length, yaw = box
    u, v = np.tile([1, 1, -1, -1], 2) * length / 2, np.tile([1, -1, -1, 1], 2) * width / 2
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.column_stack(
        [x + u * cos + v * sin, y - np.repeat([0, height], 4), z - u * sin + v * cos]
    )


def _image(objects: list, projection: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Shaded blocks on a road, the far faces first."""
    image = Image.new("RGB", size, (205, 220, 235))
    pen = ImageDraw.Draw(image)
    pen.rectangle([0, projection[1, 2], *size], (175, 175, 170))
    faces = [(n, _corners(box)[list(f)], i) for n, box in objects for i, f in enumerate(_FACES)]
    for name, face, index in sorted(faces, key=lambda each: -np.linalg.norm(each[1].mean(axis=0))):
        seen = face @ projection[:, :3].T
        shade = tuple(value + 12 * index for value in _PAINT[name])
        pen.polygon((seen[:, :2] / seen[:, 2:]).round().ravel().tolist(), shade)
    return image


def _scan(objects: list) -> np.ndarray:
    """Where each beam first meets a box or the ground, in the LiDAR's axes."""
    across, down = (
        a.ravel() for a in np.meshgrid(np.arange(-0.9, 0.9, 0.006), np.arange(-0.02, 0.3, 0.01))
    )
    rays = np.column_stack([across, down, np.ones(len(down))])
    reach = np.where(down > 0.015, GROUND / np.maximum(down, 0.015), np.inf)
    for _, (x, y, z, height, width, length, yaw) in objects:
        turn = np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, 1, 0], [-np.sin(yaw), 0, np.cos(yaw)]])
        # A little within the box, as a real object is.
        centre, half = (
            np.array([x, y - height / 2, z]) @ turn,
            0.47 * np.array([length, height, width]),
        )
        with np.errstate(divide="ignore"):
            ends = np.sort(
                [(centre - half) / (rays @ turn), (centre + half) / (rays @ turn)], axis=0
            )
        enters, leaves = ends[0].max(axis=1), ends[1].min(axis=1)
        reach = np.where(enters < leaves, np.minimum(reach, enters), reach)
    points = (rays[reach < 80] * reach[reach < 80, None] - _TO_CAMERA[:, 3]) @ _TO_CAMERA[:, :3]
    return (np.column_stack([points, np.full(len(points), 0.5)]).round(2) + 0.0).astype("<f4")


def sensor_sample(
    root: Path, name: str, objects: list, projection: np.ndarray, size: tuple[int, int]
) -> None:
    for folder in ("image_2", "velodyne", "calib"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    _image(objects, projection, size).save(root / f"image_2/{name}.png")
    _scan(objects).tofile(root / f"velodyne/{name}.bin")
    matrices = {"P2": projection, "R0_rect": np.eye(3), "Tr_velo_to_cam": _TO_CAMERA}
    lines = (f"{key}: {' '.join(f'{v:g}' for v in m.ravel())}\n" for key, m in matrices.items())
    (root / f"calib/{name}.txt").write_text("".join(lines))
