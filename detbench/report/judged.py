"""`Judged`, every box of a run with its official outcome. Pages, figures and recordings draw it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis.object_tables import FALSE_POSITIVE, MISS, OUTCOMES, SWITCH
from detbench.base.arrays import Array, Columns, Flags, Ints, group_offsets
from detbench.base.errors import DetbenchError, first_few
from detbench.base.files import PathLike
from detbench.base.parallel import cached_property
from detbench.core.run import Run
from detbench.core.slices import Slice
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes
from detbench.data.columns import NO_BOX3D
from detbench.data.drives import SEPARATOR
from detbench.data.layout import LARGEST_FRACTION
from detbench.formats.folders import open_folder
from detbench.formats.sensors import DataRoot, Frames
from detbench.formats.source import stem_of
from detbench.pipeline.assemble import batches_of

# The first three make a run worse than its baseline.
CHANGES = ("lost", "new_false", "new_switch", "gained", "removed_false")
LOST, NEW_FALSE, NEW_SWITCH, GAINED, REMOVED_FALSE = range(5)
# How a box is drawn: a true positive, the label that it matches, and so on.
KINDS = ("hit", "switch", "miss", "false", "ignored", "unsure", "label")
COLOURS = {"hit": "#0072b2", "switch": "#009e73", "miss": "#d55e00", "false": "#a3247a"}
COLOURS |= {"ignored": "#94a3b8", "unsure": "#94a3b8", "label": "#4b5563"}
_SIZE_FOR_FRACTIONS, _PAST_THE_EDGE = 1000, 1.1
_SIZE_OF_A_POINT = 0.4  # metres, for rows that have only a position
_STRETCH = 25  # frames
_ALIKE, _CELL = 0.5, 16  # the share of its labels, and the pixels, by which a picture is known


class Wording(NamedTuple):
    """What pictures and lists call things.

    outcomes: in the order of `OUTCOMES`.
    kinds: the meaning of each of the `KINDS` that can occur.
    tallies: the kinds that a frame's caption counts under each word.
    sides: a box of the labels and one of the results.
    """

    outcomes: Sequence[str]
    kinds: Mapping[str, str]
    tallies: Mapping[str, Sequence[str]]
    sides: tuple[str, str] = ("label", "result")


_MEANINGS = {"hit": "true positive", "switch": "identity switch", "miss": "miss"}
_MEANINGS |= {"false": "false positive", "label": "matched label", "ignored": "ignored"}
_TALLIES = {"matches": ["hit", "switch"], "misses": ["miss"], "false positives": ["false"]}
_OF_TRACKS = Wording(OUTCOMES, _MEANINGS, _TALLIES | {"switches": ["switch"]})
_OF_DETECTIONS = Wording(
    OUTCOMES,
    {kind: _MEANINGS[kind] for kind in _MEANINGS if kind != "switch"}
    | {"unsure": "below the cut-off"},
    _TALLIES,
)


@dataclass(frozen=True, eq=False, repr=False)
class Judged:
    """A row for each label and each result, by frame. 3D boxes are as the vehicle sees them.

    sequences, frames: each frame's sequence, or "", and its name.
    boxes: the columns
        frame, is_label, row (in its file), and outcome (an index into `OUTCOMES`);
        class and cause, as indices into the lists here, where an ignored box has its reason;
        score, fit (IoU or distance) and partner (the row of its match or near miss, or -1);
        whichever of box2d, box3d, quad, mask and mask_size there are, with NaN for none;
        slices, with a bit for each; change, an index into `CHANGES` or -1;
        in detection cell, as `confusion_cells` gives it, and in tracking id and previous (id).
    matching: the view and the cut-off, in words.
    """

    run: Run
    sequences: Array
    frames: Array
    boxes: Columns
    classes: Sequence[str]
    causes: Sequence[str]
    slices: Sequence[str]
    matching: str
    is_3d: bool
    by_distance: bool = False

    @property
    def wording(self) -> Wording:
        return _OF_TRACKS if self.is_tracking else _OF_DETECTIONS

    @cached_property
    def errors(self) -> Array:
        """The weight of each frame's errors, by which the worst frames are chosen."""
        return self.by_frame(self.is_error)

    @property
    def is_tracking(self) -> bool:
        return "id" in self.boxes

    @cached_property
    def offsets(self) -> Ints:
        return group_offsets(self.boxes["frame"], len(self.frames))

    @cached_property
    def places(self) -> Mapping[tuple[str, str], int]:
        """The index of each frame, by its sequence and name."""
        names = zip(self.sequences.tolist(), self.frames.tolist(), strict=True)
        return {name: place for place, name in enumerate(names)}

    @cached_property
    def kind(self) -> Ints:
        """Each row's index into `KINDS`."""
        outcome = self.boxes["outcome"]
        return np.where(self.boxes["is_label"] & (outcome <= SWITCH), KINDS.index("label"), outcome)

    @cached_property
    def is_error(self) -> Flags:
        return np.isin(self.kind, (SWITCH, MISS, FALSE_POSITIVE))

    @cached_property
    def is_worse(self) -> Flags:
        return np.asarray((self.boxes["change"] >= 0) & (self.boxes["change"] < GAINED))

    @cached_property
    def in_fractions(self) -> bool:
        """Whether the image boxes are fractions of the image, as YOLO's are without its size."""
        return "box2d" in self.boxes and bool(np.nanmax(self.boxes["box2d"]) <= LARGEST_FRACTION)

    @cached_property
    def shows_above(self) -> bool:
        """Whether there is a view from above, which needs 3D boxes on both sides."""
        has_3d = np.isfinite(self.boxes["box3d"][:, 0]) if "box3d" in self.boxes else False
        return bool(np.any(has_3d & (self.is_3d | ~self.boxes["is_label"])))

    @cached_property
    def image_sizes(self) -> Array:
        """Each frame's width and height as far as the boxes tell, for want of a picture."""
        boxes, sizes = self.boxes, np.zeros((len(self.frames), 2))
        if "box2d" not in boxes or self.in_fractions:
            return sizes + _SIZE_FOR_FRACTIONS * self.in_fractions
        filled = np.flatnonzero(np.diff(self.offsets))
        ends = np.nan_to_num(boxes["box2d"][:, 2:])
        # Aerial images differ widely in size, and a video's do not.
        if "quad" not in boxes:
            ends = (
                ends
                * (boxes["is_label"] if boxes["is_label"].any() else ~boxes["is_label"])[:, None]
            )
        sizes[filled] = np.maximum.reduceat(ends, self.offsets[filled])
        for sequence in () if "quad" in boxes else set(self.sequences.tolist()):
            own = self.sequences == sequence
            # MOTChallenge's boxes go on past the image's edge, a few of them far.
            most = (
                _PAST_THE_EDGE * np.quantile(sizes[own], 0.9, axis=0)
                if self.is_tracking
                else np.inf
            )
            sizes[own] = np.minimum(sizes[own].max(axis=0), most)
        if "mask_size" in boxes:
            stated = np.maximum.reduceat(boxes["mask_size"][:, ::-1], self.offsets[filled])
            sizes[filled] = np.where(stated > 0, stated, sizes[filled])
        return sizes

    def by_frame(self, rows: Flags) -> Ints:
        return np.bincount(self.boxes["frame"][rows], minlength=len(self.frames))

    def rows_of(self, frame: int) -> Ints:
        return np.arange(*self.offsets[frame : frame + 2]) if frame >= 0 else np.arange(0)

    def title(self, frame: int) -> str:
        sequence, name = self.sequences[frame], self.frames[frame]
        return f"{sequence}, frame {name}" if sequence else f"Frame {name}"

    def tally(self, frame: int) -> str:
        sizes = np.bincount(self.kind[self.rows_of(frame)], minlength=len(KINDS))
        return ", ".join(
            f"{word} {sum(sizes[KINDS.index(kind)] for kind in kinds)}"
            for word, kinds in self.wording.tallies.items()
        )

    def has_switched(self, row: int) -> bool:
        """Whether a box has another track id than the last match of its object had."""
        is_switch = self.is_tracking and self.kind[row] == SWITCH
        return bool(is_switch and self.boxes["previous"][row] != self.boxes["id"][row])

    def words(self, row: int) -> str:
        """One box and its outcome."""
        box = {name: values[row] for name, values in self.boxes.items()}
        name = self.classes[box["class"]]
        if self.is_tracking:
            name += f" {box['id']}" if box["is_label"] else f", track {box['id']}"
        elif box["is_label"] or "score" not in box:
            name += f" {self.wording.sides[not box['is_label']]}, row {box['row']}"
        else:
            name += f", score {box['score']:.3g}"
        outcome = self.wording.outcomes[box["outcome"]]
        if self.has_switched(row):
            outcome += f" from track {box['previous']}"
        cause = f" ({self.causes[box['cause']]})" if box["cause"] >= 0 else ""
        return f"{name}: {outcome}{cause}".replace("_", " ")

    def find(self, frame: object, sequence: object = None) -> int:
        """The index of the frame that a user names, by its number, its name or its image's."""
        drive, name = split_name(frame)
        if name != stem_of(name) or name not in self.frames:
            of_file = {stem: own for own, stem in self.run.file_names.items()}
            name = of_file.get(stem_of(name), stem_of(name))
        named = [p for p in self.within(sequence) if self.frames[p].lstrip("0") == name.lstrip("0")]
        named = [place for place in named if drive in ("", self.sequences[place])]
        if len(named) > 1:
            listed = first_few(self.sequences[named])
            raise DetbenchError(
                f"several sequences have a frame {frame} ({listed}); pass --sequence"
            )
        if not named:
            known = first_few(self.frames[self.within(sequence)])
            raise DetbenchError(f"the run has no box in a frame {frame}; its frames are {known}")
        return named[0]

    def within(self, sequence: object) -> list[int]:
        """The frames of the sequence that a user names, or with None all."""
        wanted = str(sequence).lstrip("0")
        names = enumerate(self.sequences.tolist())
        named = [place for place, name in names if sequence is None or name.lstrip("0") == wanted]
        if not named:
            known = first_few(filter(None, dict.fromkeys(self.sequences.tolist()))) or "none"
            raise DetbenchError(f"the run has no sequence {sequence!r}; it has {known}")
        return named

    def _picture(self, frame: int) -> set[Any]:
        """What the frame shows, in terms that stay the same through a video."""
        rows = self.rows_of(frame)
        rows = rows[self.boxes["is_label"][rows]]
        if self.is_tracking:
            # MOT17 has each video three times, so the labels tell a video and not its name.
            first, last = np.flatnonzero(self.sequences == self.sequences[frame])[[0, -1]]
            labels = self.boxes["is_label"][self.offsets[first] : self.offsets[last + 1]].sum()
            return {(labels, gt_id) for gt_id in self.boxes["id"][rows].tolist()}
        # An object keeps its size through a drive.
        is_3d = "box3d" in self.boxes
        marks = self.boxes["box3d"][rows, 3:6] if is_3d else self.boxes["box2d"][rows] // _CELL
        return set(map(tuple, marks[~np.isnan(marks[:, 0])].tolist()))

    def worst_frames(self, errors: Array, most: int) -> list[int]:
        """The frames with most of these errors. One that looks like another comes last."""
        order = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors > 0)]
        if self.is_tracking:
            # Only the worst of each stretch of frames, lest one scene take up the whole search.
            starts = np.append(True, self.sequences[1:] != self.sequences[:-1])
            stretch = np.cumsum(starts | (np.arange(len(starts)) % _STRETCH == 0))
            order = order[np.sort(np.unique(stretch[order], return_index=True)[1])]
        chosen: dict[int, set[Any]] = {}
        for frame in order[: 100 * most].tolist():
            picture = self._picture(frame)
            if all(len(picture & other) <= _ALIKE * len(picture) for other in chosen.values()):
                chosen[frame] = picture
            if len(chosen) == most:
                break
        return [*chosen, *(frame for frame in order[: 2 * most].tolist() if frame not in chosen)][
            :most
        ]

    def with_columns(self, **columns: Array) -> "Judged":
        return replace(self, boxes=self.boxes | columns)

    @contextmanager
    def data_root(self, path: PathLike | None) -> Iterator[DataRoot | None]:
        """The root of this run's images and scans. One that has none of them is refused."""
        if path is None:
            yield None
            return
        run, numbered = self.run, (name for name in self.places if name[0] and name[1].isdigit())
        lengths = {sequence: int(frame) for sequence, frame in numbered}
        frames = Frames(
            run.inputs.get("labels", ""),
            run.file_names,
            lengths | {batch.name: batch.length for batch in batches_of(run) if batch.length},
            recur=len(set(self.frames.tolist())) < len(self.frames),
            in_lidar_axes=run.signature.get("label_layout", {}).get("axes") == "lidar",
        )
        with open_folder(path) as folder:
            root = DataRoot(folder, frames)
            if self.places and not any(root.has(*name) for name in self.places):
                example = "/".join(filter(None, next(iter(self.places))))
                raise DetbenchError(
                    f"{path} has no picture or scan named after a frame, such as {example}; "
                    "without --data the boxes are drawn alone"
                )
            yield root


