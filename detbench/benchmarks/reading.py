"""The reading of a whole side, in any format of the registry, as `Contents`."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.benchmarks.formats import FORMATS, OF_IMAGES, TABLE, Format
from detbench.benchmarks.readers import format_of, glimpse_of
from detbench.benchmarks.registry import find
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout, convert
from detbench.formats import parquet
from detbench.formats.column_names import Request
from detbench.formats.contents import Contents
from detbench.formats.recognise import looks_like
from detbench.formats.source import LoadedBoxes
from detbench.pipeline.benchmark import Input
from detbench.pipeline.units import Sequences

_SHAPES = {"box3d": "3D boxes", "quad": "oriented boxes", "box2d": "image boxes", "mask": "masks"}
# By the kind of boxes, the command that scores detections, and the one that scores tracks.
_SCORED_BY = {"box3d": ("kitti", "kitti-tracking"), "quad": ("dota", ""), "box2d": ("voc", "mot")}


def where_of(side: Input) -> str:
    is_path = isinstance(side.given, str) or hasattr(side.given, "__fspath__")
    return str(side.given) if is_path else f"the {side.name}"


def scored_by(shapes: Collection[str], as_tracks: bool = False) -> str:
    """The sentence that names a command for boxes of these kinds."""
    commands = (_SCORED_BY[s][as_tracks] for s in _SCORED_BY if s in shapes)
    return next((f" `detbench {name}` scores those." for name in commands if name), "")


def usable_shapes(has: Collection[str], request: Request, what: str, has_ids: bool) -> list[str]:
    """The kinds of boxes to read. An oriented box has an upright one around it."""
    usable = [shape for shape in request.shapes if shape in has]
    if "box2d" in request.shapes and "box2d" not in has and "quad" in has:
        usable.append("quad")
    if usable:
        return list(dict.fromkeys(usable))
    held = " and ".join(_SHAPES[shape] for shape in has) or "no boxes"
    needed = " or ".join(_SHAPES[shape] for shape in request.shapes)
    command = scored_by(has, has_ids and request.is_tracking)
    raise DetbenchError(f"{what}, with {held}, but these rules need {needed}.{command}")


def _tables(side: Input, request: Request) -> dict[str, Any]:
    """The side's tables by name: one, or one for each frame or sequence."""
    from detbench.formats import table_files

    given, where = side.given, where_of(side)
    if parquet.is_parquet(given):
        return {"": table_files.of_arrow_table(parquet.whole_table(given), where)}
    if side.is_path:
        files = glimpse_of(side).tables()
        if not files:
            raise DetbenchError(f"{where} holds no table")
        names = [member.name.rsplit(".", 1)[0] for member in files]
        for spelt in ([member.stem for member in files], [n.split("/")[0] for n in names], names):
            if len(set(spelt)) == len(files):
                break
        stated = list(filter(None, request.stated.values()))
        return {n: table_files.of_file(m, stated) for n, m in zip(spelt, files, strict=True)}
    if isinstance(given, Mapping) and all(hasattr(part, "columns") for part in given.values()):
        return {str(n): table_files.of_data_frame(given[n], f"{where} of {n}") for n in given}
    return {"": table_files.of_data_frame(given, where)}


def _of_tables(side: Input, tables: Mapping[str, Any], request: Request, what: str) -> Contents:
    from detbench.formats import box_table, column_names
    from detbench.formats.dataset import decoded_origin

    first, where = next(iter(tables.values())), where_of(side)
    if not first.metadata:
        # What detbench works out for itself is taken only from its own tables.
        request = request._replace(columns=tuple(n for n in request.columns if n not in _DERIVED))
    headings = column_names.Headings(first.headings, where, request)
    if not (has := headings.shapes()):
        raise DetbenchError(
            f"{where} looks like a table, but none of its columns "
            f"({first_few(first.headings, 20)}) is known as part of a box. Name them with "
            f"{request.flag('columns')}, as in frame=1,class=2,x1=3,y1=4,x2=5,y2=6, with a heading "
            "in place of each number if there is a header. A 3D box is x, y, z, l, w, h and yaw, "
            "in metres"
        )
    plan = column_names.plan(
        headings, usable_shapes(sorted(has), request, what, headings.has("track_id"))
    )
    key = (id(side.given), side.is_results, repr(plan), request.is_tracking, request.sliced)
    contents = side.files.kept(key, lambda: box_table.read_boxes(tables, headings, plan))
    name = next(iter(tables)) if len(tables) == 1 else ""
    contents = replace(contents, name=name, as_read=box_table.as_read(plan))
    if not first.metadata:
        return contents
    origin = decoded_origin(first.metadata, where)
    # nuScenes' tracking labels have numbers for their samples, and classes of their own.
    if "id" not in contents.boxes if request.is_tracking else origin.frame_names:
        done, wanted = ("detection", "tracking")[:: 1 if request.is_tracking else -1]
        raise DetbenchError(f"{where} was converted for {done}; convert it for {wanted}")
    origin = origin.changed(of_sequences=origin.of_sequences and "id" in contents.boxes)
    return replace(contents, origin=origin, size_columns="", is_converted=True)


_DERIVED = ("box_area", "unlabelled", "position")


