"""The interface of a benchmark's check of a submission, and the checks of text files."""

from collections.abc import Callable
from typing import NamedTuple

from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.formats.folders import Folder
from detbench.pipeline.join import Split


class Findings(NamedTuple):
    """The outcome of a check. `problems` would stop a server, and `notes` only lower the score."""

    benchmark: str
    files: int
    boxes: int
    problems: list[str]
    notes: list[Note]


class Submission(NamedTuple):
    """A benchmark's check. `check(folder, split, gt)` takes None for what the user left out.

    pack(folder, split): the findings on the upload, and its zip if they hold no problem.
    """

    recognise: Callable[[Folder], bool]
    check: Callable[[Folder, Split | None, PathLike | None], Findings]
    pack: Callable[[Folder, Split | None], tuple[Findings, bytes | None]] | None = None
