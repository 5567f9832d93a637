"""One made-up video, and a writer of it in each format. Nothing here imports detbench."""

import json
import math
import struct
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

WIDTH, HEIGHT, FRAMES = 1600, 800, range(1, 25)
CLASSES = ["Car", "Pedestrian", "Cyclist"]


class Box(NamedTuple):
    """An object in one frame: its image box, and its 3D box in a LiDAR's axes."""

    frame: int
    name: str
    id: int
    score: float
    image: tuple  # x1, y1, x2, y2
    solid: tuple  # x, y, z, l, w, h, yaw

    @property
    def camera(self):
        """KITTI's h, w, l, x, y, z, rotation_y."""
        x, y, z, length, width, height, yaw = self.solid
        return height, width, length, -y, height / 2 - z, x, -yaw - math.pi / 2

    @property
    def xywh(self):
        x1, y1, x2, y2 = self.image
        return x1, y1, x2 - x1, y2 - y1

    @property
    def fractions(self):
        x, y, w, h = self.xywh
        return (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT

    @property
    def corners(self):
        x1, y1, x2, y2 = self.image
        return x1, y1, x2, y1, x2, y2, x1, y2


def video(classes=("Pedestrian",), seed=0):
    """Labels, and results with misses, loose boxes, false boxes and a change of id."""
    random, labels, results = np.random.default_rng(seed), [], []
    for frame in FRAMES:
        for track in range(1, 7):
            name, left = classes[track % len(classes)], 220 * track + 2 * frame
            image = np.array([left, 100 + 40 * track, left + 90, 260 + 40 * track], float)
            solid = np.array(
                [5 * track + frame / 8, 4 * track - 14, -0.6, 4, 1.8, 1.5 + track / 20, track / 3]
            )
            labels.append(
                Box(frame, name, track, 1.0, tuple(image.tolist()), tuple(solid.tolist()))
            )
            if random.random() < 0.15:
                continue
            is_false = random.random() < 0.15
            image += random.normal(0, 5, 4).round(2) + is_false * np.array([95, 0, 95, 0])
            solid += (random.normal(0, 0.08, 7) + is_false * np.array([0, 2, 0, 0, 0, 0, 0])).round(
                3
            )
            given = track + 10 * (track == 2 and frame > 12)
            score = round(random.uniform(0.1, 0.7 if is_false else 0.99), 5)
            results.append(
                Box(frame, name, given, score, tuple(image.tolist()), tuple(solid.tolist()))
            )
    return labels, results


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def _by_frame(folder, boxes, content, suffix="txt"):
    for frame in FRAMES:
        _write(folder / f"{frame:06}.{suffix}", content([b for b in boxes if b.frame == frame]))
    return folder


def _text_by_frame(row):
    def write(path, boxes, scored):
        return _by_frame(path, boxes, lambda some: _lines(row(b, [b.score] * scored) for b in some))

    return write


def _json_by_frame(document):
    def write(path, boxes, scored):
        return _by_frame(path, boxes, lambda some: json.dumps(document(some, scored)), "json")

    return write


def _text_by_video(row, separator):
    def write(path, boxes, scored):
        return _write(path / "video.txt", _lines((row(b, scored) for b in boxes), separator))

    return write


def records(boxes, scored, shapes=("image", "solid")):
    """The boxes under the headings that people give them."""
    rows = []
    for box in boxes:
        row = {"Frame": box.frame, "label": box.name, "tracker_id": f"t{box.id}"}
        if "image" in shapes:
            row |= dict(zip(("xmin", "ymin", "xmax", "ymax"), box.image, strict=True))
        if "solid" in shapes:
            row |= dict(zip(("x", "y", "z", "dx", "dy", "dz", "heading"), box.solid, strict=True))
        if "quad" in shapes:
            names = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
            row |= dict(zip(names, box.corners, strict=True))
        rows.append(row | ({"conf": box.score} if scored else {}))
    return rows


def csv_of(rows, separator=","):
    return _lines([rows[0], *(row.values() for row in rows)], separator)


def _table(save, suffix, shapes=("image", "solid")):
    def write(path, boxes, scored):
        path.mkdir(parents=True, exist_ok=True)
        save(records(boxes, scored, shapes), path / f"boxes.{suffix}")
        return path / f"boxes.{suffix}"

    return write


def _save_csv(rows, path):
    path.write_text(csv_of(rows))


def _save_spreadsheet(rows, path):
    text = "Run 7\n\n" + csv_of(rows, ";").replace(".", ",")
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())


