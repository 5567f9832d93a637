"""A weak model is never refused: real results get ever more noise, until they score about 0."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import load, run

import detbench

# Each benchmark's labels and results, under data/.
REAL = {
    "kitti": ("kitti-object/label_2.zip", "kitti-object/frustum-pointnets-a.zip"),
    "coco": ("coco/val2017_100_boxes_gt.json", "coco/val2017_100_yolact_base.json"),
    "mot": ("mot/MOT17-val_half.gt.zip", "mot/MOT17-val_half.BoostTrack.zip"),
    "kitti-tracking": ("kitti-tracking/label_02.zip", "kitti-tracking/ciwt.zip"),
    "nuscenes": ("nuscenes/mini-val.gt.zip", "nuscenes/mini-val.centerpoint.zip"),
    "waymo": ("waymo/kitti-object.gt.bin.gz", "waymo/kitti-object.pointpillars.bin.gz"),
    "dota": ("dota/val18.gt.zip", "dota/val18.helton.zip"),
}


def moved(columns, level, random):
    """Each box is shifted and resized by about `level` times its size."""
    size = len(columns["frame"])

    def noise():
        return level * random.normal(size=size)

    changed = {}
    for axis in "xy" if "x1" in columns else "":
        low, high = columns[f"{axis}1"], columns[f"{axis}2"]
        centre, side = (low + high) / 2 + (high - low) * noise(), (high - low) * np.exp(noise() / 4)
        changed |= {f"{axis}1": centre - side / 2, f"{axis}2": centre + side / 2}
    if "quad_x1" in columns:
        reach = np.hypot(*(columns[f"quad_{a}1"] - columns[f"quad_{a}3"] for a in "xy"))
        for axis, shift in (("x", reach * noise()), ("y", reach * noise())):
            changed |= {f"quad_{axis}{n}": columns[f"quad_{axis}{n}"] + shift for n in "1234"}
    if "yaw" in columns:
        changed |= {axis: columns[axis] + columns["l"] * noise() for axis in "xz"}
        changed |= {side: columns[side] * np.exp(noise() / 4) for side in "hwl"}
        changed |= {"y": columns["y"] + noise() / 4, "yaw": columns["yaw"] + noise()}
    return changed


def degraded(table, how, level, random):
    if how == "missed":
        # As text files would, the table still names the frames that have lost every box.
        keys = [name for name in ("sequence", "frame") if name in table.column_names]
        marks = table.group_by(keys).aggregate([])
        kept = table.filter(random.random(len(table)) < 0.01**level)
        return pa.concat_tables([kept, marks], promote_options="default")
    columns = {name: table[name].to_numpy() for name in table.column_names}
    changed = moved(columns, 2 * level**2, random) if how == "misplaced" else {}
    if how == "misnamed":
        names = columns["class"]
        others = random.choice(np.unique(names[np.not_equal(names, None)]), len(names))
        changed = {"class": np.where(random.random(len(names)) < level, others, names)}
    for name, values in changed.items():
        values = pa.array(values, table[name].type, mask=table["class"].is_null().to_numpy(False))
        table = table.set_column(table.column_names.index(name), name, values)
    return table


@pytest.mark.parametrize("benchmark", REAL)
def test_noise_is_never_refused(benchmark, reference, tmp_path):
    gt, results = (reference / "data" / path for path in REAL[benchmark])
    run("convert", benchmark, "results", results, tmp_path / "sound.parquet", "--gt", gt)
    table, random = pq.read_table(tmp_path / "sound.parquet"), np.random.default_rng(0)
    sound = detbench.evaluate(benchmark, gt, tmp_path / "sound.parquet")
    key, scores = sound.headline[0], {}
    for how in ("misplaced", "missed", "misnamed"):
        for level in (0.15, 0.3, 0.5, 1):
            pq.write_table(degraded(table, how, level, random), tmp_path / "weak.parquet")
            weak = detbench.evaluate(benchmark, gt, tmp_path / "weak.parquet")
            assert weak.signature["ground_truth"] == sound.signature["ground_truth"]
            scores[how, level] = weak.metrics[key]
    assert min(scores.values()) < 0.2 * sound.metrics[key]


def test_a_model_of_one_class_is_no_subset(reference):
    gt, results = (reference / "data" / path for path in REAL["coco"])
    for category in (1, 3):
        found = [each for each in load(results) if each["category_id"] == category]
        found = [each for each in found if each["score"] > 0.3]
        assert detbench.evaluate_coco(gt, found).signature["frames"] == 100
