"""Ranking the entries of all shards on the workers, in pieces of a bounded size.

A piece holds several whole classes, or one chunk of a large class. The chunks are cut at the
places of sampled rows, and a place includes the order of ties, so equal scores are cut too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, distinct
from detbench.cluster.workers import Cluster, Future
from detbench.core.detection.ledger import merged_table, tie_order
from detbench.core.detection.rules import DetectionRules

PIECE_ROWS = 1_000_000
# Each round deals a table out to this many others. Dealing to all at once would take a number of
# tasks that grows with the square of the data.
FAN_OUT = 12
SAMPLES_OF_A_PIECE = 256


def sampling_rate() -> float:
    return min(1.0, SAMPLES_OF_A_PIECE / PIECE_ROWS)


def _places(rules: DetectionRules, table: Columns) -> Array:
    """Values that rise along a class's ranking. NumPy sorts complex numbers as pairs."""
    places = np.empty(len(table["score"]), complex)
    places.real, places.imag = -table["score"], tie_order(rules, table)
    return places


class Sample(NamedTuple):
    """Some rows of a table."""

    classes: Array
    places: Array

    @classmethod
    def of(cls, rules: DetectionRules, table: Columns, rate: float, seed: int) -> Sample:
        rows = np.flatnonzero(np.random.default_rng(seed).random(len(table["score"])) < rate)
        sampled = {name: column[rows] for name, column in table.items()}
        return cls(sampled["class"], _places(rules, sampled))


class Partition(NamedTuple):
    """Whole classes in one piece, or else one class and the places that start its further ones."""

    classes: range
    cuts: Array

    @property
    def next_scores(self) -> list[float]:
        """The score that follows each piece, or NaN."""
        return [*(-self.cuts.real).tolist(), np.nan]


def partitions_for(sizes: Ints, samples: Sequence[Sample]) -> list[Partition]:
    """The partitions of all the classes, given each class's count of rows."""
    classes, places = map(np.concatenate, zip(*samples, strict=True))
    step, partitions, room = round(PIECE_ROWS * sampling_rate()), list[Partition](), -1
    for index, size in enumerate(sizes.tolist()):
        if size <= room:
            first = partitions[-1].classes.start
            partitions[-1], room = Partition(range(first, index + 1), places[:0]), room - size
        else:
            ranked = np.sort(places[classes == index]) if size > PIECE_ROWS else places[:0]
            partitions.append(Partition(range(index, index + 1), distinct(ranked[step::step])))
            room = PIECE_ROWS - size
    return partitions


def _pieces_of(partitions: Sequence[Partition], classes: Array, places: Array) -> Array:
    lengths = np.array([len(partition.cuts) + 1 for partition in partitions])
    widths = [len(partition.classes) for partition in partitions]
    firsts = np.repeat(np.cumsum(lengths) - lengths, widths)
    piece: Array = firsts[classes].astype(np.int32)
    for partition in partitions:
        if len(partition.cuts):
            rows = np.flatnonzero(classes == partition.classes.start)
            piece[rows] += np.searchsorted(partition.cuts, places[rows], "right")
    return piece


def _addressed(rules: DetectionRules, partitions: Sequence[Partition], table: Columns) -> Columns:
    return table | {"piece": _pieces_of(partitions, table["class"], _places(rules, table))}


def joined(*tables: Columns) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _within(pieces: range, table: Columns) -> Columns:
    rows = np.flatnonzero((table["piece"] >= pieces.start) & (table["piece"] < pieces.stop))
    return {name: column.take(rows, axis=0) for name, column in table.items()}


def _ranked(rules: DetectionRules, *tables: Columns) -> Columns:
    return merged_table(rules, [{k: v for k, v in t.items() if k != "piece"} for t in tables])


def ranked_pieces(
    cluster: Cluster,
    rules: Future,
    tables: Sequence[Future],
    samples: Sequence[Sample],
    partitions: Sequence[Partition],
) -> list[Future]:
    """The pieces of all the partitions, in order, from each shard's table and its sample."""

    def dealt(
        tables: list[Future], holder: Ints, bound_for: Array, pieces: range
    ) -> Iterator[Future]:
        """Deal out tables, in order for the sake of ties. `holder` has each sampled row's."""
        if len(pieces) == 1:
            yield cluster.submit(_ranked, rules, *tables)
            return
        rows = np.bincount(holder, minlength=len(tables)) / sampling_rate()
        bundle = np.unique((np.cumsum(rows) - rows) // PIECE_ROWS, return_inverse=True)[1]
        width = -(-len(pieces) // FAN_OUT)
        groups = [pieces[start : start + width] for start in range(0, len(pieces), width)]
        parts = []
        for index in range(bundle[-1] + 1):
            bundled = cluster.submit(joined, *(tables[i] for i in np.flatnonzero(bundle == index)))
            parts.append([cluster.submit(partial(_within, group), bundled) for group in groups])
        for group, its_parts in zip(groups, zip(*parts, strict=True), strict=True):
            kept = (bound_for >= group.start) & (bound_for < group.stop)
            yield from dealt(list(its_parts), bundle[holder[kept]], bound_for[kept], group)

    plan = cluster.shared(partitions)
    addressed = [cluster.submit(_addressed, rules, plan, table) for table in tables]
    holder = np.repeat(np.arange(len(samples)), [len(sample.classes) for sample in samples])
    bound_for = _pieces_of(partitions, *map(np.concatenate, zip(*samples, strict=True)))
    every = range(sum(len(partition.cuts) + 1 for partition in partitions))
    return list(dealt(addressed, holder, bound_for, every))
