package history

import (
	"encoding/binary"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"

	"hilrig/rig"
)

// outcome is a case's worst result on a sheet: the status's rank, and flags.
type outcome byte

const (
	rankBits outcome = 7
	// wavered is a case that both passed and failed within the run.
	wavered outcome = 8
	// unbuilt is a failure to build, which is never chance or a board's doing.
	unbuilt outcome = 16
)

var statuses = [rankBits + 1]rig.Status{rig.Error, rig.Skip, rig.Pass, rig.Blocked, rig.Error, rig.Fail, rig.Error, rig.Error}

func (o outcome) status() rig.Status { return statuses[o&rankBits] }
func (o outcome) passed() bool       { return o&rankBits == 2 }
func (o outcome) failed() bool       { return o&rankBits == 5 }

// outside ends the name of what a suite does outside its cases, such as its exit.
const outside = " (outside any case)"

// head is what a sheet says of itself.
type head struct {
	Target, Platform, Identity string
	Kind                       rig.Kind
	Revision, Changes          string
	// Origin is the id of the run that these results are from. A copy or a merge has it too.
	Origin  string
	Summary rig.Summary
	// Fault is the first error in powering, flashing or hearing the board.
	Fault string
}

// sheet is one run's results on one target, in order of case id.
type sheet struct {
	head
	id int64
	// cases has the difference of each id from the one before, as a uvarint.
	cases    []byte
	outcomes []byte

	run   int // its place among the runs
	board int // its place among the boards, or -1
	// series is shared by sheets of one profile on one platform, whose results should agree.
	series int
}

// all yields each case's place on the sheet, and its id.
func (s *sheet) all() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		id, rest := 0, s.cases
		for at := 0; at < len(s.outcomes) && len(rest) > 0; at++ {
			step, size := uint64(rest[0]), 1
			if step >= 0x80 {
				if step, size = binary.Uvarint(rest); size <= 0 || step > math.MaxInt32 {
					return
				}
			}
			if id, rest = id+int(step), rest[size:]; !yield(at, id) {
				return
			}
		}
	}
}

// draft is a sheet before its cases have ids.
type draft struct {
	head
	entries map[string]*entry
}

// entry is one case over its attempts.
type entry struct {
	worst  *rig.Result
	passed bool
	// measured has the attempts that took measurements.
	measured []*rig.Result
}

func (e *entry) outcome() outcome {
	o := outcome(e.worst.Status.Rank())
	if e.worst.Reason == rig.Flaky || e.passed && o.failed() {
		o |= wavered
	} else if e.worst.Reason == rig.Build {
		o |= unbuilt
	}
	return o
}

// draftsOf sorts a report's rows into sheets. A fault of the whole run is on none.
func draftsOf(report *rig.Report) (drafts []*draft) {
	type key struct {
		run, target, platform, revision string
		kind                            rig.Kind
		imported                        bool
	}
	index, clean := map[key]*draft{}, &rig.Result{Status: rig.Pass}
	for i := range report.Results {
		row := &report.Results[i]
		if row.Target == "" {
			continue
		}
		k := key{row.Run, row.Target, row.Platform, row.Revision, row.Kind, row.Imported}
		d := index[k]
		if d == nil {
			d = &draft{headOf(report, row), map[string]*entry{}}
			index[k], drafts = d, append(drafts, d)
		}
		d.Summary.Add(row.Status)
		if d.Fault == "" && slices.Contains([]rig.Reason{rig.Power, rig.Flash, rig.Console, rig.WrongFirmware}, row.Reason) {
			d.Fault = strings.TrimSuffix(string(row.Reason)+": "+firstLine(row.Detail), ": ")
		}
		if row.Case == "" {
			d.add(row.Suite+outside, row)
			continue
		}
		d.add(row.ID(), row)
		// A suite that ends well has no row to say so.
		if next := i + 1; row.Status == rig.Pass && (next == len(report.Results) || report.Results[next].Suite != row.Suite ||
			report.Results[next].Target != row.Target || report.Results[next].Status != rig.Pass) {
			d.add(row.Suite+outside, clean)
			d.entries[row.Suite+outside].passed = false
		}
	}
	return drafts
}

func headOf(report *rig.Report, row *rig.Result) head {
	h := head{Target: row.Target, Platform: row.Platform, Kind: row.Kind, Revision: row.Revision}
	for _, run := range report.Runs {
		if run.ID != row.Run {
			continue
		}
		if !run.Started.IsZero() { // an undated file's id is a hash, which another night's may share
			h.Origin = run.ID
		}
		if !row.Imported {
			h.Revision, h.Changes = run.Source.Revision, run.Source.Changes
		}
		if at := slices.IndexFunc(run.Boards, func(b rig.Board) bool { return b.Name == row.Target }); at >= 0 {
			h.Identity = run.Boards[at].Identity
		}
	}
	return h
}

func (d *draft) add(name string, row *rig.Result) {
	e := d.entries[name]
	if e == nil {
		e = &entry{worst: row}
		d.entries[name] = e
	} else if row.Status.Rank() > e.worst.Status.Rank() {
		e.worst = row
	}
	e.passed = e.passed || row.Status == rig.Pass
	if len(row.Measurements) > 0 {
		e.measured = append(e.measured, row)
	}
}

// pack writes entries, given by case id, as a sheet stores them.
func pack(entries map[int64]*entry) (cases, outcomes, milliseconds []byte) {
	var last int64
	for _, id := range slices.Sorted(maps.Keys(entries)) {
		e := entries[id]
		cases, last = binary.AppendUvarint(cases, uint64(id-last)), id
		outcomes = append(outcomes, byte(e.outcome()))
		milliseconds = binary.LittleEndian.AppendUint32(milliseconds, uint32(min(max(math.Round(e.worst.Seconds*1000), 0), math.MaxUint32)))
	}
	return cases, outcomes, milliseconds
}

func firstLine(text string) string {
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.ToValidUTF8(first[:min(len(first), 300)], "")
}
