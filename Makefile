# Needs only Go and make. Tools are fetched into .tools/, and stay out of go.mod.

GO      ?= go
# Three commits after v1.2.0 is 1.2.0+3.gabc. With a dash it would be a pre-release, which apt puts below 1.2.0.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed -E 's/^v//; s/-([0-9]+)-(g[0-9a-f]+)$$/+\1.\2/' | grep . || echo 0.1.0-dev)
LDFLAGS := -s -w -X pve-operator/internal/buildinfo.version=$(VERSION)
# All but the race detector share these settings, so that nothing is compiled a third time.
STATIC  := CGO_ENABLED=0 GOFLAGS='$(strip $(GOFLAGS) -trimpath)'
BUILD   := $(STATIC) $(GO) build -ldflags '$(LDFLAGS)'
TOOLS   := $(CURDIR)/.tools

# The race detector needs a C compiler.
RACE ?= $(if $(filter 1,$(shell $(GO) env CGO_ENABLED)),-race)

GOLANGCI_LINT ?= $(or $(shell command -v golangci-lint),$(TOOLS)/golangci-lint)
NFPM          ?= $(or $(shell command -v nfpm),$(TOOLS)/nfpm)

BIN    ?= bin
DIST   ?= dist
STAGE  := $(DIST)/stage
SUITE  := $(BIN)/acceptance
ARCHES ?= amd64 arm64
MACS   ?= amd64 arm64
PREFIX ?= /usr/local
ROOT   := $(DESTDIR)$(PREFIX)

.PHONY: help build test upgrade sweep chaos bench acceptance guests lint dashboards demo manuals package install tools clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  make %-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build the programs into bin/
	$(BUILD) -o $(BIN)/ ./cmd/...

# The race detector gets a part of these, so they are run whole without it.
SCENARIOS_IN_FULL := $(addprefix ./internal/scenario/,advice clones config crash data fleet oci rollout sets stages)

test: ## Run all tests, with the race detector
	$(if $(RACE),,@echo "no C compiler was found, so the tests run without the race detector")
	$(GO) test $(RACE) -timeout 20m ./...
	$(if $(RACE),$(STATIC) $(GO) test -timeout 20m $(SCENARIOS_IN_FULL))
	$(STATIC) $(GO) -C deploy/grafana/generate test ./...

# The test and the programs share a folder, which can be copied to a node that has no Go.
acceptance: ## Run the end-to-end scenarios on the Proxmox that PVE_ACCEPTANCE_* name, or on the simulator
	$(BUILD) -o $(SUITE)/ ./cmd/... ./e2e/acceptance/guestinit
	$(STATIC) $(GO) test -c -o $(SUITE)/ ./e2e/acceptance
	$(SUITE)/acceptance.test -test.v -test.run 'TestAcceptance/($(SCENARIOS))'

GUEST_TOOLS := mmdebstrap debian-archive-keyring qemu-system-x86 qemu-utils e2fsprogs xfsprogs fdisk openssh-client

# TestDiskExample includes TestOneRebuild, which is there for .ci/run.
guests: ## Build Debian cloud images, and rebuild real guests in QEMU; GUESTS=README runs one test
	.ci/install $(GUEST_TOOLS)
	PVE_REQUIRE_SHARED=1 $(STATIC) $(GO) test -C e2e/guests -timeout 0 -v -boot $(if $(GUESTS),-run '$(GUESTS)',-skip OneRebuild)

upgrade: ## Upgrade from each release in the middle of every operation (UPGRADE="-operations 'recreate vm' -unsent")
	PVE_REQUIRE_SHARED=1 $(STATIC) $(GO) test -C e2e/upgrade -timeout 0 -v -operations . $(UPGRADE)

bench: ## Measure speed and memory against their targets; ROWS="idle plan" runs some, and only ROWS=guest boots a real guest
	$(if $(filter guest,$(ROWS)),.ci/install $(GUEST_TOOLS))
	$(GO) run ./e2e/bench $(ROWS)

sweep: ## Fail and crash every operation at every request to Proxmox (an hour or more; SWEEP='-reads 0' for writes only)
	$(STATIC) $(GO) test -C internal/scenario/crash -timeout 0 -writes 1 -reads 1 $(SWEEP)

chaos: ## Run the daemons for ten minutes under faults (CHAOS='-duration 30s -seed 2 -embedded')
	$(STATIC) $(GO) test -C e2e/chaos -timeout 0 -v -duration 10m $(CHAOS)

