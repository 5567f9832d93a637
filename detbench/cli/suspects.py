"""`detbench suspects`."""

import click

import detbench
from detbench.analysis.suspects import suspect_sheet, suspect_table
from detbench.cli import options
from detbench.cli.output import announce_files
from detbench.cli.progress import say
from detbench.core.text import plain
from detbench.report.tables import write_table


@click.command("suspects")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option("--top", default=20, type=click.IntRange(min=1), help="Rows to print. [default: 20]")
@options.together(options.SUSPECTS, options.VIEW)
def command(runs: tuple[str, ...], top: int, suspects: str | None, view: str | None) -> None:
    """Rank the labels that are probably missing, misplaced or misnamed.

    Each RUN is a detection run written by --save, all on the same labels. The more models agree
    against a label, the higher it ranks.

    \b
    Example:
      detbench suspects pillars.run second.run voxel.run --suspects suspects.csv
    """
    announce_files()
    first, *others = map(detbench.load_run, runs)
    table = suspect_table(first, others=others, view=view)
    if suspects:
        write_table(table, suspects)
    say(plain([suspect_sheet(table, top)]))
