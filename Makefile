PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install test test-installs reference demo lab bench bench-full

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/installed-lab: .venv/installed
	$(PIP) --editable '.[lab]'
	touch $@

# Tests import little of these packages, so they are left to compile what they use.
.venv/installed-dev: .venv/installed
	$(PIP) --no-compile --editable '.[dev]'
	$(PIP) --no-deps momentfm==0.1.4
	touch $@

.venv/installed-bench: .venv/installed
	$(PIP) --editable '.[bench]'
	touch $@

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadgroup

test-installs: .venv/installed-dev
	$(BIN)/pytest tests/installs -m clean_install

reference: install
	$(BIN)/python docs/reference.py

bench: .venv/installed-bench
	$(BIN)/python benchmarks/run.py

bench-full: .venv/installed-bench
	$(BIN)/python benchmarks/run.py --full

demo: install
	$(BIN)/clef simulate icu --out demo/raw
	$(BIN)/clef prepare table demo/raw --out demo/data
	$(BIN)/clef fit demo/data --out demo/run
	$(BIN)/clef evaluate demo/run
	$(BIN)/clef edit demo/run demo/raw/events.parquet --conditions demo/raw/conditions.parquet \
		--subjects demo/raw/subjects.parquet --give insulin@+0 --at +2,+6,+12 \
		--out demo/edited.csv --plot demo/edited.png
	$(BIN)/clef report demo/run --out demo/report.html

LAB_UNITS := time=hours glucose=mg/dL potassium=mmol/L lactate=mmol/L wbc=K/uL \
	creatinine=mg/dL hemoglobin=g/dL sodium=mmol/L

lab: demo/lab/icu demo/lab/longcovid | .venv/installed-lab
	$(BIN)/clef lab $^ --records demo/lab/longcovid-raw $(addprefix --unit ,$(LAB_UNITS))

demo/lab/icu: | install
	$(BIN)/clef simulate icu --out $@-raw
	$(BIN)/clef prepare table $@-raw --out $@-data
	$(BIN)/clef fit $@-data --out $@

demo/lab/longcovid: | install
	$(BIN)/clef simulate longcovid --out $@-raw
	$(BIN)/clef seqcf build $@-raw --out $@.parquet
	$(BIN)/clef seqcf fit $@.parquet --out $@
