"""`convert` and `check_submission`, which read a benchmark's files without scoring them."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from detbench.base import limits
from detbench.base.errors import DetbenchError, expect, expect_path, pluralise
from detbench.base.files import PathLike, replacing, write_file, write_folder
from detbench.base.notes import Note
from detbench.benchmarks.checks import Findings, Submission
from detbench.benchmarks.registry import MODULES, find
from detbench.data.boxes import Boxes
from detbench.data.layout import Layout, as_layout, overlay, renamed
from detbench.formats import arrow_boxes, parquet
from detbench.formats.folders import open_folder
from detbench.formats.source import InMemory, Origin, Source, of_frames
from detbench.pipeline.benchmark import AnyBenchmark, OpenFiles
from detbench.pipeline.join import Split
from detbench.pipeline.options import Options
from detbench.pipeline.units import Sequences

if TYPE_CHECKING:
    from detbench.formats.yolo import Yolo

_FRAMES_PER_BATCH = 5000


class Conversion(NamedTuple):
    """The account of a conversion: the rows written and left out, and the reader's notes."""

    written: int
    left_out: Mapping[str, int]
    notes: list[Note]

    def account(self) -> str:
        """The rows read and left out, for one that has left some out."""
        reasons = ", ".join(f"{size:,} ({reason})" for reason, size in self.left_out.items())
        total = self.written + sum(self.left_out.values())
        return f"Of the {pluralise(total, 'row')} read, left out {reasons}."


def formats() -> dict[str, tuple[AnyBenchmark, Mapping[str, Any]]]:
    """The formats that can be converted, each with its benchmark and the options that it sets."""
    return {
        text_format: (benchmark, options)
        for benchmark in map(find, MODULES)
        for text_format, options in {benchmark.name: {}, **benchmark.extras.other_formats}.items()
    }


def convert(
    source: PathLike,
    target: PathLike,
    *,
    text_format: str,
    is_results: bool,
    layout: Layout | None = None,
    yolo: Yolo | None = None,
    gt: PathLike | None = None,
    **reading: Any,
) -> int:
    """Write labels or results in detbench's convention, and return the number of boxes.

    target: a .parquet file. For KITTI and MOT, any other is a folder, a zip or one file of text.
    text_format: the name of a benchmark, "openpcdet" or "yolo-obb".
    layout: how the source writes its boxes.
    yolo: what YOLO files leave unsaid, for "coco" and "voc".
    gt: the labels, for results that cannot be read without them.
    reading: the benchmark's options that change what is read, such as nuScenes' `split`.
        All take `columns`, and tracking takes `frame_offset`.

    The reader's notes, and any rows that it left out, come as warnings.
    """
    done = conversion(source, target, text_format, is_results, layout, yolo, gt, reading)
    for note in done.notes:
        warnings.warn(f"{note.message} [{note.code}]", stacklevel=2)
    if done.left_out:
        warnings.warn(done.account(), stacklevel=2)
    return done.written


def conversion(
    source: PathLike,
    target: PathLike,
    text_format: str,
    is_results: bool,
    layout: Layout | None,
    yolo: Yolo | None,
    gt: PathLike | None,
    reading: Mapping[str, Any],
) -> Conversion:
    """Do the work of `convert`, and return the whole account."""
    if text_format not in formats():
        raise DetbenchError(f"the format must be one of {', '.join(formats())}")
    benchmark, given = formats()[text_format]
    is_text = not str(target).endswith(".parquet")
    if is_text and not benchmark.extras.writer:
        raise DetbenchError(f"the name of {target} must end in .parquet")
    of_side = {"columns", *(["frame_offset"] if benchmark.unit.is_sequence else [])}
    if unknown := reading.keys() - {*benchmark.extras.reading_options, *of_side}:
        raise DetbenchError(f"converting {text_format} takes no option {min(unknown)}")
    stated = {"yolo": yolo} if yolo else {}
    prefix = "" if is_results else "gt_"
    stated |= {prefix * (name in of_side) + name: value for name, value in reading.items()}
    options = benchmark.options.of(text_format, {**given, **stated, f"{prefix}layout": layout})
    account = _Account(benchmark, options.offsets()[is_results], is_results)
    with OpenFiles() as open_files:
        given_side = replace(benchmark.input(source, is_results, open_files), keeps_all=is_text)
        if is_results:
            aid = replace(benchmark.input(gt, False, open_files), is_scored=False) if gt else None
            labels, side = benchmark.open(aid, given_side, options)
            side = side and _named(side, labels)
        else:
            side = benchmark.open(given_side, None, options)[0]
        assert side
        if is_text:
            _write_text(target, side, side.layout(as_layout(layout)), account, options)
        else:
            _write_parquet(target, side, side.layout(as_layout(layout)), account)
    notes = [note for note in dict.fromkeys(account.notes) if note.code != "format"]
    return Conversion(account.written, dict((+account.left_out).most_common()), notes)


