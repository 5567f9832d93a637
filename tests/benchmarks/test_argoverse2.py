"""Argoverse 2: the naive twin, the region of interest, and tables as users save them."""

import json
import shutil

import naive_driving as naive
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import distance_transform_edt
from scipy.spatial.transform import Rotation
from support import (
    ARGOVERSE2,
    WAYMO,
    advice,
    close,
    codes,
    followed,
    refusal,
    refused_for,
    run,
    scored,
    write,
)

import detbench

SPLIT, RESULTS = ARGOVERSE2
LIDAR = detbench.Layout(axes="lidar", origin="center", size_order="lwh")


def read(path):
    return pa.ipc.open_file(pa.BufferReader(path.read_bytes())).read_all()


def save(table, path, compression=None):
    table, options = pa.table(table), pa.ipc.IpcWriteOptions(compression=compression)
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table, 50)
    return path


def with_column(table, name, change):
    return table.drop_columns(name).append_column(name, change(table[name].combine_chunks()))


@pytest.fixture
def edited(tmp_path):
    return lambda name, change: save(
        with_column(read(RESULTS), name, change), tmp_path / "a.feather"
    )


def boxes(rows, **columns):
    own = {name: [row[name] for row in rows] for name in columns}
    solids = [[*row["centre"], 4, 2, 2, 0] for row in rows]
    return detbench.Boxes.from_arrays([row["frame"] for row in rows], "BUS", box3d=solids, **own)


@pytest.mark.parametrize("seed", range(12))
def test_the_score_and_a_resample_equal_the_naive_twin(seed):
    random = np.random.default_rng(seed)
    gt, results = (
        [
            {
                "frame": at % 3,
                "centre": random.integers(9, size=3) / [2, 4, 4],
                "score": random.random(),
            }
            for at in range(size)
        ]
        for size in (10, int(random.integers(3, 25)))
    )
    options = {"no_roi": True, "layout": LIDAR, "gt_layout": LIDAR, "diagnose": False}
    result = detbench.evaluate("argoverse2", boxes(gt), boxes(results, score=1), **options)
    expected = naive.argoverse(gt, results)
    assert {field: result.metrics[f"BUS/{field}"] for field in expected} == close(expected)
    drawn = [
        [
            row | {"frame": new}
            for new, old in enumerate([0, 0, 2])
            for row in side
            if row["frame"] == old
        ]
        for side in (gt, results)
    ]
    resampled = result.ledgers[""].resample(np.array([[2, 0, 1]]))
    assert {field: resampled[f"BUS/{field}"][0] for field in expected} == close(
        naive.argoverse(*drawn)
    )


def poses(names, turns, places):
    values = np.c_[turns.as_quat()[:, [3, 0, 1, 2]], places].T
    return dict(zip(("qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m"), values, strict=True)) | names


def test_the_region_equals_a_distance_transform_at_any_rotation(tmp_path):
    random, size = np.random.default_rng(3), 1500
    outlines = [np.array([[100.5, 200.5], [103, 201], [101, 204]])]
    outlines += [np.array([125, 225]) + random.uniform(-12, 12, (5, 2)), outlines[0] + 46]
    areas = {
        at: {"area_boundary": [{"x": x, "y": y} for x, y in own]} for at, own in enumerate(outlines)
    }
    write(tmp_path / "log/map/log_map_archive_a.json", json.dumps({"drivable_areas": areas}))
    ego, place = Rotation.from_rotvec([[0.2, -0.1, 1.0]]), np.array([[125.0, 225, 3]])
    save(poses({"timestamp_ns": [7]}, ego, place), tmp_path / "log/city_SE3_egovehicle.feather")
    turns = Rotation.from_rotvec(random.normal(0, 1, (size, 3)))
    centres, sides = random.uniform(-32, 32, (size, 3)), random.uniform(0.5, 5, (size, 3))
    columns = dict(zip(("length_m", "width_m", "height_m"), sides.T, strict=True))
    columns |= {
        "timestamp_ns": [7] * size,
        "category": ["BUS"] * size,
        "num_interior_pts": [1] * size,
    }
    save(poses(columns, turns, centres), tmp_path / "log/annotations.feather")

    # The areas span 100.5 to 149 in x and 200.5 to 250 in y.
    image = Image.new("L", (500, 510))
    for outline in outlines:
        ImageDraw.Draw(image).polygon(np.round((outline - [100, 200]) * 10).ravel().tolist(), 1, 1)
    region, expected = distance_transform_edt(np.array(image) == 0) <= 50, np.zeros(size, bool)
    for corner in np.ndindex(2, 2, 2):
        city = ego[0].apply(turns.apply((np.array(corner) - 0.5) * sides) + centres) + place
        x, y = ((city[:, :2] - [100, 200]) * 10).astype(int).T
        expected |= (x >= 0) & (x < 500) & (y >= 0) & (y < 510) & region[y % 510, x % 500]
    nothing = detbench.Boxes.from_arrays([], [], box3d=[], score=[])
    found = detbench.evaluate("argoverse2", tmp_path / "log", nothing).boxes.gt["in_region"]
    assert found.astype(bool).tolist() == expected.tolist() and 200 < expected.sum() < size - 200


