PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test quick lint docs

demo: $(VENV)/installed
	mkdir -p out
	$(BIN)/vbem segment examples/series.csv -o out/series.csv --plot out/series.png
	$(BIN)/vbem diarize examples/conversation.opus -o out --report
	$(BIN)/vbem score examples/conversation.rttm out/conversation.rttm --collar 0.25

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(TESTS)

# The readers, the model files, and the kernels that compile quickly.
QUICK := $(addprefix tests/models/test_,categorical factors gamma phases varying) \
	$(addprefix tests/inference/test_,annealing draws) \
	$(addprefix tests/interface/test_,cells flags model_file monitor outputs table_reader) \
	$(addprefix tests/speech/test_,audio clock counting embeddings scoring transcripts)

quick: TESTS = $(addsuffix .py,$(QUICK))
quick: test

# The gallery runs afresh each time. The models' graphs need Graphviz's `dot`.
docs: $(VENV)/installed-docs
	rm -rf docs/generated build/docs
	$(BIN)/python -m sphinx -q --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html"

# mypy cannot follow the editable install's folder map, so it checks a built copy.
lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lib build/typed
	$(BIN)/python -m pip install -q --no-deps --target build/typed .
	MYPYPATH=build/typed $(BIN)/mypy -p vbem

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	touch $@

$(VENV)/installed-docs: $(VENV)/installed
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[docs]'
	touch $@
