"""Many results against one ground truth: a ranking, and which cannot be told from the best."""

from __future__ import annotations

import math
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from detbench.base import errors
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.base.notes import Note, kind_of
from detbench.benchmarks.registry import find, meanings_of
from detbench.benchmarks.shorthands import benchmark_name
from detbench.data.layout import Layout, stated
from detbench.formats.settings import read_settings
from detbench.pipeline.evaluation import Evaluation
from detbench.pipeline.flags import checked
from detbench.pipeline.options import Options
from detbench.regression import bootstrap
from detbench.regression.comparison import mean_of, over_seeds
from detbench.regression.published import Expectations, Reproduction, keys_for, reproduce
from detbench.results.ledger import Metrics
from detbench.results.metrics import Meanings
from detbench.results.result import FORMAT, Result, as_json
from detbench.results.sheets import Sheet
from detbench.results.signature import OtherLabels, check_comparable
from detbench.scoring.statistics.correlation import correlations

EntryLayout = Layout | Mapping[str, Any]
RANK_KINDS = ("kendall", "spearman")


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """`results` is in rank order. An entry of several seeds has their mean metrics.

    agreement: the rank correlations of two metrics.
    deviations: for each entry of several seeds, the standard deviation of each metric.
    tied: for each entry, the columns in which it is behind the best by no more than noise.
    """

    results: dict[str, Result]
    columns: list[str]
    agreement: list[dict[str, Any]]
    reproductions: list[Reproduction]
    notes: list[Note]
    deviations: dict[str, Metrics] = field(default_factory=dict)
    tied: dict[str, list[str]] = field(default_factory=dict)
    # The fields below are internal.
    seeds: dict[str, list[Result]] = field(default_factory=dict)
    resampled: str = ""  # what the ties were judged by, in words
    judged: list[str] = field(default_factory=list)  # the columns with one best and all margins

    @property
    def reproduced(self) -> bool:
        return all(each.reproduced for each in self.reproductions)

    @property
    def meanings(self) -> Meanings:
        return meanings_of(next(iter(self.results.values())).signature)

    def best(self, key: str) -> list[str]:
        """The entries that lead in a column."""
        values = {name: result.metrics.get(key) for name, result in self.results.items()}
        sign = self.meanings[key].direction
        merit = {name: value * sign for name, value in values.items() if value is not None and sign}
        return [name for name, value in merit.items() if value == max(merit.values())]

    def to_json(self) -> str:
        ranking: list[dict[str, object]] = []
        for name, result in self.results.items():
            ranking.append({"name": name, "signature": result.signature, "metrics": result.metrics})
            if name in self.deviations:
                ranking[-1] |= {"seeds": len(self.seeds[name]), "deviations": self.deviations[name]}
            ranking[-1] |= {"tied": self.tied[name]} if self.tied else {}
        sections = {"agreement": self.agreement, "expected": self.reproductions}
        return as_json({"format": FORMAT, "ranking": ranking, **sections, "notes": self.notes})

    def __str__(self) -> str:
        from detbench.results.text import plain

        return plain(self.sheets)

    @property
    def sheets(self) -> list[Sheet]:
        from detbench.report.rankings import ranking_sheets

        return ranking_sheets(self, "text")


def _agreement(
    results: list[Result], columns: list[str], meanings: Meanings
) -> list[dict[str, Any]]:
    merit = {
        key: np.array([result.metrics.get(key) for result in results], float)
        * meanings[key].direction
        for key in columns[:12]
    }
    usable = [
        key
        for key, values in merit.items()
        if meanings[key].direction and np.isfinite(values).all()
    ]
    return [
        {"metrics": [first, second], **{kind: found[kind] for kind in RANK_KINDS}}
        for first, second in combinations(usable if len(results) > 2 else [], 2)
        for found in [correlations(merit[first], merit[second])]
    ]


def _seed_margin(board: Leaderboard, names: Sequence[str], key: str) -> float:
    """How far the means of two entries may lie apart through their seeds alone (Welch)."""
    from scipy.special import stdtrit

    parts = [
        (
            (board.deviations[name].get(key) or 0) ** 2 / len(board.seeds[name]),
            len(board.seeds[name]),
        )
        for name in names
        if name in board.deviations
    ]
    if not (variance := sum(part for part, _ in parts)):
        return 0.0
    freedom = variance**2 / sum(part**2 / (seeds - 1) for part, seeds in parts)
    return float(stdtrit(freedom, 0.975)) * math.sqrt(variance)


