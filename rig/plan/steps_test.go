package plan

import (
	"slices"
	"strings"
	"testing"
)

func TestMistakesInSteps(t *testing.T) {
	const check = "expect: ok"
	for steps, want := range map[string]string{
		// Rule 3.
		"power: cycle, send: hello":               "would pass by merely running",
		"run: [x]":                                "would pass by merely running",
		"repeat: {count: 0, steps: [expect: ok]}": "would pass by merely running",
		"inject: {fault: {reset: {}}, latest: 1s, during: {expect: ok}}":    "would pass by merely running",
		"{send: hello, limits: {v: {unit: V}}}":                             "would pass by merely running",
		"expect: 'x*'":                                                      "proves nothing",
		"multicast: {from: n, group: '239.1.1.1:1', count: 5, max_lost: 5}": "could not fail",

		"":                              "steps is empty",
		"expct: ok":                     `did you mean "expect"`,
		"{expect: ok, power: cycle}":    "one action to a step",
		"{expect: ok, run: [x]}":        "does several things",
		"expect: '('":                   "missing closing )",
		"expect: '${id}'":               `unknown variable "id"`,
		"expect: '(?P<work>x)'":         "has a value already",
		"kill: server":                  `unknown background program "server"`,
		"expect: {board: b, output: x}": `unknown role "b"`,

		"{name: a, expect: ok}, " + check:                          "belongs to no case",
		"{name: a, expect: ok}, {name: a, expect: ok}":             `named "a" too`,
		"{name: a, steps: [{name: b, expect: ok}]}":                "belong to a case",
		"{name: a, given: x, expect: ok}":                          `unknown parameter "x"`,
		"{expect: ok, limits: {v: {max: 3mA}}}":                    "give the unit as unit",
		"{expect: ok, limits: {v: {min: 2, max: 1}}}":              "above its max",
		"repeat: {steps: [expect: ok]}":                            "a count, or a time",
		"repeat: {for: 8h, steps: [expect: ok]}":                   "a longer timeout",
		"expect: {never: FAULT, within: 5m}":                       "a longer timeout",
		"inject: {fault: {reset: {}}}, " + check:                   "and latest",
		"run: {command: [x], background: p, expect: {output: ok}}": "takes only command and env",
		"packets: {on: n, group: '239.1.1.1:5000'}":                "with no port",
		"multicast: {from: n, group: '192.0.2.1:5000'}":            "must be a multicast address",
	} {
		_, err := loadFiles(t, map[string]string{"p.yaml": "suites:\n- {name: s, board: dk1, steps: [" + steps + "]}"})
		if err == nil || !strings.HasPrefix(err.Error(), "p.yaml:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", steps, err, want)
		}
	}
}

func TestAScriptKnowsWhatItMustHold(t *testing.T) {
	p, err := loadFiles(t, map[string]string{"p.yaml": `
params: {nic: dut1}
suites:
- name: s
  setup: [link: {nic: dut0, state: up}]
  steps: [{name: a, packets: {on: "${nic}"}}]
  finally: [link: {nic: dut2, state: down}]`})
	if err != nil {
		t.Fatal(err)
	}
	if s := p.Suites[0].Script; !slices.Equal(s.Devices, []string{"dut0", "dut1", "dut2"}) || !slices.Equal(s.Listen, []string{"dut1"}) {
		t.Errorf("it holds %q and listens on %q", s.Devices, s.Listen)
	}
}
