"""What the registry gives to every benchmark, tried on each protocol and on a toy benchmark."""

import json
import pickle
import re
import subprocess
import sys
import threading
from collections import Counter
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import (
    ARGOVERSE2,
    BDD100K,
    COCO,
    DOTA,
    KITTI,
    KITTI_TRACKING,
    LVIS,
    MISTAKES,
    MOT,
    MOTS,
    NUSCENES,
    NUSCENES_TRACKING,
    ROOT,
    VOC,
    WAYMO,
    close,
    codes,
    printed,
    refusal,
    run,
    scored,
    write,
)

import detbench
from detbench.benchmarks import registry
from detbench.data.columns import COLUMNS
from detbench.pipeline import units

# By protocol: the sample files, the options, and a slice.
PROTOCOLS = {
    "kitti": (KITTI, {}, "distance"),
    "kitti-tracking/official": (KITTI_TRACKING, {}, "size"),
    "kitti-tracking/3d": (KITTI_TRACKING, {"protocol": "3d"}, "distance"),
    "kitti-tracking/ab3dmot": (KITTI_TRACKING, {"protocol": "ab3dmot"}, "distance"),
    "mot": (MOT, {}, "size"),
    "mot/motmetrics": (MOT, {"protocol": "motmetrics"}, "size"),
    "bdd100k/scalabel": (BDD100K, {}, "size"),
    "bdd100k/trackeval": (BDD100K, {"protocol": "trackeval"}, "size"),
    "coco": (COCO, {}, "size"),
    "voc": (VOC, {}, "size"),
    "nuscenes": (NUSCENES, {}, "distance"),
    "nuscenes-tracking": (NUSCENES_TRACKING, {}, "distance"),
    "waymo": (WAYMO, {}, "distance"),
    "waymo/camera-only": (WAYMO, {"camera_only": True}, "distance"),
    "waymo-tracking": (WAYMO, {}, "distance"),
    "argoverse2": (ARGOVERSE2, {}, "distance"),
    "dota": (DOTA, {}, "size"),
    "mots": (MOTS, {}, "size"),
    "lvis/standard": (LVIS, {}, "size"),
    "lvis/fixed": (LVIS, {"protocol": "fixed"}, "size"),
    "toy": (None, {"reach": 1.5}, "distance"),
}
# The sections of docs/metrics.md that define each benchmark's metrics. The last one decides.
METRIC_SECTIONS = {
    **{name: ["Detection"] for name in ("kitti", "coco", "voc", "dota", "lvis")},
    **{name: ["Tracking"] for name in ("mot", "mots", "kitti-tracking", "bdd100k")},
    "kitti-tracking-ab3dmot": ["AB3DMOT's protocol"],
    **{name: ["Tracking", "nuScenes"] for name in ("nuscenes", "nuscenes-tracking", "toy")},
    **{name: ["Waymo"] for name in ("waymo", "waymo-tracking")},
    "argoverse2": ["Argoverse 2"],
}


def toy_files(folder):
    random = np.random.default_rng(5)
    for frame in range(30):
        sides = {"labels": "", "results": ""}
        for place in range(6):
            name = ("car", "walker")[place % 2]
            row = np.array([8 + 9 * place, random.uniform(-9, 9), 0, 4, 2, 1.5, 0.3, 5, 1])
            sides["labels"] += f"{name} {' '.join(map(str, row))}\n"
            row[[0, 1, 7, 8]] += random.normal(0, 0.6, 4)
            sides["results"] += f"{name} {' '.join(map(str, row))} {random.random()}\n"
        for side, text in sides.items():
            write(folder / side / f"{frame:03}.txt", text)
    return folder / "labels", folder / "results"