def _of_records(side: Input, records: Any, request: Request, what: str) -> Contents:
    from detbench.formats import table_files

    rows = records.rows
    boxes = [row for row in rows if "class" in row]
    if not boxes:
        raise DetbenchError(f"{what}, but holds no box")
    # A field that some boxes lack, such as a polygon's four corners, is no column.
    partial = {name for row in boxes for name in row} - {
        name for name in boxes[0] if all(row.get(name) is not None for row in boxes)
    }
    if partial:
        rows = [{name: row[name] for name in row.keys() - partial} for row in rows]
    table = table_files.of_records(rows, where_of(side))
    contents = _of_tables(side, {"": table}, request, what)
    # These tools write a record for every frame, whether it has boxes or not.
    origin = records.origin.changed(of_sequences=contents.origin.of_sequences, by_rows=True)
    facts = dict(contents.facts)
    if len(records.image_ids) == len(contents.frames):
        facts["image_id"] = np.array([records.image_ids[str(n)] for n in contents.frames.tolist()])
    contents = replace(
        contents,
        origin=origin,
        first_frame=records.first_frame,
        facts=facts,
        size_columns="",
        as_read="",
    )
    if not (size := sum(records.others.values())):
        return contents
    left_out = {**contents.loaded.left_out, "not a box": size}
    message = f"Left out {pluralise(size, 'shape')} of another kind: {first_few(records.others)}."
    contents = replace(contents, loaded=contents.loaded._replace(left_out=left_out))
    return contents.with_note(Note("unlisted-labels", message))


def _named(numbering: Mapping[str, str], loaded: LoadedBoxes) -> LoadedBoxes:
    classes = tuple(numbering.get(name, name) for name in loaded.boxes.classes)
    return loaded._replace(boxes=replace(loaded.boxes, classes=classes))


def by_benchmark(side: Input, name: str, options: Mapping[str, Any], gt: object = None) -> Contents:
    """A side as the benchmark of this name opens it. Some results are read with their `gt`."""
    benchmark = find(name)
    own = benchmark.input(side.given, side.is_results, side.files)
    settings = benchmark.options.of(name, options)
    if side.is_results:
        aid = replace(benchmark.input(gt, False, side.files), is_scored=False) if gt else None
        labels, source = benchmark.open(aid, own, settings)
        numbering = labels.origin.numbering.get("", {}) if labels else {}
        if source and source.origin.by_number and numbering:
            source = source.amended(partial(_named, numbering)).with_origin(by_number=False)
    else:
        source = benchmark.open(own, None, settings)[0]
    assert source
    if isinstance(benchmark.unit, Sequences):
        return Contents.of_sequences(source, benchmark.unit.first_frame)
    return Contents.of_frames(source)


def read_contents(side: Input, form: Format, request: Request) -> Contents:
    """All the boxes of a side, which is in this format."""
    what = f"{where_of(side)} looks like {form.title}"
    if form is TABLE:
        key = (id(side.given), "tables", *request.stated.values())
        return _of_tables(side, side.files.kept(key, lambda: _tables(side, request)), request, what)
    reader = "sequence_text:mot_results" if form.name == "mot" and side.is_results else form.reader
    if reader:
        read = resolve_name(f"detbench.formats.{reader}")(side.folder(), request)
        return read if isinstance(read, Contents) else _of_records(side, read, request, what)
    name = form.tracking if request.is_tracking and form.tracking else form.benchmark
    # Fractions of the image are refused without its size.
    size = request.layout.image_size if form.name == "yolo-tracks" else None
    return by_benchmark(side, name, {**form.options, "layout": Layout(image_size=size)})


def stated_or_recognised(
    side: Input, name: str | None, has_columns: bool, cure: str = ""
) -> Format:
    """The format of a side that no benchmark has a claim on."""
    if not isinstance(side.given, (str, os.PathLike)) and not format_of(side, ()):
        kind = type(side.given).__name__
        raise DetbenchError(f"path must be a path or a data frame, not {kind}")
    if name is not None and name not in FORMATS:
        raise DetbenchError(f"format must be one of {', '.join(FORMATS)}, not {name!r}")
    if form := FORMATS[name] if name else TABLE if has_columns else format_of(side, ()):
        return form
    members = side.folder().members
    looks = next(filter(None, map(looks_like, members[:5])), None)
    held = (
        f"It looks like {looks}"
        if looks
        else f"It holds {first_few(m.name for m in members) or 'nothing'}"
    )
    raise DetbenchError(f"{side.given} is in no format that is recognised{cure}. {held}")


def read_alone(
    side: Input, form: Format, request: Request, options: Mapping[str, Any], gt: object = None
) -> Contents:
    """All the boxes of a side, for no rules in particular. `options` are its benchmark's."""
    name = "coco" if form.name == "cvat" else form.benchmark
    is_stated = options.keys() - {"yolo"} or gt
    if name and (form.name in OF_IMAGES or is_stated or form.in_map_frame):
        has_tracks = form.tracking and glimpse_of(side).has_keys("tracking_id")
        given = {**form.options, **options, f"{request.prefix}layout": request.layout}
        return by_benchmark(side, form.tracking if has_tracks else name, given, gt)
    if options:
        raise DetbenchError(f"reading {form.title} takes no option {min(options)}")
    return read_contents(side, form, request)


def converter(form: Format) -> Callable[[Boxes, Layout, BoxFormat], Boxes]:
    """The function that brings a format's boxes to the internal convention."""
    return find(form.benchmark).to_internal if form.benchmark else convert
