package judge

import (
	"strings"
	"testing"

	"hilrig/rig"
)

const (
	passRunID = "d22e1330313d85a492220ae7bba29359"
	allPassed = "alpha.test_one alpha.test_same beta.test_same"
	banner    = "*** Booting Zephyr OS build 4.2.99 ***\r\n"
	armDump   = "E: ***** USAGE FAULT *****\r\nE:   Attempt to execute undefined instruction\r\n" +
		"E: r3/a4:  0x000035ef r12/ip:  0x00000000 r14/lr:  0x000013b3\r\n" +
		"E: Faulting instruction address (r15/pc): 0x000035ee\r\nE: >>> ZEPHYR FATAL ERROR 0: CPU exception on CPU 0\r\n"
	riscvDump = "E:  mcause: 2, Illegal instruction\nE:   mtval: 0\nE:      a0: 00000000    t0: 00000000\n" +
		"E:      ra: 80000f12\nE:    mepc: 80001234\nE: call trace:\nE:       0: sp: 8000a140 ra: 80001234\nE:       1: fp: 8000a170 ra: 80000b84\n" +
		"E: >>> ZEPHYR FATAL ERROR 0: CPU exception on CPU 0\n"
)

func without(text string, drop ...string) string {
	var kept strings.Builder
lines:
	for line := range strings.Lines(text) {
		for _, part := range drop {
			if strings.Contains(line, part) {
				continue lines
			}
		}
		kept.WriteString(line)
	}
	return kept.String()
}

func TestZtest(t *testing.T) {
	z, pass := as("ztest"), sample(t, "ztest/pass.log")
	log := func(name string) string { return sample(t, "ztest/"+name+".log") }
	const failed = "lab.test_a_ok lab.test_b_assert=assertion lab.test_c_expect=assertion lab.test_d_ok"
	try(t,
		trial{name: "pass", criteria: z, stdout: pass, end: stopped, want: allPassed, state: Finished},
		trial{name: "fail", criteria: z, stdout: log("fail"), end: exited(1), want: failed, says: "main.c:4: lab_test_b_assert: (rssi > -70 is false)\nrssi -91 too low"},
		trial{name: "quiet", criteria: z, stdout: log("fail-quiet"), end: stopped, want: failed, says: "rssi -91 too low"},
		trial{name: "no names at all", criteria: z, stdout: without(pass, "START - ", "PASS - test", "PASS - ["), end: stopped, want: "alpha.#1 alpha.#2 beta.#3"},
		trial{name: "legacy", criteria: z, stdout: log("legacy"), end: exited(1), want: "lab.test_ok lab.test_skip=declared lab.test_assert=assertion lab.test_after"},
		trial{name: "skips and an expected failure", criteria: z, stdout: log("skip"), end: stopped, want: "allskip.test_a_skip=declared lab.test_a_ok lab.test_b_skip=declared lab.test_c_xfail"},
		trial{name: "declared fault", criteria: z, stdout: log("xfault"), end: stopped, want: "lab.test_a_expected_fault lab.test_b_ok"},
		trial{name: "nine declared faults", criteria: z, stdout: log("sentinel"), end: stopped, want: "fatal_exception.test_fatal"},
		trial{name: "the hook finds a fault unexpected", criteria: z, stdout: splice(t, log("xfault"), "expected as part of test case.", "was unexpected, aborting..."), end: stopped, want: "lab.test_a_expected_fault=crash", says: "usage fault", state: Failed},
		trial{name: "a dump begins", criteria: z, stdout: log("hang") + armDump, end: stopped, want: "lab.test_a_ok lab.test_b_hang=crash", state: Suspect},
		trial{name: "a fault that the kernel recovers from", criteria: z, stdout: splice(t, pass, " PASS - test_one", "E: ***** MPU FAULT *****\r\nE:   Data Access Violation\r\n PASS - test_one"), end: stopped, want: allPassed},
		trial{name: "ignore faults", criteria: rig.Criteria{Format: "ztest", IgnoreFaults: true}, stdout: splice(t, pass, " PASS - test_one", armDump+" PASS - test_one"), end: stopped, want: allPassed},
		trial{name: "expected reset", criteria: rig.Criteria{Format: "ztest", ExpectReset: true}, stdout: log("reboot"), end: stopped, want: "lab.test_a_ok lab.test_b_reboot lab.test_c_ok"},
		trial{name: "a bootloader's banner", criteria: z, stdout: banner + "I: Jumping to the first image slot\r\n" + pass, end: stopped, want: allPassed},
		trial{name: "boot loop", criteria: z, stdout: banner + banner, end: stopped, want: "=reset", state: Failed},
		trial{name: "reset with no banner", criteria: z, stdout: without(log("reboot"), "Booting"), end: stopped, want: "lab.test_a_ok lab.test_b_reboot=reset"},
		trial{name: "the summary denies a pass", criteria: z, stdout: splice(t, pass, "- PASS - [alpha.test_one", "- FAIL - [alpha.test_one"), end: stopped, want: "alpha.test_one=mismatch alpha.test_same beta.test_same"},
		trial{name: "the tally lies", criteria: z, stdout: splice(t, pass, "pass = 2, fail = 0", "pass = 1, fail = 1"), end: stopped, want: allPassed + " =mismatch"},
		trial{name: "the final line denies it", criteria: z, stdout: splice(t, pass, "SUCCESSFUL", "FAILED"), end: stopped, want: allPassed + " =mismatch"},
		trial{name: "failed assumption", criteria: z, stdout: "Running TESTSUITE s\nSTART - a\n    Assumption failed at m.c:3: s_a: (no radio)\n SKIP - a in 0.001 seconds\nTESTSUITE s succeeded\n" + ztestFailed + "\n", end: exited(1), want: "s.a=declared =assertion", says: "no radio"},
		trial{name: "a test's own steps", criteria: z, stdout: splice(t, pass, " PASS - test_one", "START - step\r\n PASS - step in 0.001 seconds\r\n PASS - test_one"), end: stopped, want: allPassed},
		trial{name: "Twister's spelling", criteria: rig.Criteria{Format: "ztest", Cases: []string{"alpha.one", "lab.pass.alpha.same", "beta.test_same"}}, stdout: pass, end: stopped, want: "alpha.one lab.pass.alpha.same beta.test_same"},
		trial{name: "damaged RunID", criteria: rig.Criteria{Format: "ztest", RunID: passRunID}, stdout: splice(t, pass, "d22e", "d2e"), end: stopped, want: allPassed + " =console"},
		trial{name: "right RunID", criteria: rig.Criteria{Format: "ztest", RunID: passRunID}, stdout: pass, end: stopped, want: allPassed},
	)
}

