"""The metrics that a gate works out for itself: by group, at a cut-off, and over empty frames."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

import numpy as np

from detbench.analysis import deployed
from detbench.analysis.causes import cutoffs
from detbench.analysis.object_tables import class_cutoffs
from detbench.base.arrays import Array, Columns, Flags, Ints, IntTable
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.ledger import Metrics, defined
from detbench.core.metrics import escape, split
from detbench.core.run import Run
from detbench.core.tracking import outcomes
from detbench.core.tracking.outcomes import NO_ID
from detbench.data.boxes import locate
from detbench.regression import bootstrap
from detbench.regression.checks import ALL_FRAMES, IN_GROUP, WITH_CUTOFF
from detbench.regression.groups import Groups

_GROUPS_AT_ONCE = 64


def rounded_down(score: float) -> float:
    """A cut-off of three digits that keeps a box of this score."""
    return float(Context(3, ROUND_FLOOR).create_decimal(repr(float(score))))


def usual_view(run: Run) -> tuple[DetectionLedger, View] | None:
    """A detector's ledger and its usual view, if the run has them."""
    ledger = run.ledger
    if isinstance(ledger, DetectionLedger) and (views := ledger.rules.views(ledger)):
        return ledger, views[0]
    return None


def own_cutoffs(run: Run, known: Mapping[str, float] = {}) -> dict[str, float]:
    """Each class's cut-off: the deployed one, or else the one in `known`, or its best for F1."""
    if not (usual := usual_view(run)):
        return dict(known)
    names = usual[0].rules.class_names
    if "cutoff" in run.details:
        stated = zip(names, class_cutoffs(*usual, run.details["cutoff"]).tolist(), strict=True)
        return {name: score for name, score in stated if np.isfinite(score)}
    if known.keys() >= {name for name, sizes in usual[0].by_class().items() if sizes.results}:
        return dict(known)
    best = zip(names, cutoffs(*usual, None).tolist(), strict=True)
    return {name: rounded_down(score) for name, score in best if np.isfinite(score)} | dict(known)


def recall_keys(run: Run, least: Mapping[str, float]) -> list[str]:
    """The key of each class's recall at its cut-off. The deployed cut-off is not spelt out."""
    if not (usual := usual_view(run)):
        return []
    ledger, view = usual
    curves = {cell: name for name, cell in reversed(ledger.rules.cells(ledger).items())}
    return [
        f"{curves[index, view.variant]}/recall"
        + ("" if "cutoff" in run.details else f"{WITH_CUTOFF}{least[name]:g}")
        for index, name in ledger.view_cells(view)
        if name in least
    ]


def cutoff_in(key: str) -> float | None:
    """The cut-off that a key states, if it does."""
    return float(key.partition(WITH_CUTOFF)[2]) if WITH_CUTOFF in key else None


def _recall(run: Run, key: str) -> float | None:
    ledger, curve = run.ledger, key.partition("@")[0].rpartition("/")[0]
    if not isinstance(ledger, DetectionLedger) or not (cell := ledger.cell(curve)):
        return None
    figures = deployed.figures_at(ledger, cell[0], cutoff_in(key) or 0, ledger.equal_weights())
    return defined(figures["recall"][0, cell[1]].item())


def fragment_keys(run: Run) -> list[str]:
    """The key of each class's fragments over all frames, for a tracker that has TrackEval's."""
    names = run.ledger.by_class() if run.ledger and run.outcomes is not None else ()
    rows = (f"{escape(name)}/COMBINED" for name in names)
    return [f"{row}/Frag{ALL_FRAMES}" for row in rows if f"{row}/HOTA" in run.metrics]


def _fragments(run: Run, key: str) -> float | None:
    """Frag, with the breaks in frames that have no result at all, which TrackEval passes over."""
    if run.outcomes is None or (official := run.metrics.get(key.partition("@")[0])) is None:
        return None
    unseen, wanted = 0, split(key)[0][0]
    for _, name, rows in outcomes.by_class(run.outcomes):
        if name != wanted:
            continue
        is_label = rows["gt_id"] != NO_ID
        has_results = np.isin(rows["frame"], rows["frame"][rows["track_id"] != NO_ID])
        if not has_results.all():
            unseen += _stretches(rows, is_label) - _stretches(rows, is_label & has_results)
    return official + unseen


