"""A benchmark's command, built from its options."""

from __future__ import annotations

from typing import Any

import click

from detbench.base.errors import DetbenchError
from detbench.benchmarks.registry import find
from detbench.cli import options
from detbench.cli.flags import LABEL_LAYOUT, as_options, gathered
from detbench.cli.output import Outputs, show_progress
from detbench.formats.parquet import is_parquet
from detbench.pipeline.evaluation import Evaluation


def scoring_command(name: str) -> click.Command:
    benchmark = find(name)
    exports = [
        options.path(f"--{flag.replace('_', '-')}", export.help, export.metavar)
        for flag, export in benchmark.exports.items()
    ]

    by_frame = options.EXPLAINING, options.SUSPECTS
    by_sequence = options.EXPLAIN, options.EVENTS, options.IDENTITIES

    @click.command(name, help=benchmark.help, epilog=LABEL_LAYOUT)
    @click.argument("gt")
    @click.argument("results")
    @as_options(benchmark.options.flags())
    @options.OUTPUTS
    @options.OBJECTS
    @options.together(*(by_sequence if benchmark.unit.is_sequence else by_frame), *exports)
    def command(gt: str, results: str, **given: Any) -> None:
        wanted = Outputs.take(given)
        paths = {flag: given.pop(flag) for flag in benchmark.exports}
        needs_boxes = wanted.events or wanted.objects or wanted.identities or wanted.suspects
        if (needs_boxes or wanted.explain) and is_parquet(gt) and is_parquet(results):
            raise DetbenchError(
                "Parquet on both sides is scored in shards, which keep no boxes; for --explain "
                "or a table of boxes, give one side as text"
            )
        show_progress()
        settings = benchmark.options.of(name, gathered(benchmark.options, given))
        keep_tracks = bool(wanted.save or wanted.explain or wanted.html)
        with Evaluation(benchmark, gt, settings, keep_tracks=keep_tracks) as evaluation:
            result = evaluation.score(results)
        for flag, path in paths.items():
            if path:
                benchmark.exports[flag].write(result, path)
        wanted.deliver(result)

    return command
