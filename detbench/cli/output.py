"""A benchmark's command, and the delivery of a result as tables, notes and files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import click

import detbench
from detbench.api.result import Result
from detbench.base.errors import DetbenchError
from detbench.base.files import declare_outputs, write_file
from detbench.base.notes import Note
from detbench.base.parallel import using_jobs
from detbench.benchmarks.registry import find
from detbench.cli import options
from detbench.cli.help import ScoringCommand
from detbench.cli.options import LABEL_LAYOUT, as_options, gathered, labels_of
from detbench.cli.progress import say
from detbench.cluster import executor
from detbench.core.run import FORMAT, Run, as_json
from detbench.core.text import note_lines, plain
from detbench.pipeline.evaluation import Evaluation
from detbench.pipeline.hints import called_from

# The options, of any command, that name a file to write.
_FILES = "json save curves objects events identities suspects html markdown junit figure out"


def announce_files() -> None:
    """Tell the record of inputs which files this command is going to write or read last."""
    given = click.get_current_context().params
    paths = {name: given[name] for name in _FILES.split() if given.get(name) is not None}
    if paths.get("json") == "-":
        del paths["json"]
    if dashed := [name for name, path in paths.items() if path == "-"]:
        raise DetbenchError(f"--{dashed[0]} needs the name of a file; only --json takes - to print")
    declare_outputs({f"--{name} {path}": path for name, path in paths.items()})
    for name in ("data", "no_boxes"):
        if given.get(name) and "html" in given and not (given["html"] or "run" in given):
            raise DetbenchError(
                f"--{name.replace('_', '-')} is for the report; pass --html with it"
            )
    # The report reads its pictures after the other outputs are written.
    if given.get("html") and os.path.exists(given.get("data") or ""):
        from detbench.formats.folders import open_folder
        from detbench.formats.yolo import PICTURES

        with open_folder(given["data"]) as pictures:
            for suffix in PICTURES:
                pictures.ending(suffix)


def document(**sections: object) -> Callable[[], str]:
    """The function that gives a command's JSON, for `present`."""
    return lambda: as_json({"format": FORMAT, **sections})


def present(
    tables: str, notes: Iterable[Note], json_path: str | None, to_json: Callable[[], str]
) -> None:
    """Write the JSON, then print the tables and notes; a closed terminal stops what follows."""
    if json_path and json_path != "-":
        write_file(json_path, to_json())
    say(to_json().encode() if json_path == "-" else f"{tables}\n", nl=False)
    for line in note_lines(notes):
        say(line, err=True)


def parse_cutoff(text: str | None) -> float | dict[str, float] | None:
    if text is None or text == "best":
        return None
    try:
        if "=" not in text:
            return float(text)
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        return {name.strip(): float(score) for name, score in pairs}
    except ValueError as error:
        raise DetbenchError(
            f"--cutoff takes a score, scores as in Car=0.5,Pedestrian=0.3, or 'best', not {text!r}"
        ) from error


