"""`detbench history` and its subcommands."""

import click

from detbench.base.errors import DetbenchError, pluralise
from detbench.base.files import note_inputs, write_file
from detbench.cli import options
from detbench.cli.output import document, present
from detbench.cli.progress import say
from detbench.core.text import plain, printable
from detbench.regression.history import History
from detbench.regression.object_history import object_history
from detbench.report import nights


def _history(path: str) -> History:
    note_inputs(path)
    return History(path)


ENTRY = click.option("--entry", metavar="MODEL/DATASET", help="Only this entry.")
STORE = click.argument("history", type=_history)


@click.group()
def history() -> None:
    """List nightly runs and lost objects, show trends, pin a baseline, prune and copy.

    \b
    Examples:
      detbench history list history.sqlite
      detbench history trend history.sqlite 'Car/3d/moderate/AP_R40' --plots plots/
      detbench history objects history.sqlite
      detbench history pin history.sqlite 42
      detbench history prune history.sqlite --keep 30
    """


@history.command("list")
@options.together(STORE, ENTRY, options.JSON)
def list_runs(history: History, entry: str | None, json: str | None) -> None:
    """List the runs that have not been pruned."""
    records = [record for record in history.of_entry(entry) if not record.pruned]
    present(plain([nights.records_sheet(records)]), (), json, document(runs=records))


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
    keys = nights.trend_keys(records, metric)
    points = [
        {"id": run.id, "entry": run.entry, "recorded": run.recorded, "status": run.status}
        | {"metrics": {key: run.metrics.get(key) for key in keys}}
        for run in records
    ]
    present(plain([nights.trend_sheet(records, keys)]), (), json, document(runs=points))
    if plots:
        from detbench.report.figures import save_charts

        save_charts(nights.trend_charts(records, keys), plots, plot_format or "png")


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

    The baseline, the last passing run and up to ten runs after it are kept in full.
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


@history.command()
@options.together(STORE, click.argument("run", type=int))
def forget(history: History, run: int) -> None:
    """Take RUN out of the history, as for a branch or a lucky run that was recorded by mistake."""
    say(f"Run {run} of {printable(history.forget(run))} is forgotten")


@history.command()
@options.together(STORE, ENTRY, options.JSON)
def objects(history: History, entry: str | None, json: str | None) -> None:
    """List the objects that were always found and are lost, and those that come and go."""
    records = history.of_entry(entry)
    listed = {
        name: object_history([r for r in records if r.entry == name], history.found(name))
        for name in dict.fromkeys(record.entry for record in records)
    }
    rows = [{"entry": name} | row for name, own in listed.items() for row in own]
    sheets = [nights.objects_sheet(f"{name}: ", own) for name, own in listed.items() if own]
    present(
        plain(sheets) or "No object is lost, and none comes and goes.",
        (),
        json,
        document(objects=rows),
    )


@history.command()
@options.together(STORE, click.argument("target", type=options.PATH))
@options.flag("--force", "Replace TARGET even if it holds runs or pins that HISTORY lacks.")
def copy(history: History, target: str, force: bool) -> None:
    """Copy HISTORY to the file TARGET, as to or from shared storage: whole, or not at all."""
    history.copy_to(target, force)
    say(f"Copied the history to {printable(target)}")
