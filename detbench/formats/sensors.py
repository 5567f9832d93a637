"""A frame's camera image, LiDAR scan and calibration, wherever they lie under a data root."""

import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, needs_extra
from detbench.base.parallel import cached_property
from detbench.data.drives import SEPARATOR
from detbench.formats import times
from detbench.formats.folders import Folder, Member
from detbench.formats.mot import half_way
from detbench.formats.source import ONLY_SEQUENCE
from detbench.formats.yolo import PICTURES

SCANS = (".bin", ".npy")
# From a LiDAR's axes to the camera's, if the two stood in one place.
_TURN = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], float)
# KITTI's tracking files have other keys, and no colon after them.
_MATRICES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
_TRACKING_KEYS = {"R_rect": "R0_rect", "Tr_velo_cam": "Tr_velo_to_cam"}
_USUAL_FOLDERS = {"image_2", "image_02", "img1", "images", "JPEGImages", "velodyne", "points"}
# KITTI's test frames have the training frames' numbers, and its right camera sees from elsewhere.
_OTHER_FOLDERS = {"testing", "image_3", "image_03", "prev_2", "prev_3", "instances", "masks"}
_WORD = re.compile(r"[^\W_]+")
_DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)\b")
_NUMBERED = re.compile(r".*[_-]([0-9]{6,})")


class Sensors(NamedTuple):
    """What the sensors saw in one frame, in the axes of the 3D boxes. Any may be None.

    projection: the 3 x 4 matrix from those axes to the image.
    """

    image: Member | None = None
    points: Array | None = None
    projection: Array | None = None


def read_image(member: Member) -> Any:
    """A picture as a Pillow image, turned as it is shown."""
    with needs_extra("report"):
        from PIL import Image, ImageOps
    try:
        return (ImageOps.exif_transpose(Image.open(io.BytesIO(member.read())))).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise DetbenchError(f"{member.where}: not a readable picture") from error


