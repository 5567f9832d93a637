"""`detbench correlate`."""

from typing import Any

import click

from detbench.api.statistics import correlate
from detbench.cli import options
from detbench.cli.output import Outputs
from detbench.formats.table import read_columns


@click.command("correlate")
@click.argument("table")
@click.argument("columns", nargs=2, metavar="X Y")
@options.JSON
@options.INTERVAL
@options.path("--save", "Save the run, for compare and report.", "RUN")
@options.LABELS
def command(table: str, columns: tuple[str, str], **given: Any) -> None:
    """Pearson, Spearman and Kendall correlation of two columns.

    \b
    Example:
      detbench correlate objects.csv score iou
    """
    x, y = (column.numbers() for column in read_columns(table, columns))
    Outputs.take(given).deliver(correlate(x, y))
