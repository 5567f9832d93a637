"""The report of a diff in a browser."""

import pytest
from support import KITTI, MOT, SAMPLES

import detbench


@pytest.mark.parametrize(
    "sides", [(KITTI[1], SAMPLES / "kitti/export"), (MOT[1], SAMPLES / "mot/jumpy")]
)
def test_the_list_has_the_diff_s_outcomes_and_counts(opened, tmp_path, sides):
    result = detbench.diff(*sides)
    detbench.write_html(result, tmp_path / "diff.html")
    page = opened(tmp_path / "diff.html")
    for outcome in (
        ("lost", "kept") if "all/id_agreement" not in result.metrics else ("lost", "new")
    ):
        page.select_option("select[name=outcome]", outcome)
        assert f" of {result.metrics[f'all/{outcome}']:,} objects" in page.inner_text(
            ".browser .tally"
        )
    worst = result.table("frames").to_pylist()[0]
    assert f"lost {worst['lost']}, new {worst['new']}" in page.inner_text(".drawings figcaption")
