"""`leaderboard`, which scores many results against one ground truth and ranks them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec

from detbench.api.evaluate import benchmark_name
from detbench.api.result import Result
from detbench.base import errors
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.base.parallel import using_jobs
from detbench.benchmarks.registry import benchmark_for, find, metric_specs_of
from detbench.cluster import executor
from detbench.core import text
from detbench.core.run import DetectionMatches, OtherLabels, Run, TrackingMatches, check_comparable
from detbench.data.layout import Layout, stated
from detbench.pipeline.evaluation import Evaluation
from detbench.pipeline.hints import ROUTE, Caller
from detbench.pipeline.options import Options, checked
from detbench.pipeline.subsets import subset
from detbench.regression import bootstrap, published
from detbench.regression.groups import Groups
from detbench.regression.held_out import held_out as choose_held_out
from detbench.regression.leaderboard import Ranking, rank
from detbench.report.rankings import published_sheet, ranking_sheets

EntryLayout = Layout | Mapping[str, Any]


class Leaderboard(Ranking):
    """Many results in rank order. An entry of several seeds has their mean metrics.

    deviations: for each entry of several seeds, the standard deviation of each metric.
    tied: for each entry, the columns in which it is behind the best by no more than noise.
    """

    results: Mapping[str, Result]

    def __str__(self) -> str:
        return text.plain(ranking_sheets(self, "text"))


def _written(options: Options, layout: EntryLayout) -> dict[str, Any]:
    """One entry's layout as flat options, which may describe only its results."""
    errors.expect("each of layouts", layout, (Layout, Mapping), "a detbench.Layout or a dict")
    flat, flags = stated(layout) if isinstance(layout, Layout) else layout, options.flags()
    for name in flat:
        if name not in flags or not options.describes_results([name]):
            raise DetbenchError(f"{name} is no option on how one result is written")
    return {name: checked(name, value, flags[name]) for name, value in flat.items()}


@contextmanager
def _scorer(evaluate: Any, gt: Any, options: dict[str, Any]) -> Iterator[Callable[..., Run]]:
    def by_function(results: Any, entry: str, layout: EntryLayout) -> Run:
        if evaluate is None:
            raise DetbenchError(
                f"{results} is no saved run, so it needs a benchmark and its labels"
            )
        written = {"layout": layout} if isinstance(layout, Layout) else layout
        return cast(Run, evaluate(gt, results, **{**options, **written}))

    if evaluate is None or not (name := benchmark_name(evaluate)):
        yield by_function
        return
    settings = find(name).options.of(name, options)
    with Evaluation(
        find(name), gt, settings, keep_labels=True, keep_details=False, cluster=executor(settings)
    ) as evaluation:
        yield lambda path, entry, layout: evaluation.score(path, entry, _written(settings, layout))


def _figures_of(result: Run) -> Run:
    """The result without its boxes, so that memory grows little with the number of results."""
    matches = result.matches
    ledgers: Any = {name: ledger.detached() for name, ledger in result.ledgers.items()}
    if isinstance(matches, DetectionMatches):
        matches = matches._replace(ledgers=ledgers, boxes=None)
    elif isinstance(matches, TrackingMatches):
        matches = matches._replace(ledgers=ledgers, outcomes=None, sequences=())
    return Result.of(replace(result, matches=matches))


def _seeds_of(given: Any) -> list[Any]:
    """An entry's seeds. A list of paths or results is several; one of rows or boxes is one."""
    is_list = isinstance(given, (list, tuple)) and len(given) > 0
    several = is_list and all(isinstance(seed, (str, os.PathLike, Run)) for seed in given)
    return list(given) if several else [given]


def rescoring(
    evaluate: Any,
    gt: Any,
    results: Mapping[str, Any],
    options: Mapping[str, Any],
    layouts: Mapping[str, EntryLayout],
    cut: Callable[[Run], Run] = lambda run: run,
) -> published.Rescoring:
    """The means to try variants of the rules on those of the results that are not scored yet."""
    name = (benchmark_name(evaluate) if evaluate else None) or ""

    def score(entry: str, changes: Mapping[str, Any]) -> Run | None:
        # The user's own config is not replaced, since that would change far more than the variant.
        if (
            not name
            or isinstance(results.get(entry, Run({}, {})), Run)
            or (options.get("config") and "config" in changes)
        ):
            return None
        with _scorer(name, gt, {**options, **changes}) as scorer:
            return cut(scorer(results[entry], entry, layouts.get(entry, {})))

    def spell(entry: str, changes: Mapping[str, Any]) -> str:
        settings = find(name).options.of(name, options)
        news = {k: v for k, v in changes.items() if v is not None and v != getattr(settings, k)}
        dropped = {k: False for k, v in changes.items() if v is None and settings.states(k)}
        return Caller(ROUTE.get(), settings).instruction(dropped | news)

    return published.Rescoring(gt, score, spell)


