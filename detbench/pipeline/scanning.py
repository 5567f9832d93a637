"""Taking each class's scan along the ranked pieces, on the workers that hold them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Columns
from detbench.pipeline.exchange import Strand
from detbench.pipeline.workers import Cluster, Future
from detbench.scoring.detection.scans import Scan, Stretch, scanned


class Scanning(NamedTuple):
    steps: list[Future]  # only to show progress
    results: list[Future]  # for each strand, a list with the result of each of its classes


def _whole_classes(classes: range, starts: list[Callable[[], Scan]], piece: Columns) -> list[Any]:
    results = []
    for index, start in zip(classes, starts, strict=True):
        rows = slice(*np.searchsorted(piece["class"], [index, index + 1]))
        results.append(scanned(start(), {name: column[rows] for name, column in piece.items()}))
    return results


def _stepped(is_descent: bool, next_score: float, scan: Scan, piece: Columns) -> Scan:
    if len(piece["score"]):
        scan = copy.deepcopy(scan)
        (scan.descend if is_descent else scan.ascend)(Stretch(piece, next_score))
    return scan


def _result(scan: Scan) -> list[Any]:
    return [scan.result()]


def scanning(
    cluster: Cluster,
    strands: Sequence[Strand],
    pieces: Sequence[Future],
    starts: Sequence[Callable[[], Scan]],
) -> Scanning:
    """`starts` gives each class's scan."""
    found, remaining = Scanning([], []), iter(pieces)
    for strand in strands:
        stretches = [(score, next(remaining)) for score in strand.next_scores]
        own = [starts[index] for index in strand.classes]
        if len(stretches) == 1:
            task = partial(_whole_classes, strand.classes, own)
            found.steps.append(cluster.submit(task, stretches[0][1]))
        else:
            scan = cluster.submit(own[0])
            for is_descent, order in ((True, stretches), (False, stretches[::-1])):
                for score, piece in order:
                    # A chain is the longest path through the work, so it must not wait.
                    step = partial(_stepped, is_descent, score)
                    found.steps.append(scan := cluster.submit(step, scan, piece, urgent=True))
            found.steps.append(cluster.submit(_result, scan))
        found.results.append(found.steps[-1])
    return found
