# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
SAMPLES := data_samples
INPUTS := pyproject.toml constraints.txt setup.py $(wildcard detbench/kernels/*.py)

.PHONY: demo test test-slow test-frameworks lint clean

.venv/installed: $(INPUTS)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[report]"
	touch $@

.venv/installed-dev: $(INPUTS)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[test,lint]"
	touch $@ .venv/installed

.venv/installed-frameworks: .venv/installed-dev tests/frameworks/requirements.txt
	$(BIN)/python -m pip install -q --no-compile -c constraints.txt -r tests/frameworks/requirements.txt
	touch $@

demo: .venv/installed
	$(BIN)/detbench kitti $(SAMPLES)/kitti/label_2 $(SAMPLES)/kitti/baseline --slice distance \
		--name baseline --save out/baseline.run --html out/report.html
	$(BIN)/detbench kitti $(SAMPLES)/kitti/label_2 $(SAMPLES)/kitti/candidate --slice distance \
		--name candidate --save out/candidate.run > /dev/null
	$(BIN)/detbench compare out/baseline.run out/candidate.run --html out/compare.html
	$(BIN)/detbench mot $(SAMPLES)/mot/gt $(SAMPLES)/mot/steady
	$(BIN)/detbench kitti-tracking $(SAMPLES)/kitti-tracking/label_02 $(SAMPLES)/kitti-tracking/tracker
	$(BIN)/detbench coco $(SAMPLES)/coco/gt.json $(SAMPLES)/coco/results.json
	$(BIN)/detbench nightly configs/nightly.toml --first-run --html out/nightly/nightly.html
	@echo "Open out/report.html, out/compare.html or out/nightly/nightly.html"

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/python -m pytest -n auto -m slow

test-frameworks: .venv/installed-frameworks
	$(BIN)/python -m pytest -q -n auto tests/frameworks

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

clean:
	rm -rf .venv .venv-* out build dist detbench/kernels/_compiled*
