"""`Result`, the run that users hold, and the functions that load and explain one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from detbench.base.errors import DetbenchError, expect, first_few
from detbench.core import text
from detbench.core.metrics import scalars
from detbench.core.run import FORMAT, Run, as_json, detection_ledger, expect_result, refuse_reduced

if TYPE_CHECKING:
    import pyarrow as pa

    from detbench.base.arrays import Floats
    from detbench.base.files import PathLike
    from detbench.core.ledger import Counts
    from detbench.regression.groups import Groups


class Result(Run):
    """The outcome of one evaluation.

    metrics: flat keys to unrounded values, None where undefined. Ratios run from 0 to 1.
    signature: the protocol, every setting that changes a score, and a hash of the ground truth.
    notes: what was odd about the input.
    labels: the name, commit and tags of a saved run.
    """

    @classmethod
    def of(cls, run: Run) -> Result:
        return cls(**vars(run))

    @property
    def status(self) -> str | None:
        """The verdict of the gate that it was scored with: "pass", "fail" or "error". Else None."""
        return self.details.get("status")

    def to_json(self) -> str:
        """The document that `--json` writes."""
        head = {"format": FORMAT, "signature": self.signature, "metrics": self.metrics}
        return as_json({**head, "notes": [note.stored() for note in self.notes], **self.details})

    def curve(self, name: str) -> dict[str, Floats]:
        """A curve's columns. `name` is a metric's key less the last part: "Car/3d/moderate"."""
        expect("name", name, str, "a string")
        if name in self.plain_curves:
            return self.plain_curves[name]
        refuse_reduced(self, "curves")
        if not self.ledger:
            raise DetbenchError(
                f"no curve named {name!r}; there are: {first_few(self.plain_curves)}"
            )
        return self.ledger.curve(name)

    def counts(self, name: str, cutoff: float | None = None) -> Counts:
        """TP, FP, FN, precision, recall and F1 at a score cut-off; by default the best for F1."""
        expect("name", name, str, "a string")
        ledger = detection_ledger(self, "counts at a cut-off", may_be_reduced=True)
        return ledger.counts(*ledger.find(name), cutoff)

    def table(self, kind: str = "metrics", **options: Any) -> pa.Table:
        """An Arrow table of "metrics", "objects", "frames", "cutoffs", "identities" or "suspects".

        view: for detection, the matching to look at, as in `explain`.
        cutoff: for objects and frames, the least score kept: a number, a dict by class, or "best".
        precision, recall: for cutoffs, the least that is wanted; by default F1 decides.
        groups, resamples, seed: for the intervals of cutoffs, as in `compare`.
        others: for suspects, the results of other models on the same labels.
        """
        from detbench.report import tables

        return tables.table_of(self, tables.OF_RESULTS, kind, options)

    def intervals(
        self, *, groups: Groups = None, resamples: int = 1000, seed: int = 0
    ) -> dict[str, list[float]]:
        """The low and high end of each metric's 95% interval. The arguments are as in `compare`."""
        from detbench.regression.bootstrap import intervals_of

        intervals = intervals_of(self, groups, resamples, seed)
        if not intervals.bounds:
            raise DetbenchError(intervals.notes[0].message)
        return {key: list(ends) for key, ends in intervals.bounds.items()}

    def subset(self, sequences: Iterable[str]) -> Result:
        """A tracker's result on only these sequences, given by name or glob. No file is read."""
        from detbench.benchmarks.registry import benchmark_for
        from detbench.pipeline.subsets import subset

        expect("sequences", sequences, Iterable, "a list of names")
        names = [sequences] if isinstance(sequences, str) else sequences
        return Result.of(subset(self, benchmark_for(self.signature), names))

    def scalars(self) -> dict[str, float]:
        """The defined metrics, under keys that MLflow, TensorBoard and W&B accept."""
        return scalars(self.metrics)

    def __repr__(self) -> str:
        return f"<Result {self.signature.get('protocol')}: {len(self.metrics)} metrics>"

    def __str__(self) -> str:
        return text.with_notes(text.plain(self.sheets + self.analyses), self.notes)

    def _repr_html_(self) -> str:
        return text.notebook(self.sheets + self.analyses, self.notes)


def explain(result: Result, *, view: str | None = None, cutoff: float | None = None) -> Result:
    """The result with its errors by cause, and the gain from fixing each cause.

    Detection also gets a confusion matrix and the quality of the scores, and tracking the
    objects with the greatest identity loss. The arguments are for detection.

    view: which matching to look at, such as "bbox" or "3d/hard" for KITTI; by default the headline.
    cutoff: the score for the counts and the confusion matrix; by default each class's best for F1.
    """
    from detbench.analysis import explanation

    expect_result(result)
    return Result.of(explanation.explain(result, view, cutoff))


def load_run(path: PathLike) -> Result:
    """A run that `--save` wrote, or the metrics alone from a file that `--json` wrote."""
    from detbench.regression.runs import read_run

    return Result.of(read_run(path))
