PYTHON ?= python3
IMAGE ?= controller
SCHEDULER_REPOSITORY ?= registry.k8s.io/kube-scheduler
SEED ?= 1
PREFIX ?= $(HOME)/.local
# A Cargo profile for the benchmarks and the fault and parity suites, as in `make bench PROFILE=quick`.
PROFILE :=
WITH_PROFILE := $(PROFILE:%=--profile=%)
CRDS := config/embedded/crds/crds.yaml

.PHONY: help quick demo cluster-up cluster-down test test-unit test-faults test-faults-long test-usage test-parity test-launchers test-existing test-e2e bench bench-scale bench-growth bench-verdicts bench-simulation bench-estimates bench-handover bench-retry fuzz lint audit check-config generate check-generated install image deploy undeploy

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile

quick: ## Build target/quick/tollgate: optimised, and quick to rebuild
	cargo build --locked --profile=quick

demo: ## Show the main job on a throw-away local cluster
	@$(PYTHON) hack/demo.py

cluster-up: ## Start a local cluster to play with
	@$(PYTHON) hack/cluster.py up

cluster-down: ## Remove that cluster
	@$(PYTHON) hack/cluster.py down

test: test-unit ## Unit tests, then the end-to-end suite on local control planes
	$(PYTHON) hack/e2e.py

test-unit: ## Unit, property and command-line tests
	cargo test --locked

test-faults: ## Churn under kills, restarts and bad replies (SEED picks the run), then outages
	$(PYTHON) hack/faults.py --seed=$(SEED) $(WITH_PROFILE)
	$(PYTHON) hack/outages.py $(WITH_PROFILE)

test-faults-long: ## That churn with 200 kills
	$(PYTHON) hack/faults.py --seed=$(SEED) --kills=200 $(WITH_PROFILE)

test-usage: ## The hours of a known run in a real Prometheus, with leaders killed
	$(PYTHON) hack/usage.py $(WITH_PROFILE)

test-parity: ## Compare with Kueue's own pod integration (needs KUEUE_BINARY and KUEUE_SOURCE)
	$(PYTHON) hack/parity.py $(WITH_PROFILE)

test-launchers: ## The recipes of docs/recipes.md, with real Airflow, JupyterHub, Spark, Dask and Parsl
	$(PYTHON) hack/launchers.py $(WITH_PROFILE)

test-existing: ## The end-to-end suite on the cluster in $KUBECONFIG
	$(PYTHON) hack/e2e.py --existing

test-e2e: ## The end-to-end suite on kind, with the image and Kueue (needs Docker)
	$(PYTHON) hack/e2e.py --kind

bench: ## Throughput, cost and latency on local clusters; beside Kueue's, given KUEUE_BINARY
	$(PYTHON) hack/bench.py burst $(WITH_PROFILE)
	$(PYTHON) hack/bench.py lone $(WITH_PROFILE)

bench-scale: ## The same controller with 10,000 waiting pods and 5,000 nodes: mixed, then identical
	$(PYTHON) hack/bench.py mixed $(WITH_PROFILE)
	$(PYTHON) hack/bench.py scale $(WITH_PROFILE)

bench-growth: ## What a large group, many drafts and many images cost, at a tenth and in full
	$(PYTHON) hack/bench.py growth $(WITH_PROFILE)

bench-verdicts: ## Time and size the image check on 5,000 nodes
	cargo bench --locked --features internals --bench verdicts $(WITH_PROFILE)

bench-simulation: ## Time and size the simulator, up to a million pods
	cargo bench --locked --bench simulation $(WITH_PROFILE)

bench-estimates: ## Time an estimate, and compare it with real starts; through Kueue, given KUEUE_BINARY
	cargo bench --locked --features internals --bench estimate $(WITH_PROFILE)
	$(PYTHON) hack/estimates.py $(WITH_PROFILE)

bench-handover: ## Time a change of leader
	$(PYTHON) hack/handover.py $(WITH_PROFILE)

bench-retry: ## Time the second scheduler from a new node feature to a Binding
	$(PYTHON) hack/retry.py $(WITH_PROFILE)

fuzz: ## Fuzz each hand-written parser (needs cargo-fuzz)
	hack/fuzz.sh

lint: ## rustfmt, clippy, shellcheck, actionlint, ruff and mypy
	cargo fmt --check
	cargo clippy --locked --all-features --all-targets --test e2e -- -D warnings
	$(PYTHON) hack/lint.py

audit: ## Licences, sources and security advisories of the dependencies (contacts GitHub)
	$(PYTHON) hack/audit.py

check-config: ## The Helm chart against config/, and the alerts and dashboard with promtool
	$(PYTHON) hack/check_config.py

generate: ## Write the embedded admitter's CRDs from the Rust types
	cargo run --locked --quiet -- crds > $(CRDS).new && mv $(CRDS).new $(CRDS)

check-generated: ## Fail if `make generate` would change anything
	cargo run --locked --quiet -- crds | diff -u $(CRDS) -

install: ## Install tollgate in $PREFIX/bin, also as the kubectl plugin
	cargo install --locked --path . --root "$(PREFIX)" --no-track --force
	ln -sf tollgate "$(PREFIX)/bin/kubectl-tollgate"

image: ## Build the container image as $IMAGE
	docker build --build-arg BUILDER_IMAGE --build-arg BASE_IMAGE --tag $(IMAGE) .

deploy: ## Install the second scheduler, with $IMAGE, in kubectl's current context
	@$(PYTHON) hack/deploy.py deploy --image=$(IMAGE) --scheduler-repository=$(SCHEDULER_REPOSITORY)

undeploy: ## Remove the second scheduler
	@$(PYTHON) hack/deploy.py undeploy
