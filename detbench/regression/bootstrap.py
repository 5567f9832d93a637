"""Paired bootstrap intervals: the same weights on both ledgers, with no re-matching."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from detbench.base.arrays import Array, Floats, Ints, divide
from detbench.base.errors import DetbenchError, count, expect, some
from detbench.base.files import PathLike
from detbench.base.parallel import in_threads
from detbench.benchmarks.registry import behind
from detbench.data.boxes import locate, locate_typed
from detbench.formats.table import read_unit_table
from detbench.results.metrics import in_slice
from detbench.results.result import Note, Result

LEAST_GROUPS = 5
ENOUGH_GROUPS = 30
_WEIGHTS_PER_BATCH = 1 << 21
_RESAMPLES_PER_BATCH = 50
Groups: TypeAlias = PathLike | Mapping[str, str] | None


class Intervals(NamedTuple):
    """`bounds` holds each change's own 95% interval, and `margins` those of a family."""

    bounds: Mapping[str, Sequence[float]] = {}
    margins: Mapping[str, float] = {}
    notes: Sequence[Note] = ()
    settings: Mapping[str, object] = {}


def group_index(units: Array, groups: Groups, usual: Callable[[str], str] | None) -> Ints:
    """Each unit's group: the one that `groups` gives, or else the benchmark's `usual` one."""
    if groups is None:
        names = [usual(name) for name in units.tolist()] if usual else units
        return np.unique(names, return_inverse=True)[1]
    expect("groups", groups, (Mapping, str, os.PathLike), "a dict or a path")
    rows = list(groups.items()) if isinstance(groups, Mapping) else read_unit_table(groups)[1]
    place = locate_typed(units, np.array([str(row[0]) for row in rows], str))
    named: dict[int, str] = {}
    for at, row in zip(place.tolist(), rows, strict=True):
        if at >= 0 and named.setdefault(at, str(row[1])) != str(row[1]):
            raise DetbenchError(f"{row[0]} is in two groups, {named[at]} and {row[1]}")
    if len(named) < len(units):
        lacking = some(name for at, name in enumerate(units) if at not in named)
        raise DetbenchError(f"the grouping leaves out {len(units) - len(named):,} names: {lacking}")
    # Numbered as they first appear, so that the groups' names do not affect the draws.
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(named[at], len(numbers)) for at in range(len(units))])


def check_settings(resamples: int, seed: int) -> None:
    expect("resamples", resamples, (int, np.integer), "a whole number")
    expect("seed", seed, (int, np.integer), "a whole number")
    if seed < 0 or not (resamples == 0 or 100 <= resamples <= 100_000):
        raise DetbenchError("resamples must be 0 or from 100 to 100,000, and the seed at least 0")


def draw(seed: int, resample: int, groups: int) -> Ints:
    """How often each group is drawn. Its own generator frees it from batches and threads."""
    drawn = np.random.default_rng([seed, resample]).integers(groups, size=groups)
    return np.bincount(drawn, None, groups)


def in_words(group: Ints, unit: str) -> str:
    size = int(group.max()) + 1
    return count(size, unit) if size == len(group) else f"{count(size, 'group')} of {unit}s"


def too_few(group: Ints, unit: str) -> list[Note]:
    """The reason, if there is one, why these groups give no intervals."""
    what = in_words(group, unit)
    if group.max() + 1 < LEAST_GROUPS:
        return [Note("too-few-units", f"No intervals from {what}; it takes {LEAST_GROUPS}.")]
    if np.bincount(group).max() > len(group) / 2:
        return [Note("too-few-units", f"No intervals: one of the {what} holds most of the data.")]
    return []


