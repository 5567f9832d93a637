"""Time detbench and its peers in turn, as whole processes, and check that their scores agree.

Run it with the Python of an environment that has detbench installed from a wheel:

    python scripts/benchmark.py REFERENCE WORK [--peer NAME=COMMAND]... [--only PART]...

It prints the tables of docs/performance.md, which says what REFERENCE holds and how a peer's
command is written. The exit status is 2 if a part could not be measured, else 1 if a target was
missed. Needs Linux.
"""

import argparse
import compileall
import os
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from benchmark_harness import Benchmark, NotMeasured

# Each table's parts. The part `name: topic` is the function `name` of benchmark_`topic`.py.
TABLES = {
    "3D detection": {
        "kitti": "driving",
        "dialect": "driving",
        "nuscenes": "driving",
        "waymo": "driving",
        "waymo_reading": "driving",
        "argoverse2": "driving",
        "iou": "driving",
    },
    "Tracking": {
        "mot": "tracking",
        "kitti_tracking": "tracking",
        "ab3dmot": "tracking",
        "mots": "tracking",
        "bdd100k": "tracking",
        "nuscenes_tracking": "tracking",
        "waymo_tracking": "tracking",
    },
    "Images": {
        "coco": "images",
        "coco_masks": "images",
        "lvis": "images",
        "lvis_tenth": "images",
        "voc": "images",
        "dota": "images",
    },
    "The COCOeval drop-in": {"cocoeval": "images"},
    "Explaining, comparing and the nightly": {
        "explain": "workflows",
        "report": "workflows",
        "compare": "workflows",
        "diff": "workflows",
        "nightly": "workflows",
    },
    "Cold starts": {"cold": "workflows"},
    "Whole validation sets": {
        "nuscenes_full": "sizes",
        "waymo_full": "sizes",
        "lvis_full": "sizes",
        "tables": "sizes",
    },
    "Growth": {"growth": "sizes", "waymo_growth": "sizes", "fleet": "sizes", "cluster": "cluster"},
}
PEER_NAMES = ["devkit", "ab3dmot", "voc", "dota", "waymo", "waymo-tracking"]
HEADER = "| work | detbench | peak | against | ratio |\n|---|---|---|---|---|"


def named_command(text: str) -> tuple[str, str]:
    name, _, command = text.partition("=")
    if name not in PEER_NAMES or not command:
        raise argparse.ArgumentTypeError(f"write NAME=COMMAND, with one of {', '.join(PEER_NAMES)}")
    return name, command


def arguments() -> argparse.Namespace:
    parts = [part for table in TABLES.values() for part in table]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reference", type=Path, help="the folder with data/ and tools/")
    parser.add_argument("work", type=Path, help="a scratch folder, reused between runs")
    parser.add_argument(
        "--peer", action="append", default=[], type=named_command, metavar="NAME=COMMAND"
    )
    parser.add_argument(
        "--only", action="extend", nargs="+", choices=parts, metavar="PART", help=", ".join(parts)
    )
    parser.add_argument("--rounds", type=int, default=7, help="timed runs of each program")
    parser.add_argument(
        "--patience", type=float, default=45, help="seconds within which a program runs again"
    )
    given = parser.parse_args()
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not Path(sys.executable).with_name("detbench").exists():
        parser.error(f"detbench is not installed for {sys.executable}")
    given.only = given.only or parts
    return given


def measure(benchmark: Benchmark, parts: list[str]) -> list[str]:
    """Print the tables, and return why any part could not be measured."""
    failures = []
    for title, table in TABLES.items():
        chosen = [part for part in table if part in parts]
        if chosen:
            print(f"\n## {title}\n\n{HEADER}", flush=True)
        for part in chosen:
            try:
                getattr(import_module(f"benchmark_{table[part]}"), part)(benchmark)
            except (NotMeasured, ModuleNotFoundError) as error:
                failures.append(f"{part}: {error}")
    return failures


def main() -> None:
    given, start = arguments(), time.monotonic()
    compileall.compile_dir(Path(find_spec("detbench").origin).parent, quiet=1)
    folders = given.reference.resolve(), given.work.resolve()
    benchmark = Benchmark(*folders, dict(given.peer), given.rounds, given.patience)
    failures = measure(benchmark, given.only)
    for title, lines in {
        "Targets missed": benchmark.misses,
        "Peers left out": [f"no --peer {name}=COMMAND" for name in sorted(benchmark.absent_peers)],
        "Not measured": failures,
    }.items():
        if lines:
            print(f"\n{title}:", *lines, sep="\n- ")
    print(f"\nTook {time.monotonic() - start:.0f} s on {len(os.sched_getaffinity(0))} cores.")
    sys.exit(2 if failures else 1 if benchmark.misses else 0)


if __name__ == "__main__":
    main()
