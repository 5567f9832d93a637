"""Parquet data sets in parts, with sequences, and damaged."""

import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ARGOVERSE2, DOTA, KITTI, LVIS, as_is, codes, load, refusal, run, scored, write

import detbench
from detbench.api import files
from detbench.pipeline import units

QUAD = "0 0 10 0 10 10 0 10"
CORNERS = ("x1", "y1", "x2", "y2")


def table(path, rows, **more):
    """A file from rows of (sequence, frame, left edge), without the sequences if they are None."""
    sequence, frame, left = map(list, zip(*rows, strict=True))
    columns = {"frame": frame, "class": ["car"] * len(rows), "score": [1.0] * len(rows)}
    columns |= dict(zip(CORNERS, np.array([[x, 0, x + 50, 50] for x in left]).T, strict=True))
    columns |= {"sequence": sequence} if any(sequence) else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({k: v for k, v in (columns | more).items() if v is not None}), path)
    return path


def test_parts_keep_their_classes(tmp_path):
    write(tmp_path / "r/Task1_plane.txt", f"plane 0.9 {QUAD}")
    for name in ("plane", "ship"):
        labels = write(tmp_path / name / f"{name}.txt", f"{QUAD} {name} 0")
        run("convert", "dota", "gt", labels, tmp_path / f"gt/{name}.parquet")
    # The plane is found and the ship is missed.
    assert scored("dota", tmp_path / "gt", tmp_path / "r")["metrics"]["all/AP_11point"] == 0.5
    part = tmp_path / "gt/ship.parquet"
    pq.write_table(pq.read_table(part).replace_schema_metadata(), part)
    assert scored("dota", tmp_path / "gt", tmp_path / "r")["metrics"]["all/AP_11point"] == 0.5
    (tmp_path / "gt/plane.parquet").rename(tmp_path / "gt/_plane.parquet")
    assert "_plane.parquet holds converted" in refusal("dota", tmp_path / "gt", tmp_path / "r")


def test_parts_keep_their_maps(tmp_path):
    for log in ARGOVERSE2[0].iterdir():
        run("convert", "argoverse2", "gt", log, tmp_path / f"{log.name}.parquet")
    in_parts, whole = (scored("argoverse2", gt, ARGOVERSE2[1]) for gt in (tmp_path, ARGOVERSE2[0]))
    assert in_parts["metrics"] == whole["metrics"]


def test_parts_that_contradict_each_other_are_refused(tmp_path):
    for name, order in (("a", "hwl"), ("b", "lhw")):
        target = tmp_path / f"r/{name}.parquet"
        run("convert", "kitti", "results", KITTI[1], target, "--size-order", order)
    assert "differ in the layout" in refusal("kitti", KITTI[0], tmp_path / "r")
    for image, name in enumerate(("cat", "dog")):
        document = {"images": [{"id": image}], "categories": [{"id": 1, "name": name}]}
        document["annotations"] = [{"image_id": image, "category_id": 1, "bbox": [0, 0, 9, 9]}]
        labels = write(tmp_path / "gt.json", json.dumps(document))
        run("convert", "coco", "gt", labels, tmp_path / f"gt/{name}.parquet")
    assert "a number stands for" in refusal("coco", tmp_path / "gt", write(labels, "[]"))


def test_a_part_without_scores_is_refused_in_any_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "SHARD_ROWS", 1)
    labels = table(tmp_path / "gt.parquet", [(None, 0, 0), (None, 1, 0)])
    table(tmp_path / "r/a.parquet", [(None, 0, 0)])
    table(tmp_path / "r/b.parquet", [(None, 1, 0)], score=None)
    assert "has the columns score" in refusal("voc", labels, tmp_path / "r")


