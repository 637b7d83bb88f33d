package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"hilrig/firmware"
	"hilrig/profiles/yamlfile"
	"hilrig/rig"
)

// All is the Selection of a plan that nothing has narrowed.
const All = "all"

// Keep drops the suites that keep refuses, and records why. Selftest suites stay.
func (p *Plan) Keep(why string, keep func(*Suite) bool) error {
	kept := 0
	p.Suites = slices.DeleteFunc(p.Suites, func(s *Suite) bool {
		if s.Selftest {
			return false
		}
		drop := !keep(s)
		if !drop {
			kept++
		}
		return drop
	})
	if kept == 0 {
		return fmt.Errorf("%s selects nothing; see rig list", why)
	}
	p.narrowedBy(why)
	return nil
}

func (p *Plan) narrowedBy(why string) { p.Selection = strings.TrimPrefix(p.Selection+" "+why, All+" ") }

// SelectPlatforms keeps the suites for these platforms. Programs are for "host".
func (p *Plan) SelectPlatforms(platforms []string) error {
	var known []string
	for _, s := range p.Suites {
		known = append(known, s.platforms()...)
	}
	slices.Sort(known)
	among := func(list []string) func(string) bool {
		return func(a string) bool {
			return slices.ContainsFunc(list, func(b string) bool { return firmware.SamePlatform(a, b) })
		}
	}
	known = slices.Compact(known)
	for _, platform := range platforms {
		if !among(known)(platform) {
			return errors.New("--platform: " + yamlfile.Unknown("platform", platform, known))
		}
	}
	return p.Keep(flags("--platform", platforms), func(s *Suite) bool { return slices.ContainsFunc(s.platforms(), among(platforms)) })
}

func (s *Suite) platforms() (platforms []string) {
	for _, want := range s.Boards {
		platforms = append(platforms, want.Platform)
	}
	if platforms = append(platforms, s.Platform); s.Firmware == "" && len(s.Boards) == 0 && s.Platform == "" {
		return []string{string(rig.Host)}
	}
	return slices.DeleteFunc(platforms, func(p string) bool { return p == "" })
}

func flags(flag string, values []string) string {
	return flag + " " + strings.Join(values, " "+flag+" ")
}

// SelectCases keeps what the globs match: a suite, a case, or SUITE/CASE. A
// program that holds many cases still runs, and is judged, whole.
func (p *Plan) SelectCases(globs []string) error {
	var known []string
	used := map[string]bool{}
	err := p.Keep(flags("--case", globs), func(s *Suite) bool {
		known = append(append(known, s.Name), s.KnownCases()...)
		return s.narrow(globs, used)
	})
	for _, glob := range globs {
		if !used[glob] {
			return fmt.Errorf("--case: %s (a case inside a program is SUITE/CASE)", yamlfile.Unknown("case", glob, known))
		}
	}
	return err
}

// KnownCases lists the cases that are known before anything is built or run.
func (s *Suite) KnownCases() []string {
	names := slices.Clone(s.Criteria.Cases)
	for _, c := range s.Cases {
		names = append(names, c.Name)
	}
	return names
}

// narrow reports whether any glob selects from the suite, and marks those that do.
func (s *Suite) narrow(globs []string, used map[string]bool) bool {
	whole, known := false, s.KnownCases()
	picked := map[string]bool{}
	var unknown, inners []string
	for _, glob := range globs {
		if rig.Match(glob, s.Name) {
			whole, used[glob] = true, true
			continue
		}
		inner, scoped := strings.CutPrefix(glob, s.Name+"/")
		if scoped {
			inners = append(inners, inner)
		}
		for _, name := range known {
			if rig.Match(glob, name) || rig.Match(glob, s.Name+"/"+name) || scoped && s.holds(name, inner) {
				picked[name], used[glob] = true, true
			}
		}
		if scoped && len(known) == 0 && (s.PerCase() || s.Criteria.Format != "") {
			unknown, used[glob] = append(unknown, inner), true
		}
	}
	switch {
	case whole:
	case s.PerCase():
		s.Cases, s.Only = slices.DeleteFunc(s.Cases, func(c Case) bool { return !picked[c.Name] }), unknown
		for i := range s.Cases {
			s.Cases[i].Wanted = s.rowsOf(s.Cases[i].Name, inners)
		}
	default:
		s.Criteria.Wanted = unknown
	}
	return whole || len(picked) > 0 || len(unknown) > 0
}

// holds reports whether a glob names a row of that binary of a sweep.
func (s *Suite) holds(binary, glob string) bool {
	return s.Sweeps() && s.Criteria.Format != "" && strings.HasPrefix(glob, binary+"/")
}

// rowsOf returns the globs that name rows of that binary of a sweep.
func (s *Suite) rowsOf(binary string, globs []string) []string {
	return slices.DeleteFunc(slices.Clone(globs), func(glob string) bool { return !s.holds(binary, glob) })
}

// Pick selects among cases that only the run discovers. It also returns the globs that select none.
func (s *Suite) Pick(cases []Case, globs []string) (picked []Case, unmatched []string) {
	used := map[string]bool{}
	for _, c := range cases {
		selected := false
		for _, glob := range globs {
			if rig.Match(glob, c.Name) || s.holds(c.Name, glob) {
				selected, used[glob] = true, true
			}
		}
		if c.Wanted = s.rowsOf(c.Name, globs); selected {
			picked = append(picked, c)
		}
	}
	return picked, slices.DeleteFunc(slices.Clone(globs), func(glob string) bool { return used[glob] })
}

// SelectFailed keeps what did not pass in an earlier run, which why names.
func (p *Plan) SelectFailed(why string, earlier *rig.Report) error {
	failed := map[string][]string{}
	for _, row := range earlier.Results {
		if row.Status.Bad() {
			failed[row.Suite] = append(failed[row.Suite], row.ID())
		}
	}
	if len(failed) == 0 {
		return fmt.Errorf("%s: nothing failed in that run", why)
	}
	if len(earlier.Runs) == 1 && failed[earlier.Runs[0].Name] != nil && !earlier.Runs[0].Complete {
		return fmt.Errorf("%s: that run was cut short, so its failures are not all known; run the profile again", why)
	}
	return p.Keep(why, func(s *Suite) bool {
		if ids := failed[s.Name]; len(ids) > 0 && s.PerCase() {
			return s.narrow(ids, map[string]bool{})
		}
		return failed[s.Name] != nil
	})
}
