package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// The files of one piece of work, in work/TICKET.
const (
	noteFile     = "job.json" // before anything is touched
	runDir       = "run"
	imagesDir    = "images"
	deedsFile    = "deeds.jsonl" // those that the server has not yet confirmed
	evidenceFile = "evidence.tar.gz"
	endingFile   = "ending.json" // last, once the evidence is on the disk
)

// note is what a later agent needs to know of work that this one did not finish.
type note struct {
	lab.Needs
	Began time.Time
}

// work is one grant of boards, from its start until the server has its ending.
type work struct {
	note
	agent  *Agent
	ticket string
	owner  wire.Party
	ctx    context.Context
	stop   context.CancelCauseFunc
	ending lab.Ending
	// released is closed once its boards are safe.
	released chan struct{}

	mu      sync.Mutex
	stage   string
	touched bool // it has had its boards
	lease   *lease
	deeds   []lab.Deed
	sending int           // of the deeds, in the report that is under way
	told    chan struct{} // signalled at each answered report
}

func (a *Agent) newWork(ticket string) *work {
	w := &work{agent: a, ticket: ticket, released: make(chan struct{}), told: make(chan struct{}, 1)}
	w.ctx, w.stop = context.WithCancelCause(context.Background())
	a.work[ticket] = w
	return w
}

func (w *work) path(name string) string { return w.agent.path(workDir, w.ticket, name) }

// errDeclined ends work whose boards turn out to be in local use, or dead.
var errDeclined = errors.New("the boards are not to be had")

// start begins a job. The caller holds a.mu.
func (a *Agent) start(assigned lab.Assignment) {
	if !filepath.IsLocal(assigned.Ticket) || filepath.Base(assigned.Ticket) != assigned.Ticket || assigned.Ticket == "." {
		return
	}
	w, grant := a.newWork(assigned.Ticket), assigned.Grant
	if w.note, w.owner = (note{grant.Needs, time.Now()}), grant.Owner; assigned.Stop != "" {
		w.stop(rig.Faultf(rig.NotReached, "%s", assigned.Stop))
	}
	a.busy.Add(1)
	a.delivering.Go(func() {
		w.carry(grant)
		a.busy.Done()
		a.deliver(w)
	})
}

func (w *work) carry(grant *lab.Grant) {
	a := w.agent
	sound := !a.anyRetired(w.Wants)
	err := w.prepare(grant)
	switch {
	case err != nil:
	case grant.Order != nil:
		err = w.carryOrder(grant)
	default:
		err = w.lend(grant.Lease)
	}
	w.mu.Lock()
	untouched := !w.touched
	w.mu.Unlock()
	if untouched && (errors.Is(context.Cause(w.ctx), errDeclined) || sound && a.anyRetired(w.Wants)) {
		a.lookForLocalUse()
		w.ending.Declined = true
	} else {
		w.ending.Fault = lab.FaultOf(err, rig.Prepare)
	}
	w.stop(errReleased)
	close(w.released)
}

func (w *work) prepare(grant *lab.Grant) error {
	if err := errors.Join(context.Cause(w.ctx), grant.Check(), lab.Allow(w.owner, lab.User, "use boards")); err != nil {
		return err
	}
	for _, want := range w.Wants {
		if w.agent.board(want.Name) == nil {
			return rig.Faultf(rig.NoBoard, "this agent's bench has no board %s", want.Name)
		}
	}
	text, err := json.Marshal(w.note)
	return errors.Join(err, os.Mkdir(w.path(""), 0o700), os.WriteFile(w.path(noteFile), text, 0o600))
}

func (w *work) setStage(stage string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stage = lab.Clip(stage)
	lab.Signal(w.agent.news)
}

// maxDeeds keeps a report within a request's size.
const maxDeeds = 50

func (w *work) describe(room *int) lab.Work {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sending == 0 {
		w.sending = min(len(w.deeds), max(*room, 0))
	}
	*room -= w.sending
	described := lab.Work{Stage: w.stage, Deeds: slices.Clone(w.deeds[:w.sending])}
	select {
	case <-w.released:
	default:
		if described.Uses = w.Names(); w.lease != nil {
			described.Boards = w.lease.boards
		}
	}
	return described
}

// confirm says that the server has answered a report, which had that many of the deeds.
func (w *work) confirm(deeds int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lease != nil && w.lease.lifeline != nil && w.ctx.Err() == nil {
		w.lease.lifeline.Reset(lab.Patience)
	}
	if deeds > 0 && deeds == w.sending {
		if w.deeds, w.sending = w.deeds[deeds:], 0; len(w.deeds) == 0 {
			_ = os.Remove(w.path(deedsFile)) // at worst, a later agent logs them again
		}
	}
	if len(w.deeds) > 0 {
		lab.Signal(w.agent.wake)
	}
	lab.Signal(w.told)
}

