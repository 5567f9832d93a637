"""Which frames or sequences are scored. The split decides; without one, the ground truth does."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, distinct
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import COMMON_FRAMES, Finding, Note
from detbench.data.boxes import locate, locate_typed, name_array
from detbench.formats.kitti import read_split
from detbench.pipeline.units import Unit

MISSING_RESULTS = "missing-results"
# Results may lack this share of the frames by accident, as when empty files are not written.
FEW = 0.05
# Where a format names no frame without detections, only more than this share is worth a word.
SPARSE = 0.4
Split = PathLike | Iterable[str] | Iterable[int]


class Join(NamedTuple):
    """Sorted names: those scored, those of them without results, and results without labels."""

    scored: Array
    missing: Array
    unlabelled: Array
    outside_split: Array

    @property
    def share_missing(self) -> float:
        return len(self.missing) / len(self.scored)


class Selection(NamedTuple):
    """Which units a user chose, and the flags that messages name for choosing them.

    group_of: a unit's group, where a group's name may stand for all its units.
    names_split: whether the user named a split of the labels, in place of listing its units.
    known: the name of each customary split, by the `splits.digest` of its units.
    """

    names: Array | None = None
    flag: str = ""
    keep_unlabelled: bool = False
    keep_flag: str = ""
    group_of: Callable[[str], str] | None = None
    names_split: bool = False
    known: Mapping[str, str] = {}

    @property
    def is_stated(self) -> bool:
        return self.names is not None or self.names_split

    def among(self, *sides: Array) -> Array | None:
        if self.names is None or self.group_of is None:
            return self.names
        wanted = set(map(str, self.names.tolist()))
        groups = {str(unit): self.group_of(str(unit)) for side in sides for unit in side.tolist()}
        if lacking := sorted(wanted.difference(groups, groups.values())):
            raise DetbenchError(f"{self.flag} lists what neither side has: {first_few(lacking)}")
        return np.array([unit for unit, group in groups.items() if wanted & {unit, group}])


def split_names(split: Split | None) -> Array | None:
    if split is None:
        return None
    names: list[Any] = read_split(split) if isinstance(split, (str, os.PathLike)) else list(split)
    if not names:
        raise DetbenchError("the split lists nothing")
    return name_array(names, "split")


def seqmap_names(names: Iterable[str] | None) -> Array | None:
    listed = None if names is None else np.array(list(names), str)
    if listed is not None and not len(listed):
        raise DetbenchError("the seqmap lists nothing")
    return listed


def _together(known: Array, further: Array, spellings: Array) -> Array:
    """Both in one kind, such that `locate` still finds 2 by "02" and "02" by 2."""
    if known.dtype.kind == "i" and further.dtype.kind == "U":
        if all(name.isascii() and name.isdigit() and len(name) < 18 for name in further.tolist()):
            return distinct(known, further.astype(np.int64))
        place = locate(spellings, known) if spellings.dtype.kind == "U" else np.full(len(known), -1)
        known = np.array(
            [spellings[at] if at >= 0 else name for name, at in zip(known, place, strict=True)], str
        )
    return distinct(known, further)


def join(labelled: Array, answered: Array, split: Array | None, keep_unlabelled: bool) -> Join:
    """With `keep_unlabelled`, a frame that has no labels is scored as one without objects."""
    place = locate(labelled, answered)
    unlabelled = answered[place < 0]
    known = labelled
    if keep_unlabelled and len(unlabelled):
        known, unlabelled = _together(labelled, unlabelled, answered), unlabelled[:0]
    scored = known
    if split is not None:
        index = locate_typed(known, split)
        if (index < 0).any() and not keep_unlabelled:
            lacking = split[index < 0]
            raise DetbenchError(
                f"no ground truth for {len(lacking):,} of the split: {first_few(lacking)}"
            )
        scored = known[distinct(index[index >= 0])]
        scored = _together(scored, split[index < 0], answered) if (index < 0).any() else scored
    outside = answered[(locate(known, answered) >= 0) & (locate(scored, answered) < 0)]
    return Join(scored, scored[locate(answered, scored) < 0], unlabelled, outside)


def check_overlap(found: Join, unit: str) -> None:
    if not len(found.scored):
        raise DetbenchError(f"the ground truth has no {unit}s")
    others = np.concatenate([found.unlabelled, found.outside_split])
    if len(found.missing) == len(found.scored) and len(others):
        raise DetbenchError(
            f"the results ({first_few(others)}) and the ground truth ({first_few(found.scored)}) "
            f"have no {unit} in common; they are paired by name"
        )


class Missing(Note, frozen=True):
    """Evidence that many units have no results. That is refused, unless a split was stated."""

    by_files: bool = False  # whether the only evidence is that the results do not list the frames

    def note(self, chosen: Selection) -> Note:
        if chosen.is_stated:
            return few_missing(self.message)
        message = f"{self.message}, so their labels would count as missed."
        if chosen.flag:
            message += f" If the results are for a split, list it with {chosen.flag}."
        if chosen.flag and self.by_files:
            message += " Do so too if the model writes nothing for a frame without detections."
        return Finding("partial-results", message, (COMMON_FRAMES,))


def few_missing(evidence: str) -> Note:
    return Note(MISSING_RESULTS, f"{evidence}; their labels count as missed.")


def missing_results(evidence: str, are_many: bool, by_files: bool = False) -> Note:
    return Missing(MISSING_RESULTS, evidence, by_files) if are_many else few_missing(evidence)


def join_notes(
    joined: Join, unit: Unit, chosen: Selection, lists_empty: bool, split: str
) -> list[Note]:
    """`lists_empty` says whether results would name a frame in which nothing was found.

    `split` is the name of the split that the labels are, if they have one.
    """
    notes, share, word = [], joined.share_missing, unit.word
    missing = (
        f"{len(joined.missing):,} of {pluralise(len(joined.scored), word)} "
        f"({first_few(joined.missing)})"
    )
    if lists_empty and share:
        # Results with nothing at all are of no split.
        are_many = share < 1 and (share > FEW or unit.is_sequence)
        notes.append(missing_results(f"No results for {missing}", are_many, not unit.is_sequence))
    elif share > SPARSE:
        notes.append(Note("sparse-results", f"No detection in {missing}."))
    if len(joined.unlabelled):
        why = f"not in the split {split}" if split else "with no ground truth"
        message = (
            f"Left out the results of {pluralise(len(joined.unlabelled), word)} {why} "
            f"({first_few(joined.unlabelled)})."
        )
        if chosen.keep_flag:
            message += f" {chosen.keep_flag} scores them as empty."
        notes.append(Note("no-ground-truth", message))
    if len(joined.outside_split):
        outside = pluralise(len(joined.outside_split), word)
        notes.append(Note("outside-split", f"Left out the results of {outside} not in the split."))
    return notes
