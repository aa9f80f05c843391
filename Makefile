PYTHON ?= python$(shell cat .python-version)
PORT ?= 5000
DEVICE ?= cpu
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
export MLFLOW_MODEL_CATALOG_URI :=
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test install repro register serve ui bundle benchmark gpu load pins

demo: install  ## build, serve and query the sample's model, then draw the bundled model's answers
	$(BIN)/python -m examples.demo

test: install node_modules/.package-lock.json
	npm run --silent check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "popout needs Python 3.14: set PYTHON")'
	test "$$($(BIN)/python -V 2>&1)" = "$$($(PYTHON) -V)" || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --silent --no-audit --no-fund

repro: install
	$(BIN)/dvc repro $(STAGE)

register: repro  ## bring MLflow and the champion's archives up to date: after a rollback, a lost database or a new server
	$(BIN)/dvc repro --force --downstream register

serve: register  ## serve the champion's archives
	$(BIN)/popout serve --archives data/archives

ui: install  ## MLflow, on loopback
	@echo "Open http://127.0.0.1:$(PORT)/#/experiments/1/runs?workflowType=machine_learning"
	MLFLOW_ENABLE_AI_GATEWAY=false MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false $(BIN)/mlflow ui --workers 1 \
		--host 127.0.0.1 --port $(PORT) --backend-store-uri sqlite:///mlflow.db

bundle: install  ## train the bundled model: make bundle DATA=VOCdevkit/VOC2007 DOMAINS=FOLDER
	$(BIN)/python -m pipelines.bundle "$(DATA)" "$(DOMAINS)" $(BENCHMARKS)

benchmark: install  ## time popout and its peers on a folder of photographs: make benchmark DATA=FOLDER [DEVICE=cuda]
	$(BIN)/python -m benchmarks.speed "$(DATA)" --device $(DEVICE)

gpu: install  ## run the CUDA tests and benchmark, which download only the encoder and SAM: make gpu DATA=FOLDER
	$(BIN)/pytest tests/gpu/test_real.py
	$(BIN)/python -m benchmarks.gpu "$(DATA)"

load: install  ## put a server on loopback under load: make load DATA=FOLDER
	$(BIN)/python -m serving.load "$(DATA)"

pins:  ## record the versions in .venv
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
