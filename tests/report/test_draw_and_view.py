"""The figures of `draw`, and the recordings of `view`."""

import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image
from rerun.chunk import RrdReader
from support import (
    DOTA,
    KITTI,
    KITTI_TRACKING,
    MOT,
    MOTS,
    NUSCENES,
    SAMPLES,
    WORSE,
    refusal,
    run,
)

import detbench

ROOT = SAMPLES / "kitti"
KINDS = {"#0072b2": "tp", "#d55e00": "fn", "#a3247a": "fp"}


def drawn(axes):
    colours = (to_hex(c.get_color()[0]) for c in axes.collections if hasattr(c, "get_segments"))
    return Counter(KINDS[colour] for colour in colours if colour in KINDS)


def counts_of(result, frame, **options):
    rows = [row for row in result.table("frames", **options).to_pylist() if row["frame"] == frame]
    return +Counter({name: sum(row[name] for row in rows) for name in ("tp", "fp", "fn")})


def test_a_frame_has_the_official_boxes_on_the_image_and_over_the_points():
    runs = detbench.evaluate_kitti(*KITTI), detbench.evaluate_kitti(*WORSE)
    figure = detbench.draw(detbench.compare(*runs, resamples=0), frame=29, data=ROOT, cutoff=0.5)
    images, above = figure.axes[:2], figure.axes[2:]
    for result, image, ground in zip(runs, images, above, strict=True):
        assert drawn(image) == drawn(ground) == counts_of(result, "000029", cutoff=0.5)
        assert image.images[0].get_array().shape == (375, 1242, 3)
        assert len(ground.collections[0].get_offsets()) > 1000
    assert "lost" in " ".join(text.get_text() for text in above[1].texts)
    assert above[0].get_xlim() == above[1].get_xlim()
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_projected_box_lies_on_its_image_box():
    result = detbench.evaluate_kitti(KITTI[0], KITTI[1])
    image = detbench.draw(result, frame="000029", data=ROOT, cutoff=2).axes[0]
    ends = [np.vstack(lines.get_segments()) for lines in image.collections]
    hulls = sorted(
        np.r_[e.min(axis=0), e.max(axis=0)].clip(0, (1242, 375) * 2).tolist() for e in ends
    )
    labels = np.loadtxt(KITTI[0] / "000029.txt", usecols=range(4, 8))
    # The sample's 3D boxes are rounded to a centimetre.
    assert np.array(hulls) == pytest.approx(np.array(sorted(labels.tolist())), abs=1.5)


def test_a_strip_goes_from_the_old_id_through_the_gap_to_the_new_one():
    gt = [[frame, 7, 10 + frame, 0, 40, 90] for frame in range(1, 41)]
    dt = [[f, 1 + (f > 10) + (f > 30), *box] for f, _, *box in gt if not 10 < f < 16]
    steady, broken = detbench.evaluate_mot(gt, gt, as_is=True), detbench.evaluate_mot(gt, dt)
    figure = detbench.draw(steady, broken, id=7)
    titles = [axes.get_title().removeprefix("frame ") for axes in figure.axes]
    assert titles[:5] == [f"{frame}: track 7" for frame in (7, 10, 13, 16, 19)]
    assert titles[5:] == ["7: track 1", "10: track 1", "13: missed", "16: track 2", "19: track 2"]
    old, new = (to_hex(figure.axes[n].collections[-1].get_color()[0]) for n in (6, 8))
    assert old != new
    assert "frame 31: track 3" in [
        a.get_title() for a in detbench.draw(broken, id=7, frame=28).axes
    ]


@pytest.mark.parametrize(
    ("command", "options", "suffix", "start"),
    [
        (["nuscenes", *NUSCENES], [], "pdf", b"%PDF"),
        (["dota", *DOTA], [], "svg", b"<?xml"),
        (["mots", *MOTS], ["--sequence", 1, "--frame", 2], "png", b"\x89PNG"),
        (
            ["kitti-tracking", *KITTI_TRACKING, "--protocol", "3d"],
            ["--sequence", "0000", "--id", 1],
            "pdf",
            b"%PDF",
        ),
    ],
)
def test_any_saved_run_is_drawn(command, options, suffix, start, tmp_path):
    run(*command, "--save", tmp_path / "a.run")
    run("draw", tmp_path / "a.run", *options, "--out", tmp_path / f"a.{suffix}")
    assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)


def test_what_cannot_be_drawn_is_refused_with_the_cause(tmp_path):
    boxes, tracks, out = tmp_path / "a.run", tmp_path / "b.run", ("--out", tmp_path / "a.png")
    run("kitti", *KITTI, "--save", boxes, "--json", tmp_path / "a.json")
    run("mot", *MOT, "--save", tracks)
    for arguments, words in [
        ([boxes, "--frame", 99], "no box in a frame 99; its frames are 000000"),
        ([boxes, "--id", 1], "of detection"),
        ([boxes, "--frame", 3, "--data", ROOT], "no picture or scan of frame 000003"),
        ([boxes, "--data", MOT[0]], "no picture or scan named after a frame"),
        ([boxes, tracks], "differ in their settings"),
        ([tracks, "--frame", 9], "pass --sequence"),
        ([tracks, "--sequence", "street-1", "--id", 99], "the ids are 1, 2"),
        ([tracks, "--sequence", "lane"], "it has street-1"),
        ([tmp_path / "a.json"], "keeps no boxes"),
    ]:
        assert words in refusal("draw", *arguments, *out)
    assert "png, svg or pdf" in refusal("draw", boxes, "--out", tmp_path / "a.gif")
    picture = shutil.copytree(ROOT / "image_2", tmp_path / "images") / "000029.png"
    assert "also an input" in refusal("draw", boxes, "--data", picture.parent, "--out", picture)
    assert not out[1].exists()


