version: "2"
run:
  allow-parallel-runners: true
formatters:
  enable: [gofmt]
linters:
  default: standard
  enable: [depguard, errorlint, forbidigo, gocognit, misspell, nolintlint, revive, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    forbidigo:
      forbid:
        - pattern: ^time\.Sleep$
          msg: wait on a condition with a deadline
        - pattern: ^(t|b|f|tb|r|rt)\.Skip(f|Now)?$
          msg: a missing prerequisite fails a test
    gocognit:
      min-complexity: 35
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck, disableChecksOnConstants, disableChecksOnMethods]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming
    # The import rules of docs/architecture.md. Each rule names the parts of
    # this module that a package may use; tests may use any.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files: ["${config-path}/rig/*.go", "${config-path}/devices/*.go", "${config-path}/profiles/**", "!$test"]
          deny: &module [{pkg: hilrig, desc: see docs/architecture.md}]
        drivers:
          list-mode: lax
          files: ["${config-path}/devices/**", "!$test"]
          allow: [hilrig/devices]
          deny: *module
        firmware:
          list-mode: lax
          files: ["${config-path}/firmware/**", "!$test"]
          allow: [hilrig/devices, hilrig/firmware, hilrig/profiles/yamlfile]
          deny: *module
        captures:
          list-mode: lax
          files: ["${config-path}/captures/**", "!$test"]
          allow: [hilrig/captures, hilrig/devices]
          deny: *module
        words-only:
          list-mode: lax
          files: ["${config-path}/rig/judge/**", "${config-path}/rig/evidence/**", "!$test"]
          allow: [hilrig/rig$]
          deny: *module
        bench:
          list-mode: lax
          files: ["${config-path}/rig/bench/**", "!$test"]
          allow: [hilrig/captures, hilrig/devices, hilrig/firmware, hilrig/profiles/yamlfile, hilrig/rig$, hilrig/rig/bench]
          deny: *module
        control:
          list-mode: lax
          files: ["${config-path}/rig/control/**", "!$test"]
          allow: [hilrig/captures, hilrig/devices, hilrig/firmware, hilrig/rig$, hilrig/rig/bench]
          deny: *module
        plan:
          list-mode: lax
          files: ["${config-path}/rig/plan/**", "!$test"]
          allow: [hilrig/firmware, hilrig/profiles, hilrig/rig$, hilrig/rig/control, hilrig/rig/judge]
          deny: *module
        run:
          list-mode: lax
          files: ["${config-path}/rig/run/**", "!$test"]
          allow: [hilrig/captures, hilrig/devices, hilrig/firmware, hilrig/rig$, hilrig/rig/control, hilrig/rig/evidence, hilrig/rig/judge, hilrig/rig/plan]
          deny: *module
        results:
          list-mode: lax
          files: ["${config-path}/rig/report/**", "${config-path}/rig/history/**", "!$test"]
          allow: [hilrig/captures, hilrig/firmware/zephyr, hilrig/rig$, hilrig/rig/evidence, hilrig/rig/judge]
          deny: *module
        qualify:
          list-mode: lax
          files: ["${config-path}/rig/qualify/**", "!$test"]
          allow: [hilrig/devices$, hilrig/firmware, hilrig/profiles, hilrig/rig$, hilrig/rig/bench, hilrig/rig/control, hilrig/rig/evidence, hilrig/rig/plan, hilrig/rig/report, hilrig/rig/run]
          deny: *module
        lab:
          list-mode: lax
          files: ["${config-path}/rig/lab/**", "!$test"]
          allow: [hilrig/captures, hilrig/devices, hilrig/firmware, hilrig/profiles/yamlfile, hilrig/rig$, hilrig/rig/bench, hilrig/rig/control, hilrig/rig/evidence, hilrig/rig/history, hilrig/rig/lab, hilrig/rig/plan, hilrig/rig/report, hilrig/rig/run]
          deny: *module
        fixtures:
          list-mode: lax
          files: ["${config-path}/rig/**", "!$test"]
          deny: [{pkg: hilrig/fixtures, desc: only tests and cmd/rig use fixtures}]
