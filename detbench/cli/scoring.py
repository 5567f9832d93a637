"""What the commands that score boxes have in common."""

from __future__ import annotations

from typing import Any

import click

from detbench.benchmarks.registry import evaluate
from detbench.cli import options
from detbench.cli.output import Outputs, show_progress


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
        show_progress()
        wanted.deliver(evaluate(name, gt, results, **given))

    return command
