"""The few sentences that open a page: the score, where it is weakest, and why."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np

from detbench.analysis import causes, track_explanation
from detbench.analysis.breakdown import Breakdown
from detbench.analysis.errors_in_3d import PARTS, PartErrors
from detbench.analysis.explanation import explanation_of, overall_causes
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import kind_of
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.metrics import escape, in_slice
from detbench.core.run import Run, TrackingMatches, caveats_of, detection_ledger
from detbench.core.statistics.separation import confusions
from detbench.regression.comparison import RunComparison
from detbench.report.changes import finding, main_keys
from detbench.report.charts import Confusion

_FEW_LABELS, _MOST_NAMED = 10, 3


def in_words(key: str) -> str:
    """A metric's key as a sentence has it, as in "Car 3d moderate AP at distance=0-20"."""
    whole, _, within = key.partition("@")
    first, *rest = whole.split("/")
    parts = [part for part in rest if part not in ("all", "COMBINED")]
    words = " ".join(parts if first == "all" else [first, *parts])
    return unquote(f"{words} at {within}" if within else words)


def _score(result: Run, key: str) -> str:
    specs, value = metric_specs_of(result.signature), result.metrics.get(key)
    sentence = f"{in_words(key)} is {'undefined' if value is None else specs[key].show(value)}"
    sentence += "".join(note.mark for note in specs.footnotes(key, caveats_of(result)))
    intervals: dict[str, list[float]] = result.details.get("intervals", {})
    if ends := intervals.get(key):
        sentence += f" (95% interval {specs[key].show(ends[0])} to {specs[key].show(ends[1])})"
    benchmark = benchmark_for(result.signature)
    unit, plural = (benchmark.unit.word, benchmark.unit.plural) if benchmark else ("row", "rows")
    size = result.signature.get(plural)
    return sentence + (f", on {pluralise(size, unit)}." if size else ".")


def _worst(result: Run, keys: dict[str, str], sizes: Mapping[str, int] = {}) -> str | None:
    """Words on the name whose key is worst. Those with few labels come last."""
    specs, merit = metric_specs_of(result.signature), dict[str, tuple[bool, float]]()
    for name, key in keys.items():
        ledger, value = result.ledgers.get(unquote(key.partition("@")[2])), result.metrics.get(key)
        labels = sizes.get(name, _FEW_LABELS)
        labels = ledger.support(key) if ledger and ("@" in key or not name) else labels
        if labels and value is not None:
            merit[name] = labels < _FEW_LABELS, value * specs[key].direction
    name = min(merit, key=merit.__getitem__, default="")
    if not name or len({value for _, value in merit.values()}) < 2:
        return None
    parts = [part for part in keys[name].partition("@")[0].split("/") if part != escape(name)]
    shown = specs[keys[name]].show(result.metrics[keys[name]] or 0.0)
    passed_over = any(value < merit[name][1] for _, value in merit.values())
    among = f" (of those with at least {_FEW_LABELS} labels)" if passed_over else ""
    return f"{name}, with {in_words('/'.join(parts))} {shown}{among}"


def _weakest(result: Run, key: str) -> str | None:
    ledger, specs = result.ledger, metric_specs_of(result.signature)
    table: Confusion | None = result.details.get("confusion")
    if ledger:
        classes = {name: sizes.labels for name, sizes in ledger.by_class().items()}
    elif table:
        classes = dict(zip(table["classes"], map(sum, table["matrix"]), strict=True))
    else:
        classes = {unquote(quoted.partition("/")[0]): _FEW_LABELS for quoted in result.headline}
    # A mean such as mAP stands for the AP of each class.
    endings = [quoted.partition("/")[2] for quoted in result.headline]
    endings = [spelling for end in endings for spelling in (end, end.removeprefix("m"))]
    by_class = (
        _worst(result, {n: f"{escape(n)}/{end}" for n in classes}, classes) for end in endings
    )
    weakest = {"class": next(filter(None, by_class), None)}
    if ledger and "COMBINED" in key:
        keys = {name: key.replace("COMBINED", escape(name)) for name in ledger.by_sequence()}
        weakest["sequence"] = _worst(result, keys)
    slices = {name: in_slice(specs.small_sample_key(key), name) for name in result.ledgers}
    # Under "" is the whole, and a slice that is no worse than that is not weak.
    weakest["slice"] = _worst(result, slices)
    parts = [f"weakest {kind} is {words}" for kind, words in weakest.items() if words]
    return f"The {'; the '.join(parts)}." if parts else None


def _scope(errors: Breakdown) -> str:
    return ", as a mean over the classes" if len(errors) > 1 else f" for {next(iter(errors))}"


def _of_tracks(errors: Breakdown, worst: dict[str, Any]) -> Iterator[str]:
    classes, meanings = errors.values(), track_explanation.CAUSE_MEANINGS
    gains = {
        cause: [np.mean([row[cause][f"{of}_gain"] for row in classes]) for of in ("hota", "idf1")]
        for cause in meanings
    }
    cause = max(gains, key=gains.__getitem__)
    if gains[cause][0] > 0:
        yield (
            f"The largest cause of error is {cause}: {meanings[cause]}. Fixing only that would "
            f"gain {100 * gains[cause][0]:.1f} points of HOTA and {100 * gains[cause][1]:.1f} of "
            f"IDF1{_scope(errors)}."
        )
    if worst["idfn"]:
        yield (
            f"The worst-tracked object is {worst['class']} {worst['id']} of {worst['sequence']}: "
            f"the track that IDF1 assigns to it misses {worst['idfn']:,} of its "
            f"{pluralise(worst['frames'], 'frame')}."
        )


