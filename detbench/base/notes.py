"""Notes on the input, and the one table that says what each kind of finding leads to."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import without_paths


class Note(msgspec.Struct, frozen=True):
    """Something that the user should know. `code` is stable; the wording is not."""

    code: str
    message: str

    def stored(self) -> Note:
        """The note as JSON and saved runs hold it, which is the same whoever asked."""
        return Note(self.code, self.message)

    def shared(self) -> Note:
        """The note with no whole path in any of its texts."""
        texts = {k: v for k, v in msgspec.structs.asdict(self).items() if isinstance(v, str)}
        return msgspec.structs.replace(self, **{k: without_paths(v) for k, v in texts.items()})


class Advised(Note, frozen=True):
    """A note that is worded for its caller. `plain` is its wording for the command line."""

    plain: str

    def stored(self) -> Note:
        return Note(self.code, self.plain)


class Cure(NamedTuple):
    """Options that may remove a finding. The pipeline tries them before it applies or prints them.

    effect: the words that follow "To", as in "score only the frames that both sides cover".
    options: as a suite spells them, or `SWAP`.
    title: for a settled finding, what the table's title adds.
    decides: further options whose meaning it fixes, so that a later cure would undo it with them.
    """

    effect: str
    options: Mapping[str, object]
    title: str = ""
    decides: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.effect)


SWAP = "swap"
SWAPPED = Cure("score them the right way round", {SWAP: True})
COMMON_FRAMES = Cure("score only what both sides cover", {"common_frames": True})


class Finding(Note, frozen=True):
    """A note with possible cures. Its message gives the evidence, and names no option."""

    cures: tuple[Cure, ...] = ()


class Unscorable(DetbenchError):
    """A finding that stops the scoring, even with `as_is`."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding

    def __reduce__(self) -> tuple[type[Unscorable], tuple[Finding]]:
        # A cluster's worker sends its errors as pickles.
        return Unscorable, (self.finding,)


class Kind(NamedTuple):
    """The consequences of a finding. docs/findings.md describes every code.

    action: a settled finding's cure is applied, a refused one stops the run, and a fact is a note.
    doubtful: whether the score may say more about the files than about the model.
    incomplete: whether it makes a run unfit to pass a gate.
    topic: what it is about. A new interval replaces the notes on the old one.
    """

    action: Literal["settled", "refused", "fact"]
    doubtful: bool = False
    incomplete: bool = False
    topic: Literal["input", "rules", "intervals"] = "input"

    def of(self, codes: str) -> dict[str, Kind]:
        return dict.fromkeys(codes.split(), self)


_REFUSED, _FACT = Kind("refused", doubtful=True), Kind("fact")
# Of several refusals the first here is reported, since it may be the cause of the later ones.
FINDINGS = {
    **Kind("settled", doubtful=True).of(
        "text-format known-split val-half own-classes-scored no-levels only-3d version"
    ),
    **Kind("settled").of("format"),
    **_REFUSED.of("ambiguous-columns no-ids"),
    **_REFUSED.of("swapped-arguments lvis-labels gt-confidence frames-renumbered image-size"),
    **_REFUSED._replace(incomplete=True).of("half-results partial-results"),
    **_REFUSED.of(
        "frame-range frame-keys partial-labels sensor-frame lidar-frame fractional-boxes "
        "no-2d-boxes placeholder-2d-boxes no-3d-boxes score-column image-ids box-format size-order "
        "box-origin yaw-degrees yaw-turned yaw-mirrored quaternion-order corner-order "
        "frame-offset own-classes "
        "ignored-regions classes-ignored ids-by-class category-ids sign-for-cyclist unknown-class "
        "swapped-classes no-scores scores-like-ids logit-scores most-left-out "
        "other-rules"
    ),
    **Kind("fact", doubtful=True, incomplete=True).of("missing-results no-labels"),
    **Kind("fact", doubtful=True).of(
        "poor-fit constant-offset constant-scores poor-headings poor-velocities "
        "ground-truth-as-results copied-labels class-filtered-out tiles same-2d-boxes "
        "many-left-out odd-values"
    ),
    **_FACT.of(
        # The frames, rows and classes that were scored.
        "on-removed-labels "
        "sparse-results skipped-frames empty-results empty-sequence no-ground-truth outside-split "
        "larger-set unknown-scenes past-last-label repeated-frames class-not-scored "
        "class-not-labelled class-without-results absent-classes detection-cap already-capped "
        "common-frames negative-ids unlisted-labels rename-unused no-regions "
        "one-sector not-test-set interpolated not-verified "
        # The way that the files were read.
        "header-skipped spare-fields rows-reshaped joined-by-name export world-positions "
        "harmless-layout result-classes positive-class missing-as-class no-meta "
        # Odd values.
        "invalid-boxes unknown-yaw odd-flags no-area mark-ignored text-scores "
        "negative-scores score-range zero-rotation repeated-ids thin-boxes crossed-outlines "
        # Limits on a figure.
        "few-labels constant-alpha class-left-out metric-left-out aos-left-out undefined "
        "empty-slice no-cutoff recall-unreached no-positive-mota no-velocity no-attribute no-roi "
        "no-point-counts pycocotools-differs kit-differs lvis-differs "
        # Comparisons and rankings.
        "baseline new-classes score-floor scores-shifted row-not-checked heading"
    ),
    **Kind("fact", topic="rules").of("rules"),
    **Kind("fact", topic="intervals").of("interval few-units too-few-units no-interval"),
}


def kind_of(note: Note) -> Kind:
    """The kind of any note. A saved run may hold a code that is no longer in use."""
    return FINDINGS.get(note.code, _FACT)


def warn_of(notes: Iterable[Note]) -> None:
    """Warn of the findings that `as_is` has let pass, for a caller that prints no notes."""
    for message in dict.fromkeys(n.message for n in notes if kind_of(n).action != "fact"):
        warnings.warn(message, stacklevel=3)
