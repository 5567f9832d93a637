"""Bootstrap intervals of one run or of a paired change. Ledgers are weighted, not matched again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from detbench.analysis import deployed
from detbench.base.arrays import Array, Floats, Ints, divide
from detbench.base.errors import DetbenchError, expect, pluralise
from detbench.base.notes import Note, kind_of
from detbench.base.parallel import in_threads
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.ledger import Ledger, Metrics
from detbench.core.metrics import in_slice
from detbench.core.run import Run, TableRows, caveats_of
from detbench.core.text import Cell, Sheet
from detbench.data.boxes import locate
from detbench.data.drives import Clues
from detbench.regression.groups import (
    LEAST_GROUPS,
    Groups,
    can_resample,
    find_drives,
    given_groups,
    numbered,
    with_unlabelled,
)

ENOUGH_GROUPS = 30

Z_95 = 1.959963984540054  # 95% of a normal distribution lies within this many deviations
# A large batch of resamples is quicker, but each takes memory for every frame and every class.
_BATCH, _FRAMES_PER_BATCH, _CLASSES_PER_BATCH = 125, 1 << 21, 1 << 18


class Intervals(NamedTuple):
    """Each figure's own 95% interval in `bounds`, and simultaneous half-widths in `margins`."""

    bounds: Mapping[str, Sequence[float]] = {}
    margins: Mapping[str, float] = {}
    notes: Sequence[Note] = ()
    settings: Mapping[str, object] = {}


def _scene_index(ledgers: Sequence[Ledger], units: Array) -> Ints | None:
    """Each unit's scene, if the labels tell it."""
    scenes = np.full(len(units), -1)
    for ledger in ledgers:
        if (known := ledger.scenes()) is not None:
            scenes[locate(units, ledger.units)[known >= 0]] = known[known >= 0]
    if (scenes < 0).all():
        return None
    return np.unique(with_unlabelled(units, scenes), return_inverse=True)[1]


def _clues(ledgers: Sequence[Ledger], units: Array) -> Clues | None:
    """The clues of the first ledger that has any. The runs share their labels, so one will do."""
    for ledger in ledgers:
        if clues := ledger.clues():
            return Clues.merge([clues], [locate(units, ledger.units)], len(units))
    return None


def check_settings(resamples: int, seed: int) -> None:
    expect("resamples", resamples, (int, np.integer), "a whole number")
    expect("seed", seed, (int, np.integer), "a whole number")
    if seed < 0 or not (resamples == 0 or 100 <= resamples <= 100_000):
        raise DetbenchError("resamples must be 0 or from 100 to 100,000, and the seed at least 0")


def draw(seed: int, resample: int, groups: int) -> Ints:
    """The times that each group is drawn. Its own generator frees it from batches and threads."""
    drawn = np.random.default_rng([seed, resample]).integers(groups, size=groups)
    return np.bincount(drawn, None, groups)


class Grouping(NamedTuple):
    """The units of some runs, and the group of each. A group is drawn whole.

    what: the groups in words, such as "12 scenes".
    remarks: sentences to add to the note on their intervals.
    names: the groups' names, if the user gave them.
    """

    units: Array
    group: Ints
    unit: str
    what: str
    remarks: str = ""
    names: Sequence[str] = ()

    @property
    def size(self) -> int:
        return int(self.group.max()) + 1

    @property
    def widening(self) -> float:
        """The factor by which the bootstrap of a few videos falls short of Student's interval."""
        is_stills = self.unit != "sequence" and self.size == len(self.units)
        if is_stills or self.size >= ENOUGH_GROUPS:
            return 1.0
        from scipy.special import stdtrit

        return float(np.sqrt(self.size / (self.size - 1)) * stdtrit(self.size - 1, 0.975) / Z_95)

    @property
    def quantiles(self) -> list[float]:
        """The ends of a 95% interval: Hesterberg's expanded percentiles, if it is widened."""
        tail = 0.025 if self.widening == 1 else NormalDist().cdf(-Z_95 * self.widening)
        return [tail, 1 - tail]

    def refusal(self) -> Note | None:
        """The reason, if there is one, why these groups give no intervals."""
        if self.size < LEAST_GROUPS:
            message = f"No intervals from {self.what}; it takes {LEAST_GROUPS}."
        elif not can_resample(self.group):
            message = f"No intervals: one of the {self.what} holds most of the data."
        else:
            return None
        return Note("too-few-units", message)

    def notes(self, resamples: int, kind: str = "resamples") -> list[Note]:
        message = (
            f"95% intervals from {resamples:,} {kind} of {self.what}. They cover the choice of "
            f"test data, not training seeds. {self.remarks}"
        )
        rough = f"With only {self.size} groups to resample, the intervals are rough."
        few = [Note("few-units", rough)] if self.size < ENOUGH_GROUPS else []
        return [Note("interval", message.rstrip()), *few]


