package judge

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"hilrig/rig"
)

func TestGtest(t *testing.T) {
	g, pass := as("gtest"), sample(t, "results/googletest-pass.stdout")
	const rest = " Radio.LongRange Band/Chan.Tune/0 Band/Chan.Tune/1"
	failing := splice(t, splice(t, pass, "[       OK ] Radio.Rssi", "[  FAILED  ] Radio.Rssi"), "] 5 tests.", "] 4 tests.")
	try(t,
		trial{name: "fail", criteria: g, stdout: sample(t, "results/googletest-fail.stdout"), end: exited(1), want: "Radio.Init Radio.Rssi=assertion Radio.LongRange=declared Band/Chan.Tune/0 Band/Chan.Tune/1", says: "g.cc:7: Failure\nExpected", state: Finished},
		trial{name: "crash", criteria: g, stdout: sample(t, "results/googletest-crash.stdout"), end: segfault, want: "Radio.Init Radio.Rssi=crash", says: "SIGSEGV"},
		trial{name: "repeated", criteria: g, stdout: failing + pass, end: exited(1), want: "Radio.Init Radio.Rssi=flaky" + rest},
		trial{name: "output with no newline", criteria: g, stdout: splice(t, pass, "[       OK ]", "[x] done[       OK ]"), end: exited(0), want: "Radio.Init Radio.Rssi" + rest},
		trial{name: "a case is missing", criteria: g, stdout: without(pass, "Rssi"), end: exited(0), want: "Radio.Init" + rest + " =mismatch"},
		trial{name: "the tally settles a damaged line", criteria: rig.Criteria{Format: "gtest", Firmware: true}, stdout: splice(t, pass, "OK ] Radio.Init", "K ] Radio.Init"), end: stopped, want: "Radio.Init Radio.Rssi" + rest},
		trial{name: "brief", criteria: g, stdout: "[  FAILED  ] A.b/0, where GetParam() = 1 (0 ms)\n[==========] 2 tests from 1 test suite ran.\n[  PASSED  ] 1 test.\n", end: exited(1), want: "A.b/0=assertion #2"},
		trial{name: "a suite's set-up fails", criteria: g, stdout: "a.cc:8: Failure\nno radio\n" + pass + "[  FAILED  ] 0 tests, listed below:\n", end: exited(1), want: "Radio.Init Radio.Rssi" + rest + " =assertion", says: "a.cc:8: Failure\nno radio"},
		trial{name: "a listed test is disabled", criteria: rig.Criteria{Format: "gtest", Cases: []string{"A.DISABLED_b"}}, stdout: "[==========] Running 0 tests from 0 test suites.\n[  PASSED  ] 0 tests.\n", end: exited(0), want: "A.DISABLED_b=declared"},
		trial{name: "an environment fails", criteria: g, stdout: pass + "[  FAILED  ] 0 tests, listed below:\n", end: stopped, want: "Radio.Init Radio.Rssi" + rest + " =assertion"},
	)
}

