"""Files as people really save them, damaged files, and the limits."""

import gzip
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from support import (
    COCO,
    CONFIGS,
    KITTI,
    KITTI_TRACKING,
    MOT,
    SAMPLES,
    VOC,
    refusal,
    run,
    scored,
    write,
)

import detbench
from detbench.cli import cli

ROW = "Car 0 0 0.5 100 100 200 160 1.5 1.6 4 0 1.6 20 0.3 0.9"
FRAME = [folder / "000001.txt" for folder in KITTI]
READERS = {
    "kitti": FRAME,
    "mot": [MOT[0] / "street-1/gt/gt.txt", MOT[1] / "street-1.txt"],
    "kitti-tracking": [folder / "0000.txt" for folder in KITTI_TRACKING],
}
SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n,,,\n"),
    "no final newline": str.rstrip,
    "tabs": lambda text: text.replace(" ", "\t"),
    "runs of spaces": lambda text: "  " + text.replace(" ", "   ").replace("\n", " \n"),
    "commas": lambda text: text.replace(" ", ", ").replace("\n", ",\n"),
    "semicolons": lambda text: text.replace(" ", ";"),
    "quotes": lambda text: "".join(
        '"' + line.replace(" ", '","') + '"\n' for line in text.splitlines()
    ),
    "decimal commas": lambda text: text.replace(" ", ";").replace(".", ","),
    "decimal commas and tabs": lambda text: text.replace(" ", "\t").replace(".", ","),
    "upper case": str.upper,
    "whole floats": lambda text: text.replace(" 1 ", " 1.0 ").replace("\n1 ", "\n+1e0 "),
    "title and header": lambda text: "My results, final\nframe id x1 y1 x2 y2 e\n" + text,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("command", READERS)
def test_harmless_spellings_change_nothing(command, spelling, tmp_path):
    def copies(folder, change):
        texts = [path.read_text().replace(",", " ") for path in READERS[command]]
        return [
            write(tmp_path / folder / side / "0.txt", change(t))
            for side, t in zip("ab", texts, strict=True)
        ]

    clean, odd = (
        scored(command, *copies(*each)) for each in (("clean", str), ("odd", SPELLINGS[spelling]))
    )
    assert (odd["metrics"], odd["signature"]) == (clean["metrics"], clean["signature"])


def test_archives_and_nested_folders(tmp_path):
    nested = shutil.copytree(KITTI[1], tmp_path / "run/submit")
    for stray in ("submit/.DS_Store", "__MACOSX/submit/._000001.txt", "submit/._000002.txt"):
        write(tmp_path / "run" / stray, b"\xff\x00")
    write(tmp_path / "run/eval_results.txt", "AP 1 2 3")
    packed = nested / "000005.txt"
    archive = shutil.make_archive(tmp_path / "results", "zip", tmp_path / "run")
    write(packed.with_suffix(".txt.gz"), gzip.compress(packed.read_bytes()))
    packed.unlink()
    assert (
        scored("kitti", KITTI[0], archive)
        == scored("kitti", KITTI[0], tmp_path / "run")
        == scored("kitti", *KITTI)
    )
    assert "several folders" in refusal("kitti", KITTI[0], SAMPLES / "lidar")


@pytest.mark.parametrize("line", [1, 3])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROW[:30], "has 9 fields"),
        ("Car", "has 1 field"),
        (ROW[:-4], "has no score"),
        (ROW + " 1 2", "has 18 fields"),
        (ROW.replace("200", "wide"), "field 7 (x2) is 'wide', not a number"),
        (ROW.replace("0.9", "NaN"), "field 16 (score) is nan, not a finite number"),
        (ROW.replace("0.3", "1e999"), "not a finite number"),
        ("Car" + " nan" * 15, "finite number"),
        (ROW.replace(".", ","), "decimal commas"),
        (ROW.replace(" ", ",").replace("200", ""), "empty field"),
        (ROW.replace("Car", "fire truck") + " 1 2", "class name holds a space"),
        ("0 1 " + ROW, "looks like KITTI tracking"),
        ("0,2,298.3,165.1,458.2,293.4,8.2,1.9,1.8,4.7,-4.5,1.8,13.5,-2.1,-1.7", "AB3DMOT"),
        ("10 2 -1 4 1.6 1.5 0.3 Car", "OpenPCDet"),
        (ROW + " " * 20_000 + "1", "limit of 10,000 bytes"),
    ],
    ids=range(15),
)
def test_a_bad_row_is_named_with_file_line_and_cause(row, cause, line, tmp_path):
    rows = [ROW, "", ROW]
    rows[line - 1] = row
    message = refusal("kitti", FRAME[0], write(tmp_path / "bad.txt", "\r\n".join(rows)))
    assert f"bad.txt, line {line}: " in message
    assert cause in message


