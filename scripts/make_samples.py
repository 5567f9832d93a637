"""Write the synthetic files in data_samples/. Nothing in them comes from a real data set.

python scripts/make_samples.py [FOLDER]
"""

import json
import sys
from itertools import cycle
from pathlib import Path

import numpy as np
from sample_argoverse2 import argoverse2_sample
from sample_nuscenes import nuscenes_sample
from sample_sensors import sensor_sample
from sample_shapes import dota_sample, lvis_sample, mots_sample
from sample_waymo import waymo_sample

SIZES = {"Car": (1.5, 1.65, 3.9), "Pedestrian": (1.75, 0.65, 0.85), "Cyclist": (1.7, 0.6, 1.75)}
FOCAL, IMAGE = 720.0, (1242, 375)
FRAMES = 48
SEEN = 29  # the frame that has an image and a scan


def write(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def numbers(values: object, separator: str = " ") -> str:
    return separator.join(f"{value:.2f}" for value in np.ravel(values))


def image_box(box: np.ndarray) -> np.ndarray:
    """The image box around x, y, z, h, w, l, yaw, seen by a pinhole camera."""
    x, y, z, height, width, length, yaw = box
    u, v = np.array([1, 1, -1, -1]) * length / 2, np.array([1, -1, 1, -1]) * width / 2
    across, ahead = x + u * np.cos(yaw) + v * np.sin(yaw), z - u * np.sin(yaw) + v * np.cos(yaw)
    columns, rows = FOCAL * across / ahead + 610, FOCAL * np.outer([y - height, y], 1 / ahead) + 173
    return np.clip([columns.min(), rows.min(), columns.max(), rows.max()], 0, np.tile(IMAGE, 2))


def kitti_row(name: str, box: np.ndarray, state: str = "-1 -1") -> str:
    alpha = box[6] - np.arctan2(box[0], box[2])
    return f"{name} {state} {numbers([alpha, *image_box(box), *box[3:6], *box[:3], box[6]])}"


def random_object(rng: np.random.Generator, name: str) -> np.ndarray:
    ahead = 7 + (52 if name == "Car" else 36) * rng.random() ** 1.4
    yaw = rng.choice([-np.pi / 2, np.pi / 2, rng.uniform(-3, 3)]) + rng.normal(0, 0.1)
    size = SIZES[name] * rng.normal(1, 0.05, 3)
    return np.array([rng.uniform(-0.6, 0.6) * ahead, rng.normal(1.65, 0.08), ahead, *size, yaw])


def street(rng: np.random.Generator) -> list[tuple[str, np.ndarray]]:
    objects: list[tuple[str, np.ndarray]] = []
    for name in rng.choice(list(SIZES), 13, p=[0.46, 0.28, 0.26]):
        box = random_object(rng, name)
        if all(np.hypot(*(box - other)[[0, 2]]) > 4 for _, other in objects):
            objects.append((str(name), box))
    return objects


def detect(
    seed: int, objects: list, pedestrian_error: float
) -> list[tuple[str, np.ndarray, float]]:
    """Noisy boxes, worse with distance. One seed gives two detectors the same luck."""
    rng, found = np.random.default_rng(seed), []
    for name, box in objects:
        doubt = rng.uniform(0.3, 1.3) * (0.5 + box[2] / 45)
        scale = {"Car": 1.0, "Pedestrian": 0.7 * pedestrian_error, "Cyclist": 0.8}[name]
        error = rng.normal(0, [0.1, 0.04, 0.12, 0.04, 0.04, 0.09, 0.04]) * doubt * scale
        score = float(np.clip(1.08 - 0.4 * doubt + rng.normal(0, 0.08), 0.05, 0.99))
        luck = rng.random()
        if luck > 0.05:
            found.append(
                ("Pedestrian" if name == "Cyclist" and luck < 0.12 else name, box + error, score)
            )
        if luck > 0.96:
            found.append((name, box - error, score / 2))
    for name in rng.choice(list(SIZES), rng.poisson(1.5)):
        found.append((str(name), random_object(rng, name), float(rng.beta(2, 4))))
    return found


def lidar_row(name: str, box: np.ndarray) -> str:
    x, y, z, height, width, length, yaw = box
    lidar = [z, -x, height / 2 - y, length, width, height, -yaw - np.pi / 2]
    return f"{numbers(lidar)} {name.replace('Car', 'Vehicle')}"


def object_samples(root: Path, rng: np.random.Generator) -> None:
    names = [f"{frame:06d}" for frame in range(FRAMES)]
    scenes = [street(rng) for _ in names]
    for frame, (name, objects) in enumerate(zip(names, scenes, strict=True)):
        states = [f"0.00 {rng.choice(3, p=[0.7, 0.2, 0.1])}" for _ in objects]
        labels = [kitti_row(*each, state) for each, state in zip(objects, states, strict=True)]
        write(root / f"kitti/label_2/{name}.txt", labels)
        for model, error in (("baseline", 1.0), ("candidate", 1.8)):
            rows = [
                f"{kitti_row(n, box)} {score:.3f}"
                for n, box, score in detect(frame, objects, error)
            ]
            write(root / f"kitti/{model}/{name}.txt", rows)
        if frame < 8:
            write(root / f"lidar/labels/{name}.txt", [lidar_row(*each) for each in objects])
            rows = [
                f"{lidar_row(n, box)} {score:.3f}" for n, box, score in detect(frame, objects, 1)
            ]
            write(root / f"lidar/results/{name}.txt", rows)
    write(root / "kitti/val.txt", names)
    write(
        root / "kitti/tags.csv",
        ["frame,light", *(f"{n},{'night' if n > '000031' else 'day'}" for n in names)],
    )
    write(root / "kitti/drives.csv", ["frame,drive", *(f"{n},{int(n) // 4}" for n in names)])
    write(root / "kitti/lane.wkt", ["POLYGON ((-6 0, 6 0, 6 60, -6 60, -6 0))"])
    projection = np.array([[FOCAL, 0, 610, 0], [0, FOCAL, 173, 0], [0, 0, 1, 0]])
    sensor_sample(root / "kitti", names[SEEN], scenes[SEEN], projection, IMAGE)
    image_samples(root, names[:6], scenes[:6])


def image_samples(root: Path, names: list[str], scenes: list) -> None:
    """The same six images as COCO, VOC and YOLO files."""
    classes, annotations, results = list(SIZES), [], []
    for frame, (name, objects) in enumerate(zip(names, scenes, strict=True)):
        labels = [(n, image_box(box).round()) for n, box in objects]
        found = [
            (n, image_box(box).round(1), round(s, 3)) for n, box, s in detect(frame, objects, 1)
        ]

        def coco(label: str, box: np.ndarray, frame: int = frame) -> dict:
            bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).round(1).tolist()]
            return {"image_id": frame, "category_id": classes.index(label) + 1, "bbox": bbox}

        def yolo(label: str, box: np.ndarray) -> str:
            fractions = np.r_[(box[:2] + box[2:]) / 2, box[2:] - box[:2]] / np.tile(IMAGE, 2)
            return f"{classes.index(label)} " + " ".join(f"{value:.6f}" for value in fractions)

        annotations += [coco(*each) for each in labels]
        results += [coco(n, box) | {"score": score} for n, box, score in found]
        write(root / f"yolo/labels/{name}.txt", [yolo(*each) for each in labels])
        write(root / f"yolo/predictions/{name}.txt", [f"{yolo(n, box)} {s}" for n, box, s in found])
        write(root / f"voc/results/{name}.txt", [f"{n} {s} {numbers(box)}" for n, box, s in found])
        corners = "<xmin>{:.0f}</xmin><ymin>{:.0f}</ymin><xmax>{:.0f}</xmax><ymax>{:.0f}</ymax>"
        items = [
            f"<object><name>{n}</name><bndbox>{corners.format(*b)}</bndbox></object>"
            for n, b in labels
        ]
        size = f"<size><width>{IMAGE[0]}</width><height>{IMAGE[1]}</height></size>"
        write(root / f"voc/Annotations/{name}.xml", ["<annotation>", size, *items, "</annotation>"])
    for number, each in enumerate(annotations, 1):
        each |= {"id": number, "iscrowd": 0, "area": each["bbox"][2] * each["bbox"][3]}
    document = {
        "info": {"description": "synthetic"},
        "images": [
            {"id": i, "file_name": f"{n}.png", "width": IMAGE[0], "height": IMAGE[1]}
            for i, n in enumerate(names)
        ],
        "categories": [{"id": number, "name": n} for number, n in enumerate(classes, 1)],
        "annotations": annotations,
    }
    write(root / "coco/gt.json", [json.dumps(document)])
    write(root / "coco/results.json", [json.dumps(results)])
    write(root / "yolo/classes.names", classes)


