package zephyr

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"hilrig/profiles/yamlfile"
)

// QuarantineEntry is one entry of Twister's quarantine list, which rig extends
// with cases and expires. Each filter that is given must match.
type QuarantineEntry struct {
	At            yamlfile.At `yaml:"-"`
	Scenarios     wholeNames  `yaml:"scenarios"`
	Platforms     wholeNames  `yaml:"platforms"`
	Architectures wholeNames  `yaml:"architectures"`
	Simulations   wholeNames  `yaml:"simulations"`
	Comment       string      `yaml:"comment"`
	// Cases narrows the entry to some cases. The scenario then still runs.
	Cases wholeNames `yaml:"cases"`
	// Expires is the last day on which the entry holds, in UTC.
	Expires day `yaml:"expires"`
}

type wholeNames = yamlfile.Items[WholeName]

// WholeName is a pattern for a whole name. The word "all" matches any.
type WholeName struct{ *regexp.Regexp }

func (w *WholeName) UnmarshalText(text []byte) error {
	if string(text) == "all" {
		return nil
	}
	pattern, err := GoPattern(string(text))
	if err == nil {
		w.Regexp, err = regexp.Compile(`^(?:` + pattern + `)$`)
	}
	return err
}

func matchesAll(list wholeNames) bool { return len(list) == 0 || slices.Contains(list, WholeName{}) }

func matchesName(list wholeNames, name string) bool {
	return matchesAll(list) || slices.ContainsFunc(list, func(w WholeName) bool { return w.MatchString(name) })
}

type day struct{ start time.Time }

func (d *day) UnmarshalText(text []byte) (err error) {
	if d.start, err = time.Parse(time.DateOnly, string(text)); err != nil {
		return fmt.Errorf("%q is not a date such as 2030-01-31", text)
	}
	return nil
}

// ReadQuarantine reads quarantine lists, in order.
func ReadQuarantine(files []string) ([]QuarantineEntry, error) {
	var all []QuarantineEntry
	for _, file := range files {
		var entries []QuarantineEntry
		if err := yamlfile.Read(file, &entries); err != nil {
			return nil, err
		}
		for _, e := range entries {
			if matchesAll(e.Scenarios) && matchesAll(e.Platforms) && matchesAll(e.Architectures) && matchesAll(e.Simulations) && e.Whole() {
				return nil, e.At.Errorf("this entry would quarantine everything; give scenarios, platforms, architectures, simulations or cases")
			}
		}
		all = append(all, entries...)
	}
	return all, nil
}

// Covers reports whether the entry is about a scenario, or about some of its cases.
func (e *QuarantineEntry) Covers(s *Scenario) bool {
	return matchesName(e.Platforms, s.Platform) && matchesName(e.Architectures, s.Arch) && matchesName(e.Scenarios, s.ID()) &&
		(matchesAll(e.Simulations) || s.Traits != nil && matchesName(e.Simulations, s.Traits.Simulation))
}

// CoversCase reports whether the entry is about a case of a scenario that it covers.
func (e *QuarantineEntry) CoversCase(name string) bool { return matchesName(e.Cases, name) }

// Whole reports whether the entry covers scenarios, not single cases.
func (e *QuarantineEntry) Whole() bool { return matchesAll(e.Cases) }

// Expired reports whether the entry's last day is over.
func (e *QuarantineEntry) Expired(now time.Time) bool {
	return !e.Expires.start.IsZero() && !now.Before(e.Expires.start.AddDate(0, 0, 1))
}

// String gives the comment and the last day.
func (e *QuarantineEntry) String() string {
	text := cmp.Or(strings.TrimSpace(e.Comment), "listed at "+e.At.String())
	if !e.Expires.start.IsZero() {
		text += " (until " + e.Expires.start.Format(time.DateOnly) + ")"
	}
	return text
}
