"""TOML settings files. An unknown key is an error."""

import os
from collections.abc import Mapping
from typing import Any, TypeVar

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


def read_config(config: PathLike | dict[str, object] | None, kind: type) -> dict[str, Any]:
    """The settings that a dict states, or a file once it is checked to be of this kind."""
    if config is None or isinstance(config, dict):
        return dict(config or {})
    expect_path("config", config)
    stated: dict[str, Any] = read_settings(config, dict)
    as_settings(stated, kind, os.fspath(config))
    return stated


def as_settings(
    stated: Mapping[str, object], kind: type[Settings], where: str = "config"
) -> Settings:
    try:
        return msgspec.convert(stated, kind)
    except msgspec.ValidationError as error:
        raise DetbenchError(f"{where}: {error}") from error
