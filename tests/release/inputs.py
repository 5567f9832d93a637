"""The evaluations behind the files in `stored`, which stand for what users have kept.

Only public names are used, so that a released version can write what `stored` lacks:
`PYTHONPATH=tests python -m release.inputs`. A file that exists is never written again.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

from support import (
    ARGOVERSE2,
    COCO,
    CONFIGS,
    DOTA,
    KITTI,
    KITTI_TRACKING,
    LIDAR,
    LVIS,
    MOT,
    MOTS,
    NUSCENES,
    NUSCENES_TRACKING,
    SAMPLES,
    VOC,
    WAYMO,
    run,
)

import detbench

STORED = Path(__file__).parent / "stored"
# The benchmarks whose samples are stored with no option, as a run and as Parquet.
PLAIN = {
    "nuscenes": NUSCENES,
    "nuscenes-tracking": NUSCENES_TRACKING,
    "waymo": WAYMO,
    "waymo-tracking": WAYMO,
    "argoverse2": ARGOVERSE2,
    "dota": DOTA,
    "mots": MOTS,
    "lvis": LVIS,
}
# The arguments of `detbench convert`, by the name of the Parquet file.
CONVERTED = {
    "kitti-gt": ("kitti", "gt", KITTI[0]),
    "kitti-results": ("kitti", "results", KITTI[1]),
    "openpcdet-gt": ("openpcdet", "gt", LIDAR[0]),
    "openpcdet-results": ("openpcdet", "results", LIDAR[1]),
    "mot-gt": ("mot", "gt", MOT[0]),
    "mot-results": ("mot", "results", MOT[1]),
    "kitti-tracking-gt": ("kitti-tracking", "gt", KITTI_TRACKING[0]),
    "kitti-tracking-results": ("kitti-tracking", "results", KITTI_TRACKING[1]),
}
for _name, (_gt, _results) in PLAIN.items():
    CONVERTED[f"{_name}-gt"] = (_name, "gt", _gt)
    CONVERTED[f"{_name}-results"] = (_name, "results", "--gt", _gt, _results)


def parquet(name):
    return [STORED / f"{name}-{side}.parquet" for side in ("gt", "results")]


def masks():
    """Triangles, each found a little further to the right than the last."""

    def shape(image, left):
        return {
            "image_id": image,
            "category_id": 1,
            "bbox": [left, 5, 40, 40],
            "segmentation": [[left, 5, left + 40, 5, left + 40, 45]],
        }

    gt = {
        "images": [{"id": image, "width": 100, "height": 50} for image in range(1, 7)],
        "categories": [{"id": 1, "name": "sail"}],
        "annotations": [shape(i, 10) | {"id": i, "area": 800, "iscrowd": 0} for i in range(1, 7)],
    }
    return gt, [shape(image, 9 + 2 * image) | {"score": image / 10} for image in range(1, 7)]


def _by_command(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        run(*arguments, "--save", Path(folder, "a.run"))
        return detbench.load_run(Path(folder, "a.run"))


RUNS = {
    "kitti": lambda: detbench.evaluate_kitti(*KITTI, split=range(6), slices=["distance=0,30"]),
    "coco": lambda: detbench.explain(detbench.evaluate_coco(*COCO)),
    "voc": lambda: detbench.evaluate_voc(*VOC),
    "mot": lambda: detbench.evaluate_mot(*MOT),
    "kitti-tracking": lambda: detbench.evaluate_kitti_tracking(*KITTI_TRACKING, slices=["size"]),
    "kitti-tracking-3d": lambda: detbench.evaluate_kitti_tracking(*KITTI_TRACKING, protocol="3d"),
    "ab3dmot": lambda: detbench.evaluate_kitti_tracking(*KITTI_TRACKING, protocol="ab3dmot"),
    "masks": lambda: detbench.evaluate_coco(*masks(), iou_type="segm"),
    "lidar": lambda: detbench.evaluate_kitti(*LIDAR, config=CONFIGS / "lidar-only.toml"),
    "kitti-shards": lambda: detbench.evaluate_kitti(*parquet("kitti")),
    "mot-shards": lambda: detbench.evaluate_mot(*parquet("mot")),
    "classifier": lambda: _by_command(
        "classify", SAMPLES / "classifier.csv", "--label", "is_car", "--score", "p_car"
    ),
    **{name: partial(detbench.evaluate, name, *files) for name, files in PLAIN.items()},
}


def _store():
    from release import surface

    for name, arguments in CONVERTED.items():
        if not (STORED / f"{name}.parquet").exists():
            run("convert", *arguments, STORED / f"{name}.parquet")
    for name, score in RUNS.items():
        if not (STORED / f"format-1-{name}.run").exists():
            detbench.save_run(score(), STORED / f"format-1-{name}.run")
    if not (STORED / "format-1-kitti.json").exists():
        (STORED / "format-1-kitti.json").write_text(RUNS["kitti"]().to_json())
    if not (STORED / "surface.json").exists():
        with tempfile.TemporaryDirectory() as folder:
            found = {
                "python": surface.python_names(),
                "commands": surface.commands(),
                "json": surface.json_keys(Path(folder)),
            }
        (STORED / "surface.json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    _store()
