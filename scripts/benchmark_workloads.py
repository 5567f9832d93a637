"""The inputs of benchmark.py: copies of the reference data, and synthetic sets."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from benchmark_harness import in_reference, made
from pycocotools.mask import frPyObjects

SHAPES = {"bbox": "boxes", "segm": "masks"}
LVIS_PER_IMAGE = 300


def tenfold(folder: Path, names: list[str] | None = None) -> Path:
    """Ten copies of each frame or sequence, under new names."""

    def copy(target: Path) -> None:
        for path in [folder / f"{name}.txt" for name in names] if names else folder.iterdir():
            for number in range(10):
                duplicate = shutil.copytree if path.is_dir() else shutil.copyfile
                duplicate(path, target / f"{number + 10}{path.name}")

    return made(folder.with_name(f"{folder.name}-x10{'-val' * bool(names)}"), copy)


def tenfold_videos(folder: Path) -> Path:
    """Ten copies of each of BDD100K's files, which hold their video's name."""

    def copy(target: Path) -> None:
        for path in folder.iterdir():
            for name in (f"{number}{path.stem}" for number in range(10)):
                (target / f"{name}.json").write_text(path.read_text().replace(path.stem, name))

    return made(folder.with_name(f"{folder.name}-x10"), copy)


def _generated(reference: Path, name: str, target: Path, *options: object) -> Path:
    def generate(folder: Path) -> None:
        script = in_reference(reference, f"tools/make_{name}_workload.py")
        subprocess.check_output([sys.executable, script, folder, *map(str, options)])

    return made(target, generate)


def nuscenes(reference: Path, work: Path, scale: float) -> Path:
    return _generated(reference, "nuscenes", work / f"nuscenes-x{scale}", "--scale", scale)


def waymo(reference: Path, work: Path, scale: float, clutter: int = 90) -> list[Path]:
    options = "--scale", scale, "--clutter", clutter
    folder = _generated(reference, "waymo", work / f"waymo-{scale}-{clutter}", *options)
    return [folder / "gt.bin", folder / "results.bin"]


def coco(reference: Path, work: Path, scale: int) -> list[Path]:
    folder = _generated(reference, "coco", work / f"coco-x{scale}", "--scale", scale)
    return [folder / "gt.json", folder / "results.json"]


def coco_masks(reference: Path, work: Path) -> list[Path]:
    """The box workload with a rounded mask in each result's box, as Detectron2 writes them."""
    gt, boxes = coco(reference, work, 1)

    def write(folder: Path) -> None:
        images = json.loads(gt.read_text())["images"]
        sizes = {image["id"]: (image["height"], image["width"]) for image in images}
        results, rng = json.loads(boxes.read_text()), np.random.default_rng(0)
        angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        for each in results:
            box = np.float32(each["bbox"])
            outline = box[:2] + box[2:] * (1 + circle * rng.uniform(0.85, 1, (len(circle), 1))) / 2
            (mask,) = frPyObjects([outline.ravel().tolist()], *sizes[each["image_id"]])
            # Detectors write their single-precision numbers out in full.
            each["bbox"], each["score"] = box.tolist(), float(np.float32(each["score"]))
            each["segmentation"] = mask | {"counts": mask["counts"].decode()}
        shutil.copyfile(gt, folder / "gt.json")
        (folder / "results.json").write_text(json.dumps(results))

    folder = made(work / "coco-masks-x1", write)
    return [folder / "gt.json", folder / "results.json"]