def test_tables_as_users_save_them_score_alike(edited, tmp_path):
    expected, table = scored("argoverse2", *ARGOVERSE2), read(RESULTS)
    for name, change in [
        ("category", lambda column: column[::-1].dictionary_encode()[::-1]),
        ("category", pc.utf8_lower),
        ("log_id", lambda column: column.cast(pa.large_string())),
        ("log_id", lambda column: column.cast(pa.binary())),
        ("timestamp_ns", lambda column: column.cast(pa.uint64())),
        ("timestamp_ns", lambda column: column.cast(pa.string())),
        ("timestamp_ns", lambda column: column.cast(pa.timestamp("ns"))),
    ]:
        assert scored("argoverse2", SPLIT, edited(name, change)) == expected
    indexed = table.append_column("index", pa.array(range(len(table))))
    packed = save(indexed, tmp_path / "out/b.feather", "lz4")
    archive = shutil.make_archive(tmp_path / "split", "zip", SPLIT.parent, SPLIT.name)
    assert scored("argoverse2", archive, packed.parent) == expected


def test_without_maps_it_asks_for_no_roi_and_says_that_the_figure_differs(tmp_path):
    logs = [(log.name, read(log / "annotations.feather")) for log in sorted(SPLIT.iterdir())]
    joined = pa.concat_tables(t.append_column("log_id", pa.repeat(n, len(t))) for n, t in logs)
    table = save(joined, tmp_path / "gt.feather")
    message = refusal("argoverse2", table, RESULTS)
    assert "--no-roi" in message and "differs" in message
    found, default = (
        scored("argoverse2", table, RESULTS, "--no-roi"),
        scored("argoverse2", *ARGOVERSE2),
    )
    assert found == scored("argoverse2", *ARGOVERSE2, "--no-roi") and "no-roi" in codes(found)
    assert (found["signature"]["roi"], default["signature"]["roi"]) == (False, True)
    assert found["metrics"]["all/AP"] != default["metrics"]["all/AP"]
    shutil.copytree(SPLIT, tmp_path / "val")
    shutil.rmtree(tmp_path / "val/made-up-3/map")
    assert "for 1 log (made-up-3)" in refusal("argoverse2", tmp_path / "val", RESULTS)
    chart = tmp_path / "val/made-up-3/map/log_map_archive_a.json"
    far = {"drivable_areas": {"1": {"area_boundary": [{"x": v, "y": v} for v in (0, 1, 1e5)]}}}
    for text, words in (("{}", "not an Argoverse vector map"), (json.dumps(far), "limit")):
        assert write(chart, text) and words in refusal("argoverse2", tmp_path / "val", RESULTS)


def test_converted_labels_keep_their_maps_unless_told_not_to(tmp_path):
    gt, results = tmp_path / "gt.parquet", tmp_path / "results.parquet"
    run("convert", "argoverse2", "gt", SPLIT, gt)
    run("convert", "argoverse2", "results", RESULTS, results)
    assert (
        scored("argoverse2", gt, results)["metrics"] == scored("argoverse2", *ARGOVERSE2)["metrics"]
    )
    run("convert", "argoverse2", "gt", SPLIT, gt, "--no-roi")
    assert "--no-roi" in refusal("argoverse2", gt, results)


def test_what_cannot_be_scored_is_refused_with_its_cause(edited, tmp_path):
    def floats(column):
        return column.cast(pa.float64(), safe=False)

    for name, change, words in [
        ("timestamp_ns", floats, "stored as floats"),
        ("timestamp_ns", lambda column: floats(column).cast(pa.int64()), "through a float"),
        ("log_id", pc.utf8_upper, "'MADE-UP-0' has no map"),
        ("score", lambda column: pc.add(column, np.nan), "row 0: score is nan"),
        ("tx_m", lambda column: pa.nulls(len(column), pa.float64()), "row 0: tx_m is empty"),
        ("tx_m", lambda column: pa.repeat("left", len(column)), "column 'tx_m'"),
    ]:
        assert words in refusal("argoverse2", SPLIT, edited(name, change))
    table, path = read(RESULTS), tmp_path / "b.feather"
    flat = with_column(
        with_column(table, "qw", lambda c: pc.multiply(c, 0)), "qz", lambda c: pc.multiply(c, 0)
    )
    assert "not a rotation" in refusal("argoverse2", SPLIT, save(flat, path))
    assert "no column 'log_id'" in refusal(
        "argoverse2", SPLIT, save(table.drop_columns("log_id"), path)
    )
    assert "cannot read" in refusal("argoverse2", SPLIT, write(path, RESULTS.read_bytes()[:-30]))
    assert "no sequence in common" in refusal("argoverse2", SPLIT, WAYMO[1])
    assert "labels first" in refusal("argoverse2", RESULTS, SPLIT)
    assert "positive" in refusal("argoverse2", *ARGOVERSE2, "--max-range", "-5")


def test_keys_that_do_not_match_are_refused(edited):
    late = edited("timestamp_ns", lambda column: pc.add(column, 1))
    assert "timestamp_ns" in refused_for("frame-keys", "argoverse2", SPLIT, late, "--no-roi")
    renamed = edited("log_id", pc.utf8_upper)
    assert "log_id" in refused_for("frame-keys", "argoverse2", SPLIT, renamed, "--no-roi")


def test_one_log_of_the_split(tmp_path):
    own = save(read(RESULTS).filter(pc.field("log_id") == "made-up-2"), tmp_path / "a.feather")
    alone, listed = (
        scored("argoverse2", SPLIT / "made-up-2", own),
        write(tmp_path / "a.txt", "made-up-2"),
    )
    assert scored("argoverse2", *ARGOVERSE2, "--subset", listed)["metrics"] == alone["metrics"]
    assert followed("partial-results", "argoverse2", SPLIT, own)["metrics"] == alone["metrics"]
    assert "cannot pass" in advice(alone, "absent-classes")
    assert scored("argoverse2", *ARGOVERSE2, "--max-range", 200)["signature"]["max_range"] == 200
