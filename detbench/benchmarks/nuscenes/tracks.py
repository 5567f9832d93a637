"""One scene's tracks as the devkit prepares them, and its passes over them."""

from dataclasses import dataclass, replace

import numpy as np

from detbench.base import limits
from detbench.base.arrays import (
    Array,
    Columns,
    Flags,
    Floats,
    Ints,
    dense_codes,
    distinct,
    divide,
    group_offsets,
    joined_ranges,
    mask_of,
)
from detbench.base.errors import DetbenchError
from detbench.base.parallel import cached_property
from detbench.core.tracking import hota, identity
from detbench.core.tracking.outcomes import ids_of, outcomes
from detbench.core.tracking.sequence import Tracks
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.kernels.nuscenes_tracking import COUNTS, count_passes
from detbench.kernels.tracking import match_passes

SIMILAR = 0.5  # the similarity of centres that are the protocol's distance apart


def frame_times(gt: Boxes) -> Floats:
    """The time of each frame. Without timestamps, the frames are evenly spaced."""
    if "timestamp" not in gt or not len(gt):
        return gt.frames.astype(float)
    return np.interp(gt.frames, gt.frames[gt.frame], gt["timestamp"])


def with_mean_scores(boxes: Boxes) -> Boxes:
    """Each box with its track's mean score, summed as `np.mean` sums it: the last bit matters."""
    names, track = dense_codes(boxes["id"])
    offsets, means = group_offsets(track, len(names)), np.zeros(len(names))
    scores, lengths = boxes["score"][np.argsort(track, kind="stable")], np.diff(offsets)
    for length in distinct(lengths).tolist():
        alike = np.flatnonzero(lengths == length)
        means[alike] = scores[offsets[alike, None] + np.arange(length)].mean(axis=1)
    return boxes.with_columns(score=means[track])


def with_gaps_filled(boxes: Boxes, tracked: Flags, times: Floats) -> Boxes:
    """The boxes, and after them in each frame one for every track that has a gap there."""
    rows = np.flatnonzero(tracked)
    _, first, track = np.unique(boxes["id"][rows], return_index=True, return_inverse=True)
    order = np.argsort(first[track], kind="stable")
    rows, track = rows[order], track[order]
    gaps = np.where(np.diff(track) == 0, (np.diff(boxes.frame[rows]) - 1).clip(0), 0)
    if gaps.sum() > limits.FILLED_BOXES:
        raise DetbenchError(
            f"the gaps in one sequence's tracks take {gaps.sum():,} boxes to fill; the limit is "
            f"{limits.FILLED_BOXES:,}. Are ids used again for other objects?"
        )
    before, after = np.repeat(rows[:-1], gaps), np.repeat(rows[1:], gaps)
    frame = boxes.frame[before] + joined_ranges(1, gaps)
    start, end = times[boxes.frame[before]], times[boxes.frame[after]]
    # The devkit gives the nearer box the smaller weight. Official numbers depend on that.
    weight = divide(end - times[frame], end - start, 0)
    longer = boxes.take(np.concatenate([np.arange(len(boxes)), after]))
    box, score = longer["box3d"].copy(), longer["score"].copy()
    filled = slice(len(boxes), None)
    box[filled, :3] = (1 - weight[:, None]) * box[before, :3] + weight[:, None] * box[after, :3]
    score[filled] = (1 - weight) * score[before] + weight * score[after]
    longer = replace(longer, frame=np.concatenate([boxes.frame, frame]))
    return longer.with_columns(box3d=box, score=score).take(np.argsort(longer.frame, kind="stable"))


@dataclass(frozen=True, eq=False)
class ThresholdSweep:
    """One class in one scene. The pairs of `tracks` hold distances, up to twice `distance`.

    counted, accountable: the labels and the results that lie within the slice.
    """

    tracks: Tracks
    distance: float
    most_pairs_first: bool
    counted: Flags
    accountable: Flags

    @cached_property
    def _score(self) -> Floats:
        return self.tracks.dt.boxes["score"][self.tracks.dt.rows]

    @cached_property
    def _close(self) -> Pairs:
        return self.tracks.pairs.where(self.tracks.pairs.value < self.distance)

    def _match(self, thresholds: Floats) -> tuple[Array, Array]:
        gt, dt = self.tracks.gt, self.tracks.dt
        sides = gt.offsets, gt.ids, dt.offsets, dt.ids, self._score
        pairs = self._close.by_first(len(gt))
        return match_passes(*sides, *pairs, thresholds, self.most_pairs_first)

    def _similar(self, pairs: Pairs) -> Pairs:
        return pairs._replace(value=1 - pairs.value / (2 * self.distance))

    def match_scores(self) -> Floats:
        """The scores of the matches, but not the switches, when there is no threshold."""
        (paired,), (replaced,) = self._match(np.array([-np.inf]))
        matched = self._close.second[paired[(paired >= 0) & (replaced < 0) & self.counted]]
        # The devkit looks them up by id, so a box that repeats a matched id counts too.
        key: Ints = self.tracks.dt.frame * len(self._score) + self.tracks.dt.ids
        return self._score[np.isin(key, key[matched])]

    def counts(self, thresholds: Floats) -> Columns:
        gt, dt = self.tracks.gt, self.tracks.dt
        levels, place = np.unique(np.nan_to_num(thresholds, nan=np.inf), return_inverse=True)
        sides = gt.offsets, gt.ids, self.counted, dt.offsets, self._score, self.accountable
        counts, distance = count_passes(*sides, *self._close[1:], levels, *self._match(levels))
        return dict(zip(COUNTS, counts[place].T, strict=True)) | {
            "distance": distance[place],
            "labels": np.asarray(self.counted.sum()),
            "results": np.asarray(self.accountable.sum()),
            "objects": np.asarray(len(distinct(gt.ids[self.counted]))),
        }

    def outcomes(self, threshold: float) -> Columns:
        (paired,), (replaced,) = self._match(np.array([threshold]))
        matches = Pairs(*(column[paired[paired >= 0]] for column in self._close))
        kept, tracks = self._score >= threshold, self.at(threshold)
        identities = ids_of(tracks, identity.match(tracks, SIMILAR)[1])
        return outcomes(
            self.tracks, self._similar(matches), replaced[paired >= 0], True, kept, identities
        )

    def at(self, threshold: float) -> Tracks:
        """The tracks that reach a score, with similarities in place of distances."""
        kept = self._score >= threshold
        tracks = replace(self.tracks, pairs=self._similar(self.tracks.pairs))
        tracks = tracks.keep(np.ones(len(tracks.gt), bool), kept)
        # Of two boxes with one id, only the nearer may cover a label.
        key = tracks.pairs.first * len(kept) + tracks.dt.ids[tracks.pairs.second]
        order = np.argsort(-tracks.pairs.value, kind="stable")
        once = mask_of(len(key), order[np.unique(key[order], return_index=True)[1]])
        tracks = replace(tracks, pairs=tracks.pairs.where(once))
        return tracks.without_ignored(SIMILAR, ~self.counted, ~self.accountable[kept])

    def unofficial_counts(self, threshold: float) -> Columns:
        """The counts of HOTA and IDF1."""
        tracks = self.at(threshold)
        sizes = {"GT_Dets": np.asarray(len(tracks.gt)), "Dets": np.asarray(len(tracks.dt))}
        return sizes | hota.count(tracks) | identity.count(tracks, SIMILAR)
