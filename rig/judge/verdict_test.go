package judge

import (
	"slices"
	"strings"
	"testing"

	"hilrig/rig"
)

const green = "[PASS] a\n[PASS] b\n2/2 checks green\n"

func TestEverySignalMustAgree(t *testing.T) {
	c := as("checks")
	try(t,
		trial{name: "they do", criteria: c, stdout: green, end: exited(0), want: "a b", state: Finished},
		trial{name: "then a crash", criteria: c, stdout: green, end: segfault, want: "a b =crash"},
		trial{name: "then a hang", criteria: c, stdout: green, end: timedOut, want: "a b =timeout"},
		trial{name: "then exit 1", criteria: c, stdout: green, end: exited(1), want: "a b =exit_status"},
		trial{name: "then another check", criteria: c, stdout: green + "[PASS] c\n", end: exited(0), want: "a b c =incomplete"},
		trial{name: "a lying tally", criteria: c, stdout: "[PASS] a\n24/24 checks green\n", end: exited(0), want: "a =mismatch"},
		trial{name: "a failure and exit 0", criteria: c, stdout: "[FAIL] a\n0/1 checks green\n", end: exited(0), want: "a=assertion"},
		trial{name: "a required total", criteria: rig.Criteria{Format: "checks", Total: 3}, stdout: green, end: exited(0), want: "a b =mismatch"},
		trial{name: "zero cases", criteria: c, stdout: "0/0 checks green\n", end: exited(0), want: "=no_cases"},
		trial{name: "a report and exit 1", criteria: rig.Criteria{Format: "checks", Report: true}, report: green, end: exited(1), want: "a b =exit_status"},
		trial{name: "stdout is not the report", criteria: rig.Criteria{Format: "checks", Report: true}, stdout: green, end: exited(0), want: "=incomplete"},
		trial{name: "a selection that matches nothing", criteria: rig.Criteria{Format: "checks", Wanted: []string{"a", "c*"}}, stdout: green, end: exited(0), want: "a b =no_cases"},
		trial{name: "a selection of the second of one name", criteria: rig.Criteria{Format: "tap", Wanted: []string{"a (2)"}}, stdout: "1..2\nok a\nok a\n", end: exited(0), want: "a a (2)"},
		trial{name: "a failure on stderr", criteria: c, stdout: green, stderr: "[FAIL] c\n", end: exited(0), want: "a b =assertion", says: "[FAIL] c"},
		trial{name: "firmware gives up", criteria: rig.Criteria{Format: "checks", Firmware: true}, stdout: green + ztestFailed + "\n", end: stopped, want: "a b =assertion"},
	)
}

func TestExpect(t *testing.T) {
	either := rig.Criteria{Expect: []rig.Expect{{Exit: new(0)}, {Exit: new(3), Output: "no client"}}}
	ready := rig.Criteria{Expect: []rig.Expect{{Output: "ready", Never: "oops"}}, Firmware: true}
	proved := rig.Criteria{Expect: ready.Expect, Proof: "version 2"}
	try(t,
		trial{name: "status only", criteria: either, end: exited(0), want: "suite", says: "exit status only"},
		trial{name: "status and message", criteria: either, stderr: "no client", end: exited(3), want: "suite"},
		trial{name: "no message", criteria: either, end: exited(3), want: "suite=mismatch"},
		trial{name: "the wrong status", criteria: either, stderr: "no client", end: exited(1), want: "suite=exit_status", says: "want 0 or 3"},
		trial{name: "message, then a signal", criteria: either, stderr: "no client", end: segfault, want: "suite=crash"},
		trial{name: "message, then a hang", criteria: either, stderr: "no client", end: timedOut, want: "suite=timeout"},
		trial{name: "a board has no status", criteria: either, stdout: "no client", end: stopped, want: "suite=exit_status"},
		trial{name: "a board's message", criteria: ready, stdout: "ready\n", end: stopped, want: "suite", state: Finished},
		trial{name: "a board's message never comes", criteria: ready, stdout: "hello\n", end: stopped, want: "suite=incomplete"},
		trial{name: "never", criteria: ready, stdout: "ready\noops\n", end: stopped, want: "suite=assertion", state: Failed},
		trial{name: "proof", criteria: proved, stdout: "version 2\nready\n", end: stopped, want: "suite"},
		trial{name: "no proof", criteria: proved, stdout: "version 1\nready\n", end: timedOut, want: "=wrong_firmware"},
	)
}

