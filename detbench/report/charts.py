"""Charts as data. `figures` draws them for print, and the HTML report for the screen."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict
from urllib.parse import unquote

import numpy as np

from detbench.base.arrays import Columns
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.ledger import Plot
from detbench.core.metrics import in_slice, short_names
from detbench.core.run import Run
from detbench.core.statistics.separation import BACKGROUND, confusions

# Okabe and Ito's palette, which colour-blind readers can tell apart; dashes help in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
_MOST_POINTS, _POINTS_OF_ALL_LINES, _LEAST_POINTS = 400, 20_000, 30
_LINES_OF_A_PART, _CLASSES_OF_A_PAIR = 6, 3
_MOST_CLASSES_IN_MATRIX = 21
_FLAT = 0.05  # points
_KS_LINES = ("positives kept", "tpr"), ("negatives kept", "fpr"), ("gap", "gap")
_SHAPES = {
    "roc": ("ROC", "fpr", "tpr", "false-positive rate", "true-positive rate"),
    "pr": ("Precision and recall", "recall", "precision", "recall", "precision"),
}


class Confusion(TypedDict):
    """The JSON's section "confusion". Rows are the true classes, and columns the predicted ones."""

    classes: list[str]
    matrix: list[list[int]]


class Series(NamedTuple):
    """One line, one set of bars, or one row of a matrix."""

    name: str
    x: list[Any]
    y: list[Any]
    score: list[float] | None = None  # the cut-off at each point


class Chart(NamedTuple):
    """A chart of any kind. In a "matrix" each series is a row, named after its true class."""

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

    @property
    def per_cent(self) -> str:
        """The axes, of x and y, that hold ratios from 0 to 1 and are drawn in per cent."""
        if self.kind == "unit" and (self.x_label == "recall" or self.x_label.endswith(" rate")):
            return "xy"
        return "y" if self.kind in ("unit", "bars", "line") else ""

    @property
    def is_flat(self) -> bool:
        """Whether this is a trend in which nothing has happened."""
        spreads = (np.ptp([y for y in line.y if y is not None]) for line in self.series)
        is_still = self.kind == "trend" and all(spread < _FLAT for spread in spreads)
        return is_still and not (self.marks and self.marks.x)

    @property
    def main_lines(self) -> list[Series]:
        return [line for line in self.series if line.name == self.main] or self.series