def columns_of(table, first_frame=0):
    """A Parquet table's boxes as the arguments of `Boxes.from_arrays`."""
    stated = "sequence_length" in table.column_names and table["sequence_length"][0].as_py()
    lengths = {"frames": first_frame + np.arange(stated)} if stated else {}
    table = table.filter(table["class"].is_valid())
    found = {"frame": np.array(table["frame"].to_pylist()), "label": table["class"].to_pylist()}
    for column in COLUMNS.values():
        parts = column.parts or [column.name]
        if column.given and set(parts) <= set(table.column_names):
            values = np.column_stack([table[part].to_numpy() for part in parts])
            found[column.name] = values if column.parts else values[:, 0]
    return found | lengths


def flags_of(options):
    pairs = [(f"--{name.replace('_', '-')}", value) for name, value in options.items()]
    return [each for pair in pairs for each in pair if each is not True]


class Case:
    def __init__(self, protocol, folder):
        files, self.options, self.slice = PROTOCOLS[protocol]
        self.protocol, self.folder = protocol, folder
        self.name = protocol.partition("/")[0]
        self.files = files or toy_files(folder)
        self.benchmark = registry.find(self.name)
        self.unsupported = self.benchmark.protocols[protocol].unsupported
        self.by_sequence = self.benchmark.unit.is_sequence
        self.key = "sequence" if self.by_sequence else "frame"
        self.flags = flags_of(self.options)

    def evaluate(self, gt, results, **more):
        return detbench.evaluate(self.name, gt, results, **self.options, **more)

    def command(self, *more, results=None):
        return [self.name, self.files[0], results or self.files[1], *self.flags, *more]

    @cached_property
    def result(self):
        return self.evaluate(*self.files)

    @cached_property
    def parquet(self):
        paths = self.folder / "gt.parquet", self.folder / "results.parquet"
        reading = {
            k: v for k, v in self.options.items() if k in self.benchmark.extras.reading_options
        }
        run("convert", self.name, "gt", self.files[0], paths[0], *flags_of(reading))
        run("convert", self.name, "results", self.files[1], paths[1], "--gt", self.files[0])
        return paths

    @cached_property
    def worse(self):
        """The results without half of their boxes."""
        table = pq.read_table(self.parquet[1])
        pq.write_table(table.filter(np.arange(len(table)) % 4 < 2), self.folder / "worse.parquet")
        return self.folder / "worse.parquet"

    @cached_property
    def by_unit(self):
        """For each unit, its labels and results as arrays."""
        tables = [pq.read_table(path) for path in self.parquet]
        first = getattr(self.benchmark.unit, "first_frame", 0)
        return {
            name: [
                columns_of(table.filter(np.array(table[self.key].to_pylist()) == name), first)
                for table in tables
            ]
            for name in tables[0][self.key].unique().to_pylist()
        }

    def arrays(self, side, change=lambda columns: columns):
        if self.by_sequence:
            return {
                name: detbench.Boxes.from_arrays(**change(sides[side]))
                for name, sides in self.by_unit.items()
            }
        columns = change(columns_of(pq.read_table(self.parquet[side])))
        return detbench.Boxes.from_arrays(**columns, frames=list(self.by_unit))


@pytest.fixture(scope="module", params=PROTOCOLS)
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp("case"))


def defined(result):
    """Arrays cannot name a class that has no box, whose metrics are undefined."""
    return {key: value for key, value in result.metrics.items() if value is not None}


def test_classes_chooses_what_is_scored_and_changes_no_rule(case):
    if case.protocol == "mot/motmetrics":
        assert "--classes" in refusal(*case.command("--classes", "1"))
        return
    presence = case.result.ledgers[""].by_class() if case.result.ledgers else {"car": None}
    name = next(n for n, each in presence.items() if each is None or each.labels)
    chosen = case.evaluate(*case.files, classes=["1" if case.name == "mot" else name.upper()])
    own = {key: v for key, v in case.result.metrics.items() if key.startswith(f"{name}/")}
    assert own or case.name == "toy"
    assert {key: chosen.metrics[key] for key in own} == own
    others = tuple(f"{other}/" for other in presence if other != name)
    assert not [key for key in chosen.metrics if key.startswith(others)]
    assert "unicorn" in refusal(*case.command("--classes", "unicorn"))


