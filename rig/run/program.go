package run

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/plan"
)

// program is a job that runs on the host, with what it has leased.
type program struct {
	*runner
	*job
	command   host.Command
	work      string // its work folder, if it has one
	firstPort int
	ports     int
}

// runProgram runs args as the job. A fault that it returns kept the program from starting.
func (r *runner) runProgram(ctx context.Context, j *job, args []string, wants map[string]control.Want) *rig.Fault {
	p := &program{runner: r, job: j}
	s := j.suite
	unfurnish, fault := p.furnish(ctx, s.Firmware != "")
	defer unfurnish()
	if fault != nil {
		return fault
	}
	if !j.side && r.inLab(j, wants) {
		release, fault := r.borrow(ctx, j, wants)
		if fault != nil {
			return fault
		}
		defer release()
	}
	e, fault := r.equip(ctx, j, wants)
	if fault != nil {
		return fault
	}
	defer e.release()
	if e != nil {
		env, err := e.Serve()
		if j.env = append(j.env, env...); err != nil {
			return faultOf(err, rig.Prepare)
		}
	}
	lease, cpus, err := r.leaseCPUs(ctx, j.ID, host.CPUUse(s.CPUs))
	if err != nil {
		return faultOf(err, rig.Prepare)
	}
	defer lease.Release()
	p.command.CPUs = cpus
	if s.isPytest() {
		more, done, fault := p.leadPytest(ctx, e)
		if fault != nil {
			return fault
		}
		defer done()
		args = append(args, more...)
	} else if e != nil {
		defer e.lookOn(ctx)()
	}
	if fault := cmp.Or(p.resolve(args), j.startJudge()); fault != nil {
		return fault
	}
	return p.launch(ctx)
}

// furnish gives the job its ports and its work folder, if it uses them. The
// caller undoes that, even after a fault.
func (p *program) furnish(ctx context.Context, native bool) (undo func(), fault *rig.Fault) {
	j, s := p.job, p.suite
	texts := s.Texts(j.test)
	var lease *host.Lease
	undo = func() {
		if p.work != "" {
			p.removeWork()
		}
		if lease != nil {
			lease.Release()
		}
	}
	if p.ports = cmp.Or(j.test.Ports, s.Ports); p.ports == 0 && plan.Uses(plan.PortVar, texts...) {
		p.ports = 1
	}
	if p.ports > 0 {
		var err error
		if lease, p.firstPort, err = host.LeasePorts(ctx, p.ports); err != nil {
			return undo, faultOf(err, rig.Prepare)
		}
		j.set(plan.PortVar, "RIG_PORT", strconv.Itoa(p.firstPort))
		j.env = append(j.env, "RIG_PORT_COUNT="+strconv.Itoa(p.ports))
	}
	overlays := slices.Concat(s.Overlay, j.test.Overlay)
	if inWork := len(overlays) > 0 || native; inWork || plan.Uses(plan.WorkVar, texts...) {
		p.work = p.workPath(j.ID)
		if j.set(plan.WorkVar, "RIG_WORK", p.work); inWork {
			p.command.Dir = p.work
		}
		return undo, faultOf(makeWork(p.work, overlays, j), rig.Prepare)
	}
	return undo, nil
}

// set gives the job a value, both as a ${name} and in its environment.
func (j *job) set(name, variable, value string) {
	j.vars = j.vars.With(name, value)
	j.env = append(j.env, variable+"="+value)
}

// leaseCPUs waits for CPUs, and says so if that takes a while.
func (r *runner) leaseCPUs(ctx context.Context, id string, use host.CPUUse) (*host.Lease, []int, error) {
	defer time.AfterFunc(time.Second, func() { r.Progress.Stage(id, "waiting for CPUs that another job holds") }).Stop()
	return host.LeaseCPUs(ctx, use)
}

// resolve fills in the command, and records what is about to run.
func (p *program) resolve(args []string) *rig.Fault {
	j, s := p.job, p.suite
	p.command.Args, j.Command = words(args, j.vars), words(args, j.vars.Masked())
	if j.test.Program != "" {
		p.command.Args[0], j.Command[0] = j.test.Program, j.test.Program
	}
	path, err := host.LookPath(p.command.Args[0], s.Base)
	if err != nil {
		return faultOf(err, rig.Launch)
	}
	if err := p.noteProgram(j, path); err != nil {
		return rig.Faultf(rig.Launch, "start %s: %v", args[0], err)
	}
	if filepath.Base(p.command.Args[0]) != p.command.Args[0] {
		p.command.Args[0] = path // it is relative to the profile, wherever it runs
	}
	if p.Sanitize && !s.Selftest && !sanitized(path) {
		j.Notes = append(j.Notes, filepath.Base(path)+" itself was not built with sanitizers")
	}
	if p.command.Dir = cmp.Or(p.command.Dir, s.Base); s.Dir != "" {
		p.command.Dir = s.Path(s.Dir, j.vars)
		if _, err := os.Stat(p.command.Dir); err != nil {
			return rig.Faultf(rig.Prepare, "dir: %v", err)
		}
	}
	p.command.Env = slices.Concat(p.environment(), j.env, pairs(s.Env, j.vars), pairs(j.test.Env, j.vars))
	return nil
}

