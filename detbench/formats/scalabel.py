"""Scalabel's JSON, in which BDD100K has its tracks: a list of frames, in either spelling."""

import codecs
import zlib
from collections import defaultdict
from itertools import chain, compress
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from detbench.base import limits
from detbench.base.errors import DetbenchError, first_few
from detbench.data.boxes import Boxes
from detbench.formats.folders import Folder, Member
from detbench.formats.json_columns import decode_json, parse_error
from detbench.formats.kitti import numbered_frames
from detbench.formats.source import LoadedBoxes

_Index = Annotated[int, msgspec.Meta(ge=0, le=limits.FRAME_NUMBER)]


class _Box(msgspec.Struct, gc=False):
    x1: float
    y1: float
    x2: float
    y2: float


class _Attributes(msgspec.Struct, gc=False):
    crowd: bool | int | None = None
    older_crowd: bool | int | None = msgspec.field(default=None, name="Crowd")


class _Label(msgspec.Struct, gc=False):
    id: int | str
    category: str
    box2d: _Box | None = None
    attributes: _Attributes | None = None
    score: float | None = None


class _Frame(msgspec.Struct, gc=False):
    video: str | None = msgspec.field(default=None, name="videoName")
    number: _Index | None = msgspec.field(default=None, name="frameIndex")
    video_name: str | None = None
    index: _Index | None = None
    labels: list[_Label] | None = None


class _Document(msgspec.Struct):
    frames: list[_Frame]


def _number(track: int | str) -> int:
    """An id as a number. Digits are one, and any other text gets a checksum."""
    is_digits = isinstance(track, int) or (track.isascii() and track.isdigit() and len(track) < 16)
    if is_digits and abs(int(track)) < limits.WHOLE_NUMBER:
        return int(track)
    text = str(track).encode(errors="replace")
    return -2 - (zlib.crc32(text) << 20 ^ zlib.adler32(text))


def _video(frames: dict[int, list[_Label]], where: str, is_results: bool) -> LoadedBoxes:
    """One video's boxes. A label without `box2d`, such as a lane, is left out."""
    sizes = list(map(len, frames.values()))
    labels = list(chain.from_iterable(frames.values()))

    def each(field: str) -> list[Any]:
        return list(map(attrgetter(field), labels))

    has_box = np.fromiter(map(bool, each("box2d")), bool, len(labels))
    labels = labels if has_box.all() else list(compress(labels, has_box))
    corners = chain.from_iterable(map(msgspec.structs.astuple, each("box2d")))
    columns = {"box2d": np.fromiter(corners, float, 4 * len(labels)).reshape(-1, 4)}
    crowds = [a is not None and bool(a.crowd or a.older_crowd) for a in each("attributes")]
    columns["crowd"] = np.frombuffer(bytes(crowds), bool).astype(float)
    tracks, categories = each("id"), each("category")
    ids = {track: _number(track) for track in set(tracks)}
    columns["id"] = np.fromiter(map(ids.get, tracks), np.int64, len(labels))
    classes = {name: place for place, name in enumerate(sorted(set(categories)))}
    if is_results and None not in (scores := each("score")):
        columns["score"] = np.array(scores, float)
    table: Boxes = numbered_frames(
        np.repeat(np.array(list(frames), np.int64), sizes)[has_box],
        list(classes),
        np.fromiter(map(classes.get, categories), np.int64, len(labels)),
        np.flatnonzero(has_box),
        columns,
    )
    left_out = {"not a box": len(has_box) - len(labels)}
    return LoadedBoxes(table, where, length=max(frames) + 1, left_out=left_out)


def _videos(member: Member, is_results: bool) -> dict[str, LoadedBoxes]:
    try:
        decoded = decode_json(member.read().removeprefix(codecs.BOM_UTF8), list[_Frame] | _Document)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fault = parse_error(error)
        cause = f"{fault.cause} at {fault.path}" if fault.path else error
        raise DetbenchError(f"{member.where} is not Scalabel's list of frames: {cause}") from error
    videos = defaultdict[str, dict[int, list[_Label]]](dict)
    frames = decoded if isinstance(decoded, list) else decoded.frames
    for place, frame in enumerate(frames):
        number = frame.index if frame.number is None else frame.number
        name = frame.video or frame.video_name or member.stem
        if number is None:
            raise DetbenchError(f"{member.where}: entry {place} has no frameIndex")
        if number in videos[name]:
            raise DetbenchError(f"{member.where} has frame {number} of {name} twice")
        videos[name][number] = frame.labels or []
    if len(videos) > 1 and not all(frame.video or frame.video_name for frame in frames):
        raise DetbenchError(f"{member.where} holds several videos, so each frame needs a videoName")
    return {name: _video(own, member.where, is_results) for name, own in videos.items()}


def read_videos(folder: Folder, is_results: bool) -> dict[str, LoadedBoxes]:
    """The boxes of each video, from a file for each or from one file for all."""
    files, videos = folder.by_stem(".json"), dict[str, LoadedBoxes]()
    if not files:
        held = first_few(member.name for member in folder.members) or "nothing"
        raise DetbenchError(f"{folder.where} holds no .json files, only {held}")
    for member in files.values():
        own = _videos(member, is_results)
        if twice := own.keys() & videos.keys():
            raise DetbenchError(
                f"{member.where} and {videos[min(twice)].where} both hold {min(twice)}"
            )
        videos |= own
    return videos
