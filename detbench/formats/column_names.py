"""The meaning of a table's headings: which column is the frame, the class, or a part of a box."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Cure, Finding, Unscorable
from detbench.data.columns import COLUMNS
from detbench.data.layout import BoxFormat, Layout

# Each name's other spellings. Where a table has several, one before a `|` outranks those after it.
# Letter case, spaces, punctuation and a unit such as (m) do not count. docs/own-data.md lists them.
_SPELLINGS = {
    "sequence": "seq sequence_id sequence_name seq_id seq_name video video_id video_name clip "
    "clip_id drive drive_id log_id segment segment_id segment_context_name context_name "
    "recording recording_id recording_name bag bag_name "
    "| scene scene_id scene_name scene_token | run run_id run_name session session_id",
    "frame": "frame_id frame_idx frame_index frame_number frame_num frame_no frame_name "
    "| filename image_name image_path image_file img_name img_path file_path | image img "
    "| image_id img_id | sample_token sample sample_id sample_idx | file path "
    "| timestamp timestamp_ns timestamp_us frame_timestamp_micros | stamp header_stamp time",
    "class": "class_name label label_name category category_name object_type obj_type "
    "detection_name tracking_name classification | type name "
    "| cls class_id label_id category_id cls_id class_idx",
    "score": "conf confidence detection_score tracking_score prob probability",
    "track_id": "tracker_id tracking_id track track_uuid tid | object_id obj_id instance_id "
    "instance_token target_id | id",
    "x1": "xmin left xtl min_x",
    "y1": "ymin top ytl min_y",
    "x2": "xmax right xbr max_x",
    "y2": "ymax bottom ybr max_y",
    "cx": "xc center_x centre_x x_center x_centre",
    "cy": "yc center_y centre_y y_center y_centre",
    "x": "pos_x position_x pose_position_x loc_x location_x translation_x tx tx_m x_m",
    "y": "pos_y position_y pose_position_y loc_y location_y translation_y ty ty_m y_m",
    "z": "pos_z position_z pose_position_z loc_z location_z translation_z tz tz_m z_m "
    "| cz zc center_z centre_z z_center z_centre",
    "l": "dx size_x dim_x dimensions_x scale_x length_m | length size_length dimensions_length",
    "w": "dy size_y dim_y dimensions_y scale_y width_m | width size_width dimensions_width",
    "h": "dz size_z dim_z dimensions_z scale_z height_m | height size_height dimensions_height",
    "box_w": "bb_w bbox_w bb_width bbox_width box_width",
    "box_h": "bb_h bbox_h bb_height bbox_height box_height",
    "yaw": "heading yaw_rad yaw_deg heading_rad heading_deg "
    "| rotation_y ry rot_y rotation_z rz rot_z | theta angle rotation",
    **{f"q{axis}": f"quat_{axis} orientation_{axis} pose_orientation_{axis}" for axis in "wxyz"},
    "truncation": "truncated",
    "occlusion": "occluded",
    "crowd": "iscrowd",
    "points": "num_pts num_points num_lidar_pts num_interior_pts",
    "velocity_1": "vx vel_x velocity_x",
    "velocity_2": "vy vel_y velocity_y",
    "image_width": "img_width img_w image_w",
    "image_height": "img_height img_h image_h",
    "sequence_length": "",
}
_QUAD = tuple(f"{axis}{corner}" for corner in "1234" for axis in "xy")
_CORNERS, _QUATERNION = _QUAD[:4], ("qw", "qx", "qy", "qz")
_UNIT = re.compile(r"[(\[] *(m|px|pixels?|rad|radians|deg|degrees|°) *[)\]]")
_BOX_PREFIX = re.compile(r"^(bbox|box|bb)(?=.)")
_OF_LIDAR = frozenset(["dx", "dy", "dz", "heading", "rotationz", "rz", "rotz", "qw"])
_OF_CAMERA = frozenset(["rotationy", "ry", "roty"])
# Columns that hold a list of four numbers. None stands for a name that tools use in several ways.
_LISTS: dict[str, BoxFormat | None] = {"xyxy": "xyxy", "tlbr": "xyxy", "box2d": "xyxy"}
_LISTS |= {"tlwh": "xywh", "ltwh": "xywh", "cxcywh": "cxcywh"}
_LISTS |= dict.fromkeys(("bbox", "box", "xywh"))
_WAYS = {"xywh": "left, top, width and height", "cxcywh": "centre, width and height"}
_WAYS |= {"xyxy": "two corners"}


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", _UNIT.sub("", heading.casefold()))


def _ranks() -> dict[str, tuple[str, int]]:
    """The name that each spelling stands for, and its rank."""
    given = (part for c in COLUMNS.values() for part in c.parts or [c.name] if part != "scene")
    ranks = {_key(name): (name, 0) for name in (*given, *_QUAD, *_SPELLINGS)}
    for name, spellings in _SPELLINGS.items():
        for rank, tier in enumerate(spellings.split("|"), 1):
            ranks |= dict.fromkeys(map(_key, tier.split()), (name, rank))
    return ranks


_RANKS = _ranks()


def _ranked(heading: str) -> tuple[str, int] | None:
    key = _key(heading)
    if key in _RANKS:
        return _RANKS[key]
    # As in bb_left and box.x1. A heading without the prefix outranks it.
    name, rank = _RANKS.get(_BOX_PREFIX.sub("", key), ("", 0))
    return (name, rank + 10) if name in (*_QUAD, "cx", "cy", "x", "y", "z", "l", "yaw") else None


def meaning(heading: str) -> str | None:
    """The name that a heading stands for, such as "x1" for xmin."""
    ranked = _ranked(heading)
    return ranked[0] if ranked else None


def names_boxes(headings: Iterable[str]) -> bool:
    """Whether these are the headings of a table of boxes."""
    names = [meaning(heading) or _key(heading.removesuffix("[0]")) for heading in headings]
    parts = {*_QUAD, *COLUMNS["quad"].parts, "cx", "cy", "box_w", "box_h", *"xyzlwh"}
    has_list = "frame" in names and not {*_LISTS, "mask"}.isdisjoint(names)
    return has_list or len(parts.intersection(names)) >= 4


class Request(NamedTuple):
    """What a caller wants of a table.

    shapes: the boxes that its rules can match, of which one kind must be there.
    columns: the further columns that a metric uses. No other is read or checked.
    stated: the user's heading for some names. An empty one says that no column has that meaning.
    layout: how the user says that boxes are written.
    sliced: the headings that slices go by.
    """

    is_results: bool
    is_tracking: bool = False
    shapes: tuple[str, ...] = ("box2d", "box3d", "quad", "mask")
    columns: tuple[str, ...] = tuple(COLUMNS)
    stated: Mapping[str, str] = {}
    layout: Layout = Layout()
    sliced: tuple[str, ...] = ()

    @property
    def prefix(self) -> str:
        """The start of the names of this side's options."""
        return "" if self.is_results else "gt_"

    def flag(self, name: str) -> str:
        return f"--{self.prefix}{name}".replace("_", "-")


