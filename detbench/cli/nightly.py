"""`detbench nightly` and `history`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import detbench
from detbench.base.errors import DetbenchError, encodable, pluralise
from detbench.base.files import is_stale, note_found, note_inputs, write_file
from detbench.base.notes import Note, kind_of
from detbench.cli import options
from detbench.cli.compare import VerdictCommand
from detbench.cli.output import document, present
from detbench.cli.progress import say
from detbench.core.text import plain, printable
from detbench.formats.folders import files_under
from detbench.regression.gates import EXIT_STATUS
from detbench.regression.history import History
from detbench.regression.night import Night
from detbench.regression.suite import named_paths, reports_folder
from detbench.report import nights
from detbench.report.nights import night_text, write_reports

_SETTINGS = ("history", "reports", "first_run", "scheduler", "jobs")
_REPORTS = (".html", ".md", "nightly.json", "junit.xml")
_NIGHT_START = re.compile(rb'\{\s*"format": \d+,\s*"status"')


def _labels(given: Mapping[str, Any]) -> dict[str, str]:
    commit = os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")
    labels = ({"commit": commit} if commit else {}) | options.labels_of(dict(given))
    return {encodable(key): encodable(value) for key, value in labels.items()}


def _holds_a_night(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return bool(_NIGHT_START.match(file.read(100)))
    return False


def _note_data(folder: Path, json: str | None) -> None:
    """Record the files of a folder as inputs, except what an earlier night left there."""
    spared: tuple[str, ...] = _REPORTS
    if json and is_stale(json) and _holds_a_night(json):
        spared += (os.sep + os.path.basename(json),)
    # A folder that cannot be listed is reported by its entry.
    with suppress(DetbenchError):
        paths = (member.where for member in files_under(str(folder)))
        note_found(path for path in paths if not path.endswith(spared))


def _inputs(given: Mapping[str, Any], extra: Sequence[str]) -> Iterator[str | None]:
    yield given.get("history")
    for suite in filter(None, [given.get("suite"), *extra]):
        yield suite
        for path in named_paths(suite):
            yield str(path)
            if os.path.isdir(path):
                _note_data(path, given.get("json"))


def _write(night: Night, given: Mapping[str, Any], only_stale: bool = False) -> None:
    json, html = (given.get(name) for name in ("json", "html"))
    if json and json != "-" and (is_stale(json) or not only_stale):
        write_file(json, night.to_json())
    if html and (is_stale(html) or not only_stale):
        detbench.write_html(night, html)


def _refuse(given: Mapping[str, Any], cause: str, only_stale: bool) -> None:
    reports = Path(given.get("reports") or reports_folder(given.get("suite") or ""))
    night = Night([], Path(), reports, _labels(given), error=cause)
    write_reports(night, only_stale=True)
    _write(night, given, only_stale)


@click.command(cls=VerdictCommand, refuse=_refuse, inputs=_inputs)
@click.argument("suite", type=options.PATH)
@options.path("--history", "The SQLite history, in place of the suite's.")
@options.path("--reports", "The folder for reports, in place of the suite's.", "DIR")
@options.flag("--first-run", "Let entries start a baseline, though the suite requires one.")
@options.together(options.LABELS, options.JSON, options.HTML, options.SCHEDULER, options.JOBS)
def nightly(suite: str, **given: Any) -> Callable[[], None]:
    """Score, gate and record every model and data set of a TOML suite.

    The exit status is 2 if an entry could not be evaluated, else 1 if one regressed, else 0.

    \b
    Example:
      detbench nightly suite.toml --commit "$(git rev-parse HEAD)" --html nightly.html
    """
    settings = {name: given[name] for name in _SETTINGS}
    night = detbench.run_suite(suite, labels=_labels(given), **settings)
    _write(night, given)
    notes = [
        Note(note.code, f"{verdict.entry}: {note.message}")
        for verdict in night.verdicts
        for note in (verdict.comparison.runs[-1].notes if verdict.comparison else ())
        if kind_of(note).topic != "rules"
    ]

    def deliver() -> None:
        present(night_text(night), notes, "-" if given["json"] == "-" else None, night.to_json)
        click.get_current_context().exit(EXIT_STATUS[night.status])

    return deliver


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
