PYTHON ?= python3
BIN := .venv/bin

.PHONY: install test demo

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

demo: install
	$(BIN)/clef simulate icu --out demo/raw
	$(BIN)/clef prepare table demo/raw --out demo/data
	$(BIN)/clef fit demo/data --out demo/run
	$(BIN)/clef evaluate demo/run
