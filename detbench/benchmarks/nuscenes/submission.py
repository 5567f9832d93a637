"""A nuScenes results file: one JSON object that lists the boxes of each sample."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError, count, some
from detbench.base.files import PathLike
from detbench.base.parallel import stop_if_abandoned
from detbench.benchmarks.nuscenes.config import ATTRIBUTES
from detbench.benchmarks.nuscenes.tables import Posed, each, solids, vectors
from detbench.data.boxes import Boxes
from detbench.formats.folders import Folder, Member, open_folder
from detbench.formats.recognise import looks_like
from detbench.formats.source import Read
from detbench.results.result import Note

# Python writes an unknown velocity as this bare word, which is not JSON.
_NAN = re.compile(rb"NaN(?=\s*[,\]}])")
# These are never right, and as booleans they are refused with their place.
_INFINITY = re.compile(rb"-?Infinity(?=\s*[,\]}])")
_NULL_VELOCITY = re.compile(rb'"velocity"\s*:\s*\[[^\]]*null')
_NUMBER = re.compile(r"0|[1-9][0-9]{0,14}")
_PIECE_BYTES, _BOXES_AT_ONCE = 1 << 24, 2000
_ATTRIBUTE_CODES = {name: code for code, name in enumerate(ATTRIBUTES)}
COMMANDS = ("nuscenes", "nuscenes-tracking")


class _Box(Posed, gc=False, kw_only=True):
    sample_token: str
    size: tuple[float, float, float]
    velocity: tuple[float | None, float | None]
    num_pts: float = -1


class _Detection(_Box, gc=False, kw_only=True):
    name: str = msgspec.field(name="detection_name")
    score: float | str = msgspec.field(name="detection_score")
    attribute_name: str


class _Track(_Box, gc=False, kw_only=True):
    name: str = msgspec.field(name="tracking_name")
    score: float | str = msgspec.field(name="tracking_score")
    tracking_id: str | int


class _Document(msgspec.Struct):
    results: dict[str, msgspec.Raw]
    meta: Any = None


class Results(NamedTuple):
    """A file whose samples are not decoded yet."""

    where: str
    samples: dict[str, msgspec.Raw]
    meta: Any
    has_null_velocity: bool

    @property
    def holds_tracks(self) -> bool:
        """Whether the first box, if any, is a tracker's."""
        first = next((own for own in map(bytes, self.samples.values()) if b"{" in own), b"")
        return b'"tracking_name"' in first


def results_file(folder: Folder) -> Member:
    members = folder.members if folder.is_one_file else folder.ending(".json")
    # The devkit writes these beside the results.
    members = [each for each in members if not each.stem.startswith("metrics_")] or members
    if len(members) != 1:
        found = some(each.name for each in members) or "none"
        raise DetbenchError(f"{folder.where} must hold one .json file of results; it has {found}")
    return members[0]


def load(member: Member) -> Results:
    text: Any = bytearray()
    for piece in member.pieces(_PIECE_BYTES):
        text += piece if text else piece.removeprefix(codecs.BOM_UTF8)
    has_null_velocity = b"null" in text and bool(_NULL_VELOCITY.search(text))
    if b"NaN" in text:
        text = _NAN.sub(b"null", text)
    if b"Infinity" in text:
        text = _INFINITY.sub(b"true", text)
    try:
        document = msgspec.json.decode(text, type=_Document)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = f'{error}; expected {{"meta": ..., "results": {{sample token: [box, ...]}}}}'
        start = bytes(text[:200])
        if b"\0" in start[:4] or not start.lstrip().startswith(b"{"):
            kind = looks_like(member._replace(unpack=lambda: start))
            cause = "it is not a JSON object in UTF-8" + f". It looks like {kind}" * bool(kind)
        raise DetbenchError(f"{member.where}: {cause}") from error
    return Results(member.where, document.results, document.meta, has_null_velocity)


def meta_of(path: PathLike) -> Any:
    with open_folder(path, streamed=True) as folder:
        return load(results_file(folder)).meta


class Decoded(NamedTuple):
    """The boxes are sound only if there are no problems. `oddities` counts boxes, by note."""

    boxes: Boxes
    problems: list[str]
    oddities: Counter[str]


