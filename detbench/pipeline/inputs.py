"""One side of an evaluation as the user gave it, and the files that are opened for it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

from detbench.base.errors import expect
from detbench.base.files import PathLike
from detbench.formats import parquet
from detbench.formats.folders import Folder, open_folder
from detbench.formats.source import Source
from detbench.pipeline.units import Unit

T = TypeVar("T")


class OpenFiles(ExitStack):
    """The folders and archives that are open. Each path is opened once, even by two threads."""

    def __init__(self) -> None:
        super().__init__()
        self._folders: dict[tuple[PathLike, bool], Folder] = {}
        self._lock = threading.Lock()

    def folder(self, path: PathLike, streamed: bool = False) -> Folder:
        wanted = "a path or detbench.Boxes, which Boxes.from_table makes of a data frame"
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
    """

    given: Any
    is_results: bool
    files: OpenFiles
    unit: Unit
    columns: Sequence[str]
    is_scored: bool = True
    _opened: list[Any] = field(default_factory=list, init=False)

    @property
    def name(self) -> str:
        return "results" if self.is_results else "ground truth"

    @property
    def is_path(self) -> bool:
        """Whether it names files in the benchmark's own format, and not Parquet."""
        return isinstance(self.given, (str, os.PathLike)) and not parquet.is_parquet(self.given)

    def folder(self, streamed: bool = False) -> Folder:
        return self.files.folder(self.given, streamed)

    def parquet_or_arrays(self) -> Source | None:
        """A source for what every benchmark takes, Parquet and `Boxes`; otherwise None."""
        if parquet.is_parquet(self.given):
            return self.unit.from_parquet(self.given, self.columns)
        return self.unit.from_memory(self.given, self.name)

    def once(self, open_labels: Callable[[], T]) -> T:
        """What the function gave at the first call, since one set of labels serves many results."""
        if not self._opened:
            self._opened.append(open_labels())
        opened: T = self._opened[0]
        return opened
