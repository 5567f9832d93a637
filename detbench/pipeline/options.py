"""A benchmark's options. Python arguments, command-line flags and suite keys all come from them."""

import dataclasses
import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from detbench.base import limits
from detbench.base.errors import DetbenchError, expect, first_few
from detbench.base.parallel import cached_property
from detbench.core.slices import sliced_headings
from detbench.data.layout import CHOICES, Layout, as_layout, stated
from detbench.pipeline.join import Selection


class Flag(NamedTuple):
    """An option as the command line and suites take it.

    kind: bool, int, float, str, Path, a list or dict of them, a pair, or a tuple of choices.
    spelling: the flag, if it is not the option's name.
    repeated: whether a list is given by repeating the flag, and not with commas.
    commas: whether a dict may be given with commas between its entries.
    only: where it applies, if not everywhere.
    """

    kind: Any
    help: str
    metavar: str | None = None
    spelling: str | None = None
    repeated: bool = False
    commas: bool = False
    hidden: bool = False
    only: Literal["command", None] = None

    def spelt(self, name: str) -> str:
        """The flag of the option `name`, with its dashes."""
        return self.spelling or f"--{name.replace('_', '-')}"


def option(default: Any, kind: Any, text: str, metavar: str | None = None, **more: Any) -> Any:
    """A field of an `Options` class that is also a flag."""
    return dataclasses.field(default=default, metadata={"flag": Flag(kind, text, metavar, **more)})


def as_builtins(value: Any) -> Any:
    """A value with its arrays and iterators as lists, which compare and can be read again."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: as_builtins(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
        return [as_builtins(item) for item in value]
    return value


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def checked(name: str, value: Any, flag: Flag, from_text: bool = False) -> Any:
    """The value as the flag's kind. Nothing is rounded, and only `from_text` parses text."""
    kind, value = flag.kind, as_builtins(value)
    if kind is Path:
        expect(name, value, (str, os.PathLike, list, dict), "a path or the file's contents")
        return value
    if isinstance(kind, tuple):
        choices = {choice.lower(): choice for choice in kind}
        if not isinstance(value, str) or value.lower() not in choices:
            raise DetbenchError(f"{name} must be one of {', '.join(kind)}, not {value!r}")
        return choices[value.lower()]
    if get_origin(kind) is list:
        # One item stands for a list of it.
        value = value if isinstance(value, list) else [value]
        if get_args(kind) == (int,):
            value = list(map(_whole, value))
        elif get_args(kind) == (str,) and not flag.repeated:
            # Classes are often numbers.
            value = [str(item) if type(item) is int else item for item in value]
    try:
        return msgspec.convert(_whole(value) if kind is int else value, kind, strict=not from_text)
    except msgspec.ValidationError as error:
        raise DetbenchError(f"{name} cannot be {value!r:.60}: {error}") from error


OptionsT = TypeVar("OptionsT", bound="Options")

_LAYOUT_3D = {
    "size_order": Flag(CHOICES["size_order"], "Order of the sizes. [default: the format's]"),
    "axes": Flag(CHOICES["axes"], "The boxes' axes. [default: the format's]"),
    "origin": Flag(CHOICES["origin"], "The point that positions a box. [default: the format's]"),
    "yaw_unit": Flag(CHOICES["yaw_unit"], "Unit of the yaw. [default: radians]"),
    "yaw_offset": Flag(float, "Added to the yaw.", "DEGREES"),
}
_LAYOUT_2D = {
    "box_format": Flag(CHOICES["box_format"], "What an image box's four numbers are."),
    "image_size": Flag(
        tuple[float, float], "The image's size, for boxes in fractions of it.", "W H"
    ),
}
LAYOUT_FLAGS = {
    **_LAYOUT_3D,
    **_LAYOUT_2D,
    "rename": Flag(dict[str, str], "Rename a class. Repeatable.", "OLD=NEW"),
}
BOXES_2D, BOXES_3D = tuple(_LAYOUT_2D), tuple(_LAYOUT_3D)
# The options whose entries add up when a cure is laid over them.
ADDITIVE = ("rename", "columns", "gt_columns")


