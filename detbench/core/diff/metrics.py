"""The metrics of a diff, its tables, and the sheets that show them. docs/diff.md defines them."""

from collections.abc import Mapping, Sequence

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, divide
from detbench.core.diff.pairing import CROSSED_DOWN, GEOMETRIES, KEPT, OUTCOMES, Pairing
from detbench.core.ledger import Metrics, defined
from detbench.core.metrics import SCORE, Metric, MetricSpecs, escape, in_slice
from detbench.core.slices import Slice
from detbench.core.text import Cell, Number, Sheet
from detbench.core.tracking.outcomes import NO_ID
from detbench.data.batch import Paired
from detbench.data.columns import column

METRIC_SPECS = MetricSpecs(
    SCORE.of("agreement strict_agreement id_agreement IoU image_IoU")
    | Metric("lower", "count").of("lost new renamed crossed_* id_switches *_missing")
    | Metric("lower", "ratio").of("size_change explained")
    | Metric("lower", "number").of("position_change velocity_change score_change")
    | {"kept": Metric("higher", "count"), "heading_change": Metric("lower", "radians")}
    | {"score_shift": Metric("neither", "number")},
    default_keys=["all/agreement", "all/IoU"],
)
_MEANS: tuple[str, ...] = ("IoU", "image_IoU", "position_change", "size_change", "heading_change")
_MEANS += ("velocity_change", "score_shift")
_COUNT_FIELDS = (*OUTCOMES, "agreement", "strict_agreement", "id_agreement", "id_switches")
_SLICE_FIELDS = (*OUTCOMES, "agreement", "IoU", "score_shift")
_CLASSES_SHOWN, _FRAMES_SHOWN = 12, 5


def _outcomes(pairing: Pairing) -> Sequence[str]:
    return OUTCOMES[:CROSSED_DOWN] if pairing.cutoff is None else OUTCOMES


def _figures(pairing: Pairing, inside: Flags) -> Columns:
    """Each field over some of the pairing's rows: for each class, and last for all."""
    rows, classes = pairing.rows, len(pairing.reference.classes)

    def total(chosen: Array, values: Array | None = None) -> Array:
        chosen = chosen & inside if values is None else chosen & inside & ~np.isnan(values)
        weights = None if values is None else values[chosen]
        by_class = np.bincount(rows["class"][chosen], weights, classes)
        return np.append(by_class, by_class.sum())

    def mean(chosen: Array, values: Array) -> Array:
        return divide(total(chosen, values), total(chosen & ~np.isnan(values)))

    outcome, is_kept = rows["outcome"], rows["outcome"] == KEPT
    figures = {name: total(outcome == code) for code, name in enumerate(_outcomes(pairing))}
    figures["agreement"] = divide(figures["kept"], total(outcome < CROSSED_DOWN))
    if pairing.cutoff is not None:
        figures["strict_agreement"] = divide(figures["kept"], total(inside))
    figures |= {name: mean(is_kept, rows[name]) for name in _MEANS if name in rows}
    if "score_shift" in rows:
        is_alike = is_kept | (outcome >= CROSSED_DOWN)
        figures["score_change"] = mean(is_alike, np.abs(rows["score_shift"]))
    if "same_id" in rows:
        figures["id_agreement"] = mean(is_kept, rows["same_id"])
        figures["id_switches"] = total(rows["id_switch"] == 1)
    return figures


def metrics_of(pairing: Pairing, slices: Sequence[Slice]) -> Metrics:
    """The metrics of the whole and of each slice. A pair lies where its reference box does."""
    rows, metrics = pairing.rows, dict[str, float | None]()
    insides = {"": np.ones(len(rows["frame"]), bool)}
    for part in slices:
        sides = part.inside(Paired(pairing.reference, pairing.candidate))
        old, new = (np.append(side, False) for side in sides)
        insides[part.name] = np.where(
            rows["reference"] < 0, new[rows["candidate"]], old[rows["reference"]]
        )
    names = [*map(escape, pairing.reference.classes), "all"]
    for within, inside in insides.items():
        for field, values in _figures(pairing, inside).items():
            for name, value in zip(names, values.tolist(), strict=True):
                metrics[in_slice(f"{name}/{field}", within)] = defined(value)
    return metrics


