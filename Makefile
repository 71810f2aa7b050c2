PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test benchmark reference

run: .venv/.library
	out=runs/cartpole-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/policygrad train ppo CartPole-v1 --out $$out && $(BIN)/policygrad eval $$out

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2

benchmark: .venv/.test
	$(BIN)/python benchmarks/equal_work.py

reference: .venv/.library
	$(BIN)/python docs/make_reference.py > docs/reference.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.library: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[test]"
	touch $@
