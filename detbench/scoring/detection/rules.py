"""What a detection benchmark supplies: how to match, and how to sum the matches up."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, IntTable, check_index, check_table, marked
from detbench.base.notes import Note
from detbench.data import ego
from detbench.data.batch import Batch
from detbench.data.clues import Clues
from detbench.data.overlaps import Pairs
from detbench.data.paired import Inside, Paired
from detbench.results.ledger import Plot, Tables
from detbench.scoring.detection.ledger import DetectionLedger, View, cell_names
from detbench.scoring.detection.scans import Measure
from detbench.scoring.rules import Fates, Prepared, Reasons, Rules

_FEW_LABELS = 5  # a class with fewer is good or bad by chance


class DetectionRules(Rules, frozen=True):
    """Each class is matched in several variants, such as levels or IoU thresholds.

    A subclass has `class_names`, as a field or a property. Saved runs store its fields.
    """

    later_wins_ties: ClassVar[bool] = False  # among equal scores, in the order of reading

    if TYPE_CHECKING:

        @property
        def class_names(self) -> list[str]: ...

    @property
    def variants(self) -> list[str]:
        raise NotImplementedError

    def pair(self, batch: Batch) -> Paired:
        """The boxes that are matched."""
        return batch.paired()

    def match(self, paired: Paired, inside: Inside, jobs: int | None) -> DetectionLedger:
        raise NotImplementedError

    def summarise(
        self, ledger: DetectionLedger, weights: IntTable, jobs: int | None
    ) -> dict[str, Array]:
        """Every metric, for each row of weights on the frames."""
        raise NotImplementedError

    def measures(self, ledger: DetectionLedger) -> list[Measure]:
        """All that the rules ask of the entries, by way of `ledger.measured`.

        A cluster works these out on its workers. With none, it sends the client the whole ledger.
        Which they are may depend on the tallies, but not whether there are any.
        """
        return []

    def cells(self, ledger: DetectionLedger) -> dict[str, tuple[int, int]]:
        """The class and variant of every curve that is reported, by name."""
        return cell_names(self.class_names, self.variants)

    def views(self, ledger: DetectionLedger) -> list[View]:
        """The variants whose partners the ledger holds, the usual one first."""
        raise NotImplementedError

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        """(result, label) similarities from 0 to 1, whatever the classes."""
        raise NotImplementedError

    def absent_keys(self, ledger: DetectionLedger) -> list[str]:
        return []

    def caveats(self, ledger: DetectionLedger) -> dict[Note, list[str]]:
        """As `Ledger.caveats`. `meanings` has a footnote for each note's code."""
        return {}

    def plots(self, ledger: DetectionLedger) -> Iterator[Plot]:
        """Precision and recall in the usual view, from the worst class to the best."""

        def merit(name: str) -> tuple[bool, float]:
            curve = curves[name]
            area = np.nansum(np.diff(curve["recall"], prepend=0) * curve["precision"])
            return labels[name] < _FEW_LABELS, float(area)

        for view in self.views(ledger)[:1]:
            cells = dict(ledger.view_cells(view))
            labels = {name: ledger.label_count(at, view.variant) for at, name in cells.items()}
            curves = {n: ledger.points(at, view.variant) for at, n in cells.items() if labels[n]}
            lines = {n: (curves[n], "recall", "precision") for n in sorted(curves, key=merit)}
            yield Plot(f"pr {view.title}", view.title, "recall", "precision", lines)

    def prepare(self, batch: Batch) -> Prepared:
        paired = self.pair(batch)
        return Prepared(paired, self.matcher(paired), partial(self.fates, paired))

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        """Why labels and results of a scored class are left out. The last reason holds for all."""
        return {"ignored": True}, {"on an ignored label": True}

    def fates(self, paired: Paired, ledger: DetectionLedger) -> tuple[Fates, Fates]:
        """A box is scored if it counts in some variant."""
        found = []
        for boxes, table, column, reasons in zip(
            (paired.gt, paired.results),
            (ledger.labels, ledger.entries),
            ("counted", "steps"),
            self.reasons(paired, ledger),
            strict=True,
        ):
            counts = table[column][:, 0] != 0
            rest = np.flatnonzero(~counts)
            counts[rest] = table[column][rest].any(axis=1)
            others = {
                "ego pose": boxes.is_class([ego.EGO]) & (boxes is paired.gt),
                "ignored region": boxes.is_class(self.uses.regions) & (boxes is paired.gt),
                "class not scored": ~boxes.is_class(self.class_names),
            }
            found.append(Fates(marked(len(boxes), table["box"][counts]), {**others, **reasons}))
        return found[0], found[1]

    def matcher(self, paired: Paired) -> Callable[[Inside | None, int | None], DetectionLedger]:
        def match(inside: Inside | None, jobs: int | None) -> DetectionLedger:
            ledger = self.match(paired, inside or paired.everything(), jobs)
            scenes, gt = ego.scenes(paired.gt), paired.gt if inside is None else None
            return replace(ledger, is_slice=inside is not None, unit_scenes=scenes, gt=gt)

        return match

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> DetectionLedger:
        rules = msgspec.convert(facts["protocol"], cls)
        tallies = msgspec.convert(facts["tallies"], dict[str, int])
        listed, entries, labels = table("units"), table("entries"), table("labels")
        units, scenes = listed["name"], listed.get("scene")
        check_table(listed, {} if scenes is None else {"scene": (np.int64, ())})
        variants = (len(rules.variants),)
        place = {"class": (np.int32, ()), "frame": (np.int64, ())}
        check_table(entries, place | {"score": (np.float64, ()), "steps": (np.uint8, variants)})
        check_table(labels, place | {"counted": (np.bool_, variants)})
        for name, dtype in (("partner", np.int32), ("similarity", np.float64)):
            values = entries.get(name, np.zeros((0, 0), dtype))
            if values.dtype != dtype or values.ndim != 2 or values.shape[1] > variants[0]:
                raise ValueError(f"column {name!r} does not fit the protocol")
        for columns in (entries, labels):
            check_index(columns["frame"], len(units), "frame")
            check_index(columns["class"], len(rules.class_names), "class", rising=True)
        clues = Clues.restored(listed["profile"], table("sizes")) if "profile" in listed else None
        return DetectionLedger(rules, units, entries, labels, tallies, is_slice, scenes, clues)