def camera_table(path, boxes, scored):
    """A table in KITTI's convention, which pairs with KITTI's own files."""
    rows = records(boxes, scored, ["image"])
    for row, box in zip(rows, boxes, strict=True):
        row |= dict(zip(("h", "w", "l", "x", "y", "z", "ry"), box.camera, strict=True))
    return _write(path / "boxes.csv", csv_of(rows))


def _coco(box_of):
    def write(path, boxes, scored):
        entries = [
            {"image_id": b.frame, "category_id": CLASSES.index(b.name) + 1, **box_of(b)}
            | ({"score": b.score} if scored else {"id": place})
            for place, b in enumerate(boxes, 1)
        ]
        size = {"width": WIDTH, "height": HEIGHT}
        images = [{"id": frame, "file_name": f"{frame:06}.png", **size} for frame in FRAMES]
        used = {box.name for box in boxes}
        categories = [{"id": n, "name": c} for n, c in enumerate(CLASSES, 1) if c in used]
        document = {"images": images, "categories": categories, "annotations": entries}
        return _write(path / "boxes.json", json.dumps(entries if scored else document))

    return write


def _voc(boxes):
    def item(box):
        sides = zip(("xmin", "ymin", "xmax", "ymax"), box.image, strict=True)
        corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
        return f"<object><name>{box.name}</name><bndbox>{corners}</bndbox></object>"

    return f"<annotation>{''.join(map(item, boxes))}</annotation>"


def _cvat_box(box, more):
    sides = zip(("xtl", "ytl", "xbr", "ybr"), box.image, strict=True)
    return f"<box {more} occluded='0' {' '.join(f'{n}={str(v)!r}' for n, v in sides)}/>"


def _cvat_images(path, boxes, scored):
    images = "".join(
        f"<image name='{frame:06}.png'>"
        + "".join(_cvat_box(b, f"label='{b.name}'") for b in boxes if b.frame == frame)
        + "</image>"
        for frame in FRAMES
    )
    return _write(path / "annotations.xml", f"<annotations>{images}</annotations>")


def _cvat_video(path, boxes, scored):
    tracks = ""
    for track, name in {box.id: box.name for box in boxes}.items():
        own = [box for box in boxes if box.id == track]
        shapes = "".join(_cvat_box(b, f"frame='{b.frame}' outside='0'") for b in own)
        ended = _cvat_box(own[-1], f"frame='{own[-1].frame + 1}' outside='1'")
        tracks += f"<track id='{track}' label='{name}'>{shapes}{ended}</track>"
    meta = f"<meta><task><name>video</name><size>{FRAMES[-1] + 1}</size></task></meta>"
    return _write(path / "annotations.xml", f"<annotations>{meta}{tracks}</annotations>")


def _scalabel(path, boxes, scored):
    def label(box):
        corners = dict(zip(("x1", "y1", "x2", "y2"), box.image, strict=True))
        fields = {"id": f"{box.id:08}", "category": box.name, "box2d": corners}
        return fields | ({"score": box.score} if scored else {})

    frames = [
        {"videoName": "video", "frameIndex": f, "labels": [label(b) for b in boxes if b.frame == f]}
        for f in FRAMES
    ]
    return _write(path / "video.json", json.dumps(frames))