@pytest.mark.parametrize("shard_rows", [1, 1000])
@pytest.mark.parametrize(
    ("results", "ap"),
    [
        ([("A", 0, 100), ("B", 0, 0)], 0),
        ([("B", 0, 100), ("A", 0, 0)], 1),
        ([("B", 0, 100)], 0.5),
        ([("B", "000000", 100)], 0.5),
        ([("B", 0, 0)], 0),
    ],
)
def test_each_sequence_has_its_own_frames(results, ap, shard_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(units, "SHARD_ROWS", shard_rows)
    labels = table(tmp_path / "gt.parquet", [("A", 0, 0), ("B", 0, 100)])
    result = as_is("voc", labels, table(tmp_path / "r.parquet", results))
    assert (result["signature"]["frames"], result["metrics"]["car/AP_all"]) == (2, ap)


@pytest.mark.parametrize(
    ("labels", "results"),
    [
        ([("A", 0, 0), ("B", 0, 0)], [(None, 0, 0)]),
        ([(None, 0, 0)], [("A", 0, 0), ("B", 0, 0)]),
        ([("A", 0, 0)], [("B", 0, 0)]),
    ],
)
def test_sequences_that_cannot_be_paired_are_refused(labels, results, tmp_path):
    sides = table(tmp_path / "gt.parquet", labels), table(tmp_path / "r.parquet", results)
    assert "`sequence`" in refusal("voc", *sides)


@pytest.mark.parametrize("column", ["sequence", "scene"])
def test_distinct_frames_keep_their_names_and_are_resampled_by_drive(column, tmp_path):
    rows = [(None, frame, 0) for frame in range(18)]
    drives = {column: [f"drive {frame // 3}" for frame in range(18)]}
    labels, results = table(tmp_path / "gt.parquet", rows, **drives), tmp_path / "r.parquet"
    result = as_is("voc", labels, table(results, rows[:9]), "--interval")
    assert result["metrics"]["car/AP_all"] == 0.5 and "of 6 scenes" in str(result["notes"])
    assert result["signature"] == as_is("voc", table(labels, rows), results)["signature"]


def test_damage_is_refused_or_harmless(tmp_path):
    run("convert", "dota", "gt", DOTA[0], path := tmp_path / "gt.parquet")
    data, rng = path.read_bytes(), random.Random(0)
    expected = detbench.evaluate("dota", path, DOTA[1], diagnose=False).metrics
    assert pq.read_table(path, page_checksum_verification=True).num_rows
    for at in rng.sample(range(len(data)), 300):
        write(path, data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :])
        try:
            assert detbench.evaluate("dota", path, DOTA[1], diagnose=False).metrics == expected
        except detbench.DetbenchError:
            continue


@pytest.mark.parametrize("void", [None, np.nan])
def test_a_box_without_a_class_is_refused(void, tmp_path):
    rows = [(None, 0, 0), (None, 1, 0)]
    path = table(tmp_path / "a.parquet", rows, **{"class": [1.0, void]})
    assert "frame 1: a box has an empty or NaN class" in refusal("voc", path, path)
    with pytest.raises(detbench.DetbenchError, match="frame 1: a box has an empty or NaN class"):
        detbench.Boxes.from_table(pq.read_table(path))
    table(path, rows, **{"class": [1.0, void]} | {name: [0, 0] for name in CORNERS})
    assert scored("voc", path, path)["rows"]["gt"]["read"] == 1
    for labels in (["car", void], np.array(["car", void]), np.array([1, void], object), [1, void]):
        with pytest.raises(detbench.DetbenchError, match="label, row 1"):
            detbench.Boxes.from_arrays([0, 1], labels, box2d=[[0, 0, 9, 9]] * 2)


def test_convert_accounts_for_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_FRAMES_PER_BATCH", 3)
    labels, results = map(load, LVIS)
    labels["images"] = labels["images"][:8]
    images = {image["id"] for image in labels["images"]}
    kept = sum(result["image_id"] in images for result in results)
    gt, target = write(tmp_path / "mini.json", json.dumps(labels)), tmp_path / "r.parquet"
    done = run("convert", "lvis", "results", LVIS[1], target, "--gt", gt)
    account = f"Of the {len(results)} rows read, left out {len(results) - kept} (image not in"
    assert f"Wrote {kept} boxes" in done.stdout and account in done.stdout
    assert done.stderr.count("[larger-set]") == 1 and pq.read_table(target).num_rows == kept
    with pytest.warns(UserWarning) as caught:
        assert detbench.convert(LVIS[1], target, text_format="lvis", is_results=True, gt=gt) == kept
    assert "larger-set" in str(caught[0].message) and account in str(caught[1].message)
    assert "larger-set" not in codes(scored("lvis", gt, target))
