PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
export MLFLOW_MODEL_CATALOG_URI :=
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test install repro serve ui bundle benchmark pins

demo: install  ## build, serve and query the sample's model, then draw the bundled model's answers
	$(BIN)/python -m examples.demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "popout needs Python 3.11 or later: set PYTHON")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

repro: install
	$(BIN)/dvc repro $(STAGE)

serve: repro  ## serve the champion's archives
	$(BIN)/popout serve --archives data/archives

ui: install  ## MLflow, on http://127.0.0.1:5000
	MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false $(BIN)/mlflow ui --workers 1 --backend-store-uri sqlite:///mlflow.db

bundle: install  ## train the bundled model: make bundle DATA=VOCdevkit/VOC2007
	$(BIN)/python -m pipelines.bundle "$(DATA)" $(BENCHMARKS)

benchmark: install  ## time each verb on a folder of photographs: make benchmark DATA=FOLDER
	$(BIN)/python -m benchmarks.speed "$(DATA)"

pins:  ## record the versions in .venv
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
