"""Paired bootstrap intervals: the same weights on both ledgers, with no re-matching."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Floats, Ints, divide
from detbench.base.errors import DetbenchError, expect, pluralise
from detbench.base.notes import Note, kind_of
from detbench.base.parallel import in_threads
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.ledger import Ledger, Metrics
from detbench.core.metrics import in_slice
from detbench.core.run import Run, TableRows, caveats_of
from detbench.core.sheets import Cell, Sheet
from detbench.data.boxes import locate
from detbench.data.clues import Clues
from detbench.regression.groups import LEAST_GROUPS, can_resample, find_drives, given_groups
from detbench.regression.groups import Groups as Groups

ENOUGH_GROUPS = 30

Z_95 = 1.959963984540054  # 95% of a normal distribution lies within this many deviations
_WEIGHTS_PER_BATCH = 1 << 21
_RESAMPLES_PER_BATCH = 50


class Intervals(NamedTuple):
    """`bounds` holds each change's own 95% interval, and `margins` those of a family."""

    bounds: Mapping[str, Sequence[float]] = {}
    margins: Mapping[str, float] = {}
    notes: Sequence[Note] = ()
    settings: Mapping[str, object] = {}


def _scene_index(ledgers: Sequence[Ledger], units: Array) -> Ints | None:
    """Each unit's scene, if the labels tell it. A frame without labels stands alone."""
    scenes = -1 - np.arange(len(units))
    for ledger in ledgers:
        if (own := ledger.scenes()) is not None:
            scenes[locate(units, ledger.units)[own >= 0]] = own[own >= 0]
    return np.unique(scenes, return_inverse=True)[1] if (scenes >= 0).any() else None


def _clues(ledgers: Sequence[Ledger], units: Array) -> Clues | None:
    """The runs share their labels, so the clues of any one will do."""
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
    """How often each group is drawn. Its own generator frees it from batches and threads."""
    drawn = np.random.default_rng([seed, resample]).integers(groups, size=groups)
    return np.bincount(drawn, None, groups)


class Grouping(NamedTuple):
    """The units of some runs, and the group of each. A group is drawn whole.

    what: the groups in words, such as "12 scenes".
    remarks: what a note on their intervals should add.
    """

    units: Array
    group: Ints
    unit: str
    what: str
    remarks: str = ""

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
        """Those that end a 95% interval: Hesterberg's expanded percentiles, if it is widened."""
        tail = 0.025 if self.widening == 1 else NormalDist().cdf(-Z_95 * self.widening)
        return [tail, 1 - tail]

    def refusal(self) -> list[Note]:
        """The reason, if there is one, why these groups give no intervals."""
        if self.size < LEAST_GROUPS:
            message = f"No intervals from {self.what}; it takes {LEAST_GROUPS}."
        elif not can_resample(self.group):
            message = f"No intervals: one of the {self.what} holds most of the data."
        else:
            return []
        return [Note("too-few-units", message)]

    def notes(self, resamples: int, kind: str = "resamples") -> list[Note]:
        message = (
            f"95% intervals from {resamples:,} {kind} of {self.what}. They cover the choice of "
            f"test data, not training seeds. {self.remarks}"
        )
        rough = f"With only {self.size} groups to resample, the intervals are rough."
        few = [Note("few-units", rough)] if self.size < ENOUGH_GROUPS else []
        return [Note("interval", message.rstrip()), *few]


def grouping(runs: Sequence[Run], groups: Groups) -> Grouping | None:
    """None unless every run has a ledger."""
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
        index = given_groups(units, groups)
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
    what += "" if groups is None else " (as given)"
    return Grouping(units, index, unit, what, remarks.strip())


