package history

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"hilrig/rig"
	"hilrig/rig/evidence"
)

// MergedProfile stands for the profile of a merged folder, which counts as one run.
const MergedProfile = "merged"

// stampOf changes when a folder's results do. It is empty while the run is going.
func stampOf(dir string) string {
	info, err := os.Stat(filepath.Join(dir, evidence.ResultsFile))
	if err != nil {
		if info, err = os.Stat(filepath.Join(dir, evidence.JournalFile)); err != nil || evidence.Live(dir) {
			return ""
		}
	}
	return fmt.Sprint(info.Name(), " ", info.Size(), " ", info.ModTime().UnixNano())
}

// update drops the folders that have gone or changed, and reads those that are new.
func (x Index) update(ctx context.Context, tx *sql.Tx, folders []string) error {
	unread := map[string]string{}
	for _, name := range folders {
		if stamp := stampOf(filepath.Join(x.Root, name)); stamp != "" {
			unread[name] = stamp
		}
	}
	var name, stamp string
	var stale []string
	err := each(tx, "SELECT name, stamp FROM folders", nil, []any{&name, &stamp}, func() error {
		if unread[name] == stamp && stamp != "" {
			delete(unread, name)
		} else {
			stale = append(stale, name)
		}
		return nil
	})
	w := &writer{tx: tx, err: err, statements: map[string]*sql.Stmt{}, ids: map[string]int64{}}
	for _, name := range stale {
		w.exec("DELETE FROM folders WHERE name = ?", name)
	}
	if w.err != nil || len(unread) == 0 {
		return w.err
	}
	var id int64
	w.err = each(tx, "SELECT id, name FROM cases", nil, []any{&id, &name}, func() error {
		w.ids[name] = id
		return nil
	})
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	var turn sync.Mutex
	done := 0
	for _, name := range slices.Sorted(maps.Keys(unread)) {
		readers.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			run, drafts, damage := read(filepath.Join(x.Root, name))
			turn.Lock()
			defer turn.Unlock()
			w.folder(name, unread[name], run, drafts, damage)
			if done++; x.Progress != nil {
				x.Progress(done, len(unread))
			}
			return w.err
		})
	}
	return readers.Wait()
}

func read(dir string) (run Run, drafts []*draft, damage error) {
	report, err := evidence.Read(dir)
	if err != nil {
		return run, nil, err
	} else if len(report.Runs) == 0 {
		return run, nil, fmt.Errorf("%s names no run", filepath.Join(dir, evidence.ResultsFile))
	}
	first := report.Runs[0]
	run = Run{
		Ref:     Ref{ID: first.ID, Started: first.Started, Revision: first.Source.Revision, Changes: first.Source.Changes},
		Profile: first.Name, Verdict: report.Verdict, Summary: report.Summary, Seconds: first.Seconds,
		Partial: !first.Complete || cmp.Or(first.Selection, "all") != "all",
	}
	if report.Sweep != nil {
		run.Ref, run.Profile, run.Seconds, run.Partial = mergedRef(dir, report.Runs), MergedProfile, 0, !report.Sweep.Complete
	}
	if run.Started.IsZero() {
		run.Started, err = evidence.Began(dir)
	}
	return run, draftsOf(report), err
}

// mergedRef dates a merge by its last input, and gives it a revision if all have the same.
func mergedRef(dir string, runs []rig.Run) Ref {
	ref := Ref{ID: filepath.Base(dir), Revision: runs[0].Source.Revision, Changes: runs[0].Source.Changes}
	for _, run := range runs {
		if run.Started.After(ref.Started) {
			ref.Started = run.Started
		}
		if run.Source.Revision != ref.Revision || run.Source.Changes != ref.Changes {
			ref.Revision, ref.Changes = "", ""
		}
	}
	return ref
}

// writer adds to the index. After an error it does nothing more.
type writer struct {
	tx         *sql.Tx
	statements map[string]*sql.Stmt
	ids        map[string]int64 // of cases
	err        error
}

// exec returns the id of the row that it inserted.
func (w *writer) exec(query string, args ...any) (id int64) {
	if w.err == nil && w.statements[query] == nil {
		w.statements[query], w.err = w.tx.Prepare(query)
	}
	if w.err != nil {
		return 0
	}
	result, err := w.statements[query].Exec(args...)
	if w.err = err; err == nil {
		id, w.err = result.LastInsertId()
	}
	return id
}

func (w *writer) folder(name, stamp string, run Run, drafts []*draft, damage error) {
	if damage != nil { // with no stamp it is tried again, as the cause may pass
		w.exec("INSERT INTO folders VALUES (NULL, ?, '', ?, 0, '{}')", name, damage.Error())
		return
	}
	text, err := json.Marshal(run)
	w.err = cmp.Or(w.err, err)
	folder := w.exec("INSERT INTO folders VALUES (NULL, ?, ?, '', ?, ?)", name, stamp, run.Started.UnixNano(), string(text))
	for _, d := range drafts {
		w.sheet(folder, d)
	}
}

func (w *writer) sheet(folder int64, d *draft) {
	entries := make(map[int64]*entry, len(d.entries))
	var unseen []string
	for name, e := range d.entries {
		if id, seen := w.ids[name]; seen {
			entries[id] = e
		} else {
			unseen = append(unseen, name)
		}
	}
	slices.Sort(unseen) // so that a suite's ids are close together
	for _, name := range unseen {
		w.ids[name] = w.exec("INSERT INTO cases VALUES (NULL, ?)", name)
		entries[w.ids[name]] = d.entries[name]
	}
	text, _ := json.Marshal(d.head) // it holds only strings and integers
	cases, outcomes, milliseconds := pack(entries)
	sheet := w.exec("INSERT INTO sheets VALUES (NULL, ?, ?, ?, ?)", folder, string(text), cases, outcomes)
	w.exec("INSERT INTO times VALUES (?, ?)", sheet, milliseconds)
	for id, e := range entries {
		if e.worst.Status.Bad() {
			w.exec("INSERT INTO problems VALUES (?, ?, ?, ?)", sheet, id, string(e.worst.Reason), firstLine(e.worst.Detail))
		}
		for _, row := range e.measured {
			for _, m := range row.Measurements {
				w.exec("INSERT INTO measurements VALUES (?, ?, ?, ?, ?, 1) ON CONFLICT DO UPDATE SET total = total + excluded.total, n = n + 1",
					sheet, id, m.Name, m.Unit, m.Value)
			}
		}
	}
}
