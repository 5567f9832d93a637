"""A nuScenes results file: one JSON object that lists the boxes of each sample."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from detbench.base import limits
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.benchmarks.nuscenes.decoding import Decoded, decode
from detbench.formats.folders import Folder, Member, open_folder
from detbench.formats.json_columns import decode_json
from detbench.formats.recognise import looks_like
from detbench.formats.source import LoadedBoxes

_NULL_VELOCITY = re.compile(rb'"velocity"\s*:\s*\[[^\]]*null')
COMMANDS = ("nuscenes", "nuscenes-tracking")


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


def load(member: Member) -> Results:
    text = b"".join(member.pieces(limits.FILE_BYTES)).removeprefix(codecs.BOM_UTF8)
    try:
        # Python writes an unknown velocity as NaN, which is read as null.
        document = decode_json(text, _Document)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = f'{error}; expected {{"meta": ..., "results": {{sample token: [box, ...]}}}}'
        start = bytes(text[:200])
        if re.match(rb"\s*\[\s*[{\]]", start):
            cause = (
                "it is a JSON list, as COCO and LVIS results are, and not a nuScenes submission. "
                "`detbench coco` and `detbench lvis` score those"
            )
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


def read(results: Results, tokens: Sequence[str], as_tracks: bool, most: int) -> LoadedBoxes:
    """Decode these samples, and refuse the file at its first problem."""
    decoded = decode(results.samples, tokens, as_tracks, most, results.where)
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
