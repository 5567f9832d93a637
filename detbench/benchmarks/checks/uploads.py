"""The zip that a server wants, from a folder of text files."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from detbench.base.errors import first_few, pluralise
from detbench.base.notes import Note
from detbench.formats.folders import Member


class Upload(NamedTuple):
    """The files that a server wants.

    sources: for each, the name of the user's file that it is a copy of, or None for an empty one.
    unverified: a sentence on what could not be checked.
    folder: the folder of the zip that holds them, if any.
    """

    title: str
    sources: Mapping[str, str | None]
    unverified: str
    folder: str = ""

    def problems(self, files: Mapping[str, Member]) -> list[str]:
        lacking = [name for name, source in self.sources.items() if source not in (None, *files)]
        message = (
            f"{self.title} wants {pluralise(len(lacking), 'more file')}: {first_few(lacking)}. An "
            "upload must hold the results on the test set"
        )
        return [message] if lacking else []

    def notes(self, files: Mapping[str, Member]) -> list[Note]:
        steps: dict[str, Sequence[str]] = {
            "Copied": [name for name, source in self.sources.items() if source not in (None, name)],
            "Added as empty": [name for name, source in self.sources.items() if source is None],
            "Left out": sorted(files.keys() - set(self.sources.values())),
        }
        lines = [
            f"{step}: {pluralise(len(names), 'file')} ({first_few(names)})."
            for step, names in steps.items()
            if names
        ]
        unverified = Note("not-verified", f"No server was tried. {self.unverified}".strip())
        return [*([Note("export", " ".join(lines))] if lines else []), unverified]

    def zipped(self, files: Mapping[str, Member]) -> bytes:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, source in self.sources.items():
                info = zipfile.ZipInfo(f"{self.folder}/{name}.txt".lstrip("/"))
                info.external_attr = 0o644 << 16
                archive.writestr(
                    info, files[source].read() if source else b"", zipfile.ZIP_DEFLATED
                )
        return buffer.getvalue()