def test_other_kinds_of_file_are_named(tmp_path):
    assert "UTF-8" in refusal("kitti", FRAME[0], write(tmp_path / "a.txt", ROW.encode("utf-16")))
    assert "tracklets" in refusal(
        "kitti", write(tmp_path / "x/tracklet_labels.xml", "<a/>").parent, KITTI[1]
    )
    assert "not a zip" in refusal("kitti", KITTI[0], write(tmp_path / "a.zip", "PK"))
    assert "no such file" in refusal("kitti", KITTI[0], tmp_path / "absent")
    assert "no frame in common" in refusal(
        "kitti", KITTI[0], write(tmp_path / "y/other.txt", ROW).parent
    )


def damaged(rng, data):
    pieces = [
        b"",
        b"\n",
        b",",
        b" ",
        b'"',
        b"-",
        b"nan",
        b"1e308",
        b"-1e308",
        b"9" * 25,
        b"\x00",
        b"\xff",
        b"[",
        b"}",
        b"<",
        b"0",
    ]
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(data) + 1)
        piece = pieces[rng.integers(len(pieces))] if rng.random() < 0.8 else rng.bytes(2)
        data = (
            data[:start]
            + piece
            + data[start + rng.choice([0, 1, 4, 40, 10**6], p=[0.3, 0.3, 0.2, 0.15, 0.05]) :]
        )
    return data


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    run("kitti", *FRAME, "--save", folder / "a.run", "--json", folder / "a.json")
    run("convert", "kitti", "gt", FRAME[0], folder / "gt.parquet")
    run("convert", "kitti", "results", FRAME[1], folder / "results.parquet")
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(FRAME[1], FRAME[1].name)
    write(folder / "a.txt.gz", gzip.compress(FRAME[1].read_bytes()))
    return folder


def fuzz_targets(stored):
    """By reader: a sound file, and a command in which None stands for its damaged copy."""
    yolo = ["--yolo", "score-last", "--names"]
    names, predictions = SAMPLES / "yolo/classes.names", SAMPLES / "yolo/predictions/000001.txt"
    targets = {
        f"{command} {side}": (files[side], [command, *files[:side], None, *files[side + 1 :]])
        for command, files in (
            READERS | {"coco": COCO, "voc": [VOC[0] / "000001.xml", VOC[1] / "000001.txt"]}
        ).items()
        for side in (0, 1)
    }
    return targets | {
        "ab3dmot": (
            READERS["kitti-tracking"][1],
            ["kitti-tracking", READERS["kitti-tracking"][0], None, "--protocol", "ab3dmot"],
        ),
        "check": (READERS["mot"][1], ["check", None]),
        "yolo": (predictions, ["coco", COCO[0], None, *yolo, names]),
        "table": (
            SAMPLES / "classifier.csv",
            ["classify", None, "--label", "is_car", "--score", "p_car"],
        ),
        "config": (CONFIGS / "kitti-official.toml", ["kitti", *FRAME, "--config", None]),
        "split": (SAMPLES / "kitti/val.txt", ["kitti", *KITTI, "--split", None, "--no-diagnose"]),
        "tags": (SAMPLES / "kitti/tags.csv", ["kitti", *FRAME, "--slice", "tags={}"]),
        "region": (SAMPLES / "kitti/lane.wkt", ["kitti", *FRAME, "--slice", "region={}"]),
        "gate": (
            CONFIGS / "gate.toml",
            ["compare", stored / "a.json", stored / "a.json", "--gate", None],
        ),
        "run": (stored / "a.run", ["compare", stored / "a.run", None]),
        "json": (stored / "a.json", ["compare", None, stored / "a.run"]),
        "parquet": (stored / "results.parquet", ["kitti", stored / "gt.parquet", None]),
        "zip": (stored / "a.zip", ["kitti", FRAME[0], None]),
        "gzip": (stored / "a.txt.gz", ["kitti", FRAME[0], None]),
    }


