"""The val_half split of the ByteTrack family: the second half of each training video."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from detbench.analysis.layout_search import fit
from detbench.base.arrays import Array
from detbench.base.notes import COMMON_FRAMES, Cure, Finding, Note, Unscorable
from detbench.data.batch import Batch
from detbench.data.boxes import locate
from detbench.formats.mot import half_way
from detbench.formats.source import LoadedBoxes, Reader, Source

# The frames of the training videos, which tell labels that were halved from whole ones.
_LENGTHS = {
    "MOT17": {2: 600, 4: 1050, 5: 837, 9: 525, 10: 654, 11: 900, 13: 750},
    "MOT20": {1: 429, 2: 2782, 3: 2405, 5: 3315},
}
_LEAST_FRAMES, _SAMPLED_BOXES, _LEAST_GAIN = 20, 200, 0.05
_WARM_UP = 3  # the frames that a tracker may take to confirm its first tracks
_VAL_HALF = Cure("score the second halves, the val_half split", {"val_half": True}, "second halves")


def _video_length(sequence: str) -> int | None:
    video = re.search(r"(MOT17|MOT20)-(\d\d)", sequence)
    return _LENGTHS[video[1]].get(int(video[2])) if video else None


def _last_frame(loaded: LoadedBoxes) -> int:
    return int(loaded.boxes.frames.max(initial=0))


def _after(loaded: LoadedBoxes, cut: int, offset: int = 0) -> LoadedBoxes:
    """The frames after this one, which count from 1 once the pipeline has added the offset."""
    loaded = loaded.on_frames(loaded.boxes.frames[loaded.boxes.frames + offset > cut])
    return loaded._replace(boxes=replace(loaded.boxes, frames=loaded.boxes.frames - cut))


def as_cut(loaded: LoadedBoxes, sequence: str) -> LoadedBoxes:
    """Labels that hold the second half already. `extra` is the frame that they were cut at."""
    length = loaded.length or 0
    # The seqinfo.ini beside them is seldom cut too.
    if length and _last_frame(loaded) <= length - half_way(length):
        return loaded._replace(length=length - half_way(length), extra=half_way(length))
    whole = _video_length(sequence)
    return loaded._replace(extra=half_way(whole) if whole else 0)


def _second_half(reader: Reader, sequence: str) -> LoadedBoxes:
    loaded = reader()
    if loaded.extra is not None:
        return loaded
    length, whole = loaded.length or _last_frame(loaded), _video_length(sequence)
    cut = half_way(length)
    if _last_frame(loaded) <= length - cut or (whole and length == whole - half_way(whole)):
        return as_cut(loaded, sequence)
    return _after(loaded, cut)._replace(length=max(length - cut, 0), extra=cut)


def of_labels(labels: Source) -> Source:
    """The labels, cut to the second half of each sequence."""
    return replace(
        labels, reader=lambda names: partial(_second_half, labels.reader(names), str(names[0]))
    )


def _renumbered(
    read_tracks: Reader, read_labels: Reader, sequence: str, offset: int
) -> LoadedBoxes:
    """Results for the second half, whether they count from 1 or keep the video's numbers."""
    tracks, gt = read_tracks(), read_labels()
    cut, length = gt.extra, gt.length or _last_frame(gt)
    if not cut or not len(tracks.boxes) or _last_frame(tracks) + offset <= length + 1:
        return tracks
    startshalf_way = tracks.boxes.frames[tracks.boxes.frame[0]] + offset >= cut - 1
    if startshalf_way or _video_length(sequence) == cut + length:
        return _after(tracks, cut, offset)
    message = (
        f"The results of {sequence} span all its labelled frames. Either the labels are halves "
        "already, or the results are for whole videos and need cutting too."
    )
    cure = Cure("score the labels as they are", {"val_half": False})
    raise Unscorable(Finding("frame-range", message, (cure,)))


def _with_labels(results: Source, labels: Source, change: Callable[..., LoadedBoxes]) -> Source:
    """The results, read through `change(read_tracks, read_labels, sequence)`."""

    def reader(names: Array) -> Reader:
        is_only = results.storage.is_bare and len(labels.units) == 1
        place = 0 if is_only else locate(labels.units, names)[0]
        if place < 0:
            return results.reader(names)
        readers = results.reader(names), labels.reader(labels.units[[place]])
        return partial(change, *readers, str(labels.units[place]))

    return replace(results, reader=reader)


