package qualify

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/plan"
)

// DefaultMargin is the room, in percent, that a draft leaves around the golden unit.
const DefaultMargin = 25

// hostJitter is the room in seconds that any time gets, since the host takes it.
const hostJitter = 0.05

// writeDraft makes a limits file from a golden unit's record. It replaces none.
func writeDraft(path string, r *Record, margin float64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = f.WriteString(draft(r, margin))
	return errors.Join(err, f.Close())
}

func draft(r *Record, margin float64) string {
	var b strings.Builder
	fmt.Fprintf(&b, "# Drafted by rig qualify --golden from unit %s on %s, with a margin of %g%%.\n", r.Serial, r.Started.Format(time.DateOnly), margin)
	fmt.Fprintf(&b, "# Every check that is listed here is required.\nplatform: %s\n", scalar(r.Platform))
	heading := "set:\n"
	for _, name := range slices.Sorted(maps.Keys(r.Settings)) {
		if !plan.Secret(name) {
			fmt.Fprintf(&b, "%s  %s: %s\n", heading, scalar(name), scalar(r.Settings[name]))
			heading = ""
		}
	}
	b.WriteString("checks:\n")
	var questions []string
	for _, c := range r.Checks {
		if c.Question != "" {
			questions = append(questions, "  - "+scalar(c.Question)+"\n")
		} else if c.Status == rig.Pass && c.limitable {
			fmt.Fprintf(&b, "  %s:\n", scalar(c.Name))
			draftCheck(&b, c, margin/100)
		}
	}
	if len(questions) > 0 {
		b.WriteString("manual:\n" + strings.Join(questions, ""))
	}
	return b.String()
}

// draftCheck writes a limit for each measurement that the profile leaves open.
func draftCheck(b *strings.Builder, c Check, margin float64) {
	for _, m := range c.Measurements {
		if m.Min != nil || m.Max != nil {
			continue
		}
		size, keys := max(math.Abs(m.Low), math.Abs(m.High)), ""
		if of, isSpread := strings.CutSuffix(m.Name, spreadSuffix); isSpread {
			for _, whole := range c.Measurements {
				if whole.Name == of && whole.Unit == m.Unit {
					size = math.Abs(whole.High)
				}
			}
		}
		// The spread of a few readings understates that of many.
		room := max(margin*size, 2*(m.High-m.Low))
		perSecond, isTime := map[string]float64{"s": 1, "ms": 1e3, "us": 1e6, "µs": 1e6}[m.Unit]
		switch room = max(room, hostJitter*perSecond); {
		case strings.HasSuffix(m.Name, spreadSuffix):
			room = max(room, 2*m.High)
		case !isTime:
			keys = "min: " + rounded(m.Low-room, math.Floor) + ", "
		}
		if keys += "max: " + rounded(m.High+room, math.Ceil); m.Unit != "" {
			keys += ", unit: " + scalar(m.Unit)
		}
		fmt.Fprintf(b, "    %s: {%s}  # measured %s\n", scalar(m.Name), keys, strings.Join(strings.Fields(m.Reading()), " "))
	}
}

// rounded writes a number to three figures.
func rounded(n float64, round func(float64) float64) string {
	if n == 0 {
		return "0"
	}
	power := int(math.Floor(math.Log10(math.Abs(n)))) - 2
	return strconv.FormatFloat(round(n/math.Pow10(power))*math.Pow10(power), 'f', max(0, -power), 64)
}

// scalar writes text so that YAML reads it back.
func scalar(text string) string {
	if plain, _ := regexp.MatchString(`^\w[\w./-]*$`, text); plain && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text)
}
