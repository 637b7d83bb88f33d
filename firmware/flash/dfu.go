package flash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"hilrig/devices/usb"
	"hilrig/firmware"
	"hilrig/firmware/flash/dfu"
)

// DFU flashes a USB DFU 1.1 or DfuSe bootloader. Its fields are bench keys.
type DFU struct {
	usb.Selector `yaml:",inline"`
	// Alt is the number or name of the alternate setting to write.
	Alt string `yaml:"alt"`
}

// Check reports a mistake in the keys.
func (d DFU) Check() error { return d.Validate() }

// dfuSession is a device that is in DFU mode, and open.
type dfuSession struct {
	dfu.Client
	Request
	device usb.Device
	names  []string // of each of its settings
}

func (d DFU) Flash(ctx context.Context, r Request) (Outcome, error) {
	parts, err := r.parts()
	if err = cmp.Or(err, usb.CanOpen()); err != nil {
		return Outcome{}, err
	}
	device, err := findUSB(ctx, d.Selector)
	if err != nil {
		return Outcome{}, err
	}
	s, err := enterDFU(ctx, r, device)
	if err != nil {
		return Outcome{}, fmt.Errorf("DFU on %s: %w", device, err)
	}
	defer s.Handle.Close()
	for _, part := range parts {
		// A suffix may give the ids of either the application or the bootloader.
		if want := part.Image.USB; want != nil && !slices.ContainsFunc([]usb.ID{device.ID, s.device.ID},
			func(id usb.ID) bool { return want.Matches(id.Vendor(), id.Product()) }) {
			return Outcome{}, unfitf("%s is for USB device %s, not %s; use the image for this board", part.Image.Path, want, s.device)
		}
	}
	write := s.writePlain
	if s.DfuSe {
		write = s.writeDfuSe
	}
	outcome, err := write(ctx, d.Alt)
	if err != nil {
		return Outcome{}, fmt.Errorf("DFU on %s: %w", s.device, err)
	}
	return outcome, nil
}

// enterDFU detaches a running application first. The bootloader is then found
// on the same port, as its ids and serial number may differ.
func enterDFU(ctx context.Context, r Request, device usb.Device) (*dfuSession, error) {
	s, err := openDFU(r, device)
	if err != nil || !s.Runtime {
		return s, err
	}
	r.logf("detach %s", device)
	if err = s.Handle.Claim(s.Interface, 0); err == nil {
		s.Detach()
	}
	s.Handle.Close()
	if err != nil {
		return nil, err
	}
	err = waitUSB(ctx, func() error {
		now, there := usb.At(device.Port)
		descriptors, _ := now.Descriptors()
		if function, err := dfu.Describe(descriptors); !there || err != nil || function.Runtime {
			return notYet{errors.New("it did not come back in DFU mode; start its bootloader by hand")}
		}
		device = now
		return whileUdevActs(now.Access(now.Nodes(usb.Raw)[0]))
	})
	if err != nil {
		return nil, err
	}
	return openDFU(r, device)
}

func openDFU(r Request, device usb.Device) (*dfuSession, error) {
	s := &dfuSession{Request: r, device: device}
	descriptors, err := device.Descriptors()
	if err != nil {
		return nil, err
	}
	if s.Function, err = dfu.Describe(descriptors); err != nil {
		return nil, err
	}
	if !s.Runtime && !s.CanDownload {
		return nil, errors.New("it takes no downloads")
	}
	if s.Handle, err = device.Open(); err != nil {
		return nil, err
	}
	s.Interface = s.Settings[0].Interface
	for _, setting := range s.Settings {
		var name string
		if setting.NameIndex != 0 {
			if name, err = s.Handle.Text(setting.NameIndex); err != nil {
				s.Handle.Close()
				return nil, err
			}
		}
		s.names = append(s.names, name)
	}
	return s, nil
}

// setting returns the index of the setting that alt names. With no alt, there must be only one.
func (s *dfuSession) setting(alt string) (int, error) {
	var all []string
	for i, setting := range s.Settings {
		if alt == strconv.Itoa(setting.Alternate) || alt != "" && alt == s.names[i] || alt == "" && len(s.Settings) == 1 {
			return i, nil
		}
		all = append(all, fmt.Sprintf("%d %q", setting.Alternate, s.names[i]))
	}
	return 0, fmt.Errorf("give one of its alternate settings as alt in the bench file: %s", strings.Join(all, ", "))
}

func (s *dfuSession) use(ctx context.Context, setting int) error {
	s.Interface = s.Settings[setting].Interface
	s.logf("use alternate setting %d %q", s.Settings[setting].Alternate, s.names[setting])
	if err := s.Handle.Claim(s.Interface, s.Settings[setting].Alternate); err != nil {
		return err
	}
	return s.Settle(ctx)
}

func (s *dfuSession) writePlain(ctx context.Context, alt string) (Outcome, error) {
	part, err := s.update()
	if err != nil {
		return Outcome{}, err
	}
	if part.Image.Format == firmware.DfuSe || len(part.Image.Banks()) > 1 {
		return Outcome{}, unfitf("%s needs a device that writes by address; use a raw image", part.Image.Path)
	}
	data, err := flatten(part.Image.Segments)
	if err != nil {
		return Outcome{}, err
	}
	setting, err := s.setting(cmp.Or(alt, parseArgs(part.Args["dfu-util"]).last("--alt", "")))
	if err != nil {
		return Outcome{}, err
	}
	if err := s.use(ctx, setting); err != nil {
		return Outcome{}, err
	}
	blocks, err := s.Write(ctx, data, s.meter("write", len(data)))
	if err != nil {
		return Outcome{}, err
	}
	if !s.Tolerant { // it may start the image as soon as it has it
		s.starting()
	}
	if err := s.Finish(ctx, blocks); err != nil {
		return Outcome{}, err
	}
	var outcome Outcome
	if s.Tolerant && s.device.Present() {
		if outcome.Verified, err = s.readBackPlain(ctx, data); err != nil {
			return Outcome{}, err
		}
		if outcome.Halted = s.CanRestart; outcome.Halted {
			return outcome, nil
		}
	}
	if s.Tolerant {
		s.starting()
	}
	_ = s.Handle.Reset() // fails if the device has left already; the wait decides
	return outcome, s.waitStarted(ctx)
}

func (s *dfuSession) readBackPlain(ctx context.Context, data []byte) (Proof, error) {
	if !s.CanUpload {
		return Unverified, nil
	}
	got, err := s.Read(ctx, len(data), s.meter("verify", len(data)))
	if err != nil {
		return Unverified, fmt.Errorf("verify: %w", err)
	}
	return ReadBack, compare(0, got, data)
}

func (s *dfuSession) waitStarted(ctx context.Context) error {
	err := waitGone(ctx, s.device)
	if errors.Is(err, usb.ErrAbsent) {
		return errors.New("the image is written, but the board stays in its bootloader; give it a reset line or a power switch")
	}
	return err
}