def resampled_means(
    sides: Sequence[Sequence[Run]], groups: Grouping, resamples: int, seed: int
) -> list[dict[str, Floats]]:
    """For each side and metric, the mean over the side's runs in every resample of the groups."""
    size = max(1, min(_RESAMPLES_PER_BATCH, _WEIGHTS_PER_BATCH // len(groups.units)))

    def of_side(runs: Sequence[Run], draws: Array) -> dict[str, Floats]:
        columns = (groups.group[locate(groups.units, run.ledgers[""].units)] for run in runs)
        weights, means = [draws.take(column, axis=1) for column in columns], {}
        for name in (name for name in runs[0].ledgers if all(name in r.ledgers for r in runs)):
            found = [run.ledgers[name].resample(w) for run, w in zip(runs, weights, strict=True)]
            for key in (key for key in found[0] if all(key in each for each in found)):
                means[in_slice(key, name)] = np.asarray(sum(e[key] for e in found) / len(found))
        return means

    def batch(start: int) -> list[dict[str, Floats]]:
        places = range(start, min(start + size, resamples))
        draws = np.array([draw(seed, at, groups.size) for at in places])
        return [of_side(runs, draws) for runs in sides]

    batches = in_threads(batch, range(0, resamples, size), "resampling")
    return [
        {key: np.concatenate([each[key] for each in parts]) for key in parts[0]}
        for parts in zip(*batches, strict=True)
    ]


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


def intervals(
    baselines: Sequence[Run],
    candidates: Sequence[Run],
    family: Sequence[str],
    groups: Groups,
    resamples: int,
    seed: int,
) -> Intervals:
    """Each side holds a run for each of its seeds. `family` names the keys to hold together."""
    found = grouping([*baselines, *candidates], groups)
    if not found:
        message = (
            "No intervals: they need both runs' ledgers, which plain JSON results, classifiers, "
            "runs reduced on a cluster and the ab3dmot protocol do not have."
        )
        return Intervals(notes=[Note("no-interval", message)])
    if reasons := found.refusal():
        return Intervals(notes=reasons)
    before, after = resampled_means([baselines, candidates], found, resamples, seed)
    changes = {key: after.pop(key) - before.pop(key) for key in [*before] if key in after}
    bounds = percentiles(changes, found.quantiles)
    margins = simultaneous_margins(
        {key: changes[key] for key in family if key in bounds}, found.widening
    )
    settings = {"resamples": resamples, "seed": seed, "unit": found.unit, "groups": found.size}
    return Intervals(bounds, margins, found.notes(resamples, "paired resamples"), settings)


def _of_a_table(result: Run, groups: Groups) -> Grouping | None:
    if not isinstance(result.matches, TableRows):
        return None
    if groups is not None:
        raise DetbenchError("groups apply to frames and sequences, and not to the rows of a table")
    rows = np.arange(result.signature["rows"])
    return Grouping(rows, rows, "row", f"{len(rows):,} rows")


def intervals_of(result: Run, groups: Groups, resamples: int, seed: int) -> Intervals:
    check_settings(resamples, seed)
    if not resamples:
        raise DetbenchError("intervals need resamples, from 100 to 100,000")
    found = _of_a_table(result, groups) or grouping([result], groups)
    if not found:
        message = (
            "No intervals: they need a ledger, which JSON results, saved classifier runs, runs "
            "reduced on a cluster and the ab3dmot protocol do not have."
        )
        return Intervals(notes=[Note("no-interval", message)])
    if reasons := found.refusal():
        return Intervals(notes=reasons)
    if isinstance(rows := result.matches, TableRows):

        def drawn(at: int) -> Metrics:
            return rows.metrics_of(np.repeat(found.units, draw(seed, at, found.size)))

        draws = in_threads(drawn, range(resamples), "resampling")
        resampled = {key: np.array([each[key] for each in draws], float) for key in draws[0]}
    else:
        (resampled,) = resampled_means([[result]], found, resamples, seed)
    bounds = percentiles(resampled, found.quantiles)
    known = {
        key: bounds[key] for key, v in result.metrics.items() if key in bounds and v is not None
    }
    return Intervals(known, notes=found.notes(resamples))


def with_intervals(result: Run, groups: Groups, resamples: int, seed: int) -> Run:
    """The result with all its intervals in the JSON, and the headline's in a table."""
    found, metric_specs = (
        intervals_of(result, groups, resamples, seed),
        metric_specs_of(result.signature),
    )
    if not found.bounds and result.details.get("intervals"):
        return result  # with those that it was saved with
    keys = [key for key in found.bounds if key.partition("@")[0] in result.headline]
    # Each headline figure, and then the slices of the first.
    keys = [k for k in result.headline if k in keys] + [
        key for key in keys if key.startswith(f"{result.headline[0]}@")
    ]

    def ends(key: str) -> list[float]:
        return [round(v) if metric_specs[key].unit == "count" else v for v in found.bounds[key]]

    title = "95% intervals" + ", ratios in per cent" * any(
        metric_specs[key].is_ratio for key in keys
    )
    caveats = caveats_of(result)
    rows: list[list[Cell]] = [
        [
            key,
            *(
                metric_specs.cell(key, value, caveats)
                for value in (result.metrics[key], *ends(key))
            ),
        ]
        for key in keys
    ]
    sheet = Sheet(title, ["metric", "value", "low", "high"], rows)
    sheets = sorted(
        [*(each for each in result.sheets if each.title != title), *[sheet] * bool(rows)],
        key=lambda each: each.by_slice,
    )
    return replace(
        result,
        notes=(*(n for n in result.notes if kind_of(n).topic != "intervals"), *found.notes),
        sheets=tuple(sheets),
        details=result.details | {"intervals": found.bounds},
    )
