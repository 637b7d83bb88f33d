package evidence

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"

	"hilrig/rig"
)

// Read returns a run folder's results. For a run that was killed, or is still
// going, they come from the journal and end with an interrupted error.
func Read(dir string) (*rig.Report, error) {
	report, err := ReadReport(filepath.Join(dir, ResultsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return salvage(dir)
	}
	return report, err
}

// Events yields the journal. It passes over a last line that a kill cut short.
func Events(dir string) iter.Seq2[*rig.Event, error] { return events(dir, true) }

// Outline is Events without Job and Results, which are most of a journal.
func Outline(dir string) iter.Seq2[*rig.Event, error] { return events(dir, false) }

func events(dir string, whole bool) iter.Seq2[*rig.Event, error] {
	return func(yield func(*rig.Event, error) bool) {
		f, err := os.Open(filepath.Join(dir, JournalFile))
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s is not a run folder: it has no %s", dir, JournalFile)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		defer f.Close()
		lines := bufio.NewReaderSize(f, 64<<10)
		for number := 1; ; number++ {
			line, err := lines.ReadBytes('\n')
			if errors.Is(err, io.EOF) {
				return
			}
			if !whole { // in a string, these quotes would be escaped
				if head, _, isJob := bytes.Cut(line, []byte(`,"job":{`)); isJob {
					line = append(head, '}')
				}
			}
			event := &rig.Event{}
			if err == nil {
				err = Decode(line, event)
			}
			if err != nil {
				yield(nil, fmt.Errorf("%s:%d: the journal is damaged: %w", f.Name(), number, err))
				return
			}
			if !yield(event, nil) {
				return
			}
		}
	}
}

func salvage(dir string) (*rig.Report, error) {
	run := rig.Run{ID: filepath.Base(dir)}
	var rows []rig.Result
	var started []*rig.Event
	finished := map[string]bool{}
	for event, err := range Events(dir) {
		switch {
		case err != nil:
			return nil, err
		case event.Run != nil:
			run = *event.Run
		case event.Type == rig.JobStarted:
			started = append(started, event)
		case event.Type == rig.JobFinished:
			finished[event.JobID] = true
			rows = append(rows, event.Results...)
		}
	}
	run.Complete = false
	row := rig.Result{Run: run.ID, Attempt: 1, Suite: run.Name, Kind: rig.Host, Status: rig.Error, Reason: rig.Interrupted,
		Detail: "the run was killed before its final report", Evidence: []string{JournalFile}}
	if Live(dir) {
		row.Detail = "the run is still going"
	}
	for _, event := range started {
		if !finished[event.JobID] {
			row.Detail += "; " + event.JobID + " had started"
		}
	}
	return rig.NewReport([]rig.Run{run}, append(rows, row)), nil
}