def read_scan(member: Member) -> Array:
    """The x, y and z of a scan's points. A .bin file has 3 to 6 float32 values for each."""
    data = member.read()
    if member.name.endswith(".npy"):
        with suppress(ValueError, EOFError, IndexError):
            return np.asarray(np.load(io.BytesIO(data), allow_pickle=False)[:, [0, 1, 2]], float)
        raise DetbenchError(f"{member.where}: not an array with a row for each point")
    values = np.frombuffer(data, "<f4", len(data) // 4)
    tables = [
        values.reshape(-1, size)[:, :3] for size in (4, 5, 3, 6) if len(data) % (4 * size) == 0
    ]
    if not tables:
        raise DetbenchError(f"{member.where}: not a scan of 3 to 6 float32 values for each point")
    tables = [table[np.isfinite(table).all(axis=1)].astype(float) for table in tables]
    # Under a wrong count, the other axes get into the column of z, which spreads least.
    return min(tables, key=lambda table: np.abs(np.diff(table[:, 2])).sum() / max(len(table), 1))


def read_calibration(member: Member) -> tuple[Array, Array]:
    """A KITTI file's projection of the left colour camera, and its 4 x 4 matrix from the LiDAR."""
    rows = (line.replace(":", " ").split() for line in member.text().splitlines())
    values = {_TRACKING_KEYS.get(row[0], row[0]): row[1:] for row in rows if row}
    matrices = []
    for key, shape in _MATRICES.items():
        try:
            matrices.append(np.array(values[key], float).reshape(shape))
        except (KeyError, ValueError) as error:
            size = f"{shape[0]} x {shape[1]}"
            raise DetbenchError(f"{member.where} has no line {key} with a {size} matrix") from error
    projection, rectifying, to_camera = matrices
    return projection, np.vstack([rectifying @ to_camera, [0, 0, 0, 1]])


def _key(name: str) -> str:
    return name.lstrip("0")


def _by_name(members: list[Member]) -> Mapping[str, list[Member]]:
    """The files by each name that their frame may have."""
    named = defaultdict(list)
    for member in members:
        if _OTHER_FOLDERS.isdisjoint(member.name.split("/")):
            named[_key(member.stem)].append(member)
            # As in COCO_val2014_000000000042.jpg, and as tracking numbers 1700000000.1.bin.
            if numbered := _NUMBERED.fullmatch(member.stem):
                named[f"#{_key(numbered[1])}"].append(member)
            elif "." in member.stem and (time := times.as_numbers([member.stem])) is not None:
                named[f"#{_key(str(time[0]))}"].append(member)
    return named


def _video_of(member: Member) -> str | None:
    """The sequence of a file that lies as KITTI tracking's or MOTChallenge's do."""
    *_, outer, inner, _ = ["", "", *os.path.abspath(member.where).split(os.sep)]
    if inner == "img1":
        return outer
    return inner if outer in _USUAL_FOLDERS and inner.isdigit() else None


class Frames(NamedTuple):
    """What a run tells of its frames, by which their files are found.

    labels: the end of the labels' path. Of images/train and images/val, labels/val has the second.
    file_names: the stem of each frame's files, where that is not its name.
    lengths: the number of frames of each sequence.
    recur: whether frames of one name are in several sequences.
    in_lidar_axes: whether the boxes were given in the LiDAR's frame, and not in the camera's.
    """

    labels: str = ""
    file_names: Mapping[str, str] = {}
    lengths: Mapping[str, int] = {}
    recur: bool = False
    in_lidar_axes: bool = False


class DataRoot:
    """The files under a root, by the frame that each is named after."""

    def __init__(self, folder: Folder, frames: Frames) -> None:
        self._frames, self._words = frames, set(_WORD.findall(frames.labels))
        self._calibrations = defaultdict[str, list[Member]](list)
        for member in folder.ending(".txt"):
            if "calib" in member.name and _OTHER_FOLDERS.isdisjoint(member.name.split("/")):
                self._calibrations[member.stem].append(member)
        self._pictures = _by_name([m for suffix in PICTURES for m in folder.ending(suffix)])
        self._scans = _by_name([m for suffix in SCANS for m in folder.ending(suffix)])

    @cached_property
    def _videos(self) -> Counter[str | None]:
        """The number of pictures of each video."""
        return Counter(map(_video_of, {m for named in self._pictures.values() for m in named}))

    @cached_property
    def _frames_before(self) -> Mapping[str, int]:
        """For each sequence that is the second half of a video here, the frames of the first."""
        whole = {_DETECTOR.sub("", video): size for video, size in self._videos.items() if video}
        return {
            sequence: half_way(size)
            for sequence, length in self._frames.lengths.items()
            if length == (size := whole.get(_DETECTOR.sub("", sequence), 0)) - half_way(size)
        }

    def _is_within(self, member: Member, sequence: str) -> bool:
        # MOT17 has each video three times, under the names of its detectors.
        folders = os.path.abspath(member.where).split(os.sep)[-2 - member.name.count("/") - 1 : -1]
        return _DETECTOR.sub("", sequence) in (_DETECTOR.sub("", folder) for folder in folders)

    def _candidates(
        self, files: Mapping[str, list[Member]], sequence: str, frame: str
    ) -> list[Member]:
        key = _key(self._frames.file_names.get(frame, frame))
        if sequence in self._frames_before:
            key = str(int(frame) + self._frames_before[sequence])
        if whole := files.get(_key(f"{sequence}{SEPARATOR}{frame}")):
            return whole
        named = files.get(key) or files.get(f"#{key}", [])
        within = [member for member in named if sequence and self._is_within(member, sequence)]
        if not within and not self._frames.recur:
            within = [member for member in named if _video_of(member) is None]
            # Frames of no name go with the root's only video. One of another name is not theirs.
            if sequence in ("", ONLY_SEQUENCE, "gt") and len(self._videos) <= 1:
                within = named
        return within

    def _find(self, files: Mapping[str, list[Member]], sequence: str, frame: str) -> Member | None:
        def merit(member: Member) -> tuple[bool, int]:
            folder = member.name.rpartition("/")[0]
            is_usual = not _USUAL_FOLDERS.isdisjoint(folder.split("/"))
            return is_usual, len(self._words.intersection(_WORD.findall(folder)))

        ranked = sorted(self._candidates(files, sequence, frame), key=merit, reverse=True)
        # MOT17's copies of a video, and one picture in two formats, are the same.
        best = (member.name for member in ranked if merit(member) == merit(ranked[0]))
        if len({_DETECTOR.sub("", name.rpartition(".")[0]) for name in best}) > 1:
            raise DetbenchError(
                f"frame {frame} may be {ranked[0].where} or {ranked[1].where}; give --data the "
                "folder that is meant"
            )
        return ranked[0] if ranked else None

    def _calibration(self, seen: Member, sequence: str) -> Member | None:
        """The calibration nearest to an image or a scan. In tracking a sequence has only one."""
        named = [*self._calibrations.get(seen.stem, []), *self._calibrations.get(sequence, [])]
        parts = set(enumerate(seen.name.split("/")))
        return max(
            named, key=lambda m: len(parts & set(enumerate(m.name.split("/")))), default=None
        )

    def has(self, sequence: str, frame: str) -> bool:
        return any(
            self._candidates(kind, sequence, frame) for kind in (self._pictures, self._scans)
        )

    def sensors(self, sequence: str, frame: str) -> Sensors:
        image, scan = (self._find(kind, sequence, frame) for kind in (self._pictures, self._scans))
        calibration = self._calibration(seen, sequence) if (seen := image or scan) else None
        projection, to_boxes = None, _TURN
        if calibration:
            projection, to_camera = read_calibration(calibration)
            if self._frames.in_lidar_axes:
                projection = projection @ to_camera @ _TURN.T
            else:
                to_boxes = to_camera
        points = read_scan(scan) @ to_boxes[:3, :3].T + to_boxes[:3, 3] if scan else None
        return Sensors(image, points, projection)
