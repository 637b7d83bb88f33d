package lab

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/lab/wire"
	"hilrig/rig/run"
)

// Opening starts a run.
type Opening struct {
	Run rig.Run `json:"run"`
	// Clock is the client's, beside the server's.
	Clock rig.Clock `json:"clock"`
}

// Closing hands a run's folder over: sealed, or else for the server to conclude.
type Closing struct {
	Run    string `json:"run"`
	Folder Blob   `json:"folder"`
	Detach bool   `json:"detach,omitempty"`
}

// Job asks for boards, either for an Order or for a Lease. Its client chooses the ID.
type Job struct {
	ID  string `json:"id"`
	Run string `json:"run,omitempty"`
	Needs
	// Wait is how long it may stay in the queue.
	Wait time.Duration `json:"wait"`

	Order *run.Order `json:"order,omitempty"`
	// Firmware has each that the order flashes, by the order's name for it.
	Firmware map[string]Parcel `json:"firmware,omitempty"`
	Lease    *Terms            `json:"lease,omitempty"`
}

// Needs is what a job must have of one agent. A name may be AGENT/NAME.
type Needs struct {
	Wants   map[string]control.Want `json:"wants,omitempty"`
	Devices []string                `json:"devices,omitempty"`
	// Only, if it is set, names the boards to choose from.
	Only []string `json:"only,omitempty"`
	// Anyway takes a board that is unhealthy or in maintenance. The server sets it, for an admin's lease.
	Anyway bool `json:"anyway,omitempty"`
}

// Terms are those of a lease.
type Terms struct {
	For time.Duration `json:"for"`
	// ByHand is for one command, which leaves the boards as they are.
	ByHand bool `json:"by_hand,omitempty"`
	// Detached lasts with no process to hold it.
	Detached bool `json:"detached,omitempty"`
	// Attend, for a program of a run, has the agent record the boards.
	Attend *run.Order `json:"attend,omitempty"`
}

// Cursor is how much of the news a client has had.
type Cursor struct {
	Server string `json:"server"`
	Change uint64 `json:"change"`
}

// Following asks for news of a run, and of leases that the server has accepted.
type Following struct {
	Cursor Cursor   `json:"cursor"`
	Run    string   `json:"run,omitempty"`
	Leases []string `json:"leases,omitempty"`
}

// News is what has become of a client's jobs. Asking for it shows that the client lives.
type News struct {
	Cursor Cursor   `json:"cursor"`
	Jobs   []Update `json:"jobs,omitempty"`
	// Stop, if set, is why the client's run must stop.
	Stop string `json:"stop,omitempty"`
	// Over says that the server has ended the run, and has no more of its jobs.
	Over bool `json:"over,omitempty"`
}

// Update is a job as its owner sees it.
type Update struct {
	JobState
	// Ticket, At and Boards are set once a lease has its boards.
	Ticket string               `json:"ticket,omitempty"`
	At     wire.Address         `json:"at,omitzero"`
	Boards map[string]rig.Board `json:"boards,omitempty"`
	// Stop is why the job is being stopped.
	Stop   string  `json:"stop,omitempty"`
	Ending *Ending `json:"ending,omitempty"`
}

// Ending is how a job ended.
type Ending struct {
	// Fault is set unless the agent saw an order through, or a lease was given back.
	Fault    *rig.Fault `json:"fault,omitempty"`
	Evidence *Blob      `json:"evidence,omitempty"`
	// Clock is the agent's, beside the server's.
	Clock rig.Clock `json:"clock,omitzero"`
	// Declined means that the agent could not get the boards, and ran nothing.
	Declined bool `json:"declined,omitempty"`
}

// Stopping names a run, a job or a lease to stop. Only an admin may stop another's.
type Stopping struct {
	ID  string `json:"id"`
	Why string `json:"why,omitempty"`
	// Queued spares the jobs that have started, and the run itself.
	Queued bool `json:"queued,omitempty"`
}

// Flag sets a board's maintenance flag, or clears it if Why is "".
type Flag struct {
	Board string `json:"board"`
	Why   string `json:"why"`
}

