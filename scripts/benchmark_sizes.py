"""The rows of benchmark.py for large inputs, and for how time and memory grow."""

import benchmark_workloads as workloads
from benchmark_driving import kitti_files, kitti_run
from benchmark_harness import Benchmark, Runner, ours
from benchmark_tracking import kitti_tracks, mot_folders

WAYMO_COMMANDS = {"detection": "waymo", "tracking": "waymo-tracking"}


def nuscenes_full(benchmark: Benchmark) -> None:
    root = workloads.nuscenes(benchmark.reference, benchmark.work, 1)
    benchmark.fits("nuScenes detection", ours("nuscenes", root, root / "detections.json"), 4000)
    benchmark.fits("nuScenes tracking", ours("nuscenes-tracking", root, root / "tracks.json"), 4000)


def waymo_full(benchmark: Benchmark) -> None:
    files = workloads.waymo(benchmark.reference, benchmark.work, 1)
    for task, command in WAYMO_COMMANDS.items():
        benchmark.fits(f"Waymo {task}", ours(command, *files), 3000)


def lvis_full(benchmark: Benchmark) -> None:
    for iou_type, shapes in workloads.SHAPES.items():
        files = workloads.lvis(benchmark.reference, benchmark.work, 200, iou_type)
        for protocol in ("standard", "fixed"):
            mine = ours("lvis", *files, "--iou-type", iou_type, "--protocol", protocol)
            benchmark.fits(f"LVIS {shapes}, {protocol} AP", mine, 3000)


def _tenfold(benchmark: Benchmark, work: str, small: Runner, large: Runner) -> None:
    small.name = "a tenth of it"
    # A first run that reads thousands of files from the disk is too slow for `race` to discard.
    large.run()
    large.times.clear()
    large.cpu_times.clear()
    benchmark.race(small, large)
    slower, larger = large.seconds / small.seconds, large.megabytes / small.megabytes
    ratio = f"{slower:.1f}x time, {larger:.1f}x memory"
    benchmark.row(work, large, str(small), ratio, "at most 12x", max(slower, larger) <= 12)


def tables(benchmark: Benchmark) -> None:
    folder = workloads.tables(benchmark.work)
    for command in ("kitti", "kitti-tracking"):
        csv, parquet = (
            ours(command, folder / f"gt.{kind}", folder / f"results.{kind}")
            for kind in ("csv", "parquet")
        )
        parquet.name = "the same Parquet"
        benchmark.race(csv, parquet)
        ratio = csv.seconds / parquet.seconds
        work = f"CSV of a million results, {command}"
        benchmark.row(work, csv, str(parquet), f"{ratio:.1f}x the time", "at most 2x", ratio <= 2)


def growth(benchmark: Benchmark) -> None:
    *folders, split = kitti_files(benchmark)
    copies = [workloads.tenfold(folder, split.read_text().split()) for folder in folders]
    large = ours("kitti", *copies, "--size-order", "lhw")
    _tenfold(benchmark, "KITTI val, 10 copies", kitti_run(benchmark), large)
    flat, solid = (kitti_tracks(benchmark, tracker)[:2] for tracker in ("ciwt", "ab3dmot"))
    for name, command, folders in (
        ("MOT17-train", ["mot"], mot_folders(benchmark)),
        ("KITTI tracking", ["kitti-tracking"], flat),
        ("KITTI 3D tracking", ["kitti-tracking", "--protocol", "ab3dmot"], solid),
    ):
        large = ours(*command, *map(workloads.tenfold, folders))
        _tenfold(benchmark, f"{name}, 10 copies", ours(*command, *folders), large)
    sizes = [workloads.coco(benchmark.reference, benchmark.work, scale) for scale in (1, 10)]
    _tenfold(benchmark, "COCO boxes, 10 times", *(ours("coco", *files) for files in sizes))
    frames = [workloads.crowded(benchmark.work, boxes) for boxes in (500, 5000)]
    for name in ("kitti", "mot"):
        runs = [ours(name, f / f"{name}-gt.txt", f / f"{name}-results.txt") for f in frames]
        _tenfold(benchmark, f"one frame of 5,000 boxes a side, {name}", *runs)
    fresh = ours("mot", *workloads.fresh_ids(benchmark.work))
    benchmark.fits("1,000 frames of 100 boxes, each a new id", fresh, 500)


def waymo_growth(benchmark: Benchmark) -> None:
    usual, crowded = (
        workloads.waymo(benchmark.reference, benchmark.work, 0.25, clutter) for clutter in (90, 450)
    )
    size = crowded[1].stat().st_size / usual[1].stat().st_size
    for task, command in WAYMO_COMMANDS.items():
        few, many = ours(command, *usual), ours(command, *crowded)
        few.name = "the usual number"
        benchmark.race(few, many)
        slower = many.seconds / few.seconds
        work = f"Waymo {task}, a quarter, {size:.1f} times the results a frame"
        benchmark.row(work, many, str(few), f"{slower:.1f}x time", "linear", slower <= 1.1 * size)


def fleet(benchmark: Benchmark) -> None:
    small, large = kitti_run(benchmark), ours("kitti", *workloads.fleet(benchmark.work))
    small.name, frames = "KITTI val", len(kitti_files(benchmark)[2].read_text().split())
    benchmark.race(small, large)
    ratio = (small.seconds / frames) / (large.seconds / 1e6)
    benchmark.row(
        "1,000,000 frames, 10,000,000 detections",
        large,
        str(small),
        f"{ratio:.1f}x as fast a frame",
        "1x as fast a frame, within 4000 MB",
        ratio >= 1 and large.megabytes < 4000,
    )
