"""Which frames or sequences are scored. The split decides; without one, the ground truth does."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, distinct
from detbench.base.errors import DetbenchError, count, some
from detbench.base.files import PathLike
from detbench.data.boxes import locate, locate_typed, name_array
from detbench.formats.kitti import read_split
from detbench.results.result import Note

MISSING_RESULTS = "missing-results"
Split = PathLike | Iterable[str] | Iterable[int]


class Join(NamedTuple):
    """Sorted names: those scored, those of them without results, and results without labels."""

    scored: Array
    missing: Array
    unlabelled: Array
    outside_split: Array


class Selection(NamedTuple):
    """Which units a user chose, and the flags that messages name for choosing them."""

    names: Array | None = None
    flag: str = ""
    keep_unlabelled: bool = False
    keep_flag: str = ""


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
                f"no ground truth for {len(lacking):,} of the split: {some(lacking)}"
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
            f"the results ({some(others)}) and the ground truth ({some(found.scored)}) have no "
            f"{unit} in common; they are paired by name"
        )


def join_notes(
    found: Join, unit: str, chosen: Selection, lists_empty: bool, split: str
) -> list[Note]:
    """`lists_empty` says whether results would name a frame in which nothing was found.

    `split` is the name of the split that the labels are, if they have one.
    """
    messages, option = {}, chosen.flag
    share = len(found.missing) / len(found.scored)
    how_many = f"{len(found.missing):,} of {count(len(found.scored), unit)} ({some(found.missing)})"
    advice = f" If the results cover only a subset, list it with {option}." * bool(option)
    if lists_empty and share:
        messages[MISSING_RESULTS] = (
            f"No results for {how_many}; their labels count as missed.{advice}"
        )
    elif share > 0.4:
        messages["sparse-results"] = f"No detection in {how_many}.{advice}"
    if len(found.unlabelled):
        remedy = f" {chosen.keep_flag} scores them as empty." * bool(chosen.keep_flag)
        why = f"not in the split {split}" if split else "with no ground truth"
        messages["no-ground-truth"] = (
            f"Left out the results of {count(len(found.unlabelled), unit)} {why} "
            f"({some(found.unlabelled)}).{remedy}"
        )
    if len(found.outside_split):
        messages["outside-split"] = (
            f"Left out the results of {count(len(found.outside_split), unit)} not in {option}."
        )
    return [Note(code, message) for code, message in messages.items()]
