GO ?= go
REVISION := $(shell git describe --always --dirty --abbrev=12 2>/dev/null || echo unknown)
LINT_VERSION := v2.15.0
LINT := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rig/golangci-lint-$(LINT_VERSION)/golangci-lint
PREFIX ?= /usr/local
ARCHES ?= amd64 arm64

.PHONY: build install demo test lint bench package

build: needs-build
	$(GO) build -ldflags '-X main.revision=$(REVISION)' -o bin/rig ./cmd/rig

# It builds nothing, as root may have no Go, and would own what it built.
install:
	@test -x bin/rig || { echo "Run make first, without sudo." >&2; exit 2; }
	install -D bin/rig $(DESTDIR)$(PREFIX)/bin/rig

demo: needs-demo build
	bin/rig demo

# rig runs its own tests, after its selftest has shown that it can catch a bad one.
test: needs-test lint build
	bin/rig run .ci/tests.yaml --set go=$(GO)

lint: needs-build $(LINT)
	$(GO) vet ./...
	CGO_ENABLED=0 $(GO) build ./...
	$(LINT) run ./...

bench: needs-bench build
	$(GO) test -p 1 -run '^$$' -bench . -benchtime 5x -timeout 1h ./...

package: needs-package build
	rm -rf dist
	GO=$(GO) cmd/rig/packaging/build bin/rig dist $(ARCHES)

needs-%:
	@GO=$(GO) .ci/install $*

# The linter is built apart, so that it stays out of go.mod.
$(LINT): | needs-build
	GOBIN=$(dir $(LINT)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
