"""Slices of a data set: by a measure such as distance, by occlusion, region of interest or tag."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Flags, mask_of
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note
from detbench.core.ledger import Ledger, Metrics, caveats_in
from detbench.core.metrics import MetricSpecs, field, in_slice
from detbench.core.text import Cell, Sheet
from detbench.data import drives
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import locate_typed
from detbench.data.columns import sliced_column, value_code
from detbench.data.layout import LARGEST_FRACTION
from detbench.data.overlaps import rectangle_area
from detbench.formats.delimited import fields_of, is_number
from detbench.formats.folders import one_file
from detbench.formats.source import SlicedColumn


class _Measure(NamedTuple):
    """A quantity to slice boxes by. A result that cannot be measured counts in every slice."""

    column: str
    of: Callable[[Array], Array]
    edges: str = ""  # the usual ones, if the slices are ranges
    of_results: bool = True


_MEASURES = {
    "distance": _Measure("box3d", lambda box: np.hypot(box[:, 0], box[:, 2]), "0,30,50"),
    "size": _Measure("box2d", lambda box: np.sqrt(np.maximum(rectangle_area(box), 0)), "0,32,96"),
    "speed": _Measure("velocity", lambda velocity: np.hypot(*velocity.T), "0,0.5,5"),
    "points": _Measure("points", np.asarray, "0,5,50", of_results=False),
    "occlusion": _Measure("occlusion", np.asarray, of_results=False),
    "region": _Measure("box3d", lambda box: box[:, [0, 2]]),
}
_COLUMN_WORDS = {"box3d": "3D boxes", "box2d": "image boxes", "velocity": "velocities"}


@dataclass(frozen=True)
class Slice:
    """A part of the data. `bounds` is a range, an occlusion level, WKT, or the tagged names.

    For a column of the labels it is the heading, a range, and whether each frame has one value.
    Until the labels have been read, the kind is "unread" and it is the heading and any edges.
    """

    name: str
    kind: str
    bounds: Any

    @classmethod
    def restored(cls, name: str, kind: str, bounds: Any) -> Slice:
        """A slice from JSON, which has lists for tuples and null for an open end."""
        if isinstance(bounds, list):
            bounds = tuple(math.inf if bound is None else bound for bound in bounds)
        return cls(name, kind, bounds)

    def inside(self, paired: Paired, sequence: str | None = None) -> Inside:
        """The boxes within the slice. Distances and regions are reckoned from the ego vehicle."""
        if self.kind == "tags":
            tagged = self._tagged(paired, sequence)
            return Inside(tagged[paired.gt.frame], tagged[paired.results.frame])
        if self.kind == "column":
            return self._with_value(paired)
        column, measure, _, of_results = _MEASURES[self.kind]
        if len(paired.gt) and column not in paired.gt:
            lacking = _COLUMN_WORDS.get(column, "it")
            raise DetbenchError(f"cannot slice by {self.kind}: the labels do not have {lacking}")
        if self.kind == "size" and 0 < paired.gt["box2d"].max(initial=0) <= LARGEST_FRACTION:
            raise DetbenchError("cannot slice fractions of the image by size; give --image-size")
        is_3d = (paired.results["box3d"][:, 3:6] > 0).all(axis=1)
        if column == "box3d" and len(paired.results) and not is_3d.any():
            raise DetbenchError(f"cannot slice by {self.kind}: the results do not have 3D boxes")
        labels = self._holds(measure(paired.seen.gt[column]))
        if not of_results:
            return Inside(labels, paired.everything().results)
        values = measure(paired.seen.results[column])
        return Inside(labels, self._holds(values) | (values.ndim == 1 and np.isnan(values)))

    def _with_value(self, paired: Paired) -> Inside:
        """The labels with a value in range, and all results, or those of such labels' frames."""
        heading, low, high, of_frames = self.bounds
        values = paired.gt[sliced_column(heading)]
        labels = (low <= values) & (values < high)
        if not of_frames:
            return Inside(labels, paired.everything().results)
        frames = mask_of(len(paired.frames), paired.gt.frame[labels])
        return Inside(labels, frames[paired.results.frame])

    def _tagged(self, paired: Paired, sequence: str | None) -> Flags:
        """The tagged frames. In tracking, tags name sequences; in detection, frames or scenes."""
        if sequence is not None:
            return np.full(len(paired.frames), sequence in self.bounds)
        return self.frames_inside(paired.frames, drives.scenes(paired.gt))

    def frames_inside(self, frames: Array, scenes: Array | None) -> Flags:
        """The frames of a detection data set that the slice covers. Only tags leave any out."""
        if self.kind != "tags":
            return np.ones(len(frames), bool)
        named = locate_typed(frames, np.array(self.bounds))
        tagged = mask_of(len(frames), named[named >= 0])
        if scenes is None:
            return tagged
        # Only its name tells the scene of a frame without labels.
        unknown = np.flatnonzero(scenes < 0)
        tagged[unknown] |= np.isin(drives.drives_of(frames[unknown]), self.bounds)
        return tagged | np.isin(scenes, drives.scene_codes(self.bounds))

    def _holds(self, values: Array) -> Flags:
        if self.kind == "region":
            import shapely

            return np.asarray(shapely.intersects_xy(shapely.from_wkt(self.bounds), *values.T))
        if self.kind == "occlusion":
            return np.asarray(values == self.bounds)
        return np.asarray((self.bounds[0] <= values) & (values < self.bounds[1]))


