package bench

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"hilrig/devices/console"
)

// wire is the keys of a byte stream to an instrument: those of any one console driver.
type wire struct {
	Serial  SerialConsole  `yaml:",inline"`
	TCP     tcpConsole     `yaml:",inline"`
	Command commandConsole `yaml:",inline"`
}

type wireKeys interface {
	Keys[console.Dial]
	Examiner
}

func (w *wire) chosen() wireKeys {
	switch {
	case w.TCP.Address != "":
		return &w.TCP
	case w.Command.Run != nil:
		return &w.Command
	}
	return &w.Serial
}

func (w *wire) check() error {
	ways := 0
	for _, given := range []bool{w.Serial.Path != "" || w.Serial.Given(), w.TCP.Address != "", w.Command.Run != nil} {
		if given {
			ways++
		}
	}
	if ways != 1 {
		return errors.New("say how to reach it with one of usb_serial or usb_port, path, address and run")
	}
	return w.chosen().Check()
}

func (w *wire) Identity() string { return w.chosen().Identity() }

// label names the far end even where it has no identity.
func (w *wire) label() string {
	return cmp.Or(w.Identity(), w.Serial.Path, strings.Join(w.Command.Run, " "))
}

func (w *wire) dial(site Site) console.Dial {
	return func(ctx context.Context) (console.Conn, error) {
		dial, err := w.chosen().Open(ctx, site)
		if err != nil {
			return nil, err
		}
		return dial(ctx)
	}
}
