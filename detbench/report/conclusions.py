"""The few sentences that open a page: the score, where it is weakest, and why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np

from detbench.analysis import causes, track_explanation
from detbench.analysis.explanation import overall_causes
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import kind_of
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.metrics import escape, in_slice
from detbench.core.run import Run, caveats_of, detection_ledger
from detbench.core.statistics.confusion import confusions
from detbench.regression.comparison import RunComparison
from detbench.report.changes import finding, main_keys

_FEW_LABELS, _MOST_NAMED = 10, 3


def in_words(key: str) -> str:
    whole, _, within = key.partition("@")
    first, *rest = whole.split("/")
    parts = [first] * (first != "all") + [part for part in rest if part not in ("all", "COMBINED")]
    return unquote(" ".join(parts) + f" at {within}" * bool(within))


def _score(result: Run, key: str) -> str:
    metric, value = metric_specs_of(result.signature)[key], result.metrics.get(key)
    told = f"{in_words(key)} is {'undefined' if value is None else metric.show(value)}"
    told += "".join(
        n.mark for n in metric_specs_of(result.signature).footnotes(key, caveats_of(result))
    )
    if ends := result.details.get("intervals", {}).get(key):
        told += f" (95% interval {metric.show(ends[0])} to {metric.show(ends[1])})"
    benchmark = benchmark_for(result.signature)
    unit, plural = (benchmark.unit.word, benchmark.unit.plural) if benchmark else ("row", "rows")
    size = result.signature.get(plural)
    return told + (f", on {pluralise(size, unit)}." if size else ".")


def _worst(result: Run, keys: dict[str, str], sizes: Mapping[str, int] = {}) -> str | None:
    """Of several names, the one whose key is worst. Those with few labels come last."""
    metric_specs, merit = metric_specs_of(result.signature), dict[str, tuple[bool, float]]()
    for name, key in keys.items():
        ledger, value = result.ledgers.get(unquote(key.partition("@")[2])), result.metrics.get(key)
        labels = sizes.get(name, _FEW_LABELS)
        labels = ledger.support(key) if ledger and ("@" in key or not name) else labels
        if labels and value is not None:
            merit[name] = labels < _FEW_LABELS, value * metric_specs[key].direction
    if len({value for _, value in merit.values()}) < 2 or not (
        name := min(merit, key=merit.__getitem__)
    ):
        return None
    parts = [part for part in keys[name].partition("@")[0].split("/") if part != escape(name)]
    shown = metric_specs[keys[name]].show(result.metrics[keys[name]] or 0.0)
    passed_over = any(value < merit[name][1] for _, value in merit.values())
    among = f" (of those with at least {_FEW_LABELS} labels)" * passed_over
    return f"{name}, with {in_words('/'.join(parts))} {shown}{among}"


def _weakest(result: Run, key: str) -> str | None:
    ledger, metric_specs = result.ledger, metric_specs_of(result.signature)
    if ledger:
        classes = {name: each.labels for name, each in ledger.by_class().items()}
    elif table := result.details.get("confusion"):
        classes = dict(zip(table["classes"], map(sum, table["matrix"]), strict=True))
    else:
        classes = {unquote(each.partition("/")[0]): _FEW_LABELS for each in result.headline}
    # A mean such as mAP stands for the AP of each class.
    endings = [each.partition("/")[2] for each in result.headline]
    endings = [spelling for each in endings for spelling in (each, each.removeprefix("m"))]
    by_class = (
        _worst(result, {n: f"{escape(n)}/{end}" for n in classes}, classes) for end in endings
    )
    found = {"class": next(filter(None, by_class), None)}
    if ledger and "COMBINED" in key:
        keys = {name: key.replace("COMBINED", escape(name)) for name in ledger.by_sequence()}
        found["sequence"] = _worst(result, keys)
    slices = {name: in_slice(metric_specs.small_sample_key(key), name) for name in result.ledgers}
    # Under "" is the whole, and a slice that is no worse than that is not weak.
    found["slice"] = _worst(result, slices)
    parts = [f"weakest {kind} is {told}" for kind, told in found.items() if told]
    return f"The {'; the '.join(parts)}." if parts else None


def _scope(found: dict[str, Any]) -> str:
    names = list(found["breakdown"])
    return ", as a mean over the classes" if names[1:] else f" for {names[0]}"


def _of_tracks(found: dict[str, Any]) -> Iterator[str]:
    classes, meanings = list(found["breakdown"].values()), track_explanation.CAUSE_MEANINGS
    gains = {
        cause: [np.mean([own[cause][f"{of}_gain"] for own in classes]) for of in ("hota", "idf1")]
        for cause in meanings
    }
    cause = max(gains, key=gains.__getitem__)
    if gains[cause][0] > 0:
        yield (
            f"The largest cause of error is {cause}: {meanings[cause]}. Fixing only that would "
            f"gain {100 * gains[cause][0]:.1f} points of HOTA and {100 * gains[cause][1]:.1f} of "
            f"IDF1{_scope(found)}."
        )
    if (worst := found["identities"][0])["idfn"]:
        yield (
            f"The worst-tracked object is {worst['class']} {worst['id']} of {worst['sequence']}: "
            f"the track that IDF1 assigns to it misses {worst['idfn']:,} of its "
            f"{pluralise(worst['frames'], 'frame')}."
        )


def _of_detections(found: dict[str, Any], view: str) -> Iterator[str]:
    cause, (*sizes, gain) = next(iter(overall_causes(found["breakdown"]).items()))
    errors = [
        pluralise(n, what) for n, what in zip(sizes, ("false positive", "miss"), strict=True) if n
    ]
    if gain > 0:
        yield (
            f"The largest cause of error is {cause.replace('_', ' ')}: "
            f"{causes.CAUSE_MEANINGS[cause]} ({' and '.join(errors)}). Fixing only that would gain "
            f"{100 * gain:.1f} points of AP ({view}){_scope(found)}."
        )


def _view_title(result: Run, name: str) -> str:
    """A run that was saved without its ledger was explained in the usual view."""
    if not result.totals:
        return "the usual view"
    return causes.choose_view(detection_ledger(result, "causes", may_be_reduced=True), name).title


def _causes(result: Run, key: str) -> Iterator[str]:
    """Of the class that `key` scores, or else of all."""
    found, table = result.details.get("explanation", {}), result.details.get("confusion")
    if (name := unquote(key.partition("/")[0])) in found.get("breakdown", ()):
        found = found | {"breakdown": {name: found["breakdown"][name]}}
    if found.get("breakdown") and "identities" in found:
        yield from _of_tracks(found)
    elif found.get("breakdown"):
        yield from _of_detections(found, _view_title(result, found["view"]))
    mixed = confusions(table["classes"], np.array(table["matrix"])) if table else []
    if mixed and mixed[0][2] > 1:
        true, taken_for, size = mixed[0]
        times = pluralise(size, "time")
        yield f"The most common confusion is {true} detected as {taken_for}, {times}."


def of_result(result: Run) -> list[str]:
    doubts = [f"Check the input first. {n.message}" for n in result.notes if kind_of(n).doubtful]
    if not result.headline:
        return [*doubts[:1], "No metric could be scored; the notes say why."]
    key = result.headline[0]
    return list(
        filter(
            None, [*doubts[:1], _score(result, key), _weakest(result, key), *_causes(result, key)]
        )
    )[:4]


def _named(comparison: RunComparison, keys: list[str]) -> str:
    def size(key: str) -> float:
        change = comparison.changes[key]
        return -abs(change.delta or 0) if comparison.metric_specs[key].is_ratio else 0

    told = [
        f"{in_words(key)} "
        f"({comparison.metric_specs[key].signed(comparison.changes[key].delta or 0)})"
        for key in sorted(keys, key=size)[:_MOST_NAMED]
    ]
    return ", ".join(told) + f" and {len(keys) - len(told):,} more" * (len(keys) > len(told))


def of_comparison(comparison: RunComparison) -> list[str]:
    keys, changes, metric_specs = main_keys(comparison), comparison.changes, comparison.metric_specs
    keys, one_sided = (
        [
            key
            for key in keys
            if (finding(metric_specs[key], changes[key]) in ("new", "vanished")) == lone
        ]
        for lone in (False, True)
    )
    told, lead = [], changes.get(comparison.lead)
    if lead and lead.baseline is not None and lead.candidate is not None:
        movement = metric_specs[comparison.lead].movement(lead.baseline, lead.candidate)
        told.append(f"{in_words(comparison.lead)} {movement}.")
    if not comparison.resampling:
        told.append("There are no confidence intervals, so any change may be noise.")
    for word in ("worse", "better") if comparison.resampling else ():
        own = [key for key in keys if finding(metric_specs[key], changes[key]) == word]
        none = f"None of the {len(keys):,} main metrics is {word} beyond noise."
        told.append(
            f"{word.capitalize()} beyond noise: {_named(comparison, own)}." if own else none
        )
    where = comparison.where
    if one_sided:
        named = first_few(map(in_words, one_sided), _MOST_NAMED)
        told.append(f"Only one of the runs has {named}, so that is not compared.")
    elif where and where.identities:
        worst = where.identities[0]
        told.append(
            f"The largest loss is for {worst['class']} {worst['gt_id']} of "
            f"{worst['sequence']}: the track that IDF1 assigns to it misses "
            f"{pluralise(worst['more_lost'], 'more frame')} ({worst['what_happened']})."
        )
    elif where and where.totals:
        lost, gained = (where.totals[f"{kind}_objects"] for kind in ("lost", "gained"))
        kind = f"{where.focus} label" if where.focus else "label"
        told.append(
            f"{pluralise(lost, kind)} found before and missed now, against {gained:,} the other "
            f"way round; {pluralise(where.totals['new_false_positives'], 'new false positive')}."
        )
    return told
