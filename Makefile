PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt

.PHONY: demo test docs picture

demo: $(VENV)/.installed
	$(BIN)/explainkit train c2r spmotif --bias 0.9 --force
	$(BIN)/explainkit report ckpt.pt

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# The generated pages.
docs: $(VENV)/.installed
	$(BIN)/python benchmarks/page/write.py
	$(BIN)/python docs/reference.py

# The README's picture.
picture: $(VENV)/.installed-dev demo
	$(BIN)/python docs/picture.py report.html docs/report.png

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) torch==2.13.0
	$(INSTALL) -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) -e ".[dev]"
	command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| $(BIN)/playwright install chromium
	if command -v npm; then npm install --silent --no-save --prefix $(VENV) axe-core@4.14.1; fi
	touch $@