// Invitation makes a member. The caller chooses the secret, so that a repeat is harmless.
type Invitation struct {
	wire.Party
	Secret string `json:"secret"`
}

// Check refuses a job that is malformed, or past a limit.
func (j *Job) Check() error {
	if err := CheckWord("job's id", j.ID); err != nil {
		return err
	}
	order := j.Order
	if j.Lease != nil {
		order = j.Lease.Attend
	}
	switch {
	case (j.Order == nil) == (j.Lease == nil), order != nil && j.Run == "":
		return fmt.Errorf("job %s must be a lease, or an order of a run", j.ID)
	case order != nil && !slices.Equal(order.Devices(), j.Devices):
		return fmt.Errorf("job %s must ask for just the devices that it uses", j.ID)
	case len(j.Wants)+len(j.Devices) == 0 || len(j.Wants)+len(j.Devices) > 64:
		return errors.New("a job in a lab needs from 1 to 64 boards and devices")
	case j.Wait <= 0 || j.Wait > MaxWait:
		return fmt.Errorf("the wait for boards must be above 0 and at most %v", MaxWait)
	case j.Order != nil:
		return j.Order.Check()
	case j.Lease.For <= 0 || j.Lease.For > MaxLease:
		return fmt.Errorf("a lease must be for more than 0 and at most %v", MaxLease)
	case j.Lease.Attend != nil && (j.Lease.ByHand || j.Lease.Attend.Script != nil):
		return fmt.Errorf("job %s can be recorded only as a program of a run", j.ID)
	}
	return nil
}

// Own returns a board's or a device's name on an agent. It is false for a name of another agent's.
func Own(agent, name string) (string, bool) {
	if at, own, found := strings.Cut(name, "/"); found {
		return own, at == agent
	}
	return name, true
}

// On returns the needs with an agent's own names. It is false if they rule that agent out.
func (n Needs) On(agent string) (own Needs, possible bool) {
	own.Wants = make(map[string]control.Want, len(n.Wants))
	for role, want := range n.Wants {
		if want.Name, possible = Own(agent, want.Name); !possible {
			return own, false
		}
		own.Wants[role] = want
	}
	for _, name := range n.Devices {
		if name, possible = Own(agent, name); !possible {
			return own, false
		}
		own.Devices = append(own.Devices, name)
	}
	for _, name := range n.Only {
		if name, here := Own(agent, name); here {
			own.Only = append(own.Only, name)
		}
	}
	return own, len(n.Only) == 0 || len(own.Only) > 0
}

// Names lists the boards and devices that the needs give by name.
func (n Needs) Names() []string {
	names := slices.Clone(n.Devices)
	for _, want := range n.Wants {
		if want.Name != "" {
			names = append(names, want.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (n Needs) String() string {
	var terms []string
	for _, want := range n.Wants {
		terms = append(terms, "a "+want.String())
	}
	slices.Sort(terms)
	text := strings.Join(append(terms, n.Devices...), " and ")
	if len(n.Only) > 0 {
		text += ", among " + strings.Join(n.Only, ", ")
	}
	return text
}

// Deliver turns an order's ending into what its run needs. client is that run's
// reading of ReadClock, and unpack is called if there is evidence.
func (e *Ending) Deliver(target string, client rig.Clock, unpack func() error) run.Delivery {
	d := run.Delivery{Target: target, Clock: Beside(e.Clock, client), Fault: e.Fault}
	if e.Evidence == nil {
		d.Fault = cmp.Or(d.Fault, rig.Faultf(rig.Capture, "the agent gave no evidence"))
	} else if err := unpack(); err != nil {
		d.Fault = cmp.Or(d.Fault, FaultOf(fmt.Errorf("collect the evidence: %w", err), rig.Capture))
	}
	return d
}

// FaultOf gives an error its own reason if it has one, or else this one.
func FaultOf(err error, reason rig.Reason) *rig.Fault {
	if err == nil {
		return nil
	} else if fault, known := errors.AsType[*rig.Fault](err); known {
		reason = fault.Reason
	}
	return &rig.Fault{Reason: reason, Detail: err.Error()}
}
