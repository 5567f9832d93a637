"""The columns that a box table may hold. Readers, Parquet, layouts and the hash all go by this."""

import math
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from detbench.base import limits
from detbench.base.errors import DetbenchError

# What a KITTI line holds for an unknown angle, and for an unknown box as x, y, z, h, w, l, yaw.
NO_ANGLE = -10.0
NO_BOX3D = (-1000.0, -1000.0, -1000.0, -1.0, -1.0, -1.0, NO_ANGLE)


class Column(NamedTuple):
    """A column of a box table.

    parts: the names of its numbers in Parquet, if a row holds more than one.
    missing: the value of every row when the source lacks the column.
    whole: whether it holds whole numbers.
    turns: whether it is a vector on the ground, which a layout's axes turn.
    may_be_nan: whether NaN is allowed, for "not known in this row".
    given: whether it is part of the data, and so of the labels' hash; detbench derives the others.
    usual, unknown: the range that its values lie in, and other values that stand for "not known".
    marks_ignored: whether it marks labels that some rules do not count.
    text: whether it holds text, as Python strings.
    places: whether it says where an object is. A table needs one such column.
    most_per_frame: the limit on the rows of a frame, in a table with this column.
    """

    name: str
    parts: tuple[str, ...] = ()
    missing: float | tuple[float, ...] | str = 0.0
    whole: bool = False
    turns: bool = False
    may_be_nan: bool = False
    given: bool = True
    usual: tuple[float, float] | None = None
    unknown: tuple[float, ...] = ()
    marks_ignored: bool = False
    text: bool = False
    places: bool = False
    most_per_frame: int = limits.BOXES_PER_FRAME

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row."""
        return (len(self.parts),) if self.parts else ()


COLUMNS: dict[str, Column] = {}
_SLICED = "column "


def declare(*columns: Column) -> None:
    for new in columns:
        # As text, because NaN is not equal to itself.
        if repr(COLUMNS.setdefault(new.name, new)) != repr(new):
            raise DetbenchError(f"the column {new.name!r} is already declared otherwise")


def sliced_column(heading: str) -> str:
    """The name under which `Boxes` keep a user's own column, for slices. It holds `value_code`s."""
    return f"{_SLICED}{heading}"


def is_sliced_column(name: str) -> bool:
    return name.startswith(_SLICED)


def value_code(text: str) -> float:
    """A cell as a number: itself, NaN if it is empty, and for a word a very low checksum."""
    try:
        return float(text or "nan")
    except ValueError:
        return -(2.0**52) - zlib.crc32(text.casefold().encode(errors="replace"))


def column(name: str) -> Column:
    if is_sliced_column(name):
        return Column(name, missing=math.nan, may_be_nan=True, given=False)
    if name not in COLUMNS:
        known = ", ".join(other.name for other in COLUMNS.values() if other.given)
        raise DetbenchError(f"unknown column {name!r}; the columns are {known}")
    return COLUMNS[name]


# A benchmark that has one of these lists it among its own.
VELOCITY = Column(
    "velocity", ("velocity_1", "velocity_2"), (math.nan, math.nan), turns=True, may_be_nan=True
)
POINTS = Column("points", missing=-1.0, whole=True)  # the sensor's points within a box
SCENE = Column("scene", whole=True)  # a number shared by the frames of one drive
TIMESTAMP = Column("timestamp", whole=True)
ATTRIBUTE = Column("attribute", whole=True)  # 0 for none
TILT = Column("tilt", ("pitch", "roll"), (0.0, 0.0))  # of a 3D box that is not upright
LEVEL = Column("level", whole=True, usual=(0, 2))  # a label's marked difficulty, or 0
ZONE = Column("no_label_zone", whole=True, usual=(0, 1))  # whether a result touches one
CAMERA = Column("camera", whole=True)  # in which a label is most visible, from 1, or 0
IN_REGION = Column("in_region", whole=True)  # whether a box is in a map's region of interest
QUAD = Column(
    "quad",
    tuple(f"quad_{axis}{corner}" for corner in "1234" for axis in "xy"),
    places=True,
    most_per_frame=limits.QUADS_PER_FRAME,
)
MASK = Column("mask", missing="", text=True, places=True)  # COCO's run-length string
MASK_SIZE = Column("mask_size", ("mask_height", "mask_width"), whole=True)
LISTING = Column("listing", whole=True, usual=(0, 2))  # 0 for an object, else the list it is from
FREQUENCY = Column("frequency", whole=True, usual=(1, 3))  # of a class, from rare to frequent
IGNORE = Column("ignore", usual=(0, 1))

declare(VELOCITY, POINTS, SCENE, TIMESTAMP, ATTRIBUTE, TILT, LEVEL, ZONE, CAMERA, IN_REGION)
declare(QUAD, MASK, MASK_SIZE)
declare(
    Column("box2d", ("x1", "y1", "x2", "y2"), places=True),
    Column("box3d", ("x", "y", "z", "h", "w", "l", "yaw"), NO_BOX3D, places=True),
    Column("score", missing=1.0),
    Column("id", whole=True),
    Column("alpha", missing=NO_ANGLE, usual=(-3 * math.pi, 3 * math.pi)),
    Column("truncation", usual=(0, 1), unknown=(-1,)),
    Column("occlusion", usual=(0, 3), unknown=(-1,)),
    Column("difficult", usual=(0, 1), marks_ignored=True),
    Column("crowd", usual=(0, 1), marks_ignored=True),
    Column("area", may_be_nan=True),
    Column("flag", missing=1.0),  # 0 where a label is not to be scored
    Column("box_area", given=False),  # from the width and height as written
    Column("unlabelled", given=False),  # 1 for a person with no keypoints
    Column("position", given=False),  # the order in which the rows were read
)
declare(LISTING, FREQUENCY, IGNORE)


def size_order_of(names: Iterable[str]) -> str:
    """The order of the columns h, w and l among these, such as "lwh", if all three are there."""
    order = "".join(name for name in names if name in ("h", "w", "l"))
    return order if len(order) == 3 else ""
