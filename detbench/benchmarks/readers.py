"""The opening of a side that is not in its benchmark's own format.

Such a side is recognised and read whole, and its boxes become the frames or sequences that the
benchmark scores. Any rules take any format that has their kind of boxes.
"""

import os
from collections.abc import Collection, Mapping

from detbench.base.errors import DetbenchError
from detbench.benchmarks.formats import TABLE, Format, recognise
from detbench.formats import parquet
from detbench.formats.folders import Folder
from detbench.formats.glimpse import Glimpse
from detbench.formats.source import Source
from detbench.pipeline.benchmark import Input
from detbench.pipeline.options import Options


def _is_data_frame(given: object) -> bool:
    """Whether this is a table in memory, and not COCO's JSON or arrays by sequence."""
    if isinstance(given, Mapping) and given and all(map(_has_columns, given.values())):
        return all(map(_is_data_frame, given.values()))
    is_records = isinstance(given, list) and bool(given) and isinstance(given[0], Mapping)
    if not (is_records or isinstance(given, Mapping) or _has_columns(given)):
        return False
    from detbench.formats.column_names import names_boxes

    names = [str(name) for name in column_names(given[0] if is_records else given)]  # type: ignore[index]
    if is_records:
        is_coco = {"image_id", "category_id"} <= set(names) and "track_id" not in names
        return names_boxes(n for n in names if n != "bbox") if is_coco else "frame" in _meant(names)
    if isinstance(given, Mapping):
        return names_boxes(names)
    # A data frame without names holds the rows of a text format.
    return not all(map(str.isdigit, names))


def _has_columns(given: object) -> bool:
    return hasattr(given, "columns") and hasattr(given, "shape")


def column_names(table: object) -> list[object]:
    return list(getattr(table, "column_names", getattr(table, "columns", table)))


def _meant(names: list[str]) -> set[str | None]:
    from detbench.formats.column_names import meaning

    return set(map(meaning, names))


def glimpse_of(side: Input, streamed: bool = False) -> Glimpse:
    opened: list[Folder] = side.files.opened(side.given) or [side.folder(streamed)]
    return side.files.kept((side.given, "glimpse"), lambda: Glimpse(opened[0]))


def format_of(side: Input, own: Collection[str], streamed: bool = False) -> Format | None:
    """The format of a side, if it is a path or a table in memory, and is recognised."""
    if not isinstance(side.given, (str, os.PathLike)):
        return TABLE if _is_data_frame(side.given) else None
    if side.files.kept((os.fspath(side.given), "parquet"), lambda: parquet.is_parquet(side.given)):
        return TABLE
    return recognise(glimpse_of(side, streamed), own)


def open_other(
    side: Input,
    options: Options,
    own: Collection[str] = (),
    labels: Source | None = None,
    *,
    class_list: Mapping[int, str] | None = None,
    is_stated: bool = False,
    streamed: bool = False,
) -> Source | None:
    """A source for arrays, a table or another benchmark's files. None is for the caller to read.

    own: the names of the formats that the caller reads itself. It also gets what is not recognised.
    labels: for the results, the labels that they are paired with.
    class_list: the names of numbered classes.
    is_stated: whether the format of text files is given, so that none is recognised.
    streamed: whether its files may be too large to be read whole.
    """
    stated = options.columns if side.is_results else options.gt_columns
    form = format_of(side, own, streamed)
    is_path = isinstance(side.given, (str, os.PathLike))
    if form is not TABLE and is_path and (stated or (options.sliced and not side.is_results)):
        # A table whose columns are in the order of a format is read by name if its names matter.
        form = TABLE if stated or glimpse_of(side).is_table else form
    is_empty = (
        is_path and not form and glimpse_of(side).folder.is_one_file and not glimpse_of(side).start
    )
    if is_empty and labels and labels.origin.by_rows and not side.unit.is_sequence:
        raise DetbenchError(f"{side.given} is empty. A table without boxes still needs its header")
    # One or two rows that would be of no use are more likely the caller's own, and damaged.
    if form and form.rows and set(form.shapes).isdisjoint(options.needs.shapes):
        form = form if sum(len(lines.rows) for lines in glimpse_of(side).texts()) > 2 else None
    if form is None or form.name in own or (is_stated and form.rows):
        if stated:
            flag = "--columns" if side.is_results else "--gt-columns"
            raise DetbenchError(f"{flag} names the columns of a table, and there is none")
        return None if is_path else side.from_arrays()
    from detbench.benchmarks.adapting import adapted

    return adapted(side, form, options, own, labels, class_list)
