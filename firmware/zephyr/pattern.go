package zephyr

import (
	"fmt"
	"regexp/syntax"
	"strings"
)

// GoPattern rewrites a pattern for Python's re module, as Twister's files hold
// them, into Go's syntax. Look-around and back references have no Go form.
func GoPattern(python string) (string, error) {
	var b strings.Builder
	for i := 0; i < len(python); i++ {
		switch rest := python[i:]; {
		case strings.HasPrefix(rest, `\Z`):
			b.WriteString(`\z`)
			i++
		case rest[0] == '\\' && len(rest) > 1:
			b.WriteString(rest[:2])
			i++
		case strings.HasPrefix(rest, "{,") && strings.HasPrefix(strings.TrimLeft(rest[2:], "0123456789"), "}"):
			b.WriteString("{0") // Go would take {,3} as text
		default:
			b.WriteByte(rest[0])
		}
	}
	if _, err := syntax.Parse(b.String(), syntax.Perl); err != nil {
		return "", fmt.Errorf("cannot use the pattern %q: %w; Go's syntax has no look-around or back references", python, err)
	}
	return b.String(), nil
}
