"""The one way in to scoring, for the command line, Python, suites and leaderboards."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import Any

from detbench.base.errors import DetbenchError
from detbench.base.notes import SWAP
from detbench.base.parallel import using_jobs
from detbench.core.run import Run
from detbench.core.slices import parse_slices
from detbench.formats.source import Reader
from detbench.pipeline.benchmark import AnyBenchmark, Input, OpenFiles
from detbench.pipeline.findings import Findings, Refusal
from detbench.pipeline.hints import ROUTE, Caller, Changes
from detbench.pipeline.job import Executor
from detbench.pipeline.options import Options
from detbench.pipeline.scoring import Scoring


class Evaluation(OpenFiles):
    """A benchmark with its labels open, to score results against within a `with` block.

    With `keep_labels` the labels are read only once, however many results are scored.
    `keep_details` and `needs_boxes` are as in `Scoring`. `cluster` serves the option `scheduler`.
    """

    def __init__(
        self,
        benchmark: AnyBenchmark,
        gt: Any,
        options: Options,
        keep_labels: bool = False,
        keep_details: bool = True,
        cluster: Executor | None = None,
        needs_boxes: bool = False,
    ) -> None:
        super().__init__()
        self._benchmark, self._options, self._cluster = benchmark, options, cluster
        edges = next(iter(benchmark.protocols.values())).slice_edges
        self._slices = parse_slices(options.slices, edges)
        self._keep_details, self._needs_boxes = keep_details, needs_boxes
        self._gt = benchmark.input(gt, False, self)
        self._gt_readers: dict[bytes, Reader] | None = {} if keep_labels else None

    def _attempt(self, dt: Input, caller: Caller, changes: Changes, sampled: bool) -> Run:
        """One scoring, with the changes that a cure makes to the options."""
        flat = {name: value for name, value in changes.items() if name != SWAP}
        options, names = caller.options.changed(flat), {*flat, *caller.written}
        gt, readers = self._gt, self._gt_readers
        if SWAP in changes:
            gt, dt, readers = replace(dt, is_results=False), replace(gt, is_results=True), None
        # The one size of all images serves YOLO labels too.
        elif "image_size" in names or not options.describes_results(names):
            gt, readers = replace(gt), None
        return Scoring(
            benchmark=self._benchmark,
            gt_input=gt,
            dt_input=dt,
            gt_readers=readers,
            options=options,
            slices=[] if sampled else self._slices,
            keep_details=self._keep_details and not sampled,
            needs_boxes=self._needs_boxes and not sampled,
            sampled=sampled,
            cluster=self._cluster,
        ).score()

    def score(self, results: Any, entry: str = "", written: Changes | None = None) -> Run:
        """The result, or an error if it would not be the number that the user means.

        entry, written: on a leaderboard, the name of these results and the options of them alone.
        """
        written = written or {}
        caller = Caller(ROUTE.get(), self._options.changed(written), entry, written)
        with using_jobs(self._options.jobs), OpenFiles() as files:
            attempt = partial(self._attempt, self._benchmark.input(results, True, files), caller)
            findings = Findings(self._benchmark, attempt, caller)
            try:
                return findings.result()
            except Refusal:
                raise
            except DetbenchError as error:
                message = caller.translated(str(error))
                sides = self._gt.given, results
                are_paths = all(isinstance(side, (str, os.PathLike)) for side in sides)
                if are_paths and findings.works_swapped():
                    hint = f"The files can be read the other way round: {caller.swap}."
                    message = f"{message.rstrip('.')}. {hint}"
                error.args = (message,)
                raise