func TestUnity(t *testing.T) {
	u, pass := as("unity"), sample(t, "results/unity-pass.stdout")
	board := rig.Criteria{Format: "unity", Firmware: true}
	const all = "test_init test_rssi test_long_range test_tune"
	try(t,
		trial{name: "fail", criteria: u, stdout: sample(t, "results/unity-fail.stdout"), end: exited(1), want: "test_init test_rssi=assertion test_long_range=declared test_tune", says: "un.c:8: Expected -70 Was -91"},
		trial{name: "a line is missing", criteria: u, stdout: without(pass, "rssi"), end: exited(0), want: "test_init test_long_range test_tune =mismatch"},
		trial{name: "a line is damaged", criteria: board, stdout: splice(t, pass, "rssi:PASS", "rssi:PSS"), end: stopped, want: "test_init test_long_range test_tune =console", says: "rssi:PSS"},
		trial{name: "the tally is damaged", criteria: board, stdout: splice(t, pass, "Failures", "Falures"), end: stopped, want: all + " =console", state: Finished},
		trial{name: "no tally", criteria: u, stdout: without(pass, "Tests"), end: exited(0), want: all + " =incomplete"},
		trial{name: "verbose fixture", criteria: u, stdout: "Unity test run 1 of 1\nTEST(G, a) PASS\nTEST(G, b)f.c:3::FAIL: no\nIGNORE_TEST(G, c)\nTEST(G, d)hello\n PASS\n4 Tests 1 Failures 1 Ignored\nFAIL\n", end: exited(1), want: "G.a G.b=assertion G.c=declared G.d", says: "f.c:3: no"},
		trial{name: "quiet fixture", criteria: u, stdout: "Unity test run 1 of 1\n..f.c:3:TEST(G, b):FAIL: no\n!\n3 Tests 1 Failures 1 Ignored\nFAIL\n", end: exited(1), want: "G.b=assertion #2 #3=declared"},
		trial{name: "a message", criteria: u, stdout: "t.c:5:test_a:INFO: mode:FAIL safe\nt.c:4:test_a:PASS\n1 Tests 0 Failures 0 Ignored\nOK\n", end: exited(0), want: "test_a"},
		trial{name: "parameters", criteria: u, stdout: "C:\\t.c:3:test_p(\"a:1:b\"):PASS (2 ms)\n1 Tests 0 Failures 0 Ignored\nOK\n", end: exited(0), want: `test_p("a:1:b")`},
	)
}

func TestTAP(t *testing.T) {
	one := func(name, text, want, says string) trial {
		return trial{name: name, criteria: as("tap"), stdout: text, end: exited(0), want: want, says: says}
	}
	try(t,
		one("bats", sample(t, "results/bats-fail.stdout"), "init rssi=assertion long range=declared tune", "radio.bats, line 4"),
		one("a killed test", sample(t, "results/bats-crash.stdout"), "init long range tune =incomplete", "1 of the 4"),
		one("cmocka", sample(t, "results/cmocka-fail-tap.stdout"), "test_init test_rssi=assertion #3=declared test_tune", ""),
		one("YAML", "not ok 1 - a\n  ---\n  log: |\n    ok 2 - inside\n  ...\n1..1\n", "a=assertion", "log: |"),
		one("subtests", "# Subtest: p\n    ok 1 - a\n    not ok 2 - b\n    1..2\nnot ok 1 - p\n1..1\n", "p/a p/b=assertion", ""),
		one("a parent fails alone", "    ok 1 - a\n    1..1\nnot ok 1 - p\n1..1\n", "p/a p=assertion", ""),
		one("a subtest's plan is not met", "    1..2\n    ok 1 - a\nok 1 - p\n1..1\n", "p/a =incomplete", ""),
		one("braces", "ok 1 - p {\n    1..1\n    ok 1 - a\n}\n1..1\n", "p/a", ""),
		one("TODO and an escaped mark", "1..2\nnot ok 1 a # TODO later\nnot ok 2 b \\# SKIP\n", "a=declared b # SKIP=assertion", ""),
		one("any order", "1..2\nok 2\nok 1\n", "#2 #1", ""),
		one("a number twice", "1..2\nok 1 a\nok 1 a\n", "a a (2) =mismatch", ""),
		one("too many", "1..1\nok\nok\n", "#1 #2 =mismatch", ""),
		one("no plan", "ok 1 a\n", "a =incomplete", ""),
		one("bail out", "1..2\nok 1 a\nBail out! no db\nok 2 b\n", "a =incomplete", "no db"),
		one("two documents", "1..1\nok 1 a\n1..1\nok 1 b\n", "a b", ""),
		one("skip all", "1..0 # SKIP no radio\n", "#1=declared", "no radio"),
		one("kernel log", "[    1.50] 1..1\n[    1.51] ok 1 a\n", "a", ""),
		one("too deep", strings.Repeat(" ", 404)+"ok\n", "#1 =limit", "100"),
	)
}

// events writes go test's events from "ACTION TEST OUTPUT" lines. "-" is no test.
func events(pkg string, lines ...string) string {
	var text strings.Builder
	for _, line := range lines {
		words := append(strings.SplitN(line, " ", 3), "")
		fmt.Fprintf(&text, `{"Action":%q,"Package":%q,"Test":%q,"Output":%q}`+"\n", words[0], pkg, strings.Trim(words[1], "-"), words[2]+"\n")
	}
	return text.String()
}