@pytest.mark.parametrize("reader", fuzz_targets(SAMPLES))
def test_fuzzed_files_end_in_a_result_or_our_own_error(reader, stored, tmp_path):
    sound, arguments = fuzz_targets(stored)[reader]
    rng, path = np.random.default_rng(list(reader.encode())), tmp_path / sound.name
    command = [str(path) if each is None else str(each).format(path) for each in arguments]
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", "40"))):
        write(path, damaged(rng, sound.read_bytes()))
        done = CliRunner().invoke(cli, command, catch_exceptions=False)
        assert done.exit_code in (0, 2) or reader == "gate"
        assert "DETBENCH_TRACEBACK" not in done.stderr, done.stderr


def capped(*arguments):
    """Run the command with 3 GiB of data and a minute of processor time."""
    limits = "import resource as r; r.setrlimit(r.RLIMIT_DATA, (3 << 30,) * 2)"
    limits += "; r.setrlimit(r.RLIMIT_CPU, (60, 60))"
    program = f"{limits}; from detbench.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True
    )


def past_a_limit(kind, folder):
    """A command whose input is past one documented limit."""
    track = write(folder / "gt.txt", "1,1,0,0,9,9")
    if kind == "file":
        os.truncate(write(folder / "huge.txt", ""), 2**30 + 1)
        return "mot", track, folder / "huge.txt"
    if kind == "gzip":
        return "mot", track, write(folder / "bomb.txt.gz", gzip.compress(bytes(2**24)) * 200)
    if kind == "zip":
        with zipfile.ZipFile(folder / "bomb.zip", "w") as archive:
            archive.writestr("gt.txt", "")
            archive.infolist()[0].file_size = 9 << 30
        return "mot", track, folder / "bomb.zip"
    if kind == "depth":
        (folder / "loop").symlink_to(folder)
        return "mot", track, folder
    rows = {
        "line": "1," * 10**7,
        "frame": "1000000001,1,0,0,9,9",
        "boxes": "".join(f"1,{n},{n * 10},0,9,9\n" for n in range(10_001)),
        "pairs": "".join(f"1,{n},0,0,9,9\n" for n in range(10_000)),
    }[kind]
    return "mot", *[write(folder / "rows.txt", rows)] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize(
    "kind", ["file", "gzip", "zip", "depth", "line", "frame", "boxes", "pairs"]
)
def test_input_past_a_limit_is_refused_within_a_memory_and_time_cap(kind, tmp_path):
    done = capped(*past_a_limit(kind, tmp_path))
    assert done.returncode == 2
    assert "limit" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("kind", ["a new id on every box", "most boxes", "most pairs"])
def test_input_at_a_limit_is_scored_within_the_cap(kind, tmp_path):
    frames, boxes, step = {
        "a new id on every box": (1000, 100, 5),
        "most boxes": (1, 10_000, 2),
        "most pairs": (1, 1000, 0),
    }[kind]
    rows = "".join(
        f"{n // boxes + 1},{n},{n % boxes * step},0,9,9\n" for n in range(frames * boxes)
    )
    done = capped("mot", *[write(tmp_path / "rows.txt", rows)] * 2, "--json", "-")
    assert '"pedestrian/COMBINED/IDF1": 1.0' in done.stdout, done.stderr


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    target, result = write(tmp_path / "a.run", "old"), detbench.evaluate_kitti(*FRAME)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(detbench.DetbenchError, match="No space"):
        detbench.save_run(result, target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"box2d": [[0, 0, 1]]}, "shape"),
        ({"box2d": [[0, 0, 1, np.inf]]}, "finite"),
        ({"box2d": [[0, 0, 1, 1]], "score": [1, 2]}, "2 rows"),
        ({"box2d": [[0, 0, 1, 1]], "id": [1.5]}, "whole"),
        ({"box2d": [[0, 0, 1, 1]], "frames": [3]}, "not among"),
        ({}, "box2d"),
    ],
)
def test_bad_arrays_are_named(columns, words):
    with pytest.raises(detbench.DetbenchError, match=words):
        detbench.Boxes.from_arrays([0], ["Car"], **columns)