def lvis(reference: Path, work: Path, copies: int, iou_type: str) -> list[Path]:
    """Copies of the 100 images, whose results are filled up to 300 with those of other classes."""

    def make(folder: Path) -> None:
        gt, results = (
            json.loads(gzip.decompress(in_reference(reference, f"data/lvis/{name}").read_bytes()))
            for name in ("val100_gt.json.gz", "val100_synthetic.json.gz")
        )
        rng, listed = np.random.default_rng(0), []
        for image in gt["images"]:
            own = [each for each in results if each["image_id"] == image["id"]][:LVIS_PER_IMAGE]
            for at in rng.integers(len(own) or 1, size=(LVIS_PER_IMAGE - len(own)) * bool(own)):
                other = {"category_id": int(rng.integers(1, 1231)), "score": rng.random() / 10}
                own.append(own[at] | other)
            for each in own:
                # Detectors write their single-precision numbers out in full.
                box = (each["bbox"] + rng.random(4) / 2).astype(np.float32).tolist()
                score = float(np.float32(each["score"]))
                outline = {"segmentation": each["segmentation"]} if iou_type == "segm" else {}
                place = {"image_id": f"@{image['id']:06}@", "category_id": each["category_id"]}
                listed.append({**place, "bbox": box, "score": score, **outline})
        text = json.dumps(listed)[1:-1].replace('@",', ",")
        numbers = range(1, copies + 1)
        with open(folder / "results.json", "w") as file:
            for n in numbers:
                file.write(("," if n > 1 else "[") + text.replace('"@', str(n)))
            file.write("]")
        gt["images"] = [i | {"id": n * 10**6 + i["id"]} for n in numbers for i in gt["images"]]
        gt["annotations"] = [
            each | {"id": n * 10**6 + place, "image_id": n * 10**6 + each["image_id"]}
            for n in numbers
            for place, each in enumerate(gt["annotations"])
        ]
        (folder / "gt.json").write_text(json.dumps(gt))

    folder = made(work / f"lvis-{iou_type}-x{copies}", make)
    return [folder / "gt.json", folder / "results.json"]


def argoverse2(reference: Path, work: Path, logs: int) -> list[Path]:
    """Copies of one real log, with its synthetic results."""

    def copy_logs(target: Path) -> None:
        data = in_reference(reference, "data/argoverse2")
        (log,) = (data / "one-log").iterdir()
        table, tables = pa.ipc.open_file(data / "one-log.synthetic.feather").read_all(), []
        for name in (f"{log.name}-{number:03}" for number in range(logs)):
            folder = target / "val" / name
            shutil.copytree(log, folder, copy_function=shutil.copyfile)
            # av2 demands the ground's height, which changes no score.
            (folder / "map").chmod(0o755)
            np.save(folder / f"map/{name}_ground_height_surface____PIT.npy", np.zeros((2, 2), "f2"))
            similarity = '{"R": [1, 0, 0, 1], "t": [0, 0], "s": 1}'
            (folder / f"map/{name}___img_Sim2_city.json").write_text(similarity)
            own = pa.repeat(name, len(table))
            tables.append(table.drop_columns("log_id").append_column("log_id", own))
        whole = pa.concat_tables(tables).replace_schema_metadata()
        with pa.ipc.new_file(target / "results.feather", whole.schema) as writer:
            writer.write_table(whole)

    folder = made(work / f"argoverse2-x{logs}", copy_logs)
    return [folder / "val", folder / "results.feather"]


def _cars(rng: np.random.Generator, count: int, side: float) -> np.ndarray:
    """Rows of alpha, x1, y1, x2, y2, h, w, l, x, y, z, yaw, scattered over a square."""
    x, z, yaw = rng.uniform([0, 0, -3], [side, side, 3], (count, 3)).T
    fixed = np.broadcast_to([1.5, 1.7, 4.0], (count, 3))
    image = np.column_stack([x, z, x + 3, z + 3]) * 20
    return np.column_stack([yaw, image, fixed, x, np.full(count, 1.6), z, yaw])


