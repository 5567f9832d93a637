"""The files that labelling tools save, as records for the reader of named columns.

docs/own-data.md gives each tool's conventions.
"""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError, first_few
from detbench.data.layout import Layout
from detbench.formats import outlines, voc
from detbench.formats.column_names import Request
from detbench.formats.folders import Folder, Member
from detbench.formats.json_columns import decode_json
from detbench.formats.outlines import Points
from detbench.formats.source import Origin, stem_of

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

Kind = TypeVar("Kind")
Record = dict[str, Any]
_LIDAR = Layout(axes="lidar", origin="center", yaw_unit="radians")
# Label Studio puts eight random digits before the name of an uploaded file.
_UPLOADED = re.compile(r"(?<=/upload/)(\d+/)?[0-9a-f]{8}-")


class Records(NamedTuple):
    """A record for each box, and one with only the frame for each frame without boxes.

    others: the number of shapes of each kind that is no box.
    image_ids: the number by which results may name each frame.
    """

    rows: list[Record]
    origin: Origin = Origin()
    first_frame: int | None = None
    others: Mapping[str, int] = {}
    image_ids: Mapping[str, int] = {}


def decoded(member: Member, kind: type[Kind] | Any, tool: str) -> Kind:
    try:
        document: Kind = decode_json(member.text().encode(), kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DetbenchError(f"{member.where} is not as {tool} writes it: {error}") from error
    return document


def _by_frame(folder: Folder, key: bytes) -> Iterator[tuple[Record, Member]]:
    """The JSON file of each frame. Files in several folders are of as many sequences."""
    files = folder.members if folder.is_one_file else folder.ending(".json")
    homes = {posixpath.dirname(member.name) for member in files}
    if len(homes) > 1:
        homes = {posixpath.dirname(member.name) for member in files if key in member.read()}
    for member in files:
        home = posixpath.dirname(member.name)
        if home in homes and member.stem != "_classes":
            sequence = {"sequence": re.sub("/labels?$", "", home)} if len(homes) > 1 else {}
            yield {"frame": member.stem, **sequence}, member


def _cvat_shape(shape: Element) -> Record:
    return outlines.record(voc.outline_of(shape)) | {
        "occlusion": voc.number_in(shape.get("occluded", ""), "occluded", is_flag=True)
    }


def _cvat_tracks(root: Element, others: Counter[str]) -> Iterator[Record]:
    task = next(iter(root.findall("meta/task") + root.findall("meta/job")), None)
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError(
            "it is a project, whose videos share one count of frames; export each task"
        )
    of_task = task.findtext if task is not None else lambda _, default: default
    last = of_task("stop_frame", "")
    length = int(last) + 1 if last.isdigit() else voc.size_in([of_task("size", "")])[0]
    name = re.sub(r"\.(mp4|avi|mov|mkv)$", "", of_task("name", ""), flags=re.IGNORECASE)
    video = {"sequence": name or "sequence", "sequence_length": length}
    for side in ("width", "height"):
        video[f"image_{side}"] = root.findtext(f"meta//original_size/{side}", "")
    yield video | {"frame": 0}
    for track in root.findall("track"):
        # A shape that is outside marks the frame in which its track has ended.
        for shape in (shape for shape in track if shape.get("outside") != "1"):
            if shape.tag not in ("box", "polygon"):
                others[shape.tag] += 1
                continue
            place = {"frame": int(shape.attrib["frame"]), "track_id": track.attrib["id"]}
            yield video | place | {"class": track.attrib["label"]} | _cvat_shape(shape)


def _cvat_images(root: Element, others: Counter[str]) -> Iterator[Record]:
    for image in root.findall("image"):
        frame = {"frame": image.attrib["name"]}
        yield frame
        for shape in image:
            if shape.tag in ("box", "polygon"):
                yield frame | {"class": shape.attrib["label"]} | _cvat_shape(shape)
            elif shape.tag != "tag":
                others[shape.tag] += 1


def cvat(folder: Folder, request: Request) -> Records:
    """CVAT's XML for video, a file for each task, or its XML for images."""
    rows, others, first_frame = list[Record](), Counter[str](), None
    for member in folder.members if folder.is_one_file else folder.ending(".xml"):
        root = voc.parse_xml(member)
        is_video = root.find("image") is None
        try:
            of_file = list((_cvat_tracks if is_video else _cvat_images)(root, others))
        except (ValueError, KeyError) as error:
            cause = f"a shape has no {error}" if isinstance(error, KeyError) else error
            raise DetbenchError(f"{member.where}: {cause}") from error
        if is_video and any(row.get("sequence") == of_file[0]["sequence"] for row in rows):
            raise DetbenchError(f"{member.where}: another file is of a task of the same name")
        rows += of_file
        first_frame = 0 if is_video else None
    return Records(rows, Origin(lists_empty=first_frame is None), first_frame, others)


class _LabelMeShape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    score: float | None = None
    difficult: bool = False


class _LabelMeImage(msgspec.Struct, rename="camel"):
    shapes: list[_LabelMeShape]
    image_width: int | None = None
    image_height: int | None = None


def _labelme_outline(shape: _LabelMeShape) -> Points | None:
    points = np.array(shape.points).reshape(-1, 2)
    if shape.shape_type == "circle" and len(points) == 2:
        radius = math.dist(*shape.points)
        return outlines.rectangle(*(points[0] - radius), *(points[0] + radius))
    # A rectangle has the two corners that it was drawn between, in either order.
    if shape.shape_type in ("rectangle", "mask") and len(points) >= 2:
        return outlines.rectangle(*points.min(axis=0), *points.max(axis=0))
    is_outline = shape.shape_type in (None, "polygon", "rotation", "oriented_rectangle")
    return points if is_outline and len(points) >= 3 else None


def labelme(folder: Folder, request: Request) -> Records:
    """LabelMe's JSON, a file for each image."""
    rows, others = [], Counter[str]()
    for frame, member in _by_frame(folder, b'"shapes"'):
        image: _LabelMeImage = decoded(member, _LabelMeImage, "LabelMe")
        frame |= {"image_width": image.image_width, "image_height": image.image_height}
        rows.append(frame)
        for shape in image.shapes:
            if (outline := _labelme_outline(shape)) is None:
                others[shape.shape_type or "polygon"] += 1
                continue
            about = {"class": shape.label, "id": shape.group_id, "score": shape.score}
            rows.append(frame | about | {"difficult": shape.difficult} | outlines.record(outline))
    return Records(rows, others=others)


class _StudioValue(msgspec.Struct):
    x: float | None = None
    y: float = 0
    width: float | None = None
    height: float = 0
    rotation: float = 0
    points: list[Any] | None = None
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []


class _StudioRegion(msgspec.Struct):
    type: str
    id: str = ""
    value: _StudioValue = msgspec.field(default_factory=_StudioValue)
    original_width: float | None = None
    original_height: float | None = None
    score: float | None = None


class _StudioAnnotation(msgspec.Struct):
    result: list[_StudioRegion] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _StudioTask(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_StudioAnnotation] = []
    # An export has only the ids of predictions, unless it was asked for them.
    predictions: list[_StudioAnnotation | int] = []


def _studio_picture(task: _StudioTask) -> str:
    for value in [task.data.get("image"), *task.data.values()]:
        url = urlsplit(value if isinstance(value, str) else "")
        path = unquote(url.query[2:] if url.query.startswith("d=") else url.path)
        if stem_of(path) != path.rpartition("/")[2]:
            return _UPLOADED.sub("", path)
    raise ValueError("a task names no picture")


def _studio_outline(region: _StudioRegion) -> Points:
    """A region in pixels. It is written in per cent, and turns about its top left corner."""
    value = region.value
    if not (region.original_width and region.original_height):
        raise ValueError("a region has no original_width and original_height")
    scale = np.array([region.original_width, region.original_height]) / 100
    if value.x is None or value.width is None:
        points: Points = np.array(value.points, float).reshape(-1, 2) * scale
        return points
    corner = (value.x, value.y) * scale
    upright = outlines.rectangle(*corner, *(corner + (value.width, value.height) * scale))
    return outlines.turned(upright, corner, value.rotation)


def _studio_boxes(regions: Sequence[_StudioRegion], others: Counter[str]) -> Iterator[Record]:
    # A plain rectangle gets its class from a second entry of the same id.
    labels = {region.id: region.value.labels for region in regions if region.type == "labels"}
    for region in regions:
        if region.type == "videorectangle":
            raise ValueError("it holds the key frames of videos, and only images are read")
        if region.type.removesuffix("labels") not in ("rectangle", "polygon"):
            others[region.type] += region.type not in ("labels", "choices", "textarea", "relation")
            continue
        value = region.value
        names = value.rectanglelabels or value.polygonlabels or labels.get(region.id, [])
        if len(names) != 1:
            raise ValueError(f"a region must have one label, not [{first_few(names)}]")
        size = {"image_width": region.original_width, "image_height": region.original_height}
        about = {"class": names[0], "score": region.score}
        yield size | about | outlines.record(_studio_outline(region))


def label_studio(folder: Folder, request: Request) -> Records:
    """Label Studio's JSON export. Labels are its annotations, and results its predictions."""
    rows, others = list[Record](), Counter[str]()
    for member in folder.members if folder.is_one_file else folder.ending(".json"):
        tasks: Any = decoded(member, list[_StudioTask] | _StudioTask, "Label Studio's JSON export")
        for number, task in enumerate(tasks if isinstance(tasks, list) else [tasks], 1):
            listed = task.predictions if request.is_results else task.annotations
            done = [one for one in listed if not isinstance(one, int) and not one.was_cancelled]
            done = [one for one in done if one.ground_truth] or done
            try:
                if len(done) > 1:
                    raise ValueError("it has several annotations; mark one as the ground truth")
                # A task that nobody has done says nothing about its picture.
                for annotation in done:
                    frame = {"frame": _studio_picture(task)}
                    boxes = [frame | box for box in _studio_boxes(annotation.result, others)]
                    rows += boxes or [frame]
            except (ValueError, TypeError) as error:
                raise DetbenchError(f"{member.where}, task {number}: {error}") from error
    if not rows:
        wanted = "predictions" if request.is_results else "annotations"
        raise DetbenchError(f"{folder.where} is Label Studio's export, but holds no {wanted}")
    return Records(rows, others=+others)


class _Xyz(msgspec.Struct):
    x: float
    y: float
    z: float


class _Psr(msgspec.Struct):
    position: _Xyz
    scale: _Xyz
    rotation: _Xyz


class _SustechObject(msgspec.Struct):
    obj_type: str
    psr: _Psr
    obj_id: int | str | None = None
    score: float | None = None


class _SustechFrame(msgspec.Struct):
    objs: list[_SustechObject]


def _solid(centre: Sequence[float], sizes: Sequence[float], yaw: float) -> Record:
    return dict(zip(("x", "y", "z", "l", "w", "h", "yaw"), (*centre, *sizes, yaw), strict=True))


def sustechpoints(folder: Folder, request: Request) -> Records:
    """SUSTechPOINTS' JSON, a file for each frame."""
    rows, astuple = [], msgspec.structs.astuple
    for frame, member in _by_frame(folder, b'"psr"'):
        saved: Any = decoded(member, list[_SustechObject] | _SustechFrame, "SUSTechPOINTS")
        rows.append(frame)
        for item in saved if isinstance(saved, list) else saved.objs:
            box = _solid(astuple(item.psr.position), astuple(item.psr.scale), item.psr.rotation.z)
            about = {"class": item.obj_type, "track_id": item.obj_id, "score": item.score}
            rows.append(frame | about | box)
    return Records(rows, Origin(implied=_LIDAR))


class _Dimensions(msgspec.Struct):
    length: float
    width: float
    height: float


class _CloudObject(msgspec.Struct):
    name: str
    centroid: _Xyz | None = None
    dimensions: _Dimensions | None = None
    rotations: _Xyz | None = None
    vertices: list[tuple[float, float, float]] = []


class _CloudFrame(msgspec.Struct):
    objects: list[_CloudObject]


def _cloud_box(item: _CloudObject, where: str) -> Record:
    if item.centroid and item.dimensions and item.rotations:
        astuple = msgspec.structs.astuple
        return _solid(astuple(item.centroid), astuple(item.dimensions), item.rotations.z)
    if len(item.vertices) != 8:
        raise DetbenchError(f"{where}: an object has neither a centroid with sizes nor 8 vertices")
    corners = np.array(item.vertices)
    # From the first vertex, these three lie ahead, to the left and above.
    edges = corners[[3, 1, 4]] - corners[0]
    sizes = np.linalg.norm(edges, axis=1).tolist()
    return _solid(corners.mean(axis=0).tolist(), sizes, math.atan2(edges[0, 1], edges[0, 0]))


def _cloud_uses_degrees(folder: Folder, yaws: Sequence[float], request: Request) -> bool:
    """Whether the format is centroid_abs, from 0 to 360, and not centroid_rel, in radians."""
    for member in folder.ending("_classes.json"):
        settings: dict[str, Any] = decoded(member, dict[str, Any], "labelCloud")
        if settings.get("format") in ("centroid_abs", "centroid_rel"):
            return bool(settings["format"] == "centroid_abs")
    if max(yaws, default=0) > math.pi + 0.01:
        return True
    if min(yaws, default=0) < 0 or not any(yaws) or request.layout.yaw_unit:
        return False
    raise DetbenchError(
        f"{folder.where}: labelCloud writes degrees or radians, and without its _classes.json "
        f"these angles could be either; pass {request.flag('yaw_unit')} degrees or radians"
    )


def labelcloud(folder: Folder, request: Request) -> Records:
    """labelCloud's JSON, a file for each frame, with centroids or with vertices."""
    rows, yaws = [], []
    for frame, member in _by_frame(folder, b'"objects"'):
        saved: _CloudFrame = decoded(member, _CloudFrame, "labelCloud")
        rows.append(frame)
        rows += [
            frame | {"class": item.name} | _cloud_box(item, member.where) for item in saved.objects
        ]
        yaws += [item.rotations.z for item in saved.objects if item.rotations]
    in_degrees = bool(yaws) and _cloud_uses_degrees(folder, yaws, request)
    layout = msgspec.structs.replace(_LIDAR, yaw_unit="degrees") if in_degrees else _LIDAR
    return Records(rows, Origin(implied=layout))
