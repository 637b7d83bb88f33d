package run

import (
	"cmp"
	"fmt"
	"path/filepath"

	"hilrig/rig"
	"hilrig/rig/evidence"
)

// importFiles judges a copy of each file that the suite's globs match.
func (r *runner) importFiles(s *suite) {
	seen := map[string]bool{}
	newJob := func() *job {
		j := r.newJob(s, nil, len(seen), 1)
		j.Imported, j.Revision = true, s.vars.Fill(s.Revision)
		j.Target, j.Kind = cmp.Or(s.vars.Fill(s.Target), "imported"), cmp.Or(s.Kind, rig.Host)
		return j
	}
	for _, glob := range s.Import {
		root, names := s.Glob(glob, s.vars)
		if len(names) == 0 {
			j := newJob()
			j.ID += " (" + glob + ")"
			r.refuse(j, rig.Faultf(rig.MissingPrerequisite, "%s: no file matches %s", s.At.Key("import"), s.vars.Fill(glob)))
		}
		for _, name := range names {
			if path := filepath.Join(root, name); !seen[path] {
				seen[path] = true
				j := newJob()
				j.ID, j.stem = fmt.Sprintf("%s (%d: %s)", s.id, len(seen), name), fmt.Sprintf("%d.%s.", len(seen), evidence.FileName(name))
				r.judgeFile(j, path)
			}
		}
	}
}

// judgeFile finishes a job whose only evidence is a file.
func (r *runner) judgeFile(j *job, path string) {
	fault := j.startJudge()
	if fault == nil {
		fault = r.keepReport(j, path)
	}
	if j.fail(fault); fault == nil {
		j.Ending.How = rig.Stopped
	}
	r.finish(j)
}
