"""Time our COCOeval and pycocotools' in turn on the COCO workload, and check that they agree.

    python scripts/benchmark_cocoeval.py REFERENCE WORK

REFERENCE and WORK are as for benchmark.py. Only the scoring is timed, since both load the files
with the same class. Each uses one thread, so processor time is taken, which other load sways less.
"""

import argparse
import compileall
import copy
import json
import sys
import time
import zlib
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import benchmark_workloads as workloads
import numpy as np
from benchmark_harness import Benchmark, Runner
from pycocotools.coco import COCO

MODULES = {"detbench": "detbench.compat.pycocotools", "pycocotools": "pycocotools.cocoeval"}
BATCH = 8


def plain(scorer) -> None:
    scorer.evaluate()
    scorer.accumulate()


def batched(scorer) -> None:
    """As training loops do it: a few images at a time, with `evalImgs` put together at the end."""
    params, blocks = scorer.params, []
    images = params.imgIds
    for start in range(0, len(images), BATCH):
        params.imgIds = images[start : start + BATCH]
        scorer.evaluate()
        blocks.append(np.asarray(scorer.evalImgs).reshape(-1, len(params.imgIds)))
    scorer.evalImgs, params.imgIds = list(np.hstack(blocks).ravel()), images
    scorer._paramsEval = copy.deepcopy(params)
    scorer.accumulate()


# Each way of calling, with its description and the least ratio that it must reach.
PATTERNS = {
    "plain": (plain, "`evaluate` and `accumulate`", 15),
    "batched": (batched, f"the same in batches of {BATCH} images", None),
}


def one_run(package: str, pattern: str, gt: str, results: str) -> None:
    truth = COCO(gt)
    scorer = import_module(MODULES[package]).COCOeval(truth, truth.loadRes(results), "bbox")
    start = time.process_time()
    PATTERNS[pattern][0](scorer)
    seconds = time.process_time() - start
    sums = {name: zlib.crc32(scorer.eval[name]) for name in ("precision", "recall", "scores")}
    print(json.dumps({"seconds": seconds, **sums}))


class Scoring(Runner):
    def run(self) -> None:
        super().run()
        self.times[-1] = self.scores["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reference", type=Path, help="the folder with tools/")
    parser.add_argument("work", type=Path, help="a scratch folder, reused between runs")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    compileall.compile_dir(Path(find_spec("detbench").origin).parent, quiet=1)
    benchmark = Benchmark(given.reference, given.work, {}, given.rounds, patience=60)
    files = workloads.coco(given.reference, given.work, 1)
    print("| work | detbench | peak | against | ratio | target |\n|---|---|---|---|---|---|")
    for pattern, (_, work, least) in PATTERNS.items():
        mine, peer = (
            Scoring(name, [sys.executable, __file__, "--one", name, pattern, *files])
            for name in MODULES
        )
        benchmark.race(mine, peer)
        benchmark.agree(mine, peer, tolerance=0)
        benchmark.versus(work, mine, peer, least)
    sys.exit(benchmark.missed)


if __name__ == "__main__":
    one_run(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main()
