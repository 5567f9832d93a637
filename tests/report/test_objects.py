"""The list of objects in a page, its links and its player, in a browser."""

import json
import re
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from pycocotools.mask import encode
from support import (
    ARGOVERSE2,
    COCO,
    CONFIGS,
    DOTA,
    KITTI,
    KITTI_TRACKING,
    LVIS,
    MOT,
    MOTS,
    NUSCENES,
    NUSCENES_TRACKING,
    SAMPLES,
    VOC,
    WAYMO,
    WORSE,
    refusal,
    run,
    scored,
    squares,
    write,
)

import detbench
from detbench.report import browser
from detbench.report.judging import judged
from detbench.report.timelines import timelines

WIDTHS = pytest.mark.parametrize("width", [1280, 390])
JUMPY = MOT[0], SAMPLES / "mot/jumpy"
# Draws every frame, and counts the boxes of each kind in the last run's main view.
DRAWN = """() => {
  const [browser, counts] = [browsers[0], {}];
  browser.set.frames.forEach((_, frame) => {
    browser.show(frame);
    const figure = [...browser.stage.querySelectorAll("figure")].at(-1);
    for (const box of figure.querySelectorAll(`svg.${browser.set.is3d ? "above" : "image"} .box`)) {
      counts[box.classList[1]] = (counts[box.classList[1]] ?? 0) + 1;
    }
  });
  return counts;
}"""


def listed(page):
    return int(
        re.search(r"of ([\d,]+) objects", page.locator(".tally").inner_text())[1].replace(",", "")
    )


def choose(page, **filters):
    for name, value in filters.items():
        page.locator(".browser").get_by_label(name, exact=True).select_option(value)


def labels_of(folder):
    """Each label of a KITTI folder by its frame and line."""
    return {
        (path.stem, line): row.split()
        for path in folder.iterdir()
        for line, row in enumerate(path.read_text().splitlines(), 1)
    }


