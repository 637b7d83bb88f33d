package judge

import (
	"encoding/json"
	"testing"

	"hilrig/rig"
)

func FuzzGoEvent(f *testing.F) {
	f.Add("TestA/b", "a \"b\", c}\\\n<\x1b")
	f.Fuzz(func(t *testing.T, test, output string) {
		var event struct{ Test, Output, Action string }
		event.Test, event.Output, event.Action = test, output, "output"
		line, _ := json.Marshal(event)
		_ = json.Unmarshal(line, &event) // for what becomes of bad UTF-8
		var e goEvent
		if !e.parse(line) || string(unescape(e.test)) != event.Test || string(unescape(e.output)) != event.Output || string(e.action) != "output" {
			t.Errorf("%s reads as %q", line, e)
		}
	})
}

func FuzzRecordedNumbers(f *testing.F) {
	f.Add("n=1.5\nn=0x10\nn=-1e308\nn=nan\ndone\n")
	criteria := rig.Criteria{Format: rig.FormatPatterns, Patterns: []string{"^done$"}, Record: []string{`n=(?P<n>\S+)`}, Firmware: true, Sanitize: true}
	f.Fuzz(func(t *testing.T, text string) {
		rows := trial{criteria: criteria, stdout: text, stderr: text, end: stopped}.rows(t)
		if _, err := json.Marshal(rows); err != nil {
			t.Errorf("%s: %v", outline(rows), err)
		}
	})
}
