"""A night's baseline: the accepted values, and the stored run that it is paired with."""

from collections.abc import Sequence
from typing import NamedTuple

from detbench.base.errors import DetbenchError
from detbench.regression.records import Record, accepted_runs, newest_distinct


class Baseline(NamedTuple):
    """The accepted runs of an entry, and the one whose boxes tonight's are compared with."""

    accepted: list[Record]
    run: Record
    is_fixed: bool  # whether the pinned run alone sets the standard

    @classmethod
    def of(cls, records: Sequence[Record], mode: str) -> "Baseline | None":
        """An entry's baseline, or None if no run has been accepted."""
        accepted, is_fixed = accepted_runs(records), mode == "pinned"
        if is_fixed and not (accepted and accepted[0].pinned):
            raise DetbenchError("no baseline is pinned yet; choose one with `detbench history pin`")
        if not accepted:
            return None
        # Once a run has passed on newer labels it stands for the pin, which is not rescored again.
        is_current = is_fixed and accepted[0].gt_hash == accepted[-1].gt_hash
        return cls(accepted, accepted[0] if is_current else newest_distinct(accepted), is_fixed)

    def values(self, key: str) -> list[float]:
        """A metric's accepted values, oldest first, as on the labels of `run`."""
        ids, levelled = {record.id for record in self.accepted}, list[float | None]()
        for record in self.accepted:
            if key in record.basis.inherited and record.basis.inherited_from in ids:
                levelled.append(record.basis.inherited[key])
            levelled.append(record.levelled(key))
        offset = self.run.basis.offsets.get(key, 0)
        values = [value + offset for value in levelled if value is not None]
        return values[:1] if self.is_fixed else values

    def __str__(self) -> str:
        first, run = self.accepted[0], self.run
        if self.is_fixed or first is run:
            return f"{'pinned ' if first.pinned else ''}run {first}"
        since = f" since pinned run {first.id}" if first.pinned else ""
        return f"the standard of the accepted runs{since}, up to run {run}"
