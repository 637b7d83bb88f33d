package meter

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
	"hilrig/devices/host"
)

// Output is the bench file's keys for one output of a SCPI supply.
type Output struct {
	// Channel is left out for a supply with one output.
	Channel int `yaml:"channel"`
	// Dialect is siglent, or empty for the usual commands.
	Dialect string `yaml:"dialect"`
	// Remote is for a supply that takes no orders until it is put in remote
	// mode. That locks its front panel, so it is not the default.
	Remote bool `yaml:"remote"`
	// Volts and Amps, if given, are set before each switching on.
	Volts float64 `yaml:"volts"`
	Amps  float64 `yaml:"amps"`
}

const siglent = "siglent"

// Check reports a mistake in the keys.
func (o Output) Check() error {
	switch {
	case o.Dialect != "" && o.Dialect != siglent:
		return fmt.Errorf("unknown dialect %q; use siglent, or leave it out", o.Dialect)
	case o.Dialect == siglent && (o.Channel < 1 || o.Channel > 2):
		return errors.New("give channel as 1 or 2")
	case o.Dialect == siglent && o.Remote:
		return errors.New("a Siglent has no remote mode; leave remote out")
	case o.Channel < 0 || o.Channel > 16:
		return errors.New("give channel as a number from 1 to 16")
	case !(o.Volts >= 0 && o.Volts <= 100 && o.Amps >= 0 && o.Amps <= 100):
		return errors.New("volts and amps must be from 0 to 100")
	}
	return nil
}

// SCPI is one output of a bench supply, as a switch and as a meter. It connects
// for each request, under a lock: a supply takes one client, and boards in
// different processes share its choice of channel.
type SCPI struct {
	Output
	// Supply names the instrument on this machine.
	Supply string
	Dial   console.Dial

	next time.Time // of the next reading
}

const (
	// patience bounds one request, the wait for its lock included.
	patience = 10 * time.Second
	// rest lies between two readings, so that others get their turn.
	rest = 40 * time.Millisecond
	// grace is how long a cancelled request still waits for a reply that is due.
	// Left on a serial line, that reply would answer the next request's query.
	grace = time.Second
	// siglentLag is how long a Siglent may miss commands after a setting.
	siglentLag = 25 * time.Millisecond
)

func (s *SCPI) String() string {
	return fmt.Sprintf("output %d of the supply at %s", max(s.Channel, 1), s.Supply)
}

// Close leaves the output as it is.
func (*SCPI) Close() error { return nil }

// talk is one connection. After an error, or once ctx ends, it sends nothing.
type talk struct {
	*SCPI
	ctx context.Context
	out io.Writer
	in  *bufio.Scanner
	err error
}

func (s *SCPI) request(ctx context.Context, work func(t *talk)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", s, err)
		}
	}()
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("no answer; check the port or the baud rate, and that no other program is connected"))
	defer cancel()
	lease, err := host.Lock(ctx, "requests to "+s.Supply)
	if err != nil {
		return err
	}
	defer lease.Release()
	conn, err := s.Dial(ctx)
	if err != nil {
		return err
	}
	hangUp := sync.OnceFunc(func() { conn.Close() })
	defer hangUp()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, hangUp) })
	t := &talk{SCPI: s, ctx: ctx, out: conn, in: bufio.NewScanner(conn)}
	if s.Remote {
		t.set("SYST:REM")
	}
	t.choose()
	if work(t); !stop() {
		return context.Cause(ctx)
	}
	return t.err
}

func (t *talk) say(command string) {
	if t.err = cmp.Or(t.err, context.Cause(t.ctx)); t.err == nil {
		_, t.err = io.WriteString(t.out, command+"\n")
	}
}

// set sends a command that gets no reply.
func (t *talk) set(command string) {
	if t.say(command); t.err == nil && t.Dialect == siglent {
		console.Pause(context.WithoutCancel(t.ctx), siglentLag) // or the next request's command is missed
	}
}

