"""Charts as data. `figures` draws them for print, and the HTML report for the screen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import numpy as np

from detbench.base.arrays import Array, Columns
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.ledger import Plot
from detbench.core.metrics import in_slice, short_names
from detbench.core.run import Run
from detbench.core.statistics.confusion import BACKGROUND, confusions

# Okabe and Ito's palette, which colour-blind readers can tell apart; dashes help in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
_MOST_POINTS, _POINTS_OF_ALL_LINES, _LEAST_POINTS = 400, 20_000, 30
_LINES_OF_A_PART, _CLASSES_OF_A_PAIR = 6, 3
_MOST_CLASSES_IN_MATRIX = 21
_SHAPES = {
    "roc": ("ROC", "fpr", "tpr", "false-positive rate", "true-positive rate"),
    "pr": ("Precision and recall", "recall", "precision", "recall", "precision"),
}


class Series(NamedTuple):
    name: str
    x: list[Any]
    y: list[Any]
    score: list[float] | None = None  # the cut-off at each point


class Chart(NamedTuple):
    """In a "matrix" each series is a row, named after its true class."""

    name: str
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    kind: Literal["unit", "line", "trend", "bars", "matrix"] = "unit"
    main: str | None = None  # the series that stands for the rest when two runs share the chart
    marks: Series | None = None  # in a trend, the runs that did not pass
    band: Sequence[Series] = ()  # in a trend, the baseline and the limit
    part: int = 0  # its place among the charts that share out many lines
    caption: str = ""
    subtitle: str = ""  # in a panel of a figure, the slice that it draws


def line_of(name: str, curve: Columns, x: str, y: str, among: int = 1) -> Series:
    """With fewer points if it is one among many lines."""
    most = min(max(_POINTS_OF_ALL_LINES // among, _LEAST_POINTS), _MOST_POINTS)
    known = np.flatnonzero(np.isfinite(curve[x]) & np.isfinite(curve[y]))
    if len(known) > most:
        # Evenly along the curve, so that a long tail of low scores does not take all the points.
        outcome_bits = [
            np.abs(np.diff(v, prepend=v[0])) / (np.ptp(v) or 1)
            for v in (curve[x][known], curve[y][known])
        ]
        length = np.cumsum(outcome_bits[0] + outcome_bits[1])
        picks = np.searchsorted(length, np.linspace(0, length[-1], most))
        known = known[np.unique(np.minimum(picks, len(known) - 1))]
    score = curve["score"][known].tolist() if "score" in curve and x != "score" else None
    return Series(name, curve[x][known].tolist(), curve[y][known].tolist(), score)


def _area(series: Series) -> float:
    return float(np.dot(np.diff(series.x, prepend=0), series.y)) if series.x else 0.0


def _in_parts(chart: Chart, whole: int, size: int, each: int = 1) -> list[Chart]:
    """One chart of up to `whole` classes, or several of `size`. A class has `each` lines."""
    classes = len(chart.series) // each
    if classes <= whole or chart.kind != "unit":
        return [chart]
    parts = []
    for part, start in enumerate(range(0, classes, size)):
        which = f", classes {start + 1} to {min(start + size, classes)}"
        title = f"{chart.title}{which} of {classes}, worst first"
        series = chart.series[start * each : (start + size) * each]
        parts.append(chart._replace(name=chart.name + which, title=title, series=series, part=part))
    return parts


def _plot_chart(plot: Plot) -> Chart:
    series = [line_of(name, *line, len(plot.lines)) for name, line in plot.lines.items()]
    return Chart(
        plot.name,
        plot.title,
        plot.x_label,
        plot.y_label,
        series,
        main=plot.main,
        caption=plot.caption,
    )


def _plain_charts(curves: Mapping[str, Columns]) -> Iterator[Chart]:
    for kind, (title, x, y, x_label, y_label) in _SHAPES.items():
        own = {
            name.rpartition("/")[0]: c for name, c in curves.items() if name.endswith(f"/{kind}")
        }
        series = [line_of(unquote(name), curve, x, y, len(own)) for name, curve in own.items()]
        series.sort(key=lambda each: (each.name != "all", _area(each)))
        yield Chart(kind, title, x_label, y_label, series)
    separate = [name for name in curves if name.endswith("/ks")]
    separate.sort(key=lambda name: curves[name]["gap"].max())
    for part, name in enumerate(["all/ks"] if "all/ks" in curves else separate):
        parts = {"positives kept": "tpr", "negatives kept": "fpr", "gap": "gap"}
        series = [
            line_of(label, curves[name], "score", column, len(separate))
            for label, column in parts.items()
        ]
        yield Chart(
            f"ks {name[:-3]}",
            f"KS: {name[:-3]}",
            "score cut-off",
            "share",
            series,
            "line",
            part=part,
        )


def _confusion_chart(classes: list[str], rows: list[list[int]]) -> Chart:
    matrix: Array = np.array(rows)
    # By their largest confusion with another class, and then by all their errors.
    errors = (matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal()) / (
        2 * matrix.sum() + 1
    )
    sizes = dict(zip(classes, errors.tolist(), strict=True)) | {BACKGROUND: np.inf}
    for true, taken_for, size in confusions(classes, matrix):
        sizes[true], sizes[taken_for] = max(sizes[true], size), max(sizes[taken_for], size)
    order = np.argsort([-sizes[name] for name in classes], kind="stable")
    kept = np.sort(order[:_MOST_CLASSES_IN_MATRIX])
    names = [classes[index] for index in kept]
    series = [Series(classes[index], names, matrix[index, kept].tolist()) for index in kept]
    drawn, every = (len(each) - (BACKGROUND in classes) for each in (kept, classes))
    title = "Confusion matrix" + f", the {drawn} most confused of {every} classes" * (drawn < every)
    return Chart("confusion", title, "predicted", "true", series, "matrix")


def _slice_charts(result: Run) -> Iterator[Chart]:
    kinds: dict[str, list[str]] = {}
    for name in filter(None, result.ledgers):
        kinds.setdefault(name.partition("=")[0], []).append(name)
    metric_specs = metric_specs_of(result.signature)
    keys = [
        metric_specs.small_sample_key(key) for key in result.headline if metric_specs[key].is_ratio
    ][:3]
    short = short_names(keys)
    for kind, names in kinds.items() if keys else ():
        labels = [name.partition("=")[2] for name in names]
        series = [
            Series(short[k], labels, [result.metrics.get(in_slice(k, n)) for n in names])
            for k in keys
        ]
        shared = [part for part in keys[0].split("/") if part not in short[keys[0]].split()]
        y_label = " ".join(part for part in shared if part not in ("all", "COMBINED")) or "value"
        x_label = {"distance": "distance (m)", "size": "size (pixels)"}.get(kind, kind)
        yield Chart(f"by {kind}", f"By {kind}", x_label, y_label, series, "bars")


def whole_charts(result: Run) -> list[Chart]:
    """Each with all its lines, however many."""
    plots = result.ledger.plots() if result.ledger else ()
    if benchmark := benchmark_for(result.signature):
        rules = benchmark.protocols[result.signature["protocol"]]
        plots = *plots, *rules.plots_without_ledger(result.plain_curves)
    charts = [_plot_chart(plot) for plot in plots]
    charts += [*_slice_charts(result), *_plain_charts(result.plain_curves)]
    if confusion := result.details.get("confusion"):
        charts.append(_confusion_chart(confusion["classes"], confusion["matrix"]))
    return [chart for chart in charts if chart.series]


def result_charts(result: Run) -> list[Chart]:
    parts = (_in_parts(chart, len(COLOURS), _LINES_OF_A_PART) for chart in whole_charts(result))
    return [chart for own in parts for chart in own]


def paired_charts(baseline: Run, candidate: Run) -> list[Chart]:
    """The charts of both runs as one, with a single line for each where there are levels."""
    before, charts = {chart.name: chart for chart in whole_charts(baseline)}, []
    for chart in whole_charts(candidate):
        if chart.name in before and chart.kind in ("unit", "bars"):
            earlier = {each.name: each for each in before[chart.name].series}
            main = [each for each in chart.series if each.name == chart.main] or chart.series
            pairs = [(earlier[each.name], each) for each in main if each.name in earlier]
            if chart.kind == "unit":
                pairs.sort(key=lambda pair: _area(pair[1]) - _area(pair[0]))
            series = [
                each._replace(name=f"{each.name}, {side}")
                for pair in pairs
                for side, each in zip(("baseline", "candidate"), pair, strict=True)
            ]
            captions = {"Baseline": before[chart.name].caption, "Candidate": chart.caption}
            caption = " ".join(f"{side}: {text}" for side, text in captions.items() if text)
            charts += _in_parts(
                chart._replace(series=series, caption=caption),
                _CLASSES_OF_A_PAIR,
                _CLASSES_OF_A_PAIR,
                2,
            )
    return [chart for chart in charts if chart.series]
