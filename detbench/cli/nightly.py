"""`detbench nightly`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import detbench
from detbench.base.errors import DetbenchError, encodable
from detbench.base.files import is_stale, note_found, write_file
from detbench.base.notes import Note, kind_of
from detbench.cli import options
from detbench.cli.output import present
from detbench.cli.verdicts import VerdictCommand
from detbench.formats.folders import files_under
from detbench.regression.checks import EXIT_STATUS
from detbench.regression.night import Night
from detbench.regression.suite import named_paths, reports_folder
from detbench.report.nights import night_text, write_reports

_SETTINGS = ("history", "reports", "first_run", "record", "scheduler", "jobs")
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
        detbench.write_html(night, html, data=given.get("data"), boxes=not given.get("no_boxes"))


def _refuse(given: Mapping[str, Any], cause: str, only_stale: bool) -> None:
    reports = Path(given.get("reports") or reports_folder(given.get("suite") or ""))
    night = Night([], Path(), reports, _labels(given), error=cause)
    write_reports(night, only_stale=True)
    _write(night, given, only_stale)


@click.command(cls=VerdictCommand, refuse=_refuse, inputs=_inputs)
@click.argument("suite", type=options.PATH)
@options.path("--history", "The SQLite history, in place of the suite's.")
@options.path("--reports", "The folder for reports, in place of the suite's.", "DIR")
@options.flag("--first-run", "Start the history, and a baseline for each entry that has none.")
@click.option(
    "--record/--no-record",
    default=None,
    help="With --no-record the runs are judged, and the history is left as it is. "
    "[default: --no-record for a pull request in CI]",
)
@options.together(options.LABELS, options.JSON, options.HTML, options.SCHEDULER, options.JOBS)
def nightly(suite: str, **given: Any) -> Callable[[], None]:
    """Score, gate and record every model and data set of a TOML suite.

    The exit status is 2 if an entry could not be evaluated, else 1 if one regressed, else 0.

    \b
    The smallest suite:
      [datasets.val]
      benchmark = "kitti"
      gt = "label_2"
      [models.ours]
      results = { val = "results" }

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
        for note in (() if verdict.comparison is None else verdict.comparison.runs[-1].notes)
        if kind_of(note).topic != "rules"
    ]

    def deliver() -> None:
        present(night_text(night), notes, "-" if given["json"] == "-" else None, night.to_json)
        click.get_current_context().exit(EXIT_STATUS[night.status])

    return deliver
