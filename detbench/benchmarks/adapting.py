"""The fitting of any format's boxes to a benchmark: their shapes, classes, frames and sequences."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.base.notes import Cure, Finding, Note
from detbench.benchmarks.formats import FORMATS, TABLE, Format
from detbench.benchmarks.reading import read_contents, scored_by, usable_shapes, where_of
from detbench.data import overlaps
from detbench.data.columns import COLUMNS, is_sliced_column
from detbench.data.layout import Layout, renamed
from detbench.formats import arrow_boxes, conventions, parquet, yolo
from detbench.formats.column_names import Request
from detbench.formats.contents import ANY_CLASS, Contents
from detbench.formats.source import Source, unnamed_category, with_notes
from detbench.pipeline.benchmark import Input
from detbench.pipeline.options import Options
from detbench.pipeline.units import Sequences

_OF_LABELS = ("truncation", "occlusion", "difficult", "crowd", "flag", "level", "ignore", "area")
# What formats call the labels that mark an area, and not an object.
_REGIONS = ("DontCare", "ignored region")


def _request(side: Input, options: Options) -> Request:
    needs, (gt_layout, layout) = options.needs, options.layouts()
    unused = _OF_LABELS if side.is_results else ("score",)
    further = ("score", "alpha", "truncation", "occlusion") if side.keeps_all else ()
    return Request(
        side.is_results,
        side.unit.is_sequence,
        needs.shapes,
        tuple(name for name in (*side.columns, *needs.columns, *further) if name not in unused),
        (options.columns if side.is_results else options.gt_columns) or {},
        layout if side.is_results else gt_layout,
        () if side.is_results else options.sliced,
    )


def _format_note(side: Input, cause: str, effects: list[str], title: str) -> Note:
    cure = Cure(" and ".join(effects), {}, title)
    return Finding("format", f"The {'results' if side.is_results else 'labels'} {cause}.", (cure,))


def _convention(layout: Layout) -> tuple[list[str], str]:
    """What a table was taken to mean, in words for a note and for a title."""
    effects = ["take z for up, at the centre of a box"] if layout.axes == "lidar" else []
    effects += ["take the yaw for degrees"] if layout.yaw_unit == "degrees" else []
    return effects, "LiDAR axes" if layout.axes == "lidar" else ""


def _in_shards(
    side: Input, options: Options, request: Request, labels: Source | None
) -> Source | None:
    """A source for Parquet that has detbench's own columns, and so can be read in shards."""
    first = parquet.first_part(side.given)
    # Results are paired with the sequences of labels in memory only once they are there too.
    listing = getattr(labels.storage, "listing", None) if labels else None
    is_wanted = request.stated or request.sliced or (listing and listing.sequences is not None)
    is_own = first is None or parquet.has_own_columns(
        first, request.is_tracking, request.is_results
    )
    if is_wanted and options.scheduler:
        raise DetbenchError("a scheduler needs both sides as Parquet with detbench's own columns")
    if is_wanted or not (is_own or options.scheduler):
        return None
    used = {*request.shapes, *request.columns, *(["id"] if request.is_tracking else [])}
    source = side.unit.from_parquet(side.given, arrow_boxes.Wanted(side.columns, frozenset(used)))
    if first is None or first.origin or "box3d" not in request.shapes:
        return source
    box3d, of_labels = parquet.first_boxes(first), labels.origin.implied if labels else None
    implied = conventions.shown_by(box3d, Layout(), request.layout, of_labels)
    effects, title = _convention(implied)
    notes = [_format_note(side, "are a table", effects, title)] if effects else []
    return with_notes(source, notes).with_origin(implied=implied)


def _refuse_unfit(side: Input, form: Format, request: Request) -> None:
    """Refuse a format that cannot hold what the rules need, before it is read."""
    what = f"{where_of(side)} looks like {form.title}"
    if form.of_results not in (None, side.is_results):
        raise DetbenchError(f"{what}, which only {'results' if form.of_results else 'labels'} are")
    if form.in_map_frame:
        raise DetbenchError(
            f"{what}, whose boxes are in the map's frame. Only `detbench {form.benchmark}` and "
            f"`detbench {form.tracking}` have the vehicle's poses for those"
        )
    shapes = ("box2d",) if form.name == "coco" and "quad" not in request.shapes else form.shapes
    if form is not TABLE:
        usable_shapes(shapes, request, what, form.has_ids)
    if request.is_tracking and not form.has_ids:
        raise _without_ids(what, shapes, request)