@dataclass
class _Account:
    """The reading of a side batch by batch, with a count of its rows."""

    benchmark: AnyBenchmark
    frame_offset: int
    is_results: bool
    written: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[Note] = field(default_factory=list)

    def batches(self, side: Source, layout: Layout) -> Iterator[tuple[str, Boxes, int | None]]:
        """Each batch in the internal convention, with a sequence's name and length."""
        is_sequence = self.benchmark.unit.is_sequence
        size = 1 if is_sequence else _FRAMES_PER_BATCH
        for start in range(0, len(side.units) or not is_sequence, size):
            names = side.units[start : start + size]
            loaded = side.reader(names)()
            self.notes += loaded.notes
            # Frames that were read at once repeat the account of all with every batch.
            if not start or is_sequence or not isinstance(side.storage, InMemory):
                self.left_out.update(loaded.left_out)
            self.written += len(loaded.boxes)
            boxes = self.benchmark.to_internal(loaded.boxes, layout, side.box_format)
            if self.frame_offset:
                boxes = replace(boxes, frames=boxes.frames + self.frame_offset)
            yield str(names[0]) if is_sequence else "", boxes, loaded.length


def _write_text(
    target: PathLike, side: Source, layout: Layout, account: _Account, options: Options
) -> None:
    write, files = resolve_name(account.benchmark.extras.writer), dict[str, str]()
    unit = account.benchmark.unit
    for name, boxes, length in account.batches(side, layout):
        first = getattr(unit, "first_frame", None)
        if first is not None and len(boxes) and (low := boxes.frames[boxes.frame[0]]) < first:
            raise DetbenchError(
                f"{name} has a frame {low}, and these files count from {first}; pass "
                f"--frame-offset {first - low + account.frame_offset}"
            )
        if first is not None and len(boxes) and boxes.frames[-1] > limits.FRAME_NUMBER:
            raise DetbenchError(
                f"{name} has a frame {boxes.frames[-1]}, which looks like a time. These files "
                "need the frames' numbers"
            )
        files |= write(boxes, name, length, account.is_results)
    if not unit.is_sequence and (split := options.selection.names) is not None:
        # A server wants a file for every frame, and no other.
        wanted = [
            f"{name:06}.txt" if isinstance(name, int) else f"{name}.txt" for name in split.tolist()
        ]
        outside = sum(files[name].count("\n") for name in files.keys() - set(wanted))
        account.left_out["outside the split"] += outside
        account.written -= outside
        files = {name: files.get(name, "") for name in wanted}
    if not files:
        raise DetbenchError("there is nothing to convert")
    if not str(target).endswith(".txt"):
        write_folder(target, files)
    elif len(texts := [files[name] for name in files if name.endswith(".txt")]) == 1:
        write_file(target, texts[0])
    else:
        raise DetbenchError(f"there are {len(texts):,} files to write; give a folder or a .zip")


def _write_parquet(target: PathLike, side: Source, layout: Layout, account: _Account) -> None:
    unit = account.benchmark.unit
    layout, origin = _plan(side, layout, account.is_results)
    origin = origin.changed(of_sequences=unit.is_sequence)
    waiting: list[Any] = []
    with replacing(target) as path, parquet.writing(path, msgspec.json.encode(origin)) as append:
        for name, batch, length in account.batches(side, layout):
            boxes, constants = batch, dict[str, object]()
            if isinstance(unit, Sequences):
                constants = {"sequence": name}
                constants |= {} if account.is_results else {"sequence_length": length or 0}
                # An empty first frame keeps a sequence without boxes in the data set.
                first = np.array([unit.first_frame or 0])
                boxes = boxes if len(boxes) else replace(boxes, frames=first)
            # Files without boxes wait for one that shows which columns there are.
            waiting.insert(
                0 if len(boxes) else len(waiting), arrow_boxes.from_boxes(boxes, constants)
            )
            while account.written and waiting:
                append(waiting.pop(0))
        if not account.written and not waiting:
            raise DetbenchError("there is nothing to convert")
        for table in waiting:
            append(table)


