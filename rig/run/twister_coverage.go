package run

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/judge"
)

const (
	// coverageDir holds .gcda files, laid out as in Twister's output folder.
	coverageDir = "coverage"
	// A dump must start within dumpPause of the verdict, never pause for longer,
	// and end within dumpLimit.
	dumpPause = 2 * time.Second
	dumpLimit = 10 * time.Minute
)

// coverage gathers one job's counts. It is nil for a job that gathers none.
type coverage struct {
	runner *runner
	job    *job
	// spool is where a native program writes its counts.
	spool string

	tail           []byte
	started, ended atomic.Bool
}

// cover sets a job up to gather coverage, if that was asked for and the build has it.
func (r *runner) cover(j *job) *coverage {
	s := j.suite
	if s.Scenario == nil || !s.Scenario.Coverage {
		return nil
	}
	c := &coverage{runner: r, job: j}
	switch {
	case s.Native:
		c.spool = r.workPath(j.ID) + "+gcov"
		j.env = append(j.env, "GCOV_PREFIX="+c.spool, "GCOV_PREFIX_STRIP=0")
	case s.isPytest() || !zephyr.DumpsCoverage(j.vars.Fill(s.Scenario.Folder)):
		j.Notes = append(j.Notes, noCoverage)
		return nil
	}
	return c
}

const noCoverage = "it gave no coverage; build it with twister --enable-coverage and --coverage-platform"

// tee has a console shown to the coverage too.
func (c *coverage) tee(judge io.Writer) io.Writer {
	if c == nil {
		return judge
	}
	return io.MultiWriter(judge, c)
}

// Write looks for the start and the end of a dump.
func (c *coverage) Write(p []byte) (int, error) {
	c.tail = append(c.tail, p...)
	if bytes.Contains(c.tail, []byte(zephyr.CoverageStart)) {
		c.started.Store(true)
	}
	if bytes.Contains(c.tail, []byte(zephyr.CoverageEnd)) {
		c.ended.Store(true)
	}
	c.tail = c.tail[max(0, len(c.tail)-len(zephyr.CoverageStart)):]
	return len(p), nil
}

// await keeps a board's console open after the verdict, until the dump has ended.
func (c *coverage) await(ctx context.Context, w *watcher) {
	if c == nil || c.job.Ending.How != rig.Stopped {
		return
	}
	pause, limit := time.NewTimer(dumpPause), time.After(dumpLimit)
	for !c.ended.Load() && c.job.judge.State() != judge.Failed {
		select {
		case <-w.output:
			if c.started.Load() {
				pause.Reset(dumpPause)
			}
			continue
		case <-pause.C:
		case <-limit:
		case <-ctx.Done():
		}
		return
	}
}

// save writes the job's .gcda files into the run folder.
func (c *coverage) save() {
	if c == nil {
		return
	}
	j, saved := c.job, 0
	keep := func(name string, data []byte) error {
		saved++
		return c.keep(name, data)
	}
	var err error
	switch {
	case c.spool != "":
		err = errors.Join(readSpool(c.spool, keep), os.RemoveAll(c.spool))
	case c.started.Load():
		var console *os.File
		if console, err = os.Open(c.runner.folder.Path(j.Stdout)); err == nil {
			err = errors.Join(zephyr.ReadCoverage(console, keep), console.Close())
		}
	}
	if j.fail(faultOf(err, rig.Capture)); saved == 0 && err == nil && j.Ending.How != rig.NeverRan {
		j.Notes = append(j.Notes, "it gave no coverage")
	}
}

func readSpool(dir string, keep func(string, []byte) error) error {
	err := filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		return keep(strings.TrimPrefix(name, dir), data)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// keep stores one file, which the firmware named by its path on the machine
// that built. Beside it goes the compiler's .gcno file, if the build is at hand.
func (c *coverage) keep(name string, data []byte) error {
	j, scenario := c.job, c.job.suite.Scenario
	below := filepath.Clean("/" + name)
	if _, rest, found := strings.Cut(below, "/"+scenario.Dir+"/"); found {
		below = rest
	}
	stem := strings.TrimSuffix(below, ".gcda")
	to := c.runner.folder.Path(filepath.Join(coverageDir, strings.TrimSuffix(j.stem, "."), scenario.Dir, stem))
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	err := copyFile(filepath.Join(j.vars.Fill(scenario.Folder), stem+".gcno"), to+".gcno", 0o644)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, os.WriteFile(to+".gcda", data, 0o666))
}
