"""A benchmark's options. Python arguments, command-line flags and suite keys all come from them."""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import msgspec

from detbench.base import limits
from detbench.base.errors import DetbenchError, expect, expect_strings
from detbench.data.layout import CHOICES, Layout, as_layout, changes
from detbench.pipeline.joining import Selection

Own = TypeVar("Own", bound="Options")


class Flag(NamedTuple):
    """An option as the command line and suites take it.

    kind: bool, int, float, str, Path, a list or dict of them, a pair, or a tuple of choices.
    spelling: the flag, if it is not the option's name.
    repeated: whether a list is given by repeating the flag, and not with commas.
    only: where it applies, if not everywhere.
    """

    kind: Any
    help: str
    metavar: str | None = None
    spelling: str | None = None
    repeated: bool = False
    hidden: bool = False
    only: Literal["command", "suite", None] = None


def option(default: Any, kind: Any, text: str, metavar: str | None = None, **more: Any) -> Any:
    """A field of an `Options` class that is also a flag."""
    return dataclasses.field(default=default, metadata={"flag": Flag(kind, text, metavar, **more)})


def _check_kind(name: str, value: Any, flag: Flag) -> None:
    """Refuse a value that cannot be of a flag's kind. What it may be is for each option to say."""
    kind = flag.kind
    if kind in (int, float):
        expect(name, value, Real, "a number")
    elif kind is str or isinstance(kind, tuple):
        expect(name, value, str, "a string")
    elif kind is Path:
        expect(name, value, (os.PathLike, Iterable), "a path or the file's contents")
    elif kind == list[str] and flag.repeated:
        expect_strings(name, value)
    elif kind == list[str]:
        expect(name, value, Iterable, "a list")


_SOLID = {
    "size_order": Flag(CHOICES["size_order"], "Order of the sizes. [default: the format's]"),
    "axes": Flag(CHOICES["axes"], "The boxes' axes. [default: the format's]"),
    "origin": Flag(CHOICES["origin"], "The point that positions a box. [default: the format's]"),
    "yaw_unit": Flag(CHOICES["yaw_unit"], "Unit of the yaw. [default: radians]"),
    "yaw_offset": Flag(float, "Added to the yaw.", "DEGREES"),
}
LAYOUT_FLAGS = _SOLID | {
    "box_format": Flag(CHOICES["box_format"], "What an image box's four numbers are."),
    "image_size": Flag(
        tuple[float, float], "The image's size, for boxes in fractions of it.", "W H"
    ),
    "rename": Flag(dict[str, str], "Rename a class. Repeatable.", "OLD=NEW"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every benchmark takes. A subclass adds its own fields with `option`."""

    has_3d: ClassVar[bool] = False

    layout: Layout | None = None
    gt_layout: Layout | None = None
    # On a cluster, whether the client gathers the detection ledger; by default if it has room.
    keep_ledger: bool | None = None
    # Layout flags that were given with their default values, which a `Layout` cannot show.
    _stated: tuple[str, ...] = ()
    slices: Iterable[str] = option(
        (),
        list[str],
        "Also score slices: distance, size, speed or points, with edges as in distance=0,30,50; "
        "occlusion, region=WKT_FILE or tags=CSV_FILE. Repeatable.",
        "KIND",
        spelling="--slice",
        repeated=True,
    )
    diagnose: bool = option(True, bool, "Skip the search for mistakes.", spelling="--no-diagnose")
    jobs: int | None = option(
        None, int, "Threads. [default: the cores, up to 8]", "N", only="command"
    )
    scheduler: str | None = option(
        None, str, "Score Parquet shards on this Dask scheduler.", "ADDRESS", only="command"
    )

    @classmethod
    def own_flags(cls) -> dict[str, Flag]:
        """The flags of the fields that subclasses add, the last subclass's first."""
        return {
            name: cls.__dataclass_fields__[name].metadata["flag"]
            for owner in cls.__mro__[: cls.__mro__.index(Options)]
            for name in inspect.get_annotations(owner)
            if cls.__dataclass_fields__[name].metadata
        }

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        """The options in their flat form: the benchmark's own, the layouts, and the rest."""
        fields = cls.own_flags()
        common = {f.name: f.metadata["flag"] for f in dataclasses.fields(Options) if f.metadata}
        for name, flag in LAYOUT_FLAGS.items():
            flag = flag._replace(only="suite") if name in _SOLID and not cls.has_3d else flag
            fields |= {name: flag, f"gt_{name}": flag._replace(hidden=True)}
        return fields | common

    @classmethod
    def gathered(cls, flat: Mapping[str, Any]) -> dict[str, Any]:
        """Flat options as the arguments of this class."""
        given = dict(flat)
        for prefix in ("", "gt_"):
            own = {name: given.pop(prefix + name) for name in LAYOUT_FLAGS if prefix + name in flat}
            given[f"{prefix}layout"] = Layout(**own)
            if usual := own.keys() & _SOLID.keys() - changes(Layout(**own)).keys():
                given["_stated"] = (*given.get("_stated", ()), *sorted(prefix + n for n in usual))
        return given

    @classmethod
    def home_of(cls, flag: str) -> tuple[str, str, str]:
        """The argument and class that hold a flat option in Python, if any, and its name there."""
        name = flag.removeprefix("gt_")
        if name in LAYOUT_FLAGS:
            return f"{flag.removesuffix(name)}layout", "Layout", name
        return "", "", flag

    @classmethod
    def of(cls: type[Own], benchmark: str, given: Mapping[str, Any]) -> Own:
        if unknown := given.keys() - {each.name for each in dataclasses.fields(cls)}:
            known = ", ".join(each.name for each in dataclasses.fields(cls) if each.name[0] != "_")
            raise DetbenchError(f"{benchmark} has no option {min(unknown)}; it has {known}")
        for each in dataclasses.fields(cls):
            value = given.get(each.name, each.default)
            if each.metadata and value is not each.default:
                _check_kind(each.name, value, each.metadata["flag"])
        expect("keep_ledger", given.get("keep_ledger"), (bool, type(None)), "True, False or None")
        return cls(**given)

    def layouts(self) -> tuple[Layout, Layout]:
        """How the labels and the results are written."""
        return as_layout(self.gt_layout, "gt_layout"), as_layout(self.layout)

    def without_stated(self, implied: Layout, prefix: str = "") -> Layout:
        """A format's own layout, less what flags with this prefix have set to the default."""
        usual = {name: getattr(Layout(), name) for name in _SOLID if prefix + name in self._stated}
        return msgspec.structs.replace(implied, **usual)

    def offsets(self) -> tuple[int, int]:
        """What is added to the frame numbers of the labels and the results."""
        return 0, 0

    @property
    def matches_masks(self) -> bool:
        return False

    @cached_property
    def selection(self) -> Selection:
        return Selection()

    def recorded(self) -> dict[str, object]:
        """What the signature says, besides the layouts, of how the files were written."""
        return {}


@dataclass(frozen=True, kw_only=True)
class SequenceOptions(Options):
    frame_offset: int = option(0, int, "Added to the results' frames.", "N")
    gt_frame_offset: int = option(0, int, "Added to the labels' frames.", "N")

    def offsets(self) -> tuple[int, int]:
        if max(abs(self.frame_offset), abs(self.gt_frame_offset)) > limits.FRAME_NUMBER:
            raise DetbenchError(f"a frame offset is above the limit of {limits.FRAME_NUMBER:,}")
        return self.gt_frame_offset, self.frame_offset

    def recorded(self) -> dict[str, object]:
        return {"frame_offset": self.frame_offset}
