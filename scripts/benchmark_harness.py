"""Run commands in turn as whole processes, compare their scores, and print a row for each."""

import json
import math
import os
import shlex
import subprocess
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

PEERS = [
    "trackeval==1.3.0",
    "motrics==0.3.0",
    "pycocotools==2.0.11",
    "hotcoco==1.3.0",
    "ultrafast-pycocotools==0.1.14",
    "lvis==0.5.3",
    "shapely==2.2.0",
    "protobuf==7.37.1",
]
DRIVER = Path(__file__).with_name("benchmark_peers.py")
# A first run that takes longer than this counts, since a warm-up would change little.
WARM_UP_SECONDS = 5
# A child inherits its parent's peak memory, so a bare interpreter starts and measures each run.
STOPWATCH = """import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
cpu = usage.ru_utime + usage.ru_stime
print("\\n", cpu, time.perf_counter() - start, usage.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status != 0)"""


class NotMeasured(Exception):
    """An input is missing, a program failed, or the scores differ. The other parts go on."""


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """The folder at `path`, made on first use."""
    if not path.exists():
        scratch = path.with_name(f"{path.name}.part")
        scratch.mkdir(parents=True, exist_ok=True)
        make(scratch)
        scratch.rename(path)
    return path


def in_reference(reference: Path, name: str) -> Path:
    if not (reference / name).exists():
        raise NotMeasured(f"{reference} has no {name}; see Method in docs/performance.md")
    return reference / name


def _scores(output: str) -> dict:
    found = json.loads(output if output.startswith("{") else output.splitlines()[-1])
    return found.get("metrics", found)


@dataclass
class Runner:
    name: str
    command: list
    environment: dict = field(default_factory=dict)
    times: list[float] = field(default_factory=list)
    cpu_times: list[float] = field(default_factory=list)
    megabytes: float = 0.0
    outputs: list[str] = field(default_factory=list)

    def run(self) -> None:
        command = [sys.executable, "-S", "-c", STOPWATCH, *map(str, self.command)]
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | self.environment
        )
        if done.returncode:
            said = done.stderr.rstrip().rpartition("\n")[0] or done.stdout
            raise NotMeasured(f"{self.name} failed:\n{said[-2000:].rstrip()}")
        cpu, seconds, megabytes = map(float, done.stderr.split()[-3:])
        self.megabytes = max(self.megabytes, megabytes)
        self.outputs.append(done.stdout)
        self.times.append(seconds)
        self.cpu_times.append(cpu)

    @property
    def cpu_seconds(self) -> float:
        return median(self.cpu_times)

    @property
    def seconds(self) -> float:
        return median(self.times)

    @property
    def output(self) -> str:
        return self.outputs[-1]

    @property
    def scores(self) -> dict:
        return _scores(self.output)

    @property
    def call_alone(self) -> "Runner":
        """The same runs, with the seconds that each reported for its own call."""
        timed = self.outputs[-len(self.times) :]
        return replace(self, times=[_scores(output)["seconds"] for output in timed])

    def __str__(self) -> str:
        return f"{self.name}, {self.seconds:.2f} s, {self.megabytes:.0f} MB"


def ours(*arguments: object) -> Runner:
    return Runner(
        "detbench", [Path(sys.executable).with_name("detbench"), *arguments, "--json", "-"]
    )


def ours_in_python(*arguments: object) -> Runner:
    """A function of benchmark_peers.py, in the environment that has detbench."""
    return Runner("detbench", [sys.executable, DRIVER, *arguments])


class Benchmark:
    def __init__(
        self, reference: Path, work: Path, commands: dict, rounds: int, patience: float
    ) -> None:
        self.reference, self.work, self.commands = reference, work, commands
        self.rounds, self.patience = rounds, patience
        self.misses: list[str] = []
        self.absent_peers: set[str] = set()

    def file(self, name: str) -> Path:
        return in_reference(self.reference, f"data/{name}")

    def data(self, name: str, target: str = "") -> Path:
        """An archive of the reference data, unpacked."""
        archive = self.file(f"{name}.zip")
        return made(self.work / (target or archive.stem), zipfile.ZipFile(archive).extractall)

    def peer(self, name: str, *arguments: object, packages: list[str] = PEERS) -> Runner:
        """A function of benchmark_peers.py, in an environment of these packages."""

        def install(folder: Path) -> None:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            pip = [folder / "bin/python", "-m", "pip", "install", "-q", *packages]
            if subprocess.run(pip, stdout=sys.stderr).returncode:
                raise NotMeasured(f"pip could not install {' '.join(packages)}")

        folder = made(self.work / f"with-{packages[0].partition('=')[0]}", install)
        return Runner(name, [folder / "bin/python", DRIVER, *arguments])

    def outside(self, name: str, *appended: object, **paths: Path) -> list[Runner]:
        """The peer that --peer names, if it does."""
        if name not in self.commands:
            self.absent_peers.add(name)
            return []
        command = self.commands[name]
        for key, path in paths.items():
            command = command.replace(f"{{{key}}}", shlex.quote(str(path)))
        return [Runner(name, ["sh", "-c", f"{command} {shlex.join(map(str, appended))}"])]

    def race(self, *runners: Runner) -> None:
        """A warm-up, then rounds in turn. A program drops out when another run is too long."""
        for number in range(self.rounds + 1):
            for runner in runners:
                if not runner.times or (
                    len(runner.times) < self.rounds
                    and sum(runner.times) + runner.seconds <= self.patience
                ):
                    runner.run()
                if number == 0 and runner.seconds < WARM_UP_SECONDS:
                    runner.times.clear()
                    runner.cpu_times.clear()

    def row(
        self, work: str, mine: Runner, peer: str, ratio: str, target: str, met: bool | None
    ) -> None:
        cells = [work, f"{mine.seconds:.2f} s", f"{mine.megabytes:.0f} MB", peer, ratio]
        print(f"| {' | '.join(cells)} |", flush=True)
        if met is not None and not met:
            self.misses.append(f"{'; '.join(filter(None, cells))}. The target is {target}.")

    def versus(
        self, work: str, mine: Runner, peer: Runner, least: float | None, memory: float = math.inf
    ) -> None:
        """A row whose target is to be `least` times as fast as the peer, within `memory` MB."""
        ratio = peer.seconds / mine.seconds
        target = "" if least is None else _as_fast(least)
        target += f", within {memory:g} MB" if memory < math.inf else ""
        met = None if least is None else ratio >= least and mine.megabytes < memory
        self.row(work, mine, str(peer), _as_fast(ratio), target, met)

    def fits(self, work: str, mine: Runner, memory: float) -> None:
        """One run, whose target is to stay within `memory` MB."""
        mine.run()
        self.row(work, mine, "", "", f"{memory:g} MB", mine.megabytes < memory)

    def agree(
        self, mine: Runner, *peers: Runner, tolerance: float = 1e-9, rounding: float = 0
    ) -> None:
        own = mine.scores
        for peer in peers:
            for key, value in peer.scores.items():
                if key in ("seconds", "checksum"):
                    continue
                if not math.isclose(own[key], value, rel_tol=tolerance, abs_tol=rounding):
                    raise NotMeasured(f"{key} is {own[key]}, but {value} by {peer.name}")

    def prints(self, peer: Runner, text: str) -> None:
        if text not in peer.output:
            raise NotMeasured(f"{peer.name} did not print {text}")


def _as_fast(ratio: float) -> str:
    if ratio < 1:
        return f"{1 / ratio:.2f}x as slow"
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}x as fast"
