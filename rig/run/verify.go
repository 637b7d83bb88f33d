package run

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
)

// Verification is what Verify found.
type Verification struct {
	// Complete is false for a folder with no final report, and so no manifest to check.
	Complete bool `json:"complete"`
	// Verdict is the run's, as its folder states it.
	Verdict rig.Status `json:"verdict"`
	Jobs    int        `json:"jobs"`
	// Problems are the ways in which the folder contradicts itself.
	Problems []string    `json:"problems"`
	Report   *rig.Report `json:"-"`
}

// Verify checks a run folder's manifest, judges its raw evidence again, and
// compares the outcome with its results.
func Verify(dir string) (*Verification, error) {
	stated, err := evidence.Read(dir)
	if err != nil {
		return nil, err
	}
	v := &Verification{Verdict: stated.Verdict, Report: stated, Problems: []string{}}
	if _, err := os.Stat(filepath.Join(dir, evidence.ResultsFile)); err == nil {
		v.Complete = true
		problems, err := evidence.CheckManifest(dir)
		if errors.Is(err, fs.ErrNotExist) {
			problems = []string{evidence.ManifestFile + " is missing"}
		} else if err != nil {
			return nil, err
		}
		v.Problems = append(v.Problems, problems...)
	}
	again, err := v.replay(dir)
	if err != nil {
		v.Problems = append(v.Problems, err.Error())
	} else {
		v.compare(stated, again)
	}
	return v, nil
}

func (v *Verification) replay(dir string) (*rig.Report, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var again verdicts
	var last *rig.Event
	journal := judge.Journal{Files: root.FS()}
	for event, err := range evidence.Events(dir) {
		if last = event; err != nil {
			return nil, err
		}
		rows, err := journal.Next(event)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be judged again: %w", event.JobID, err)
		} else if event.Type == rig.JobFinished && event.Job != nil {
			v.Jobs++
			again.add(event.Job, rows)
		}
	}
	switch {
	case !v.Complete:
		return &rig.Report{Results: again.rows}, nil
	case last == nil || last.Type != rig.RunFinished || last.Run == nil:
		return nil, errors.New("the journal stops before the end of the run")
	}
	return again.report(*last.Run), nil
}

func (v *Verification) compare(stated, again *rig.Report) {
	outcomes := func(report *rig.Report) map[string][]string {
		byCase := map[string][]string{}
		for _, row := range report.Results {
			if row.Job != "" || v.Complete {
				key := fmt.Sprintf("%s on %s, attempt %d", row.ID(), row.Target, row.Attempt)
				byCase[key] = append(byCase[key], strings.TrimSpace(fmt.Sprint(row.Status, " ", row.Reason)))
				slices.Sort(byCase[key])
			}
		}
		return byCase
	}
	said, found := outcomes(stated), outcomes(again)
	var problems []string
	for key := range found {
		if said[key] == nil {
			said[key] = []string{}
		}
	}
	for key := range said {
		if !slices.Equal(said[key], found[key]) {
			problems = append(problems, fmt.Sprintf("%s: the results say %s, but the evidence gives %s", key,
				cmp.Or(strings.Join(said[key], ", "), "nothing"), cmp.Or(strings.Join(found[key], ", "), "nothing")))
		}
	}
	slices.Sort(problems)
	if v.Complete && len(problems) == 0 && (stated.Verdict != again.Verdict || stated.Summary != again.Summary) {
		problems = append(problems, "the verdict or the summary does not follow from the rows")
	}
	v.Problems = append(v.Problems, problems...)
}
