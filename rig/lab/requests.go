package lab

import (
	"context"
	"io"
	"time"

	"hilrig/rig/lab/wire"
)

// Verb is a request with a Q for its body and an A for its answer.
type Verb[Q, A any] struct {
	Name string
	// Least is the role that it needs, and What says what a lesser one may not do.
	Least wire.Role
	What  string
}

// None is an empty body or answer.
type None struct{}

// Bytes marks a verb whose answer is a stream.
type Bytes struct{}

// Ask makes the request. It repeats it if the peer restarts, so its handler must allow for that.
func (v Verb[Q, A]) Ask(ctx context.Context, p wire.Peer, request Q) (A, error) {
	return wire.Ask[A](ctx, p, v.Name, request)
}

// Stream makes the request once, and returns the answer as it comes.
func (v Verb[Q, A]) Stream(ctx context.Context, p wire.Peer, request Q) (io.ReadCloser, error) {
	return wire.Stream(ctx, p, v.Name, request)
}

// Answer has an endpoint answer the verb, to those whose role allows it.
func (v Verb[Q, A]) Answer(e *wire.Endpoint, handle func(context.Context, wire.Address, Q) (A, error)) {
	v.guard(e, wire.Answering(handle))
}

// Serve is Answer for a verb whose answer is a stream.
func (v Verb[Q, A]) Serve(e *wire.Endpoint, handle func(context.Context, wire.Address, Q, *wire.Answer) error) {
	v.guard(e, wire.Streaming(handle))
}

func (v Verb[Q, A]) guard(e *wire.Endpoint, handle wire.Handler) {
	e.Handle(v.Name, func(ctx context.Context, r wire.Request, w *wire.Answer) error {
		if v.Least != "" {
			if err := Allow(r.From.Party, v.Least, v.What); err != nil {
				return err
			}
		}
		return handle(ctx, r, w)
	})
}

// What the server answers.
var (
	Time      = Verb[None, time.Time]{Name: "time"}
	GetState  = Verb[None, State]{"state", Viewer, "look at the lab"}
	GetRun    = Verb[string, RunState]{"run", Viewer, "look at a run"}
	GetFolder = Verb[string, Bytes]{"folder", Viewer, "fetch a run"}

	OpenRun     = Verb[Opening, None]{"open", User, "start a run"}
	CloseRun    = Verb[Closing, None]{"close", User, "end a run"}
	Upload      = Verb[Blob, None]{"upload", User, "upload firmware"}
	Submit      = Verb[Job, None]{"submit", User, "use boards"}
	Follow      = Verb[Following, News]{"follow", User, "follow jobs"}
	GetEvidence = Verb[string, Bytes]{"evidence", User, "collect a job"}
	FindLease   = Verb[string, *Update]{"find", User, "use boards"}
	Cancel      = Verb[Stopping, None]{"cancel", User, "cancel anything"}

	Maintain    = Verb[Flag, string]{"maintain", Admin, "set the maintenance flag"}
	Invite      = Verb[Invitation, Pass]{"invite", Admin, "invite anyone"}
	Revoke      = Verb[string, None]{"revoke", Admin, "revoke an invitation"}
	ListMembers = Verb[None, []Member]{"members", Admin, "list the members"}
	ReadLog     = Verb[time.Duration, Bytes]{"log", Admin, "read the action log"}

	Sync        = Verb[Report, []Assignment]{"sync", AgentRole, "offer a bench"}
	Finish      = Verb[Finishing, None]{"finish", AgentRole, "end a job"}
	GetFirmware = Verb[Blob, Bytes]{"firmware", AgentRole, "download firmware"}
)

// What an agent answers. The server pulls files from agents and clients alike.
var (
	Wake     = Verb[None, None]{"wake", ServerRole, "direct an agent"}
	Pull     = Verb[Blob, Bytes]{"pull", ServerRole, "read another's files"}
	Overhear = Verb[string, Bytes]{"overhear", Viewer, "watch a console"}
	Use      = Verb[Leased[Call], Bytes]{"use", User, "use boards"}
	LetGo    = Verb[Leased[string], []string]{"letgo", User, "use boards"}
	Release  = Verb[Leased[None], None]{"release", User, "use boards"}
)
