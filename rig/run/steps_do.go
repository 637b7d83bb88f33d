package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"hilrig/devices/console"
	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/plan"
)

// place is where in its loops a step runs.
type place struct {
	iteration int
	counter   string // the name of iteration
	// struck, among the steps that an inject repeats, turns true when its fault comes.
	struck *atomic.Bool
}

func (p place) isStruck() bool { return p.struck != nil && p.struck.Load() }

// turn is one run of one step.
type turn struct {
	*plan.Step
	place
	limits  []rig.Bound
	program *rig.Job
	frames  bool
}

// steps runs steps in order, and reports whether all ran and the case can still pass.
func (s *scenario) steps(ctx context.Context, steps []plan.Step, at place) bool {
	for i := range steps {
		if at.isStruck() && ctx.Err() != nil || !s.step(ctx, &steps[i], at) {
			return false
		}
	}
	return true
}

func (s *scenario) step(ctx context.Context, step *plan.Step, at place) bool {
	if step.Reboots {
		for _, w := range s.witnesses {
			if roles := step.Texts(control.BoardText); len(roles) == 0 || w == s.find(s.j.vars.Fill(roles[0])) {
				if s.expectBoot(w.name, true); w.console != nil && step.Expect == nil {
					w.console.Fence()
				}
			}
		}
	}
	switch {
	case step.Repeat != nil:
		return s.repeat(ctx, step.Repeat, at)
	case step.Inject != nil:
		return s.inject(ctx, step, at)
	case len(step.Steps) > 0:
		return s.steps(ctx, step.Steps, at)
	}
	t := &turn{Step: step, place: at}
	o, err := s.do(ctx, t)
	if o.Fault = faultOf(err, rig.Prepare); err != nil && ctx.Err() != nil {
		o.Fault = cutOff(ctx, cmp.Or(o.Summary, "this step"))
	}
	if o.Started.IsZero() {
		o.Action, o.Summary, o.Started = "step", "not begun", time.Now()
	}
	return s.tell(t, &o) && err == nil
}

// cutOff is the fault of work that ended with its context.
func cutOff(ctx context.Context, work string) *rig.Fault {
	if late, ok := errors.AsType[*deadline](context.Cause(ctx)); ok {
		return rig.Faultf(rig.Timeout, "%v during %s; timeout sets it", late, work)
	}
	return faultOf(context.Cause(ctx), rig.Interrupted)
}

