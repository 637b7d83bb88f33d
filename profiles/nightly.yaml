# Runs all that `twister --build-only` left, on every board and CPU.
name: nightly
timeout: 12h
params:
  twister: twister-out # an output folder, a test plan or a pack
  source: ""           # where the sources are, if they have moved since the build
  quarantine: ""       # a quarantine list
suites:
  - twister:
      path: ${twister}
      source: ${source}
      quarantine_list: ${quarantine}
      enable_slow: true
