# Checks rig itself, then builds the CMake project in the current folder and
# runs its tests. It needs no bench, and writes nothing among the sources.
name: quick
selftest: true
params:
  source: .
  type: Debug
suites:
  - name: ctest
    requires: [cmake>=3.21, ctest>=3.21]
    build:
      - [cmake, -S, "${source}", -B, "${build}", "-DCMAKE_BUILD_TYPE=${type}"]
      - {run: [cmake, --build, "${build}", --parallel, "${cpus}"], timeout: 30m}
    run: [ctest, --test-dir, "${build}", --output-on-failure, --output-junit, "${work}/ctest.xml"]
    report: ${work}/ctest.xml
    format: junit
    timeout: 30m