func TestSkipMarkers(t *testing.T) {
	for text, want := range map[string]bool{
		"SKIP": true, "tls SKIPPED (no key)": true, "a [Skip] b": true, "[SKIPPED]": true, "  skipped: tls": true, "[00:00:01.0] skip: x": true,
		"the message was skipped": false, "CONFIG_SKIP_X=y": false, "we skip: this": false, "SKIPPER": false,
	} {
		for _, tr := range []trial{{stdout: text}, {stderr: text}} {
			tr.end = exited(0)
			if row := tr.rows(t)[0]; (len(row.Skips) == 1) != want || row.Status != rig.Pass {
				t.Errorf("%q: %s with skips %q", text, row.Status, row.Skips)
			}
		}
	}
	strict := rig.Criteria{Format: "tap", FailSkips: true}
	try(t,
		trial{name: "a forbidden skip", criteria: strict, stdout: "1..1\nok 1 a # skip\n", end: exited(0), want: "a=skipped"},
		trial{name: "a forbidden marker", criteria: strict, stdout: "1..2\nok 1 a\nSKIP tls\nok 2 b\n", stderr: "skip: x", end: exited(0), want: "a b=skipped =skipped"},
	)
}

func TestOneCaseAJob(t *testing.T) {
	own := rig.Criteria{Format: "checks", Cases: []string{"T1"}}
	one := func(reasons ...rig.Reason) rig.Job {
		job := rig.Job{Case: "T1"}
		for _, reason := range reasons {
			job.Faults = append(job.Faults, rig.Fault{Reason: reason, Detail: "it broke"})
		}
		return job
	}
	try(t,
		trial{name: "its own marker", criteria: own, job: one(), stdout: "[PASS] T1: joins\n", end: exited(0), want: "T1"},
		trial{name: "another's marker", criteria: own, job: one(), stdout: "[PASS] T10\n", end: exited(0), want: "T1=incomplete"},
		trial{name: "its marker and exit 1", criteria: own, job: one(), stdout: "[PASS] T1\n", end: exited(1), want: "T1=exit_status"},
		trial{name: "its own skip", criteria: own, job: one(), stdout: "[PASS] set-up\n[SKIP] T1\n", end: exited(0), want: "T1=declared"},
		trial{name: "the worst inside", criteria: as("tap"), job: one(), stdout: "1..2\nok 1 a\nnot ok 2 b\n", end: exited(1), want: "T1=assertion", says: "b: failed"},
		trial{name: "nothing inside", criteria: as("tap"), job: one(), stdout: "1..0\n", end: exited(0), want: "T1=no_cases"},
		trial{name: "teardown", job: one(rig.Teardown), end: exited(0), want: "T1=teardown"},
		trial{name: "teardown after a failure", job: one(rig.Teardown), end: exited(1), want: "T1=exit_status", says: "teardown: it broke"},
		trial{name: "a crash explains a step", criteria: rig.Criteria{Firmware: true}, job: one(rig.Timeout), stdout: armDump, end: stopped, want: "T1=crash"},
		trial{name: "interrupted", job: one(rig.Interrupted), end: cutShort, want: "T1=interrupted"},
		trial{name: "never ran", job: one(rig.MissingPrerequisite), want: "T1=missing_prerequisite"},
		trial{name: "known cases never ran", criteria: rig.Criteria{Format: "tap", Cases: []string{"a", "b"}}, job: rig.Job{Faults: one(rig.NoBoard).Faults}, want: "a=no_board b=no_board"},
		trial{name: "a failed build", job: rig.Job{Faults: one(rig.Build).Faults}, end: exited(2), want: "=build"},
		trial{name: "orphans", job: rig.Job{Orphans: []string{"sleep"}}, end: exited(0), want: "suite", says: "1 process that it left running: sleep"},
	)
}