// ask makes a query, whose reply understood must accept.
func (t *talk) ask(query string, understood func(reply string) bool) {
	if t.say(query); t.err != nil {
		return
	}
	if !t.in.Scan() {
		t.err = fmt.Errorf("%s: %w", query, cmp.Or(t.in.Err(), errors.New("it hung up")))
	} else if reply := strings.TrimSpace(t.in.Text()); !understood(reply) {
		t.err = fmt.Errorf("it answers %s with %.60q; check the channel and the dialect", query, reply)
	}
}

func (t *talk) number(query string) (n float64) {
	const overRange = 9.9e37
	t.ask(query, func(reply string) bool {
		var err error
		n, err = strconv.ParseFloat(reply, 64)
		return err == nil && math.Abs(n) < overRange
	})
	return n
}

// choose checks its choice, since a supply ignores a channel that it lacks.
func (t *talk) choose() {
	if t.Channel != 0 && t.Dialect != siglent {
		t.set(fmt.Sprint("INST:NSEL ", t.Channel))
		if chosen := t.number("INST:NSEL?"); t.err == nil && chosen != float64(t.Channel) {
			t.err = fmt.Errorf("the supply has no channel %d", t.Channel)
		}
	}
}

// spell picks the dialect's form of a command. Siglent's has # for the channel.
func (t *talk) spell(usual, siglents string) string {
	if t.Dialect == siglent {
		return strings.Replace(siglents, "#", fmt.Sprint("CH", t.Channel), 1)
	}
	return usual
}

func (t *talk) limit(what string, want float64) {
	if want == 0 {
		return
	}
	command := t.spell(what, "#:"+what)
	t.set(fmt.Sprintf("%s %.4f", command, want))
	if got := t.number(command + "?"); t.err == nil && math.Abs(got-want) > 0.01*want+0.001 {
		t.err = fmt.Errorf("%s is %g after it was set to %g, so the output was not switched on; check the supply's range and resolution", what, got, want)
	}
}

func (t *talk) isOn() (on bool) {
	t.ask(t.spell("OUTP?", "SYSTEM:STATUS?"), func(reply string) bool {
		if reply = strings.ToUpper(reply); t.Dialect == siglent {
			status, err := strconv.ParseUint(strings.TrimPrefix(reply, "0X"), 16, 32)
			on = status>>(3+t.Channel)&1 != 0
			return err == nil
		}
		on = reply == "1" || reply == "ON"
		return on || reply == "0" || reply == "OFF"
	})
	return on
}

func (s *SCPI) Set(ctx context.Context, on bool) error {
	return s.request(ctx, func(t *talk) {
		word, other := "off", "on"
		if on {
			word, other = other, word
			t.limit("VOLT", s.Volts)
			t.limit("CURR", s.Amps)
		}
		t.set(t.spell("OUTP ", "OUTPUT #,") + strings.ToUpper(word))
		// A supply answers queries while its relay is still moving.
		settling, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		if host.Until(settling, func() bool { return t.isOn() == on || t.err != nil }) != nil {
			t.err = fmt.Errorf("it is still %s after it was switched %s; check whether its protection has tripped", other, word)
		}
	})
}

func (s *SCPI) Get(ctx context.Context) (on bool, err error) {
	err = s.request(ctx, func(t *talk) { on = t.isOn() })
	return on, err
}

// Probe reports whether the output answers. It switches nothing.
func (s *SCPI) Probe(ctx context.Context) error {
	_, err := s.Get(ctx)
	return err
}

func (s *SCPI) Read(ctx context.Context) (r devices.Reading, err error) {
	console.Pause(ctx, time.Until(s.next))
	err = s.request(ctx, func(t *talk) {
		r.Amps, r.Time = t.number(t.spell("MEAS:CURR?", "MEAS:CURR? #")), time.Now()
		r.Volts = t.number(t.spell("MEAS:VOLT?", "MEAS:VOLT? #"))
	})
	s.next = time.Now().Add(rest)
	return r, err
}
