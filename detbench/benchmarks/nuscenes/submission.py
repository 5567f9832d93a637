"""A nuScenes results file: one JSON object that lists the boxes of each sample."""

import codecs
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from detbench.base import limits
from detbench.base.arrays import Array, Columns, add_counts
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.base.parallel import in_threads, stop_if_abandoned
from detbench.benchmarks.nuscenes.config import ATTRIBUTES
from detbench.benchmarks.nuscenes.tables import Posed, pluck, solids
from detbench.data.boxes import Boxes
from detbench.formats.folders import Folder, Member, open_folder
from detbench.formats.json_columns import NAME, Scanned, Scanner, decode_json, parse_error
from detbench.formats.recognise import looks_like
from detbench.formats.source import LoadedBoxes

_NUMBER = re.compile(r"0|[1-9][0-9]{0,14}")
_SAMPLES_AT_ONCE = 32
_NUMBERS = {"translation": 3, "size": 3, "rotation": 4, "velocity": 2, "num_pts": 1}
# Among the columns of a scan: all that a box must have, and the three texts.
_NEEDED, _TOKEN, _NAME, _LAST = [*range(10), 13, 14, 15, 16], 14, 15, 16
_NULL_VELOCITY = re.compile(rb'"velocity"\s*:\s*\[[^\]]*null')
_INFINITY = re.compile(rb"Infinity(?=\s*[,\]}])")
# The field of a box that each error is measured on.
SOURCES = {"AVE": "velocity", "AAE": "attribute_name"}
COMMANDS = ("nuscenes", "nuscenes-tracking")


class _Box(Posed, gc=False, kw_only=True):
    sample_token: str
    size: tuple[float, float, float]
    velocity: tuple[float | None, float | None] | UnsetType = UNSET
    num_pts: float = -1


class _Detection(_Box, gc=False, kw_only=True):
    name: str = msgspec.field(name="detection_name")
    score: float | str = msgspec.field(name="detection_score")
    last: str | UnsetType = msgspec.field(name="attribute_name", default=UNSET)


class _Track(_Box, gc=False, kw_only=True):
    name: str = msgspec.field(name="tracking_name")
    score: float | str = msgspec.field(name="tracking_score")
    last: str | int = msgspec.field(name="tracking_id")


class Decoded(NamedTuple):
    """Boxes, which are sound only if there are no problems. `oddities` counts boxes, by note."""

    boxes: Boxes
    problems: list[str]
    oddities: Counter[str]


class _Part(NamedTuple):
    """Some samples. The columns `label` and `last` hold places in `texts`."""

    columns: Columns
    texts: list[Any]
    sizes: list[int]
    problems: list[str]
    oddities: Counter[str]


def _used(codes: Array) -> list[int]:
    return [*np.flatnonzero(np.bincount(codes.astype(int, copy=False))).tolist()]


