PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SIDEBAR := $(VENV)/share/jupyter/labextensions/autograd-magic
TORCH := torch==2.13.0

COLAB_PYTHON ?= $(PYTHON)
COLAB_VENV ?= .venv-colab
COLAB_PINS := tests/browser/colab-requirements.txt

OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.13
COMPAT_VENV ?= .venv-compat
COMPAT_TESTS ?= tests --ignore tests/browser --ignore tests/test_demos.py --ignore tests/test_packaging.py

PARALLEL := --numprocesses 2 --dist worksteal

.PHONY: bench browser compat demo labextension lint test test-colab test-fast test-install

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# Even an editable install copies the sidebar, so each new build has to be copied again.
$(VENV)/.sidebar: $(VENV)/.installed labextension/prebuilt/package.json
	rm -rf $(SIDEBAR)
	cp -R labextension/prebuilt $(SIDEBAR)
	cp labextension/install.json $(SIDEBAR)
	touch $@

demo: $(VENV)/.sidebar
	$(BIN)/jupyter lab --allow-root demo_notebooks/tour.ipynb

browser: $(VENV)/.sidebar
	$(BIN)/python tests/browser/chromium.py

test: browser
	$(BIN)/pytest $(PARALLEL)

test-fast: $(VENV)/.installed
	$(BIN)/python -m pytest -p tests.fast $(PARALLEL)

test-install:
	$(PYTHON) -I tests/readme_install.py $(TORCH)

# Colab's packages go in first, then ours with no constraints: the tests check that nothing was upgraded.
$(COLAB_VENV)/.installed: pyproject.toml $(COLAB_PINS)
	$(COLAB_PYTHON) -m venv $(COLAB_VENV)
	$(COLAB_VENV)/bin/pip install --quiet $(TORCH)
	$(COLAB_VENV)/bin/pip install --quiet --requirement $(COLAB_PINS) hypothesis matplotlib playwright pytest tqdm
	$(COLAB_VENV)/bin/pip install --quiet --editable .
	touch $@

test-colab: $(COLAB_VENV)/.installed
	$(COLAB_VENV)/bin/python tests/browser/chromium.py
	$(COLAB_VENV)/bin/pytest tests/notebook tests/views tests/browser/test_notebook6.py \
		tests/browser/test_apply_notebook6.py

# One at a time, and deleted once it has passed: each environment takes gigabytes.
compat:
	$(MAKE) compat-oldest
	$(MAKE) compat-newest

compat-%:
	$(if $(filter oldest,$*),$(OLDEST_PYTHON),$(NEWEST_PYTHON)) -m venv $(COMPAT_VENV)-$*
	$(COMPAT_VENV)-$*/bin/pip install --quiet --requirement tests/compat/$*.txt --editable .
	$(COMPAT_VENV)-$*/bin/pytest $(PARALLEL) $(COMPAT_TESTS)
	rm -r $(COMPAT_VENV)-$*

labextension/node_modules/.package-lock.json: labextension/package-lock.json
	cd labextension && npm ci --silent --ignore-scripts

labextension: $(VENV)/.installed labextension/node_modules/.package-lock.json
	rm -rf labextension/lib
	cd labextension && PATH="$(abspath $(BIN)):$$PATH" npm run --silent build

# The build runs strict tsc, and gives the same bytes each time.
lint: labextension
	cd labextension && npm run --silent lint
	@git diff --quiet -- labextension/prebuilt && test -z "$$(git ls-files --others labextension/prebuilt)" \
		|| { echo "labextension/prebuilt was out of date. It has been rebuilt: git add it."; exit 1; }
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/steps.py
	$(BIN)/python benchmarks/watch.py
	$(BIN)/python benchmarks/command_line.py
	$(BIN)/python benchmarks/large_model.py
	$(BIN)/python benchmarks/leak_cost.py
