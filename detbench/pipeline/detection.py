"""What every detection benchmark does once its boxes are read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from detbench.analysis import diagnoses
from detbench.analysis.diagnoses import Reading
from detbench.analysis.slices import Slice, match_slices, slice_notes, slice_sheets, slice_signature
from detbench.base.arrays import add_counts
from detbench.base.parallel import both
from detbench.data.boxes import Boxes
from detbench.data.layout import Layout, changes, convert
from detbench.data.paired import Paired
from detbench.results.result import Note, Result, measure
from detbench.scoring.detection.ledger import DetectionLedger, DetectionProtocol, detach, merge

_HASHED = ("box2d", "box3d", "alpha", "truncation", "occlusion", "area", "crowd", "difficult")


class Scored(NamedTuple):
    """The ledgers of some frames, by slice, with all else that a result needs of them."""

    ledgers: dict[str, DetectionLedger]
    digest: int
    census: Counter[str]
    diagnoses: list[Note]

    def detached(self) -> Scored:
        return self._replace(ledgers={name: detach(each) for name, each in self.ledgers.items()})


def combine(parts: list[Scored], jobs: int | None) -> Scored:
    ledgers = {
        name: merge([part.ledgers[name] for part in parts], jobs) for name in parts[0].ledgers
    }
    census = add_counts(part.census for part in parts)
    notes = [note for part in parts for note in part.diagnoses]
    return Scored(ledgers, sum(part.digest for part in parts), census, notes)


def ground_truth_hash(digest: int) -> str:
    return f"{digest % 2**64:016x}"


@dataclass(frozen=True)
class Scorer:
    """A protocol with its settings. `to_internal` converts results as written."""

    protocol: DetectionProtocol
    reading: Reading
    slices: list[Slice]
    diagnose: bool
    to_internal: Callable[[Boxes, Layout], Boxes] = convert

    def paired(self, gt: Boxes, written: Boxes) -> Paired:
        return Paired(gt, self.to_internal(written, self.reading.layout))

    def score(self, paired: Paired, written: Boxes, jobs: int | None) -> Scored:
        def ledgers() -> dict[str, DetectionLedger]:
            whole = self.protocol.match(paired, paired.everything(), jobs)
            return {"": whole} | match_slices(self.protocol, paired, self.slices, jobs)

        def checks() -> tuple[int, Counter[str], list[Note]]:
            digest = paired.gt.digest(_HASHED)
            notes = self._diagnoses(Paired(paired.gt, written)) if self.diagnose else []
            return digest, diagnoses.census(paired.results, self.reading), notes

        matched, checked = both(ledgers, checks, jobs)
        return Scored(matched, *checked)

    def _diagnoses(self, as_written: Paired) -> list[Note]:
        sample = as_written.sample(diagnoses.SAMPLE_FRAMES)

        def rescore(layout: Layout, geometry: str) -> tuple[str, float] | None:
            paired = Paired(sample.gt, self.to_internal(sample.results, layout))
            ledger = self.protocol.match(paired, paired.everything(), 1)
            keys = self.protocol.headline(ledger)
            keys = [key for key in keys if f"/{geometry}/" in key] or keys
            if not keys:
                return None
            # R40 cannot reach 100 on the few labels of a sample; the area can.
            key = max(keys, key=ledger.labels_behind).replace("AP_R40", "AP_all")
            value = ledger.metrics()[key]
            return (
                None if value is None else (key.removesuffix("/AP_all").replace("all/", ""), value)
            )

        return diagnoses.diagnose(sample.gt, sample.results, self.reading, rescore)

    def result(
        self,
        scored: Scored,
        paired: Paired | None,
        settings: dict[str, object],
        notes: list[Note],
        jobs: int | None,
    ) -> Result:
        protocol, whole = self.protocol, scored.ledgers[""]
        metrics = measure(scored.ledgers, jobs)
        headline = protocol.headline(whole)
        signature = settings | {
            "layout": changes(self.reading.layout),
            **slice_signature(self.slices),
            "frames": len(whole.units),
            "ground_truth": ground_truth_hash(scored.digest),
        }
        overall = {key: value for key, value in metrics.items() if "@" not in key}
        sheets = protocol.sheets(whole, overall) + slice_sheets(scored.ledgers, metrics, headline)
        notes = notes + scored.diagnoses + diagnoses.census_notes(scored.census, self.reading)
        notes += protocol.notes(whole) + slice_notes(scored.ledgers)
        return Result(
            signature,
            metrics,
            tuple(notes),
            sheets=tuple(sheets),
            headline=tuple(headline),
            details=protocol.details(whole),
            ledgers=scored.ledgers,
            paired=paired,
        )