def follow(
    rng: np.random.Generator, paths: list, slip: float
) -> list[tuple[int, int, str, np.ndarray]]:
    """A tracker's rows: it drops frames, changes ids and invents one short track."""
    rows, spare = [], 100
    ghost = [
        ("Car", [(frame, random_object(np.random.default_rng(1), "Car")) for frame in range(5, 9)])
    ]
    for number, (name, path) in enumerate(paths + ghost, 1):
        for frame, box in path:
            if rng.random() < slip:
                number, spare = spare, spare + 1
            if rng.random() > 4 * slip:
                rows.append((frame, number, name, box + rng.normal(0, 0.04, 7)))
    return sorted(rows, key=lambda row: row[:2])


def mot_row(frame: int, number: int, box: np.ndarray, ending: str) -> str:
    corners = image_box(box)
    return f"{frame + 1},{number},{numbers([corners[:2], corners[2:] - corners[:2]], ',')},{ending}"


def tracking_samples(root: Path, rng: np.random.Generator, length: int = 30) -> None:
    for sequence in range(6):
        paths = []
        for name, box in street(rng)[:5]:
            velocity = np.array([rng.normal(0, 0.04), 0, rng.uniform(0, 0.2), 0, 0, 0, 0])
            frames = range(rng.integers(6), length - rng.integers(6))
            paths.append((name, [(frame, box + frame * velocity) for frame in frames]))
        truth = [(f, i, name, box) for i, (name, path) in enumerate(paths, 1) for f, box in path]
        street_name = f"street-{sequence + 1}"
        write(
            root / f"mot/gt/{street_name}/gt/gt.txt",
            [mot_row(f, i, b, "1,1,1") for f, i, _, b in truth],
        )
        write(root / f"mot/gt/{street_name}/seqinfo.ini", ["[Sequence]", f"seqLength={length}"])
        for tracker, slip in (("steady", 0.01), ("jumpy", 0.04)):
            rows = [mot_row(f, i, b, "1,-1,-1,-1") for f, i, _, b in follow(rng, paths, slip)]
            write(root / f"mot/{tracker}/{street_name}.txt", rows)
        if sequence < 2:
            labels = [
                f"{f} {i} {kitti_row(n, b, '0 0')}"
                for f, i, n, b in sorted(truth, key=lambda r: r[:2])
            ]
            write(root / f"kitti-tracking/label_02/{sequence:04d}.txt", labels)
            rows = [
                f"{f} {i} {kitti_row(n, b)} {rng.uniform(0.4, 1):.2f}"
                for f, i, n, b in follow(rng, paths, 0.02)
            ]
            write(root / f"kitti-tracking/tracker/{sequence:04d}.txt", rows)


