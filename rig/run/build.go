package run

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

// build is a plan.Build that some suite has asked for.
type build struct {
	once  sync.Once
	dir   string
	fault *rig.Fault
	log   string // of the step that failed
}

// build makes the suite's ${build}, or waits for the suite that is making it.
func (r *runner) build(ctx context.Context, s *suite) *rig.Fault {
	if s.Build == nil {
		return nil
	}
	r.mu.Lock()
	if r.builds[s.Build] == nil {
		r.builds[s.Build] = &build{dir: r.workPath(s.Build.Name) + "+build"}
	}
	b := r.builds[s.Build]
	r.mu.Unlock()
	s.vars = s.vars.With(plan.BuildVar, b.dir)
	b.once.Do(func() {
		b.fault = faultOf(os.MkdirAll(b.dir, 0o777), rig.Prepare)
		defer r.noteCompilers(ctx)()
		for i := 0; i < len(s.Build.Steps) && b.fault == nil; i++ {
			b.log, b.fault = r.buildStep(ctx, s, i)
		}
	})
	if b.fault != nil && b.log != "" {
		s.logs = []string{b.log}
	}
	return b.fault
}

func (r *runner) buildStep(ctx context.Context, s *suite, index int) (logName string, fault *rig.Fault) {
	b, step := s.Build, s.Build.Steps[index]
	record := rig.Job{ID: fmt.Sprintf("%s (build %d of %d)", b.Name, index+1, len(b.Steps)), Suite: b.Name, Attempt: 1,
		Target: string(rig.Host), Kind: rig.Host, Command: words(step.Run, s.vars.Masked())}
	r.Progress.Stage(record.ID, "building")
	defer r.Progress.Finished(record.ID, nil)
	lease, cpus, err := r.leaseCPUs(ctx, record.ID, host.Shared)
	if err != nil {
		return "", faultOf(err, rig.Prepare)
	}
	defer lease.Release()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(time.Duration(step.Timeout), func() {
		cancel(rig.Faultf(rig.Build, "%s: the build step passed its deadline of %s", step.At, step.Timeout))
	}).Stop()
	log := r.folder.Log(path.Join("suites", evidence.FileName(b.Name), fmt.Sprintf("build-%d.log", index+1)), s.MaxLogMiB<<20)
	output := &cancelOnError{log, cancel}
	exit, err := host.Run(ctx, host.Command{
		Args: words(step.Run, s.vars), Dir: b.Base, Stdout: output, Stderr: output, CPUs: cpus,
		Env: slices.Concat(r.environment(), pairs(b.Env, s.vars)),
	})
	stored := log.Close()
	record.Stdout, record.Ending, record.Seconds, record.Orphans = log.Name(), endingOf(exit), exit.Took.Seconds(), exit.Orphans
	switch {
	case err != nil && exit.Took == 0:
		record.Ending, fault = rig.Ending{}, faultOf(err, rig.Launch)
	case exit.Stopped && ctx.Err() != nil:
		record.Ending, fault = rig.Ending{How: rig.Cut}, faultOf(context.Cause(ctx), rig.Build)
	case err != nil || stored != nil:
		fault = faultOf(errors.Join(stored, err), rig.Teardown)
	case !exit.OK():
		fault = rig.Faultf(rig.Build, "%s: %s ended with %s%s", step.At, record.Command[0], exit, excerpt(r.folder.Path(log.Name())))
	}
	if fault != nil {
		record.Faults = []rig.Fault{*fault}
	}
	r.record(&rig.Event{Type: rig.Built, JobID: record.ID, Job: &record})
	return log.Name(), fault
}

type cancelOnError struct {
	log    *evidence.Log
	cancel context.CancelCauseFunc
}

func (c *cancelOnError) Write(p []byte) (int, error) {
	n, err := c.log.Write(p)
	if err != nil {
		c.cancel(err)
	}
	return n, err
}

// excerpt picks the lines of a build log that say what went wrong: the first
// error with what follows it, or else the end.
func excerpt(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	isError := regexp.MustCompile(`\b(error|Error|ERROR)\b[: ]|undefined reference`)
	const size = 4
	var lines []string
	found := false
	for scanner := bufio.NewScanner(f); scanner.Scan() && (!found || len(lines) < size); {
		line := strings.TrimRight(scanner.Text(), " \t")
		if !found && isError.MatchString(line) {
			found, lines = true, nil
		}
		if line != "" {
			lines = append(lines[max(len(lines)-size+1, 0):], fmt.Sprintf("\n%.300s", line))
		}
	}
	return strings.Join(lines, "")
}
