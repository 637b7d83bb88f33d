// Package dfu speaks USB Device Firmware Upgrade 1.1, and ST's DfuSe extension.
package dfu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Function is a device's DFU function.
type Function struct {
	// Runtime means that the application is running, and must be detached first.
	Runtime  bool
	Settings []Setting

	CanDownload, CanUpload bool
	// Tolerant means that it still answers after it has taken an image.
	Tolerant bool
	// Detaches means that it leaves the bus by itself when asked to detach.
	Detaches     bool
	TransferSize int
	DfuSe        bool
}

// Setting is an alternate setting, which stands for one memory or slot.
type Setting struct {
	Interface, Alternate int
	NameIndex            int
}

// Describe finds the DFU function in a device's descriptors.
func Describe(descriptors []byte) (Function, error) {
	const configuration, iface, functional = 2, 4, 0x21
	var f Function
	var inside bool
	for rest := descriptors; len(rest) >= 2 && rest[0] >= 2 && int(rest[0]) <= len(rest); rest = rest[rest[0]:] {
		d := rest[:rest[0]]
		if d[1] == configuration && f.Settings != nil {
			break
		}
		if d[1] == iface && len(d) >= 9 {
			if inside = d[5] == 0xfe && d[6] == 1; inside {
				f.Settings = append(f.Settings, Setting{int(d[2]), int(d[3]), int(d[8])})
				f.Runtime = d[7] == 1
			}
		} else if inside && d[1] == functional && len(d) >= 7 { // HID uses the same type
			f.CanDownload, f.CanUpload, f.Tolerant, f.Detaches = d[2]&1 != 0, d[2]&2 != 0, d[2]&4 != 0, d[2]&8 != 0
			f.TransferSize = int(binary.LittleEndian.Uint16(d[5:]))
			f.DfuSe = len(d) >= 9 && binary.LittleEndian.Uint16(d[7:]) == 0x011a
		}
	}
	if f.Settings == nil {
		return f, errors.New("it has no DFU interface; put it in its bootloader first")
	}
	if f.TransferSize == 0 {
		return f, errors.New("its DFU interface gives no transfer size; use dfu-util through the command driver")
	}
	return f, nil
}

// Sectors is a run of equal sectors in a DfuSe memory.
type Sectors struct {
	Start, End, Size             uint64
	Readable, Erasable, Writable bool
}

// ParseLayout reads a DfuSe setting's name, as in
// "@Internal Flash /0x08000000/04*016Kg,01*064Kg".
func ParseLayout(name string) ([]Sectors, error) {
	bad := fmt.Errorf("%q is not a DfuSe memory layout", name)
	fields := strings.Split(strings.TrimRight(name, "/ "), "/")
	if !strings.HasPrefix(name, "@") || len(fields) < 3 || len(fields)%2 == 0 {
		return nil, bad
	}
	var layout []Sectors
	for i := 1; i < len(fields); i += 2 {
		at, err := strconv.ParseUint(strings.TrimSpace(fields[i]), 0, 32)
		if err != nil {
			return nil, bad
		}
		for run := range strings.SplitSeq(fields[i+1], ",") {
			countText, rest, _ := strings.Cut(strings.TrimSpace(run), "*")
			letters := strings.TrimLeft(rest, "0123456789")
			count, badCount := strconv.ParseUint(countText, 10, 20)
			size, badSize := strconv.ParseUint(strings.TrimSuffix(rest, letters), 10, 20)
			if badCount != nil || badSize != nil || size == 0 || letters == "" {
				return nil, bad
			}
			size <<= map[byte]int{'K': 10, 'M': 20}[letters[0]]
			kind := letters[len(letters)-1]
			layout = append(layout, Sectors{at, at + count*size, size, kind&1 != 0, kind&2 != 0, kind&4 != 0})
			at += count * size
		}
	}
	return layout, nil
}
