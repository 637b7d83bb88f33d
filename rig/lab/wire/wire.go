// Package wire carries calls between the parts of a lab, over core NATS.
//
// Every subject names its receiver and its sender:
//
//	rig.TO-ROLE.TO-NAME.FROM-ROLE.FROM-NAME.INSTANCE.CALL
//
// NATS lets a party publish only under its own name, so the subject proves who
// sent a message. An answer is a stream of bytes that the caller pulls by
// offset: it may be of any size, it goes no faster than it is read, and a lost
// message costs only time.
package wire

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"hilrig/rig"
)

const (
	// MaxRequest limits the body of a call. It and a piece of an answer fit NATS's default payload.
	MaxRequest = 768 << 10
	maxPiece   = 512 << 10
	// pollHold is how long a poll is kept before it is answered with nothing.
	pollHold = time.Second
	// resendAfter is how long a poll may go unanswered.
	resendAfter = 2 * pollHold
	// Memory is how long a call is known after its last poll. Within that time,
	// a request that is sent again is not carried out again.
	Memory = time.Minute
)

// Role says what a party may do.
type Role string

// Party is a person, an agent or the server.
type Party struct {
	Role Role   `json:"role"`
	Name string `json:"name"`
}

// Publishes is the only subject that the party needs to publish to.
func (p Party) Publishes() string { return fmt.Sprintf("rig.*.*.%s.%s.>", p.Role, p.Name) }

// Subscribes is the only subject that the party needs to subscribe to.
func (p Party) Subscribes() string { return fmt.Sprintf("rig.%s.%s.>", p.Role, p.Name) }

// Address is one process of a party. With no Instance, it is the one that listens.
type Address struct {
	Party
	Instance string `json:"instance,omitempty"`
}

const (
	listener = "any" // stands for no Instance
	asking   = "ask" // stands for the call in a request's subject
)

func subject(to Party, from Party, instance, call string) string {
	return strings.Join([]string{"rig", string(to.Role), to.Name, string(from.Role), from.Name, instance, call}, ".")
}

// frame is the first line of a message. The rest is a request's body, or a piece of an answer.
type frame struct {
	Offset int64 `json:"at,omitempty"`

	// A poll has the Verb until it has had an answer.
	Verb  string `json:"verb,omitempty"`
	Close bool   `json:"close,omitempty"`

	Done    bool       `json:"done,omitempty"`
	Again   bool       `json:"again,omitempty"`
	Fault   *rig.Fault `json:"fault,omitempty"`
	Mistake string     `json:"mistake,omitempty"`

	data    []byte
	unheard bool // NATS says that nobody listens
}

func (f *frame) encode() []byte {
	head, _ := json.Marshal(f) // it has only plain fields
	return append(append(head, '\n'), f.data...)
}

func decode(data []byte) (f frame, err error) {
	head, rest, _ := bytes.Cut(data, []byte{'\n'})
	f.data = rest
	return f, json.Unmarshal(head, &f)
}

// ErrAgain marks a failure that may pass. Retry tries such work again.
var ErrAgain = errors.New("try again")

// Endpoint is one process's end of all its calls.
type Endpoint struct {
	Address
	conn *nats.Conn
	ctx  context.Context
	// Fail ends every call, in both directions.
	Fail context.CancelCauseFunc
	// Admit, if it is set before Listen, may refuse any call by who makes it.
	Admit     func(Party) error
	counter   atomic.Uint64
	listening atomic.Bool

	mu       sync.Mutex
	handlers map[string]Handler
	asked    map[string]chan frame // by the subject of the answer
	answers  map[string]*Answer    // likewise
	active   map[Party]int
}

// Open makes an endpoint on a connection, which it closes when it fails.
func Open(conn *nats.Conn, self Party) (*Endpoint, error) {
	e := &Endpoint{
		Address: Address{self, rand.Text()[:16]}, conn: conn,
		handlers: map[string]Handler{}, asked: map[string]chan frame{}, answers: map[string]*Answer{}, active: map[Party]int{},
	}
	e.ctx, e.Fail = context.WithCancelCause(context.Background())
	context.AfterFunc(e.ctx, conn.Close)
	conn.SetReconnectHandler(func(*nats.Conn) { e.resend() })
	_, err := conn.Subscribe(subject(self, Party{"*", "*"}, e.Instance, "*"), e.receive)
	go e.forgetAnswers()
	return e, err
}

// Listen makes this the process that calls to the party reach. It may be called again.
func (e *Endpoint) Listen() error {
	if e.listening.Swap(true) {
		return nil
	} else if _, err := e.conn.Subscribe(subject(e.Party, Party{"*", "*"}, listener, asking), e.receive); err != nil {
		return err
	}
	return e.conn.Flush()
}

// Conn is the endpoint's connection.
func (e *Endpoint) Conn() *nats.Conn { return e.conn }

// Context ends when the endpoint fails, with the reason as its cause.
func (e *Endpoint) Context() context.Context { return e.ctx }

func (e *Endpoint) receive(m *nats.Msg) {
	words := strings.Split(m.Subject, ".")
	f, err := decode(m.Data)
	if words[6] == asking {
		// NATS does not check where a message asks for its answer to go.
		from, back := Party{Role(words[3]), words[4]}, strings.Split(m.Reply, ".")
		if err == nil && len(back) == 7 && back[6] != asking && m.Reply == subject(from, e.Party, back[5], back[6]) {
			e.polled(Address{from, back[5]}, m.Reply, f)
		}
		return
	}
	f.unheard = err != nil
	e.mu.Lock()
	defer e.mu.Unlock()
	offer(e.asked[m.Subject], f)
}

// resend has every call poll again, as its last poll may have gone with the connection.
func (e *Endpoint) resend() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, frames := range e.asked {
		offer(frames, frame{unheard: true})
	}
}

// offer drops what there is no room for.
func offer[T any](to chan T, value T) {
	select {
	case to <- value:
	default:
	}
}
