"""`Contents` as a source of frames, for detection. A sequence is then a set of frames."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Flags, distinct, mask_of
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.data import drives
from detbench.data.boxes import Boxes, locate_typed
from detbench.formats.contents import Contents, full_names
from detbench.formats.source import (
    InMemory,
    Listing,
    Shards,
    SlicedColumn,
    Source,
    of_frames,
    stem_of,
)

_MOST_FILLED = 1_000_000  # frames of one sequence
_DENSE, _LEAST_FRAMES = 0.9, 10


def _without_suffix(name: str) -> str:
    base = name.replace("\\", "/").rpartition("/")[2]
    return name.removesuffix(base) + stem_of(base)


def _spelt(names: Array, spelling: Callable[[str], str]) -> Array:
    return np.array(list(map(spelling, names.tolist())), str)


def short_names(frames: Array, known: Array | None) -> Array:
    """Pictures' names without folder and suffix, or else spelt as most of the `known` ones are."""
    if frames.dtype.kind != "U" or not any("." in name for name in frames.tolist()):
        return frames
    stems, paths = _spelt(frames, stem_of), _spelt(frames, _without_suffix)
    ways = [stems, paths, frames][len(distinct(stems)) < len(distinct(paths)) :]
    if known is None:
        return ways[0]
    return max(ways, key=lambda names: np.count_nonzero(locate_typed(known, names) >= 0))


def listing_of(labels: Source) -> Listing | None:
    """The sequence and the frame of each of the labels' units, if they have sequences."""
    storage = labels.storage
    if isinstance(storage, InMemory) and storage.listing:
        return storage.listing if storage.listing.sequences is not None else None
    full = storage.full_names[0] if isinstance(storage, Shards) and storage.full_names else None
    parts = [str(n).rpartition(drives.SEPARATOR) for n in (labels.units if full is None else full)]
    if not parts or not all(sequence for sequence, _, _ in parts):
        return None
    sequences, _, frames = (np.array(part) for part in zip(*parts, strict=True))
    if full is None or np.array_equal(full, labels.units):
        return Listing(labels.units, frames, sequences)
    return Listing(labels.units[locate_typed(labels.units, frames)], frames, sequences)


def _filled(contents: Contents) -> tuple[Array, Array]:
    """The sequences and frames of every frame of a video, since its text omits the empty ones."""
    assert contents.first_frame is not None
    first, lengths = contents.first_frame, contents.facts["sequence_length"]
    of_frame = (
        np.full(len(contents.frames), "") if contents.sequences is None else contents.sequences
    )
    sequences, frames = [], []
    for name in distinct(of_frame).tolist():
        own = of_frame == name
        end = max(contents.frames[own].max() + 1, first + int(np.nan_to_num(lengths[own][0])))
        every = np.arange(first, end) if end <= _MOST_FILLED else contents.frames[own]
        frames.append(every)
        sequences.append(np.full(len(every), name))
    return np.concatenate(sequences), np.concatenate(frames)


def _own_names(
    contents: Contents, known: Array | None, digits: int | None
) -> tuple[Array, Listing]:
    """Each frame's name, and all the units. A name that recurs is prefixed with its sequence."""
    frames, sequences = short_names(contents.frames, known), contents.sequences
    every, of_every = frames, sequences
    if contents.first_frame is not None and not contents.origin.lists_empty and len(frames):
        of_filled, every = _filled(contents)
        of_every = None if sequences is None else of_filled
    is_distinct = digits is None and len(distinct(every)) == len(every)
    if sequences is None or of_every is None or is_distinct:
        return frames, Listing(every, every, of_every, contents.first_frame)
    units = full_names(of_every, every, digits)
    return full_names(sequences, frames, digits), Listing(
        units, every, of_every, contents.first_frame
    )


def _key(name: object) -> str:
    return str(name).lstrip("0")


