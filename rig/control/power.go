package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// dropLimit is how long the kernel may take to notice that a USB console has lost its power.
const dropLimit = 2 * time.Second

// offState is what was seen as the power went off.
type offState struct {
	readBack bool // the switch said that it was off
	drops    bool // the console should go with the power
	links    int  // connections that the console had had by then
}

// proof words the evidence that a cycle gave.
func (o *offState) proof() string {
	switch {
	case o.drops:
		return "the console went away and came back"
	case o.readBack:
		return "the switch read back off, then on"
	}
	return ""
}

// Power switches a board's power, or reads it.
type Power struct {
	Board string `json:"board,omitempty" yaml:"board" is:"board"`
	// State is on, off, cycle or status.
	State string `json:"state" yaml:"state"`
	// For is how long a cycle stays off, in place of the bench's off_time.
	For rig.Duration `json:"for,omitempty" yaml:"for"`
}

func (Power) ShortKey() string { return "state" }

func (p Power) Check() error {
	if p.For != 0 && p.State != "cycle" {
		return errors.New("for applies only to a cycle")
	}
	return oneOf("state", p.State, "on", "off", "cycle", "status")
}

func (p Power) perform(ctx context.Context, h *Hold, o *rig.Observation) error {
	return onBoard(ctx, h, p.Board, &p, o, (*board).doPower)
}

func (b *board) doPower(ctx context.Context, a *Power, o *rig.Observation) error {
	b.turn.Lock()
	defer b.turn.Unlock()
	o.Summary, o.Values = "power "+a.State, map[string]string{"state": a.State}
	switch a.State {
	case "on":
		_, err := b.powerOn(ctx, true)
		return err
	case "off":
		return b.powerOff(ctx)
	case "cycle":
		proof, _, err := b.cycle(ctx, cmp.Or(time.Duration(a.For), b.OffTime))
		if o.Values["state"], o.Values["proof"] = "on", proof; err == nil {
			o.Summary += ": " + proof
		}
		return err
	}
	state, err := b.powerState(ctx)
	o.Values["state"] = cmp.Or(state, "unknown")
	o.Summary = "power is " + o.Values["state"]
	return err
}

func (b *board) openPower(ctx context.Context) (devices.Switch, error) {
	if b.Power == nil {
		return nil, b.lacks("power switch", "a power key")
	}
	power, err := opened(ctx, b, &b.power, func(ctx context.Context, site bench.Site) (devices.Switch, error) {
		// Even a run goes through the holder, or the safe state would end with it.
		if k, err := b.keep(ctx, "power", b.Power.Keys, false); k != nil || err != nil {
			return k, err
		}
		return b.Power.Open(ctx, site)
	})
	return power, b.fault(ctx, rig.Power, "open the power switch: ", err)
}

// powerState returns on or off, or "" if the switch cannot tell.
func (b *board) powerState(ctx context.Context) (string, error) {
	power, err := b.openPower(ctx)
	if err != nil {
		return "", err
	}
	on, err := power.Get(ctx)
	if errors.Is(err, devices.ErrUnreadable) {
		return "", nil
	}
	return onOff(on), b.fault(ctx, rig.Power, "read the power switch: ", err)
}

// setPower switches, and reads the state back where the switch can tell.
func (b *board) setPower(ctx context.Context, on bool) (readBack bool, err error) {
	power, err := b.openPower(ctx)
	if err != nil {
		return false, err
	}
	operation := "power " + onOff(on) + ": "
	if err := power.Set(ctx, on); err != nil {
		return false, b.fault(ctx, rig.Power, operation, err)
	}
	state, err := b.powerState(ctx)
	if err == nil && state == onOff(!on) {
		err = b.fault(ctx, rig.Power, operation, fmt.Errorf("the switch took the command and still reads %s; check that nothing else drives it", state))
	}
	return state != "", err
}

// hubPort is a switch that feeds a USB port.
type hubPort interface{ USBPort() string }

// consoleDrops reports whether the console is powered with the board.
func (b *board) consoleDrops(conn console.Conn) bool {
	if given := b.ConsoleOptions.Drops; given != nil {
		return *given
	}
	hub, isHub := b.power.(hubPort)
	serial, isSerial := b.Console.Keys.(*bench.SerialConsole)
	if !isHub || !isSerial {
		return false
	}
	place := serial.Port
	if port, open := conn.(*console.Port); open {
		place = port.USB.Port
	}
	return strings.HasPrefix(place+".", hub.USBPort()+".")
}

func (b *board) powerOff(ctx context.Context) error {
	if _, err := b.openPower(ctx); err != nil {
		return err
	}
	if b.off != nil {
		return b.checkStillOff(ctx)
	}
	s, err := b.witness(ctx)
	if err != nil {
		return err
	}
	off := &offState{}
	if s != nil {
		var conn console.Conn
		conn, off.links = s.Link()
		off.drops = b.consoleDrops(conn)
		s.Excuse(true)
	}
	if off.readBack, err = b.setPower(ctx, false); err == nil && off.drops {
		err = b.awaitDrop(ctx, s, off.links)
	}
	if err == nil {
		b.off = off
	}
	if s != nil {
		s.Excuse(err == nil)
		s.Restart(s.Now())
	}
	return err
}

func (b *board) awaitDrop(ctx context.Context, s *console.Stream, links int) error {
	// After a raw hub request the kernel notices nothing until the power returns.
	_, isHub := b.power.(hubPort)
	limited, cancel := context.WithTimeout(ctx, dropLimit)
	defer cancel()
	if s.Gone(limited, links) == nil || isHub && ctx.Err() == nil {
		return nil
	}
	return b.fault(ctx, rig.Power, "power off: ", errors.New("the console is still there, so the board still has power; check the wiring, and whether another cable feeds it"))
}

