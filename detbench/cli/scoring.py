"""What the commands that score boxes have in common."""

from __future__ import annotations

from typing import Any

import click

from detbench.base.errors import DetbenchError
from detbench.benchmarks.registry import evaluate
from detbench.cli import options
from detbench.cli.output import Outputs, show_progress
from detbench.formats.parquet import is_parquet


def scoring_command(
    name: str, text: str, settings: options.Decorator, outputs: options.Decorator
) -> click.Command:
    """`settings` are the benchmark's own options, which `leaderboard` takes as well."""

    @click.command(name, help=text)
    @click.argument("gt")
    @click.argument("results")
    @settings
    @options.SCORING
    @options.OUTPUTS
    @outputs
    def command(gt: str, results: str, **given: Any) -> None:
        wanted = Outputs.take(given)
        needs_boxes = wanted.events or wanted.objects or wanted.explain
        if needs_boxes and is_parquet(gt) and is_parquet(results):
            raise DetbenchError(
                "Parquet on both sides is scored in shards, which keep no boxes; for --events, "
                "--objects or --explain, give one side as text"
            )
        show_progress()
        wanted.deliver(evaluate(name, gt, results, **given))

    return command