def _in_labels_numbering(contents: Contents, labels: Listing) -> Contents:
    if labels.first_frame is None or contents.frames.dtype.kind != "i":
        return contents
    if contents.first_frame is not None:
        return replace(contents, frames=contents.frames + labels.first_frame - contents.first_frame)
    if len(contents.frames) and (low := contents.frames.min()) < labels.first_frame:
        raise DetbenchError(
            f"{contents.where} has a frame {low}, but the labels count their frames from "
            f"{labels.first_frame}; renumber the results"
        )
    return contents


def _covered(labels: Listing, sequences: Array, matched: Flags) -> Flags:
    """The labels' frames that the results have been run on, with or without a box in them.

    Those are all of each sequence that has results, unless most sequences have them in nearly every
    frame of one stretch, and in none of many other frames with labels.
    """
    assert labels.sequences is not None
    has_labels = np.ones(len(matched), bool) if labels.has_boxes is None else labels.has_boxes
    order = np.argsort(labels.units, kind="stable")
    order = order[np.argsort(labels.sequences[order], kind="stable")]
    names, starts = np.unique(labels.sequences[order], return_index=True)
    with_results = set(map(_key, distinct(sequences).tolist()))
    by_sequence = zip(names.tolist(), np.split(order, starts[1:]), strict=True)
    wholes = [rows for name, rows in by_sequence if _key(name) in with_results]
    beyond = []
    for rows in wholes:
        places = np.flatnonzero(matched[rows])
        if len(places) >= _LEAST_FRAMES and len(places) > _DENSE * np.ptp(places):
            others = np.concatenate([rows[: places[0]], rows[places[-1] + 1 :]])
            if has_labels[others].sum() >= max(_LEAST_FRAMES, (1 - _DENSE) * len(rows)):
                beyond.append(others)
    not_run = beyond if len(beyond) > len(wholes) / 2 else []
    return mask_of(len(matched), *wholes) & ~mask_of(len(matched), *not_run)


def _paired_names(contents: Contents, labels: Listing) -> tuple[Contents, Array, Array]:
    """The results, their frames under the labels' names, and the units that they cover."""
    assert labels.sequences is not None
    contents = _in_labels_numbering(contents, labels)
    frames, sequences = short_names(contents.frames, distinct(labels.frames)), contents.sequences
    labelled = {_key(name): name for name in distinct(labels.sequences).tolist()}
    recur = not np.array_equal(labels.units.astype(str), labels.frames.astype(str))
    recur &= drives.SEPARATOR in str(labels.units[0])
    if sequences is None and (len(labelled) == 1 or _key(contents.name) in labelled):
        only = labelled.get(_key(contents.name), labels.sequences[0])
        sequences = np.full(len(frames), only)
    if sequences is None:
        if recur and len(frames) and (locate_typed(distinct(labels.units), frames) < 0).all():
            raise DetbenchError(
                "the labels have frames of one name in several sequences "
                f"({first_few(labelled.values())}), and {contents.where} does not tell those "
                "apart; give it a column `sequence`"
            )
        return contents, frames, frames
    pairs = zip(
        map(_key, labels.sequences.tolist()), map(_key, labels.frames.tolist()), strict=True
    )
    places = dict(zip(pairs, range(len(labels.units)), strict=True))
    keys = list(map(_key, sequences.tolist()))
    place = np.array(
        [places.get(p, -1) for p in zip(keys, map(_key, frames.tolist()), strict=True)], np.int64
    )
    is_known = np.array([key in labelled for key in keys], bool)
    if len(keys) and not is_known.any():
        raise DetbenchError(
            f"the results ({first_few(distinct(sequences))}) and the labels "
            f"({first_few(labelled.values())}) have no sequence in common; they are paired by name"
        )
    if not is_known.all():
        strays = distinct(sequences[~is_known])
        size = pluralise(len(strays), "sequence")
        message = f"Left out the results of {size} with no ground truth ({first_few(strays)})."
        contents = contents.without(~is_known[contents.boxes.frame], "unpaired file")
        contents = contents.with_note(Note("no-ground-truth", message))
    sequences = np.array([labelled.get(key, "") for key in keys], str)
    names, is_unlabelled = labels.units[place], is_known & (place < 0)
    if is_unlabelled.any():
        # A frame without labels must not take the name of another sequence's frame.
        is_taken = locate_typed(distinct(labels.units), frames[is_unlabelled]) >= 0
        own = full_names(sequences, frames) if recur or is_taken.any() else frames
        if own.dtype.kind != names.dtype.kind:
            names, own = names.astype(str), own.astype(str)
        names = np.where(place >= 0, names, own)
    if contents.origin.lists_empty:
        return contents, names, names[is_known]
    matched = np.zeros(len(labels.units), bool)
    matched[place[place >= 0]] = True
    covered = labels.units[_covered(labels, sequences[is_known], matched)]
    contents = replace(contents, origin=contents.origin.changed(lists_empty=True))
    return contents, names, np.concatenate([names[is_known], covered.astype(names.dtype.kind)])


