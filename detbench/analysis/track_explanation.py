"""The reasons behind a tracking score, gathered into its result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from detbench.analysis import identities, mending
from detbench.analysis.identities import SWITCH_KINDS
from detbench.analysis.mending import CAUSES, UNMENDED
from detbench.base.arrays import Columns
from detbench.base.errors import count
from detbench.base.parallel import both, in_threads
from detbench.data.batch import Batch
from detbench.results.result import Result
from detbench.results.sheets import Cell, Sheet
from detbench.scoring.tracking import outcomes

MEANINGS = {
    "detection": "labels that no box aims at, and boxes that aim at no label",
    "localisation": "boxes that lie loosely on their labels",
    "association": "boxes that carry the wrong id",
}
SWITCH_MEANINGS = (
    "A switch comes after a gap in which the object had no match, between neighbours that\nhand "
    "over a track, or in place, where a new track takes over at once."
)
_LISTED, _IDS_SHOWN, _CLASSES_SHOWN = 100, 5, 4
Mended = tuple[str, dict[str, Columns]]


def _from_boxes(result: Result) -> list[Mended]:
    def of_sequence(batch: Batch) -> list[Mended]:
        by_class, threshold = rules.tracks(batch, result.ledgers.get("")) or ({}, 0.0)
        return [(name, mending.mended_counts(own, threshold)) for name, own in by_class.items()]

    if not result.replay:
        return []
    rules, batches = result.replay.rules, result.replay.sequences
    # The longest first, so that the threads end together.
    batches = sorted(batches, key=lambda batch: -len(batch.gt))
    return [each for found in in_threads(of_sequence, batches, None) for each in found]


def _from_matches(objects: Columns) -> list[Mended]:
    def of_run(run: tuple[str, str, Columns]) -> Mended:
        return run[1], mending.mended_counts(outcomes.as_tracks(run[2]), 0.0)

    return in_threads(of_run, list(outcomes.by_class(objects)), None)


def _of_class(parts: list[dict[str, Columns]], switches: dict[str, int]) -> dict[str, Any]:
    now = mending.figures([part[UNMENDED] for part in parts])
    misses, strays, loose = (
        sum(int(part[UNMENDED][name]) for part in parts) for name in ("misses", "strays", "loose")
    )
    sizes = {"misses": misses, "false_positives": strays}, {"loose": loose}, switches
    causes = {}
    for cause, errors in zip(CAUSES, sizes, strict=True):
        after = mending.figures([part[cause] for part in parts])
        causes[cause] = errors | {f"{name.lower()}_gain": after[name] - now[name] for name in now}
    return causes


def _errors(cause: str, found: dict[str, Any]) -> str:
    if cause == "detection":
        return f"{count(found['misses'], 'miss')}, {count(found['false_positives'], 'stray box')}"
    if cause == "localisation":
        loose = found["loose"]
        return f"{count(loose, 'box')} too loose to match" if loose else "all close enough to match"
    told = (f"{found[kind]:,} {kind.replace('_', ' ')}" for kind in SWITCH_KINDS if found[kind])
    total = sum(found[kind] for kind in SWITCH_KINDS)
    kinds = ", ".join(told).replace("after gap", "after a gap")
    return f"{count(total, 'switch')}: {kinds}" if total else "no switch; ids pass to other objects"


def _breakdown_sheet(breakdown: dict[str, dict[str, Any]], from_boxes: bool) -> Sheet:
    def loss(name: str) -> float:
        return -sum(float(each["hota_gain"]) for each in breakdown[name].values())

    rows: list[list[Cell]] = [
        [name, cause, found["hota_gain"], found["idf1_gain"], _errors(cause, found)]
        for name in sorted(breakdown, key=loss)
        for cause, found in sorted(breakdown[name].items(), key=lambda e: -e[1]["hota_gain"])
        if max(abs(found["hota_gain"]), abs(found["idf1_gain"])) >= 5e-5
    ]
    lines = ["A gain is in points, if that cause alone were mended, so gains do not add up."]
    lines += [f"{cause}: {meaning}." for cause, meaning in MEANINGS.items()] + [SWITCH_MEANINGS]
    if not from_boxes:
        lines.append("Only the protocol's own matches were used, so a near miss counts as a miss.")
        lines.append("HOTA, IDF1 and the switches are reckoned from those, and may not be its own.")
    header = ["class", "cause", "HOTA gain", "IDF1 gain", "errors"]
    lines = lines if rows else ["There is no loss."]
    return Sheet("Loss by cause", header, rows, "\n".join(lines), shown=3 * _CLASSES_SHOWN)


def identity_sheet(records: list[dict[str, Any]], shown: int) -> Sheet:
    rows: list[list[Cell]] = [
        [
            *(record[name] for name in ("class", "sequence", "id", "frames", "idfn")),
            identities.story(record),
        ]
        for record in records
        if record["idfn"]
    ]
    caption = (
        "lost: the frames in which an id lacks its own track; they add up to IDFN. In a split a "
        "new track\ntakes over, in a merge another object's track, and in a swap two objects "
        "exchange tracks."
    )
    header = ["class", "sequence", "id", "frames", "lost", "what happened"]
    return Sheet("Identities that lost most", header, rows, caption, shown=shown)


def explain_tracks(result: Result, objects: Columns) -> Result:
    from_boxes, table = both(
        lambda: _from_boxes(result), lambda: identities.identity_table(objects), None
    )
    by_class: dict[str, list[dict[str, Columns]]] = {}
    for name, counts in from_boxes or _from_matches(objects):
        by_class.setdefault(name, []).append(counts)
    breakdown = {}
    for name in sorted(set(table["class"]).intersection(by_class)):
        own = table["class"] == name
        switches = {kind: int(table[f"switches_{kind}"][own].sum()) for kind in SWITCH_KINDS}
        breakdown[name] = _of_class(by_class[name], switches)
    records = identities.as_records(table)
    sheets = _breakdown_sheet(breakdown, bool(from_boxes)), identity_sheet(records, _IDS_SHOWN)
    section = {"breakdown": breakdown, "identities": records[:_LISTED]}
    return replace(
        result,
        analyses=tuple(sheet for sheet in sheets if sheet.rows or sheet is sheets[0]),
        details=result.details | {"explanation": section},
    )
