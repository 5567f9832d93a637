"""A benchmark's command, built from its options."""

from __future__ import annotations

from typing import Any

import click

from detbench.base.parallel import using_jobs
from detbench.benchmarks.registry import find
from detbench.cli import options
from detbench.cli.options import LABEL_LAYOUT, as_options, gathered
from detbench.cli.output import Outputs
from detbench.cluster import executor
from detbench.pipeline.evaluation import Evaluation
from detbench.pipeline.hints import called_from


def scoring_command(name: str) -> click.Command:
    benchmark = find(name)
    exports = [
        options.path(f"--{flag.replace('_', '-')}", export.help, export.metavar)
        for flag, export in benchmark.extras.exports.items()
    ]
    if benchmark.extras.official_lines:
        text = "Print the official program's lines in place of the tables."
        exports.append(options.flag("--official-lines", text))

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
        paths = {flag: given.pop(flag) for flag in benchmark.extras.exports}
        lines = benchmark.extras.official_lines if given.pop("official_lines", False) else None
        chosen = gathered(benchmark.options, given) | {"keep_ledger": wanted.needs_ledger}
        settings = benchmark.options.of(name, chosen)
        evaluation = Evaluation(
            benchmark,
            gt,
            settings,
            keep_details=wanted.needs_details,
            cluster=executor(settings),
            needs_boxes=wanted.needs_boxes or (wanted.explain and benchmark.unit.is_sequence),
        )
        with called_from("command"), evaluation:
            result = evaluation.score(results)
        for flag, path in paths.items():
            if path:
                benchmark.extras.exports[flag].write(result, path)
        with using_jobs(settings.jobs):
            wanted.deliver(result, lines)

    return command
