"""TOML settings files. An unknown key is an error."""

from typing import TypeVar

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.formats.folders import one_file

Settings = TypeVar("Settings")


def read_settings(path: PathLike, kind: type[Settings]) -> Settings:
    member = one_file(path)
    try:
        return msgspec.toml.decode(member.text(), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DetbenchError(f"{member.where}: {error}") from error
