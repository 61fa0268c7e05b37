PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
PACKAGES := cli sweep scheduler predictor profiler common chain
# These measure what real jobs use, so no other test runs beside them.
MEASURING_TESTS := tests/profiler tests/sweep tests/cluster/test_agent.py tests/cluster/test_end_to_end.py
CALIBRATE := rlsched calibrate --steps-regex 'steps=(\d+)' --duration 30 --startup-timeout 120

.PHONY: demo test test-long test-cluster test-oldest test-newest lint docs reference dist crds corpus model

demo: .venv/.has-dev
	bash examples/demo.sh

test: lint docs
	"$(BIN)/pytest" -m "not long" --numprocesses 2 --dist loadfile $(addprefix --ignore=,$(MEASURING_TESTS))
	"$(BIN)/pytest" -m "not long" $(MEASURING_TESTS)

test-long: .venv/.has-dev .venv/.has-corpus .venv/.has-fuzz
	"$(BIN)/pytest" -m long

# Run it as root. RLSCHED_KUBERNETES=1.30 picks another version of Kubernetes.
test-cluster: .venv/.has-dev
	"$(BIN)/pytest" tests/nodes --verbose --timeout=3600 --durations=10

test-oldest:
	RLSCHED_KUBERNETES=1.30 PYTHON=$(PYTHON) bash tests/versions.sh oldest

test-newest:
	PYTHON=$(PYTHON) bash tests/versions.sh newest

# mypy and import-linter cannot follow pyproject.toml's mapping of folders to packages, but they follow links.
lint: .venv/.has-dev
	@mkdir -p .lint/rlsched && for name in $(PACKAGES); do ln -sfn ../../$$name .lint/rlsched/$$name; done
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" $(addprefix -p rlsched.,$(PACKAGES)) -m tools.write_reference -m tools.draw_sweep
	cd .lint && "$(BIN)/lint-imports" ../pyproject.toml --no-cache --no-logo

# The site is written to build/site. A broken link fails the build.
docs: .venv/.has-dev
	"$(BIN)/mkdocs" build

# A test fails if the generated parts of docs/reference.md are out of date.
reference: .venv/.has-dev
	"$(BIN)/python" -m tools.write_reference

# It needs helm on PATH, or else uses the one that the tests have installed.
dist: .venv/.has-dev
	rm -rf dist
	"$(BIN)/pyproject-build" --outdir dist/python
	PATH="$$PATH:.cluster/bin" helm package manifests/rlsched --destination dist/chart

# The CRDs are generated from the types in common/api. A test fails if they are out of date.
crds: .venv/.has-dev
	"$(BIN)/python" -m rlsched.common.api.crds manifests/rlsched/crds

# Measures whatever the shipped corpus lacks. Run it as root, with nothing else running.
corpus: .venv/.has-corpus
	unshare --mount sh -c 'mount -t tmpfs none /sys/fs/cgroup && python benchmarks/corpus/profile_jobs.py shared'
	python benchmarks/corpus/profile_jobs.py solo
	$(CALIBRATE) -f benchmarks/corpus/jobs.yaml -o predictor/data/corpus.jsonl --cpus 2 --groups 630
	$(CALIBRATE) -f benchmarks/corpus/jobs.yaml -o predictor/data/corpus.jsonl --cpus 1 --groups 180

# GAVEL is the path of Gavel's simulation_throughputs.json. Without it, the GPU model is left as it is.
model: .venv/.has-dev
	"$(BIN)/python" benchmarks/prediction/rebuild.py $(if $(GAVEL),--gavel "$(GAVEL)")

.venv/.has-%: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@
