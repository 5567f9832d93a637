"""`detbench check` against the official parsers."""

import gzip
import zipfile

import pytest
import trackeval
from support import KITTI, KITTI_TRACKING, MOT, run, scored, write

from detbench import check_submission

ROW = "Car 0 0 0.5 100 100 200 160 1.5 1.6 4 0 1.6 20 0.3 0.9"
SEQMAP = "0000 empty 000000 000003\n"


def test_check_lists_every_problem_at_once(tmp_path):
    write(
        tmp_path / "kitti/0.txt",
        "\n".join([ROW, ROW[:20], ROW.replace("200", "x"), ROW.replace("0.9", "nan")]),
    )
    write(tmp_path / "kitti/1.txt", b"\xff")
    write(tmp_path / "kitti/2.txt", ROW[:-4])
    found = scored(
        "check", tmp_path / "kitti", "--split", write(tmp_path / "split", "0\n1\n2\n3"), status=2
    )
    places = [
        "0.txt, line 2",
        "0.txt, line 3",
        "0.txt, line 4",
        "1.txt, line 1",
        "no score",
        "3: there is no",
    ]
    assert all(place in problem for place, problem in zip(places, found["problems"], strict=True))
    tracks = write(
        tmp_path / "t.txt",
        "0,1,0,0,9,9,1\n1,1,0,0,9,9,1\n1,1,0,0,9,9,1\n2,-1,0,0,9,9,1\n3,x,0,0,9,9,1",
    )
    assert len(scored("check", tracks, status=2)["problems"]) == 4
    for name, folder in (
        ("kitti", KITTI[1]),
        ("mot", MOT[1]),
        ("kitti-tracking", KITTI_TRACKING[1]),
    ):
        assert run("check", folder).stdout.startswith(f"{name}: ")


def trackeval_accepts(benchmark, folder, zipped=False):
    """Whether TrackEval reads sequence 0000, of three frames, from `folder`/t/data."""
    config = {"GT_FOLDER": str(folder / "gt"), "TRACKERS_FOLDER": str(folder)}
    config |= {"TRACKERS_TO_EVAL": ["t"], "INPUT_AS_ZIP": zipped}
    if benchmark == "mot":
        kind, name = trackeval.datasets.MotChallenge2DBox, "pedestrian"
        truth = write(folder / "gt/0000/gt/gt.txt", "1,1,10,10,50,90,1,1,1\n")
        config |= {"SKIP_SPLIT_FOL": True, "SEQ_INFO": {"0000": 3}}
    else:
        kind, name = trackeval.datasets.Kitti2DBox, "car"
        truth = write(folder / "gt/label_02/0000.txt", f"0 1 {ROW[:-4]}\n")
        write(folder / "gt/evaluate_tracking.seqmap.training", SEQMAP)
    zip_of(folder / "gt/data.zip", "0000.txt", truth.read_text())
    dataset = kind(config)
    try:
        dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("t", "0000"), name)
    except (trackeval.utils.TrackEvalException, ValueError, IndexError):
        return False
    return True


def zip_of(path, name, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, text)
    return path


def problems(benchmark, folder, text):
    write(folder / "t/data/0000.txt", text)
    seqmap = write(folder / "seqmap", SEQMAP) if benchmark != "kitti" else None
    return check_submission(folder / "t/data", benchmark=benchmark, split=seqmap).problems


def assert_one(found, line, cause):
    assert len(found) == 1, found
    assert f"0000.txt, line {line}: " in found[0] and cause in found[0]