def _named(results: Source, labels: Source | None) -> Source:
    """The results with names for their numbered classes, if the labels tell them."""
    if not results.origin.by_number or not labels or "" not in labels.origin.numbering:
        return results
    names, loaded = labels.origin.numbering[""], results.reader(results.units)()
    boxes = replace(loaded.boxes, classes=tuple(names.get(n, n) for n in loaded.boxes.classes))
    return of_frames(loaded._replace(boxes=boxes), box_format=results.box_format)


def _plan(side: Source, layout: Layout, is_results: bool) -> tuple[Layout, Origin]:
    """The layout to apply now, and what to note in the file for the time of scoring."""
    # Numbered classes get their names only from the labels, so a renaming may have to wait.
    targets = {name.casefold() for name in layout.rename.values()}
    harmless_twice = is_results and not targets & {name.casefold() for name in layout.rename}
    later = layout.rename if side.origin.by_number or harmless_twice else {}
    layout = msgspec.structs.replace(layout, rename={} if side.origin.by_number else layout.rename)
    box_format = layout.box_format or side.box_format
    applied = msgspec.structs.replace(
        layout,
        box_format=None if box_format == side.box_format == "xyxy" else box_format,
        rename={} if later else layout.rename,
    )
    numbering = {
        unit: dict(zip(names, renamed(names.values(), layout.rename), strict=True))
        for unit, names in side.origin.numbering.items()
    }
    return layout, msgspec.structs.replace(
        side.origin,
        applied=overlay(side.origin.applied, applied),
        implied=Layout(rename=later),
        classes=renamed(side.origin.classes, layout.rename),
        numbering=numbering,
    )


def submissions() -> dict[str, Submission]:
    """The check of each benchmark that has one."""
    places = {name: find(name).extras.submission for name in MODULES}
    return {name: resolve_name(place) for name, place in places.items() if place}


def check_submission(
    results: PathLike,
    *,
    benchmark: str | None = None,
    split: Split | None = None,
    gt: PathLike | None = None,
    pack: PathLike | None = None,
) -> Findings:
    """Every problem in a set of result files, by the strict rules of the official parsers.

    benchmark: the name of its command; by default the files show which.
    split: the frames or sequences that must each have a file. KITTI's seqmap also limits frames.
        For nuScenes, the name of a split. Without one, a note tells if they are not the test set's.
    gt: for nuScenes, the tables that list the split's samples. They need hold no labels.
    pack: a zip to write if there is no problem, with the copies and empty files that the server
        wants. The findings are then those of that upload.
    """
    checks = submissions()
    if benchmark not in (None, *checks):
        raise DetbenchError(f"the benchmark must be one of {', '.join(checks)}")
    expect("split", split or (), (Iterable, os.PathLike), "a path or a list of names")
    if parquet.is_parquet(results):
        raise DetbenchError(
            f"{results} is Parquet, which no server takes; `detbench convert` writes KITTI's or "
            "MOTChallenge's text from it"
        )
    with open_folder(results) as folder:
        name = benchmark or next((n for n in checks if checks[n].recognise(folder)), None)
        if not name:
            raise DetbenchError(
                f"{folder.where} is in none of the formats that are checked, which are those of "
                f"{', '.join(checks)}. If it is meant to be, pass --benchmark"
            )
        if pack is None:
            return checks[name].check(folder, split, gt)
        expect_path("pack", pack)
        if not (packer := checks[name].pack) or gt or not os.fspath(pack).lower().endswith(".zip"):
            raise DetbenchError(
                "--pack writes a .zip of KITTI's or MOTChallenge's text, without --gt"
            )
        findings, archive = packer(folder, split)
        if archive:
            write_file(pack, archive)
        return findings