def of_results(results: Source, labels: Source, offset: int) -> Source:
    """The results, renumbered to go with the labels of `of_labels`."""
    return _with_labels(results, labels, partial(_renumbered, offset=offset))


def _cut_elsewhere(read_whole: Reader, read_half: Reader, step: int) -> LoadedBoxes:
    """The second half as a script gives it that cuts `step` frames later, if it was ours to cut."""
    whole, half = read_whole(), read_half()
    if len(half.boxes) == len(whole.boxes):
        return half._replace(extra=None)
    length = (half.length or 0) - min(step, 0)
    return _after(whole, half.extra + step)._replace(length=length, extra=half.extra + step)


def _moved(
    read_tracks: Reader, read_labels: Reader, sequence: str, step: int, offset: int
) -> LoadedBoxes:
    """The results `step` frames later, without those that leave the sequence."""
    tracks, gt = read_tracks(), read_labels()
    if gt.extra is not None:
        return tracks
    frames = tracks.boxes.frames
    end = gt.length or max(_last_frame(gt), _last_frame(tracks) + offset)
    tracks = tracks.on_frames(frames[frames + offset + step <= end])
    return _after(tracks, -step, offset)


def shifted(
    whole: Source, labels: Source, results: Source, step: int, offset: int
) -> tuple[Source, Source]:
    """Both sides with each result on the labels `step` frames later.

    Published figures have this fault where the labels were halved at another frame than the images.
    """

    def reader(names: Array) -> Reader:
        return partial(_cut_elsewhere, whole.reader(names), labels.reader(names), step)

    cut = replace(labels, reader=reader)
    return cut, _with_labels(results, cut, partial(_moved, step=step, offset=offset))


def check_not_whole(sequence: Batch) -> None:
    """Stop at results for a whole video whose labels are only the second half."""
    whole, tracks = _video_length(sequence.name), sequence.results
    length = sequence.length or int(sequence.gt.frames.max(initial=0))
    if whole and length == whole - half_way(whole) and tracks.frames.max(initial=0) > length + 1:
        message = "The labels are the second halves, and the results have the videos' own frames."
        raise Unscorable(Finding("val-half", message, (_VAL_HALF,)))


def counters(sequence: Batch, frames: int) -> dict[str, int]:
    """Counts of the signs that the results are for the second half, in either numbering."""
    tracks, cut = sequence.results, half_way(frames)
    if frames < _LEAST_FRAMES or not len(tracks) or sequence.gt.frames.max(initial=0) <= cut:
        return {}
    first, last = tracks.frames[tracks.frame[[0, -1]]].tolist()
    if first >= cut - 1:
        starting = np.count_nonzero(tracks.frame == tracks.frame[0])
        return {"half/second": 1, "half/starting": int(starting) if first <= cut + _WARM_UP else 0}
    if last > frames - cut:
        return {}
    sample = tracks.take(np.arange(0, len(tracks), -(-len(tracks) // _SAMPLED_BOXES)))
    is_at_end = last >= frames - cut - _WARM_UP
    ending = int(np.count_nonzero(tracks.frame == tracks.frame[-1])) if is_at_end else 0
    counts = {"half/first": 1, "half/sampled": len(sample), "half/ending": ending}
    for name, shift in (("as written", 0), ("moved", cut)):
        paired = Batch(sequence.gt, replace(sample, frames=sample.frames + shift)).paired()
        counts[f"half/{name}"] = round(100 * len(sample) * fit(paired.gt, paired.results, "bbox"))
    return counts


def notes(counts: Mapping[str, int]) -> list[Note]:
    """The findings. One track may start or end half-way by chance, but not several."""
    if counts["half/second"] == counts["with_results"] and counts["half/starting"] >= 2:
        message = "The results of every sequence start half-way through it."
        return [Finding("val-half", message, (_VAL_HALF,))]
    if counts["half/first"] != counts["with_results"] or not counts["half/first"]:
        return []
    written, moved = (
        counts[f"half/{n}"] / counts["half/sampled"] / 100 for n in ("as written", "moved")
    )
    message = "The results of every sequence span half of its frames"
    if moved > max(written + _LEAST_GAIN, 1.25 * written):
        return [Finding("val-half", f"{message}, and fit the second half.", (_VAL_HALF,))]
    if counts["half/ending"] < 2 or written > max(moved + _LEAST_GAIN, 1.25 * moved):
        return []
    cures = _VAL_HALF, COMMON_FRAMES._replace(effect="score the first halves")
    return [Finding("half-results", f"{message}, and fit either half alike.", cures)]
