# The project's own tests, as make test runs them.
name: rig
selftest: true
params: {go: go}
suites:
  - name: go
    run: ["${go}", test, -json, -race, -count=1, -timeout=40m, ./...]
    dir: ..
    env: {RAPID_SEED: "1"}
    format: go
    timeout: 1h
