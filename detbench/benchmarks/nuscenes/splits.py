"""The official splits, which are lists of scenes that the tables do not hold."""

from __future__ import annotations

from collections.abc import Collection

_VAL = """3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630
632-638 770-771 775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073"""
_TRAIN_DETECT = """1-2 41-76 161-168 170-176 190-196 199-200 202-204 206-214 254-264 283-306
315-318 321 323-324 347-375 382 420-439 457-459 461-465 467-469 471-472 474-480 566 568 570-578 580
582-583 665-679 681 683-689 739-741 744 746-747 749-752 757-765 767-769 868-873 875-878 880 882-903
945 947 949 952-953 955-961 975-984 988-991 1011-1025 1074-1102 1104-1105"""
_MINI_VAL, _MINI_TRAIN = "103 916", "61 553 655 757 796 1077 1094 1100"

EVERYTHING = "all"
# The number of samples in the official data, for a check without its tables.
SAMPLES = {"val": 6019, "test": 6008, "train": 28130, "mini_val": 81, "mini_train": 323}
BUILT_IN = (*SAMPLES, "train_detect", "train_track")


def _named(numbers: str) -> set[str]:
    spans = [[int(end) for end in span.split("-")] for span in numbers.split()]
    return {f"scene-{number:04}" for span in spans for number in range(span[0], span[-1] + 1)}


def built_in(version: str, scenes: Collection[str]) -> dict[str, set[str]]:
    """The splits of a version that has these scenes, the usual one first."""
    present = set(scenes)
    if version.endswith("mini"):
        return {
            "mini_val": present & _named(_MINI_VAL),
            "mini_train": present & _named(_MINI_TRAIN),
        }
    if version.endswith("test"):
        return {"test": present}
    val = present & _named(_VAL)
    if not version.endswith("trainval"):
        # Tables under another name, or somebody's own.
        return {"val": val, EVERYTHING: present}
    train, half = present - val, present & _named(_TRAIN_DETECT)
    return {"val": val, "train": train, "train_detect": half, "train_track": train - half}
