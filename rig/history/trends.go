package history

import (
	"cmp"
	"math"
	"slices"

	"hilrig/rig"
)

// A trend compares up to maxEnd runs at each end of the window, and at least
// minEnd. Their medians must differ by more than minDrift.
const (
	minEnd, maxEnd = 3, 5
	minDrift       = 0.05
)

// measurements yields the means that a sheet has for one case or, given 0, for all.
func (r *record) measurements(s *sheet, id int, use func(name string, m rig.Measurement)) error {
	var name string
	var m rig.Measurement
	return each(r.tx, `SELECT c.name, m.name, unit, total / n FROM measurements m JOIN cases c ON c.id = case_id
		WHERE sheet = ?1 AND case_id BETWEEN ?2 AND iif(?2 = 0, ?3, ?2)`, []any{s.id, id, r.cases}, []any{&name, &m.Name, &m.Unit, &m.Value}, func() error {
		if !math.IsInf(m.Value, 0) {
			use(name, m)
		}
		return nil
	})
}

// trends finds the measurements that drifted, of one case or, given 0, of all.
func (r *record) trends(q Query, id int) ([]Trend, error) {
	type place struct {
		series int
		target string
	}
	var sheetID int64
	measured := map[int64]bool{}
	err := each(r.tx, "SELECT id FROM sheets WHERE EXISTS (SELECT 1 FROM measurements WHERE sheet = id AND case_id BETWEEN ?1 AND iif(?1 = 0, ?2, ?1))",
		[]any{id, r.cases}, []any{&sheetID}, func() error {
			measured[sheetID] = true
			return nil
		})
	if err != nil {
		return nil, err
	}
	sheets := map[place][]*sheet{}
	for _, s := range r.recent {
		if at := (place{s.series, s.Target}); measured[s.id] && (q.Board == "" || s.Target == q.Board) {
			sheets[at] = append(sheets[at], s)
		}
	}
	trends := []Trend{}
	for at, all := range sheets {
		values, n := map[Trend][2][]float64{}, min(len(all)/2, maxEnd)
		for i, s := range slices.Concat(all[:n], all[len(all)-n:]) {
			err := r.measurements(s, id, func(name string, m rig.Measurement) {
				t := Trend{Case: name, Target: at.target, Name: m.Name, Unit: m.Unit}
				ends := values[t]
				ends[i/n] = append(ends[i/n], m.Value)
				values[t] = ends
			})
			if err != nil {
				return nil, err
			}
		}
		for t, ends := range values {
			if t.drifted(ends[0], ends[1]) {
				trends = append(trends, t)
			}
		}
	}
	slices.SortFunc(trends, func(a, b Trend) int {
		return cmp.Or(cmp.Compare(a.Case, b.Case), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Before, b.Before))
	})
	return trends, nil
}

// drifted sets Before and After, and reports whether they differ by more than noise.
func (t *Trend) drifted(early, late []float64) bool {
	if min(len(early), len(late)) < minEnd {
		return false
	}
	slices.Sort(early)
	slices.Sort(late)
	t.Before, t.After = early[len(early)/2], late[len(late)/2]
	apart := late[0] > early[len(early)-1] || late[len(late)-1] < early[0]
	return apart && math.Abs(t.After-t.Before) > minDrift*math.Abs(t.Before)
}
