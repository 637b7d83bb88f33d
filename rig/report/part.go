package report

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"hilrig/captures/pcap"
	"hilrig/captures/trace"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
)

// maxJSON limits a report that is read whole.
const maxJSON = 1 << 30

// part is what one input of a merge holds.
type part struct {
	Input
	id   string
	dir  string // the merged folder
	runs []rig.Run
	rows []rig.Result
	// outcome has the rows of a file that was judged, until moveRows makes them.
	outcome judge.Outcome
}

// formats is the table of what a file may be. The first that knows its start reads it.
func formats() []format {
	return []format{
		{"capture", isCapture, (*part).readCapture},
		{"junit", opensWith("<"), judged("junit")},
		{"go", holds(`{"Time":`, `{"Action":`, `{"ImportPath":`), judged("go")},
		{"json", opensWith("{"), (*part).readJSON},
		{"tap", func(head []byte) bool { return tapLine().Match(decoded(head)) }, judged("tap")},
	}
}

type format struct {
	name  string
	knows func(head []byte) bool
	read  func(*part) error
}

var tapLine = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^(K?TAP version|1\.\.\d|(not )?ok\b|Bail out!)`) })

// decoded applies a byte order mark.
func decoded(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text
}

func opensWith(prefix string) func([]byte) bool {
	return func(head []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(decoded(head)), []byte(prefix)) }
}

// holds looks for a line with one of the prefixes.
func holds(prefixes ...string) func([]byte) bool {
	return func(head []byte) bool {
		text := "\n" + string(decoded(head))
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.Contains(text, "\n"+prefix) })
	}
}

func isCapture(head []byte) bool {
	_, err := pcap.NewReader(bytes.NewReader(head))
	return len(head) > 0 && err == nil
}

func formatOf(head []byte) string {
	for _, f := range formats() {
		if f.knows(head) {
			return f.name
		}
	}
	return ""
}

func readPart(dir string, in Input) *part {
	p := &part{Input: in, id: path.Base(path.Dir(in.Path)), dir: dir}
	p.runs = []rig.Run{{ID: p.id, Name: path.Base(in.Path), Complete: true, Selection: "all", Source: rig.Source{Revision: in.Revision}, Input: in.Path}}
	err := errors.New("it is not JUnit XML, TAP, go test -json, googletest JSON, twister.json, results.json or a capture")
	if isRunFolder(p.file()) {
		err = p.readRun()
	} else if name := formatOf(headOf(p.file())); name != "" {
		all := formats()
		err = all[slices.IndexFunc(all, func(f format) bool { return f.name == name })].read(p)
	}
	if err != nil {
		run := &p.runs[0]
		run.Complete = false
		row := p.row("", rig.Prepare, run.Name+" is damaged: "+strings.ReplaceAll(err.Error(), p.file(), in.Path))
		if isRunFolder(p.file()) {
			row.Suite, row.Target, row.Imported, row.Detail = run.Name, "", false, "run "+run.ID+" of "+row.Detail
		}
		p.rows = append(p.rows, row)
	}
	return p
}

func (p *part) file() string { return filepath.Join(p.dir, p.Path) }

// row makes a row of an imported file.
func (p *part) row(name string, reason rig.Reason, detail string) rig.Result {
	base := path.Base(p.Path)
	return rig.Result{
		Run: p.runs[0].ID, Attempt: 1, Suite: cmp.Or(strings.TrimSuffix(base, path.Ext(base)), base), Case: name,
		Target: cmp.Or(p.Target, "imported"), Kind: cmp.Or(p.Kind, rig.Host), Status: reason.Status(), Reason: reason,
		Detail: shortened(detail, maxDetail), Evidence: []string{p.Path}, Imported: true, Revision: p.Revision,
	}
}

func (p *part) rename(run int, id string) {
	for i := range p.rows {
		if p.rows[i].Run == p.runs[run].ID {
			p.rows[i].Run = id
		}
	}
	p.runs[run].ID = id
}

// judged reads a file as a run would read a report.
func judged(format string) func(*part) error {
	return func(p *part) (err error) {
		like := p.row("", "", "")
		p.outcome, err = judge.ReplayOutcome(&rig.Job{
			ID: p.id, Suite: like.Suite, Attempt: 1, Target: like.Target, Kind: like.Kind, Imported: true, Revision: p.Revision,
			Criteria: rig.Criteria{Format: format, Report: true}, Report: p.Path, Ending: rig.Ending{How: rig.Stopped},
		}, os.DirFS(p.dir))
		return err
	}
}

// moveRows appends the part's rows to all, which is where p.rows then are.
func (p *part) moveRows(all []rig.Result) []rig.Result {
	start := len(all)
	all = p.outcome.AppendRows(all)
	for i := start; i < len(all); i++ {
		if all[i].Run = p.id; all[i].Reason == rig.Incomplete {
			p.runs[0].Complete = false
		}
	}
	all = append(all, p.rows...)
	p.rows, p.outcome = all[start:], judge.Outcome{}
	return all
}

// readCapture only checks the file. The page draws it.
func (p *part) readCapture() error {
	notes, err := trace.Walk(context.Background(), []string{p.file()}, trace.Options{}, func(trace.Entry) error { return nil })
	if len(notes) > 0 {
		return errors.New(notes[0])
	}
	return err
}

func (p *part) readJSON() error {
	if info, err := os.Stat(p.file()); err == nil && info.Size() > maxJSON {
		return fmt.Errorf("it is over the limit of %d MiB for JSON", maxJSON>>20)
	}
	data, err := os.ReadFile(p.file())
	if err != nil {
		return err
	}
	data = decoded(data)
	var keys struct{ Verdict, Environment, Testsuites json.RawMessage }
	switch err = json.Unmarshal(data, &keys); {
	case err != nil:
		return err
	case keys.Verdict != nil:
		return p.readResults(data)
	case keys.Testsuites == nil:
		return errors.New("this JSON is not from googletest, Twister or rig")
	case keys.Environment != nil:
		err = p.readTwister(data)
	default:
		err = p.readGoogletest(data)
	}
	if err == nil && len(p.rows) == 0 {
		p.rows = append(p.rows, p.row("", rig.NoCases, p.runs[0].Name+" holds no case"))
	}
	return err
}

// readResults reads a results.json that has no folder, and so no other evidence.
func (p *part) readResults(data []byte) error {
	report, err := evidence.ParseReport(path.Base(p.Path), data)
	if err != nil {
		return err
	}
	for i := range report.Results {
		row := &report.Results[i]
		row.Evidence, row.Line, row.Notes = []string{p.Path}, 0, append(row.Notes, "from a results.json without its evidence")
		if len(report.Runs) == 1 && report.Runs[0].ID == "" { // rig judge does not know where a log is from
			row.Target, row.Kind = cmp.Or(p.Target, row.Target), cmp.Or(p.Kind, row.Kind)
		}
	}
	return p.adopt(report)
}

func (p *part) readRun() error {
	p.runs[0].Name = "run folder"
	report, err := evidence.Read(p.file())
	if err != nil {
		return err
	}
	var original, moved []string
	for i := range report.Results {
		row := &report.Results[i]
		if !slices.Equal(row.Evidence, original) {
			original, moved = row.Evidence, nil
			for _, name := range original {
				moved = append(moved, path.Join(p.Path, path.Clean("/"+name)))
			}
		}
		row.Evidence = moved
	}
	err = p.adopt(report)
	if damage := damageIn(p.file()); len(damage) > 0 {
		return errors.New(few(damage))
	}
	return err
}

// adopt takes the runs and rows of rig's own results.
func (p *part) adopt(report *rig.Report) error {
	unsound := func(row rig.Result) bool { return row.Status != row.Reason.Status() }
	if len(report.Runs) == 0 || slices.ContainsFunc(report.Results, unsound) || rig.NewReport(report.Runs, report.Results).Verdict != report.Verdict {
		return errors.New("its verdict, statuses and reasons contradict each other")
	}
	p.runs, p.rows = report.Runs, report.Results
	for i := range p.runs {
		run := &p.runs[i]
		run.Input, run.Source.Revision = p.Path, cmp.Or(run.Source.Revision, p.Revision)
		if run.ID == "" {
			p.rename(i, p.id)
		}
	}
	for i := range p.rows {
		if p.rows[i].Key = ""; p.rows[i].Imported {
			p.rows[i].Revision = cmp.Or(p.rows[i].Revision, p.Revision)
		}
	}
	return nil
}