func TestPolicies(t *testing.T) {
	const asan = "==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x6\nSUMMARY: AddressSanitizer: heap-use-after-free a.c:4 in main\n"
	const running, failing = "[ RUN      ] A.b\n", "[PASS] a\n[FAIL] b\n1/2 checks green\n"
	sanitized := func(format string) rig.Criteria { return rig.Criteria{Format: format, Sanitize: true} }
	try(t,
		trial{name: "ASan", criteria: sanitized("gtest"), stdout: running, stderr: asan, end: exited(1), want: "A.b=sanitizer", says: "a.c:4 in main"},
		trial{name: "UBSan and exit 0", criteria: sanitized("checks"), stdout: green, stderr: "a.c:3:5: runtime error: signed integer overflow\n", end: exited(0), want: "a b =sanitizer", says: "a.c:3:5"},
		trial{name: "LSan", criteria: sanitized(""), stderr: "==7==ERROR: LeakSanitizer: detected memory leaks\n", end: exited(23), want: "suite=sanitizer"},
		trial{name: "TSan", criteria: sanitized(""), stderr: "WARNING: ThreadSanitizer: data race (pid=7)\n", end: exited(66), want: "suite=sanitizer"},
		trial{name: "a finding behind an expected status", criteria: rig.Criteria{Sanitize: true, Expect: []rig.Expect{{Exit: new(1)}}}, stderr: asan, end: exited(1), want: "suite=sanitizer"},
		trial{name: "flaky allowed", criteria: rig.Criteria{Format: "ztest", AllowFlaky: true}, stdout: sample(t, "ztest/flaky.log"), end: exited(1), want: "lab.test_a_ok lab.test_b_flaky", says: "flaky: failed 1 of 3"},
		trial{name: "quarantine", criteria: rig.Criteria{Format: "checks", Quarantine: map[string]string{"b": "known"}}, stdout: failing, end: exited(1), want: "a b=quarantined", says: "known"},
		trial{name: "a quarantined case takes the rest with it", criteria: rig.Criteria{Format: "gtest", Quarantine: map[string]string{"A.b": ""}}, stdout: running, end: segfault, want: "A.b=quarantined =crash"},
		trial{name: "catalog", criteria: rig.Criteria{Format: "rows", Cases: []string{"a", "c"}, Exact: true}, stdout: "case=a grade=pass\ncase=a grade=pass\ncase=b grade=pass\n", end: exited(0), want: "a a (2)=mismatch b=mismatch c=mismatch"},
		trial{name: "prefix", criteria: as("checks"), job: rig.Job{Prefix: "p/"}, stdout: green, end: exited(0), want: "p/a p/b"},
		trial{name: "caught", criteria: rig.Criteria{Format: "checks", Catch: rig.Crash}, stdout: green, end: segfault, want: "suite", says: "caught: crash"},
		trial{name: "not caught", criteria: rig.Criteria{Catch: rig.Crash}, end: exited(1), want: "suite=mismatch", says: "exit_status"},
		trial{name: "orphan caught", criteria: rig.Criteria{Catch: rig.Orphan}, job: rig.Job{Orphans: []string{"x"}}, end: exited(0), want: "suite"},
		trial{name: "orphan missed", criteria: rig.Criteria{Catch: rig.Orphan}, end: exited(0), want: "suite=mismatch"},
	)
}

func TestLimits(t *testing.T) {
	long := strings.Repeat("x", maxLine+1)
	try(t,
		trial{name: "a long line", stderr: long, end: stopped, want: "suite=limit", says: "1 MiB", state: Failed},
		trial{name: "XML may be one line", criteria: as("junit"), stdout: "<testsuite><testcase name='a'/>" + long + "</testsuite>", end: exited(0), want: "a", state: Finished},
	)
	j := fed(t, as("tap"), "")
	j.book.cases = slices.Repeat([]*entry{{hidden: true}}, maxCases)
	if _, _ = j.Stdout().Write([]byte("ok\n")); j.State() != Failed || outline(j.Results(&rig.Job{Ending: stopped})) != "=limit" {
		t.Error("a case past the limit was accepted")
	}
	flood := trial{criteria: as("tap"), stdout: strings.Repeat("ok\n", 2*maxRowsAtLimit) + long, end: stopped}.rows(t)
	if len(flood) != maxRowsAtLimit+1 || flood[maxRowsAtLimit].Reason != rig.Limit {
		t.Errorf("a flood gave %d rows", len(flood))
	}
	rows := trial{criteria: as("gtest"), stdout: "[ RUN      ] A.b\na.cc:1: Failure\n" + strings.Repeat("é\xff\n", 1e4), end: segfault}.rows(t)
	if n := len(rows[0].Detail); n > 2*maxDetail {
		t.Errorf("a detail of %d bytes", n)
	}
}

func TestSettle(t *testing.T) {
	row := func(name, target string, attempt int, reason rig.Reason) rig.Result {
		return rig.Result{Suite: "s", Case: name, Target: target, Attempt: attempt, Reason: reason, Status: reason.Status()}
	}
	rows := []rig.Result{
		row("mixed", "x", 1, rig.Crash), row("mixed", "y", 2, ""),
		row("bad", "x", 1, rig.Crash), row("bad", "x", 2, rig.Crash),
		row("rig", "x", 1, rig.Flash), row("rig", "x", 2, ""),
		row("board", "x", 1, ""), row("board", "y", 1, rig.Crash), row("board", "x", 2, ""), row("board", "y", 2, rig.Crash),
	}
	const rest = " mixed bad=crash bad=crash rig=flash rig board board=crash board board=crash"
	allowed := slices.Clone(rows)
	Settle(rows, nil)
	Settle(allowed, func(string) bool { return true })
	if outline(rows) != "mixed=flaky"+rest || outline(allowed) != "mixed"+rest || len(allowed[0].Notes) != 1 {
		t.Errorf("got %s\nand %s", outline(rows), outline(allowed))
	}
}
