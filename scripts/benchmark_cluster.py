"""100 million detections on a Dask cluster on loopback, one of whose workers is killed part way."""

import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import benchmark_workloads as workloads
from benchmark_harness import Benchmark, NotMeasured, Runner, ours

FRAMES, CHECKED_FRAMES = 10_000_000, 1_000_000
CLIENT_MEGABYTES, WORKER_MEMORY = 2000, "2GB"
_LOCAL = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, scratch: str) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        self.scratch, self.megabytes = scratch, 0.0
        self.scheduler = self._start("scheduler", "--host", self.address)
        self.workers = [self._worker(), self._worker()]

    def _start(self, *arguments: str) -> subprocess.Popen:
        command = [sys.executable, "-m", "dask", *arguments, *_LOCAL]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def _worker(self) -> subprocess.Popen:
        place = ["--host", "127.0.0.1", "--local-directory", self.scratch]
        size = ["--nthreads", "1", "--memory-limit", WORKER_MEMORY]
        return self._start("worker", self.address, "--no-nanny", *place, *size)

    def _kill(self, worker: subprocess.Popen) -> None:
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text()):
            self.megabytes = max(self.megabytes, int(peak[1]) / 1024)
        worker.kill()
        worker.wait()

    def score(self, paths: list[Path], task: str, held: int) -> Runner:
        """A worker is killed and replaced once the cluster holds so many outcomes of this task."""
        from distributed import Client

        runner = ours("kitti", *paths, "--explain", "--scheduler", self.address)
        with Client(self.address, timeout=90) as client, ThreadPoolExecutor(1) as pool:
            client.wait_for_workers(2, timeout=90)
            running = pool.submit(runner.run)
            while sum(k.startswith(task) for k, at in client.who_has().items() if at) < held:
                if running.done():
                    running.result()
                    raise NotMeasured("the run ended before a worker could be killed")
                time.sleep(1)
            self._kill(self.workers.pop())
            self.workers.append(self._worker())
            running.result()
        return runner

    def stop(self) -> None:
        for worker in self.workers:
            self._kill(worker)
        self.scheduler.kill()
        self.scheduler.wait()


@contextmanager
def started(work: Path) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        own = Cluster(scratch)
        try:
            yield own
        finally:
            own.stop()


def check(benchmark: Benchmark) -> None:
    """With a death after the exchange, which loses the most."""
    paths = workloads.fleet(benchmark.work, frames=CHECKED_FRAMES)
    alone = ours("kitti", *paths, "--explain")
    alone.run()
    with started(benchmark.work) as own:
        reduced = own.score(paths, "_ranked", 3)
    if reduced.output != alone.output:
        raise NotMeasured("the cluster's JSON differs from that of one process")
    work = f"{10 * CHECKED_FRAMES:,} detections explained on two workers, one killed in ranking"
    other = f"one process, {alone.seconds:.2f} s, {alone.megabytes:.0f} MB"
    benchmark.row(work, reduced, other, "the same JSON", "", None)


def at_scale(benchmark: Benchmark) -> None:
    paths = workloads.fleet(benchmark.work, frames=FRAMES)
    with started(benchmark.work) as own:
        # A quarter of the shards.
        mine = own.score(paths, "_on_one_thread", FRAMES // 47_000)
    benchmark.row(
        f"{10 * FRAMES:,} detections explained on two workers, one killed in matching",
        mine,
        f"the largest worker, {own.megabytes:.0f} MB",
        "",
        f"{CLIENT_MEGABYTES:,} MB",
        mine.megabytes < CLIENT_MEGABYTES,
    )


def cluster(benchmark: Benchmark) -> None:
    check(benchmark)
    at_scale(benchmark)