class _Reader:
    def __init__(
        self,
        samples: Mapping[str, Any],
        as_tracks: bool,
        most: int,
        where: str,
        unused: Collection[str],
    ) -> None:
        self.unused = unused
        self.samples, self.as_tracks, self.most, self.where = samples, as_tracks, most, where
        task, last = ("tracking", "tracking_id") if as_tracks else ("detection", "attribute_name")
        texts = dict.fromkeys(("sample_token", f"{task}_name", last), NAME)
        self.scanner = Scanner({**_NUMBERS, f"{task}_score": 1, **texts})
        self.kind = list[_Track] if as_tracks else list[_Detection]

    def _is_sound(self, scan: Scanned, token: str) -> bool:
        values, texts, _ = scan
        if len(values) > self.most or not np.isfinite(values[:, _NEEDED]).all():
            return False
        tokens, names, lasts = (
            [texts[code] for code in _used(values[:, column])] for column in (_TOKEN, _NAME, _LAST)
        )
        return (
            tokens in ([], [token])
            and all(type(name) is str for name in names)
            and all(type(v) in (str, int) if self.as_tracks else v in ATTRIBUTES for v in lasts)
            and (
                "velocity" in self.unused
                or not np.isinf(values[:, self.scanner.columns["velocity"]]).any()
            )
            and not np.isnan(values[:, self.scanner.columns["num_pts"]]).any()
        )

    def _explained(self, token: str, problems: list[str], oddities: Counter[str]) -> list[Any]:
        """The boxes as the library decodes them, with whatever is wrong added to `problems`."""
        where = f"{self.where}, sample {token}"
        try:
            boxes: list[Any] = decode_json(bytes(self.samples[token]), self.kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            fault = parse_error(error)
            if fault.entry is not None:
                where += f", box {fault.entry + 1}{fault.field.replace('.', ', ')}"
            problems.append(f"{where}: {fault.cause}")
            return []
        if len(boxes) > self.most:
            problems.append(
                f"{where}: {pluralise(len(boxes), 'box')}, but the limit is {self.most} a sample. "
                "Keep the best, or set max_boxes in a config"
            )
            return []
        for number, box in enumerate(boxes, 1):
            fields = {"velocity": box.velocity, "attribute_name": box.last}
            if lacking := [n for n in fields if fields[n] is UNSET and n not in self.unused]:
                problems.append(f"{where}, box {number}: the field `{lacking[0]}` is missing")
                return []
            box.velocity = (None, None) if box.velocity is UNSET else box.velocity
            box.last = "" if box.last is UNSET else box.last
        if others := {box.sample_token for box in boxes} - {token}:
            problems.append(f"{where}: a box has the sample_token of another, {min(others)}")
        if not self.as_tracks and (odd := {box.last for box in boxes} - {*ATTRIBUTES}):
            listed = ", ".join(ATTRIBUTES[1:])
            problems.append(f'{where}: the attribute {min(odd)!r} is not "" or one of {listed}')
        for number, box in enumerate(boxes, 1):
            oddities["text-scores"] += isinstance(box.score, str)
            try:
                box.score = float(np.asarray_chkfinite(float(box.score)))
            except ValueError:
                problems.append(f"{where}, box {number}: the score {box.score!r} is no number")
                box.score = 0.0
        return boxes

    def _sample(self, token: str, problems: list[str], oddities: Counter[str]) -> Scanned:
        scan = self.scanner.scan(self.samples.get(token, b"[]"))
        if scan and self._is_sound(scan, token):
            return scan
        boxes = self._explained(token, problems, oddities)
        rows = [
            (*b.translation, *b.size, *b.rotation, *b.velocity, b.num_pts, b.score) for b in boxes
        ]
        values = np.zeros((len(boxes), self.scanner.width))
        values[:, :_TOKEN] = np.array(rows, float).reshape(-1, _TOKEN)
        values[:, _NAME:] = np.arange(2 * len(boxes)).reshape(-1, 2)
        return Scanned(values, [text for box in boxes for text in (box.name, box.last)])

    def part(self, tokens: Sequence[str]) -> _Part:
        stop_if_abandoned()
        problems, oddities, texts = list[str](), Counter[str](), list[Any]()
        scans = [self._sample(token, problems, oddities) for token in tokens]
        for scan in scans:
            scan.values[:, _TOKEN:] += len(texts)
            texts += scan.texts
        values = np.concatenate([np.zeros((0, self.scanner.width)), *pluck(scans, "values")])
        fields = (values[:, column] for column in self.scanner.columns.values())
        place, size, turns, velocity, points, score, *_ = fields
        w, x, y, z = np.abs(turns.T)
        upright, upside_down = np.maximum(w, z), np.maximum(x, y)
        oddities["zero-rotation"] += int(np.count_nonzero(upright + upside_down == 0))
        oddities["quaternion-order"] += int(np.count_nonzero(upside_down > upright))
        columns = {
            "box3d": solids(place, size, turns),
            "score": score.copy(),
            "velocity": np.where(np.isinf(velocity), np.nan, velocity),
        }
        columns["points"] = np.where(np.isinf(points), -1, points).clip(-1, 2**31).astype(np.int64)
        columns |= {"label": values[:, _NAME].astype(int), "last": values[:, _LAST].astype(int)}
        return _Part(columns, texts, [len(scan.values) for scan in scans], problems, oddities)


def _recode(parts: list[_Part], column: str, known: dict[Any, int]) -> None:
    """Turn places in each part's texts into places in `known`, which grows as values appear."""
    for part in parts:
        used, codes = _used(part.columns[column]), np.zeros(len(part.texts), int)
        codes[used] = [known.setdefault(part.texts[code], len(known)) for code in used]
        part.columns[column] = codes[part.columns[column]]


def _track_numbers(ids: list[str | int]) -> Array:
    """The ids themselves if they are all plain numbers; else 1, 2, 3 as they first appear."""
    texts = list(map(str, ids))
    if len(set(texts)) == len(texts) and all(map(_NUMBER.fullmatch, texts)):
        return np.array(list(map(int, texts)), np.int64)
    return np.arange(1, len(ids) + 1)


def decode(
    samples: Mapping[str, Any],
    tokens: Sequence[str],
    as_tracks: bool,
    most: int,
    where: str,
    unused: Collection[str] = (),
) -> Decoded:
    """The boxes of these samples as written. The frames count through `tokens`.

    unused: the fields that a box may lack, of velocity and attribute_name.
    """
    starts = range(0, len(tokens) or 1, _SAMPLES_AT_ONCE)
    batches = [tokens[start : start + _SAMPLES_AT_ONCE] for start in starts]
    parts = in_threads(_Reader(samples, as_tracks, most, where, unused).part, batches)
    classes: dict[Any, int] = {}
    lasts: dict[Any, int] = (
        {} if as_tracks else {name: place for place, name in enumerate(ATTRIBUTES)}
    )
    _recode(parts, "label", classes)
    _recode(parts, "last", lasts)
    names = list(parts[0].columns)
    columns = {name: np.concatenate([part.columns.pop(name) for part in parts]) for name in names}
    frames, sizes = np.arange(len(tokens)), np.array([n for p in parts for n in p.sizes], np.int64)
    frame = np.repeat(frames, sizes)
    if as_tracks:
        columns["id"] = _track_numbers(list(lasts))[columns.pop("last")]
    else:
        in_file = {token: place for place, token in enumerate(samples)}
        columns["attribute"] = columns.pop("last")
        columns["position"] = np.array([in_file.get(token, -1) for token in tokens], float)[frame]
    if (columns["points"] == -1).all():
        del columns["points"]
    row = np.arange(1, len(frame) + 1) - (np.cumsum(sizes) - sizes)[frame]
    boxes = Boxes.build(frames, frame, classes, columns.pop("label"), row, columns)
    problems = [problem for part in parts for problem in part.problems]
    return Decoded(boxes, problems, add_counts(part.oddities for part in parts))


class _Document(msgspec.Struct):
    results: dict[str, msgspec.Raw]
    meta: Any = None


class Results(NamedTuple):
    """A file whose samples are not decoded yet."""

    where: str
    samples: dict[str, msgspec.Raw]
    meta: Any
    text: bytes

    @property
    def has_null_velocity(self) -> bool:
        return bool(_NULL_VELOCITY.search(self.text))

    @property
    def holds_tracks(self) -> bool:
        """Whether the first box, if any, is a tracker's."""
        first = next((boxes for boxes in map(bytes, self.samples.values()) if b"{" in boxes), b"")
        return b'"tracking_name"' in first


def _holds_results(member: Member) -> bool:
    return any(b'"results"' in piece for piece in member.pieces(limits.FILE_BYTES))


def results_file(folder: Folder) -> Member:
    members = folder.members if folder.is_one_file else folder.ending(".json")
    if len(members) > 1:
        # The devkit writes its metrics beside the results.
        members = list(filter(_holds_results, members)) or members
    if len(members) != 1:
        names = first_few(member.name for member in members) or "none"
        raise DetbenchError(f"{folder.where} must hold one .json file of results; it has {names}")
    return members[0]


def load(member: Member, as_is: bool = False) -> Results:
    """The file. `as_is`, as in the devkit, an infinite number is scored as a very large one."""
    text = b"".join(member.pieces(limits.FILE_BYTES)).removeprefix(codecs.BOM_UTF8)
    if as_is and b"Infinity" in text:
        text = _INFINITY.sub(b"1e100", text)
    try:
        # Python writes an unknown velocity as NaN, which is read as null.
        document = decode_json(text, _Document)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = f'{error}; expected {{"meta": ..., "results": {{sample token: [box, ...]}}}}'
        start = bytes(text[:200])
        if re.match(rb"\s*\[\s*[{\]]", start):
            cause = "it is a JSON list, as COCO and LVIS results are, and not a nuScenes submission"
        elif b"\0" in start[:4] or not start.lstrip().startswith(b"{"):
            cause = "it is not a JSON object in UTF-8"
            if kind := looks_like(member._replace(unpack=lambda: start)):
                cause += f". It looks like {kind}"
        raise DetbenchError(f"{member.where}: {cause}") from error
    return Results(member.where, document.results, document.meta, text)


def meta_of(path: PathLike) -> Any:
    with open_folder(path, streamed=True) as folder:
        return load(results_file(folder)).meta


def notes_on(decoded: Decoded) -> list[Note]:
    effects = {
        "text-scores": "a score in quotes, which is read as the number",
        "zero-rotation": "a rotation of all zeros, which is scored as heading 0",
    }
    notes = [
        Note(code, f"{pluralise(decoded.oddities[code], 'box')} with {effect}.")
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


def read(
    results: Results,
    tokens: Sequence[str],
    as_tracks: bool,
    most: int,
    unused: Collection[str] = (),
) -> LoadedBoxes:
    """Decode these samples, and refuse the file at its first problem."""
    decoded = decode(results.samples, tokens, as_tracks, most, results.where, unused)
    if decoded.problems and results.holds_tracks != as_tracks and "_name`" in decoded.problems[0]:
        held = "detections" if as_tracks else "tracks"
        command = COMMANDS[not as_tracks]
        raise DetbenchError(f"{results.where} holds {held}: use `detbench {command}`")
    if len(decoded.problems) > 1:
        more = pluralise(len(decoded.problems) - 1, "more problem")
        raise DetbenchError(f"{decoded.problems[0]} (and {more}, which `detbench check` lists)")
    if decoded.problems:
        raise DetbenchError(decoded.problems[0])
    notes = notes_on(decoded)
    if results.meta is None:
        reason = "No score needs it, but the devkit and the server do."
        notes.append(Note("no-meta", f'{results.where} has no "meta". {reason}'))
    return LoadedBoxes(decoded.boxes, results.where, notes)
