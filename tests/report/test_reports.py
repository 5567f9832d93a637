import re
import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from support import (
    COCO,
    CONFIGS,
    KITTI,
    KITTI_TRACKING,
    MOT,
    SAMPLES,
    WORSE,
    require,
    rewritten,
    run,
    squares,
    write,
)

import detbench

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def opened(browser):
    """Opens a report; at the end of the test nothing may have gone wrong in it."""
    page, faults = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or faults.append(r.url)
    )

    def open_report(path):
        page.goto(path.as_uri())
        assert page.locator(".chart.js-plotly-plot").count() == page.locator(".chart").count() > 0
        return page

    yield open_report
    page.close()
    assert not faults


def test_the_report_of_the_whole_validation_split(kitti_real, opened, tmp_path):
    detbench.write_html(kitti_real("pointpillars-hwl"), tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 10e6
    page = opened(tmp_path / "report.html")
    table = page.locator("table").first
    table.get_by_text("R40 moderate*").click()
    values = [float(text) for text in table.locator("tbody td:nth-child(5)").all_inner_texts()]
    assert values == sorted(values) and values[-1] == 7874


def test_controls_hover_and_pictures(opened, tmp_path):
    for frame in range(48):
        Image.new("RGB", (1242, 375), "grey").save(
            write(tmp_path / f"pictures/{frame:06d}.png", "")
        )
    run("kitti", *KITTI, "--slice", "distance", "--save", tmp_path / "a.run")
    run("report", tmp_path / "a.run", "--pictures", tmp_path / "pictures")
    page = opened(tmp_path / "a.html")
    assert page.locator("h2").all_inner_texts()[-6:-1] == [
        "Scores",
        "Curves",
        "Breakdown",
        "Slices",
        "Worst frames",
    ]
    assert page.locator("svg.image image").count() == page.locator("svg.above").count() == 10
    chart = page.locator(".chart").first
    chart.scroll_into_view_if_needed()
    area = chart.locator(".nsewdrag").bounding_box()
    page.mouse.move(area["x"] + area["width"] / 3, area["y"] + 5)
    assert "score cut-off 0." in chart.locator(".hovertext").text_content()
    page.get_by_label("false alarm").uncheck()
    assert (
        page.locator(".panels .box.false").count()
        > page.locator(".panels .box.false:visible").count()
        == 0
    )


def test_a_class_named_script_is_shown_as_text(opened, tmp_path):
    sides = [
        rewritten(
            side, tmp_path / side.name, lambda row: [row[0].replace("Car", HOSTILE), *row[1:]]
        )
        for side in KITTI
    ]
    config = write(tmp_path / "config.toml", f'[classes."{HOSTILE}"]\niou = 0.7')
    run("kitti", *sides, "--config", config, "--name", HOSTILE, "--save", tmp_path / "a.run")
    run("report", tmp_path / "a.run")
    page = opened(tmp_path / "a.html")
    assert page.locator("h1").inner_text() == page.locator("td").first.inner_text() == HOSTILE
    assert HOSTILE in page.locator(".chart .ytick").all_text_contents()
    assert f"{HOSTILE} 3d" in page.locator("figcaption").all_inner_texts()


def test_a_tracking_report_marks_the_switches(opened, tmp_path):
    gt = [[frame, 1, 0, 0, 9, 9] for frame in range(1, 10)]
    found = [[frame, frame // 4, 0, 0, 9, 9] for frame in (1, 2, 3, 4, 5, 8, 9)]
    detbench.write_html(detbench.evaluate_mot(gt, found), tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert page.locator(".switch title").all_text_contents() == [
        "switch to track 1 at frame 4",
        "switch to track 2 at frame 8",
    ]
    assert page.locator(".gap title").all_text_contents() == ["missed, frames 6 to 7"]


def test_a_comparison_shows_the_verdict_and_each_frame_twice(opened, tmp_path):
    runs = detbench.evaluate_kitti(*KITTI), detbench.evaluate_kitti(*WORSE)
    detbench.write_html(
        detbench.compare(*runs, gate=CONFIGS / "gate.toml"), tmp_path / "report.html"
    )
    page = opened(tmp_path / "report.html")
    assert page.locator(".verdict").inner_text() == "REGRESSED"
    before, after = (
        text.split(":")[0] for text in page.locator(".drawings figcaption").all_inner_texts()[:2]
    )
    assert before.replace("baseline", "candidate") == after != before


def test_a_nightly_report_has_trends(opened, tmp_path):
    options = [
        "--history",
        tmp_path / "h.sqlite",
        "--reports",
        tmp_path,
        "--html",
        tmp_path / "report.html",
    ]
    for _ in range(2):
        run("nightly", CONFIGS / "nightly.toml", *options)
    assert opened(tmp_path / "report.html").locator(".verdict").inner_text() == "PASS"
    run("history", "trend", tmp_path / "h.sqlite", "--plots", tmp_path / "plots")
    assert len(list((tmp_path / "plots").glob("trend-*.png"))) == 2


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            ["kitti", *KITTI, "--plot-format", "svg"],
            "pr-Car-3d.svg aos-Car.svg by-distance.svg roc.svg ks-all.svg confusion.svg",
        ),
        (["coco", *COCO], "pr-IoU-0.5.png"),
        (["mot", *MOT, "--plot-format", "pdf"], "hota-pedestrian.pdf"),
        (["kitti-tracking", *KITTI_TRACKING, "--protocol", "ab3dmot"], "smota.png"),
        (
            ["classify", SAMPLES / "classifier.csv", "--label", "is_car", "--score", "p_car"],
            "roc.png pr.png ks-all.png confusion.png",
        ),
    ],
)
def test_plots(command, expected, tmp_path):
    run(*command, "--plots", tmp_path)
    starts = {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}
    assert all(
        (tmp_path / name).read_bytes().startswith(starts[name[-3:]]) for name in expected.split()
    )


def test_names_stay_text_in_file_names_plots_and_notebooks(tmp_path):
    name = r"../$\frac$<b>"
    result = detbench.evaluate_kitti(
        squares((0, name, 0)), squares((0, name, 0, 1)), config={"classes": {name: {"iou": 0.5}}}
    )
    assert {path.parent for path in detbench.write_plots(result, tmp_path, file_format="svg")} == {
        tmp_path
    }
    assert re.search(r"<td>[^<]*&lt;b&gt;</td>", result._repr_html_())
