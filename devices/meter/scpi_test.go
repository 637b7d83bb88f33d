package meter

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"hilrig/devices/console"
)

const replyTime = 30 * time.Millisecond

// onLine is a supply behind a serial line, where a reply goes to whoever is
// connected when it comes. answer gives "" for no reply.
func onLine(t *testing.T, output Output, answer func(command string) string) *SCPI {
	t.Setenv("RIG_STATE", t.TempDir())
	replies := make(chan string, 16)
	return &SCPI{Output: output, Supply: "line", Dial: func(context.Context) (console.Conn, error) {
		return &lineEnd{answer: answer, replies: replies, closed: make(chan struct{})}, nil
	}}
}

type lineEnd struct {
	console.Conn
	answer  func(string) string
	replies chan string
	closed  chan struct{}
}

func (l *lineEnd) Write(command []byte) (int, error) {
	if reply := l.answer(strings.TrimSpace(string(command))); reply != "" {
		time.AfterFunc(replyTime, func() { l.replies <- reply + "\n" })
	}
	return len(command), nil
}

func (l *lineEnd) Read(into []byte) (int, error) {
	select {
	case reply := <-l.replies:
		return copy(into, reply), nil
	case <-l.closed:
		return 0, os.ErrClosed
	}
}

func (l *lineEnd) Close() error {
	close(l.closed)
	return nil
}

func TestACancelledReadingLeavesNoReplyForTheNext(t *testing.T) {
	for _, after := range []time.Duration{replyTime / 2, replyTime * 3 / 2} {
		synctest.Test(t, func(t *testing.T) {
			supply := onLine(t, Output{}, func(query string) string {
				return map[string]string{"MEAS:CURR?": "0.012", "MEAS:VOLT?": "3.3"}[query]
			})
			ctx, cancel := context.WithTimeout(t.Context(), after)
			defer cancel()
			if _, err := supply.Read(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("a reading that was cut short gave %v", err)
			}
			if r, err := supply.Read(t.Context()); err != nil || r.Amps != 0.012 || r.Volts != 3.3 {
				t.Errorf("after %v, the next reading is %g A at %g V, %v", after, r.Amps, r.Volts, err)
			}
		})
	}
}

func TestASilentSupplyIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		supply := onLine(t, Output{}, func(string) string { return "" })
		if err := supply.Probe(t.Context()); err == nil || !strings.Contains(err.Error(), "no answer") {
			t.Errorf("got %v", err)
		}
	})
}

func TestRemoteModeIsOnlyEnteredWhenAskedFor(t *testing.T) {
	for remote, want := range map[bool]string{false: "INST:NSEL 2", true: "SYST:REM"} {
		synctest.Test(t, func(t *testing.T) {
			var heard []string
			supply := onLine(t, Output{Channel: 2, Remote: remote}, func(command string) string {
				heard = append(heard, command)
				return map[string]string{"INST:NSEL?": "+2", "OUTP?": "0"}[command]
			})
			if err := supply.Probe(t.Context()); err != nil || heard[0] != want {
				t.Errorf("it heard %q, %v", heard, err)
			}
		})
	}
}

func TestASiglentGetsTimeAfterASetting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var busyUntil time.Time
		supply := onLine(t, Output{Channel: 1, Dialect: siglent, Volts: 3.3, Amps: 0.5}, func(command string) string {
			if time.Now().Before(busyUntil) {
				return ""
			}
			if !strings.HasSuffix(command, "?") {
				busyUntil = time.Now().Add(20 * time.Millisecond)
			}
			return map[string]string{"CH1:VOLT?": "3.300", "CH1:CURR?": "0.500", "SYSTEM:STATUS?": "0x14"}[command]
		})
		if err := supply.Set(t.Context(), true); err != nil {
			t.Error(err)
		}
	})
}

func TestASiglentIsSwitchedOffRightAfterACancelledSwitchingOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var busyUntil time.Time
		status := "0x04"
		supply := onLine(t, Output{Channel: 1, Dialect: siglent}, func(command string) string {
			if time.Now().Before(busyUntil) {
				return ""
			} else if command == "SYSTEM:STATUS?" {
				return status
			}
			status = map[string]string{"OUTPUT CH1,ON": "0x14", "OUTPUT CH1,OFF": "0x04"}[command]
			busyUntil = time.Now().Add(20 * time.Millisecond)
			cancel()
			return ""
		})
		if err := supply.Set(ctx, true); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		if err := supply.Set(t.Context(), false); err != nil || status != "0x04" {
			t.Errorf("its status is %s, %v", status, err)
		}
	})
}