def _ranges(kind: str, text: str) -> list[Slice]:
    parts = fields_of(text)
    edges = [float(part) if is_number(part) else math.nan for part in parts] + [math.inf]
    least, usual = (0, _MEASURES[kind].edges) if kind in _MEASURES else (-math.inf, "0,0.5")
    if not parts or not all(least <= low < high for low, high in pairwise(edges)):
        raise DetbenchError(f"{kind} edges must be rising numbers, as in {usual}")
    return [
        Slice(f"{kind}={low:g}" + ("+" if high == math.inf else f"-{high:g}"), kind, (low, high))
        for low, high in pairwise(edges)
    ]


def parse_polygon(text: str, name: str) -> Any:
    """A region in WKT as a shapely geometry."""
    import shapely

    try:
        shape = shapely.from_wkt(text.strip())
    except shapely.errors.ShapelyError as error:
        raise DetbenchError(f"region {name}: not a WKT polygon: {error}") from error
    if not shape.is_valid or not shape.area:
        raise DetbenchError(f"region {name}: the polygon has no area, or crosses itself")
    return shape


def _region(text: str) -> list[Slice]:
    name = "roi"
    if "(" not in text or os.path.isfile(text):
        member = one_file(text)
        name, text = member.stem, member.text()
    return [Slice(f"region={name}", "region", parse_polygon(text, name).wkt)]


def _tags(path: str) -> list[Slice]:
    from detbench.formats.table import read_unit_table

    header, rows = read_unit_table(path)
    tagged: dict[str, set[str]] = {}
    for row in rows:
        for place, value in enumerate(row[1:], 1):
            column = header[place] or "tag"
            if value:
                tagged.setdefault(f"{column}={value}".lower(), set()).add(row[0])
    if not tagged:
        raise DetbenchError(f"{path}: no tags; expected rows of a frame and its tags")
    return [Slice(name, "tags", tuple(sorted(tagged[name]))) for name in sorted(tagged)]


def parse_slices(requests: Iterable[str] | str, edges: Mapping[str, str] = {}) -> list[Slice]:
    """The slices that `--slice` asks for. `edges` are a benchmark's own usual ones, if any."""
    slices: list[Slice] = []
    for request in [requests] if isinstance(requests, str) else dict.fromkeys(requests):
        kind, _, value = request.partition("=")
        if kind in _MEASURES and _MEASURES[kind].edges:
            slices += _ranges(kind, value or edges.get(kind, _MEASURES[kind].edges))
        elif request == "occlusion":
            slices += [Slice(f"occlusion={level}", kind, level) for level in range(3)]
        elif kind in ("region", "tags") and value:
            slices += _region(value) if kind == "region" else _tags(value)
        elif column := _column_of(request):
            slices.append(Slice(request, "unread", column))
        else:
            raise _unknown(request)
    return _checked(slices)


def _unknown(request: str) -> DetbenchError:
    return DetbenchError(
        f"unknown slice {request!r}; use distance, size, speed or points, each with or without "
        "=EDGES, or occlusion, region=FILE or tags=FILE, or a column if the labels are a table"
    )


def _checked(slices: list[Slice]) -> list[Slice]:
    if len(slices) > limits.SLICES:
        raise DetbenchError(f"{len(slices):,} slices; the limit is {limits.SLICES}")
    if len({part.name for part in slices}) < len(slices):
        raise DetbenchError("two slices have the same name")
    return slices


def _column_of(request: str) -> tuple[str, str] | None:
    """The heading and any edges of a request for a column: NAME, or column=NAME, with =EDGES."""
    heading, _, edges = request.removeprefix("column=").partition("=")
    is_taken = heading in (*_MEASURES, "tags", "") and not request.startswith("column=")
    return None if is_taken else (heading, edges)


