"""A diff's boxes as pictures show them, and its verdict in sentences, Markdown and JUnit."""

from dataclasses import dataclass

import msgspec
import numpy as np

from detbench.analysis import object_tables as shown
from detbench.base.arrays import Array, Columns
from detbench.base.errors import pluralise
from detbench.base.parallel import cached_property
from detbench.core import text
from detbench.core.diff.metrics import METRIC_SPECS
from detbench.core.diff.pairing import CROSSED_DOWN, GEOMETRIES, OUTCOMES, RENAMED
from detbench.core.run import DiffMatches, Run
from detbench.data.batch import Paired
from detbench.regression.checks import Check
from detbench.report.changes import folded, stamp, within_comment
from detbench.report.judged import Judged, Wording, joined, shapes_of, slice_bits, split_name
from detbench.report.summary import VERDICTS, Suite, junit

_CAUSES = (*OUTCOMES[RENAMED:], "id_switch")
# How each of the `OUTCOMES` is drawn.
_DRAWN_AS = [shown.MATCH, shown.MISS, shown.FALSE_POSITIVE, shown.SWITCH, *[shown.IGNORED] * 2]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JudgedDiff(Judged):
    """A diff, with its reference drawn as labels are. `change` is that of each frame."""

    change: Array

    @property
    def wording(self) -> Wording:
        altered = "switch" if self.is_tracking else "renamed"
        words = "id switch or renamed" if self.is_tracking else "renamed"
        kinds = {"hit": "kept", "switch": words, "miss": "lost", "false": "new"}
        tallies = {word: [kind] for kind, word in kinds.items()}
        kinds["label"] = "the reference's box"
        if self.run.signature["cutoff"] is not None:
            kinds |= {"ignored": "crossed the cut-off", "unsure": "below the cut-off"}
            tallies["crossed"] = ["ignored"]
        outcomes = "kept", altered, "lost", "new", "crossed", "below_cutoff"
        return Wording(outcomes, kinds, tallies, ("reference", "candidate"))

    @cached_property
    def errors(self) -> Array:
        return self.change


def of_diff(run: Run, matches: DiffMatches) -> Judged:
    pairing, parts = matches.pairing, list[Columns]()
    rows, sides = pairing.rows, {"reference": pairing.reference, "candidate": pairing.candidate}
    is_tracking = "same_id" in rows
    is_switch = rows.get("id_switch", np.zeros(len(rows["frame"]))) == 1
    facts = {
        "outcome": np.where(is_switch, shown.SWITCH, np.array(_DRAWN_AS)[rows["outcome"]]),
        "cause": np.where(is_switch, len(_CAUSES) - 1, (rows["outcome"] - RENAMED).clip(-1)),
        "fit": rows["IoU"],
    }
    blanks = {"outcome": shown.BELOW_CUTOFF, "cause": -1, "fit": np.nan, "partner": -1}
    partners = np.where(rows["candidate"] < 0, -1, rows["candidate"] + len(pairing.reference))
    inside = slice_bits(Paired(pairing.reference, pairing.candidate), matches.slices, None)
    for (name, boxes), bits in zip(sides.items(), inside, strict=True):
        is_reference, has_box = name == "reference", rows[name] >= 0
        part = {"frame": boxes.frame, "row": boxes.row, "class": boxes.label, "slices": bits}
        part |= {"is_label": np.full(len(boxes), is_reference), "change": np.full(len(boxes), -1)}
        for key, values in (
            facts | {"partner": partners if is_reference else rows["reference"]}
        ).items():
            part[key] = np.full(len(boxes), blanks[key])
            part[key][rows[name][has_box]] = values[has_box]
        part["outcome"][~pairing.counted(boxes)] = shown.BELOW_CUTOFF
        if "score" in boxes:
            part["score"] = boxes["score"]
        if is_tracking:
            part["id"], part["previous"] = boxes["id"], boxes["id"].copy()
        if is_tracking and not is_reference:
            part["previous"][rows[name][is_switch]] = rows["previous"][is_switch]
        parts.append(part | shapes_of(boxes, np.arange(len(boxes))))
    names = [split_name(name) for name in pairing.reference.frames.tolist()]
    if is_tracking:
        names = [(sequence, frame.lstrip("0") or "0") for sequence, frame in names]
    sequences, frames = (np.array(part, object) for part in zip(*names, strict=True))
    return JudgedDiff(
        run,
        sequences,
        frames,
        joined(parts),
        pairing.reference.classes,
        _CAUSES,
        [part.name for part in matches.slices],
        f"paired by {pairing.geometry} IoU of at least {pairing.iou:g}",
        GEOMETRIES[pairing.geometry] == "box3d",
        change=np.bincount(rows["frame"], pairing.change, len(frames)).round(6),
    )


def checks_of(run: Run) -> list[Check]:
    """The checks of the gate that a run was made with, those that did not pass first."""
    checks = msgspec.convert(run.details.get("checks", []), list[Check])
    return sorted(checks, key=lambda check: check.status == "pass")


def sentences(run: Run) -> list[str]:
    """What became of the boxes, why, and which checks that fails."""
    count = {name: run.metrics.get(f"all/{name}") or 0 for name in OUTCOMES}
    outcomes = ", ".join(f"{count[name]:,} {name}" for name in OUTCOMES[:CROSSED_DOWN])
    lines = [f"In {pluralise(run.signature['frames'], 'frame')}, the boxes are {outcomes}."]
    if crossed := int(count["crossed_down"] + count["crossed_up"]):
        lines.append(f"Another {crossed:,} only crossed the cut-off.")
    if (iou := run.metrics["all/IoU"]) is not None:
        lines.append(f"The kept ones have a mean IoU of {METRIC_SPECS['all/IoU'].show(iou)}.")
    lines = [" ".join(lines), *([run.details["cause"]["message"]] if run.details["cause"] else [])]
    stopped = [check for check in checks_of(run) if check.status != "pass"]
    return lines + [f"{check.metric} {check.message}." for check in stopped[:3]]


def diff_markdown(run: Run) -> str:
    """A comment for a pull request: the verdict and the counts, with the rest folded away."""
    verdict = f": {VERDICTS[run.details['status']]}" if "status" in run.details else ""
    counts, *others = (msgspec.structs.replace(sheet, caption="") for sheet in run.sheets)
    parts = [f"### detbench diff{verdict}", text.markdown_text(stamp(text.now(), run.labels))]
    parts += [
        text.bullets(sentences(run)),
        text.markdown([counts]),
    ]
    parts.append(folded("Details", [*others, *run.analyses]))
    return within_comment([*parts, text.bullets(note.message for note in run.notes)])


def diff_junit(run: Run) -> bytes:
    return junit([Suite("diff", checks_of(run), sentences(run))], text.now(), run.labels)
