"""Every mistake that is refused, made on the samples, with the input that was meant."""

import json
import math
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from support import (
    COCO,
    DOTA,
    KITTI,
    KITTI_TRACKING,
    LVIS,
    MOT,
    NUSCENES,
    SAMPLES,
    VOC,
    WAYMO,
    load,
    rewritten,
    write,
)
from waymo_files import edited


class Input(NamedTuple):
    """A benchmark's two sides, and its options as a suite spells them."""

    benchmark: str
    gt: object
    results: object
    options: Mapping = {}


class Mistake(NamedTuple):
    """`meant` gives the number that the first cure must lead to. It is None if no option helps."""

    given: Input
    meant: Input | None = None


MADE = {}  # by the codes of the refusal and a remark


def mistake(name):
    return lambda make: MADE.setdefault(name, make)


def solid(change):
    return lambda row: [*row[:8], *change(*map(float, row[8:15])), *row[15:]]


def flat(change):
    return lambda row: [*row[:4], *change(*map(float, row[4:8])), *row[8:]]


REREADINGS = {
    "size-order": solid(lambda h, w, length, *rest: [length, h, w, *rest]),
    "size-order: w and l": solid(lambda h, w, length, *rest: [h, length, w, *rest]),
    "lidar-frame": solid(
        lambda h, w, length, x, y, z, yaw: [h, w, length, z, -x, -y, -yaw - math.pi / 2]
    ),
    "size-order, lidar-frame, box-origin": solid(
        lambda h, w, length, x, y, z, yaw: [length, w, h, z, -x, h / 2 - y, -yaw - math.pi / 2]
    ),
    "box-origin": solid(lambda h, w, length, x, y, z, yaw: [h, w, length, x, y - h / 2, z, yaw]),
    "yaw-degrees": solid(lambda *box: [*box[:6], math.degrees(box[6])]),
    "yaw-turned": solid(lambda *box: [*box[:6], box[6] - math.pi / 2]),
    "box-format": flat(lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1]),
}


def in_kitti_rows(change, is_curable=True):
    meant = Input("kitti", *KITTI) if is_curable else None
    return lambda tmp: Mistake(Input("kitti", KITTI[0], rewritten(KITTI[1], tmp, change)), meant)


MADE |= {name: in_kitti_rows(change) for name, change in REREADINGS.items()}
MADE["unknown-class"] = in_kitti_rows(lambda row: [row[0].replace("Car", "Vehicle"), *row[1:]])
MADE["size-order: and another class"] = in_kitti_rows(
    lambda row: REREADINGS["size-order"]([row[0].replace("Car", "Vehicle"), *row[1:]])
)
MADE["yaw-mirrored"] = in_kitti_rows(solid(lambda *box: [*box[:6], -box[6]]), False)
MADE["no-scores"] = in_kitti_rows(lambda row: row[:15], False)
MADE["scores-like-ids"] = in_kitti_rows(lambda row: [*row[:15], len(row[0])], False)
MADE["fractional-boxes"] = in_kitti_rows(flat(lambda *box: [v / 1242 for v in box]), False)
MADE["swapped-arguments"] = lambda tmp: Mistake(
    Input("kitti", *reversed(KITTI)), Input("kitti", *KITTI)
)
MADE["swapped-arguments: tracks"] = lambda tmp: Mistake(
    Input("kitti-tracking", *reversed(KITTI_TRACKING)), Input("kitti-tracking", *KITTI_TRACKING)
)
MADE["swapped-arguments: waymo"] = lambda tmp: Mistake(
    Input("waymo", *reversed(WAYMO)), Input("waymo", *WAYMO)
)
MADE["lvis-labels"] = lambda tmp: Mistake(Input("coco", *LVIS))


@mistake("size-order: stated wrongly")
def _(tmp):
    return Mistake(Input("kitti", *KITTI, {"size_order": "lhw"}), Input("kitti", *KITTI))


@mistake("partial-results")
def _(tmp):
    half = [path.stem for path in sorted(KITTI[1].iterdir())][::2]
    for name in half:
        write(tmp / f"results/{name}.txt", (KITTI[1] / f"{name}.txt").read_text())
    split = write(tmp / "half.txt", "\n".join(half))
    meant = Input("kitti", *KITTI, {"split": str(split)})
    return Mistake(Input("kitti", KITTI[0], tmp / "results"), meant)


