package judge

import (
	"slices"
	"strconv"
	"strings"

	"hilrig/rig"
)

// catalog is the set of cases that are known to exist.
type catalog map[string]bool

func newCatalog(ids []string) catalog {
	c := make(catalog, len(ids))
	for _, id := range ids {
		c[id] = true
	}
	return c
}

func (c catalog) has(id string) bool { return c[id] }

// firstWord returns the id in "ID description" or "ID: description".
func firstWord(text string) string {
	if at := strings.IndexAny(text, " \t"); at >= 0 {
		text = text[:at]
	}
	return strings.TrimSuffix(text, ":")
}

// usesAliases reports whether any criterion names cases.
func (j *Judge) usesAliases() bool {
	return len(j.criteria.Cases)+len(j.criteria.Wanted)+len(j.criteria.Quarantine) > 0
}

// reconcile gives reported cases the catalog's spelling and distinct names,
// and adds the known cases that were not reported.
func (j *Judge) reconcile(cases []*entry, cutShort bool) []*entry {
	c := &j.criteria
	known := newCatalog(c.Cases)
	spellings := map[string]string{}
	for _, id := range c.Cases {
		// Twister can put the scenario before "suite.case".
		if parts := strings.Split(id, "."); c.Format == "ztest" && len(parts) > 2 {
			spellings[strings.Join(parts[len(parts)-2:], ".")] = id
		}
	}
	for _, id := range c.Cases {
		spellings[id] = id
	}
	times := make(map[string]int, len(cases))
	for _, e := range cases {
		e.name = clip(e.name, maxName)
		if id, ok := spellings[e.name]; ok && id != e.name {
			e.name, e.alias = id, e.name
		} else if id, aliased := spellings[e.alias]; !ok && aliased {
			e.name, e.alias = id, e.name
		}
		times[e.name]++
		switch n := times[e.name]; {
		case n > 1:
			if c.Exact {
				e.worsen(rig.Mismatch, "it was reported more than once")
			}
			for e.alias = e.name; times[e.name] > 0; n++ {
				e.name = e.alias + " (" + strconv.Itoa(n) + ")"
			}
			times[e.name] = 1
		case c.Exact && !known.has(e.name):
			e.worsen(rig.Mismatch, "it is not in the catalog")
		}
	}
	for _, id := range c.Cases {
		if times[id]++; times[id] > 1 {
			continue
		}
		e := &entry{name: id, reason: rig.Incomplete, detail: "the output has no result for it"}
		if cutShort {
			e.reason, e.detail = rig.NotReached, "the job ended before this case"
		} else if c.Exact {
			e.reason, e.detail = rig.Mismatch, "it is in the catalog, but the output has no result for it"
		}
		cases = append(cases, e)
	}
	return cases
}

// worsen fails a case, and keeps what was already wrong with it.
func (e *entry) worsen(reason rig.Reason, detail string) {
	if e.bad() {
		detail = joinLines(detail, e.detail)
	}
	e.reason, e.detail = reason, detail
}

// names lists what a selection or a quarantine list may call a case.
func (e *entry) names(job *rig.Job) []string {
	names := []string{e.name, job.Prefix + e.name}
	if e.alias != "" {
		names = append(names, e.alias, job.Prefix+e.alias)
	}
	return names
}

// checkTotal holds whole output to Total.
func (j *Judge) checkTotal(cases []*entry) {
	b, all, ran := &j.book, len(cases)+j.book.counted, j.book.counted
	if b.line = 0; j.criteria.Total == 0 {
		return
	}
	for _, e := range cases {
		if e.reason != rig.Declared {
			ran++
		}
	}
	if total := j.criteria.Total; total != all && total != ran {
		b.disagree(all < total, "%d cases were reported, want %d", all, total)
	}
}

// checkWanted holds whole output to Wanted, once its cases have the names of their rows.
func (j *Judge) checkWanted(job *rig.Job, cases []*entry) {
	for _, glob := range j.criteria.Wanted {
		wanted := func(name string) bool { return rig.Match(glob, name) }
		if !slices.ContainsFunc(cases, func(e *entry) bool { return slices.ContainsFunc(e.names(job), wanted) }) {
			j.book.complain(rig.NoCases, "no reported case matches %q", glob)
		}
	}
}
