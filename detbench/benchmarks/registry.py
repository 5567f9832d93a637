"""The benchmarks by name. Each is imported on first use, so a command pays only for its own."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from detbench.base.errors import DetbenchError

if TYPE_CHECKING:
    from detbench.pipeline.interface import Benchmark
    from detbench.results.metrics import Meanings
    from detbench.results.result import Result

# The module that holds each one's BENCHMARK.
MODULES = {
    "kitti": "detbench.benchmarks.kitti.benchmark",
    "kitti-tracking": "detbench.benchmarks.kitti_tracking.benchmark",
    "mot": "detbench.benchmarks.mot.benchmark",
    "coco": "detbench.benchmarks.coco.benchmark",
    "voc": "detbench.benchmarks.voc.benchmark",
    "nuscenes": "detbench.benchmarks.nuscenes.benchmark",
    "nuscenes-tracking": "detbench.benchmarks.nuscenes.tracking_benchmark",
    "waymo": "detbench.benchmarks.waymo.benchmark",
    "waymo-tracking": "detbench.benchmarks.waymo.tracking_benchmark",
    "argoverse2": "detbench.benchmarks.argoverse2.benchmark",
    "dota": "detbench.benchmarks.dota.benchmark",
    "mots": "detbench.benchmarks.mots.benchmark",
    "lvis": "detbench.benchmarks.lvis.benchmark",
}
# Protocols that score no boxes, and the module that holds their MEANINGS.
_STATISTICS = {
    "classify": "detbench.scoring.statistics.classification",
    "correlate": "detbench.scoring.statistics.correlation",
}


def register(name: str, module: str) -> None:
    """Add the BENCHMARK of a module that is not part of detbench."""
    MODULES[name] = module
    _of_own_results.cache_clear()


def find(name: str) -> Benchmark:
    if str(name) not in MODULES:
        raise DetbenchError(f"there is no benchmark {name!r}; there are: {', '.join(MODULES)}")
    benchmark: Benchmark = import_module(MODULES[name]).BENCHMARK
    return benchmark


def behind(signature: Mapping[str, Any]) -> Benchmark | None:
    """The benchmark that gave a result. Its name is the protocol's, up to any slash."""
    protocol = str(signature.get("protocol"))
    name = protocol.partition("/")[0]
    return find(name) if name in MODULES and protocol in find(name).protocols else None


def meanings_of(signature: Mapping[str, Any]) -> Meanings:
    """What the metrics of a result mean."""
    protocol = str(signature.get("protocol"))
    if benchmark := behind(signature):
        return benchmark.protocols[protocol].meanings
    if protocol in _STATISTICS:
        meanings: Meanings = import_module(_STATISTICS[protocol]).MEANINGS
        return meanings
    return _of_own_results()


@cache
def _of_own_results() -> Meanings:
    """For figures that users put together themselves, a field means what it first does here."""
    from detbench.results.metrics import SCORE, Meanings

    known = [rules.meanings for name in MODULES for rules in find(name).protocols.values()]
    known += [import_module(module).MEANINGS for module in _STATISTICS.values()]
    fields = {name: metric for each in reversed(known) for name, metric in each.fields.items()}
    aliases = {alias: name for each in known for alias, name in each.aliases.items()}
    return Meanings(fields, aliases, otherwise=SCORE)


def evaluate(name: str, gt: Any, results: Any, **options: Any) -> Result:
    """Score results by the rules of the benchmark of this name, which is also its command's.

    gt, results: a path to the benchmark's own files or to Parquet, or `Boxes`.
    options: the benchmark's own, and classes, common_frames, as_is, layout, gt_layout, slices,
        diagnose, jobs and scheduler.
    keep_ledger: with a scheduler, whether to gather the ledger; by default if there is room for it.
    """
    from detbench.pipeline.evaluation import Evaluation

    benchmark = find(name)
    with Evaluation(benchmark, gt, benchmark.options.of(name, options)) as evaluation:
        return evaluation.score(results)