@dataclass(frozen=True, eq=False, repr=False)
class Outputs:
    """The options that say what to do with a result, as against how to compute it."""

    json: str | None = None
    save: str | None = None
    curves: str | None = None
    objects: str | None = None
    events: str | None = None
    plots: str | None = None
    plot_format: str | None = None
    html: str | None = None
    data: str | None = None
    no_boxes: bool = False
    explain: bool = False
    view: str | None = None
    cutoff: str | None = None
    gate: str | None = None
    identities: str | None = None
    suspects: str | None = None
    interval: bool = False
    groups: str | None = None
    resamples: int = 1000
    seed: int = 0
    labels: dict[str, str] = field(default_factory=dict)

    @classmethod
    def take(cls, options: dict[str, Any]) -> Outputs:
        """Remove these options from a command's."""
        names = [output.name for output in fields(cls) if output.name in options]
        outputs = cls(**{name: options.pop(name) for name in names}, labels=labels_of(options))
        announce_files()
        if outputs.groups and not (outputs.interval or outputs.gate):
            raise DetbenchError("--groups says how to resample; pass --interval with it")
        return outputs

    @property
    def needs_ledger(self) -> bool:
        """Whether more is wanted than a reduced ledger gives: table, JSON and usual explanation."""
        files = self.save, self.curves, self.plots, self.html
        return any((*files, self.interval, self.cutoff, self.view, self.gate))

    @property
    def needs_boxes(self) -> bool:
        """Whether a table of single boxes is wanted."""
        return any((self.events, self.objects, self.identities, self.suspects))

    @property
    def needs_details(self) -> bool:
        """Whether anything is wanted besides the table, the JSON, curves and intervals."""
        files = self.save, self.plots, self.html
        return any((*files, self.needs_boxes, self.explain, self.cutoff, self.view, self.gate))

    def _analysed(self, result: Run) -> Run:
        # With no metric there is nothing to explain, and the notes say why.
        if not (self.explain or self.cutoff or self.view) or not result.metrics:
            return result
        from detbench.analysis.deployed import with_cutoff
        from detbench.analysis.explanation import explain, with_counts

        cutoff = parse_cutoff(self.cutoff)
        result = with_cutoff(result, cutoff)
        if isinstance(cutoff, dict):
            if self.explain:
                raise DetbenchError("--explain takes one --cutoff for all the classes")
        elif self.explain or ((self.html or self.plots) and result.boxes):
            return explain(result, view=self.view, cutoff=cutoff)
        return with_counts(result, self.view, cutoff)

    def deliver(self, run: Run, as_text: Callable[[Run], str] | None = None) -> None:
        run = self._analysed(replace(run, labels=run.labels | self.labels))
        if self.interval:
            from detbench.regression.bootstrap import with_intervals

            run = with_intervals(run, self.groups, self.resamples, self.seed)
        if self.gate:
            from detbench.regression.gates import read_gate
            from detbench.regression.requirements import with_gate

            run = with_gate(run, read_gate(self.gate), self.groups)
        result = Result.of(run)
        try:
            tables = as_text(result) if as_text else plain(result.sheets + result.analyses)
            present(tables, result.notes, self.json, result.to_json)
        finally:
            # A closed terminal must not cost the files.
            self.write(result)
        if self.gate:
            from detbench.regression.checks import EXIT_STATUS

            if status := EXIT_STATUS[run.details["status"]]:
                click.get_current_context().exit(status)

    def write(self, result: Run) -> None:
        if self.save:
            detbench.save_run(result, self.save)
        if self.objects:
            cutoff: Any = "best" if self.cutoff == "best" else parse_cutoff(self.cutoff)
            detbench.write_objects(result, self.objects, view=self.view, cutoff=cutoff)
        if self.events:
            detbench.write_objects(result, self.events, errors_only=True)
        for kind, path in (("identities", self.identities), ("suspects", self.suspects)):
            if path:
                from detbench.report.tables import OF_RESULTS, write_table

                view = {"view": self.view} if self.view else {}
                write_table(OF_RESULTS[kind](result, **view), path)
        if self.curves:
            from detbench.report.tables import write_curves

            write_curves(result, self.curves)
        if self.plots:
            detbench.write_plots(result, self.plots, file_format=self.plot_format or "png")
        if self.html:
            detbench.write_html(result, self.html, data=self.data, boxes=not self.no_boxes)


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

    @click.command(name, cls=ScoringCommand, help=benchmark.help, epilog=LABEL_LAYOUT)
    @click.argument("gt")
    @click.argument("results")
    @as_options(benchmark.options.flags())
    @options.OUTPUTS
    @options.OBJECTS
    @options.path("--gate", "Check the floors and cases of a TOML gate; exit with 1 on a failure.")
    @options.EXPECT
    @options.together(*(by_sequence if benchmark.unit.is_sequence else by_frame), *exports)
    def command(gt: str, results: str, **given: Any) -> None:
        wanted, expected = Outputs.take(given), given.pop("expect")
        paths = {flag: given.pop(flag) for flag in benchmark.extras.exports}
        lines = benchmark.extras.official_lines if given.pop("official_lines", False) else None
        chosen = gathered(benchmark.options, given) | {"keep_ledger": wanted.needs_ledger}
        settings = benchmark.options.of(name, chosen)
        evaluation = Evaluation(
            benchmark,
            gt,
            settings,
            keep_details=wanted.needs_details or any(paths.values()),
            cluster=executor(settings),
            needs_boxes=wanted.needs_boxes or (wanted.explain and benchmark.unit.is_sequence),
        )
        with called_from("command"), evaluation:
            result = evaluation.score(results)
        if expected:
            from detbench.api.leaderboard import with_published

            with called_from("command"):
                result = with_published(result, expected, name, gt, results, chosen)
        for flag, path in paths.items():
            if path:
                benchmark.extras.exports[flag].write(result, path)
        with using_jobs(settings.jobs):
            wanted.deliver(result, lines)
        if not all(figure["reproduced"] for figure in result.details.get("expected", ())):
            click.get_current_context().exit(1)

    return command