def _stretches(rows: Columns, kept: Flags) -> int:
    """The number of unbroken stretches in which an object is matched, over the rows `kept`."""
    order = np.flatnonzero(kept)[np.lexsort((rows["frame"][kept], rows["gt_id"][kept]))]
    ids, is_tp = rows["gt_id"][order], rows["track_id"][order] != NO_ID
    continues = is_tp[1:] & is_tp[:-1] & (ids[1:] == ids[:-1])
    return int(np.count_nonzero(is_tp) - np.count_nonzero(continues))


class GroupIndex(NamedTuple):
    """The drives or sequences that a gate judges one by one."""

    units: Array
    group: Ints
    names: list[str]

    @classmethod
    def of(cls, run: Run, given: Groups) -> "GroupIndex | None":
        """A run's groups, or None if it has only one, or only single frames."""
        if not (found := bootstrap.grouping([run], given)):
            return None
        units, group, names = found.units, found.group, list(found.names)
        if not names and found.unit == "sequence":
            group, names = np.arange(len(units)), units.tolist()
        elif not names and found.size < len(units):
            names = _names(units, group)
        return cls(units, group, names) if len(names) > 1 else None

    def _key(self, key: str, group: int) -> str:
        return f"{key}{IN_GROUP}{escape(str(self.names[group]))}"

    def _of(self, units: Array) -> Ints:
        """The group of each of these units, or -1."""
        return np.asarray(np.append(self.group, -1)[locate(self.units, units)])

    def _sizes(self, run: Run, key: str) -> Array:
        ledger = run.ledgers.get(split(key)[1])
        if not ledger:
            return np.zeros(len(self.names))
        labels = ledger.labels_by_unit(key.partition("@")[0])
        return np.bincount(self._of(ledger.units) + 1, labels, len(self.names) + 1)[1:]

    def labels(self, run: Run, key: str) -> dict[str, float]:
        """A metric's key in each group that has labels for it, with their number."""
        sizes = self._sizes(run, key)
        return {
            self._key(key, group): float(sizes[group]) for group in np.flatnonzero(sizes).tolist()
        }

    def metrics(self, run: Run, keys: Iterable[str]) -> Metrics:
        """These metrics in each group that has labels for them."""
        metrics: Metrics = {}
        sizes = {key: self._sizes(run, key) for key in keys}
        for name in {split(key)[1] for key in sizes} & run.ledgers.keys():
            member = self._of(run.ledgers[name].units)
            for start in range(0, len(self.names), _GROUPS_AT_ONCE):
                groups = np.arange(start, min(start + _GROUPS_AT_ONCE, len(self.names)))
                weights: IntTable = (member == groups[:, None]).astype(np.int64)
                figures = deployed.resampled(run, name, weights)
                for key in (k for k in sizes if split(k)[1] == name):
                    for group, value in zip(
                        groups.tolist(), figures.get(key.split("@")[0], ()), strict=False
                    ):
                        if sizes[key][group]:
                            metrics[self._key(key, group)] = defined(float(value))
        return dict(sorted(metrics.items()))


def _names(frames: Array, group: Ints) -> list[str]:
    """Names for groups that were found: the drive in their frames' names, or their first frame."""
    members: list[list[str]] = [[] for _ in range(int(group.max()) + 1)]
    for frame, index in zip(frames.tolist(), group.tolist(), strict=True):
        members[index].append(str(frame))
    prefixes = [{name.rstrip("0123456789")[:-1] for name in names} for names in members]
    drives = [own.pop() for own in prefixes if len(own) == 1]
    if all(drives) and len(set(drives)) == len(members):
        return drives
    return [f"with-{names[0]}" for names in members]


def derived_metrics(
    run: Run, keys: Sequence[str], by_group: Sequence[str], groups: GroupIndex | None
) -> Metrics:
    """A run's values for `keys` of recall or fragments, and for `by_group` in each group."""
    metrics = {key: (_recall if WITH_CUTOFF in key else _fragments)(run, key) for key in keys}
    return metrics | (groups.metrics(run, by_group) if groups else {})
