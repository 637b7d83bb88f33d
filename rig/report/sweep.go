package report

import (
	"cmp"
	"slices"
	"strings"

	"hilrig/rig"
)

// revision is one state of the sources, and the runs that were of it. An empty name is unknown.
type revision struct {
	name   string
	source rig.Source
	runs   []string
}

// sourceOf returns the sources that a row is of. An import is not of its run's.
func sourceOf(run *rig.Run, row *rig.Result) rig.Source {
	if row.Imported {
		return rig.Source{Revision: row.Revision}
	}
	return run.Source
}

func sameSource(a, b rig.Source) bool {
	return a.Changes == b.Changes && sameRevision(a.Revision, b.Revision)
}

// sameRevision takes an abbreviated commit hash for the whole one.
func sameRevision(a, b string) bool {
	const shortestHash = 7
	n := min(len(a), len(b))
	return a == b || n >= shortestHash && strings.EqualFold(a[:n], b[:n]) && strings.Trim(a+b, "0123456789abcdefABCDEF") == ""
}

// ShortRevision names a state of the sources, or is empty if that is unknown.
func ShortRevision(source rig.Source) string {
	name := source.Revision
	if len(name) >= 40 && !strings.ContainsAny(name, ".-") {
		name = name[:12]
	}
	if source.Changes != "" {
		name += " with changes " + source.Changes[:min(len(source.Changes), 8)]
	}
	return name
}

// revisionsOf lists the states of the sources that the rows are of.
func revisionsOf(report *rig.Report) (revisions []revision) {
	for i := range report.Results {
		row := &report.Results[i]
		if i > 0 && row.Run == report.Results[i-1].Run && row.Imported == report.Results[i-1].Imported && row.Revision == report.Results[i-1].Revision {
			continue
		}
		run := runOf(report, row)
		source, from := sourceOf(run, row), cmp.Or(run.Name, run.ID)
		if row.Imported && len(run.Command) > 0 {
			from = "the import " + row.Suite
		}
		at := slices.IndexFunc(revisions, func(r revision) bool { return sameSource(r.source, source) })
		if at < 0 {
			at, revisions = len(revisions), append(revisions, revision{name: ShortRevision(source), source: source})
		}
		if !slices.Contains(revisions[at].runs, from) {
			revisions[at].runs = append(revisions[at].runs, from)
		}
	}
	return revisions
}

// caveatsOf says why results are not one complete sweep of one revision.
func caveatsOf(report *rig.Report) (caveats []string) {
	if report.Sweep != nil {
		return report.Sweep.Caveats
	}
	tested := map[string]bool{} // a capture has no revision
	for i := range report.Results {
		if i == 0 || report.Results[i].Run != report.Results[i-1].Run {
			tested[report.Results[i].Run] = true
		}
	}
	for _, run := range report.Runs {
		name := cmp.Or(run.Name, run.ID)
		if !run.Complete {
			caveats = append(caveats, name+" is incomplete")
		}
		if run.Selection != "all" && run.Selection != "" {
			caveats = append(caveats, name+" ran only "+run.Selection)
		}
	}
	var known []string
	revisions := revisionsOf(report)
	for _, r := range revisions {
		if r.name != "" {
			known = append(known, r.name+" ("+few(r.runs)+")")
		} else if len(tested) > 1 || len(revisions) > 1 {
			caveats = append(caveats, "the revision is unknown for "+few(r.runs))
		}
	}
	if len(known) > 1 {
		caveats = append(caveats, "the revisions differ: "+strings.Join(known, ", "))
	}
	return caveats
}
