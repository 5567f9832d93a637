"""The one way in to scoring, for the command line, Python, suites and leaderboards."""

from __future__ import annotations

import os
from typing import Any

from detbench.analysis.slices import parse_slices
from detbench.base.errors import DetbenchError
from detbench.base.notes import SWAP
from detbench.pipeline.advice import ROUTE, Caller, Changes
from detbench.pipeline.findings import Findings, Refusal
from detbench.pipeline.interface import Benchmark, Opening
from detbench.pipeline.options import Options
from detbench.pipeline.scoring import Labels, Scoring
from detbench.results.result import Result


class Evaluation(Opening):
    """A benchmark with its labels open, to score results against within a `with` block.

    With `keep_labels` the labels are read only once, however many results are scored.
    `keep_details` is as in `Scoring`.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        gt: Any,
        options: Options,
        keep_labels: bool = False,
        keep_details: bool = True,
    ) -> None:
        super().__init__(benchmark)
        edges = next(iter(benchmark.protocols.values())).slice_edges
        self._options, self._slices = options, parse_slices(options.slices, edges)
        self._labels, self._keep_details = Labels(gt, self, options, keep_labels), keep_details

    def score(self, results: Any, entry: str = "", written: Changes | None = None) -> Result:
        """The result, or an error if it would not be the number that the user means.

        entry, written: on a leaderboard, the name of these results and the options of them alone.
        """
        written = written or {}
        caller = Caller(ROUTE.get(), self._options.changed(written), entry, written)
        with Opening(self.benchmark) as opening:

            def attempt(changes: Changes, sampled: bool) -> Result:
                flat = {name: value for name, value in changes.items() if name != SWAP}
                options, labels = caller.options.changed(flat), self._labels
                given, files = results, opening
                names = {*flat, *written}
                if SWAP in changes:
                    labels, given, files = Labels(results, opening, options), labels.given, self
                # The one size of all images serves YOLO labels too.
                elif "image_size" in names or not options.describes_results(names):
                    labels = Labels(labels.given, self, options)
                slices, details = (
                    [] if sampled else self._slices,
                    self._keep_details and not sampled,
                )
                scoring = Scoring(self.benchmark, labels, options, slices, details, sampled)
                return scoring.score(given, files)

            findings = Findings(attempt, caller)
            try:
                return findings.result()
            except Refusal:
                raise
            except DetbenchError as error:
                message = caller.translated(str(error))
                paths = (self._labels.given, results)
                if (
                    all(isinstance(p, (str, os.PathLike)) for p in paths)
                    and findings.works_swapped()
                ):
                    hint = f"The files can be read the other way round: {caller.swap}."
                    message = f"{message.rstrip('.')}. {hint}"
                error.args = (message,)
                raise