@mistake("no-2d-boxes")
def _(tmp):
    results = rewritten(KITTI[1], tmp, flat(lambda *_: [0, 0, 0, 0]))
    given = Input("kitti", KITTI[0], results)
    return Mistake(given, given._replace(options={"no_levels": True}))


@mistake("most-left-out")
def _(tmp):
    gt = rewritten(KITTI[0], tmp, lambda row: [*row[:2], 3, *row[3:]])
    return Mistake(Input("kitti", gt, KITTI[1]), Input("kitti", *KITTI, {"no_levels": True}))


@mistake("lidar-frame: both sides")
def _(tmp):
    change = solid(
        lambda h, w, length, x, y, z, yaw: [h, w, length, z, -x, h / 2 - y, -yaw - math.pi / 2]
    )
    sides = [
        rewritten(side, tmp / side.name, lambda r: r if r[0] == "DontCare" else change(r))
        for side in KITTI
    ]
    return Mistake(Input("kitti", *sides), Input("kitti", *KITTI))


@mistake("placeholder-2d-boxes")
def _(tmp):
    results = rewritten(KITTI_TRACKING[1], tmp, lambda row: [*row[:6], -1, -1, -1, -1, *row[10:]])
    given = Input("kitti-tracking", KITTI_TRACKING[0], results)
    return Mistake(given, given._replace(options={"protocol": "3d"}))


@mistake("no-3d-boxes")
def _(tmp):
    results = rewritten(KITTI_TRACKING[1], tmp, lambda row: row[:10])
    given = Input("kitti-tracking", KITTI_TRACKING[0], results, {"protocol": "3d"})
    return Mistake(given, Input("kitti-tracking", *KITTI_TRACKING))


def walkers(path, frames=range(1, 101), shift=0, ending="1,1", people=range(4), jitter=0):
    """People who walk to the right at 4 pixels a frame, written `shift` frames later."""
    rows = [
        f"{frame + shift},{n + 1},{n * 200 + frame * 4 + jitter},0,40,90,{ending}\n"
        for frame in frames
        for n in people
    ]
    return write(path, "".join(rows))


def tracked(path, frames=range(1, 101), ending="0.9,-1", **how):
    return walkers(path, frames, ending=ending, jitter=1, **how)


def joined(path, *files):
    return write(path, "".join(file.read_text() for file in files))


def on_frames(tmp, frames):
    """Sound labels and tracks, with just these frames, numbered from 1."""
    sides = walkers(tmp / "meant/gt.txt", frames), tracked(tmp / "meant/t.txt", frames)
    numbers = {str(frame): number for number, frame in enumerate(frames, 1)}
    rewritten(tmp / "meant", tmp / "meant", lambda row: [numbers[row[0]], *row[1:]], ",")
    return Input("mot", *sides)


def in_mot(tmp, meant_frames, gt=None, results=None, **options):
    sides = gt or walkers(tmp / "gt.txt"), results or tracked(tmp / "t.txt")
    return Mistake(Input("mot", *sides, options), on_frames(tmp, meant_frames))


@mistake("partial-results: a lower rate")
def _(tmp):
    return in_mot(tmp, range(1, 101, 3), results=tracked(tmp / "t.txt", range(1, 101, 3)))


@mistake("partial-results: every sixth frame dropped")
def _(tmp):
    frames = [frame for frame in range(1, 101) if frame % 6]
    return in_mot(tmp, frames, results=tracked(tmp / "t.txt", frames))


@mistake("frames-renumbered")
def _(tmp):
    every_third = on_frames(tmp, range(1, 101, 3))
    return Mistake(every_third._replace(gt=walkers(tmp / "gt.txt")))


@mistake("partial-results: a second half is missing")
def _(tmp):
    for name in "ab":
        walkers(tmp / f"gt/{name}.txt")
    tracked(tmp / "results/a.txt", range(52, 101), shift=-51)
    options = {"val_half": True, "seqmap": str(write(tmp / "seqmap", "a"))}
    meant = Input("mot", tmp / "gt", tmp / "results", options)
    return Mistake(Input("mot", tmp / "gt", tmp / "results"), meant)


@mistake("partial-results: the last images")
def _(tmp):
    def cats(images, **more):
        return [{"image_id": n, "category_id": 1, "bbox": [n, 0, 50, 50], **more} for n in images]

    def labels(name, images):
        gt = {"images": [{"id": n} for n in images], "categories": [{"id": 1, "name": "cat"}]}
        return write(tmp / name, json.dumps(gt | {"annotations": cats(images)}))

    results = write(tmp / "r.json", json.dumps(cats(range(70), score=0.9)))
    meant = Input("coco", labels("part.json", range(70)), results)
    return Mistake(Input("coco", labels("gt.json", range(100)), results), meant)