def test_curves_are_figures_in_per_cent():
    figure = detbench.plots(detbench.evaluate_kitti(*KITTI))["pr-Car-3d"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    (axes,) = figure.axes
    assert (axes.get_xlabel(), axes.get_xticklabels()[-1].get_text()) == ("recall (%)", "100")


@pytest.fixture
def rerun(tmp_path, monkeypatch):
    """Runs Rerun's own program, with settings of its own and no usage data."""
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)

    def program(*arguments):
        command = [Path(sys.executable).with_name("rerun"), *arguments]
        return subprocess.run(
            command, check=True, capture_output=True, text=True, timeout=120
        ).stdout

    program("analytics", "disable")
    return program


def test_a_recording_is_written_without_a_display(rerun, tmp_path):
    run("mot", MOT[0], SAMPLES / "mot/jumpy", "--save", tmp_path / "a.run")
    if sys.platform == "linux":
        assert "--out FILE.rrd" in refusal("view", tmp_path / "a.run")
    said = run(
        "view", tmp_path / "a.run", "--sequence", "street-2", "--out", tmp_path / "a.rrd"
    ).stderr
    assert "frames of street-2" in said
    rerun("rrd", "verify", tmp_path / "a.rrd")


def test_a_recording_has_the_official_boxes_and_a_step_for_each_frame_with_errors(rerun, tmp_path):
    result = detbench.evaluate_kitti(*KITTI)
    detbench.view(result, out=tmp_path / "a.rrd", cutoff=0.5)
    boxes, steps = Counter(), set()
    for chunk in RrdReader(tmp_path / "a.rrd").stream():
        table = chunk.to_record_batch()
        if "Boxes3D:centers" in table.column_names:
            boxes[chunk.entity_path.rpartition("/")[2]] += len(table["Boxes3D:centers"].flatten())
        steps |= set(table["error"].to_pylist()) if "error" in table.column_names else set()
    rows = result.table("frames", cutoff=0.5).to_pylist()
    totals = [sum(row[name] for row in rows) for name in ("tp", "fp", "fn")]
    assert [boxes[name] for name in ("true_positive", "false_positive", "miss")] == totals
    assert steps == set(range(1, 1 + len({row["frame"] for row in rows if row["fp"] + row["fn"]})))


def test_a_recording_has_the_scan_and_a_camera_that_sees_it_as_the_calibration_does(
    rerun, tmp_path
):
    detbench.view(detbench.evaluate_kitti(*WORSE), out=tmp_path / "a.rrd", data=ROOT)
    logged = {}
    for chunk in RrdReader(tmp_path / "a.rrd").stream():
        table = chunk.to_record_batch()
        logged |= {name: table[name][0].as_py() for name in table.column_names if ":" in name}
    assert len(logged["Points3D:positions"]) == (ROOT / "velodyne/000029.bin").stat().st_size // 16
    assert bytes(logged["EncodedImage:blob"][0]) == (ROOT / "image_2/000029.png").read_bytes()
    # Rerun keeps a matrix column by column.
    assert logged["Pinhole:image_from_camera"] == [
        pytest.approx([720, 0, 0, 0, 720, 0, 610, 173, 1])
    ]


def test_an_image_is_found_by_cocos_file_name_and_not_by_its_id(tmp_path):
    images = [{"id": n, "file_name": f"{n + 1}.png"} for n in range(2)]
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}
    labels = {
        "images": images,
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [box | {"id": 1, "area": 81}],
    }
    detbench.save_run(detbench.evaluate_coco(labels, [box | {"score": 1}]), tmp_path / "a.run")
    for n in range(2):
        Image.new("RGB", (20 + n, 20)).save(tmp_path / f"{n + 1}.png")
    for frame in (1, "2.png"):
        figure = detbench.draw(tmp_path / "a.run", frame=frame, data=tmp_path)
        assert figure.axes[0].images[0].get_array().shape == (20, 21, 3)


@pytest.mark.parametrize(("val_half", "width"), [(False, 101), (True, 117)])
def test_the_second_half_of_a_video_is_drawn_on_its_own_pictures(val_half, width, tmp_path):
    (folder := tmp_path / "street-1/img1").mkdir(parents=True)
    for frame in range(1, 31):
        Image.new("RGB", (100 + frame, 20)).save(folder / f"{frame:06}.jpg")
    gt = [[frame, 1, frame, 0, 9, 9] for frame in range(1, 31)]
    # Of 30 frames, the split leaves out 16.
    result = detbench.evaluate_mot(
        {"street-1": gt}, {"street-1": gt[16 * val_half :]}, val_half=val_half
    )
    (axes,) = detbench.draw(result, sequence="street-1", frame=1, data=tmp_path).axes
    assert axes.images[0].get_array().shape == (20, width, 3)
