"""A drop-in for TrackEval's MOTChallenge and KITTI scripts: flags, trees, tables and files."""

import argparse
import csv
import io
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import write_file
from detbench.benchmarks.mot.sources import GtByName
from detbench.benchmarks.registry import find
from detbench.core.metrics import escape
from detbench.core.run import Run
from detbench.core.text import note_lines, printable
from detbench.core.tracking.hota import ALPHAS
from detbench.formats import kitti, mot
from detbench.formats.folders import one_file, open_folder
from detbench.pipeline.evaluation import Evaluation


class Family(NamedTuple):
    """A metric family's fields, by how TrackEval writes them."""

    by_alpha: str = ""
    ratios: str = ""
    counts: str = ""
    detailed_ratios: str = ""
    detailed_counts: str = ""
    detailed_by_alpha: str = ""


FAMILIES = {
    "HOTA": Family(
        "HOTA DetA AssA DetRe DetPr AssRe AssPr LocA OWTA",
        "HOTA(0) LocA(0) HOTALocA(0)",
        detailed_by_alpha="HOTA_TP HOTA_FN HOTA_FP",
    ),
    "CLEAR": Family(
        ratios="MOTA MOTP MODA CLR_Re CLR_Pr MTR PTR MLR sMOTA",
        counts="CLR_TP CLR_FN CLR_FP IDSW MT PT ML Frag",
        detailed_ratios="CLR_F1 FP_per_frame MOTAL MOTP_sum",
        detailed_counts="CLR_Frames",
    ),
    "Identity": Family(ratios="IDF1 IDR IDP", counts="IDTP IDFN IDFP"),
    "Count": Family(counts="Dets GT_Dets IDs GT_IDs"),
}


def _delimited(rows: Iterable[Iterable[object]], separator: str) -> str:
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(rows)
    return out.getvalue()


def _line(name: str, cells: Iterable[str]) -> str:
    return f"{name:<35}" + "".join(f"{cell:<10}" for cell in cells)


class Tables:
    """The tables of one class of one result."""

    def __init__(self, result: Run, name: str, families: Sequence[str]) -> None:
        self.result, self.name, self.families = result, name, families
        sequences = result.ledgers[""].units.tolist()
        self.combined = f"{name}/COMBINED"
        self.rows = [(sequence, f"{name}/{escape(sequence)}") for sequence in sequences]
        self.rows.append(("COMBINED", self.combined))

    def _summary(self, family: Family, prefix: str) -> dict[str, str]:
        def value(field: str) -> float:
            return self.result.metrics[f"{prefix}/{field}"] or 0

        ratios = {f: f"{100 * value(f):1.5g}" for f in f"{family.by_alpha} {family.ratios}".split()}
        return ratios | {field: str(value(field)) for field in family.counts.split()}

    def console(self, tracker: str, only_combined: bool) -> str:
        lines = []
        for title in self.families:
            family = FAMILIES[title]
            fields = self._summary(family, self.combined)
            lines += ["", _line(f"{title}: {tracker}-{self.name}", fields)]
            for name, prefix in self.rows[-1:] if only_combined else self.rows:
                lines.append(_line(name, self._summary(family, prefix).values()))
        return "\n".join(lines)

    def summary(self) -> str:
        values: dict[str, str] = {}
        for title in self.families:
            cells = self._summary(FAMILIES[title], self.combined)
            # In the file, unlike on the console, sMOTA comes last in its family.
            values |= dict(sorted(cells.items(), key=lambda item: item[0] == "sMOTA"))
        return _delimited([values, values.values()], " ")

    def detailed(self) -> str:
        curves, table = self.result.ledgers[""].curves(), []
        for name, prefix in self.rows:
            row: dict[str, object] = {"seq": name}
            for family in map(FAMILIES.__getitem__, self.families):
                plain = f"{family.ratios} {family.detailed_ratios} "
                plain += f"{family.counts} {family.detailed_counts}"
                row |= {field: self.result.metrics[f"{prefix}/{field}"] for field in plain.split()}
                for field in f"{family.by_alpha} {family.detailed_by_alpha}".split():
                    for alpha, value in zip(ALPHAS, curves[prefix][field], strict=True):
                        row[f"{field}___{int(100 * alpha)}"] = float(value)
                    row[f"{field}___AUC"] = self.result.metrics[f"{prefix}/{field}"]
            table.append(row)
        return _delimited([table[0], *(row.values() for row in table)], ",")