// tell journals what a step observed, and reports whether the case can still pass.
func (s *scenario) tell(t *turn, o *rig.Observation) bool {
	step := &rig.Step{
		Mark: rig.Performed, At: t.Where, Limits: t.limits, Groups: t.Groups, Checks: t.Checks, Proof: t.Proof,
		Frames: t.frames, Struck: t.isStruck(), Program: t.program,
	}
	if t.iteration > 0 {
		step.At += ", iteration " + strconv.Itoa(t.iteration)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drain()
	return s.journal(step, o)
}

// bounds fills in a step's limits, once it is sure that all its ${name}s have values.
func (s *scenario) bounds(step *plan.Step) ([]rig.Bound, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range step.Needs {
		if s.values[name] == "" {
			return nil, rig.Faultf(rig.NotReached, "${%s} has no value, as no step has matched it", name)
		}
	}
	return s.values.Bounds(step.Limits)
}

func (s *scenario) do(ctx context.Context, t *turn) (o rig.Observation, err error) {
	if t.limits, err = s.bounds(t.Step); err != nil || ctx.Err() != nil {
		return o, cmp.Or(err, context.Cause(ctx))
	}
	s.mu.Lock()
	a, values := s.j.suite.FillAction(t.Action, s.values), s.values
	if t.Run != nil || t.Call != nil {
		values = maps.Clone(values)
	}
	s.mu.Unlock()
	switch {
	case t.Run != nil && t.Run.Background != "":
		return s.background(ctx, t.Run, values)
	case t.Run != nil:
		return s.runStep(ctx, t, values)
	case t.Call != nil:
		return t.Call(ctx, plan.Scene{Values: values, Boards: s.Boards(), Verified: s.verified})
	case t.Kill != "":
		return s.power(ctx, t.Kill, "off", "kill")
	case a.Flash != nil:
		return s.flashStep(ctx, a.Flash)
	}
	if len(s.j.suite.Script.Devices) > 0 {
		a = a.Rewrite(func(is control.Text, text string) string {
			if is != control.DeviceText || text == "" {
				return text
			} else if s.Device(text) == "" {
				err = s.noNIC()
			}
			return s.Device(text)
		})
	}
	if t.frames = a.Packets != nil; err != nil {
		return o, err
	}
	return s.Perform(ctx, a)
}

func (s *scenario) flashStep(ctx context.Context, a *control.Flash) (rig.Observation, error) {
	w := s.find(a.Board)
	o := rig.Observation{Action: "step", Device: w.name, Started: time.Now(), Summary: "run " + a.Firmware}
	f, err := s.r.load(a.Firmware, zephyr.Options{Address: a.Address})
	if errors.Is(err, fs.ErrNotExist) {
		err = s.unflashed(w, rig.Faultf(rig.MissingPrerequisite, "there is no firmware %s; build it first", a.Firmware))
	} else if err != nil {
		err = s.unflashed(w, faultOf(err, rig.Prepare))
	} else {
		if s.j.Hashes == nil {
			s.j.Hashes = map[string]string{}
		}
		maps.Copy(s.j.Hashes, f.Hashes)
		err = s.flash(ctx, w, f)
	}
	o.Seconds = time.Since(o.Started).Seconds()
	return o, err
}

// count gives a name its next number. One that had none had 0.
func (s *scenario) count(name string, next func(last int) int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, _ := strconv.Atoi(s.values[name])
	s.values[name] = strconv.Itoa(next(last))
}

func (s *scenario) repeat(ctx context.Context, r *plan.Repeat, at place) bool {
	if outer := at.iteration; at.counter == r.As {
		defer s.count(r.As, func(int) int { return outer })
	}
	began := time.Now()
	at.counter = r.As
	for at.iteration = 1; r.Count == nil || at.iteration <= *r.Count; at.iteration++ {
		if s.count(r.As, func(int) int { return at.iteration }); !s.steps(ctx, r.Steps, at) {
			return false
		} else if r.For > 0 && time.Since(began) >= time.Duration(r.For) {
			break
		}
	}
	return true
}

// inject keeps the work going until the fault has taken hold, or a slow switch
// would always find the board idle. An answer that comes meanwhile counts.
func (s *scenario) inject(ctx context.Context, step *plan.Step, at place) bool {
	in := step.Inject
	delay := time.Duration(in.Earliest) + time.Duration(s.random.Int64N(int64(in.Latest-in.Earliest)+1)).Truncate(time.Microsecond)
	if note := fmt.Sprintf("faults came at moments that --seed %d repeats", s.r.Seed); !s.seeded {
		s.seeded, s.j.Notes = true, append(s.j.Notes, note)
	}
	o := rig.Observation{Action: "inject", Started: time.Now(), Summary: fmt.Sprint("inject a fault after ", delay), Values: map[string]string{"after": delay.String()}}
	working, stop := context.WithCancelCause(ctx)
	during := place{at.iteration, at.counter, &atomic.Bool{}}
	var work sync.WaitGroup
	defer work.Wait()
	defer stop(errCalledOff)
	var rounds atomic.Int64
	work.Go(func() {
		for ; len(in.During) > 0 && working.Err() == nil; rounds.Add(1) {
			if s.count(in.As, func(last int) int { return last + 1 }); !s.steps(working, in.During, during) {
				return
			}
		}
	})
	if console.Pause(ctx, delay); ctx.Err() != nil {
		o.Fault = cutOff(ctx, "the wait for the fault")
	}
	if during.struck.Store(true); len(in.During) > 0 {
		o.Measurements = []rig.Measurement{{Name: "rounds", Value: float64(rounds.Load())}}
	}
	defer s.lend(&s.overtake, stop)()
	o.Seconds = time.Since(o.Started).Seconds()
	return s.tell(&turn{Step: &plan.Step{Where: step.Where}, place: at}, &o) && s.steps(ctx, in.Fault, at)
}
