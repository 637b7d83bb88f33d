GO ?= go
LINT_VERSION := v2.15.0
LINT := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rig/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: build demo test lint

build:
	$(GO) build -trimpath -o bin/rig ./cmd/rig

$(LINT):
	GOBIN=$(dir $(LINT)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

lint: $(LINT)
	$(LINT) run ./...