@mistake("image-size")
def _(tmp):
    options = {"names": str(SAMPLES / "yolo/classes.names"), "yolo": "score-last"}
    options["image_size"] = [640, 640]
    return Mistake(Input("voc", VOC[0], SAMPLES / "yolo/predictions", options))


@mistake("partial-results: cut short")
def _(tmp):
    return in_mot(tmp, range(1, 71), results=tracked(tmp / "t.txt", range(1, 71)))


@mistake("partial-results: a sequence")
def _(tmp):
    results = shutil.copytree(MOT[1], tmp / "results")
    (results / "street-3.txt").unlink()
    seqmap = write(tmp / "seqmap", "\n".join(path.stem for path in results.iterdir()))
    return Mistake(Input("mot", MOT[0], results), Input("mot", *MOT, {"seqmap": str(seqmap)}))


@mistake("partial-labels")
def _(tmp):
    return in_mot(tmp, range(1, 61), gt=walkers(tmp / "gt.txt", range(1, 61)))


@mistake("half-results")
def _(tmp):
    """People who stand still fit either half."""

    def standing(path, frames, x):
        rows = (f"{f},{n},{n * 200 + x},0,40,90,1,1\n" for f in frames for n in range(1, 5))
        return write(path, "".join(rows))

    half = standing(tmp / "t.txt", range(1, 50), 1)
    meant = Input("mot", standing(tmp / "half/gt.txt", range(1, 50), 0), half)
    return Mistake(Input("mot", standing(tmp / "gt.txt", range(1, 101), 0), half), meant)


@mistake("frame-range")
def _(tmp):
    return in_mot(tmp, range(1, 101), results=tracked(tmp / "t.txt", shift=-1))


@mistake("frame-offset")
def _(tmp):
    return in_mot(tmp, range(1, 101), results=tracked(tmp / "t.txt", shift=1))


@mistake("box-format: tracks")
def _(tmp):
    def corners(row):
        x, y, width, height = map(float, row[2:6])
        return [*row[:4], x + width, y + height]

    return Mistake(Input("mot", MOT[0], rewritten(MOT[1], tmp, corners, ",")), Input("mot", *MOT))


@mistake("gt-confidence")
def _(tmp):
    return in_mot(tmp, range(1, 101), gt=walkers(tmp / "gt.txt", ending="0.8,1"))


def two_classes(tmp, write_rows, name, first, second):
    ones = write_rows(tmp / "a.txt", ending=first, people=[0, 1])
    return joined(tmp / name, ones, write_rows(tmp / "b.txt", ending=second, people=[2, 3]))


@mistake("own-classes")
def _(tmp):
    return in_mot(tmp, range(1, 101), gt=two_classes(tmp, walkers, "gt.txt", "1,1", "1,3"))


@mistake("other-rules")
def _(tmp):
    gt = walkers(tmp / "gt.txt", ending="1,-1")
    return in_mot(tmp, range(1, 101), gt=gt, benchmark="MOT17")


@mistake("classes-ignored")
def _(tmp):
    people = tracked(tmp / "a.txt", ending="0.9,0")
    cars = tracked(tmp / "b.txt", ending="0.9,2", people=[7, 8])
    return in_mot(tmp, range(1, 101), results=joined(tmp / "t.txt", people, cars))


@mistake("ids-by-class")
def _(tmp):
    sides = [
        two_classes(tmp, rows, f"apart/{name}.txt", "1,1", "1,2")
        for rows, name in ((walkers, "gt"), (tracked, "t"))
    ]
    rewritten(tmp / "apart", tmp / "shared", lambda r: [r[0], int(r[1]) % 2, *r[2:]], ",")
    given = Input("mot", tmp / "shared/gt.txt", tmp / "shared/t.txt")
    return Mistake(given, Input("mot", *sides, {"multi_class": True}))


@mistake("ignored-regions")
def _(tmp):
    regions = walkers(tmp / "regions.txt", ending="0,0", people=[4])
    gt = joined(tmp / "gt.txt", walkers(tmp / "a.txt"), regions)
    return in_mot(tmp, range(1, 101), gt, tracked(tmp / "t.txt", people=range(5)))