// TestWrongVerdicts holds the judge to the cases that console runners are known to get wrong.
func TestWrongVerdicts(t *testing.T) {
	z, pass, hang := as("ztest"), sample(t, "ztest/pass.log"), sample(t, "ztest/hang.log")
	withID := rig.Criteria{Format: "ztest", RunID: passRunID}
	known := rig.Criteria{Format: "ztest", Cases: []string{"lab.test_a_ok", "lab.test_b_fault", "lab.test_c"}}
	firstFails := splice(t, pass, " PASS - test_one", " FAIL - test_one")
	noisy := splice(t, pass, " PASS - test_one in", " PA[00:00:01.000,000] <inf> net: upSS - test_one in")
	faults := func(reason rig.Reason) rig.Job {
		return rig.Job{Faults: []rig.Fault{{Reason: reason, Detail: "it broke"}}}
	}
	try(t,
		trial{name: "the flash fails and the old image passes", criteria: z, job: faults(rig.Flash), stdout: pass, end: stopped, want: "=flash"},
		trial{name: "another build with no RunID", criteria: withID, stdout: without(pass, "RunID"), end: stopped, want: "=wrong_firmware"},
		trial{name: "another build's failures", criteria: withID, stdout: sample(t, "ztest/fail.log"), end: stopped, want: "=wrong_firmware"},
		trial{name: "a hang before the RunID is a hang", criteria: withID, stdout: hang, end: timedOut, want: "lab.test_a_ok lab.test_b_hang=timeout"},
		trial{name: "a reset in mid-case and a pass on the second boot", criteria: z, stdout: sample(t, "ztest/reboot.log"), end: stopped, want: "lab.test_a_ok lab.test_b_reboot=reset", state: Failed},
		trial{name: "the power relay fails", criteria: z, job: faults(rig.Power), stdout: pass, end: stopped, want: allPassed + " =power"},
		trial{name: "a fatal error and then success", criteria: z, stdout: splice(t, pass, " PASS - test_one", armDump+" PASS - test_one"), end: stopped, want: "alpha.test_one=crash", state: Failed},
		trial{name: "a fatal error after success", criteria: z, stdout: pass + armDump, end: stopped, want: allPassed + " =crash", state: Suspect},
		trial{name: "a failure, a reset and a pass", criteria: z, stdout: firstFails[:strings.Index(firstFails, "START - test_same")] + pass, end: stopped, want: "alpha.test_one=assertion =reset"},
		trial{name: "a failure, an expected reset and a pass", criteria: rig.Criteria{Format: "ztest", ExpectReset: true, AllowFlaky: true}, stdout: firstFails[:strings.Index(firstFails, "START - test_same")] + pass, end: stopped, want: "alpha.test_one=assertion alpha.test_same beta.test_same"},
		trial{name: "a failure under a successful final line", criteria: z, stdout: firstFails, end: stopped, want: "alpha.test_one=assertion alpha.test_same beta.test_same"},
		trial{name: "the patterns match and then it crashes", criteria: rig.Criteria{Format: rig.FormatPatterns, Patterns: []string{"Hello"}, Firmware: true}, stdout: "Hello\n" + armDump, end: stopped, want: "suite=crash"},
		trial{name: "the last attempt of a flaky case passes", criteria: z, stdout: sample(t, "ztest/flaky.log"), end: stopped, want: "lab.test_a_ok lab.test_b_flaky=flaky", says: "failed 1 of 3"},
		trial{name: "the final line inside another", criteria: z, stdout: hang + "waiting for " + ztestPassed + "\r\n", end: timedOut, want: "lab.test_a_ok lab.test_b_hang=timeout"},
		trial{name: "success hides a later boot", criteria: z, stdout: pass + banner, end: stopped, want: allPassed + " =reset"},
		trial{name: "a subset of the expected suites", criteria: rig.Criteria{Format: "ztest", Cases: []string{"gamma.test_x"}}, stdout: pass, end: stopped, want: allPassed + " gamma.test_x=incomplete"},
		trial{name: "a crash is named, and later cases are not reached", criteria: known, job: rig.Job{Place: "fifo_put (fifo.c:41)"}, stdout: sample(t, "ztest/fault.log"), end: stopped, want: "lab.test_a_ok lab.test_b_fault=crash lab.test_c=not_reached", says: "usage fault in fifo_put (fifo.c:41)", state: Failed},
		trial{name: "one byte lost in the final line", criteria: z, stdout: splice(t, pass, "SUCCESSFUL", "SUCCSSFUL"), end: stopped, want: allPassed + " =console", says: "SUCCSSFUL", state: Finished},
		trial{name: "noise over most of the final line", criteria: z, stdout: splice(t, pass, " EXECUTION S", "\xdfQ\x1a\x0f8\x0e\x14I\xad?\x92+"), end: timedOut, want: allPassed + " =console", says: "noise came"},
		trial{name: "a lost console is no firmware fault", criteria: z, job: faults(rig.Console), stdout: hang + " FAIL - test_b_hang in 0.0", end: cutShort, want: "lab.test_a_ok lab.test_b_hang=console"},
		trial{name: "nor is a silent one", criteria: z, job: rig.Job{Kind: rig.Hardware}, end: timedOut, want: "=console"},
		trial{name: "the start of the output is lost", criteria: z, stdout: pass[strings.Index(pass, "ART - test_one"):], end: stopped, want: allPassed},
		trial{name: "bytes outside ASCII", criteria: z, stdout: splice(t, pass, "hello from", "\xff\x00µ°\x1b"), end: stopped, want: allPassed},
		trial{name: "a log line in a result that the summary settles", criteria: z, stdout: noisy, end: stopped, want: allPassed},
		trial{name: "a log line in a result, and no summary", criteria: z, stdout: without(noisy, "duration"), end: stopped, want: "alpha.test_one=console alpha.test_same beta.test_same", says: "upSS - test_one"},
	)
}

