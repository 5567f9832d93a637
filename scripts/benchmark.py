"""Time detbench and its peers in turn, as whole processes, and check that their scores agree.

Run it with the Python of an environment that has detbench installed from a wheel:

    python scripts/benchmark.py REFERENCE WORK [--peer NAME=COMMAND]... [--only PART]...

docs/performance.md says what REFERENCE holds and how a peer's command is written. Needs Linux.
"""

import argparse
import compileall
import json
import math
import os
import shutil
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import benchmark_nuscenes
import benchmark_shapes
import benchmark_workloads as workloads
from benchmark_harness import DRIVER, Benchmark, Runner, ours


class Parts(Benchmark):
    def nuscenes(self) -> None:
        benchmark_nuscenes.against_the_devkit(self, ours)

    def nuscenes_full(self) -> None:
        benchmark_nuscenes.at_full_size(self, ours)

    def dota(self) -> None:
        benchmark_shapes.dota(self, ours)

    def mots(self) -> None:
        benchmark_shapes.mots(self, ours)

    def lvis(self) -> None:
        benchmark_shapes.lvis_tenth(self, ours)

    def lvis_full(self) -> None:
        benchmark_shapes.lvis_full(self, ours)

    def kitti_folders(self) -> list[Path]:
        return [self.data("kitti-object/label_2"), self.data("kitti-object/pointpillars")]

    def kitti_run(self) -> Runner:
        return ours("kitti", *self.kitti_folders(), "--split", self.split, "--size-order", "lhw")

    def kitti(self) -> None:
        gt, results = self.kitti_folders()

        def reorder(folder: Path) -> None:
            for path in results.iterdir():
                rows = [line.split() for line in path.read_text().splitlines()]
                lines = [" ".join([*r[:8], r[9], r[10], r[8], *r[11:]]) + "\n" for r in rows]
                (folder / path.name).write_text("".join(lines))

        in_order = workloads.made(self.work / "pointpillars-hwl", reorder)
        mine, devkit = (
            self.kitti_run(),
            self.outside("devkit", gt=gt, results=in_order, split=self.split),
        )
        floor, arrays = (
            Runner(name, [sys.executable, DRIVER, function, gt, results, self.split])
            for name, function in (
                ("import NumPy and read", "read_only"),
                ("arrays", "kitti_in_memory"),
            )
        )
        self.race(mine, floor, *devkit)
        arrays.run()
        arrays.times = [arrays.scores["seconds"]]
        self.agree(mine, arrays)
        self.versus("KITTI val, PointPillars", mine, floor, 1 / 3, 200)
        for peer in devkit:
            curve = json.loads(mine.output)["samples"]["Car/3d/moderate"]
            self.prints(peer, " ".join(f"{value:f}" for value in curve))
            self.versus("KITTI val, PointPillars", mine, peer, 40)
            self.versus("the same from arrays, in a running process", arrays, peer, 150)

    def mot_folders(self) -> list[Path]:
        return [self.data("mot/MOT17-train.gt"), self.data("mot/MOT17-train.Lif_T")]

    def mot(self) -> None:
        folders = self.mot_folders()
        mine, slow = ours("mot", *folders), self.peer("TrackEval", "trackeval", "mot", *folders)
        fast = self.peer("motrics", "motrics", *folders)
        self.race(mine, slow, fast)
        self.agree(mine, slow, fast)
        self.versus("MOT17-train, Lif_T", mine, slow, 20, 300)
        self.versus("MOT17-train, Lif_T", mine, fast, 6)

    def tracking_labels(self, split: str) -> tuple[Path, Path]:
        labels = self.data("kitti-tracking/label_02", "kitti-tracking/label_02")
        seqmap = self.reference / f"data/kitti-tracking/evaluate_tracking.seqmap.{split}"
        return labels, Path(shutil.copyfile(seqmap, labels.parent / seqmap.name))

    def kitti_tracking(self) -> None:
        (labels, seqmap), results = (
            self.tracking_labels("training"),
            self.data("kitti-tracking/ciwt"),
        )
        mine = ours("kitti-tracking", labels, results, "--seqmap", seqmap)
        peer = self.peer("TrackEval", "trackeval", "kitti", labels.parent, results)
        self.race(mine, peer)
        self.agree(mine, peer)
        self.versus("KITTI tracking, CIWT", mine, peer, 15)

    def ab3dmot(self) -> None:
        (labels, seqmap), results = self.tracking_labels("val"), self.data("kitti-tracking/ab3dmot")
        mine = ours("kitti-tracking", labels, results, "--seqmap", seqmap, "--protocol", "ab3dmot")
        for peer in self.outside("ab3dmot", gt=labels, results=results, split=seqmap):
            self.race(mine, peer)
            for name in ("car", "pedestrian", "cyclist"):
                self.prints(peer, f"{mine.scores[f'{name}/sAMOTA']:.4f}")
            self.versus("KITTI 3D tracking, AB3DMOT", mine, peer, 200)

    def coco(self) -> None:
        files = workloads.coco(self.reference, self.work, 1)
        targets = {"pycocotools": 15, "hotcoco": None, "ultrafast-pycocotools": 1 / 2}
        mine, peers = (
            ours("coco", *files),
            [self.peer(name, "coco", name, *files) for name in targets],
        )
        self.race(mine, *peers)
        self.agree(mine, *peers)
        for peer, least in zip(peers, targets.values(), strict=True):
            self.versus("COCO workload, boxes", mine, peer, least, 500 if least else math.inf)

    def explain(self) -> None:
        labels, seqmap = self.tracking_labels("training")
        tracks = labels, self.data("kitti-tracking/ciwt"), "--seqmap", seqmap
        for work, plain in {
            "KITTI val": self.kitti_run(),
            "MOT17-train": ours("mot", *self.mot_folders()),
            "KITTI tracking": ours("kitti-tracking", *tracks),
            "COCO workload": ours("coco", *workloads.coco(self.reference, self.work, 1)),
        }.items():
            explained = Runner("detbench", [*plain.command, "--explain"])
            self.race(explained, plain)
            self.versus(f"{work}, with --explain", explained, plain, 1 / 2)

    def iou(self) -> None:
        """The whole process and then the call alone, beside a process that only makes the boxes."""
        for name, spread in (("sparse", 200), ("dense", 3)):
            mine, floor = (
                Runner(label, [sys.executable, DRIVER, "rotated_iou", library, spread])
                for label, library in (("detbench", "detbench"), ("import NumPy", "none"))
            )
            peer = self.peer("shapely", "rotated_iou", "shapely", spread)
            self.race(mine, peer, floor)
            self.agree(mine, peer)
            work = f"rotated IoU, 2,000 x 2,000, {name}"
            self.versus(work, mine, peer, 30)
            self.versus(work, mine, floor, None)
            for runner in (mine, peer):
                runner.times = [runner.scores["seconds"]]
            self.versus(f"{work}, the call alone", mine, peer, 30)

    def grows(self, work: str, small: Runner, large: Runner) -> None:
        self.race(small, large)
        slower, larger = large.seconds / small.seconds, large.megabytes / small.megabytes
        tenth = f"a tenth of it, {small.seconds:.2f} s, {small.megabytes:.0f} MB"
        self.row(
            work,
            large,
            tenth,
            f"{slower:.1f}x time, {larger:.1f}x memory",
            "12x",
            max(slower, larger) <= 12,
        )

    def growth(self) -> None:
        frames = self.split.read_text().split()
        copies = [workloads.tenfold(folder, frames) for folder in self.kitti_folders()]
        self.grows(
            "KITTI val, 10 copies", self.kitti_run(), ours("kitti", *copies, "--size-order", "lhw")
        )
        labels = self.tracking_labels("training")[0]
        for name, command, folders in (
            ("MOT17-train", ["mot"], self.mot_folders()),
            ("KITTI tracking", ["kitti-tracking"], [labels, self.data("kitti-tracking/ciwt")]),
            (
                "KITTI 3D tracking",
                ["kitti-tracking", "--protocol", "ab3dmot"],
                [labels, self.data("kitti-tracking/ab3dmot")],
            ),
        ):
            self.grows(
                f"{name}, 10 copies",
                ours(*command, *folders),
                ours(*command, *map(workloads.tenfold, folders)),
            )
        sizes = [workloads.coco(self.reference, self.work, scale) for scale in (1, 10)]
        self.grows("COCO workload, 10 times", *(ours("coco", *files) for files in sizes))
        for command in ("kitti", "mot"):
            folders = [workloads.crowded(self.work, boxes) for boxes in (500, 5000)]
            runs = [
                ours(command, f / f"{command}-gt.txt", f / f"{command}-results.txt")
                for f in folders
            ]
            self.grows(f"one frame of 5,000 boxes a side, {command}", *runs)
        fresh = ours("mot", *workloads.fresh_ids(self.work))
        self.race(fresh)
        self.row(
            "1,000 frames of 100 boxes, each a new id",
            fresh,
            "",
            "",
            "500 MB",
            fresh.megabytes < 500,
        )

    def fleet(self) -> None:
        small, large = self.kitti_run(), ours("kitti", *workloads.fleet(self.work))
        self.race(small, large)
        ratio = (small.seconds / len(self.split.read_text().split())) / (large.seconds / 1e6)
        other, met = f"KITTI val, {small.seconds:.2f} s", ratio >= 1 and large.megabytes < 4000
        self.row(
            "1,000,000 frames, 10,000,000 detections",
            large,
            other,
            f"{ratio:.1f}x as fast a frame",
            "1x, 4,000 MB",
            met,
        )

    def compare(self) -> None:
        gt, runs = self.kitti_folders()[0], []
        for name in ("frustum-pointnets-a", "frustum-pointnets-b"):
            runs.append(self.work / f"{name}.run")
            results = self.data(f"kitti-object/{name}")
            ours("kitti", gt, results, "--split", self.split, "--save", runs[-1]).run()
        mine = ours("compare", *runs)
        for peer in self.outside("devkit", gt=gt, results=results, split=self.split):
            self.race(mine, peer)
            self.versus("compare two runs, 1,000 resamples", mine, peer, 4)

    def cold(self) -> None:
        """A first run without bytecode, and the JIT's first and later runs."""
        with tempfile.TemporaryDirectory() as empty:
            jit = {"DETBENCH_KERNELS": "jit", "NUMBA_CACHE_DIR": f"{empty}/kernels"}
            for name, environment in (
                ("no bytecode for any package", {"PYTHONPYCACHEPREFIX": f"{empty}/bytecode"}),
                ("JIT, cold cache", jit),
                ("JIT, warm cache", jit),
            ):
                mine = self.kitti_run()
                mine.environment = environment
                self.race(mine) if "warm" in name else mine.run()
                self.row(f"KITTI val, {name}", mine, "", "", "", None)


PARTS = [
    "kitti",
    "mot",
    "kitti_tracking",
    "ab3dmot",
    "coco",
    "nuscenes",
    "nuscenes_full",
    "dota",
    "mots",
    "lvis",
    "lvis_full",
    "explain",
    "iou",
    "compare",
    "cold",
    "growth",
    "fleet",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reference", type=Path, help="the folder with data/ and tools/")
    parser.add_argument("work", type=Path, help="a scratch folder, reused between runs")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--patience", type=float, default=45, help="seconds for each slow peer")
    given = parser.parse_args()
    compileall.compile_dir(Path(find_spec("detbench").origin).parent, quiet=1)
    commands = dict(each.split("=", 1) for each in given.peer)
    folders = given.reference.resolve(), given.work.resolve()
    benchmark, start = Parts(*folders, commands, given.rounds, given.patience), time.monotonic()
    print("| work | detbench | peak | against | ratio | target |\n|---|---|---|---|---|---|")
    for part in given.only or PARTS:
        getattr(benchmark, part)()
    print(f"\nTook {time.monotonic() - start:.0f} s on {len(os.sched_getaffinity(0))} cores.")
    sys.exit(benchmark.missed)


if __name__ == "__main__":
    main()
