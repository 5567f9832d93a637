"""Each known variant, planted on real results, is named as the reason, and no other is."""

import statistics
import zipfile
from itertools import pairwise

import pytest
from support import KITTI, MOT, SAMPLES, codes, load, refusal, run, scored, write

import detbench

FIELDS = ("HOTA", "MOTA", "IDF1", "IDSW")
CAR_AND_PERSON = [
    f"{name}/{metric}/{level}"
    for name in ("Car", "Pedestrian")
    for metric in ("bbox", "3d")
    for level in ("easy", "moderate", "hard")
]


def printed(figures):
    """The figures as a paper has them, for --expect."""
    return ",".join(
        f"{key}={value if isinstance(value, int) else f'{100 * value:.2f}'}"
        for key, value in figures.items()
    )


def reasons(*command, figures):
    found = scored(*command, "--expect", printed(figures), status=1)
    return [(reason["variants"], reason["how"]) for reason in found["reasons"]]


def edited(source, target, change):
    """A copy of a zip of text files, with `change` applied to each one's name and lines."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in (name for name in old.namelist() if name.endswith(".txt")):
            new.writestr(name, "\n".join(change(name, old.read(name).decode().splitlines())))
    return target


@pytest.fixture(scope="module")
def kitti(reference):
    data = reference / "data/kitti-object"
    return "kitti", data / "label_2.zip", data / "frustum-pointnets-a.zip"


def of_openpcdet(reference, ious, points):
    expected = load(reference / "expected/kitti-object/frustum-pointnets-a.openpcdet.json")
    cars = expected[ious]["ap"][points]["Car"]["3d"]
    return {
        f"Car/3d/{level}": ap / 100
        for level, ap in zip(("Easy", "Mod.", "Hard"), cars, strict=True)
    }


@pytest.mark.parametrize(
    ("ious", "points", "variants"),
    [
        ("strict", "R11", ["R11 in place of R40"]),
        ("loose", "R40", ["the loose IoUs"]),
        ("loose", "R11", ["R11 in place of R40", "the loose IoUs"]),
    ],
)
def test_another_row_of_kitti_s_table(ious, points, variants, kitti, reference):
    found = reasons(*kitti, figures=of_openpcdet(reference, ious, points))
    assert [named for named, _ in found] == [variants]


@pytest.mark.parametrize(
    ("removed", "config"),
    [
        (("Van", "Person_sitting"), "no-neighbours"),
        (("DontCare",), "no-dontcare"),
        (("Van", "Person_sitting", "DontCare"), "three-classes-only"),
    ],
)
def test_kitti_labels_without_some_classes(removed, config, kitti, tmp_path):
    def without(name, lines):
        return [line for line in lines if not line.startswith(removed)]

    planted = detbench.evaluate_kitti(edited(kitti[1], tmp_path / "gt.zip", without), kitti[2])
    figures = {key: planted.metrics[f"{key}/AP_R40"] for key in CAR_AND_PERSON}
    assert [how for _, how in reasons(*kitti, figures=figures)] == [f"pass --config {config}"]


def test_another_split_of_kitti(kitti, reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = (reference / "data/kitti-object/val.txt").read_text().split()
    split = write(tmp_path / "ImageSets/mini.txt", "\n".join(frames[::3]))
    (tmp_path / "label_2.zip").write_bytes(kitti[1].read_bytes())
    planted = detbench.evaluate_kitti(*kitti[1:], split=split)
    figures = {key: planted.metrics[f"{key}/AP_R40"] for key in CAR_AND_PERSON}
    found = reasons("kitti", "label_2.zip", kitti[2], figures=figures)
    assert found == [(["the split mini"], "pass --split ImageSets/mini.txt")]


@pytest.fixture(scope="module")
def mot(reference):
    data = reference / "data/mot"
    return "mot", data / "MOT17-train.gt.zip", data / "MOT17-val_half.BoostTrack.zip"


@pytest.fixture(scope="module")
def trackeval(reference):
    return load(reference / "expected/mot/MOT17-val_half.BoostTrack.json")


def combined(result):
    return {field: result.metrics[f"pedestrian/COMBINED/{field}"] for field in FIELDS}


def test_py_motmetrics_figures(mot, reference):
    metrics = load(reference / "expected/motmetrics/MOT17-val_half.BoostTrack.json")["metrics"]
    figures = {field: metrics[f"pedestrian/COMBINED/{field}"] for field in FIELDS[1:]}
    assert reasons(*mot, figures=figures) == [
        (["py-motmetrics' rules"], "pass --protocol motmetrics")
    ]


def test_distractors_kept(mot, reference, tmp_path):
    def only_people(name, lines):
        return [line for line in lines if line.split(",")[7:8] == ["1"]]

    gt = edited(reference / "data/mot/MOT17-val_half.gt.zip", tmp_path / "gt.zip", only_people)
    found = reasons(*mot, figures=combined(detbench.evaluate_mot(gt, mot[2])))
    assert [how for _, how in found] == ["pass --benchmark MOT15"]


@pytest.mark.parametrize("step", [-1, 1])
def test_labels_cut_a_frame_early_or_late(step, mot, trackeval, tmp_path):
    def second_half(name, lines):
        rows = [line.split(",") for line in lines] if name.endswith("gt.txt") else []
        cut = max((int(row[0]) for row in rows), default=0) // 2 + 1 + step
        return [",".join([str(int(r[0]) - cut), *r[1:]]) for r in rows if int(r[0]) > cut]

    gt = edited(mot[1], tmp_path / "gt.zip", second_half)
    planted = detbench.evaluate_mot(gt, mot[2], seqmap=list(trackeval["sequences"]), as_is=True)
    # TrackEval gives 25 and 17 more switches on labels that were cut so.
    assert combined(planted)["IDSW"] == 116 + {-1: 25, 1: 17}[step]
    ((variants, how),) = reasons(*mot, figures=combined(planted))
    assert len(variants) == 1 and f"--shift {step}" in how
    followed = scored(*mot, *how.split()[1:], "--expect", printed(combined(planted)))
    assert all(figure["reproduced"] for figure in followed["expected"])


def test_tripled_videos(mot, trackeval):
    figures = {field: trackeval["combined"][field] for field in FIELDS}
    found = reasons(*mot, figures=figures | {"IDSW": 3 * figures["IDSW"]})
    assert [named for named, _ in found] == [["each video three times"]]


def test_the_mean_of_sequences(mot, trackeval):
    rows = trackeval["sequences"].values()
    figures = {field: statistics.mean(row[field] for row in rows) for field in FIELDS[:3]}
    ((variants, _),) = reasons(*mot, figures=figures)
    assert variants == ["the mean of the sequences in place of the combined row"]


def test_the_second_half_of_whole_results(mot):
    whole = *mot[:2], mot[2].with_name("MOT17-train.DeepSORT.zip")
    planted = detbench.evaluate_mot(*whole[1:], val_half=True)
    assert [how for _, how in reasons(*whole, figures=combined(planted))] == ["pass --val-half"]


def test_trackeval_s_figures_on_bdd100k(reference):
    files = [reference / f"data/bdd100k/BDD100K-val20.{side}.zip" for side in ("gt", "QDTrack")]
    found = reasons("bdd100k", *files, figures={"mMOTA": 0.3463, "mIDF1": 0.5015})
    assert found == [(["TrackEval's rules"], "pass --protocol trackeval")]


def test_no_variant_is_named_that_fits_only_some_figures(mot):
    assert reasons(*mot, figures={"MOTA": 0.74275, "IDF1": 0.80831, "IDs": 108}) == []


def test_figures_on_the_command_line_as_a_paper_writes_them():
    metrics = detbench.evaluate_kitti(*KITTI).metrics
    cars = [metrics[f"Car/3d/{level}/AP_R40"] for level in ("easy", "moderate", "hard")]
    typed = "Car/3d=" + "/".join(f"{100 * ap:.1f}" for ap in cars)
    assert "3 of 3 reproduced" in run("kitti", *KITTI, "--expect", typed).stdout
    assert "known variants" in run("kitti", *KITTI, "--expect", "Car/3d/Mod.=1.5", status=1).stdout
    assert "not a number" in refusal("mot", *MOT, "--expect", "HOTA=high")
    board = "leaderboard", "mot", *MOT, SAMPLES / "mot/jumpy", "--expect"
    assert "ours:HOTA" in refusal(*board, "HOTA=50")
    assert "1 of 1 reproduced" in run(*board, "jumpy:Tracks=" + str(tracks_of("jumpy"))).stdout


def tracks_of(tracker):
    files = (SAMPLES / "mot" / tracker).iterdir()
    return sum(len({row.split(",")[1] for row in path.read_text().split()}) for path in files)


def test_tracks_whose_gaps_were_filled_are_called_interpolated(mot, tmp_path):
    def filled(name, lines):
        rows = sorted(([*map(float, line.split(","))] for line in lines), key=lambda r: r[1::-1])
        added = [
            [a + (b - a) * step / gap for a, b in zip(first, last, strict=True)]
            for first, last in pairwise(rows)
            if first[1] == last[1] and (gap := int(last[0] - first[0])) < 20
            for step in range(1, gap)
        ]
        return [",".join(f"{value:.2f}" for value in row) for row in rows + added]

    assert "interpolated" not in codes(scored(*mot))
    assert "interpolated" in codes(scored(*mot[:2], edited(mot[2], tmp_path / "dti.zip", filled)))


@pytest.mark.parametrize("protocol", ["trackeval", "motmetrics"])
def test_mostly_tracked_as_a_count_or_as_a_share(protocol, tmp_path):
    rows = [f"{frame},{n},{100 * n},0,50,50,1,1,1" for frame in (1, 2) for n in (1, 2, 3)]
    files = (
        write(tmp_path / "gt.txt", "\n".join(rows)),
        write(tmp_path / "r.txt", "\n".join(rows[::3])),
    )
    # One of the three objects is followed throughout, and the others never.
    for figures in ("MT=1,ML=2", "MT=33.3,ML=67%"):
        run("mot", *files, "--protocol", protocol, "--expect", figures)
    assert "in per cent." in run("mot", *files, "--expect", "MOTA=0.333", status=1).stdout