def _without_ids(what: str, shapes: Collection[str], request: Request) -> DetbenchError:
    named = f" If a column has them, name it with {request.flag('columns')} id=COLUMN."
    named = named if what.endswith(TABLE.title) else ""
    return DetbenchError(f"{what}, with detections and no track ids.{scored_by(shapes)}{named}")


def _with_shapes(contents: Contents, request: Request, what: str) -> tuple[Contents, bool]:
    """The contents with only the columns that are used, and whether outlines became boxes."""
    boxes = contents.boxes
    has = [name for name in boxes.columns if not is_sliced_column(name) and COLUMNS[name].places]
    usable = usable_shapes(has, request, what, "id" in boxes) if len(boxes) else has
    is_bounded = "quad" in boxes and "quad" not in request.shapes
    if is_bounded and "box2d" not in boxes:
        boxes = boxes.with_columns(box2d=overlaps.hulls(boxes["quad"]))
    if is_bounded:
        sides = np.diff(boxes["quad"].reshape(-1, 4, 2), axis=1)
        is_bounded = bool(sides.all(axis=2).any())
    used = {*request.shapes, *request.columns, "id", *(["mask_size"] if "mask" in usable else [])}
    columns = {n: v for n, v in boxes.columns.items() if n in used or is_sliced_column(n)}
    return contents.with_boxes(replace(boxes, columns=columns)), is_bounded


def _with_regions(contents: Contents, region: str) -> Contents:
    """The labels with their regions under the rules' name for those, or else without them."""
    is_region = contents.boxes.is_class(_REGIONS)
    if not is_region.any():
        return contents
    if region:
        return contents.with_classes(
            renamed(contents.boxes.classes, dict.fromkeys(_REGIONS, region))
        )
    message = "These rules have no ignored regions, so results in the labels' count as false."
    kept = contents.without(is_region, "ignored region").with_note(Note("mark-ignored", message))
    return kept.with_classes(kept.boxes.classes)


def _class_names(
    contents: Contents, labels: Source | None, class_list: Mapping[int, str] | None, any_class: str
) -> Contents:
    """The contents with names for numbered classes, as far as the labels or a list tell them."""
    classes = list(contents.boxes.classes)
    labelled = [n for n in (labels.all_classes() if labels else ()) if n not in _REGIONS]
    numbering = labels.origin.numbering.get("", {}) if labels else {}
    start = unnamed_category("")
    ids = [name.removeprefix(start) for name in classes]
    are_ids = bool(classes) and all(
        name.startswith(start) and n.isdigit() for name, n in zip(classes, ids, strict=True)
    )
    if numbering and not class_list and set(labelled).isdisjoint(classes):
        classes = [
            numbering.get(unnamed_category(n), name) for n, name in zip(ids, classes, strict=True)
        ]
    elif are_ids and class_list:
        classes, note = yolo.names_of_ids(list(map(int, ids)), class_list, contents.where)
        contents = contents.with_note(note)
    elif class_list:
        classes = [yolo.class_name(name, class_list) for name in classes]
    # One class on each side is the same class, unless both name it.
    is_unnamed = len(classes) == 1 and (classes == [ANY_CLASS] or are_ids or classes[0].isdigit())
    if is_unnamed and len(labelled) == 1 and (classes == [ANY_CLASS] or not labelled[0].isdigit()):
        classes = classes if class_list else labelled
    named = contents.with_classes(any_class if name == ANY_CLASS else name for name in classes)
    return replace(named, origin=named.origin.changed(by_number=False))


