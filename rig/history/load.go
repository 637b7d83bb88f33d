package history

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"hilrig/rig"
	"hilrig/rig/evidence"
)

// ErrUnknown is in the error for a case, board or profile that no run has.
var ErrUnknown = errors.New("no run has it")

// record is the index in memory, without names, details and times.
type record struct {
	tx     *sql.Tx
	runs   []Run    // the oldest first
	sheets []*sheet // in the order of their runs
	// from is the first run of the window, and recent are the window's sheets.
	from   int
	recent []*sheet
	boards []*board
	cases  int // one more than the greatest id
	notes  []string
}

func load(tx *sql.Tx, q Query) (*record, error) {
	r := &record{tx: tx, runs: []Run{}, notes: []string{}}
	var id int64
	var name, damage string
	var text []byte
	runs, order := map[int64]*Run{}, []int64{}
	err := each(tx, "SELECT id, name, damage, run FROM folders ORDER BY began, name", nil, []any{&id, &name, &damage, &text}, func() error {
		run := &Run{}
		if damage != "" {
			r.notes = append(r.notes, name+" is left out: "+damage)
		} else if evidence.Decode(text, run) != nil {
			return errStale
		} else if run.Folder = name; q.Profile == "" || run.Profile == q.Profile {
			runs[id], order = run, append(order, id)
		}
		return nil
	})
	if err != nil {
		return nil, err
	} else if len(order) == 0 && q.Profile != "" {
		return nil, fmt.Errorf("profile %s: %w", q.Profile, ErrUnknown)
	}
	var s sheet
	sheets := map[int64][]*sheet{}
	err = each(tx, "SELECT folder, id, head, cases, outcomes FROM sheets ORDER BY id", nil, []any{&id, &s.id, &text, &s.cases, &s.outcomes}, func() error {
		kept := s
		if sheets[id] = append(sheets[id], &kept); evidence.Decode(text, &kept.head) != nil {
			return errStale
		}
		return nil
	})
	if err == nil {
		err = tx.QueryRow("SELECT ifnull(max(id), 0) + 1 FROM cases").Scan(&r.cases)
	}
	if err != nil {
		return nil, err
	}
	dropCopies(order, runs, sheets)
	for _, id := range order {
		if runs[id] != nil {
			for _, s := range sheets[id] {
				s.run, r.sheets = len(r.runs), append(r.sheets, s)
			}
			r.runs = append(r.runs, *runs[id])
		}
	}
	r.arrange(q)
	if q.Board != "" && !slices.ContainsFunc(r.recent, func(s *sheet) bool { return s.Target == q.Board }) {
		return nil, fmt.Errorf("board %s: %w in this window", q.Board, ErrUnknown)
	}
	return r, nil
}

// dropCopies counts each run once, however often it was copied or merged. Its own folder is preferred.
func dropCopies(order []int64, runs map[int64]*Run, sheets map[int64][]*sheet) {
	home := map[string]int64{}
	for _, merged := range []bool{false, true} {
		for _, id := range order {
			if runs[id] == nil || merged != (runs[id].Profile == MergedProfile) || len(sheets[id]) == 0 {
				continue
			}
			sheets[id] = slices.DeleteFunc(sheets[id], func(s *sheet) bool {
				home[s.Origin] = cmp.Or(home[s.Origin], id)
				return s.Origin != "" && home[s.Origin] != id
			})
			if len(sheets[id]) == 0 {
				runs[id] = nil
			}
		}
	}
}

// arrange finds the window, and gives each sheet its series and its board.
func (r *record) arrange(q Query) {
	for q.Window > 0 && r.from < len(r.runs) && r.runs[len(r.runs)-1].Started.Sub(r.runs[r.from].Started) > q.Window {
		r.from++
	}
	series, boards := map[[3]string]int{}, map[[2]string]int{}
	for i, s := range r.sheets {
		key := [3]string{r.runs[s.run].Profile, string(s.Kind), cmp.Or(s.Platform, s.Target)}
		if _, seen := series[key]; !seen {
			series[key] = len(series)
		}
		if s.series, s.board = series[key], -1; s.run < r.from {
			continue
		} else if r.recent == nil {
			r.recent = r.sheets[i:]
		}
		// What was blocked for want of a board is filed under its platform, and no board ran it.
		if n := s.Summary; s.Kind == rig.Hardware && n.Pass+n.Fail+n.Error > 0 {
			key := [2]string{s.Target, s.Platform}
			if _, seen := boards[key]; !seen {
				boards[key], r.boards = len(boards), append(r.boards, &board{name: s.Target, platform: s.Platform})
			}
			s.board = boards[key]
			r.boards[s.board].add(s)
		}
	}
}

// ref names a sheet's run, with the revision that the sheet itself is of.
func (r *record) ref(s *sheet) Ref {
	ref := r.runs[s.run].Ref
	ref.Revision, ref.Changes = s.Revision, s.Changes
	return ref
}

// verdict is a pass or a failure of a case. Other statuses say nothing of the code.
type verdict struct {
	sheet   int32
	outcome outcome
	// disputed is a failure on a board, when a twin passed in the same run or the case's next.
	disputed bool
}

// verdicts returns, by case id, every verdict of each case that failed in the window.
func (r *record) verdicts() [][]verdict {
	all := make([][]verdict, r.cases)
	for _, s := range r.recent {
		if s.Summary.Fail == 0 {
			continue
		}
		for at, id := range s.all() {
			if outcome(s.outcomes[at]).failed() && id < r.cases && all[id] == nil {
				all[id] = make([]verdict, 0, min(len(r.runs), 512))
			}
		}
	}
	// Night after night, sheets list the same cases, so the places of those that failed are found once.
	type place struct{ at, id int32 }
	places := map[string][]place{}
	for i, s := range r.sheets {
		wanted, seen := places[string(s.cases)]
		if !seen {
			for at, id := range s.all() {
				if id < r.cases && all[id] != nil {
					wanted = append(wanted, place{int32(at), int32(id)})
				}
			}
			places[string(s.cases)] = wanted
		}
		for _, p := range wanted {
			if int(p.at) >= len(s.outcomes) {
				break
			} else if o := outcome(s.outcomes[p.at]); o.passed() || o.failed() {
				all[p.id] = append(all[p.id], verdict{sheet: int32(i), outcome: o})
			}
		}
	}
	return all
}