def crowded(work: Path, boxes: int) -> Path:
    """One frame of this many boxes a side, each near a few others, as KITTI and as MOT files."""

    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        labels = _cars(rng, boxes, 4 * boxes**0.5)
        for name, rows in (("gt", labels), ("results", labels + rng.normal(0, 0.1, labels.shape))):
            scored = np.column_stack([rows, rng.random(boxes)])
            np.savetxt(folder / f"kitti-{name}.txt", scored, "Car 0 0" + " %.3f" * 13)
            tracks = np.column_stack([np.arange(boxes), rows[:, 1:3], rows[:, 3:5] - rows[:, 1:3]])
            np.savetxt(folder / f"mot-{name}.txt", tracks, "1,%d" + ",%.3f" * 4)

    return made(work / f"crowded-{boxes}", write)


def fresh_ids(work: Path) -> list[Path]:
    """1,000 frames of 100 boxes, with a new tracker id on every box."""

    def write(folder: Path) -> None:
        frame, place = np.divmod(np.arange(100_000), 100)
        for name, ids in (("gt", place), ("results", np.arange(100_000))):
            rows = np.column_stack([frame + 1, ids, place * 15])
            np.savetxt(folder / f"{name}.txt", rows, "%d,%d,%d,0,50,100")

    folder = made(work / "fresh-ids", write)
    return [folder / "gt.txt", folder / "results.txt"]


def fleet(work: Path, frames: int = 1_000_000, per_file: int = 20_000) -> list[Path]:
    """Parquet data sets with 7 labels and 10 detections in every frame."""
    fields = ["alpha", "x1", "y1", "x2", "y2", "h", "w", "l", "x", "y", "z", "yaw"]
    classes = pa.array(["Car", "Pedestrian", "Cyclist"])

    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        for start in range(0, frames, per_file):
            boxes, kind = (
                _cars(rng, 10 * per_file, 50),
                rng.choice(3, 10 * per_file, p=[0.7, 0.2, 0.1]),
            )
            frame, place = np.divmod(np.arange(10 * per_file), 10)
            real, found = place < 7, boxes + rng.normal(0, 0.08, boxes.shape)
            extras = {
                "gt": {"occlusion": rng.integers(3, size=len(frame))},
                "results": {"score": rng.random(len(frame)) + 0.5 * real},
            }
            for side, rows, keep in (("gt", boxes, real), ("results", found, place >= 0)):
                columns = {"frame": frame + start, "class": classes.take(kind), **extras[side]}
                table = pa.table(
                    columns | dict(zip(fields, rows.T.astype(np.float32), strict=True))
                )
                (folder / side).mkdir(exist_ok=True)
                pq.write_table(table.filter(keep), folder / side / f"{start:08d}.parquet", 1 << 16)

    folder = made(work / f"fleet-{frames}", write)
    return [folder / "gt", folder / "results"]


def tables(work: Path) -> Path:
    """Half a million LiDAR labels and a million tracked results, as CSV and as Parquet."""

    def make(folder: Path) -> None:
        rng = np.random.default_rng(0)
        drive, frame, track = np.indices((100, 200, 50)).reshape(3, -1)
        low, high = [-70, -70, -1.2, 3.5, 1.6, 1.4, -3], [70, 70, -0.6, 5, 2, 1.9, 3]
        box = rng.uniform(low, high, (100, 50, 7))[drive, track]
        box[:, 0] += frame / 20
        names = np.array(["robot", "pallet", "cart"])[track % 3]
        columns = {"sequence": np.char.add("drive-", drive.astype(str)), "frame": frame}
        columns |= {"id": track, "class": names}
        found = box + rng.normal(0, 0.08, box.shape)
        score = (rng.uniform(0, 0.7, len(box)) + 0.3 * (track < 25)).round(4)
        parts = ("x", "y", "z", "l", "w", "h", "yaw")
        gt = pa.table(columns | dict(zip(parts, box.round(3).T, strict=True))).filter(track < 25)
        results = pa.table(columns | dict(zip(parts, found.round(3).T, strict=True), score=score))
        for name, table in (("gt", gt), ("results", results)):
            pa.csv.write_csv(table, folder / f"{name}.csv")
            pq.write_table(table, folder / f"{name}.parquet")

    return made(work / "tables", make)
