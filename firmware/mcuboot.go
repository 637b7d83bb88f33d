package firmware

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
)

const mcubootMagic = "\x3d\xb8\xf3\x96"

// MCUboot describes an image that was prepared for the MCUboot bootloader.
type MCUboot struct {
	Address uint64 `json:"address"`
	// Length covers the header, the body and the TLVs, but no slot padding.
	Length  int    `json:"length"`
	Version string `json:"version"`
	// Hash is the digest that the image carries, and that SMP lists it by.
	Hash string `json:"hash"`
	// Encrypted images hash their plain text, so rig cannot check them.
	Encrypted bool `json:"encrypted"`
	// Signature names the kind of signature, if any. The bootloader checks it.
	Signature string `json:"signature,omitempty"`
}

type mcubootHeader struct {
	Magic, LoadAddress        uint32
	HeaderSize, ProtectedSize uint16
	BodySize, Flags           uint32
	Major, Minor              uint8
	Revision                  uint16
	Build, _                  uint32
}

var errMCUbootShort = errors.New("it is cut short")

func (m *Image) checkMCUboot() error {
	for _, s := range m.Segments {
		if !bytes.HasPrefix(s.Data, []byte(mcubootMagic)) {
			continue
		}
		found, err := ParseMCUboot(s.Data)
		if err != nil {
			return fmt.Errorf("damaged MCUboot image at %#x: %w; sign or copy it again", s.Address, err)
		}
		found.Address = s.Address
		m.MCUboot = append(m.MCUboot, found)
	}
	return nil
}

// ParseMCUboot reads the MCUboot image at the start of data and checks its hash.
func ParseMCUboot(data []byte) (MCUboot, error) {
	const encryptedFlags, tlvMagic = 0x04 | 0x08, 0x6907
	le := binary.LittleEndian
	var h mcubootHeader
	if _, err := binary.Decode(data, le, &h); err != nil {
		return MCUboot{}, errMCUbootShort
	}
	hashed := uint64(h.HeaderSize) + uint64(h.BodySize) + uint64(h.ProtectedSize)
	if hashed+4 > uint64(len(data)) {
		return MCUboot{}, errMCUbootShort
	}
	area := data[hashed:]
	size := int(le.Uint16(area[2:]))
	if le.Uint16(area) != tlvMagic || size < 4 {
		return MCUboot{}, errors.New("its TLV area is not where its header says")
	}
	if size > len(area) {
		return MCUboot{}, errMCUbootShort
	}
	found := MCUboot{
		Length: int(hashed) + size, Encrypted: h.Flags&encryptedFlags != 0,
		Version: fmt.Sprintf("%d.%d.%d+%d", h.Major, h.Minor, h.Revision, h.Build),
	}
	hashes := map[uint16]func() hash.Hash{0x10: sha256.New, 0x11: sha512.New384, 0x12: sha512.New}
	signatures := map[uint16]string{0x20: "RSA-2048", 0x22: "ECDSA", 0x23: "RSA-3072", 0x24: "Ed25519"}
	for area = area[4:size]; len(area) > 0; {
		if len(area) < 4 || int(le.Uint16(area[2:])) > len(area)-4 {
			return MCUboot{}, errors.New("a TLV runs past the end of its area")
		}
		kind, value := le.Uint16(area), area[4:4+int(le.Uint16(area[2:]))]
		area = area[4+len(value):]
		if name := signatures[kind]; name != "" {
			found.Signature = name
		}
		if newHash := hashes[kind]; newHash != nil {
			sum := newHash()
			sum.Write(data[:hashed])
			if !found.Encrypted && !bytes.Equal(sum.Sum(nil), value) {
				return MCUboot{}, errors.New("its hash does not match its bytes")
			}
			found.Hash = hex.EncodeToString(value)
		}
	}
	if found.Hash == "" {
		return MCUboot{}, errors.New("it carries no hash")
	}
	return found, nil
}
