"""The metrics that a user names for a table or a published figure, in our words or a paper's."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from detbench.benchmarks.registry import metric_specs_of
from detbench.core.metrics import escape, field, is_mean
from detbench.core.run import DetectionMatches, Run

SWITCHES, TRACKS = "IDSW", "IDs"
_MEANS = ("mean", "mAP")


def class_means(values: Mapping[str, Any], run: Run) -> dict[str, Any]:
    """The mean over the labelled classes of each figure that all of them have, under `all/`.

    Only rules with no mean of their own, such as KITTI's, get any. The values may be arrays.
    """
    if any(map(is_mean, values)) or not isinstance(run.matches, DetectionMatches):
        return {}
    presence = run.ledgers[""].by_class()
    names = [escape(name) for name, sizes in presence.items() if sizes.labels] or [""]
    endings = (key.partition("/")[2] for key in values if key.partition("/")[0] == names[0])
    parts = {end: [values.get(f"{name}/{end}") for name in names] for end in endings}
    return {
        f"all/{end}": sum(figures) / len(names)  # type: ignore[arg-type]
        for end, figures in parts.items()
        if all(figure is not None for figure in figures)
    }


def asks_for_means(patterns: Collection[str]) -> bool:
    return any(pattern.partition("/")[0] in (*_MEANS, "all") for pattern in patterns)


def with_class_means(run: Run) -> Run:
    return replace(run, metrics=run.metrics | class_means(run.metrics, run))


def means_switches(pattern: str, others: Collection[str], run: Run) -> bool:
    """Whether this is the heading IDs of a paper. Beside IDSW it is TrackEval's count of tracks."""
    has_both = metric_specs_of(run.signature).headings.get(SWITCHES) == TRACKS
    return has_both and pattern == TRACKS and SWITCHES not in others


def keys_for(pattern: str, run: Run, others: Collection[str] = ()) -> list[str]:
    """The keys for a glob, for a bare field such as MOTA, or for the start of a headline's key.

    Each part may be a paper's heading, such as FP or Mod. `others` are the patterns beside it.
    """
    specs = metric_specs_of(run.signature)
    if keys := specs.matching(pattern, run.metrics):
        return keys
    ours = {heading.casefold().rstrip("."): part for part, heading in specs.headings.items()}
    if not means_switches(pattern, others, run):
        ours.pop(TRACKS.casefold(), None)
    name, *rest = (ours.get(part.casefold().rstrip("."), part) for part in pattern.split("/"))
    meant = "/".join([name, *rest])
    rows = dict.fromkeys(key.rpartition("/")[0] for key in run.headline)
    if keys := [f"{row}/{meant}" for row in rows if f"{row}/{meant}" in run.metrics]:
        return keys
    if not run.headline:
        return specs.matching(meant, run.metrics)
    # What the pattern leaves out is the headline's, but for the levels of a geometry.
    *usual, last = run.headline[0].split("/")
    parts = ["all" if name in _MEANS else name, *rest]
    spellings = ["/".join(parts)]
    if rest and (average := f"AP_{parts[-1].removeprefix('AP_')}") in map(field, run.metrics):
        parts, last = parts[:-1], average
    between = ["*"] * (len(usual) - len(parts)) if parts[1:] else usual[1:]
    spellings.append("/".join([*parts, *between, last]))
    # A geometry with no class before it is that of every class.
    spellings.append("/".join(["*", *parts, *["*"] * (len(usual) - len(parts) - 1), last]))
    # Papers write a mean over the classes as mMOTA.
    spellings += [f"class_averaged/COMBINED/{meant[1:]}"] if meant.startswith("m") else []
    return next(filter(None, (specs.matching(key, run.metrics) for key in spellings)), [])
