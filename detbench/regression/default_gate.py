"""The default gate: the rules that every benchmark has without a gate file.

It uses no interval. A bootstrap asks whether a drop would show on other data, and a gate asks
whether the model got worse on this data.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from detbench.core.diff.pairing import CROSSED_DOWN, KEPT, OUTCOMES
from detbench.core.ledger import Metrics
from detbench.core.metrics import MetricSpecs, field, is_mean
from detbench.core.run import Run
from detbench.regression.checks import ALL_FRAMES, WITH_CUTOFF
from detbench.regression.derived import GroupIndex, recall_keys
from detbench.regression.gates import Rule

# A class may lose one point from this many labels on, and up to two with fewer.
_POINT, _MANY_LABELS = 0.01, 1000
_RECALL_DROP, _GROUP_DROP = 0.05, 0.1
_SWITCH_RISE, _FEW_SWITCHES = 0.2, 5
_FEW_BOXES = 10


def main_keys(run: Run, specs: MetricSpecs) -> list[str]:
    """The key of each class's main metric, and that of their mean."""
    keys = dict.fromkeys(key for key in run.metrics if "@" not in key)
    # A JSON result has no headline.
    shown = (key for glob in [*specs.default_keys, "*"] for key in specs.matching(glob, keys))
    if not (first := run.headline[0] if run.headline else next(shown, "")):
        return []
    ending = first.partition("/")[2].removesuffix(field(first)) + (specs.main or field(first))
    main = [key for key in keys if key.partition("/")[2] == ending]
    return [first, *main] if is_mean(first) and not any(map(is_mean, main)) else main


def _labels(run: Run, key: str) -> float:
    """The labels behind a metric. A run that cannot tell is taken to have many."""
    return max(int(run.ledger.labels_by_unit(key).sum()), 1) if run.ledger else math.inf


def _switch_rules(
    key: str, run: Run, specs: MetricSpecs, before: Metrics, after: Metrics
) -> Iterator[Rule]:
    for name in specs.switches if not is_mean(key) else ():
        other = key.removesuffix(field(key)) + name
        # The count over all frames takes the official one's place where the two differ.
        counts = [(side.get(other + ALL_FRAMES), side.get(other)) for side in (before, after)]
        if all(own is not None for own, _ in counts) and any(a != b for a, b in counts):
            other += ALL_FRAMES
        if (value := before.get(other)) is not None:
            few = _FEW_SWITCHES / _labels(run, key) if specs[other].is_ratio else _FEW_SWITCHES
            most = 0.5 if specs[other].is_ratio else math.inf
            yield Rule(other, max_drop=float(min(max(_SWITCH_RISE * value, few), most)))


def _group_rules(key: str, run: Run, groups: GroupIndex) -> Iterator[Rule]:
    """Rules that only a collapse breaks, since one group's figure is far noisier than the whole."""
    for name, labels in groups.labels(run, key).items():
        if (drop := max(_GROUP_DROP, 2 / math.sqrt(labels))) < 1:
            yield Rule(name, max_drop=round(drop, 4))


def default_rules(
    runs: Sequence[Run],
    specs: MetricSpecs,
    before: Metrics,
    after: Metrics,
    cutoffs: dict[str, float],
    groups: GroupIndex | None,
) -> list[Rule]:
    """The rules for a baseline and a candidate, each of which names one key."""
    candidate, rules = runs[-1], []
    for key in dict.fromkeys(key for run in runs for key in main_keys(run, specs)):
        points = np.clip(math.sqrt(_MANY_LABELS / _labels(candidate, key)), 1, 2)
        rules.append(Rule(key, max_drop=round(_POINT * float(points), 4)))
        rules += _switch_rules(key, candidate, specs, before, after)
        rules += _group_rules(key, candidate, groups) if groups else ()
    for key in recall_keys(candidate, cutoffs):
        chance = 1 / math.sqrt(_labels(candidate, key.partition(WITH_CUTOFF)[0]))
        if chance < 1:
            rules.append(Rule(key, max_drop=round(max(_RECALL_DROP, chance), 4)))
    return rules


def export_rules(run: Run, metrics: Metrics) -> list[Rule]:
    """The tolerances for a diff of an export against its original, as docs/diff.md lists them."""
    # A shift costs a solid more of its overlap than it costs a rectangle.
    iou = 0.85 if run.signature["geometry"] == "3d" else 0.9
    score = float(f"{run.details.get('score_range', 1):.2g}") / 100
    shift = metrics.get("all/score_shift") or 0
    rules = [
        Rule("all/agreement", min=0.95),
        Rule("all/frames_missing", max=0.0),
        Rule("all/fields_missing", max=0.0),
        Rule("all/explained", max=0.0),
    ]
    # The few pairs of two sets that disagree are chance, and their figures would only mislead.
    if (agreement := metrics.get("all/agreement")) is not None and agreement < 0.2:
        return rules
    rules += [
        Rule("all/strict_agreement", min=0.85),
        Rule("all/id_agreement", min=0.9),
        Rule("all/IoU", min=iou),
        Rule("all/image_IoU", min=0.9),
        Rule("all/heading_change", max=0.1),
        Rule("all/velocity_change", max=0.2),
        Rule("all/score_shift", *((-2 * score, None) if shift < 0 else (None, 2 * score))),
        Rule("all/score_change", max=5 * score),
    ]
    whole = (key for key in metrics if key.endswith("/kept") and not is_mean(key))
    for name in (key.partition("/")[0] for key in whole):
        sizes = [metrics[f"{name}/{count}"] or 0 for count in OUTCOMES[:CROSSED_DOWN]]
        if sum(sizes) >= _FEW_BOXES:
            # Three deviations of a share of 0.95.
            chance = 3 * math.sqrt(0.95 * 0.05 / sum(sizes))
            rules.append(Rule(f"{name}/agreement", min=round(0.9 - chance, 2)))
        if sizes[KEPT] >= _FEW_BOXES:
            rules.append(Rule(f"{name}/IoU", min=round(iou - 0.1, 2)))
    return [rule for rule in rules if metrics.get(rule.metric) is not None]
