package qualify

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"hilrig/firmware"
	"hilrig/profiles/yamlfile"
	"hilrig/rig/plan"
)

// DefaultLimits is the limits file that is used when none is named.
const DefaultLimits = "limits.yaml"

// limits is a limits file. The zero value requires nothing.
type limits struct {
	At       yamlfile.At       `yaml:"-"`
	Platform string            `yaml:"platform"`
	Set      map[string]string `yaml:"set"`
	// Checks are required, each with the limits of its measurements.
	Checks map[string]map[string]limit `yaml:"checks"`
	Manual yamlfile.Items[string]      `yaml:"manual"`
}

type limit struct {
	At         yamlfile.At `yaml:"-"`
	plan.Limit `yaml:",inline"`
}

func parseLimits(name string, text []byte) (*limits, error) {
	l := &limits{}
	if err := yamlfile.Parse(name, text, l); err != nil {
		return nil, err
	} else if len(l.Checks) == 0 {
		return nil, fmt.Errorf("%s requires no checks; remove it, and draft one with --golden", name)
	}
	for _, check := range slices.Sorted(maps.Keys(l.Checks)) {
		for _, measurement := range slices.Sorted(maps.Keys(l.Checks[check])) {
			given := l.Checks[check][measurement]
			if given.At.Line() == 0 {
				given.At = l.At.Key("checks")
			}
			bounds, err := plan.Vars{}.Bounds(map[string]plan.Limit{measurement: given.Limit})
			if err != nil {
				return nil, given.At.Errorf("%v", err)
			} else if b := bounds[0]; b.Min == nil && b.Max == nil {
				return nil, given.At.Errorf("%s needs a min or a max", measurement)
			} else if b.Min != nil && b.Max != nil && *b.Min > *b.Max {
				return nil, given.At.Errorf("the min of %s is above its max", measurement)
			}
		}
	}
	return l, nil
}

// settings joins the file's parameters to those of the command line. The two
// may not differ, since a limit holds only for the way in which it was measured.
func (l *limits) settings(given map[string]string) (map[string]string, error) {
	all := map[string]string{}
	maps.Copy(all, given)
	for _, name := range slices.Sorted(maps.Keys(l.Set)) {
		if other, twice := given[name]; twice && other != l.Set[name] {
			return nil, l.At.Key("set").Errorf("these limits hold with %s set to %q, not %q; leave the flag out, or draft other limits", name, l.Set[name], other)
		}
		all[name] = l.Set[name]
	}
	return all, nil
}

func (l *limits) fits(platform string) error {
	if l.Platform != "" && !firmware.SamePlatform(l.Platform, platform) {
		return l.At.Key("platform").Errorf("these limits are for %s, not %s; name others with --limits", l.Platform, platform)
	}
	return nil
}

// questions lists the file's manual checks, and then the others, each once.
func (l *limits) questions(others []string) (all []string) {
	for _, question := range slices.Concat(l.Manual, others) {
		if question = strings.TrimSpace(question); question != "" && !slices.Contains(all, question) {
			all = append(all, question)
		}
	}
	return all
}

// apply gives a check the file's limits. What the file leaves open stays the profile's.
func (l *limits) apply(name string, step *plan.Step) error {
	if len(l.Checks[name]) > 0 && step.Limits == nil {
		step.Limits = map[string]plan.Limit{}
	}
	taken, complete := measurable(*step)
	for _, measurement := range slices.Sorted(maps.Keys(l.Checks[name])) {
		given, own := l.Checks[name][measurement], step.Limits[measurement]
		switch {
		case complete && !slices.Contains(taken, strings.TrimSuffix(measurement, spreadSuffix)):
			// Every unit would fail for want of it.
			return given.At.Errorf("%s: %s", name, yamlfile.Unknown("measurement", measurement, taken))
		case given.Unit == "" && own.Unit != "":
			return given.At.Errorf("give the unit of %s, such as unit: %s", measurement, own.Unit)
		case given.Unit != own.Unit && (given.Min == "" && own.Min != "" || given.Max == "" && own.Max != ""):
			return given.At.Errorf("the profile limits %s in %q; use that unit, or give both min and max", measurement, own.Unit)
		case given.Min == "":
			given.Min = own.Min
		case given.Max == "":
			given.Max = own.Max
		}
		step.Limits[measurement] = given.Limit
	}
	return nil
}

// measurable lists what a check measures. The list is not complete if only running one of its steps would tell.
func measurable(check plan.Step) (names []string, complete bool) {
	complete = check.Fault == nil // or its patterns have not been read
	for _, step := range flatten(check) {
		names = slices.AppendSeq(append(names, step.Groups...), maps.Keys(step.Limits))
		switch {
		case step.Expect != nil:
			names = append(names, step.Expect.Time)
		case step.Measure != nil:
			names = append(names, step.Measure.Takes()...)
		case step.Send == nil && step.Power == nil && step.Reset == nil && step.Call == nil && step.Repeat == nil && step.Steps == nil:
			complete = false
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" }), complete
}

// Schema describes a limits file to an editor.
func Schema() *yamlfile.Schema {
	return new(yamlfile.Describer).Root("A rig limits file", reflect.TypeFor[limits]())
}
