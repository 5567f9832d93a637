"""The uploads that `check --pack` writes."""

import zipfile

import pytest
from support import codes, refusal, run, scored, write

TEST_VIDEOS = {"MOT17": (1, 3, 6, 7, 8, 12, 14), "MOT20": (4, 6, 7, 8)}
CAR = "Car -1 -1 0 100 100 200 200 1.5 1.6 4 0 1.6 20 0 0.9\n"


def tracks(folder, names):
    for place, name in enumerate(names, 1):
        write(folder / f"{name}.txt", f"1,{place},10,10,40,80,1,-1,-1,-1\n")
    return folder


def packed(folder, *options):
    target = folder.parent / "upload.zip"
    assert "not-verified" in codes(scored("check", folder, "--pack", target, *options))
    with zipfile.ZipFile(target) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("ending", ["", "-FRCNN"])
def test_mot17_gets_three_copies_of_each_video_and_stubs_for_training(ending, tmp_path):
    folder = tracks(tmp_path / "t", [f"MOT17-{n:02}{ending}" for n in TEST_VIDEOS["MOT17"]])
    files = packed(folder)
    assert len(files) == 42 and files["MOT17-02-DPM.txt"] == b""
    for detector in ("DPM", "FRCNN", "SDP"):
        assert files[f"MOT17-03-{detector}.txt"] == (folder / f"MOT17-03{ending}.txt").read_bytes()


def test_mot17_results_of_public_detections_are_never_copied(tmp_path):
    names = [f"MOT17-{n:02}-{d}" for n in TEST_VIDEOS["MOT17"] for d in ("DPM", "FRCNN", "SDP")]
    assert len(set(packed(tracks(tmp_path / "t", names)).values())) == 22
    (tmp_path / "t/MOT17-01-SDP.txt").unlink()
    done = run("check", tmp_path / "t", "--pack", tmp_path / "other.zip", status=2)
    assert "MOT17-01-SDP" in done.stdout and not (tmp_path / "other.zip").exists()


def test_mot20_has_eight_files(tmp_path):
    files = packed(tracks(tmp_path / "t", [f"MOT20-{n:02}" for n in TEST_VIDEOS["MOT20"]]))
    assert sorted(files) == [f"MOT20-0{n}.txt" for n in range(1, 9)]


def test_dancetrack_lies_in_a_folder_and_sportsmot_at_the_root(tmp_path):
    folder = tracks(tmp_path / "dance", [f"dancetrack{n:04}" for n in range(1, 101)])
    files = packed(folder)
    assert len(files) == 35 and "tracker/dancetrack0003.txt" in files
    assert list(packed(tracks(tmp_path / "sport", ["v_abc_c001"]))) == ["v_abc_c001.txt"]


def test_kitti_gets_an_empty_file_for_a_frame_without_results(tmp_path):
    for frame in range(1, 7518):
        write(tmp_path / f"t/{frame:06}.txt", CAR)
    files = packed(tmp_path / "t")
    assert len(files) == 7518 and (files["000000.txt"], files["007517.txt"]) == (b"", CAR.encode())


def test_results_for_another_set_or_with_a_problem_are_not_packed(tmp_path):
    for frame in range(1, 7000, 2):
        write(tmp_path / f"val/{frame:06}.txt", CAR)
    run("check", tmp_path / "val", "--pack", tmp_path / "a.zip", status=2)
    folder = tracks(tmp_path / "t", ["v_abc_c001"])
    write(folder / "v_abc_c002.txt", "0,1,10,10,40,80,1,-1,-1,-1\n")
    run("check", folder, "--pack", tmp_path / "a.zip", status=2)
    assert "SportsMOT" in refusal("check", tracks(tmp_path / "u", ["yard"]), "--pack", "a.zip")
    assert not (tmp_path / "a.zip").exists()


def test_results_on_the_training_set_are_counted_but_not_packed(tmp_path):
    folder = tracks(tmp_path / "t", ["MOT20-01", "MOT20-02"])
    said = run("check", folder, "--pack", tmp_path / "upload.zip", status=2).stdout
    assert "wants 4 more files" in said and "test set" in said and "2 files, 2 boxes" in said
    assert not (tmp_path / "upload.zip").exists()
