"""What a benchmark is: its readers, its rules and its options."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from detbench.base.errors import expect
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.data.boxes import Boxes
from detbench.data.columns import Column, declare
from detbench.data.layout import BoxFormat, Layout, convert
from detbench.formats import parquet
from detbench.formats.folders import Folder, open_folder
from detbench.formats.source import Source
from detbench.pipeline.options import Options
from detbench.pipeline.units import Unit
from detbench.results.result import Result
from detbench.scoring.rules import Rules


class Export(NamedTuple):
    """A further output of a benchmark's command, written to the path that its flag gives."""

    help: str
    metavar: str
    write: Callable[[Result, str], None]


class Findings(NamedTuple):
    """`problems` would stop an evaluation or a server; `notes` would only lower the score."""

    benchmark: str
    files: int
    boxes: int
    problems: list[str]
    notes: list[Note]


class Submission(NamedTuple):
    """`check(folder, split, gt)` takes what the user gave, or None, for the last two."""

    recognise: Callable[[Folder], bool]
    check: Callable[[Folder, Any, Any], Findings]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Benchmark:
    """All that the shared code knows of a benchmark. docs/architecture.md shows how to add one.

    help: the text of its command.
    open_labels(given, options, opening): a source for whatever the user gave.
    open_results(given, options, opening, labels): likewise; `labels` is None only in `convert`.
    read_ahead(given, options, opening): what can be read of the results while the labels are being
        opened. `open_results` must take that, as well as what the user gave.
    rules(options, labels): the rules to score by.
    protocols: the class of rules behind each protocol's name in a signature.
    columns: those that it uses besides the usual ones.
    to_internal: how boxes as written become boxes in the internal convention.
    group_of: from a unit's name, a name shared by the units that must be resampled together.
    other_formats: further names that `convert` takes, with the options that they stand for.
    reading_options: the options that change what is read, which `convert` therefore takes too.
    submission: how `check` validates a submission that is not delimited text.
    official_lines: what the official program prints, for `--official-lines`.
    """

    name: str
    help: str
    unit: Unit
    options: type[Options]
    open_labels: Callable[[Any, Any, Opening], Source]
    open_results: Callable[[Any, Any, Opening, Source | None], Source]
    rules: Callable[[Any, Source], Rules]
    protocols: Mapping[str, type[Rules]]
    read_ahead: Callable[[Any, Any, Opening], Any] | None = None
    columns: tuple[Column, ...] = ()
    to_internal: Callable[[Boxes, Layout, BoxFormat], Boxes] = convert
    group_of: Callable[[str], str] | None = None
    other_formats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    reading_options: tuple[str, ...] = ()
    submission: Submission | None = None
    official_lines: Callable[[Result], str] | None = None
    exports: Mapping[str, Export] = field(default_factory=dict)

    def __post_init__(self) -> None:
        declare(*self.columns)

    @property
    def hashed(self) -> tuple[str, ...]:
        """The columns of the labels that the signature's hash covers."""
        own = (column.name for column in self.columns if column.given)
        return tuple(dict.fromkeys([*self.unit.hashed, *own]))


class Opening(ExitStack):
    """Keeps a benchmark's files open until the evaluation ends."""

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__()
        self.benchmark = benchmark
        self._folders: dict[tuple[PathLike, bool], Folder] = {}
        # What the user gave as results. It can tell which split of the labels is meant.
        self.results: Any = None

    def folder(self, path: PathLike, streamed: bool = False) -> Folder:
        """Each path is opened once, however often a cure is tried on it."""
        expect(
            "the input",
            path,
            (str, os.PathLike),
            "a path or detbench.Boxes, which Boxes.from_table makes of a data frame",
        )
        if (path, streamed) not in self._folders:
            folder = self.enter_context(open_folder(path, streamed))
            if folder.is_one_file:
                folder = folder._replace(members=[folder.members[0].rereadable()])
            self._folders[path, streamed] = folder
        return self._folders[path, streamed]

    def opened(self, path: PathLike) -> list[Folder]:
        return [folder for (given, _), folder in self._folders.items() if given == path]

    def general(self, given: Any, side: str) -> Source | None:
        """A source for what every benchmark takes, Parquet and `Boxes`; otherwise None."""
        unit = self.benchmark.unit
        if parquet.is_parquet(given):
            return unit.from_parquet(given, [column.name for column in self.benchmark.columns])
        return unit.from_memory(given, side)
