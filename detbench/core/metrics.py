"""Metric keys, the escaping of names within them, and the meaning of the metric behind a key."""

from __future__ import annotations

import copy
import math
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypeAlias
from urllib.parse import unquote

from detbench.base.errors import DetbenchError
from detbench.core.text import Cell, Footnote, Footnoted, Number

# For the code of a note, the keys of the figures that would mislead without it.
Caveats: TypeAlias = Mapping[str, Collection[str]]

RESERVED = frozenset(
    {"all", "COMBINED", "macro", "micro", "weighted", "class_averaged", "detection_averaged"}
)
# MLflow's limit is 250, of which some is left for a caller's prefix.
_LONGEST = 200


class Metric(NamedTuple):
    """The direction in which a metric gets better, and its unit. Only ratios print in per cent."""

    better: Literal["higher", "lower", "neither"]
    unit: Literal["ratio", "count", "metres", "radians", "number"]
    # The field to read in its place on few labels, if this one cannot reach its best there.
    on_few_labels: str | None = None
    # The field at whose value 0 the official program gives a mere placeholder for this one.
    void_with: str | None = None

    @property
    def direction(self) -> int:
        return {"higher": 1, "lower": -1, "neither": 0}[self.better]

    @property
    def is_ratio(self) -> bool:
        return self.unit == "ratio"

    def show(self, value: float) -> str:
        """A value on the scale of the tables, where ratios are in per cent."""
        if not self.is_ratio:
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return f"{100 * value:.2g}" if 0 < abs(value) < 1e-4 else f"{100 * value:.2f}"

    def signed(self, change: float) -> str:
        return ("+" if change >= 0 else "") + self.show(change + 0.0)

    def amount(self, size: float) -> str:
        units = {"ratio": " points", "metres": " m", "radians": " rad"}
        return self.show(size) + units.get(self.unit, "")

    def movement(self, before: float, after: float) -> str:
        if math.isclose(before, after, abs_tol=1e-12):
            return f"stayed at {self.show(after)}"
        verb = "rose" if after > before else "fell"
        span = f"from {self.show(before)} to {self.show(after)}"
        return f"{verb} by {self.amount(abs(after - before))}, {span}"

    def of(self, fields: str) -> dict[str, Metric]:
        """A declaration of this meaning for each of the fields, which spaces separate."""
        return dict.fromkeys(fields.split(), self)


SCORE = Metric("higher", "ratio")
# The fields that every curve of a detector has at a score cut-off.
AT_A_CUTOFF = SCORE.of("recall precision F1") | {"FP_per_frame": Metric("lower", "number")}
_MEASUREMENT = Metric("neither", "number")


