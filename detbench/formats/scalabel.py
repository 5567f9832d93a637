"""Scalabel's JSON, in which BDD100K has its tracks: a list of frames, in either spelling."""

import codecs
import zlib
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Flags, Ints, dense_codes, group_offsets, joined_ranges
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.data.boxes import is_whole
from detbench.formats.folders import Folder, Member
from detbench.formats.json_columns import NAME, Scanner, decode_json, parse_error
from detbench.formats.kitti import numbered_frames
from detbench.formats.source import LoadedBoxes

_CORNERS, _CROWDS = ("x1", "y1", "x2", "y2"), ("crowd", "Crowd")
_VIDEOS, _NUMBERS = ("videoName", "video_name"), ("frameIndex", "index")
_LABEL = {"id": NAME, "category": NAME, "attributes": dict.fromkeys(_CROWDS, NAME)}
_SCANNER = Scanner(
    dict.fromkeys(_VIDEOS, NAME)
    | dict.fromkeys(_NUMBERS, 1)
    | {"labels": [_LABEL | {"box2d": dict.fromkeys(_CORNERS, 1), "score": 1}]}
)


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
    number: float | None = msgspec.field(default=None, name="frameIndex")
    video_name: str | None = None
    index: float | None = None
    labels: list[_Label] | None = None


class _Document(msgspec.Struct):
    frames: list[_Frame]


class _Columns(NamedTuple):
    """A file's frames and labels. What is absent is not finite, or is the place of None.

    videos, numbers: [frame, spelling].
    frame: each label's frame, as its place in the file.
    texts: the values that `videos`, `ids` and `categories` hold the places of.
    """

    videos: Ints
    numbers: Array
    frame: Ints
    ids: Ints
    categories: Ints
    box2d: Array
    crowd: Flags
    score: Array
    texts: list[Any]


def _scanned(text: bytes) -> _Columns | None:
    """The columns by the compiled scan, or None unless every label is plain and has a box."""
    if not (scan := _SCANNER.scan(text)):
        return None
    texts, owner = [*scan.texts, None], scan.values[:, _SCANNER.columns["labels"]]
    is_frame = np.isinf(owner)
    frames, labels = scan.values[is_frame], scan.values[~is_frame]

    def numbers(rows: Array, *fields: str) -> Array:
        return rows.take([_SCANNER.columns[field] for field in fields], axis=1)

    def places(rows: Array, *fields: str) -> Ints:
        return np.minimum(numbers(rows, *fields), len(scan.texts)).astype(np.int64)

    def are(found: Ints, *kinds: type) -> bool:
        return all(type(texts[place]) in kinds for place in dense_codes(found.ravel())[0].tolist())

    videos, crowds = places(frames, *_VIDEOS), places(labels, *_CROWDS)
    (ids, categories), box2d = places(labels, "id", "category").T, numbers(labels, *_CORNERS)
    if not (
        np.isfinite(box2d).all()
        and are(ids, int, str)
        and are(categories, str)
        and are(videos, str, type(None))
        and are(crowds, bool, int, type(None))
    ):
        return None
    frame = (np.cumsum(is_frame) - 1)[~is_frame]
    crowd = np.logical_or(*np.array(list(map(bool, texts)))[crowds.T])
    of_labels = frame, ids, categories, box2d, crowd, numbers(labels, "score")[:, 0]
    return _Columns(videos, numbers(frames, *_NUMBERS), *of_labels, texts)


def _decoded(text: bytes, where: str) -> _Columns:
    """The columns by msgspec, which takes every valid file and says what is wrong with another."""
    try:
        decoded = decode_json(text, list[_Frame] | _Document)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fault = parse_error(error)
        cause = f"{fault.cause} at {fault.path}" if fault.path else error
        raise DetbenchError(f"{where} is not Scalabel's list of frames: {cause}") from error
    frames: list[_Frame] = decoded if isinstance(decoded, list) else decoded.frames
    labels, known = [label for frame in frames for label in frame.labels or ()], dict[Any, int]()

    def places(values: list[Any]) -> Ints:
        return np.array([known.setdefault(value, len(known)) for value in values], np.int64)

    boxes = [msgspec.structs.astuple(b) if (b := label.box2d) else [np.nan] * 4 for label in labels]
    crowds = [bool((a := label.attributes) and (a.crowd or a.older_crowd)) for label in labels]
    return _Columns(
        places([name for f in frames for name in (f.video, f.video_name)]).reshape(-1, 2),
        np.array([(frame.number, frame.index) for frame in frames], float).reshape(-1, 2),
        np.repeat(np.arange(len(frames)), [len(frame.labels or ()) for frame in frames]),
        places([label.id for label in labels]),
        places([label.category for label in labels]),
        np.array(boxes, float).reshape(-1, 4),
        np.array(crowds, bool),
        np.array([label.score for label in labels], float),
        list(known),
    )


