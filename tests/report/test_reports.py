import re

import numpy as np
import pytest
from PIL import Image
from support import (
    COCO,
    CONFIGS,
    KITTI,
    KITTI_TRACKING,
    MOT,
    SAMPLES,
    WORSE,
    rewritten,
    run,
    squares,
    write,
)

import detbench

HOSTILE = "<script>alert(1)</script>"


def test_the_report_of_the_whole_validation_split(kitti_real, opened, tmp_path):
    detbench.write_html(kitti_real("pointpillars-hwl"), tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 12e6
    page = opened(tmp_path / "report.html")
    table = page.locator("table").first
    table.get_by_text("R40 moderate*").click()
    values = [float(text) for text in table.locator("tbody td:nth-child(5)").all_inner_texts()]
    # The counts of labels are not sorted in among the scores.
    assert values[:-3] == sorted(values[:-3]) and values[-3] == 7874


def test_controls_hover_and_pictures(opened, tmp_path):
    for frame in range(48):
        Image.new("RGB", (1242, 375), "grey").save(
            write(tmp_path / f"pictures/{frame:06d}.png", "")
        )
    run("kitti", *KITTI, "--slice", "distance", "--save", tmp_path / "a.run")
    run("report", tmp_path / "a.run", "--pictures", tmp_path / "pictures")
    page = opened(tmp_path / "a.html")
    assert page.locator("h2").all_inner_texts()[:6] == [
        "Notes",
        "Scores",
        "Breakdown",
        "Objects",
        "Curves",
        "Slices",
    ]
    worst = page.locator(".drawings")
    assert worst.locator("svg.image image").count() == worst.locator("svg.above").count() == 10
    chart = page.locator("figure", has_text="Car bbox").locator(".chart")
    chart.scroll_into_view_if_needed()
    area = chart.locator(".nsewdrag").bounding_box()
    page.mouse.move(area["x"] + area["width"] / 3, area["y"] + 5)
    hover = chart.locator(".hovertext").text_content()
    assert re.search(r"recall [\d.]+%precision [\d.]+%score cut-off 0\.", hover)
    assert worst.locator(".box.false").count()
    page.locator("section", has=worst).get_by_label("false positive").uncheck()
    assert worst.locator(".box.miss").count() > worst.locator(".box.false").count() == 0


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
    assert [
        each.get_attribute("title") for each in page.locator(".spells :is(.switch, .gap)").all()
    ] == [
        "switch from track 0 to track 1, frames 4 to 5",
        "missed, frames 6 to 7",
        "switch from track 1 to track 2, frames 8 to 9",
    ]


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
        run("nightly", CONFIGS / "nightly.toml", "--first-run", *options)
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


def answer(page):
    return " ".join(page.locator(".answer li").all_inner_texts())


@pytest.fixture(scope="module")
def yolact(reference, tmp_path_factory):
    data, path = reference / "data/coco", tmp_path_factory.mktemp("coco") / "report.html"
    run(
        "coco",
        *(data / f"val2017_100_{n}.json" for n in ("boxes_gt", "yolact_base")),
        "--html",
        path,
    )
    return path


def test_a_page_opens_with_its_inputs_and_its_answer(yolact, opened):
    page = opened(yolact)
    facts = page.locator(".facts").inner_text()
    assert "val2017_100_yolact_base.json" in facts and re.search(r"date 20\d\d-", facts)
    for words in (
        "AP is 40.01",
        "weakest class is",
        "cause of error is localisation",
        "sandwich detected as cake",
    ):
        assert words in answer(page)
    assert page.get_by_text("wrong_class: a detection on a label of another class").is_visible()
    assert not page.get_by_role("columnheader", name="log_loss").is_visible()
    page.locator("summary", has_text="Quality of the scores").click()
    page.locator("figure", has_text=re.compile("^ROC")).locator(".js-plotly-plot").wait_for()


def test_what_is_left_out_is_counted_and_found_by_a_filter(yolact, opened):
    page = opened(yolact)
    curves = page.locator("section", has=page.locator("h2", has_text="Curves"))
    assert "Showing 4 of 12 charts" in curves.inner_text()
    assert "sandwich" in curves.locator("figure").first.inner_text()
    curves.get_by_label("Filter charts").fill("refrigerator")
    assert "refrigerator" in curves.locator("figure:visible .legend").text_content()
    causes = page.locator(".sheet", has_text="Errors by cause")
    causes.get_by_label("Filter rows").fill("toothbrush")
    names = causes.locator("tbody tr:visible td:first-child").all_inner_texts()
    assert set(names) == {"toothbrush"}


@pytest.mark.parametrize("width", [1280, 390])
def test_every_error_of_a_frame_is_listed_and_lights_its_box(width, yolact, opened):
    page = opened(yolact, width)
    frame = page.locator(".drawings figure", has_text="Frame 435081")
    frame.get_by_role("button", name="Show more").click()
    assert frame.locator("li.miss:visible").count() == 46
    error = frame.locator("li", has_text="detected as cake").first
    error.locator("a").focus()
    assert frame.locator(".box.lit title").text_content() == error.inner_text()
    assert re.match(
        r"\w+ result, row \d+, score .* on a label of ",
        frame.locator("li", has_text="on a label").first.inner_text(),
    )
    assert page.evaluate("document.documentElement.scrollWidth") == width
    chart = page.locator(".js-plotly-plot").first
    assert chart.evaluate("chart => chart.layout.xaxis.fixedrange") == (width == 390)


def test_frames_show_the_boxes_even_if_nothing_matches(opened, tmp_path):
    results = rewritten(KITTI[1], tmp_path / "r", lambda r: [*r[:8], r[10], r[8], r[9], *r[11:]])
    run("kitti", KITTI[0], results, "--as-is", "--html", tmp_path / "a.html")
    page = opened(tmp_path / "a.html", 390)
    assert answer(page).startswith("Check the input first. Read with sizes in the order lhw")
    frame = page.locator(".drawings figure").first
    assert frame.locator("svg.above .box.false").count() > 3
    image, above = (frame.locator(f"svg.{kind}").bounding_box() for kind in ("image", "above"))
    assert image["y"] + image["height"] <= above["y"]


def test_a_comparison_draws_the_same_identities_before_and_after(opened, tmp_path):
    runs = [detbench.evaluate_mot(MOT[0], SAMPLES / "mot" / name) for name in ("steady", "jumpy")]
    detbench.write_html(detbench.compare(*runs, resamples=100), tmp_path / "a.html")
    page = opened(tmp_path / "a.html", 390)
    assert (
        re.search(r"Worse beyond noise: pedestrian HOTA .*, pedestrian IDF1", answer(page))
        and "mot/jumpy" in page.locator(".facts").inner_text()
    )
    before, after = (page.locator(".timeline").nth(at) for at in (0, 1))
    assert (
        before.locator(".id b").all_inner_texts() == after.locator(".id b").all_inner_texts() != []
    )
    assert re.match(
        r"switch from track \d+ to track \d+", after.locator(".switch").first.get_attribute("title")
    )
    changes = page.locator(".sheet", has_text="Changes, ratios")
    assert changes.locator("td").first.bounding_box()["width"] < 390 / 3
    changes.get_by_label("Filter rows").fill("combined assa")
    assert changes.locator("tbody tr:visible").count() == 1


def test_the_worst_classes_of_a_classifier_are_drawn_first(opened, tmp_path):
    random = np.random.default_rng(0)
    truth = random.integers(10, size=500)
    scores = random.normal(size=(500, 10)) + 4 * (truth[:, None] == np.arange(10)) * (
        np.arange(10) < 8
    )
    detbench.write_html(detbench.evaluate_classifier(truth, scores=scores), tmp_path / "a.html")
    page = opened(tmp_path / "a.html")
    legend = page.locator("figure", has_text="ROC, classes 1 to 6 of 10").locator(".legendtext")
    assert set(legend.all_text_contents()[:2]) == {"8", "9"}
    assert re.search("weakest class is [89]", answer(page))
