"""The choice of the frames or sequences to score: those of the split, or else all labelled ones."""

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
from detbench.formats.source import InMemory, Source
from detbench.pipeline.units import Unit

MISSING_RESULTS = "missing-results"
# Results may lack this share of the frames by accident, as when empty files are not written.
FEW = 0.05
# Where a format names no frame without detections, only more than this share is worth a word.
SPARSE = 0.4
Split = PathLike | Iterable[str] | Iterable[int]


class Join(NamedTuple):
    """The units of both sides, as sorted names.

    missing: those that are scored, and have no results.
    unlabelled, outside_split: those whose results are not scored, by reason.
    unscored_gt: those whose labels are not scored.
    """

    scored: Array
    missing: Array
    unlabelled: Array
    outside_split: Array
    unscored_gt: Array

    @property
    def share_missing(self) -> float:
        return len(self.missing) / len(self.scored)


class Selection(NamedTuple):
    """The units that a user chose, and the flags that messages name for choosing them.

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
        """The chosen units, with each group's name replaced by its units on any of these sides."""
        if self.names is None or self.group_of is None:
            return self.names
        wanted = set(map(str, self.names.tolist()))
        groups = {str(unit): self.group_of(str(unit)) for side in sides for unit in side.tolist()}
        if lacking := sorted(wanted.difference(groups, groups.values())):
            raise DetbenchError(f"{self.flag} lists what neither side has: {first_few(lacking)}")
        return np.array([unit for unit, group in groups.items() if wanted & {unit, group}])


def split_names(split: Split | None) -> Array | None:
    """The frames of a split, which is a file or a list."""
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


def _union(known: Array, further: Array, spellings: Array) -> Array:
    """Two sets of names in one kind, such that `locate` still finds 2 by "02" and "02" by 2."""
    if known.dtype.kind == "i" and further.dtype.kind == "U":
        if all(name.isascii() and name.isdigit() and len(name) < 18 for name in further.tolist()):
            return distinct(known, further.astype(np.int64))
        places = locate(spellings, known) if spellings.dtype.kind == "U" else [-1] * len(known)
        pairs = zip(known, places, strict=True)
        known = np.array([spellings[place] if place >= 0 else name for name, place in pairs], str)
    return distinct(known, further)


def join(gt: Array, dt: Array, split: Array | None, keep_unlabelled: bool, word: str) -> Join:
    """Pair the units of the labels and the results by name. `word` is what messages call one.

    With `keep_unlabelled`, a frame that has no labels is scored as one without objects.
    """
    known, unlabelled = gt, dt[locate(gt, dt) < 0]
    if keep_unlabelled and len(unlabelled):
        known, unlabelled = _union(gt, unlabelled, dt), unlabelled[:0]
    scored = known
    if split is not None:
        index = locate_typed(known, split)
        scored, lacking = known[distinct(index[index >= 0])], split[index < 0]
        if len(lacking) and not keep_unlabelled:
            raise DetbenchError(
                f"no ground truth for {len(lacking):,} of the split: {first_few(lacking)}"
            )
        if len(lacking):
            scored = _union(scored, lacking, dt)
    if not len(scored):
        raise DetbenchError(f"the ground truth has no {word}s")
    missing = scored[locate(dt, scored) < 0]
    outside_split = dt[(locate(known, dt) >= 0) & (locate(scored, dt) < 0)]
    unscored_dt = np.concatenate([unlabelled, outside_split])
    if len(missing) == len(scored) and len(unscored_dt):
        raise DetbenchError(
            f"the results ({first_few(unscored_dt)}) and the ground truth ({first_few(scored)}) "
            f"have no {word} in common; they are paired by name"
        )
    return Join(scored, missing, unlabelled, outside_split, gt[locate(scored, gt) < 0])


class Missing(Note, frozen=True):
    """Evidence that many units have no results. That is refused, unless a split was stated."""

    by_files: bool = False  # whether the only evidence is that the results do not list the frames

    def note(self, selection: Selection) -> Note:
        if selection.is_stated:
            return _few_missing(self.message)
        message = f"{self.message}, so their labels would count as missed."
        if selection.flag:
            message += f" If the results are for a split, list it with {selection.flag}."
        if selection.flag and self.by_files:
            message += " Do so too if the model writes nothing for a frame without detections."
        return Finding("partial-results", message, (COMMON_FRAMES,))


def _few_missing(evidence: str) -> Note:
    return Note(MISSING_RESULTS, f"{evidence}; their labels count as missed.")


def missing_results(evidence: str, are_many: bool, by_files: bool = False) -> Note:
    """The note on units without results. `assemble` decides whether many are refused."""
    return Missing(MISSING_RESULTS, evidence, by_files) if are_many else _few_missing(evidence)


def join_notes(units: Join, unit: Unit, selection: Selection, gt: Source, dt: Source) -> list[Note]:
    """The notes on the units that only one side has."""
    notes, share, word = [], units.share_missing, unit.word
    missing = (
        f"{len(units.missing):,} of {pluralise(len(units.scored), word)} "
        f"({first_few(units.missing)})"
    )
    if dt.origin.lists_empty and share:
        # Results with nothing at all are of no split.
        are_many = share < 1 and (share > FEW or unit.is_sequence)
        notes.append(missing_results(f"No results for {missing}", are_many, not unit.is_sequence))
    elif share > SPARSE:
        notes.append(Note("sparse-results", f"No detection in {missing}."))
    if len(units.unlabelled):
        why = f"not in the split {gt.origin.split}" if gt.origin.split else "with no ground truth"
        message = (
            f"Left out the results of {pluralise(len(units.unlabelled), word)} {why} "
            f"({first_few(units.unlabelled)})."
        )
        if selection.keep_flag:
            message += f" {selection.keep_flag} scores them as empty."
        notes.append(Note("no-ground-truth", message))
    if len(units.outside_split):
        outside = pluralise(len(units.outside_split), word)
        notes.append(Note("outside-split", f"Left out the results of {outside} not in the split."))
    is_by_files = isinstance(gt.storage, InMemory) and gt.storage.names_files
    if is_by_files and not selection.keep_unlabelled:
        no_file = units.scored[locate(gt.units, units.scored) < 0]
        message = (
            f"No label file for {pluralise(len(no_file), word)} ({first_few(no_file)}), so their "
            "results count as false. If they do hold objects, check the files' names."
        )
        notes += [Note("no-ground-truth", message)] if len(no_file) else []
    return notes
