package run

import (
	"context"
	"errors"
	"io"
	"time"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/judge"
)

// suspectFor is how long a fatal-error dump may pause before it counts as a crash.
const suspectFor = 300 * time.Millisecond

// watcher follows a job's output, and says when there is no need to go on.
type watcher struct {
	runner *runner
	job    *job
	output chan struct{}
	faults chan *rig.Fault
}

func (r *runner) watch(j *job) *watcher {
	return &watcher{r, j, make(chan struct{}, 1), make(chan *rig.Fault, 1)}
}

// stream stores bytes and then shows them to the judge, which so sees exactly
// what a later replay will.
type stream struct {
	*watcher
	log   *evidence.Log
	judge io.Writer
}

func (w *watcher) stream(name string, judge io.Writer) *stream {
	return &stream{w, w.runner.folder.Log(w.job.file(name), w.job.logLimit()), judge}
}

func (s *stream) Write(p []byte) (int, error) {
	n, err := s.log.Write(p)
	_, _ = s.judge.Write(p[:n]) // a judge takes anything
	s.cut(faultOf(err, rig.Capture))
	select {
	case s.output <- struct{}{}:
	default:
	}
	return n, err
}

// close returns the log's name, or "" if the stream was silent.
func (s *stream) close() string {
	s.job.fail(faultOf(s.log.Close(), rig.Capture))
	return s.log.Name()
}

// cut ends the job for a fault. The first one stands.
func (w *watcher) cut(fault *rig.Fault) {
	if fault != nil {
		select {
		case w.faults <- fault:
		default:
		}
	}
}

// await returns the ending that the rig imposes, or none if done closes first.
// Once the judge has seen the end of the suite it goes on for after, or until
// the deadline if after is nil.
func (w *watcher) await(ctx context.Context, done <-chan struct{}, after *rig.Duration) rig.Ending {
	j := w.job
	timeout := time.After(time.Duration(j.timeout))
	var watched, quiet <-chan time.Time
	for current := ""; ; {
		select {
		case <-done:
			return rig.Ending{}
		case <-timeout:
			return rig.Ending{How: rig.TimedOut, After: j.timeout}
		case <-watched:
			return rig.Ending{How: rig.Stopped}
		case <-quiet:
			return rig.Ending{How: rig.Stopped}
		case fault := <-w.faults:
			j.fail(fault)
			return rig.Ending{How: rig.Cut}
		case <-ctx.Done():
			return w.runner.cutShort(ctx, j)
		case <-w.output:
		}
		quiet = nil
		switch j.judge.State() {
		case judge.Failed:
			return rig.Ending{How: rig.Stopped}
		case judge.Suspect:
			quiet = time.After(suspectFor)
		case judge.Finished:
			if after != nil && watched == nil {
				watched, timeout = time.After(time.Duration(*after)), nil
			}
		}
		if now := j.judge.Current(); now != current && now != "" {
			current = now
			w.runner.Progress.Stage(j.ID, current)
		}
	}
}

// cutShort is the ending of a job whose context has ended.
func (r *runner) cutShort(ctx context.Context, j *job) rig.Ending {
	if j.scenario != nil {
		return rig.Ending{How: rig.Cut} // its step says why
	}
	r.cut.Store(true)
	if late, ok := errors.AsType[*deadline](context.Cause(ctx)); ok {
		j.Notes = append(j.Notes, late.Error())
		return rig.Ending{How: rig.TimedOut, After: late.after}
	}
	j.fail(faultOf(context.Cause(ctx), rig.Interrupted))
	return rig.Ending{How: rig.Cut}
}
