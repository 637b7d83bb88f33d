package firmware

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

const (
	dfuSeMagic    = "DfuSe\x01"
	dfuSuffixSize = 16
)

// USBMatch is the device that a DFU file is for. FFFF matches any id.
type USBMatch struct{ Vendor, Product uint16 }

func (u USBMatch) String() string { return fmt.Sprintf("%04x:%04x", u.Vendor, u.Product) }

// Matches reports whether the file is for a device with these ids.
func (u USBMatch) Matches(vendor, product uint16) bool {
	return (u.Vendor == 0xffff || u.Vendor == vendor) && (u.Product == 0xffff || u.Product == product)
}

func hasDFUSuffix(file []byte) bool {
	return len(file) >= dfuSuffixSize && bytes.HasPrefix(file[len(file)-8:], []byte("UFD"))
}

// cutDFUSuffix checks the suffix, and returns the file without it.
func cutDFUSuffix(image *Image, file []byte) ([]byte, error) {
	if !hasDFUSuffix(file) {
		return nil, errors.New("it has no DFU suffix, so it is cut short")
	}
	le, suffix := binary.LittleEndian, file[len(file)-dfuSuffixSize:]
	if le.Uint32(suffix[12:]) != ^crc32.ChecksumIEEE(file[:len(file)-4]) {
		return nil, errors.New("its CRC is wrong")
	}
	size := int(suffix[11])
	if size < dfuSuffixSize || size > len(file) {
		return nil, errors.New("the length of its suffix is wrong")
	}
	image.USB = &USBMatch{Vendor: le.Uint16(suffix[4:]), Product: le.Uint16(suffix[2:])}
	return file[:len(file)-size], nil
}

func parseDFU(image *Image, file []byte) error {
	body, err := cutDFUSuffix(image, file)
	if err != nil {
		return err
	}
	return parseRaw(image, body)
}

func parseDfuSe(image *Image, file []byte) error {
	const prefixSize, targetSize, elementSize = 11, 274, 8
	le, errSizes := binary.LittleEndian, errors.New("its sizes do not add up")
	body, err := cutDFUSuffix(image, file)
	if err != nil {
		return err
	}
	if len(body) < prefixSize {
		return errSizes
	}
	rest := body[prefixSize:]
	for range body[prefixSize-1] {
		if len(rest) < targetSize || !bytes.HasPrefix(rest, []byte("Target")) {
			return errSizes
		}
		alternate, elements := rest[6], le.Uint32(rest[270:])
		rest = rest[targetSize:]
		for range elements {
			if len(rest) < elementSize || uint64(le.Uint32(rest[4:])) > uint64(len(rest)-elementSize) {
				return errSizes
			}
			end := elementSize + int(le.Uint32(rest[4:]))
			image.add(uint32(alternate), uint64(le.Uint32(rest)), rest[elementSize:end])
			rest = rest[end:]
		}
	}
	if len(rest) > 0 {
		return errSizes
	}
	return nil
}
