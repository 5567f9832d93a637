"""Taking each class's scan along the ranked pieces, on the workers that hold them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Columns
from detbench.cluster.exchange import Partition
from detbench.cluster.workers import Cluster, Future
from detbench.core.detection.accumulators import Accumulator, Chunk, accumulated


class Scanning(NamedTuple):
    steps: list[Future]  # only to show progress
    results: list[Future]  # for each strand, a list with the result of each of its classes


def _whole_classes(
    classes: range, starts: list[Callable[[], Accumulator]], piece: Columns
) -> list[Any]:
    results = []
    for index, start in zip(classes, starts, strict=True):
        rows = slice(*np.searchsorted(piece["class"], [index, index + 1]))
        results.append(accumulated(start(), {name: column[rows] for name, column in piece.items()}))
    return results


def _stepped(is_descent: bool, next_score: float, scan: Accumulator, piece: Columns) -> Accumulator:
    if len(piece["score"]):
        scan = copy.deepcopy(scan)
        (scan.descend if is_descent else scan.ascend)(Chunk(piece, next_score))
    return scan


def _result(scan: Accumulator) -> list[Any]:
    return [scan.result()]


def scanning(
    cluster: Cluster,
    partitions: Sequence[Partition],
    pieces: Sequence[Future],
    starts: Sequence[Callable[[], Accumulator]],
) -> Scanning:
    """`starts` gives each class's scan."""
    found, remaining = Scanning([], []), iter(pieces)
    for partition in partitions:
        chunks = [(score, next(remaining)) for score in partition.next_scores]
        own = [starts[index] for index in partition.classes]
        if len(chunks) == 1:
            task = partial(_whole_classes, partition.classes, own)
            found.steps.append(cluster.submit(task, chunks[0][1]))
        else:
            scan = cluster.submit(own[0])
            for is_descent, order in ((True, chunks), (False, chunks[::-1])):
                for score, piece in order:
                    # A chain is the longest path through the work, so it must not wait.
                    step = partial(_stepped, is_descent, score)
                    found.steps.append(scan := cluster.submit(step, scan, piece, urgent=True))
            found.steps.append(cluster.submit(_result, scan))
        found.results.append(found.steps[-1])
    return found
