.DEFAULT_GOAL := help

ACTIONLINT := go tool -modfile=hack/tools/go.mod actionlint
GOLANGCI_LINT ?= golangci-lint
IMG ?= capiguard:latest

# Other releases for the lab to run, such as: make test CAPI=v1.13.6 KUBERNETES=1.33.4
export LAB_CAPI = $(CAPI)
export LAB_KUBERNETES = $(KUBERNETES)
# A delay for all that the controllers watch, which shows up races in the tests, such as: make test LAG=500ms
export LAB_LAG = $(LAG)

.PHONY: help
help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build the programs into bin/.
	@echo "building bin/ (minutes the first time)"
	@go build -o bin/ ./cmd/...
	@ln -sf kubectl-capiguard bin/kubectl_complete-capiguard

.PHONY: lab
lab: build ## Start a management cluster of local processes, or find it running.
	@go run ./test/lab/cmd/lab up

.PHONY: lab-down
lab-down: ## Stop it.
	@go run ./test/lab/cmd/lab down

.PHONY: demo
demo: lab ## Show capiguard at work in the lab.
	@hack/demo.sh

.PHONY: deploy
deploy: ## Install or upgrade capiguard in kubectl's current cluster, with the image IMG.
	@hack/deploy.sh '$(IMG)'

.PHONY: undeploy
undeploy: ## Remove it.
	@hack/undeploy.sh

# "make lint" runs all of vet. The part that go test would run analyses every dependency once more.
GO_TEST = go tool -modfile=hack/tools/go.mod gotestsum --hide-summary=skipped --format-hide-empty-pkg --format=$(1) -- -vet=off
UNIT_TEST = $(call GO_TEST,pkgname)
RACE_TEST = CGO_ENABLED=1 $(UNIT_TEST) -race
# Go's cache of results does not see what a child process reads.
SYSTEM_TEST = $(call GO_TEST,testname) -count=1 -timeout=60m -parallel=3

# The race detector compiles a package's dependencies a second time. These packages have few.
PURE := ./internal/kinds ./internal/text
IMPURE = $(filter-out $(PURE) ./test/% ./hack/%,$(TESTED))
CONCURRENT = $(shell go list -f '{{.ImportPath}} {{.Imports}}' $(IMPURE) | awk '/[ \/]sync[] \/]/ {print $$1}')
TOOLING = $(filter-out ./test/integration ./test/nodes,$(filter ./test/% ./hack/%,$(TESTED)))
TESTED = $(patsubst $(shell go list -m)/%,./%,$(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...))

.PHONY: test
test: ## Run the unit tests, and the integration tests that are not long.
	@$(RACE_TEST) $(PURE)
	@$(UNIT_TEST) $(IMPURE)
	@$(UNIT_TEST) -count=1 $(TOOLING)
	@$(SYSTEM_TEST) ./test/integration -short

.PHONY: test-long
test-long: test-long-lab test-nodes test-race ## Run what make test leaves out: the next three.

# Under the race detector the server is several times as slow. These long tests have its requests compete.
CONTENDED := '^(TestChaos|TestABadTemplateThatManyOwnersShareIsRefusedAfterAFewProbes)$$'

.PHONY: test-long-lab
test-long-lab: ## Run the long integration tests that test-race does not, with the race detector in any programs in RACED.
	@$(SYSTEM_TEST) ./test/integration -long -skip=$(CONTENDED) $(addprefix -race-program=,$(RACED))

DRAWS ?= 100
RELEASES ?= 1.31.4,1.34.3

.PHONY: test-nodes
test-nodes: ## Compare the rule WillNotStart with the real programs of RELEASES, over DRAWS settings each, drawn from SEED.
	go test -vet=off -count=1 -timeout=60m -v ./test/nodes -releases=$(RELEASES) -draws=$(DRAWS) -seed=$(SEED)

