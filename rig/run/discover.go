package run

import (
	"context"

	"hilrig/rig"
	"hilrig/rig/plan"
)

// discover returns the suite's cases, now that it is built. On the way it
// compares the catalog with the listing and the document; a difference is a
// row of its own, and the catalog's cases still run.
func (r *runner) discover(ctx context.Context, s *suite) ([]plan.Case, *rig.Fault) {
	cases := s.Cases
	listing := rig.Criteria{Format: rig.FormatListing}
	if s.Catalog != nil {
		listing.Cases, listing.Exact = s.Catalog.IDs(), true
	}
	if s.Catalog != nil && s.Catalog.Document != "" {
		j := r.sideJob(s, "document", listing)
		j.Criteria.Patterns, j.Criteria.Unordered, j.Criteria.Report = []string{s.Catalog.Pattern}, true, true
		j.Notes = []string{"the catalog against " + s.vars.Fill(s.Catalog.Document)}
		r.judgeFile(j, s.Path(s.Catalog.Document, s.vars))
	}
	if s.List != nil {
		j := r.sideJob(s, "list", listing)
		j.timeout, j.Notes = s.List.Timeout, []string{"the program's listing"}
		j.fail(r.runProgram(ctx, j, s.List.Run, nil))
		if r.finish(j); s.Catalog == nil && len(j.rows) > 0 {
			return nil, nil // its rows say why there are no cases
		} else if s.Catalog == nil {
			for _, name := range j.listed {
				cases = append(cases, plan.Case{Name: name})
			}
		}
	}
	if s.Sweeps() && s.Build != nil {
		cases = s.Binaries(s.vars)
	}
	switch {
	case !s.PerCase():
	case len(cases) == 0:
		return nil, rig.Faultf(rig.NoCases, "%s matches no executable file", s.Run[0])
	case s.Only != nil:
		var unmatched []string
		if cases, unmatched = s.Pick(cases, s.Only); len(unmatched) > 0 {
			return nil, rig.Faultf(rig.NoCases, "no case of the suite matches %q", unmatched)
		}
	}
	return cases, nil
}

// sideJob is a job that serves a suite and is none of its cases.
func (r *runner) sideJob(s *suite, name string, criteria rig.Criteria) *job {
	j := r.newJob(s, nil, -1, 1)
	j.ID, j.stem, j.Case, j.Criteria, j.side = s.id+" ("+name+")", name+"+.", "", criteria, true
	return j
}