def shapes_of(boxes: Boxes, rows: Ints) -> Columns:
    """The columns that say where these rows lie, with NaN for a placeholder and for row -1."""
    shapes = {}
    for name in ("box2d", "box3d", "quad", "mask", "mask_size"):
        if name in boxes and len(boxes):
            values = boxes[name][rows]
            if name.startswith("mask"):
                values[rows < 0] = "" if name == "mask" else 0
            else:
                values[rows < 0] = np.nan
            shapes[name] = values
    if "box3d" in shapes:
        box = shapes["box3d"]
        if "box2d" not in shapes:
            box[:, 3:6][box[:, 3:6] == 0] = _SIZE_OF_A_POINT
        box[(box[:, 0] == NO_BOX3D[0]) | ~(box[:, 4:6] > 0).all(axis=1)] = np.nan
    if "box2d" in shapes:
        box = shapes["box2d"]
        box[(box[:, 2] == box[:, 0]) | (box[:, 3] == box[:, 1])] = np.nan
    return {name: v for name, v in shapes.items() if v.dtype.kind != "f" or np.isfinite(v).any()}


def joined(parts: Sequence[Columns]) -> Columns:
    """The rows of all the parts, by frame. Each `partner` counts through the parts, in order."""
    examples = {name: values for part in parts for name, values in part.items()}

    def of(part: Columns, name: str) -> Array:
        like = examples[name]
        blank = {"f": np.nan, "O": ""}.get(like.dtype.kind, 0)
        size = len(part["frame"]), *like.shape[1:]
        return part[name] if name in part else np.full(size, blank, like.dtype)

    order = np.argsort(np.concatenate([part["frame"] for part in parts]), kind="stable")
    boxes = {n: np.concatenate([of(part, n) for part in parts]).take(order, 0) for n in examples}
    places = np.full(len(order) + 1, -1)
    places[order] = np.arange(len(order))
    return boxes | {"partner": places[boxes["partner"]]}


def codes_of(names: Iterable[str], known: list[str]) -> Ints:
    """The index of each name in `known`, which gains the new ones."""
    places = {name: place for place, name in enumerate(known)}
    codes = [places.setdefault(name, len(places)) for name in names]
    known[:] = places
    return np.array(codes, np.int32)


def slice_bits(paired: Paired, slices: Sequence[Slice], sequence: str | None) -> list[Array]:
    """For the labels and for the results, a bit for each slice that holds each."""
    bits = [np.zeros((len(side), len(slices)), bool) for side in (paired.gt, paired.results)]
    for place, part in enumerate(slices):
        bits[0][:, place], bits[1][:, place] = part.inside(paired, sequence)
    return [np.packbits(side, axis=1, bitorder="little") for side in bits]


def split_name(frame: object) -> tuple[str, str]:
    """The drive and the number of a frame such as drive1+000007. Any other has no drive."""
    drive, _, number = str(frame).rpartition(SEPARATOR)
    return (drive, number) if number.isdigit() else ("", str(frame))
