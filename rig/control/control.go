// Package control is the only way to hardware. It owns locks, open devices and
// consoles, and performs typed actions from one table.
package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/devices/host"
	"hilrig/firmware"
	"hilrig/firmware/flash"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// Controller hands out the devices of one bench. It is safe for concurrent use.
type Controller struct {
	bench    *bench.Bench
	recovery sync.Once

	mu     sync.Mutex
	freed  chan struct{} // closed at the next release
	holds  map[*Hold]bool
	health map[string]health // by board, for those that have had trouble
}

// New returns a controller. It touches no device until one is held.
func New(b *bench.Bench) *Controller {
	return &Controller{bench: b, freed: make(chan struct{}), holds: map[*Hold]bool{}, health: map[string]health{}}
}

// Open is New for the bench file at path, as bench.Load finds it.
func Open(path string) (*Controller, error) {
	b, err := bench.Load(path)
	if err != nil {
		return nil, err
	}
	return New(b), nil
}

// Bench returns what the controller controls.
func (c *Controller) Bench() *bench.Bench { return c.bench }

// Close releases every hold that is left.
func (c *Controller) Close() error {
	c.mu.Lock()
	left := slices.Collect(maps.Keys(c.holds))
	c.mu.Unlock()
	var errs []error
	for _, h := range left {
		errs = append(errs, h.Release())
	}
	return errors.Join(errs...)
}

// Want describes a board. An empty field matches any.
type Want struct {
	Name     string   `json:"name,omitempty" yaml:"name"`
	Platform string   `json:"platform,omitempty" yaml:"platform"`
	Tags     []string `json:"tags,omitempty" yaml:"tags"`
	// NIC asks for a board that is cabled to that NIC.
	NIC string `json:"nic,omitempty" yaml:"nic"`
}

func (w Want) String() string {
	var terms []string
	for _, term := range [][2]string{{"the name ", w.Name}, {"platform ", w.Platform}, {"the tags ", strings.Join(w.Tags, ", ")}, {"NIC ", w.NIC}} {
		if term[1] != "" {
			terms = append(terms, term[0]+term[1])
		}
	}
	if terms == nil {
		return "board"
	}
	return "board with " + strings.Join(terms, " and ")
}

// Matches reports whether a board would serve.
func (w Want) Matches(b *bench.Board) bool {
	return (w.Name == "" || w.Name == b.Name || b.OnDemand && w.Name == b.Platform) &&
		(w.Platform == "" || firmware.SamePlatform(w.Platform, b.Platform)) &&
		(w.NIC == "" || w.NIC == b.NIC) &&
		!slices.ContainsFunc(w.Tags, func(tag string) bool { return !slices.Contains(b.Tags, tag) })
}

// Match lists the boards that could serve a want, busy or not. It touches no device.
func (c *Controller) Match(w Want) []rig.Board {
	var boards []rig.Board
	for _, b := range c.candidates(w) {
		boards = append(boards, b.Describe())
	}
	return boards
}

// candidates are the bench's matching boards or, if it has none, one that starts on demand.
func (c *Controller) candidates(w Want) []*bench.Board {
	misfit := func(b *bench.Board) bool { return !w.Matches(b) }
	found := slices.DeleteFunc(slices.Clone(c.bench.Boards), misfit)
	if len(found) == 0 && (w.Name != "" || w.Platform != "") {
		return slices.DeleteFunc(bench.OnDemand(), misfit)
	}
	return found
}

// Request is what a hold is for.
type Request struct {
	// Boards maps each role to the board that it wants. A lone board's role may be "".
	Boards map[string]Want
	// Devices names NICs and radios. A board's own NIC comes with it.
	Devices []string
	// Listen names those of them whose Tap also serves the packets action.
	Listen []string
	// ByHand is for one command of a person's. Devices are opened only as they
	// are needed and are left as they are, and the holder keeps volatile ones.
	ByHand bool

	// Load, if set, finds the firmware of a flash action, in place of the file system.
	Load func(ctx context.Context, name string) (*firmware.Firmware, error)

	// Observe is told of every action and console gap, one at a time.
	Observe func(rig.Observation)
	// Restarting is told of each board that is stopped and about to boot. What it
	// printed before can all be read by then.
	Restarting func(board string)
	// Waiting is told why the hold has to wait, whenever that changes.
	Waiting func(why string)
	// Log and Progress follow the flash action.
	Log      io.Writer
	Progress func(flash.Progress)
}