class Needs(NamedTuple):
    """What the rules use of the boxes, whatever format those are in.

    shapes: the kinds of boxes that they match. A side needs one of them.
    columns: what they use besides the benchmark's own columns.
    region: their class for labels that mark an ignored area, if they have one.
    any_class: their class for boxes whose format names none.
    frame_digits: if they name each frame by its drive and its time, the digits of that time.
    """

    shapes: tuple[str, ...]
    columns: tuple[str, ...] = ("score",)
    region: str = ""
    any_class: str = "object"
    frame_digits: int | None = None


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that every benchmark takes. A subclass adds its own fields with `option`.

    A cached property holds what was read from a file, since a pipe can be read only once.
    """

    # The fields of a `Layout`, besides `rename`, that bear on the benchmark's boxes.
    layout_fields: ClassVar[tuple[str, ...]] = BOXES_2D
    # The options, besides the layout, that say how the results alone are written.
    result_options: ClassVar[tuple[str, ...]] = ()

    layout: Layout | None = None
    gt_layout: Layout | None = None
    # On a cluster, whether the client gathers the detection ledger; by default if it has room.
    keep_ledger: bool | None = None
    classes: list[str] | None = option(None, list[str], "Score only these classes.")
    columns: Mapping[str, str] | None = option(
        None,
        dict[str, str],
        "Which column of a table is which, as in frame=image,x1=left.",
        "NAME=COLUMN,...",
        commas=True,
    )
    gt_columns: Mapping[str, str] | None = option(
        None, dict[str, str], "", "NAME=COLUMN,...", commas=True, hidden=True
    )
    common_frames: bool = option(
        False, bool, "Score only the frames and sequences that both sides cover."
    )
    as_is: bool = option(
        False, bool, "Score the files as the official evaluator would, whatever they look like."
    )
    slices: Iterable[str] = option(
        (),
        list[str],
        "Also score slices: distance, size, speed or points, with edges as in distance=0,30,50; "
        "occlusion, region=WKT_FILE, tags=CSV_FILE, or any column of the labels. Repeatable.",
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

    def __post_init__(self) -> None:
        if self.classes is not None and not self.classes:
            raise DetbenchError("--classes lists nothing")
        for layout in self.layouts():
            if idle := stated(layout).keys() - {*self.layout_fields, "rename"}:
                raise DetbenchError(f"{min(idle)} has no bearing on this benchmark's boxes")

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
        for name in (*cls.layout_fields, "rename"):
            flag = LAYOUT_FLAGS[name]
            fields |= {name: flag, f"gt_{name}": flag._replace(hidden=True)}
        return fields | common

    @classmethod
    def gathered(cls, flat: Mapping[str, Any]) -> dict[str, Any]:
        """Flat options as the arguments of this class."""
        given = dict(flat)
        for prefix in ("", "gt_"):
            layout = {
                name: given.pop(prefix + name) for name in LAYOUT_FLAGS if prefix + name in flat
            }
            given[f"{prefix}layout"] = Layout(**layout)
        return given

    @classmethod
    def home_of(cls, flag: str) -> tuple[str, str, str]:
        """The argument and class that hold a flat option in Python, if any, and its name there."""
        name = flag.removeprefix("gt_")
        if name in LAYOUT_FLAGS:
            return f"{flag.removesuffix(name)}layout", "Layout", name
        return "", "", flag

    @classmethod
    def of(cls: type[OptionsT], benchmark: str, given: Mapping[str, Any]) -> OptionsT:
        """The options from a caller's arguments, each checked against its flag."""
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := given.keys() - known:
            raise DetbenchError(
                f"{benchmark} has no option {min(unknown)}; it has {', '.join(known)}"
            )
        expect("keep_ledger", given.get("keep_ledger"), (bool, type(None)), "True, False or None")
        values = dict(given)
        for field in dataclasses.fields(cls):
            if field.metadata and given.get(field.name, field.default) is not field.default:
                values[field.name] = checked(field.name, given[field.name], field.metadata["flag"])
        return cls(**values)

    @classmethod
    def describes_results(cls, names: Iterable[str]) -> bool:
        """Whether these flat options all say how the results alone are written."""
        return all(name in (*LAYOUT_FLAGS, "columns", *cls.result_options) for name in names)

    def states(self, name: str) -> bool:
        """Whether the user gave this flat option."""
        holder, _, field = self.home_of(name)
        return bool(getattr(getattr(self, holder) if holder else self, field, None))

    def changed(self: OptionsT, flat: Mapping[str, Any]) -> OptionsT:
        """These options with some flat ones laid over them. Renamings and columns add up."""
        values: dict[str, Any] = {}
        for name, value in flat.items():
            holder, kind, field = self.home_of(name)
            if kind != "Layout":
                values[name] = (
                    {**(getattr(self, name) or {}), **value} if name in ADDITIVE else value
                )
                continue
            layout = values.get(holder) or as_layout(getattr(self, holder))
            value = layout.rename | value if field == "rename" else value
            values[holder] = msgspec.structs.replace(layout, **{field: value})
        changed = dataclasses.replace(self, **values)
        vars(changed).update(vars(self) | vars(changed))
        return changed

    def layouts(self) -> tuple[Layout, Layout]:
        """The layouts of the labels and the results."""
        return as_layout(self.gt_layout, "gt_layout"), as_layout(self.layout)

    def offsets(self) -> tuple[int, int]:
        """The numbers that are added to the frames of the labels and the results."""
        return 0, 0

    @property
    def needs(self) -> Needs:
        kinds = {"box2d": "box_format", "box3d": "axes"}
        return Needs(tuple(shape for shape, field in kinds.items() if field in self.layout_fields))

    @cached_property
    def sliced(self) -> tuple[str, ...]:
        """The columns of the labels' table that slices go by."""
        return sliced_headings(self.slices)

    @property
    def matches_masks(self) -> bool:
        return False

    @cached_property
    def selection(self) -> Selection:
        return Selection()

    def recorded(self) -> dict[str, object]:
        """The entries of the signature besides the rules and the layouts."""
        return {}

    def among(self, known: Iterable[str]) -> list[str]:
        """The known classes that are to be scored. Any other in `classes` is refused."""
        names = list(dict.fromkeys(known))
        wanted = {name.casefold(): name for name in self.classes or names}
        if unknown := sorted(wanted.keys() - {name.casefold() for name in names}):
            raise DetbenchError(
                f"--classes names {wanted[unknown[0]]!r}, which is none of {first_few(names, 12)}"
            )
        return [name for name in names if name.casefold() in wanted]

    def chosen_classes(self) -> dict[str, object]:
        """The signature's entry for `classes`, where they change a mean."""
        names = sorted({name.casefold() for name in self.classes or ()})
        return {"classes": names} if names else {}


@dataclass(frozen=True, kw_only=True)
class SequenceOptions(Options):
    """The options that every tracking benchmark takes."""

    result_options: ClassVar[tuple[str, ...]] = ("frame_offset",)

    frame_offset: int = option(0, int, "Added to the results' frames.", "N")
    gt_frame_offset: int = option(0, int, "Added to the labels' frames.", "N")

    def offsets(self) -> tuple[int, int]:
        if max(abs(self.frame_offset), abs(self.gt_frame_offset)) > limits.FRAME_NUMBER:
            raise DetbenchError(f"a frame offset is above the limit of {limits.FRAME_NUMBER:,}")
        return self.gt_frame_offset, self.frame_offset

    def recorded(self) -> dict[str, object]:
        return {"frame_offset": self.frame_offset}
