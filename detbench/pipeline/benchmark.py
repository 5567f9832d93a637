"""`Benchmark`, the registration that joins a benchmark's options, readers and rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from detbench.core.rules import AnyRules
from detbench.core.run import Run
from detbench.data.boxes import Boxes
from detbench.data.columns import Column, declare
from detbench.data.layout import BoxFormat, Layout, convert
from detbench.formats.source import Source
from detbench.pipeline.inputs import Input, OpenFiles
from detbench.pipeline.options import Options
from detbench.pipeline.units import Unit

OptionsT = TypeVar("OptionsT", bound=Options)
# The labels and the results. Only in `convert` may one be missing.
Sides: TypeAlias = tuple[Source | None, Source | None]


class Export(NamedTuple):
    """A further output of a benchmark's command, written to the path that its flag gives."""

    help: str
    metavar: str
    write: Callable[[Run, str], None]


class Extras(NamedTuple):
    """What a benchmark adds to the commands. Scoring never reads these.

    other_formats: further names that `convert` takes, with the options that they stand for.
    reading_options: the options that change what is read, which `convert` therefore takes too.
    submission: "module:name" of the `Submission` that `check` uses, which only `check` imports.
    official_lines: what the official program prints, for `--official-lines`.
    exports: further outputs of its command, by flag.
    """

    other_formats: Mapping[str, Mapping[str, str]] = {}
    reading_options: tuple[str, ...] = ()
    submission: str = ""
    official_lines: Callable[[Run], str] | None = None
    exports: Mapping[str, Export] = {}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Benchmark(Generic[OptionsT]):
    """All that the shared code knows of a benchmark. docs/contributing.md shows how to add one.

    help: the text of its command.
    open(gt, results, options): a source for each side. `labels_first` builds the usual one.
    rules(options, labels): the rules to score by.
    protocols: the class of rules behind each protocol's name in a signature.
    columns: those that it uses besides the usual ones.
    to_internal: how boxes as written become boxes in the internal convention.
    group_of: from a unit's name, a name shared by the units that must be resampled together.
    """

    name: str
    help: str
    unit: Unit
    options: type[OptionsT]
    open: Callable[[Input | None, Input | None, OptionsT], Sides]
    rules: Callable[[OptionsT, Source], AnyRules]
    protocols: Mapping[str, type[AnyRules]]
    columns: tuple[Column, ...] = ()
    to_internal: Callable[[Boxes, Layout, BoxFormat], Boxes] = convert
    group_of: Callable[[str], str] | None = None
    extras: Extras = field(default_factory=Extras)

    def __post_init__(self) -> None:
        declare(*self.columns)

    @property
    def hashed(self) -> tuple[str, ...]:
        """The columns of the labels that the signature's hash covers."""
        given = (column.name for column in self.columns if column.given)
        return tuple(dict.fromkeys([*self.unit.hashed, *given]))

    def input(self, given: object, is_results: bool, files: OpenFiles) -> Input:
        return Input(given, is_results, files, self.unit, [column.name for column in self.columns])


AnyBenchmark: TypeAlias = Benchmark[Any]


def labels_first(
    open_labels: Callable[[Input, OptionsT], Source],
    open_results: Callable[[Input, OptionsT, Source | None], Source],
) -> Callable[[Input | None, Input | None, OptionsT], Sides]:
    """The `open` of a benchmark whose labels can be opened without a look at the results."""

    def open_sides(gt: Input | None, results: Input | None, options: OptionsT) -> Sides:
        labels = gt.once(lambda: open_labels(gt, options)) if gt else None
        return labels, open_results(results, options, labels) if results else None

    return open_sides