def with_convention(
    contents: Contents, form: Format, request: Request, labels: Source | None
) -> Contents:
    """The contents with the layout that a table's 3D boxes show. Other formats have their own."""
    if form is not TABLE or "box3d" not in contents.boxes or contents.is_converted:
        return contents
    named, of_labels = contents.origin.implied, labels.origin.implied if labels else None
    implied = conventions.shown_by(contents.boxes["box3d"], named, request.layout, of_labels)
    return replace(contents, origin=contents.origin.changed(implied=implied))


def _check_class_column(contents: Contents, labels: Source) -> None:
    if contents.boxes.classes == (ANY_CLASS,) and len(labels.all_classes()) > 1:
        raise DetbenchError(
            f"{contents.where} has no column for the class, and the labels have several. Name it "
            f"with --columns class=COLUMN, or give all its boxes one with --rename {ANY_CLASS}=NAME"
        )


def _with_format_note(contents: Contents, side: Input, form: Format, is_bounded: bool) -> Contents:
    """The contents with the note on how they were read, if there is anything to say."""
    effects, title = _convention(contents.origin.implied)
    is_sequence, official = side.unit.is_sequence, form.tracking or form.benchmark
    if form is not TABLE:
        effects, title = ["take their boxes"], f"from {form.title}"
        if contents.first_frame is not None and not is_sequence:
            effects = ["score a sequence as a set of frames"]
        elif is_sequence and not side.is_results and official:
            effects[0] += f", though only `detbench {official}` has their official rules"
    elif contents.as_read:
        effects = [f"read {contents.as_read}", *effects]
    if is_bounded:
        effects = ["score the upright box around each outline"]
        title = "upright boxes around outlines"
    if not effects:
        return contents
    return contents.with_note(_format_note(side, f"look like {form.title}", effects, title))


def adapted(
    side: Input,
    form: Format,
    options: Options,
    own: Collection[str],
    labels: Source | None,
    class_list: Mapping[int, str] | None,
) -> Source:
    """A source for a side in this format, which is not the benchmark's own."""
    request, needs = _request(side, options), options.needs
    if parquet.is_parquet(side.given):
        if source := _in_shards(side, options, request, labels):
            return source
        first = parquet.first_part(side.given)
        form = FORMATS["waymo"] if first and "key.laser_object_id" in first.columns else form
    is_sequence = isinstance(side.unit, Sequences)
    if form.name == "coco" and is_sequence and side.is_results:
        form = TABLE if _has_track_ids(side) else form
    _refuse_unfit(side, form, request)
    what = f"{where_of(side)} looks like {form.title}"
    contents = read_contents(side, form, request)
    has_tracks = "id" in contents.boxes and (contents.boxes["id"] != -1).any()
    if is_sequence and len(contents.boxes) and not has_tracks:
        raise _without_ids(what, [s for s in form.shapes if s in contents.boxes], request)
    if "flag" in contents.boxes and "mot" not in own:
        from detbench.formats.sequence_text import as_pedestrians

        contents = as_pedestrians(contents)
    contents, is_bounded = _with_shapes(contents, request, what)
    if not side.is_results:
        contents = _with_regions(contents, needs.region)
    is_unnamed = contents.boxes.classes == (ANY_CLASS,) == (needs.any_class,)
    if is_sequence and is_unnamed and labels and not labels.all_classes():
        # Text files tell their classes only once they are read.
        labels = labels.with_origin(classes=Contents.of_sequences(labels, None).boxes.classes)
    contents = _class_names(contents, labels, class_list, needs.any_class)

    if form is TABLE and labels and not request.layout.rename:
        _check_class_column(contents, labels)
    contents = with_convention(contents, form, request, labels)
    contents = _with_format_note(contents, side, form, is_bounded)
    if isinstance(side.unit, Sequences):
        from detbench.formats.as_sequences import as_sequences

        return as_sequences(contents, side.unit.first_frame, labels, not side.is_results)
    from detbench.formats.as_frames import as_frames

    return as_frames(contents, labels, needs.frame_digits)


def _has_track_ids(side: Input) -> bool:
    from detbench.benchmarks.readers import glimpse_of

    return glimpse_of(side).has_keys("track_id|tracking_id|tracker_id|instance_id")
