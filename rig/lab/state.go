package lab

import (
	"time"

	"hilrig/rig"
	"hilrig/rig/lab/wire"
)

// State is a lab at one moment, as a viewer may see it.
type State struct {
	Agents []AgentState `json:"agents"`
	Boards []BoardState `json:"boards"`
	// Jobs are those that have boards, and then the queue in its order.
	Jobs []JobState `json:"jobs"`
	// Runs are the open ones and the latest that ended, newest first.
	Runs []RunState `json:"runs"`
}

// AgentState is a machine with a bench.
type AgentState struct {
	Name    string    `json:"name"`
	Live    bool      `json:"live"`
	Seen    time.Time `json:"seen,omitzero"`
	Version string    `json:"version,omitempty"`
	// Devices are its NICs and radios.
	Devices []string `json:"devices,omitempty"`
}

// Condition says whether a board can take a job.
type Condition string

const (
	Free        Condition = "free"
	Held        Condition = "held" // by a job, a lease, or a process on the agent's machine
	Unhealthy   Condition = "unhealthy"
	Maintenance Condition = "maintenance"
	Offline     Condition = "offline"
)

// BoardState is a board of a lab.
type BoardState struct {
	// Name is AGENT/BOARD.
	Name      string    `json:"name"`
	Platform  string    `json:"platform"`
	Kind      rig.Kind  `json:"kind"`
	Tags      []string  `json:"tags,omitempty"`
	Condition Condition `json:"condition"`
	// Why explains any condition but Free.
	Why string `json:"why,omitempty"`
	// Holder is the job or lease that has it. It may outlast a change of condition.
	Holder *JobState `json:"holder,omitempty"`
}

// Phase is how far a job has come. It ends once, and never starts twice.
type Phase string

const (
	Queued  Phase = "queued"
	Running Phase = "running"
	Ended   Phase = "ended"
)

// JobState is a job of a run, or a lease.
type JobState struct {
	ID string `json:"id"`
	// Run is "" for a person's lease.
	Run   string `json:"run,omitempty"`
	Name  string `json:"name"`
	Owner string `json:"owner"`
	Lease bool   `json:"lease,omitempty"`
	Phase Phase  `json:"phase"`
	// Stage says what it does now, or what it waits for.
	Stage string `json:"stage,omitempty"`

	Agent string `json:"agent,omitempty"`
	// Target names its boards, NICs and radios, as AGENT/NAME+AGENT/NAME.
	Target    string    `json:"target,omitempty"`
	Submitted time.Time `json:"submitted"`
	Started   time.Time `json:"started,omitzero"`
	// Until is when it stops waiting or, for a lease that has its boards, when that expires.
	Until time.Time `json:"until,omitzero"`
}

// RunState is a run of a profile.
type RunState struct {
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Owner    string    `json:"owner"`
	Started  time.Time `json:"started"`
	Detached bool      `json:"detached,omitempty"`
	// Jobs counts those that it has given the lab, and Done those of them that have ended.
	Jobs int `json:"jobs"`
	Done int `json:"done"`
	// Stop says why it is being stopped, or was.
	Stop string `json:"stop,omitempty"`

	// Ended is set with the verdict, once the server has its sealed folder.
	Ended   time.Time   `json:"ended,omitzero"`
	Verdict rig.Status  `json:"verdict,omitempty"`
	Summary rig.Summary `json:"summary,omitzero"`
	// Lost says why it has ended with no folder.
	Lost string `json:"lost,omitempty"`
}

// Member is someone who has been invited.
type Member struct {
	wire.Party
	Invited time.Time `json:"invited"`
	By      string    `json:"by"`
}

// Deed is one line of the action log.
type Deed struct {
	Time time.Time  `json:"time"`
	Who  wire.Party `json:"who"`
	What string     `json:"what"`
	// On is the run, lease, board or member that it was done to.
	On     string `json:"on,omitempty"`
	Detail string `json:"detail,omitempty"`
}
