"""A nightly suite as users write it in TOML: data sets, and models with their results on them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.diff.options import DiffOptions
from detbench.benchmarks.registry import find
from detbench.core.ledger import Metrics
from detbench.core.metrics import escape
from detbench.core.run import DIFF
from detbench.formats.folders import one_file
from detbench.formats.settings import read_settings
from detbench.pipeline.options import Options
from detbench.regression.bootstrap import check_settings
from detbench.regression.gates import DEFAULT, NONE, Gate, read_gate

_HISTORY = "history.sqlite"
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def options_of(benchmark: str) -> type[Options]:
    """The options that a data set's `benchmark` takes."""
    return DiffOptions if benchmark == DIFF else find(benchmark).options


def _takes_cutoff(benchmark: str) -> bool:
    return benchmark == DIFF or not find(benchmark).unit.is_sequence


class Dataset(msgspec.Struct, forbid_unknown_fields=True):
    benchmark: str
    gt: str | None = None
    reference: str | None = None
    gate: str | None = None
    groups: str | None = None
    data: str | None = None
    options: dict[str, Any] = {}

    def __post_init__(self) -> None:
        options_of(self.benchmark)
        key, other = ("reference", "gt") if self.benchmark == DIFF else ("gt", "reference")
        if getattr(self, key) is None or getattr(self, other) is not None:
            raise DetbenchError(
                f"a data set of {self.benchmark} needs `{key}`, and has no `{other}`"
            )


class Model(msgspec.Struct, forbid_unknown_fields=True):
    results: dict[str, str | Annotated[list[str], msgspec.Meta(min_length=1)]]
    gate: str | None = None
    options: dict[str, Any] = {}
    measurements: dict[str, str] = {}


class Suite(msgspec.Struct, forbid_unknown_fields=True):
    datasets: dict[str, Dataset]
    models: dict[str, Model]
    history: str = _HISTORY
    reports: str = "reports"
    gate: str = DEFAULT
    baseline: Literal["auto", "pinned", "recent"] = "auto"
    window: Annotated[int, msgspec.Meta(ge=1)] = 10
    require_baseline: bool = True
    keep: Annotated[int, msgspec.Meta(ge=1)] | None = None
    resamples: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        check_settings(self.resamples or 0, 0)
        if not self.require_baseline:
            raise DetbenchError("a baseline is always required; start one with --first-run")


def located(folder: Path, given: str) -> Path:
    """A path of a suite in this folder, with each ${NAME} taken from the environment."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise DetbenchError(f"the suite names {match[0]}, which is not set")
        return os.environ[match[1]]

    if not given:
        raise DetbenchError("a path in the suite is empty")
    return folder / os.path.expanduser(_VARIABLE.sub(value, given))


class Entry(NamedTuple):
    """One model on one data set. Paths are relative to `folder`, which holds the suite."""

    name: str
    folder: Path
    dataset: Dataset
    model: Model
    results: list[str]  # one for each seed
    measurements: str | None
    gate: str
    benchmarks: list[str]  # of all the model's data sets

    def path(self, given: str) -> Path:
        return located(self.folder, given)

    def read_gate(self) -> Gate:
        return read_gate(self.gate if self.gate in (DEFAULT, NONE) else self.path(self.gate))

    def measured(self) -> Metrics:
        """The numbers from outside, such as a latency, under keys of their own."""
        if self.measurements is None:
            return {}
        member = one_file(self.path(self.measurements))
        try:
            numbers = msgspec.json.decode(member.text(), type=dict[str, float | None])
        except msgspec.DecodeError as error:
            raise DetbenchError(f"{member.where} must map names to numbers: {error}") from error
        return {escape(name): value for name, value in numbers.items()}

    def cutoff(self) -> Any:
        """The deployed score cut-off. A model's applies to those of its data sets that have one."""
        is_for_others = not _takes_cutoff(self.dataset.benchmark) and any(
            map(_takes_cutoff, self.benchmarks)
        )
        own = {} if is_for_others else self.model.options
        return (self.dataset.options | own).get("cutoff")

    def options(self) -> dict[str, Any]:
        """The data set's options and then the model's, as the arguments of `evaluate`."""
        declared = options_of(self.dataset.benchmark)
        flags = {name: flag for name, flag in declared.flags().items() if flag.only != "command"}
        options: dict[str, Any] = {}
        for written, value in (self.dataset.options | self.model.options).items():
            name = written.replace("-", "_")
            if name == "cutoff":
                continue
            if name not in flags and written not in self.dataset.options and self._is_known(name):
                continue
            if name not in flags:
                close = "".join(f"; did you mean {n}?" for n in get_close_matches(name, flags, 1))
                raise DetbenchError(f"{self.dataset.benchmark} has no option {written!r}{close}")
            kind = flags[name].kind
            is_text = kind is Path or isinstance(kind, tuple)
            try:
                value = msgspec.convert(value, str if is_text else kind)
            except msgspec.ValidationError as error:
                raise DetbenchError(f"option {written!r}: {error}") from error
            options[name] = self.path(value) if kind is Path else value
        slices = [self._slice(request) for request in options.get("slices", ())]
        return declared.gathered(options | {"slices": slices})

    def _is_known(self, option: str) -> bool:
        """Whether any of the model's data sets takes this option."""
        return any(option in options_of(name).flags() for name in self.benchmarks)

    def _slice(self, request: str) -> str:
        kind, _, value = request.partition("=")
        is_file = kind in ("tags", "region") and "(" not in value
        return f"{kind}={self.path(value)}" if is_file else request


