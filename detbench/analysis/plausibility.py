"""Counts over all rows, of those left out and of what looks wrong, and the notes on them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from detbench.base.arrays import Flags
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import SWAPPED, Cure, Finding, Note
from detbench.core.ledger import Presence
from detbench.core.rules import ExclusionWarnings, InputRequirements
from detbench.core.text import Cell, Sheet
from detbench.data.boxes import Boxes
from detbench.data.columns import COLUMNS, NO_ANGLE, NO_BOX3D, column
from detbench.formats.source import LoadedBoxes

_IGNORING = [name for name, spec in COLUMNS.items() if spec.marks_ignored]
_MOST_NAMED, _LEAST_ROWS = 10, 20
READ, SCORED = "read", "scored"
SIDES = {"gt": "label", "results": "result"}
# A share of so few rows says nothing.
_ROWS_TO_NOTE, _ROWS_TO_REFUSE = 2, 20


def has_3d_box(boxes: Boxes) -> Flags:
    """Rows whose 3D fields are more than a placeholder."""
    box = boxes["box3d"]
    filled: Flags = (box[:, 0] != NO_BOX3D[0]) & ((box[:, 0] != box[:, 3]) | (box[:, 3] > 0))
    return filled


def _range(name: str, requirements: InputRequirements) -> tuple[float, float] | None:
    return requirements.ranges.get(name) or column(name).usual


def _box_counts(results: Boxes, requirements: InputRequirements) -> Iterator[tuple[str, Flags]]:
    if "bbox" in requirements.geometries and "box2d" in results:
        box = results["box2d"]
        yield "invalid_2d", (box[:, 2] < box[:, 0]) | (box[:, 3] < box[:, 1])
    if "3d" in requirements.geometries:
        box, is_3d = results["box3d"], has_3d_box(results)
        yield "invalid_3d", is_3d & ((box[:, 3] <= 0) | (box[:, 4] <= 0) | (box[:, 5] <= 0))
        yield "no_yaw", is_3d & (box[:, 6] == NO_ANGLE)
        yield "3d", is_3d


def count_anomalies(gt: Boxes, results: Boxes, requirements: InputRequirements) -> Counter[str]:
    counts = Counter({"labels": len(gt), "results": len(results)})
    counts["unscored"] = 0 if "score" in results else len(results)
    for name, flags in _box_counts(results, requirements):
        counts[name] = int(np.count_nonzero(flags))
    for side, boxes in (("label", gt), ("result", results)):
        if requirements.classes:
            sizes = np.bincount(boxes.label, minlength=len(boxes.classes)).tolist()
            for name, size in zip(boxes.classes, sizes, strict=True):
                counts[f"{side} class:{name}"] += size
        for name in requirements.columns:
            if name in boxes and (usual := _range(name, requirements)):
                values = boxes[name]
                odd = (values < usual[0]) | (values > usual[1])
                odd &= ~np.isin(values, [column(name).missing, *column(name).unknown])
                counts[f"odd/{side}/{name}"] = int(np.count_nonzero(odd))
    for name in _IGNORING:
        if name in gt and name not in requirements.columns:
            counts[f"unheeded/{name}"] = int(np.count_nonzero(gt[name]))
    return counts


def count_role_signs(
    gt: LoadedBoxes, results: LoadedBoxes, requirements: InputRequirements
) -> Counter[str]:
    """Counts of the batches whose two sides look swapped, and of those that look in order."""
    gt_regions, dt_regions = (
        side.boxes.is_class(requirements.regions).any() for side in (gt, results)
    )
    gt_scores, dt_scores = (
        side.like_results or ("score" in side.boxes and len(side.boxes) > 0)
        for side in (gt, results)
    )
    is_swapped = (dt_regions and not gt_regions) or (gt_scores and len(results.boxes) > 0)
    return Counter({"swapped": int(is_swapped and not dt_scores), "in order": int(gt_regions)})


def class_sizes(counts: Mapping[str, int], side: str) -> dict[str, int]:
    prefix = f"{side} class:"
    names = sorted(key for key, size in counts.items() if size and key.startswith(prefix))
    return {key.removeprefix(prefix): counts[key] for key in names}


def _class_notes(
    counts: Mapping[str, int],
    requirements: InputRequirements,
    stated: Sequence[str] | None,
    is_own: bool,
) -> list[Note]:
    scored = {name.casefold() for name in requirements.classes or ()}
    labelled, detected = class_sizes(counts, "label"), class_sizes(counts, "result")
    if stated and requirements.official_classes:
        present = set(map(str.casefold, (*labelled, *detected, *requirements.official_classes)))
        if unknown := [name for name in stated if name.casefold() not in present]:
            raise DetbenchError(
                f"--classes names {unknown[0]!r}, but the labels have only "
                f"{first_few(labelled, 12)}"
            )
    if stated:
        return []
    ignored = {name.casefold() for name in requirements.regions}
    objects = {name.casefold(): name for name in labelled if name.casefold() not in ignored}
    is_official = scored == {name.casefold() for name in requirements.official_classes}
    effect = f"score the labels' own classes ({first_few(objects.values(), _MOST_NAMED)})"
    labelled_only = Cure(effect, {"classes": sorted(objects.values())}, "the labels' own classes")
    others = {name: size for name, size in detected.items() if name.casefold() not in scored}
    if is_official and scored and objects:
        # Results of the official classes show that those are meant, and the labels are misnamed.
        if scored.isdisjoint(objects) and len(others) == len(detected):
            message = f"No label is of an official class ({first_few(requirements.classes or ())})."
            return [Finding("own-classes-scored", message, (labelled_only,))]
        dropped = {name: size for name, size in others.items() if name.casefold() in objects}
        if dropped and is_own:
            message = (
                f"Both sides have {first_few(dropped)}, which the official rules do not score."
            )
            return [Finding("own-classes-scored", message, (labelled_only,))]
        if sum(dropped.values()) > max(counts["results"] / 2, _LEAST_ROWS):
            message = (
                f"Most results are of {first_few(dropped)}, which the official rules do not score."
            )
            names = sorted(objects[n.casefold()] for n in detected if n.casefold() in objects)
            cure = Cure("score the classes that both sides have", {"classes": names})
            return [Finding("own-classes", message, (cure,))]
    if objects and scored and scored.isdisjoint(objects) and counts["labels"] >= _LEAST_ROWS:
        message = (
            f"No label is of a scored class: they are {first_few(objects.values())}, not "
            f"{first_few(requirements.classes or ())}. Map them with --gt-rename."
        )
        return [Note("most-left-out", message)]
    unscored = pluralise(sum(others.values()), "result")
    message = f"{unscored} of an unscored class: {first_few(others)}."
    if is_official and not objects.keys().isdisjoint(map(str.casefold, others)):
        message += " --classes names the classes to score."
    return [Note("class-not-scored", message)] if others else []


def anomaly_notes(
    counts: Mapping[str, int],
    requirements: InputRequirements,
    classes: Sequence[str] | None,
    is_own: bool = False,
) -> list[Note]:
    """The notes on the counts of `count_anomalies`.

    classes: those that the user asked for.
    is_own: whether the labels are plainly not the benchmark's.
    """
    notes = _class_notes(counts, requirements, classes, is_own)
    if counts.get("swapped", 0) > counts.get("in order", 0):
        message = "The first input looks like a model's results, and the second like labels."
        notes.append(Finding("swapped-arguments", message, (SWAPPED,)))
    invalid = [
        f"{pluralise(counts[name], what)} with {fault}"
        for name, what, fault in (
            ("invalid_2d", "image box", "a negative width or height"),
            ("invalid_3d", "3D box", "a size of 0 or less"),
        )
        if counts.get(name)
    ]
    if invalid:
        effect = "matches by its centre alone" if requirements.by_centres else "overlaps nothing"
        notes.append(Note("invalid-boxes", f"{' and '.join(invalid)}: such a box {effect}."))
    if counts.get("no_yaw"):
        message = (
            f"{pluralise(counts['no_yaw'], '3D box')} with yaw -10, KITTI's 'unknown', which is "
            "scored as an angle."
        )
        notes.append(Note("unknown-yaw", message))
    needs_3d = requirements.geometries == ("3d",) and not requirements.by_centres
    if needs_3d and counts["results"] and not counts.get("3d"):
        message = "The results hold no 3D boxes, which these rules match."
        notes.append(Finding("no-3d-boxes", message, requirements.cures_for_2d))
    if requirements.ranks_by_score and counts.get("unscored"):
        message = "The results have no scores to rank them by. Write each box's confidence."
        notes.append(Note("no-scores", message))
    if not counts["results"]:
        notes.append(Note("empty-results", "The results hold no boxes."))
    return notes


def column_notes(counts: Mapping[str, int], requirements: InputRequirements) -> list[Note]:
    notes = []
    for key, size in counts.items():
        kind, *_, name = key.split("/") if "/" in key else ("", "")
        if size and kind == "odd" and (usual := _range(name, requirements)):
            side = key.split("/")[1]
            message = (
                f"{size:,} of {pluralise(counts[f'{side}s'], side)} have their {name} outside "
                f"{usual[0]:.3g} to {usual[1]:.3g}. {requirements.columns[name]}"
            )
            notes.append(Note("odd-values", message.strip()))
        if size and kind == "unheeded":
            message = (
                f"{pluralise(size, 'label')} marked {name} count like any other, since these rules "
                "have no such mark. Remove them from the labels if they should not."
            )
            notes.append(Note("mark-ignored", message))
    return notes


def rename_notes(seen: Mapping[str, int], rename: Mapping[str, str], flag: str) -> list[Note]:
    """The note on unused renamings. `seen` has the classes as written, or as converted."""
    known = {name.casefold() for name in seen}
    unused = [old for old, new in rename.items() if not {old.casefold(), new.casefold()} & known]
    message = (
        f"{flag} matches no class: there is no {first_few(unused)}, only {first_few(seen, 10)}."
    )
    return [Note("rename-unused", message)] if unused and seen else []


def silent_classes(presence: Mapping[str, Presence]) -> list[Note]:
    """The note on labelled classes without results, where a mean takes them in."""
    silent = [name for name, sizes in presence.items() if sizes.labels and not sizes.results]
    if not silent or not any(sizes.results for sizes in presence.values()):
        return []
    message = (
        f"No result is of {first_few(silent, _MOST_NAMED)}. Such a class scores 0 and enters the "
        "mean; --classes scores only those that the model knows."
    )
    return [Note("class-without-results", message)]


def row_counts(counts: Mapping[str, int], units_not_read: int = 0) -> dict[str, Any]:
    """One side of the JSON's "rows", from counts of the rows read, scored, and by reason."""
    reasons = {name: size for name, size in counts.items() if size and name not in (READ, SCORED)}
    ordered = dict(sorted(reasons.items(), key=lambda item: (-item[1], item[0])))
    rows = {READ: counts.get(READ, 0), SCORED: counts.get(SCORED, 0), "left_out": ordered}
    return rows | ({"units_not_read": units_not_read} if units_not_read else {})


