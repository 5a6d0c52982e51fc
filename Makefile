PYTHON ?= python3
# The release of vllm-ascend. zsh has a HOST of its own, so only the command line sets this one.
HOST := 0.23
VENV := .venv$(if $(filter-out 0.23,$(HOST)),-$(HOST))
BIN := $(VENV)/bin
SHARED_PINS := ascend_spec/emulator/requirements.txt
HOST_PINS := ascend_spec/emulator/requirements-$(HOST).txt
LIKE_HARDWARE := ascend_spec/emulator/like-hardware.txt
SITE_PACKAGES = $$($(BIN)/python -c "import sysconfig; print(sysconfig.get_path('purelib'))")

ifeq ($(wildcard $(HOST_PINS)),)
$(error HOST must be 0.23 or 0.35, not "$(HOST)")
endif

# With a real torch_npu, the venv borrows the machine's own torch, vllm and vllm-ascend.
HAS_NPU := $(shell $(PYTHON) -I -c "from importlib.util import find_spec as f; print(f('torch_npu') and 'yes' or '')")
RUN := $(if $(HAS_NPU),$(BIN)/python,$(BIN)/ascend-spec emulate -- python)

.PHONY: setup demo test test-slow lint host-diff host-lock support-table

setup: $(VENV)/installed

$(VENV)/installed: $(SHARED_PINS) $(HOST_PINS) $(LIKE_HARDWARE) requirements-dev.txt pyproject.toml
ifeq ($(HAS_NPU),)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $$(grep '^torch==' $(SHARED_PINS))
	$(BIN)/pip install --no-deps -r $(SHARED_PINS) -r $(HOST_PINS)
	$(BIN)/pip install --no-deps --upgrade --target "$(SITE_PACKAGES)/ascend-spec-like-hardware" -r $(LIKE_HARDWARE)
else
	$(PYTHON) -m venv --system-site-packages $(VENV)
endif
	flock . $(BIN)/pip install --no-warn-conflicts -r requirements-dev.txt -e .  # it writes into the clone
ifeq ($(HAS_NPU),)
	$(RUN) -c "import ascend_spec.ops as ops; ops.load()"  # compiles the device and the kernels
endif
	touch $@

demo: setup
	$(RUN) -m demo.run

test: setup
	$(RUN) -m pytest $(if $(HAS_NPU),,-n 2) $(ARGS)

# It goes on where it stopped, and starts afresh once all has passed.
test-slow: setup
	$(RUN) -m pytest -m slow $(if $(HAS_NPU),,-n 2) --resume $(VENV)/slow-tests-passed $(ARGS)
	$(if $(ARGS),,rm $(VENV)/slow-tests-passed)

support-table: setup
	@$(RUN) -m tests.contract.support_table

# mypy reads the installed vLLM's types, so each adapter is checked beside its own.
lint: setup
ifeq ($(HOST),0.35)
	$(BIN)/mypy --cache-dir $(VENV)/mypy ascend_spec/hosts/v2
else
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --cache-dir $(VENV)/mypy --exclude hosts/v2/ ascend_spec graph/ascend_spec_graph demo
	$(BIN)/lint-imports
endif

host-diff: setup
	@$(RUN) -m tests.upgrade diff $(NEW)

host-lock: setup
	@$(RUN) -m tests.upgrade lock $(NEW) $(if $(RELEASE),--release $(RELEASE))
