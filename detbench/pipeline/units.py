"""The two kinds of unit. Frames are scored together or in shards, and sequences one by one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array
from detbench.base.files import PathLike
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes, concatenate, locate
from detbench.formats.arrow_boxes import Wanted
from detbench.formats.bitmaps import Masked
from detbench.formats.source import LoadedBoxes, Reader, Shards, Source, of_frames, tracks_in_memory

SHARD_ROWS = 200_000
_SAMPLED_FRAMES, _SAMPLED_SEQUENCES = 400, 12
# A sequence's sample is a stretch of at least so many frames, and of more if there are few
# sequences, until it has so many results.
_FRAMES_OF_A_SEQUENCE, _RESULTS_OF_A_SEQUENCE = 25, 1000


@dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """The unit of detection. Messages call one `word`; `strict` refuses results without labels."""

    word: str = "frame"
    strict: bool = False

    is_sequence: ClassVar[bool] = False
    plural: ClassVar[str] = "frames"
    hashed: ClassVar[tuple[str, ...]] = (
        *("box2d", "box3d", "alpha", "truncation", "occlusion", "area", "crowd", "difficult"),
    )

    def from_parquet(self, path: PathLike, columns: Wanted) -> Source:
        from detbench.formats.dataset import open_frames

        return open_frames(path, columns)

    def from_memory(self, given: Any, side: str) -> Source | None:
        boxes, masks = given if isinstance(given, Masked) else (given, None)
        is_table = isinstance(boxes, Boxes)
        return of_frames(LoadedBoxes(boxes, f"the {side}", extra=masks)) if is_table else None

    def named_alike(self, gt: Source, dt: Source) -> Source:
        """The results under the labels' names. Two bare files are one frame, whatever theirs."""
        if isinstance(gt.storage, Shards) or isinstance(dt.storage, Shards):
            from detbench.formats.dataset import paired_by_sequence

            return paired_by_sequence(gt, dt)
        if not (gt.storage.is_bare and dt.storage.is_bare):
            return dt
        loaded = dt.reader(dt.units)()
        named = of_frames(loaded._replace(boxes=replace(loaded.boxes, frames=gt.units)))
        return dt.renamed_units(named.units, named.reader)

    def batches(self, scored: Array, gt: Source, dt: Source) -> list[Array]:
        if not (isinstance(gt.storage, Shards) and isinstance(dt.storage, Shards)):
            return [scored]
        rows = sum(
            np.append(sizes, 0)[locate(side.units, scored)]
            for side, sizes in ((gt, gt.storage.rows), (dt, dt.storage.rows))
        )
        shard = (np.cumsum(rows) - rows) // SHARD_ROWS
        return np.split(scored, np.flatnonzero(np.diff(shard)) + 1)

    def some_batches(self, batches: list[Array]) -> list[Array]:
        """A sample on which to try a cure: the frames that the diagnoses look at."""
        return [batches[0][:: -(-len(batches[0]) // _SAMPLED_FRAMES)]]

    def reader(self, source: Source, units: Array) -> Reader:
        return source.reader(units)

    def digest(self, gt: Boxes, name: str, columns: Sequence[str]) -> int:
        # Labels without flags must keep the hash that earlier runs have stored.
        flagged = gt.take(gt["flag"] == 0).digest(columns, "flagged") if "flag" in gt else 0
        return gt.digest(columns) + flagged

    def sample(self, paired: Paired) -> Paired:
        """The frames that the diagnoses look at."""
        return paired.sample(_SAMPLED_FRAMES)


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """The unit of tracking. `first_frame` is the first frame's number, or None for times."""

    first_frame: int | None

    is_sequence: ClassVar[bool] = True
    word: ClassVar[str] = "sequence"
    plural: ClassVar[str] = "sequences"
    strict: ClassVar[bool] = False
    hashed: ClassVar[tuple[str, ...]] = ("id", "box2d", "box3d", "truncation", "occlusion", "flag")

    def from_parquet(self, path: PathLike, columns: Wanted) -> Source:
        from detbench.formats.dataset import open_sequences

        return open_sequences(path, columns)

    def from_memory(self, given: object, side: str) -> Source | None:
        in_memory = isinstance(given, (Boxes, Mapping))
        return tracks_in_memory(given, side, self.first_frame or 0) if in_memory else None

    def named_alike(self, gt: Source, dt: Source) -> Source:
        """The results under the labels' names. A bare file belongs to the only sequence."""
        is_bare = dt.storage.is_bare or (
            gt.origin.by_rows and gt.storage.is_bare and len(dt.units) == 1
        )
        if not (is_bare and len(gt.units) == 1):
            return dt
        return dt.renamed_units(gt.units, lambda _: dt.reader(dt.units))

    def batches(self, scored: Array, gt: Source, dt: Source) -> list[Array]:
        return list(scored.reshape(-1, 1))

    def some_batches(self, batches: list[Array]) -> list[Array]:
        return batches[:: -(-len(batches) // _SAMPLED_SEQUENCES)]

    def reader(self, source: Source, units: Array) -> Reader:
        place = locate(source.units, units)
        return source.reader(source.units[place]) if place[0] >= 0 else no_results

    def digest(self, gt: Boxes, name: str, columns: Sequence[str]) -> int:
        return gt.digest([column for column in columns if column in gt], f"{name}/")

    def sample(self, paired: Paired) -> Paired:
        """Consecutive frames from the middle, in which a shift in time shows."""
        per_frame = max(len(paired.results) / max(len(paired.results.frames), 1), 1)
        return _middle(paired, min(int(_RESULTS_OF_A_SEQUENCE / per_frame), _SAMPLED_FRAMES))


def _middle(paired: Paired, size: int) -> Paired:
    frames, size = paired.results.frames, max(size, _FRAMES_OF_A_SEQUENCE)
    start = max(0, (len(frames) - size) // 2)
    return paired.on_frames(frames[start : start + size])


Unit = Frames | Sequences


def no_results() -> LoadedBoxes:
    """The reader of a sequence that the results lack."""
    return LoadedBoxes(Boxes.from_arrays([], [], box2d=[], id=[], score=[]), "the results")


def end_to_end(samples: list[Paired]) -> Paired:
    """Some of the samples of sequences as one, far enough apart that no shift mixes them."""
    chosen = samples[:: -(-len(samples) // _SAMPLED_SEQUENCES)]
    size = _FRAMES_OF_A_SEQUENCE * (_SAMPLED_SEQUENCES // len(chosen))
    chosen = [_middle(sample, size) for sample in chosen]
    gap = 4 * limits.FRAME_NUMBER

    def joined(tables: list[Boxes]) -> Boxes:
        return concatenate([replace(t, frames=t.frames + i * gap) for i, t in enumerate(tables)])

    gt, dt = [sample.gt for sample in chosen], [sample.results for sample in chosen]
    return Paired(joined(gt), joined(dt))
