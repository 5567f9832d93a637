"""A nightly suite as users write it in TOML: data sets, and models with their results on them."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.registry import find
from detbench.core.metrics import escape
from detbench.formats.settings import read_settings
from detbench.pipeline.options import Options
from detbench.regression.bootstrap import check_settings

_HISTORY = "history.sqlite"


class Dataset(msgspec.Struct, forbid_unknown_fields=True):
    benchmark: str
    gt: str
    gate: str | None = None
    groups: str | None = None
    options: dict[str, Any] = {}

    def __post_init__(self) -> None:
        find(self.benchmark)


class Model(msgspec.Struct, forbid_unknown_fields=True):
    results: dict[str, str | Annotated[list[str], msgspec.Meta(min_length=1)]]
    gate: str | None = None
    options: dict[str, Any] = {}


class Suite(msgspec.Struct, forbid_unknown_fields=True):
    datasets: dict[str, Dataset]
    models: dict[str, Model]
    history: str = _HISTORY
    reports: str = "reports"
    gate: str | None = None
    baseline: Literal["auto", "pinned", "recent"] = "auto"
    window: Annotated[int, msgspec.Meta(ge=1)] = 10
    require_baseline: bool = False
    keep: Annotated[int, msgspec.Meta(ge=1)] | None = None
    resamples: int = 1000
    scheduler: str | None = None

    def __post_init__(self) -> None:
        check_settings(self.resamples, 0)


class Entry(NamedTuple):
    """One model on one data set. Paths are relative to `folder`, which holds the suite."""

    name: str
    folder: Path
    dataset: Dataset
    model: Model
    results: list[str]  # one for each seed
    gate: str | None
    benchmarks: list[str]  # of all the model's data sets

    def path(self, given: str) -> Path:
        if not given:
            raise DetbenchError("a path in the suite is empty")
        return self.folder / Path(given).expanduser()

    def options(self) -> dict[str, Any]:
        """The data set's options and then the model's, as the arguments of `evaluate`."""
        declared: type[Options] = find(self.dataset.benchmark).options
        flags = {name: flag for name, flag in declared.flags().items() if flag.only != "command"}
        options: dict[str, Any] = {}
        for written, value in (self.dataset.options | self.model.options).items():
            name = written.replace("-", "_")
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
        return any(option in find(name).options.flags() for name in self.benchmarks)

    def _slice(self, request: str) -> str:
        kind, _, value = request.partition("=")
        is_file = kind in ("tags", "region") and "(" not in value
        return f"{kind}={self.path(value)}" if is_file else request


def read_suite(path: PathLike) -> tuple[Suite, list[Entry]]:
    suite, entries = read_settings(path, Suite), []
    for name, model in suite.models.items():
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
            entries.append(Entry(entry, Path(path).parent, dataset, model, seeds, gate, benchmarks))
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
    named = {Path(path).parent / os.path.expanduser(t) for t in texts if t and "\0" not in t}
    return named - {reports_folder(path)}


def reports_folder(path: PathLike) -> Path:
    """The folder of a suite's reports, as far as that can be told even if the suite is broken."""
    folder = Path(path).parent
    try:
        return folder / Path(read_settings(path, Suite).reports).expanduser()
    except DetbenchError:
        text = _text_of_broken(path)
    paths = dict(re.findall(r"""^\s*(\w+)\s*=\s*["']?([^"'\n]*)""", text, re.MULTILINE))
    # The misspelt key may be this very one.
    key = get_close_matches("reports", paths, 1, 0.8)
    return folder / Path(paths[key[0]] if key else "reports").expanduser()
