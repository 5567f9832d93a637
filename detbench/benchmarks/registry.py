"""The benchmarks by name. Each is imported on first use, so a command pays only for its own."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from detbench.base.errors import DetbenchError

if TYPE_CHECKING:
    from detbench.core.metrics import MetricSpecs
    from detbench.pipeline.benchmark import AnyBenchmark

# The module that holds each one, as BENCHMARK unless another name follows a colon.
MODULES = {
    "kitti": "detbench.benchmarks.kitti.benchmark",
    "kitti-tracking": "detbench.benchmarks.kitti_tracking.benchmark",
    "mot": "detbench.benchmarks.mot.benchmark",
    "coco": "detbench.benchmarks.coco.benchmark",
    "voc": "detbench.benchmarks.voc.benchmark",
    "nuscenes": "detbench.benchmarks.nuscenes.benchmark",
    "nuscenes-tracking": "detbench.benchmarks.nuscenes.benchmark:TRACKING",
    "waymo": "detbench.benchmarks.waymo.benchmark",
    "waymo-tracking": "detbench.benchmarks.waymo.benchmark:TRACKING",
    "argoverse2": "detbench.benchmarks.argoverse2.benchmark",
    "dota": "detbench.benchmarks.dota.benchmark",
    "mots": "detbench.benchmarks.mots.benchmark",
    "lvis": "detbench.benchmarks.lvis.benchmark",
    "bdd100k": "detbench.benchmarks.bdd100k.benchmark",
}
# Protocols that are no benchmark's, and the module that holds their METRIC_SPECS.
_OTHERS = {
    "classify": "detbench.core.statistics.classification",
    "correlate": "detbench.core.statistics.correlation",
    "diff": "detbench.core.diff.metrics",
}


def register(name: str, module: str) -> None:
    """Add the BENCHMARK of a module that is not part of detbench."""
    MODULES[name] = module
    _specs_of_all_fields.cache_clear()


def find(name: str) -> AnyBenchmark:
    """The benchmark of this name, whose module is imported now."""
    if str(name) not in MODULES:
        raise DetbenchError(f"there is no benchmark {name!r}; there are: {', '.join(MODULES)}")
    module, _, variable = MODULES[name].partition(":")
    benchmark: AnyBenchmark = getattr(import_module(module), variable or "BENCHMARK")
    return benchmark


def benchmark_for(signature: Mapping[str, Any]) -> AnyBenchmark | None:
    """The benchmark that gave a result. Its name is the protocol's, up to any slash."""
    protocol = str(signature.get("protocol"))
    name = protocol.partition("/")[0]
    return find(name) if name in MODULES and protocol in find(name).protocols else None


def metric_specs_of(signature: Mapping[str, Any]) -> MetricSpecs:
    """The direction and unit of each metric of a result."""
    protocol = str(signature.get("protocol"))
    if benchmark := benchmark_for(signature):
        return benchmark.protocols[protocol].metric_specs
    module = _OTHERS.get(protocol)
    return import_module(module).METRIC_SPECS if module else _specs_of_all_fields()


@cache
def _specs_of_all_fields() -> MetricSpecs:
    """The specs for figures that users put together. A field takes its first meaning here."""
    from detbench.core.metrics import SCORE, MetricSpecs

    known = [rules.metric_specs for name in MODULES for rules in find(name).protocols.values()]
    known += [import_module(module).METRIC_SPECS for module in _OTHERS.values()]
    fields = {name: metric for specs in reversed(known) for name, metric in specs.fields.items()}
    aliases = {alias: name for specs in known for alias, name in specs.aliases.items()}
    return MetricSpecs(fields, aliases, otherwise=SCORE)
