"""The reasons behind a tracking score, gathered into its result."""

from dataclasses import replace
from operator import itemgetter
from typing import Any

from detbench.analysis import identities, oracle_fixes
from detbench.analysis.identities import SWITCH_KINDS
from detbench.analysis.oracle_fixes import CAUSES, UNFIXED
from detbench.base.arrays import Columns
from detbench.base.errors import pluralise
from detbench.base.parallel import in_threads, run_pair
from detbench.core.run import Run, TrackingMatches
from detbench.core.text import Cell, Sheet
from detbench.core.tracking import outcomes
from detbench.data.batch import Batch

CAUSE_MEANINGS = {
    "detection": "missed labels, and false positives that are paired with no label",
    "localisation": "boxes that do not fit their labels exactly",
    "association": "boxes that carry the wrong id",
}
CAUSE_LINES = [f"{cause}: {meaning}." for cause, meaning in CAUSE_MEANINGS.items()]
_SWITCH_MEANINGS = (
    "An identity switch is 'after a gap' if the object had no match in the previous frame.\n"
    "It is 'between neighbours' if either track also followed another object, or else 'in place'."
)
_LOST_MEANING = (
    "IDF1 assigns at most one track to each object.\n"
    "'lost' counts the object's frames that this track does not cover. They add up to IDFN."
)
_LISTED, _IDS_SHOWN, _CLASSES_SHOWN = 100, 5, 4
ClassCounts = tuple[str, dict[str, Columns]]


def _from_boxes(matches: TrackingMatches) -> list[ClassCounts]:
    if not (rules := matches.rules):
        return []

    def of_sequence(batch: Batch) -> list[ClassCounts]:
        by_class = rules.tracks(batch, matches.ledgers.get(""))
        return [(name, oracle_fixes.fixed_counts(*by_class[name])) for name in by_class]

    # The longest first, so that the threads end together.
    batches = sorted(matches.sequences, key=lambda batch: -len(batch.gt))
    return [counts for sequence in in_threads(of_sequence, batches) for counts in sequence]


def _from_matches(objects: Columns) -> list[ClassCounts]:
    def of_run(run: tuple[str, str, Columns]) -> ClassCounts:
        return run[1], oracle_fixes.fixed_counts(outcomes.as_tracks(run[2]), 0.0)

    return in_threads(of_run, list(outcomes.by_class(objects)))


def _of_class(parts: list[dict[str, Columns]], switches: dict[str, int]) -> dict[str, Any]:
    now = oracle_fixes.figures([part[UNFIXED] for part in parts])
    misses, strays, loose = (
        sum(int(part[UNFIXED][name]) for part in parts) for name in ("misses", "strays", "loose")
    )
    sizes = {"misses": misses, "false_positives": strays}, {"loose": loose}, switches
    causes = {}
    for cause, errors in zip(CAUSES, sizes, strict=True):
        after = oracle_fixes.figures([part[cause] for part in parts])
        causes[cause] = errors | {f"{name.lower()}_gain": after[name] - now[name] for name in now}
    return causes


def _errors(cause: str, sizes: dict[str, Any]) -> str:
    if cause == "detection":
        fp = pluralise(sizes["false_positives"], "false positive")
        return f"{pluralise(sizes['misses'], 'miss')}, {fp}"
    if cause == "localisation":
        loose = pluralise(sizes["loose"], "box")
        return f"{loose} too far off to match" if sizes["loose"] else "all boxes still match"
    if not (total := sum(sizes[kind] for kind in SWITCH_KINDS)):
        return "no switch; ids pass to other objects"
    kinds = (f"{sizes[kind]:,} {kind.replace('_', ' ')}" for kind in SWITCH_KINDS if sizes[kind])
    return f"{pluralise(total, 'switch')}: {', '.join(kinds).replace('after gap', 'after a gap')}"


def _breakdown_sheet(breakdown: dict[str, dict[str, Any]], from_boxes: bool) -> Sheet:
    def loss(name: str) -> float:
        return -sum(float(row["hota_gain"]) for row in breakdown[name].values())

    rows: list[list[Cell]] = [
        [name, cause, row["hota_gain"], row["idf1_gain"], _errors(cause, row)]
        for name in sorted(breakdown, key=loss)
        for cause, row in sorted(breakdown[name].items(), key=lambda e: -e[1]["hota_gain"])
        if max(abs(row["hota_gain"]), abs(row["idf1_gain"])) >= 5e-5
    ]
    gain = "Each gain is the rise in points if only that cause were fixed, so gains do not add up."
    lines = [gain, *CAUSE_LINES, _SWITCH_MEANINGS]
    if not from_boxes:
        lines.append("Only the protocol's own matches were used, so a near miss counts as a miss.")
        lines.append("HOTA, IDF1 and switches come from those, and may differ from the protocol's.")
    header = ["class", "cause", "HOTA gain", "IDF1 gain", "errors"]
    lines = lines if rows else ["There are no errors to fix."]
    return Sheet("Errors by cause", header, rows, "\n".join(lines), shown=3 * _CLASSES_SHOWN)


def identity_sheet(records: list[dict[str, Any]], shown: int) -> Sheet:
    columns = itemgetter("class", "sequence", "id", "frames", "idfn")
    rows = [[*columns(record), identities.story(record)] for record in records if record["idfn"]]
    caption = (
        f"{_LOST_MEANING}\nA lost frame is missed, or else matched under another id.\n"
        "In a split, a new track takes over the object. In a merge, another "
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
        rows = table["class"] == name
        switches = {kind: int(table[f"switches_{kind}"][rows].sum()) for kind in SWITCH_KINDS}
        breakdown[name] = _of_class(by_class[name], switches)
    records = identities.as_records(table)
    sheets = _breakdown_sheet(breakdown, bool(from_boxes)), identity_sheet(records, _IDS_SHOWN)
    section = {"breakdown": breakdown, "identities": records[:_LISTED]}
    analyses = sheets if sheets[1].rows else sheets[:1]
    return replace(result, analyses=analyses, details=result.details | {"explanation": section})
