"""Time Waymo and Argoverse 2 as whole processes, in wall and CPU seconds, against their peers.

    python scripts/benchmark_driving.py REFERENCE WORK [--peer NAME=COMMAND]... [--only PART]...

docs/waymo.md and docs/argoverse2.md say how each peer's command is written. Needs Linux.
"""

import argparse
import compileall
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from benchmark_harness import Benchmark, Runner, ours
from benchmark_workloads import made

from detbench.formats.folders import one_file
from detbench.formats.waymo import Wanted, read_objects

PARTS = ["waymo", "reading", "growth", "whole_split", "argoverse2"]
# How many times as long the official programs took as zlib, in one run on the same results.
IN_YARDSTICKS = {"waymo": 14, "waymo-tracking": 38}
COMPRESS = "import sys, zlib; zlib.compress(open(sys.argv[1], 'rb').read(), 6)"
COPIES = 20


@dataclass
class Metered(Runner):
    """Also keeps CPU seconds, which other work on the machine disturbs less."""

    used: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, runner: Runner) -> "Metered":
        return cls(runner.name, runner.command)

    def run(self) -> None:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        super().run()
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.used.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)

    @property
    def cpu(self) -> float:
        return median(self.used[-len(self.times) :])

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, CPU {self.cpu:.1f} s"


class Driving(Benchmark):
    def line(self, work: str, mine: Metered, against: str, target: str, met: bool) -> None:
        self.missed |= not met
        verdict = f"{target}: {'met' if met else 'MISSED'}"
        print(f"| {work} | {mine} | {mine.megabytes:.0f} MB | {against} | {verdict} |", flush=True)

    def faster(self, work: str, mine: Metered, peer: Metered, least: int, factor: int = 1) -> None:
        wall, cpu = factor * peer.seconds / mine.seconds, factor * peer.cpu / mine.cpu
        name = f"{factor} times " * (factor > 1) + f"{peer.name} ({peer})"
        self.line(work, mine, f"{name}: {wall:.0f}x, CPU {cpu:.0f}x", f"{least}x", wall >= least)

    def workload(self, scale: float, clutter: int = 90) -> list[Path]:
        script = [sys.executable, self.reference / "tools/make_waymo_workload.py"]
        script += ["--scale", str(scale), "--clutter", str(clutter)]
        folder = made(
            self.work / f"waymo-{scale}-{clutter}",
            lambda out: subprocess.check_output([*script, out]),
        )
        return [folder / "gt.bin", folder / "results.bin"]

    def waymo(self) -> None:
        gt, results = self.workload(0.25)
        yardstick = Metered("zlib", [sys.executable, "-c", COMPRESS, results])
        runners = {name: Metered.of(ours(name, gt, results)) for name in IN_YARDSTICKS}
        self.race(yardstick, *runners.values())
        for name, mine in runners.items():
            work = f"`{name}`, scale 0.25"
            self.faster(work, mine, yardstick, 30, IN_YARDSTICKS[name])
            given = self.outside(name, gt=gt, results=results) if name in self.commands else []
            for peer in map(Metered.of, given):
                self.race(peer)
                field = "AP" if name == "waymo" else "MOTA"
                self.prints(peer, f"{field} {mine.scores[f'Vehicle/L2/{field}']:g}]")
                self.faster(work, mine, peer, 30)

    def reading(self) -> None:
        """From the results' file to columns, in a running process. Needs the `test` extra."""
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from waymo_files import Objects

        path, marks = self.workload(0.25)[1], [time.process_time()]
        found = read_objects([one_file(path)], Wanted()).columns
        marks.append(time.process_time())
        objects = Objects.FromString(path.read_bytes()).objects
        marks.append(time.process_time())
        sides = attrgetter("x", "y", "z", "length", "width", "height", "heading")
        rows = [
            (
                *sides(each.label.box),
                each.label.type,
                each.score,
                each.zone,
                each.context,
                each.time,
            )
            for each in objects
        ]
        boxes = np.array([row[:7] for row in rows])
        marks.append(time.process_time())
        if not np.array_equal(boxes[found["row"] - 1], found["box3d"]):
            sys.exit("the library reads other boxes")
        scan, parse, columns = np.diff(marks)
        against = f"protobuf, CPU {parse:.1f} s to parse and {columns:.1f} s to give columns"
        print(f"| reading the results, scale 0.25 | CPU {scan:.1f} s | | {against} | |", flush=True)

    def growth(self) -> None:
        usual, crowded = self.workload(0.25), self.workload(0.25, 450)
        size = crowded[1].stat().st_size / usual[1].stat().st_size
        for name in IN_YARDSTICKS:
            few, many = (Metered.of(ours(name, *files)) for files in (usual, crowded))
            self.race(few, many)
            ratio = many.cpu / few.cpu
            against = f"{size:.1f} times the results take {ratio:.1f} times the CPU"
            self.line(f"`{name}`, clutter 450", many, against, "linear", ratio <= 1.1 * size)

    def whole_split(self) -> None:
        for name in IN_YARDSTICKS:
            mine = Metered.of(ours(name, *self.workload(1.0)))
            mine.run()
            self.line(f"`{name}`, scale 1", mine, "", "3 GB", mine.megabytes * 2**20 < 3e9)

    def copy_logs(self, target: Path) -> None:
        data = self.reference / "data/argoverse2"
        (log,) = (data / "one-log").iterdir()
        table, tables = pa.ipc.open_file(data / "one-log.synthetic.feather").read_all(), []
        for name in (f"{log.name}-{number:03}" for number in range(COPIES)):
            folder = target / "val" / name
            shutil.copytree(log, folder, copy_function=shutil.copyfile)
            # av2 demands the ground's height, which changes no score.
            (folder / "map").chmod(0o755)
            np.save(folder / f"map/{name}_ground_height_surface____PIT.npy", np.zeros((2, 2), "f2"))
            similarity = '{"R": [1, 0, 0, 1], "t": [0, 0], "s": 1}'
            (folder / f"map/{name}___img_Sim2_city.json").write_text(similarity)
            own = pa.repeat(name, len(table))
            tables.append(table.drop_columns("log_id").append_column("log_id", own))
        whole = pa.concat_tables(tables).replace_schema_metadata()
        with pa.ipc.new_file(target / "results.feather", whole.schema) as writer:
            writer.write_table(whole)

    def argoverse2(self) -> None:
        folder = made(self.work / "argoverse2", self.copy_logs)
        files = {"gt": folder / "val", "results": folder / "results.feather"}
        mine = Metered.of(ours("argoverse2", *files.values()))
        for peer in map(Metered.of, self.outside("av2", **files)):
            self.race(mine, peer)
            # av2 rounds to three decimals.
            if any(abs(mine.scores[key] - value) > 5.1e-4 for key, value in peer.scores.items()):
                sys.exit(f"av2 gives other scores: {peer.scores}")
            self.faster(f"{COPIES} logs, with the region", mine, peer, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reference", type=Path, help="the folder with data/ and tools/")
    parser.add_argument("work", type=Path, help="a scratch folder, reused between runs")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--only", action="append", choices=PARTS, help="parts to run")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    compileall.compile_dir(Path(find_spec("detbench").origin).parent, quiet=1)
    peers = dict(each.split("=", 1) for each in given.peer)
    driving = Driving(given.reference.resolve(), given.work.resolve(), peers, given.rounds, 45)
    print("| work | detbench | peak | against | target |\n|---|---|---|---|---|")
    for part in given.only or PARTS:
        getattr(driving, part)()
    sys.exit(driving.missed)


if __name__ == "__main__":
    main()
