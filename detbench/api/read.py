"""`read`, which gives any supported input as an Arrow table."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from detbench.base.errors import expect
from detbench.benchmarks.adapting import with_convention
from detbench.benchmarks.formats import TABLE, Format
from detbench.benchmarks.readers import glimpse_of
from detbench.benchmarks.reading import converter, read_alone, stated_or_recognised
from detbench.data.layout import Layout, as_layout, overlay, renamed
from detbench.formats import arrow_boxes, parquet
from detbench.formats.column_names import Request
from detbench.formats.contents import Contents
from detbench.pipeline.benchmark import Input, OpenFiles
from detbench.pipeline.units import Frames

if TYPE_CHECKING:
    from detbench.formats.yolo import Yolo


def _looks_like_results(side: Input, form: Format) -> bool:
    """Whether the boxes have scores, as far as the first rows tell."""
    if form.of_results is not None:
        return form.of_results
    if form is TABLE:
        return True
    files = glimpse_of(side)
    if form.rows:
        if any(files.ending("gt.txt")):
            return False
        return any(lines.share(form.scored_rows) == 1 for lines in files.texts())
    if form.name == "argoverse2":
        return b"num_interior_pts" not in files.start and files.folder.is_one_file
    if form.name == "waymo":
        return "gt" not in files.folder.name.lower() and files.folder.is_one_file
    if form.name == "label-studio":
        return not files.has_keys("annotations")
    return files.has_keys("score|detection_score|tracking_score")


def _as_table(contents: Contents, form: Format, stated: Layout) -> Any:
    import pyarrow as pa

    layout = contents.layout(stated)
    boxes = converter(form)(contents.boxes, layout, contents.box_format)
    table = arrow_boxes.from_boxes(replace(boxes, frames=np.arange(len(boxes.frames))))
    place = table["frame"]
    table = table.set_column(0, "frame", pa.array(contents.frames).take(place))
    if contents.sequences is not None:
        table = table.add_column(0, "sequence", pa.array(contents.sequences).take(place))
    for name, values in contents.facts.items():
        if name != "image_id" and not np.isnan(values).all():
            table = table.append_column(
                name, pa.array(np.nan_to_num(values).astype(np.int64)).take(place)
            )
    origin = contents.origin.changed(
        applied=overlay(contents.origin.applied, msgspec.structs.replace(layout, box_format=None)),
        implied=Layout(),
        classes=renamed(contents.origin.classes, layout.rename),
        kept=None,
    )
    return table.replace_schema_metadata({parquet.METADATA_KEY: msgspec.json.encode(origin)})


def read(
    path: Any,
    *,
    format: str | None = None,
    is_results: bool | None = None,
    layout: Layout | None = None,
    columns: Mapping[str, str] | None = None,
    yolo: Yolo | None = None,
    gt: Any = None,
    **reading: Any,
) -> Any:
    """Any supported file, folder or data frame as a `pyarrow.Table` with a row for each box.

    The table has the Parquet schema, with 3D boxes in KITTI's convention, and every benchmark
    takes it. A row with no class marks a frame without boxes.

    format: the name of a format, such as "kitti" or "labelme"; by default it is recognised.
    is_results: whether these are a model's boxes; by default, if they have scores.
    layout, columns, yolo: how the source is written, as when scoring.
    gt: the labels, for results that cannot be read without them.
    reading: the options of the format's benchmark that change what is read, such as `split`.

    The reader's notes come as warnings.
    """
    expect("is_results", is_results, (bool, type(None)), "True, False or None")
    expect("columns", columns or {}, Mapping, "a dict")
    stated = as_layout(layout)
    with OpenFiles() as files:
        side = Input(path, False, files, Frames(), ())
        form = stated_or_recognised(side, format, bool(columns), "; `format` states one")
        side = replace(
            side, is_results=_looks_like_results(side, form) if is_results is None else is_results
        )
        request = Request(
            True if form is TABLE else side.is_results, stated=columns or {}, layout=stated
        )
        given = {**reading, **({"yolo": yolo} if yolo else {})}
        contents = with_convention(read_alone(side, form, request, given, gt), form, request, None)
    for note in contents.loaded.notes:
        warnings.warn(f"{note.message} [{note.code}]", stacklevel=2)
    return _as_table(contents, form, stated)
