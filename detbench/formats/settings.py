"""TOML settings files. An unknown key is an error."""

from typing import TypeVar

import msgspec

from detbench.base.errors import DetbenchError, expect_path
from detbench.base.files import PathLike
from detbench.formats.folders import one_file

Settings = TypeVar("Settings")


def read_settings(path: PathLike, kind: type[Settings]) -> Settings:
    member = one_file(path)
    try:
        return msgspec.toml.decode(member.text(), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DetbenchError(f"{member.where}: {error}") from error


def as_settings(
    config: PathLike | dict[str, object] | None, kind: type[Settings], **flags: object
) -> Settings:
    """Settings from a file or a dict, overridden by those of the flags that were given."""
    if config is not None and not isinstance(config, dict):
        expect_path("config", config)
        config = dict(msgspec.to_builtins(read_settings(config, kind)))
    try:
        given = {name: value for name, value in flags.items() if value}
        return msgspec.convert((config or {}) | given, kind)
    except msgspec.ValidationError as error:
        raise DetbenchError(f"config: {error}") from error
