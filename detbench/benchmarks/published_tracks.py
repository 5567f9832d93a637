"""The ways of summing up sequences that any tracker's published figures may have."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.metrics import escape
from detbench.core.run import Run
from detbench.pipeline.benchmark import Variant
from detbench.pipeline.subsets import sequences_of, subset


def _mean_of_sequences(run: Run) -> Run:
    """The run with each combined ratio as the plain mean of the sequences'. Counts stay sums."""
    specs, names, means = metric_specs_of(run.signature), sequences_of(run), {}
    for key in (key for key in run.metrics if "/COMBINED/" in key and specs[key].is_ratio):
        values = [run.metrics.get(key.replace("/COMBINED/", f"/{escape(name)}/")) for name in names]
        known = [value for value in values if value is not None]
        means[key] = statistics.fmean(known) if known else None
    return replace(run, metrics=run.metrics | means)


def _of_sequences(names: Sequence[str], run: Run) -> Run:
    return subset(run, benchmark_for(run.signature), names)


def of_some_sequences(words: str, names: Sequence[str]) -> Variant:
    """The variant that has only these sequences, which may be globs."""
    how = f"save the run, and give report --sequences '{','.join(names)}'"
    return Variant(words, "sequences", {}, partial(_of_sequences, names), how)


def variants(run: Run, gt: object) -> Iterator[Variant]:
    if len(sequences_of(run)) > 1:
        words = "the mean of the sequences in place of the combined row"
        yield Variant(words, "sum", {}, _mean_of_sequences, "average the rows of the sequences")