def frames_table(pairing: Pairing) -> Columns:
    """The counts of every frame, those that differ most first."""
    rows, frames = pairing.rows, pairing.reference.frames
    table = {"frame": frames}
    for code, name in enumerate(_outcomes(pairing)):
        table[name] = np.bincount(rows["frame"][rows["outcome"] == code], None, len(frames))
    table["change"] = np.bincount(rows["frame"], pairing.change, len(frames)).round(9)
    order = np.argsort(-table["change"], kind="stable")
    return {name: values[order] for name, values in table.items()}


def objects_table(pairing: Pairing) -> Columns:
    """A row for each pair and each box without a partner, by frame."""
    rows = pairing.rows
    table = {"frame": pairing.reference.frames[rows["frame"]]}
    table["outcome"] = np.array(OUTCOMES, object)[rows["outcome"]]
    for side, boxes in (("reference", pairing.reference), ("candidate", pairing.candidate)):
        own: Columns = {"class": np.array(boxes.classes, object)[boxes.label], "row": boxes.row}
        own |= {name: boxes[name] for name in ("id", "score") if name in boxes}
        shape = GEOMETRIES[pairing.geometry]
        own |= dict(zip(column(shape).parts, boxes[shape].T, strict=True))
        for name, values in own.items():
            blank = {"O": None, "i": NO_ID, "f": np.nan}[values.dtype.kind]
            table[f"{side}_{name}"] = np.append(values, np.array([blank]))[rows[side]]
    table |= {name: rows[name] for name in (*_MEANS, "same_id", "id_switch") if name in rows}
    order = np.argsort(rows["frame"], kind="stable")
    return {name: values[order] for name, values in table.items()}


def _sheet(
    title: str, header: str, keys: Mapping[str, str], fields: Sequence[str], metrics: Metrics
) -> Sheet:
    """A row for each name. Its key has {} in place of the field."""
    fields = [field for field in fields if f"all/{field}" in metrics]
    rows: list[list[Cell]] = []
    for name, key in keys.items():
        wanted = (key.replace("/{}", f"/{field}") for field in fields)
        rows.append([name, *(_cell(key, metrics[key]) for key in wanted)])
    return Sheet(title, [header, *(field.replace("_", " ") for field in fields)], rows)


def _cell(key: str, value: float | None) -> Cell:
    # The last bits of a sum would print as 1e-17.
    return METRIC_SPECS.cell(key, round(value, 4) + 0.0 if isinstance(value, float) else value)


def sheets_of(pairing: Pairing, slices: Sequence[Slice], metrics: Metrics) -> list[Sheet]:
    """The counts and the movement by class, the slices, and the frames that differ most."""
    rows, classes = pairing.rows, pairing.reference.classes
    change = np.bincount(rows["class"], pairing.change, len(classes))
    used = np.flatnonzero(np.bincount(rows["class"], None, len(classes)))
    names = [classes[index] for index in sorted(used.tolist(), key=lambda index: -change[index])]
    keys = {"all classes": "all/{}"} if names[1:] else {}
    keys |= {name: escape(name) + "/{}" for name in names}
    at = "" if pairing.cutoff is None else ", at the cut-off"
    title = f"Pairs by {pairing.geometry} IoU of at least {pairing.iou:g}{at}; ratios in per cent"
    unit = "metres" if GEOMETRIES[pairing.geometry] == "box3d" else "the image's units"
    moved = f"Mean movement of the kept boxes; position in {unit}, heading in radians"
    sheets = [
        Sheet(sheet.title, sheet.header, sheet.rows, shown=_CLASSES_SHOWN)
        for sheet in (
            _sheet(title, "class", keys, _COUNT_FIELDS, metrics),
            _sheet(moved, "class", keys, (*_MEANS, "score_change"), metrics),
        )
    ]
    if by_slice := {part.name: in_slice("all/{}", part.name) for part in slices}:
        sheets.append(_sheet("Slices of all classes", "slice", by_slice, _SLICE_FIELDS, metrics))
    return sheets + frames_sheets(pairing, _FRAMES_SHOWN)


def frames_sheets(pairing: Pairing, most: int) -> list[Sheet]:
    """The table of the frames that differ most, if any differs."""
    table = frames_table(pairing)
    size = np.count_nonzero(table["change"] > 1e-6)
    listed = zip(*(values[: min(size, most)].tolist() for values in table.values()), strict=True)
    rows: list[list[Cell]] = [[str(row[0]), *row[1:-1], Number(row[-1], 3)] for row in listed]
    header = [name.replace("_", " ") for name in table]
    title = f"Frames that differ most, of {len(table['frame']):,}"
    return [Sheet(title, header, rows)] if rows else []
