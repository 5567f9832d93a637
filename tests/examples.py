"""Running the examples of a page of the manual."""

import re
import shlex
import shutil

import msgspec
from pycocotools import cocoeval
from support import CONFIGS, ROOT, SAMPLES, run

from detbench.regression.gates import Gate
from detbench.regression.published import Expectations

BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.S | re.M)
# Its examples need PyTorch and the trackers, so tests/frameworks runs them.
TRAINING_PAGE = ROOT / "docs/training.md"


def run_examples(page, tmp_path, monkeypatch):
    for folder in (SAMPLES, CONFIGS):
        shutil.copytree(folder, tmp_path / folder.name)
    monkeypatch.chdir(tmp_path)
    # An example replaces this class, which other tests take for the reference.
    monkeypatch.setattr(cocoeval, "COCOeval", cocoeval.COCOeval)
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, {})
        elif language == "toml":
            msgspec.toml.decode(
                text, type=Gate if re.search(r"\[\[(rule|case)]]", text) else Expectations
            )
        for line in text.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "detbench"
            run(*arguments, status=int("# exits with 1" in line))
