# Programs that are known to be bad. Each case passes only when rig catches
# its program, for the right reason, on this machine.
name: selftest
suites:
  - name: selftest
    requires: [sh, sleep]
    format: checks
    run: [sh, -c]
    cases:
      - name: banner-then-crash
        args: ['echo "[PASS] one"; echo "1/1 checks green"; ulimit -c 0; kill -SEGV $$']
        catch: crash
      - name: banner-then-exit-1
        args: ['echo "[PASS] one"; echo "1/1 checks green"; exit 1']
        catch: exit_status
      - name: banner-then-hang
        args: ['echo "[PASS] one"; echo "1/1 checks green"; sleep 60']
        timeout: 200ms
        catch: timeout
      - name: lying-tally
        args: ['echo "[PASS] one"; echo "[PASS] two"; echo "3/3 checks green"']
        catch: mismatch
      - name: failure-with-exit-0
        args: ['echo "[FAIL] one"; echo "0/1 checks green"']
        catch: assertion
      - name: no-cases
        args: ['echo "0/0 checks green"']
        catch: no_cases
      - name: orphan
        args: ['sleep 60 & echo "[PASS] one"; echo "1/1 checks green"']
        catch: orphan