def _resampled_changes(
    baselines: Sequence[Result],
    candidates: Sequence[Result],
    units: Array,
    group: Ints,
    resamples: int,
    seed: int,
    jobs: int | None,
) -> dict[str, Floats]:
    """For each metric of all the runs, the change of its mean in every resample of the groups."""
    groups, runs = int(group.max()) + 1, [*baselines, *candidates]
    size = max(1, min(_RESAMPLES_PER_BATCH, _WEIGHTS_PER_BATCH // len(units)))
    columns = [group[locate(units, run.ledgers[""].units)] for run in runs]
    slices = [name for name in runs[0].ledgers if all(name in run.ledgers for run in runs)]

    def batch(start: int) -> dict[str, Floats]:
        draws = [draw(seed, at, groups) for at in range(start, min(start + size, resamples))]
        weights = [np.array(draws).take(column, axis=1) for column in columns]
        changes: dict[str, Floats] = {}
        for name in slices:
            found = [run.ledgers[name].resample(w) for run, w in zip(runs, weights, strict=True)]
            before, after = found[: len(baselines)], found[len(baselines) :]
            for key in set(found[0]).intersection(*found):
                old, new = (sum(each[key] for each in side) / len(side) for side in (before, after))
                changes[in_slice(key, name)] = np.asarray(new - old)
        return changes

    batches = in_threads(batch, range(0, resamples, size), jobs, "resampling")
    return {key: np.concatenate([each[key] for each in batches]) for key in batches[0]}


def simultaneous_margins(resampled: Mapping[str, Floats]) -> dict[str, float]:
    """Half-widths within which all the changes lie together in 95% of the resamples (max-T)."""
    if not resampled:
        return {}
    changes = np.array(list(resampled.values()))
    deviations = np.nanstd(changes, axis=1, keepdims=True)
    distances = divide(np.abs(changes - np.nanmean(changes, axis=1, keepdims=True)), deviations, 0)
    critical = np.quantile(np.nan_to_num(distances).max(axis=0), 0.95)
    return dict(zip(resampled, (critical * deviations[:, 0]).tolist(), strict=True))


def intervals(
    baselines: Sequence[Result],
    candidates: Sequence[Result],
    family: Sequence[str],
    groups: Groups,
    resamples: int,
    seed: int,
    jobs: int | None,
) -> Intervals:
    """Each side holds a run for each of its seeds. `family` names the keys to hold together."""

    def none(code: str, message: str) -> Intervals:
        return Intervals(notes=[Note(code, message)])

    benchmark, runs = behind(candidates[0].signature), [*baselines, *candidates]
    if not benchmark or not all(run.ledgers for run in runs):
        return none(
            "no-interval",
            "No intervals: they need both runs' ledgers, which plain JSON results, classifiers and "
            "the ab3dmot protocol do not have.",
        )
    units = runs[0].ledgers[""].units
    for others in (run.ledgers[""].units for run in runs[1:]):
        extra = others[locate(units, others) < 0]
        units = np.union1d(units, extra) if len(extra) else units
    group = group_index(units, groups, benchmark.group_of)
    size, unit = int(group.max()) + 1, "sequence" if benchmark.unit.is_sequence else "frame"
    what = in_words(group, unit)
    if reasons := too_few(group, unit):
        return Intervals(notes=reasons)
    resampled = _resampled_changes(baselines, candidates, units, group, resamples, seed, jobs)
    known = {key: values[np.isfinite(values)] for key, values in resampled.items()}
    # A metric that is undefined in most resamples gets no interval.
    bounds = {
        key: np.quantile(values, [0.025, 0.975]).tolist()
        for key, values in known.items()
        if 2 * len(values) > resamples
    }
    message = (
        f"95% intervals from {resamples:,} paired resamples of {what}. They cover the choice of "
        "test data, not training seeds."
    )
    if groups is None and unit == "frame":
        message += " If frames come from the same drives, --groups gives honest, wider intervals."
    notes = [Note("interval", message)]
    if size < ENOUGH_GROUPS:
        notes.append(Note("few-units", f"With only {what}, the intervals tend to be too narrow."))
    margins = simultaneous_margins({key: resampled[key] for key in family if key in bounds})
    settings = {"resamples": resamples, "seed": seed, "unit": unit, "groups": size}
    return Intervals(bounds, margins, notes, settings)
