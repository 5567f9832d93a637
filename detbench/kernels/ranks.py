"""The count behind Kendall's tau."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Ints
from detbench.kernels.boundary import kernel


@kernel()
def count_inversions(ranks: Ints, distinct: int) -> int:
    """The pairs in which the earlier rank is the greater. Ranks are from 0 to below `distinct`."""
    tree, total = np.zeros(distinct + 1, np.int64), 0
    for seen in range(len(ranks)):
        total, node = total + seen, ranks[seen] + 1
        while node > 0:
            total, node = total - tree[node], node - (node & -node)
        node = ranks[seen] + 1
        while node <= distinct:
            tree[node] += 1
            node += node & -node
    return total