def grouping(runs: Sequence[Run], groups: Groups) -> Grouping | None:
    """The groups in which to draw the runs' units, or None unless every run has a ledger."""
    benchmark = benchmark_for(runs[0].signature)
    if not benchmark or not all(run.ledgers for run in runs):
        return None
    ledgers = [run.ledgers[""] for run in runs]
    unit = "sequence" if benchmark.unit.is_sequence else "frame"
    units = ledgers[0].units
    for ledger in ledgers[1:]:
        extra = ledger.units[locate(units, ledger.units) < 0]
        units = np.union1d(units, extra) if len(extra) else units
    remarks = benchmark.protocols[str(runs[0].signature["protocol"])].interval_caveat
    if groups is not None:
        index = numbered(names := given_groups(units, groups))
    elif (scenes := _scene_index(ledgers, units)) is not None:
        return Grouping(units, scenes, unit, pluralise(int(scenes.max()) + 1, "scene"), remarks)
    elif benchmark.group_of:
        names = [benchmark.group_of(name) for name in units.tolist()]
        index = np.unique(names, return_inverse=True)[1]
    elif benchmark.unit.is_sequence:
        index = np.arange(len(units))
    elif drives := find_drives(units, clues := _clues(ledgers, units)):
        return Grouping(units, drives.group, unit, drives.what, remarks)
    else:
        index = np.arange(len(units))
        seen = "names and labels show" if clues else "labels were not saved, and the names show"
        remarks += f" The {seen} no drives; if there are any, pass --groups."
    size = int(index.max()) + 1
    what = pluralise(size, unit) if size == len(units) else f"{pluralise(size, 'group')} of {unit}s"
    if groups is not None:
        return Grouping(units, index, unit, f"{what} (as given)", remarks, [*dict.fromkeys(names)])
    return Grouping(units, index, unit, what, remarks.strip())