def test_sound_results_score_the_same_as_they_are_and_on_the_common_frames(case):
    for option in ("as_is", "common_frames"):
        assert case.evaluate(*case.files, **{option: True}).to_json() == case.result.to_json()


def test_common_frames_scores_the_units_that_have_results(case):
    kept = list(case.by_unit)[: len(case.by_unit) // 2]
    halves = [case.folder / "half-gt.parquet", case.folder / "half-results.parquet"]
    for path, half in zip(case.parquet, halves, strict=True):
        table = pq.read_table(path)
        pq.write_table(table.filter(np.isin(table[case.key].to_pylist(), kept)), half)
    found = case.evaluate(case.parquet[0], halves[1], common_frames=True)
    assert defined(found) == defined(case.evaluate(*halves))


def test_an_option_of_the_wrong_type_is_refused(case):
    wrong = {bool: ["False", 1], int: [0.5, "1", True], float: ["0.5", True]}
    fields = case.benchmark.options.__dataclass_fields__
    for name, flag in case.benchmark.options.flags().items():
        for value in wrong.get(flag.kind, ()) if name in fields else ():
            with pytest.raises(detbench.DetbenchError, match=name):
                detbench.evaluate(case.name, *case.files, **case.options | {name: value})


def test_every_registered_protocol_is_tried():
    known = {each for name in registry.MODULES for each in registry.find(name).protocols}
    assert known == set(PROTOCOLS)


def test_the_command_prints_what_the_function_gives(case):
    assert case.result.signature["protocol"] == case.protocol
    assert scored(*case.command()) == json.loads(case.result.to_json())
    assert printed(*case.command()) == re.sub(r" In Python: .*", "", str(case.result))
    with pytest.raises(detbench.DetbenchError, match="no option nonsense"):
        case.evaluate(*case.files, nonsense=1)


def test_a_saved_run_loads_whole(case, tmp_path):
    run(*case.command("--save", tmp_path / "a.run"))
    loaded = detbench.load_run(tmp_path / "a.run")
    assert (loaded.to_json(), str(loaded)) == (case.result.to_json(), printed(*case.command()))
    if "intervals" not in case.unsupported:
        assert loaded.ledgers[""].metrics() == case.result.metrics


def test_intervals(case):
    worse = case.evaluate(case.files[0], case.worse)
    comparison = detbench.compare(case.result, worse, resamples=100)
    change = comparison.changes[case.result.headline[0]]
    assert change.delta < 0
    notes = {note.code for note in comparison.notes}
    if "intervals" in case.unsupported:
        assert "no-interval" in notes
    elif len(case.by_unit) < 5:
        assert "too-few-units" in notes
    else:
        assert change.low < change.delta < change.high < 0


def directions_in_the_manual(protocol):
    """By field, 1 or -1 as docs/metrics.md draws its arrow for this protocol."""
    sections = dict(
        part.split("\n", 1) for part in re.split(r"\n##+ ", (ROOT / "docs/metrics.md").read_text())
    )
    arrows = {}
    for section in METRIC_SECTIONS[protocol.replace("/ab3dmot", "-ab3dmot").partition("/")[0]]:
        for names, _, extent in re.findall(r"^\| (.*?) \| (.*?) \|(.*)", sections[section], re.M):
            pairs = re.findall(r"`([^`]+)` ([↑↓])", names)
            listed, drawn = re.findall("`([^`]+)`", names), re.findall("[↑↓]", extent)
            arrows |= pairs or zip(listed, cycle(drawn))
    return {name: 1 if arrow == "↑" else -1 for name, arrow in arrows.items()}


def test_a_gate_knows_which_way_each_metric_gets_worse(case, tmp_path):
    gate = write(tmp_path / "gate.toml", '[[rule]]\nmetric = "*"\nmax_drop = 0')
    metric_specs, values = registry.metric_specs_of(case.result.signature), defined(case.result)
    directions = directions_in_the_manual(case.protocol)
    # In nuScenes, a name that starts with m is the mean over the classes.
    fields = {key: key.rpartition("/")[2].removeprefix("m") for key in values}
    for step in (-1, 1):
        moved = detbench.Result(case.result.signature, {k: v + step for k, v in values.items()})
        checks = detbench.compare(case.result, moved, gate=gate, resamples=0).checks
        failed = {check.metric for check in checks if check.status == "fail"}
        # A step from or to 0 can turn another metric into a placeholder, which is not judged.
        void = {check.metric for check in checks if "placeholder" in check.message}
        assert all(metric_specs[key].void_with for key in void)
        assert failed == {key for key in values if directions.get(fields[key]) == -step} - void


def test_a_nightly_passes_the_same_results_and_fails_worse_ones(case, tmp_path):
    key = case.result.headline[0]
    write(tmp_path / "gate.toml", f'[[rule]]\nmetric = "{key}"\nmax_drop = 0.01')
    options = ", ".join(f"{name} = {json.dumps(value)}" for name, value in case.options.items())
    for results, status in ((case.files[1], 0), (case.parquet[1], 0), (case.worse, 1)):
        suite = (
            f'gate = "gate.toml"\nresamples = 100\n[datasets.d]\nbenchmark = "{case.name}"\n'
            f"gt = '{case.files[0]}'\noptions = {{ {options} }}\n"
            f"[models.m]\nresults = {{ d = '{results}' }}\n"
        )
        done = run("nightly", write(tmp_path / "suite.toml", suite), "--first-run", status=status)
    assert key in done.stdout


def test_the_default_gate_passes_the_same_results_and_fails_worse_ones(case, tmp_path):
    worse = case.evaluate(case.files[0], case.worse)
    assert detbench.compare(case.result, case.result, gate="default", resamples=0)
    comparison = detbench.compare(case.result, worse, gate="default", resamples=0)
    assert not comparison and "fail" in {check.status for check in comparison.checks}
    changes = comparison.table("objects")["change"].to_pylist()
    assert changes.count("lost") > changes.count("gained")
    if comparison.status == "fail":
        gate = write(tmp_path / "gate.toml", comparison.new_case)
        statuses = [
            case.evaluate(case.files[0], r, gate=gate).status for r in (case.files[1], case.worse)
        ]
        assert statuses == ["pass", "fail"]
    paths = [write(tmp_path / f"{n}.json", r.to_json()) for n, r in enumerate((case.result, worse))]
    assert detbench.compare(paths[0], paths[0], gate="default")
    assert not detbench.compare(*paths, gate="default")


def test_a_leaderboard_puts_the_better_first(case):
    entries = {"worse": case.worse, "better": case.files[1]}
    board = detbench.leaderboard(case.name, case.files[0], entries, **case.options)
    assert list(board.results) == ["better", "worse"]
    assert board.results["better"].metrics == case.result.metrics
    named = [f"{name}={path}" for name, path in entries.items()]
    ranking = scored("leaderboard", case.name, case.files[0], *named, *case.flags)["ranking"]
    assert [each["name"] for each in ranking] == ["better", "worse"]


def test_slices(case):
    if "slices" in case.unsupported:
        assert case.unsupported["slices"] in refusal(*case.command("--slice", case.slice))
        return
    metrics = scored(*case.command("--slice", f"{case.slice}=0"))["metrics"]
    key = case.result.headline[0]
    assert metrics[f"{key}@{case.slice}=0+"] == close(case.result.metrics[key])
    assert (
        len(
            {
                metric.partition("@")[2]
                for metric in scored(*case.command("--slice", case.slice))["metrics"]
            }
        )
        == 4
    )


def test_the_breakdown_and_the_outcome_of_every_box(case, tmp_path):
    run(*case.command("--objects", tmp_path / "objects.parquet"))
    assert len(pq.read_table(tmp_path / "objects.parquet")) > 20
    if case.by_sequence:
        found = scored(*case.command("--explain", results=case.worse))["explanation"]
        assert all(causes["detection"]["hota_gain"] > 0 for causes in found["breakdown"].values())
        assert found["breakdown"] and found["identities"][0]["idfn"] > 0
        return
    errors = scored(*case.command("--explain", results=case.worse))["explanation"]["breakdown"]
    assert sum(cause["misses"] for causes in errors.values() for cause in causes.values()) > 0


def test_the_tables_agree_with_each_other_and_with_a_saved_run(case, tmp_path):
    detbench.save_run(case.result, tmp_path / "a.run")
    saved = detbench.load_run(tmp_path / "a.run")
    for kind in ["metrics", "objects", "frames"] + ["cutoffs"] * (not case.by_sequence):
        assert saved.table(kind).equals(case.result.table(kind)), kind
    outcomes, frames = saved.table("objects")["outcome"].to_pylist(), saved.table("frames")
    counts = {"tp": ("match", "switch"), "fp": ("false_positive",), "fn": ("miss",)}
    for name, kinds in counts.items():
        assert sum(frames[name].to_pylist()) == sum(map(outcomes.count, kinds))
    assert {"x", "x1"} & set(saved.table("objects").column_names)


def test_the_report_shows_the_headline(case, tmp_path):
    run(*case.command("--html", tmp_path / "report.html"))
    key = case.result.headline[0]
    page = Path(tmp_path / "report.html").read_text()
    assert key.replace("/", " / ") in page and f"{100 * case.result.metrics[key]:.2f}" in page


def test_shards_equal_files(case, monkeypatch):
    monkeypatch.setattr(units, "SHARD_ROWS", 40)
    for sides in (case.parquet, (case.files[0], case.parquet[1]), (case.parquet[0], case.files[1])):
        found = case.evaluate(*sides)
        assert found.metrics == case.result.metrics
        assert {note.code for note in found.notes} == {note.code for note in case.result.notes}
        assert not detbench.compare(case.result, found, resamples=0).where.units
    in_shards = case.evaluate(*case.parquet)
    kept, other = [in_shards.boxes, in_shards.outcomes][:: -1 if case.by_sequence else 1]
    assert other is None and (kept is None) != ("shards" in case.unsupported)
    if not case.by_sequence:
        causes = (
            detbench.explain(each).details["explanation"] for each in (in_shards, case.result)
        )
        assert next(causes)["breakdown"] == close(next(causes)["breakdown"])


def test_arrays_and_streaming_equal_files(case):
    whole = case.evaluate(case.arrays(0), case.arrays(1))
    assert defined(whole) == close(defined(case.result))
    assert whole.signature["ground_truth"] == case.result.signature["ground_truth"]
    ranks = [detbench.Evaluator(case.name, **case.options) for _ in range(2)]
    for place, (name, sides) in enumerate(reversed(case.by_unit.items())):
        unwanted = () if case.by_sequence else ("frame",)
        sides = [{k: v for k, v in side.items() if k not in unwanted} for side in sides]
        ranks[place % 2].update(name, *sides)
    streamed = pickle.loads(pickle.dumps(ranks[0])).merge(ranks[1]).compute()
    assert streamed.metrics == close(whole.metrics)


def written_otherwise(fields, columns):
    """In LiDAR axes, with image boxes by width and height, and with other names for the classes."""
    columns = columns | {"label": [f"my {name}" for name in columns["label"]]}
    if "box2d" in columns and "box_format" in fields:
        box = columns["box2d"]
        columns["box2d"] = np.hstack([box[:, :2], box[:, 2:] - box[:, :2]])
    if "box3d" in columns:
        x, y, z, height, width, length, yaw = columns["box3d"].T
        turned = np.column_stack([z, -x, -y, height, width, length, -yaw - np.pi / 2])
        columns["box3d"] = np.where(x[:, None] == -1000, columns["box3d"], turned)
    if "velocity" in columns:
        x, z = columns["velocity"].T
        columns["velocity"] = np.column_stack([z, -x])
    return columns


@pytest.mark.parametrize("side", [0, 1])
def test_either_side_takes_a_layout(case, side):
    names = {name for sides in case.by_unit.values() for name in sides[side]["label"]}
    rename = {f"my {name}": name for name in names}
    fields = case.benchmark.options.layout_fields
    written = {n: v for n, v in (("axes", "lidar"), ("box_format", "xywh")) if n in fields}
    layout = detbench.Layout(**written, rename=rename)
    sides = [case.arrays(0), case.arrays(1)]
    plain = case.evaluate(*sides)
    sides[side] = case.arrays(side, partial(written_otherwise, fields))
    found = case.evaluate(*sides, **{("gt_layout", "layout")[side]: layout})
    assert defined(found) == close(defined(plain), 1e-9)
    if side:
        changes = detbench.compare(plain, found, resamples=0).changes
        assert changes[plain.headline[0]].delta == close(0, 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_every_row_is_scored_or_left_out_for_a_named_reason(case, seed):
    random, given = np.random.default_rng(seed), [0, 0]

    def shaken(side, columns):
        size = len(columns["label"])
        given[side] += size
        others = ["7", "3"] if case.name == "mot" else ["Van", "DontCare", "other"]
        columns = dict(
            columns,
            label=np.where(
                (random.random(size) < 0.3) & (np.array(columns["label"]) != "ego_pose"),
                random.choice(others, size),
                columns["label"],
            ),
        )
        for name in {"crowd", "difficult", "flag", "truncation"}.intersection(columns):
            columns[name] = random.integers(2, size=size)
        if "box2d" in columns:
            columns["box2d"] = columns["box2d"] * random.choice([1, 0.3], (size, 1))
        return columns

    result = case.evaluate(
        *(case.arrays(side, partial(shaken, side)) for side in (0, 1)), as_is=True
    )
    for size, rows in zip(given, json.loads(result.to_json())["rows"].values(), strict=True):
        assert size == rows["read"] == rows["scored"] + sum(rows["left_out"].values())


def test_results_of_an_unknown_class_are_left_out_for_that_reason(case):
    # Unless it is told which to score, MOT takes results of any class.
    options = {"as_is": True} | ({"classes": ["pedestrian"]} if case.name == "mot" else {})
    if case.protocol == "mot/motmetrics":
        return
    renamed = [0]

    def rename(columns):
        chosen = np.arange(len(columns["label"])) % 5 == 0
        renamed[0] += int(chosen.sum())
        return dict(columns, label=np.where(chosen, "unicorn", columns["label"]))

    def drop(columns):
        kept = np.arange(len(columns["label"])) % 5 != 0
        return {n: v if n == "frames" else np.asarray(v)[kept] for n, v in columns.items()}

    without, with_unknown = (
        case.evaluate(case.arrays(0), case.arrays(1, change), **options).details["rows"]["results"]
        for change in (drop, rename)
    )
    expected = Counter(without["left_out"]) + Counter({"class not scored": renamed[0]})
    assert with_unknown["left_out"] == expected
    assert with_unknown["scored"] == without["scored"]


def test_one_job_starts_no_thread(case, tmp_path, monkeypatch):
    def refuse(thread):
        raise AssertionError("a thread was started")

    paths, expected, saved = case.parquet, case.result.metrics, tmp_path / "saved.run"
    monkeypatch.setattr(threading.Thread, "start", refuse)
    wanted = ["--explain", "--interval", "--resamples", "100", "--save", saved]
    run(*case.command(*wanted, "--html", tmp_path / "page.html", "--jobs", "1"))
    run("compare", saved, saved, "--resamples", "100", "--jobs", "1")
    assert case.evaluate(*paths, jobs=1).metrics == close(expected, 1e-6)


def test_the_samples_draw_no_diagnosis(case):
    assert not codes(case.result) & MISTAKES


def test_arrays_take_every_benchmark_s_columns_before_it_is_first_used():
    script = "from detbench.data.columns import COLUMNS; print(*COLUMNS)"
    known = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    used = {c.name for name in registry.MODULES for c in registry.find(name).columns if c.given}
    assert used <= set(known)
