"""`leaderboard`, which scores many results against one ground truth and ranks them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

from detbench.api.evaluate import benchmark_name
from detbench.api.result import Result
from detbench.base import errors
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.base.parallel import using_jobs
from detbench.benchmarks.registry import find
from detbench.cluster import executor
from detbench.core import text
from detbench.core.run import DetectionMatches, OtherLabels, Run, TrackingMatches, check_comparable
from detbench.data.layout import Layout, stated
from detbench.formats.settings import read_settings
from detbench.pipeline.evaluation import Evaluation
from detbench.pipeline.options import Options, checked
from detbench.regression import bootstrap
from detbench.regression.groups import Groups
from detbench.regression.leaderboard import Expectations, Ranking, rank
from detbench.report.rankings import ranking_sheets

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


def leaderboard(
    evaluate: str | Callable[..., Result] | None,
    gt: Any,
    results: Mapping[str, Any],
    *,
    metrics: Sequence[str] = (),
    expect: PathLike | None = None,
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
    given, layouts = {name: _seeds_of(entry) for name, entry in results.items()}, layouts or {}
    for name in layouts:
        if all(isinstance(run, Run) for run in given.get(name, ())):
            raise DetbenchError(f"there is a layout for {name!r}, but no such result to read")
    bootstrap.check_settings(resamples, seed)
    published = read_settings(expect, Expectations).row if expect is not None else None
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
    with using_jobs(options.get("jobs")):
        return Leaderboard(**vars(rank(seeds, metrics, published, groups, resamples, seed)))
