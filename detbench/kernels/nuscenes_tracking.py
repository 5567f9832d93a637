"""nuScenes' CLEAR counts at several score thresholds, from the pairs of `match_passes`."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Flags, Floats, Ints, IntTable
from detbench.kernels.boundary import kernel

# The columns that `count_passes` gives.
COUNTS = ("TP", "IDS", "FP", "FN", "frames", "MT", "ML", "FRAG", "found", "first", "longest")
TP, IDS, FP, FN, FRAMES, MT, ML, FRAG, FOUND, FIRST, LONGEST = range(len(COUNTS))


@kernel(
    label_offsets="F+1 -> L",
    label_object="L",
    label_counts="L",
    result_offsets="F+1 -> D",
    score="D",
    result_counts="D",
    pair_result="P",
    distance="P",
    thresholds="T",
    paired="T L",
    replaced="T L",
)
def count_passes(
    label_offsets: Ints,
    label_object: Ints,
    label_counts: Flags,
    result_offsets: Ints,
    score: Floats,
    result_counts: Flags,
    pair_result: Ints,
    distance: Floats,
    thresholds: Floats,
    paired: IntTable,
    replaced: IntTable,
) -> tuple[Array, Array]:
    """For each threshold, the `COUNTS` and the sum of the distances.

    "found" is the objects ever paired. Over those, "first" sums the misses before the first
    pairing and "longest" the longest run of misses.
    """
    counts, total = np.zeros((len(thresholds), len(COUNTS)), np.int64), np.zeros(len(thresholds))
    for level in range(len(thresholds)):
        own, taken = counts[level], np.zeros(len(score), np.bool_)
        seen, hits = np.zeros(len(label_object), np.int64), np.zeros(len(label_object), np.int64)
        run, longest = np.zeros(len(label_object), np.int64), np.zeros(len(label_object), np.int64)
        for frame in range(len(label_offsets) - 1):
            used = False
            for label in range(label_offsets[frame], label_offsets[frame + 1]):
                pair, item = paired[level, label], label_object[label]
                if pair >= 0:
                    taken[pair_result[pair]] = True
                if not label_counts[label]:
                    continue
                used, seen[item] = True, seen[item] + 1
                if pair < 0:
                    own[FN], run[item] = own[FN] + 1, run[item] + 1
                    longest[item] = max(longest[item], run[item])
                    continue
                own[TP if replaced[level, label] < 0 else IDS] += 1
                own[FRAG] += hits[item] > 0 and run[item] > 0
                own[FIRST] += 0 if hits[item] else run[item]
                total[level] += distance[pair]
                hits[item], run[item] = hits[item] + 1, 0
            for result in range(result_offsets[frame], result_offsets[frame + 1]):
                if score[result] >= thresholds[level] and result_counts[result] > taken[result]:
                    used, own[FP] = True, own[FP] + 1
            own[FRAMES] += used
        for item in range(len(seen)):
            if seen[item]:
                own[MT] += hits[item] / seen[item] >= 0.8
                own[ML] += hits[item] / seen[item] < 0.2
                own[FOUND] += hits[item] > 0
                own[LONGEST] += longest[item] if hits[item] else 0
    return counts, total
