"""The check that two runs' signatures allow them to be compared."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from detbench.base.errors import DetbenchError

# Keys of a signature that say how the files were written, and not what was scored.
HOW_WRITTEN = ("layout", "label_layout", "yolo", "frame_offset")
_OF_THE_LABELS = ("ground_truth", "frames", "sequences")


class NotComparable(DetbenchError):
    """Two runs differ in their ground truth or in the settings of the protocol."""


class OtherLabels(NotComparable):
    """Two runs differ in their ground truth alone."""


def _differences(before: Any, after: Any, path: str) -> Iterator[tuple[str, str, str]]:
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        # A slice that only one run has is a new or vanished metric, not another setting.
        keys = [k for k in before if k in after] if path == "slices" else list(before | after)
        for key in keys:
            absent: object = {} if key == "slices" else None
            inner = f"{path}.{key}".lstrip(".")
            yield from _differences(before.get(key, absent), after.get(key, absent), inner)
    elif before != after:
        old, new = ("not set" if value is None else str(value)[:60] for value in (before, after))
        yield path, old, new


def check_comparable(
    first: dict[str, Any],
    second: dict[str, Any],
    names: tuple[str, str] = ("the baseline", "the candidate"),
    other_labels: bool = False,
) -> None:
    """Refuse signatures that differ, naming how. How the files were written is no difference.

    With `other_labels` the ground truths may differ, as long as the settings do not.
    """
    same = first.get("protocol") == second.get("protocol")
    keys = [key for key in first | second if key not in HOW_WRITTEN] if same else ["protocol"]
    before, after = ({key: side[key] for key in keys if key in side} for side in (first, second))
    differences = {
        path: f"{path} is {old} in {names[0]} and {new} in {names[1]}"
        for path, old, new in _differences(before, after, "")
    }
    settings = [text for path, text in differences.items() if path not in _OF_THE_LABELS]
    if settings:
        raise NotComparable(f"the runs differ in their settings: {'; '.join(settings[:6])}")
    if differences and not other_labels:
        raise OtherLabels(
            f"the runs differ in their ground truth: {'; '.join(differences.values())}"
        )