// TestOneLostByte loses each byte of a console in turn.
func TestOneLostByte(t *testing.T) {
	for _, name := range []string{"pass", "fail", "fault"} {
		log := sample(t, "ztest/"+name+".log")
		for i := range log {
			rows := trial{criteria: as("ztest"), stdout: log[:i] + log[i+1:], end: stopped}.rows(t)
			if verdict := rig.NewReport(nil, rows).Verdict; (verdict == rig.Fail) != (name != "pass") {
				t.Errorf("%s without the byte after %q: %s", name, log[max(0, i-30):i], outline(rows))
			}
		}
	}
}

func TestFaultAddresses(t *testing.T) {
	for dump, want := range map[string][2]uint64{armDump: {0x35ee, 0x13b3}, riscvDump: {0x80001234, 0x80000f12}} {
		if pc, lr, ok := fed(t, as("ztest"), dump).FaultAddresses(); !ok || [2]uint64{pc, lr} != want {
			t.Errorf("got %#x %#x %v, want %#x", pc, lr, ok, want)
		}
		if _, _, ok := fed(t, as("ztest"), dump+"Caught system error -- reason 0\n").FaultAddresses(); ok {
			t.Error("a declared fault has addresses")
		}
	}
}

func TestCurrent(t *testing.T) {
	if got := fed(t, as("ztest"), sample(t, "ztest/hang.log")).Current(); got != "lab.test_b_hang" {
		t.Errorf("got %q", got)
	}
}

func TestANativeRebootIsAReset(t *testing.T) {
	try(t, trial{name: "native", criteria: as("ztest"), stdout: sample(t, "ztest/hang.log"), stderr: "sys_arch_reboot called with type 1. Exiting\n",
		end: exited(1), want: "lab.test_a_ok lab.test_b_hang=reset"})
}
