"""Metric keys: how names are escaped in them, and what each kind of metric means."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

RESERVED = frozenset(
    {"all", "COMBINED", "macro", "micro", "weighted", "class_averaged", "detection_averaged"}
)

_HIGHER_COUNTS = "CLR_TP IDTP HOTA_TP TP MOTP_sum"
_LOWER_COUNTS = "CLR_FN CLR_FP IDSW Frag IDFN IDFP HOTA_FN HOTA_FP FP FN IDS FRAG"
_LOWER_NUMBERS = "FP_per_frame FAR log_loss"
_HIGHER_NUMBERS = "mcc pearson spearman kendall"
_NEUTRAL_NUMBERS = (
    "Dets GT_Dets IDs GT_IDs Frames CLR_Frames best_threshold ignored_TP ignored_FN GT_objects "
    "ignored_GT_objects GT_trajectories tracker_objects ignored_tracker_objects "
    "tracker_trajectories pearson_p spearman_p kendall_p"
)
_LOWER = frozenset(f"{_LOWER_COUNTS} {_LOWER_NUMBERS} ML MLR fpr".split())
_NEUTRAL = frozenset(f"{_NEUTRAL_NUMBERS} PT PTR".split())
_NUMBERS = f"{_LOWER_NUMBERS} {_HIGHER_NUMBERS} {_NEUTRAL_NUMBERS}"
_PLAIN = frozenset(f"{_HIGHER_COUNTS} {_LOWER_COUNTS} {_NUMBERS}".split())


def escape(name: str) -> str:
    """A user's name as one part of a key, percent-encoded where it would be misread."""
    if name in RESERVED:
        return f"%{ord(name[0]):02X}{name[1:]}"
    return name.replace("%", "%25").replace("/", "%2F").replace("@", "%40")


def in_slice(key: str, slice_name: str) -> str:
    """The key of the same metric within a slice; the whole data set is the slice ""."""
    return f"{key}@{escape(slice_name)}" if slice_name else key


def field(key: str) -> str:
    """The metric's own name, without class, level or slice."""
    return key.partition("@")[0].rpartition("/")[2]


def direction(key: str) -> int:
    """1 if higher is better, -1 if lower is, 0 for a figure that is neither."""
    name = field(key)
    return -1 if name in _LOWER else 0 if name in _NEUTRAL else 1


def is_ratio(key: str) -> bool:
    """Whether tables print this metric in per cent."""
    name = field(key)
    if name in ("MT", "PT", "ML"):
        # Shares under the ab3dmot protocol, whose keys have no sequence; counts elsewhere.
        return key.count("/") == 1
    return name not in _PLAIN


def matching(pattern: str, keys: Iterable[str]) -> list[str]:
    """The keys that a glob matches. "medium" is accepted for the moderate level."""
    spellings = {pattern, pattern.replace("/medium/", "/moderate/")}
    return [key for key in keys if any(key == s or fnmatchcase(key, s) for s in spellings)]


def short_names(keys: list[str]) -> dict[str, str]:
    """Keys without the parts that all of them share."""
    parts = [key.split("/") for key in keys]
    shared = set.intersection(*map(set, parts)) if parts else set()
    return {
        key: " ".join(part for part in own if part not in shared) or own[-1]
        for key, own in zip(keys, parts, strict=True)
    }
