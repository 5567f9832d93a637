"""The notes on how MOTChallenge's rules met the files, from counts that add up across sequences."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from detbench.base.arrays import Flags
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import Cure, Finding, Note
from detbench.benchmarks.mot import halves
from detbench.benchmarks.mot.variants import AS_ONE_CLASS
from detbench.core.tracking.ledger import TrackingLedger
from detbench.core.tracking.rules import NO_LABELS
from detbench.data.boxes import Boxes
from detbench.formats.mot import NO_CLASS
from detbench.pipeline.join import FEW

EVERY_LABEL = Cure("score every label", {"gt_confidence": True})
MULTI_CLASS = Cure("score each class apart", {"multi_class": True})
_ONLY_CLASS_1 = Cure("score class 1 alone", {"benchmark": "MOT17"})
_WITHOUT_REGIONS = Cure("drop them, as VisDrone's rules do", {"benchmark": "VisDrone"})
# The share of a class's boxes that lie on scored labels, if it is theirs and if it is another.
_MANY_TRUE, _FEW_TRUE, _LEAST_BOXES = 0.3, 0.05, 5
_SAMPLED_BOXES, _LEAST_STRAIGHT = 2000, 10
# In pixels. Rounding to two decimals bends a straight line by up to 0.04.
_MOVED, _STRAIGHT = 0.2, 0.041


def class_sizes(kind: str, boxes: Boxes, rows: Flags) -> dict[str, int]:
    """Counts of some rows by class, under the names `kind/class`."""
    counters: dict[str, int] = {}
    for name, size in zip(boxes.classes, np.bincount(boxes.label[rows]).tolist(), strict=False):
        counters[f"{kind}/{name}"] = counters.get(f"{kind}/{name}", 0) + size
    return counters


def _sizes(ledger: TrackingLedger, kind: str) -> dict[str, int]:
    parts = ((*name.partition("/"), size) for name, size in ledger.counters.items())
    return {name: size for key, _, name, size in sorted(parts) if key == kind and name and size}


def listed(ledger: TrackingLedger, kind: str) -> list[str]:
    """The distinct "rules" that the sequences got, or the reasons for each "guess"."""
    return list(_sizes(ledger, kind))


def _on_label_classes(ledger: TrackingLedger) -> Iterator[Note]:
    """Notes on flagged labels that MOT17's rules, which were guessed, leave out."""
    others, scored = _sizes(ledger, "own class"), ledger.support("")
    size, has_classes = sum(others.values()), _sizes(ledger, "result class").keys() - {NO_CLASS}
    message = (
        f"{pluralise(size, 'label')} flagged 1 are not of class 1, the only one in MOT17's rules."
    )
    if len(others) == 1 and not scored and len(has_classes) <= 1:
        yield Finding("own-classes-scored", message, (AS_ONE_CLASS,))
    elif size > FEW * (size + scored):
        cures = [AS_ONE_CLASS, _ONLY_CLASS_1] if scored else [AS_ONE_CLASS]
        yield Finding("own-classes", message, (MULTI_CLASS, *cures) if has_classes else (*cures,))
    elif size:
        yield Note("class-not-scored", message)


def _on_result_classes(ledger: TrackingLedger, stated: Sequence[str]) -> Iterator[Note]:
    """Notes for rules of one class, where column 8 of the results holds several or another."""
    sizes, tp = _sizes(ledger, "result class"), _sizes(ledger, "true class")
    shares = {name: tp.get(name, 0) / size for name, size in sizes.items()}
    labelled = list(_sizes(ledger, "scored class"))
    fitting = [name for name, share in shares.items() if share > _FEW_TRUE]
    is_clear = max(shares.values(), default=0) >= _MANY_TRUE
    foreign = [name for name in sizes if name not in fitting and sizes[name] >= _LEAST_BOXES]
    cures: tuple[Cure, ...] = (MULTI_CLASS,) if len(labelled) > 1 else ()
    if labelled == [NO_CLASS]:
        cures = (Cure("score only the others", {"classes": fitting}),)
    elif len(labelled) == 1:
        rename = {name: labelled[0] for name in fitting if name != labelled[0]}
        if labelled[0] in sizes and labelled[0] not in fitting:
            rename[labelled[0]] = "other"
        options = {"classes": labelled} | ({"rename": rename} if rename else {})
        cures = (Cure(f"score only the results of class {first_few(fitting)}", options),)
    if stated:
        if is_clear and not {*stated, NO_CLASS}.intersection(map(str.casefold, fitting)):
            message = (
                f"The results that lie on the scored labels are of class {first_few(fitting)}."
            )
            yield Finding("unknown-class", message, cures if len(labelled) == 1 else ())
    elif is_clear and foreign and not ledger.counters["copied_labels"]:
        message = (
            f"Column 8 of the results holds classes, and those of class {first_few(foreign)} lie "
            "on no scored label, so they would count as false."
        )
        yield Finding("classes-ignored", message, cures)
    elif len(sizes) > 1 and not ledger.counters["copied_labels"]:
        message = "Column 8 of the results varies. If it holds classes, pass --multi-class."
        yield Note("result-classes", message)


