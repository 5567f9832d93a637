"""Many results against one ground truth: a ranking, and a check of published figures."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from itertools import combinations
from typing import Any

import msgspec
import numpy as np

from detbench.base import errors
from detbench.base.errors import DetbenchError, some
from detbench.base.files import PathLike
from detbench.benchmarks.registry import find, meanings_of
from detbench.benchmarks.shorthands import benchmark_name
from detbench.formats.settings import read_settings
from detbench.pipeline.evaluation import Evaluation
from detbench.results.metrics import Meanings, short_names
from detbench.results.result import FORMAT, Note, Result, as_json
from detbench.results.sheets import Cell, Number, Sheet, number
from detbench.results.signature import check_comparable
from detbench.scoring.statistics.correlation import correlations


class Published(msgspec.Struct, forbid_unknown_fields=True):
    """Figures as a paper prints them: ratios in per cent, and in quotes to keep trailing zeros."""

    name: str
    figures: dict[str, str | int]
    source: str = ""


class Expectations(msgspec.Struct, forbid_unknown_fields=True):
    row: list[Published]


class Reproduction(msgspec.Struct, frozen=True):
    name: str
    metric: str
    published: str
    measured: float | None  # in the published unit
    reproduced: bool
    source: str


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """`results` is in rank order; `agreement` holds the rank correlations of two metrics."""

    results: dict[str, Result]
    columns: list[str]
    agreement: list[dict[str, Any]]
    reproductions: list[Reproduction]
    notes: list[Note]

    @property
    def reproduced(self) -> bool:
        return all(each.reproduced for each in self.reproductions)

    def to_json(self) -> str:
        ranking = [
            {"name": name, "signature": result.signature, "metrics": result.metrics}
            for name, result in self.results.items()
        ]
        sections = {
            "agreement": self.agreement,
            "expected": self.reproductions,
            "notes": self.notes,
        }
        return as_json({"format": FORMAT, "ranking": ranking, **sections})

    def __str__(self) -> str:
        from detbench.results.text import plain

        return plain(self.sheets)

    @property
    def sheets(self) -> list[Sheet]:
        short = short_names(self.columns)
        leading = [result.metrics.get(self.columns[0]) for result in self.results.values()]
        rows: list[list[Cell]] = [
            [
                leading.index(value) + 1,
                name,
                *(
                    meanings_of(result.signature).cell(k, result.metrics.get(k))
                    for k in self.columns
                ),
            ]
            for value, (name, result) in zip(leading, self.results.items(), strict=True)
        ]
        title = f"Ranked by {self.columns[0]}, ratios in per cent"
        sheets = [Sheet(title, ["rank", "name", *short.values()], rows)]
        if self.agreement:
            rows = [
                [*(short[key] for key in each["metrics"]), *(number(each[k]) for k in _RANK_KINDS)]
                for each in self.agreement
                if self.columns[0] in each["metrics"]
            ]
            caption = "1: the same order of merit. -1: the reverse."
            sheets.append(Sheet("Rank agreement", ["metric", "with", *_RANK_KINDS], rows, caption))
        if self.reproductions:
            rows = [
                [
                    each.name,
                    each.metric,
                    each.published,
                    None if each.measured is None else Number(each.measured, 7),
                    "reproduced" if each.reproduced else "DIFFERS",
                ]
                for each in self.reproductions
            ]
            hits = sum(each.reproduced for each in self.reproductions)
            sources = dict.fromkeys(f"{e.name}: {e.source}" for e in self.reproductions if e.source)
            title = f"Published figures: {hits} of {len(rows)} reproduced"
            header = ["name", "metric", "published", "measured", "verdict"]
            sheets.append(Sheet(title, header, rows, "\n".join(sources)))
        return sheets


_RANK_KINDS = ("kendall", "spearman")


def _resolve(pattern: str, result: Result) -> list[str]:
    """The keys for a glob, or for a bare field such as MOTA in the headline rows."""
    prefixes = dict.fromkeys(key.rpartition("/")[0] for key in result.headline)
    beside = [key for prefix in prefixes if (key := f"{prefix}/{pattern}") in result.metrics]
    return meanings_of(result.signature).matching(pattern, result.metrics) or beside


def _reproduce(row: Published, key: str, figure: str | int, result: Result) -> Reproduction:
    try:
        published = Decimal(str(figure).replace(",", "") if "." in str(figure) else figure)
        step = Decimal(1).scaleb(int(published.as_tuple().exponent))
    except (InvalidOperation, ValueError) as error:
        raise DetbenchError(f"{row.name}, {key}: {figure!r} is not a number") from error
    keys = _resolve(key, result)
    if len(keys) > 1:
        raise DetbenchError(f"{row.name}: {key!r} could mean {some(keys)}; give the whole key")
    value = result.metrics[keys[0]] if keys else None
    if value is not None and meanings_of(result.signature)[keys[0]].is_ratio:
        value *= 100
    # Half a unit of the last published digit, with room for either way of rounding a tie.
    agrees = value is not None and abs(value - float(published)) <= float(step) * (0.5 + 1e-9)
    return Reproduction(row.name, (keys or [key])[0], str(figure), value, agrees, row.source)


def _check(
    rows: list[Published], results: Mapping[str, Result]
) -> tuple[list[Reproduction], list[Note]]:
    """A row belongs to the result of its name, or to one whose name ends in a dot and it."""
    checked, unused = [], []
    for row in rows:
        names = [n for n in results if f".{n}".casefold().endswith(f".{row.name}".casefold())]
        unused += [] if names else [row.name]
        for name in names:
            checked += [_reproduce(row, *pair, results[name]) for pair in row.figures.items()]
    if not checked:
        raise DetbenchError(
            f"the published rows ({some(unused)}) name none of the results ({some(results)}); "
            "name a result with NAME=PATH"
        )
    message = f"Published rows with no result here: {some(dict.fromkeys(unused), 10)}."
    return checked, [Note("row-not-checked", message)] if unused else []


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
        {"metrics": [first, second], **{kind: found[kind] for kind in _RANK_KINDS}}
        for first, second in combinations(usable if len(results) > 2 else [], 2)
        for found in [correlations(merit[first], merit[second])]
    ]


@contextmanager
def _scorer(evaluate: Any, gt: Any, options: dict[str, Any]) -> Iterator[Callable[[Any], Result]]:
    if name := benchmark_name(evaluate):
        settings = find(name).options.of(name, options)
        with Evaluation(
            find(name), gt, settings, keep_labels=True, keep_tracks=False
        ) as evaluation:
            yield evaluation.score
    else:
        yield lambda results: evaluate(gt, results, **options)


def _figures_of(result: Result) -> Result:
    """Without the boxes, so that memory grows little with the number of results."""
    ledgers = {name: ledger.detached() for name, ledger in result.ledgers.items()}
    return replace(result, ledgers=ledgers, paired=None, objects=None, replay=None)


def leaderboard(
    evaluate: str | Callable[..., Result],
    gt: Any,
    results: Mapping[str, Any],
    *,
    metrics: Sequence[str] = (),
    expect: PathLike | None = None,
    **options: Any,
) -> Leaderboard:
    """Rank `results`, by name, with `evaluate(gt, each, **options)`.

    evaluate: a benchmark's name or its function, for which the labels are read only once, or any
        other function that gives a `Result`.
    results: what `evaluate` takes, or a `Result` of the same ground truth and settings.
    metrics: the columns, as keys, globs or bare fields; the first one ranks.
    expect: a TOML file of published figures to check.
    """
    if not isinstance(results, Mapping) or not results:
        raise DetbenchError("a leaderboard needs a dict of names and results, with at least one")
    errors.expect_strings("metrics", metrics)
    if expect is not None:
        errors.expect_path("expect", expect)
    published = read_settings(expect, Expectations).row if expect is not None else None
    with _scorer(evaluate, gt, options) as score:
        scored = {
            name: _figures_of(each if isinstance(each, Result) else score(each))
            for name, each in results.items()
        }
    first = next(iter(scored))
    for name in scored if any(isinstance(each, Result) for each in results.values()) else ():
        check_comparable(scored[first].signature, scored[name].signature, (first, name))
    columns = [key for result in scored.values() for key in result.headline if not metrics]
    for pattern in metrics:
        if not (keys := [key for result in scored.values() for key in _resolve(pattern, result)]):
            raise DetbenchError(f"no metric matches {pattern!r}")
        columns += keys
    columns = list(dict.fromkeys(columns))
    if not columns:
        raise DetbenchError("no result has a metric to rank by")

    meanings = meanings_of(scored[first].signature)

    def shortfall(name: str) -> float:
        value = scored[name].metrics.get(columns[0])
        return np.inf if value is None else -value * (meanings[columns[0]].direction or 1)

    ranked = {name: scored[name] for name in sorted(scored, key=shortfall)}
    notes = [Note(n.code, f"{name}: {n.message}") for name in ranked for n in ranked[name].notes]
    checked, check_notes = ([], []) if published is None else _check(published, ranked)
    agreement = _agreement(list(ranked.values()), columns, meanings)
    return Leaderboard(ranked, columns, agreement, checked, notes + check_notes)