// Hold waits until all that a request names is free, and takes it. It takes
// all the locks or none, so holds cannot deadlock, and those that wait for one
// device get it in turn. An error is a *rig.Fault.
func (c *Controller) Hold(ctx context.Context, r Request) (*Hold, error) {
	for {
		h, err := c.acquire(ctx, r)
		if err != nil {
			return nil, err
		}
		c.recovery.Do(h.recoverNICs)
		usable, err := h.open(ctx)
		if usable {
			return h, nil
		}
		// With no error, a board has just left the pool, and a twin may serve.
		_ = h.Release() // what went wrong first is the cause
		if err != nil {
			return nil, err
		}
	}
}

// lockPoll is how often a lock of another process is tried.
const lockPoll = 20 * time.Millisecond

func (c *Controller) acquire(ctx context.Context, r Request) (*Hold, error) {
	ticket := host.NewTicket()
	defer ticket.Close()
	for said := ""; ; {
		c.mu.Lock()
		freed := c.freed
		h, err := c.tryAcquire(ticket, r)
		c.mu.Unlock()
		ticket.Settle()
		busy, waiting := errors.AsType[*host.BusyError](err)
		if !waiting {
			return h, err
		}
		if slices.Contains(strings.Fields(os.Getenv(BoardsVar)), busy.Name) {
			return nil, rig.Faultf(rig.NoBoard, "%s is held by the run or lease that this command is part of, so waiting would never end", busy.Name)
		}
		if why := busy.Error(); why != said && r.Waiting != nil {
			r.Waiting(why)
			said = why
		}
		select {
		case <-freed:
		case <-time.After(lockPoll):
		case <-ctx.Done():
			return nil, blame(ctx, rig.NoBoard, fmt.Errorf("gave up waiting: %w", busy))
		}
	}
}

func (c *Controller) tryAcquire(ticket *host.Ticket, r Request) (*Hold, error) {
	roles := slices.Sorted(maps.Keys(r.Boards))
	choices, err := c.choices(r, roles)
	if err != nil {
		return nil, err
	}
	h := &Hold{controller: c, request: r, roles: roles, locks: locks{}, nics: map[string]*heldNIC{}}
	chosen, err := h.locks.choose(ticket, c.bench, r.Devices, choices)
	if err != nil {
		h.locks.keep(nil)
		return nil, err
	}
	for i, b := range chosen {
		h.add(roles[i], b)
	}
	c.holds[h] = true
	return h, nil
}

// choices lists the boards in the pool that each role could have.
func (c *Controller) choices(r Request, roles []string) ([][]*bench.Board, error) {
	choices := make([][]*bench.Board, len(roles))
	var retired []string
	for i, role := range roles {
		for _, b := range c.candidates(r.Boards[role]) {
			if why := c.health[b.Name].retired; why != "" {
				retired = append(retired, fmt.Sprintf("; %s left the pool (%s)", b.Name, why))
				continue
			}
			if b.OnDemand && r.ByHand {
				b.Locks = []string{fmt.Sprintf("board %s of user %d", b.Name, os.Geteuid())} // the holder keeps one
			}
			choices[i] = append(choices[i], b)
		}
		slices.SortStableFunc(choices[i], func(a, b *bench.Board) int {
			return c.health[a.Name].silentAt.Compare(c.health[b.Name].silentAt)
		})
		if len(choices[i]) == 0 {
			return nil, rig.Faultf(rig.NoBoard, "the bench has no %s%s", r.Boards[role], strings.Join(retired, ""))
		}
	}
	if assign(choices) == nil {
		return nil, rig.Faultf(rig.NoBoard, "the bench has too few boards to fill the roles %s at once%s", strings.Join(roles, ", "), strings.Join(retired, ""))
	}
	return choices, nil
}

// forget frees a hold's locks, and wakes those who wait for them.
func (c *Controller) forget(h *Hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h.locks.keep(nil)
	delete(c.holds, h)
	close(c.freed)
	c.freed = make(chan struct{})
}