def _labelme(boxes, scored):
    shapes = [
        {"label": b.name, "points": [b.image[2:], b.image[:2]], "group_id": b.id}
        | {"shape_type": "rectangle", "score": b.score if scored else None}
        for b in boxes
    ]
    return {"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT}


def _label_studio(path, boxes, scored):
    def region(box):
        per_cent = np.divide(box.xywh, [WIDTH, HEIGHT] * 2) * 100
        value = dict(zip(("x", "y", "width", "height"), per_cent.tolist(), strict=True))
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        about = {"type": "rectanglelabels", "score": box.score if scored else None}
        return about | size | {"value": value | {"rectanglelabels": [box.name]}}

    key = "predictions" if scored else "annotations"
    tasks = [
        {"data": {"image": f"/data/upload/3/0a1b2c3d-{frame:06}.png"}}
        | {key: [{"result": [region(box) for box in boxes if box.frame == frame]}]}
        for frame in FRAMES
    ]
    return _write(path / "export.json", json.dumps(tasks))


def _xyz(values):
    return dict(zip("xyz", values, strict=True))


def _sustech(boxes, scored):
    return [
        {"obj_id": str(b.id), "obj_type": b.name, "score": b.score if scored else None}
        | {
            "psr": {
                "position": _xyz(b.solid[:3]),
                "scale": _xyz(b.solid[3:6]),
                "rotation": _xyz([0, 0, b.solid[6]]),
            }
        }
        for b in boxes
    ]


def _labelcloud(boxes, scored):
    objects = [
        {
            "name": b.name,
            "centroid": _xyz(b.solid[:3]),
            "rotations": _xyz([0, 0, math.degrees(b.solid[6])]),
        }
        | {"dimensions": dict(zip(("length", "width", "height"), b.solid[3:6], strict=True))}
        for b in boxes
    ]
    return {"filename": "scan.pcd", "objects": objects}


def _labelcloud_vertices(boxes, scored):
    def vertices(box):
        x, y, z, length, width, height, yaw = box.solid
        cos, sin = math.cos(yaw), math.sin(yaw)
        steps = [(a * length / 2, b * width / 2) for a, b in ((-1, -1), (-1, 1), (1, 1), (1, -1))]
        ring = [(x + a * cos - b * sin, y + a * sin + b * cos) for a, b in steps]
        return [[*corner, z + up * height / 2] for up in (-1, 1) for corner in ring]

    return {
        "filename": "scan.pcd",
        "objects": [{"name": b.name, "vertices": vertices(b)} for b in boxes],
    }


def _by_class(prefix, numbers):
    def write(path, boxes, scored):
        for name in {box.name for box in boxes}:
            rows = ([f"{b.frame:06}", b.score, *numbers(b)] for b in boxes if b.name == name)
            _write(path / f"{prefix}{name}.txt", _lines(rows))
        return path

    return write


def _yolo_tracks(path, boxes, scored):
    for frame in FRAMES:
        rows = (
            [CLASSES.index(b.name), *b.fractions, b.score, b.id] for b in boxes if b.frame == frame
        )
        _write(path / f"video_{frame}.txt", _lines(rows))
    return path


def _waymo(path, boxes, scored):
    def field(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    data = b""
    for b in boxes:
        x, y, z, length, width, height, yaw = b.solid
        values = enumerate((x, y, z, width, length, height, yaw), 1)
        box = b"".join(bytes([n << 3 | 1]) + struct.pack("<d", v) for n, v in values)
        kind = {"Pedestrian": 2, "Cyclist": 4}[b.name]
        label = (
            field(1, box)
            + bytes([0x18, kind])
            + field(4, b"%d" % b.id)
            + b"\x38\x32" * (not scored)
        )
        score = (b"\x15" + struct.pack("<f", b.score)) * scored
        data += field(1, field(1, label) + score + field(4, b"video") + bytes([0x28, b.frame]))
    path.mkdir(parents=True, exist_ok=True)
    (path / "objects.bin").write_bytes(data)
    return path / "objects.bin"


def _argoverse(path, boxes, scored):
    names = ("tx_m", "ty_m", "tz_m", "length_m", "width_m", "height_m")
    rows = [
        {"log_id": "video", "timestamp_ns": b.frame, "category": b.name.upper()}
        | dict(zip(names, b.solid, strict=False))
        | {"qw": math.cos(b.solid[6] / 2), "qx": 0.0, "qy": 0.0, "qz": math.sin(b.solid[6] / 2)}
        | ({"score": b.score} if scored else {"num_interior_pts": 50})
        for b in boxes
    ]
    path.mkdir(parents=True, exist_ok=True)
    feather.write_feather(pa.Table.from_pylist(rows), path / "boxes.feather")
    return path / "boxes.feather"


def _kitti(box, score):
    return [box.name, 0, 0, -10, *box.image, *box.camera, *score]


def _oriented(box):
    return (np.array(box.corners) / ([WIDTH, HEIGHT] * 4)).tolist()


def _detectron(box):
    x, y, w, h = box.xywh
    return {"bbox": [x + w / 2, y + h / 2, h, w, 90]}


class Writer(NamedTuple):
    """`has` says what the format holds, and `sides` whether it is for labels, results or both."""

    format: str
    write: object
    has: str
    sides: str = "labels results"


ALL = "image solid id"
WRITERS = {
    "csv": Writer("table", _table(_save_csv, "csv"), ALL),
    "csv of corners": Writer("table", _table(_save_csv, "csv", ["quad"]), "image quad id"),
    "spreadsheet": Writer("table", _table(_save_spreadsheet, "csv"), ALL),
    "records": Writer("table", _table(lambda r, p: p.write_text(json.dumps(r)), "json"), ALL),
    "json lines": Writer(
        "table", _table(lambda r, p: p.write_text("\n".join(map(json.dumps, r))), "jsonl"), ALL
    ),
    "feather": Writer(
        "table",
        _table(lambda r, p: feather.write_feather(pa.Table.from_pylist(r), p), "feather"),
        ALL,
    ),
    "parquet": Writer(
        "table", _table(lambda r, p: pq.write_table(pa.Table.from_pylist(r), p), "parquet"), ALL
    ),
    "arrow table": Writer("table", lambda p, b, s: pa.Table.from_pylist(records(b, s)), ALL),
    "list of dicts": Writer("table", lambda p, b, s: records(b, s), ALL),
    "kitti": Writer("kitti", _text_by_frame(_kitti), "image solid camera"),
    "openpcdet": Writer("openpcdet", _text_by_frame(lambda b, s: [*b.solid, b.name, *s]), "solid"),
    "kitti-tracking": Writer(
        "kitti-tracking",
        _text_by_video(lambda b, s: [b.frame, b.id, *_kitti(b, [b.score] * s)], " "),
        f"{ALL} camera",
    ),
    "ab3dmot": Writer(
        "ab3dmot",
        _text_by_video(lambda b, s: [b.frame, 1, *b.image, b.score, *b.camera, -10], ","),
        "image solid camera",
        "results",
    ),
    "mot": Writer(
        "mot",
        _text_by_video(
            lambda b, s: [b.frame, b.id, *b.xywh, *([b.score, -1, -1, -1] if s else [1, 1, 1])], ","
        ),
        "image id",
    ),
    "coco": Writer("coco", _coco(lambda b: {"bbox": b.xywh}), "image numbered"),
    "detectron2": Writer("oriented-json", _coco(_detectron), "quad numbered"),
    "ultralytics obb": Writer(
        "oriented-json",
        _coco(lambda b: {"rbox": [0] * 5, "poly": b.corners}),
        "image quad numbered",
        "results",
    ),
    "voc": Writer("voc", lambda p, b, s: _by_frame(p, b, _voc, "xml"), "image", "labels"),
    "voc results": Writer(
        "pixel-results", _by_class("comp4_det_test_", lambda b: b.image), "image", "results"
    ),
    "pixel results": Writer(
        "pixel-results", _text_by_frame(lambda b, s: [b.name, *s, *b.image]), "image", "results"
    ),
    "pixel labels": Writer(
        "pixel-labels", _text_by_frame(lambda b, s: [b.name, *b.image]), "image", "labels"
    ),
    "yolo": Writer(
        "yolo",
        _text_by_frame(lambda b, s: [CLASSES.index(b.name), *b.fractions, *s]),
        "image numbered fractions",
    ),
    "yolo tracks": Writer("yolo-tracks", _yolo_tracks, "image id tracks-only fractions", "results"),
    "yolo-obb": Writer(
        "yolo-obb",
        _text_by_frame(lambda b, s: [CLASSES.index(b.name), *_oriented(b), *s]),
        "image quad numbered fractions",
    ),
    "dota labels": Writer(
        "dota", _text_by_frame(lambda b, s: [*b.corners, b.name, 0]), "image quad", "labels"
    ),
    "dota results": Writer(
        "dota", _by_class("Task1_", lambda b: b.corners), "image quad", "results"
    ),
    "cvat": Writer("cvat", _cvat_images, "image quad", "labels"),
    "cvat video": Writer("cvat-video", _cvat_video, "image quad id", "labels"),
    "scalabel": Writer("scalabel", _scalabel, "image id"),
    "labelme": Writer("labelme", _json_by_frame(_labelme), "image quad id"),
    "label studio": Writer("label-studio", _label_studio, "image quad"),
    "sustechpoints": Writer("sustechpoints", _json_by_frame(_sustech), "solid id"),
    "labelcloud": Writer("labelcloud", _json_by_frame(_labelcloud), "solid", "labels"),
    "labelcloud vertices": Writer(
        "labelcloud", _json_by_frame(_labelcloud_vertices), "solid", "labels"
    ),
    "waymo": Writer("waymo", _waymo, "solid id"),
    "argoverse2": Writer("argoverse2", _argoverse, "solid"),
}
