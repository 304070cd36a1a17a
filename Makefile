# Needs only Go and make. Tools are fetched into .tools/, and stay out of go.mod.

GO      ?= go
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//' | grep . || echo 0.1.0-dev)
LDFLAGS := -s -w -X pve-operator/internal/buildinfo.version=$(VERSION)
BUILD   := CGO_ENABLED=0 $(GO) build -trimpath -ldflags '$(LDFLAGS)'
TOOLS   := $(CURDIR)/.tools

# The race detector needs a C compiler.
RACE ?= $(if $(filter 1,$(shell $(GO) env CGO_ENABLED)),-race)

GOLANGCI_LINT ?= $(or $(shell command -v golangci-lint),$(TOOLS)/golangci-lint)

.PHONY: help build test lint clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  make %-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build the programs into bin/
	$(BUILD) -o bin/ ./cmd/...

test: ## Run all tests, with the race detector
	$(if $(RACE),,@echo "no C compiler was found, so the tests run without the race detector")
	$(GO) test $(RACE) -timeout 20m ./...

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	$(GO) vet ./...
	$(GOLANGCI_LINT) run ./...

clean: ## Remove what the other targets made
	rm -rf bin dist $(TOOLS)

$(TOOLS)/golangci-lint:
	GOBIN=$(TOOLS) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