def _number(track: int | str) -> int:
    """An id as a number. Digits are one, and any other text gets a checksum."""
    is_digits = isinstance(track, int) or (track.isascii() and track.isdigit() and len(track) < 16)
    if is_digits and abs(int(track)) < limits.WHOLE_NUMBER:
        return int(track)
    text = str(track).encode(errors="replace")
    return -2 - (zlib.crc32(text) << 20 ^ zlib.adler32(text))


def _frame_numbers(file: _Columns, where: str) -> Ints:
    newer, older = file.numbers.T
    numbers = np.where(np.isfinite(newer), newer, older)
    is_valid = is_whole(numbers) & (numbers >= 0) & (numbers <= limits.FRAME_NUMBER)
    if not is_valid.all():
        raise DetbenchError(
            f"{where}: entry {is_valid.argmin()} has no frameIndex that is a whole number from 0 "
            f"to {limits.FRAME_NUMBER:,}"
        )
    return np.asarray(numbers, np.int64)


def _frames_by_video(file: _Columns, numbers: Ints, member: Member) -> dict[str, list[int]]:
    """The places in the file of each video's frames."""
    names = [file.texts[newer] or file.texts[older] for newer, older in file.videos.tolist()]
    videos, stem = defaultdict[str, dict[int, int]](dict), member.stem
    for place, (name, number) in enumerate(zip(names, numbers.tolist(), strict=True)):
        if videos[name or stem].setdefault(number, place) != place:
            raise DetbenchError(f"{member.where} has frame {number} of {name or stem} twice")
    if len(videos) > 1 and not all(names):
        raise DetbenchError(f"{member.where} holds several videos, so each frame needs a videoName")
    return {name: list(places.values()) for name, places in videos.items()}


def _videos(member: Member, is_results: bool) -> dict[str, LoadedBoxes]:
    text = member.read().removeprefix(codecs.BOM_UTF8)
    file = _scanned(text) or _decoded(text, member.where)
    numbers = _frame_numbers(file, member.where)
    offsets = group_offsets(file.frame, len(numbers))
    sizes = np.diff(offsets)

    def video(frames: list[int]) -> LoadedBoxes:
        """One video's boxes. A label without `box2d`, such as a lane, is left out."""
        labels = joined_ranges(offsets[frames], sizes[frames])
        has_box = ~np.isnan(file.box2d[labels, 0])
        rows = labels[has_box]
        (tracks, track), (classes, label) = map(
            dense_codes, (file.ids[rows], file.categories[rows])
        )
        ids = np.array([_number(file.texts[place]) for place in tracks.tolist()], np.int64)
        columns = {"box2d": file.box2d[rows], "crowd": file.crowd[rows] * 1.0, "id": ids[track]}
        if is_results and np.isfinite(file.score[rows]).all():
            columns["score"] = file.score[rows]
        names, frame = [file.texts[place] for place in classes.tolist()], numbers[file.frame[rows]]
        boxes = numbered_frames(frame, names, label, np.flatnonzero(has_box), columns)
        length, left_out = int(numbers[frames].max()) + 1, {"not a box": len(labels) - len(rows)}
        return LoadedBoxes(boxes, member.where, length=length, left_out=left_out)

    return {name: video(frames) for name, frames in _frames_by_video(file, numbers, member).items()}


def read_videos(folder: Folder, is_results: bool) -> dict[str, LoadedBoxes]:
    """The boxes of each video, from a file for each or from one file for all."""
    files, videos = list(folder.by_stem(".json").values()), dict[str, LoadedBoxes]()
    if not files:
        held = first_few(member.name for member in folder.members) or "nothing"
        raise DetbenchError(f"{folder.where} holds no .json files, only {held}")
    by_file = in_threads(partial(_videos, is_results=is_results), files)
    for member, own in zip(files, by_file, strict=True):
        if twice := own.keys() & videos.keys():
            raise DetbenchError(
                f"{member.where} and {videos[min(twice)].where} both hold {min(twice)}"
            )
        videos |= own
    if unboxed := sum(video.left_out["not a box"] for video in videos.values()):
        if not any(len(video.boxes) for video in videos.values()):
            raise DetbenchError(f"no label in {folder.where} has a box2d, with x1, y1, x2 and y2")
        message = f"Left out {pluralise(unboxed, 'label')} without a box2d in {folder.where}."
        notes = [Note("unlisted-labels", message)]
        videos |= {n: v._replace(notes=notes) for n, v in videos.items() if v.left_out["not a box"]}
    return videos
