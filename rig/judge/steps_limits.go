package judge

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"hilrig/rig"
)

// tally sums up the times that one step took one measurement.
type tally struct {
	rig.Measurement // the latest
	step            string
	n               int
	low, high, sum  float64
}

func count(tallies []*tally, step string, m rig.Measurement) []*tally {
	at := slices.IndexFunc(tallies, func(t *tally) bool { return t.Name == m.Name && t.step == step })
	if at < 0 {
		if len(tallies) >= maxMeasurements {
			return tallies
		}
		at, tallies = len(tallies), append(tallies, &tally{step: step, low: m.Value, high: m.Value})
	}
	t := tallies[at]
	t.Measurement, t.n, t.sum, t.low, t.high = m, t.n+1, t.sum+m.Value, min(t.low, m.Value), max(t.high, m.Value)
	return tallies
}

// extremes gives the lowest and the highest value, which are all that limits need.
func (t *tally) extremes() []rig.Measurement {
	low, high := t.Measurement, t.Measurement
	low.Value, high.Value = t.low, t.high
	return []rig.Measurement{low, high}[:min(t.n, 2)]
}

// summary gives a measurement that was taken many times as its latest value and its spread.
func (t *tally) summary() []rig.Measurement {
	if t.low == t.high {
		return []rig.Measurement{t.Measurement}
	}
	return []rig.Measurement{
		t.Measurement,
		{Name: t.Name + ".min", Value: t.low, Unit: t.Unit},
		{Name: t.Name + ".mean", Value: t.sum / float64(t.n), Unit: t.Unit},
		{Name: t.Name + ".max", Value: t.high, Unit: t.Unit},
	}
}

// measure keeps what a step took, and returns the first of its limits that is broken.
// A value is a measurement if it is a number, and is a named group or has limits.
func (p *part) measure(step *rig.Step, taken []rig.Measurement, values map[string]string) (broken *rig.Fault) {
	taken = slices.Clip(taken)
	add := func(name string) {
		if n, ok := numeric(values[name]); ok && !slices.ContainsFunc(taken, func(m rig.Measurement) bool { return m.Name == name }) {
			taken = append(taken, rig.Measurement{Name: name, Value: n})
		}
	}
	for _, name := range step.Groups {
		add(name)
	}
	for _, b := range slices.Concat(step.Limits, p.limits) {
		add(b.Name)
	}
	place, _, _ := strings.Cut(step.At, ", iteration")
	for _, m := range taken {
		for _, b := range slices.Concat(p.limits, step.Limits) {
			if b.Name == m.Name {
				broken = cmp.Or(broken, hold(&m, b))
			}
		}
		p.tallies = count(p.tallies, place, m)
	}
	for i, b := range slices.Concat(step.Limits, p.limits) {
		due := i < len(step.Limits) || values[b.Name] != "" // a case's may be taken by another step
		if due && !slices.ContainsFunc(taken, func(m rig.Measurement) bool { return m.Name == b.Name }) {
			broken = cmp.Or(broken, neverTaken(b.Name, values[b.Name]))
		}
	}
	return broken
}

// holdToLimits finds a measurement that the case has limits for, and never took.
// It also takes each NAME.spread that has limits: the highest value less the lowest.
func (p *part) holdToLimits() (broken *rig.Fault) {
	for _, b := range p.limits {
		name, isSpread := strings.CutSuffix(b.Name, ".spread")
		spread, low, high := rig.Measurement{Name: b.Name}, math.Inf(1), math.Inf(-1)
		for _, t := range p.tallies {
			if t.Name == name {
				spread.Unit, low, high = t.Unit, min(low, t.low), max(high, t.high)
			}
		}
		if low > high {
			broken = cmp.Or(broken, neverTaken(name, ""))
		} else if spread.Value = high - low; isSpread {
			broken = cmp.Or(broken, hold(&spread, b))
			p.tallies = count(p.tallies, "", spread)
		}
	}
	return broken
}

func neverTaken(name, text string) *rig.Fault {
	if text != "" {
		return rig.Faultf(rig.Limit, "wanted a number for %s; saw %q", name, text)
	}
	return rig.Faultf(rig.Limit, "%s has limits, but was never measured", name)
}

// numeric reads a decimal number, or a hexadecimal one after 0x.
func numeric(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	if digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x"); isHex {
		n, err := strconv.ParseUint(digits, 16, 64)
		return float64(n), err == nil
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && math.Abs(n) < 1e100 // so that no sum or change of unit overflows
}

// hold gives a measurement the unit and the limits of a bound, and says if it is outside them.
func hold(m *rig.Measurement, b rig.Bound) *rig.Fault {
	if m.Unit != "" && b.Unit != "" && m.Unit != b.Unit {
		from, fromBase := scale(m.Unit)
		to, toBase := scale(b.Unit)
		if fromBase != toBase {
			return rig.Faultf(rig.Prepare, "%s is measured in %s, but its limits are in %s", m.Name, m.Unit, b.Unit)
		}
		// Rounded, or a reading that is right on a limit could miss it.
		m.Value, _ = strconv.ParseFloat(strconv.FormatFloat(m.Value*from/to, 'g', 14, 64), 64)
	}
	m.Unit, m.Min, m.Max = cmp.Or(b.Unit, m.Unit), cmp.Or(b.Min, m.Min), cmp.Or(b.Max, m.Max)
	amount := func(n float64) string { return strings.TrimSpace(strconv.FormatFloat(n, 'g', 10, 64) + " " + m.Unit) }
	// A reading has six figures, unless it takes more to tell it from its limit.
	shown, _ := strconv.ParseFloat(strconv.FormatFloat(m.Value, 'g', 6, 64), 64)
	if m.Value == math.Trunc(m.Value) || (b.Min == nil || shown >= *b.Min) && (b.Max == nil || shown <= *b.Max) {
		shown = m.Value
	}
	switch {
	case b.Min != nil && m.Value < *b.Min:
		return rig.Faultf(rig.Limit, "wanted %s to be at least %s; it was %s", m.Name, amount(*b.Min), amount(shown))
	case b.Max != nil && m.Value > *b.Max:
		return rig.Faultf(rig.Limit, "wanted %s to be at most %s; it was %s", m.Name, amount(*b.Max), amount(shown))
	}
	return nil
}

// scale splits a unit such as mA into how many nano-units it is, and its base.
func scale(unit string) (nano float64, base string) {
	for prefix, factor := range map[string]float64{"n": 1, "u": 1e3, "µ": 1e3, "μ": 1e3, "m": 1e6, "k": 1e12} {
		if base, found := strings.CutPrefix(unit, prefix); found && base != "" {
			return factor, base
		}
	}
	return 1e9, unit
}
