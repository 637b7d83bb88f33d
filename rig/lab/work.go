package lab

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/lab/wire"
)

// Life tells apart the processes that have been one agent.
type Life struct {
	// Home stands for the agent's data folder, and Starts counts the processes that have had it.
	Home   string `json:"home"`
	Starts uint64 `json:"starts"`
}

// Report is all that an agent has and does. Sending it shows that the agent lives.
type Report struct {
	Life    Life    `json:"life"`
	Serial  uint64  `json:"serial"`
	Version string  `json:"version"`
	Boards  []Offer `json:"boards"`
	Devices []Offer `json:"devices,omitempty"`
	// Work is by ticket.
	Work map[string]Work `json:"work,omitempty"`
	// Leaving is set once the agent takes no more jobs.
	Leaving bool `json:"leaving,omitempty"`
}

// Offer is a board, a NIC or a radio.
type Offer struct {
	rig.Board
	Tags []string `json:"tags,omitempty"`
	NIC  string   `json:"nic,omitempty"`
	// Locks are what it may share with others of its bench.
	Locks []string `json:"locks"`
	// Busy names what has it outside the lab, and Trouble is why it failed its health check.
	Busy    string `json:"busy,omitempty"`
	Trouble string `json:"trouble,omitempty"`
}

// Work is a job that an agent has, until the server has its ending.
type Work struct {
	Stage string `json:"stage,omitempty"`
	// Uses names the boards and devices that it has not yet let go of.
	Uses []string `json:"uses,omitempty"`
	// Boards is set once a lease has them. It is empty for a lease of devices alone.
	Boards map[string]rig.Board `json:"boards,omitzero"`
	// Deeds are what its holder has done. They are sent again, unchanged, until a report is answered.
	Deeds []Deed `json:"deeds,omitempty"`
}

// Assignment is a job that the server has given an agent. The agent stops any work that has none.
type Assignment struct {
	// Ticket names this one grant of the job's boards. A job that was declined gets a new one.
	Ticket string `json:"ticket"`
	Stop   string `json:"stop,omitempty"`
	// Grant is set until the agent reports the work.
	Grant *Grant `json:"grant,omitempty"`
}

// Grant is what an agent needs to start a job. Its Needs name that agent's own boards.
type Grant struct {
	Job
	Owner wire.Party `json:"owner"`
}

// Finishing gives the server the ending of some work.
type Finishing struct {
	Ticket string `json:"ticket"`
	Ending
}

// Leased is a request under a lease.
type Leased[Q any] struct {
	Ticket  string `json:"ticket"`
	Request Q      `json:"request"`
}

// Call is a use of a lease's session. Its answer is a series of Reply.
type Call struct {
	control.Call
	// Firmware is what a flash action writes.
	Firmware *Parcel `json:"firmware,omitempty"`
}

// Reply is part of the answer to a Call.
type Reply struct {
	control.Reply
	// Log is the flasher's output.
	Log []byte `json:"log,omitempty"`
	// Size is that of the Chunk's data, which follows the line of JSON as it is.
	Size int `json:"size,omitempty"`
}

func (r Reply) Write(w io.Writer) error {
	var data []byte
	if r.Chunk != nil {
		bare := *r.Chunk
		data, bare.Data = bare.Data, nil
		r.Chunk, r.Size = &bare, len(data)
	}
	line, err := json.Marshal(r)
	if err == nil {
		_, err = w.Write(slices.Concat(line, []byte{'\n'}, data))
	}
	return err
}

// maxChunk is far above any one read of a console.
const maxChunk = 8 << 20

// ReadReply reads what Write wrote.
func ReadReply(from *bufio.Reader) (r Reply, err error) {
	line, err := from.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &r)
	}
	if err != nil || r.Chunk == nil {
		return r, err
	} else if r.Size < 0 || r.Size > maxChunk {
		return r, fmt.Errorf("the agent sent a piece of console output of %d bytes", r.Size)
	}
	r.Chunk.Data = make([]byte, r.Size)
	_, err = io.ReadFull(from, r.Chunk.Data)
	return r, err
}