def read_suite(path: PathLike) -> tuple[Suite, list[Entry]]:
    suite, entries = read_settings(path, Suite), []
    for name, model in suite.models.items():
        if spare := model.measurements.keys() - model.results.keys():
            raise DetbenchError(
                f"{path}: model {name!r} has measurements for {min(spare)!r}, but no results"
            )
        for dataset_name, results in model.results.items():
            if dataset_name not in suite.datasets:
                raise DetbenchError(
                    f"{path}: model {name!r} names no data set with {dataset_name!r}"
                )
            dataset = suite.datasets[dataset_name]
            gate = next((g for g in (model.gate, dataset.gate) if g is not None), suite.gate)
            seeds = [results] if isinstance(results, str) else results
            if len(set(seeds)) < len(seeds):
                raise DetbenchError(f"{path}: model {name!r} lists the same results twice")
            entry = f"{escape(name)}/{escape(dataset_name)}"
            benchmarks = [d.benchmark for n, d in suite.datasets.items() if n in model.results]
            parts = dataset, model, seeds, model.measurements.get(dataset_name), gate, benchmarks
            entries.append(Entry(entry, Path(path).parent, *parts))
    if not entries:
        raise DetbenchError(f"{path}: no model has any results")
    return suite, entries


def _text_of_broken(path: PathLike) -> str:
    return Path(path).read_text("utf-8-sig", "replace") if os.path.isfile(path) else ""


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def named_paths(path: PathLike) -> set[Path]:
    """The paths that a suite may read. It can be broken, so any text in it is taken for one."""
    if not os.path.isfile(path):
        return set()
    try:
        texts = list(_strings(read_settings(path, dict)))
    except DetbenchError:
        texts = [text for _, text in re.findall(r"""(["'])(.*?)\1""", _text_of_broken(path))]
    # A slice names its file as in "tags=tags.csv".
    texts += [_HISTORY, *(text.partition("=")[2] for text in texts)]
    named = set()
    for text in (text for text in texts if "\0" not in text):
        with suppress(DetbenchError):
            named.add(located(Path(path).parent, text))
    return named - {reports_folder(path)}


def reports_folder(path: PathLike) -> Path:
    """The folder of a suite's reports, as far as that can be told even if the suite is broken."""
    folder = Path(path).parent
    with suppress(DetbenchError):
        return located(folder, read_settings(path, Suite).reports)
    lines = re.findall(r"""^\s*(\w+)\s*=\s*["']?([^"'\n]*)""", _text_of_broken(path), re.MULTILINE)
    # The misspelt key may be this very one.
    for key in get_close_matches("reports", dict(lines), 1, 0.8):
        with suppress(DetbenchError):
            return located(folder, dict(lines)[key])
    return folder / "reports"
