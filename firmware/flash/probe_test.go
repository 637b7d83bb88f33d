package flash

import (
	"errors"
	"strings"
	"testing"
	"time"

	"hilrig/devices/usb"
	"hilrig/firmware"
	"hilrig/fixtures/sysfs"
)

func TestAProbeThatWasJustPoweredIsWaitedFor(t *testing.T) {
	sysfs.Use(t)
	flasher := newTool(t, "jlink", ToolConfig{Selector: usb.Selector{Port: "1-1"}, Program: standIn(t, "echo Downloading file")})
	plugged := make(chan struct{})
	time.AfterFunc(100*time.Millisecond, func() {
		defer close(plugged)
		sysfs.Plug(t, usb.Device{Port: "1-1", ID: 0x1366_1015, Serial: "7"})
	})
	defer func() { <-plugged }()
	mustFlash(t, flasher, Request{Firmware: twoCoreBuild(), CanRestart: true}, Outcome{Verified: ByTool})
}

func TestExamineToolFindsAProbeAsTheToolDoes(t *testing.T) {
	sysfs.Use(t)
	sysfs.Plug(t, usb.Device{Port: "1-1", ID: 0x0d28_0204, Serial: "9904A1B2"})
	sysfs.Plug(t, usb.Device{Port: "1-2", ID: 0x1a86_7523}, "1.0/tty/null")
	for tool, config := range map[string]ToolConfig{
		"pyocd":   {Probe: "A1B2", Program: "true"},
		"esptool": {Selector: usb.Selector{Port: "1-2"}, Program: "true"}, // a CH340 has no serial number
	} {
		if err := ExamineTool(tool, config); err != nil {
			t.Errorf("%s: %v", tool, err)
		}
	}
	for tool, probe := range map[string]string{"jlink": "A1B2", "esptool": "/dev/ttyNONE"} {
		if err := ExamineTool(tool, ToolConfig{Probe: probe, Program: "true"}); !errors.Is(err, usb.ErrAbsent) {
			t.Errorf("%s: %v", tool, err)
		}
	}
}

func TestAnNRF52sResetPinIsEnabledBeforeItIsUsed(t *testing.T) {
	flasher := newTool(t, "nrfutil", ToolConfig{Probe: "1", Target: "NRF52", Args: []string{"--pinreset"}, Program: standIn(t, "")})
	log := mustFlash(t, flasher, Request{Firmware: twoCoreBuild()}, Outcome{Verified: ByTool})
	if _, rest, _ := strings.Cut(log, "ran device pinreset-enable --serial-number 1"); !strings.Contains(rest, "RESET_PIN") {
		t.Error(log)
	}
}

func TestAnRP2350TakesTheAbsoluteFamily(t *testing.T) {
	f := firmwareOf(firmware.Segment{Address: 0x1000_0000, Bank: firmware.UF2Absolute, Data: []byte("abcd")})
	f.Parts[0].Image.Format = firmware.UF2
	if _, err := (UF2{Family: "rp2350"}).blocks(Request{Firmware: f}); err != nil {
		t.Error(err)
	}
	_, err := UF2{Family: "rp2040"}.blocks(Request{Firmware: f})
	wantError(t, err, "not rp2040")
}