.PHONY: test-race
test-race: ## Run the race detector on the packages that share memory, and on the server under concurrent writes.
	@$(RACE_TEST) $(CONCURRENT)
	@$(SYSTEM_TEST) ./test/integration -run=$(CONTENDED) -race-program=webhook

.PHONY: test-all
test-all: test test-long ## Run make test and make test-long.

.PHONY: test-release
test-release: ## Build the image and the archives, and try them against a lab. CI leaves this out.
	cd test/integration && go test -tags=release -count=1 -timeout=90m -run='^TestRelease' -v

# The nearest tag, or else a version that sorts before any. krew takes only semantic versions.
VERSION ?= $(shell git describe --tags --match='v[0-9]*' --dirty 2>/dev/null || echo v0.0.0-g$$(git describe --always --dirty --exclude='*'))

# Only an IMG that the caller gave is a place to push to.
.PHONY: image
image: ## Build the server's image for amd64 and arm64 into bin/image, or push it to IMG.
	VERSION='$(VERSION)' hack/image.sh '$(if $(filter file,$(origin IMG)),,$(IMG))'

.PHONY: dist
dist: ## Build the plugin's archives, checksums and krew manifest into dist/. It publishes nothing.
	VERSION='$(VERSION)' hack/release-tool.sh goreleaser release --snapshot --clean --timeout=90m

.PHONY: demo-image
demo-image: lab ## Run the demo, and record it in docs/demo.svg.
	hack/demo.sh >bin/demo.txt
	go run ./hack/demo-svg <bin/demo.txt >bin/demo.svg
	mv bin/demo.svg docs/demo.svg

.PHONY: bench
bench: ## Measure our cost beside Cluster API's, in a lab of its own. BENCH_FLAGS=--help lists the options.
	@go run ./test/bench/cmd/bench $(BENCH_FLAGS)

WRITES ?= 5000
SEED ?= 1

.PHONY: chaos
chaos: ## Inject faults during WRITES random edits, drawn from SEED.
	cd test/integration && go test -count=1 -timeout=60m -v -run '^TestChaos$$' -chaos.writes=$(WRITES) -chaos.seed=$(SEED)

EDITS ?= 200

.PHONY: differential
differential: ## Compare check's plans with what happens, over EDITS random edits, drawn from SEED.
	cd test/integration && go test -count=1 -timeout=120m -v -run '^TestPlansAgreeWithWhatHappens$$' \
		-differential.edits=$(EDITS) -differential.seed=$(SEED)

# These analyse every dependency too, which for one small main on the AWS SDK takes minutes.
WHOLE_PROGRAM_LINTERS := govet,staticcheck,unused

# The linter's cache names files by their full path, and under -trimpath another checkout would be given them.
lint: export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/lint-cache

.PHONY: lint
lint: ## Run go vet, golangci-lint and actionlint.
	go vet -tags=release ./...
	$(GOLANGCI_LINT) run --disable=govet ./...
	$(ACTIONLINT)
	awk '/^# \.github\/workflows\//{on=1} /^```/{on=0} on' docs/ci.md | $(ACTIONLINT) -
	go vet -C hack/emptybase ./...
	for module in hack/emptybase $(addprefix test/lab/,azure flux gatekeeper gcp k3s programs); do \
		(cd $$module && $(GOLANGCI_LINT) run --disable=$(WHOLE_PROGRAM_LINTERS) ./...) || exit 1; \
	done

.PHONY: generate
generate: ## Write the generated files in config/ and charts/.
	go run ./hack/generate

.PHONY: node-table
node-table: ## Write the table of what a node's programs take in the RELEASE of Kubernetes, such as v1.34.4.
	go run ./hack/nodetables '$(RELEASE)'

.PHONY: verify
verify: ## Fail if a generated file or a go.mod is out of date.
	go run ./hack/generate -verify
	for module in $$(dirname $$(git ls-files '*go.mod')); do (cd $$module && go mod tidy -diff) || exit 1; done