@WIDTHS
def test_from_a_filter_to_a_frame(width, opened, tmp_path):
    run(
        "kitti",
        *WORSE,
        "--cutoff",
        0.8,
        "--html",
        tmp_path / "a.html",
        "--objects",
        tmp_path / "o.parquet",
    )
    rows, labels = pq.read_table(tmp_path / "o.parquet").to_pylist(), labels_of(WORSE[0])
    missed = [(r["frame"], r["label_row"]) for r in rows if r["outcome"] == "miss"]
    near = [
        place
        for place in missed
        if labels[place][0] == "Pedestrian" and np.hypot(*map(float, labels[place][11:14:2])) <= 20
    ]
    page = opened(tmp_path / "a.html", width)
    choose(page, **{"class": "Pedestrian", "outcome": "miss"})
    page.get_by_label("distance to").fill("20")
    assert listed(page) == len(near) > 2
    page.locator(".listed tbody tr").nth(2).click()
    frame, line = near[2]
    assert page.locator(".stage figcaption").inner_text().startswith(f"Frame {frame}:")
    marked = page.locator(".stage svg.close .box.miss.marked")
    assert marked.text_content().startswith(f"Pedestrian label, row {line}: miss")
    expect(page.locator(".stage .panels")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    # The address brings a colleague to the same list and object.
    page.reload()
    expect(page.locator(".status")).to_contain_text(f"Pedestrian label, row {line}: miss")
    assert listed(page) == len(near)


def test_each_filter_agrees_with_the_tables(opened, tmp_path):
    result = detbench.evaluate_kitti(*KITTI, slices=["occlusion"])
    result = detbench.explain(result, cutoff=0.3)
    detbench.write_html(result, tmp_path / "a.html")
    rows, page = result.table("objects", cutoff=0.3).to_pylist(), opened(tmp_path / "a.html")
    choose(page, outcome="match", slice="occlusion=1")
    assert (
        listed(page) == sum(r["outcome"] == "match" and r["label_occlusion"] == 1 for r in rows) > 0
    )
    choose(page, outcome="false_positive", slice="", cause="background")
    page.get_by_label("score from").fill("0.4")
    page.get_by_label("size from").fill("40")
    sure = [r for r in rows if r["cause"] == "background" and r["score"] >= 0.4]
    assert listed(page) == sum((r["x2"] - r["x1"]) * (r["y2"] - r["y1"]) >= 40**2 for r in sure) > 0

    cells = page.locator(".sheet", has_text="true \\ predicted").locator("td a")
    assert cells.count() > 6
    for cell in cells.all():
        cell.click()
        expect(page.locator(".tally")).to_contain_text(f"of {cell.inner_text()} objects that are")
    row = page.locator(".sheet", has_text="Errors by cause").locator(
        "tr", has_text=re.compile("^Carlocal")
    )
    row.locator("a").click()
    false, misses = map(int, row.locator("td").all_inner_texts()[2:4])
    expect(page.locator(".tally")).to_contain_text(f"of {false + misses} objects,")
    page.locator("figure.matrix .nsewdrag").click(position={"x": 20, "y": 20}, force=True)
    expect(page.locator(".tally")).to_contain_text("that are Car and predicted as Car")


@pytest.mark.parametrize(
    "command",
    [
        ["kitti", *KITTI],
        ["coco", *COCO],
        ["voc", *VOC],
        ["dota", *DOTA],
        ["lvis", *LVIS],
        ["nuscenes", *NUSCENES],
        ["waymo", *WAYMO],
        ["argoverse2", *ARGOVERSE2],
    ],
    ids=lambda command: command[0],
)
def test_the_detections_drawn_are_the_official_counts(command, opened, tmp_path):
    document = scored(*command, "--explain", "--cutoff", 0.4, "--html", tmp_path / "a.html")
    # Centre distances call their usual curve after its class alone.
    usual = f"[^/]*(/{re.escape(document['explanation']['view'])})?"
    counts = [sizes for name, sizes in document["counts"].items() if re.fullmatch(usual, name)]
    drawn = Counter(opened(tmp_path / "a.html").evaluate(DRAWN))
    official = [sum(of_class[name] for of_class in counts) for name in ("tp", "tp", "fp", "fn")]
    assert [drawn[kind] for kind in ("hit", "label", "false", "miss")] == official


@pytest.mark.parametrize(
    "command",
    [["mot", *JUMPY], ["kitti-tracking", *KITTI_TRACKING, "--protocol", "3d"], ["mots", *MOTS]],
    ids=lambda command: command[0],
)
def test_the_tracks_drawn_are_the_official_counts(command, opened, tmp_path):
    metrics = scored(*command, "--html", tmp_path / "a.html")["metrics"]
    own = {key: value for key, value in metrics.items() if "_averaged/" not in key}
    tp, fp, fn, switches = (
        sum(value for key, value in own.items() if key.endswith(f"/COMBINED/{field}"))
        for field in ("CLR_TP", "CLR_FP", "CLR_FN", "IDSW")
    )
    drawn = Counter(opened(tmp_path / "a.html").evaluate(DRAWN))
    assert [drawn[kind] for kind in ("hit", "switch", "false", "miss")] == [
        tp - switches,
        switches,
        fp,
        fn,
    ]


@pytest.mark.parametrize(
    ("name", "sides"), [("nuscenes-tracking", NUSCENES_TRACKING), ("waymo-tracking", WAYMO)]
)
def test_every_outcome_of_a_driving_tracker_has_a_box(name, sides):
    result = detbench.evaluate(name, *sides)
    boxes = judged(result)
    outcomes = Counter(result.table("objects")["outcome"].to_pylist())
    placed = np.bincount(boxes.kind[np.isfinite(boxes.boxes["box3d"][:, 0])], minlength=4)
    assert placed[:4].tolist() == [
        outcomes[n] for n in ("match", "switch", "miss", "false_positive")
    ]


def test_a_mask_is_drawn_pixel_for_pixel(opened, tmp_path):
    pixels = np.zeros((40, 60), np.uint8, order="F")
    pixels[5:30, 10:20] = pixels[20:, 20:45] = 1
    row = f"1 2001 2 40 60 {encode(pixels)['counts'].decode()}\n"
    run(
        "mots",
        write(tmp_path / "gt.txt", row),
        write(tmp_path / "dt.txt", row),
        "--html",
        tmp_path / "a.html",
    )
    path = opened(tmp_path / "a.html").locator(".stage svg.image .mask.hit").get_attribute("d")
    drawn = np.zeros_like(pixels)
    for x, y, length in re.findall(r"M(\d+)\.5 (\d+)v(\d+)", path):
        drawn[int(y) : int(y) + int(length), int(x)] = 1
    assert (drawn == pixels).all()


@pytest.fixture
def two_switches(tmp_path):
    """Object 1 passes from track 10 to 11 at frame 4, and object 2 from 20 to 21 at frame 8."""
    gt = [[frame, n, 100 * n, 0, 40, 90] for frame in range(1, 13) for n in (1, 2)]
    dt = [[frame, 10 * n + (frame >= 4 * n), *box] for frame, n, *box in gt]
    detbench.write_html(detbench.evaluate_mot(gt, dt), tmp_path / "a.html")
    return tmp_path / "a.html"


@pytest.mark.parametrize(
    ("opened", "how"), [(False, "click"), (True, "tap"), (False, "keys")], indirect=["opened"]
)
def test_from_switch_to_switch(opened, how, two_switches):
    page = opened(two_switches, 390 if how == "tap" else 1280)

    def press(name, key):
        button = page.get_by_role("button", name=name, exact=True)
        button.press(key) if how == "keys" else getattr(button, how)()

    page.get_by_label("frame slider").fill("0")
    press("next switch", "n")
    press("next switch", "n")
    status = page.locator(".status")
    expect(status).to_contain_text(
        "Switch 2 of 2. Marked: pedestrian object 2, from track 20 to track 21"
    )
    assert "frame 8:" in page.locator(".stage figcaption").inner_text()
    press("previous switch", "p")
    expect(status).to_contain_text("object 1, from track 10 to track 11")
    press("previous frame", "ArrowLeft")
    expect(status).to_contain_text("object 1, track 10,")
    page.keyboard.press(" ") if how == "click" else press("Play", " ")
    expect(page.locator(".stage figcaption")).to_contain_text("frame 12:")
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_what_a_tracking_page_names_is_a_link(opened, two_switches):
    page = opened(two_switches)
    page.locator(".answer li", has_text="worst-tracked").get_by_role("link").click()
    expect(page.get_by_label("object id")).to_have_value("2")
    page.locator(".sheet", has_text="what happened").get_by_role(
        "link", name="4", exact=True
    ).click()
    expect(page.locator(".status")).to_contain_text("object 1, from track 10 to track 11")
    page.locator(".spells .switch").first.click()
    expect(page.locator(".status")).to_contain_text("object 2, from track 20 to track 21")


def failed_night(tmp_path, *options):
    suite = f"""
        [datasets.streets]
        benchmark = "kitti"
        gt = {json.dumps(str(KITTI[0]))}
        data = {json.dumps(str(SAMPLES / "kitti"))}
        [datasets.crossings]
        benchmark = "mot"
        gt = {json.dumps(str(MOT[0]))}
        [models.ours.results]
    """
    for status, (boxes, tracks) in enumerate([(KITTI, MOT), (WORSE, JUMPY)]):
        results = f"streets = {json.dumps(str(boxes[1]))}\ncrossings = {json.dumps(str(tracks[1]))}"
        path = write(tmp_path / "suite.toml", suite + results)
        run(
            "nightly",
            path,
            "--first-run",
            "--html",
            tmp_path / "night.html",
            *options,
            status=status,
        )
    return tmp_path / "night.html"


@WIDTHS
def test_from_a_failed_night_to_a_picture_of_a_lost_object(width, opened, tmp_path):
    page = opened(failed_night(tmp_path), width)
    page.get_by_role("link", name="ours/streets: REGRESSED").click()
    entry = page.locator("section", has=page.locator("h2", has_text="ours/streets"))
    expect(entry.get_by_label("class", exact=True)).to_have_value("Pedestrian")
    expect(entry.locator(".status")).to_contain_text("Marked: lost: Pedestrian label")
    entry.locator(".listed tr", has_text=re.compile("^lost000029")).first.click()
    before, after = entry.locator(".stage figure").all()
    assert before.locator("svg.image .box.hit.marked").count() == 1
    assert after.locator("svg.image .box.miss.marked").text_content().startswith("lost: Pedestrian")
    assert after.locator("svg.image image").count() == after.locator("svg.above image").count() == 1
    expect(entry.locator(".stage")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.get_by_role("link", name="ours/crossings: REGRESSED").click()
    tracks = page.locator("section", has=page.locator("h2", has_text="ours/crossings"))
    expect(tracks.locator(".listed")).to_be_in_viewport()
    tracks.get_by_label("change", exact=True).select_option("new_switch")
    expect(tracks.locator(".status")).to_contain_text(
        re.compile(r"new switch: .* from track \d+ to")
    )


def test_the_band_of_a_trend_ends_at_the_limit_of_the_verdict(opened, tmp_path):
    page = opened(failed_night(tmp_path))
    entries = json.loads((tmp_path / "reports/nightly.json").read_text())["entries"]
    key = "Pedestrian/3d/moderate/AP_all"
    (limit,) = (c["limit"] for entry in entries for c in entry["checks"] if c["metric"] == key)
    traces = (
        page.locator("figure.trend", has_text=key).locator(".chart").evaluate("chart => chart.data")
    )
    by_name = {trace["name"]: trace for trace in traces}
    assert (
        by_name["allowed"]["base"]
        == by_name["limit"]["y"]
        == [pytest.approx(100 * limit, abs=1e-3)]
    )
    flat, moving = (
        page.locator(f"figure.{kind}").first.bounding_box() for kind in ("flat", "trend")
    )
    assert flat["height"] < moving["height"] / 2


def test_a_comparison_has_every_change_and_sets_it_apart(opened, tmp_path):
    runs = detbench.evaluate_kitti(*KITTI), detbench.evaluate_kitti(*WORSE)
    for baseline, candidate, names in (
        (*runs, ["lost", "new_false"]),
        (*runs[::-1], ["gained", "removed_false"]),
    ):
        comparison = detbench.compare(baseline, candidate, resamples=100)
        detbench.write_html(comparison, tmp_path / "a.html")
        changes, page = (
            Counter(comparison.table("objects")["change"].to_pylist()),
            opened(tmp_path / "a.html"),
        )
        for name in names:
            choose(page, change=name)
            assert listed(page) == changes[name] > 0
    detbench.write_html(detbench.compare(*runs, gate=CONFIGS / "gate.toml"), tmp_path / "a.html")
    page = opened(tmp_path / "a.html")
    page.locator("li", has_text="worst in").get_by_role("link", name="000029").click()
    after = page.locator(".stage figure").last
    expect(after.locator("figcaption")).to_contain_text("Frame 000029, candidate")
    errors = [after.locator(f"li.{age}").all_inner_texts() for age in ("changed", "old")]
    assert [text.split(":")[0] for text in sorted(errors[0])] == ["lost"] * 2 + ["new false"] * 2
    assert errors[1] and not any(text.startswith(("lost", "new")) for text in errors[1])


def test_without_a_gate_the_lists_are_of_the_class_that_got_worse():
    runs = detbench.evaluate_kitti(*KITTI), detbench.evaluate_kitti(*WORSE)
    assert (
        json.loads(detbench.compare(*runs, resamples=100).to_json())["where"]["focus"]
        == "Pedestrian"
    )
    gt = squares(
        *[(frame, name, left) for frame in range(9) for name, left in (("a", 0), ("b", 200))]
    )
    kept = [(frame, "a", 0, 0.9) for frame in range(9)] + [(0, "b", 200, 0.9)]
    runs = [
        detbench.evaluate_coco(gt, squares(*kept, *more)) for more in ([(1, "b", 200, 0.9)], [])
    ]
    assert json.loads(detbench.compare(*runs, resamples=0).to_json())["where"]["focus"] == "b"


def test_a_false_box_that_turns_in_3d_and_stays_in_the_image_is_not_new():
    def boxes(yaw, **columns):
        box3d = [[0, 1.6, 10, 1.5, 1.6, 4, 0], [9, 1.6, 30, 1.5, 1.6, 4, yaw]][: 1 + bool(columns)]
        box2d = [[0, 0, 90, 90], [200, 0, 290, 90]][: len(box3d)]
        return detbench.Boxes.from_arrays(0, "Car", box3d=box3d, box2d=box2d, **columns)

    runs = (
        detbench.evaluate_kitti(boxes(0), boxes(yaw, score=[0.5, 0.9])) for yaw in (0, np.pi / 2)
    )
    assert not len(detbench.compare(*runs, resamples=0).table("objects"))


def test_a_page_for_sharing_has_no_box(opened, tmp_path):
    run("kitti", *KITTI, "--html", tmp_path / "a.html")
    assert "including any labels" in (tmp_path / "a.html").read_text()
    run("kitti", *KITTI, "--html", tmp_path / "a.html", "--no-boxes")
    for path in (tmp_path / "a.html", failed_night(tmp_path, "--no-boxes")):
        page = opened(path)
        assert page.locator(".browser, .panels, a[href*=objects]").count() == 0
        assert "Labels that may be wrong" not in page.locator("body").inner_text()
    assert "pass --html" in refusal("kitti", *KITTI, "--no-boxes")


def test_a_large_set_says_what_it_left_out_and_keeps_the_worst(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(browser, "_MOST_BOXES", 200)
    result = detbench.explain(detbench.evaluate_kitti(*KITTI), cutoff=0.5)
    detbench.write_html(result, tmp_path / "a.html")
    page, errors = opened(tmp_path / "a.html"), Counter()
    for row in result.table("frames", cutoff=0.5).to_pylist():
        errors[row["frame"]] += row["fp"] + row["fn"]
    kept = page.evaluate("browsers[0].set.frames")
    assert (
        f"leaves out the {48 - len(kept)} of 48 frames that have the fewest errors"
        in page.content()
    )
    assert listed(page) == sum(errors[frame] for frame in kept)
    assert max(errors[frame] for frame in kept) == max(errors.values())


def test_a_name_cannot_end_the_data_or_become_markup(opened, tmp_path):
    name = "</script><img src=x onerror=alert(1)>"
    sides = squares((name, name, 0)), squares((name, name, 300, 0.9))
    detbench.write_html(detbench.evaluate_voc(*sides), tmp_path / "a.html")
    page = opened(tmp_path / "a.html")
    assert page.locator(".listed td").all_inner_texts()[:2] == [name, name]
    assert page.locator("img").count() == 0


def test_the_worst_frames_are_not_one_picture_four_times():
    # Three copies of a video in which a crowd is missed, and three other videos with one miss each.
    crowd = [[frame, n, 50 * n, 0, 40, 90] for frame in range(1, 100) for n in range(9)]
    gt = dict.fromkeys("abc", crowd) | {
        name: crowd[:size] for name, size in zip("xyz", (2, 3, 4), strict=True)
    }
    run = judged(detbench.evaluate_mot(gt, dict.fromkeys(gt, crowd[:1]), as_is=True))
    worst = run.worst_frames(run.by_frame(run.is_error), 4)
    assert run.sequences[worst].tolist() == ["a", "z", "y", "x"]


def test_classes_and_scenes_have_their_names():
    gt = [
        [1, 1, 0, 0, 40, 90, 1, 1, 1],
        [1, 2, 100, 0, 40, 90, 0, 7, 1],
        [1, 3, 200, 0, 40, 90, 0, 1, 1],
    ]
    dt = [[1, 1, 0, 0, 40, 90], [1, 2, 100, 0, 40, 90]]
    run = judged(detbench.evaluate_mot(gt, dt, benchmark="MOT17"))
    assert set(run.classes) == {"pedestrian", "static person"}
    scenes = json.loads((NUSCENES[0] / "v1.0-trainval/scene.json").read_text())
    samples = json.loads((NUSCENES[0] / "v1.0-trainval/sample.json").read_text())
    names = {scene["token"]: scene["name"] for scene in scenes}
    expected = {(names[sample["scene_token"]], sample["token"]) for sample in samples}
    assert set(judged(detbench.evaluate("nuscenes", *NUSCENES)).places) == expected


def test_tracks_that_meet_have_different_colours():
    gt = [[frame, 1, 0, 0, 9, 9] for frame in range(1, 31)]
    dt = [[frame, 8 * (frame // 2), 0, 0, 9, 9] for frame in range(1, 31)]
    (line,) = timelines(detbench.evaluate_mot(gt, dt).outcomes).values()
    shades = [line.shades[segment.track] for segment in line.rows[0].segments]
    assert len(shades) == 16 and np.diff(shades).all()


def test_the_page_of_mot17_train_holds_every_box(reference, opened, tmp_path):
    sides = (reference / f"data/mot/MOT17-train.{name}.zip" for name in ("gt", "Lif_T"))
    metrics = scored("mot", *sides, "--html", tmp_path / "a.html")["metrics"]
    assert (tmp_path / "a.html").stat().st_size < 20e6
    page = opened(tmp_path / "a.html")
    assert "leaves out" not in page.locator("main").inner_text()
    for outcome, field in (("miss", "CLR_FN"), ("false_positive", "CLR_FP"), ("switch", "IDSW")):
        choose(page, outcome=outcome)
        assert listed(page) == metrics[f"pedestrian/COMBINED/{field}"]


def test_a_long_video_keeps_whole_stretches_around_its_errors(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(browser, "_MOST_TRACKED_BOXES", 120)
    gt = [[frame, 1, 0, 0, 40, 90] for frame in range(1, 301)]
    dt = [[frame, 1 + (frame > 170), *box] for frame, _, *box in gt]
    detbench.write_html(detbench.evaluate_mot(gt, dt), tmp_path / "a.html")
    page = opened(tmp_path / "a.html")
    assert "leaves out the 250 of 300 frames" in page.locator("main").inner_text()
    assert page.evaluate("browsers[0].set.frames") == list(map(str, range(151, 201)))