func pairs(env, vars plan.Vars) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+vars.Fill(env[name]))
	}
	return list
}

func (p *program) launch(ctx context.Context) *rig.Fault {
	j, s := p.job, p.suite
	report, stale := "", fileVersion{}
	if j.Criteria.Report {
		if report = j.vars.Fill(s.Report); !filepath.IsAbs(report) {
			report = filepath.Join(p.command.Dir, report)
		}
		lease, err := p.claimReport(ctx, report)
		if err != nil {
			return faultOf(err, rig.Prepare)
		}
		defer lease.Release()
		stale = settledVersion(ctx, report)
	}
	w := p.watch(j)
	stdout, stderr := w.stream("stdout.log", j.judge.Stdout()), w.stream("stderr.log", j.judge.Stderr())
	p.command.Stdout, p.command.Stderr = stdout, stderr
	process, err := host.Start(p.command)
	if err != nil {
		return faultOf(err, rig.Launch)
	}
	p.Progress.Stage(j.ID, "running")
	strays := p.watchPorts(process)
	// ztest exits on the host. Other firmware runs on, as it would on a board.
	after := s.Watch
	if j.Criteria.Format == "ztest" {
		after = nil
	}
	j.Ending = w.await(ctx, process.Done(), after)
	exit, err := process.Stop()
	if !exit.Stopped && j.Ending.How != rig.Cut {
		j.Ending = endingOf(exit)
	} else if j.Ending.How == rig.NeverRan {
		j.Ending.How = rig.Cut // its keeper is gone
	}
	j.Seconds, j.Orphans, j.Stdout, j.Stderr = exit.Took.Seconds(), exit.Orphans, stdout.close(), stderr.close()
	j.fail(faultOf(err, rig.Teardown))
	j.fail(strays())
	if now, err := versionOf(report); err == nil && now == stale {
		j.Notes = append(j.Notes, s.Report+" is from before the launch, so it was not read")
	} else if err == nil {
		j.fail(p.keepReport(j, report))
	}
	return nil
}

// claimReport makes jobs that name one report file take turns, so that none is
// judged by what another wrote.
func (p *program) claimReport(ctx context.Context, path string) (*host.Lease, error) {
	defer time.AfterFunc(time.Second, func() { p.Progress.Stage(p.job.ID, "waiting for another job that writes "+path) }).Stop()
	return host.LeasePath(ctx, filepath.Clean(path))
}

func endingOf(exit host.Exit) rig.Ending {
	if exit.Signal != 0 {
		return rig.Ending{How: rig.Signaled, Code: int(exit.Signal)}
	}
	return rig.Ending{How: rig.Exited, Code: exit.Code}
}

// watchPorts samples the process's sockets until it ends. The function that it
// returns then names a port outside the block, if there was one.
func (p *program) watchPorts(process *host.Process) func() *rig.Fault {
	if p.ports == 0 {
		return func() *rig.Fault { return nil }
	}
	found := make(chan *rig.Fault, 1)
	go func() {
		defer close(found)
		last := p.firstPort + p.ports - 1
		for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, 100*time.Millisecond) {
			select {
			case <-process.Done():
				return
			case <-time.After(pause):
			}
			for _, port := range process.Listening() {
				if port < p.firstPort || port > last {
					found <- rig.Faultf(rig.Limit, "it listened on port %d, outside its block of %d to %d", port, p.firstPort, last)
					return
				}
			}
		}
	}()
	return func() *rig.Fault { return <-found }
}

func (p *program) removeWork() {
	if slices.ContainsFunc(p.Faults, func(f rig.Fault) bool { return f.Reason == rig.Teardown }) {
		p.Notes = append(p.Notes, fmt.Sprintf("its work folder was kept: %s", p.work))
		return
	}
	p.fail(p.runner.removeWork(p.work))
}