def _with_ties(
    board: Leaderboard, groups: bootstrap.Groups, resamples: int, seed: int, jobs: int | None
) -> Leaderboard:
    """The best is chosen after the fact, so a column's margins hold for all entries at once."""
    found = bootstrap.grouping([run for runs in board.seeds.values() for run in runs], groups)
    if not found:
        return replace(board, resampled="Ties are not marked: these results cannot be resampled.")
    if reasons := found.refusal():
        return replace(board, notes=board.notes + reasons)
    means = bootstrap.resampled_means(list(board.seeds.values()), found, resamples, seed, jobs)
    resampled = dict(zip(board.seeds, means, strict=True))
    told = f"{resamples:,} paired resamples of {found.what}"
    tied: dict[str, list[str]] = {name: [] for name in board.results}
    judged = []
    for key in board.columns:
        leaders = [name for name in board.best(key) if key in resampled[name]]
        behind = {
            name: own[key] - resampled[leaders[0]][key]
            for name, own in resampled.items()
            if leaders and name not in leaders and key in own
        }
        known = {name: behind[name] for name in bootstrap.percentiles(behind)}
        judged += [key] * (len(known) == len(board.results) - 1)
        for name, margin in bootstrap.simultaneous_margins(known, found.widening).items():
            values: Any = [board.results[each].metrics[key] for each in (leaders[0], name)]
            noise = math.hypot(margin, _seed_margin(board, (leaders[0], name), key))
            tied[name] += [key] * (None not in values and abs(values[0] - values[1]) <= noise)
    told += " and the spread of the seeds" * bool(board.deviations)
    return replace(board, tied=tied, resampled=told, judged=judged)


def _written(options: Options, layout: EntryLayout) -> dict[str, Any]:
    """One entry's layout as flat options, which may describe only its results."""
    errors.expect("each of layouts", layout, (Layout, Mapping), "a detbench.Layout or a dict")
    flat, flags = stated(layout) if isinstance(layout, Layout) else layout, options.flags()
    for name in flat:
        if name not in flags or not options.describes_results([name]):
            raise DetbenchError(f"{name} is no option on how one result is written")
    return {name: checked(name, value, flags[name]) for name, value in flat.items()}


@contextmanager
def _scorer(evaluate: Any, gt: Any, options: dict[str, Any]) -> Iterator[Callable[..., Result]]:
    def by_function(results: Any, entry: str, layout: EntryLayout) -> Result:
        if evaluate is None:
            raise DetbenchError(
                f"{results} is no saved run, so it needs a benchmark and its labels"
            )
        own = {"layout": layout} if isinstance(layout, Layout) else layout
        result: Result = evaluate(gt, results, **{**options, **own})
        return result

    if evaluate is not None and (name := benchmark_name(evaluate)):
        settings = find(name).options.of(name, options)
        with Evaluation(
            find(name), gt, settings, keep_labels=True, keep_details=False
        ) as evaluation:
            yield lambda results, entry, layout: evaluation.score(
                results, entry, _written(settings, layout)
            )
    else:
        yield by_function


def _figures_of(result: Result) -> Result:
    """Without the boxes, so that memory grows little with the number of results."""
    ledgers = {name: ledger.detached() for name, ledger in result.ledgers.items()}
    return replace(result, ledgers=ledgers, paired=None, objects=None, replay=None)


def _seeds_of(given: Any) -> list[Any]:
    """A list of rows or of COCO detections is one result; a list of paths or results is several."""
    is_list = isinstance(given, (list, tuple)) and len(given) > 0
    several = is_list and all(isinstance(each, (str, os.PathLike, Result)) for each in given)
    return list(given) if several else [given]


def _columns(results: Sequence[Result], patterns: Sequence[str]) -> list[str]:
    # The result with the most figures knows their order best.
    results = sorted(results, key=lambda result: -len(result.headline))
    columns = [key for result in results for key in result.headline if not patterns]
    for pattern in patterns:
        if not (keys := [key for result in results for key in keys_for(pattern, result)]):
            raise DetbenchError(f"no metric matches {pattern!r}")
        columns += keys
    if not columns:
        raise DetbenchError("no result has a metric to rank by")
    return list(dict.fromkeys(columns))