MOT_ROWS = "1,1,10,10,50,90,1,-1,-1,-1\n2,1,12,10,50,90,1,-1,-1,-1\n"
KITTI_ROWS = f"0 1 {ROW}\n1 1 {ROW}\n"
TRACKS = {"mot": MOT_ROWS, "kitti-tracking": KITTI_ROWS}
# A changed file, then the line and cause of its problem.
EITHER_REFUSED = {
    "header": (lambda text: "frame,id,x,y,w,h,score\n" + text, 1, "header"),
    "mark": (lambda text: "\ufeff" + text, 1, "byte-order mark"),
    "blank first": (lambda text: "\n" + text, 1, "blank"),
    "blank last": (lambda text: text + "\n", 3, "blank"),
    "spaces last": (lambda text: text + "  \n", 3, "blank"),
    "repeat": (lambda text: text + text.splitlines()[0], 3, "twice, first on line 1"),
}
REFUSED = {
    f"{benchmark} {name}": (benchmark, change(text), line, cause)
    for benchmark, text in TRACKS.items()
    for name, (change, line, cause) in EITHER_REFUSED.items()
} | {
    "class 2": ("mot", MOT_ROWS + "3,1,1,1,5,9,1,2,-1,-1", 3, "column 8"),
    "world x": ("mot", MOT_ROWS + "3,1,1,1,5,9,1,4.7,2.1,0", 3, "column 8"),
    "six columns": ("mot", "1,1,10,10,50,90\n2,1,10,10,50,90\n", 1, "(and 1 more line)"),
    "id -2": ("mot", "1,-2,10,10,50,90,1\n", 1, "id -2 is negative"),
    "frame 0": ("mot", "0,1,10,10,50,90,1\n", 1, "count from 1"),
    "ragged frame": ("mot", MOT_ROWS + "2,2,1,1,5,9,1", 3, "has 7 fields"),
    "two separators": ("mot", MOT_ROWS + "3 1 1 1 5 9 1 -1 -1 -1", 3, "separator ','"),
    "word at the end": ("mot", MOT_ROWS + "3,1,1,1,5,9,1,-1,-1,person", 3, "field 10"),
    "decimal comma": ("mot", "1;1;10;10;50;90;1\n2;1;10,5;10;50;90;1\n", 2, "field 3"),
    "nan": ("mot", "1,1,nan,10,50,90,1\n", 1, "field 3"),
    "past the end": ("kitti-tracking", KITTI_ROWS + f"3 1 {ROW}", 3, "last, which is 2"),
    "frame -1": ("kitti-tracking", KITTI_ROWS + f"-1 1 {ROW}", 3, "count from 0"),
    "type": ("kitti-tracking", KITTI_ROWS + f"2 1 Bus{ROW[3:]}", 3, "'Bus'"),
    "nine fields": ("kitti-tracking", "0 1 Car 0 0 0 100 100 200\n", 1, "has 9 fields"),
}
ACCEPTED = {
    f"{benchmark} {name}": (benchmark, change(text))
    for benchmark, text in TRACKS.items()
    for name, change in {
        "plain": str,
        "empty": lambda text: "",
        "crlf": lambda text: text.replace("\n", "\r\n"),
        "no last newline": str.strip,
        "tabs": lambda text: text.replace(",", "\t").replace(" ", "\t"),
        "padded": lambda text: text.replace(" ", "  ").replace(",", ", "),
    }.items()
} | {
    "seven columns": ("mot", "1,0.0,10,10,50,90,1\n"),
    "class 1.9": ("mot", "1,1,10,10,50,90,1,1.9\n"),
    "trailing comma": ("mot", MOT_ROWS.replace("\n", ",\n")),
    "last frame": ("kitti-tracking", KITTI_ROWS + f"2 1 {ROW}"),
    "no score": ("kitti-tracking", KITTI_ROWS.replace(" 0.9", "")),
    "19 fields": ("kitti-tracking", KITTI_ROWS.replace("\n", " 1 \n")),
    "one untracked": ("kitti-tracking", KITTI_ROWS + f"1 -1 {ROW}\n" * 2),
    "id of two types": ("kitti-tracking", KITTI_ROWS + f"1 1 Pedestrian{ROW[3:]}"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_trackeval_refuses_is_a_problem(case, tmp_path):
    benchmark, text, line, cause = REFUSED[case]
    assert_one(problems(benchmark, tmp_path, text), line, cause)
    assert not trackeval_accepts(benchmark, tmp_path)


@pytest.mark.parametrize("case", ACCEPTED)
def test_what_trackeval_accepts_is_none(case, tmp_path):
    benchmark, text = ACCEPTED[case]
    assert problems(benchmark, tmp_path, text) == []
    assert trackeval_accepts(benchmark, tmp_path)


@pytest.mark.parametrize(
    ("benchmark", "text", "cause"),
    [
        ("kitti-tracking", "0 1 Car 0 0 0 100 100 200 160", "has 10 fields"),
        ("kitti-tracking", f"0 -1 {ROW}\n1 -1 {ROW}", "as empty"),
        ("mot", "1,1e13,10,10,50,90,1", "memory"),
        ("kitti", ROW.replace(" ", ","), "commas"),
        ("kitti", ROW.replace(".", ",").replace(" ", "\t"), "commas"),
        ("kitti", ROW.replace(" ", ";"), "semicolons"),
        ("kitti", "\ufeff" + ROW, "byte-order mark"),
        ("kitti", ROW.replace("Car", '"Car"'), "quotes"),
        ("kitti", ROW[:-4], "no score"),
        # DeepStream's tracker writes an id after the type.
        ("kitti", "car 5 0.0 0 0.0 41.0 100.0 160.0 190.0" + " 0.0" * 7 + " 0.9", "track id"),
    ],
)
def test_what_the_official_formats_rule_out_is_a_problem(benchmark, text, cause, tmp_path):
    assert_one(problems(benchmark, tmp_path, text), 1, cause)


def test_the_devkit_passes_over_headers_and_blank_lines(tmp_path):
    text = "type alpha score\r\n\r\n" + ROW.replace(" ", " \t") + " \r\n\r\n"
    assert problems("kitti", tmp_path, text) == []


def test_numbered_types_leave_the_devkit_nothing_to_score(tmp_path):
    (found,) = problems("kitti", tmp_path, ROW.replace("Car", "0"))
    assert "nothing is scored" in found


@pytest.mark.parametrize("benchmark", TRACKS)
@pytest.mark.parametrize("name", ["0000.txt", "data/0000.txt", "0000.TXT", "0.txt"])
def test_files_must_be_where_trackeval_looks(benchmark, name, tmp_path):
    archive = zip_of(tmp_path / "t/data.zip", name, TRACKS[benchmark])
    found = check_submission(archive, split=["0000"]).problems
    assert trackeval_accepts(benchmark, tmp_path, zipped=True) == (name == "0000.txt")
    assert len(found) == (name != "0000.txt")


def test_a_gzipped_file_is_not_found_by_the_devkit(tmp_path):
    write(tmp_path / "000000.txt.gz", gzip.compress(ROW.encode()))
    (found,) = check_submission(tmp_path).problems
    assert "named 000000.txt" in found


def test_real_submissions_have_no_problem(reference):
    data = reference / "data"
    splits = {
        "kitti-object": data / "kitti-object/val.txt",
        "kitti-tracking": data / "kitti-tracking/evaluate_tracking.seqmap.val",
        "mot": None,
    }
    for folder, split in splits.items():
        paths = [p for p in (data / folder).glob("*.zip") if not p.match("*.gt.zip")]
        assert paths
        for path in (p for p in paths if not p.name.startswith("label")):
            assert check_submission(path, split=split).problems == [], path.name
