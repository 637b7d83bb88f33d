package report

import (
	"cmp"
	"math"
	"slices"

	"hilrig/rig"
)

// Diff is what changed from one set of results to another.
type Diff struct {
	// Caveats say what limits the comparison, such as a partial run.
	Caveats []string `json:"caveats"`
	// NewFailures fail now and did not before. NewFaults are errors or blocked now, and had a verdict or were not there.
	NewFailures []Change `json:"new_failures"`
	NewFaults   []Change `json:"new_faults"`
	Fixes       []Change `json:"fixes"`
	NewSkips    []Change `json:"new_skips"`
	Vanished    []Change `json:"vanished"`
	// Added pass now, and were skipped or not there.
	Added []Change `json:"added"`
	// StillBad is the number of cases that are no better.
	StillBad     int        `json:"still_bad"`
	Measurements []Movement `json:"measurements"`
}

// Change is one case's worst status before and after. An empty status is absent.
type Change struct {
	Case   string     `json:"case"`
	Target string     `json:"target"`
	Before rig.Status `json:"before"`
	After  rig.Status `json:"after"`
	Reason rig.Reason `json:"reason,omitempty"`
	Detail string     `json:"detail,omitempty"`
}

// Movement is a measurement's mean before and after.
type Movement struct {
	Case   string  `json:"case"`
	Target string  `json:"target"`
	Name   string  `json:"name"`
	Unit   string  `json:"unit,omitempty"`
	Before float64 `json:"before"`
	After  float64 `json:"after"`
}

// Same reports whether no case changed.
func (d *Diff) Same() bool {
	return len(d.NewFailures)+len(d.NewFaults)+len(d.Fixes)+len(d.NewSkips)+len(d.Vanished)+len(d.Added) == 0
}

// cell is a case on a target, over its attempts.
type cell struct {
	worst *rig.Result
	rows  []*rig.Result
	taken bool
}

// Compare pairs each case with itself on the same target or, since a pool may
// hand out another board each night, on another of the same platform. A
// measurement has moved if it differs by more than the given fraction.
func Compare(before, after *rig.Report, fraction float64) *Diff {
	none := []Change{}
	d := &Diff{Caveats: []string{}, NewFailures: none, NewFaults: none, Fixes: none, NewSkips: none, Vanished: none, Added: none, Measurements: []Movement{}}
	for i, report := range []*rig.Report{before, after} {
		for _, caveat := range caveatsOf(report) {
			d.Caveats = append(d.Caveats, []string{"before: ", "after: "}[i]+caveat)
		}
	}
	old, oldByID := cellsOf(before.Results)
	now, _ := cellsOf(after.Results)
	partners := make([]*cell, len(now))
	for _, fits := range []func(a, b *rig.Result) bool{
		func(a, b *rig.Result) bool { return a.Target == b.Target && a.Kind == b.Kind },
		func(a, b *rig.Result) bool { // what never got a board may not know its kind
			return a.Platform != "" && a.Platform == b.Platform && (a.Kind == b.Kind || a.Status == rig.Blocked || b.Status == rig.Blocked)
		},
	} {
		for i, c := range now {
			for _, o := range oldByID[c.worst.ID()] {
				if partners[i] == nil && !o.taken && fits(o.worst, c.worst) {
					partners[i], o.taken = o, true
				}
			}
		}
	}
	for i, c := range now {
		d.add(partners[i], c, fraction)
	}
	for _, o := range old {
		change := Change{Case: nameOf(o.worst), Target: o.worst.Target, Before: o.worst.Status}
		if !o.taken && o.worst.Case != "" {
			d.Vanished = append(d.Vanished, change)
		} else if !o.taken && slices.ContainsFunc(now, func(c *cell) bool { return c.worst.Suite == o.worst.Suite && c.worst.Status == rig.Pass }) {
			change.After = rig.Pass // a fault outside any case is gone, and its suite ran
			d.Fixes = append(d.Fixes, change)
		}
	}
	return d
}

func cellsOf(rows []rig.Result) (cells []*cell, byID map[string][]*cell) {
	byID = make(map[string][]*cell, len(rows))
	for i := range rows {
		row, id := &rows[i], rows[i].ID()
		at := slices.IndexFunc(byID[id], func(c *cell) bool { return c.worst.Target == row.Target && c.worst.Kind == row.Kind })
		if at < 0 {
			cells = append(cells, &cell{worst: row})
			at, byID[id] = len(byID[id]), append(byID[id], cells[len(cells)-1])
		}
		c := byID[id][at]
		if c.rows = append(c.rows, row); row.Status.Rank() > c.worst.Status.Rank() {
			c.worst = row
		}
	}
	return cells, byID
}

func (d *Diff) add(old, now *cell, fraction float64) {
	row := now.worst
	c := Change{Case: nameOf(row), Target: row.Target, After: row.Status, Reason: row.Reason, Detail: firstLine(row.Detail)}
	wasBad := false
	if old != nil {
		c.Before, wasBad = old.worst.Status, old.worst.Status.Bad()
		earlier := Means(old.rows)
		for _, m := range Means(now.rows) {
			at := slices.IndexFunc(earlier, func(e rig.Measurement) bool { return e.Name == m.Name && e.Unit == m.Unit })
			if at >= 0 && math.Abs(m.Value-earlier[at].Value) > fraction*math.Abs(earlier[at].Value) {
				d.Measurements = append(d.Measurements, Movement{c.Case, c.Target, m.Name, m.Unit, earlier[at].Value, m.Value})
			}
		}
	}
	switch {
	case c.After == rig.Fail && c.Before != rig.Fail:
		d.NewFailures = append(d.NewFailures, c)
	case c.After.Bad() && (!wasBad || c.Before == rig.Fail && c.After != rig.Fail):
		d.NewFaults = append(d.NewFaults, c)
	case c.After.Bad():
		d.StillBad++
	case c.After == rig.Skip && c.Before != rig.Skip:
		d.NewSkips = append(d.NewSkips, c)
	case c.After == rig.Pass && len(row.Skips) > 0 && old != nil && c.Before == rig.Pass && len(old.worst.Skips) == 0:
		c.Detail = row.Skips[0]
		d.NewSkips = append(d.NewSkips, c)
	case c.After == rig.Pass && wasBad:
		d.Fixes = append(d.Fixes, c)
	case c.After == rig.Pass && c.Before != rig.Pass:
		d.Added = append(d.Added, c)
	}
}

// Means returns the mean of each measurement that the rows took, by name and unit.
func Means(rows []*rig.Result) (means []rig.Measurement) {
	var all []rig.Measurement
	for _, row := range rows {
		all = append(all, row.Measurements...)
	}
	order := func(a, b rig.Measurement) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Unit, b.Unit))
	}
	slices.SortStableFunc(all, order)
	n := 0.0
	for i, m := range all {
		if i == 0 || order(m, all[i-1]) != 0 {
			means, n = append(means, rig.Measurement{Name: m.Name, Unit: m.Unit}), 0
		}
		n++
		mean := &means[len(means)-1].Value
		*mean += m.Value/n - *mean/n
	}
	return means
}