Scorer = Callable[[Path], Run]
# Each flag's default, whose type says how it is read.
_COMMON: dict[str, Any] = {
    **dict.fromkeys(("USE_PARALLEL", "PRINT_ONLY_COMBINED", "INPUT_AS_ZIP"), False),
    **dict.fromkeys(("BREAK_ON_ERROR", "PRINT_RESULTS", "PRINT_CONFIG", "TIME_PROGRESS"), True),
    **dict.fromkeys(
        ("OUTPUT_SUMMARY", "OUTPUT_EMPTY_CLASSES", "OUTPUT_DETAILED", "PLOT_CURVES"), True
    ),
    **dict.fromkeys(("RETURN_ON_ERROR", "DISPLAY_LESS_PROGRESS"), False),
    **dict.fromkeys(("OUTPUT_FOLDER", "OUTPUT_SUB_FOLDER", "LOG_ON_ERROR"), ""),
    "NUM_PARALLEL_CORES": 8,
    "TRACKERS_TO_EVAL": [],
    "TRACKER_DISPLAY_NAMES": [],
    "TRACKER_SUB_FOLDER": "data",
    "METRICS": ["HOTA", "CLEAR", "Identity"],
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "mot": {
        "GT_FOLDER": "data/gt/mot_challenge",
        "TRACKERS_FOLDER": "data/trackers/mot_challenge",
        "CLASSES_TO_EVAL": ["pedestrian"],
        "BENCHMARK": "MOT17",
        "SPLIT_TO_EVAL": "train",
        "DO_PREPROC": True,
        "SEQMAP_FOLDER": "",
        "SEQMAP_FILE": "",
        "SEQ_INFO": [],
        "GT_LOC_FORMAT": "{gt_folder}/{seq}/gt/gt.txt",
        "SKIP_SPLIT_FOL": False,
        "THRESHOLD": 0.5,
    },
    "kitti": {
        "GT_FOLDER": "data/gt/kitti/kitti_2d_box_train",
        "TRACKERS_FOLDER": "data/trackers/kitti/kitti_2d_box_train",
        "CLASSES_TO_EVAL": ["car", "pedestrian"],
        "SPLIT_TO_EVAL": "training",
    },
}
# The scripts' own help spells the metrics Hota, Clear and ID.
_FAMILY_BY_SPELLING = {name.lower(): name for name in FAMILIES} | {"id": "Identity"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise DetbenchError(message)


def parse_flags(script: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The value of each of a script's flags."""
    defaults, parser = _COMMON | _DEFAULTS[script], _Parser(add_help=False, allow_abbrev=False)
    for flag, default in defaults.items():
        if isinstance(default, bool):
            parser.add_argument(f"--{flag}", default=str(default), choices=("True", "False"))
        elif isinstance(default, list):
            parser.add_argument(f"--{flag}", default=default, nargs="+")
        else:
            parser.add_argument(f"--{flag}", default=default, type=type(default))
    flags = {
        flag: value == "True" if isinstance(defaults[flag], bool) else value
        for flag, value in vars(parser.parse_args(arguments)).items()
    }
    flags["CLASSES_TO_EVAL"] = [name.lower() for name in flags["CLASSES_TO_EVAL"]]
    if unknown := [n for n in flags["CLASSES_TO_EVAL"] if n not in defaults["CLASSES_TO_EVAL"]]:
        raise DetbenchError(f"not supported: --CLASSES_TO_EVAL {' '.join(unknown)}")
    flags["METRICS"] = [_FAMILY_BY_SPELLING.get(name.lower(), name) for name in flags["METRICS"]]
    if FAMILIES.keys().isdisjoint(flags["METRICS"]):
        raise DetbenchError(
            f"not supported: --METRICS {' '.join(flags['METRICS'])}; add HOTA, CLEAR or Identity"
        )
    return flags


def _split_folder(flags: dict[str, Any], root: str) -> Path:
    skipped = flags.get("SKIP_SPLIT_FOL", True)
    return Path(flags[root], "" if skipped else f"{flags['BENCHMARK']}-{flags['SPLIT_TO_EVAL']}")


def _evaluation(name: str, gt: object, stack: ExitStack, **options: Any) -> Scorer:
    benchmark = find(name)
    settings = benchmark.options.of(name, options | {"as_is": True})
    evaluation = stack.enter_context(
        Evaluation(benchmark, gt, settings, keep_labels=True, keep_details=False)
    )

    def score(results: Path) -> Run:
        # TrackEval stops at a missing file, where our own commands score it as empty.
        with open_folder(results) as folder:
            files = folder.by_stem(".txt", ["data"], options["seqmap"])
        if missing := [sequence for sequence in options["seqmap"] if sequence not in files]:
            how_many = pluralise(len(missing), "sequence")
            raise DetbenchError(f"{results}: No results for {how_many} ({first_few(missing)})")
        return evaluation.score(results)

    return score


def _scorer(script: str, flags: dict[str, Any], stack: ExitStack) -> Scorer:
    gt_folder = _split_folder(flags, "GT_FOLDER")
    # With zipped results, TrackEval reads the labels from a zip too.
    archive = gt_folder / "data.zip"
    zipped = flags["INPUT_AS_ZIP"] and archive.is_file()
    jobs = flags["NUM_PARALLEL_CORES"] if flags["USE_PARALLEL"] else None
    if script == "kitti":
        seqmap = gt_folder / f"evaluate_tracking.seqmap.{flags['SPLIT_TO_EVAL']}"
        lengths = kitti.read_seqmap(one_file(seqmap))
        gt, classes = archive if zipped else gt_folder / "label_02", flags["CLASSES_TO_EVAL"]
        return _evaluation("kitti-tracking", gt, stack, seqmap=lengths, classes=classes, jobs=jobs)
    seqmaps = Path(flags["SEQMAP_FOLDER"] or Path(flags["GT_FOLDER"], "seqmaps"))
    seqmap = flags["SEQMAP_FILE"] or seqmaps / f"{flags['BENCHMARK']}-{flags['SPLIT_TO_EVAL']}.txt"
    names = flags["SEQ_INFO"] or mot.read_seqmap(one_file(seqmap))
    files = GtByName()
    members = stack.enter_context(open_folder(archive)).by_stem(".txt") if zipped else {}
    for name in names:
        rows = flags["GT_LOC_FORMAT"].replace("{gt_folder}", str(gt_folder)).replace("{seq}", name)
        seqinfo = gt_folder / name / "seqinfo.ini"
        files[name] = mot.GtFiles(
            members.get(name) or one_file(rows), one_file(seqinfo) if seqinfo.is_file() else None
        )
    rules = flags["BENCHMARK"] if flags["BENCHMARK"] in ("MOT15", "MOT20") else "MOT17"
    benchmark = rules if flags["DO_PREPROC"] else "MOT15"
    return _evaluation(
        "mot", files, stack, benchmark=benchmark, seqmap=names, iou=flags["THRESHOLD"], jobs=jobs
    )


def _plot(result: Run, name: str, folder: Path) -> None:
    if not find_spec("matplotlib"):
        print("note [no-plots] --PLOT_CURVES needs detbench's `report` extra.", file=sys.stderr)
        return
    from detbench.report.charts import result_charts
    from detbench.report.figures import chart_figure, save_figure

    for chart in result_charts(result):
        for suffix in ("pdf", "png") if chart.name == f"hota {name}" else ():
            save_figure(chart_figure(chart), folder / f"{name}_plot.{suffix}")


def _run_tracker(score: Scorer, flags: dict[str, Any], tracker: str, shown: str) -> None:
    trackers, start = _split_folder(flags, "TRACKERS_FOLDER"), time.monotonic()
    print(f"\nEvaluating {printable(tracker)}\n")
    suffix = ".zip" if flags["INPUT_AS_ZIP"] else ""
    result = score(trackers / tracker / (flags["TRACKER_SUB_FOLDER"] + suffix))
    for line in note_lines(result.notes):
        print(line, file=sys.stderr)
    if flags["TIME_PROGRESS"]:
        seconds = time.monotonic() - start
        print(f"\nAll sequences for {printable(tracker)} finished in {seconds:.2f} seconds")
    folder = Path(flags["OUTPUT_FOLDER"] or trackers, tracker, flags["OUTPUT_SUB_FOLDER"])
    families = [name for name in FAMILIES if name in flags["METRICS"] or name == "Count"]
    for name in flags["CLASSES_TO_EVAL"]:
        if not flags["OUTPUT_EMPTY_CLASSES"] and not result.metrics[f"{name}/COMBINED/Dets"]:
            continue
        tables = Tables(result, name, families)
        if flags["PRINT_RESULTS"]:
            print(tables.console(printable(shown), flags["PRINT_ONLY_COMBINED"]))
        if flags["OUTPUT_SUMMARY"]:
            write_file(folder / f"{name}_summary.txt", tables.summary())
        if flags["OUTPUT_DETAILED"]:
            write_file(folder / f"{name}_detailed.csv", tables.detailed())
        if flags["PLOT_CURVES"] and "HOTA" in families:
            _plot(result, name, folder)


def _log_error(path: Path, tracker: str, error: DetbenchError) -> None:
    """Add to the log, as TrackEval does, so that it keeps the errors of earlier runs."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as log:
            print(printable(tracker), printable(str(error)), "", sep="\n", file=log)
    except OSError as failure:
        # The tracker's own error matters more, so this one must not take its place.
        message = f"note [no-log] Cannot write {path}: {failure.strerror or failure}."
        print(printable(message), file=sys.stderr)


def run_script(script: str, arguments: Sequence[str]) -> None:
    """Do what `run_mot_challenge.py` ("mot") or `run_kitti.py` ("kitti") does with these flags."""
    flags = parse_flags(script, arguments)
    if left_out := [name for name in flags["METRICS"] if name not in FAMILIES]:
        message = f"Left out {', '.join(left_out)}; detbench computes {', '.join(FAMILIES)}."
        print(printable(f"note [metric-left-out] {message}"), file=sys.stderr)
    if flags["PRINT_CONFIG"]:
        print("\nEval Config:")
        for flag, value in flags.items():
            print(printable(f"{flag:<20} : {value}"))
    folder = _split_folder(flags, "TRACKERS_FOLDER")
    trackers = flags["TRACKERS_TO_EVAL"] or sorted(p.name for p in folder.glob("*") if p.is_dir())
    if not trackers:
        raise DetbenchError(f"{folder} holds no tracker folders")
    shown = flags["TRACKER_DISPLAY_NAMES"] or trackers
    if len(shown) != len(trackers):
        raise DetbenchError("--TRACKER_DISPLAY_NAMES needs one name for each tracker")
    failed = []
    with ExitStack() as stack:
        score = _scorer(script, flags, stack)
        for tracker, name in zip(trackers, shown, strict=True):
            try:
                _run_tracker(score, flags, tracker, name)
            except DetbenchError as error:
                if flags["LOG_ON_ERROR"]:
                    _log_error(Path(flags["LOG_ON_ERROR"]), tracker, error)
                if flags["BREAK_ON_ERROR"]:
                    raise
                print(printable(f"error: {error}"), file=sys.stderr)
                failed.append(tracker)
                if flags["RETURN_ON_ERROR"]:
                    break
    if failed:
        raise DetbenchError(f"could not evaluate {first_few(failed)}")