def _resampled_means(
    sides: Sequence[Sequence[Run]], groups: Grouping, resamples: int, seed: int
) -> list[dict[str, Floats]]:
    """Each side's metrics, as means over its runs, in every resample of the groups."""
    classes = max(1, len(sides[0][0].ledgers[""].by_class()))
    size = max(
        1, min(_BATCH, _FRAMES_PER_BATCH // len(groups.units), _CLASSES_PER_BATCH // classes)
    )

    def of_side(runs: Sequence[Run], draws: Array) -> dict[str, Floats]:
        columns = (groups.group[locate(groups.units, run.ledgers[""].units)] for run in runs)
        weights, means = [draws.take(column, axis=1) for column in columns], {}
        for name in (name for name in runs[0].ledgers if all(name in r.ledgers for r in runs)):
            by_run = [
                deployed.resampled(run, name, w) for run, w in zip(runs, weights, strict=True)
            ]
            for key in (key for key in by_run[0] if all(key in figures for figures in by_run)):
                total = sum(figures[key] for figures in by_run)
                means[in_slice(key, name)] = np.asarray(total / len(runs))
        return means

    # Each batch is copied into these, since an array for each key and batch takes far more memory.
    figures: list[dict[str, Floats]] = [{} for _ in sides]

    def batch(start: int) -> None:
        places = range(start, min(start + size, resamples))
        draws = np.array([draw(seed, resample, groups.size) for resample in places])
        for runs, own in zip(sides, figures, strict=True):
            for key, values in of_side(runs, draws).items():
                own.setdefault(key, np.empty(resamples))[start : places.stop] = values

    in_threads(batch, range(0, resamples, size), "resampling")
    return figures


def _no_ledger(run: Run) -> Note:
    benchmark = benchmark_for(run.signature)
    unsupported = benchmark.protocols[run.signature["protocol"]].unsupported if benchmark else {}
    cause = unsupported.get("intervals") or (
        "they need a ledger, which JSON results, runs reduced on a cluster, and classifier runs "
        "that are saved or compared do not have"
    )
    return Note("no-interval", f"No intervals: {cause}.")


def resample(
    sides: Sequence[Sequence[Run]], groups: Groups, resamples: int, seed: int
) -> tuple[Grouping, list[dict[str, Floats]]] | Note:
    """The groups and each side's metrics in every resample, or the note on why there are none.

    A side holds a run for each of its seeds. All sides get the same draws, which pairs them.
    """
    runs = [run for side in sides for run in side]
    table = runs[0].matches
    if len(runs) > 1 or not isinstance(table, TableRows):
        if not (drawn := grouping(runs, groups)):
            return _no_ledger(runs[0])
        return drawn.refusal() or (drawn, _resampled_means(sides, drawn, resamples, seed))
    if groups is not None:
        raise DetbenchError("groups apply to frames and sequences, and not to the rows of a table")
    rows = np.arange(runs[0].signature["rows"])
    drawn = Grouping(rows, rows, "row", f"{len(rows):,} rows")
    if refusal := drawn.refusal():
        return refusal

    def metrics_in(resample: int) -> Metrics:
        return table.metrics_of(np.repeat(rows, draw(seed, resample, len(rows))))

    draws = in_threads(metrics_in, range(resamples), "resampling")
    return drawn, [{key: np.array([metrics[key] for metrics in draws], float) for key in draws[0]}]


def percentiles(
    resampled: Mapping[str, Floats], quantiles: Sequence[float] = (0.025, 0.975)
) -> dict[str, list[float]]:
    """The 95% interval of each metric that is defined in three quarters of the resamples.

    One that rests on a single unit is missing from a third of them and the same in all the others.
    """
    return {
        key: np.quantile(known, quantiles).tolist()
        for key, values in resampled.items()
        if len(known := values[np.isfinite(values)]) > 0.75 * len(values)
    }


def simultaneous_margins(resampled: Mapping[str, Floats], widening: float = 1) -> dict[str, float]:
    """Half-widths within which all the changes lie together in 95% of the resamples (max-T)."""
    if not resampled:
        return {}
    changes = np.array(list(resampled.values()))
    deviations = np.nanstd(changes, axis=1, keepdims=True)
    distances = divide(np.abs(changes - np.nanmean(changes, axis=1, keepdims=True)), deviations, 0)
    critical = widening * np.quantile(np.nan_to_num(distances).max(axis=0), 0.95)
    return dict(zip(resampled, (critical * deviations[:, 0]).tolist(), strict=True))


def paired_intervals(
    sides: Sequence[Sequence[Run]], family: Sequence[str], groups: Groups, resamples: int, seed: int
) -> Intervals:
    """The intervals of the changes from the first side to the second. `family` holds together."""
    if isinstance(outcome := resample(sides, groups, resamples, seed), Note):
        return Intervals(notes=[outcome])
    drawn, (before, after) = outcome
    changes = {key: after.pop(key) - before.pop(key) for key in [*before] if key in after}
    bounds = percentiles(changes, drawn.quantiles)
    together = {key: changes[key] for key in family if key in bounds}
    margins = simultaneous_margins(together, drawn.widening)
    settings = {"resamples": resamples, "seed": seed, "unit": drawn.unit, "groups": drawn.size}
    return Intervals(bounds, margins, drawn.notes(resamples, "paired resamples"), settings)


def intervals_of(run: Run, groups: Groups, resamples: int, seed: int) -> Intervals:
    """The intervals of one run's metrics."""
    check_settings(resamples, seed)
    if not resamples:
        raise DetbenchError("intervals need resamples, from 100 to 100,000")
    if isinstance(outcome := resample([[run]], groups, resamples, seed), Note):
        return Intervals(notes=[outcome])
    drawn, (resampled,) = outcome
    bounds = percentiles(resampled, drawn.quantiles)
    known = {key: bounds[key] for key, v in run.metrics.items() if key in bounds and v is not None}
    return Intervals(known, notes=drawn.notes(resamples))


def with_intervals(run: Run, groups: Groups, resamples: int, seed: int) -> Run:
    """The run with all its intervals in the JSON, and the headline's in a table."""
    bounds, _, notes, _ = intervals_of(run, groups, resamples, seed)
    if not bounds and run.details.get("intervals"):
        return run  # with those that it was saved with
    # Each headline figure, and then the slices of the first.
    keys = [key for key in run.headline if key in bounds]
    keys += [key for key in bounds if run.headline and key.startswith(f"{run.headline[0]}@")]
    specs, caveats = metric_specs_of(run.signature), caveats_of(run)
    rows: list[list[Cell]] = []
    for key in keys:
        ends = [round(end) if specs[key].unit == "count" else end for end in bounds[key]]
        rows.append([key, *(specs.cell(key, v, caveats) for v in (run.metrics[key], *ends))])
    has_ratios = any(specs[key].is_ratio for key in keys)
    title = "95% intervals, ratios in per cent" if has_ratios else "95% intervals"
    sheets = [sheet for sheet in run.sheets if sheet.title != title]
    if rows:
        sheets.append(Sheet(title, ["metric", "value", "low", "high"], rows))
    return replace(
        run,
        notes=(*(note for note in run.notes if kind_of(note).topic != "intervals"), *notes),
        sheets=tuple(sorted(sheets, key=lambda sheet: sheet.by_slice)),
        details=run.details | {"intervals": bounds},
    )
