# Each target sets up the environment that it needs.
PYTHON ?= python3

.PHONY: demo test lint benchmark nuclei

demo: .venv-demo/installed
	.venv-demo/bin/cellstrata demo

test: .venv/installed
	.venv/bin/pytest

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmark: .venv-demo/installed .venv-stardist/installed
	.venv-demo/bin/python benchmarks/accuracy.py
	.venv-demo/bin/python benchmarks/block_size.py
	.venv-demo/bin/python benchmarks/speed.py --stardist-python .venv-stardist/bin/python

# Goes on from its checkpoint, on a CUDA GPU if there is one.
nuclei: .venv/installed
	.venv/bin/cellstrata train recipes/nuclei.toml -o runs/nuclei

.venv/installed: PACKAGES = -e ".[all,dev]"
.venv-demo/installed: PACKAGES = -e .
.venv-stardist/installed: PACKAGES = stardist tensorflow

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet $(PACKAGES)
	touch $@
