"""Metrics under keys that experiment trackers accept."""

from __future__ import annotations

import re
import zlib
from collections import Counter

from detbench.core.ledger import Metrics
from detbench.core.metrics import split

# MLflow's limit is 250, of which some is left for a caller's prefix.
_LONGEST = 200


def _plain(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text.replace("+", "_plus")).strip("_") or "_"


def _logger_key(key: str) -> str:
    parts, within = split(key)
    return "/".join(map(_plain, parts)) + (f"_at_{_plain(within)}" if within else "")


def scalars(metrics: Metrics) -> dict[str, float]:
    """Keys that would come out alike, or too long, end in a checksum of the original."""
    names = {key: _logger_key(key) for key in metrics}
    uses = Counter(names.values())
    for key, name in names.items():
        if len(name) > _LONGEST or (uses[name] > 1 and name != key):
            names[key] = f"{name[: _LONGEST - 9]}_{zlib.crc32(key.encode(errors='replace')):08x}"
    return {names[key]: float(value) for key, value in metrics.items() if value is not None}
