"""`detbench history`."""

import click

from detbench.base.errors import DetbenchError, pluralise
from detbench.base.files import note_inputs, write_file
from detbench.cli import options
from detbench.cli.output import document, present
from detbench.cli.progress import say
from detbench.core.text import plain, printable
from detbench.regression.history import History
from detbench.report import trends


def _history(path: str) -> History:
    note_inputs(path)
    return History(path)


ENTRY = click.option("--entry", metavar="MODEL/DATASET", help="Only this entry.")
STORE = click.argument("history", type=_history)


@click.group()
def history() -> None:
    """List nightly runs, show trends, pin a baseline and prune.

    \b
    Examples:
      detbench history list history.sqlite
      detbench history trend history.sqlite 'Car/3d/moderate/AP_R40' --plots plots/
      detbench history pin history.sqlite 42
      detbench history prune history.sqlite --keep 30
    """


@history.command("list")
@options.together(STORE, ENTRY, options.JSON)
def list_runs(history: History, entry: str | None, json: str | None) -> None:
    """List the runs that have not been pruned."""
    records = [record for record in history.of_entry(entry) if not record.pruned]
    present(plain([trends.records_sheet(records)]), (), json, document(runs=records))


@history.command()
@options.together(
    STORE, click.argument("metric", required=False), ENTRY, options.JSON, options.PLOTS
)
def trend(
    history: History,
    metric: str | None,
    entry: str | None,
    json: str | None,
    plots: str | None,
    plot_format: str | None,
) -> None:
    """Show a metric, given as a key or a glob, run by run. The default is the main metric."""
    records = history.of_entry(entry)
    keys = trends.trend_keys(records, metric)
    points = [
        {"id": run.id, "entry": run.entry, "recorded": run.recorded, "status": run.status}
        | {"metrics": {key: run.metrics.get(key) for key in keys}}
        for run in records
    ]
    present(plain([trends.trend_sheet(records, keys)]), (), json, document(runs=points))
    if plots:
        from detbench.report.figures import save_charts

        save_charts(trends.trend_charts(records, keys), plots, plot_format or "png")


@history.command()
@options.together(STORE, click.argument("run", type=int))
@options.flag("--force", "Pin it even if some of its results are missing or empty.")
def pin(history: History, run: int, force: bool) -> None:
    """Make RUN the baseline of its entry."""
    say(f"Run {run} is now the baseline of {printable(history.pin(run, force))}")


@history.command()
@options.together(STORE, click.argument("entry"))
def unpin(history: History, entry: str) -> None:
    """Remove ENTRY's pin, so that its passing runs set the baseline."""
    history.unpin(entry)
    say(f"{printable(entry)} has no pinned baseline now")


@history.command()
@options.together(STORE, ENTRY)
@click.option(
    "--keep", type=click.IntRange(min=0), required=True, help="Runs to keep for each entry."
)
def prune(history: History, entry: str | None, keep: int) -> None:
    """Delete the boxes of old runs, and keep their metrics.

    The pinned run, the last passing run and up to ten runs after it are kept in full.
    """
    history.of_entry(entry)
    say(f"Pruned {pluralise(history.prune(keep, entry), 'run')}")


@history.command()
@options.together(STORE, click.argument("run", type=int), click.argument("target"))
@click.option("--seed", type=click.IntRange(min=1), default=1, help="Which training seed's run.")
def export(history: History, run: int, target: str, seed: int) -> None:
    """Write RUN to the file TARGET, for compare and report."""
    seeds = history.saved(run)
    if seed > len(seeds):
        raise DetbenchError(f"run {run} has {pluralise(len(seeds), 'seed')}")
    write_file(target, seeds[seed - 1])
    say(f"Wrote run {run} to {printable(target)}")
