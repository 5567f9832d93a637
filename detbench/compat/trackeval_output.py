"""TrackEval's console tables and its summary and detailed files."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from detbench.core.metrics import escape
from detbench.core.run import Run
from detbench.core.tracking.hota import ALPHAS


class Family(NamedTuple):
    """A metric family's fields, by how TrackEval writes them."""

    by_alpha: str = ""
    ratios: str = ""
    counts: str = ""
    detailed_ratios: str = ""
    detailed_counts: str = ""
    detailed_by_alpha: str = ""


FAMILIES = {
    "HOTA": Family(
        "HOTA DetA AssA DetRe DetPr AssRe AssPr LocA OWTA",
        "HOTA(0) LocA(0) HOTALocA(0)",
        detailed_by_alpha="HOTA_TP HOTA_FN HOTA_FP",
    ),
    "CLEAR": Family(
        ratios="MOTA MOTP MODA CLR_Re CLR_Pr MTR PTR MLR sMOTA",
        counts="CLR_TP CLR_FN CLR_FP IDSW MT PT ML Frag",
        detailed_ratios="CLR_F1 FP_per_frame MOTAL MOTP_sum",
        detailed_counts="CLR_Frames",
    ),
    "Identity": Family(ratios="IDF1 IDR IDP", counts="IDTP IDFN IDFP"),
    "Count": Family(counts="Dets GT_Dets IDs GT_IDs"),
}


def _delimited(rows: Iterable[Iterable[object]], separator: str) -> str:
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(rows)
    return out.getvalue()


def _line(name: str, cells: Iterable[str]) -> str:
    return f"{name:<35}" + "".join(f"{cell:<10}" for cell in cells)


class Tables:
    """The tables of one class of one result."""

    def __init__(self, result: Run, name: str, families: Sequence[str]) -> None:
        self.result, self.name, self.families = result, name, families
        sequences = result.ledgers[""].units.tolist()
        self.combined = f"{name}/COMBINED"
        self.rows = [(sequence, f"{name}/{escape(sequence)}") for sequence in sequences]
        self.rows.append(("COMBINED", self.combined))

    def _summary(self, family: Family, prefix: str) -> dict[str, str]:
        def value(field: str) -> float:
            return self.result.metrics[f"{prefix}/{field}"] or 0

        ratios = {f: f"{100 * value(f):1.5g}" for f in f"{family.by_alpha} {family.ratios}".split()}
        return ratios | {field: str(value(field)) for field in family.counts.split()}

    def console(self, tracker: str, only_combined: bool) -> str:
        lines = []
        for title in self.families:
            family = FAMILIES[title]
            fields = self._summary(family, self.combined)
            lines += ["", _line(f"{title}: {tracker}-{self.name}", fields)]
            for name, prefix in self.rows[-1:] if only_combined else self.rows:
                lines.append(_line(name, self._summary(family, prefix).values()))
        return "\n".join(lines)

    def summary(self) -> str:
        values: dict[str, str] = {}
        for title in self.families:
            cells = self._summary(FAMILIES[title], self.combined)
            # In the file, unlike on the console, sMOTA comes last in its family.
            values |= dict(sorted(cells.items(), key=lambda item: item[0] == "sMOTA"))
        return _delimited([values, values.values()], " ")

    def detailed(self) -> str:
        curves, table = self.result.ledgers[""].curves(), []
        for name, prefix in self.rows:
            row: dict[str, object] = {"seq": name}
            for family in map(FAMILIES.__getitem__, self.families):
                plain = f"{family.ratios} {family.detailed_ratios} "
                plain += f"{family.counts} {family.detailed_counts}"
                row |= {field: self.result.metrics[f"{prefix}/{field}"] for field in plain.split()}
                for field in f"{family.by_alpha} {family.detailed_by_alpha}".split():
                    for alpha, value in zip(ALPHAS, curves[prefix][field], strict=True):
                        row[f"{field}___{int(100 * alpha)}"] = float(value)
                    row[f"{field}___AUC"] = self.result.metrics[f"{prefix}/{field}"]
            table.append(row)
        return _delimited([table[0], *(row.values() for row in table)], ",")
