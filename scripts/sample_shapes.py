"""Made-up oriented boxes and masks in the formats of DOTA, MOTS and LVIS, for make_samples.py."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from pycocotools import mask

# Length and width in pixels.
AERIAL = {"plane": (110, 90), "ship": (90, 24), "small-vehicle": (34, 16)}
AERIAL_SIDE = 800
STREET = (90, 240)
# Each category's frequency, and how often it is drawn here.
THINGS = {
    "apple": ("f", 5),
    "bat_(animal)": ("r", 1),
    "cup": ("f", 5),
    "fork": ("f", 4),
    "kettle": ("c", 2),
    "ladle": ("c", 2),
    "thimble": ("r", 1),
    "wok": ("c", 0),
}
TABLE = (240, 320)


def write_all(root: Path, files: dict[str, list[str]]) -> None:
    for name, lines in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(line + "\n" for line in lines))


def corners(x: float, y: float, length: float, width: float, angle: float) -> np.ndarray:
    along, across = np.array([1, -1, -1, 1]) * length / 2, np.array([1, 1, -1, -1]) * width / 2
    cos, sin = np.cos(angle), np.sin(angle)
    return np.column_stack([x + along * cos - across * sin, y + along * sin + across * cos]).ravel()


def spaced(values: np.ndarray, digits: int) -> str:
    return " ".join(f"{value:.{digits}f}" for value in values)


def dota_sample(root: Path, rng: np.random.Generator) -> None:
    files = defaultdict(list, {"yolo/classes.names": list(AERIAL)})
    for number in range(8):
        image = f"P{number:04}"
        files[f"labelTxt/{image}.txt"] += ["imagesource:synthetic", "gsd:0.5"]
        for cell in rng.choice(25, 10, replace=False):
            name = list(AERIAL)[kind := rng.integers(3)]
            box = np.array(
                [*(90 + 155 * np.array(divmod(cell, 5))), *AERIAL[name], rng.random() * 3]
            )
            label = np.round(corners(*box) + rng.normal(0, 1, 8))
            shown = {"labels": [], "predictions": []}
            if rng.random() < 0.9:
                difficult = int(rng.random() < 0.1)
                files[f"labelTxt/{image}.txt"].append(f"{spaced(label, 0)} {name} {difficult}")
                shown["labels"].append(f"{kind} {spaced(label / AERIAL_SIDE, 6)}")
            for _ in range(rng.choice(3, p=[0.1, 0.75, 0.15])):
                error = rng.normal(0, 1, 5)
                found = corners(*box + error * [*[box[3] / 10] * 4, 0.1])
                score = f"{1 - np.abs(error).mean() / 2:.4f}"
                files[f"results/Task1_{name}.txt"].append(f"{image} {score} {spaced(found, 1)}")
                shown["predictions"].append(f"{kind} {spaced(found / AERIAL_SIDE, 6)} {score}")
            for side, lines in shown.items() if number < 3 else ():
                files[f"yolo/{side}/{image}.txt"] += lines
    write_all(root, files)


def ellipse(size: tuple[int, int], x: float, y: float, across: float, down: float) -> np.ndarray:
    rows, columns = np.indices(size)
    return ((columns - x) / across) ** 2 + ((rows - y) / down) ** 2 <= 1


def counts(pixels: np.ndarray) -> str:
    return mask.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()


def mots_rows(frame: int, objects: list[tuple[int, int, np.ndarray]]) -> list[str]:
    """Each object hides those after it, so that no masks overlap."""
    free, rows = np.ones(STREET, bool), []
    for number, kind, pixels in objects:
        if (pixels & free).any():
            rows.append(f"{frame} {number} {kind} {STREET[0]} {STREET[1]} {counts(pixels & free)}")
        free &= ~pixels
    return rows


def mots_sample(root: Path, rng: np.random.Generator, length: int = 8) -> None:
    files = defaultdict(list)
    for name in (f"{number:04}" for number in range(6)):
        files["evaluate_mots.seqmap.val"].append(f"{name} empty 000000 {length - 1:06}")
        kinds, tracks = [2, 2, 1, 1], [1, 2, 3, 4]
        starts = [
            np.array([rng.uniform(30, 180), rng.uniform(40, 65), *((20, 10), (5, 14))[kind - 1]])
            for kind in kinds
        ]
        speeds = rng.normal(0, 3, 4)
        for frame in range(length):
            labels, found = [], []
            for place, kind in enumerate(kinds):
                shape = starts[place] + [frame * speeds[place], 0, 0, 0]
                labels.append((1000 * kind + place, kind, ellipse(STREET, *shape)))
                tracks[place] += 4 * (rng.random() < 0.04)
                if rng.random() < 0.92:
                    guess = shape + rng.normal(0, 0.9, 4)
                    found.append((tracks[place], kind, ellipse(STREET, *guess)))
            labels.append((10000, 10, ellipse(STREET, 222, 18, 16, 14)))
            if rng.random() < 0.3:
                found.append((99, 1, ellipse(STREET, rng.uniform(170, 230), 16, 9, 5)))
            files[f"label_02/{name}.txt"] += mots_rows(frame, labels)
            files[f"tracker/{name}.txt"] += mots_rows(frame, found)
    write_all(root, files)


def lvis_result(rng: np.random.Generator, place: dict, shape: np.ndarray, score: float) -> dict:
    pixels = ellipse(TABLE, *shape * rng.normal(1, [0.01, 0.01, 0.08, 0.08]))
    outline = {"size": list(TABLE), "counts": counts(pixels)}
    box = mask.toBbox(outline).tolist()
    return {**place, "bbox": box, "score": round(score, 4), "segmentation": outline}


def lvis_sample(root: Path, rng: np.random.Generator) -> None:
    odds = np.array([weight for _, weight in THINGS.values()])
    images, labels, results = [], [], []
    turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    for image in range(1, 17):
        present = (1 + rng.choice(len(THINGS), 4, p=odds / odds.sum())).tolist()
        others = rng.permutation(sorted(set(range(1, len(THINGS) + 1)) - set(present))).tolist()
        lists = {"neg_category_ids": sorted(others[:2])}
        lists["not_exhaustive_category_ids"] = present[: image % 4 == 0]
        images.append({"id": image, "height": TABLE[0], "width": TABLE[1], **lists})
        for cell, category in enumerate([*present, others[0], others[2]]):
            radii = rng.choice([10, 25, 56]) * rng.uniform(0.9, 1.1, 2)
            shape = np.array([60 + 100 * (cell % 3), 62 + 116 * (cell // 3), *radii])
            place, is_there = {"image_id": image, "category_id": category}, cell < len(present)
            if is_there:
                points = (
                    shape[:2] + radii * np.column_stack([np.cos(turns), np.sin(turns)])
                ).round()
                box = [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
                outline = {
                    "area": round(3 * radii.prod()),
                    "segmentation": [points.ravel().tolist()],
                }
                labels.append({"id": len(labels) + 1, **place, "bbox": box, **outline})
            for _ in range(rng.choice(3, p=[0.1, 0.75, 0.15])):
                results.append(lvis_result(rng, place, shape, rng.uniform(0, 0.6) + 0.4 * is_there))
    categories = [
        {"id": number, "name": name, "frequency": frequency}
        for number, (name, (frequency, _)) in enumerate(THINGS.items(), 1)
    ]
    document = {"images": images, "categories": categories, "annotations": labels}
    write_all(root, {"gt.json": [json.dumps(document)], "results.json": [json.dumps(results)]})
