package bench

import (
	"testing"

	"hilrig/profiles/yamlfile"
)

func examinable[T any](t *testing.T, role string, rows map[string]row[T]) {
	for name, decode := range rows {
		keys, _ := decode(yamlfile.Raw{}, nil)
		if _, ok := keys.(Examiner); !ok {
			t.Errorf("the %s driver %s has no Examine, so rig doctor cannot check it", role, name)
		}
	}
}

func TestEveryDriverCanBeExamined(t *testing.T) {
	table := allDrivers()
	examinable(t, "console", table.consoles)
	examinable(t, "power", table.switches)
	examinable(t, "flash", table.flashers)
	examinable(t, "line", table.lines)
	examinable(t, "meter", table.meters)
	examinable(t, "radio", table.radios)
}
