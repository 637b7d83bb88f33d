package history

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"hilrig/rig"
)

// Overview lists the runs and boards of a window, and says what their failures point to.
func (x Index) Overview(ctx context.Context, q Query) (*Overview, error) {
	var o *Overview
	notes, err := x.with(ctx, func(tx *sql.Tx) error {
		r, err := load(tx, q)
		if err != nil {
			return err
		}
		o = &Overview{Runs: r.runs[r.from:], Boards: []Board{}, Notes: r.notes}
		if o.Findings, err = r.findings(q, 0); err != nil {
			return err
		}
		for _, b := range r.boards {
			if q.Board == "" || b.name == q.Board {
				o.Boards = append(o.Boards, r.described(b))
			}
		}
		slices.SortStableFunc(o.Boards, func(a, b Board) int { return cmp.Compare(a.Name, b.Name) })
		o.Trends, err = r.trends(q, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	o.Notes = append(o.Notes, notes...)
	return o, nil
}

// Case gives the record of one case, named as SUITE/CASE or by any part of that which only it has.
func (x Index) Case(ctx context.Context, name string, q Query) (*Case, error) {
	var c *Case
	notes, err := x.with(ctx, func(tx *sql.Tx) error {
		id, full, err := findCase(tx, name)
		if err != nil {
			return err
		}
		r, err := load(tx, q)
		if err != nil {
			return err
		}
		c = &Case{Name: full, Notes: r.notes}
		if c.Points, err = r.points(q, id); err != nil {
			return err
		} else if len(c.Points) == 0 {
			return fmt.Errorf("case %s: %w in this window", full, ErrUnknown)
		}
		if c.Findings, err = r.findings(q, id); err != nil {
			return err
		}
		c.Trends, err = r.trends(q, id)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.Notes = append(c.Notes, notes...)
	return c, nil
}

func findCase(tx *sql.Tx, text string) (id int, name string, err error) {
	const most = 6
	var ids []int
	var names []string
	err = each(tx, "SELECT id, name FROM cases WHERE instr(lower(name), lower(?1)) ORDER BY name != ?1, instr(name, ?2) > 0, name LIMIT ?3",
		[]any{text, outside, most}, []any{&id, &name}, func() error {
			if len(names) == 0 || !strings.HasSuffix(name, outside) {
				ids, names = append(ids, id), append(names, name)
			}
			return nil
		})
	switch {
	case err != nil:
		return 0, "", err
	case len(names) == 0:
		return 0, "", fmt.Errorf("case %s: %w", text, ErrUnknown)
	case len(names) > 1 && names[0] != text:
		return 0, "", fmt.Errorf("case %s: %w as a whole name, and several have it in theirs, such as %s", text, ErrUnknown, strings.Join(names, ", "))
	}
	return ids[0], names[0], nil
}

// findings diagnoses every case and board or, given its id, one case and the sick boards that failed it.
func (r *record) findings(q Query, only int) ([]Finding, error) {
	all := r.verdicts()
	for _, verdicts := range all {
		r.dispute(verdicts)
	}
	findings := append([]Finding{}, r.sickBoards()...)
	if only > 0 {
		findings = slices.DeleteFunc(findings, func(f Finding) bool {
			return !slices.ContainsFunc(all[only], func(v verdict) bool { return v.outcome.failed() && r.sheets[v.sheet].Target == f.Targets[0] })
		})
	}
	findings = append(findings, r.diagnoseAll(all, only)...)
	findings = slices.DeleteFunc(findings, func(f Finding) bool { return q.Board != "" && !slices.Contains(f.Targets, q.Board) })
	if err := r.name(findings); err != nil {
		return nil, err
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		if a.Cause != b.Cause {
			return slices.Index(Causes, a.Cause) - slices.Index(Causes, b.Cause)
		} else if a.Cause == Flaky && a.Bad != b.Bad {
			return b.Bad - a.Bad
		}
		return cmp.Or(b.FirstBad.Started.Compare(a.FirstBad.Started), cmp.Compare(a.Case, b.Case), slices.Compare(a.Targets, b.Targets), cmp.Compare(a.FirstBad.Folder, b.FirstBad.Folder))
	})
	return findings, nil
}

// name fills in the case of each finding, and what its last failure said. One query does all, as there may be thousands.
func (r *record) name(findings []Finding) error {
	var keys []int64
	var unnamed []*Finding
	for i := range findings {
		if f := &findings[i]; f.last != nil {
			keys, unnamed = append(keys, f.last.id<<32|int64(f.caseID)), append(unnamed, f)
		}
	}
	list, _ := json.Marshal(keys) // they are integers
	var at int
	var name, latest string
	err := each(r.tx, `SELECT key, name, reason || iif(detail = '', '', ': ' || detail) FROM json_each(?)
		CROSS JOIN problems ON sheet = value >> 32 AND case_id = value & 0xffffffff CROSS JOIN cases c ON c.id = case_id`,
		[]any{string(list)}, []any{&at, &name, &latest}, func() error {
			f := unnamed[at]
			f.Case, f.Latest, f.last, f.caseID = name, latest, nil, 0
			return nil
		})
	if err == nil && slices.ContainsFunc(unnamed, func(f *Finding) bool { return f.last != nil }) {
		return errStale
	}
	return err
}

// diagnoseAll shares the cases out among the processors.
func (r *record) diagnoseAll(all [][]verdict, only int) []Finding {
	shares := make([][]Finding, runtime.GOMAXPROCS(0))
	var workers sync.WaitGroup
	for i := range shares {
		workers.Go(func() {
			d := diagnoser{record: r}
			for id := i; id < len(all); id += len(shares) {
				if all[id] == nil || only != 0 && id != only {
					continue
				}
				for _, f := range d.diagnose(all[id]) {
					f.caseID = id
					shares[i] = append(shares[i], f)
				}
			}
		})
	}
	workers.Wait()
	return slices.Concat(shares...)
}

// points reads one case's results in the window.
func (r *record) points(q Query, id int) (points []Point, err error) {
	describe, err := r.tx.Prepare(`SELECT substr(milliseconds, 4 * ?3 + 1, 4), ifnull(reason, ''), ifnull(detail, ''),
		EXISTS (SELECT 1 FROM measurements m WHERE m.sheet = ?1 AND m.case_id = ?2)
		FROM times LEFT JOIN problems p ON p.sheet = ?1 AND case_id = ?2 WHERE times.sheet = ?1`)
	if err != nil {
		return nil, err
	}
	for _, s := range r.recent {
		at := s.find(id)
		if at < 0 || q.Board != "" && s.Target != q.Board {
			continue
		}
		p := Point{Run: r.ref(s), Target: s.Target, Kind: s.Kind, Status: outcome(s.outcomes[at]).status()}
		var milliseconds []byte
		var measured bool
		if err := describe.QueryRow(s.id, id, at).Scan(&milliseconds, &p.Reason, &p.Detail, &measured); err != nil {
			return nil, err
		} else if len(milliseconds) != 4 {
			return nil, errStale
		}
		if p.Seconds = float64(binary.LittleEndian.Uint32(milliseconds)) / 1000; measured {
			err = r.measurements(s, id, func(_ string, m rig.Measurement) { p.Measurements = append(p.Measurements, m) })
		}
		if points = append(points, p); err != nil {
			return nil, err
		}
	}
	return points, nil
}

// find returns a case's place on the sheet, or -1.
func (s *sheet) find(id int) int {
	for at, other := range s.all() {
		if other == id {
			return at
		} else if other > id {
			break
		}
	}
	return -1
}
