"""The rows of benchmark.py for explaining, comparing, the nightly and first runs."""

import shutil
import tempfile
from pathlib import Path

import benchmark_workloads as workloads
from benchmark_driving import kitti_files, kitti_run
from benchmark_harness import Benchmark, Runner, ours
from benchmark_tracking import kitti_tracks, mot_folders

# Two trainings of one detector.
BASELINE, CANDIDATE = "kitti-object/frustum-pointnets-a", "kitti-object/frustum-pointnets-b"
GATES = {
    "kitti.toml": '[[rule]]\nmetric = "*/3d/moderate/AP_R40"\nmax_drop = 0.1\nsignificant = true',
    "mot.toml": '[[rule]]\nmetric = "*/COMBINED/HOTA"\nmax_drop = 0.01',
}
SUITE = """[datasets.kitti]
benchmark = "kitti"
gt = '{labels}'
gate = "kitti.toml"
options = {{ split = '{split}' }}

[datasets.mot17]
benchmark = "mot"
gt = '{tracked}'
gate = "mot.toml"

[models.detector]
results = {{ kitti = '{detections}' }}

[models.tracker]
results = {{ mot17 = '{tracks}' }}
"""


def _plain_runs(benchmark: Benchmark) -> dict[str, Runner]:
    labels, results, seqmap = kitti_tracks(benchmark, "ciwt")
    return {
        "KITTI val": kitti_run(benchmark),
        "MOT17-train": ours("mot", *mot_folders(benchmark)),
        "KITTI tracking": ours("kitti-tracking", labels, results, "--seqmap", seqmap),
        "COCO boxes": ours("coco", *workloads.coco(benchmark.reference, benchmark.work, 1)),
    }


def explain(benchmark: Benchmark) -> None:
    for work, plain in _plain_runs(benchmark).items():
        explained, plain.name = Runner("detbench", [*plain.command, "--explain"]), "without it"
        benchmark.race(explained, plain)
        benchmark.versus(f"{work}, with `--explain`", explained, plain, 1 / 2)


def report(benchmark: Benchmark) -> None:
    page, plain_runs = benchmark.work / "report.html", _plain_runs(benchmark)
    for work, most in (("KITTI val", 12), ("MOT17-train", 20)):
        plain = plain_runs[work]
        mine, plain.name = Runner("detbench", [*plain.command, "--html", str(page)]), "without it"
        benchmark.race(mine, plain)
        size, ratio = page.stat().st_size / 1e6, f"{mine.seconds / plain.seconds:.1f}x the time"
        work = f"{work}, with `--html`, a page of {size:.1f} MB"
        benchmark.row(work, mine, str(plain), ratio, f"at most {most} MB", size <= most)


def compare(benchmark: Benchmark) -> None:
    gt, _, split = kitti_files(benchmark)
    saved = {name: benchmark.work / f"{Path(name).name}.run" for name in (BASELINE, CANDIDATE)}
    for name, path in saved.items():
        options = "--split", split, "--slice", "distance", "--save", path
        ours("kitti", gt, benchmark.data(name), *options).run()
    mine, plain = ours("compare", *saved.values()), kitti_run(benchmark)
    plain.name = "one plain run"
    benchmark.race(mine, plain)
    benchmark.versus("`compare` of two KITTI val runs with distance slices", mine, plain, 1 / 4)


def diff(benchmark: Benchmark) -> None:
    labels, _, split = kitti_files(benchmark)
    mine = ours("diff", benchmark.data(BASELINE), benchmark.data(CANDIDATE))
    plain = ours("kitti", labels, benchmark.data(BASELINE), "--split", split)
    plain.name = "scoring one"
    benchmark.race(mine, plain)
    benchmark.versus("`diff` of two KITTI val result sets", mine, plain, 1 / 1.5)


class SecondNight(Runner):
    """Every run starts from the history that the first night left."""

    first_history: Path

    def run(self) -> None:
        shutil.copyfile(self.first_history, self.first_history.with_name("history.sqlite"))
        super().run()


def nightly(benchmark: Benchmark) -> None:
    (labels, _, split), (tracked, tracks) = kitti_files(benchmark), mot_folders(benchmark)
    paths = {"labels": labels, "split": split, "tracked": tracked, "tracks": tracks}

    def second_night(first: Runner, suite: Path) -> SecondNight:
        for name, rules in GATES.items():
            suite.with_name(name).write_text(rules)
        suite.write_text(SUITE.format(detections=benchmark.data(BASELINE), **paths))
        first.run()
        suite.write_text(SUITE.format(detections=benchmark.data(CANDIDATE), **paths))
        second = SecondNight(first.name, first.command)
        second.first_history = suite.with_name("history.sqlite").rename(suite.with_name("first"))
        return second

    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "suite.toml")
        mine = second_night(ours("nightly", suite, "--first-run"), suite)
        benchmark.race(mine)
    benchmark.row("a nightly of KITTI val and MOT17-train", mine, "", "", "", None)


def cold(benchmark: Benchmark) -> None:
    """A first run without bytecode, and the JIT's first and later runs."""
    with tempfile.TemporaryDirectory() as empty:
        jit = {"DETBENCH_KERNELS": "jit", "NUMBA_CACHE_DIR": f"{empty}/kernels"}
        for name, environment in (
            ("no bytecode for any package", {"PYTHONPYCACHEPREFIX": f"{empty}/bytecode"}),
            ("JIT, cold cache", jit),
            ("JIT, warm cache", jit),
        ):
            mine = kitti_run(benchmark)
            mine.environment = environment
            benchmark.race(mine) if "warm" in name else mine.run()
            benchmark.row(f"KITTI val, {name}", mine, "", "", "", None)