class MetricSpecs:
    """One protocol's declaration of its keys.

    fields: the meaning of each last part of a key, or of a glob for several.
    aliases: other spellings that users may give for a part of a key.
    default_keys: globs for the keys to show of a JSON result, which has no headline.
    otherwise: the meaning of any other field. Without one, an undeclared field is an error.
    between: what the parts of a key between its class and its field are called in a table.
    footnotes: what a table says of each of the protocol's caveats, by code.
    main: the field by which the default gate judges a class, if it is not the headline's.
    switches: a tracker's fields for identity switches and fragments.
    headings: what papers call a part of a key. Users may name a column so.
    """

    def __init__(
        self,
        fields: Mapping[str, Metric],
        aliases: Mapping[str, str] = {},
        default_keys: Sequence[str] = (),
        otherwise: Metric | None = None,
        between: Sequence[str] = (),
        footnotes: Mapping[str, Footnote] = {},
        main: str | None = None,
        switches: Sequence[str] = (),
        headings: Mapping[str, str] = {},
    ) -> None:
        self.main, self.switches, self.headings = main, switches, headings
        self.fields, self.aliases, self.default_keys = fields, aliases, default_keys
        self._otherwise, self._between, self._footnotes = otherwise, between, footnotes

    def __getitem__(self, key: str) -> Metric:
        name = field(key)
        by_glob = (spec for glob, spec in self.fields.items() if fnmatchcase(name, glob))
        metric = self.fields.get(name) or next(by_glob, self._otherwise)
        if metric is None and name not in AT_A_CUTOFF and not is_measurement(key):
            raise DetbenchError(f"the protocol does not declare the metric {name!r}")
        return metric or AT_A_CUTOFF.get(name, _MEASUREMENT)

    def including(self, fields: Mapping[str, Metric]) -> MetricSpecs:
        """These specs with further fields."""
        specs = copy.copy(self)
        specs.fields = {**self.fields, **fields}
        return specs

    def require(self, keys: Iterable[str]) -> None:
        """Raise unless every key is declared."""
        for name in set(map(field, keys)):
            self[f"all/{name}"]

    def parts_of(self, key: str) -> dict[str, str | None]:
        """A key's class, the parts between, its field and its slice, by name."""
        (*first, name), within = split(key)
        spare = (f"part_{place}" for place in range(len(self._between) + 2, len(first) + 1))
        named = dict(zip(["class", *self._between, *spare], first, strict=False))
        return {**named, "metric": name, "slice": within or None}

    def footnotes(self, key: str, caveats: Caveats) -> tuple[Footnote, ...]:
        return tuple(note for code, note in self._footnotes.items() if key in caveats.get(code, ()))

    def footnoted(self, cell: str | int | float | Number, key: str, caveats: Caveats) -> Cell:
        """A cell that shows or names a metric, with the marks of that metric's caveats."""
        footnotes = self.footnotes(key, caveats)
        return Footnoted(cell, footnotes) if footnotes else cell

    def cell(
        self, key: str, value: float | None, caveats: Mapping[str, Collection[str]] = {}
    ) -> Cell:
        """A metric's value as a sheet holds it."""
        if value is None:
            return None
        if self[key].is_ratio:
            return self.footnoted(float(value), key, caveats)
        return self.footnoted(value if isinstance(value, int) else Number(value), key, caveats)

    def small_sample_key(self, key: str) -> str:
        """The key to read where labels are few, as in a slice or a sample."""
        name, mark, within = key.partition("@")
        other = self[key].on_few_labels
        return f"{name.removesuffix(field(key))}{other}{mark}{within}" if other else key

    def canonical(self, name: str) -> str:
        """A key, or part of one, without aliases."""
        return "/".join(self.aliases.get(part, part) for part in name.split("/"))

    def matching(self, pattern: str, keys: Iterable[str]) -> list[str]:
        """The keys that a glob matches."""
        if isinstance(keys, Mapping) and pattern in keys:
            return [pattern]
        spellings = {pattern, self.canonical(pattern)}
        return [key for key in keys if any(key == s or fnmatchcase(key, s) for s in spellings)]


def escape(name: str) -> str:
    """A user's name as one part of a key, percent-encoded where it would be misread."""
    if name in RESERVED:
        return f"%{ord(name[0]):02X}{name[1:]}"
    return name.replace("%", "%25").replace("/", "%2F").replace("@", "%40")


def split(key: str) -> tuple[list[str], str]:
    """The parts of a key and its slice, with the names as users wrote them."""
    name, _, within = key.partition("@")
    return [unquote(part) for part in name.split("/")], unquote(within)


def in_slice(key: str, slice_name: str) -> str:
    """The key of the same metric within a slice; the whole data set is the slice ""."""
    return f"{key}@{escape(slice_name)}" if slice_name else key


def is_measurement(key: str) -> bool:
    """Whether a key names a number from outside, such as a latency. Only those have no class."""
    return "/" not in key


def is_mean(key: str) -> bool:
    """Whether a metric is taken over all the classes."""
    return key.partition("/")[0] in RESERVED


def field(key: str) -> str:
    """The metric's own name, without class, level or slice."""
    return key.partition("@")[0].rpartition("/")[2]


def short_names(keys: list[str]) -> dict[str, str]:
    """Keys without the parts that all of them share."""
    parts = [key.split("/") for key in keys]
    shared = set.intersection(*map(set, parts)) if parts else set()
    return {
        key: " ".join(part for part in key_parts if part not in shared) or key_parts[-1]
        for key, key_parts in zip(keys, parts, strict=True)
    }


def _plain(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text.replace("+", "_plus")).strip("_") or "_"


def _logger_key(key: str) -> str:
    parts, within = split(key)
    return "/".join(map(_plain, parts)) + (f"_at_{_plain(within)}" if within else "")


def scalars(metrics: Mapping[str, float | None]) -> dict[str, float]:
    """The metrics for a logger. Keys that would come out alike, or too long, end in a checksum."""
    names = {key: _logger_key(key) for key in metrics}
    uses = Counter(names.values())
    for key, name in names.items():
        if len(name) > _LONGEST or (uses[name] > 1 and name != key):
            names[key] = f"{name[: _LONGEST - 9]}_{zlib.crc32(key.encode(errors='replace')):08x}"
    return {names[key]: float(value) for key, value in metrics.items() if value is not None}