def table_samples(root: Path, rng: np.random.Generator, length: int = 20) -> None:
    """Labels and tracks of one's own, as CSV in a LiDAR's axes."""

    def row(drive: str, frame: int, number: int, name: str, box: np.ndarray) -> str:
        *values, kind = lidar_row(name, box).split()
        return ",".join([drive, str(frame), str(number), kind, *values])

    header = "drive,frame,track_id,class,x,y,z,length,width,height,yaw"
    labels, results = [f"{header},weather"], [f"{header},score"]
    for place in range(6):
        drive, weather, paths = f"drive-{place + 1}", ("sun", "rain")[place % 2], []
        for name, box in street(rng)[:6]:
            velocity = np.array([rng.normal(0, 0.04), 0, rng.uniform(0, 0.9), 0, 0, 0, 0])
            paths.append((name, [(frame, box + frame * velocity) for frame in range(length)]))
        truth = [(f, i, name, box) for i, (name, path) in enumerate(paths, 1) for f, box in path]
        labels += [f"{row(drive, *box)},{weather}" for box in sorted(truth, key=lambda r: r[:2])]
        tracks = follow(rng, paths, 0.01 + 0.02 * (weather == "rain"))
        results += [f"{row(drive, *box)},{rng.uniform(0.4, 1):.3f}" for box in tracks]
    write(root / "labels.csv", labels)
    write(root / "results.csv", results)