def with_published(
    run: Run, expected: Any, benchmark: str, gt: str, results: str, options: Mapping[str, Any]
) -> Run:
    """One command's run, with the check of published figures as its last table and in its JSON."""
    rows = published.read_published(expected)
    name = (len(rows) == 1 and rows[0].name) or name_of(results)
    again = rescoring(benchmark, gt, {name: results}, options, {})
    checked = published.check(rows, {name: run}, again)
    details = msgspec.to_builtins({"expected": checked.figures, "reasons": checked.reasons})
    sheet = published_sheet(checked, metric_specs_of(run.signature))
    return replace(run, sheets=(*run.sheets, sheet), details=run.details | details)


def name_of(path: str) -> str:
    """The name of some results: that of their file or folder."""
    place = Path(os.path.abspath(path))
    place = place.parent if place.stem in ("data", "submit") else place
    return place.name if place.is_dir() else Path(place.name.removesuffix(".gz")).stem


def leaderboard(
    evaluate: str | Callable[..., Result] | None,
    gt: Any,
    results: Mapping[str, Any],
    *,
    metrics: Sequence[str] = (),
    expect: PathLike | Mapping[str, Any] | None = None,
    baseline: str | None = None,
    sequences: Sequence[str] | None = None,
    held_out: bool = False,
    layouts: Mapping[str, EntryLayout] | None = None,
    groups: Groups = None,
    resamples: int = 1000,
    seed: int = 0,
    **options: Any,
) -> Leaderboard:
    """Rank `results`, by name, with `evaluate(gt, result, **options)`.

    evaluate: a benchmark's name or its function, for which the labels are read only once, or any
        other function that gives a `Result`. With results that are scored already, None will do.
    results: what `evaluate` takes, or a `Result` of the same ground truth and settings. A list of
        paths or results holds the seeds of one model.
    metrics: the columns, as keys, globs or bare fields; the first one ranks.
    expect: published figures to check: a TOML file, or a dict of them for each result's name.
    baseline: the entry from which each other one's change is given.
    sequences: for trackers, the names or globs of the only sequences to rank by.
    held_out: for trackers, whether to measure what choosing the best entry is worth.
    layouts: by name, how a result is written, where it differs from the others: a `Layout`, or a
        dict of its fields and of options such as `frame_offset`.
    groups, resamples, seed: for telling entries from the best, as in `compare`.
    """
    if not isinstance(results, Mapping) or not results:
        raise DetbenchError("a leaderboard needs a dict of names and results, with at least one")
    errors.expect_strings("metrics", metrics)
    errors.expect("layouts", layouts or {}, Mapping, "a dict of names and layouts")
    errors.expect("groups", groups or {}, (Mapping, str, os.PathLike), "a dict or a path")
    errors.expect("held_out", held_out, bool, "True or False")
    errors.expect("sequences", sequences or [], (list, tuple), "a list of names")
    given, layouts = {name: _seeds_of(entry) for name, entry in results.items()}, layouts or {}
    for name in layouts:
        if all(isinstance(run, Run) for run in given.get(name, ())):
            raise DetbenchError(f"there is a layout for {name!r}, but no such result to read")
    bootstrap.check_settings(resamples, seed)
    rows = None if expect is None else published.read_published(expect)
    with _scorer(evaluate, gt, options) as score:
        seeds = {
            name: [
                _figures_of(r if isinstance(r, Run) else score(r, name, layouts.get(name, {})))
                for r in entry
            ]
            for name, entry in given.items()
        }
    first = next(iter(seeds))
    # Settings that the results decide may differ, such as the split of one set of labels.
    is_ours = evaluate is not None and benchmark_name(evaluate)
    if is_ours or any(isinstance(run, Run) for entry in given.values() for run in entry):
        for name, run in ((name, run) for name, runs in seeds.items() for run in runs):
            try:
                check_comparable(seeds[first][0].signature, run.signature, (first, name))
            except OtherLabels as error:
                if is_ours and not any(isinstance(entry[0], Run) for entry in given.values()):
                    raise OtherLabels(
                        f"{first} and {name} cover different frames, so they cannot be ranked "
                        "together. Give each results for the same frames, or state the split"
                    ) from error
                raise

    def cut(run: Run) -> Run:
        return run if sequences is None else subset(run, benchmark_for(run.signature), sequences)

    seeds = {name: list(map(cut, runs)) for name, runs in seeds.items()}
    with using_jobs(options.get("jobs")):
        board = rank(seeds, metrics, baseline, groups, resamples, seed)
        if held_out:
            board = replace(board, held_out=choose_held_out(seeds, board.ranked_by, groups))
        if rows is not None:
            files = {name: entry[0] for name, entry in given.items() if len(entry) == 1}
            again = rescoring(evaluate if is_ours else None, gt, files, options, layouts, cut)
            checked = published.check(rows, board.results, again)
            board = replace(board, checked=checked, notes=[*board.notes, *checked.notes])
    return Leaderboard(**vars(board))