def _on_class_means(ledger: TrackingLedger) -> Iterator[Note]:
    presence = ledger.by_class()
    if strange := [name for name, sizes in presence.items() if sizes.results and not sizes.labels]:
        message = (
            f"No label is of the results' class {first_few(strange)}, which enters the averages."
        )
        yield Note("class-not-labelled", message)
    if idle := [name for name, sizes in presence.items() if not any(sizes)]:
        message = (
            f"Class {first_few(idle)} has no scored label and no result, so it is not in the class "
            "mean."
        )
        yield Note("class-left-out", message)


def _on_labels(ledger: TrackingLedger, title: str, stated: Sequence[str]) -> Iterator[Note]:
    counters = ledger.counters
    if counters["confidences"] > FEW * counters["labels"]:
        message = (
            f"Column 7 of {pluralise(counters['confidences'], 'label')} is between 0 and 1, as a "
            "tracker's confidence is, and such a label is not scored. Are the labels given first?"
        )
        yield Finding("gt-confidence", message, (EVERY_LABEL,))
    elif counters["odd_flags"]:
        message = (
            f"Column 7 is neither 0 nor 1 in {pluralise(counters['odd_flags'], 'label')}. It is "
            "cut to a whole number, as TrackEval does, and rows that give 0 are not scored."
        )
        yield Note("odd-flags", message)
    if not ledger.support("") and stated and counters["labels"]:
        message = f"No label of {first_few(stated)}, which --classes names, counts."
        yield Note("most-left-out", message)
    elif not ledger.support(""):
        yield Note("no-labels", NO_LABELS)
    if counters["in_regions"]:
        message = (
            f"{pluralise(counters['in_regions'], 'result')} in ignored regions (labels of class 0 "
            "with flag 0) would be scored like any other, and most as false."
        )
        yield Finding("ignored-regions", message, (_WITHOUT_REGIONS,))
    if "UAVDT" in title and not counters["regions"]:
        message = (
            "No <sequence>_gt_ignore.txt was found beside the labels, so no region is ignored."
        )
        yield Note("no-regions", message)


def interpolation_counts(tracks: Boxes) -> dict[str, int]:
    """Of a sample of boxes that have moved, those that lie half-way between their neighbours."""
    start = max(0, (len(tracks) - _SAMPLED_BOXES) // 2)
    rows = np.arange(start, min(start + _SAMPLED_BOXES, len(tracks)))
    rows = rows[np.argsort(tracks["id"][rows], kind="stable")]
    frame, ids = tracks.frames[tracks.frame[rows]], tracks["id"][rows]
    box = tracks["box2d"].take(rows, axis=0).T.copy()
    step = np.diff(box)
    goes_on = (ids[1:] == ids[:-1]) & (np.diff(frame) == 1) & (np.abs(step).max(axis=0) > _MOVED)
    bend = np.abs(np.diff(step)).max(axis=0)[goes_on[1:] & goes_on[:-1]]
    # Whole pixels make a straight step by chance.
    is_straight = (bend < _STRAIGHT) & (box != np.trunc(box)).any()
    # Three in a row, since a smooth track has single ones.
    runs = is_straight[2:] & is_straight[1:-1] & is_straight[:-2]
    is_rough = bend > 10 * _STRAIGHT
    return {"moved": len(bend), "straight": int(runs.sum()), "rough": int(is_rough.sum())}


def interpolation_notes(counters: Mapping[str, int]) -> list[Note]:
    """The note on tracks that are rough in most places, and exactly straight in some."""
    moved, straight = counters["moved"], counters["straight"]
    if straight < max(_LEAST_STRAIGHT, 0.003 * moved) or counters["rough"] < moved / 3:
        return []
    message = (
        "The tracks look interpolated: stretches of them move in exactly equal steps. That can add "
        "2 points of HOTA, so set them only beside figures that were interpolated too."
    )
    return [Note("interpolated", message)]


def notes_on(
    ledger: TrackingLedger, title: str, distance: float, classes: Sequence[str]
) -> list[Note]:
    """All the notes of a run. `classes` are those that the user asked for."""
    counters, guesses = ledger.counters, listed(ledger, "guess")
    notes = halves.notes(counters) + interpolation_notes(counters)
    notes += _on_labels(ledger, title, classes)
    notes += _on_label_classes(ledger)
    notes += _on_class_means(ledger) if ledger.with_totals else _on_result_classes(ledger, classes)
    if counters["by_distance"]:
        message = (
            "The rows are matched by their world positions, taken for metres, within "
            f"{distance:g} m on the ground; --max-distance changes that. MOTP and LocA are "
            "similarities, not metres."
        )
        notes.append(Note("world-positions", message))
    if counters["copied_labels"]:
        message = (
            f"{pluralise(counters['copied_labels'], 'result')} copy label rows that are flagged 0 "
            "or are not pedestrians. Such labels are not scored, so these count as false "
            "positives; to test with the labels as results, leave those rows out."
        )
        notes.append(Note("copied-labels", message))
    if counters["past_labels"]:
        message = (
            f"{pluralise(counters['past_labels'], 'tracker box')} after the last labelled frame "
            "counted as false positives. Add a seqinfo.ini to state the length."
        )
        notes.append(Note("past-last-label", message))
    why = f", guessed because {' or '.join(guesses)} (--benchmark overrides)" if guesses else ""
    message = (
        f"{title}{why}. Preprocessing removed "
        f"{pluralise(counters['removed_results'], 'tracker box')} and "
        f"{pluralise(counters['removed_labels'], 'label')}; the JSON's rows say why."
    )
    return [*notes, Note("rules", message)]