class _Decoder:
    def __init__(self, results: Results, as_tracks: bool, most: int) -> None:
        self.results, self.as_tracks, self.most = results, as_tracks, most
        self.problems: list[str] = []
        self.oddities: Counter[str] = Counter()
        self.classes: dict[str, int] = {}
        self.ids: dict[str | int, int] = {}
        self.sizes: list[int] = []

    def _sample(self, token: str, decoder: Any) -> list[Any]:
        where = f"{self.results.where}, sample {token}"
        try:
            boxes: list[Any] = decoder.decode(self.results.samples[token])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause, _, path = (
                str(error)
                .replace("got `null`", "got NaN or null")
                .replace("got `bool`", "got an infinite number or a boolean")
                .partition(" - at `$[")
            )
            place, _, field = path.rstrip("`").partition("]")
            where += f", box {int(place) + 1}{field.replace('.', ', ')}" if place else ""
            self.problems.append(f"{where}: {cause}")
            return []
        if len(boxes) > self.most:
            self.problems.append(
                f"{where}: {count(len(boxes), 'box')}, but the limit is {self.most} a sample. Keep "
                "the best, or set max_boxes in a config"
            )
            return []
        if others := set(each(boxes, "sample_token")) - {token}:
            self.problems.append(f"{where}: a box has the sample_token of another, {min(others)}")
        if not self.as_tracks and (odd := set(each(boxes, "attribute_name")) - {*ATTRIBUTES}):
            listed = ", ".join(ATTRIBUTES[1:])
            self.problems.append(
                f'{where}: the attribute {min(odd)!r} is not "" or one of {listed}'
            )
        if str in map(type, each(boxes, "score")):
            self._convert_scores(boxes, where)
        return boxes

    def _convert_scores(self, boxes: list[Any], where: str) -> None:
        for place, box in enumerate(boxes, 1):
            self.oddities["text-scores"] += isinstance(box.score, str)
            try:
                box.score = float(np.asarray_chkfinite(float(box.score)))
            except ValueError:
                self.problems.append(f"{where}, box {place}: the score {box.score!r} is no number")
                box.score = 0.0

    def batches(self, tokens: Sequence[str]) -> Iterator[Columns]:
        """Few decoded boxes live at once, which saves time as well as memory."""
        decoder = msgspec.json.Decoder(list[_Track] if self.as_tracks else list[_Detection])
        waiting: list[Any] = []
        for token in tokens:
            boxes = self._sample(token, decoder) if token in self.results.samples else []
            self.sizes.append(len(boxes))
            waiting += boxes
            if len(waiting) >= _BOXES_AT_ONCE:
                stop_if_abandoned()
                yield self._columns(waiting)
                waiting = []
        yield self._columns(waiting)

    def _columns(self, boxes: list[Any]) -> Columns:
        turns = vectors(boxes, "rotation", 4)
        upright, upside_down = (
            np.abs(turns[:, [0, 3]]).max(axis=1),
            np.abs(turns[:, 1:3]).max(axis=1),
        )
        self.oddities["zero-rotation"] += int(np.count_nonzero(~turns.any(axis=1)))
        self.oddities["quaternion-order"] += int(np.count_nonzero(upside_down > upright))
        columns = {
            "label": _codes(each(boxes, "name"), self.classes),
            "box3d": solids(boxes, turns, vectors(boxes, "size", 3)),
            "score": np.array(each(boxes, "score"), float),
            "velocity": vectors(boxes, "velocity", 2),
            "points": np.array(each(boxes, "num_pts"), float).clip(-1, 2**31).astype(np.int64),
        }
        if self.as_tracks:
            return columns | {"id": _codes(each(boxes, "tracking_id"), self.ids)}
        codes = [_ATTRIBUTE_CODES.get(name, 0) for name in each(boxes, "attribute_name")]
        return columns | {"attribute": np.array(codes, np.int64)}


def _codes(values: list[Any], known: dict[Any, int]) -> Array:
    for value in dict.fromkeys(values):
        known.setdefault(value, len(known))
    return np.fromiter(map(known.__getitem__, values), np.int64, len(values))


def _track_numbers(ids: list[str | int]) -> Array:
    """The ids themselves if they are all plain numbers; else 1, 2, 3 as they first appear."""
    texts = list(map(str, ids))
    if len(set(texts)) == len(texts) and all(map(_NUMBER.fullmatch, texts)):
        return np.array(list(map(int, texts)), np.int64)
    return np.arange(1, len(ids) + 1)


def decode(results: Results, tokens: Sequence[str], as_tracks: bool, most: int) -> Decoded:
    """The boxes of these samples as written. The frames count through `tokens`."""
    decoder = _Decoder(results, as_tracks, most)
    parts = list(decoder.batches(tokens))
    columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in [*parts[0]]}
    frames, sizes = np.arange(len(tokens)), np.array(decoder.sizes, np.int64)
    frame = np.repeat(frames, sizes)
    if as_tracks:
        columns["id"] = _track_numbers(list(decoder.ids))[columns["id"]]
    else:
        in_file = {token: at for at, token in enumerate(results.samples)}
        columns["position"] = np.array([in_file.get(token, -1) for token in tokens], float)[frame]
    if (columns["points"] == -1).all():
        del columns["points"]
    row = np.arange(1, len(frame) + 1) - (np.cumsum(sizes) - sizes)[frame]
    boxes = Boxes.build(frames, frame, decoder.classes, columns.pop("label"), row, columns)
    return Decoded(boxes, decoder.problems, decoder.oddities)


def notes_on(decoded: Decoded) -> list[Note]:
    effects = {
        "text-scores": "a score in quotes, which is read as the number",
        "zero-rotation": "a rotation of all zeros, which is scored as heading 0",
    }
    notes = [
        Note(code, f"{count(decoded.oddities[code], 'box')} with {effect}.")
        for code, effect in effects.items()
        if decoded.oddities[code]
    ]
    if decoded.oddities["quaternion-order"] > len(decoded.boxes) / 2:
        message = (
            "Most boxes are upside down, as when a quaternion is written x, y, z, w. nuScenes "
            "wants w, x, y, z; as it is, the headings are wrong."
        )
        notes.append(Note("quaternion-order", message))
    return notes


def read(results: Results, tokens: Sequence[str], as_tracks: bool, most: int) -> Read:
    decoded = decode(results, tokens, as_tracks, most)
    if decoded.problems and results.holds_tracks != as_tracks and "_name`" in decoded.problems[0]:
        held = "detections" if as_tracks else "tracks"
        command = COMMANDS[not as_tracks]
        raise DetbenchError(f"{results.where} holds {held}: use `detbench {command}`")
    if decoded.problems:
        more = len(decoded.problems) - 1
        rest = f" (and {count(more, 'more problem')}, which `detbench check` lists)" * bool(more)
        raise DetbenchError(decoded.problems[0] + rest)
    message = f'{results.where} has no "meta". No score needs it, but the devkit and the server do.'
    notes = notes_on(decoded) + [Note("no-meta", message)] * (results.meta is None)
    return Read(decoded.boxes, results.where, notes)
