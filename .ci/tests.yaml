# The project's own tests, as make test runs them.
name: rig
selftest: true
params: {go: go}
suites:
  # These depend on the kernel's timers, so they have the machine to themselves.
  - &go
    name: captures
    run: ["${go}", test, -json, -race, -count=1, -timeout=40m, -p=1, ./captures/...]
    dir: ..
    env: {RAPID_SEED: "1"}
    format: go
    timeout: 1h
  - <<: *go
    name: others
    run: ["${go}", test, -json, -race, -count=1, -timeout=40m, ./cmd/..., ./fixtures/..., ./devices/..., ./firmware/..., ./profiles/..., ./rig/...]