def line_of(name: str, curve: Columns, x: str, y: str, among: int = 1) -> Series:
    """Two columns of a curve as a line, with fewer points if it is one `among` many."""
    most = min(max(_POINTS_OF_ALL_LINES // among, _LEAST_POINTS), _MOST_POINTS)
    known = np.flatnonzero(np.isfinite(curve[x]) & np.isfinite(curve[y]))
    if len(known) > most:
        # Evenly along the curve, so that a long tail of low scores does not take all the points.
        axes = curve[x][known], curve[y][known]
        dx, dy = (np.abs(np.diff(axis, prepend=axis[0])) / (np.ptp(axis) or 1) for axis in axes)
        length = np.cumsum(dx + dy)
        picks = np.searchsorted(length, np.linspace(0, length[-1], most))
        known = known[np.unique(np.minimum(picks, len(known) - 1))]
    score = curve["score"][known].tolist() if "score" in curve and x != "score" else None
    return Series(name, curve[x][known].tolist(), curve[y][known].tolist(), score)


def _area(series: Series) -> float:
    return float(np.dot(np.diff(series.x, prepend=0), series.y)) if series.x else 0.0


def _in_parts(chart: Chart, whole: int, size: int, lines: int = 1) -> list[Chart]:
    """One chart of up to `whole` classes, or several of `size`. Each class has `lines` lines."""
    classes = len(chart.series) // lines
    if classes <= whole or chart.kind != "unit":
        return [chart]
    parts = []
    for part, start in enumerate(range(0, classes, size)):
        which = f", classes {start + 1} to {min(start + size, classes)}"
        title = f"{chart.title}{which} of {classes}, worst first"
        series = chart.series[start * lines : (start + size) * lines]
        parts.append(chart._replace(name=chart.name + which, title=title, series=series, part=part))
    return parts


def _plot_chart(plot: Plot) -> Chart:
    series = [line_of(name, *line, len(plot.lines)) for name, line in plot.lines.items()]
    labels = plot.name, plot.title, plot.x_label, plot.y_label
    return Chart(*labels, series, main=plot.main, caption=plot.caption)


def _plain_charts(curves: Mapping[str, Columns]) -> Iterator[Chart]:
    """The ROC, precision-recall and KS charts of curves that come from no ledger."""
    for kind, (title, x, y, x_label, y_label) in _SHAPES.items():
        lines = {n.rpartition("/")[0]: curves[n] for n in curves if n.endswith(f"/{kind}")}
        series = [line_of(unquote(name), curve, x, y, len(lines)) for name, curve in lines.items()]
        series.sort(key=lambda line: (line.name != "all", _area(line)))
        yield Chart(kind, title, x_label, y_label, series)
    separate = [name for name in curves if name.endswith("/ks")]
    separate.sort(key=lambda name: curves[name]["gap"].max())
    for part, name in enumerate(["all/ks"] if "all/ks" in curves else separate):
        series = [line_of(label, curves[name], "score", y, len(separate)) for label, y in _KS_LINES]
        labels = f"ks {name[:-3]}", f"KS: {name[:-3]}", "score cut-off", "share"
        yield Chart(*labels, series, "line", part=part)


def _confusion_chart(confusion: Confusion) -> Chart:
    classes, matrix = confusion["classes"], np.array(confusion["matrix"])
    # By their largest confusion with another class, and then by all their errors.
    wrong = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal()
    errors = wrong / (2 * matrix.sum() + 1)
    sizes = dict(zip(classes, errors.tolist(), strict=True)) | {BACKGROUND: np.inf}
    for true, taken_for, size in confusions(classes, matrix):
        sizes[true], sizes[taken_for] = max(sizes[true], size), max(sizes[taken_for], size)
    order = np.argsort([-sizes[name] for name in classes], kind="stable")
    kept = np.sort(order[:_MOST_CLASSES_IN_MATRIX])
    names = [classes[index] for index in kept]
    series = [Series(classes[index], names, matrix[index, kept].tolist()) for index in kept]
    drawn, every = (len(part) - (BACKGROUND in classes) for part in (kept, classes))
    which = f", the {drawn} most confused of {every} classes" if drawn < every else ""
    return Chart("confusion", f"Confusion matrix{which}", "predicted", "true", series, "matrix")


def _slice_charts(result: Run) -> Iterator[Chart]:
    kinds: dict[str, list[str]] = {}
    for name in filter(None, result.ledgers):
        kinds.setdefault(name.partition("=")[0], []).append(name)
    specs = metric_specs_of(result.signature)
    keys = [specs.small_sample_key(key) for key in result.headline if specs[key].is_ratio][:3]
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
    """A run's charts, each with all its lines, however many."""
    plots = result.ledger.plots() if result.ledger else ()
    if benchmark := benchmark_for(result.signature):
        rules = benchmark.protocols[result.signature["protocol"]]
        plots = *plots, *rules.plots_without_ledger(result.plain_curves)
    charts = [_plot_chart(plot) for plot in plots]
    charts += [*_slice_charts(result), *_plain_charts(result.plain_curves)]
    if confusion := result.details.get("confusion"):
        charts.append(_confusion_chart(confusion))
    return [chart for chart in charts if chart.series]


def result_charts(result: Run) -> list[Chart]:
    """A run's charts, with those of many lines split into parts."""
    parts = (_in_parts(chart, len(COLOURS), _LINES_OF_A_PART) for chart in whole_charts(result))
    return [chart for split in parts for chart in split]


def paired_charts(baseline: Run, candidate: Run) -> list[Chart]:
    """The charts of both runs as one, with a single line for each where there are levels."""
    before, charts = {chart.name: chart for chart in whole_charts(baseline)}, []
    for chart in whole_charts(candidate):
        if chart.name in before and chart.kind in ("unit", "bars"):
            earlier = {line.name: line for line in before[chart.name].series}
            pairs = [
                (earlier[line.name], line) for line in chart.main_lines if line.name in earlier
            ]
            if chart.kind == "unit":
                pairs.sort(key=lambda pair: _area(pair[1]) - _area(pair[0]))
            series = [
                line._replace(name=f"{line.name}, {side}")
                for pair in pairs
                for side, line in zip(("baseline", "candidate"), pair, strict=True)
            ]
            captions = {"Baseline": before[chart.name].caption, "Candidate": chart.caption}
            caption = " ".join(f"{side}: {text}" for side, text in captions.items() if text)
            both = chart._replace(series=series, caption=caption)
            charts += _in_parts(both, _CLASSES_OF_A_PAIR, _CLASSES_OF_A_PAIR, 2)
    return [chart for chart in charts if chart.series]
