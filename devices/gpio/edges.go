package gpio

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"periph.io/x/conn/v3/gpio"
)

// maxQueued is how many edges a line keeps for a caller that is not waiting.
const maxQueued = 1024

// polledChip labels the chip whose edges rig finds by itself. Its driver only
// polls too, and can sleep under a spinlock when a watched line is released,
// which crashes the program or hangs the machine.
var polledChip = "cp2112_gpio"

const pollEvery = 5 * time.Millisecond

type edge struct {
	level gpio.Level
	at    time.Time
}

// edges returns the oldest edge that it has not yet returned.
type edges func(context.Context) (edge, error)

// watch makes the line an input whose edges are queued.
func (p *pin) watch() (edges, error) {
	if p.label == polledChip {
		if err := p.configure(flagInput, gpio.Low); err != nil {
			return nil, err
		}
		return poll(p.claim)
	}
	err := p.configure(flagInput|flagBothEdges, gpio.Low)
	if errors.Is(err, unix.ENXIO) {
		return nil, errors.New("its chip cannot report edges")
	} else if err != nil {
		return nil, err
	}
	claim := p.claim
	return func(ctx context.Context) (edge, error) { return nextEdge(ctx, claim) }, nil
}

// nextEdge takes an edge from a claim's queue. Unlike periph's WaitForEdge, it
// keeps the kernel's timestamp.
func nextEdge(ctx context.Context, claim *os.File) (edge, error) {
	if err := claim.SetReadDeadline(time.Time{}); err != nil {
		return edge{}, err
	}
	woken := make(chan error)
	stop := context.AfterFunc(ctx, func() { woken <- claim.SetReadDeadline(time.Now()) })
	var event unix.GPIOV2LineEvent
	err := binary.Read(claim, binary.NativeEndian, &event)
	if !stop() && <-woken == nil && err != nil {
		err = ctx.Err()
	}
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It cannot fail for this clock.
	age := time.Duration(now.Nano() - int64(event.Timestamp_ns))
	return edge{event.Id == unix.GPIO_V2_LINE_EVENT_RISING_EDGE, time.Now().Add(-age)}, err
}

// poll reads a claim until that fails, as it does once the claim is closed.
func poll(claim *os.File) (edges, error) {
	last, err := readLevel(claim)
	if err != nil {
		return nil, err
	}
	queue := make(chan edge, maxQueued)
	go func() {
		defer close(queue)
		for range time.Tick(pollEvery) {
			var level gpio.Level
			if level, err = readLevel(claim); err != nil {
				return
			} else if level == last {
				continue
			}
			if last = level; len(queue) == maxQueued { // The oldest goes, as in the kernel's queue.
				select {
				case <-queue:
				default:
				}
			}
			queue <- edge{level, time.Now()}
		}
	}()
	return func(ctx context.Context) (edge, error) {
		select {
		case e, open := <-queue:
			if !open {
				return e, err
			}
			return e, nil
		case <-ctx.Done():
			return edge{}, ctx.Err()
		}
	}, nil
}
