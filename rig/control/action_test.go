package control

import (
	"strings"
	"testing"

	"hilrig/profiles/yamlfile"
)

func TestStepsAreChecked(t *testing.T) {
	for step, want := range map[string]string{
		`power: off`:                           "",
		`power: {state: cycle, for: 2s}`:       "",
		`reset: {}`:                            "",
		`expect: {output: x, within: 5s}`:      "",
		`send: {line: "", expect: '\$ '}`:      "",
		`line: {name: led, state: on}`:         "",
		`link: {nic: dut0, state: down}`:       "",
		`{}`:                                   "no action is given",
		`{power: on, reset: a}`:                "power and reset are given together",
		`power: {board: a}`:                    "power: state is missing; use one of on, off, cycle, status",
		`power: {state: on, for: 1s}`:          "only to a cycle",
		`flash: {board: a}`:                    "firmware is missing",
		`send: "a\nb"`:                         "one line at a time",
		`send: {line: a, every: 1s}`:           "need expect",
		`expect: {within: 1s}`:                 "give output",
		`line: {name: led, state: high}`:       `unknown state "high"; use one of on, off, pulse`,
		`line: {name: a, state: on, edges: 2}`: "only one of",
	} {
		var a Action
		if err := yamlfile.Parse("step", []byte(step), &a); err != nil {
			t.Fatal(err)
		}
		if err := a.Check(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", step, err, want)
		}
	}
}
