"""Every example in the README and the manual runs, and the manual covers what exists."""

import inspect
import re
import subprocess
import sys

import pytest
from examples import BLOCK, TRAINING_PAGE, run_examples
from PIL import Image
from support import (
    ARGOVERSE2,
    BDD100K,
    COCO,
    DOTA,
    KITTI,
    KITTI_TRACKING,
    LVIS,
    MOT,
    MOTS,
    NUSCENES,
    NUSCENES_TRACKING,
    ROOT,
    SAMPLES,
    VOC,
    WAYMO,
    scored,
)

import detbench
from detbench.core.metrics import field

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [p for p in PAGES if BLOCK.search(p.read_text()) and p != TRAINING_PAGE]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


COMMON_OPTIONS = ["layout", "gt_layout", "slices", "diagnose", "jobs", "scheduler", "keep_ledger"]
COMMON_OPTIONS += ["classes", "common_frames", "as_is", "columns", "gt_columns"]


def test_the_api_reference_lists_every_public_name_and_argument():
    text = (ROOT / "docs/api.md").read_text()
    for name in detbench.__all__:
        member = getattr(detbench, name)
        assert f"`{name}" in text or f"`detbench.{name}`" in text, name
        if inspect.isfunction(member):
            listed = re.findall(r"\w+", re.search(rf"`{name}\(([^`]*)\)`", text)[1])
            # The page states once what every benchmark takes.
            common = COMMON_OPTIONS if "gt_layout" in inspect.signature(member).parameters else []
            assert sorted(listed + common) == sorted(inspect.signature(member).parameters), name
    assert all(f"`{option}`" in text for option in COMMON_OPTIONS)


def test_every_metric_is_defined():
    text = (ROOT / "docs/metrics.md").read_text()
    table = SAMPLES / "classifier.csv"
    for command in [
        ["kitti", *KITTI],
        ["mot", *MOT],
        ["kitti-tracking", *KITTI_TRACKING, "--protocol", "ab3dmot"],
        ["coco", *COCO],
        ["voc", *VOC],
        ["dota", *DOTA],
        ["mots", *MOTS],
        ["bdd100k", *BDD100K],
        ["lvis", *LVIS],
        ["nuscenes", *NUSCENES],
        ["nuscenes-tracking", *NUSCENES_TRACKING],
        ["waymo", *WAYMO],
        ["waymo", *WAYMO, "--camera-only"],
        ["waymo-tracking", *WAYMO],
        ["argoverse2", *ARGOVERSE2],
        ["classify", table, "--label", "is_car", "--score", "p_car", "--beta", 2],
        ["correlate", table, "p_car", "p_bus"],
    ]:
        assert not [key for key in scored(*command)["metrics"] if f"`{field(key)}`" not in text]


def test_the_samples_are_what_their_script_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/make_samples.py", tmp_path], check=True)

    def contents(folder):
        # A picture's bytes depend on the version of zlib.
        return {
            path.relative_to(folder): Image.open(path).tobytes()
            if path.suffix == ".png"
            else path.read_bytes()
            for path in folder.rglob("*.*")
            if path.is_file() and path.suffix != ".md"
        }

    made, kept = contents(tmp_path), contents(SAMPLES)
    assert made == kept


def test_the_contributor_s_guide_names_every_file():
    guide = (ROOT / "docs/contributing.md").read_text()
    for path in (ROOT / "detbench").rglob("[!_]*.py"):
        package, *rest = path.relative_to(ROOT / "detbench").parts
        section = re.search(rf"^### [^\n]*\b{package}\b.*?(?=^#)", guide, re.M | re.S)
        assert re.search(rf"[`/]{path.name}`", section[0] if rest else guide), path