def _worst_part(errors: Breakdown, by_part: PartErrors) -> str:
    """A sentence on the part of the 3D boxes whose mending would gain most, if any would."""
    classes = [by_part[name] for name in errors if name in by_part]
    gains = {part: sum(of_class[part]["ap_gain"] for of_class in classes) for part in PARTS}
    if gains[part := max(gains, key=gains.__getitem__)] <= 0:
        return ""
    gain = 100 * gains[part] / len(classes)
    words = {"side": "sideways position", "height": "vertical position"}.get(part, part)
    return f" The boxes' {words} costs most: mending that alone would gain {gain:.1f}."


def _of_detections(errors: Breakdown, view: str, by_part: PartErrors) -> Iterator[str]:
    cause, (fp, fn, gain) = next(iter(overall_causes(errors).items()))
    sizes = [pluralise(n, noun) for n, noun in ((fp, "false positive"), (fn, "miss")) if n]
    if gain > 0:
        yield (
            f"The largest cause of error is {cause.replace('_', ' ')}: "
            f"{causes.CAUSE_MEANINGS[cause]} ({' and '.join(sizes)}). Fixing only that would gain "
            f"{100 * gain:.1f} points of AP ({view}){_scope(errors)}."
        ) + (_worst_part(errors, by_part) if cause == "localisation" else "")


def _view_title(result: Run, name: str) -> str:
    """The title of a view. A run saved without its ledger was explained in the usual one."""
    if not result.totals:
        return "the usual view"
    return causes.choose_view(detection_ledger(result, "causes", may_be_reduced=True), name).title


def _causes(result: Run, key: str) -> Iterator[str]:
    """Sentences on the errors of the class that `key` scores, or else of all classes."""
    explanation, name = explanation_of(result), unquote(key.partition("/")[0])
    errors = explanation.get("breakdown", {})
    errors = {name: errors[name]} if name in errors else errors
    if errors and isinstance(result.matches, TrackingMatches):
        yield from _of_tracks(errors, explanation["identities"][0])
    elif errors:
        view = _view_title(result, explanation["view"])
        yield from _of_detections(errors, view, explanation.get("localisation", {}))
    table: Confusion | None = result.details.get("confusion")
    mixed = confusions(table["classes"], np.array(table["matrix"])) if table else []
    if mixed and mixed[0][2] > 1:
        true, taken_for, size = mixed[0]
        times = pluralise(size, "time")
        yield f"The most common confusion is {true} detected as {taken_for}, {times}."


def of_result(result: Run) -> list[str]:
    unsettled = (note for note in result.notes if kind_of(note).action != "settled")
    doubts = [f"Check the input first. {n.message}" for n in unsettled if kind_of(n).doubtful]
    if not result.headline:
        return [*doubts[:1], "No metric could be scored; the notes say why."]
    key = result.headline[0]
    sentences = [*doubts[:1], _score(result, key), _weakest(result, key), *_causes(result, key)]
    return list(filter(None, sentences))[:4]


def _named(comparison: RunComparison, keys: list[str]) -> str:
    specs, deltas = comparison.metric_specs, {k: comparison.changes[k].delta or 0 for k in keys}
    largest = sorted(keys, key=lambda key: -abs(deltas[key]) if specs[key].is_ratio else 0)
    named = [f"{in_words(key)} ({specs[key].signed(deltas[key])})" for key in largest[:_MOST_NAMED]]
    more = len(keys) - len(named)
    return ", ".join(named) + (f" and {more:,} more" if more else "")


def of_comparison(comparison: RunComparison) -> list[str]:
    changes, specs = comparison.changes, comparison.metric_specs
    findings = {key: finding(specs[key], changes[key]) for key in main_keys(comparison)}
    one_sided = [key for key in findings if findings[key] in ("new", "vanished")]
    lines, lead = [], changes.get(comparison.lead)
    if lead and lead.baseline is not None and lead.candidate is not None:
        movement = specs[comparison.lead].movement(lead.baseline, lead.candidate)
        lines.append(f"{in_words(comparison.lead)} {movement}.")
    if not (comparison.resampling or comparison.checks):
        lines.append("There are no confidence intervals, so any change may be noise.")
    for word in ("worse", "better") if comparison.resampling else ():
        if keys := [key for key in findings if findings[key] == word]:
            lines.append(f"{word.capitalize()} beyond noise: {_named(comparison, keys)}.")
        else:
            compared = len(findings) - len(one_sided)
            lines.append(f"None of the {compared:,} main metrics is {word} beyond noise.")
    where = comparison.where
    if one_sided:
        named = first_few(map(in_words, one_sided), _MOST_NAMED)
        lines.append(f"Only one of the runs has {named}, so that is not compared.")
    elif where and where.identities:
        worst = where.identities[0]
        lines.append(
            f"The largest loss is for {worst['class']} {worst['gt_id']} of "
            f"{worst['sequence']}: the track that IDF1 assigns to it misses "
            f"{pluralise(worst['more_lost'], 'more frame')} ({worst['what_happened']})."
        )
    elif where and where.totals:
        lost, gained = (where.totals[f"{kind}_objects"] for kind in ("lost", "gained"))
        kind = f"{where.focus} label" if where.focus else "label"
        lines.append(
            f"{pluralise(lost, kind)} found before and missed now, against {gained:,} the other "
            f"way round; {pluralise(where.totals['new_false_positives'], 'new false positive')}."
        )
    return lines