class Plan(NamedTuple):
    """The headings to read.

    names: those of the sequence, frame and track_id, where the table has them.
    classes: those that may hold the class, each with its rank. Their contents decide.
    columns: those of each column of `Boxes`. A 3D box may end in a quaternion in place of its yaw.
    facts: those of image_width, image_height and sequence_length, where the table has them.
    """

    names: dict[str, str]
    classes: dict[str, int]
    columns: dict[str, tuple[str, ...]]
    facts: dict[str, str]
    box_format: BoxFormat
    layout: Layout
    size_columns: str


def ambiguous(message: str, cures: Iterable[Cure]) -> Unscorable:
    return Unscorable(Finding("ambiguous-columns", message, tuple(cures)))


def heading_for(wanted: str, headings: Sequence[str], where: str) -> str:
    """The heading that a user means, whatever its letter case."""
    for same in (str, _key):
        if len(matches := [h for h in headings if same(h) == same(wanted)]) == 1:
            return matches[0]
    fault = "several columns are named" if matches else "there is no column"
    raise DetbenchError(f"{where}: {fault} {wanted!r}; the columns are {first_few(headings, 20)}")


class Headings:
    """A table's headings by meaning. What the user states comes first."""

    def __init__(self, headings: Sequence[str], where: str, request: Request) -> None:
        self.headings, self.where, self.request = headings, where, request
        self.stated: dict[str, str] = {}
        for name, heading in request.stated.items():
            if not (known := meaning(name)):
                raise DetbenchError(
                    f"{request.flag('columns')} takes NAME=COLUMN, and {name!r} is no such name. "
                    "The usual ones are sequence, frame, class, score, id, x1, y1, x2, y2, cx, cy, "
                    "x, y, z, l, w, h and yaw"
                )
            self.stated[known] = heading and heading_for(heading, headings, where)
        self.ranked: dict[str, list[tuple[int, str]]] = {}
        for heading in headings:
            if (ranked := _ranked(heading)) and heading not in self.stated.values():
                self.ranked.setdefault(ranked[0], []).append((ranked[1], heading))
        for name, heading in self.stated.items():
            self.ranked[name] = [(0, heading)] if heading else []

    def has(self, *names: str) -> bool:
        return all(self.ranked.get(name) for name in names)

    def __getitem__(self, name: str) -> str:
        if not self.has(name):
            raise self.lacks(name)
        best = min(self.ranked[name])[0]
        rivals = [heading for rank, heading in self.ranked[name] if rank == best]
        if len(rivals) > 1:
            raise self.rivals(name, rivals)
        return rivals[0]

    def of(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(self[name] for name in names)

    def lacks(self, name: str) -> DetbenchError:
        return DetbenchError(
            f"{self.where} has no column for {name}; its columns are "
            f"{first_few(self.headings, 20)}. If one of them is that, name it with "
            f"{self.request.flag('columns')} {name}=COLUMN"
        )

    def cure(self, effect: str, **columns: str) -> Cure:
        return Cure(effect, {f"{self.request.prefix}columns": columns})

    def rivals(self, name: str, headings: Sequence[str]) -> DetbenchError:
        if len(set(headings)) == 1:
            return DetbenchError(f"{self.where}: several columns are named {headings[0]!r}")
        cures = (self.cure(f"go by {heading}", **{name: heading}) for heading in headings)
        listed = " or ".join(map(repr, headings))
        return ambiguous(f"In {self.where}, {name} may be the column {listed}.", cures)

    @property
    def is_3d(self) -> bool:
        # MOTChallenge's rows end in an x, y and z that are no part of the box.
        return self.has("z") and (self.has("l") or self.has("yaw"))

    def box3d(self) -> tuple[str, ...]:
        position = [
            axis if self.has(axis) or not self.has(f"c{axis}") else f"c{axis}" for axis in "xy"
        ]
        sizes = [s if self.has(s) or not self.has(f"box_{s}") else f"box_{s}" for s in "hwl"]
        turn = _QUATERNION if self.has(*_QUATERNION) and not self.has("yaw") else ["yaw"]
        return self.of([*position, "z", *sizes, *turn])

    def quad(self) -> tuple[str, ...] | None:
        for parts in (COLUMNS["quad"].parts, _QUAD):
            if self.has(*parts):
                return self.of(parts)
        return None

    def box2d(self) -> tuple[tuple[str, ...], BoxFormat] | None:
        """The four headings of an image box, and what they are."""
        if self.has(*_QUAD):
            return None
        if self.has(*_CORNERS):
            return self.of(_CORNERS), "xyxy"
        sizes = ("box_w", "box_h") if self.has("box_w", "box_h") or self.is_3d else ("w", "h")
        if self.has(*sizes, "x1", "y1"):
            return self.of(["x1", "y1", *sizes]), "xywh"
        if self.has(*sizes, "cx", "cy") and not self.is_3d:
            return self.of(["cx", "cy", *sizes]), "cxcywh"
        if self.has(*sizes, "x", "y") and not self.is_3d:
            return self.of(["x", "y", *sizes]), self.request.layout.box_format or self._x_and_y()
        return self._listed_box()

    def _x_and_y(self) -> BoxFormat:
        x, y = self.of("xy")
        message = f"In {self.where}, {x} and {y} may be a box's top left corner or its centre."
        cures = (
            self.cure("take them for the corner", left=x, top=y),
            self.cure("take them for the centre", cx=x, cy=y),
        )
        decides = (f"{self.request.prefix}box_format",)
        raise ambiguous(message, [cure._replace(decides=decides) for cure in cures])

    def _listed_box(self) -> tuple[tuple[str, ...], BoxFormat] | None:
        for heading in self.headings:
            name = heading.removesuffix("[0]")
            parts = tuple(f"{name}[{place}]" for place in range(5))
            if _key(name) not in _LISTS or parts[3] not in self.headings:
                continue
            if parts[4] in self.headings:
                raise DetbenchError(f"{self.where}: {name} holds more than a box's four numbers")
            is_coco = name == "bbox" and {"image_id", "category_id"} <= set(self.headings)
            known = self.request.layout.box_format or ("xywh" if is_coco else _LISTS[_key(name)])
            if known:
                return parts[:4], known
            option = f"{self.request.prefix}box_format"
            cures = (Cure(f"take them for {words}", {option: way}) for way, words in _WAYS.items())
            raise ambiguous(f"In {self.where}, {name} does not say what its numbers are.", cures)
        return None

    def shapes(self) -> set[str]:
        """The kinds of boxes that the table has, or has most columns of."""
        has_2d = self.has("x1") or (not self.is_3d and (self.has("x") or self.has("cx")))
        has_2d |= any(h.endswith("[0]") and _key(h[:-3]) in _LISTS for h in self.headings)
        has_quad = self.has("x3") or self.has("quad_x1")
        kinds = {"box3d": self.is_3d, "quad": has_quad, "mask": self.has("mask")}
        kinds["box2d"] = has_2d and not self.has("x3")
        return {name for name, is_there in kinds.items() if is_there}


def _layout(box3d: Sequence[str]) -> Layout:
    """The convention that some headings prove: dx and heading are a LiDAR's, and ry a camera's."""
    keys, yaw = {_key(heading) for heading in box3d}, box3d[-1].casefold()
    unit = "degrees" if "deg" in yaw or "°" in yaw else "radians" if "rad" in yaw else None
    if keys & _OF_CAMERA:
        return Layout(axes="camera", yaw_unit=unit)  # type: ignore[arg-type]
    if keys & _OF_LIDAR:
        return Layout(axes="lidar", origin="center", yaw_unit=unit)  # type: ignore[arg-type]
    return Layout(yaw_unit=unit)  # type: ignore[arg-type]


def _image_box(table: Headings) -> tuple[tuple[str, ...], BoxFormat]:
    if not (box := table.box2d()):
        raise table.lacks(next(name for name in _CORNERS if not table.has(name)))
    if box[1] != "xyxy" and table.has("yaw") and not table.is_3d:
        raise DetbenchError(
            f"{table.where}: with the column {table['yaw']!r} these look like oriented boxes, "
            "whose angle tools count in different ways. Write the four corners as x1, y1 to x4, "
            f"y4. If the boxes are upright, pass {table.request.flag('columns')} angle="
        )
    return box


def _facts(table: Headings, has_corners: bool) -> dict[str, str]:
    names = ("image_width", "image_height", "sequence_length")
    facts = {name: table[name] for name in names if table.has(name)}
    # TensorFlow's tables give the image's size beside the corners.
    if has_corners and {"width", "height"} <= set(table.headings) and not table.is_3d:
        return {"image_width": "width", "image_height": "height"} | facts
    return facts


def plan(table: Headings, shapes: Collection[str]) -> Plan:
    """The headings to read for these kinds of boxes, which the table has."""
    request, columns = table.request, dict[str, tuple[str, ...]]()
    box_format: BoxFormat = "xyxy"
    layout, size_columns = Layout(), ""
    if "box3d" in shapes:
        columns["box3d"] = box3d = table.box3d()
        layout = _layout(box3d)
        size_columns = "".join(
            sorted("hwl", key=lambda s: table.headings.index(box3d[3 + "hwl".index(s)]))
        )
    if "box2d" in shapes:
        columns["box2d"], box_format = _image_box(table)
    if "quad" in shapes:
        if not (quad := table.quad()):
            raise table.lacks(next(name for name in _QUAD if not table.has(name)))
        columns["quad"] = quad
    further = {*request.columns, *(("mask", "mask_size") if "mask" in shapes else ())}
    if "box2d" not in shapes and "quad" not in shapes:
        # These describe an object in the image.
        further -= {"alpha", "truncation", "occlusion"}
    for name in sorted(further - {"box2d", "box3d", "quad", "id", "scene"}):
        parts = COLUMNS[name].parts or (name,)
        if name == "timestamp":
            # It names the frames if no other column does.
            columns |= {name: parts} if name in table.headings else {}
        elif any(map(table.has, parts)):
            columns[name] = table.of(parts)
    names = {name: table[name] for name in ("sequence", "frame") if table.has(name)}
    if table.has("track_id") and request.is_tracking:
        names["track_id"] = table["track_id"]
    elif table.has("track_id"):
        names["track_id"] = min(table.ranked["track_id"])[1]
    classes = {heading: rank for rank, heading in sorted(table.ranked.get("class", []))}
    facts = _facts(table, "box2d" in shapes and box_format == "xyxy")
    return Plan(names, classes, columns, facts, box_format, layout, size_columns)
