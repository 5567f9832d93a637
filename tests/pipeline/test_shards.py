"""Parquet shards, in this process and on a Dask cluster on loopback."""

import csv
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from distributed import Client
from support import KITTI, KITTI_TRACKING, MOT, WORSE, as_is, refusal, run, scored, write

import detbench
from detbench.formats import parquet_shards
from detbench.pipeline import units

SOURCES = {"kitti": KITTI, "mot": MOT, "kitti-tracking": KITTI_TRACKING}


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(units, "SHARD_ROWS", 60)


def converted(command, folder, sources=None):
    paths = [folder / f"{command}-gt.parquet", folder / f"{command}-results.parquet"]
    for side, source, path in zip(
        ("gt", "results"), sources or SOURCES[command], paths, strict=True
    ):
        run("convert", command, side, source, path)
    return paths


def same(first, second):
    return (first["metrics"], first["signature"]) == (second["metrics"], second["signature"])


@pytest.mark.parametrize("command", SOURCES)
def test_shards_give_the_result_of_the_text(command, tmp_path):
    paths, options = converted(command, tmp_path), ["--slice", "size"]
    expected = scored(command, *SOURCES[command], *options)
    assert same(scored(command, *paths, *options), expected)
    assert same(scored(command, paths[0], SOURCES[command][1], *options), expected)


@pytest.mark.parametrize("command", ["kitti", "mot"])
def test_empty_and_missing_files_survive_conversion(command, tmp_path):
    results = shutil.copytree(SOURCES[command][1], tmp_path / "results")
    first, *_, last = sorted(results.iterdir())
    write(first, "")
    last.unlink()
    sources = SOURCES[command][0], results
    found, expected = (
        as_is(command, *converted(command, tmp_path, sources)),
        as_is(command, *sources),
    )
    assert same(found, expected)
    assert (
        found["notes"][0] == expected["notes"][0]
        and "No results for 1 of" in found["notes"][0]["message"]
    )


def test_a_protocol_without_shards_keeps_its_boxes(tmp_path):
    def events(*sources):
        target = tmp_path / "events.csv"
        run("kitti-tracking", *sources, "--protocol", "ab3dmot", "--events", target)
        rows = csv.DictReader(target.read_text().splitlines())
        return [[row[name] for name in ("sequence", "frame", "outcome", "gt_id")] for row in rows]

    paths, expected = converted("kitti-tracking", tmp_path), events(*KITTI_TRACKING)
    assert len(expected) > 0 and events(*paths) == expected