func TestGo(t *testing.T) {
	one := func(name, text string, exit int, want, says string) trial {
		return trial{name: name, criteria: as("go"), stdout: strings.ReplaceAll(text, "example.com/radio", "r"), end: exited(exit), want: want, says: says}
	}
	saved := func(name string) string { return sample(t, "results/go-"+name+"-json.stdout") }
	try(t,
		one("fail", saved("fail"), 1, "r.TestInit r.TestRSSI=assertion r.TestLongRange=declared r.TestTune/ch_11 r.TestTune/ch_26", "radio_test.go:22: rssi = -91"),
		one("panic", saved("crash"), 1, "r.TestInit r.TestRSSI=crash", "nil pointer"),
		one("exit", saved("exit"), 1, "r.TestInit r.TestRSSI=incomplete", ""),
		one("build", saved("buildfail"), 1, "=build", "undefined: undefinedName"),
		one("packages", events("a", "run T")+events("b", "run T", "pass T", "pass -")+events("c", "skip -")+events("a", "pass T", "output - ok  \ta\t(cached)", "pass -"), 0, "a.T b.T", "cache"),
		one("a subtest fails", events("a", "run T", "run T/x/y", "fail T/x/y", "fail T", "fail -"), 1, "a.T/x/y=assertion", ""),
		one("a parent fails alone", events("a", "run T", "run T/x", "pass T/x", "fail T", "fail -"), 1, "a.T=assertion a.T/x", ""),
		one("a subtest panics", events("a", "run T", "run T/x", "fail T/x", "output T panic: boom", "fail T", "fail -"), 1, "a.T/x=crash", "boom"),
		one("count", events("a", "run T", "fail T", "run T", "pass T", "fail -"), 1, "a.T=flaky", ""),
		one("benchmark", events("a", "run BenchmarkX", "output BenchmarkX 10 5 ns/op", "pass -"), 0, "a.BenchmarkX", ""),
		one("timeout", events("a", "run P", "pause P", "run T", "output T panic: test timed out after 1s", "fail -"), 1, "a.P=not_reached a.T=timeout", ""),
		one("TestMain fails", events("a", "run T", "pass T", "output - leaked", "fail -"), 1, "a.T =exit_status", "leaked"),
		one("cut off", events("a", "run T", "pass T"), 0, "a.T =incomplete", ""),
		one("damaged", events("a", "run T", "pass T", "pass -")+`{"Action":"fail","Pack`, 0, "a.T =incomplete", "damaged"),
		one("a skip marker", events("a", "run T", "output T SKIP: no radio", "pass T", "pass -"), 0, "a.T", "SKIP: no radio"),
	)
}