def leaderboard(
    evaluate: str | Callable[..., Result] | None,
    gt: Any,
    results: Mapping[str, Any],
    *,
    metrics: Sequence[str] = (),
    expect: PathLike | None = None,
    layouts: Mapping[str, EntryLayout] | None = None,
    groups: bootstrap.Groups = None,
    resamples: int = 1000,
    seed: int = 0,
    **options: Any,
) -> Leaderboard:
    """Rank `results`, by name, with `evaluate(gt, each, **options)`.

    evaluate: a benchmark's name or its function, for which the labels are read only once, or any
        other function that gives a `Result`. With results that are scored already, None will do.
    results: what `evaluate` takes, or a `Result` of the same ground truth and settings. A list of
        paths or results holds the seeds of one model.
    metrics: the columns, as keys, globs or bare fields; the first one ranks.
    expect: a TOML file of published figures to check.
    layouts: by name, how a result is written, where it differs from the others: a `Layout`, or a
        dict of its fields and of options such as `frame_offset`.
    groups, resamples, seed: for telling entries from the best, as in `compare`.
    """
    if not isinstance(results, Mapping) or not results:
        raise DetbenchError("a leaderboard needs a dict of names and results, with at least one")
    errors.expect_strings("metrics", metrics)
    errors.expect("layouts", layouts or {}, Mapping, "a dict of names and layouts")
    errors.expect("groups", groups or {}, (Mapping, str, os.PathLike), "a dict or a path")
    if expect is not None:
        errors.expect_path("expect", expect)
    given, layouts = {name: _seeds_of(each) for name, each in results.items()}, layouts or {}
    for name in layouts:
        if all(isinstance(each, Result) for each in given.get(name, ())):
            raise DetbenchError(f"there is a layout for {name!r}, but no such result to read")
    bootstrap.check_settings(resamples, seed)
    published = read_settings(expect, Expectations).row if expect is not None else None
    with _scorer(evaluate, gt, options) as score:
        seeds = {
            name: [
                _figures_of(r if isinstance(r, Result) else score(r, name, layouts.get(name, {})))
                for r in own
            ]
            for name, own in given.items()
        }
    first = next(iter(seeds))
    # What the results settle may differ, such as the split of one set of labels.
    is_ours = evaluate is not None and benchmark_name(evaluate)
    if is_ours or any(isinstance(each, Result) for own in given.values() for each in own):
        for name, run in ((name, run) for name, runs in seeds.items() for run in runs):
            try:
                check_comparable(seeds[first][0].signature, run.signature, (first, name))
            except OtherLabels as error:
                if is_ours and not any(isinstance(own[0], Result) for own in given.values()):
                    raise OtherLabels(
                        f"{first} and {name} cover different frames, so they cannot be ranked "
                        "together. Give each results for the same frames, or state the split"
                    ) from error
                raise
    scored = {name: replace(runs[0], metrics=mean_of(runs)) for name, runs in seeds.items()}
    columns, meanings = (
        _columns(list(scored.values()), metrics),
        meanings_of(scored[first].signature),
    )

    def shortfall(name: str) -> float:
        value = scored[name].metrics.get(columns[0])
        return np.inf if value is None else -value * (meanings[columns[0]].direction or 1)

    ranked = {name: scored[name] for name in sorted(scored, key=shortfall)}
    told = (
        (name, note)
        for name in ranked
        for run in seeds[name]
        for note in run.notes
        if kind_of(note).topic != "intervals"
    )
    notes = list(dict.fromkeys(Note(note.code, f"{name}: {note.message}") for name, note in told))
    reproduced, check_notes = ([], []) if published is None else reproduce(published, ranked)
    board = Leaderboard(
        ranked,
        columns,
        _agreement(list(ranked.values()), columns, meanings),
        reproduced,
        notes + check_notes,
        {name: over_seeds(runs, statistics.stdev) for name, runs in seeds.items() if runs[1:]},
        seeds={name: seeds[name] for name in ranked},
    )
    wanted = resamples and len(ranked) > 1
    return _with_ties(board, groups, resamples, seed, options.get("jobs")) if wanted else board
