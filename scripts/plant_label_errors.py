"""Plant errors in real labels, and count how many reach the top of the list of suspects.

    python scripts/plant_label_errors.py REFERENCE

REFERENCE holds data/, as for benchmark.py. docs/explaining.md has the figures.
"""

import sys
from pathlib import Path

import numpy as np

import detbench
from detbench.analysis.causes import Outcomes

KINDS = ("missing", "misplaced", "misnamed")
SEEDS = range(5)


def planted(gt, counted, classes, size, column, random):
    """The labels with `size` errors of each kind, and the frame and row of each error."""
    chosen = random.choice(np.flatnonzero(counted), (len(KINDS), size), replace=False)
    box, label = gt[column].copy(), np.array(gt.classes, object)[gt.label]
    # A label moves by 25 to 50% of its length or width, along one of them.
    step, axis = (
        random.uniform(0.25, 0.5, size) * random.choice([-1, 1], size),
        random.integers(2, size=size),
    )
    for row, share, side in zip(chosen[1], step, axis, strict=True):
        if column == "box2d":
            box[row, [side, side + 2]] += share * (box[row, side + 2] - box[row, side])
        else:
            angle = box[row, 6] + side * np.pi / 2
            box[row, [0, 2]] += (
                share * box[row, 5 - side] * np.array([np.cos(angle), -np.sin(angle)])
            )
    for row in chosen[2]:
        label[row] = random.choice([name for name in classes if name != label[row]])
    kept = np.delete(np.arange(len(gt)), chosen[0])
    columns = {n: gt[n] for n in gt.columns if n not in ("box_area", "position")} | {column: box}
    arrays = {name: values[kept] for name, values in columns.items()}
    labels = detbench.Boxes.from_arrays(
        gt.frames[gt.frame[kept]], label[kept], frames=gt.frames, **arrays
    )
    return labels, chosen[0], [kept.searchsorted(rows) for rows in chosen[1:]]


def found(table, gt, removed, moved, column):
    """For each kind, how many of the planted errors the rows point to."""
    parts = ("x1", "y1", "x2", "y2") if column == "box2d" else ("x", "y", "z", "h", "w", "l", "yaw")
    missing = [row for row in table if row["kind"] == "missing"]
    boxes = np.array([[row[part] for part in parts] for row in missing]).reshape(-1, len(parts))
    iou = detbench.geometry.iou_2d if column == "box2d" else detbench.geometry.iou_3d
    same_frame = gt.frames[gt.frame[removed], None] == np.array([row["frame"] for row in missing])
    counts = [((iou(gt[column][removed], boxes) > 0.3) & same_frame).any(axis=1).sum()]
    for kind, rows in zip(KINDS[1:], moved, strict=True):
        counts.append(
            np.isin(rows, [row["label_row"] for row in table if row["kind"] == kind]).sum()
        )
    return counts


def trial(name, gt, models, size, column, **options):
    first = detbench.evaluate(name, gt, models[0][0], layout=models[0][1], **options)
    outcomes, shares = Outcomes.of(first), {1: [], len(models): []}
    classes = sorted({first.boxes.gt.classes[at] for at in first.boxes.gt.label[outcomes.counted]})
    results = [
        detbench.evaluate(name, gt, path, layout=own, **options).boxes.results
        for path, own in models
    ]
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        labels, removed, moved = planted(
            first.boxes.gt, outcomes.counted, classes, size, column, random
        )
        runs = [detbench.evaluate(name, labels, boxes, diagnose=False) for boxes in results]
        for number, own in shares.items():
            table = runs[0].table("suspects", others=runs[1:number]).slice(0, 3 * size).to_pylist()
            own.append(found(table, first.boxes.gt, removed, moved, column))
    for number, own in shares.items():
        cells = " | ".join(f"{share:.0%}" for share in np.mean(own, axis=0) / size)
        print(f"| {name}, {outcomes.counted.sum():,} labels | {size} | {number} | {cells} |")


def main(data: Path) -> None:
    print(
        "| labels | errors of each kind | models | missing | misplaced | misnamed |\n"
        + "|---" * 6
        + "|"
    )
    kitti = data / "kitti-object"
    models = [(kitti / "point-gnn.zip", None), (kitti / "frustum-pointnets-a.zip", None)]
    models.append((kitti / "pointpillars.zip", detbench.Layout(size_order="lhw")))
    trial("kitti", kitti / "label_2.zip", models, 100, "box3d", split=kitti / "val.txt")
    gt = data / "coco/val2017_100_boxes_gt.json"
    models = [(path, None) for path in sorted((data / "coco").glob("val2017_100*yolact*"))]
    trial("coco", gt, models, 15, "box2d")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1], "data").is_dir():
        sys.exit("give the folder of real data, which docs/contributing.md describes")
    main(Path(sys.argv[1]) / "data")