@pytest.mark.parametrize("wanted", [["--events", "events.csv"], ["--explain"]])
def test_shards_refuse_a_need_for_boxes_before_any_is_read(wanted, tmp_path, monkeypatch):
    paths = converted("kitti-tracking", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(units.Sequences, "reader")
    assert refusal("kitti-tracking", *paths, *wanted).endswith("give one side as text\n")


def test_any_partition_of_the_frames_will_do(tmp_path):
    gt, results = converted("kitti", tmp_path)
    table = pq.read_table(results)
    (tmp_path / "parts").mkdir()
    for part, frames in enumerate(np.random.default_rng(0).permutation(48).reshape(3, -1)):
        rows = table.filter(pc.field("frame").isin([f"{frame:06d}" for frame in frames]))
        pq.write_table(rows, tmp_path / f"parts/{part}.parquet", row_group_size=25)
    split = [
        "--split",
        write(tmp_path / "split", "\n".join(f"{frame:06d}" for frame in range(20, 40))),
    ]
    for options in ([], split):
        assert same(
            scored("kitti", gt, tmp_path / "parts", *options), scored("kitti", *KITTI, *options)
        )


def test_folders_partitioned_by_a_column(tmp_path):
    gt, results = converted("mot", tmp_path)
    pq.write_to_dataset(pq.read_table(results), tmp_path / "parts", partition_cols=["sequence"])
    assert same(scored("mot", gt, tmp_path / "parts"), scored("mot", *MOT))
    assert "keep no boxes" in refusal("mot", gt, results, "--events", tmp_path / "events.csv")


@pytest.mark.parametrize(("group_rows", "held_rows"), [(10**6, 10**6), (40, 10**6), (40, 0)])
def test_row_groups_that_mix_sequences(group_rows, held_rows, tmp_path, monkeypatch):
    gt, results = converted("mot", tmp_path)
    pq.write_table(pq.read_table(results).sort_by("frame"), tmp_path / "r.parquet", group_rows)
    reads, read = Counter(), parquet_shards.Piece.read

    def counted(piece, only=None):
        reads[piece.path, piece.group] += only is None
        return read(piece, only)

    monkeypatch.setattr(parquet_shards.Piece, "read", counted)
    monkeypatch.setattr(parquet_shards, "_HELD_ROWS", held_rows)
    assert same(scored("mot", gt, tmp_path / "r.parquet"), scored("mot", *MOT))
    assert (max(reads.values()) == 1) == bool(held_rows)


def test_sharded_runs_compare_as_whole_ones(tmp_path):
    sharded = [
        detbench.evaluate_kitti(*converted("kitti", tmp_path, pair)) for pair in (KITTI, WORSE)
    ]
    detbench.save_run(sharded[0], tmp_path / "a.run")
    found = detbench.compare(tmp_path / "a.run", sharded[1], resamples=100)
    expected = detbench.compare(
        *(detbench.evaluate_kitti(*pair) for pair in (KITTI, WORSE)), resamples=100
    )
    assert (found.changes, found.where.units) == (expected.changes, expected.where.units)


def test_a_bad_schema_is_named(tmp_path):
    gt, results = converted("kitti", tmp_path)
    table = pq.read_table(results)
    pq.write_table(table.drop_columns("yaw"), results)
    assert "no column 'yaw'" in refusal("kitti", gt, results)
    pq.write_table(
        table.drop_columns("score").append_column("score", [[np.nan] * len(table)]), results
    )
    assert "frame 000000: score" in refusal("kitti", gt, results)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


# Loaded by one worker, which then halts in its first shard until the test kills it.
STALL = """
import pathlib, time
from detbench.formats import arrow_boxes
def stall(*arguments):
    pathlib.Path({marker!r}).touch()
    time.sleep(300)
arrow_boxes.to_boxes = stall
"""


def test_a_cluster_gives_the_same_result_when_a_worker_is_killed(tmp_path):
    address, marker = f"tcp://127.0.0.1:{free_port()}", tmp_path / "stalled"
    dask = [sys.executable, "-m", "dask"]
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [
        *dask,
        "worker",
        address,
        "--host",
        "127.0.0.1",
        "--no-nanny",
        "--nthreads",
        "1",
        *local,
    ]
    stall = write(tmp_path / "stall.py", STALL.format(marker=str(marker)))
    commands = [
        [*dask, "scheduler", "--host", address, *local],
        worker,
        [*worker, "--preload", stall],
    ]
    processes = [
        subprocess.Popen(each, cwd=tmp_path, stderr=subprocess.DEVNULL) for each in commands
    ]
    try:
        with Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        paths = converted("kitti", tmp_path)
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(detbench.evaluate_kitti, *paths, scheduler=address)
            while not marker.exists() and not pending.done():
                time.sleep(0.05)
            assert not pending.done()
            processes[2].kill()
            assert pending.result(120).to_json() == detbench.evaluate_kitti(*paths).to_json()
        tracks = converted("mot", tmp_path)
        assert scored("mot", *tracks, "--scheduler", address) == scored("mot", *tracks)
        suite = f'[datasets.d]\nbenchmark = "mot"\ngt = "{tracks[0].name}"\n'
        suite += f'[models.m]\nresults.d = "{tracks[1].name}"'
        run("nightly", write(tmp_path / "suite.toml", suite), "--scheduler", address, "--first-run")
        processes[0].kill()
        assert (
            "cannot reach"
            in scored("nightly", tmp_path / "suite.toml", "--scheduler", address, status=2)[
                "entries"
            ][0]["message"]
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_an_unreachable_scheduler_gives_a_clear_error(tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    assert f"cannot reach the Dask scheduler at {address}" in refusal(
        "kitti", *converted("kitti", tmp_path), "--scheduler", address
    )
    assert "detbench convert" in refusal("kitti", *KITTI, "--scheduler", address)