def row_count_notes(rows: Mapping[str, Any], warnings: ExclusionWarnings) -> list[Note]:
    """A note for each reason that removed more than its usual share."""
    notes: list[Note] = []
    for (side, reason), (share, advice, cures, refused_share) in warnings.items():
        size, total = rows[side]["left_out"].get(reason, 0), rows[side][READ]
        if size < _ROWS_TO_NOTE or size <= share * total:
            continue
        message = f"{size:,} of {pluralise(total, SIDES[side])} are not scored ({reason}). {advice}"
        is_enough = size >= _ROWS_TO_REFUSE or not rows[side][SCORED]
        if cures is not None and size > refused_share * total and is_enough:
            notes.append(Finding("most-left-out", message, cures))
        else:
            notes.append(Note("many-left-out", message))
    return notes


def row_count_sheet(rows: Mapping[str, Any]) -> Sheet:
    reasons = dict.fromkeys(reason for side in SIDES for reason in rows[side]["left_out"])
    table: list[list[Cell]] = [[name, *(rows[s][name] for s in SIDES)] for name in (READ, SCORED)]
    table += [
        [f"left out: {reason}", *(rows[side]["left_out"].get(reason, 0) for side in SIDES)]
        for reason in reasons
    ]
    caption = ""
    if unread := rows["gt"].get("units_not_read"):
        caption = f"The labels of {unread:,} frames or sequences outside the split were not read."
    return Sheet("Where every row went", ["rows", "labels", "results"], table, caption)