def sliced_values(contents: Contents, names: Array, wanted: str) -> SlicedColumn:
    """A column's values, with the sequences or frames of each if it is alike throughout those."""
    by_value = contents.values[wanted]
    for units in (contents.sequences, names):
        if units is not None and len(by_value) <= limits.SLICES:
            members = {value: distinct(units[frames]) for value, frames in by_value.items()}
            if sum(map(len, members.values())) == len(distinct(units)):
                return SlicedColumn({v: m.astype(str).tolist() for v, m in members.items()}, True)
    return SlicedColumn({value: [] for value in by_value}, False)


def _by_image_id(contents: Contents, labels: Listing | None) -> Contents:
    """The results under the labels' names, if they go by the ids that those give their images."""
    if not labels or labels.image_ids is None or contents.frames.dtype.kind != "i":
        return contents
    place = locate_typed(np.sort(labels.image_ids), contents.frames)
    if (place < 0).any():
        return contents
    return replace(contents, frames=labels.units[np.argsort(labels.image_ids)[place]])


def as_frames(contents: Contents, labels: Source | None, digits: int | None = None) -> Source:
    """A source of frames. Results are given their `labels`, and name their frames as those do.

    With `digits`, every frame is named by its sequence and by a number of at least so many digits.
    """
    own = labels.storage.listing if labels and isinstance(labels.storage, InMemory) else None
    contents = _by_image_id(contents, own)
    listing = listing_of(labels) if labels else None
    if listing:
        contents, names, units = _paired_names(contents, listing)
        listing = None
    else:
        contents = _in_labels_numbering(contents, own) if own else contents
        names, listing = _own_names(contents, *((labels.units, None) if labels else (None, digits)))
        units = listing.units
        has_boxes = np.isin(units, names[np.diff(contents.boxes.offsets) > 0])
        listing = listing._replace(image_ids=contents.facts.get("image_id"), has_boxes=has_boxes)
    boxes, frames = contents.boxes, distinct(units)
    columns = dict(boxes.columns)
    origin = contents.origin.changed(classes=boxes.classes)
    if contents.sequences is not None and labels is None:
        columns["scene"] = drives.scene_codes(contents.sequences.tolist())[boxes.frame]
        if not all(drives.SEPARATOR in str(name) for name in frames[:1]):
            origin = origin.changed(scenes=tuple(distinct(contents.sequences).tolist()))
    place = np.minimum(np.searchsorted(frames, names), len(frames) - 1)
    named = Boxes.build(frames, place[boxes.frame], boxes.classes, boxes.label, boxes.row, columns)
    lists_empty = contents.origin.lists_empty
    named = replace(named, row_word=boxes.row_word, lists_empty_frames=lists_empty)
    source = of_frames(contents.loaded._replace(boxes=named), contents.box_format)
    sizes = np.full((len(frames), 2), np.nan)
    if {"image_width", "image_height"} <= contents.facts.keys():
        sizes[place] = np.column_stack([contents.facts[f"image_{s}"] for s in ("width", "height")])
    is_by_rows = contents.origin.by_rows or contents.first_frame is not None
    sliced = {wanted: sliced_values(contents, names, wanted) for wanted in contents.values}
    return replace(
        source,
        storage=InMemory(listing=listing, image_sizes=sizes, sliced=sliced),
        origin=origin.changed(by_rows=is_by_rows),
        size_columns=contents.size_columns,
    )