def bdd100k_sample(root: Path, rng: np.random.Generator, length: int = 12) -> None:
    """Scalabel's JSON: a file of labels for each video, and one file of all the results."""
    names = cycle(["pedestrian", "rider", "car", "bus", "truck", "train", "motorcycle", "bicycle"])

    def frames(video: str, rows: list) -> list[str]:
        labels = [[] for _ in range(length)]
        for frame, number, name, box in rows:
            corners = dict(zip(("x1", "y1", "x2", "y2"), image_box(box).round(1), strict=True))
            labels[frame].append({"id": str(number), "category": name.lower(), "box2d": corners})
        return [
            json.dumps({"videoName": video, "frameIndex": frame, "labels": own})
            for frame, own in enumerate(labels)
        ]

    results = []
    for video in (f"road-{number}" for number in range(1, 7)):
        step = np.array([0, 0, 0.2, 0, 0, 0, 0])
        paths = [
            (next(names), [(f, b + f * step) for f in range(length)]) for _, b in street(rng)[:4]
        ]
        gt = [(f, i, name, box) for i, (name, path) in enumerate(paths, 1) for f, box in path]
        write(root / f"labels/{video}.json", ["[", ",\n".join(frames(video, gt)), "]"])
        results += frames(video, follow(rng, paths, 0.02))
    write(root / "results.json", ["[", ",\n".join(results), "]"])


def classifier_sample(root: Path, rng: np.random.Generator) -> None:
    classes, rows = ["car", "truck", "bus"], []
    for truth in rng.choice(3, 120, p=[0.6, 0.25, 0.15]):
        odds = np.exp(rng.normal(0, 1, 3) + 2 * (np.arange(3) == truth))
        shares = ",".join(f"{share:.4f}" for share in odds / odds.sum())
        rows.append(f"{classes[truth]},{classes[odds.argmax()]},{shares},{int(truth == 0)}")
    write(root / "classifier.csv", ["truth,guess,p_car,p_truck,p_bus,is_car", *rows])


def export_sample(root: Path, rng: np.random.Generator) -> None:
    """The baseline detector after an export, with rounding noise and a score floor of 0.3."""
    for path in sorted((root / "baseline").glob("*.txt")):
        rows = []
        for name, *fields in map(str.split, path.read_text().splitlines()):
            values = np.array(fields[2:], float) + rng.normal(0, 0.005, 13)
            if values[-1] >= 0.3:
                rows.append(f"{name} -1 -1 {numbers(values[:-1])} {min(values[-1], 1):.3f}")
        write(root / "export" / path.name, rows)


def main(root: Path) -> None:
    object_samples(root, np.random.default_rng(1))
    export_sample(root / "kitti", np.random.default_rng(9))
    tracking_samples(root, np.random.default_rng(2))
    table_samples(root / "own", np.random.default_rng(8))
    bdd100k_sample(root / "bdd100k", np.random.default_rng(10))
    classifier_sample(root, np.random.default_rng(3))
    nuscenes_sample(root / "nuscenes", np.random.default_rng(4))
    waymo_sample(root / "waymo", np.random.default_rng(15))
    argoverse2_sample(root / "argoverse2", np.random.default_rng(16))
    dota_sample(root / "dota", np.random.default_rng(5))
    mots_sample(root / "mots", np.random.default_rng(6))
    lvis_sample(root / "lvis", np.random.default_rng(7))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "data_samples")