func TestJUnit(t *testing.T) {
	one := func(name, text, want, says string) trial {
		return trial{name: name, criteria: rig.Criteria{Format: "junit", Report: true}, report: text, end: stopped, want: want, says: says}
	}
	suite := func(inside string) string { return "<testsuite>" + inside + "</testsuite>" }
	saved := func(name string) string { return sample(t, "results/"+name+".xml") }
	try(t,
		one("Catch2", saved("catch2-v2-fail"), "c2.global.init c2.global.rssi=assertion c2.global.tune/ch11 c2.global.tune/ch26", "-91 == -70"),
		one("ctest", saved("ctest-fail"), "init rssi=assertion long_range=declared tune", "rssi -91 < -80"),
		one("cmocka", saved("cmocka-de_DE"), "test_init test_rssi=assertion test_long_range=declared test_tune", "0x5b != 0x46"),
		one("the worst child wins", suite(`<testcase><skipped/><error/><failure>f</failure><rerunFailure/></testcase><testcase><error message="e"/><skipped/></testcase>`), "#1=assertion #2=reported", "f\ne"),
		one("flaky", `<testsuite failures="2"><testcase name="a"><flakyFailure message="once"/></testcase></testsuite>`, "a=flaky", "once"),
		one("status", suite(`<testcase name="a" status="notrun"/><testcase name="b" status='disabled'/><testcase name="c" status="failed"/>`), "a=declared b=declared c=assertion", ""),
		one("a header's failures", `<testsuite tests="9" failures="1"><testcase name="a"/></testsuite>`, "a =mismatch", ""),
		one("a suite's own error", suite(`<testcase name="a"/><error message="setup"/>`), "a =reported", "setup"),
		one("rig's reasons", suite(`<testcase name="a"><failure type="timeout"/></testcase><testcase name="b"><error type="no_board"/></testcase>`), "a=timeout b=no_board", ""),
		one("a comment is no case", suite(`<!-- <testcase name="a"/> --><![CDATA[<testcase/>]]>`), "=no_cases", ""),
		one("cut off", `<testsuite><testcase name="a"/>`, "a =incomplete", ""),
		one("cut off in a case", `<testsuite><testcase name="a"><fail`, "a=incomplete", ""),
		one("crossed tags", `<testsuite><testcase name="a"></testsuite>`, "a=mismatch", "well formed"),
		one("another kind of XML", `<html/>`, "=mismatch", "not JUnit"),
		one("an unknown encoding", `<?xml version="1.0" encoding="klingon"?><testsuite/>`, "=mismatch", "klingon"),
		one("entities stay text", `<!DOCTYPE x [<!ENTITY a "b">]>`+suite(`<testcase name="&a;"/>`), "&a;", ""),
		one("too deep", strings.Repeat("<testsuite>", 1000), "=limit", "100"),
		one("no file", "", "=incomplete", "report file"),
	)
	latin, wide := one("", saved("xmllint-latin1"), "", "").rows(t), one("", saved("xmllint-utf16"), "", "").rows(t)
	if outline(latin) != outline(wide) || !strings.ContainsAny(outline(latin), "äöüß") {
		t.Errorf("Latin-1 gives %s, and UTF-16 %s", outline(latin), outline(wide))
	}
	times := one("", suite(`<testcase time="2,503.5"/><testcase time="0,25"/><testcase time="NaN"/>`), "", "").rows(t)
	if got := fmt.Sprint(times[0].Seconds, times[1].Seconds, times[2].Seconds); got != "2503.5 0.25 0" {
		t.Errorf("seconds are %s", got)
	}
}

func TestRows(t *testing.T) {
	const text = `case=a grade=pass reason=ok rssi=-70 note="two words"
case="b c" grade=FAIL reason=signal too weak
case=d grade=fail reason=launch_error
case=e grade=teardown_error
case=f grade=fail reason=missing_result_line
case=g grade=fail reason=timeout
case=h grade=maybe
case=i starting
`
	tr := trial{name: "rows", criteria: as("rows"), stdout: text, end: exited(1), says: "signal too weak",
		want: "a b c=assertion d=launch e=teardown f=incomplete g=timeout h=mismatch i=incomplete"}
	try(t, tr, trial{name: "whole at its total", criteria: rig.Criteria{Format: "rows", Total: 1}, stdout: "case=a grade=pass\n", end: stopped, want: "a", state: Finished})
	if got := fmt.Sprint(tr.rows(t)[0].Fields); got != "map[note:two words rssi:-70]" {
		t.Errorf("fields are %s", got)
	}
}

func TestPatterns(t *testing.T) {
	c := rig.Criteria{Format: rig.FormatPatterns, Patterns: []string{"^one", `two \$ $`}, Record: []string{`rssi (?P<rssi>\S+)`}}
	anyOrder := c
	anyOrder.Unordered = true
	tr := trial{name: "ending in a prompt", criteria: c, stdout: "one rssi -70\n\x1b[1;32mtwo $ \x1b[m", end: stopped, want: "suite", state: Finished}
	try(t, tr,
		trial{name: "out of order", criteria: c, stdout: "two $ \none\n", end: timedOut, want: "suite=timeout", says: "waiting for a line that matches `two"},
		trial{name: "in any order", criteria: anyOrder, stdout: "two $ \none\n", end: stopped, want: "suite"},
	)
	if row := tr.rows(t)[0]; row.Fields["rssi"] != "-70" || len(row.Measurements) != 1 || row.Measurements[0].Value != -70 {
		t.Errorf("recorded %v and %v", row.Fields, row.Measurements)
	}
}

