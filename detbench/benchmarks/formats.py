"""The registry of formats: how each is recognised, and what reads it. docs/input.md lists them."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from detbench.formats.glimpse import Glimpse, Lines, start_of

_KITTI = "class truncation occlusion alpha x1 y1 x2 y2 h w l x y z yaw score"
_MOT = "frame track_id x1/x y1/y w/box_w h/box_h score/flag class/x y z"
_PIXELS = "class/frame score/x1 x1/y1 y1/x2 x2/y2 y2/score"
_YOLO = "class cx/x/score cy/y/cx/x w/cy/y h/w score/h/track_id track_id"
_2D, _3D, _BOTH, _ORIENTED = ("box2d",), ("box3d",), ("box2d", "box3d"), ("quad", "box2d")


class Format(NamedTuple):
    """A format of labels or results.

    title: what a message calls such files.
    shapes: the kinds of boxes that it may hold.
    fits: whether the files are of it. For text, `rows` takes its place.
    rows: a pattern of the kinds of a row's fields, as `Lines.share` takes it.
    odd_rows: what else its own benchmark takes for such a row, so that no other format claims it.
    scored_rows: the pattern of results, by which `read` tells them from labels.
    fields: what a header may call each field, with a slash between alternatives.
    reader: "module:function" under detbench.formats, which gives `Contents` or `Records`.
    benchmark, options: otherwise the benchmark whose `open` reads it, and with which options.
    tracking: the benchmark that reads it as tracks, if that is another.
    has_ids: whether it may hold tracks.
    of_results: True if only results are written in it, and False if only labels.
    in_map_frame: whether its boxes need the vehicle's poses, which only its benchmark has.
    """

    name: str
    title: str
    shapes: tuple[str, ...]
    fits: Callable[[Glimpse], bool] | None = None
    rows: str = ""
    odd_rows: str = ""
    scored_rows: str = ""
    fields: str = ""
    reader: str = ""
    benchmark: str = ""
    options: Mapping[str, object] = {}
    tracking: str = ""
    has_ids: bool = False
    of_results: bool | None = None
    in_map_frame: bool = False


def _is_label_studio(files: Glimpse) -> bool:
    return files.has_keys("annotations|predictions", "result") or files.has_keys("original_width")


def _is_coco(files: Glimpse) -> bool:
    is_document = files.has_keys("images|annotations|categories") and not _is_label_studio(files)
    is_list = files.has_keys("image_id", "bbox|segmentation|keypoints") and (
        files.has_keys("category_id") or not files.has_keys("class\\w*|label\\w*|category\\w*")
    )
    return (is_document or is_list) and not (files.is_json_lines or files.has_keys("poly", "rbox"))


def _is_oriented_json(files: Glimpse) -> bool:
    has_angle = any(re.search(rb'"bbox"\s*:\s*\[([^],]+,){4}', text) for text in files.json)
    return files.has_keys("image_id", "category_id") and (has_angle or files.has_keys("poly"))


def _is_cvat_video(files: Glimpse) -> bool:
    return files.xml_has(r"(?s)<annotations\b.*<track\b") and not files.xml_has(r"<image\b")


def _is_yolo_tracks(files: Glimpse) -> bool:
    return any(
        lines.share("I F{4} N? I") == 1 and all(re.search(r"_\d+$", stem) for stem in lines.stems)
        for lines in files.texts()
    )


def _is_waymo(files: Glimpse) -> bool:
    if any("lidar_box/" in member.name for member in files.ending(".parquet")):
        return True
    only = files.folder.members[0] if len(files.folder.members) == 1 else None
    return bool(only and only.name.endswith(".bin") and start_of(only, 16).startswith(b"\n"))


def _is_argoverse(files: Glimpse) -> bool:
    tables = files.folder.members if files.folder.is_one_file else list(files.ending(".feather"))
    starts = (start_of(member, 1 << 12) for member in tables[:3])
    return any(start.startswith(b"ARROW1") and b"tx_m" in start for start in starts)


def _is_nuscenes(files: Glimpse) -> bool:
    is_results = files.has_keys("results", "sample_token")
    return is_results or any(files.ending("sample_annotation.json"))


TABLE = Format(
    "table",
    "a table",
    ("box2d", "box3d", "quad", "mask"),
    lambda files: files.is_table or files.is_table_without_header,
    has_ids=True,
)
# The first that fits is taken, so a format comes before any that would fit its files too.
FORMATS = {
    form.name: form
    for form in (
        Format("label-studio", "Label Studio's JSON", _ORIENTED, _is_label_studio,
               reader="labelling_tools:label_studio"),
        Format("labelme", "LabelMe's JSON", _ORIENTED, lambda files: files.has_keys("shapes"),
               reader="labelling_tools:labelme", has_ids=True),
        Format("sustechpoints", "SUSTechPOINTS' JSON", _3D, lambda files: files.has_keys("psr"),
               reader="labelling_tools:sustechpoints", has_ids=True),
        Format("labelcloud", "labelCloud's JSON", _3D,
               lambda files: files.has_keys("filename", "objects", "centroid|vertices"),
               reader="labelling_tools:labelcloud"),
        Format("scalabel", "Scalabel's JSON", _2D,
               lambda files: files.has_keys("videoName|video_name", "labels", "box2d|frameIndex"),
               benchmark="bdd100k", has_ids=True),
        Format("nuscenes", "nuScenes' JSON", _3D, _is_nuscenes, benchmark="nuscenes",
               tracking="nuscenes-tracking", has_ids=True, in_map_frame=True),
        Format("oriented-json", "oriented boxes in JSON", _ORIENTED, _is_oriented_json,
               reader="oriented_json:read"),
        # Rules for oriented boxes look for those in any COCO file.
        Format("coco", "COCO's JSON", ("box2d", "quad"), _is_coco, reader="oriented_json:read",
               benchmark="coco"),
        Format("cvat-video", "CVAT's XML for video", _ORIENTED, _is_cvat_video,
               reader="labelling_tools:cvat", has_ids=True),
        Format("cvat", "CVAT's XML for images", _ORIENTED,
               lambda files: files.xml_has(r"(?s)<annotations\b.*<image\b"),
               reader="labelling_tools:cvat"),
        Format("voc", "Pascal VOC's XML", _2D, lambda files: files.xml_has(r"<annotation\b"),
               benchmark="voc", of_results=False),
        Format("waymo", "Waymo's messages", _3D, _is_waymo, benchmark="waymo",
               tracking="waymo-tracking", has_ids=True),
        Format("argoverse2", "Argoverse 2's tables", _3D, _is_argoverse, benchmark="argoverse2",
               options={"no_roi": True}),
        Format("kitti", "KITTI's object rows", _BOTH, rows="w N{14,16}",
               scored_rows="w N{15,16}",
               odd_rows="I N u N{12,14}", fields=_KITTI, benchmark="kitti",
               options={"text_format": "kitti"}),
        Format("openpcdet", "OpenPCDet's rows", _3D, rows="N{7} w N?",
               scored_rows="N{7} w N",
               fields="x y z l w h yaw class score", benchmark="kitti",
               options={"text_format": "openpcdet"}),
        Format("kitti-tracking", "KITTI's tracking rows", _BOTH, rows="II w (N{7}|N{14,16})",
               scored_rows="II w N{15,16}",
               odd_rows="III N{14,16}", fields=f"frame track_id {_KITTI}",
               benchmark="kitti-tracking", has_ids=True),
        Format("ab3dmot", "AB3DMOT's input detections", _BOTH, rows="II N{13}",
               reader="sequence_text:ab3dmot_detections", of_results=True),
        Format("mots", "MOTS masks", ("mask", "box2d"), rows="I{5} w.*", benchmark="mots",
               has_ids=True),
        Format("yolo-tracks", "Ultralytics' tracks", _2D, _is_yolo_tracks, benchmark="mot",
               has_ids=True, of_results=True),
        Format("yolo-obb", "YOLO-OBB rows", _ORIENTED, rows="I F{8} N{0,2}",
               scored_rows="N{10,}", benchmark="dota",
               options={"format": "yolo-obb"}),
        Format("yolo", "YOLO rows", _2D, rows="I F{4,} N{0,2}",
               scored_rows="N{6,7}", fields=_YOLO, benchmark="coco"),
        Format("dota", "DOTA's rows", _ORIENTED, rows="N{8} w I? | (wN|If) N{8}",
               scored_rows=".N{9}",
               odd_rows="[wui]? N{9}", benchmark="dota", options={"format": "dota"}),
        Format("mot", "MOTChallenge's rows", _2D, rows="II NN [in]{2} N{0,6}",
               scored_rows="N{6,8}|N{10,}",
               odd_rows="II N{4,}", fields=_MOT, benchmark="mot", has_ids=True),
        Format("pixel-labels", "rows of image boxes", _2D, rows="[wui] N{4} [wu]?",
               fields="class x1 y1 x2 y2 difficult", benchmark="voc", of_results=False),
        Format("pixel-results", "rows of scored image boxes", _2D, rows="[wui] N{5}",
               fields=_PIXELS, benchmark="voc", of_results=True),
        TABLE,
    )
}  # fmt: skip
# What the benchmarks of image boxes read themselves, since the labels tell how to read the results.
OF_IMAGES = ("coco", "cvat", "voc", "yolo", "pixel-labels", "pixel-results")


def agrees(header: list[str], form: Format) -> bool:
    """Whether a header names the fields in the format's order, as far as its names are known."""
    from detbench.formats.column_names import meaning

    names = zip(map(meaning, header), form.fields.split(), strict=False)
    return all(name is None or name in allowed.split("/") for name, allowed in names)


def _fits_rows(form: Format, lines: Lines, is_own: bool) -> bool:
    if is_own:
        is_fit = lines.share(f"{form.rows}|{form.odd_rows}") > 0.5
    else:
        is_fit = lines.share(form.rows) == 1
    return is_fit and all(agrees(header, form) for header in lines.headers)


def _fits(form: Format, files: Glimpse, is_own: bool) -> bool:
    if form.fits:
        return form.fits(files)
    return any(_fits_rows(form, lines, is_own) for lines in files.texts())


def recognise(files: Glimpse, own: Collection[str] = ()) -> Format | None:
    """The format of some files. A benchmark's `own` come first, even with a few bad rows."""
    if "pixel-labels" in own and files.is_table_without_header:
        return TABLE
    for name in own:
        if _fits(FORMATS[name], files, True):
            return FORMATS[name]
    if files.is_table_without_header:
        return TABLE
    # A header of unknown names is no sign of a format that has none.
    has_header = files.is_table and any(lines.headers for lines in files.texts())
    others = (form for form in FORMATS.values() if form.name not in own)
    return next((f for f in others if not (has_header and f.rows) and _fits(f, files, False)), None)
