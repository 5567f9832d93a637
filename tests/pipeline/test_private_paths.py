"""No output that people share holds a whole path."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest
from pipeline.test_every_benchmark import PROTOCOLS, flags_of
from support import SAMPLES, codes, load, refusal, run, write

from detbench.base.files import without_paths

SECRET = "Acme Secret"


def texts_of(path):
    if path.suffix in (".save", ".run"):
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    if path.suffix != ".sqlite":
        return path.read_bytes()
    # A history holds saved runs, which are compressed.
    with closing(sqlite3.connect(path)) as database:
        runs = [data for (data,) in database.execute("SELECT data FROM saved")]
    return path.read_bytes() + b"".join(texts_of(write(path.with_suffix(".run"), r)) for r in runs)


def leaks(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if b"Secret" in texts_of(path)]


def private_copy(sample, top):
    """A copy with what makes the readers name their files: a title line, or no "meta"."""
    target = top / sample.relative_to(SAMPLES)
    if sample.is_dir():
        shutil.copytree(sample, target, copy_function=shutil.copyfile)
        for path in target.rglob("*.txt"):
            write(path, f"a title\n{path.read_text()}")
    elif sample.parent.name == "nuscenes":
        write(target, json.dumps({"results": load(sample)["results"]}))
    else:
        write(target, sample.read_bytes())
    return target


@pytest.mark.parametrize("protocol", [name for name, case in PROTOCOLS.items() if case[0]])
def test_no_output_of_any_benchmark_names_the_folders_above_its_input(protocol, tmp_path):
    samples, options, _ = PROTOCOLS[protocol]
    name, top, out = protocol.partition("/")[0], tmp_path / SECRET / "x", tmp_path / "out"
    gt, results = (private_copy(sample, top) for sample in samples)
    outputs = [f"--{flag}={out}/a.{flag}" for flag in ("json", "html", "save")]
    run(name, gt, results, *flags_of(options), *outputs, f"--objects={out}/objects.parquet")
    if any(results.glob("*.txt")):
        assert "header-skipped" in codes(load(out / "a.json"))
    run("leaderboard", name, gt, results, *flags_of(options), f"--json={out}/board.json")
    run("convert", name, "gt", gt, out / "gt.parquet")

    damaged, absent = write(top / "bad/results.txt", "1 2 3"), top / "absent/results"
    settings = ", ".join(f"{key} = {json.dumps(value)}" for key, value in options.items())
    suite = f"[datasets.d]\nbenchmark = \"{name}\"\ngt = '{gt}'\noptions = {{ {settings} }}\n"
    for model, path in enumerate((results, damaged, absent)):
        suite += f"[models.m{model}]\nresults.d = '{path}'\n"
    places = f"--history={out}/history.sqlite", f"--reports={out}/night", f"--html={out}/night.html"
    run("nightly", write(top / "night/suite.toml", suite), *places, "--first-run", status=2)
    assert (
        "absent/results: no such file" in load(out / "night/nightly.json")["entries"][2]["message"]
    )
    assert not leaks(out)


def test_no_refusal_that_is_written_down_names_them(tmp_path):
    top, out = tmp_path / SECRET / "x/y", tmp_path / "out"
    broken = write(top / "broken.txt", "a title\n1,1,oops,2,3,4\n")
    outputs = [f"--{flag}={out}/compare.{flag}" for flag in ("json", "html", "markdown", "junit")]
    assert str(broken) in refusal("compare", broken, broken, "--gate", broken, *outputs)
    refusal("nightly", broken, f"--reports={out}", f"--json={out}/a.json", f"--html={out}/a.html")
    refusal("check", broken, "--benchmark=mot", f"--json={out}/check.json")
    assert not leaks(out)


def test_nor_does_an_option_that_names_a_file(tmp_path):
    top, out = tmp_path / SECRET / "x/y", tmp_path / "out"
    gt, results = PROTOCOLS["kitti"][0]
    names = [path.stem for path in gt.glob("*.txt")]
    tags = write(top / "tags.csv", "".join(f"{name},t{int(name) % 5}\n" for name in names))
    options = {
        "split": write(top / "val.txt", "\n".join(names)),
        "config": write(top / "lab.toml", "[classes.Car]\niou = 0.5"),
        "slice": f"tags={tags}",
        "groups": tags,
    }
    outputs = [f"--{flag}={out}/a.{flag}" for flag in ("json", "html", "save")]
    run("kitti", gt, results, *flags_of(options), "--interval", *outputs)
    assert not leaks(out)


def test_only_paths_are_shortened(tmp_path, monkeypatch):
    write(tmp_path / "my data/set one/train/seq/gt/gt.txt", "")
    monkeypatch.chdir(tmp_path / "my data/set one")
    for text, short in {
        f"({tmp_path}/my data/set one/train/a b.txt, line 1)": "(train/a b.txt, line 1)",
        f"'{tmp_path}/my data/set one/train' and /no/such/file.": "'set one/train' and such/file.",
        f"tags={tmp_path}/my data/r.zip/data/1.txt": "tags=data/1.txt",
        "train/seq/gt/gt.txt, line 2": "seq/gt/gt.txt, line 2",
    }.items():
        assert without_paths(text) == short
    plain = "Car/3d/moderate/AP_R40 of /m/01g317 is 1 / 2 on tcp://head:8786/a/b"
    assert without_paths(plain) == plain
