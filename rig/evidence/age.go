package evidence

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Age is a duration that may also be written in days or weeks. It is a flag's value.
type Age time.Duration

// Set reads an age such as 30d, 8w or 36h.
func (a *Age) Set(text string) error {
	d, err := time.ParseDuration(text)
	for suffix, unit := range map[string]time.Duration{"d": day, "w": 7 * day} {
		if number, has := strings.CutSuffix(text, suffix); has {
			var n uint64
			n, err = strconv.ParseUint(number, 10, 13) // few enough weeks for a Duration
			d = time.Duration(n) * unit
		}
	}
	if err != nil || d <= 0 {
		return errors.New("give an age above 0 with its unit, such as 30d, 8w or 36h")
	}
	*a = Age(d)
	return nil
}

func (a Age) String() string {
	switch d := time.Duration(a); {
	case d == 0:
		return ""
	case d%day == 0:
		return strconv.Itoa(int(d/day)) + "d"
	default:
		return d.String()
	}
}

// Type names the value in a command's help.
func (Age) Type() string { return "age" }
