"""The 3D detection rows of benchmark.py."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import benchmark_workloads as workloads
from benchmark_harness import Benchmark, Runner, made, ours, ours_in_python

NUSCENES_DEVKIT = ["nuscenes-devkit==1.2.0", "numpy<2", "motmetrics==1.4.0", "pandas"]
# The least that any NumPy program must do.
READ_ONLY = """import sys, numpy
for frame in open(sys.argv[3]).read().split():
    for folder in sys.argv[1:3]:
        with open(f"{folder}/{frame}.txt", "rb", buffering=0) as file:
            file.read()"""
COMPRESS = "import sys, zlib; zlib.compress(open(sys.argv[1], 'rb').read(), 6)"


def kitti_files(benchmark: Benchmark) -> list[Path]:
    """The labels, the results and the split."""
    folders = [benchmark.data(f"kitti-object/{name}") for name in ("label_2", "pointpillars")]
    return [*folders, benchmark.file("kitti-object/val.txt")]


def kitti_run(benchmark: Benchmark) -> Runner:
    gt, results, split = kitti_files(benchmark)
    return ours("kitti", gt, results, "--split", split, "--size-order", "lhw")


@functools.cache
def kitti_devkit(benchmark: Benchmark) -> list[Runner]:
    """Cached, so that one slow run serves every row."""
    gt, results, split = kitti_files(benchmark)

    def reorder(folder: Path) -> None:
        for path in results.iterdir():
            rows = [line.split() for line in path.read_text().splitlines()]
            lines = [" ".join([*r[:8], r[9], r[10], r[8], *r[11:]]) + "\n" for r in rows]
            (folder / path.name).write_text("".join(lines))

    in_order = made(benchmark.work / "pointpillars-hwl", reorder)
    return benchmark.outside("devkit", gt=gt, results=in_order, split=split)


def kitti(benchmark: Benchmark) -> None:
    files, mine, devkit = kitti_files(benchmark), kitti_run(benchmark), kitti_devkit(benchmark)
    floor = Runner("import NumPy and read", [sys.executable, "-c", READ_ONLY, *files])
    benchmark.race(mine, floor, *devkit)
    benchmark.versus("KITTI val, PointPillars", mine, floor, 1 / 1.7, 200)
    for peer in devkit:
        curve = json.loads(mine.output)["samples"]["Car/3d/moderate"]
        benchmark.prints(peer, " ".join(f"{value:f}" for value in curve))
        benchmark.versus("KITTI val, PointPillars", mine, peer, 40)
        arrays = ours_in_python("kitti_in_memory", *files)
        arrays.run()
        benchmark.agree(mine, arrays)
        benchmark.versus("KITTI val from arrays, the call alone", arrays.call_alone, peer, 150)


def dialect(benchmark: Benchmark) -> None:
    plain = kitti_run(benchmark)
    plain.name = "KITTI's own rules"
    # K-Radar and ONCE have other classes and axes, so they are told how KITTI's files are written.
    as_kitti = ["axes=camera", "origin=bottom", "rename=Car=sed", "rename=Pedestrian=ped"]
    as_kitti.append("rename=Cyclist=bic")
    options = {
        "view-of-delft": [],
        "dair-v2x-i": [],
        "once": ["--text-format", "kitti"],
        "k-radar": [f"--{side}{option}" for side in ("", "gt-") for option in as_kitti],
    }
    presets = {
        name: Runner("detbench", [*plain.command, "--config", name, *own])
        for name, own in options.items()
    }
    benchmark.race(plain, *presets.values())
    for name, mine in presets.items():
        benchmark.versus(f"KITTI val, with `--config {name}`", mine, plain, 1 / 1.3)


def nuscenes(benchmark: Benchmark) -> None:
    root = workloads.nuscenes(benchmark.reference, benchmark.work, 0.1)
    labels, results = benchmark.work / "nuscenes-val.parquet", root / "detections.json"
    program = Path(sys.executable).with_name("detbench")
    subprocess.run(
        [program, "convert", "nuscenes", "gt", root, labels], capture_output=True, check=True
    )
    from_tables, converted = ours("nuscenes", root, results), ours("nuscenes", labels, results)
    peer = benchmark.peer("devkit", "nuscenes", root, results, packages=NUSCENES_DEVKIT)
    benchmark.race(from_tables, converted, peer)
    for source, mine, least in (("tables", from_tables, 10), ("converted labels", converted, 20)):
        benchmark.agree(mine, peer, tolerance=1e-8)
        benchmark.versus(f"nuScenes detection, a tenth, from {source}", mine, peer, least)


@functools.cache
def _zlib_yardstick(results: Path) -> Runner:
    return Runner("zlib", [sys.executable, "-c", COMPRESS, results])


def against_waymo(
    benchmark: Benchmark, work: str, command: str, metric: str, in_yardsticks: int
) -> None:
    """`in_yardsticks` is how many times as long as zlib the official program once took."""
    gt, results = workloads.waymo(benchmark.reference, benchmark.work, 0.25)
    mine, yardstick = ours(command, gt, results), _zlib_yardstick(results)
    official = benchmark.outside(command, gt=gt, results=results)
    benchmark.race(mine, yardstick, *official)
    ratio = in_yardsticks * yardstick.seconds / mine.seconds
    against = f"the official program, estimated as {in_yardsticks} times {yardstick.seconds:.2f} s"
    benchmark.row(work, mine, against, f"{ratio:.0f}x as fast", "30x as fast", ratio >= 30)
    for peer in official:
        benchmark.prints(peer, f"{metric} {mine.scores[f'Vehicle/L2/{metric}']:g}]")
        benchmark.versus(work, mine, peer, 30)


def waymo(benchmark: Benchmark) -> None:
    against_waymo(benchmark, "Waymo detection, a quarter", "waymo", "AP", 14)


def waymo_reading(benchmark: Benchmark) -> None:
    results = workloads.waymo(benchmark.reference, benchmark.work, 0.25)[1]
    mine = ours_in_python("waymo_by_scan", results)
    peer = benchmark.peer("protobuf", "waymo_by_protobuf", results)
    benchmark.race(mine, peer)
    benchmark.agree(mine, peer)
    work = "Waymo results into columns, a quarter, the call alone"
    benchmark.versus(work, mine.call_alone, peer.call_alone, None)


def argoverse2(benchmark: Benchmark) -> None:
    files = workloads.argoverse2(benchmark.reference, benchmark.work, logs=20)
    mine = ours("argoverse2", *files)
    peer = benchmark.peer("av2", "av2", *files, packages=["av2==0.3.6"])
    benchmark.race(mine, peer)
    # av2 rounds to three decimals.
    benchmark.agree(mine, peer, rounding=5.1e-4)
    benchmark.versus("Argoverse 2, 20 logs, with the region", mine, peer, 10)


def iou(benchmark: Benchmark) -> None:
    for name, spread in (("sparse", 200), ("dense", 3)):
        mine = ours_in_python("rotated_iou", "detbench", spread)
        peer = benchmark.peer("shapely", "rotated_iou", "shapely", spread)
        benchmark.race(mine, peer)
        benchmark.agree(mine, peer)
        work = f"rotated IoU, 2,000 x 2,000, {name}"
        # Importing NumPy alone takes more than a thirtieth of shapely's time on sparse boxes.
        benchmark.versus(work, mine, peer, 30 if name == "dense" else None)
        benchmark.versus(f"{work}, the call alone", mine.call_alone, peer.call_alone, 30)
