package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"hilrig/captures"
	"hilrig/captures/multicast"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/plan"
)

// offerControl lets a job ask for its suite's control, which runs
// at most once. The suite's own deadline may be why it is wanted, so ctx is the run's.
func (r *runner) offerControl(ctx context.Context, j *job) {
	s := j.suite
	if s.Control == nil {
		return
	}
	j.control = func() string {
		s.controlled.Do(func() {
			r.Progress.Stage(j.ID, "running the multicast control")
			s.controlNote = "multicast control: " + r.multicastControl(ctx, s.Control.Multicast)
		})
		return s.controlNote
	}
}

// noteControl adds the control's answer to a judged job that failed or skipped.
// The rows get it just as they would from the judge on a replay.
func (j *job) noteControl() {
	if j.control == nil || !slices.ContainsFunc(j.rows, func(row rig.Result) bool {
		return row.Status == rig.Fail || row.Status == rig.Skip || len(row.Skips) > 0
	}) {
		return
	}
	note := j.control()
	j.Notes = append(j.Notes, note)
	for i := range j.rows {
		j.rows[i].Notes = append(j.rows[i].Notes, note)
	}
}

func (r *runner) multicastControl(ctx context.Context, m *plan.MulticastControl) string {
	evidence, err := r.checkMulticast(ctx, m)
	if err != nil {
		return "it could not run: " + err.Error()
	}
	result := multicast.Diagnose(evidence)
	path := fmt.Sprintf("%s from %s to %s (%d of %d)", m.Group, m.From, m.To, *result.Received, evidence.Sender.Burst.Count)
	switch {
	case result.Cause != "":
		return fmt.Sprintf("the environment does not deliver %s: %s at the %s. %s Fix: %s",
			path, result.Cause, result.Where, result.Summary, strings.TrimPrefix(result.Fix, "# "))
	case result.Looped:
		return "the environment delivers " + path + ", within this host; that says nothing about the wire"
	}
	return "the environment delivers " + path
}

// checkMulticast holds the ends that are NICs of the bench while it checks the path.
func (r *runner) checkMulticast(ctx context.Context, m *plan.MulticastControl) (e multicast.Evidence, err error) {
	nics := slices.DeleteFunc(slices.Compact([]string{m.From, m.To}), func(name string) bool { return r.Control.Bench().NICs[name] == nil })
	specs := map[string]string{m.From: m.From, m.To: m.To}
	if len(nics) > 0 {
		var hold *control.Hold
		if hold, err = r.Control.Hold(ctx, control.Request{Devices: nics}); err != nil {
			return e, err
		}
		defer func() { err = cmp.Or(err, hold.Release()) }()
		for _, name := range nics {
			if specs[name], err = hold.Interface(ctx, name); err != nil {
				return e, err
			}
		}
	}
	path := multicast.Path{Burst: multicast.DefaultBurst(), Wait: multicast.DefaultWait}
	path.From.NetNS, path.From.Interface = captures.SplitInterface(specs[m.From])
	path.To.NetNS, path.To.Interface = captures.SplitInterface(specs[m.To])
	path.Switch.NetNS, path.Switch.Interface = captures.SplitInterface(m.Switch)
	if path.Flow, err = multicast.ParseFlow(m.Group, ""); err != nil {
		return e, err
	}
	return multicast.Check(ctx, path)
}
