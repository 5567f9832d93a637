"""Run commands in turn as whole processes, compare their scores, and print a row for each."""

import json
import math
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import benchmark_workloads as workloads

PEERS = ["trackeval", "motrics", "pycocotools", "hotcoco", "ultrafast-pycocotools", "shapely"]
DRIVER = Path(__file__).with_name("benchmark_peers.py")
# A child inherits its parent's peak memory, so a bare interpreter starts and measures each run.
STOPWATCH = """import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
cpu = usage.ru_utime + usage.ru_stime
print("\\n", cpu, time.perf_counter() - start, usage.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status != 0)"""


@dataclass
class Runner:
    name: str
    command: list
    environment: dict = field(default_factory=dict)
    times: list[float] = field(default_factory=list)
    cpu_times: list[float] = field(default_factory=list)
    megabytes: float = 0.0
    output: str = ""

    def run(self) -> None:
        command = [sys.executable, "-S", "-c", STOPWATCH, *map(str, self.command)]
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | self.environment
        )
        if done.returncode:
            sys.exit(f"{self.name} failed:\n{done.stderr[-2000:]}")
        cpu, seconds, megabytes = map(float, done.stderr.split()[-3:])
        self.output, self.megabytes = done.stdout, max(self.megabytes, megabytes)
        self.times.append(seconds)
        self.cpu_times.append(cpu)

    @property
    def cpu_seconds(self) -> float:
        return median(self.cpu_times)

    @property
    def seconds(self) -> float:
        return median(self.times)

    @property
    def scores(self) -> dict:
        is_json = self.output.startswith("{")
        found = json.loads(self.output if is_json else self.output.splitlines()[-1])
        return found.get("metrics", found)


def ours(*arguments: object) -> Runner:
    return Runner(
        "detbench", [Path(sys.executable).with_name("detbench"), *arguments, "--json", "-"]
    )


class Benchmark:
    def __init__(
        self, reference: Path, work: Path, commands: dict, rounds: int, patience: float
    ) -> None:
        self.reference, self.work, self.commands = reference, work, commands
        self.rounds, self.patience, self.missed = rounds, patience, False
        self.split = reference / "data/kitti-object/val.txt"

    def data(self, name: str, target: str = "") -> Path:
        archive = self.reference / "data" / f"{name}.zip"
        return workloads.unpacked(archive, self.work / (target or archive.stem))

    def installed(self, name: str, packages: list[str], *arguments: object) -> Runner:
        """A script that runs in an environment of these packages."""

        def install(folder: Path) -> None:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            pip = [folder / "bin/python", "-m", "pip", "install", "-q"]
            subprocess.run([*pip, *packages], check=True)

        folder = workloads.made(self.work / f"with-{packages[0].partition('=')[0]}", install)
        return Runner(name, [folder / "bin/python", *arguments])

    def peer(self, name: str, *arguments: object) -> Runner:
        return self.installed(name, PEERS, DRIVER, *arguments)

    def outside(self, name: str, **paths: Path) -> list[Runner]:
        """The peer that --peer names, if it does."""
        if name not in self.commands:
            print(f"| no --peer {name}=COMMAND was given | | | | | |")
            return []
        quoted = {key: shlex.quote(str(path)) for key, path in paths.items()}
        return [Runner(name, ["sh", "-c", self.commands[name].format(**quoted)])]

    def race(self, *runners: Runner) -> None:
        """A warm-up, then rounds in turn. A slow peer drops out when its patience is used up."""
        for number in range(self.rounds + 1):
            for runner in runners:
                if sum(runner.times) < self.patience:
                    runner.run()
                if number == 0 and runner.seconds < 5:
                    runner.times.clear()

    def row(
        self, work: str, mine: Runner, peer: str, ratio: str, target: str, met: bool | None
    ) -> None:
        self.missed |= met is False
        verdict = {None: "", True: f"{target}: met", False: f"{target}: MISSED"}[met]
        cells = [work, f"{mine.seconds:.2f} s", f"{mine.megabytes:.0f} MB", peer, ratio, verdict]
        print(f"| {' | '.join(cells)} |", flush=True)

    def versus(
        self, work: str, mine: Runner, peer: Runner, least: float | None, memory: float = math.inf
    ) -> None:
        ratio = peer.seconds / mine.seconds
        shown = f"{ratio:.3g}x as fast" if ratio >= 1 else f"{1 / ratio:.2f}x as slow"
        target = "" if least is None else f"{least:g}x" if least >= 1 else f"within {1 / least:g}x"
        target += f", {memory:g} MB" if memory < math.inf else ""
        met = None if least is None else ratio >= least and mine.megabytes < memory
        other = f"{peer.name}, {peer.seconds:.2f} s, {peer.megabytes:.0f} MB"
        self.row(work, mine, other, shown, target, met)

    def agree(self, mine: Runner, *peers: Runner, tolerance: float = 1e-9) -> None:
        for peer in peers:
            for key, value in peer.scores.items():
                if key != "seconds" and not math.isclose(
                    mine.scores[key], value, rel_tol=tolerance
                ):
                    sys.exit(f"{key} is {mine.scores[key]}, but {value} by {peer.name}")

    def prints(self, peer: Runner, text: str) -> None:
        if text not in peer.output:
            sys.exit(f"{peer.name} did not print {text}")