def in_coco(tmp, change):
    results = write(tmp / "r.json", json.dumps([each | change(each) for each in load(COCO[1])]))
    return Mistake(Input("coco", COCO[0], results), Input("coco", *COCO))


@mistake("swapped-classes")
def _(tmp):
    return in_coco(tmp, lambda each: {"category_id": {1: 2, 2: 1, 3: 3}[each["category_id"]]})


@mistake("unknown-class: shifted ids")
def _(tmp):
    return in_coco(tmp, lambda each: {"category_id": each["category_id"] + 1})


@mistake("box-format: coco")
def _(tmp):
    def corners(x, y, width, height):
        return {"bbox": [x, y, x + width, y + height]}

    return in_coco(tmp, lambda each: corners(*each["bbox"]))


@mistake("image-ids")
def _(tmp):
    gt = load(COCO[0])
    ids = [image["id"] for image in gt["images"]]
    names = dict(zip(ids, reversed(ids), strict=True))
    gt["images"] = [image | {"file_name": f"{names[image['id']]}.jpg"} for image in gt["images"]]
    given, meant = in_coco(tmp, lambda each: {"image_id": names[each["image_id"]]})
    return Mistake(given._replace(gt=write(tmp / "gt.json", json.dumps(gt))), meant)


@mistake("score-column")
def _(tmp):
    options = {"yolo": "score-second", "names": str(SAMPLES / "yolo/classes.names")}
    given = Input("voc", VOC[0], SAMPLES / "yolo/predictions", options)
    return Mistake(given, given._replace(options=options | {"yolo": "score-last"}))


@mistake("category-ids")
def _(tmp):
    gt = load(LVIS[0])
    gt["categories"] += [{"id": -n, "name": f"spare {n}", "frequency": "r"} for n in range(1195)]
    results = [each | {"category_id": each["category_id"] + 1} for each in load(LVIS[1])]
    sides = (write(tmp / f"{n}.json", json.dumps(each)) for n, each in enumerate((gt, results)))
    return Mistake(Input("lvis", *sides, {"iou_type": "segm"}))


@mistake("corner-order")
def _(tmp):
    results = rewritten(DOTA[1], tmp, lambda row: [*row[:6], *row[8:], *row[6:8]])
    return Mistake(Input("dota", DOTA[0], results))


def in_nuscenes(field, change):
    def make(tmp):
        document = load(NUSCENES[1])
        for box in (box for boxes in document["results"].values() for box in boxes):
            box[field] = change(box[field])
        return Mistake(Input("nuscenes", NUSCENES[0], write(tmp / "r.json", json.dumps(document))))

    return make


MADE["sensor-frame"] = in_nuscenes("translation", lambda place: [v % 40 - 20 for v in place])
MADE["quaternion-order"] = in_nuscenes("rotation", lambda q: [*q[1:], q[0]])


@mistake("logit-scores")
def _(tmp):
    results = edited(WAYMO[1], tmp / "r.bin", lambda o: setattr(o, "score", 9 * o.score - 4))
    return Mistake(Input("waymo", WAYMO[0], results))


@mistake("sign-for-cyclist")
def _(tmp):
    meant = edited(WAYMO[1], tmp / "no-signs.bin", lambda each: each.label.type != 3)
    results = edited(meant, tmp / "r.bin", lambda o: setattr(o.label, "type", min(o.label.type, 3)))
    return Mistake(Input("waymo", WAYMO[0], results), Input("waymo", WAYMO[0], meant))


@mistake("frame-keys")
def _(tmp):
    gt = edited(WAYMO[0], tmp / "gt.bin", lambda each: each.context != b"made_up_5")
    meant = edited(WAYMO[1], tmp / "r.bin", lambda each: each.context != b"made_up_5")
    return Mistake(Input("waymo", gt, WAYMO[1]), Input("waymo", gt, meant))


@mistake("ambiguous-columns")
def _(tmp):
    def table(name, header):
        rows = [[r["image_id"], r["category_id"], *r["bbox"], r["score"]] for r in load(COCO[1])]
        return write(tmp / name, "\n".join(",".join(map(str, row)) for row in [[header], *rows]))

    given = table("r.csv", "image_id,category_id,x,y,w,h,score")
    return Mistake(Input("coco", COCO[0], given), Input("coco", *COCO))


@mistake("no-ids")
def _(tmp):
    results = rewritten(KITTI_TRACKING[1], tmp / "r", lambda row: [row[0], -1, *row[2:]])
    return Mistake(Input("kitti-tracking", KITTI_TRACKING[0], results))
