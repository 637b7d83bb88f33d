package lab

import (
	"hilrig/captures/multicast"
	"hilrig/rig"
)

// PathEnd names one end of a multicast check, on a NIC of the lease. Its client chooses the ID.
type PathEnd struct {
	ID  string `json:"id"`
	NIC string `json:"nic"`
}

// PathStep is a step for an end that is open.
type PathStep struct {
	ID   string         `json:"id"`
	Step multicast.Step `json:"step"`
}

// PathEndOpen says that an end is ready for its steps.
type PathEndOpen struct {
	// Clock is the agent's, beside the server's.
	Clock rig.Clock `json:"clock"`
}

// What an agent answers for rig multicast check. OpenPathEnd streams one
// PathEndOpen, and the end lasts for as long as its caller goes on reading.
var (
	OpenPathEnd = Verb[Leased[PathEnd], Bytes]{"multicast", User, "use NICs"}
	StepPathEnd = Verb[Leased[PathStep], multicast.Outcome]{"step", User, "use NICs"}
)