func TestAFirstBannerIsNoReset(t *testing.T) {
	try(t, trial{name: "expect", criteria: rig.Criteria{Firmware: true, Expect: []rig.Expect{{Output: "Booting"}}}, stdout: banner, end: stopped, want: "suite"})
	const prompt, erase = "\x1b[1;32muart:~$ \x1b[m", "\x1b[8D\x1b[J"
	for _, c := range []struct{ name, pattern, stdout, want string }{
		{"the pattern is for the banner", "Booting Zephyr", banner, "suite"},
		{"a shell logs it after its prompt", `uart:~\$`, prompt + "\r\n" + prompt + erase + banner + prompt, "suite"},
		{"but not twice", `uart:~\$`, prompt + erase + banner + prompt + erase + banner, "suite=reset"},
		{"and a match from before a boot does not count", "Hello", "Hello\r\n" + banner, "suite=reset"},
	} {
		for _, size := range []int{1, len(c.stdout)} {
			criteria := rig.Criteria{Format: rig.FormatPatterns, Patterns: []string{c.pattern}, Firmware: true}
			j := fed(t, criteria, "")
			for piece := range slices.Chunk([]byte(c.stdout), size) {
				_, _ = j.Stdout().Write(piece)
			}
			if got := outline(j.Results(&rig.Job{Suite: "suite", Criteria: criteria, Ending: stopped})); got != c.want {
				t.Errorf("%s, %d bytes at a time: got %s, want %s", c.name, size, got, c.want)
			}
		}
	}
}

func TestListing(t *testing.T) {
	of := func(ids ...string) rig.Criteria { return rig.Criteria{Format: rig.FormatListing, Cases: ids} }
	document := of("T-1", "T-2")
	document.Patterns, document.Unordered = []string{`\b(T-\d)`}, true
	try(t,
		trial{name: "agrees", criteria: of("a", "b"), stdout: "b\na: its description\n", end: exited(0)},
		trial{name: "differs", criteria: of("a", "b"), stdout: "a\na\nc\n", end: exited(0), want: "=mismatch", says: "missing: b; extra: c; duplicate: a"},
		trial{name: "googletest", criteria: of("A.b", "P/C.d/0"), stdout: "Running main() from x.cc\nA.\n  b\nP/C.\n  d/0  # GetParam() = 1\n", end: exited(0)},
		trial{name: "ztest", criteria: of("s.test_a", "s.b"), stdout: banner + "WARNING: test entropy\ns::test_a\ns::test_b\n", end: exited(0)},
		trial{name: "document", criteria: document, stdout: "T-1 and T-2, then T-1\n", end: stopped},
		trial{name: "it fails", criteria: of("a"), stdout: "a\n", end: exited(2), want: "=exit_status"},
		trial{name: "it is empty", criteria: of(), end: exited(0), want: "=no_cases"},
	)
	j := fed(t, of(), "b\na")
	if rows := j.Results(&rig.Job{Ending: exited(0)}); len(rows) != 0 || fmt.Sprint(j.Listed()) != "[b a]" {
		t.Errorf("rows %v, ids %v", rows, j.Listed())
	}
}

func TestAnErrorInJUnitBlamesTheProgramThatRan(t *testing.T) {
	const threw = "<testsuite><testcase name='a'><error message='boom'/></testcase></testsuite>"
	try(t,
		trial{name: "on the host", criteria: as("junit"), job: rig.Job{Kind: rig.Host}, stdout: threw, end: exited(1), want: "a=assertion", says: "boom"},
		trial{name: "with a board", criteria: as("junit"), job: rig.Job{Kind: rig.Hardware}, stdout: threw, end: exited(1), want: "a=reported"},
		trial{name: "imported", criteria: as("junit"), job: rig.Job{Kind: rig.Host}, stdout: threw, end: stopped, want: "a=reported"},
	)
}