// checkStillOff catches power that has returned by itself.
func (b *board) checkStillOff(ctx context.Context) error {
	state, err := b.powerState(ctx)
	if err != nil {
		return err
	}
	if state == "on" {
		return b.returned(ctx, "the switch reads on")
	}
	if b.off.drops {
		if conn, links := b.stream.Load().Link(); conn != nil && links > b.off.links {
			return b.returned(ctx, "the console is back")
		}
	}
	return nil
}

func (b *board) returned(ctx context.Context, sign string) error {
	b.off = nil
	if s := b.stream.Load(); s != nil {
		s.Excuse(false)
	}
	return b.fault(ctx, rig.Power, "", fmt.Errorf("the board has power although it was switched off: %s; check what else drives the switch or feeds the board", sign))
}

// powerOn returns where the boot's output starts, if the board had been off.
// With strict, a console that does not come with the power is an error.
func (b *board) powerOn(ctx context.Context, strict bool) (start console.Position, err error) {
	off := b.off
	if off != nil {
		if err := b.checkStillOff(ctx); err != nil {
			return start, err
		}
	}
	before, err := b.powerState(ctx)
	if err != nil || before == "on" {
		return start, err
	}
	s, err := b.witness(ctx)
	if err != nil {
		return start, err
	}
	if s != nil && (off != nil || before == "off") {
		start = b.mark(s)
	}
	if _, err := b.setPower(ctx, true); err != nil {
		return start, err
	}
	if b.off = nil; s == nil || b.unattended() {
		return start, nil
	}
	s.Excuse(false)
	old := 0
	if off != nil && off.drops {
		old = off.links
	}
	err = b.awaitConsole(ctx, s, old)
	// A blank board may have no USB console until it is flashed.
	if !strict && ctx.Err() == nil && !errors.Is(err, devices.ErrPrerequisite) {
		return start, nil
	}
	return start, b.fault(ctx, rig.Power, "power on: the board did not come up: ", err)
}

// awaitConsole waits for a connection that is not among the first old ones.
func (b *board) awaitConsole(ctx context.Context, s *console.Stream, old int) error {
	limited, cancel := context.WithTimeout(ctx, b.ConsoleOptions.Wait)
	defer cancel()
	err := s.Connected(limited, old)
	if conn, _ := s.Link(); conn != nil && errors.Is(err, context.DeadlineExceeded) {
		return errors.New("its console never went away, so the switch does not cut its power; check the wiring")
	}
	if _, firmware := errors.AsType[*rig.Fault](err); firmware {
		return nil // a lockup shows that it came up
	}
	return err
}

// cycle switches the board off and on, and proves that it went away and came back.
func (b *board) cycle(ctx context.Context, offTime time.Duration) (proof string, start console.Position, err error) {
	if err := b.powerOff(ctx); err != nil {
		return "", start, err
	}
	// What it prints in the first half may be its last gasp.
	console.Pause(ctx, offTime/2)
	s := b.stream.Load()
	if s != nil {
		start = s.Now()
	}
	console.Pause(ctx, offTime/2)
	if s != nil && offTime > 0 && printedText(s, start) {
		return "", start, b.returned(ctx, "it is still printing")
	}
	proof = b.off.proof()
	if start, err = b.powerOn(ctx, true); err != nil || proof != "" {
		return proof, start, err
	}
	if s == nil {
		return "unproved, since the switch cannot be read and there is no console", start, nil
	}
	limited, cancel := context.WithTimeout(ctx, b.ConsoleOptions.Wait)
	defer cancel()
	reader := s.From(start)
	defer reader.Close()
	if _, err := reader.Next(limited); err != nil {
		return "", start, b.fault(ctx, rig.Power, "power cycle: ", fmt.Errorf("nothing shows that the board restarted: the switch cannot be read, and the console was silent for %v", b.ConsoleOptions.Wait))
	}
	return "the console fell silent, then spoke", start, nil
}

// printedText reports whether words have arrived since a position. A floating
// receive line gives stray bytes, but no run of printable ones.
func printedText(s *console.Stream, from console.Position) bool {
	const word = 6
	reader := s.From(from)
	defer reader.Close()
	run := 0
	for c, got := reader.Pending(); got && run < word; c, got = reader.Pending() {
		for _, char := range c.Data {
			if run++; run <= word && (char < ' ' || char > '~') && char != '\r' && char != '\n' {
				run = 0
			}
		}
	}
	return run >= word
}

// makeSafe leaves the board as the bench file says.
func (b *board) makeSafe(ctx context.Context) error {
	// An emulator that the holder does not keep ends with the hold.
	_, outlives := b.emulator.(*keptEmulator)
	if b.hold.request.ByHand || b.Safe == "leave" || b.Emulator != nil && !outlives {
		return nil
	}
	var returned error
	if b.off != nil {
		returned = b.checkStillOff(ctx)
	}
	if s := b.stream.Load(); s != nil {
		s.Excuse(true)
	}
	_, err := b.hold.record("power", b.Name, func(o *rig.Observation) error {
		o.Summary, o.Values = "power "+b.Safe+", its safe state", map[string]string{"state": b.Safe}
		_, err := b.setPower(ctx, b.Safe == "on")
		return err
	})
	return cmp.Or(returned, err)
}