def sliced_headings(requests: Iterable[str] | str) -> tuple[str, ...]:
    """The columns of the labels that these requests go by."""
    columns = map(_column_of, [requests] if isinstance(requests, str) else requests)
    return tuple(dict.fromkeys(heading for heading, _ in filter(None, columns)))


def _of_column(heading: str, edges: str, column: SlicedColumn) -> list[Slice]:
    """A slice for each of a column's values, or for each range of them."""
    codes = {value: value_code(value) for value in column.units if value}
    if edges and not all(map(is_number, codes)):
        raise DetbenchError(f"the column {heading!r} holds words, so it has no edges")
    ranges = {part.name: part.bounds for part in _ranges(heading, edges)} if edges else {}
    if not edges and len(codes) > limits.SLICES:
        raise DetbenchError(
            f"the column {heading!r} has {len(codes):,} values, and the limit is {limits.SLICES} "
            f"slices; give the edges of ranges, as in {heading}=0,0.5"
        )
    for value in sorted(codes, key=lambda v: (codes[v] if is_number(v) else math.inf, v.lower())):
        if not edges:
            ranges[f"{heading}={value}".lower()] = (
                codes[value],
                math.nextafter(codes[value], math.inf),
            )
    slices = []
    for name, (low, high) in ranges.items():
        units = {
            u for value, code in codes.items() if low <= code < high for u in column.units[value]
        }
        by_value = Slice(name, "column", (heading, low, high, column.of_frames))
        slices.append(Slice(name, "tags", tuple(sorted(units))) if column.of_units else by_value)
    return slices


def with_values(slices: Iterable[Slice], columns: Mapping[str, SlicedColumn]) -> list[Slice]:
    """The slices, with those of a column spelt out now that the labels tell its values."""
    spelt_out = []
    for part in slices:
        if part.kind != "unread":
            spelt_out.append(part)
        elif part.bounds[0] in columns:
            spelt_out += _of_column(*part.bounds, columns[part.bounds[0]])  # type: ignore[call-arg]
        else:
            raise _unknown(part.name)
    return _checked(spelt_out)


def slice_signature(slices: list[Slice]) -> dict[str, object]:
    """A checksum of each slice's definition, since one name could mean different things."""
    checksums = {part.name: f"{zlib.crc32(repr(part.bounds).encode()):08x}" for part in slices}
    return {"slices": checksums} if slices else {}


def slice_sheets(
    ledgers: Mapping[str, Ledger], metrics: Metrics, keys: list[str], specs: MetricSpecs
) -> list[Sheet]:
    """The first few headline figures in each slice, with those to read where labels are few."""
    if len(ledgers) == 1:
        return []
    shown = [key for key in keys if specs[key].unit != "count" and specs[key].direction][:6]
    capped = next((key for key in shown if specs.small_sample_key(key) != key), None)
    caveats = caveats_in(ledgers)
    rows: list[list[Cell]] = []
    for key, (name, ledger) in product(shown[:3] if capped else shown, ledgers.items()):
        sliced = in_slice(key, name)
        columns = [sliced, specs.small_sample_key(sliced)] if capped else [sliced]
        values = [specs.cell(column, metrics.get(column), caveats) for column in columns]
        rows.append([key, name or "everything", ledger.support(key), *values])
    header = ["metric", "slice", "labels", "value"]
    caption = "What lies outside a slice is ignored. In the JSON, keys end in @<slice>."
    if capped:
        header.append(field(specs.small_sample_key(capped)))
    return [Sheet("Slices, ratios in per cent", header, rows, caption, by_slice=True)]


def _caveat_notes(ledgers: Mapping[str, Ledger]) -> Iterator[Note]:
    """The note of the first slice with each caveat that the whole does not have."""
    of_whole = ledgers[""].caveats()
    messages: dict[str, dict[str, str]] = {}
    for name in filter(None, ledgers):
        for note in ledgers[name].caveats():
            if note not in of_whole:
                messages.setdefault(note.code, {})[name] = note.message
    for code, by_slice in messages.items():
        first, *others = by_slice
        rest = f" The same goes for {first_few(others)}." if others else ""
        yield Note(code, f"In {first}: {by_slice[first]}{rest}")


def slice_notes(ledgers: Mapping[str, Ledger]) -> list[Note]:
    empty = [name for name, ledger in ledgers.items() if name and not ledger.support("")]
    message = f"No label counts in {', '.join(empty)}, so the metrics there are undefined."
    if any(name.partition("=")[0] not in _MEASURES for name in empty):
        message += " Tags must name frames as the ground truth does, or in tracking sequences."
    notes = [Note("empty-slice", message)] if empty else []
    return [*notes, *_caveat_notes(ledgers)] if len(ledgers) > 1 else notes
