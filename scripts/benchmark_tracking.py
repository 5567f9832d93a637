"""The tracking rows of benchmark.py."""

import shutil
from pathlib import Path

import benchmark_workloads as workloads
from benchmark_driving import NUSCENES_DEVKIT, against_waymo
from benchmark_harness import Benchmark, ours


def mot_folders(benchmark: Benchmark) -> list[Path]:
    return [benchmark.data("mot/MOT17-train.gt"), benchmark.data("mot/MOT17-train.Lif_T")]


def kitti_tracks(benchmark: Benchmark, tracker: str, split: str = "training") -> list[Path]:
    """The labels, the results, and the seqmap, which TrackEval wants beside the labels."""
    labels = benchmark.data("kitti-tracking/label_02", "kitti-tracking/label_02")
    seqmap = benchmark.file(f"kitti-tracking/evaluate_tracking.seqmap.{split}")
    beside = shutil.copyfile(seqmap, labels.parent / seqmap.name)
    return [labels, benchmark.data(f"kitti-tracking/{tracker}"), beside]


def mot(benchmark: Benchmark) -> None:
    folders = mot_folders(benchmark)
    mine, slow = ours("mot", *folders), benchmark.peer("TrackEval", "trackeval", "mot", *folders)
    fast = benchmark.peer("motrics", "motrics", *folders)
    benchmark.race(mine, slow, fast)
    benchmark.agree(mine, slow, fast)
    benchmark.versus("MOT17-train, Lif_T", mine, slow, 20, 300)
    benchmark.versus("MOT17-train, Lif_T", mine, fast, 14)


def kitti_tracking(benchmark: Benchmark) -> None:
    labels, results, seqmap = kitti_tracks(benchmark, "ciwt")
    mine = ours("kitti-tracking", labels, results, "--seqmap", seqmap)
    peer = benchmark.peer("TrackEval", "trackeval", "kitti", labels.parent, results)
    benchmark.race(mine, peer)
    benchmark.agree(mine, peer)
    benchmark.versus("KITTI tracking, CIWT", mine, peer, 15)


def ab3dmot(benchmark: Benchmark) -> None:
    labels, results, seqmap = kitti_tracks(benchmark, "ab3dmot", "val")
    mine = ours("kitti-tracking", labels, results, "--seqmap", seqmap, "--protocol", "ab3dmot")
    for peer in benchmark.outside("ab3dmot", gt=labels, results=results, split=seqmap):
        benchmark.race(mine, peer)
        for name in ("car", "pedestrian", "cyclist"):
            benchmark.prints(peer, f"{mine.scores[f'{name}/sAMOTA']:.4f}")
        benchmark.versus("KITTI 3D tracking, AB3DMOT", mine, peer, 200)


def mots(benchmark: Benchmark) -> None:
    gt, results = (benchmark.data(f"mots/KITTI-MOTS-val.{side}") for side in ("gt", "TrackRCNN"))
    name = "evaluate_mots.seqmap.val"
    seqmap = shutil.copyfile(benchmark.file(f"mots/{name}"), gt / name)
    mine = ours("mots", gt, results, "--seqmap", seqmap)
    slow = benchmark.peer("TrackEval", "trackeval", "mots", gt, results)
    fast = benchmark.peer("motrics", "motrics_masks", gt, results)
    benchmark.race(mine, slow, fast)
    benchmark.agree(mine, slow, fast)
    benchmark.versus("KITTI MOTS val, Track R-CNN", mine, slow, 5)
    benchmark.versus("KITTI MOTS val, Track R-CNN", mine, fast, 1)


def bdd100k(benchmark: Benchmark) -> None:
    """The real videos are a tenth of the validation set, so ten copies have its size."""
    tenth = [benchmark.data(f"bdd100k/BDD100K-val20.{side}") for side in ("gt", "QDTrack")]
    for videos, files in ((20, tenth), (200, [*map(workloads.tenfold_videos, tenth)])):
        mine = ours("bdd100k", *files, "--protocol", "trackeval")
        peer = benchmark.peer("TrackEval", "trackeval", "bdd100k", *files)
        benchmark.race(mine, peer)
        benchmark.agree(mine, peer)
        benchmark.versus(f"BDD100K, {videos} videos, QDTrack", mine, peer, 15)


def nuscenes_tracking(benchmark: Benchmark) -> None:
    root = workloads.nuscenes(benchmark.reference, benchmark.work, 0.1)
    files = root, root / "tracks.json"
    mine = ours("nuscenes-tracking", *files)
    peer = benchmark.peer("devkit", "nuscenes_tracking", *files, packages=NUSCENES_DEVKIT)
    benchmark.race(mine, peer)
    benchmark.agree(mine, peer, tolerance=1e-8)
    benchmark.versus("nuScenes tracking, a tenth, from tables", mine, peer, 40)


def waymo_tracking(benchmark: Benchmark) -> None:
    against_waymo(benchmark, "Waymo tracking, a quarter", "waymo-tracking", "MOTA", 38)