# A shared cache replays findings under the paths of another checkout, where their nolint comments may be gone.
lint: export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache
lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	$(STATIC) $(GO) vet ./...
	$(STATIC) $(GOLANGCI_LINT) run ./...
	cd deploy/grafana/generate && $(STATIC) $(GOLANGCI_LINT) run ./...

dashboards: ## Write deploy/grafana/*.json from their code
	$(STATIC) $(GO) -C deploy/grafana/generate run .

demo: build ## Roll out images on a simulated cluster, and check that the data stays
	PATH="$(abspath $(BIN)):$$PATH" demo/run

manuals: build
	mkdir -p $(STAGE)/man $(STAGE)/completion
	$(BUILD) -o $(STAGE)/manpage ./internal/manpage
	for program in pve-agent "pve-orchestrator init backup restore" pvectl pve-sim; do \
		page=$(STAGE)/man/$${program%% *}.1; \
		$(STAGE)/manpage $(BIN)/$$program >$$page && gzip -9nf $$page || exit; \
	done
	for shell in bash zsh fish; do $(BIN)/pvectl completion $$shell >$(STAGE)/completion/$$shell || exit; done

package: manuals $(NFPM) ## Write Debian packages, and pvectl for macOS, to dist/
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch $(BUILD) -o $(STAGE)/linux-$$arch/ ./cmd/pve-agent ./cmd/pve-orchestrator ./cmd/pvectl || exit; \
		for config in deploy/debian/*.yaml; do \
			ARCH=$$arch VERSION=$(VERSION) STAGE=$(STAGE) $(NFPM) package --packager deb --config $$config --target $(DIST) || exit; \
		done; \
	done
	for arch in $(MACS); do GOOS=darwin GOARCH=$$arch $(BUILD) -o $(DIST)/pvectl_$(VERSION)_darwin_$$arch ./cmd/pvectl || exit; done
	rm -r $(STAGE)
	cd $(DIST) && sha256sum pve* >SHA256SUMS

install: manuals ## Install programs, units and manuals under PREFIX (/usr/local)
	install -D -t $(ROOT)/bin $(BIN)/pve-agent $(BIN)/pve-orchestrator $(BIN)/pvectl $(BIN)/pve-sim
	install -D -m 644 -t $(ROOT)/share/man/man1 $(STAGE)/man/*.1.gz
	install -D -m 644 $(STAGE)/completion/bash $(ROOT)/share/bash-completion/completions/pvectl
	install -D -m 644 $(STAGE)/completion/zsh $(ROOT)/share/zsh/site-functions/_pvectl
	install -D -m 644 $(STAGE)/completion/fish $(ROOT)/share/fish/vendor_completions.d/pvectl.fish
	install -D -m 644 -t $(ROOT)/lib/systemd/system deploy/systemd/*.service deploy/systemd/*.socket
	sed -i 's|=/usr/bin/|=$(PREFIX)/bin/|' $(addprefix $(ROOT)/lib/systemd/system/,pve-agent.service pve-agent-root.service pve-orchestrator.service)
	install -D -m 644 deploy/systemd/pve-orchestrator.sysusers $(ROOT)/lib/sysusers.d/pve-orchestrator.conf
	install -D -m 644 deploy/systemd/pve-orchestrator.tmpfiles $(ROOT)/lib/tmpfiles.d/pve-orchestrator.conf
	install -D -m 644 -t $(ROOT)/share/pve-operator deploy/settings/*.env
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ] && [ -d /run/systemd/system ]; then \
		systemd-sysusers $(ROOT)/lib/sysusers.d/pve-orchestrator.conf && \
		systemd-tmpfiles --create $(ROOT)/lib/tmpfiles.d/pve-orchestrator.conf && \
		cp -n $(ROOT)/share/pve-operator/*.env /etc/pve-operator/; systemctl daemon-reload; \
	fi

tools: $(GOLANGCI_LINT) $(NFPM) ## Fetch the linter, and nfpm for the test of the packages

clean: ## Remove what the other targets made
	rm -rf bin dist $(TOOLS)

$(TOOLS)/golangci-lint:
	$(STATIC) GOBIN=$(TOOLS) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2

$(TOOLS)/nfpm:
	$(STATIC) GOBIN=$(TOOLS) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.44.1
