"""The reasons behind a tracking score, gathered into its result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from detbench.analysis import identities, oracle_fixes
from detbench.analysis.identities import SWITCH_KINDS
from detbench.analysis.oracle_fixes import CAUSES, UNMENDED
from detbench.base.arrays import Columns
from detbench.base.errors import pluralise
from detbench.base.parallel import in_threads, run_pair
from detbench.core.run import Run, TrackingMatches
from detbench.core.sheets import Cell, Sheet
from detbench.core.tracking import outcomes
from detbench.data.batch import Batch

CAUSE_MEANINGS = {
    "detection": "missed labels, and false positives that are paired with no label",
    "localisation": "boxes that do not fit their labels exactly",
    "association": "boxes that carry the wrong id",
}
SWITCH_MEANINGS = (
    "An identity switch is 'after a gap' if the object had no match in the previous frame.\n"
    "It is 'between neighbours' if either track also followed another object, or else 'in place'."
)
_LOST_MEANING = (
    "IDF1 assigns at most one track to each object.\n"
    "'lost' counts the object's frames that this track does not cover. They add up to IDFN."
)
_LISTED, _IDS_SHOWN, _CLASSES_SHOWN = 100, 5, 4
Mended = tuple[str, dict[str, Columns]]


def _from_boxes(matches: TrackingMatches) -> list[Mended]:
    if not (rules := matches.rules):
        return []

    def of_sequence(batch: Batch) -> list[Mended]:
        by_class, threshold = rules.tracks(batch, matches.ledgers.get("")) or ({}, 0.0)
        return [(name, oracle_fixes.fixed_counts(own, threshold)) for name, own in by_class.items()]

    # The longest first, so that the threads end together.
    batches = sorted(matches.sequences, key=lambda batch: -len(batch.gt))
    return [each for found in in_threads(of_sequence, batches) for each in found]


def _from_matches(objects: Columns) -> list[Mended]:
    def of_run(run: tuple[str, str, Columns]) -> Mended:
        return run[1], oracle_fixes.fixed_counts(outcomes.as_tracks(run[2]), 0.0)

    return in_threads(of_run, list(outcomes.by_class(objects)))


def _of_class(parts: list[dict[str, Columns]], switches: dict[str, int]) -> dict[str, Any]:
    now = oracle_fixes.figures([part[UNMENDED] for part in parts])
    misses, strays, loose = (
        sum(int(part[UNMENDED][name]) for part in parts) for name in ("misses", "strays", "loose")
    )
    sizes = {"misses": misses, "false_positives": strays}, {"loose": loose}, switches
    causes = {}
    for cause, errors in zip(CAUSES, sizes, strict=True):
        after = oracle_fixes.figures([part[cause] for part in parts])
        causes[cause] = errors | {f"{name.lower()}_gain": after[name] - now[name] for name in now}
    return causes


def _errors(cause: str, found: dict[str, Any]) -> str:
    if cause == "detection":
        false = pluralise(found["false_positives"], "false positive")
        return f"{pluralise(found['misses'], 'miss')}, {false}"
    if cause == "localisation":
        loose = found["loose"]
        return (
            f"{pluralise(loose, 'box')} too far off to match" if loose else "all boxes still match"
        )
    told = (f"{found[kind]:,} {kind.replace('_', ' ')}" for kind in SWITCH_KINDS if found[kind])
    total = sum(found[kind] for kind in SWITCH_KINDS)
    kinds = ", ".join(told).replace("after gap", "after a gap")
    return (
        f"{pluralise(total, 'switch')}: {kinds}"
        if total
        else "no switch; ids pass to other objects"
    )


def _breakdown_sheet(breakdown: dict[str, dict[str, Any]], from_boxes: bool) -> Sheet:
    def loss(name: str) -> float:
        return -sum(float(each["hota_gain"]) for each in breakdown[name].values())

    rows: list[list[Cell]] = [
        [name, cause, found["hota_gain"], found["idf1_gain"], _errors(cause, found)]
        for name in sorted(breakdown, key=loss)
        for cause, found in sorted(breakdown[name].items(), key=lambda e: -e[1]["hota_gain"])
        if max(abs(found["hota_gain"]), abs(found["idf1_gain"])) >= 5e-5
    ]
    lines = [
        "Each gain is the rise in points if only that cause were fixed, so gains do not add up."
    ]
    lines += [f"{cause}: {meaning}." for cause, meaning in CAUSE_MEANINGS.items()] + [
        SWITCH_MEANINGS
    ]
    if not from_boxes:
        lines.append("Only the protocol's own matches were used, so a near miss counts as a miss.")
        lines.append("HOTA, IDF1 and switches come from those, and may differ from the protocol's.")
    header = ["class", "cause", "HOTA gain", "IDF1 gain", "errors"]
    lines = lines if rows else ["There are no errors to fix."]
    return Sheet("Errors by cause", header, rows, "\n".join(lines), shown=3 * _CLASSES_SHOWN)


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
        f"{_LOST_MEANING}\nIn a split, a new track takes over the object. In a merge, another "
        "object's track does.\nIn a swap, two objects exchange tracks. 'at' gives the frame."
    )
    header = ["class", "sequence", "id", "frames", "lost", "what happened"]
    return Sheet("Objects with the most lost frames", header, rows, caption, shown=shown)


def explain_tracks(result: Run, matches: TrackingMatches, objects: Columns) -> Run:
    from_boxes, table = run_pair(
        lambda: _from_boxes(matches), lambda: identities.identity_table(objects)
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
