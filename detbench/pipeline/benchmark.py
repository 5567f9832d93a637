"""`Benchmark`, which joins options, readers and rules, and the `Input` that it opens."""

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from detbench.base.errors import DetbenchError, expect
from detbench.base.files import PathLike
from detbench.core.rules import AnyRules
from detbench.core.run import Run
from detbench.data.boxes import Boxes
from detbench.data.columns import Column, declare
from detbench.data.layout import BoxFormat, Layout, convert
from detbench.formats import parquet
from detbench.formats.folders import Folder, open_folder
from detbench.formats.source import Source
from detbench.pipeline.options import OptionsT
from detbench.pipeline.units import Unit

T = TypeVar("T")
# The labels and the results. Only in `convert` may one be missing.
Sides: TypeAlias = tuple[Source | None, Source | None]


class OpenFiles(ExitStack):
    """The folders and archives that are open. Each path is opened once, even by two threads."""

    def __init__(self) -> None:
        super().__init__()
        self._folders: dict[tuple[PathLike, bool], Folder] = {}
        self._kept: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def kept(self, key: Hashable, read: Callable[[], T]) -> T:
        """What has been read under this key, so that trying a cure does not read it again."""
        if key not in self._kept:
            self._kept[key] = read()
        contents: T = self._kept[key]
        return contents

    def folder(self, path: PathLike, streamed: bool = False) -> Folder:
        wanted = "a path, a data frame or detbench.Boxes"
        expect("the input", path, (str, os.PathLike), wanted)
        with self._lock:
            if (path, streamed) not in self._folders:
                folder = self.enter_context(open_folder(path, streamed))
                if folder.is_one_file:
                    folder = folder._replace(members=[folder.members[0].rereadable()])
                self._folders[path, streamed] = folder
            return self._folders[path, streamed]

    def opened(self, path: PathLike) -> list[Folder]:
        return [folder for (given, _), folder in self._folders.items() if given == path]


@dataclass(frozen=True, eq=False, repr=False)
class Input:
    """The labels or the results, before they are opened.

    given: a path, `Boxes`, or anything else that the benchmark's readers take.
    unit, columns: the benchmark's, for reading Parquet and arrays.
    is_scored: False for labels that only help `convert` to read the results.
    keeps_all: whether to keep the columns that no metric uses, since text files will be written.
    """

    given: Any
    is_results: bool
    files: OpenFiles
    unit: Unit
    columns: Sequence[str]
    is_scored: bool = True
    keeps_all: bool = False
    _opened: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        return "results" if self.is_results else "ground truth"

    @property
    def is_path(self) -> bool:
        """Whether it names files other than Parquet."""
        return isinstance(self.given, (str, os.PathLike)) and not parquet.is_parquet(self.given)

    def folder(self, streamed: bool = False) -> Folder:
        return self.files.folder(self.given, streamed)

    def from_arrays(self) -> Source | None:
        """A source for `Boxes`, or in tracking for a dict of them; otherwise None."""
        return self.unit.from_memory(self.given, self.name)

    def once(self, open_labels: Callable[[], T], way: str = "") -> T:
        """Open the labels at the first call only, since one set of labels serves many results."""
        if way not in self._opened:
            self._opened[way] = open_labels()
        opened: T = self._opened[way]
        return opened


class Export(NamedTuple):
    """A further output of a benchmark's command, written to the path that its flag gives."""

    help: str
    metavar: str
    write: Callable[[Run, str], None]


class Variant(NamedTuple):
    """A known way in which a published figure may have been made otherwise.

    words: what follows "with", as in "with the loose IoUs".
    kind: two variants of one kind are never tried together.
    options: the arguments of `evaluate` that score so.
    reading: or else the function that gives such figures from a finished run.
    how: what a user does to get the figures of `reading`.
    """

    words: str
    kind: str
    options: Mapping[str, Any] = {}
    reading: Callable[[Run], Run] | None = None
    how: str = ""


class Extras(NamedTuple):
    """A benchmark's additions to the commands. Scoring never reads these.

    other_formats: further names that `convert` takes, with the options that they stand for.
    reading_options: the options that change what is read, which `convert` therefore takes too.
    submission: "module:name" of the `Submission` that `check` uses, which only `check` imports.
    official_lines: what the official program prints, for `--official-lines`.
    exports: further outputs of its command, by flag.
    writer: "module:name" of the function that gives the files of its text format, for `convert`.
    class_names: given a run's signature, the names of the classes that its files number.
    variants: "module:name" of the function that gives a run's `Variant`s, from it and its labels.
    """

    other_formats: Mapping[str, Mapping[str, str]] = {}
    reading_options: tuple[str, ...] = ()
    submission: str = ""
    official_lines: Callable[[Run], str] | None = None
    exports: Mapping[str, Export] = {}
    writer: str = ""
    class_names: Callable[[Mapping[str, Any]], Mapping[str, str]] | None = None
    variants: str = ""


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
        if any(name.partition("/")[0] != self.name for name in self.protocols):
            raise DetbenchError(f"a protocol must be named {self.name!r} or '{self.name}/...'")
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