func (w *work) noteDeed(what, on, detail string) {
	deed := lab.Deed{Time: time.Now(), Who: w.owner, What: what, On: on, Detail: lab.Clip(detail)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.deeds = append(w.deeds, deed)
	f, err := os.OpenFile(w.path(deedsFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(f).Encode(deed), f.Close())
	}
	if err != nil {
		w.agent.Log.Warn("an action is logged only in memory", "error", err)
	}
	lab.Signal(w.agent.news)
}

// seal puts the evidence and the ending on the disk, unless an earlier agent has.
func (w *work) seal() {
	if _, err := os.Stat(w.path(runDir)); err != nil || w.ending.Declined || w.ending.Evidence != nil {
		return
	}
	blob, err := lab.PackFile(w.path(evidenceFile), w.path(runDir))
	if err == nil {
		err = blob.Check(lab.MaxArchive)
	}
	if err == nil {
		w.ending.Evidence = &blob
		err = lab.Save(w.path(endingFile), w.ending)
	}
	if err != nil {
		w.ending.Fault = rig.Faultf(rig.Capture, "the agent could not store the evidence: %v", err)
	}
}

// deliver gives the server the work's ending, however long that takes, and only then removes it.
func (a *Agent) deliver(w *work) {
	ctx := a.endpoint.Context()
	w.seal()
	if w.ending.Evidence != nil {
		defer a.shelf.Lend(*w.ending.Evidence, w.path(evidenceFile))()
	}
	for said := ""; ctx.Err() == nil; {
		err := a.finish(ctx, w)
		if err == nil {
			if err := os.RemoveAll(w.path("")); err != nil {
				a.Log.Warn("delivered work is left behind", "error", err)
			}
			a.mu.Lock()
			delete(a.work, w.ticket)
			a.mu.Unlock()
			lab.Signal(a.news)
			return
		} else if err.Error() != said && ctx.Err() == nil {
			said = err.Error()
			a.Log.Warn("keeping work that the server has not taken", "ticket", w.ticket, "error", err)
			w.setStage("delivering its evidence: " + said)
		}
		select {
		case <-ctx.Done():
		case <-time.After(heartbeat):
		}
	}
}

func (a *Agent) finish(ctx context.Context, w *work) (err error) {
	// The server must first have the deeds, and the reason for a refusal.
	for reports := 0; w.hasDeeds() || w.ending.Declined && reports < 3; reports++ {
		lab.Signal(a.wake)
		select {
		case <-w.told:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if w.ending.Evidence != nil {
		if w.ending.Clock, err = a.Clock(ctx, w.Began); err != nil {
			return err
		}
	}
	_, err = lab.Finish.Ask(ctx, a.server, lab.Finishing{Ticket: w.ticket, Ending: w.ending})
	return err
}

func (w *work) hasDeeds() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.deeds) > 0
}

// recoverWork takes up what the last agent left. Nothing of it is run again.
func (a *Agent) recoverWork(ctx context.Context) error {
	left, err := os.ReadDir(a.path(workDir))
	for _, entry := range left {
		w := a.newWork(entry.Name())
		w.note, _ = lab.Load[note](w.path(noteFile)) // with none, it touched nothing
		var unsealed error
		if w.ending, unsealed = lab.Load[lab.Ending](w.path(endingFile)); unsealed != nil {
			w.ending = lab.Ending{Fault: rig.Faultf(rig.Interrupted, "its agent died while it had this job")}
			a.makeSafe(ctx, w.Needs)
		}
		text, unread := os.ReadFile(w.path(deedsFile))
		for line := range bytes.Lines(text) {
			var deed lab.Deed
			if json.Unmarshal(line, &deed) == nil {
				w.deeds = append(w.deeds, deed)
			}
		}
		if close(w.released); !errors.Is(unread, fs.ErrNotExist) {
			err = errors.Join(err, unread)
		}
	}
	return err
}

// makeSafe leaves boards as a hold that ends does, unless someone else has them by now.
func (a *Agent) makeSafe(ctx context.Context, needs lab.Needs) {
	for _, want := range needs.Wants {
		if a.board(want.Name) == nil {
			continue
		} else if err := a.touch(ctx, want.Name); err != nil && !errors.Is(err, errDeclined) {
			a.Log.Warn("a board may not be safe", "board", want.Name, "error", err)
		}
	}
}

// touch holds a board and lets it go, which revives it if it had trouble, and leaves it safe.
func (a *Agent) touch(ctx context.Context, board string) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	h, err := a.Control.Hold(ctx, control.Request{Boards: map[string]control.Want{"": {Name: board}}, Waiting: func(string) { giveUp(errDeclined) }})
	if err == nil {
		return h.Release()
	} else if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}
