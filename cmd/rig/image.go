package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"hilrig/firmware"
	"hilrig/firmware/zephyr"
)

// imageReport describes firmware. Segments repeats those of all its images.
type imageReport struct {
	Path     string         `json:"path"`
	Platform string         `json:"platform,omitempty"`
	RunID    string         `json:"run_id,omitempty"`
	Native   string         `json:"native,omitempty"`
	Segments []imageSegment `json:"segments"`
	Images   []imageFile    `json:"images"`
}

type imageFile struct {
	Path     string             `json:"path"`
	Domain   string             `json:"domain,omitempty"`
	Runner   string             `json:"runner,omitempty"`
	Format   firmware.Format    `json:"format"`
	SHA256   string             `json:"sha256"`
	Machine  firmware.Machine   `json:"machine,omitempty"`
	USBID    string             `json:"usb_id,omitempty"`
	Unplaced bool               `json:"unplaced,omitempty"`
	Segments []imageSegment     `json:"segments"`
	MCUboot  []firmware.MCUboot `json:"mcuboot,omitempty"`
}

type imageSegment struct {
	Address uint64 `json:"address"`
	Length  int    `json:"length"`
	SHA256  string `json:"sha256"`
	Target  string `json:"target,omitempty"`
}

func imageCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "image FILE",
		Short: "Check and describe a firmware image or a Zephyr build folder",
		Long: "Check an ELF, Intel HEX, S-record, UF2, DFU, DfuSe or raw image, or a Zephyr build folder,\n" +
			"as every flasher does, and list what it loads. A damaged image exits 2.",
		Example: "  rig image build/zephyr/zephyr.signed.hex\n  rig image app.bin --address 0x8000000 --json",
		Args:    cobra.ExactArgs(1),
	}
	var options zephyr.Options
	asJSON := jsonFlag(c)
	addressFlag(c, &options.Address)
	c.Flags().StringVar(&options.Platform, "platform", "", "refuse a build that is not for this `board`")
	c.RunE = func(_ *cobra.Command, args []string) error {
		f, err := zephyr.Load(args[0], options)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(os.Stdout, describeFirmware(f))
		}
		printFirmware(os.Stdout, describeFirmware(f))
		return nil
	}
	return c
}

// addressFlag adds --address, which sets *address only if it is given.
func addressFlag(c *cobra.Command, address **uint64) {
	c.Flags().Func("address", "the `address` at which a raw image loads, such as 0x8000000", func(text string) error {
		n, err := strconv.ParseUint(text, 0, 64)
		if err != nil || n != 0 && text[0] == '0' && !strings.EqualFold(text[:2], "0x") {
			return errors.New("write it in hex after 0x, or in decimal with no leading zero")
		}
		*address = &n
		return nil
	})
}

func describeFirmware(f *firmware.Firmware) imageReport {
	report := imageReport{f.Path, f.Platform, f.RunID, f.Native, []imageSegment{}, []imageFile{}}
	for _, part := range f.Parts {
		image := part.Image
		file := imageFile{
			Path: image.Path, Domain: part.Domain, Runner: part.Runner, Format: image.Format, SHA256: image.SHA256,
			Machine: image.Machine, Unplaced: image.Unplaced, MCUboot: image.MCUboot,
		}
		if image.USB != nil {
			file.USBID = image.USB.String()
		}
		for _, s := range image.Segments {
			segment := imageSegment{Address: s.Address, Length: len(s.Data), SHA256: firmware.Digest(s.Data)}
			if image.Format == firmware.DfuSe {
				segment.Target = fmt.Sprint("alt ", s.Bank)
			} else if s.Bank != 0 {
				segment.Target = firmware.UF2FamilyName(s.Bank)
			}
			file.Segments = append(file.Segments, segment)
		}
		report.Images, report.Segments = append(report.Images, file), append(report.Segments, file.Segments...)
	}
	return report
}

func printFirmware(w io.Writer, report imageReport) {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-9s %s\n", name, printable(value))
		}
	}
	field("platform", report.Platform)
	field("run id", report.RunID)
	field("program", report.Native)
	for i, file := range report.Images {
		if i > 0 || report.Platform != "" {
			fmt.Fprintln(w)
		}
		field("image", file.Path)
		field("domain", file.Domain)
		field("format", string(file.Format))
		field("machine", string(file.Machine))
		field("usb id", file.USBID)
		field("runner", file.Runner)
		field("sha256", file.SHA256)
		for _, m := range file.MCUboot {
			hash, signature := "hash checked", "unsigned"
			if m.Encrypted {
				hash = "encrypted, so its hash is not checked"
			}
			if m.Signature != "" {
				signature = "signed with " + m.Signature
			}
			field("mcuboot", fmt.Sprintf("version %s, %s, %s", m.Version, hash, signature))
		}
		for _, s := range file.Segments {
			place := fmt.Sprintf("%#08x-%#08x", s.Address, s.Address+uint64(s.Length)-1)
			if file.Unplaced {
				place = "no address (see --address)"
			}
			field("segment", strings.TrimSpace(fmt.Sprintf("%s %9d bytes  %s", place, s.Length, s.Target)))
		}
	}
}
