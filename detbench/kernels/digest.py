"""A hash of a box table that adds up over frames, so shards can be hashed apart."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Ints, IntTable
from detbench.kernels.boundary import kernel

# The constants of the SplitMix64 finaliser.
FIRST_FACTOR, SECOND_FACTOR = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@kernel(state="N", words="N W")
def mix_rows(state: Ints, words: IntTable) -> Ints:
    """Each row's state after mixing in that row's words."""
    mixed = np.empty(len(state), np.int64)
    for row in range(len(state)):
        value = np.uint64(state[row])
        for column in range(words.shape[1]):
            value = value + np.uint64(words[row, column]) + FIRST_FACTOR
            value = (value ^ (value >> np.uint64(30))) * FIRST_FACTOR
            value = (value ^ (value >> np.uint64(27))) * SECOND_FACTOR
            value ^= value >> np.uint64(31)
        mixed[row] = value
    return mixed
