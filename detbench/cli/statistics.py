"""`detbench classify` and `correlate`, which score the columns of a table."""

from typing import Any

import click

from detbench.api import statistics
from detbench.cli import options
from detbench.cli.output import Outputs
from detbench.formats.table import read_columns


@click.command()
@click.argument("table")
@click.option("--label", required=True, metavar="COLUMN", help="The true classes.")
@click.option(
    "--score",
    multiple=True,
    metavar="[CLASS=]COLUMN",
    help="Scores: one column for two classes, or repeated with a column for each class.",
)
@click.option("--predicted", metavar="COLUMN", help="The predicted classes.")
@click.option(
    "--threshold", default=0.5, show_default=True, help="Lowest score that counts as positive."
)
@click.option("--positive", metavar="CLASS", help="The class that a single score column is for.")
@click.option("--beta", default=1.0, show_default=True, help="Also report F-beta.")
@options.OUTPUTS
def classify(table: str, **given: Any) -> None:
    """Score a classifier from a CSV or Parquet table.

    \b
    Examples:
      detbench classify outputs.csv --label truth --score probability
      detbench classify outputs.csv --label truth --predicted guess --beta 2
      detbench classify outputs.parquet --label truth --score p_cat --score p_dog --score p_fox
    """
    wanted = Outputs.take(given)
    wanted.deliver(statistics.classify_table(table, **given))


@click.command()
@click.argument("table")
@click.argument("columns", nargs=2, metavar="X Y")
@options.JSON
@options.INTERVAL
@options.SAVE
@options.LABELS
def correlate(table: str, columns: tuple[str, str], **given: Any) -> None:
    """Pearson, Spearman and Kendall correlation of two columns.

    \b
    Example:
      detbench correlate objects.csv score iou
    """
    x, y = (column.numbers() for column in read_columns(table, columns))
    Outputs.take(given).deliver(statistics.correlate(x, y))
