PYTHON ?= python3
BIN := .venv/bin
UV := .venv-uv/bin/uv
# On two cores, a third worker uses the time in which another waits for Slurm or a lock.
PYTEST := pytest --numprocesses 3 --dist worksteal

.PHONY: install run test lint quick test-newest test-oldest install-newest install-oldest gpu-check

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --editable '.[dev]'
	touch $@

run: install
	$(BIN)/luigi --module tasks RunAll

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

quick: lint
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m 'not slow'

test-newest test-oldest: test-%: install-%
	OMP_NUM_THREADS=1 .venv-$*/bin/$(PYTEST)

install-newest: PYTHON_VERSION := 3.13
install-newest: RESOLUTION := highest
install-oldest: PYTHON_VERSION := 3.11
install-oldest: RESOLUTION := lowest-direct

# uv finds that Python or downloads it. pyenv shows it only those versions that PYENV_VERSION selects.
install-newest install-oldest: install-%: $(UV)
	PYENV_VERSION=$(PYTHON_VERSION) $(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv-$*
	$(UV) pip install --quiet --python .venv-$* --resolution $(RESOLUTION) --editable '.[dev]'

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet --disable-pip-version-check uv

# It installs nothing. Without .venv it takes $(PYTHON), and BIN names another environment's bin folder.
gpu-check:
	@$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check
