"""The inputs of benchmark.py: unpacked reference data, copies of it, and synthetic sets."""

import json
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pycocotools.mask import frPyObjects


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """The folder at `path`, made on first use."""
    if not path.exists():
        scratch = path.with_name(f"{path.name}.part")
        scratch.mkdir(parents=True, exist_ok=True)
        make(scratch)
        scratch.rename(path)
    return path


def unpacked(archive: Path, target: Path) -> Path:
    return made(target, zipfile.ZipFile(archive).extractall)


def tenfold(folder: Path, names: list[str] | None = None) -> Path:
    """Ten copies of each frame or sequence, under new names."""

    def copy(target: Path) -> None:
        for path in [folder / f"{name}.txt" for name in names] if names else folder.iterdir():
            for number in range(10):
                duplicate = shutil.copytree if path.is_dir() else shutil.copyfile
                duplicate(path, target / f"{number + 10}{path.name}")

    return made(folder.with_name(f"{folder.name}-x10{'-val' * bool(names)}"), copy)


def coco(reference: Path, work: Path, scale: int) -> list[Path]:
    script = [sys.executable, reference / "tools/make_coco_workload.py", "--scale", str(scale)]
    folder = made(work / f"coco-x{scale}", lambda out: subprocess.check_output([*script, out]))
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
